"""What every adapter does with its framework: checks its version, waits for its import and patches it."""

from __future__ import annotations

import functools
import importlib.metadata
import inspect
import json
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from types import FrameType
from typing import Any, TypeVar

import wrapt
from packaging.version import Version

from rolecast._util.errors import RolecastError, TooOld, UsageError, did_you_mean, pip_install

M = TypeVar("M")


@functools.cache
def installed_version(distribution: str) -> str | None:
    return next((each.version for each in importlib.metadata.distributions(name=distribution)), None)


@functools.cache
def at_least(distribution: str, oldest: str) -> bool:
    """Whether it is installed at this version or a later one. A pre-release counts as its release."""
    version = installed_version(distribution)
    return version is not None and Version(Version(version).base_version) >= Version(oldest)


def require_versions(oldest: Mapping[str, str]) -> None:
    """Raise `MissingExtra` for those of these distributions that are installed at an earlier version.

    An integration calls this as it is imported. rolecast then leaves it out, and sees its calls on the wire.
    """
    if old := [name for name in oldest if installed_version(name) and not at_least(name, oldest[name])]:
        have = " and ".join(f"{name} {installed_version(name)}" for name in old)
        raise TooOld(
            f"rolecast's adapter is for later versions than {have}. To use it, upgrade with: "
            + pip_install(f"{name}>={oldest[name]}" for name in old)
        )


class ImportWatcher:
    """Calls back after each module of the given packages is imported, once none of them is partly imported."""

    def __init__(self, packages: Collection[str], imported: Callable[[], None]) -> None:
        self._packages, self._imported = packages, imported
        self._watching = False

    def start(self) -> None:
        self._watching = True
        if self not in sys.meta_path:  # It stays: taking it out could make another thread's import skip a finder.
            wrapt.register_post_import_hook(lambda module: None, __name__)  # Puts wrapt's finder in, behind ours.
            sys.meta_path.insert(0, self)

    def stop(self) -> None:
        self._watching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        # wrapt takes whole names, and any submodule may be the one that the application asks for.
        if self._watching and name.partition(".")[0] in self._packages and name not in sys.modules:
            wrapt.register_post_import_hook(self._loaded, name)

    def _loaded(self, module: object) -> None:
        stacks = (sys._getframe(), *sys._current_frames().values())
        if self._watching and not any(on_stack(self._packages, top, "<module>") for top in stacks):
            self._imported()


def on_stack(packages: Collection[str], top: FrameType, function: str | None = None) -> bool:
    """Whether code of these packages, or only its functions of one name, led to this frame."""
    return any(
        str(frame.f_globals.get("__name__")).partition(".")[0] in packages
        for frame, _ in traceback.walk_stack(top)
        if function in (None, frame.f_code.co_name)
    )


class Patches:
    """The hooks that an integration has put into one framework."""

    def __init__(self, framework: str) -> None:
        self._framework = framework
        self._made: list[tuple[Any, str, object, object]] = []

    def wrap(self, owner: Any, name: str, wrapper: Callable[[Any], Any]) -> None:
        """Replace a function of a class or module with `wrapper(original)`. If it is missing, undo all and raise."""
        original = getattr(owner, name, None)
        if original is None:
            self.undo()
            raise RolecastError(
                f"rolecast can't hook this version of {self._framework}: {owner.__name__}.{name} has moved. "
                "Upgrade rolecast, or go back to the version that you had."
            )
        hook = wrapper(original)
        if inspect.isfunction(hook) and hook is not original:  # A property, for one, has no name to copy.
            functools.update_wrapper(hook, original)
        self._made.append((owner, name, vars(owner).get(name), hook))
        setattr(owner, name, hook)

    def undo(self) -> None:
        """Put the originals back, except where another library has wrapped our hook since."""
        while self._made:
            owner, name, own, hook = self._made.pop()
            if vars(owner).get(name) is not hook:
                continue
            if own is None:
                delattr(owner, name)
            else:
                setattr(owner, name, own)


def around(hook: Callable[..., Any]) -> Callable[[Any], Any]:
    """For `Patches.wrap`: each call goes to `hook(original, ...)`. The new function is async if the original is."""

    def wrapper(original: Any) -> Any:
        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            return await hook(original, *args, **kwargs)

        def calling(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        return awaiting if inspect.iscoroutinefunction(original) else calling

    return wrapper


def hook_attributes(patches: Patches, kind: type, names: Collection[str], hook: Callable[[Any, str, Any], Any]) -> None:
    """Reading one of these attributes of an instance gives `hook(instance, name, value)`.

    It is for methods that every subclass has of its own, since subclasses may be defined after the hooks go in.
    """

    def read(lookup: Any) -> Any:
        return lambda owner, name: hook(owner, name, lookup(owner, name)) if name in names else lookup(owner, name)

    patches.wrap(kind, "__getattribute__", read)


def read_input(input: Any, key: str, as_messages: Callable[[list[Any]], list[M] | None]) -> str | list[M]:
    """A datapoint's input as a text or a list of messages. Data that holds no messages becomes JSON text.

    `key` is the framework's own word for the input, as in `{"task": "Hello"}`.
    """
    if isinstance(input, str):
        return input
    if isinstance(input, Mapping) and len(input) == 1 and input.keys() & {key, "messages"}:
        return read_input(next(iter(input.values())), key, as_messages)
    messages = as_messages(list(input) if isinstance(input, (list, tuple)) else [input])
    return messages or json.dumps(input, ensure_ascii=False, default=str)


def check_options(given: Iterable[str], known: Collection[str]) -> None:
    """Raise `UsageError` for an option of an entry point that isn't among the `known` ones."""
    for name in given:
        if name not in known:
            raise UsageError(f"No option {name!r}.{did_you_mean(name, known)} Options: {', '.join(known)}.")


def read_only_hint(annotations: Any) -> bool | None:
    """What an MCP server says of a tool. Its annotations are an object or a dict, and MCP 2 renamed the field."""
    fields: dict[str, bool | None] = dict(annotations or {})  # A pydantic model gives its fields too.
    return fields.get("read_only_hint", fields.get("readOnlyHint"))
