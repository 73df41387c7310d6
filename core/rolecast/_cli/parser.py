"""The commands and their arguments."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import NoReturn, TextIO

from rolecast._cli.flags import add_setting_flags, amount, number, positive, share, whole
from rolecast._util.errors import UsageError, did_you_mean

_EXAMPLE = """\
example:
  rolecast check app.py:graph --dataset evals.csv --score exact
  rolecast run app.py:graph --dataset evals.csv --score exact --max-loss 0.02 --budget 5
  rolecast report
"""
_LATEST = "a study's name (default: the latest)"
_TARGET = "a graph, factory, Agent or function, as app.py:graph, package.module:name or langgraph.json[:GRAPH]"
_FROM_CONFIG = "What you leave out comes from rolecast.toml, or [tool.rolecast] in pyproject.toml."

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
            options, unknown = command.parse_known_intermixed_args(arguments[1:])
    except SystemExit:
        stdout.flush()
        return None
    if flag := next((word.partition("=")[0] for word in unknown if word.startswith("--")), None):
        near = did_you_mean(flag, re.findall(r"--[a-z-]+", command.format_help()))
        raise UsageError(f"{command.prog} has no flag {flag}.{near} See: {command.prog} --help")
    if unknown:
        command.error(f"{unknown[0]!r} is one argument too many. For several values, repeat the flag")
    return options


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
        if name not in ("init", "replay"):
            added.add_argument("--config", metavar="FILE", help="a config file (default: the nearest)")
        if name not in ("init", "replay", "run", "check"):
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
    _add_outcome_flags(run)

    more = "It keeps the study's settings. --model adds to its models, and other flags replace a setting."
    resume = command("resume", "run:resume", "continue a study", "[STUDY]", more)
    resume.add_argument("--add-budget", type=amount, metavar="DOLLARS", help="raise the budget by this much")
    resume.add_argument("--drop-model", action="append", metavar="NAME", help="leave a candidate out from now on")
    _add_outcome_flags(resume)

    about = "measure a combo file's combo afresh, against its evidence"
    more = f"It exits with 0 if the score holds, 6 if it is worse, and 7 if it can't tell. {_FROM_CONFIG}"
    verify = command("verify", "verify:verify", about, "COMBO_FILE [FILE:NAME]", more)
    about = "the drop in score to rule out (default: the file's max_loss)"
    verify.add_argument("--margin", type=lambda text: amount(text, share), metavar="SCORE", help=about)

    command("studies", "store:studies", "list the stored studies")
    command("show", "store:show", "print a study's result", "[STUDY]")
    report = command("report", "store:report", "write a study's HTML report", "[STUDY] [FILE]")
    _add_file(report, "report.html in the store")
    export = command("export", "store:export", "write a study's proven winner or its figures", "[STUDY] [FILE]")
    _add_file(export, "combo.yaml")
    formats = ("rolecast", "litellm", "csv", "json", "recording")
    export.add_argument("--format", choices=formats, help="by default, a combo file unless FILE is .csv or .json")
    export.add_argument("--combo", help="proven or not: best, closest, bargain, a contender or ROLE=MODEL,...")

    cache = command("cache", "store:cache", "show or shrink the cache of calls", "[prune | clear]")
    cache.add_argument("action", nargs="?", choices=("prune", "clear"), help="forget some calls, or all of them")
    cache.add_argument("--older-than", type=amount, metavar="DAYS", help="prune calls past this age")
    cache.add_argument("--keep-mb", type=amount, metavar="MB", help="prune the oldest calls beyond this size")

    _add_replay_flags(command("replay", "replay:replay", "run selectors over recorded trials, for free", "FILE"))
    return parser, dict(commands.choices)


def _add_outcome_flags(parser: _Parser) -> None:
    parser.add_argument("--report", metavar="FILE", help="also write the HTML report")
    parser.add_argument("--export", metavar="FILE", help="also write a combo file, with the winner if it is proven")
    parser.add_argument("--allow-changes", action="store_true", help="continue a study although its code changed")


def _add_file(parser: _Parser, default: str) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help=f"where to write (default: {default})")
    parser.add_argument("-o", "--output", metavar="FILE", help="the same as FILE")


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
