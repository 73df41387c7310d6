"""Installs the integrations' hooks at first use. They stay, and pass through whatever is outside a run.

A framework is hooked once the application has imported it. If that fails, only the agents that use it are stopped.
One that is too old or turned off is left out, and its calls are seen on the wire.
"""

from __future__ import annotations

import gc
import logging
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rolecast._engine.calls.inside import stop_search
from rolecast._engine.calls.scope import current_scope
from rolecast._engine.calls.threads import ThreadHooks
from rolecast._engine.domain.integration import Integration
from rolecast._engine.domain.tools import MARK, Tool, ToolModes, guards, marked
from rolecast._util.errors import (
    MissingExtra,
    RolecastError,
    TooOld,
    Unavailable,
    UsageError,
    did_you_mean,
)
from rolecast._util.frameworks import ImportWatcher, Patches, installed_version, on_stack
from rolecast._util.importing import load_plugin, registered
from rolecast._util.user_code import walk

_IMPORT_PATIENCE = 1.0  # Seconds. Whoever has the lock may be waiting for the very import that wants it.
_DISABLED = "ROLECAST_DISABLED_INTEGRATIONS"
_ON_THE_WIRE = (
    "Without it, a function that runs the agent can still be searched and deployed: its calls are swapped and counted "
    "on the wire, under the role 'agent' or those that you mark."
)
_log = logging.getLogger("rolecast")  # Not a Python warning, which a filter may turn into an error.

_UNMARKED = (
    "the agent's own code runs it. If that is a Python function, mark it with @rolecast.tool. "
    'If it only carries structured output, "live" is safe'
)


class _Framework:
    """A framework whose adapter imports it, which takes seconds, and so is loaded only after the application has."""

    def __init__(self, name: str, distribution: str, *packages: str) -> None:
        self.name, self.distribution, self.packages = name, distribution, {*packages, f"rolecast_{name}"}
        self.watcher = ImportWatcher(self.packages, self._imported)
        self.guard = Patches(distribution)
        self.tried = False
        self.adapter: Integration | None = None
        self.error: str | None = None
        self.left_out: str | None = None
        """Why it goes without its adapter, if that is no fault."""

    @property
    def waiting(self) -> bool:
        """Imported, and not yet hooked."""
        return not self.tried and any(map(sys.modules.get, self.packages))

    def hook(self) -> None:
        try:
            adapter = self._load()
            if adapter:
                _install(adapter)
                self.watcher.stop()
            self.adapter, self.error = adapter, None
        except Exception as error:
            if self.error is None:
                self.error = f"rolecast's adapter for {self.distribution} is broken: {type(error).__name__}: {error}"
                _log.warning(f"{self.error} Agents that use it will be stopped, and others are unaffected.")
                self._guard_clients()
        self.tried = True

    def _load(self) -> Integration | None:
        if self.left_out or not installed_version(self.distribution):
            return None
        if self.name in _disabled():
            self.left_out = f"{_DISABLED} turns off rolecast's adapter for {self.distribution}."
            return None
        try:
            adapter: Integration = load_plugin("integration", self.name)
            return adapter
        except TooOld as error:
            self.left_out = str(error)
            _log.warning(f"{error}\n{_ON_THE_WIRE}")
        except MissingExtra:
            if "agents" not in self.packages:  # A project's own `agents` hides the SDK's.
                raise
        return None

    def _guard_clients(self) -> None:
        """AutoGen sends each request from a task of its own, whose stack doesn't show `refuse_unhooked` the caller."""
        client = getattr(sys.modules.get("autogen_core.models"), "ChatCompletionClient", None)
        if self.name == "autogen" and client:
            self.guard.wrap(client, "__getattribute__", _refusing_calls)

    def _imported(self) -> None:
        self.tried = False
        catch_up(_IMPORT_PATIENCE)
        for guard in list(guards):  # Failing the import is the only way left to keep the real tools from running.
            if guard.modes.stand_ins:
                require_adapters(guard.modes.unconfirmed & guard.modes.stand_ins.keys())


_FRAMEWORKS = (
    _Framework("langgraph", "langgraph", "langgraph", "langchain", "langchain_core"),
    _Framework("autogen", "autogen-agentchat", "autogen_agentchat", "autogen_core", "autogen_ext"),
    _Framework("openai_agents", "openai-agents", "agents"),
    _Framework("crewai", "crewai", "crewai"),
)
_PACKAGES = frozenset(package for framework in _FRAMEWORKS for package in framework.packages)
_THREADS = ThreadHooks()
_installed: list[Integration] = []
_searches = 0
_lock = threading.RLock()
_hooking = False


def install_hooks(integrations: Iterable[Integration] = ()) -> None:
    """Those of every registered integration, and of these besides. Each is installed once."""
    others = [each for each in integrations if not _framework_of(each)]
    wanted = [_THREADS, *_always_on(), *others]
    with _lock:
        for integration in wanted:
            _install(integration)
        for framework in _FRAMEWORKS:
            if not framework.tried:
                framework.watcher.start()
        catch_up()


