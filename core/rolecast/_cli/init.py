"""`init`: writes a config file that runs as written, from what the folder and the dataset show."""

from __future__ import annotations

import ast
import contextlib
import inspect
import os
import re
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from rolecast._api.config import VERSION, find_config, read_setting
from rolecast._api.keywords import SETTINGS
from rolecast._cli.launch import Launch
from rolecast._cli.output import Exit, Output, with_flags
from rolecast._cli.parser import again, given_settings
from rolecast._engine.calls.hooks import hooked, tools_in_memory
from rolecast._engine.calls.redaction import describe_error
from rolecast._engine.domain.integration import expects_a_block
from rolecast._engine.domain.providers import PROVIDERS
from rolecast._engine.domain.tools import MODES_EXPLAINED, OTHERS, Guard, Tool, ToolModes, guards, skip_lines
from rolecast._extensions.catalog import chat_models
from rolecast._inputs.datasets.dataset import Dataset
from rolecast._inputs.scoring import scorers
from rolecast._inputs.scoring.answers import as_text, plain_answer, reference
from rolecast._inputs.scoring.scorer import check_labels
from rolecast._inputs.scoring.scorers import expected_calls
from rolecast._report.terminal import USUAL_LOSS
from rolecast._util import langgraph_json
from rolecast._util.errors import RolecastError, UsageError
from rolecast._util.files import write_file
from rolecast._util.plain_data import as_list, as_whole_data, from_json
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
_NUMBER = re.compile(r"[-+]?[$€£]?\d[\d,.]*%?")
_TOOL_CALL = re.compile(r"""["'](tool_calls|arguments|args|tool_name)["']""")
_SHORT = 6  # Words. A longer answer is seldom given word for word.
_NEARLY_ALL = 0.9
_TOOLS = "\n# A tool that may change something runs in a search only as its mode says.\n" + "".join(
    f"# {line}\n" for line in MODES_EXPLAINED
)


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
    tools, chosen = _tools(table, output), []
    if "score" not in table and (scorer := _scorer_for(table, {tool.name for tool in tools}, options, output)):
        table["score"], reason = scorer
        chosen.append(reason)
    if table.get("goal", {}).keys() <= {"failure_score"} and table.get("baseline", True):
        table["goal"] = {**table.get("goal", {}), "max_loss": USUAL_LOSS}
        chosen.append(
            f"max_loss is {USUAL_LOSS}: a cheaper combo may get at most 1 more answer in {1 / USUAL_LOSS:g} wrong."
        )
    missing = [key for key in (*guesses, "score") if key not in table]
    to_fill = "".join(f"# {key} = {SETTINGS[key].example}\n" for key in missing)
    ordered = {"version": VERSION, **{key: table[key] for key in SETTINGS if key in table}}
    text = _HEADING + (to_fill and f"\n# Fill these in:\n{to_fill}") + ("" if "models" in table else _MODELS)
    modes, writers = ordered.pop("tools", {}), _without_a_mode(tools, table.get("tools", {}))
    text += "\n" + tomli_w.dumps(ordered)
    if modes or writers:
        table["tools"] = modes | {tool.name: "skip" for tool in writers}
        text += _TOOLS + tomli_w.dumps({"tools": modes}) + "".join(f"{line}\n" for line in skip_lines(writers))
    write_file(_FILE, text)

    output.give({"file": _FILE.absolute(), "settings": table, "missing": missing}, text)
    for key, found in guesses.items():
        if len(found) > 1:
            output.say(f"The {key} may be one of: {', '.join(found[:10])}")
    if writers:
        chosen.append("Tools that may change something are skipped. Under [tools], set those that only read to replay.")
    output.say("\n".join([f"Wrote {_FILE}.", *chosen]))
    output.suggest(f"fill in {' and '.join(missing)}, and try it" if missing else "try it", "rolecast check")
    return Exit.OK


