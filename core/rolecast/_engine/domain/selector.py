"""What a search chooses among, what "best" means, and the ask/tell contract with a selector."""

from __future__ import annotations

import itertools
import math
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias, TypeVar

from rolecast._util.errors import UsageError, check_count, check_number, shown
from rolecast._util.importing import load_plugin, registered

T = TypeVar("T")

_GROUP = re.compile(r"\(([^(),]*,[^()]*)\)")

Combo: TypeAlias = tuple[int, ...] | str
"""One index into each role's candidates, or the name of a contender."""

_Key = TypeVar("_Key")
_ANY_LOSS = 1e18
_ROUNDING = 1e-9  # Means of the same scores differ this much when summed in another order.


def roles_in(key: object) -> tuple[str, ...]:
    """The roles that one role's name, or a group of them, stands for."""
    if isinstance(key, str) and (group := _GROUP.fullmatch(key)):
        key = tuple(role.strip() for role in group[1].split(","))
    roles = key if isinstance(key, tuple) else (key,)
    if not roles or not all(isinstance(role, str) and role.strip() for role in roles):
        raise UsageError(
            f"A role is a name, not {shown(key)}. Put it in quotes. Roles that share a model are ('bull', 'bear')."
        )
    if roles[1:] and (odd := next((role for role in roles if re.search(r"[(),]|^\s|\s$", role)), None)):
        raise UsageError(f"Role {odd!r} can't share a model, as its name has a comma, a bracket or an outer space.")
    return roles


def group_name(key: object) -> str:
    """The one spelling of a group. A role by itself keeps its name."""
    roles = roles_in(key)
    return f"({', '.join(roles)})" if roles[1:] else roles[0]


def by_role(given: Mapping[Any, T]) -> dict[str, T]:
    """The mapping with each group's value under each of its roles."""
    values: dict[str, T] = {}
    for key, value in given.items():
        for role in roles_in(key):
            if role in values:
                places = " and in ".join(group_name(other) for other in given if role in roles_in(other))
                raise UsageError(f"Role {role!r} is named twice, in {places}. Name it once, alone or in one group.")
            values[role] = value
    return values


@dataclass(frozen=True, slots=True)
class Candidate:
    """A model that a role may use. List prices are dollars per million tokens, None where unknown."""

    label: str
    input_price: float | None = None
    output_price: float | None = None


@dataclass(frozen=True)
class Space:
    """The grid of `candidates[i]` for each `roles[i]`, and the named `contenders` that compete beside it.

    Roles that share a model are one of `roles`, named like `(bull, bear)`.
    """

    roles: tuple[str, ...]
    candidates: tuple[tuple[Candidate, ...], ...]
    contenders: tuple[str, ...] = ()

    @property
    def _agent_roles(self) -> tuple[str, ...]:
        """`roles`, with each group's own in its place."""
        return tuple(role for name in self.roles for role in roles_in(name))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(options) for options in self.candidates)

    @property
    def size(self) -> int:
        """The number of combos, contenders included. It may be too large for `len`."""
        return (math.prod(self.shape) if self.roles else 0) + len(self.contenders)

    def __iter__(self) -> Iterator[Combo]:
        yield from self.contenders
        if self.roles:
            yield from itertools.product(*map(range, self.shape))

    def at(self, index: int) -> Combo:
        """The combo that iteration gives at `index`."""
        if index < len(self.contenders):
            return self.contenders[index]
        rest, digits = index - len(self.contenders), []
        for count in reversed(self.shape):
            rest, digit = divmod(rest, count)
            digits.append(digit)
        return tuple(reversed(digits))

    def shuffled(self, rng: random.Random) -> Iterator[Combo]:
        """Every combo once, contenders first and the rest at random, in memory that grows only as they're drawn."""
        yield from self.contenders
        size, moved = self.size, dict[int, int]()
        for position in range(len(self.contenders), size):
            drawn = rng.randrange(position, size)
            yield self.at(moved.get(drawn, drawn))
            moved[drawn] = moved.pop(position, position)

    def labels(self, combo: tuple[int, ...]) -> dict[str, str]:
        return {role: options[i].label for role, options, i in zip(self.roles, self.candidates, combo, strict=True)}


