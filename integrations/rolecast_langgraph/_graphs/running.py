"""Runs a graph on one input."""

from __future__ import annotations

import copy
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER
from langgraph.types import StreamMode

from rolecast import UsageError, plugin
from rolecast_langgraph._graphs.conversation import Thread
from rolecast_langgraph._graphs.survey import Graph

_INTERRUPT = "__interrupt__"
_MODES: list[StreamMode] = ["updates", "values"]
_USUAL_INPUTS = frozenset(
    {"input", "question", "query", "prompt", "task", "problem", "request", "text", "topic", "message", "instruction"}
)


class GraphInterrupted(Exception):
    """The graph stopped to wait for someone, so there is no answer to score."""


class GraphRun:
    """One run of a graph. In production it is `invoke`, and in a trial the graph must also finish.

    A trial reads the stream that `invoke` reads, because `invoke` returns from a static interrupt without a sign.
    """

    def __init__(self, graph: Graph, config: Any, context: Any, thread: Thread | None) -> None:
        """`thread` is that of a conversation, which handles interrupts itself."""
        self._graph, self._config, self._context, self._thread = graph, config, context, thread
        if thread:
            saver = {CONFIG_KEY_CHECKPOINTER: thread.saver(graph)}
            self._config = {**config, "configurable": {**config["configurable"], **saver}}
        self._latest: Any = None
        self._interrupts: list[Any] | None = None

    def invoke(self, input: Any) -> Any:
        state = _as_state(input, self._graph)
        if not plugin.in_trial():
            return self._graph.invoke(state, self._config, context=self._context)
        for event in self._graph.stream(state, self._config, context=self._context, stream_mode=_MODES):
            self._see(event)
        return self._output()

    async def ainvoke(self, input: Any) -> Any:
        state = _as_state(input, self._graph)
        if not plugin.in_trial():
            return await self._graph.ainvoke(state, self._config, context=self._context)
        async for event in self._graph.astream(state, self._config, context=self._context, stream_mode=_MODES):
            self._see(event)
        return self._output()

    def _see(self, event: Any) -> None:
        mode, payload = event
        if mode == "values":
            self._latest = payload
        elif isinstance(payload, dict) and _INTERRUPT in payload:
            self._interrupts = [*(self._interrupts or ()), *payload[_INTERRUPT]]

    def _output(self) -> Any:
        if self._thread:
            self._thread.turn_ended(self._graph, self._config, self._interrupts)
        if self._thread or self._interrupts is None:
            return self._latest
        if self._interrupts:
            raise GraphInterrupted(
                f"The graph stopped at interrupt({self._interrupts[0].value!r}) before it finished. "
                "Answer it with conversation=Conversation(on_interrupt=...), or --on-interrupt."
            )
        if self._graph.checkpointer and not self._graph.get_state(self._config).next:
            return self._latest  # `interrupt_after` on the last node: nothing was left to do.
        raise GraphInterrupted(
            "The graph stopped at its interrupt_before or interrupt_after before it finished. "
            "Compile it without them for the search, or go on with conversation=Conversation(on_interrupt=True)."
        )


def on_thread(config: Any, thread: Thread) -> Any:
    """The user's config, less what ties it to an earlier run."""
    fresh = {**(config or {})}
    fresh["configurable"] = {**fresh.get("configurable", {}), "thread_id": thread.id}
    fresh["configurable"].pop("checkpoint_id", None)
    fresh.pop("run_id", None)
    return fresh


def check_input(graph: Graph, input: Any) -> None:
    try:
        copy.deepcopy(input)  # The executor makes each trial's copy, and would share an input that has none.
    except Exception as error:
        raise UsageError(
            f"Each trial needs its own copy of the input, and this one can't be copied: {error}. "
            "Pass clients and connections in context= instead."
        ) from error
    _as_state(input, graph)


def _as_state(input: Any, graph: Graph) -> Any:
    """A bare value, such as a spreadsheet's cell, goes under the one key of the state that it must be meant for."""
    builder = getattr(graph, "builder", None)  # An `@entrypoint` has none, and takes its input whole.
    if builder is None or not isinstance(input, (str, list, int, float)):
        return input
    schema = builder.input_schema
    names = [name for name in builder.schemas[schema] if name != "__root__"]
    if not names:
        return input
    if "messages" in names:
        return {"messages": input if isinstance(input, list) else [HumanMessage(str(input))]}
    required = [name for name, field in getattr(schema, "model_fields", {}).items() if field.is_required()]
    required += getattr(schema, "__required_keys__", ())
    usual = [name for name in names if name.lower().removeprefix("user_") in _USUAL_INPUTS]
    for keys in (names, required, usual):
        if len(keys) == 1:
            return {keys[0]: input}
    raise UsageError(
        f"This graph takes a dict with any of {', '.join(names)}, and the input is a {type(input).__name__}. "
        f"Write each input like {{{names[0]!r}: ...}}, or load the columns of those names: "
        f"Dataset.load(path, input=[{names[0]!r}])."
    )
