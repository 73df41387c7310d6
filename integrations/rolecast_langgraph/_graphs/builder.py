"""Runs a graph that is made for each run: a factory's, or one that LangGraph's server would complete."""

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
from rolecast_langgraph._graphs.conversation import Thread
from rolecast_langgraph._graphs.factories import Factory
from rolecast_langgraph._graphs.options import Options
from rolecast_langgraph._graphs.running import fresh_thread, runner
from rolecast_langgraph._graphs.survey import Graph, required_way


class NotAGraph(UsageError):
    pass


class Builder:
    def __init__(self, source: Graph | Factory, options: Options, server: Mapping[str, Any] | None) -> None:
        """`server` has the settings of a `langgraph.json`, if the graph comes from one."""
        self._source, self._server = source, server
        self._options = options if server is None else options.mirrored()

    @functools.cached_property
    def sample(self) -> Graph:
        """A graph to look at, which is never run."""
        try:
            return plugin.run_apart(self._build_sample())
        except RolecastError:
            raise
        except Exception as error:
            raise UsageError(f"The graph can't be built. {plugin.describe_error(error)}") from error

    def options_for(self, graph: Graph) -> Options:
        return self._options if self._server is None else self._options.served_to(graph)

    async def run(self, input: Any, thread: Thread | None = None) -> Any:
        config = self._options.config
        config = fresh_thread(config, thread) if plugin.in_trial() else {"configurable": {}, **(config or {})}
        async with AsyncExitStack() as stack:
            graph = await self._build(config, stack)
            is_async = required_way(graph) != "sync"
            run = runner(self._completed(graph), is_async, config, self.options_for(graph).context)
            return await (run(input, thread) if is_async else asyncio.to_thread(run, input, thread))

    async def _build_sample(self) -> Graph:
        async with AsyncExitStack() as stack:
            graph = await self._build(fresh_thread(self._options.config), stack)
            self._completed(graph)  # So that a store that can't be made is an error now.
            return graph

    async def _build(self, config: Any, stack: AsyncExitStack) -> Graph:
        built: object = self._source
        if isinstance(built, Factory):
            built = await built.open(self._options._replace(config=config), self._store, stack)
        if isinstance(built, StateGraph):
            return built.compile()
        if not isinstance(built, Pregel):
            raise NotAGraph(f"The factory must return a graph, and it returned {built!r:.80}.")
        return built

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
