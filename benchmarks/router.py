"""How few calls to a strong model a router needs, on recorded outcomes of a weak and a strong one.

python benchmarks/router.py OUTCOMES.csv [--splits 10] [--seed 0]

The file has an `input` column, then one for the weak model and one for the strong, each with a score for that input.
Each split runs a real study on a random half, with an agent that replays the file at nominal costs, fits a router on
the result, and measures it on the other half.

The figures in the docs are means over 10 splits. The built-in features were compared with others on that same data,
where sentence embeddings (all-MiniLM-L6-v2) did no better.
"""

from __future__ import annotations

import argparse
import csv
import math
import time

import numpy as np

import rolecast
from rolecast import Goal, Model, Price, Router

NOMINAL_COSTS = {"weak": 0.0005, "strong": 0.01}
TARGETS = {0.5: 0.30, 0.8: 0.55}
"""A share of the score gap, and the most strong calls that may recover it."""


def study(inputs: list[str], scores: np.ndarray, seed: int) -> rolecast.Result:
    outcomes = {text: dict(zip(NOMINAL_COSTS, row, strict=True)) for text, row in zip(inputs, scores, strict=True)}

    def replay(text: str) -> float:
        name = rolecast.model_for("solver").name
        with rolecast.role("solver"):
            rolecast.charge(NOMINAL_COSTS[name])
        return float(outcomes[text][name])

    return rolecast.optimize(
        replay,
        dataset=[(text, "recorded") for text in inputs],
        models={"solver": [Model(name, price=Price(1, 1, nominal=True)) for name in NOMINAL_COSTS]},
        score=lambda expected, output: output,
        selector="brute_force",
        baseline=False,
        store=None,
        progress=False,
        budget=math.inf,
        seed=seed,
    )


def spending(share: float) -> Goal:
    """The best score for what it costs to send this share of inputs to the strong model."""
    return Goal(max_cost=share * NOMINAL_COSTS["strong"] + (1 - share) * NOMINAL_COSTS["weak"])


def shares_needed(router: Router, inputs: list[str], gaps: np.ndarray) -> list[float]:
    """Inputs go to the strong model in the order of their predicted gain, until each share of the gap is recovered."""
    weak, strong = (router.combos.index({"solver": name}) for name in NOMINAL_COSTS)
    gains = np.array([router.gains(text) for text in inputs])
    recovered = np.cumsum(gaps[np.argsort(gains[:, weak] - gains[:, strong], kind="stable")]) / gaps.sum()
    return [(np.argmax(recovered >= part) + 1) / len(gaps) for part in TARGETS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("outcomes")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with open(arguments.outcomes, encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file))[1:]
    inputs, scores = [row[0] for row in rows], np.array([row[1:3] for row in rows], dtype=float)

    needed, served, seconds, fits, helped, fooled = [], [], [], [], 0, 0
    for seed in range(arguments.seed, arguments.seed + arguments.splits):
        random = np.random.default_rng(seed)
        train, test = np.array_split(random.permutation(len(rows)), 2)
        known, unseen = [inputs[row] for row in train], [inputs[row] for row in test]
        result = study(known, scores[train], seed)
        started = time.process_time()
        router = Router.fit(result, goal=spending(TARGETS[0.5]))
        fits.append(time.process_time() - started)
        gaps = scores[test, 1] - scores[test, 0]
        needed.append(shares_needed(router, unseen, gaps))
        strong = np.zeros(len(test), dtype=bool)
        for place, text in enumerate(unseen):
            started = time.perf_counter()
            strong[place] = router.choose(text) == {"solver": "strong"}
            seconds.append(time.perf_counter() - started)
        score = scores[test, strong.astype(int)].mean()
        served.append((strong.mean(), gaps[strong].sum() / gaps.sum(), score, router.report.routed.score))
        helped += router.report.helps
        shuffled = study(known, scores[random.permutation(train)], seed)
        fooled += Router.fit(shuffled, goal=spending(TARGETS[0.5])).report.helps
        print(f"split {seed}: {needed[-1][0]:.1%} and {needed[-1][1]:.1%} strong calls", flush=True)

    print(f"\nMeans of {arguments.splits} splits. Costs are nominal.")
    for (part, most), shares in zip(TARGETS.items(), np.transpose(needed), strict=True):
        print(
            f"{part:.0%} of the gap: {shares.mean():.1%} strong calls, from {shares.min():.1%} to {shares.max():.1%} "
            f"(target {most:.0%}: {'met' if shares.mean() <= most else 'missed'}; at random {part:.0%})"
        )
    share, recovered, score, reported = np.mean(served, axis=0)
    print(
        f"choose, with the cost of {TARGETS[0.5]:.0%} as max_cost: {share:.1%} strong calls, {recovered:.1%} of the gap"
    )
    print(f"its score: {reported:.3f} reported by cross-validation, {score:.3f} on the other half")
    print(f"reports a gain: {helped} of {arguments.splits}; with shuffled labels: {fooled} of {arguments.splits}")
    print(f"choose: {1000 * np.median(seconds):.2f} ms (median); fit: {np.median(fits):.1f} s of CPU")


if __name__ == "__main__":
    main()
