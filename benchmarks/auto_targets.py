"""Holds `auto` to its targets on AgentOpt's recorded trials, with 20 trials in flight.

    python benchmarks/auto_targets.py RECORDINGS [--seeds 100] [--first-seed 0] [--only plain weighted stop tolerance]
    python benchmarks/auto_targets.py TOOLCALLS --only toolcalls

RECORDINGS holds gpqa.csv, bfcl.csv, hotpotqa.csv, mathqa.csv and prices.csv. TOOLCALLS holds prices.csv and recordings
of the Berkeley Function-Calling Leaderboard's tasks. Exits with 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean

from rolecast import Goal, RolecastError
from rolecast._analysis.replay import replay
from rolecast._engine.domain.selector import Recording
from rolecast._inputs.recordings import read_recording

SPENDS = (0.05, 0.1, 0.2)
# Percent of brute force that arm elimination spends, from Hua et al., 2026.
PUBLISHED_SPEND = {"gpqa": 76, "bfcl": 88, "hotpotqa": 33, "mathqa": 42}

Checks = Iterator[tuple[str, bool]]


def on_a_budget(recordings: dict[str, Recording], seeds: range, *, weighted: bool, most: float) -> Checks:
    replays = []
    for file, recording in recordings.items():
        goal = recording.weighted_goal() if weighted else Goal()
        replays += [replay(recording, seeds=seeds, goal=goal, spend=spend) for spend in SPENDS]
        print(f"       {file}:", ", ".join(f"{found.regret:.2f}" for found in replays[-len(SPENDS) :]), flush=True)
    by_seed = [fmean(run.regret for run in runs) for runs in zip(*(found.runs for found in replays), strict=True)]
    mean = fmean(by_seed)
    error = math.sqrt(fmean((regret - mean) ** 2 for regret in by_seed) / max(len(by_seed) - 1, 1))
    label = "weighted" if weighted else "plain"
    yield f"{label} regret at 5%, 10% and 20% spend: {mean:.2f} ± {error:.2f} (at most {most})", mean <= most


def with_no_budget(recordings: dict[str, Recording], seeds: range) -> Checks:
    spends = []
    for file, recording in recordings.items():
        found, theirs = replay(recording, seeds=seeds), PUBLISHED_SPEND[file]
        spends.append(100 * found.spend)
        regret = f"{found.regret:.2f} ± {found.regret_error or 0:.2f}"
        yield f"{file}, regret when it stops: {regret} (at most 0.5)", found.regret <= 0.5
        yield f"{file}, spend when it stops: {spends[-1]:.1f}% (under {theirs}%)", spends[-1] < theirs
    yield f"geometric mean spend: {geometric_mean(spends):.1f}% (at most 36%)", geometric_mean(spends) <= 36


def with_a_tolerance(recordings: dict[str, Recording], seeds: range) -> Checks:
    recording = recordings["hotpotqa"]
    top = max(recording.eligible.values(), key=lambda means: means.score)
    picks = [run.truth for run in replay(recording, seeds=seeds, goal=Goal(tolerance=0.03), spend=0.2).runs]
    share = fmean(bool(pick and pick.cost < top.cost / 10 and pick.score >= top.score - 0.05) for pick in picks)
    yield f"hotpotqa, picks within 5 points at under a tenth of the cost: {share:.0%} (at least 80%)", share >= 0.8


PARTS = {
    "plain": partial(on_a_budget, weighted=False, most=1.25),
    "weighted": partial(on_a_budget, weighted=True, most=0.49),
    "stop": with_no_budget,
    "tolerance": with_a_tolerance,
}
TOOLCALLS = partial(on_a_budget, weighted=False, most=1.3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=[*PARTS, "toolcalls"], default=list(PARTS))
    options = parser.parse_args()
    folder, seeds = options.recordings, range(options.first_seed, options.first_seed + options.seeds)
    missed = False
    try:
        files = sorted(path for path in folder.glob("*.csv") if path.stem != "prices")
        recordings = {file.stem: read_recording(file, folder / "prices.csv") for file in files}
        for part in options.only:
            for line, met in PARTS.get(part, TOOLCALLS)(recordings, seeds):
                print("ok    " if met else "MISSED", line, flush=True)
                missed |= not met
    except RolecastError as error:
        parser.exit(2, f"{error}\n")
    sys.exit(missed)


if __name__ == "__main__":
    main()
