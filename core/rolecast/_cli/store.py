"""The commands that work on what is stored: `studies`, `show`, `report`, `export`, `cache` and `rollout`."""

from __future__ import annotations

import dataclasses
import json
import os
import re
import shlex
from argparse import ArgumentTypeError, Namespace
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from rolecast._analysis.records import ComboResult, title
from rolecast._api.result import (
    COMBOS,
    DEFAULT_STORE,
    RECORDING,
    REPORT,
    CacheSize,
    Result,
    Store,
    analysis_of,
    default_report,
)
from rolecast._cli.launch import Launch
from rolecast._cli.output import Exit, Output, table
from rolecast._cli.parser import given_settings, pairs
from rolecast._engine.domain.selector import by_role
from rolecast._report.opening import shell_command
from rolecast._report.terminal import COLUMNS, Summary, renderable
from rolecast._serving import combo_file
from rolecast._serving.handover import LITELLM
from rolecast._util.errors import UsageError, check_count
from rolecast._util.files import FileKind, check_destination, write_file
from rolecast._util.text import count, dollars, one_line

_JSON = FileKind("a result as JSON", (".json",), re.compile(r'\{\s*"version": \d+,\s*"summary":').match, private=True)
_FILES = {
    "rolecast": ("combo.yaml", combo_file.KIND),
    "litellm": ("litellm.yaml", LITELLM),
    "csv": ("combos.csv", COMBOS),
    "json": ("result.json", _JSON),
    "recording": ("recording.csv", RECORDING),
}
_SUFFIXES = (".html", ".htm", ".yaml", ".yml", ".csv", ".json")
_MEGABYTE = 10**6
_ROLLOUT = """\
Next, try it on 5% of your traffic. It widens or withdraws by itself, as `rolecast rollout` shows:

import rolecast
feedback = rolecast.Feedback("feedback.sqlite")
deployment = rolecast.use({file}, rollout=0.05, feedback=feedback)
# For each request:  run = deployment.run(agent, input, key=user_id)
# Once you know whether run.output was good:  feedback.record(run.id, True)"""

_BEGIN = 'Begin one with rolecast.use("combo.yaml", rollout=0.05, feedback=rolecast.Feedback("feedback.sqlite")).'


def find_store(options: Namespace) -> Path:
    """The one that is named, else the config's, else the nearest."""
    named = options.store or Launch.configured(options).read("store")
    nearby = (folder / DEFAULT_STORE for folder in (Path.cwd(), *Path.cwd().parents))
    return Path(named or next(filter(Path.is_dir, nearby), DEFAULT_STORE)).expanduser().resolve()


def destination(name: str | Path, kind: FileKind) -> Path:
    """Checked beforehand, so that a search doesn't end on a file that it can't write."""
    path = Path(name).expanduser().absolute()
    existing = next(place for place in (path, *path.parents) if place.exists())
    if existing.is_dir() == (existing == path) or not os.access(existing, os.W_OK):
        raise UsageError(f"Can't write {path}. Give the path of a file, in a folder that you may write.")
    check_destination(path, kind)
    return path


def studies(options: Namespace, output: Output) -> Exit:
    found = Store(find_store(options)).studies()
    data = [dataclasses.asdict(study) | {"updated": study.updated.isoformat()} for study in found]
    rows = []
    for study in found:
        spent = dollars(study.spent) + (f" to {dollars(study.spent + study.unconfirmed)}" if study.unconfirmed else "")
        updated = f"{study.updated.astimezone():%Y-%m-%d %H:%M}"
        rows.append((study.name, updated, f"{study.trials:,}", spent, study.stop_reason))
    output.give({"studies": data}, table(("study", "last run", ">trials", ">spent", "stop reason"), rows))
    return Exit.OK


def show(options: Namespace, output: Output) -> Exit:
    result = _by_the_month(Store(find_store(options)).load(options.study), options)
    output.give(result.to_dict() if output.as_json else {}, renderable(analysis_of(result)))
    if not output.as_json:
        output.say(Summary(analysis_of(result), shell=True).ending())
    return Exit.OK


def summarise(result: Result, output: Output) -> Summary:
    """Prints it, all but the next step."""
    summary = Summary(analysis_of(result), shell=True, said=[*output.said], columns=output.columns(COLUMNS))
    # A study that isn't stored can't be shown later.
    output.give({}, summary.body() if result._snapshot.store else renderable(analysis_of(result)))
    return summary


def report(options: Namespace, output: Output) -> Exit:
    result, file = _study_and_file(options)
    return _wrote(result, result.report(destination(file or default_report(result), REPORT)), output)


def export(options: Namespace, output: Output) -> Exit:
    result, file = _study_and_file(options)
    form = options.format or {".csv": "csv", ".json": "json"}.get(Path(file or "").suffix.lower(), "rolecast")
    if form == "edits":
        if file:
            raise UsageError("The edits are printed, so leave out the file.")
        text = result.edits(_combo(result, options.combo))
        output.give({"study": result.study, "edits": text}, text)
        return Exit.OK
    default, kind = _FILES[form]
    path = destination(file or default, kind)
    if form in ("rolecast", "litellm"):
        result.export(path, _combo(result, options.combo), format="litellm" if form == "litellm" else "rolecast")
    elif options.combo is not None:
        raise UsageError(f"The {form} format holds every combo, so leave out --combo.")
    elif form == "json":
        write_file(path, json.dumps(result.to_dict(), indent=2) + "\n", kind)
    else:
        (result.to_csv if form == "csv" else result.to_recording)(path)
    _wrote(result, path, output)
    if form == "rolecast" and not output.as_json:
        say_how_to_serve(result, path, output, options.combo)
    return Exit.OK


