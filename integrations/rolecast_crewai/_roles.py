"""Makes each agent a role."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rolecast.plugin import active, default_role, in_trial, is_marked, is_named, stop_search

UNMARKED = "agent"
SHARED_MEMORY = (
    "The crew has memory, through which one trial can read another's answers, and which keeps what trials write. "
    "Search with memory=False."
)


def name_of(agent: Any) -> str:
    """As written, before inputs fill its placeholders, so that it is the same for every datapoint."""
    return " ".join((agent._original_role or agent.role).split()) or UNMARKED


def has_memory(*holders: Any) -> bool:
    return any(getattr(holder, "memory", None) for holder in holders)


def in_its_role(method: Any) -> Any:
    def hook(agent: Any, *args: Any, **kwargs: Any) -> Any:
        with _explained(agent):
            return _named(agent, method)(agent, *args, **kwargs)

    async def async_hook(agent: Any, *args: Any, **kwargs: Any) -> Any:
        with _explained(agent):
            return await _named(agent, method)(agent, *args, **kwargs)

    return async_hook if inspect.iscoroutinefunction(method) else hook


def _named(agent: Any, method: Any) -> Any:
    """A mark around the crew covers all of it, and `agent` covers those of its agents that a combo doesn't name."""
    if not active() or is_marked():
        return method
    name = name_of(agent)
    return default_role(UNMARKED if is_named(UNMARKED) and not is_named(name) else name)(method)


@contextmanager
def _explained(agent: Any) -> Iterator[None]:
    """What trials share is no model's doing, and mustn't pass for its score."""
    if in_trial() and has_memory(agent, agent.crew):
        stop_search(SHARED_MEMORY)
    try:
        yield
    except RuntimeError as error:
        if in_trial() and "Executor is already running" in str(error):
            stop_search(
                f"CrewAI's agent {name_of(agent)!r} was given two tasks at once. Trials can't share agents or tasks: "
                "pass the Crew itself to rolecast, or have your function run crew.copy().kickoff(...)."
            )
        raise
