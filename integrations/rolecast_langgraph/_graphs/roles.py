"""Enters each LangGraph task as the role that its node path names."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from langgraph._internal._constants import CONFIG_KEY_RUNTIME
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp
from langgraph.pregel import Pregel, _runner
from langgraph.types import PregelExecutableTask

from rolecast import plugin
from rolecast.plugin import Patches
from rolecast_langgraph._graphs.failures import explain
from rolecast_langgraph._graphs.survey import is_tool_node

_UNNAMED = "LangGraph"
AGENT_NODES = ("model", "agent")
"""Where `create_agent` and `create_react_agent` call their model."""
_UNMARKED = "agent"
_GRAPH = "__rolecast_graph"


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


def install(patches: Patches) -> None:
    patches.wrap(_runner, "run_with_retry", _hook_task)
    patches.wrap(_runner, "arun_with_retry", _hook_async_task)
    patches.wrap(Pregel, "_defaults", _hook_graph_start)


def _hook_task(original: Any) -> Any:
    def run(task: PregelExecutableTask, *args: Any, **kwargs: Any) -> Any:
        if not plugin.active():
            return original(task, *args, **kwargs)
        with _entered(task):
            return original(task, *args, **kwargs)

    return run


def _hook_async_task(original: Any) -> Any:
    async def run(task: PregelExecutableTask, *args: Any, **kwargs: Any) -> Any:
        if not plugin.active():
            return await original(task, *args, **kwargs)
        with _entered(task):
            return await original(task, *args, **kwargs)

    return run


def _hook_graph_start(original: Any) -> Any:
    def defaults(graph: Any, config: Any, **kwargs: Any) -> Any:
        settings = original(graph, config, **kwargs)
        if plugin.active():
            builder = getattr(graph, "builder", None)
            facts = _Graph(
                name="" if graph.name == _UNNAMED else graph.name,
                nodes=frozenset(graph.nodes) - {START},
                branches_at_start=bool(builder and builder.branches.get(START)),
                lacks_an_agent_node=builder is not None and _UNMARKED not in graph.nodes,
            )
            config["configurable"] = {**config.get("configurable", {}), _GRAPH: facts}
        return settings

    return defaults


@contextmanager
def _entered(task: PregelExecutableTask) -> Iterator[None]:
    facts = task.config["configurable"].get(_GRAPH, _Graph())
    if task.name == START and not facts.branches_at_start:
        yield  # It only copies the input.
        return
    place, signal = _locate(task, facts), None
    token = _place.set(place)
    try:
        with plugin.agent_role(place.role, graph=facts.name, nodes=facts.nodes, node=task.name):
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
    outer, marked = _place.get(), plugin.current_role()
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
    unmarked = may_be_unmarked and plugin.is_named(_UNMARKED) and not plugin.is_named(path)
    runs_tools = is_tool_node(getattr(task.proc, "steps", [None])[0]) or task.name == "tools"
    return _Place(graph, path, _UNMARKED if unmarked else path, runs_tools, may_be_unmarked)


def _path_from_namespace(task: PregelExecutableTask) -> str:
    """For a subgraph that was handed its parent's config on a thread that has none of our context."""
    *parents, _ = task.config["metadata"]["langgraph_checkpoint_ns"].split("|")
    return "/".join(part.partition(":")[0] for part in parents if not part.isdigit())
