"""How often a search ends in `switch` when every candidate's true loss is just past the limit. All are simulated.

    python benchmarks/wrong_switches.py [--runs 400] [--seed 0] [--only TEXT]

Today's agent is right on 85% of inputs, `max_loss` is 0.03, and every other combo loses 0.031. A model's luck is either
its own, or mostly the input's difficulty, or it is right wherever today's agent is but for its losses. A reviewer knows
which answer is right, and judges 100 pairs at once, or 5 at a time until the first `switch`.
"""

import argparse
import math
import random
import warnings
from concurrent.futures import ProcessPoolExecutor
from statistics import NormalDist
from typing import NamedTuple

import rolecast
from rolecast import Goal, Model, Price

TODAY, MAX_LOSS, LOSS = 0.85, 0.03, 0.031


class Scenario(NamedTuple):
    roles: int
    models: int
    datapoints: int
    luck: str
    evidence: str = "labels"

    def __str__(self):
        space = f"{self.models} candidates" if self.roles == 1 else f"{self.roles} roles"
        return f"{space} | {self.datapoints} | {self.luck} | {self.evidence}"

    def is_right(self, seed, question, combo):
        difficulty, own = (random.Random(f"{seed} {question} {who}") for who in ("", combo))
        rate = TODAY if combo is None else TODAY - LOSS
        if self.luck == "losses only":
            return difficulty.random() < TODAY and own.random() < rate / TODAY
        shared = 0.85 if self.luck == "shared" else 0.0
        return shared * difficulty.gauss() + math.sqrt(1 - shared**2) * own.gauss() < NormalDist().inv_cdf(rate)

    def switches(self, seed):
        roles, labelled = [f"role{number}" for number in range(self.roles)], self.evidence == "labels"

        async def agent(question):
            combo = tuple(model and model.name for model in map(rolecast.model_for, roles))
            rolecast.charge(sum(1.0 if name is None else 0.1 * (1 + int(name)) for name in combo) / 1000)
            combo = combo if any(combo) else None
            return (
                "right"
                if self.is_right(seed, question, combo)
                else f"wrong {random.Random(f'{question} {combo}').randrange(2)}"
            )

        def reviewer(question, first, second):
            return (first == "right") + 2 * (second == "right")

        warnings.simplefilter("ignore", rolecast.RolecastWarning)
        models = [Model(str(number), price=Price(1 + number, 1 + number)) for number in range(self.models)]
        result = rolecast.optimize(
            agent,
            dataset=[(number, "right") if labelled else number for number in range(self.datapoints)],
            models=dict.fromkeys(roles, models),
            score="exact",
            goal=Goal(max_loss=MAX_LOSS),
            budget=4 * self.datapoints * self.roles / 1000,
            seed=seed,
            store=None,
            progress=False,
        )
        if self.evidence == "reviews":
            result = result.review(reviewer)
        for _ in range(40 * (self.evidence == "reviews until a switch")):
            if result.verdict != "switch":
                result = result.review(reviewer, limit=5)
        return result.verdict == "switch"


SCENARIOS = [
    *(Scenario(1, 2, size, luck) for size in (100, 400) for luck in ("own", "shared", "losses only")),
    Scenario(1, 6, 300, "shared"),
    Scenario(1, 2, 1000, "shared", "reviews"),
    *(Scenario(1, 2, 400, luck, "reviews until a switch") for luck in ("own", "shared", "losses only")),
    *(Scenario(12, 3, 400, "shared", evidence) for evidence in ("labels", "reviews until a switch")),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=400, help="searches for each scenario")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="run the scenarios whose row has this text")
    options = parser.parse_args()
    print("| space | datapoints | luck | evidence | searches | `switch` |\n" + "|---" * 6 + "|")
    with ProcessPoolExecutor() as pool:
        for scenario in (each for each in SCENARIOS if options.only in str(each)):
            switches = sum(pool.map(scenario.switches, range(options.seed, options.seed + options.runs)))
            print(f"| {scenario} | {options.runs} | {switches / options.runs:.1%} |", flush=True)


if __name__ == "__main__":
    main()
