"""Recognises a function that builds a graph, and calls it as LangGraph's server does."""

from __future__ import annotations

import asyncio
import functools
import inspect
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from dataclasses import dataclass
from inspect import Parameter
from types import FunctionType
from typing import Any

from langgraph.func import entrypoint
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore

from rolecast import UsageError
from rolecast.plugin import References
from rolecast_langgraph._graphs.failures import explain
from rolecast_langgraph._graphs.options import Options

_A_GRAPH = re.compile(r"\b(CompiledStateGraph|CompiledGraph|StateGraph|Pregel)\b")


@dataclass(frozen=True)
class Factory:
    """A function that builds a graph."""

    build: Callable[..., Any]
    certain: bool = True
    """The user said that it builds a graph."""
    served: bool = False
    """The server gives its config to a parameter of any name."""

    def __post_init__(self) -> None:
        if unknown := [each.name for each in _required(self.build) if not self._takes(each)]:
            raise UsageError(
                f"A graph's factory takes nothing, a config or a ServerRuntime, and this function takes {unknown[0]}. "
                "Give it that with functools.partial; for a function of one input, use rolecast.optimize."
            )

    async def open(self, options: Options, store: Callable[[], BaseStore], stack: AsyncExitStack) -> object:
        """What it returns or, as a context manager, yields until `stack` closes. Its sync parts get a thread."""
        arguments: dict[str, Any] = {}
        for parameter in _parameters(self.build):
            if (kind := self._takes(parameter)) == "config":
                arguments[parameter.name] = options.config
            elif kind == "runtime":
                arguments[parameter.name] = _server_runtime(store(), options.context)
        try:
            built = await asyncio.to_thread(self.build, **arguments)
            if isinstance(built, AbstractAsyncContextManager):
                return await stack.enter_async_context(built)
            if isinstance(built, AbstractContextManager):
                entered = await asyncio.to_thread(built.__enter__)
                stack.push_async_exit(lambda *error: asyncio.to_thread(built.__exit__, *error))
                return entered
            return await built if inspect.isawaitable(built) else built
        except Exception as error:
            explain(error, "the graph's factory", options.context)
            raise

    def _takes(self, parameter: Parameter) -> str | None:
        return _asks_for(parameter) or ("config" if self.served and parameter.default is Parameter.empty else None)


def as_factory(target: object) -> Factory | None:
    """It calls nothing. A function that can take an input is a plain one, unless its signature says otherwise."""
    if isinstance(target, Factory):
        return target
    if not callable(target) or not all(map(_asks_for, _required(target))):
        return None
    if _returns_a_graph(target):
        return Factory(target)
    try:
        signature = inspect.signature(target)
    except ValueError:  # Some built-ins have no signature.
        return None
    first = next((each for each in signature.parameters.values() if each.kind is not Parameter.KEYWORD_ONLY), None)
    if (first is None or _asks_for(first)) and any(map(_makes_graphs, References(lambda: [target]).reached)):
        return Factory(target, certain=False)
    return None


def _server_runtime(store: BaseStore, context: Any) -> object:
    try:
        from langgraph_sdk.runtime import _ExecutionRuntime
    except ImportError:
        raise UsageError("This factory takes a runtime, which needs a newer langgraph-sdk. Take a config.") from None
    return _ExecutionRuntime(access_context="threads.create_run", store=store, context=context)


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    given = function.keywords if isinstance(function, functools.partial) else {}
    named = (each for each in parameters if each.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD))
    return [each for each in named if each.name not in given]


def _required(function: Callable[..., Any]) -> list[Parameter]:
    return [each for each in _parameters(function) if each.default is Parameter.empty]


def _asks_for(parameter: Parameter) -> str | None:
    """Annotations are read as text, since they often name what only a type checker imports."""
    annotation = "" if parameter.annotation is Parameter.empty else str(parameter.annotation)
    if "ServerRuntime" in annotation or (parameter.name == "runtime" and not annotation):
        return "runtime"
    may_be_a_dict = not annotation or re.search(r"\b(dict|Dict|Mapping|Any)\b", annotation)
    return "config" if "RunnableConfig" in annotation or (parameter.name == "config" and may_be_a_dict) else None


def _returns_a_graph(function: object) -> bool:
    function = function.func if isinstance(function, functools.partial) else function
    return isinstance(function, FunctionType) and bool(_A_GRAPH.search(str(function.__annotations__.get("return"))))


def _makes_graphs(value: object) -> bool:
    kind = value if isinstance(value, type) else type(value)
    return issubclass(kind, (StateGraph, Pregel, entrypoint)) or _returns_a_graph(value)
