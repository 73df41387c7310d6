"""The current chat models of a provider, picked out of genai-prices' list.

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

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_LEAST_CONTEXT = 100_000
_SPECIAL = re.compile(
    r"embed|image|audio|voice|tts|transcribe|realtime|live|omni|vision|\bvl\b|ocr|guard|moderation|search|computer|robot"
    r"|code|multi-agent|contributor|\b(preview|exp|beta|(ultra)?fast|flex|us|chat-latest)\b|[:~]"
)
"""Other kinds of model, trial versions, and the same model on other terms, such as being trained on the prompts."""
_SPECIAL_RATE = re.compile(r"output_(audio|image|video)|audio_hours")
_DATE = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8}|\d{4})(?=-|$)")
_VERSION = re.compile(r"(?<![\d.])\d+(?:[.p-]\d)?(?![\d.]*b\b)(?!\d)o?")
"""As in `gpt-4o`, `gpt-5.4`, `claude-haiku-4-5` and `glm-5p3`, but not a size such as `20b`."""


class _Entry(NamedTuple):
    name: str
    brand: str
    family: frozenset[str]
    """The words of its name, less the version."""
    version: float
    context: int
    caches: bool


def current_models(provider: Provider) -> list[str]:
    """The newest of each family, by the name to call. The likeliest to be good and to be served come first."""
    from genai_prices.data_snapshot import get_snapshot

    sellers = {seller.id: seller for seller in get_snapshot().providers}
    if (seller := sellers.get(provider.price_id or "")) is None:
        return []
    if seller.model_match is None and seller.fallback_model_providers:  # It resells another's, as Azure does.
        seller = sellers[seller.fallback_model_providers[0]]
    entries = [_entry(info) for info in seller.models if _is_chat_model(info)]
    # A maker's list also has the others' models that its cloud resells, at another address.
    own = seller.model_match
    entries = [each for each in entries if own and own.is_match(each.name.lower())] or entries
    if sum(each.caches for each in entries) > 1:  # A provider that discounts cached input does so on its new models.
        entries = [each for each in entries if each.caches]

    oldest_first = sorted(entries, key=lambda each: (each.version, -len(each.name), each.name))
    newest = {each.brand: each.version for each in oldest_first}
    sold_by = _sellers_counted()

    def doubt(each: _Entry) -> tuple[object, ...]:
        reach = round(math.log2(min(each.context or _LEAST_CONTEXT, 10**6)))
        listings = sold_by[each.family, each.version]  # What only one seller has is often a niche model.
        return listings < 2, -reach, newest[each.brand] - each.version, -listings, each.name

    recent = (each for each in oldest_first if not each.version or int(newest[each.brand]) - int(each.version) < 2)
    return [each.name for each in sorted({each.family: each for each in recent}.values(), key=doubt)]


def makes(provider: Provider, model: str) -> bool:
    """Whether the model is one of the provider's own, going by its name."""
    from genai_prices.data_snapshot import get_snapshot

    own = next((seller.model_match for seller in get_snapshot().providers if seller.id == provider.price_id), None)
    return own is not None and own.is_match(model.rpartition(":")[2].lower())


@functools.cache
def _sellers_counted() -> Counter[tuple[frozenset[str], float]]:
    from genai_prices.data_snapshot import get_snapshot

    lists = ({(each.family, each.version) for each in map(_entry, one.models)} for one in get_snapshot().providers)
    return Counter(key for listed in lists for key in listed)


def _is_chat_model(info: ModelInfo) -> bool:
    rates = {name for name, rate in vars(info.get_prices(datetime.now(UTC))).items() if rate}
    roomy = info.context_window >= _LEAST_CONTEXT if info.context_window else "cache_read_mtok" in rates
    special = _SPECIAL.search(info.id.lower()) or any(map(_SPECIAL_RATE.match, rates))
    return roomy and {"input_mtok", "output_mtok"} <= rates and not special and not info.deprecated


def _entry(info: ModelInfo) -> _Entry:
    name = next((name for name in (info.id, *matched_names(info.match)) if info.is_match(name.lower())), info.id)
    plain = _DATE.sub("", info.id.rpartition("/")[2].lower()).removesuffix("-latest")
    found = _VERSION.search(plain)
    version = float(re.sub("[p-]", ".", found[0].removesuffix("o"))) if found else 0.0
    words = re.findall(r"[a-z\d.]+", _VERSION.sub(" ", plain, count=1)) or [plain]
    caches = vars(info.get_prices(datetime.now(UTC))).get("cache_read_mtok") is not None
    return _Entry(name, words[0], frozenset(words), version, info.context_window or 0, caches)
