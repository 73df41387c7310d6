"""Reads the settings' flags. Each yields the value that the config file would hold for the same setting."""

from __future__ import annotations

import math
import re
import tomllib
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from rolecast._engine.domain.shared_roles import group_name
from rolecast._engine.domain.tools import OTHERS
from rolecast._util.errors import UsageError

if TYPE_CHECKING:
    from rolecast._api.keywords import Flag, Setting

_SETTING = "setting:"
_NONE = ("none", "off", "false", "inf")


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
        raise ArgumentTypeError(f"{text!r} is not like openai:gpt-5-mini or planner=openai:gpt-5-mini")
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
