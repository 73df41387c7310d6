"""Leaves fallback models as written. Swapped, they would be the very model that has just failed."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

from langchain_core.runnables import RunnableWithFallbacks

from rolecast import plugin
from rolecast.plugin import Patches

_END = object()
_turned_to: ContextVar[object] = ContextVar("rolecast_langgraph_fallback", default=None)


def install(patches: Patches) -> None:
    patches.wrap(RunnableWithFallbacks, "runnables", _hook_runnables)
    if find_spec("langchain") is not None:
        # An agent holds its middleware's methods from the day it is built, so hook the attribute that they read.
        middleware = importlib.import_module("langchain.agents.middleware").ModelFallbackMiddleware
        patches.wrap(middleware, "__getattribute__", _hook_middleware)


def unless_fallback(llm: object) -> contextlib.AbstractContextManager[Any]:
    """Around a call: keeps it as written if `ModelFallbackMiddleware` has just turned to this model."""
    return plugin.as_written() if _turned_to.get() is llm else contextlib.nullcontext()


def _hook_middleware(original: Any) -> Any:
    def get(middleware: object, name: str) -> Any:
        value = original(middleware, name)
        return _InTurn(value) if name == "models" and plugin.active() and plugin.current_role() else value

    return get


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
            with plugin.as_written():
                return member(*args, **kwargs)

        async def acall(*args: Any, **kwargs: Any) -> Any:
            with plugin.as_written():
                return await member(*args, **kwargs)

        return {"invoke": call, "batch": call, "ainvoke": acall, "abatch": acall}.get(name, member)

    # A stream is as written only while it is being pulled: what the reader does between chunks is still swapped.

    def stream(self, *args: Any, **kwargs: Any) -> Iterator[Any]:
        chunks = self._runnable.stream(*args, **kwargs)
        while True:
            with plugin.as_written():
                chunk = next(chunks, _END)
            if chunk is _END:
                return
            yield chunk

    async def astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        chunks = self._runnable.astream(*args, **kwargs)
        while True:
            with plugin.as_written():
                chunk = await anext(chunks, _END)
            if chunk is _END:
                return
            yield chunk
