"""Settings from `rolecast.toml`, or from `[tool.rolecast]` in `pyproject.toml`."""

from __future__ import annotations

import dataclasses
import inspect
import math
import os
import tomllib
from collections.abc import Callable, Collection, Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    WrapValidator,
)

from rolecast._engine.calls.volatile import Volatile
from rolecast._engine.domain.goal import Goal
from rolecast._engine.domain.limits import Limits
from rolecast._engine.domain.model_data import model_from_data, price_from_data
from rolecast._engine.domain.models import AS_WRITTEN, Model
from rolecast._engine.domain.role_patterns import RolePatterns
from rolecast._engine.domain.tools import OTHERS, WORDS, ToolModes
from rolecast._inputs.conversations.conversation import Conversation
from rolecast._inputs.datasets.dataset import Dataset
from rolecast._inputs.datasets.files import read_text
from rolecast._inputs.recordings import names_a_recording
from rolecast._inputs.scoring.scorer import find_scorer
from rolecast._serving.escalation.data import TO, candidate_from_data
from rolecast._util.checks import check_version, shown
from rolecast._util.entry_points import load_plugin
from rolecast._util.errors import UsageError, located
from rolecast._util.importing import import_object
from rolecast._util.langgraph_json import split_reference
from rolecast._util.object_settings import SECRET_SETTING
from rolecast._util.plain_data import as_list, nests_deeper
from rolecast._util.user_code import walk
from rolecast._util.validation import check_keys, expecting, validate

VERSION = 1
COMBO_FILE = (".yaml", ".yml")
AGENT_OPTIONS = ("context", "configurable")
"""The settings that go to the agent's framework."""
EXAMPLES = {
    "target": '"app.py:graph"',
    "dataset": '"evals.csv"',
    "models": '["openai:gpt-5-mini", "anthropic:claude-haiku-4-5"]',
    "score": '"exact"  # or contains, token_f1, numeric, multiple_choice, json_fields, "scoring.py:score"',
    "budget": "5.00",
}
_MISPLACED = {
    field.name: f" It belongs under [{kind.__name__.lower()}]."
    for kind in (Goal, Limits)
    for field in dataclasses.fields(kind)
}
_MAX_DEPTH = 100


def load_config(start: str | os.PathLike[str] | None = None, *, skip: Collection[str] = ()) -> dict[str, Any]:
    """The settings of the nearest config file as Python objects, less those in `skip`. `start` may also be the file.

    `dataset` is a path, or a `Dataset` where the file names its columns and `skip` has neither `input` nor `expected`.
    """
    if (found := read_config(start)) is None:
        return {}
    path, table = found
    settings = {key: read_setting(key, value, path.parent, path) for key, value in table.items() if key not in skip}
    columns = {key: settings[key] for key in ("input", "expected") if key in settings}
    if columns and "dataset" in settings and "input" not in skip and "expected" not in skip:
        settings["dataset"] = Dataset.load(settings["dataset"], **columns)
    return settings


def load_settings(keys: Collection[str]) -> dict[str, Any]:
    """Those of `keys` that the nearest config file has."""
    if not keys or (found := read_config()) is None:
        return {}
    path, table = found
    return {key: read_setting(key, table[key], path.parent, path) for key in keys if key in table}


def read_config(start: str | os.PathLike[str] | None = None) -> tuple[Path, dict[str, Any]] | None:
    """The nearest file with settings, and those settings as written. Only its version and their names are checked."""
    if (found := find_config(start)) is not None:
        path, table = found
        version = table.pop("version", VERSION)
        check_version(path, version, VERSION)
        with located(path):
            if version != VERSION or isinstance(version, bool):
                raise UsageError(f"There is no version {shown(version)}. Write `version = {VERSION}`.")
            check_keys(table, _SETTINGS, _MISPLACED.get)
    return found


def read_setting(key: str, value: Any, folder: Path, file: Path | None = None) -> Any:
    """One setting as a Python object. Its paths and references are relative to `folder`, and errors name `file`."""
    try:
        return validate(_SETTINGS[key], value, key, context=folder)
    except UsageError as error:
        if file is None:
            raise
        place = file if str(error).startswith((f"{key} ", f"{key}.")) else f"{file}, {key}"
        raise UsageError(f"{place}: {error}") from error.__cause__


def find_config(start: str | os.PathLike[str] | None = None) -> tuple[Path, dict[str, Any]] | None:
    """The nearest file with settings, and its table."""
    place = Path(start or ".").resolve()
    if not place.is_dir():
        return place, _read(place) or {}
    for folder in (place, *place.parents):
        for path in (folder / "rolecast.toml", folder / "pyproject.toml"):
            if path.is_file() and (table := _read(path)) is not None:
                return path, table
    return None


def missing_settings(names: Iterable[str]) -> UsageError:
    names = list(names)
    found = find_config()
    if found is None:
        where = "put this in a new rolecast.toml"
    elif found[0].name == "pyproject.toml":
        where = f"add this right under [tool.rolecast] in {found[0]}"
    else:
        where = f"add this at the top of {found[0]}"
    lines = "\n".join(f"    {name} = {EXAMPLES.get(name, '…')}" for name in names)
    return UsageError(f"Missing: {', '.join(names)}. Pass {'them' if names[1:] else 'it'}, or {where}:\n\n{lines}")


