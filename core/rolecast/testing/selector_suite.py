"""The tests that every selector must pass, on simulated trials. They need pytest.

Subclass `SelectorSuite` under a name that starts with `Test`, and give it a `selector` fixture.
"""

from __future__ import annotations

import json
import random
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import pytest

from rolecast._analysis.replay import holds
from rolecast._engine.domain.selector import (
    Candidate,
    Combo,
    Goal,
    Means,
    Observation,
    Problem,
    Proposal,
    Selector,
    Space,
)
from rolecast._util.errors import UsageError

__all__ = ["SelectorSuite"]
_GOALS = {
    "plain": Goal(),
    "cost_weight": Goal(cost_weight=60),
    "latency_weight": Goal(latency_weight=0.6),
    "tolerance": Goal(tolerance=0.2),
    "min_score": Goal(min_score=0.4, cost_weight=60),
    "max_cost": Goal(max_cost=0.028),
    "max_latency": Goal(max_latency=3.5),
}
_each_goal = pytest.mark.parametrize("goal", _GOALS.values(), ids=list(_GOALS))


def make_space(*shape: int, contenders: tuple[str, ...] = (), priced: bool = True) -> Space:
    """Roles with `shape` models each, whose simulated list prices rise with their index."""
    models = [
        Candidate(f"model-{i}", *((1.0 + i, 4.0 + 4 * i) if priced else ())) for i in range(max(shape, default=0))
    ]
    return Space(tuple(f"role-{i}" for i in range(len(shape))), tuple(tuple(models[:n]) for n in shape), contenders)


def rising(combo: Combo) -> Means:
    """Later models score more, cost more and take longer, in clear steps. Contenders are poor."""
    level = -1.0 if isinstance(combo, str) else sum(model / 3**role for role, model in enumerate(combo))
    return Means(0.2 + 0.24 * level, 0.01 * 2**level, 2 + level)


@dataclass(frozen=True)
class World:
    space: Space
    datapoints: int = 24
    truth: Callable[[Combo], Means] = rising
    noise: float = 0.01
    unavailable: Callable[[Combo, int], bool] = lambda combo, datapoint: False

    def problem(self, **settings: Any) -> Problem:
        return replace(Problem(self.space, self.datapoints, concurrency=8, complete=self._complete), **settings)

    def observe(self, combo: Combo, datapoint: int) -> Observation:
        if self.unavailable(combo, datapoint):
            return Observation(combo, datapoint, None)
        means = self.truth(combo)
        score = means.score + random.Random(f"{combo} {datapoint}").uniform(-self.noise, self.noise)
        return Observation(combo, datapoint, score, means.cost, means.latency, means.cost or 0.0)

    def everything(self) -> list[Observation]:
        return [self.observe(combo, datapoint) for combo in self.space for datapoint in range(self.datapoints)]

    def _complete(self, prompt: str, model: object) -> str:
        rng = random.Random(prompt)
        combos = (tuple(rng.randrange(size) for size in self.space.shape) for _ in range(5))
        return json.dumps([self.space.labels(combo) for combo in combos])


class SimulatedSearch:
    """Starts `selector` and tells it `stored`. Trials then end in random order."""

    def __init__(self, selector: Selector, world: World, stored: Iterable[Observation] = (), **settings: Any) -> None:
        self.selector, self.world, self.problem = selector, world, world.problem(**settings)
        self.asked: list[Proposal] = []
        self.running: list[Proposal] = []
        self.told = list(stored)
        self._rng = random.Random(0)
        self._rng.shuffle(self.told)
        self._used = {(observation.combo, observation.datapoint) for observation in self.told}
        selector.start(self.problem)
        for observation in self.told:
            selector.tell(observation)

    def fill(self) -> None:
        while len(self.running) < self.problem.concurrency and (proposal := self.selector.ask()) is not None:
            assert holds(self.world.space, proposal.combo), f"{proposal} isn't in the space"
            assert proposal.datapoint in range(self.world.datapoints), f"{proposal} has no such datapoint"
            assert (proposal.combo, proposal.datapoint) not in self._used, f"{proposal} was proposed or told before"
            self._used.add((proposal.combo, proposal.datapoint))
            self.asked.append(proposal)
            self.running.append(proposal)

    def step(self) -> bool:
        """Ends one trial. False when the search is over."""
        self.fill()
        if not self.running:
            return False
        proposal = self.running.pop(self._rng.randrange(len(self.running)))
        self.told.append(self.world.observe(proposal.combo, proposal.datapoint))
        self.selector.tell(self.told[-1])
        return True

    def finish(self) -> Combo | None:
        while self.step():
            pass
        return self.best()

    def best(self) -> Combo | None:
        best = self.selector.best()
        assert best is None or best in self.eligible(), f"best() is {best}, which has too few scored trials to win"
        for heading, combos in self.selector.findings().items():
            assert all(holds(self.world.space, c) for c in combos), (
                f"the finding {heading!r} has a combo outside the space"
            )
        return best

    def eligible(self) -> dict[Combo, Means]:
        """The truth about the combos that may be named the winner now."""
        balance: dict[Combo, int] = {}
        for observation in self.told:
            balance[observation.combo] = balance.get(observation.combo, 0) + (-1 if observation.score is None else 1)
        return {combo: self.world.truth(combo) for combo, lead in balance.items() if lead >= 0}