def catch_up(patience: float = -1) -> None:
    """Hook the frameworks that have been imported since, or wait for the thread that is doing so."""
    global _hooking
    if not any(framework.waiting for framework in _FRAMEWORKS) or not _lock.acquire(timeout=patience):
        return
    nested, _hooking = _hooking, True  # Loading an adapter imports more of its framework, which leads here again.
    try:
        for framework in reversed(_FRAMEWORKS):
            if framework.waiting and not nested:
                framework.hook()
    finally:
        _hooking = nested
        _lock.release()


@contextmanager
def hooked(integrations: Iterable[Integration]) -> Iterator[None]:
    """A search. The integrations hear when the last one has ended."""
    global _searches
    with _lock:
        install_hooks(integrations)
        _searches += 1
    try:
        yield
    finally:
        with _lock:
            _searches -= 1
            for integration in () if _searches else installed_integrations():
                integration.search_ended()


def available_integrations() -> list[Integration]:
    """All that are registered, less those whose framework isn't imported or whose adapter won't load."""
    install_hooks()
    return [*_always_on(), *(framework.adapter for framework in _FRAMEWORKS if framework.adapter)]


def installed_integrations() -> list[Integration]:
    """Those whose hooks are in place."""
    return list(_installed)


def calling_integrations() -> list[Integration]:
    """Those of them that may run the tools of the call being made: a framework's only if its own code is calling."""
    here = sys._getframe()
    frameworks = ((each, _framework_of(each)) for each in installed_integrations())
    return [each for each, framework in frameworks if framework is None or on_stack(framework.packages, here)]


def tools_in_memory(integrations: Iterable[Integration]) -> list[Tool]:
    """Every tool of this process that can be intercepted. It takes a pass over all objects, so call it seldom.

    An agent may bind its tools at import and dispatch them by hand, and then no framework lists them.
    """
    functions = filter(None, (reference() for reference in marked.keyrefs()))
    found: list[Tool] = [vars(function)[MARK] for function in functions]
    by_class = {
        kind: integration
        for integration in integrations
        for kind in walk(filter(None, [integration.tool_class]), type.__subclasses__)
    }
    for value in gc.get_referrers(*by_class) if by_class else ():
        if integration := by_class.get(type(value)):
            with suppress(Exception):  # Another thread may still be building it.
                found += filter(None, [integration.describe_tool(value)])
    return found


def tools_named(names: Collection[str], integrations: Iterable[Integration], modes: ToolModes) -> list[Tool]:
    """The tool behind each name that a request offers. A name that no known tool has is out of reach."""
    if not names:
        return []
    in_memory = [tool for tool in tools_in_memory(integrations) if tool.name in names]
    # Of two namesakes, the one that may run comes last and is taken. The other is still refused if it is called.
    in_memory.sort(key=modes.allows)
    return list(
        ({name: Tool(name, out_of_reach=_UNMARKED) for name in names} | {t.name: t for t in in_memory}).values()
    )


def check_adapter(thing: object) -> None:
    """Raise if this agent or integration is of a framework that can't be hooked."""
    if framework := _framework_of(thing):
        install_hooks()
        if framework.left_out and not callable(thing):
            raise RolecastError(f"{framework.left_out}\n{_ON_THE_WIRE}")
        if framework.error:
            raise RolecastError(framework.error)


def require_adapters(not_found: Collection[str]) -> None:
    """Raise if any framework in use lacks its hooks. A stand-in can't wait to see whether the agent uses that one.

    One that was left out matters only for the stand-ins whose tools were `not_found` elsewhere.
    """
    for framework in _FRAMEWORKS:
        if cause := framework.error or (not_found and framework.left_out):
            fix = "" if framework.error else f" Mark the function of {min(not_found)!r} with @rolecast.tool."
            stop_search(f"{cause}\nWithout it, a tool that is skipped or stood in for could run.{fix}")


def refuse_unhooked() -> None:
    """Raise if the caller is a framework without its hooks, whose roles would be served as written."""
    if sys.modules.keys().isdisjoint(_PACKAGES):
        return
    for framework in _FRAMEWORKS:
        if (framework.error or framework.waiting) and current_scope() and on_stack(framework.packages, sys._getframe()):
            catch_up()
            if framework.error:
                stop_search(framework.error)
            if framework.adapter:
                raise Unavailable(
                    f"This call began while {framework.distribution} was being imported. Import it first."
                )


def _refusing_calls(get_attribute: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    def hook(client: Any, name: str) -> Any:
        if name in ("create", "create_stream"):
            refuse_unhooked()
        return get_attribute(client, name)

    return hook


def _install(integration: Integration) -> None:
    if integration not in _installed:
        try:
            integration.install()
        except Exception:
            integration.uninstall()  # Half its hooks would do more harm than none.
            raise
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
