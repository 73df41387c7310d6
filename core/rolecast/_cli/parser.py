"""The commands and their arguments. Each setting's flag yields the value that the config file would hold."""

from __future__ import annotations

import argparse
import math
import re
import shlex
import tomllib
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable, Collection, Sequence
from contextlib import redirect_stdout, suppress
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

from rolecast._engine.domain.selector import group_name
from rolecast._engine.domain.tools import OTHERS
from rolecast._util.errors import UsageError, did_you_mean

if TYPE_CHECKING:
    from rolecast._api.keywords import Flag, Setting

_SETTING = "setting:"
_NONE = ("none", "off", "false", "inf")

_EXAMPLE = """\
the main way, on which each command names the next:
  rolecast init
  rolecast check
  rolecast run
  rolecast export
"""
_LATEST = "a study's name (default: the latest)"
_TARGET = "a graph, factory, Agent or function, as app.py:graph, package.module:name or langgraph.json[:GRAPH]"
_FROM_CONFIG = "What you leave out comes from rolecast.toml, or [tool.rolecast] in pyproject.toml."

_MAIN_FLAGS = "--dataset --model --score --judge --max-loss --budget --runs-per-month --tool --report --export"
"""Those that `--help` shows, of the commands that take every setting. `--help-all` has the rest."""
_VERIFY_FLAGS = """
    --command --dataset --input --expected --score --judge --rubric --contender --max-cost --max-latency --seed
    --repeats --budget --price --max-trials --trial-seconds --trial-calls --trial-dollars --concurrency --executor
    --progress --context --configurable --conversation --user --max-turns --on-interrupt --tool --volatile
"""
# Whether each command takes a setting's flag. The target is an argument, except where it has to replace a stored one.
_TAKES: dict[str, Callable[[str, str], bool]] = {
    **dict.fromkeys(("init", "check", "run"), lambda setting, flag: setting != "target"),
    "resume": lambda setting, flag: setting not in ("study", "store"),
    "verify": lambda setting, flag: flag in _VERIFY_FLAGS.split(),
    "replay": lambda setting, flag: setting == "goal",
    **dict.fromkeys(("show", "report"), lambda setting, flag: setting == "runs_per_month"),
}


def add_setting_flags(parser: ArgumentParser, takes: Callable[[str, str], bool]) -> None:
    """Adds the declared flags for which `takes(setting, flag)` holds."""
    from rolecast._api.keywords import SECTIONS  # Too slow an import for `rolecast --help`.

    for title, settings in SECTIONS.items():
        group = parser.add_argument_group(title)
        for key, setting in settings.items():
            for flag in setting.flags:
                name, _, placeholder = flag.usage.partition(" ")
                if not takes(key, name):
                    continue
                how: dict[str, Any] = {"action": BooleanOptionalAction}
                if placeholder:
                    action = "append" if flag.repeats else "store"
                    how = {"action": action, "metavar": placeholder, "type": _reader(placeholder)}
                elif flag.const is not None:
                    how = {"action": "store_const", "const": flag.const}
                destination = f"{_SETTING}{key}.{flag.field}"
                group.add_argument(name, dest=destination, default=SUPPRESS, help=_help(setting, flag), **how)


def given_settings(options: Namespace) -> dict[str, Any]:
    """The flags that were given, as a config file's table."""
    table: dict[str, Any] = {"target": options.target} if getattr(options, "target", None) else {}
    entries: dict[str, dict[str, Any]] = {}
    for name, value in vars(options).items():
        if name.startswith(_SETTING):
            key, _, field = name.removeprefix(_SETTING).partition(".")
            if field:
                entries.setdefault(key, {})[field] = value
            else:
                table[key] = _joined(key, value) if value and isinstance(value, list) else value
    if "target" in table and "command" in table:
        raise UsageError(
            f"Give a target ({table['target']}) or --command, not both. "
            "A command goes in quotes: --command 'my-agent {input}'"
        )
    if judge := entries.get("score"):
        if "model" not in judge:
            raise UsageError("--rubric goes with --judge MODEL.")
        if table.get("score", "judge") != "judge":
            raise UsageError("Give --score or --judge, not both.")
        entries["score"] = {"name": "judge", **judge}
    return table | entries


