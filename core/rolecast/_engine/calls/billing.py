"""The bill for an answer: what its provider states, or else the price of all that the answer reports."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from rolecast._engine.calls.exchange import Answer, Item, Receipt, Request
from rolecast._engine.calls.pricing import PriceBook, Tariff, Terms, may_be_release_of
from rolecast._engine.domain.records import Usage

_CREDIT_IS_A_DOLLAR = ("openrouter",)  # openrouter.ai/docs/faq
_ONE_SEARCH_FEE_A_CALL = re.compile(r"gemini-[12]")  # ai.google.dev/gemini-api/docs/pricing
_USUAL_TERMS = ("default", "standard", "auto", "on_demand", "global", "not_available", "unspecified")
_SOLD_APART = {
    "web_searches": "web searches",
    "storage_searches": "file searches",
    "input_audio_tokens": "audio input",
    "output_audio_tokens": "audio output",
    "output_image_tokens": "image output",
    "output_video_tokens": "video output",
}
"""What the price of text doesn't cover, by its name in genai-prices."""
_NEAR_ENOUGH = 0.1
_NO_RECEIPT = Receipt()


class Costing(NamedTuple):
    cost: float | None
    spent: float
    """It differs from `cost` where the user gave a price and the provider stated another."""
    notes: tuple[str, ...] = ()


def terms_of(**chosen: str | None) -> Terms:
    """Those that may have rates of their own."""
    return tuple([(name, value) for name, value in chosen.items() if value and value not in _USUAL_TERMS])


def cost_of(answer: Answer, usage: Usage, request: Request, asked: Tariff | None, prices: PriceBook) -> Costing:
    """`usage` is the answer's, or an estimate of it. `asked` is the tariff of the model that was asked for."""
    receipt = answer.receipt or _NO_RECEIPT
    stated = receipt.dollars
    if stated is None and request.provider in _CREDIT_IS_A_DOLLAR:
        stated = receipt.credits
    if stated is not None and not (asked and asked.given):
        return Costing(stated, stated)

    cost, unpriced = _add_up(answer, usage, receipt, request, asked, prices)
    if cost is None:
        return Costing(None, 0.0)
    if stated is None:
        notes = (f"No price is known for {each}, so the cost of {request.model} may be wrong." for each in unpriced)
        return Costing(cost, cost, tuple(notes) if unpriced else ())
    if math.isclose(cost, stated, rel_tol=_NEAR_ENOUGH) or (asked and asked.nominal):
        return Costing(cost, stated)
    note = (
        f"The provider's bills for {request.model} differ from the price that you gave. Costs follow your price, "
        "and what was spent follows the bills."
    )
    return Costing(cost, stated, (note,))


def _add_up(
    answer: Answer, usage: Usage, receipt: Receipt, request: Request, asked: Tariff | None, prices: PriceBook
) -> tuple[float | None, list[str]]:
    """The cost of what has a price, and the names of what has none."""
    unpriced = list(receipt.unpriced)
    terms: Terms = ()
    if receipt.terms or answer.service_tier not in (None, *_USUAL_TERMS):
        terms = terms_of(service_tier=answer.service_tier, **receipt.terms)
    main = asked
    if asked is None or not asked.given:
        # An alias or a deployment's name may stand for any model, and the one that answered is billed.
        main = prices.find(None, answer.model or request.model, request.provider, terms=terms)
        if main is None and asked is not None:
            main = prices.find(None, request.model, request.provider, terms=terms)
            if answer.model and not may_be_release_of(answer.model, request.model):
                unpriced.append(f"{answer.model}, which answered")
    if main is None:
        return None, []
    for name, value in main.unlisted_terms:
        unpriced.append(f"{name}={value!r}")

    cost = 0.0
    for item in receipt.items or (Item(usage),):
        tariff = main if item.model is None else prices.find(None, item.model, request.provider, terms=terms)
        if tariff is None:
            unpriced.append(f"{item.model}, which it consulted")
            continue
        counted = item.usage
        if counted.web_searches > 1 and _ONE_SEARCH_FEE_A_CALL.match(tariff.name):
            counted = counted._replace(web_searches=1)
        try:
            cost += tariff.cost(counted, item.units)
        except ValueError:
            cost += tariff.cost(counted)
            unpriced.append("media whose counts don't add up")
        if counted.web_searches or item.units:
            units = {"web_searches": counted.web_searches, **item.units}
            unpriced += (name for unit, name in _SOLD_APART.items() if units.get(unit) and not tariff.has_rate(unit))
    return cost, unpriced
