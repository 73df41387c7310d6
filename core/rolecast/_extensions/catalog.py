"""The chat models that a provider serves, as far as the price list shows them.

That list says neither what kind a model is nor when it came out, so both are read from its name and its rates. A wrong
guess costs little: a model that the provider doesn't serve is dropped when it is first tried.
"""

from __future__ import annotations

import functools
import math
import re
from collections import Counter
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from rolecast._engine.calls.pricing import matched_names
from rolecast._engine.domain.providers import Provider
from rolecast._extensions.shutdowns import is_ending

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo
    from genai_prices.types import Provider as Seller

_LEAST_CONTEXT = 100_000
_SPECIAL = re.compile(
    r"embed|image|audio|voice|tts|transcribe|realtime|live|omni|vision|\bvl\b|ocr|guard|moderation|search|computer|robot"
    r"|code|multi-agent|contributor|\b(preview|exp|beta|(ultra)?fast|flex|us|chat-latest)\b|[:~]"
    r"|\b(healthcare|law|cyber|rosalind|mythos)\b"
)
"""Other kinds of model, trial versions, the same model on other terms, and models for approved customers only."""
_SPECIAL_RATE = re.compile(r"output_(audio|image|video)|audio_hours")
_DATE = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8}|\d{4})(?=-|$)")
_VERSION = re.compile(r"(?<![\d.])\d+(?:[.p-]\d)?(?![\d.]*b\b)(?!\d)o?")
"""As in `gpt-4o`, `gpt-5.4`, `claude-haiku-4-5` and `glm-5p3`, but not a size such as `20b`."""


class Lineage(NamedTuple):
    """What a model's name says of it. `gpt-5.4-mini` is version 5.4 of the line {gpt, mini}, in the family gpt 5."""

    brand: str
    line: frozenset[str]
    version: float

    @classmethod
    def of(cls, name: str) -> Lineage:
        plain = _DATE.sub("", name.rpartition("/")[2].lower()).removesuffix("-latest")
        found = _VERSION.search(plain)
        version = float(re.sub("[p-]", ".", found[0].removesuffix("o"))) if found else 0.0
        words = re.findall(r"[a-z\d.]+", _VERSION.sub(" ", plain, count=1)) or [plain]
        return cls(words[0], frozenset(words), version)

    def distance(self, other: Lineage) -> int:
        """0 within a family, 1 within a brand, and else 2."""
        if self.brand != other.brand:
            return 2
        return 0 if int(self.version) == int(other.version) else 1


class _Entry(NamedTuple):
    name: str
    lineage: Lineage
    context: int
    caches: bool


def current_models(provider: Provider, today: str) -> list[str]:
    """The newest model of each line, and the newest that each has in the family of `today`, by the name to call.

    The likeliest to be good and to be served come first.
    """
    entries = sorted(_listed(provider), key=lambda each: (each.lineage.version, -len(each.name), each.name))
    newest = {each.lineage.brand: each.lineage.version for each in entries}
    sold_by, own = _sellers_counted(), Lineage.of(today)

    def behind(each: Lineage) -> int:
        """In generations."""
        return int(newest[each.brand]) - int(each.version) if each.version else 0

    def doubt(each: _Entry) -> tuple[object, ...]:
        reach = round(math.log2(min(each.context or _LEAST_CONTEXT, 10**6)))
        listings = sold_by[each.lineage]  # What only one seller has is often a niche model.
        return listings < 2, -reach, newest[each.lineage.brand] - each.lineage.version, -listings, each.name

    recent = [each for each in entries if behind(each.lineage) < 2]
    latest = {each.lineage.line: each for each in recent}
    family = {each.lineage.line: each for each in recent if own.distance(each.lineage) == 0}
    return [each.name for each in sorted({*latest.values(), *family.values()}, key=doubt)]


def chat_models(provider: Provider) -> set[str]:
    """Every name of every one, also of those that are ending."""
    seller = _seller(provider)
    infos = filter(_is_chat_model, seller.models if seller else ())
    return {name for info in infos for name in (info.id, *matched_names(info.match))}


def _seller(provider: Provider) -> Seller | None:
    from genai_prices.data_snapshot import get_snapshot

    return next((seller for seller in get_snapshot().providers if seller.id == provider.price_id), None)


def _listed(provider: Provider) -> list[_Entry]:
    if (seller := _seller(provider)) is None:
        return []
    entries = [_entry(info) for info in seller.models if _is_chat_model(info) and not is_ending(info.id)]
    # A maker's list also has the others' models that its cloud resells, at another address.
    own = seller.model_match
    entries = [each for each in entries if own and own.is_match(each.name.lower())] or entries
    if sum(each.caches for each in entries) > 1:  # A provider that discounts cached input does so on its new models.
        return [each for each in entries if each.caches]
    return entries


@functools.cache
def _sellers_counted() -> Counter[Lineage]:
    from genai_prices.data_snapshot import get_snapshot

    lists = ({Lineage.of(info.id) for info in seller.models} for seller in get_snapshot().providers)
    return Counter(lineage for listed in lists for lineage in listed)


def _is_chat_model(info: ModelInfo) -> bool:
    rates = {name for name, rate in vars(info.get_prices(datetime.now(UTC))).items() if rate}
    roomy = info.context_window >= _LEAST_CONTEXT if info.context_window else "cache_read_mtok" in rates
    special = _SPECIAL.search(info.id.lower()) or any(map(_SPECIAL_RATE.match, rates))
    return roomy and {"input_mtok", "output_mtok"} <= rates and not special and not info.deprecated


def _entry(info: ModelInfo) -> _Entry:
    name = next((name for name in (info.id, *matched_names(info.match)) if info.is_match(name.lower())), info.id)
    caches = vars(info.get_prices(datetime.now(UTC))).get("cache_read_mtok") is not None
    return _Entry(name, Lineage.of(info.id), info.context_window or 0, caches)
