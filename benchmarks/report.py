"""Writes the report of a simulated study of 81 combos × 200 datapoints with ten calls each, and opens it offline.

python benchmarks/report.py report.html [--worst] [--picture docs/images/report.png]

It needs Playwright and Chromium.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import time
from pathlib import Path

import numpy as np

from rolecast import Goal, Result, Trial
from rolecast._engine.domain.records import Call, Datapoint, Excerpt, Usage
from rolecast._engine.search.supervisor import LONGEST_TEXT
from rolecast._engine.store.snapshot import StudySnapshot, TrialRow
from rolecast.plugin import Candidate, Space

MOST_BYTES, MOST_SECONDS = 15_000_000, 2.0
CALLS_PER_ROLE = 5
# A made-up model's skill as planner, its skill as solver, and its dollars and seconds a call.
MODELS = {
    "alder-nano": (-0.5, -0.9, 0.00006, 0.4),
    "alder-mini": (0.25, -0.2, 0.0003, 0.8),
    "alder-pro": (0.2, 0.6, 0.004, 2.6),
    "birch-small": (0.0, -0.4, 0.00015, 0.5),
    "birch-medium": (0.15, 0.62, 0.0012, 1.3),
    "birch-large": (0.0, 0.55, 0.009, 3.8),
    "cedar-8b": (-0.2, -0.6, 0.0001, 0.9),
    "cedar-32b": (0.05, 0.1, 0.0005, 1.7),
    "cedar-70b": (0.1, 0.3, 0.0016, 2.2),
}
WRITTEN = {"planner": "birch-large", "solver": "birch-large"}


def steps(combo: dict[str, str], role_costs: dict[str, float], text: str) -> dict[str, tuple]:
    """The fields of a trial whose excerpts are as long as any can be."""
    roles = [role for role in combo for _ in range(CALLS_PER_ROLE)]
    calls = [
        Call(role, combo[role], Usage(), role_costs[role] / CALLS_PER_ROLE, 0.0, MODELS[combo[role]][3] / len(roles))
        for role in roles
    ]
    texts = [f"{call.model}, step {place}. {text}"[:LONGEST_TEXT] for place, call in enumerate(calls)]
    excerpts = (Excerpt(place, text, text, (), text[:40]) for place, text in enumerate(texts))
    return {"calls": tuple(calls), "excerpts": tuple(excerpts)}


def simulate(*, worst: bool) -> Result:
    rng = np.random.default_rng(0)
    space = Space(("planner", "solver"), (tuple(map(Candidate, MODELS)),) * 2)
    terms = rng.integers(11, 99, (200, 2)).tolist()
    datapoints = [Datapoint(f"{i:012x}", f"What is {a} times {b}?", str(a * b)) for i, (a, b) in enumerate(terms)]
    ease = rng.normal(0.4, 0.8, len(datapoints))
    working = "Let me work through this step by step. " * 500
    rows, trials = [], []
    for key in (*space, "baseline"):
        combo, name = (WRITTEN, key) if key == "baseline" else (space.labels(key), None)
        planner, solver = (MODELS[label] for label in combo.values())
        role_costs = {"planner": planner[2] / 2, "solver": solver[2]}
        cost, taken = sum(role_costs.values()), steps(combo, role_costs, working)
        for datapoint, luck in zip(datapoints, ease + rng.normal(0, 0.6, len(ease)), strict=True):
            cause = "time limit" if combo["solver"] == "cedar-8b" and rng.random() < 0.01 else None
            right = not cause and planner[0] + solver[1] + luck > 0
            latency = (planner[3] / 2 + solver[3]) * rng.uniform(0.7, 1.3)
            score = rng.random() / 2 + 0.5 * bool(right) if worst else float(right)
            figures = ("failed" if cause else "ok", score, cost, latency, cost)
            rows.append(TrialRow(len(rows), key, datapoint.id, 0, "search", *figures, role_costs, cause))
            output = {"plan": working, "answer": str(int(datapoint.expected) + 10 * (not right))}
            error, trace = cause and "The trial ran for over 600 s.", rng.bytes(16).hex()
            more = {"output": output, "error": error, "trace_id": trace, **taken}
            trials.append(Trial(combo, datapoint.id, *figures, name, **more))
    spending = {
        "search": sum(row.role_costs["solver"] + row.role_costs["planner"] / 9 for row in rows[:-200]),
        "baseline": sum(row.spent for row in rows[-200:]),
    }
    snapshot = StudySnapshot(
        "simulated data: made-up models, scores and prices",
        *(Goal(max_loss=0.05), space, datapoints, lambda: iter(rows), trials),
        models={name: {"name": name} for name in MODELS},
        selector="brute_force",
        baseline_models=WRITTEN,
        spending=spending,
        saved=sum(row.cost for row in rows) - sum(spending.values()),
        nominal_prices=True,
    )
    return Result(snapshot)


def seconds_to_open(report: Path, picture: Path | None) -> tuple[float, float]:
    """Until the page has loaded and been painted, by the clock and of the tab's processor: medians of five tabs."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser, times = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        for _ in range(5):
            page = browser.new_page(viewport={"width": 1240, "height": 900}, offline=True)
            devtools = page.context.new_cdp_session(page)
            devtools.send("Performance.enable")
            started = time.perf_counter()
            page.goto(report.resolve().as_uri())
            page.evaluate("new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)))")
            elapsed, metrics = time.perf_counter() - started, devtools.send("Performance.getMetrics")["metrics"]
            times.append((elapsed, next(each["value"] for each in metrics if each["name"] == "ProcessTime")))
            if picture:
                page.screenshot(path=picture)
            page.close()
    elapsed, processor = np.median(times, axis=0).tolist()
    return elapsed, processor


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("--worst", action="store_true", help="give scores that differ on every datapoint")
    parser.add_argument("--picture", type=Path)
    arguments = parser.parse_args()
    result = simulate(worst=arguments.worst)
    started = time.perf_counter()
    size = result.report(arguments.report).stat().st_size
    writing, (opening, processor) = time.perf_counter() - started, seconds_to_open(arguments.report, arguments.picture)
    print(f"{arguments.report} takes {size / 1e6:.1f} MB and {writing:.1f} s to write.")
    print(f"It opens in {opening:.2f} s, with {processor:.2f} s of processor time in its tab.")
    return int(size > MOST_BYTES or opening > MOST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
