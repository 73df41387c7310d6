"""Makes a graph, or a factory of one, ready for trials."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from langgraph.store.memory import InMemoryStore

from rolecast import RolecastError, UsageError, plugin
from rolecast_langgraph import _tools
from rolecast_langgraph._graphs.conversation import Thread, converse
from rolecast_langgraph._graphs.factories import Factory, as_factory
from rolecast_langgraph._graphs.options import Options
from rolecast_langgraph._graphs.running import GraphRun, check_input, on_thread
from rolecast_langgraph._graphs.survey import Graph, check_roles, required_way, survey
from rolecast_langgraph._models.clients import check_model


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
            return plugin.run_apart(build())
        except RolecastError:
            raise
        except Exception as error:
            raise UsageError(f"The graph can't be built. {plugin.describe_error(error)}") from error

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
            checkpointer = plugin.trial_local((self, InMemorySaver), InMemorySaver)
        store = self._store() if graph.store is None else graph.store
        return graph.copy({"checkpointer": checkpointer, "store": store})

    def _store(self) -> BaseStore:
        index = (self._server or {}).get("index")
        return plugin.trial_local((self, InMemoryStore), lambda: InMemoryStore(index=index))
