"""Surveys a graph, and runs it on one input or conversation."""

from __future__ import annotations

import asyncio
import copy
import inspect
import uuid
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import FunctionType, MethodType
from typing import Any, Literal, TypeAlias

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.tools import BaseTool
from langgraph._internal._constants import CONFIG_KEY_CHECKPOINTER
from langgraph._internal._runnable import RunnableCallable
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import START
from langgraph.func import _TaskFunction
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt, StreamMode

from rolecast import UsageError, plugin
from rolecast._adapters import References, Variables, is_library, runnable, walk
from rolecast.plugin import User

Graph: TypeAlias = Pregel[Any, Any, Any, Any]
Way: TypeAlias = Literal["sync", "async"]

_FRAMEWORK = ("langchain", "langgraph", "langsmith", "rolecast")
_REDUCERS = ("langgraph", "deepagents")
_FUNCTIONS = ("func", "afunc", "coroutine", "_wrap_tool_call", "_awrap_tool_call")
_RUNNABLES = ("first", "middle", "last", "steps", "steps__", "bound", "mapper", "runnable", "fallbacks", "branches")
_WRAPPING_HOOKS = ("wrap_model_call", "wrap_tool_call")
_HOOKS = ("before_agent", "before_model", *_WRAPPING_HOOKS, "after_model", "after_agent")
_ways: weakref.WeakKeyDictionary[Graph, Way | None] = weakref.WeakKeyDictionary()

_OVER = object()

_INTERRUPT = "__interrupt__"
_MODES: list[StreamMode] = ["updates", "values"]
_USUAL_INPUTS = frozenset(
    {"input", "question", "query", "prompt", "task", "problem", "request", "text", "topic", "message", "instruction"}
)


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


class Thread:
    """What one turn's run hands to the next. Its saver is its own, as a graph may have none, or a new one each run."""

    def __init__(self) -> None:
        self.interrupts: list[Interrupt] = []
        self.paused_before: tuple[str, ...] = ()
        """The nodes that wait behind an `interrupt_before` or `interrupt_after`."""
        self.id = str(uuid.uuid4())
        self._saver: InMemorySaver | None = None

    def saver(self, graph: Any) -> InMemorySaver:
        self._saver = self._saver or InMemorySaver(serde=getattr(graph.checkpointer, "serde", None))
        return self._saver

    def turn_ended(self, graph: Any, config: Any, interrupts: list[Interrupt] | None) -> None:
        self.interrupts = interrupts or []
        self.paused_before = graph.get_state(config).next if interrupts == [] else ()


async def converse(run: Callable[[Any, Thread], Any], turn: Any, user: User) -> Any:
    thread = Thread()
    while turn is not _OVER:
        state = await (run(turn, thread) if inspect.iscoroutinefunction(run) else asyncio.to_thread(run, turn, thread))
        turn = await _next_input(thread, state, user)
    return state


async def _next_input(thread: Thread, state: Any, user: User) -> Any:
    if thread.interrupts:
        answers = {}
        for interrupt in thread.interrupts:
            if (answer := await _answer(interrupt.value, state, user)) is None:
                return _OVER
            answers[interrupt.id] = answer
        return Command(resume=answers)
    if thread.paused_before:
        if (decision := await user.decide(state, list(thread.paused_before))) is None:
            return _OVER
        if decision.approved:
            return None  # Which goes on from the checkpoint.
        # A refusal has no way to resume, so it starts a new run on the thread.
        return "No." if decision.answer is False else decision.answer
    turn = await user.reply(state)
    return _OVER if turn is None else turn


async def _answer(question: Any, state: Any, user: User) -> Any:
    """LangChain's `HumanInTheLoopMiddleware` wants a decision for each action, which a yes or no stands for."""
    if not isinstance(question, Mapping) or "action_requests" not in question:
        return await user.answer(state, question)
    actions = [{"name": action["name"], "arguments": action["args"]} for action in question["action_requests"]]
    if (decision := await user.decide(state, actions)) is None or isinstance(decision.answer, Mapping):
        return decision and decision.answer
    refusal = {"type": "reject", **({"message": decision.reason} if decision.reason else {})}
    return {"decisions": [{"type": "approve"} if decision.approved else refusal for _ in actions]}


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
        state = _from_dataset(state, self._graph)
        for event in self._graph.stream(state, self._config, context=self._context, stream_mode=_MODES):
            self._see(event)
        return self._output()

    async def ainvoke(self, input: Any) -> Any:
        state = _as_state(input, self._graph)
        if not plugin.in_trial():
            return await self._graph.ainvoke(state, self._config, context=self._context)
        state = _from_dataset(state, self._graph)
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
    state = _from_dataset(_as_state(input, graph), graph)
    # LangGraph drops the keys that it doesn't know, and would run on an empty state.
    if isinstance(state, Mapping) and state and (names := _input_names(graph)) and not state.keys() & names:
        raise _misfit(names, f"has only {', '.join(map(str, state))}")


def _from_dataset(state: Any, graph: Graph) -> Any:
    """LangGraph's own reducers of messages take few of the shapes that tracers and other tools write."""
    channel = graph.channels.get("messages")
    reducer = getattr(channel, "operator", None) or getattr(channel, "reducer", None)
    if isinstance(state, dict) and "messages" in state and is_library(getattr(reducer, "__module__", None), _REDUCERS):
        return state | {"messages": runnable(state["messages"])}
    return state


def _input_names(graph: Graph) -> list[str]:
    builder = getattr(graph, "builder", None)  # An `@entrypoint` has none, and takes its input whole.
    return [name for name in builder.schemas[builder.input_schema] if name != "__root__"] if builder else []


def _as_state(input: Any, graph: Graph) -> Any:
    """A bare value, such as a spreadsheet's cell, goes under the one key of the state that it must be meant for."""
    if not isinstance(input, (str, list, int, float)) or not (names := _input_names(graph)):
        return input
    if "messages" in names:
        return {"messages": input if isinstance(input, list) else [HumanMessage(str(input))]}
    schema = graph.builder.input_schema  # type: ignore[attr-defined]
    required = [name for name, field in getattr(schema, "model_fields", {}).items() if field.is_required()]
    required += getattr(schema, "__required_keys__", ())
    usual = [name for name in names if name.lower().removeprefix("user_") in _USUAL_INPUTS]
    for keys in (names, required, usual):
        if len(keys) == 1:
            return {keys[0]: input}
    raise _misfit(names, f"is a {type(input).__name__}")


def _misfit(names: list[str], fault: str) -> UsageError:
    return UsageError(
        f"This graph takes a dict with any of {', '.join(names)}, and the input {fault}. "
        f"Write each input like {{{names[0]!r}: ...}}, or load the columns of those names: "
        f"Dataset.load(path, input=[{names[0]!r}])."
    )
