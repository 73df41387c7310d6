"""`run` and `resume`."""

from __future__ import annotations

import contextlib
import shlex
from argparse import Namespace
from pathlib import Path
from typing import Any

from rolecast._api.config import resolve_settings
from rolecast._api.optimize import run_search, wire_search
from rolecast._api.result import REPORT, Result, analysis_of
from rolecast._api.store import DEFAULT_STORE, Store
from rolecast._cli.flags import given_settings
from rolecast._cli.launch import Launch, Written
from rolecast._cli.output import Exit, Output
from rolecast._cli.store import destination, find_store
from rolecast._serving import combo_file
from rolecast._serving.export import replaced_text
from rolecast._util.errors import RolecastError, UsageError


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
                error.add_note(f"What was paid for is kept. Go on with: {_again('resume', error.result, store, here)}")
            raise

    if not output.as_json:  # First, so that what is said of the files comes last.
        output.give({}, result)
    written: dict[str, Any] = {}
    if "report" in files:
        written["report"] = result.report(files["report"])
    if "export" in files and result.best is not None and not result.best._never_worked:
        written["export"] = result.export(files["export"])
    if output.as_json:
        output.give({**result.to_dict(), "files": written})
    for kind, path in files.items():
        output.say(f"Wrote {path}" if kind in written else f"There is no winner, so {path} was not written.")
    if store and not output.as_json:
        _suggest(result, store, here, output, reported="report" in files)
    return _exit_for(result, output)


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


def _suggest(result: Result, store: Path, here: Path, output: Output, *, reported: bool) -> None:
    more = {"budget": " --add-budget DOLLARS", "trials": " --max-trials N", "interrupted": "", "disk_full": ""}
    if result.stop_reason in more:
        output.say(f"To go on: {_again('resume', result, store, here)}{more[result.stop_reason]}")
    if not reported:
        output.say(f"For the report: {_again('report', result, store, here)}")


def _again(command: str, result: Result, store: Path, here: Path) -> str:
    elsewhere = [] if store == here / DEFAULT_STORE else ["--store", str(store)]
    return shlex.join(["rolecast", command, result.study, *elsewhere])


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
