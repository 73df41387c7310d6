"""`init`."""

from __future__ import annotations

import ast
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli_w

from rolecast._api.config import VERSION, find_config, read_setting
from rolecast._api.keywords import SETTINGS
from rolecast._cli.flags import given_settings
from rolecast._cli.launch import Launch
from rolecast._cli.output import Exit, Output
from rolecast._engine.calls.hooks import hooked
from rolecast._engine.calls.redaction import describe_error
from rolecast._engine.calls.tools.permission import MODES_EXPLAINED, Guard, guards, skip_lines, tools_in_memory
from rolecast._engine.domain.tools import OTHERS, Tool, ToolModes
from rolecast._util import langgraph_json
from rolecast._util.errors import UsageError
from rolecast._util.files import write_file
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
