"""Keeps the integrations' hooks in place while a search or a deployment needs them.

A framework is hooked once the application has imported it. If that fails, only the agents that use it are stopped.
One that is too old or turned off is left out, and its calls are seen on the wire.
"""

from __future__ import annotations

import asyncio
import functools
import logging
import os
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rolecast._engine.calls.scope import current_scope
from rolecast._engine.calls.threads import ThreadHooks
from rolecast._engine.calls.tools.permission import guards
from rolecast._engine.domain.integration import Integration
from rolecast._engine.domain.records import Verdict
from rolecast._util.entry_points import load_plugin, registered
from rolecast._util.errors import MissingExtra, RolecastError, TooOld, Unavailable, UsageError, did_you_mean
from rolecast._util.import_watcher import ImportWatcher, on_stack
from rolecast._util.patches import Patches
from rolecast._util.versions import installed_version

_IMPORT_PATIENCE = 1.0  # Seconds. Whoever has the lock may be waiting for the very import that wants it.
_DISABLED = "ROLECAST_DISABLED_INTEGRATIONS"
_ON_THE_WIRE = (
    "Without it, a function that runs the agent can still be searched and deployed: its calls are swapped and counted "
    "on the wire, under the role 'agent' or those that you mark."
)


class _Framework:
    """One whose integration imports it, which takes seconds, and so is loaded only after the application has."""

    def __init__(self, name: str, distribution: str, *packages: str) -> None:
        self.name, self.distribution, self.packages = name, distribution, {*packages, f"rolecast_{name}"}
        self.watcher = ImportWatcher(self.packages, self._imported)
        self.guard = Patches("Python")
        self.tried = False
        self.error: str | None = None
        self.left_out: str | None = None
        """Why it goes without its adapter, if that is no fault."""

    @property
    def waiting(self) -> bool:
        """Imported, and not yet hooked."""
        return not self.tried and any(map(sys.modules.get, self.packages))

    def load(self) -> Integration | None:
        if not any(map(sys.modules.get, self.packages)) or not installed_version(self.distribution):
            return None
        if self.name in _disabled():
            self.left_out = f"{_DISABLED} turns off rolecast's adapter for {self.distribution}."
            return None
        try:
            integration: Integration = load_plugin("integration", self.name)
        except TooOld as error:
            self.left_out = str(error)
            _log_once(f"{error}\n{_ON_THE_WIRE}")
            return None
        except MissingExtra:
            if "agents" in self.packages:  # A project's own `agents` hides the SDK's.
                return None
            raise
        return integration

    def hook(self) -> None:
        integration = None
        self.guard.undo()
        self.left_out = None
        try:
            if integration := self.load():
                _install(integration)
        except Exception as error:
            if integration:
                integration.uninstall()
            self.error = f"rolecast's adapter for {self.distribution} is broken: {type(error).__name__}: {error}"
            _log_once(f"{self.error} Agents that use it will be stopped, and others are unaffected.")
            self.guard.wrap(asyncio.BaseEventLoop, "create_task", _refusing)  # A task's stack won't show its maker.
        else:
            self.error = None
            if not self.left_out:
                self.watcher.stop()
        self.tried = True

    def _imported(self) -> None:
        self.tried = False
        _update(_IMPORT_PATIENCE)
        for guard in list(guards):  # Failing the import is the only way left to keep the real tools from running.
            if guard.modes.stand_ins:
                require_adapters(guard.modes.unconfirmed & guard.modes.stand_ins.keys())


_FRAMEWORKS = (
    _Framework("langgraph", "langgraph", "langgraph", "langchain", "langchain_core"),
    _Framework("autogen", "autogen-agentchat", "autogen_agentchat", "autogen_core", "autogen_ext"),
    _Framework("openai_agents", "openai-agents", "agents"),
    _Framework("crewai", "crewai", "crewai"),
)
_THREADS = ThreadHooks()
_holds: dict[object, list[Integration]] = {}
"""Each has the integrations that it needs besides the frameworks'."""
_searches: set[object] = set()
_installed: list[Integration] = []
_lock = threading.RLock()
_updating = False


def available_integrations() -> list[Integration]:
    """All that are registered, less those whose framework isn't imported or whose adapter won't load."""
    found: list[Integration | None] = [*_always_on()]
    for framework in _FRAMEWORKS:
        with suppress(Exception):  # `check_adapter` and `refuse_unhooked` raise it for the agents that it concerns.
            found.append(framework.load())
    return list(filter(None, found))


def installed_integrations() -> list[Integration]:
    """Those whose hooks are in place."""
    return list(_installed)


def calling_integrations() -> list[Integration]:
    """Those of them that may run the tools of the call being made: a framework's only if its own code is calling."""
    here = sys._getframe()
    frameworks = ((each, _framework_of(each)) for each in installed_integrations())
    return [each for each, framework in frameworks if framework is None or on_stack(framework.packages, here)]


@contextmanager
def hooked(integrations: Iterable[Integration]) -> Iterator[None]:
    """For the length of a search."""
    search = _hold(integrations)
    _searches.add(search)
    try:
        yield
    finally:
        with _lock:
            _searches.discard(search)
            try:
                for integration in () if _searches else list(_installed):
                    integration.search_ended()
            finally:
                _release(search)


