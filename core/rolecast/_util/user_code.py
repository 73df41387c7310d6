"""Finds and describes the user's code without running it, so that a study can tell when it has changed.

The lines cover the compiled code of the user's functions, of the functions and classes of theirs that those name, and
the settings that they name. Comments, layout and installed packages don't count.
"""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import dis
import enum
import functools
import hashlib
import json
import pathlib
import re
import sys
import sysconfig
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from itertools import chain, repeat
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeAlias, cast

_ROLECAST = str(Path(__file__).parents[1])
_PLUGINS = str(Path(_ROLECAST).parent.parent / "integrations" / "rolecast_")  # In a checkout.
_ENVIRONMENT = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), _ROLECAST, _PLUGINS, "<frozen")
"""How the paths of this Python's own files and packages begin, and rolecast's wherever it is."""
_PLAIN_BUILTINS = ("str", "len", "list", "dict", "next", "reversed", "isinstance")
_LARGEST_COLLECTION = 200  # A larger one is data.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    functools.cached_property: ("func",),
    type(functools.cache(len)): ("__wrapped__",),
}
DEFAULT = "<default>"
"""The name under which a function holds its parameters' defaults."""
IN_A_LIBRARY = "<library>"
"""The name under which it holds a member of a library's module, such as `sys.argv`."""

PartsOf: TypeAlias = Callable[[Any], Iterable[object]]
"""Gives the parts of a framework's object, such as a graph's nodes, and nothing for any other value."""

SECRET_SETTING = re.compile(r"api_?key|secret|password|_token$", re.IGNORECASE)
_BY_REPR = (bytes, enum.Enum, pathlib.PurePath, decimal.Decimal, datetime.date, datetime.timedelta, range)
_HOLDS_SETTINGS = ("Config", "Settings", "Options", "Params")
_NAMES_A_MODEL = re.compile(r"_?(model(_name|_id|_path)?|name_or_path|base_url|endpoint(_url)?|host|config)")
_MAX_DEPTH = 10

_PROMPT = re.compile(r"prompt|template|instruction|rubric|temperature|(^|_)(system|model(_name)?$)", re.IGNORECASE)
_OF_THIS_RUN = re.compile(
    r"((^|_)(port|pid|start|started|now|budget|concurrency)|_key|(run|session|thread|trace)_?id)$", re.IGNORECASE
)
_URL_OR_FULL_PATH = re.compile(r"""(\b\w{1,20}://|(?<=["'])(/|[A-Z]:[/\\]))[^\s"]*""")
_ASSIGNMENTS = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
_MOST_REMEMBERED = 1000
_first_seen: dict[int, tuple[object, str]] = {}

_CALLABLES = (FunctionType, MethodType, functools.partial)
_NOT_SPECIAL = re.compile(r"^(?!__)")
_NAMES_A_SOURCE = re.compile(
    r"(^|_)(args|backend|client|collection(_name)?|command|connection|cwd|database|db|dir|engine|env|headers|host"
    r"|index(_name)?|namespace|params|path|port|retriever|self|server(_name)?|session|transport|ur[li](_reference)?"
    r"|vectorstore|wrapper)$"
)
"""The parts of a library's object, such as an MCP client or a retriever, that say where its data comes from."""


def is_installed(path: str) -> bool:
    """Whether a source file is Python's, rolecast's or an installed package's. Any other is the user's."""
    return path.startswith(_ENVIRONMENT) or "site-packages" in path or "dist-packages" in path


def is_library(module_name: object, prefixes: tuple[str, ...]) -> bool:
    """Whether a module belongs to a library whose packages begin so. A user's own may be named like one of them."""
    name = str(module_name)
    if not name.startswith(prefixes):
        return False
    path = getattr(sys.modules.get(name), "__file__", None)
    return path is None or is_installed(path)


def is_users(module_name: object) -> bool:
    """A script is the user's wherever it lies, and so is code that was run without being imported.

    Only `_ENVIRONMENT` is left out, and not all that `is_installed`: what is found this way goes into cache keys.
    """
    name = str(module_name)
    if name == "__main__" or name not in sys.modules:
        return True
    path = getattr(sys.modules[name], "__file__", None)
    return path is not None and not path.startswith(_ENVIRONMENT)


