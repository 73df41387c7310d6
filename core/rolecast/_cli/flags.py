"""The flags that describe a search. Each yields the value that the config file would hold for the same setting."""

from __future__ import annotations

import re
import tomllib
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from rolecast._engine.domain.shared_roles import group_name
from rolecast._engine.domain.tools import OTHERS
from rolecast._util.errors import UsageError

_SETTING = "setting:"
_NONE = ("none", "off", "false", "inf")


def add_search_flags(parser: ArgumentParser, *, resuming: bool = False) -> None:
    flag = _group(parser, "the question")
    if resuming:
        flag("--target", "target", "FILE:NAME", "the agent, if it has moved")
    else:
        about = "a graph, factory, Agent or function, as app.py:graph, package.module:name or langgraph.json[:GRAPH]"
        parser.add_argument("target", nargs="?", metavar="FILE:NAME", help=about)
    flag("--command", "command", "COMMAND", "a program as the agent: 'my-agent {input}'", type=_command)
    flag("--context", "context", "NAME=VALUE", "a field of the agent's context; repeat it", **_each(_option))
    flag("--configurable", "configurable", "NAME=VALUE", "a value for a graph's config; repeat it", **_each(_option))
    flag("--dataset", "dataset", "FILE", "examples, as CSV, TSV, JSON, JSONL, Excel or Parquet")
    flag("--input", "input", "COLUMN", "its column or a '{a} {b}' template; repeat it for a dict", action="append")
    flag("--expected", "expected", "COLUMN", "the expected answer's column", action="append")
    flag("--no-labels", "expected", None, "score agreement with the agent as written", action="store_false")
    flag("--model", "models", "[ROLE=]NAME", _MODEL, **_each(_models))
    flag("--role", "roles", "NAME=PATTERN", "names the calls whose system prompt matches; repeat it", **_each(_role))
    flag("--score", "score", "NAME", _SCORERS, type=_name_or_table)
    flag("--judge", "judge", "MODEL", "score with this model as the judge", type=_name_or_table)
    flag("--rubric", "rubric", "TEXT", "what the judge looks for")
    flag(
        "--contender",
        "contenders",
        "[NAME=]COMBO",
        "also try a combo file, ROLE=MODEL,... or FILE:NAME",
        **_each(_contender),
    )
    flag("--baseline", "baseline", None, "measure the agent as written (default: yes)", action=BooleanOptionalAction)
    add_goal_flags(parser)

    flag = _group(parser, "conversations (each flag implies the first)")
    flag("--conversation", "conversation", None, "each input is a list of user turns", action="store_const", const={})
    flag("--user", "conversation.user", "MODEL", "plays a user whose goal is the input", type=_name_or_table)
    flag("--max-turns", "conversation.max_turns", "N", "the most that this user says (default: 10)", type=whole)
    flag("--on-interrupt", "conversation.on_interrupt", "ANSWER", "for whenever the agent stops to ask", type=_answer)

    flag = _group(parser, "the search")
    flag("--selector", "selector", "NAME", "what picks the next trial (default: auto)", type=_name_or_table)
    flag("--prior", "prior", "STUDY", "an earlier study or a recording to start from; repeat it", action="append")
    flag("--no-prior", "prior", None, "start from nothing", action="store_const", const=[])
    flag("--seed", "seed", "N", "shuffles the datapoints", type=whole)
    flag("--repeats", "repeats", "N", "trials of each combo on each datapoint (default: 1)", type=whole)
    flag("--holdout", "holdout", "SHARE", "datapoints kept back to measure the winner, such as 0.2", type=share)

    flag = _group(parser, "money and limits ('none' lifts one)")
    flag("--budget", "budget", "DOLLARS", "the most that may be spent in all (default: 5)", type=_or_none(number))
    flag("--price", "prices", "NAME=IN,OUT", "a model's dollars per million tokens", **_each(_price))
    flag("--max-trials", "limits.trials", "N", "stop at this many trials", type=_or_none(whole))
    flag("--trial-seconds", "limits.seconds", "S", "fail a trial past this time (default: 600)", type=_or_none(number))
    flag("--trial-calls", "limits.calls", "N", "fail a trial past this many calls", type=_or_none(whole))
    flag("--trial-dollars", "limits.dollars", "DOLLARS", "fail a trial past this cost", type=_or_none(number))

    flag = _group(parser, "running and keeping")
    flag("--concurrency", "concurrency", "N", "trials in flight (default: 20)", type=whole)
    flag("--executor", "executor", "NAME", "what runs the trials (default: this process)", type=_name_or_table)
    flag("--progress", "progress", None, "show progress on standard error", action=BooleanOptionalAction)
    flag("--cache", "cache", None, "reuse stored calls (default: yes)", action=BooleanOptionalAction)
    flag("--cache-days", "cache_days", "N", "how long stored calls are reused (default: 7)", type=_or_none(number))
    flag("--excerpts", "excerpts", None, "keep each call's text in brief (default: yes)", action=BooleanOptionalAction)
    flag("--tool", "tools", "[NAME=]MODE", _TOOL, **_each(_tool))
    flag("--volatile", "volatile", "PATTERN", "text that cache keys leave out; repeat it", action="append")
    if not resuming:
        flag("--study", "study", "NAME", "the study to start or continue (default: a new one)")
        flag("--store", "store", "FOLDER", "where studies are kept (default: .rolecast)")
        flag("--no-store", "store", None, "keep nothing", action="store_false")


