"""What can be learnt about a graph without running it: its parts, its roles, and whether it is sync or async."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from types import FunctionType, MethodType
from typing import Any, Literal, TypeAlias

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import BaseTool
from langgraph._internal._runnable import RunnableCallable
from langgraph.constants import START
from langgraph.func import _TaskFunction
from langgraph.pregel import Pregel

from rolecast.plugin import References, Variables, is_library, walk

Graph: TypeAlias = Pregel[Any, Any, Any, Any]
Way: TypeAlias = Literal["sync", "async"]

_FRAMEWORK = ("langchain", "langgraph", "langsmith", "rolecast")
_FUNCTIONS = ("func", "afunc", "coroutine", "_wrap_tool_call", "_awrap_tool_call")
_RUNNABLES = ("first", "middle", "last", "steps", "steps__", "bound", "mapper", "runnable", "fallbacks", "branches")
_WRAPPING_HOOKS = ("wrap_model_call", "wrap_tool_call")
_HOOKS = ("before_agent", "before_model", *_WRAPPING_HOOKS, "after_model", "after_agent")
_ways: weakref.WeakKeyDictionary[Graph, Way | None] = weakref.WeakKeyDictionary()


def survey(roots: Callable[[], Iterable[object]]) -> References:
    return References(roots, _parts_of, _FRAMEWORK)


def _parts_of(thing: Any) -> Iterator[object]:
    """What LangGraph itself calls when it runs `thing`, and the texts that define it."""
    kind = type(thing)  # Not isinstance, which would wake a lazy proxy.
    if issubclass(kind, Pregel):
        builder = getattr(thing, "builder", None)
        yield f"nodes {sorted(thing.nodes)}, edges {sorted(getattr(builder, 'edges', ()))}"
        yield from (node.bound for node in thing.nodes.values())
        for branches in getattr(builder, "branches", {}).values():
            yield from (branch.path for branch in branches.values())
    elif issubclass(kind, BasePromptTemplate):
        for message in getattr(thing, "messages", [thing]):
            yield getattr(getattr(message, "prompt", message), "template", message)
    elif issubclass(kind, SystemMessage):
        yield str(thing.content)
    elif issubclass(kind, BaseChatModel):
        yield from map(vars(thing).get, ("model", "model_name", "model_id"))
    elif issubclass(kind, (Runnable, _TaskFunction)):
        held = vars(thing)
        yield from (held[name] for name in _FUNCTIONS if callable(held.get(name)))
        yield from _runnables_in([held.get(name) for name in (*_RUNNABLES, "default")])
        if is_tool_node(thing):
            yield from thing.tools_by_name.values()
        elif issubclass(kind, BaseTool):
            yield f"{thing.name}: {thing.description}"


def _runnables_in(value: object) -> Iterator[object]:
    if isinstance(value, Runnable):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _runnables_in(item)


def is_tool_node(thing: object) -> bool:
    """By name, as LangChain 1.0.0 has a private class of its own for `create_agent`."""
    return any(kind.__name__ in ("ToolNode", "_ToolNode") for kind in type(thing).__mro__)


def check_roles(graph: Graph, options: Iterable[object], roles: Collection[str]) -> None:
    """The `options`, such as a context, may hand the nodes code that marks roles."""
    found, nodes = survey(lambda: [graph, *options]), dict(_nodes(graph))
    tasks = [getattr(task.func, "__name__", "") for task in found.instances(_TaskFunction)]
    # Only a run shows which graphs a function invokes, and in which graph a task is called.
    functions = tuple(f"{path}/" for path, node in nodes.items() if not isinstance(node, Pregel))
    roles = [role for role in roles if not role.startswith(functions) and role.rpartition("/")[2] not in tasks]
    roles = [role for role in roles if not role.endswith(START)]
    known = [path for path in nodes if not path.endswith(START)]
    found.check_roles(roles, [*known, *tasks], more=not hasattr(graph, "builder"), noun="node")


def _nodes(graph: Graph, prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, node in graph.nodes.items():
        yield prefix + name, node.bound
        if isinstance(node.bound, Pregel):
            yield from _nodes(node.bound, f"{prefix}{name}/")


def required_way(graph: Graph) -> Way | None:
    """Whether it must be run with `invoke` or with `ainvoke`. None if either will do."""
    if graph not in _ways:
        found = survey(lambda: [graph])
        # What LangGraph itself calls decides first, and then what that refers to, such as subagents.
        _ways[graph] = _required_by(found.parts) or _required_by(found.reached)
    return _ways[graph]


def _required_by(things: Iterable[object]) -> Way | None:
    ways = {way for thing in things for way in _requirements(thing)}
    return "async" if "async" in ways else "sync" if ways else None


def _requirements(thing: object) -> Iterator[Way]:
    if isinstance(thing, Pregel):
        if any(getattr(node, "timeout", None) for node in thing.nodes.values()):
            yield "async"
        if _is_stub(thing.checkpointer, "aget_tuple") or _is_stub(thing.store, "abatch"):
            yield "sync"
    elif isinstance(thing, (RunnableCallable, RunnableLambda)) and getattr(thing, "func", None) is None:
        yield "async"
    elif isinstance(thing, BaseTool):
        if getattr(thing, "func", True) is None or (not hasattr(thing, "func") and _is_stub(thing, "_run")):
            yield "async"
    elif isinstance(thing, (FunctionType, MethodType)):
        owners = (part.__self__ for part in walk([thing], _langchain_closure) if isinstance(part, MethodType))
        for middleware in (owner for owner in owners if hasattr(type(owner), "awrap_model_call")):
            kinds = (kind for kind in type(middleware).__mro__ if kind.__name__ != "AgentMiddleware")
            own = {name for kind in kinds for name in vars(kind)}
            if any(f"a{hook}" in own and hook not in own for hook in _HOOKS):
                yield "async"
            if any(hook in own and f"a{hook}" not in own for hook in _WRAPPING_HOOKS):
                yield "sync"


def _is_stub(owner: object, method: str) -> bool:
    """Whether it does nothing but raise, as the async methods of `SqliteSaver` and `PostgresSaver` do."""
    code = getattr(getattr(type(owner), method, None), "__code__", None)
    return code is not None and code.co_names[:1] == ("NotImplementedError",)


def _langchain_closure(thing: object) -> list[object]:
    """`create_agent` keeps its middleware only in closures."""
    if isinstance(thing, FunctionType) and is_library(thing.__globals__.get("__name__"), ("langchain", "langsmith")):
        variables = Variables(thing)
        return [*variables.defaults.values(), *variables.closure.values()]
    return []