def is_users_code(value: object) -> bool:
    """Whether the user wrote a function or a class, or else the value's class."""
    kind = type(value)  # Not isinstance, which would wake a lazy proxy.
    if kind is FunctionType:  # `functools.wraps` overwrites `__module__`.
        return is_users(cast(FunctionType, value).__globals__.get("__name__"))
    return is_users((cast(type, value) if issubclass(kind, type) else kind).__module__)


class Variables:
    """The values that a function takes from outside its body."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function

    @property
    def defaults(self) -> dict[int | str, object]:
        """By position, then by keyword."""
        return dict([*enumerate(self._function.__defaults__ or ()), *(self._function.__kwdefaults__ or {}).items()])

    @property
    def closure(self) -> dict[str, object]:
        values = {}
        for name, cell in zip(self._function.__code__.co_freevars, self._function.__closure__ or (), strict=True):
            with suppress(ValueError):  # Not assigned yet.
                values[name] = cell.cell_contents
        return values

    def named(self) -> list[tuple[str, object]]:
        """The globals that it names, and what it names in the modules among them, as in `package.module.name`."""
        names = dict.fromkeys(name for code in code_in(self._function.__code__) for name in code.co_names)

        def members(namespace: dict[str, Any]) -> list[tuple[str, object]]:
            return [(name, namespace[name]) for name in names if name in namespace and not name.startswith("__")]

        def modules(namespace: dict[str, Any]) -> list[dict[str, Any]]:
            return [vars(value) for _, value in members(namespace) if type(value) is ModuleType]

        found = []
        for namespace in walk([self._function.__globals__], modules):
            is_own = is_users(namespace.get("__name__"))
            found += [(name if is_own else IN_A_LIBRARY, value) for name, value in members(namespace)]
        return found


def held_by(value: Any) -> Iterator[tuple[str, object]]:
    """What a value may use when it runs, each with the name that it has there, if any.

    Of a library's code, only the functions that it wraps are followed.
    """
    kind = type(value)
    if kind is FunctionType:
        variables = Variables(value)
        yield from variables.closure.items()
        yield "", vars(value).get("__wrapped__")
        if is_users_code(value):
            yield from ((DEFAULT, default) for default in variables.defaults.values())
            yield from variables.named()
    elif kind is functools.partial:
        code = getattr(value.func, "__code__", None)
        parameters = code.co_varnames[isinstance(value.func, MethodType) : code.co_argcount] if code else ()
        yield "", value.func
        yield from zip(chain(parameters, repeat("argument")), value.args, strict=False)
        yield from sorted(value.keywords.items())
    elif kind in _WRAPPERS:
        yield from (("", getattr(value, name)) for name in _WRAPPERS[kind])
    elif issubclass(kind, (list, tuple, dict)):
        if len(value) <= _LARGEST_COLLECTION:
            yield from (("", item) for item in list(value.values() if isinstance(value, dict) else value))
    elif issubclass(kind, type):
        for base in filter(is_users_code, value.__mro__):
            yield from vars(base).items()
    elif is_users_code(value):
        yield "", kind
        if kind.__dictoffset__:  # Not getattr, which would wake a proxy with slots.
            yield from list(vars(value).items())


def code_in(code: CodeType) -> Iterator[CodeType]:
    """`code`, then that of the functions, classes and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_in(constant)


def uses_only(function: object, allowed: Callable[[object], bool], attributes: Collection[str]) -> bool:
    """Whether a function refers to `allowed` values, and otherwise only to texts, plain built-ins and `attributes`.

    Such a function has nothing else to act on. Any other name, such as a helper's or an import's, makes it False.
    """
    if not isinstance(function, FunctionType):
        return False
    variables = Variables(function)
    values = [*variables.defaults.values(), *variables.closure.values()]
    for name in {name for code in code_in(function.__code__) for name in code.co_names}:
        if name in function.__globals__:
            values.append(function.__globals__[name])
        elif name not in attributes and name not in _PLAIN_BUILTINS:
            return False
    values = [value for value in values if type(value) not in (str, type(None))]
    return bool(values) and all(map(allowed, values))


def walk(roots: Iterable[object], parts: PartsOf) -> Iterator[Any]:
    """Each root and all that `parts` leads to from it, depth first and in order. No object comes twice."""
    seen: dict[int, object] = {}  # It holds the objects, so that no id is used again.
    pending = [*roots][::-1]
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            yield value
            pending += [*parts(value)][::-1]


