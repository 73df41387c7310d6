"""The parts of a deployment that act once for each run: its policy and its listeners.

A *policy* picks a run's combo. It is a fixed combo, a cascade, a router or exploring. Within that combo, each role's
*route* picks the model for each call. *Listeners*, such as feedback and sampling, hear of runs and decide nothing.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from rolecast._engine.domain.models import Model, Price
from rolecast._engine.domain.role_patterns import NO_PATTERNS, RolePatterns

RECHECK = 10.0


class Options(NamedTuple):
    """The arguments of `use` that apply to every combo of a deployment."""

    models: Mapping[str, Any] = MappingProxyType({})
    prices: Mapping[str, Price] = MappingProxyType({})
    recheck: float = RECHECK
    patterns: RolePatterns = NO_PATTERNS
    share_prefixes: bool = False


class Policy:
    """Decides which combo serves a run."""

    name = ""
    """What spans call it."""
    labels: Mapping[str, str] = MappingProxyType({})
    """Role to label, if it is one combo."""

    def __init__(self, parts: Sequence[Policy]) -> None:
        """`parts` are all the policies that it may hand a run to, so that keys, prices and roles are checked first."""
        self.parts = parts
        self.roles: list[str] = list(dict.fromkeys(role for part in parts for role in part.roles))
        self.models: list[Model] = [model for part in parts for model in part.models]
        """Those that it may swap in."""
        self.judges: list[Model] = [model for part in parts for model in part.judges]
        """Those that it calls itself."""
        self.runs_the_agent: bool = any(part.runs_the_agent for part in parts)
        """Whether it may need `wrap`, and so can't serve an agent that the user calls."""

    @property
    def default(self) -> Policy:
        """The one that serves unless there is a reason for another."""
        return self

    def pick(self, input: Any) -> Policy:
        """The fixed combo or the cascade for one run. Any thread may call it."""
        return self

    def wrap(self, agent: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """The function to call in the agent's place."""
        return agent


class Routing(Policy):
    """Sends each input to the combo that a router picks. The first is the best fixed combo."""

    def __init__(self, combos: Sequence[Policy], pick: Callable[[Any], int]) -> None:
        super().__init__(combos)
        self._pick = pick

    @property
    def default(self) -> Policy:
        return self.parts[0]

    def pick(self, input: Any) -> Policy:
        try:
            return self.parts[self._pick(input)]
        except Exception:  # The user's features may call a service, and its outage mustn't lose the run.
            logging.getLogger("rolecast").exception(
                "The router couldn't read an input, so the run gets the best fixed combo."
            )
            return self.default
