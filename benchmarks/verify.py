"""How often `rolecast verify` is right, and how many datapoints it takes. Scores are simulated.

python benchmarks/verify.py [--runs 1000] [--datapoints 300] [--max-loss 0.05] [--seed 0]

A search picks the best of some equally good combos, so its winner is lucky. The study's own analysis gives the
evidence, which is then tested against fresh scores: paired as for today's files, and by its mean as for older ones.
The fresh scores are unchanged, or down by exactly `max_loss`, where "holds" is wrong, or down by three times that.

A combo that is "nearly repeatable" always does the same on 90% of the datapoints, and one that is "mostly repeatable"
on 70%. The docs quote the paired rows. Checks that say neither "holds" nor "worse" end in "cant_tell".
"""

from __future__ import annotations

import argparse
import dataclasses
from collections import Counter

import numpy as np

from rolecast import Goal
from rolecast._analysis.measurements import Measurements, Scale, WinnersCurse
from rolecast._analysis.verification import Recorded, Verifier
from rolecast.plugin import Observation, Problem, Space

# The mean score, the share of datapoints on which a combo always does the same, and how many combos were tried.
CASES = {
    "pass or fail, 75%, wholly repeatable": (0.75, 1.0, 16),
    "pass or fail, 90%, nearly repeatable": (0.90, 0.9, 16),
    "pass or fail, 97%, mostly repeatable": (0.97, 0.7, 16),
    "pass or fail, 85%, mostly repeatable": (0.85, 0.7, 16),
    "the same, with one combo tried": (0.85, 0.7, 1),
    "pass or fail, 75%, pure chance": (0.75, 0.0, 16),
    "grades of 0 to 100, mean 70": (0.70, 0.7, 16),
}


def check(recorded: Recorded, ids: list[str], scores: np.ndarray, margin: float) -> tuple[str, int]:
    verifier, used = Verifier(recorded, ids, margin), 0
    verifier.start(Problem(Space((), (), ("deployed",)), len(ids)))
    while proposal := verifier.ask():
        verifier.tell(Observation(proposal.combo, proposal.datapoint, float(scores[proposal.datapoint])))
        used += 1
    return verifier.finding().verdict, used


def evidence(table: np.ndarray, ids: list[str]) -> tuple[int, Recorded]:
    size = len(ids)
    places, zeros = np.arange(size), np.zeros(size)
    combos = {
        (i,): Measurements(places, row, zeros, zeros, zeros, places, {}, places[:0], size, 0, 0)
        for i, row in enumerate(table)
    }
    winner = int(table.mean(axis=1).argmax())
    key, curse = (winner,), WinnersCurse((winner,), combos, Goal(), Scale.of(table), size)
    score, interval = combos[key].score, curse.interval(key, combos[key])
    estimate = max(interval[0], score - curse.overestimate(key))
    return winner, Recorded(score, estimate, interval, size, dict(zip(ids, table[winner].tolist(), strict=True)))


def simulate(name: str, runs: int, size: int, max_loss: float, rng: np.random.Generator) -> dict[str, Counter[str]]:
    mean, repeatable, combos = CASES[name]
    ids, counts = [str(i) for i in range(size)], {"paired": Counter[str](), "by its mean": Counter[str]()}
    margin = max_loss * (100 if "grades" in name else 1)

    def draw(*shape: int) -> np.ndarray:
        return (
            10.0 * rng.binomial(10, rng.beta(mean * 2, 2 - mean * 2, shape))
            if "grades" in name
            else 1.0 * (rng.random(shape) < mean)
        )

    for _ in range(runs):
        # Half of what a combo always gets right or wrong is the datapoint's doing, and the same for all combos.
        usual = np.where(rng.random((combos, size)) < 0.5, draw(size), draw(combos, size))
        steady = rng.random(size) < repeatable
        winner, recorded = evidence(np.where(steady, usual, draw(combos, size)), ids)
        same = np.where(steady, usual[winner], draw(size))
        edge, dropped = (np.where(rng.random(size) < times * max_loss / mean, 0.0, same) for times in (1, 3))
        for how, given in (("paired", recorded), ("by its mean", dataclasses.replace(recorded, scores={}))):
            for truth, scores in (("same", same), ("edge", edge), ("dropped", dropped)):
                verdict, used = check(given, ids, scores, margin)
                counts[how].update({f"{truth} {verdict}": 1, f"{truth} used": used})
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--datapoints", type=int, default=300)
    parser.add_argument("--max-loss", type=float, default=0.05)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(
        "| simulated scores | test | unchanged: holds | worse | used | max_loss down: holds | 3 × down: worse | used |"
    )
    columns = ("same holds", "same worse", "same used", "edge holds", "dropped worse", "dropped used")
    for name in CASES:
        rng = np.random.default_rng(options.seed)
        for how, counts in simulate(name, options.runs, options.datapoints, options.max_loss, rng).items():
            cells = [f"{counts[key] / options.runs:{'.0f' if 'used' in key else '.1%'}}" for key in columns]
            print(f"| {name} | {how} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
