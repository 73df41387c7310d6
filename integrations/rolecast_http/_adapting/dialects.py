"""What is changed before a provider is first asked. All else is learnt from refusals, so needs no row here.

A row is for a setting that a provider would silently ignore, or for a refusal that would meet nearly every call.
The rows' effect is part of the cache's keys, so a new one makes stored calls miss.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from rolecast import Model, UsageError
from rolecast.plugin import Adaptation, Wire
from rolecast_http._formats.chat import BOOKKEEPING


class _Rule(NamedTuple):
    wire: Wire
    holds_for: Callable[[str | None], bool]
    """Takes the provider's name: "compatible" for a server that is known only by its URL, and None if unknown."""
    adaptations: tuple[Adaptation, ...]
    source: str


def _is_not_openai(provider: str | None) -> bool:
    return provider not in (None, "openai", "azure")


_RULES = (
    _Rule(
        "chat",
        lambda provider: provider == "openai",
        (Adaptation("rename", "max_tokens", "max_completion_tokens"),),
        "The openai SDK's reference for max_tokens: deprecated, and refused by reasoning models.",
    ),
    _Rule(
        "chat",
        _is_not_openai,
        (
            Adaptation("rename", "max_completion_tokens", "max_tokens"),
            *(Adaptation("drop", name) for name in BOOKKEEPING),
            Adaptation("developer_as_system"),
        ),
        "docs.ollama.com/api/openai-compatibility, for one: a server that ignores the newer name has no limit.",
    ),
    _Rule(
        "chat",
        lambda provider: provider == "anthropic",
        (Adaptation("describe_json"), Adaptation("fit_thinking_budget")),
        "docs.claude.com/en/api/openai-sdk lists response_format as ignored.",
    ),
    _Rule(
        "messages",
        lambda provider: True,
        (Adaptation("fit_thinking_budget"),),
        "The anthropic SDK's reference for budget_tokens: it must be less than max_tokens.",
    ),
)
_IGNORED_PARAMS = {
    ("chat", "anthropic", "reasoning_effort"): (
        "Anthropic ignores reasoning_effort in a Chat Completions call, so it would not change {model}. "
        "Use params={'thinking': {'type': 'enabled', 'budget_tokens': 2048}}, or call it through Anthropic's SDK."
    ),
}
"""By format, provider and name, with what to tell the user."""


def refuse_ignored_params(wire: Wire, provider: str | None, model: Model) -> None:
    for name, value in model.params.items():
        if value is not None and (message := _IGNORED_PARAMS.get((wire, provider or "", name))):
            raise UsageError(message.replace("{model}", model.id))


@functools.cache
def known_for(wire: Wire, provider: str | None) -> list[Adaptation]:
    return [each for rule in _RULES if rule.wire == wire and rule.holds_for(provider) for each in rule.adaptations]
