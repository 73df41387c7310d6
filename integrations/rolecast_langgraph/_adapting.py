"""Makes a graph, or a factory of one, ready for trials."""

from __future__ import annotations

import asyncio
import dataclasses
import difflib
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from dataclasses import dataclass
from inspect import Parameter
from types import FunctionType
from typing import Any, NamedTuple

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore
from pydantic import BaseModel

from rolecast import RolecastError, UsageError, plugin
from rolecast._adapters import References, check_options, describe_error, run_apart, trial_local
from rolecast_langgraph import _tools
from rolecast_langgraph._clients import check_model, reason
from rolecast_langgraph._graph_hooks import explain
from rolecast_langgraph._running import (
    Graph,
    GraphRun,
    Thread,
    check_input,
    check_roles,
    converse,
    on_thread,
    required_way,
    survey,
)

_OPTIONS = ("config", "context", "configurable")
_NEAR_MISS = 0.85

_A_GRAPH = re.compile(r"\b(CompiledStateGraph|CompiledGraph|StateGraph|Pregel)\b")


class Options(NamedTuple):
    """What every run of the graph is given beside its input."""

    config: Any
    context: Any

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Options:
        check_options(given, _OPTIONS)
        config, context, configurable = map(given.get, _OPTIONS)
        if config is not None and not issubclass(type(config), Mapping):
            raise UsageError(
                f"config is the dict that graph.invoke takes, like {{'configurable': ...}}, not {config!r}."
            )
        if not isinstance(configurable, Mapping | None):
            raise UsageError(f"configurable is a dict of names and values, not {configurable!r:.80}.")
        return cls(_over(config, configurable) if configurable else config, context)

    def mirrored(self) -> Options:
        """LangGraph's server gives a context to the config too, for code that is older than contexts."""
        return self._replace(config=_over(self.config, self.context if isinstance(self.context, dict) else {}))

    def served_to(self, graph: Pregel[Any, Any, Any, Any]) -> Options:
        """And it always gives a context, with those configurable values that the graph's schema has."""
        if not isinstance(self.context, dict | None):
            return self
        fields, values = _fields(graph.context_schema), self.config["configurable"]
        context = {name: value for name, value in values.items() if not fields or name in fields}
        return self._replace(context=context | (self.context or {}))

    def check_context(self, graph: Pregel[Any, Any, Any, Any]) -> None:
        """LangGraph would fail on a wrong name in every trial or, for some schemas, pass over it."""
        schema, context = graph.context_schema, self.context
        if not isinstance(context, dict) or not isinstance(schema, type) or not (fields := _fields(schema)):
            return
        listed = f"Its fields: {', '.join(fields)}."
        for name in (*context, *(self.config or {}).get("configurable", ())):
            unset = [field for field in fields if field not in context]
            if name not in fields and (near := difflib.get_close_matches(str(name), unset, n=1, cutoff=_NEAR_MISS)):
                raise UsageError(f"The graph's context has no {name!r}. Did you mean {near[0]!r}? {listed}")
        try:
            schema(**context)
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"The graph's context can't be made: {reason(error)}. {listed} "
                "Give them with context=, or --context NAME=VALUE, or a [context] table in the config file."
            ) from error


def _over(config: Any, configurable: Mapping[str, Any]) -> Any:
    return {**(config or {}), "configurable": {**configurable, **(config or {}).get("configurable", {})}}


def _fields(schema: Any) -> list[str]:
    if dataclasses.is_dataclass(schema):
        return [field.name for field in dataclasses.fields(schema)]
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return list(schema.model_fields)
    return sorted({*getattr(schema, "__required_keys__", ()), *getattr(schema, "__optional_keys__", ())})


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


def adapt(target: Any, server: Mapping[str, Any] | None = None, **options: Any) -> plugin.Agent | None:
    """None if the target is neither. `server` has the settings of the `langgraph.json` that named it, if one did.

    All but the running is put off until it is asked for: a deployment may adapt its graph on every request.
    """
    source = _served(target) if server is not None else target if is_graph(target) else as_factory(target)
    if source is None:
        return None
    graphs = _Graphs(source, Options.checked(options), server)
    if isinstance(source, Factory) and not source.certain and not isinstance(graphs.built, (Pregel, StateGraph)):
        return None
    run: Any = graphs.build_and_run
    arun = run
    if isinstance(source, Pregel) and server is None:
        way = required_way(source)
        run = graphs.arun if way == "async" else graphs.run
        arun = graphs.run if way == "sync" else graphs.arun
    found = survey(lambda: [source.build, graphs.sample] if isinstance(source, Factory) else [source])
    return plugin.Agent(
        run=run,
        arun=arun,
        converse=functools.partial(converse, arun),
        check_roles=lambda names: check_roles(graphs.sample, options.values(), names),
        check_model=check_model,
        check_input=graphs.check_input,
        sources=found,
        tools=lambda: filter(None, map(_tools.describe, found.parts)),
    )


