"""What a call costs. Rates come from the user or from genai-prices."""

from __future__ import annotations

import functools
import math
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from rolecast._engine.calls.exchange import Answer, Item, Receipt, Request
from rolecast._engine.domain.models import AS_WRITTEN, Composite, Model, Price
from rolecast._engine.domain.providers import PROVIDERS
from rolecast._engine.domain.records import Usage
from rolecast._util.user_code import SECRET_SETTING

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

Terms: TypeAlias = tuple[tuple[str, str], ...]
"""What selects other rates than the usual ones, such as `(("service_tier", "flex"),)`."""

# Endings that name a release of the same model, rather than another model.
_RELEASE = re.compile(r"([-@](\d{8}|\d{4}-\d\d-\d\d|\d\d-\d{4}|\d\d-\d\d|\d{3,4}|latest|preview|v\d+)|:\d+)+$")
_RESOURCE_PATH = re.compile(r"^(publishers/google/)?models/")  # Google's SDK takes names with or without it.
_GUESS_ESCALATED = 1 / 3
_RATES_HOLD_FOR = 900  # Seconds. Some list prices change with the time of day.
_TIER_FACTORS = {
    # ai.google.dev/gemini-api/docs/optimization gives 1.75 to 2 for priority, and genai-prices 1.8 wherever it has one.
    ("google", "service_tier", "flex"): Decimal("0.5"),
    ("google", "service_tier", "priority"): Decimal("1.8"),
}
"""What a seller's terms do to the price of tokens, for models that the list has only usual rates for."""

_LONG_CACHE_WRITE = 2
"""Times the input rate, where a model charges extra for writes and the list has no rate for those that last longer.
It holds for Claude's hour and, by genai-prices' comments on gpt-6.2-sol and others, for OpenAI's 12 hours."""
_ROUTING = re.compile(r":(nitro|floor|exacto)$")  # openrouter.ai/docs/features/provider-routing
_ROUTING_HEADROOM = 10
"""OpenRouter's fastest host of a model may charge several times the list price, and only its reply says so."""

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

