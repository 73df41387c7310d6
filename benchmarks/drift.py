"""How soon a fall in success raises an alert, and how often a steady stream raises one. Outcomes are simulated.

python benchmarks/drift.py [--streams 1000] [--seed 0] [--case NAME] [--public]

Streams go straight to the detector. With --public each outcome goes through `use`, `start` and `Feedback.record`,
which gives the same alerts and takes far longer.
"""

from __future__ import annotations

import argparse
import logging
from collections.abc import Callable

import numpy as np

import rolecast
from rolecast._serving.feedback_log import WINDOW, find_fall

BEFORE, AFTER, WITHIN, STEADY = 0.85, 0.75, 500, 10_000
STATED = 10**9
# What the detector knows before the fall: a reference worth so many outcomes, then so many steady runs.
CASES = {
    "a stated rate": (STATED, 0),
    "a study of 200": (200, 0),
    "a study of 2,000": (2000, 0),
    "a study of 200, then 2,000 runs": (200, 2000),
    "no reference (as for a tag), 1,000 runs": (0, 1000),
    "no reference, 2,000 runs": (0, 2000),
    "no reference, 5,000 runs": (0, 5000),
}
FirstAlert = Callable[[np.ndarray, float, int], int | None]


def by_detector(scores: np.ndarray, rate: float, weight: int) -> int | None:
    totals = np.cumsum(scores)
    for place in np.flatnonzero(scores < 1):
        if find_fall(scores[place::-1][:WINDOW], weight + place + 1, weight * rate + totals[place]):
            return int(place)
    return None


def by_deployment(scores: np.ndarray, rate: float, weight: int) -> int | None:
    feedback = rolecast.Feedback(reference=rate if weight == STATED else "study")
    file = {"version": 1, "roles": {}, "evidence": {"score": rate, "datapoints": weight}}
    deployment = rolecast.use(file, feedback=feedback)
    for place, score in enumerate(scores):
        with deployment.start() as run:
            pass
        if feedback.record(run.id, score):
            return place
    return None


def simulate(first_alert: FirstAlert, chances: np.ndarray, weight: int, streams: int, seed: int) -> np.ndarray:
    """When each stream first alerts. Each has its own study, whose estimate is off by chance."""
    random, found = np.random.default_rng(seed), []
    for _ in range(streams):
        rate = random.binomial(weight, BEFORE) / weight if 0 < weight < STATED else BEFORE
        place = first_alert((random.random(len(chances)) < chances).astype(float), rate, weight)
        found.append(np.inf if place is None else place)
    return np.array(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--case", choices=CASES, action="append")
    parser.add_argument("--public", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("rolecast").setLevel(logging.ERROR)
    first_alert, streams = by_deployment if arguments.public else by_detector, arguments.streams

    print(f"{'before the fall':42}{f'caught in {WITHIN}':>15}{'median runs':>13}{f'false in {STEADY:,}':>18}")
    false: dict[int, float] = {}
    for name in arguments.case or CASES:
        weight, history = CASES[name]
        falling = np.repeat([BEFORE, AFTER], [history, WITHIN])
        delays = simulate(first_alert, falling, weight, streams, arguments.seed) - history + 1
        delays[delays <= 0] = np.inf  # An alert before the fall is no catch.
        if weight not in false:
            steady = simulate(first_alert, np.full(STEADY, BEFORE), weight, streams, arguments.seed + 1)
            false[weight] = np.isfinite(steady).mean()
        print(
            f"{name:42}{np.isfinite(delays).mean():>15.1%}{np.median(delays):>13.0f}{false[weight]:>18.1%}", flush=True
        )


if __name__ == "__main__":
    main()