class Measured(Protocol):
    """Means per datapoint. `cost` is None where a price is unknown."""

    @property
    def score(self) -> float: ...
    @property
    def cost(self) -> float | None: ...
    @property
    def latency(self) -> float: ...


@dataclass(frozen=True, slots=True)
class Means:
    """A combo's score, dollars and seconds per datapoint."""

    score: float
    cost: float | None
    latency: float


@dataclass(frozen=True)
class Goal:
    """What "best" means.

    A combo's utility is score − `cost_weight` × dollars − `latency_weight` × seconds, all per datapoint. Of the combos
    that meet the limits and are within `tolerance` of the top utility, the cheapest wins, then the fastest.

    Args:
        max_loss: Ask instead for the cheapest combo that scores at most this much below the baseline. It needs a
            baseline and prices, and takes no tolerance or weight.
        tolerance: How much utility you would give up for a cheaper combo.
        cost_weight: The score that a dollar a run is worth. At 10, a cent is worth 0.1.
        latency_weight: The score that a second a run is worth.
        min_score: The least mean score that a winner may have.
        max_cost: The most that a winner may cost a run, on average, in dollars.
        max_latency: The longest that a winner may take a run, on average, in seconds.
        failure_score: The score of a trial that raises, passes a limit or has a request rejected.
    """

    cost_weight: float = 0
    latency_weight: float = 0
    tolerance: float = 0
    min_score: float | None = None
    max_cost: float | None = None
    max_latency: float | None = None
    failure_score: float = 0
    max_loss: float | None = None

    def __post_init__(self) -> None:
        for name in ("cost_weight", "latency_weight", "tolerance", "max_cost", "max_latency", "max_loss"):
            if (value := getattr(self, name)) is not None or not name.startswith("max_"):
                check_number(f"Goal's {name}", value, least=0)
        if self.min_score is not None:
            check_number("Goal's min_score", self.min_score)
        check_number("Goal's failure_score", self.failure_score)
        if self.max_loss is not None and (self.tolerance or self.cost_weight or self.latency_weight):
            raise UsageError(
                "Goal's max_loss asks for the cheapest combo near the baseline, so it takes no tolerance, cost_weight "
                "or latency_weight. Leave those out, or leave max_loss out."
            )

    @property
    def weighs_cost(self) -> bool:
        """Whether the goal can't be judged without prices."""
        return bool(self.cost_weight or self.tolerance or self.max_cost is not None or self.max_loss is not None)

    @property
    def margin(self) -> float:
        """How much a cheaper combo may lose."""
        return self.max_loss or self.tolerance

    def utility(self, measured: Measured) -> float:
        """The score, less the weighted cost and latency."""
        return measured.score - self.cost_weight * (measured.cost or 0.0) - self.latency_weight * measured.latency

    def shortfall(self, measured: Measured) -> float:
        """How far the limits are missed, as a sum of shares of each limit: 0 when all are met."""
        misses = []
        if self.min_score is not None:
            misses.append((self.min_score - measured.score) / (abs(self.min_score) or 1.0))
        if self.max_cost is not None:
            misses.append((_known(measured.cost) - self.max_cost) / (self.max_cost or 1.0))
        if self.max_latency is not None:
            misses.append((measured.latency - self.max_latency) / (self.max_latency or 1.0))
        return sum(miss for miss in misses if miss > _ROUNDING)

    def choose(self, options: Mapping[_Key, Measured]) -> _Key | None:
        """The winner, or None when no option meets the limits. For `max_loss`, the top option is the baseline."""
        utilities = {key: self.utility(option) for key, option in options.items() if not self.shortfall(option)}
        if not utilities:
            return None
        floor = max(utilities.values()) - self.margin - _ROUNDING
        near_top = (key for key, utility in utilities.items() if utility >= floor)
        return min(near_top, key=lambda key: (round(_known(options[key].cost), 14), options[key].latency))


