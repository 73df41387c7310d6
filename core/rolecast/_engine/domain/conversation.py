"""A conversation, as integrations and the search see it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol, TypeAlias


class Decision(NamedTuple):
    """A user's answer to a request for approval."""

    approved: bool
    answer: Any
    """As the user gave it."""

    @property
    def reason(self) -> str | None:
        return self.answer if isinstance(self.answer, str) else None


class User(Protocol):
    """Each method is told the agent's latest output, and returns None once the conversation is over."""

    async def reply(self, output: Any) -> Any:
        """The next turn, now that the agent has finished its own."""

    async def answer(self, output: Any, question: Any) -> Any:
        """The answer to an interrupt."""

    async def decide(self, output: Any, actions: Any) -> Decision | None:
        """Whether the agent may take the actions that it stopped before, which are given as JSON data."""


Converse: TypeAlias = Callable[[Any, User], Awaitable[Any]]
"""Runs the first turn and all that the user adds on one fresh thread, and returns the agent's last output."""
