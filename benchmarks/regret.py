"""Regret against spend for every selector, on AgentOpt's recorded trials.

    python benchmarks/regret.py RECORDINGS [--saved FOLDER] [--rerun auto] [--plot regret.png]

RECORDINGS holds gpqa.csv, bfcl.csv, hotpotqa.csv, mathqa.csv and prices.csv. With --saved, each selector's results are
kept there and used again, except for those named in --rerun. It rewrites the table in docs/benchmarks.md, and
prints a second one that sets our rebuilds of AgentOpt's methods beside its published results.

The recordings are AgentOpt's experiments/results/cache_db_results/ at commit fb1c5f3, converted to CSV. Replays are
seeded, with 20 trials in flight and each selector's defaults. Regret is the mean over the four files, and spend the
geometric mean. Under the weighted goal, the dearest combo pays ten points. `bayesian` needs its extra, and gets fewer
seeds as it is slow. `lm_proposal` needs a model, so it can't be replayed.

Where our rebuilds differ from AgentOpt's simulator:

- The winner. It takes the highest plain mean, even of a combo that it dropped early. Ours discounts thin evidence,
  which is the likely reason that `arm_elimination` finds up to a point more.
- Standard errors. Ours count one imagined trial of the widest spread, so that equal scores don't pass for certainty.
- Ties. On a tenth of mathqa, about 15 combos get all of their 20 datapoints right. It takes the fastest, and ours the
  best evidenced, then the cheapest. It also draws only rows that exist, so its tenth runs out before the last six
  combos. This is the one large gap.
- Order. Its matrix UCB draws datapoints for each combo separately, and waits for each batch. Ours walks one shared
  order, and keeps every slot busy.
"""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import NamedTuple

import rolecast_selectors as selectors
from rolecast import Goal, RolecastError
from rolecast._analysis.replay import replay
from rolecast._engine.domain.selector import Recording
from rolecast._inputs.recordings import read_recording
from rolecast.plugin import Selector

FILES = ("gpqa", "bfcl", "hotpotqa", "mathqa")
SPENDS = (0.05, 0.1, 0.2)
SAVED_VERSION = 1
DOCS = Path(__file__).parent.parent / "docs"


@dataclass(frozen=True)
class Entry:
    name: str
    make: Callable[[], Selector] | None = None
    share_of_seeds: float = 1
    budgeted: bool = True


ENTRIES = (
    Entry("auto"),
    Entry("matrix_ucb"),
    Entry("MatrixUCB(step=20)", lambda: selectors.MatrixUCB(step=20)),
    Entry("epsilon_lucb"),
    Entry("arm_elimination"),
    Entry("threshold"),
    Entry("brute_force"),
    Entry("hill_climbing"),
    Entry("bayesian", share_of_seeds=0.1),
    Entry("random"),
    Entry("MatrixUCB(step=20, share=0.1)", lambda: selectors.MatrixUCB(step=20, share=0.1), budgeted=False),
    Entry("MatrixUCB(step=20, share=0.2)", lambda: selectors.MatrixUCB(step=20, share=0.2), budgeted=False),
)

# Score found and percent spent on each file, over 50 seeds, from Hua et al., 2026.
PUBLISHED = {
    "arm_elimination": ((74.10, 76), (69.37, 88), (73.19, 33), (98.83, 42)),
    "MatrixUCB(step=20, share=0.1)": ((71.28, 10), (68.87, 10), (69.54, 10), (95.57, 11)),
    "MatrixUCB(step=20, share=0.2)": ((73.87, 38), (69.90, 31), (73.54, 24), (98.37, 28)),
}


class Point(NamedTuple):
    file: str
    weighted: bool
    cap: float | None
    regret: float
    error: float
    score: float
    spend: float


def measure(entry: Entry, recordings: dict[str, Recording], seeds: int) -> list[Point]:
    capped = [(weighted, cap) for weighted in (False, True) for cap in SPENDS] if entry.budgeted else []
    points = []
    for file, recording in recordings.items():
        for weighted, cap in [*capped, (False, None)]:
            goal = recording.weighted_goal() if weighted else Goal()
            selector = entry.make() if entry.make else entry.name
            found = replay(recording, selector, seeds=seeds, concurrency=20, goal=goal, spend=cap)
            score = 100 * (found.score or 0.0)
            points.append(Point(file, weighted, cap, found.regret, found.regret_error or 0.0, score, found.spend))
    return points


