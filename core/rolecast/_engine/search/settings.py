"""The settings of a search, checked once."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rolecast._engine.calls.volatile import Volatile
from rolecast._engine.domain.conversation import ConversationSetting
from rolecast._engine.domain.goal import Goal
from rolecast._engine.domain.limits import Limits
from rolecast._engine.domain.models import Price
from rolecast._engine.domain.records import Datapoint
from rolecast._engine.domain.role_patterns import NO_PATTERNS, RolePatterns
from rolecast._engine.domain.scorer import Scorer
from rolecast._engine.domain.selector import Observation, Selector
from rolecast._engine.domain.tools import ToolModes
from rolecast._engine.search.lineup import Lineup
from rolecast._engine.search.priors import Prior
from rolecast._util.checks import check_count, check_number
from rolecast._util.errors import UsageError

_MOST_CONCURRENCY = 10_000
DEFAULT_BUDGET = 5.0


@dataclass
class Settings:
    dataset: Sequence[Datapoint]
    labelled: bool
    lineup: Lineup
    scorer: Scorer
    selector: Selector
    goal: Goal = field(default_factory=Goal)
    conversation: ConversationSetting | None = None
    baseline: bool = True
    priors: Sequence[Prior] = ()
    seed: int = 0
    repeats: int = 1
    holdout: float = 0.0
    budget: float | None = DEFAULT_BUDGET
    """Given as infinity and kept as None, when there is no cap."""
    limits: Limits = field(default_factory=Limits)
    prices: Mapping[str, Price] = field(default_factory=dict)
    concurrency: int = 20
    executor: Any = None
    progress: bool | None = None
    study: str | None = None
    store: str | os.PathLike[str] | None = ".rolecast"
    cache: bool = True
    cache_days: float = 7.0
    excerpts: bool = True
    allow_changes: bool = False
    tools: ToolModes = field(default_factory=ToolModes)
    volatile: Volatile = field(default_factory=Volatile)
    roles: RolePatterns = NO_PATTERNS
    copies_note: str | None = None
    """Says which rows of the dataset were left out as copies."""
    launch: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_count("seed", self.seed, least=0)
        check_count("repeats", self.repeats)
        check_count("concurrency", self.concurrency)
        if self.concurrency > _MOST_CONCURRENCY:
            raise UsageError(f"concurrency may be at most {_MOST_CONCURRENCY:,}, not {self.concurrency:,}.")
        self.budget = None if self.budget == math.inf else check_number("budget, in dollars,", self.budget, least=0)
        if self.cache_days != math.inf:
            self.cache_days = check_number("cache_days", self.cache_days, above=0)
        self.seed, self.repeats = int(self.seed), int(self.repeats)
        switches = dict.fromkeys(("baseline", "cache", "excerpts"), bool)
        for name, kind in {"goal": Goal, "limits": Limits, **switches}.items():
            if not isinstance(getattr(self, name), kind):
                raise UsageError(f"{name} must be a {kind.__name__}, not {getattr(self, name)!r}.")
        if not isinstance(self.prices, Mapping) or not all(isinstance(price, Price) for price in self.prices.values()):
            raise UsageError(f"prices must map model names to rolecast.Price(input, output), not {self.prices!r}.")
        if self.study is not None and not (
            isinstance(self.study, str) and self.study.strip().isprintable() and self.study.strip()
        ):
            raise UsageError(f"study must be a name, not {self.study!r}.")
        if self.store is not None and not isinstance(self.store, (str, os.PathLike)):
            raise UsageError(f"store must be a folder's path, or None to keep nothing; not {self.store!r}.")
        if self.goal.max_loss is not None and not self.baseline:
            raise UsageError("Goal's max_loss is measured from the baseline. Leave baseline on, or use tolerance.")
        if self.conversation and (cascade := next(iter(self.lineup.strategies), None)):
            raise UsageError(
                f"The contender {cascade!r} would start a conversation again, which production can't do. Leave it out."
            )
        self.tools, self.volatile = ToolModes.given(self.tools), Volatile.given(self.volatile)
        self.roles = RolePatterns.given(self.roles)
        self._check_holdout()

    @property
    def store_folder(self) -> Path | None:
        return None if self.store is None else Path(self.store).expanduser().absolute()

    @property
    def needs_prices(self) -> bool:
        return self.budget is not None or self.limits.dollars is not None or self.goal.weighs_cost

    def held_out(self, datapoint: Datapoint) -> bool:
        """By content, so that it never changes as the dataset grows, and exact duplicates stay together."""
        if not self.holdout:
            return False
        digest = hashlib.sha256(datapoint.id.partition("-")[0].encode()).digest()
        return int.from_bytes(digest[:8]) / 2**64 < self.holdout

    def placed_priors(self) -> tuple[list[Observation], ...]:
        """Until the roles of a plain list are found, each prior's own stand in for them."""
        lineup, placed = self.lineup, []
        for prior in self.priors if self.selector.uses_priors and (lineup.roles or not lineup.proposing) else ():
            dimensions = lineup.dimensions or dict.fromkeys(prior.roles, lineup.for_every_role)
            placed.append(prior.place(dimensions, lineup.models, {p.id for p in self.dataset if self.held_out(p)}))
        return tuple(placed)

    def _check_holdout(self) -> None:
        check_number("holdout", self.holdout, least=0)
        if self.holdout >= 1:
            raise UsageError(f"holdout is the share of datapoints to set aside, such as 0.2; not {self.holdout!r}.")
        self.holdout = float(self.holdout)
        if self.holdout and (held := sum(map(self.held_out, self.dataset))) in (0, len(self.dataset)):
            raise UsageError(
                f"holdout={self.holdout} sets aside {held} of the {len(self.dataset)} datapoints, as membership "
                f"goes by content. {'Lower' if held else 'Raise'} it, or add datapoints."
            )
