"""A hash of what an agent or scorer does, to notice when it has changed.

It covers the compiled code of the user's functions, the functions and classes of theirs that those name, and the
prompts and constants that they name. Comments, layout and installed packages don't count.

Stored studies hold these hashes, so what they cover must not change. That is why only `ENVIRONMENT` is left out, and
not all that `is_installed`, such as a second site-packages folder.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import re
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType

from rolecast._engine.calls.volatile import NAMED_DATE, TIME_OR_UUID
from rolecast._util.user_code import ENVIRONMENT, Variables

_SETTING = re.compile(r"prompt|template|instruction|rubric|temperature|(^|_)(system|model(_name)?$)", re.IGNORECASE)
OF_THIS_RUN = re.compile(r"(^|_)(port|pid|url|path|dir|file|key|start|started|now|budget|concurrency)$", re.IGNORECASE)
_Memoised = type(functools.cache(len))


def source_hash(sources: Iterable[object], *, timeless: bool = False) -> str:
    """`timeless` leaves out dates, times and UUIDs, which a prompt may get when it is built."""
    digest, seen = hashlib.sha256(), dict[int, object]()
    for source in sources:
        for text in [source] if isinstance(source, str) else _describe(source, seen, named=True):
            kept = TIME_OR_UUID.sub("", NAMED_DATE.sub("", text)) if timeless else text
            digest.update(kept.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:16]


def _describe(value: object, seen: dict[int, object], *, named: bool = False, name: str = "") -> Iterator[str]:
    """`name` is the variable that holds the value, which is all that tells a setting from state such as a log."""
    if isinstance(value, (str, int, float)):
        if _is_setting(value, name):
            yield str(value)
        return
    if id(value) in seen:
        return
    seen[id(value)] = value
    if isinstance(value, (FunctionType, _Memoised)):
        yield from _describe_function(value, seen, named=named and not hasattr(value, "__wrapped__"))
        yield from _describe(getattr(value, "__wrapped__", None), seen, named=named)
    elif isinstance(value, functools.partial):
        for part in (value.func, *value.args, *value.keywords.values()):
            yield from _describe(part, seen, named=named and part is value.func)
    elif isinstance(value, MethodType):
        yield from _describe(value.__func__, seen, named=named)
        yield from _describe(value.__self__, seen)
    elif isinstance(value, (tuple, list, dict)):
        fixed = _SETTING.search(name) and (name.isupper() or not isinstance(value, list))
        for item in list(value.values() if isinstance(value, dict) else value):
            if fixed or isinstance(item, FunctionType):
                yield from _describe(item, seen, name=name.upper())
    elif isinstance(value, type):
        for kind in value.__mro__:
            if (named and kind is value) or _is_covered(inspect.getmodule(kind)):
                for attribute, member in vars(kind).items():
                    if isinstance(member, (FunctionType, staticmethod, classmethod, property)):
                        yield from _describe(getattr(member, "fget", getattr(member, "__func__", member)), seen)
                    elif attribute.isupper() or (_SETTING.search(attribute) and not attribute.startswith("_")):
                        yield from _describe(member, seen, name=attribute)
    elif not isinstance(value, ModuleType) and _is_covered(inspect.getmodule(type(value))):
        yield from _describe(type(value), seen)
        given = getattr(getattr(type(value).__init__, "__code__", None), "co_varnames", ())
        for attribute, member in list(getattr(value, "__dict__", {}).items()):
            if attribute.lstrip("_") in given and _SETTING.search(attribute):
                yield from _describe(member, seen, name=attribute)


def _is_setting(value: str | float, name: str) -> bool:
    if isinstance(value, str):  # Prompts and models, as opposed to the URLs, paths and keys that differ between runs.
        return " " in value or (bool(_SETTING.search(name)) and not OF_THIS_RUN.search(name))
    return (name.isupper() or name == "temperature") and not OF_THIS_RUN.search(name)


def _describe_function(function: object, seen: dict[int, object], *, named: bool) -> Iterator[str]:
    if not isinstance(function, FunctionType):
        return
    if function.__code__.co_filename.startswith(ENVIRONMENT):
        if named:
            yield function.__qualname__
        return
    yield from _describe_code(function.__code__, function.__doc__)
    variables = Variables(function)
    reached, defaults = variables.named(), variables.defaults.values()
    for module in [value for _, value in reached if isinstance(value, ModuleType) and _is_covered(value)]:
        reached += variables.named(module)
    yield from (repr(value) for value in defaults if isinstance(value, (int, float)))
    for name, value in (*reached, *variables.closure.items(), *(("", value) for value in defaults)):
        yield from _describe(value, seen, name=name)


def _describe_code(code: CodeType, docstring: str | None) -> Iterator[str]:
    yield code.co_code.hex() + " ".join(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _describe_code(constant, None)
        elif constant != docstring:
            yield repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)


def _is_covered(module: ModuleType | None) -> bool:
    if module is None:
        return False
    return module.__name__ == "__main__" or not (getattr(module, "__file__", None) or "<frozen").startswith(ENVIRONMENT)