def load_or_measure(entry: Entry, recordings: dict[str, Recording], options: argparse.Namespace) -> list[Point]:
    seeds = seeds_for(entry, options.seeds)
    name = re.sub(r"\W+", "_", f"{entry.name} seeds {seeds} v{SAVED_VERSION}")
    saved = options.saved / f"{name}.json" if options.saved else None
    if saved and saved.exists() and entry.name not in options.rerun:
        return [Point(*point) for point in json.loads(saved.read_text(encoding="utf-8"))]
    print(f"Replaying {entry.name} on {seeds} seeds", flush=True)
    points = measure(entry, recordings, seeds)
    if saved:
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps(points), encoding="utf-8")
    return points


def seeds_for(entry: Entry, seeds: int) -> int:
    return max(1, round(seeds * entry.share_of_seeds))


def regret_table(results: dict[Entry, list[Point]], seeds: int) -> str:
    rows = []
    for entry, points in results.items():
        if not entry.budgeted:
            continue
        free = [point for point in points if point.cap is None]
        plain = [point for point in points if point.cap and not point.weighted]
        rows.append(
            [
                f"`{entry.name}`",
                str(seeds_for(entry, seeds)),
                *(f"{fmean(point.regret for point in plain if point.cap == cap):.2f}" for cap in SPENDS),
                f"**{fmean(point.regret for point in plain):.2f}**",
                f"**{fmean(point.regret for point in points if point.weighted):.2f}**",
                f"{fmean(point.regret for point in free):.2f} @ {geometric_mean(point.spend for point in free):.0%}",
            ]
        )
    return markdown(["selector", "seeds", *(f"{cap:.0%}" for cap in SPENDS), "mean", "weighted", "no budget"], rows)


def published_table(results: dict[Entry, list[Point]]) -> str:
    rows = []
    for entry, points in results.items():
        if entry.name in PUBLISHED:
            ours = (f"{p.score:.2f} ± {p.error:.2f} @ {p.spend:.0%}" for p in points if p.cap is None)
            rows.append([f"`{entry.name}`", *ours])
            rows.append(["published", *(f"{score:.2f} @ {spend}%" for score, spend in PUBLISHED[entry.name])])
    return markdown(["", *FILES], rows)


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def plot(results: dict[Entry, list[Point]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 7), layout="constrained")
    panels = figure.subplots(2, len(FILES), sharex="row", sharey=True)
    for weighted, row in zip((False, True), panels, strict=True):
        row[0].set_ylabel(f"regret in points, {'weighted' if weighted else 'plain'} goal")
        for file, panel in zip(FILES, row, strict=True):
            for entry, points in results.items():
                if entry.budgeted:
                    line = sorted((100 * p.spend, p.regret) for p in points if (p.file, p.weighted) == (file, weighted))
                    style = {"color": "black", "linewidth": 2.5, "zorder": 3} if entry.name == "auto" else {}
                    panel.plot(*zip(*line, strict=True), marker="o", markersize=3.5, label=entry.name, **style)
            panel.set(title=file, xscale="log", xlabel="spend, % of brute force")
            panel.set_yscale("symlog", linthresh=1, linscale=0.6)
            across, up = (5, 10, 20) if weighted else (5, 10, 20, 50, 100), (0, 0.5, 1, 2, 5, 10, 20)
            panel.set_xticks(across, map(str, across))
            panel.set_yticks(up, map(str, up))
            panel.minorticks_off()
            panel.grid(alpha=0.3)
    panels[0][0].set_ylim(bottom=-0.05)
    figure.legend(*panels[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=100)


def rewrite(page: Path, table: str) -> None:
    text = page.read_text(encoding="utf-8")
    opening, closing = "<!-- regret -->\n", "<!-- /regret -->"
    text = f"{text[: text.index(opening)]}{opening}{table}\n{text[text.index(closing) :]}"
    page.write_text(text, encoding="utf-8")


def main() -> None:
    names = [entry.name for entry in ENTRIES]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--saved", type=Path, metavar="FOLDER")
    parser.add_argument("--rerun", nargs="+", default=[], choices=names, metavar="NAME")
    parser.add_argument("--only", nargs="+", choices=names, metavar="NAME", help="print these, and leave the docs")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw regret against spend, with matplotlib")
    options = parser.parse_args()
    try:
        folder = options.recordings
        recordings = {file: read_recording(folder / f"{file}.csv", folder / "prices.csv") for file in FILES}
        wanted = [entry for entry in ENTRIES if entry.name in (options.only or names)]
        results = {entry: load_or_measure(entry, recordings, options) for entry in wanted}
    except RolecastError as error:
        parser.exit(2, f"{error}\n")
    table = regret_table(results, options.seeds)
    print(table, published_table(results), sep="\n\n")
    if not options.only:
        rewrite(DOCS / "benchmarks.md", table)
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
