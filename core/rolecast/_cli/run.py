"""The commands that start a search: `run`, `resume` and `replay`."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import shlex
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import track
from rich.text import Text

from rolecast._analysis.replay import replay as play
from rolecast._api.config import read_priors, read_setting, resolve_settings
from rolecast._api.optimize import run_search, wire_search
from rolecast._api.result import REPORT, Result, Store, analysis_of
from rolecast._cli.launch import Launch, Written
from rolecast._cli.output import Exit, Output, table
from rolecast._cli.parser import again, given_settings
from rolecast._cli.store import destination, find_store, say_how_to_serve, summarise
from rolecast._engine.domain.selector import load_selector
from rolecast._inputs.recordings import read_recording
from rolecast._report.opening import shell_command
from rolecast._serving import combo_file
from rolecast._serving.export import replaced_text
from rolecast._util.errors import RolecastError, UsageError
from rolecast._util.text import count, dollars


def run(options: Namespace, output: Output) -> Exit:
    launch = Launch.given(options)
    launch.require("dataset", "score")
    return _search(launch, Path.cwd(), options, output)


def resume(options: Namespace, output: Output) -> Exit:
    store = find_store(options)
    study = Store(store)._study(options.study)
    if not study.design.launch:
        raise UsageError(
            f"Study {study.name!r} was started from Python, so the store can't tell where its agent is. "
            f"Run that code again with study={study.name!r}, and a higher budget or more models if you like. "
            f"Or name the agent and its settings once: rolecast run app.py:graph --study {shlex.quote(study.name)} ..."
        )
    launch, folder = Launch.from_data(study.design.launch, store)
    if not folder.is_dir():
        raise UsageError(
            f"Study {study.name!r} ran in {folder}, which is gone. From where the agent is now, use: "
            f"rolecast run app.py:graph --study {shlex.quote(study.name)} --store {shlex.quote(str(store))} ..."
        )
    flags = given_settings(options)
    if "models" not in launch and study.design.roles and ("models" in flags or options.drop_model):
        launch["models"] = Written(study.design.roles, folder)  # Those that were proposed.
    if "models" in flags:
        launch.add_models(flags.pop("models"), list(study.design.roles))
    for label in options.drop_model or ():
        launch.drop_model(label)
    if options.add_budget is not None:
        if "budget" in flags:
            raise UsageError("Give --budget, the study's total, or --add-budget; not both.")
        used = sum(study.spending().values()) + study.unconfirmed()
        flags["budget"] = max(study.design.budget or 0.0, used) + options.add_budget
    launch.overlay(flags)
    launch.update(study=Written(study.name, folder), store=Written(str(store), folder))
    return _search(launch, folder, options, output)


def _search(launch: Launch, folder: Path, options: Namespace, output: Output) -> Exit:
    files = _files(options)
    here = Path.cwd()
    with contextlib.chdir(folder):  # The agent may read files by relative paths.
        target, agent = launch.load_agent()  # First, as importing it may put keys in the environment.
        settings = resolve_settings(
            {**launch.keywords(agent, output), "allow_changes": options.allow_changes}, use_config=False
        )
        store = settings.store = settings.store_folder and settings.store_folder.resolve()
        settings.launch = launch.to_data(store) if store else {}
        try:
            result = run_search(wire_search(target, agent, settings))
        except RolecastError as error:
            # Resuming wouldn't read the modes that the user is told to put in the config file.
            if store and error.result and error.result.spent and "[tools]" not in str(error):
                with contextlib.chdir(here):
                    resume = shell_command(error.result._snapshot, "resume")
                error.add_note(f"What was paid for is kept. Go on with: {resume}")
            raise

    summary = None if output.as_json else summarise(result, output)  # First, as a file may fail to be written.
    written: dict[str, Any] = {}
    if "report" in files:
        written["report"] = result.report(files["report"])
    if "export" in files and result.best is not None and not result.best._never_worked:
        written["export"] = result.export(files["export"])
    if output.as_json:
        output.give({**result.to_dict(), "files": written})
    for kind, path in files.items():
        output.say(f"Wrote {path}" if kind in written else f"There is no winner, so {path} was not written.")
    code = _exit_for(result, output)
    if summary is None:
        return code
    if summary.step.command == "export" and "export" in written:
        say_how_to_serve(result, written["export"], output)
    elif summary.step.command == "check" and options.arguments[0] == "run" and not options.allow_changes:
        output.suggest(summary.step.purpose, again(options, "check", without=("--report", "--export")))
    elif store:
        output.say(summary.ending())
    return code


def _files(options: Namespace) -> dict[str, Path]:
    files = {}
    if options.report is not None:
        files["report"] = destination(options.report, REPORT)
    if options.export is not None:
        files["export"] = destination(options.export, combo_file.KIND)
        replaced_text(files["export"])
    if len(set(files.values())) < len(files):
        raise UsageError("--report and --export name the same file. Give each its own.")
    return files


def _exit_for(result: Result, output: Output) -> Exit:
    if result.stop_reason in ("interrupted", "disk_full"):
        return Exit.INTERRUPTED if result.stop_reason == "interrupted" else Exit.STORE
    if (best := result.best) is None or analysis_of(result).advice.ground == "blind":
        return Exit.NO_WINNER
    if best._never_worked:
        example = next((trial.error for trial in result.trials if trial.status == "failed"), None)
        output.say(f"error: Every trial of the best combo failed. The study's first failure: {example}")
        return Exit.NO_WINNER
    return Exit.OK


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
        played = play(recording, selectors[name], seeds=seeds, goal=goal, spend=cap, priors=priors, **limits)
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