def given_baseline(goal: Goal, score: float) -> Goal:
    """The same goal without `max_loss`, for a baseline whose score is known."""
    if goal.max_loss is None:
        return goal
    floor = max(score - goal.max_loss, -math.inf if goal.min_score is None else goal.min_score)
    return replace(goal, max_loss=None, min_score=floor, tolerance=_ANY_LOSS)


def _known(cost: float | None) -> float:
    return math.inf if cost is None else cost


@dataclass(frozen=True)
class Limits:
    """Limits on each trial, which fails if it passes one, and on the number of trials. `None` lifts a limit.

    Args:
        seconds: How long a trial may take. Waits for the budget, rate limits and retries don't count.
        calls: How many model calls a trial may make.
        dollars: What a trial may cost.
        trials: The search ends once the study has this many.
    """

    seconds: float | None = 600
    calls: int | None = None
    dollars: float | None = None
    trials: int | None = None

    def __post_init__(self) -> None:
        for name in ("seconds", "dollars"):
            if (amount := getattr(self, name)) is not None:
                check_number(f"Limits' {name}", amount, above=0)
        for name in ("calls", "trials"):
            if (count := getattr(self, name)) is not None:
                check_count(f"Limits' {name}", count)


@dataclass(frozen=True)
class Baseline:
    """The agent as written, as its first runs show it. Each tuple has an item for each role of the space."""

    candidates: tuple[int | None, ...]
    """The candidate that is the role's own model, or None if it isn't among them."""
    role_costs: tuple[float | None, ...]
    """Dollars per run. None where the price is unknown."""
    candidate_costs: tuple[tuple[float | None, ...], ...]
    """What the role's tokens would cost with each of its candidates."""


@dataclass(frozen=True)
class Problem:
    """All that a selector may know before the first trial."""

    space: Space
    datapoints: int
    """How many there are. They are numbered in the study's one shuffled order, which every combo should walk."""
    goal: Goal = field(default_factory=Goal)
    seed: int = 0
    concurrency: int = 1
    repeats: int = 1
    budget: float | None = None
    """Dollars that this selector's trials may be billed in all, those told from earlier runs of the study included."""
    max_trials: int | None = None
    complete: Callable[[str, object], str] | None = None
    """`complete(prompt, model)` asks a model (a label, name or `Model`), at the study's expense. It blocks, so only the
    `ask` of a `blocking` selector may call it. It raises `Unavailable` when no answer can be had."""
    examples: tuple[str, ...] = ()
    """The first few inputs, as text."""
    baseline: Baseline | None = None
    """Set for a selector that `hears_baseline`, unless the search has none."""
    priors: tuple[Sequence[Observation], ...] = ()
    """The trials of earlier studies on combos of this space. Their datapoints, costs and scale may be others."""


@dataclass(frozen=True, slots=True)
class Proposal:
    """A trial to run: a combo, and a datapoint's place in the study's order."""

    combo: Combo
    datapoint: int


@dataclass(frozen=True, slots=True)
class Observation:
    """One combo on one datapoint, averaged over repeats."""

    combo: Combo
    datapoint: int
    score: float | None
    """None for an unavailable trial, which leaves a hole. A failure has the goal's `failure_score`."""
    cost: float | None = None
    """What production would be billed. None where a price is unknown."""
    latency: float = 0.0
    spent: float = 0.0
    """What the search was billed for all repeats: less than `cost` after cache hits, more with a judge."""
    role_costs: tuple[float, ...] | None = None
    """`cost` by role, in the space's order, where known."""


