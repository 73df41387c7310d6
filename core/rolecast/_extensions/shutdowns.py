"""The days on which providers shut their models down, and the notes that say so."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import date

from rolecast._engine.domain.providers import provider_serving
from rolecast._engine.search.executor import Job, Report
from rolecast._engine.search.search import Search
from rolecast._engine.search.trials import Extension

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
