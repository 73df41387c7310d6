"""How often the verdict is a wrong `switch`, and how often a real saving gets one, in simulated live searches.

python benchmarks/verdicts.py [--runs 20] [--seed 0] [--only TEXT]

A model either answers a datapoint as its difficulty dictates or, now and then, draws a difficulty of its own. Costs
are noisy. The baseline is a model that is not among the candidates, so a twin of it can't be recognised by its name.

The rows of identical candidates, and of those that are 6 to 10 points worse, pool 10, 30 and 100 datapoints, with and
without labels. Those 6 points worse have 100 datapoints. Those that are as good have 300, and differ on 4% of them.
"""

from __future__ import annotations

import argparse
import math
import random
import warnings
from collections import Counter
from typing import NamedTuple

import rolecast
from rolecast import Goal, Model, Price

TODAY = 0.85, 0.01
"""The baseline's pass rate and cost."""


class Scenario(NamedTuple):
    name: str
    models: tuple[tuple[float, float], ...]
    """Each one's pass rate and cost."""
    goal: Goal
    datapoints: int
    labelled: bool = True
    own_luck: float = 0.5
    """The chance that a run draws its own difficulty."""
    holdout: float = 0.0

    def true_score(self, rate: float) -> float:
        """Without labels it is the agreement with a run of the baseline. Wrong answers are all alike."""
        if self.labelled:
            return rate
        alike, today = (1 - self.own_luck) ** 2, TODAY[0]
        return alike * (1 - abs(rate - today)) + (1 - alike) * (rate * today + (1 - rate) * (1 - today))

    def is_better(self, rate: float, cost: float) -> bool:
        gain, allowed = self.true_score(rate) - self.true_score(TODAY[0]), self.goal.max_loss or self.goal.tolerance
        return gain > allowed or (gain >= -allowed and cost < TODAY[1])

    def search(self, seed: int) -> tuple[str, bool]:
        """The verdict, and whether the pick truly serves the goal better than the baseline."""
        rng, truth = random.Random(seed), {f"m{i}": model for i, model in enumerate(self.models)}
        difficulties = [rng.random() for _ in range(self.datapoints)]

        async def agent(question: int) -> str:
            model = rolecast.model_for("solver")
            rate, cost = truth[model.name] if model else TODAY
            rolecast.charge(cost * rng.lognormvariate(0, 0.5))
            return "yes" if (rng.random() if rng.random() < self.own_luck else difficulties[question]) < rate else "no"

        result = rolecast.optimize(
            agent,
            dataset=[(i, "yes") if self.labelled else i for i in range(self.datapoints)],
            models={"solver": [Model(name, price=Price(1e3 * cost, 1e3 * cost)) for name, (_, cost) in truth.items()]},
            score="exact",
            goal=self.goal,
            holdout=self.holdout,
            seed=seed,
            store=None,
            budget=math.inf,
            progress=False,
        )
        return result.verdict, result.best is not None and self.is_better(*truth[result.best.combo["solver"]])


IDENTICAL = (TODAY,) * 4
WORSE = (0.79, 0.003), (0.77, 0.002), (0.75, 0.001)
JUST_WORSE = (0.79, 0.003), (0.79, 0.002), (0.79, 0.001)
AS_GOOD = (0.85, 0.005), (0.7, 0.001), (0.85, 0.02)
SCENARIOS = [
    *(
        Scenario(name, models, goal, datapoints, labelled)
        for name, models, goal in (
            ("identical, highest score", IDENTICAL, Goal()),
            ("identical, tolerance 0.05", IDENTICAL, Goal(tolerance=0.05)),
            ("6 to 10 points worse, tolerance 0.02", WORSE, Goal(tolerance=0.02)),
            ("6 to 10 points worse, max_loss 0.02", WORSE, Goal(max_loss=0.02)),
        )
        for datapoints in (10, 30, 100)
        for labelled in (True, False)
    ),
    Scenario("6 points worse and seldom else different, max_loss 0.05", JUST_WORSE, Goal(max_loss=0.05), 100, True, 0),
    Scenario("the same, with a holdout", JUST_WORSE, Goal(max_loss=0.05), 100, True, 0, holdout=0.3),
    # With this much luck, two equal models differ on 4% of datapoints.
    Scenario("as good at half the cost, tolerance 0.05", AS_GOOD, Goal(tolerance=0.05), 300, True, 0.08),
    Scenario("as good at half the cost, max_loss 0.05", AS_GOOD, Goal(max_loss=0.05), 300, True, 0.08),
    Scenario("as good at half the cost, max_loss 0.05, no labels", AS_GOOD, Goal(max_loss=0.05), 300, False, 0.08),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20, help="searches for each scenario")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="run the scenarios whose name has this text")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", rolecast.RolecastWarning)
    columns = ("wrong switch", "right switch", "wrong likely", "right likely", "unsure", "keep", "none")
    print(f"| candidates and goal | searches | {' | '.join(columns)} |\n" + "|---" * 9 + "|")
    for name in dict.fromkeys(scenario.name for scenario in SCENARIOS if arguments.only in scenario.name):
        counts: Counter[str] = Counter()
        for number, scenario in enumerate(SCENARIOS):
            for run in range(arguments.runs * (scenario.name == name)):
                verdict, right = scenario.search(arguments.seed + 1000 * number + run)
                counts[verdict if verdict in columns else f"{'right' if right else 'wrong'} {verdict}"] += 1
        shares = " | ".join(f"{counts[column] / counts.total():.0%}" for column in columns)
        print(f"| {name} | {counts.total()} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
