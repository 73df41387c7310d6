"""A candidate that is made of models, and chooses among them call by call."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import Any, Self

from rolecast._engine.domain.models import Model

AND, TO = " + ", " -> "
"""They join its models in a label."""


class Composite(Model, ABC):
    """The call path hands it each call of its role. `Escalate` is the one kind."""

    drafts: tuple[Model, ...]
    to: Model
    """The model that the role's route leads to."""
    _recheck: float | None = None
    """In a deployment, the seconds between tries of a draft that is down."""

    @property
    def _members(self) -> tuple[Model, ...]:
        return tuple(model for model in (*self.drafts, self.to) if model._swaps)

    def _at_each_replica(self) -> tuple[Model, ...]:
        """Itself, then the strong model's other replicas."""
        return (self, *self.to._at_each_replica()[1:])

    def _with_models(self, change: Callable[[Model], Model]) -> Self:
        changed = copy.copy(self)
        changed.drafts, changed.to = tuple(map(change, self.drafts)), change(self.to)
        return changed

    @property
    @abstractmethod
    def _code(self) -> list[object]:
        """The user's functions in it."""

    @abstractmethod
    def _options(self) -> dict[str, Any]:
        """Its settings other than its models, as JSON data. A function is only named."""

    @abstractmethod
    def _steps(self, exchange: Any, scope: Any, role: str) -> Generator[Any, Any, Any]:
        """Those of one call, as in `calls/steps.py`. They end in the response."""
