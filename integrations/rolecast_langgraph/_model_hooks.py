"""Sends every chat model call through the call path.

`BaseChatModel` reaches a provider from a few public methods. Each is run on a copy of the model in which the methods
that a subclass implements, `_generate` and `_stream`, go through the call path. Callbacks, tracing and ids thus stay
LangChain's own, for any subclass.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

from langchain_core.language_models import BaseChatModel, BaseLLM
from langchain_core.runnables import RunnableWithFallbacks

from rolecast import plugin
from rolecast._adapters import (
    aperform,
    around,
    as_written,
    current_model,
    current_role,
    hook_attributes,
    offer_tools,
    perform,
    report_stray_call,
    searching,
)
from rolecast.plugin import Patches
from rolecast_langgraph import _preparing
from rolecast_langgraph._exchange import LangChainExchange, as_chunk
from rolecast_langgraph._preparing import ChatCall

_END = object()
_turned_to: ContextVar[object] = ContextVar("rolecast_langgraph_fallback", default=None)

_CALLS = ("generate", "agenerate", "stream", "astream")
_EVENT_STREAMS = ("stream_events", "astream_events", "stream_v2", "astream_v2")  # No version has all four.
_REPLACED = (
    "_generate",
    "_agenerate",
    "_stream",
    "_astream",
    "_stream_chat_model_events",
    "_astream_chat_model_events",
    "_requires_finish_signal",
)


def install(patches: Patches) -> None:
    for name in _CALLS:
        patches.wrap(BaseChatModel, name, around(_hook))
        patches.wrap(BaseLLM, name, around(_hook_text_model))
    for name in filter(vars(BaseChatModel).__contains__, _EVENT_STREAMS):
        patches.wrap(BaseChatModel, name, around(_hook))
    patches.wrap(RunnableWithFallbacks, "runnables", _hook_runnables)  # Fallback models stay as written.
    if find_spec("langchain") is not None:
        # An agent holds its middleware's methods from the day it is built, so hook the attribute that they read.
        middleware = importlib.import_module("langchain.agents.middleware").ModelFallbackMiddleware
        hook_attributes(patches, middleware, {"models"}, _hook_fallbacks)


def unless_fallback(llm: object) -> contextlib.AbstractContextManager[Any]:
    """Around a call: keeps it as written if `ModelFallbackMiddleware` has just turned to this model."""
    return as_written() if _turned_to.get() is llm else contextlib.nullcontext()


def _hook_fallbacks(middleware: object, name: str, models: list[object]) -> list[object]:
    return _InTurn(models) if plugin.active() and current_role() else models


class _InTurn(list[object]):
    def __iter__(self) -> Iterator[object]:
        for model in super().__iter__():
            _turned_to.set(model)  # It ends with the node's context.
            yield model


def _hook_runnables(original: property) -> property:
    def runnables(self: object) -> Iterator[Any]:
        first, *fallbacks = original.__get__(self)
        yield first
        yield from map(_AsWritten, fallbacks) if plugin.active() else fallbacks

    return property(runnables)


class _AsWritten:
    """A runnable whose calls aren't swapped."""

    def __init__(self, runnable: Any) -> None:
        self._runnable = runnable

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._runnable, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            with as_written():
                return member(*args, **kwargs)

        async def acall(*args: Any, **kwargs: Any) -> Any:
            with as_written():
                return await member(*args, **kwargs)

        return {"invoke": call, "batch": call, "ainvoke": acall, "abatch": acall}.get(name, member)

    # A stream is as written only while it is being pulled: what the reader does between chunks is still swapped.

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        chunks = self._runnable.stream(*args, **kwargs)
        while True:
            with as_written():
                chunk = next(chunks, _END)
            if chunk is _END:
                return
            yield chunk

    async def astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        chunks = self._runnable.astream(*args, **kwargs)
        while True:
            with as_written():
                chunk = await anext(chunks, _END)
            if chunk is _END:
                return
            yield chunk


def _hook_text_model(original: Any, llm: BaseLLM, *args: Any, **kwargs: Any) -> Any:
    # Those of langchain-openai call an API that the wire knows.
    if not any(kind.__module__.startswith("langchain_openai.") for kind in type(llm).__mro__):
        plugin.report_unseen_call(type(llm).__name__, "as a text-completion model rather than a chat model")
    return original(llm, *args, **kwargs)


