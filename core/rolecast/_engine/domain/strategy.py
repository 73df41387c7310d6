"""A contender that is more than one fixed combo."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rolecast._engine.domain.models import Model


class Strategy(ABC):
    """What a search needs to know of a `Cascade`, which is the one kind."""

    _combos: Sequence[Mapping[str, Model]]
    """Every combo that it may run, so that roles, keys and prices are checked first."""
    _stage_labels: list[dict[str, str]]
    """Each stage's role to label."""
    _other_models: Sequence[Model]
    """Models that it calls itself, such as judges."""
    _sources: Sequence[object]
    """Functions and strings that define it, beside its combos."""

    @property
    def _swapped_models(self) -> Sequence[Model]:
        return [model for combo in self._combos for model in combo.values() if model._swaps]

    @abstractmethod
    def _wrap(self, agent: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """The agent under this strategy. It is called inside a run, and is `async def` if the agent is."""