_INERT_HEADER = re.compile(
    r"""
    # Credentials, which are rotated, and the account that is billed. Other keys may name a route.
      .*(authorization|token|secret|cookie|signature|password|[-_]auth)
    | .*(api|access|auth|secret|subscription|functions|idempotency)[-_]?key
    | openai-(organization|project) | x-goog-user-project | anthropic-workspace-id | chatgpt-account-id
    # Transport.
    | accept(-encoding|-charset)? | content-.* | host | connection | keep-alive | te | transfer-encoding | expect
    | (x-amz-)?date | x-amz-content-sha256 | amz-sdk-.* | .*timeout | sec-fetch-.* | accept-language
    # Who is calling.
    | .*user-?agent | x-stainless-.* | x-goog-api-client | (http-)?referer | x-(openrouter-)?title | x-app | originator
    | version | anthropic-dangerous-direct-browser-access | x-(codex|langchain|rolecast)-.*
    # Tracing, which differs from run to run.
    | .*trace(parent|state)? | baggage | b3 | x-(b3|datadog)-.* | helicone-(property|session)-.*
    | .*(request|trace|span|session|correlation|conversation|thread|run|invocation|user)[-_]?id
    """,
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class Rates:
    """Dollars per million tokens, per search and per request."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    reasoning: float
    web_search: float = 0.0
    request: float = 0.0
    media_output: float = 0.0
    """The dearest of audio, images and video, for a model that makes them."""

    def cost(self, usage: Usage) -> float:
        per_million = (
            max(usage.input - usage.cache_read - usage.cache_write, 0) * self.input
            + usage.cache_read * self.cache_read
            + (usage.cache_write - usage.cache_write_1h) * self.cache_write
            + usage.cache_write_1h * self.cache_write_1h
            + max(usage.output - usage.reasoning, 0) * self.output
            + usage.reasoning * self.reasoning
        )
        return per_million / 1e6 + usage.web_searches * self.web_search + self.request


@dataclass(frozen=True, slots=True)
class Tariff:
    """A model's rates, which may rise for the whole call once its input passes a length."""

    tiers: tuple[tuple[int, Rates], ...]
    """Longest input first, down to a tier that starts below 0."""
    given: bool = False
    nominal: bool = False
    name: str = ""
    """The model's name in the list."""
    listed: ModelPrice | None = field(default=None, compare=False)
    """All its rates in the list, of which `tiers` has the common ones."""
    unlisted_terms: Terms = ()
    """Those asked for that the list has no rates for."""
    headroom: float = 1
    """How many times these rates a call reserves."""

    def rates(self, input_tokens: int = 0) -> Rates:
        for start, rates in self.tiers:
            if input_tokens > start:
                return rates
        return self.tiers[-1][1]

    def cost(self, usage: Usage, units: Mapping[str, int] | None = None) -> float:
        """`units` are further counts, by their names in genai-prices. Raises ValueError if they contradict `usage`."""
        if not units or self.listed is None:
            return self.rates(usage.input).cost(usage)
        counts = {
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "cache_read_tokens": usage.cache_read,
            "cache_write_tokens": usage.cache_write,
            "cache_write_1h_tokens": usage.cache_write_1h,
            "output_reasoning_tokens": usage.reasoning,
            "web_searches": usage.web_searches,
        }
        cost = float(self.listed.calc_price({**counts, **units})["total_price"])
        if not self.has_rate("cache_write_1h_tokens"):
            rates = self.rates(usage.input)
            cost += usage.cache_write_1h * (rates.cache_write_1h - rates.cache_write) / 1e6
        return cost

    def has_rate(self, unit: str) -> bool:
        key = unit.replace("_tokens", "_mtok") if unit.endswith("_tokens") else f"{unit}_kcount"
        return getattr(self.listed, key, None) is not None

    def ceiling(self, input_tokens: int) -> tuple[float, float]:
        """The most that this input can cost, and the most that each output token can."""
        rates = self.rates(input_tokens)
        dearest_input = self.headroom * max(rates.input, rates.cache_read, rates.cache_write, rates.cache_write_1h)
        dearest_output = self.headroom * max(rates.output, rates.reasoning, rates.media_output)
        return input_tokens * dearest_input / 1e6 + rates.request, dearest_output / 1e6


class PriceBook:
    """Finds the tariff for a call: the model's own price, then `prices`, then a candidate's, then the list price."""

    def __init__(self, prices: Mapping[str, Price] | None = None, candidates: Iterable[Model] = ()) -> None:
        self._given = dict(prices or {})
        for name, price in list(self._given.items()):
            prefix, _, bare = name.partition(":")
            if prefix in PROVIDERS:
                self._given.setdefault(bare, price)
        self._priced = [model for each in candidates for model in each._members if model.price is not None]

    def for_model(self, model: Model) -> Tariff | None:
        """A composite's is only a guess, to plan a search by."""
        if not isinstance(model, Composite):
            return self.find(model, model.id, model.provider)
        shares = [*((draft, 1.0) for draft in model.drafts), (model.to, _GUESS_ESCALATED)]
        rates = [(tariff.rates(), share) for each, share in shares if (tariff := self.for_model(each))]
        inputs, outputs = sum(r.input * share for r, share in rates), sum(r.output * share for r, share in rates)
        return _given_tariff(Price(inputs, outputs)) if len(rates) == len(shares) else None

    def find(
        self, model: Model | None, name: str, provider: str | None, tier: str | None = None, *, terms: Terms = ()
    ) -> Tariff | None:
        """`model` is the candidate in force, if any; `name` and `provider` are what the request goes to."""
        if (price := self.given(model, name, provider)) is not None:
            return _given_tariff(price)
        if tier:
            terms += (("service_tier", tier),)
        return _list_tariff(name, provider, terms, int(time.time() // _RATES_HOLD_FOR))

    def given(self, model: Model | None, name: str, provider: str | None) -> Price | None:
        price = (model.price or self._given.get(model.label)) if model else None
        if price := price or self._given.get(f"{provider}:{name}") or self._given.get(name):
            return price
        # A fallback to `as written` must not get the price of the same model at another address.
        place = model and (model.name if model._swaps else name, model.base_url)
        for other in self._priced:
            if other.id == name and place in (None, (other.name, other.base_url)):
                return other.price
        return None


@functools.lru_cache(maxsize=1024)
def _given_tariff(price: Price) -> Tariff:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    reasoning = price.output if price.reasoning is None else price.reasoning
    rates = Rates(price.input, price.output, read, write, write, reasoning)
    return Tariff(((-1, rates),), given=True, nominal=price.nominal)


@functools.lru_cache(maxsize=1024)
def _list_tariff(name: str, provider: str | None, terms: Terms, period: int) -> Tariff | None:
    """genai-prices' rates as floats: its own arithmetic, in decimals, takes a tenth as long as a whole SDK call."""
    from genai_prices.data_snapshot import get_snapshot

    known = PROVIDERS.get(provider or "")
    if known and known.price_id is None:
        return None
    if provider == "openrouter" and _ROUTING.search(name):
        usual = _list_tariff(_ROUTING.sub("", name), provider, terms, period)
        return usual and replace(usual, headroom=_ROUTING_HEADROOM)
    name = _RESOURCE_PATH.sub("", name)
    try:
        seller, info = get_snapshot().find_provider_model(name, None, known.price_id if known else None, None)
    except LookupError:
        return None
    prices, unlisted = _prices_on(terms, seller, info, datetime.fromtimestamp(period * _RATES_HOLD_FOR, UTC))
    listed = vars(prices)
    if listed.get("input_mtok") is None or not _is_same_model(name.lower(), info):
        return None
    starts = {-1, *(tier.start for price in listed.values() for tier in getattr(price, "tiers", ()))}
    tiers = tuple((start, _rates_above(start, listed)) for start in sorted(starts, reverse=True))
    return Tariff(tiers, name=info.id, listed=prices, unlisted_terms=unlisted)


def _prices_on(terms: Terms, seller: Provider, info: ModelInfo, when: datetime) -> tuple[ModelPrice, Terms]:
    """A model's rates on these terms, and those of the terms that have no known rates."""
    # A reseller, such as Azure, is listed with the maker's usual rates, and its other terms are its own.
    variants = (info.price_variants or []) if any(info is own for own in seller.models) else []
    prices, unlisted = info.get_prices(when, dict(terms) if variants else None), []
    for term in terms:
        if any(term in variant.when.items() for variant in variants):
            continue
        if factor := _TIER_FACTORS.get((seller.id, *term)):
            rates = vars(prices).items()
            prices = type(prices)(**{key: _times(rate, factor) if "_mtok" in key else rate for key, rate in rates})
        else:
            unlisted.append(term)
    return prices, tuple(unlisted)


def _times(rate: Any, factor: Decimal) -> Any:
    if not hasattr(rate, "tiers"):
        return rate and rate * factor
    tiers = [replace(tier, price=tier.price * factor) for tier in rate.tiers]
    return replace(rate, base=rate.base * factor, tiers=tiers)


def _rates_above(start: int, listed: Mapping[str, Any]) -> Rates:
    def rate(key: str, default: float = 0.0) -> float:
        price = listed.get(key)
        if hasattr(price, "tiers"):
            reached = [tier.price for tier in listed[key].tiers if tier.start <= start]
            price = reached[-1] if reached else listed[key].base
        return default if price is None else float(price)

    plain, output = rate("input_mtok"), rate("output_mtok")
    write = rate("cache_write_mtok", plain)
    return Rates(
        input=plain,
        output=output,
        cache_read=rate("cache_read_mtok", plain),
        cache_write=write,
        cache_write_1h=rate("cache_write_1h_mtok", max(write, _LONG_CACHE_WRITE * plain) if write > plain else write),
        reasoning=rate("output_reasoning_mtok", output),
        web_search=rate("web_searches_kcount") / 1000,
        request=rate("requests_kcount") / 1000,
        media_output=max(rate(f"output_{medium}_mtok") for medium in ("audio", "image", "video")),
    )


def may_be_release_of(name: str, other: str) -> bool:
    """Whether two names differ only as a model's dated name and its short one do."""
    one, two = (_RELEASE.sub("", each.rpartition("/")[2].lower()) for each in (name, other))
    return one in two or two in one


def _is_same_model(name: str, info: ModelInfo) -> bool:
    """genai-prices matches some names by prefix, which would give a new model an old one's price."""
    if not info.is_match(f"{name}-unlisted"):
        return True
    stem = _RELEASE.sub("", name)
    return any(
        stem.endswith(_RELEASE.sub("", known.lower()).rstrip("-")) for known in (info.id, *matched_names(info.match))
    )


def matched_names(clause: Any) -> Iterator[str]:
    for key, value in vars(clause).items():
        if isinstance(value, list):
            for inner in value:
                yield from matched_names(inner)
        elif key != "regex":
            yield value


def load_list_prices() -> None:
    """It takes about a second, which would otherwise land in the latency of the first trials."""
    from genai_prices.data_snapshot import get_snapshot

    get_snapshot()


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
        model = AS_WRITTEN if asked else None  # One with a list price doesn't take a namesake's at another address.
        main = prices.find(model, answer.model or request.model, request.provider, terms=terms)
        if main is None and asked is not None:
            main = prices.find(model, request.model, request.provider, terms=terms)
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


def routing_headers(headers: Iterable[tuple[Any, Any]]) -> list[tuple[str, str]]:
    """Those that belong in a cache key: all but the ones known not to change the answer."""
    return sorted((name, str(value)) for given, value in headers if (name := _unless_inert(given)))


@functools.lru_cache(maxsize=512)
def _unless_inert(given: str | bytes) -> str | None:
    name = (given.decode("latin-1") if isinstance(given, bytes) else given).lower()
    return None if _INERT_HEADER.fullmatch(name) else name


def key_variable(model: Model) -> str:
    """The name of the variable with its key, unless that is the provider's usual one. A name outlives rotation."""
    usual = PROVIDERS[model.provider].key_envs if model.provider else ()
    return "" if model.api_key_env in usual else model.api_key_env or ""


def twins_by_key(models: Collection[Model]) -> dict[str, str]:
    """By label, what tells apart the model objects that have one name and different keys."""
    keys = {model: sorted(_keys_in(model.instance, depth=2)) for model in models if model.instance is not None}
    return {
        # A label that rolecast made up passes to the twin when the two change places.
        model.label: str(own) if model.label.startswith(model.name) else model.label
        for model, own in keys.items()
        if any(other.name == model.name and theirs != own for other, theirs in keys.items())
    }


def _keys_in(holder: object, depth: int) -> set[str]:
    found = set()
    for name, value in list((holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})).items()):
        if SECRET_SETTING.search(str(name)):
            key = value.get_secret_value() if hasattr(value, "get_secret_value") else value
            found |= {key} if isinstance(key, str) else set()
        elif depth > 1:
            found |= _keys_in(value, depth - 1)
    return found
