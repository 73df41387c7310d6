"""Describes the user's code in lines of text, so that a study can tell when it has changed.

The lines cover the compiled code of the user's functions, of the functions and classes of theirs that those name, and
the settings that they name. Comments, layout and installed packages don't count.
"""

from __future__ import annotations

import dis
import functools
import json
import re
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from rolecast._util.object_settings import SECRET_SETTING, settings_of
from rolecast._util.user_code import DEFAULT, IN_A_LIBRARY, PartsOf, code_in, held_by, is_users_code, walk

_PROMPT = re.compile(r"prompt|template|instruction|rubric|temperature|(^|_)(system|model(_name)?$)", re.IGNORECASE)
_OF_THIS_RUN = re.compile(
    r"((^|_)(port|pid|start|started|now|budget|concurrency)|_key|(run|session|thread|trace)_?id)$", re.IGNORECASE
)
_URL_OR_FULL_PATH = re.compile(r"""(\b\w{1,20}://|(?<=["'])(/|[A-Z]:[/\\]))[^\s"]*""")
_ASSIGNMENTS = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
_MOST_REMEMBERED = 1000
_first_seen: dict[int, tuple[object, str]] = {}


def describe_code(
    sources: Iterable[object], parts_of: PartsOf = lambda value: (), *, every_value: bool = False
) -> Iterator[str]:
    """A text among the sources, or among the parts of a framework's object, stands for itself.

    `every_value` counts all that the code names and doesn't assign to. That suits a scorer. An agent names too much
    that differs from run to run, so of its values only those count that look like settings.
    """
    sources = list(sources)
    for source in sources:
        if isinstance(source, str):
            yield source
        elif not is_users_code(source):
            yield getattr(source, "__qualname__", type(source).__qualname__)

    def leads_to(holder: object) -> list[object]:
        return [*parts_of(holder), *(value for _, value in _set_up_with(holder, parts_of))]

    reached = list(walk(sources, leads_to))
    functions = [value for value in reached if type(value) is FunctionType and is_users_code(value)]
    state = {name for function in functions for name in _assigned_by(function)}
    for function in functions:
        yield from _compiled(function)
    partials = [value for value in reached if type(value) is functools.partial and _is_users_partial(value, sources)]
    # All that a partial binds is a setting, also the attributes of an object.
    bound = {id(value) for partial in partials for value in (partial, *partial.args, *partial.keywords.values())}
    bound -= set(map(id, functions))
    for holder in reached:
        yield from (part for part in parts_of(holder) if type(part) is str)
        if not (is_users_code(holder) or id(holder) in bound):
            continue
        for name, value in _set_up_with(holder, parts_of):
            if not name or _is_code(value) or _OF_THIS_RUN.search(name) or SECRET_SETTING.search(name):
                continue
            if type(holder) is functools.partial or (name not in state and (every_value or id(holder) in bound)):
                yield f"{name}={_as_first_seen(value)}"
            elif name not in state and _looks_like_a_setting(name, value):
                yield f"{name}={_text(value)}"


def _set_up_with(holder: Any, parts_of: PartsOf) -> Iterator[tuple[str, object]]:
    """What it holds, less what may pile up as it runs: a collection's data, and attributes that it wasn't given."""
    kind = type(holder)
    for name, value in held_by(holder):
        if name == IN_A_LIBRARY:  # Some appear only once they have been used.
            continue
        if issubclass(kind, (list, tuple, dict)):
            is_set_up = False
        elif issubclass(kind, type):
            is_set_up = not name.startswith("_") or name.isupper()
        elif kind is not FunctionType and is_users_code(holder):
            is_set_up = name.lstrip("_") in _parameters(kind)
        else:
            is_set_up = True
        if is_set_up or callable(value) or any(True for _ in parts_of(value)):
            yield name, value


def _parameters(kind: type) -> Iterable[str]:
    constructor = getattr(kind.__init__, "__code__", None)  # type: ignore[misc]
    return (*getattr(constructor, "co_varnames", ()), *getattr(kind, "model_fields", ()))


def _is_users_partial(partial: Any, sources: list[object]) -> bool:
    """A framework binds its own functions to ids and state."""
    function = getattr(partial.func, "__func__", partial.func)
    return type(function) is not FunctionType or is_users_code(function) or id(partial) in map(id, sources)


def _is_code(value: object) -> bool:
    """The walk goes on into it. A record of the user's, such as an enum's member, is a value as well."""
    kind = type(value)
    if issubclass(kind, (tuple, list, dict, str, int)) or hasattr(kind, "__members__") or not kind.__dictoffset__:
        return False
    return kind in (FunctionType, ModuleType, functools.partial) or is_users_code(value)


def _looks_like_a_setting(name: str, value: object) -> bool:
    kind = type(value)
    if _PROMPT.search(name):
        return name.isupper() or kind is not list  # `prompts` may be a log.
    if kind is str:
        return " " in str(value)  # URLs, ids and keys have no spaces.
    return kind in (int, float, bool, re.Pattern) and (name.isupper() or name == DEFAULT)


def _compiled(function: FunctionType) -> Iterator[str]:
    for code in code_in(function.__code__):
        yield code.co_code.hex() + " ".join(code.co_names)
        for constant in code.co_consts:
            if not isinstance(constant, CodeType) and constant != function.__doc__:
                yield repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)


def _assigned_by(function: FunctionType) -> Iterator[str]:
    """Names such as a count of calls, which are state. A constructor's assignments are the set-up itself."""
    if function.__name__ not in ("__init__", "__post_init__"):
        for code in code_in(function.__code__):
            for step in dis.get_instructions(code):
                if step.opname in _ASSIGNMENTS and step.argval not in function.__code__.co_cellvars:
                    yield step.argval


def _text(value: object) -> str:
    data = settings_of(value, libraries=False)
    text = json.dumps(data, sort_keys=True, ensure_ascii=False).replace("\\n", " \\n ")  # A line may start with a date.
    return _URL_OR_FULL_PATH.sub("", text)


def _as_first_seen(value: object) -> str:
    """A list, dict or set counts as this process first saw it, since it may be a log or a cache that fills up."""
    if not isinstance(value, (list, dict, set)):
        return _text(value)
    if id(value) not in _first_seen:
        if len(_first_seen) >= _MOST_REMEMBERED:
            del _first_seen[next(iter(_first_seen))]
        _first_seen[id(value)] = (value, _text(value))  # Holding the value keeps its id taken.
    return _first_seen[id(value)][1]