def _hook(original: Any, llm: BaseChatModel, *args: Any, **kwargs: Any) -> Any:
    _offer_answer_tool(llm, kwargs)
    # These versions of the event stream call `astream`, which is hooked itself.
    through_stream = original.__name__.endswith("_events") and kwargs.get("version", "v2") in ("v1", "v2")
    return original(llm if through_stream else _on_the_path(llm), *args, **kwargs)


def _offer_answer_tool(llm: BaseChatModel, kwargs: dict[str, Any]) -> None:
    """`with_structured_output` may get its answer through a tool that nobody runs. LangChain drops this mark next."""
    if "ls_structured_output_format" in kwargs and plugin.handles_tools():
        options = _preparing.read(llm, kwargs)
        if not options.wants_json:
            offer_tools(plugin.Tool(name, contained=True) for name in options.tool_names())


def _on_the_path(llm: BaseChatModel) -> BaseChatModel:
    if not (plugin.active() or searching()):
        return llm
    getattr(llm, "_serialized", None)  # Slow to work out, so the copies inherit it.
    twin, sender = copy.copy(llm), _Sender(llm)
    if hasattr(type(llm), "__del__"):
        object.__setattr__(twin, "__class__", _without_finalizer(type(llm)))
    own = vars(twin)
    own.update({name: getattr(sender, name) for name in _REPLACED})
    own.update(invoke=llm.invoke, ainvoke=llm.ainvoke)  # `stream` falls back on these, and they are hooked in turn.
    if plugin.in_trial() or current_model() is not None:
        # LangChain's cache would make a trial's call free, and file a swapped model's answer under the wrong name.
        own["cache"] = False
    return twin


@functools.lru_cache(maxsize=256)
def _without_finalizer(kind: type) -> type:
    """Some models close their client when they are collected, and a copy shares that client."""
    return type(kind.__name__, (kind,), {"__module__": kind.__module__, "__del__": lambda _: None})


class _Sender:
    """Its members take the place of the model's own."""

    _stream_chat_model_events = _astream_chat_model_events = None

    def __init__(self, llm: BaseChatModel) -> None:
        self._llm = llm
        self._streamer: BaseChatModel | None = None
        """The model whose own chunks the agent is getting."""

    def _generate(self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Any:
        call = ChatCall(self._llm, messages, stop, kwargs)
        return self._perform(LangChainExchange(call, run_manager, is_async=False, streaming=False))

    async def _agenerate(self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Any:
        call = ChatCall(self._llm, messages, stop, kwargs)
        return await self._aperform(LangChainExchange(call, run_manager, is_async=True, streaming=False))

    def _stream(self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any) -> Iterator[Any]:
        call = ChatCall(self._llm, messages, stop, kwargs)
        exchange = LangChainExchange(call, run_manager, is_async=False, streaming=True)
        response = self._perform(exchange)
        self._streamer = exchange.chosen.client if exchange.streaming else None
        yield from response if exchange.streaming else [as_chunk(response)]

    async def _astream(
        self, messages: Any, stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        call = ChatCall(self._llm, messages, stop, kwargs)
        exchange = LangChainExchange(call, run_manager, is_async=True, streaming=True)
        response = await self._aperform(exchange)
        if not exchange.streaming:
            yield as_chunk(response)
            return
        self._streamer = exchange.chosen.client
        try:
            async for chunk in response:
                yield chunk
        finally:
            if close := getattr(response, "aclose", None):
                await close()

    def _perform(self, exchange: LangChainExchange) -> Any:
        if not plugin.active():
            return _outside_any_run(exchange)
        with unless_fallback(self._llm):
            return perform(exchange)

    async def _aperform(self, exchange: LangChainExchange) -> Any:
        if not plugin.active():
            response = _outside_any_run(exchange)
            return response if exchange.streaming else await response
        with unless_fallback(self._llm):
            return await aperform(exchange)

    def _requires_finish_signal(self) -> bool:
        """Whether a stream must end in a finish reason is for the model that sent it to say."""
        return self._streamer is not None and self._streamer._requires_finish_signal()


def _outside_any_run(exchange: LangChainExchange) -> Any:
    """What the model's own method returns. A search that is running hears of the call."""
    exchange.chosen = exchange.pick(None)
    if not exchange.chosen.over_http:  # The wire reports its own.
        report_stray_call(f"{type(exchange.chosen.client).__name__} ({exchange.written_model()})")
    return exchange.call()