def settings_of(root: object, *, libraries: bool = True) -> Any:
    """Secrets are left out. Connections, locks and counts of usage show only their class.

    Without `libraries` so do all their objects, whose fields come and go with their versions.
    """
    opened: dict[int, object] = {}

    def describe(value: Any, depth: int) -> Any:
        if value is None or isinstance(value, (str, int, float)):
            return value
        if isinstance(value, re.Pattern):
            return [str(value.pattern), value.flags]  # Its repr is cut short.
        if isinstance(value, _BY_REPR):
            return repr(value)
        name = getattr(value, "__qualname__", type(value).__qualname__)
        if not depth:
            return name
        if isinstance(value, Mapping):
            items = ((str(key), item) for key, item in list(value.items()))
            return {key: describe(item, depth - 1) for key, item in items if not SECRET_SETTING.search(key)}
        if isinstance(value, (list, tuple, Set)):
            members = [describe(item, depth - 1) for item in list(value)]
            return sorted(members, key=repr) if isinstance(value, Set) else members
        is_generic = isinstance(value, (FunctionType, functools.partial, SimpleNamespace))
        if not (libraries or is_generic or is_users(type(value).__module__)):
            return name
        if fields := getattr(type(value), "model_fields", None):
            return describe({field: getattr(value, field, None) for field in fields}, depth)
        if id(value) in opened or not (held := _held_by(value)):
            return name
        opened[id(value)] = value
        return [name, describe(held, depth)]

    return describe(root, _MAX_DEPTH)


def _held_by(value: object) -> dict[Any, object]:
    kind = type(value)
    if isinstance(value, type) or kind.__name__.endswith("Usage"):
        return {}
    if isinstance(value, functools.partial):
        return {"function": value.func, "arguments": value.args, "keywords": value.keywords}
    if isinstance(value, FunctionType):
        if not is_users(value.__module__):
            return {}
        variables = Variables(value)
        code = [(each.co_code, each.co_names, each.co_consts) for each in code_in(value.__code__)]
        return {"code": code, "defaults": variables.defaults, "closure": variables.closure}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ()) if not name.startswith("__")]
    held = {**{name: getattr(value, name, None) for name in slots}, **getattr(value, "__dict__", {})}
    if is_users(kind.__module__) or kind is SimpleNamespace or kind.__name__.endswith(_HOLDS_SETTINGS):
        return held
    return {name: item for name, item in held.items() if _NAMES_A_MODEL.fullmatch(name)}


def bound_values(roots: Iterable[object]) -> list[object]:
    """The functions among `roots` and those that they wrap, with the values and objects that they are bound to."""
    return list(walk(roots, lambda value: _bound_to(value) if type(value) in _CALLABLES else ()))


def _bound_to(holder: Any) -> list[object]:
    """Of a library's function or object, only the functions that it wraps and what names its source."""
    kind = type(holder)
    is_own = _is_users_partial(holder, []) if kind is functools.partial else is_users_code(holder)
    held = list(vars(holder).items()) if kind.__dictoffset__ else []
    if kind is FunctionType:
        counters = set(_assigned_by(holder))
        held = [(name, value) for name, value in Variables(holder).closure.items() if name not in counters]
    elif is_own or kind in _CALLABLES:
        held = [*held_by(holder), ("", getattr(holder, "__pydantic_private__", None))]
    wanted = _NOT_SPECIAL if is_own or kind is MethodType else _NAMES_A_SOURCE
    return [value for name, value in held if value is not None and (type(value) in _CALLABLES or wanted.search(name))]


def digest_of_bound(value: Any, depth: int = _MAX_DEPTH) -> str:
    """Stands for a value and all that it is bound to, as first seen, since a log or a count goes on changing."""
    if (seen := _slot(id(value))) and seen[0]() is value:
        return str(seen[1])
    if issubclass(type(value), (str, int, float, list, tuple, dict, set, frozenset, *_BY_REPR)):
        parts = [settings_of(value)]
    else:
        parts = [digest_of_bound(part, depth - 1) for part in _bound_to(value) if depth]
        parts += _compiled(value) if type(value) is FunctionType and is_users_code(value) else ()
    digest = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
    # Weakly where it can be, since each trial may build an index of its own.
    _slot(id(value))[:] = weakref.ref(value) if type(value).__weakrefoffset__ else lambda: value, digest
    return digest


@functools.lru_cache(maxsize=_MOST_REMEMBERED)
def _slot(address: int) -> list[Any]:
    return []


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
