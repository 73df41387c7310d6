"""`replay`."""

from __future__ import annotations

import dataclasses
import itertools
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track
from rich.text import Text

from rolecast._analysis.replay import measure
from rolecast._api.config import read_setting
from rolecast._api.priors import read_priors
from rolecast._cli.flags import given_settings
from rolecast._cli.output import Exit, Output, table
from rolecast._engine.domain.selector import load_selector
from rolecast._inputs.recordings import read_recording
from rolecast._util.errors import UsageError
from rolecast._util.text import count, dollars


def replay(options: Namespace, output: Output) -> Exit:
    selectors = {
        name: load_selector(read_setting("selector", name, Path.cwd())) for name in options.selector or ["auto"]
    }
    recording = read_recording(options.file, options.prices)
    goal = read_setting("goal", given_settings(options).get("goal", {}), Path.cwd())
    if options.weighted:
        if goal.cost_weight or not recording.priced:
            why_not = "Leave out --cost-weight." if recording.priced else "This one lacks some."
            raise UsageError(f"--weighted sets the cost weight from the recording's costs. {why_not}")
        goal = dataclasses.replace(goal, cost_weight=recording.weighted_goal().cost_weight)

    space = recording.space
    dimensions = {
        role: [each.label for each in listed] for role, listed in zip(space.roles, space.candidates, strict=True)
    }
    priors = [prior.place(dimensions, {}) for prior in read_priors(options.prior)]
    if priors and (deaf := [name for name, selector in selectors.items() if not selector.uses_priors]):
        output.say(f"--prior has no effect on {', '.join(deaf)}.")

    console, rows = Console(stderr=True), []
    limits = {"budget": options.budget, "max_trials": options.max_trials, "concurrency": options.concurrency}
    for name, cap in itertools.product(selectors, options.spend or [None]):
        seeds: Iterable[int] = range(options.seeds)
        if console.is_terminal:  # Disabled, older versions of rich still print a blank line.
            seeds = track(seeds, "Replaying", console=console, transient=True)
        played = measure.replay(recording, selectors[name], seeds=seeds, goal=goal, spend=cap, priors=priors, **limits)
        figures = {figure: getattr(played, figure) for figure in ("regret", "regret_error", "score", "spend")}
        found = sum(run.pick == played.best for run in played.runs) / len(played.runs)
        rows.append({"selector": name, "cap": cap, **figures, "found_best": found})

    truth, size = recording.means[played.best], recording.space.size
    best = recording.space.labels(played.best) if isinstance(played.best, tuple) else played.best
    facts = {"combos": size, "datapoints": recording.datapoints, "total_cost": recording.total_cost}
    output.give(
        {**facts, "seeds": options.seeds, "best": {"combo": best, **dataclasses.asdict(truth)}, "replays": rows},
        f"{count(size, 'combo')} on {count(recording.datapoints, 'datapoint')}; "
        f"brute force costs {dollars(recording.total_cost if recording.priced else None)}.",
        f"The true best is {recording.describe(played.best)}, which scores {truth.score:.3f}.",
        Text(),
        table(("selector", ">cap", ">regret", ">± s.e.", ">score found", ">found best", ">spend"), map(_cells, rows)),
        Text(),
        f"Means of {count(options.seeds, 'seed')}. Regret is in points; cap and spend are shares of brute force.",
    )
    return Exit.OK


def _cells(row: dict[str, Any]) -> list[str]:
    shapes = {"cap": ".1%", "regret": ".2f", "regret_error": ".2f", "score": ".3f", "found_best": ".0%", "spend": ".1%"}
    return [
        row["selector"],
        *("-" if row[name] is None else format(row[name], shape) for name, shape in shapes.items()),
    ]