def say_how_to_serve(result: Result, path: Path, output: Output, combo: str | None = None) -> None:
    file = combo_file.load(path)
    name = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    proposal = f" Its unproven proposal is {_served(file.proposal)}." if file.proposal else ""
    output.say(one_line(f"{name} serves {_served(file)}.{proposal}"))
    if not (file.proposal or file.roles or file.cascade):
        output.say(Summary(analysis_of(result), shell=True).ending())
        return
    if result._snapshot.store:
        output.say(f"For the evidence, as a page: {shell_command(result._snapshot, 'report')}")
    if result._snapshot.store and not file.proposal:
        flags = ["--format", "edits", *([] if combo is None else [f"--combo={combo}"])]
        output.say(f"To edit your code by hand, with no rollout: {shell_command(result._snapshot, 'export', flags)}")
    if not file.proposal:
        output.say(f"To guard it in CI: {shlex.join(['rolecast', 'verify', name])}")
    output.say(_ROLLOUT.format(file=json.dumps(name, ensure_ascii=False)))


def _served(file: combo_file.ComboFile) -> str:
    if file.cascade is not None:
        return f"the cascade {file.cascade}"
    models = {role: choice.endpoints[0] for role, choice in file.roles.items()}
    swapped = [f"{role}={model.label}" for role, model in models.items() if model._swaps]
    return ", ".join(swapped) or "the agent as written"


def cache(options: Namespace, output: Output) -> Exit:
    bounds: dict[str, Any] = {}
    if options.older_than is not None:
        bounds["older_than"] = timedelta(days=min(options.older_than, timedelta.max.days))
    if options.keep_mb is not None:
        bounds["keep_bytes"] = int(min(options.keep_mb * _MEGABYTE, 2**62))
    if bool(bounds) != (options.action == "prune"):
        raise UsageError("Use: rolecast cache prune --older-than DAYS, or --keep-mb MB. Or: rolecast cache clear")
    store = Store(find_store(options))
    removed = store.prune_cache(**bounds) if options.action else None
    size = store.cache_size()
    lines = [*([f"Removed {_size(removed)}."] if removed else []), f"The cache holds {_size(size)}."]
    output.give({**dataclasses.asdict(size), "removed": removed and dataclasses.asdict(removed)}, *lines)
    return Exit.OK


def _size(size: CacheSize) -> str:
    return f"{count(size.calls, 'call')} ({size.bytes / _MEGABYTE:,.1f} MB, billed {dollars(size.dollars)})"


def rollout(options: Namespace, output: Output) -> Exit:
    """Shows and overrules the latest rollout in a feedback log."""
    from rolecast._serving.comparison import Rollout
    from rolecast._serving.feedback import Feedback
    from rolecast._serving.feedback_log import LogCopy

    if not (path := Path(options.log).expanduser()).is_file():  # Opening a log would make one.
        raise UsageError(f"There is no feedback log {options.log}. Name the log of your rollout. {_BEGIN}")
    if options.state:
        (feedback := Feedback(path)).overrule(options.state)
        if feedback._log.is_behind:
            output.say("The log is busy, so your decision is queued. It holds as soon as the log can be written.")
    if (comparison := (feedback._log if options.state else LogCopy(path)).latest_rollout()) is None:
        raise UsageError(f"{options.log} has no rollout. {_BEGIN}")
    found = Rollout.of(comparison)
    output.give(dataclasses.asdict(found), str(found))
    return Exit.OK


def _study_and_file(options: Namespace) -> tuple[Result, str | None]:
    store, name, file = Store(find_store(options)), options.study, options.output or options.file
    if file is None and name and name.lower().endswith(_SUFFIXES) and all(s.name != name for s in store.studies()):
        name, file = None, name
    return _by_the_month(store.load(name), options), file


def _by_the_month(result: Result, options: Namespace) -> Result:
    if (runs := given_settings(options).get("runs_per_month")) is None:
        return result
    return Result(dataclasses.replace(result._snapshot, runs_per_month=check_count("--runs-per-month", runs)))


def _combo(result: Result, name: str | None) -> ComboResult | None:
    if name is None:
        return None
    measured = [*result.combos, *([result.baseline] if result.baseline else [])]
    named = {"best": result.best, "closest": result.closest or result.best, "bargain": result.bargain or result.best}
    # As the report writes them, which holds whatever commas and equals signs a label has.
    found = (named | {title(combo): combo for combo in measured} | {c.name: c for c in measured if c.name}).get(name)
    with suppress(ArgumentTypeError):
        found = found or next((c for c in measured if c.name is None and c.combo == by_role(pairs(name))), None)
    if found is None:
        examples = "; ".join(title(combo) for combo in measured[:5]) or "none"
        raise UsageError(f"Study {result.study!r} has no combo {name!r}. Some that it has: {examples}")
    return found


def _wrote(result: Result, path: Path, output: Output) -> Exit:
    output.give({"study": result.study, "file": path}, str(path))
    return Exit.OK