class Selector(ABC):
    """Proposes trials and names the winner. It runs nothing, prints nothing and keeps no thread.

    The loop calls `start`, tells what the study already holds (in any order, with holes, none of it asked for), then
    asks whenever a slot is free and tells as trials end, in any order. The budget can end the search at any moment,
    leaving proposals untold. No two methods run at once. `start` resets everything, so an instance can be reused.
    """

    blocking: ClassVar[bool] = False
    """Whether `ask` may take long, and so must run off the event loop."""
    hears_baseline: ClassVar[bool] = False
    """Whether it is also told the baseline's trials, as the combo "baseline", and serves `Goal.max_loss` itself.
    Any other selector gets that limit as a `min_score`."""
    uses_priors: ClassVar[bool] = False
    """Whether it reads `Problem.priors`. For any other, the result says that `prior=` had no effect."""

    @abstractmethod
    def start(self, problem: Problem) -> None:
        """Prepare for a search, or raise `UsageError` if this selector can't serve it."""

    @abstractmethod
    def ask(self) -> Proposal | None:
        """A pair not proposed or told before, or None to wait. None with nothing in flight ends the search."""

    @abstractmethod
    def tell(self, observation: Observation) -> None: ...

    @abstractmethod
    def best(self) -> Combo | None:
        """The goal's winner on the evidence so far.

        It has a scored trial and no more than half of its trials unavailable. None when there is no such combo or
        none meets the goal's limits.
        """

    def finalists(self) -> list[Combo]:
        """A few combos worth proving against the baseline, its winner first.

        If it names any, the search goes on after it, for as long as more trials may settle the verdict.
        """
        return []

    def findings(self) -> dict[str, list[Combo]]:
        """Further sets of combos worth reporting, by heading."""
        return {}


def load_selector(selector: object) -> Selector:
    found = load_plugin("selector", selector)() if isinstance(selector, str) else selector
    if not isinstance(found, Selector):
        raise UsageError(f"selector must be a name or an instance of rolecast.plugin.Selector, not {selector!r}.")
    return found


def selector_name(selector: Selector) -> str:
    kind = type(selector)
    namesakes = (entry for entry in registered("selector").values() if entry.attr == kind.__name__)
    return next((entry.name for entry in namesakes if entry.load() is kind), kind.__name__)


class Cell(NamedTuple):
    """One combo on one datapoint: means over its repeats, and in `spent`, what they all cost."""

    score: float | None
    cost: float | None
    latency: float
    spent: float


MISSING = Cell(None, None, 0.0, 0.0)


@dataclass(frozen=True)
class Recording:
    space: Space
    datapoints: int
    cells: Mapping[Combo, Mapping[int, Cell]]
    """By combo, then datapoint. What is absent replays as unavailable."""
    repeats: int = 1

    @cached_property
    def means(self) -> dict[Combo, Means]:
        """The truth: each combo's means over its scored datapoints."""
        return {combo: _means(cells) for combo, cells in self._scored.items() if cells}

    @cached_property
    def eligible(self) -> dict[Combo, Means]:
        """The means of the combos that can win, being scored on at least half of the datapoints."""
        return {combo: means for combo, means in self.means.items() if 2 * len(self._scored[combo]) >= self.datapoints}

    @cached_property
    def total_cost(self) -> float:
        """What brute force spends."""
        return sum(cell.spent for cells in self.cells.values() for cell in cells.values())

    @cached_property
    def priced(self) -> bool:
        return all(means.cost is not None for means in self.means.values())

    def weighted_goal(self) -> Goal:
        """The goal under which the dearest combo pays ten points."""
        dearest = max((means.cost or 0.0 for means in self.means.values()), default=0.0)
        return Goal(cost_weight=0.1 / dearest if dearest else 0.0)

    def describe(self, combo: Combo) -> str:
        if isinstance(combo, str):
            return combo
        return ", ".join(f"{role}={label}" for role, label in self.space.labels(combo).items())

    @cached_property
    def _scored(self) -> dict[Combo, list[Cell]]:
        return {combo: [c for c in cells.values() if c.score is not None] for combo, cells in self.cells.items()}


def average(repeats: Sequence[Cell]) -> Cell:
    """The cell that the repeats of a trial make. Unavailable ones add only to what was spent."""
    if len(repeats) == 1:
        return repeats[0]
    spent = sum(cell.spent for cell in repeats)
    scored = [cell for cell in repeats if cell.score is not None]
    if not scored:
        return MISSING._replace(spent=spent)
    means = _means(scored)
    return Cell(means.score, means.cost, means.latency, spent)


def _means(scored: Sequence[Cell]) -> Means:
    costs = [cell.cost for cell in scored if cell.cost is not None]
    return Means(
        fmean(cell.score for cell in scored if cell.score is not None),
        fmean(costs) if len(costs) == len(scored) else None,
        fmean(cell.latency for cell in scored),
    )
