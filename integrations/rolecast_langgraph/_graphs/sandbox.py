"""Gives each trial its own checkpoints and store, and no node cache, in every graph that it runs.

A cascade's stages have no node cache either, or the second would get the first one's answers.
"""

from __future__ import annotations

import copy
import inspect
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER
from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.pregel import Pregel
from langgraph.pregel.remote import RemoteGraph
from langgraph.store.base import BaseStore
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore

from rolecast import RolecastError, plugin
from rolecast.plugin import Patches
from rolecast_langgraph._graphs.store import TrialStore

T = TypeVar("T")
_STORE_METHODS = ("get", "search", "put", "delete", "list_namespaces")
_STATE_METHODS = ("get_state", "get_state_history", "bulk_update_state")
_REMOTE_METHODS = ("stream", "astream", "stream_events", "astream_events", "update_state", "aupdate_state")
_ON_A_SERVER = "it is a graph on a server. Run it in this process to search it"
_made_in_trials: weakref.WeakSet[BaseStore] = weakref.WeakSet()


def install(patches: Patches) -> None:
    patches.wrap(Pregel, "_defaults", _hook_run)
    for name in _STATE_METHODS:
        patches.wrap(Pregel, name, _hook_state_method)
        patches.wrap(Pregel, f"a{name}", _hook_state_method)
    for name in filter(vars(RemoteGraph).__contains__, _REMOTE_METHODS):
        patches.wrap(RemoteGraph, name, _hook_remote)
    for kind in (InMemorySaver, InMemoryStore):
        patches.wrap(kind, "__init__", _hook_constructor)
    for base in (BaseStore, AsyncBatchedBaseStore):
        for name in _STORE_METHODS:
            patches.wrap(base, name, _hook_store_method)
            patches.wrap(base, f"a{name}", _hook_store_method)


def _substitute(real: T, make: Callable[[], T]) -> T:
    # Clones of an in-memory saver share its storage. The trial holds the original, which keeps its id taken.
    key = __name__, id(real.storage if isinstance(real, InMemorySaver) else real)
    return plugin.trial_local(key, lambda: (real, make()))[1]


def _trial_store(real: BaseStore) -> BaseStore:
    def view() -> BaseStore:
        if type(real) is InMemoryStore and real in _made_in_trials:
            plugin.note(
                "An InMemoryStore that was made during one trial was used by others, which saw that trial's writes. "
                "Make it before the search, or afresh in each run."
            )
        return TrialStore(real)

    return real if isinstance(real, TrialStore) or not plugin.in_trial() else _substitute(real, view)


def _hook_constructor(original: Any) -> Any:
    """What a trial makes in memory is its own already."""

    def construct(made: Any, *args: Any, **kwargs: Any) -> None:
        original(made, *args, **kwargs)
        if type(made) in (InMemorySaver, InMemoryStore) and not kwargs.get("factory") and plugin.in_trial():
            _substitute(made, lambda: made)
            if isinstance(made, BaseStore):
                _made_in_trials.add(made)

    return construct


def _on_scratch(graph: Any, config: Any) -> tuple[Any, Any]:
    """The graph and its config, with the trial's own checkpointer wherever the real one was."""
    configurable = (config or {}).get("configurable", {})
    real = configurable.get(CONFIG_KEY_CHECKPOINTER, graph.checkpointer)
    if not isinstance(real, BaseCheckpointSaver) or not plugin.in_trial():
        return graph, config
    scratch = _substitute(real, lambda: InMemorySaver(serde=real.serde))
    if getattr(real, "storage", None) is cast("InMemorySaver", scratch).storage:
        return graph, config
    if CONFIG_KEY_CHECKPOINTER in configurable:
        return graph, {**config, "configurable": {**configurable, CONFIG_KEY_CHECKPOINTER: scratch}}
    twin = copy.copy(graph)
    twin.checkpointer = scratch
    return twin, config


def _hook_state_method(original: Any) -> Any:
    def method(graph: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        return original(*_on_scratch(graph, config), *args, **kwargs)

    return _as_async_as(original, method)


def _hook_run(original: Any) -> Any:
    def defaults(graph: Any, config: Any, **kwargs: Any) -> Any:
        if not plugin.handles_tools() or not plugin.active():  # Neither in a trial nor under a cascade.
            return original(graph, config, **kwargs)
        if isinstance(graph.checkpointer, BaseCheckpointSaver):
            plugin.report_write("checkpointer")
        settings = original(*_on_scratch(graph, config), **kwargs)
        match settings:
            case (_, _, _, _, _, BaseStore() | None as store, BaseCache() | None, str() as durability):
                return (*settings[:5], None if store is None else _trial_store(store), None, durability)
        raise RolecastError(
            "rolecast can't keep trials out of your store in this version of LangGraph: what Pregel._defaults returns "
            "has changed. Upgrade rolecast, or go back to the version that you had."
        )

    return defaults


def _hook_store_method(original: Any) -> Any:
    """For a store that the agent reaches through a variable of its own, which must agree with what its graphs see."""

    def method(store: BaseStore, *args: Any, **kwargs: Any) -> Any:
        if original.__name__.endswith(("put", "delete")):
            plugin.report_write("store")
        if (view := _trial_store(store)) is store:
            return original(store, *args, **kwargs)
        return getattr(view, original.__name__)(*args, **kwargs)

    return _as_async_as(original, method)


def _hook_remote(original: Any) -> Any:
    def method(graph: RemoteGraph, *args: Any, **kwargs: Any) -> Any:
        name = graph.name or graph.assistant_id
        plugin.offer_tools([plugin.Tool(name, out_of_reach=_ON_A_SERVER)])
        plugin.report_write(name)
        plugin.note(
            f"The graph {name!r} runs on a server, so trials weren't kept out of its threads and store, "
            "and its model calls were neither swapped nor counted. Run it in this process to search it."
        )
        return original(graph, *args, **kwargs)

    return _as_async_as(original, method)


def _as_async_as(original: Any, hook: Callable[..., Any]) -> Callable[..., Any]:
    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await hook(*args, **kwargs)

    return awaiting if inspect.iscoroutinefunction(original) else hook