def add_goal_flags(parser: ArgumentParser) -> None:
    flag = _group(parser, "the goal (costs and latencies are per datapoint)")
    flag("--max-loss", "goal.max_loss", "SCORE", "take the cheapest combo this near the baseline", type=share)
    flag("--tolerance", "goal.tolerance", "SCORE", "take the cheapest combo this near the best", type=share)
    flag("--cost-weight", "goal.cost_weight", "X", "the score that a dollar is worth", type=number)
    flag("--latency-weight", "goal.latency_weight", "X", "the score that a second is worth", type=number)
    flag("--min-score", "goal.min_score", "SCORE", "the least that the winner may score", type=_or_none(share))
    flag("--max-cost", "goal.max_cost", "DOLLARS", "the most that it may cost", type=_or_none(number))
    flag("--max-latency", "goal.max_latency", "S", "the longest that it may take", type=_or_none(number))
    flag("--failure-score", "goal.failure_score", "SCORE", "a failed trial's score (default: 0)", type=number)


def given_settings(options: Namespace) -> dict[str, Any]:
    """The flags that were given, as a config file's table."""
    table: dict[str, Any] = {"target": options.target} if getattr(options, "target", None) else {}
    for name, value in vars(options).items():
        if name.startswith(_SETTING):
            key, _, field = name.removeprefix(_SETTING).partition(".")
            table[key] = {**table.get(key, {}), field: value} if field else table.get(key, value)
    for key in table.keys() & {"input", "expected"}:
        table[key] = table[key][0] if table[key] and len(table[key]) == 1 else table[key]
    for key in table.keys() & {"prices", "contenders", "roles", "tools"}:
        table[key] = dict(table[key])
    for key in table.keys() & {"context", "configurable"}:
        table[key] = _merged(key, table[key])
    if "models" in table:
        table["models"] = _by_role(table["models"])
    if "target" in table and "command" in table:
        raise UsageError(
            f"Give a target ({table['target']}) or --command, not both. "
            "A command goes in quotes: --command 'my-agent {input}'"
        )
    if "rubric" in table and "judge" not in table:
        raise UsageError("--rubric goes with --judge MODEL.")
    if "judge" in table:
        if table.get("score", "judge") != "judge":
            raise UsageError("Give --score or --judge, not both.")
        rubric = {"rubric": table.pop("rubric")} if "rubric" in table else {}
        table["score"] = {"name": "judge", "model": table.pop("judge"), **rubric}
    return table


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


def pairs(text: str) -> dict[str, str]:
    """`planner=a, solver=b`. A comma inside brackets is part of a label."""
    split = [[word.strip() for word in part.split("=", 1)] for part in re.split(r",(?![^(]*\))", text)]
    if not all(len(pair) == 2 and all(pair) for pair in split):
        raise ArgumentTypeError(f"{text!r} is not like planner=MODEL,solver=MODEL")
    return {pair[0]: pair[1] for pair in split}


