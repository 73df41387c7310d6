"""The commands that start a search: `init`, `run`, `resume` and `replay`."""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import itertools
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tomli_w
from rich.console import Console
from rich.progress import track
from rich.text import Text

from rolecast._analysis.replay import replay as play
from rolecast._api.config import VERSION, find_config, read_priors, read_setting, resolve_settings
from rolecast._api.keywords import SETTINGS
from rolecast._api.optimize import run_search, wire_search
from rolecast._api.result import DEFAULT_STORE, REPORT, Result, Store, analysis_of
from rolecast._cli.launch import Launch, Written
from rolecast._cli.output import Exit, Output, table
from rolecast._cli.parser import given_settings
from rolecast._cli.store import destination, find_store
from rolecast._engine.calls.hooks import hooked
from rolecast._engine.calls.permission import MODES_EXPLAINED, Guard, guards, skip_lines, tools_in_memory
from rolecast._engine.calls.redaction import describe_error
from rolecast._engine.domain.selector import load_selector
from rolecast._engine.domain.tools import OTHERS, Tool, ToolModes
from rolecast._inputs.recordings import read_recording
from rolecast._serving import combo_file
from rolecast._serving.export import replaced_text
from rolecast._util import langgraph_json
from rolecast._util.errors import RolecastError, UsageError
from rolecast._util.files import write_file
from rolecast._util.text import count, dollars
from rolecast._util.user_code import is_installed

_FILE = Path("rolecast.toml")
_BUILDERS = ("compile", "create_agent", "create_react_agent", "Agent")
_DATASETS = (".csv", ".tsv", ".jsonl", ".xlsx", ".parquet")
_HEADING = (
    "# Settings for rolecast. Flags and keywords override them. Keys come from the environment, never from here.\n"
)
_MODELS = f"""
# Cheaper models are proposed from the providers that the agent calls today. To choose your own:
# models = {SETTINGS["models"].example}
"""
_GOAL = "\n# [goal]\n# max_loss = 0.02  # the cheapest combo within two points of today's agent\n"
_TOOLS = "\n# A tool that may change something runs in a search only as its mode says.\n" + "".join(
    f"# {line}\n" for line in MODES_EXPLAINED
)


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
    analysis = analysis_of(result)
    if (case := analysis.case_to_settle) and analysis.proof.left_to_review(case):
        output.say(f"To settle it: {_again('review', result, store, here)}")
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


def init(options: Namespace, output: Output) -> Exit:
    if not options.force and (config := find_config()) and config[0].parent == Path.cwd():
        raise UsageError(f"{config[0]} has rolecast's settings already. Edit it, or pass --force to replace them.")
    given = given_settings(options)
    for key, value in given.items():
        if value is not False and not (key in ("score", "selector", "executor", "contenders") and ":" in str(value)):
            read_setting(key, value, Path.cwd())  # References aren't followed: what they name may be written later.

    guesses = {key: list(find()) for key, find in (("target", _agents), ("dataset", _datasets)) if key not in given}
    if "command" in given:
        guesses.pop("target", None)
    table: dict[str, Any] = {key: found[0] for key, found in guesses.items() if len(found) == 1} | given
    table.setdefault("budget", SETTINGS["budget"].default)
    missing = [key for key in (*guesses, "score") if key not in table]
    to_fill = "".join(f"# {key} = {SETTINGS[key].example}\n" for key in missing)
    ordered = {"version": VERSION, **{key: table[key] for key in SETTINGS if key in table}}
    text = _HEADING + (to_fill and f"\n# Fill these in:\n{to_fill}") + ("" if "models" in table else _MODELS)
    modes, writers = ordered.pop("tools", {}), _tools_without_a_mode(table, output)
    text += "\n" + tomli_w.dumps(ordered)
    text += "" if "goal" in table else _GOAL
    if modes or writers:
        table["tools"] = modes | {tool.name: "skip" for tool in writers}
        text += _TOOLS + tomli_w.dumps({"tools": modes}) + "".join(f"{line}\n" for line in skip_lines(writers))
    write_file(_FILE, text)

    output.give({"file": _FILE.absolute(), "settings": table, "missing": missing}, text)
    for key, found in guesses.items():
        if len(found) > 1:
            output.say(f"The {key} may be one of: {', '.join(found[:10])}")
    if writers:
        output.say("Tools that may change something are skipped. Under [tools], set those that only read to replay.")
    output.say(f"Wrote {_FILE}. {f'Fill in {_and(missing)}, then try' if missing else 'Try'} it with: rolecast check")
    return Exit.OK


def _tools_without_a_mode(table: dict[str, Any], output: Output) -> list[Tool]:
    """Those that importing the agent shows. `check` finds the rest, such as an MCP server's."""
    if "target" not in table:
        return []
    launch, guard = Launch(), Guard(ToolModes())
    launch.overlay(table)
    guards.append(guard)  # The target may be a guess, and a script that runs its agent when it is imported.
    try:
        with hooked(()):
            target, agent = launch.load_agent()
            found = [*filter(_is_defined_here, tools_in_memory(target.integrations())), *agent.tools()]
    except (Exception, SystemExit) as error:
        reason = "it calls a tool when it is imported" if guard.refusal else describe_error(error)
        output.say(f"{table['target']} couldn't be loaded, so rolecast check will list its tools: {reason}")
        return []
    finally:
        guards.remove(guard)
    given = table.get("tools", {})
    modes = ToolModes(given, given.get(OTHERS))
    writers = {tool.name: tool for tool in found if modes.of(tool) is None and not tool.out_of_reach}
    return [writers[name] for name in sorted(writers)]


def _is_defined_here(tool: Tool) -> bool:
    module = sys.modules.get(getattr(tool.function, "__module__", ""))
    file = getattr(module, "__file__", None)
    return file is not None and Path(file).is_relative_to(Path.cwd()) and not is_installed(file)


def _and(words: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def _datasets() -> Iterator[str]:
    names = (path.name for path in sorted(Path().iterdir()) if path.suffix.lower() in _DATASETS)
    return (name for name in names if not name.startswith("~$"))  # Excel's mark on a workbook that is open.


def _agents() -> Iterator[str]:
    """The graphs of a `langgraph.json`, or else top-level names that are given a graph or an Agent. Nothing is run."""
    if (file := Path(langgraph_json.FILE)).is_file():
        names = list(langgraph_json.Project.read(file).graphs)
        yield from [f"{file}:{name}" for name in names] if names[1:] else [str(file)]
        return
    for path in sorted(Path().glob("*.py")):
        try:
            statements = ast.parse(path.read_bytes()).body
        except (SyntaxError, ValueError, OSError):
            continue
        for statement in statements:
            match statement:
                case ast.Assign([ast.Name(name)], ast.Call(builder)) | ast.AnnAssign(
                    ast.Name(name), _, ast.Call(builder)
                ):
                    called = ast.unparse(builder)
                    if called.rpartition(".")[2] in _BUILDERS and called not in ("re.compile", "compile"):
                        yield f"{path.name}:{name}"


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
