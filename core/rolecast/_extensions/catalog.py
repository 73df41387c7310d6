"""The chat models that a provider serves, and the days on which it shuts them down.

The price list says neither what kind a model is nor when it came out, so both are read from its name and its rates. A
wrong guess costs little: a model that the provider doesn't serve is dropped when it is first tried.
"""

from __future__ import annotations

import functools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime
from typing import TYPE_CHECKING, NamedTuple

from rolecast._engine.calls.pricing import matched_names
from rolecast._engine.domain.providers import Provider, provider_serving
from rolecast._engine.search.executor import Job, Report
from rolecast._engine.search.search import Search
from rolecast._engine.search.trials import Extension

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

_ANNOUNCED = {
    # developers.openai.com/api/docs/deprecations, as in the docstring of openai.types.ChatModel
    "openai": {
        "2024-09-13": "gpt-3.5-turbo-16k gpt-3.5-turbo-0301 gpt-3.5-turbo-0613 gpt-3.5-turbo-16k-0613",
        "2024-12-06": "gpt-4-vision-preview",
        "2025-06-06": "gpt-4-32k gpt-4-32k-0314 gpt-4-32k-0613",
        "2025-07-14": "gpt-4.5-preview",
        "2025-07-28": "o1-preview",
        "2025-10-27": "o1-mini",
        "2026-02-12": "codex-mini-latest",
        "2026-02-17": "chatgpt-4o-latest",
        "2026-03-26": "gpt-4-0125-preview gpt-4-turbo-preview gpt-4-0314",
        "2026-07-23": "gpt-5-chat-latest gpt-5-codex gpt-5.1-chat-latest gpt-5.1-codex gpt-5.1-codex-max "
        "gpt-5.1-codex-mini gpt-5.2-codex gpt-4o-search-preview gpt-4o-mini-search-preview computer-use-preview "
        "o3-deep-research o4-mini-deep-research",
        "2026-08-10": "gpt-5.2-chat-latest gpt-5.3-chat-latest",
        "2026-09-28": "gpt-3.5-turbo-1106 gpt-3.5-turbo-instruct",
        "2026-10-23": "gpt-3.5-turbo gpt-3.5-turbo-0125 gpt-4 gpt-4-0613 gpt-4-1106-preview gpt-4-turbo "
        "gpt-4o-2024-05-13 gpt-4.1-nano o1 o1-pro o3-mini o4-mini",
        "2026-12-11": "gpt-5 gpt-5-mini gpt-5-nano gpt-5-pro o3 o3-pro",
        "2027-01-14": "gpt-4o gpt-4o-mini gpt-4.1 gpt-4.1-mini",
        "2027-04-01": "gpt-5.1 gpt-5.3-codex gpt-5.4-nano",
    },
    # platform.claude.com/docs/en/about-claude/model-deprecations, as in the anthropic SDK and pydantic-ai
    "anthropic": {
        "2025-07-21": "claude-2.0 claude-2.1 claude-3-sonnet",
        "2025-10-28": "claude-3-5-sonnet",
        "2026-01-05": "claude-3-opus",
        "2026-02-19": "claude-3-5-haiku claude-3-7-sonnet",
        "2026-04-20": "claude-3-haiku",
        "2026-06-15": "claude-opus-4 claude-opus-4-0 claude-sonnet-4 claude-sonnet-4-0",
        "2026-08-05": "claude-opus-4-1",
        "2026-11-30": "claude-sonnet-4-5",
        "2027-01-22": "claude-opus-4-5",
    },
    # aistudio.google.com/docs/deprecations, as in pydantic-ai
    "google": {"2026-12-01": "gemini-2.5-pro gemini-2.5-flash"},
}
"""For each provider's own API. genai-prices has no dates, so a test holds this to the lists that the SDKs carry."""
_SNAPSHOT = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8}|latest)$")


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

    @classmethod
    def of(cls, info: ModelInfo) -> _Entry:
        name = next((name for name in (info.id, *matched_names(info.match)) if info.is_match(name.lower())), info.id)
        caches = vars(info.get_prices(datetime.now(UTC))).get("cache_read_mtok") is not None
        return cls(name, Lineage.of(info.id), info.context_window or 0, caches)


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
    entries = [_Entry.of(info) for info in seller.models if _is_chat_model(info) and not is_ending(info.id)]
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


def shutdown_date(provider: str | None, name: str) -> date | None:
    """None unless one is announced. A dated snapshot that isn't listed ends with its model."""
    days = {model: day for day, models in _ANNOUNCED.get(provider or "", {}).items() for model in models.split()}
    day = days.get(name) or days.get(_SNAPSHOT.sub("", name))
    return date.fromisoformat(day) if day else None


def is_ending(name: str) -> bool:
    """Whether its maker has announced its shutdown, also under a reseller's name, as in `anthropic/claude-opus-4.5`."""
    bare = name.rpartition("/")[2].lower()
    return any(shutdown_date(maker, each) for maker in _ANNOUNCED for each in (bare, bare.replace(".", "-")))


class Shutdowns(Extension):
    """Says which of a search's models are shut down or will be. It refuses none, as a gateway may still serve them."""

    def __init__(self, search: Search) -> None:
        self._search = search

    async def after_trial(self, job: Job, report: Report) -> None:
        """Explain the provider's "no such model"."""
        if (verdict := report.verdict) and verdict.cause == "provider":
            words = {word.rstrip(".") for word in re.findall(r"[\w.-]+", verdict.message)}
            causes = [note for name, note in self._notes(report.own_endpoints).items() if name in words]
            report.verdict = verdict._replace(message=" ".join([verdict.message, *causes]))

    def notes(self) -> Iterator[str]:
        yield from self._notes(self._search.study.outcome.baseline_endpoints).values()

    def _notes(self, endpoints: Mapping[str, str]) -> dict[str, str]:
        """By model. `endpoints` are those of the models that the agent calls as written."""
        settings = self._search.settings
        todays = {name: provider_serving(url, name) for name, url in endpoints.items()}
        named = (*settings.lineup.swapped_models(), *settings.scorer.models)
        served = [(model.provider, model.id) for model in named if not model.base_url]
        # A bare name goes to the agent's own endpoint.
        served += [(own, name) for provider, name in served if provider is None for own in set(todays.values())]
        served += [(provider, name) for name, provider in todays.items()]
        notes = {}
        for provider, name in served:
            if day := shutdown_date(provider, name):
                subject = f"{name}, which the agent calls today," if name in todays else name
                tense = "was" if day <= date.today() else "will be"
                notes[name] = f"{subject} {tense} shut down by its provider on {day}. Move to another model."
        return notes
