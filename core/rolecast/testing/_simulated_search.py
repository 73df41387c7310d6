"""A made-up agent with known truth, and a search loop that checks every move of a selector."""

from __future__ import annotations

import json
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from rolecast._analysis.replay.measure import holds
from rolecast._engine.domain.goal import Means
from rolecast._engine.domain.selector import Observation, Problem, Proposal, Selector
from rolecast._engine.domain.space import Candidate, Combo, Space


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
