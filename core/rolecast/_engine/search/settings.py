"""The settings of a search."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rolecast._engine.calls.volatile import Volatile
from rolecast._engine.domain.goal import Goal
from rolecast._engine.domain.integration import ConversationSetting
from rolecast._engine.domain.limits import Limits
from rolecast._engine.domain.models import Price
from rolecast._engine.domain.records import Datapoint
from rolecast._engine.domain.role_patterns import RolePatterns
from rolecast._engine.domain.scorer import Scorer
from rolecast._engine.domain.selector import Selector
from rolecast._engine.domain.tools import ToolModes
from rolecast._engine.search.lineup import Lineup
from rolecast._util.errors import UsageError


@dataclass(kw_only=True)
class Settings:
    """What a search is given. Each value has been checked, and this checks that they fit together."""

    dataset: Sequence[Datapoint]
    labelled: bool
    copies_note: str | None
    """Says which rows of the dataset were left out as copies."""
    lineup: Lineup
    roles: RolePatterns
    scorer: Scorer
    baseline: bool
    goal: Goal
    conversation: ConversationSetting | None
    selector: Selector
    priors: Sequence[Any] = ()
    """What `prior=` named, once read. Only the extension that places them knows their type."""
    seed: int
    repeats: int
    holdout: float
    budget: float | None
    """None when there is no cap."""
    prices: Mapping[str, Price]
    limits: Limits
    concurrency: int
    executor: Any
    progress: bool | None
    cache: bool
    cache_days: float
    excerpts: bool
    tools: ToolModes
    volatile: Volatile
    study: str | None
    store: str | os.PathLike[str] | None
    allow_changes: bool
    is_check: bool = False
    """A check tries the models that a search would refuse, to list all that is wrong with them."""
    launch: dict[str, Any] = field(default_factory=dict)
    """What the command line needs to resume the study."""

    def __post_init__(self) -> None:
        if self.goal.max_loss is not None and not self.baseline:
            raise UsageError("Goal's max_loss is measured from the baseline. Leave baseline on, or use tolerance.")
        if self.conversation and (cascade := next(iter(self.lineup.strategies), None)):
            raise UsageError(
                f"The contender {cascade!r} would start a conversation again, which production can't do. Leave it out."
            )
        if self.holdout and (held := sum(map(self.held_out, self.dataset))) in (0, len(self.dataset)):
            raise UsageError(
                f"holdout={self.holdout} sets aside {held} of the {len(self.dataset)} datapoints, as membership "
                f"goes by content. {'Lower' if held else 'Raise'} it, or add datapoints."
            )

    @property
    def store_folder(self) -> Path | None:
        return None if self.store is None else Path(self.store).expanduser().absolute()

    @property
    def needs_prices(self) -> bool:
        is_capped = self.budget is not None or self.limits.dollars is not None
        return (is_capped or self.goal.weighs_cost) and not self.is_check

    def held_out(self, datapoint: Datapoint) -> bool:
        """By content, so that it never changes as the dataset grows, and exact duplicates stay together."""
        if not self.holdout:
            return False
        digest = hashlib.sha256(datapoint.id.partition("-")[0].encode()).digest()
        return int.from_bytes(digest[:8]) / 2**64 < self.holdout