def _read(path: Path) -> dict[str, Any] | None:
    text = read_text(path)
    is_shared = path.name == "pyproject.toml"
    if is_shared and "rolecast" not in text:
        return None
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and a path with backslashes 'single' ones."
        ) from None
    if nests_deeper(document, _MAX_DEPTH):
        raise UsageError(f"{path} is nested too deeply. The limit is {_MAX_DEPTH} levels.")
    tools = document.get("tool")
    table = tools.get("rolecast") if isinstance(tools, dict) else None
    if is_shared or (table is not None and len(document) == 1):
        return None if table is None else validate(_Table, table, "tool.rolecast")
    return document


def _then(convert: Callable[[Any, Path], Any]) -> AfterValidator:
    """Turns a checked value into its object, given the folder that paths are relative to."""
    return AfterValidator(lambda value, info: convert(value, info.context))


def _check_options(key: str, table: dict[str, Any], known: list[str]) -> None:
    check_keys(table, known, lambda name: f" Move it above [{key}]." if name in _SETTINGS else None)


def _false_as_none(table: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null, so false lifts a limit or removes a variable."""
    return {name: None if item is False else item for name, item in table.items()}


def _target(reference: str, folder: Path) -> str:
    """Left as a reference, since only the command line imports it. A file beside the config gets its full path."""
    if split_reference(reference):
        return str(folder / os.path.expanduser(reference))
    where, colon, name = reference.rpartition(":")
    module = folder.joinpath(*where.split("."))
    files = [folder / where] if where.endswith(".py") else [Path(f"{module}.py"), module / "__init__.py"]
    file = next((file for file in files if where.endswith(".py") or file.is_file()), None) if colon else None
    return f"{file}:{name}" if file else reference


def _agent_option(value: str | dict[str, Any], folder: Path) -> Any:
    """A table, or a reference that is followed once the agent is loaded."""
    if isinstance(value, str):
        return _target(value, folder)
    for table in walk([value], lambda each: each.values() if isinstance(each, dict) else ()):
        for name, item in table.items() if isinstance(table, dict) else ():
            if SECRET_SETTING.search(name) and isinstance(item, (str, dict)):
                raise UsageError(
                    f"{name} looks like a secret, and a study keeps its settings. "
                    "Build the values in code that reads the environment, and name that, as in 'settings.py:context'."
                )
    return value


def _command(value: Any, folder: Path) -> Any:
    """The program alone, or a table of it (`run`) and its options."""
    options = dict(value) if isinstance(value, dict) else {"run": value}
    name = "command.run" if isinstance(value, dict) else "command"
    validate(Annotated[StrictStr | list[Any], expecting("text or a list")], options.get("run"), name)
    build = load_plugin("agent", "command")
    _check_options("command", options, list(inspect.signature(build).parameters))
    if "env" in options:
        options["env"] = _false_as_none(validate(_Table, options["env"], "env"))
    return build(**{**options, "cwd": validate(_Path, options.get("cwd", "."), "cwd", context=folder)})


def _models(value: Any, folder: Path) -> Any:
    if not isinstance(value, dict):
        return [_candidate(model, folder) for model in as_list(value)]
    for role, given in value.items():
        if role in _SETTINGS and not isinstance(given, (list, dict)) and not _names_a_model(given):
            raise UsageError(f"{role} is read as a role, because it comes after [models]. Move it above that line.")
    return {role: _models(as_list(given), folder) for role, given in value.items()}


def _candidate(value: Any, folder: Path) -> Model:
    return candidate_from_data(value, find=lambda reference: import_object(reference, folder))


def _names_a_model(value: object) -> bool:
    return ":" in str(value) or TO in str(value) or value == AS_WRITTEN.name


def _contender(value: Any, folder: Path) -> Any:
    """A table of role to model, a combo file, or `module:name` of an object such as a cascade."""
    if isinstance(value, str):
        return folder / Path(value).expanduser() if value.lower().endswith(COMBO_FILE) else import_object(value, folder)
    return {role: _candidate(model, folder) for role, model in value.items()}


def _conversation(value: bool | dict[str, Any], folder: Path) -> Conversation | bool:
    """A text like `user.py:reply` names a function."""
    if isinstance(value, bool):
        return value
    _check_options("conversation", value, [field.name for field in dataclasses.fields(Conversation)])
    functions = {name: item for name, item in value.items() if isinstance(item, str) and ".py:" in item}
    options = value | {name: import_object(reference, folder) for name, reference in functions.items()}
    if "user" in options and "user" not in functions:
        options["user"] = model_from_data(options["user"])
    return Conversation(**options)


def _priors(names: str | list[str], folder: Path) -> list[str | Path]:
    return [folder / Path(name).expanduser() if names_a_recording(name) else name for name in as_list(names)]


def _tools(value: str | dict[str, Any], folder: Path) -> ToolModes:
    """A stand-in is named as `module:name`."""
    table = {OTHERS: value} if isinstance(value, str) else dict(value)
    for name, mode in table.items():
        if isinstance(mode, str) and ":" in mode:
            table[name] = import_object(mode, folder)
        elif name in _SETTINGS and mode not in WORDS:
            raise _misplaced(name, "tool")
    return ToolModes.given(table)


def _roles(table: dict[str, Any]) -> RolePatterns:
    for name, pattern in table.items():
        if name in _SETTINGS and not isinstance(pattern, (str, dict)):
            raise _misplaced(name, "role")
    return RolePatterns.given(table)


def _misplaced(name: str, kind: str) -> UsageError:
    return UsageError(f"{name} is read as a {kind}, because it comes after [{kind}s]. Move it above that line.")


def _plugin(kind: str, value: Any, folder: Path) -> Any:
    """A name, `module:name` of an instance, or a table of either with options for its class."""
    options = dict(value) if isinstance(value, dict) else {"name": value}
    name = validate(_Text, options.pop("name", None), f"The name of the {kind}")
    if ":" not in name and not options:
        return name
    found = import_object(name, folder) if ":" in name else load_plugin(kind, name)
    try:
        return found(**options) if options or isinstance(found, type) else found
    except TypeError as error:
        raise UsageError(f"{name} can't be built with these options: {error}.") from None


def _build(kind: type[Goal | Limits], table: dict[str, Any]) -> Goal | Limits:
    """The class checks the values."""
    _check_options(kind.__name__.lower(), table, [field.name for field in dataclasses.fields(kind)])
    return kind(**_false_as_none(table))


_Table = dict[Any, Any]
_Text = Annotated[StrictStr, expecting("text in quotes")]
_Path = Annotated[_Text, _then(lambda text, folder: folder / Path(text).expanduser())]
_Count = Annotated[StrictInt, Field(ge=1), expecting("a whole number, 1 or more")]
_Amount = Annotated[StrictFloat, Field(ge=0, allow_inf_nan=False), expecting("a finite number, 0 or more")]
_Limit = Annotated[
    StrictFloat,
    Field(ge=0),
    expecting("a number, 0 or more, or inf for no limit"),
    BeforeValidator(lambda value: math.inf if value is False else value),
]
_Columns = Annotated[StrictStr | list[StrictStr], expecting("a column's name or a list of names")]
_Models = Annotated[StrictStr | list[Any] | _Table, expecting("a list of models, or a table of them by role")]
_Priors = Annotated[StrictStr | list[StrictStr], expecting("a list of studies' names or recordings' paths")]
_AgentOption = Annotated[
    StrictStr | dict[str, JsonValue],
    expecting("a table, with any dates in quotes, or 'module:name'"),
    _then(_agent_option),
]
_Contender = Annotated[
    StrictStr | _Table, expecting("a table of role to model, a file, or 'module:name'"), _then(_contender)
]

# Each setting's type, which checks what was written and makes its object.
_SETTINGS: dict[str, Any] = {
    "target": Annotated[_Text, _then(_target)],
    "command": Annotated[Any, _then(_command)],
    "context": _AgentOption,
    "configurable": _AgentOption,
    "dataset": _Path,
    "input": _Columns,
    "expected": Annotated[_Columns, WrapValidator(lambda value, check: value if value is False else check(value))],
    "models": Annotated[_Models, _then(_models)],
    "roles": Annotated[_Table, AfterValidator(_roles)],
    "score": Annotated[Any, _then(find_scorer)],
    "goal": Annotated[_Table, AfterValidator(lambda table: _build(Goal, table))],
    "conversation": Annotated[StrictBool | _Table, expecting("true or a table"), _then(_conversation)],
    "baseline": StrictBool,
    "contenders": dict[Any, _Contender],
    "selector": Annotated[Any, _then(partial(_plugin, "selector"))],
    "prior": Annotated[_Priors, _then(_priors)],
    "seed": Annotated[StrictInt, Field(ge=0), expecting("a whole number, 0 or more")],
    "repeats": _Count,
    "holdout": _Amount,
    "budget": _Limit,
    "limits": Annotated[_Table, AfterValidator(lambda table: _build(Limits, table))],
    "prices": dict[Any, Annotated[Any, AfterValidator(price_from_data)]],
    "concurrency": _Count,
    "executor": Annotated[Any, _then(partial(_plugin, "executor"))],
    "progress": StrictBool,
    "study": _Text,
    "store": Annotated[_Path, WrapValidator(lambda value, check: None if value is False else check(value))],
    "cache": StrictBool,
    "cache_days": _Limit,
    "excerpts": StrictBool,
    "tools": Annotated[
        StrictStr | _Table, expecting('"skip", "replay", "live" or a table of them by tool'), _then(_tools)
    ],
    "volatile": Annotated[StrictStr | list[StrictStr], expecting("a list of patterns"), AfterValidator(Volatile.given)],
}
