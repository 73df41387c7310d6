"""What rollouts decide on simulated traffic, in which today's agent succeeds 85% of the time and max_loss is 0.03.

python benchmarks/rollout.py [--rollouts N] [--served] [SCENARIO ...]

By default runs are added to rolecast's own comparison in batches, which is quick. With --served each goes through
`Deployment.run` and `Feedback.record`, and is looked at on its own.
"""

from __future__ import annotations

import argparse
import json
import logging
import statistics
import warnings
from typing import NamedTuple

import numpy as np

import rolecast
from rolecast._analysis.sequence import SIZE, Difference, weighted
from rolecast._serving.comparison import RISK, Comparison, Terms

SUCCESS, MAX_LOSS, FIRST_SHARE = 0.85, 0.03, 0.05
PAST = MAX_LOSS + 1e-4
USERS = 200_000


class Scenario(NamedTuple):
    loss: float
    runs: int
    drift: float = 0.0
    """Success swings by this much either way, and falls at first, while the share widens."""
    keys: str = "none"
    rated: float = 1.0
    raises: float = 0.0


SCENARIOS = {
    "as good": Scenario(0, 12_000),
    "as good, drifting": Scenario(0, 12_000, drift=0.08),
    "as good, a fifth rated": Scenario(0, 60_000, rated=0.2),
    "as good, 10 keys make 80%": Scenario(0, 60_000, keys="few"),
    "as good, 3 runs a key": Scenario(0, 36_000, keys="conversations"),
    "past the limit": Scenario(PAST, 300_000),
    "past the limit, falling": Scenario(PAST, 300_000, drift=0.08),
    "past the limit, rising": Scenario(PAST, 300_000, drift=-0.08),
    "past the limit, 10 keys make 80%": Scenario(PAST, 300_000, keys="few"),
    "past the limit, Zipf keys, rising": Scenario(PAST, 300_000, keys="zipf", drift=-0.08),
    "past the limit, 2,000 keys return": Scenario(PAST, 300_000, keys="returning"),
    "15 points worse, 10 keys make 80%": Scenario(0.15, 100_000, keys="few"),
    "15 points worse": Scenario(0.15, 20_000),
    "always raises": Scenario(0, 2_000, raises=1.0),
}


def traffic(scenario: Scenario, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each run's key, and its chance of success today. Keys differ in how hard they are."""
    runs = np.arange(scenario.runs)
    keys = {
        "none": lambda: runs,
        "conversations": lambda: np.cumsum(random.random(len(runs)) < 1 / 3),
        "few": lambda: np.where(random.random(len(runs)) < 0.8, random.integers(10, size=len(runs)), runs + 10),
        "zipf": lambda: random.zipf(1.2, len(runs)) % USERS,
        "returning": lambda: random.integers(2000, size=len(runs)),
    }[scenario.keys]()
    spread = 0 if scenario.keys == "none" else 0.15 - abs(scenario.drift)
    ease = random.choice([-3 * spread, spread], keys.max() + 1, p=[0.25, 0.75])
    return keys, SUCCESS + ease[keys] + scenario.drift * np.cos(runs / 1500)


def products(totals: np.ndarray, difference: Difference) -> np.ndarray:
    """As `Difference.replace` adds them, for many keys at once."""
    keys = totals * np.minimum(difference.heaviest / np.maximum(totals[:, :1], 1), 1)
    keys[:, 0] = keys[:, 0] > 0
    return keys.T @ keys


def in_batches(scenario: Scenario, seed: int) -> tuple[str, int, int]:
    """The state at the end, the outcomes, and the proposal's runs."""
    random = np.random.default_rng(seed)
    keys, chances = traffic(scenario, random)
    positions, totals = random.random(keys.max() + 1), np.zeros((2, keys.max() + 1, SIZE))
    terms = Terms("", "today", "proposal", json.dumps({"max_loss": MAX_LOSS}), FIRST_SHARE, RISK, None)
    comparison, done = Comparison(0, terms, FIRST_SHARE), 0
    while done < scenario.runs and comparison.state == "open":
        batch = slice(done, done := done + max(20, done // 100))
        side = positions[keys[batch]] < comparison.share
        raised = side & (random.random(len(side)) < scenario.raises)
        scores = (random.random(len(side)) < chances[batch] - scenario.loss * side) & ~raised
        rated = (random.random(len(side)) < scenario.rated) & ~raised
        rated_by = ((comparison.scores, comparison.run_scores), scores, rated)
        for own, (differences, values, seen) in zip(
            totals, (rated_by, ([comparison.errors], raised, raised | True)), strict=True
        ):
            touched = np.unique(keys[batch][seen])
            before = own[touched]
            np.add.at(own, keys[batch][seen], weighted(side[seen] * 1, comparison.share, values[seen]).T)
            for difference in differences:
                difference.products += products(own[touched], difference) - products(before, difference)
        for counts, its in zip(comparison.sides, (~side, side), strict=True):
            counts.runs += its.sum()
            counts.outcomes += (its & rated).sum()
            counts.successes += (its & rated & scores).sum()
        comparison.watch.failures += (rated & ~scores).sum()
        comparison.review()
    return comparison.state, int(sum(side.outcomes for side in comparison.sides)), int(comparison.sides[1].runs)


@rolecast.role("solver")
def agent(raises: bool) -> bool:
    if (is_proposal := rolecast.model_for("solver") is not None) and raises:
        raise ValueError
    return is_proposal


def served(scenario: Scenario, seed: int) -> tuple[str, int, int]:
    random = np.random.default_rng(seed)
    feedback = rolecast.Feedback(goal=rolecast.Goal(max_loss=MAX_LOSS), seed=seed)
    model = rolecast.Model("cheap", price=rolecast.Price(1, 1, nominal=True))
    deployment = rolecast.use({"solver": model}, rollout=FIRST_SHARE, feedback=feedback)
    for key, chance in zip(*traffic(scenario, random), strict=True):
        try:
            key = None if scenario.keys == "none" else f"{seed} {key}"
            run = deployment.run(agent, random.random() < scenario.raises, key=key)
            if random.random() < scenario.rated:
                feedback.record(run.id, random.random() < chance - scenario.loss * run.output)
        except ValueError:
            pass
        if feedback._log.query("SELECT state FROM comparisons") != [("open",)]:
            break
    rollout = feedback.rollout
    return rollout.state, rollout.today.outcomes + rollout.proposal.outcomes, rollout.proposal.runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=SCENARIOS)
    parser.add_argument("--rollouts", type=int, default=400)
    parser.add_argument("--served", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", rolecast.RolecastWarning)
    logging.disable()
    print(f"{'':36} {'runs':>8} {'adopted':>8} {'withdrawn':>10} {'median outcomes':>16} {'its runs, 95%':>14}")
    for name in options.scenarios:
        scenario = SCENARIOS[name]
        ends = [(served if options.served else in_batches)(scenario, seed) for seed in range(options.rollouts)]
        states, outcomes, runs = zip(*ends, strict=True)
        adopted, withdrawn = (states.count(state) / len(states) for state in ("adopted", "withdrawn"))
        print(
            f"{name:36} {scenario.runs:8,} {adopted:8.1%} {withdrawn:10.1%} {statistics.median(outcomes):16,.0f} "
            f"{np.quantile(runs, 0.95):14,.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
