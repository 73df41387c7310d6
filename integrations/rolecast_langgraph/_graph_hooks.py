"""Enters each task as its role, and gives each trial checkpoints and a store of its own.

A cascade's stages have no node cache either, or the second would get the first one's answers.
"""

from __future__ import annotations

import copy
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER, CONFIG_KEY_RUNTIME
from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel, _runner
from langgraph.pregel.remote import RemoteGraph
from langgraph.store.base import BaseStore, GetOp, ListNamespacesOp, Op, PutOp, Result, SearchOp
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import PregelExecutableTask

from rolecast import RolecastError, plugin
from rolecast._adapters import (
    agent_role,
    around,
    current_role,
    is_library,
    is_named,
    note,
    offer_tools,
    report_write,
    trial_local,
)
from rolecast.plugin import Patches
from rolecast_langgraph._running import is_tool_node

_PLACE = "Raised in "
_LANGGRAPHS_NOTE = "During task with name "

T = TypeVar("T")
_STORE_METHODS = ("get", "search", "put", "delete", "list_namespaces")
_STATE_METHODS = ("get_state", "get_state_history", "bulk_update_state")
_REMOTE_METHODS = ("stream", "astream", "stream_events", "astream_events", "update_state", "aupdate_state")
_ON_A_SERVER = "it is a graph on a server. Run it in this process to search it"
_made_in_trials: weakref.WeakSet[BaseStore] = weakref.WeakSet()

_UNNAMED = "LangGraph"
AGENT_NODES = ("model", "agent")
"""Where `create_agent` and `create_react_agent` call their model."""
_UNMARKED = "agent"
_GRAPH = "__rolecast_graph"


def explain(error: Exception, place: str, context: object) -> None:
    """Put a note on the error, from the innermost node only. LangGraph's own has an id that differs in each run."""
    notes = error.__notes__ = [
        note for note in getattr(error, "__notes__", ()) if not note.startswith(_LANGGRAPHS_NOTE)
    ]
    if not any(note.startswith(_PLACE) for note in notes):
        frame = _users_frame(error)
        where = f", at {Path(frame.filename).name} line {frame.lineno}" if frame else ""
        notes.append(f"{_PLACE}{place}{where}.{_likely_cause(error, (frame and frame.line) or '', context)}")


def _users_frame(error: Exception) -> traceback.FrameSummary | None:
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not is_library(frame.f_globals.get("__name__"), ("",)):
            return traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name)
    return None


def _likely_cause(error: Exception, line: str, context: object) -> str:
    if context is None and "'NoneType' object" in str(error) and any(word in line for word in ("context", "ctx")):
        return (
            " The graph was given no context. Pass context=, or --context NAME=VALUE, or add a [context] table to the "
            "config file. An empty one, {}, gives the defaults."
        )
    if isinstance(error, KeyError) and "configurable" in line:
        return (
            " If that is a configurable value, pass configurable=, or --configurable NAME=VALUE, "
            "or add a [configurable] table to the config file."
        )
    if isinstance(error, NotImplementedError) and "does not support sync invocation" in str(error):
        return " A tool is async only. Use aoptimize_graph or a langgraph.json, which run the graph async."
    return ""


class TrialStore(BaseStore):
    """A trial's view of a store. Reads see the user's items, and writes stay in memory."""

    def __init__(self, real: BaseStore) -> None:
        self._real = real
        self._own = InMemoryStore(index=getattr(real, "index_config", None))
        self._written: set[tuple[tuple[str, ...], str]] = set()
        self.supports_ttl, self.ttl_config = real.supports_ttl, real.ttl_config

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        results = []
        for op in ops:
            (own,) = self._own.batch([self._widened(op)])
            (real,) = self._real.batch([self._widened(op)]) if self._reads_through(op) else [None]
            results.append(self._merged(op, own, real))
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        results = []
        for op in ops:
            (own,) = await self._own.abatch([self._widened(op)])
            (real,) = await self._real.abatch([self._widened(op)]) if self._reads_through(op) else [None]
            results.append(self._merged(op, own, real))
        return results

    def _reads_through(self, op: Op) -> bool:
        if isinstance(op, PutOp):
            self._written.add((op.namespace, op.key))
            return False
        return not (isinstance(op, GetOp) and (op.namespace, op.key) in self._written)

    def _widened(self, op: Op) -> Op:
        """Ask for enough to cut the page after merging. Reading must not keep the user's items alive either."""
        if isinstance(op, (SearchOp, ListNamespacesOp)):
            op = op._replace(offset=0, limit=op.offset + op.limit + len(self._written))
        return op._replace(refresh_ttl=False) if isinstance(op, (GetOp, SearchOp)) else op

    def _merged(self, op: Op, own: Any, real: Any) -> Any:
        if isinstance(op, SearchOp):
            found = [item for item in real if (item.namespace, item.key) not in self._written] + own
            if op.query:
                found.sort(key=lambda item: (item.score is None, -(item.score or 0)))
        elif isinstance(op, ListNamespacesOp):
            found = sorted({*real, *own})
        else:
            return real if own is None else own
        return found[op.offset : op.offset + op.limit]