def _scorer_for(table: dict[str, Any], tools: set[str], options: Namespace, output: Output) -> tuple[Any, str] | None:
    """The setting that suits the dataset's labels, and a sentence that says so."""
    if "dataset" not in table:
        return None
    dataset = None
    try:
        dataset = Dataset.load(table["dataset"], input=table.get("input"), expected=table.get("expected"))
        points = [point for point in dataset if point.expected is not None and not expects_a_block(point.expected)]
        name, kind = _kind_of([point.expected for point in points], tools)
        if name != "judge":
            check_labels(getattr(scorers, name), points)
    except (RolecastError, OSError) as error:
        if dataset is None and "dataset" in given_settings(options) and Path(table["dataset"]).is_file():
            raise  # No scorer would mend that, and a file that is written now would be in the way of the next try.
        output.say(f"No scorer was chosen. {with_flags(str(error))}")
        return None
    if name != "judge":
        return name, f"The scorer is {name}, as {kind}."
    if model := _own_model():
        return {"name": name, "model": model}, f"The scorer is a judge, {model}, as {kind}. It is paid from the budget."
    name = "token_f1" if points else "exact"
    reason = f"The scorer is {name}, as {kind} and the code names no model to judge with."
    command = again(options, "init", *["--force"] * (not options.force), "--judge", "MODEL")
    return name, f"{reason} To allow for wording, name a judge: {command}"


def _kind_of(labels: Sequence[Any], tools: set[str]) -> tuple[str, str]:
    """A built-in scorer's name, and what the labels are."""
    if not labels:
        return "judge", "there are no labels"
    data = [from_json(as_whole_data(label)) for label in labels]
    with contextlib.suppress(UsageError):  # Any word reads as a tool's name, so it takes a known one or arguments.
        called = {call.name for label in labels for call in expected_calls(label, None)}
        has_arguments = any(isinstance(each, list | dict) and _TOOL_CALL.search(repr(each)) for each in data)
        if called and (called <= tools or has_arguments):
            return "tool_calls", "the labels are tool calls"
    answers = [answer for label in labels for answer in as_list(plain_answer(reference(label, None)))]
    if all(isinstance(from_json(answer), dict) for answer in answers):
        return "json_fields", "the labels are JSON objects"
    texts = [as_text(answer).strip() for answer in answers]
    if all(map(_NUMBER.fullmatch, texts)):
        return "numeric", "the labels are numbers"
    if all(len(text) == 1 and text in "ABCDEFGHIJ" for text in texts):
        return "multiple_choice", "the labels are letters"
    # Six characters count as a word, as some scripts have no spaces.
    if sum(max(len(text.split()), len(text) / 6) <= _SHORT for text in texts) >= _NEARLY_ALL * len(texts):
        return "contains", "the labels are classes or short answers"
    return "judge", "the labels are free text"


def _own_model() -> str | None:
    """The model that the agent's code names most often, so that a judge sends the data to no new provider."""
    files = {file for module in list(sys.modules.values()) if (file := _project_file(module))}
    code = " ".join(Path(file).read_text("utf-8", "replace") for file in sorted(files))
    quoted = Counter(re.findall(r"""["']([\w.:/-]+)["']""", code))
    named = Counter[str]()
    for provider in PROVIDERS.values():
        if provider.base_url and any(os.environ.get(key, "").strip() for key in provider.key_envs):
            for name in sorted(chat_models(provider)):
                spellings = (name, f"{provider.name}:{name}", f"{provider.name}/{name}")
                named[f"{provider.name}:{name}"] = sum(quoted[each] for each in spellings)
    return next((model for model, times in named.most_common(1) if times), None)


def _tools(table: dict[str, Any], output: Output) -> list[Tool]:
    """Those that importing the agent shows. `check` finds the rest, such as an MCP server's."""
    if "target" not in table:
        return []
    launch, guard = Launch(), Guard(ToolModes())
    launch.overlay(table)
    guards.append(guard)  # The target may be a guess, and a script that runs its agent when it is imported.
    try:
        with hooked(()):
            target, agent = launch.load_agent()
            loose = tools_in_memory(target.integrations())
            return [*(tool for tool in loose if _project_file(inspect.getmodule(tool.function))), *agent.tools()]
    except (Exception, SystemExit) as error:
        reason = "it calls a tool when it is imported" if guard.refusal else describe_error(error)
        output.say(f"{table['target']} couldn't be loaded, so rolecast check will list its tools: {reason}")
        return []
    finally:
        guards.remove(guard)


def _without_a_mode(found: Sequence[Tool], given: dict[str, Any]) -> list[Tool]:
    modes = ToolModes(given, given.get(OTHERS))
    writers = {tool.name: tool for tool in found if modes.of(tool) is None and not tool.out_of_reach}
    return [writers[name] for name in sorted(writers)]


def _project_file(module: object) -> str | None:
    file = vars(module).get("__file__") if inspect.ismodule(module) else None
    return file if file and Path(file).is_relative_to(Path.cwd()) and not is_installed(file) else None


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