def is_graph(target: object) -> bool:
    if isinstance(target, StateGraph):
        raise UsageError("This StateGraph isn't compiled. Pass what its .compile() returns.")
    return isinstance(target, Pregel)


def _served(target: Any) -> Graph | Factory:
    if isinstance(target, (StateGraph, Pregel)):
        return _compiled(target)
    if not callable(target):
        raise UsageError(f"langgraph.json must name a graph or a factory of one, not a {type(target).__name__}.")
    return Factory(target, served=True)


def _compiled(built: object) -> Graph:
    if isinstance(built, StateGraph):
        return built.compile()
    if not isinstance(built, Pregel):
        raise UsageError(f"The factory must return a graph, and it returned {built!r:.80}.")
    return built


class _Graphs:
    """Runs the user's graph, or one that is made for each run: by a factory, or as LangGraph's server would."""

    def __init__(self, source: Graph | Factory, options: Options, server: Mapping[str, Any] | None) -> None:
        self._source, self._server = source, server
        self._options = options if server is None else options.mirrored()
        self._context_is_checked = False

    @functools.cached_property
    def built(self) -> object:
        """What a factory gives, to look at. It is never run."""

        async def build() -> object:
            async with AsyncExitStack() as stack:
                built = await self._build(on_thread(self._options.config, Thread()), stack)
                if isinstance(built, (Pregel, StateGraph)):
                    self._completed(_compiled(built))  # So that a store that can't be made is an error now.
                return built

        try:
            return run_apart(build())
        except RolecastError:
            raise
        except Exception as error:
            raise UsageError(f"The graph can't be built. {describe_error(error)}") from error

    @functools.cached_property
    def sample(self) -> Graph:
        return _compiled(self.built if isinstance(self._source, Factory) or self._server else self._source)

    def check_input(self, input: Any) -> None:
        if not self._context_is_checked:
            self._options_for(self.sample).check_context(self.sample)
            self._context_is_checked = True
        check_input(self.sample, input)

    def run(self, input: Any, thread: Thread | None = None) -> Any:
        return GraphRun(self.sample, self._config(thread), self._options.context, thread).invoke(input)

    async def arun(self, input: Any, thread: Thread | None = None) -> Any:
        return await GraphRun(self.sample, self._config(thread), self._options.context, thread).ainvoke(input)

    async def build_and_run(self, input: Any, thread: Thread | None = None) -> Any:
        config = {"configurable": {}, **(self._config(thread) or {})}  # A factory sees its graph's thread.
        async with AsyncExitStack() as stack:
            graph = _compiled(await self._build(config, stack))
            run = GraphRun(self._completed(graph), config, self._options_for(graph).context, thread)
            return await (asyncio.to_thread(run.invoke, input) if required_way(graph) == "sync" else run.ainvoke(input))

    def _config(self, thread: Thread | None) -> Any:
        return on_thread(self._options.config, thread or Thread()) if plugin.in_trial() else self._options.config

    def _options_for(self, graph: Graph) -> Options:
        return self._options if self._server is None else self._options.served_to(graph)

    async def _build(self, config: Any, stack: AsyncExitStack) -> object:
        if not isinstance(self._source, Factory):
            return self._source
        return await self._source.open(self._options._replace(config=config), self._store, stack)

    def _completed(self, graph: Graph) -> Graph:
        """A served graph counts on the server for a checkpointer and a store. Each trial's start empty."""
        if self._server is None:
            return graph
        checkpointer = graph.checkpointer
        if checkpointer in (None, True):
            checkpointer = trial_local((self, InMemorySaver), InMemorySaver)
        store = self._store() if graph.store is None else graph.store
        return graph.copy({"checkpointer": checkpointer, "store": store})

    def _store(self) -> BaseStore:
        index = (self._server or {}).get("index")
        return trial_local((self, InMemoryStore), lambda: InMemoryStore(index=index))