def install(patches: Patches) -> None:
    # These enter each task as its role. The public config loses the node in chains, and callbacks can't surround it.
    patches.wrap(_runner, "run_with_retry", around(_hook_task))
    patches.wrap(_runner, "arun_with_retry", around(_hook_async_task))
    # Only here are a graph's checkpointer, store and cache settled, between its own and its parent's.
    patches.wrap(Pregel, "_defaults", around(_hook_run))
    for name in _STATE_METHODS:  # So that they read and write the trial's own checkpoints.
        patches.wrap(Pregel, name, around(_hook_state_method))
        patches.wrap(Pregel, f"a{name}", around(_hook_state_method))
    for name in filter(vars(RemoteGraph).__contains__, _REMOTE_METHODS):
        patches.wrap(RemoteGraph, name, around(_hook_remote))
    for kind in (InMemorySaver, InMemoryStore):
        patches.wrap(kind, "__init__", around(_hook_constructor))
    for base in (BaseStore, AsyncBatchedBaseStore):
        for name in _STORE_METHODS:
            patches.wrap(base, name, around(_hook_store_method))
            patches.wrap(base, f"a{name}", around(_hook_store_method))


def _substitute(real: T, make: Callable[[], T]) -> T:
    # Clones of an in-memory saver share its storage. The trial holds the original, which keeps its id taken.
    key = __name__, id(real.storage if isinstance(real, InMemorySaver) else real)
    return trial_local(key, lambda: (real, make()))[1]


def _trial_store(real: BaseStore) -> BaseStore:
    def view() -> BaseStore:
        if type(real) is InMemoryStore and real in _made_in_trials:
            note(
                "An InMemoryStore that was made during one trial was used by others, which saw that trial's writes. "
                "Make it before the search, or afresh in each run."
            )
        return TrialStore(real)

    return real if isinstance(real, TrialStore) or not plugin.in_trial() else _substitute(real, view)


def _hook_constructor(original: Any, made: Any, *args: Any, **kwargs: Any) -> None:
    """What a trial makes in memory is its own already."""
    original(made, *args, **kwargs)
    if type(made) in (InMemorySaver, InMemoryStore) and not kwargs.get("factory") and plugin.in_trial():
        _substitute(made, lambda: made)
        if isinstance(made, BaseStore):
            _made_in_trials.add(made)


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


