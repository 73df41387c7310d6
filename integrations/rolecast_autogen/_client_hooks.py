"""Sends the calls of every model client, whoever holds it, through the call path."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from autogen_core import CacheStore
from autogen_core.models import ChatCompletionClient
from autogen_ext.models.cache import ChatCompletionCache

from rolecast.plugin import (
    Patches,
    active,
    aperform,
    current_model,
    current_role,
    in_trial,
    report_stray_call,
    searching,
)
from rolecast_autogen import _clients, _model_info
from rolecast_autogen._exchange import AutoGenExchange, sending

_HOOKED = frozenset({"create", "create_stream", "model_info"})


def install(patches: Patches) -> None:
    # Every client class has methods of its own, and classes may be defined after the hooks go in.
    patches.wrap(ChatCompletionClient, "__getattribute__", _through_call_path)


def _through_call_path(lookup: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    def hook(client: ChatCompletionClient, name: str) -> Any:
        value = lookup(client, name)
        if name not in _HOOKED or sending.get() is client:
            return value
        if name == "model_info":
            # Agents and selectors shape their prompts by it, so it must describe the model that will answer.
            model = current_model() if current_role() and sending.get() is None else None
            return value if model is None else _model_info.as_agents_see_it(model, value)
        if not active():
            if searching() and not _clients.over_http(client):
                report_stray_call(f"a {type(client).__name__}")
            return value
        if isinstance(client, ChatCompletionCache):
            return getattr(client.client, name) if in_trial() else lookup(_cache_by_model(client), name)
        if _clients.wraps_another(client):  # The user's wrapper keeps working, and the client inside it is swapped.
            return value
        return functools.partial(_create if name == "create" else _create_stream, client)

    return hook


async def _create(client: ChatCompletionClient, messages: Any, **options: Any) -> Any:
    return await aperform(AutoGenExchange(client, messages, options, streaming=False))


async def _create_stream(client: ChatCompletionClient, messages: Any, **options: Any) -> AsyncGenerator[Any]:
    async with aclosing(await aperform(AutoGenExchange(client, messages, options, streaming=True))) as chunks:
        async for chunk in chunks:
            yield chunk


def _cache_by_model(cache: ChatCompletionCache) -> ChatCompletionCache:
    """AutoGen's cache leaves the model out of its keys, so it would give one model's answer for another's."""
    model = current_model()
    return cache if model is None else _clients.view(cache, store=_Prefixed(cache.store, f"{model.label} "))


class _Prefixed(CacheStore[Any]):
    def __init__(self, store: CacheStore[Any], prefix: str) -> None:
        self._store, self._prefix = store, prefix

    def get(self, key: str, default: Any = None) -> Any:
        return self._store.get(self._prefix + key, default)

    def set(self, key: str, value: Any) -> None:
        self._store.set(self._prefix + key, value)