_WORLD = World(make_space(3, 3))


class SelectorSuite:
    """Besides what each test asserts, every proposal must be new and in range, and every winner eligible."""

    @pytest.fixture
    def selector(self) -> Selector:
        raise NotImplementedError("Override the `selector` fixture to return your selector.")

    @pytest.mark.parametrize(
        ("shape", "contenders", "datapoints", "concurrency"),
        [((1,), (), 1, 1), ((4,), (), 1, 20), ((2, 1, 2), ("a",), 7, 1), ((), ("a", "b"), 5, 3), ((2,), (), 30, 100)],
    )
    def test_ends_with_a_winner(
        self, selector: Selector, shape: tuple[int, ...], contenders: tuple[str, ...], datapoints: int, concurrency: int
    ) -> None:
        search = SimulatedSearch(
            selector, World(make_space(*shape, contenders=contenders), datapoints), concurrency=concurrency
        )
        assert search.best() is None
        assert search.finish() is not None
        assert selector.ask() is None

    @_each_goal
    def test_picks_the_goals_winner_of_those_it_ran(self, selector: Selector, goal: Goal) -> None:
        search = SimulatedSearch(selector, _WORLD, goal=goal)
        assert search.finish() == goal.choose(search.eligible())

    @_each_goal
    def test_a_complete_study_gives_the_goals_winner(self, selector: Selector, goal: Goal) -> None:
        search = SimulatedSearch(selector, _WORLD, _WORLD.everything(), goal=goal)
        assert search.finish() == goal.choose(search.eligible()) is not None

    @pytest.mark.parametrize("goal", [Goal(min_score=2), Goal(max_cost=0.001), Goal(max_latency=0.5)])
    def test_no_winner_when_nothing_meets_the_limits(self, selector: Selector, goal: Goal) -> None:
        assert SimulatedSearch(selector, _WORLD, goal=goal).finish() is None

    def test_equal_scores_go_to_the_cheapest(self, selector: Selector) -> None:
        world = replace(_WORLD, noise=0, truth=lambda combo: Means(1.0, 1 / rising(combo).latency, 1.0))
        assert SimulatedSearch(selector, world, world.everything()).finish() == (2, 2)
        assert SimulatedSearch(selector, world).finish() is not None

    @pytest.mark.parametrize(("scale", "shift"), [(1e-4, 0), (1000, 0), (10, -500)])
    def test_takes_scores_on_any_scale(self, selector: Selector, scale: float, shift: float) -> None:
        def truth(combo: Combo) -> Means:
            return replace(rising(combo), score=shift + scale * rising(combo).score)

        search = SimulatedSearch(selector, replace(_WORLD, truth=truth, noise=_WORLD.noise * scale))
        assert search.finish() == Goal().choose(search.eligible())

    def test_needs_no_prices(self, selector: Selector) -> None:
        world = World(make_space(3, 3, priced=False), truth=lambda combo: replace(rising(combo), cost=None))
        search = SimulatedSearch(selector, world)
        assert search.finish() == Goal().choose(search.eligible())

    def test_a_contender_can_win(self, selector: Selector) -> None:
        def truth(combo: Combo) -> Means:
            return Means(1.0, 0.02, 1.0) if combo == "cascade" else rising(combo)

        world = World(make_space(3, 3, contenders=("fixed", "cascade")), truth=truth)
        assert SimulatedSearch(selector, world).finish() == "cascade"

    def test_bears_holes(self, selector: Selector) -> None:
        world = replace(_WORLD, unavailable=lambda combo, at: at == 0 or random.Random(f"{at}{combo}").random() < 0.15)
        search = SimulatedSearch(selector, world)
        assert search.finish() == Goal().choose(search.eligible()) is not None

    def test_a_mostly_unavailable_combo_does_not_win(self, selector: Selector) -> None:
        world = replace(_WORLD, unavailable=lambda combo, at: combo == (2, 2) and at % 3 > 0)
        assert SimulatedSearch(selector, world, world.everything()).finish() == (2, 1)

    def test_no_winner_when_everything_is_unavailable(self, selector: Selector) -> None:
        assert SimulatedSearch(selector, replace(_WORLD, unavailable=lambda combo, at: True)).finish() is None

    def test_has_a_winner_wherever_the_budget_ends(self, selector: Selector) -> None:
        search = SimulatedSearch(selector, replace(_WORLD, datapoints=8, noise=0.5), budget=5.0)
        while search.step():
            assert search.best() is not None

    def test_luck_on_two_datapoints_does_not_win(self, selector: Selector) -> None:
        stored = [Observation((0,), at, float(at % 5 != 1), 0.01, 1.0) for at in range(100)]
        stored += [Observation((1,), at, float(at % 2), 0.01, 1.0) for at in range(20)]
        stored += [Observation((2,), at, 1.0, 0.01, 1.0) for at in range(2)]
        assert SimulatedSearch(selector, World(make_space(3), 100), stored).best() == (0,)

    def test_easy_datapoints_flatter_nobody(self, selector: Selector) -> None:
        def trial(model: int, at: int) -> Observation:
            score = (0.8 if at < 20 else 0.2) + (0.1, 0.0, -0.1)[model] + random.Random(f"{model} {at}").gauss(0, 0.02)
            return Observation((model,), at, score, 0.01, 1.0)

        stored = [trial(model, at) for model, count in enumerate((60, 20, 60)) for at in range(count)]
        assert SimulatedSearch(selector, World(make_space(3), 60), stored).best() == (0,)

    def test_resumes_from_scattered_trials(self, selector: Selector) -> None:
        search = SimulatedSearch(selector, _WORLD, random.Random(0).sample(_WORLD.everything(), 60))
        assert search.finish() == Goal().choose(search.eligible())

    def test_resuming_a_finished_search_buys_little(self, selector: Selector) -> None:
        world = replace(_WORLD, noise=0.3)
        first = SimulatedSearch(selector, world)
        first.finish()
        again = SimulatedSearch(selector, world, first.told)
        again.finish()
        assert len(again.asked) <= len(first.asked) / 4

    @pytest.mark.parametrize("grown", [World(make_space(4, 3)), replace(_WORLD, datapoints=40)], ids=["model", "data"])
    def test_a_grown_study_buys_only_new_evidence(self, selector: Selector, grown: World) -> None:
        search = SimulatedSearch(selector, grown, _WORLD.everything())
        assert search.finish() == Goal().choose(search.eligible())

    def test_keeps_many_trials_in_flight(self, selector: Selector) -> None:
        search = SimulatedSearch(selector, replace(_WORLD, datapoints=60, noise=0.5), concurrency=20)
        in_flight = []
        while search.step():
            in_flight.append(len(search.running) + 1)
        assert sum(in_flight) / len(in_flight) >= 10

    def test_never_lists_out_a_huge_space(self, selector: Selector) -> None:
        world = World(make_space(*[10] * 20), 10)
        try:
            search = SimulatedSearch(selector, world, max_trials=100)
        except UsageError as refusal:
            assert f"{10**21:,}" in str(refusal), "a refusal should give the number of trials"
            return
        while len(search.told) < 100 and search.step():
            pass
        assert search.best() is not None

    def test_a_seed_repeats_itself_however_often_best_is_read(self, selector: Selector) -> None:
        world = replace(_WORLD, datapoints=10, noise=0.5)
        first = SimulatedSearch(selector, world, seed=3)
        winner = first.finish()
        again = SimulatedSearch(selector, world, seed=3)
        while again.step():
            selector.best()
        assert (again.asked, again.best()) == (first.asked, winner)

    def test_prints_nothing_and_keeps_no_thread(self, selector: Selector, capsys: pytest.CaptureFixture[str]) -> None:
        threads = set(threading.enumerate())
        SimulatedSearch(selector, _WORLD).finish()
        assert tuple(capsys.readouterr()) == ("", "")
        assert set(threading.enumerate()) <= threads