def _help(setting: Setting, flag: Flag) -> str:
    if flag.repeats:
        return f"{flag.help}; repeat it for several"
    default = getattr(setting.default, flag.field, None) if flag.field else setting.default
    if default is None or flag.const is not None:
        return flag.help
    return f"{flag.help} (default: {'yes' if default is True else default})"


def _reader(placeholder: str) -> Callable[[str], Any]:
    read = _READERS.get(placeholder.removesuffix("|none"), str)
    if placeholder.endswith("|none"):
        return lambda text: False if text.lower() in _NONE else read(text)
    return read


def _joined(key: str, values: list[Any]) -> Any:
    """The value of a flag that may be repeated."""
    if key == "models":
        return _by_role(values)
    if all(isinstance(value, dict) for value in values):
        return {name: entry for value in values for name, entry in value.items()}
    if key in ("context", "configurable") and values[1:]:
        raise UsageError(f"Give --{key} values or one FILE:NAME, not both.")
    return values if values[1:] else values[0]


def number(text: str) -> float:
    try:
        return float(text.strip().removeprefix("$"))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number, such as 5 or 0.25") from None


def whole(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a whole number") from None


def share(text: str) -> float:
    return number(text[:-1]) / 100 if text.endswith("%") else number(text)


def amount(text: str, read: Callable[[str], float] = number) -> float:
    if not 0 <= (value := read(text)) < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a finite number, 0 or more")
    return value


def positive(text: str) -> int:
    if (value := whole(text)) < 1:
        raise ArgumentTypeError(f"{text!r} is not 1 or more")
    return value


def pairs(text: str) -> dict[str, str]:
    """`planner=a, solver=b`. A comma inside brackets is part of a label."""
    split = [[word.strip() for word in part.split("=", 1)] for part in re.split(r",(?![^(]*\))", text)]
    if not all(len(pair) == 2 and all(pair) for pair in split):
        raise ArgumentTypeError(f"{text!r} is not like planner=MODEL,solver=MODEL")
    return {pair[0]: pair[1] for pair in split}


def _name_or_table(text: str) -> Any:
    if not text.lstrip().startswith("{"):
        return text.strip()
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        raise ArgumentTypeError(f"""{text} is not a TOML table, such as '{{name = "NAME", option = 1}}'""") from None


def _answer(text: str) -> Any:
    return text == "true" if text in ("true", "false") else _name_or_table(text)


def _command(text: str) -> Any:
    return text if text.startswith("{here}") else _name_or_table(text)


def _option(text: str) -> Any:
    """`NAME=VALUE`, a table, or a reference. A value is text, unless TOML reads a number, truth, list or table."""
    name, equals, value = text.partition("=")
    if text.lstrip().startswith("{") or (not equals and ":" in text):
        return _name_or_table(text)
    if not equals or not name.strip():
        raise ArgumentTypeError(f"{text!r} is not like user_id=ada, '{{user_id = 7}}' or settings.py:context")
    with suppress(tomllib.TOMLDecodeError, RecursionError):
        read = tomllib.loads(f"value = {value}")["value"]
        if isinstance(read, (str, int, float, list, dict)) and "#" not in value:
            return {name.strip(): read}
    return {name.strip(): value}


def _models(text: str) -> tuple[str | None, list[Any]]:
    named = re.fullmatch(r"([^={(]*|\([^=()]*\)\s*)=(.*)", text, re.DOTALL)
    role, rest = (named[1].strip(), named[2]) if named else (None, text)
    models = [_name_or_table(rest)] if rest.lstrip().startswith("{") else [name.strip() for name in rest.split(",")]
    if role == "" or not all(models) or any("=" in model for model in models if isinstance(model, str)):
        raise ArgumentTypeError(f"{text!r} is not like openai:gpt-5.4-mini or planner=openai:gpt-5.4-mini")
    return role, models


def _by_role(given: list[tuple[str | None, list[Any]]]) -> Any:
    roles: dict[str | None, list[Any]] = {}
    for role, models in given:
        roles.setdefault(role and group_name(role), []).extend(models)
    if None in roles and len(roles) > 1:
        raise UsageError("Give every --model a role (ROLE=NAME), or none of them, to try each in every role.")
    return roles.get(None, roles)


def _role(text: str) -> dict[str, Any]:
    name, _, pattern = text.partition("=")
    if not name.strip() or not pattern.strip():
        raise ArgumentTypeError(f"{text!r} is not like 'planner=You are a planner'")
    return {name.strip(): _name_or_table(pattern) if re.match(r"\{\s*\w+\s*=", pattern) else pattern}


def _tool(text: str) -> dict[str, str]:
    name, _, mode = text.rpartition("=")
    return {name.strip() or OTHERS: mode.strip()}


def _price(text: str) -> dict[str, Any]:
    named = re.fullmatch(r"(.+?)=\s*(\{.*|[^=,]+,[^=,]+)", text)
    if named is None:
        raise ArgumentTypeError(f"{text!r} is not like my-model=0.15,0.60 (dollars per million tokens, in and out)")
    if named[2].startswith("{"):
        return {named[1].strip(): _name_or_table(named[2])}
    return {named[1].strip(): dict(zip(("input", "output"), map(number, named[2].split(",")), strict=True))}


def _contender(text: str) -> dict[str, Any]:
    name, _, what = (part.strip() for part in text.partition("="))
    if "=" not in text and name.lower().endswith((".yaml", ".yml")):
        return {PurePath(name).stem: name}
    if not name or not what:
        raise ArgumentTypeError(
            f"{text!r} is not like combo.yaml, cheap=planner=MODEL,solver=MODEL or tiers=app.py:cascade"
        )
    return {name: _name_or_table(what) if what.startswith("{") or "=" not in what else pairs(what)}


# By placeholder, how a flag's value is read. Any other is plain text.
_READERS: dict[str, Callable[[str], Any]] = {
    "N": whole,
    **dict.fromkeys(("X", "DOLLARS", "SECONDS", "DAYS"), number),
    **dict.fromkeys(("SCORE", "SHARE"), share),
    **dict.fromkeys(("NAME", "MODEL"), _name_or_table),
    "ANSWER": _answer,
    "COMMAND": _command,
    "NAME=VALUE": _option,
    "[ROLE=]NAME": _models,
    "NAME=PATTERN": _role,
    "[NAME=]MODE": _tool,
    "NAME=IN,OUT": _price,
    "[NAME=]COMBO": _contender,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: {self.prog} --help")


def parse(arguments: Sequence[str], stdout: TextIO) -> argparse.Namespace | None:
    """None once it has printed help or the version."""
    parser, commands = _build()
    if arguments and not arguments[0].startswith("-") and arguments[0] not in commands:
        name = arguments[0]
        raise UsageError(f"No command {name!r}.{did_you_mean(name, commands)} Commands: {', '.join(commands)}.")
    if "--version" in arguments[:1]:
        from importlib.metadata import version

        print(f"rolecast {version('rolecast')}", file=stdout, flush=True)
        return None
    try:
        with redirect_stdout(stdout):
            if not arguments or arguments[0] not in commands:
                parser.parse_args(arguments or ["--help"])
                parser.error("the command comes first")
            command = commands[arguments[0]]
            if takes := _TAKES.get(arguments[0]):
                add_setting_flags(command, takes)
            if arguments[0] in ("init", "check", "run", "resume"):
                _shorten_help(command, arguments)
            options, unknown = command.parse_known_intermixed_args(arguments[1:])
    except SystemExit:
        stdout.flush()
        return None
    if flag := next((word.partition("=")[0] for word in unknown if word.startswith("--")), None):
        near = did_you_mean(flag, re.findall(r"--[a-z-]+", command.format_help()))
        raise UsageError(f"{command.prog} has no flag {flag}.{near} See: {command.prog} --help")
    if unknown:
        command.error(f"{unknown[0]!r} is one argument too many. For several values, repeat the flag")
    options.arguments = list(arguments)
    return options


def _shorten_help(command: _Parser, arguments: Sequence[str]) -> None:
    """Unless all of it is asked for, the help has only the main flags and the command's own."""
    command.add_argument("--help-all", action="help", help="show every flag")
    if "--help-all" in arguments or not {"-h", "--help"} & {*arguments}:
        return
    by_flag, main = command._option_string_actions, _MAIN_FLAGS.split()
    rest = {"--json", "--traceback", "--config", "--allow-changes", "--help"}
    short = command.add_argument_group("main flags")._group_actions
    for group in command._action_groups[:-1]:
        own = (action for action in group._group_actions if not action.dest.startswith(_SETTING))
        group._group_actions[:] = [action for action in own if not {*main, *rest} & {*action.option_strings}]
    short += [by_flag[flag] for flag in main if flag in by_flag]


def again(options: Namespace, command: str, *added: str, without: Collection[str] = ()) -> str:
    """The command line as it was typed, for this or another command. The flags in `without` each take a value."""
    kept, typed = [], iter(options.arguments[1:])
    for word in typed:
        if word in without:
            next(typed, None)
        elif word.partition("=")[0] not in without:
            kept.append(word)
    return shlex.join(["rolecast", command, *kept, *added])


def _build() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(
        prog="rolecast",
        description="Find which LLM each role of an agent should use.",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, handler: str, about: str, usage: str = "", more: str = "") -> _Parser:
        added = commands.add_parser(
            name,
            help=about,
            description=f"{about[0].upper()}{about[1:]}. {more}",
            usage=" ".join(filter(None, ("%(prog)s", usage, "[flags]"))),
            allow_abbrev=False,
        )
        added.set_defaults(handler=handler)
        added.add_argument("--json", action="store_true", help="print the result as JSON")
        added.add_argument("--traceback", action="store_true", help="show where an error came from")
        if name not in ("init", "replay", "rollout"):
            added.add_argument("--config", metavar="FILE", help="a config file (default: the nearest)")
        if name not in ("init", "replay", "rollout", "run", "check"):
            added.add_argument("--store", metavar="FOLDER", help="where studies are kept (default: .rolecast)")
        if usage.startswith("[STUDY]"):
            added.add_argument("study", nargs="?", metavar="STUDY", help=_LATEST)
        if usage.startswith("COMBO_FILE"):
            added.add_argument("file", metavar="COMBO_FILE", help="as from: rolecast export")
        if usage.endswith("[FILE:NAME]"):
            added.add_argument("target", nargs="?", metavar="FILE:NAME", help=_TARGET)
        return added

    init = command("init", "init:init", "write rolecast.toml", "[FILE:NAME]")
    init.add_argument("--force", action="store_true", help="replace the settings that this folder has")

    about = "try the agent and each model, and show what a search could save and cost"
    check = command("check", "check:check", about, "[FILE:NAME]", _FROM_CONFIG)
    check.add_argument("--datapoints", type=positive, default=3, metavar="N", help="how many to run (default: 3)")
    check.add_argument("--check-budget", type=amount, metavar="DOLLARS", help="the most it may spend (default: 1)")

    run = command("run", "run:run", "search for each role's best model", "[FILE:NAME]", _FROM_CONFIG)

    more = "It keeps the study's settings. --model adds to its models, and other flags replace a setting."
    resume = command("resume", "run:resume", "continue a study", "[STUDY]", more)
    resume.add_argument("--add-budget", type=amount, metavar="DOLLARS", help="raise the budget by this much")
    resume.add_argument("--drop-model", action="append", metavar="NAME", help="leave a candidate out from now on")
    for search in (run, resume):
        search.add_argument("--report", metavar="FILE", help="also write the HTML report")
        search.add_argument("--export", metavar="FILE", help="also write a combo file, with the winner if it is proven")
        search.add_argument("--allow-changes", action="store_true", help="continue a study although its code changed")

    about = "compare pairs of outputs in a browser, to settle the verdict"
    review = command("review", "review:review", about, "[STUDY]", "It calls no model, and stops once that is settled.")
    review.add_argument("--limit", type=positive, default=100, metavar="N", help="the most pairs to ask (default: 100)")
    review.add_argument("--port", type=positive, default=0, metavar="N", help="on 127.0.0.1 (default: a free one)")

    about = "measure a combo file's combo afresh, against its evidence"
    more = f"It exits with 0 if the score holds, 6 if it is worse, and 7 if it can't tell. {_FROM_CONFIG}"
    verify = command("verify", "verify:verify", about, "COMBO_FILE [FILE:NAME]", more)
    about = "the drop in score to rule out (default: the file's max_loss)"
    verify.add_argument("--margin", type=lambda text: amount(text, share), metavar="SCORE", help=about)
    verify.add_argument("--as-written", action="store_true", help="apply nothing, as the agent was edited by hand")

    rollout = command("rollout", "store:rollout", "show or overrule a rollout on live traffic", "[LOG]")
    about = "the file that Feedback was given (default: feedback.sqlite)"
    rollout.add_argument("log", nargs="?", default="feedback.sqlite", metavar="LOG", help=about)
    overrule = rollout.add_mutually_exclusive_group()
    for flag, state, about in (
        ("--adopt", "adopted", "give the proposal all traffic, proven or not"),
        ("--withdraw", "withdrawn", "give it none"),
        ("--restart", "open", "begin afresh, at the first share"),
    ):
        overrule.add_argument(flag, dest="state", action="store_const", const=state, help=about)

    command("studies", "store:studies", "list the stored studies")
    command("show", "store:show", "print a study's result in full", "[STUDY]")
    report = command("report", "store:report", "write a study's HTML report", "[STUDY] [FILE]")
    export = command("export", "store:export", "write a study's proven winner or its figures", "[STUDY] [FILE]")
    for writer, default in ((report, "report.html in the store"), (export, "combo.yaml")):
        writer.add_argument("file", nargs="?", metavar="FILE", help=f"where to write (default: {default})")
        writer.add_argument("-o", "--output", metavar="FILE", help="the same as FILE")
    formats = ("rolecast", "litellm", "edits", "csv", "json", "recording")
    export.add_argument("--format", choices=formats, help="by default, a combo file unless FILE is .csv or .json")
    export.add_argument("--combo", help="proven or not: best, closest, bargain, a contender or ROLE=MODEL,...")

    cache = command("cache", "store:cache", "show or shrink the cache of calls", "[prune | clear]")
    cache.add_argument("action", nargs="?", choices=("prune", "clear"), help="forget some calls, or all of them")
    cache.add_argument("--older-than", type=amount, metavar="DAYS", help="prune calls past this age")
    cache.add_argument("--keep-mb", type=amount, metavar="MB", help="prune the oldest calls beyond this size")

    _add_replay_flags(command("replay", "run:replay", "run selectors over recorded trials, for free", "FILE"))
    return parser, dict(commands.choices)


def _add_replay_flags(parser: _Parser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a recording, as from: rolecast export --format recording")
    add("--selector", action="append", metavar="NAME", help="repeat it to compare several (default: auto)")
    add("--spend", action="append", type=share, metavar="SHARE", help="a cap, as a share of brute force; may repeat")
    add("--budget", type=number, metavar="DOLLARS", help="a cap in dollars")
    add("--max-trials", type=whole, metavar="N", help="a cap on trials")
    add("--prior", action="append", metavar="FILE", help="another recording, or a study, to start from; may repeat")
    add("--seeds", type=positive, default=100, metavar="N", help="searches to average (default: 100)")
    add("--concurrency", type=whole, default=20, metavar="N", help="trials in flight (default: 20)")
    add("--prices", metavar="FILE", help="a CSV file of the models' list prices")
    add("--weighted", action="store_true", help="weigh cost so that the dearest combo pays ten points")
