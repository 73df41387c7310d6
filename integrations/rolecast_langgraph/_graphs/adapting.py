"""Makes a graph, or a factory of one, ready for trials."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel

from rolecast import UsageError
from rolecast.plugin import Agent
from rolecast_langgraph import _tools
from rolecast_langgraph._graphs.builder import Builder, NotAGraph
from rolecast_langgraph._graphs.conversation import converse
from rolecast_langgraph._graphs.factories import Factory, as_factory
from rolecast_langgraph._graphs.options import Options
from rolecast_langgraph._graphs.running import input_check, runner
from rolecast_langgraph._graphs.survey import Graph, check_roles, required_way, survey
from rolecast_langgraph._models.clients import check_model


def adapt(target: Any, server: Mapping[str, Any] | None = None, **given: Any) -> Agent | None:
    """None if the target is neither. `server` has the settings of the `langgraph.json` that named it, if one did."""
    source = _served(target) if server is not None else target if is_graph(target) else as_factory(target)
    if source is None:
        return None
    options = Options.checked(**given)
    if isinstance(source, Pregel) and server is None:
        way = required_way(source)
        run, arun = (runner(source, is_async, *options) for is_async in (way == "async", way != "sync"))
        return _agent(run, arun, source, lambda: source, lambda graph: options)
    builder = Builder(source, options, server)
    if isinstance(source, Factory) and not source.certain:
        try:
            _ = builder.sample
        except NotAGraph:
            return None
    return _agent(builder.run, builder.run, source, lambda: builder.sample, builder.options_for)


def is_graph(target: object) -> bool:
    if isinstance(target, StateGraph):
        raise UsageError("This StateGraph isn't compiled. Pass what its .compile() returns.")
    return isinstance(target, Pregel)


def _served(target: Any) -> Graph | Factory:
    if isinstance(target, (StateGraph, Pregel)):
        return target.compile() if isinstance(target, StateGraph) else target
    if not callable(target):
        raise UsageError(f"langgraph.json must name a graph or a factory of one, not a {type(target).__name__}.")
    return Factory(target, served=True)


def _agent(
    run: Callable[[Any], Any],
    arun: Callable[..., Any],
    source: Graph | Factory,
    sample: Callable[[], Graph],
    options_for: Callable[[Graph], Options],
) -> Agent:
    """All but the running is put off until it is asked for: a deployment may adapt its graph on every request."""

    @functools.cache
    def checked_context() -> Callable[[Any], object]:
        options_for(sample()).check_context(sample())
        return input_check(sample())

    # A factory's own code counts too.
    found = survey(lambda: [source.build, sample()] if isinstance(source, Factory) else [source])
    return Agent(
        run=run,
        arun=arun,
        converse=functools.partial(converse, arun),
        check_roles=lambda names: check_roles(sample(), names),
        check_model=check_model,
        check_input=lambda input: checked_context()(input),
        sources=found,
        tools=lambda: filter(None, map(_tools.describe, found.parts)),
    )
