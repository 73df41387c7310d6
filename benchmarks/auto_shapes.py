"""`auto` against `matrix_ucb` on simulated problems unlike the recordings. Every seed simulates another problem.

python benchmarks/auto_shapes.py [--seeds 20]
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from rolecast._analysis.replay import replay
from rolecast._engine.domain.selector import Cell, Recording
from rolecast.plugin import Candidate, Space


@dataclass(frozen=True)
class Shape:
    """Effects are standard deviations, in log odds."""

    name: str
    models: tuple[int, ...]
    datapoints: int
    model_effect: float = 0.4
    interaction: float = 0.15
    price_slope: float = 0.0
    level: float = 0.0
    graded: bool = False
    listed: bool = True


SHAPES = (
    Shape("12 models, dearer is worse", (12,), 150, price_slope=-0.3),
    Shape("5 × 5, interactions only", (5, 5), 100, model_effect=0, interaction=0.6),
    Shape("3 × 3 × 3, graded scores, no list prices", (3, 3, 3), 100, graded=True, listed=False),
    Shape("4 × 4, scores near 1, dearer is better", (4, 4), 300, price_slope=0.3, level=2.5),
)


def simulate(shape: Shape, seed: int) -> Recording:
    rng, size = np.random.default_rng(seed), (*shape.models, shape.datapoints)
    odds = shape.level + rng.normal(0, 1.2, shape.datapoints) + rng.normal(0, shape.interaction, (*shape.models, 1))
    cost, candidates = np.zeros(size), []
    for role, count in enumerate(shape.models):
        axis = [count if other == role else 1 for other in range(len(shape.models))]
        log_price = rng.normal(0, 1.2, (*axis, 1))
        odds = odds + shape.price_slope * log_price + rng.normal(0, shape.model_effect, (*axis, 1))
        odds = odds + rng.normal(0, 0.7, (*axis, shape.datapoints))
        cost += 1e-3 * np.exp(log_price + rng.normal(0, 0.5, (*axis, 1)) + rng.normal(0, 0.4, size))
        prices = np.exp(log_price).ravel().tolist() if shape.listed else [None] * count
        candidates.append(tuple(Candidate(f"model-{i}", price, price) for i, price in enumerate(prices)))
    odds = odds + rng.logistic(size=size)
    scores = 1 / (1 + np.exp(-odds)) if shape.graded else (odds > 0).astype(float)
    space = Space(tuple(f"role-{i}" for i in range(len(candidates))), tuple(candidates))
    trials = {combo: zip(scores[combo].tolist(), cost[combo].tolist(), strict=True) for combo in space}
    cells = {combo: {at: Cell(s, c, 1.0, c) for at, (s, c) in enumerate(row)} for combo, row in trials.items()}
    return Recording(space, shape.datapoints, cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(parser.parse_args().seeds)
    print("| simulated problem | `auto` at 15% | `matrix_ucb` at 15% | `auto` with no budget |\n|---|---|---|---|")
    for shape in SHAPES:
        problems = [simulate(shape, seed) for seed in seeds]
        ours, theirs, free = (
            [replay(problem, name, seeds=[seed], spend=spend) for seed, problem in zip(seeds, problems, strict=True)]
            for name, spend in (("auto", 0.15), ("matrix_ucb", 0.15), ("auto", None))
        )
        regrets = " | ".join(f"{fmean(found.regret for found in runs):.2f}" for runs in (ours, theirs, free))
        print(f"| {shape.name} | {regrets} @ {fmean(found.spend for found in free):.0%} |", flush=True)


if __name__ == "__main__":
    main()
