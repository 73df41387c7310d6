"""Runs a selector over a recording on a simulated clock, and measures its regret and spend over many seeds."""

from __future__ import annotations

import heapq
import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from rolecast._engine.domain.selector import (
    MISSING,
    Combo,
    Goal,
    Means,
    Observation,
    Problem,
    Recording,
    Selector,
    Space,
    load_selector,
)
from rolecast._util.errors import RolecastError, UsageError, check_count, check_number

POINTS = 100

_ROUNDING = 1e-9  # A budget of exactly what brute force costs must buy brute force, summed in any order.


@dataclass(frozen=True, slots=True)
class SeedResult:
    """One seed's search."""

    pick: Combo | None
    truth: Means | None
    """The pick's means over the whole recording."""
    regret: float
    """Points of utility under the top combo that meets the limits. No pick, or one that misses them, counts as the
    worst combo."""
    spent: float
    spend: float
    """`spent` as a share of brute force."""
    trials: int
    cut_off: bool
    """Whether the budget or the limit on trials ended the search, and not the selector."""


@dataclass(frozen=True)
class Replay:
    """The searches of one selector, one for each seed."""

    runs: tuple[SeedResult, ...]
    best: Combo
    """The goal's winner over the whole recording."""

    @property
    def regret(self) -> float:
        return fmean(run.regret for run in self.runs)

    @property
    def regret_error(self) -> float | None:
        """The standard error of `regret`. None for a single seed."""
        return stdev(run.regret for run in self.runs) / math.sqrt(len(self.runs)) if len(self.runs) > 1 else None

    @property
    def score(self) -> float | None:
        """The mean true score of the picks. None when no seed picked a combo."""
        scores = [run.truth.score for run in self.runs if run.truth]
        return fmean(scores) if scores else None

    @property
    def spend(self) -> float:
        return fmean(run.spend for run in self.runs)


def replay(
    recording: Recording,
    selector: str | Selector = "auto",
    *,
    seeds: int | Iterable[int] = 100,
    concurrency: int = 20,
    goal: Goal | None = None,
    budget: float | None = None,
    spend: float | None = None,
    max_trials: int | None = None,
    priors: Sequence[Sequence[Observation]] = (),
) -> Replay:
    """Searches once per seed. The cap is `budget` dollars, or the share `spend` of what brute force costs."""
    goal = goal or Goal()
    if goal.max_loss is not None:
        raise UsageError("A recording has no baseline for max_loss to be measured from. Use tolerance or min_score.")
    if not isinstance(seeds, Iterable):
        check_count("seeds", seeds)
        seeds = range(seeds)
    check_count("concurrency", concurrency)
    if max_trials is not None:
        check_count("max_trials", max_trials)
    budget = _dollars(recording, budget, spend)
    if not recording.priced and (budget is not None or goal.weighs_cost):
        raise UsageError("A budget or a goal that weighs cost needs a cost on every scored row of the recording.")
    if spend is not None and not budget:
        raise UsageError("The recording's trials cost nothing, so spend can't cap a search. Limit the trials instead.")
    best = _true_winner(recording, goal)
    instance = load_selector(selector)
    problem = Problem(
        recording.space, recording.datapoints, goal, 0, concurrency, recording.repeats, budget, max_trials
    )
    runs = [_play(recording, instance, replace(problem, seed=seed, priors=tuple(priors))) for seed in seeds]
    if not runs:
        raise UsageError("seeds is empty. Give a number of seeds, or the seeds themselves.")
    return Replay(tuple(runs), best)


def _dollars(recording: Recording, budget: float | None, spend: float | None) -> float | None:
    if spend is None:
        if budget is not None:
            check_number("budget", budget, above=0)
        return budget
    if budget is not None:
        raise UsageError("Give budget (dollars) or spend (a share of brute force), not both.")
    check_number("spend", spend, above=0)
    if spend > 1:
        raise UsageError(f"spend is a share of brute force, so at most 1 (0.2 is 20%), not {spend!r}.")
    return spend * recording.total_cost


def _true_winner(recording: Recording, goal: Goal) -> Combo:
    if not recording.eligible:
        raise UsageError(
            "No combo in the recording is scored on half of its datapoints, so none can win. "
            "Record a fuller study, such as one run with brute_force."
        )
    best = goal.choose(recording.eligible)
    if best is None:
        closest = min(recording.eligible, key=lambda combo: goal.shortfall(recording.eligible[combo]))
        raise UsageError(
            "No combo in the recording meets the goal's limits, so there is no regret to measure. "
            f"Loosen them: the closest is {recording.describe(closest)!r}, with {recording.eligible[closest]}."
        )
    return best


def _play(recording: Recording, selector: Selector, problem: Problem) -> SeedResult:
    """Drives `selector` as the search loop would. The first trial that the budget can't cover ends the search."""
    # Seeded apart from the selector, whose own draws from the same number would otherwise follow the order's.
    rng = random.Random(f"replay {problem.seed}")
    order = rng.sample(range(recording.datapoints), recording.datapoints)
    budget = math.inf if problem.budget is None else problem.budget * (1 + _ROUNDING)
    most = math.inf if problem.max_trials is None else problem.max_trials // problem.repeats
    usual_latency = {combo: means.latency for combo, means in recording.means.items()}
    running: list[tuple[float, int, Observation]] = []
    asked: set[tuple[Combo, int]] = set()
    now, spent, trials, cut_off = 0.0, 0.0, 0, False

    selector.start(problem)
    while True:
        while not cut_off and len(running) < problem.concurrency and (proposal := selector.ask()) is not None:
            combo, datapoint = pair = proposal.combo, proposal.datapoint
            cells = recording.cells.get(combo)
            if pair in asked or not 0 <= datapoint < len(order) or not (cells or holds(recording.space, combo)):
                fault = "a second time" if pair in asked else "that is outside the problem"
                raise RolecastError(
                    f"{type(selector).__name__} made a proposal {fault}: {proposal}. "
                    "Check the selector with rolecast.testing.selector_suite."
                )
            asked.add(pair)
            cell = cells.get(order[datapoint], MISSING) if cells else MISSING
            if spent + cell.spent > budget or trials >= most:
                cut_off = True
                break
            spent += cell.spent
            trials += 1
            ends = now + (usual_latency.get(combo) or 1.0) * (0.5 + rng.random())
            heapq.heappush(running, (ends, trials, Observation(combo, datapoint, *cell)))
        if not running:
            break
        now, _, observation = heapq.heappop(running)
        selector.tell(observation)

    pick = selector.best()
    truth = None if pick is None else recording.means.get(pick)
    share = spent / recording.total_cost if recording.total_cost else 0.0
    return SeedResult(pick, truth, _regret(recording, problem.goal, truth), spent, share, trials, cut_off)


def _regret(recording: Recording, goal: Goal, truth: Means | None) -> float:
    top = max(goal.utility(means) for means in recording.eligible.values() if not goal.shortfall(means))
    if truth is None or goal.shortfall(truth):
        truth = min(recording.means.values(), key=goal.utility)
    # A combo recorded on a few lucky datapoints can have a mean above the top, but is no better a pick for it.
    return POINTS * max(top - goal.utility(truth), 0.0)


def holds(space: Space, combo: Combo) -> bool:
    if isinstance(combo, str):
        return combo in space.contenders
    return len(combo) == len(space.roles) > 0 and all(0 <= i < size for i, size in zip(combo, space.shape, strict=True))