class _Lease:
    def __init__(self) -> None:
        self._cycle = self


def keep_hooks_for(owner: object, integrations: Iterable[Integration] = ()) -> None:
    """Until `owner` is garbage, and the collector has run: one made for each request finds the last one's hooks."""
    vars(owner)["_hooks"] = lease = _Lease()
    weakref.finalize(lease, _release, _hold(integrations), _IMPORT_PATIENCE)


def catch_up() -> None:
    """Before a run: wait for the hooks of a framework that another thread is still importing."""
    if any(framework.waiting for framework in _FRAMEWORKS):
        _update()


def check_adapter(thing: object) -> None:
    """Raise if this agent or integration is of a framework that can't be hooked."""
    if framework := _framework_of(thing):
        hold = _hold(())
        error = framework.error
        if framework.left_out and not callable(thing):
            error = f"{framework.left_out}\n{_ON_THE_WIRE}"
        _release(hold)
        if error:
            raise RolecastError(error)


def require_adapters(not_found: Collection[str]) -> None:
    """Raise if any framework in use lacks its hooks. A stand-in can't wait to see whether the agent uses that one.

    One that was left out matters only for the stand-ins whose tools were `not_found` elsewhere.
    """
    for framework in _FRAMEWORKS:
        if cause := framework.error or (not_found and framework.left_out):
            message = f"{cause}\nWithout it, a tool that is skipped or stood in for could run."
            if not framework.error:
                message += f" Mark the function of {min(not_found)!r} with @rolecast.tool."
            if scope := current_scope():
                scope.run.supervisor.judge(Verdict("fatal", "usage", message))
            raise RolecastError(message)


def refuse_unhooked() -> None:
    """Raise if the caller is a framework without its hooks, whose roles would be served as written."""
    for framework in _FRAMEWORKS:
        unhooked = framework.error or framework.waiting
        if unhooked and (scope := current_scope()) and on_stack(framework.packages, sys._getframe()):
            catch_up()
            if framework.error:
                scope.run.supervisor.judge(Verdict("fatal", "usage", framework.error))
                raise RolecastError(framework.error)
            if framework.load():
                raise Unavailable(
                    f"This call began while {framework.distribution} was being imported. Import it first."
                )


def _refusing(create_task: Callable[..., Any]) -> Callable[..., Any]:
    def hook(*args: Any, **kwargs: Any) -> Any:
        refuse_unhooked()
        return create_task(*args, **kwargs)

    return hook


def _hold(integrations: Iterable[Integration]) -> object:
    hold = object()
    _holds[hold] = [_THREADS, *_always_on(), *(each for each in integrations if not _framework_of(each))]
    try:
        _update()
    except BaseException:
        _release(hold)
        raise
    return hold


def _release(hold: object, patience: float = -1) -> None:
    _holds.pop(hold, None)
    _update(patience, hooking=False)  # The collector may run while a framework is partly imported.


def _update(patience: float = -1, *, hooking: bool = True) -> None:
    """Make the hooks match the holds. An import or the garbage collector may call this in the middle of itself."""
    global _updating
    if not _lock.acquire(timeout=patience):
        return
    nested, _updating = _updating, True
    try:
        if not nested:
            _match_holds(hooking)
    finally:
        _updating = nested
        _lock.release()


def _match_holds(hooking: bool) -> None:
    needed = [integration for integrations in list(_holds.values()) for integration in integrations]
    for integration in needed:
        _install(integration)
    for integration in _installed[::-1]:
        if not needed or not (integration in needed or _framework_of(integration)):
            _installed.remove(integration)
            integration.uninstall()
    for framework in reversed(_FRAMEWORKS):
        if not needed:
            framework.watcher.stop()
            framework.tried, framework.error, framework.left_out = False, None, None
            framework.guard.undo()
        elif not framework.tried:
            framework.watcher.start()
            if hooking and framework.waiting:
                framework.hook()


def _install(integration: Integration) -> None:
    if integration not in _installed:
        integration.install()
        _installed.append(integration)


def _framework_of(thing: object) -> _Framework | None:
    packages = {str(kind.__module__).partition(".")[0] for kind in type(thing).__mro__}
    return next((framework for framework in _FRAMEWORKS if framework.packages & packages), None)


def _always_on() -> list[Integration]:
    """The wire's integration, and those of other authors, which are passed over if their framework is missing."""
    found, disabled = [load_plugin("integration", "http")], _disabled()
    for name in registered("integration"):
        if name not in ("http", *disabled) and all(name != framework.name for framework in _FRAMEWORKS):
            with suppress(ImportError):
                found.append(load_plugin("integration", name))
    return found


def _disabled() -> list[str]:
    names = os.environ.get(_DISABLED, "").lower().replace("-", "_").replace(",", " ").split()
    known = [name for name in registered("integration") if name != "http"]
    for name in names:
        if name not in known:
            raise UsageError(
                f"{_DISABLED} names {name!r}, which can't be turned off.{did_you_mean(name, known)} "
                f"These can: {', '.join(sorted(known))}."
            )
    return names


@functools.cache
def _log_once(message: str) -> None:
    logging.getLogger("rolecast").warning(message)  # Not a Python warning, which a filter may turn into an error.