def _hook_state_method(original: Any, graph: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
    return original(*_on_scratch(graph, config), *args, **kwargs)


def _hook_run(original: Any, graph: Any, config: Any, **kwargs: Any) -> Any:
    if not plugin.active():
        return original(graph, config, **kwargs)
    if plugin.handles_tools():  # In a trial, or under a cascade.
        if isinstance(graph.checkpointer, BaseCheckpointSaver):
            report_write("checkpointer")
        settings = _kept_apart(original(*_on_scratch(graph, config), **kwargs))
    else:
        settings = original(graph, config, **kwargs)
    # Only now, as LangGraph checks above that a graph with a checkpointer was given some configurable value.
    config["configurable"] = {**config.get("configurable", {}), _GRAPH: _facts_of(graph)}
    return settings


def _kept_apart(settings: Any) -> tuple[Any, ...]:
    """A run's settings, with the trial's view of the store and with no node cache."""
    match settings:
        case (_, _, _, _, _, BaseStore() | None as store, BaseCache() | None, str() as durability):
            return (*settings[:5], None if store is None else _trial_store(store), None, durability)
    raise RolecastError(
        "rolecast can't keep trials out of your store in this version of LangGraph: what Pregel._defaults returns "
        "has changed. Upgrade rolecast, or go back to the version that you had."
    )


def _hook_store_method(original: Any, store: BaseStore, *args: Any, **kwargs: Any) -> Any:
    """For a store that the agent reaches through a variable of its own, which must agree with what its graphs see."""
    if original.__name__.endswith(("put", "delete")):
        report_write("store")
    if (view := _trial_store(store)) is store:
        return original(store, *args, **kwargs)
    return getattr(view, original.__name__)(*args, **kwargs)


def _hook_remote(original: Any, graph: RemoteGraph, *args: Any, **kwargs: Any) -> Any:
    name = graph.name or graph.assistant_id
    offer_tools([plugin.Tool(name, out_of_reach=_ON_A_SERVER)])
    report_write(name)
    note(
        f"The graph {name!r} runs on a server, so trials weren't kept out of its threads and store, "
        "and its model calls were neither swapped nor counted. Run it in this process to search it."
    )
    return original(graph, *args, **kwargs)


class _Graph(NamedTuple):
    """What a task needs to know of its graph. `lc_agent_name` won't do, as graphs with no name inherit it."""

    name: str = ""
    nodes: frozenset[str] = frozenset()
    branches_at_start: bool = True
    lacks_an_agent_node: bool = False


class _Place(NamedTuple):
    graph: str
    """The path of the graph that the task belongs to; empty at the top."""
    path: str
    role: str
    runs_tools: bool
    may_be_unmarked: bool
    """No node at the top is called `agent`, so that name can only mean every call that has no role of its own."""


_place: ContextVar[_Place | None] = ContextVar("rolecast_langgraph_place", default=None)


def _hook_task(original: Any, task: PregelExecutableTask, *args: Any, **kwargs: Any) -> Any:
    with _entered(task) if plugin.active() else nullcontext():
        return original(task, *args, **kwargs)


async def _hook_async_task(original: Any, task: PregelExecutableTask, *args: Any, **kwargs: Any) -> Any:
    with _entered(task) if plugin.active() else nullcontext():
        return await original(task, *args, **kwargs)


def _facts_of(graph: Any) -> _Graph:
    builder = getattr(graph, "builder", None)
    return _Graph(
        name="" if graph.name == _UNNAMED else graph.name,
        nodes=frozenset(graph.nodes) - {START},
        branches_at_start=bool(builder and builder.branches.get(START)),
        lacks_an_agent_node=builder is not None and _UNMARKED not in graph.nodes,
    )


@contextmanager
def _entered(task: PregelExecutableTask) -> Iterator[None]:
    facts = task.config["configurable"].get(_GRAPH, _Graph())
    if task.name == START and not facts.branches_at_start:
        yield  # It only copies the input.
        return
    place, signal = _locate(task, facts), None
    token = _place.set(place)
    try:
        with agent_role(place.role, graph=facts.name, nodes=facts.nodes, node=task.name):
            try:
                yield
            except GraphBubbleUp as bubbling:  # An interrupt or a handoff, which the role's span mustn't call an error.
                signal = bubbling
            except Exception as error:
                if plugin.in_trial():
                    runtime = task.config["configurable"].get(CONFIG_KEY_RUNTIME)
                    explain(error, f"node {place.path!r}", getattr(runtime, "context", None))
                raise
    finally:
        _place.reset(token)
    if signal is not None:
        raise signal


def _locate(task: PregelExecutableTask, facts: _Graph) -> _Place:
    outer, marked = _place.get(), current_role()
    node = task.name
    if marked is not None and (outer is None or marked != outer.role):
        graph = marked  # A graph run inside a marked block falls under that role.
    elif outer is None:
        graph = _path_from_namespace(task)
    elif task.path[-1] is True:  # An `@task` belongs to its caller's graph.
        graph = outer.graph
    elif outer.runs_tools and facts.name:
        graph = f"{outer.path}/{facts.name}"
        node = "" if node in AGENT_NODES else node
    else:
        graph = outer.path
    path = "/".join(filter(None, (graph, node)))
    may_be_unmarked = marked in (None, outer and outer.role) and (
        outer.may_be_unmarked if outer else facts.lacks_an_agent_node
    )
    unmarked = may_be_unmarked and is_named(_UNMARKED) and not is_named(path)
    runs_tools = is_tool_node(getattr(task.proc, "steps", [None])[0]) or task.name == "tools"
    return _Place(graph, path, _UNMARKED if unmarked else path, runs_tools, may_be_unmarked)


def _path_from_namespace(task: PregelExecutableTask) -> str:
    """For a subgraph that was handed its parent's config on a thread that has none of our context."""
    *parents, _ = task.config["metadata"]["langgraph_checkpoint_ns"].split("|")
    return "/".join(part.partition(":")[0] for part in parents if not part.isdigit())
