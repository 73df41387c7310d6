"""Runs a graph on one input."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

from langchain_core.messages import HumanMessage
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER

from rolecast import UsageError, plugin
from rolecast_langgraph._graphs.conversation import Thread
from rolecast_langgraph._graphs.survey import Graph

_INTERRUPT = "__interrupt__"
_USUAL_INPUTS = frozenset(
    {"input", "question", "query", "prompt", "task", "problem", "request", "text", "topic", "message", "instruction"}
)


class GraphInterrupted(Exception):
    """The graph stopped to wait for someone, so there is no answer to score."""


def runner(graph: Graph, needs_async: bool, config: Any = None, context: Any = None) -> Callable[..., Any]:
    """In a trial, the graph runs on scratch state and must finish. In production it runs as `invoke` would run it."""
    fields = _input_fields(graph)

    def run(input: Any, thread: Thread | None = None) -> Any:
        if not plugin.in_trial():
            return graph.invoke(_as_state(input, fields), config, context=context)
        trial = _Trial(graph, config, thread)
        state = _as_state(input, fields)
        for event in graph.stream(state, trial.config, context=context, stream_mode=["updates", "values"]):
            trial.see(event)
        return trial.output()

    async def arun(input: Any, thread: Thread | None = None) -> Any:
        if not plugin.in_trial():
            return await graph.ainvoke(_as_state(input, fields), config, context=context)
        trial = _Trial(graph, config, thread)
        state = _as_state(input, fields)
        async for event in graph.astream(state, trial.config, context=context, stream_mode=["updates", "values"]):
            trial.see(event)
        return trial.output()

    return arun if needs_async else run


def input_check(graph: Graph) -> Callable[[Any], object]:
    fields = _input_fields(graph)

    def check(input: Any) -> None:
        try:
            copy.deepcopy(input)  # The executor makes each trial's copy, and would share an input that has none.
        except Exception as error:
            raise UsageError(
                f"Each trial needs its own copy of the input, and this one can't be copied: {error}. "
                "Pass clients and connections in context= instead."
            ) from error
        _as_state(input, fields)

    return check


class _TrialConfig(dict[str, Any]):
    pass


def fresh_thread(config: Any, thread: Thread | None = None) -> Any:
    """The config for one run in a trial. One that was made here is kept, so that a factory sees its graph's thread."""
    if isinstance(config, _TrialConfig):
        return config
    configurable = {**(config or {}).get("configurable", {}), "thread_id": thread.id if thread else str(uuid.uuid4())}
    configurable.pop("checkpoint_id", None)
    fresh = _TrialConfig(config or {}, configurable=configurable)
    fresh.pop("run_id", None)
    return fresh


class _Trial:
    """Reads the stream that `invoke` reads, because `invoke` returns from a static interrupt without a sign."""

    def __init__(self, graph: Graph, config: Any, thread: Thread | None) -> None:
        self.config = fresh_thread(config, thread)
        if thread:
            self.config["configurable"][CONFIG_KEY_CHECKPOINTER] = thread.saver(graph)
        self._thread = thread
        self._graph = graph
        self._latest: Any = None
        self._interrupts: list[Any] | None = None

    def see(self, event: Any) -> None:
        mode, payload = event
        if mode == "values":
            self._latest = payload
        elif isinstance(payload, dict) and _INTERRUPT in payload:
            self._interrupts = [*(self._interrupts or ()), *payload[_INTERRUPT]]

    def output(self) -> Any:
        if self._thread:
            self._thread.turn_ended(self._graph, self.config, self._interrupts)
        if self._thread or self._interrupts is None:
            return self._latest
        if self._interrupts:
            raise GraphInterrupted(
                f"The graph stopped at interrupt({self._interrupts[0].value!r}) before it finished. "
                "Answer it with conversation=Conversation(on_interrupt=...), or --on-interrupt."
            )
        if self._graph.checkpointer and not self._graph.get_state(self.config).next:
            return self._latest  # `interrupt_after` on the last node: nothing was left to do.
        raise GraphInterrupted(
            "The graph stopped at its interrupt_before or interrupt_after before it finished. "
            "Compile it without them for the search, or go on with conversation=Conversation(on_interrupt=True)."
        )


class _Fields(NamedTuple):
    names: list[str]
    """The keys of the graph's input. Empty where the input is taken whole, as an `@entrypoint` takes it."""
    obvious: str | None
    """The one that a bare value, such as a spreadsheet's cell, must be meant for."""


def _input_fields(graph: Graph) -> _Fields:
    if (builder := getattr(graph, "builder", None)) is None:
        return _Fields([], None)
    schema = builder.input_schema
    names = [name for name in builder.schemas[schema] if name != "__root__"]
    required = [name for name, field in getattr(schema, "model_fields", {}).items() if field.is_required()]
    required += getattr(schema, "__required_keys__", ())
    usual = [name for name in names if name.lower().removeprefix("user_") in _USUAL_INPUTS]
    return _Fields(names, next((some[0] for some in (names, required, usual) if len(some) == 1), None))


def _as_state(input: Any, fields: _Fields) -> Any:
    if not fields.names or not isinstance(input, (str, list, int, float)):
        return input
    if "messages" in fields.names:
        return {"messages": input if isinstance(input, list) else [HumanMessage(str(input))]}
    if fields.obvious is not None:
        return {fields.obvious: input}
    raise UsageError(
        f"This graph takes a dict with any of {', '.join(fields.names)}, and the input is a {type(input).__name__}. "
        f"Write each input like {{{fields.names[0]!r}: ...}}, or load the columns of those names: "
        f"Dataset.load(path, input=[{fields.names[0]!r}])."
    )
