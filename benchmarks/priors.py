"""What an earlier study is worth to `auto`, on recorded trials.

    python benchmarks/priors.py FOLDER [--seeds 100] [--first-seed 0]

FOLDER holds prices.csv and recordings of several tasks with the same models. Each seed splits a task's datapoints at
random and searches one half. The earlier study is the other half, that half with its scores reversed, or half of
another task. Exits with 1 if a target is missed.
"""

import argparse
import random
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from rolecast._analysis.replay import replay
from rolecast._inputs.recordings import read_recording
from rolecast.plugin import Observation

SPENDS = (0.05, 0.1, 0.2)


def halves(recording, seed):
    order = random.Random(seed).sample(range(recording.datapoints), recording.datapoints)
    for kept in (order[::2], order[1::2]):
        cells = {
            combo: {new: cells[old] for new, old in enumerate(kept) if old in cells}
            for combo, cells in recording.cells.items()
        }
        yield replace(recording, datapoints=len(kept), cells=cells)


def trials(recording, sign=1):
    return [
        Observation(combo, datapoint, sign * cell.score)
        for combo, cells in recording.cells.items()
        for datapoint, cell in cells.items()
        if cell.score is not None
    ]


def measure(recordings, seeds, spends=SPENDS):
    """By kind of prior, the mean regret at each spend."""
    regrets = defaultdict(lambda: defaultdict(list))
    for recording in recordings:
        others = [other for other in recordings if other is not recording and other.space == recording.space]
        for seed in seeds:
            searched, earlier = halves(recording, seed)
            priors = {"none": [], "other half": [trials(earlier)], "reversed": [trials(earlier, -1)]}
            if others:
                priors["unrelated"] = [trials(next(halves(others[seed % len(others)], seed)))]
            for kind, prior in priors.items():
                for spend in spends:
                    regrets[kind][spend].append(replay(searched, seeds=[seed], spend=spend, priors=prior).regret)
    return {kind: [fmean(each) for each in by_spend.values()] for kind, by_spend in regrets.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    prices = options.folder / "prices.csv"
    recordings = [read_recording(path, prices) for path in sorted(options.folder.glob("*.csv")) if path != prices]
    regrets = measure(recordings, range(options.first_seed, options.first_seed + options.seeds))
    for kind, by_spend in regrets.items():
        print(f"{kind:11} regret at 5%, 10% and 20% spend:", ", ".join(f"{regret:.2f}" for regret in by_spend))
    none = regrets.pop("none")
    ratios = {"other half, at 5% spend": (regrets.pop("other half")[0] / none[0], 2 / 3)}
    ratios |= {kind: (fmean(by_spend) / fmean(none), 1.2) for kind, by_spend in regrets.items()}
    for kind, (ratio, most) in ratios.items():
        print("ok    " if ratio <= most else "MISSED", f"{kind}: {ratio:.2f} times the regret (at most {most:.2f})")
    sys.exit(any(ratio > most for ratio, most in ratios.values()))


if __name__ == "__main__":
    main()
