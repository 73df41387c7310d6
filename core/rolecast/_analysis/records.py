"""The figures that a `Result` hands out, and how combos and scores are shown."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from rolecast._engine.domain.selector import Combo
from rolecast._util.text import one_line

Verdict: TypeAlias = Literal["switch", "likely", "unsure", "keep", "none"]


@dataclass(frozen=True)
class ComboResult:
    """What one combo, contender or the baseline did. Means are per datapoint, over the trials that were scored."""

    combo: dict[str, str]
    """Role to label. Empty for a strategy such as a cascade."""
    name: str | None
    """"baseline", a contender's name, or None for a combo of the space."""
    score: float | None
    """The plain mean. None when every trial was unavailable, or the combo is `incompatible`."""
    estimate: float | None
    """The score to expect on new data: `score`, less what the winner and its close rivals owe to luck."""
    interval: tuple[float, float] | None
    """A 95% interval for the score on new data, which allows for the winner having been picked from many."""
    cost: float | None
    """The dollars that production would be billed. None where a price is unknown."""
    latency: float | None
    """Seconds."""
    cost_per_success: float | None
    """`cost` over `score`, for scores between 0 and 1."""
    role_costs: dict[str, float | None]
    """Each role's part of `cost`."""
    uncalled: tuple[str, ...]
    """Roles of the combo that made no call in any trial."""
    datapoints: int
    """How many were scored."""
    trials: int
    """How many were run, repeats included."""
    failures: int
    """The trials that failed. Each counts, with the goal's `failure_score` and what it cost."""
    unavailable: int
    """The trials that were left unscored, as after an outage."""
    _key: Combo = field(repr=False)
    unread: int = 0
    """Trials in whose output a built-in scorer found no answer."""
    unsure: int = 0
    """Trials whose score it was in doubt about."""
    incompatible: str | None = None
    """The provider's words, if it refused a call in every trial. The combo then has no score."""

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _never_worked(self) -> bool:
        return self.failures + self.unavailable == self.trials


@dataclass(frozen=True)
class Difference:
    """A `mean` of differences taken datapoint by datapoint, and its 95% `interval`."""

    mean: float
    interval: tuple[float, float]


@dataclass(frozen=True)
class Comparison:
    """One combo's `score`, `cost` and `latency` minus another's, on the `datapoints` that both were scored on."""

    score: Difference
    cost: Difference | None
    latency: Difference
    datapoints: int


@dataclass(frozen=True)
class Holdout:
    """`best`, `baseline` and `versus_baseline` on the datapoints that the search never saw."""

    best: ComboResult | None
    baseline: ComboResult | None
    versus_baseline: Comparison | None


@dataclass(frozen=True)
class ReviewTally:
    """How many `pairs` of outputs were reviewed, and on how many of them the scorer `agreed` with the reviewer.

    `agreed` is None with no labels and no judge, where the scorer only tells whether two answers are the same.
    """

    pairs: int
    agreed: int | None


def title(result: ComboResult) -> str:
    return one_line(result.name or ", ".join(f"{role}={label}" for role, label in result.combo.items()))


class ScoreFormat:
    """Shows scores to about a thousandth of their span."""

    def __init__(self, span: float) -> None:
        self._places = max(0, 3 - math.floor(math.log10(span) + 0.5))

    def __call__(self, score: float | None) -> str:
        return "-" if score is None else f"{score:z.{self._places}f}"

    def signed(self, score: float) -> str:
        return f"{score:+z.{self._places}f}"

    def between(self, one: float, other: float) -> float:
        """`one` less `other` as they are shown, so that the three figures add up."""
        return round(one, self._places) - round(other, self._places)

    def interval(self, interval: tuple[float, float] | None) -> str:
        return "-" if interval is None else f"{self(interval[0])} to {self(interval[1])}"

    def difference(self, difference: Difference) -> str:
        low, high = difference.interval
        return f"{self.signed(difference.mean)} (95% interval {self.signed(low)} to {self.signed(high)})"


@dataclass(frozen=True)
class Suggestion:
    """An unmeasured escalation. Its figures are against `versus`, and allow for its having been picked."""

    role: str
    """The role that it is for."""
    drafts: tuple[str, ...]
    """The drafts' labels."""
    to: str
    """The strong model's label."""
    versus: str
    """The role's model in the combo that the verdict leaves."""
    score: Difference
    """Its score less that of `versus`."""
    cost_ratio: float
    """What the role would cost, as a share of its cost with `versus`."""
    escalated: float
    """The share of calls that would go to the strong model."""
    datapoints: int
    """Those that all of its models and `versus` were tried on."""
    rough: bool
    """In some of the trials that it compares, other roles had other models than the verdict leaves them."""
    add_as_written: tuple[str, ...] = ()
    """Other roles that the figures leave as written, and that need `AS_WRITTEN` among their models to measure it."""