_MODEL = "a candidate or 'as written', for every role, for one, or shared by '(ROLE,ROLE)'; repeat it"
_TOOL = "skip, replay, live or a stand-in's FILE:NAME, for every tool or for one; repeat it"
_SCORERS = "exact, contains, token_f1, numeric, multiple_choice, json_fields, tool_calls, or your own as FILE:NAME"


def _group(parser: ArgumentParser, title: str) -> Callable[..., None]:
    group = parser.add_argument_group(title)

    def flag(name: str, setting: str, metavar: str | None, about: str, **how: Any) -> None:
        if name not in (parser.get_default("only_flags") or [name]):
            return
        how |= {"metavar": metavar} if metavar else {}
        group.add_argument(name, dest=_SETTING + setting, default=SUPPRESS, help=about, **how)

    return flag


def _each(read: Callable[[str], Any]) -> dict[str, Any]:
    return {"action": "append", "type": read}


def _or_none(read: Callable[[str], Any]) -> Callable[[str], Any]:
    return lambda text: False if text.lower() in _NONE else read(text)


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


def _merged(key: str, options: list[Any]) -> Any:
    if all(isinstance(option, dict) for option in options):
        return {name: value for option in options for name, value in option.items()}
    if options[1:]:
        raise UsageError(f"Give --{key} values or one FILE:NAME, not both.")
    return options[0]


def _models(text: str) -> tuple[str | None, list[Any]]:
    named = re.fullmatch(r"([^={(]*|\([^=()]*\)\s*)=(.*)", text, re.DOTALL)
    role, rest = (named[1].strip(), named[2]) if named else (None, text)
    models = [_name_or_table(rest)] if rest.lstrip().startswith("{") else [name.strip() for name in rest.split(",")]
    if role == "" or not all(models) or any("=" in model for model in models if isinstance(model, str)):
        raise ArgumentTypeError(f"{text!r} is not like openai:gpt-5-mini or planner=openai:gpt-5-mini")
    return role, models


def _by_role(given: list[tuple[str | None, list[Any]]]) -> Any:
    roles: dict[str | None, list[Any]] = {}
    for role, models in given:
        roles.setdefault(role and group_name(role), []).extend(models)
    if None in roles and len(roles) > 1:
        raise UsageError("Give every --model a role (ROLE=NAME), or none of them, to try each in every role.")
    return roles.get(None, roles)


def _role(text: str) -> tuple[str, Any]:
    name, _, pattern = text.partition("=")
    if not name.strip() or not pattern.strip():
        raise ArgumentTypeError(f"{text!r} is not like 'planner=You are a planner'")
    return name.strip(), _name_or_table(pattern) if re.match(r"\{\s*\w+\s*=", pattern) else pattern


def _tool(text: str) -> tuple[str, str]:
    name, _, mode = text.rpartition("=")
    return name.strip() or OTHERS, mode.strip()


def _price(text: str) -> tuple[str, Any]:
    named = re.fullmatch(r"(.+?)=\s*(\{.*|[^=,]+,[^=,]+)", text)
    if named is None:
        raise ArgumentTypeError(f"{text!r} is not like my-model=0.15,0.60 (dollars per million tokens, in and out)")
    if named[2].startswith("{"):
        return named[1].strip(), _name_or_table(named[2])
    return named[1].strip(), dict(zip(("input", "output"), map(number, named[2].split(",")), strict=True))


def _contender(text: str) -> tuple[str, Any]:
    name, _, what = (part.strip() for part in text.partition("="))
    if "=" not in text and name.lower().endswith((".yaml", ".yml")):
        return PurePath(name).stem, name
    if not name or not what:
        raise ArgumentTypeError(
            f"{text!r} is not like combo.yaml, cheap=planner=MODEL,solver=MODEL or tiers=app.py:cascade"
        )
    return name, _name_or_table(what) if what.startswith("{") or "=" not in what else pairs(what)
