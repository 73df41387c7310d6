"""Wraps `send` on the clients of httpx and httpx2."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from typing import Any, NoReturn

from rolecast import RolecastError
from rolecast.plugin import (
    Fetches,
    Patches,
    active,
    aperform,
    in_trial,
    perform,
    report_stray_call,
    searching,
    tool_fetches,
)
from rolecast_http import _loops
from rolecast_http._exchange import WireExchange, read_call
from rolecast_http._fetch import HttpFetch
from rolecast_http._routes import ApiRoute, route_of
from rolecast_http._sender import Sender, sending
from rolecast_http._transports.unseen import notice

_LIBRARIES = ("httpx", "httpx2")


def install(patches: Patches) -> None:
    # Importing both now is what makes the order of the user's imports irrelevant. One may be an alias of the other.
    for library in {importlib.import_module(name) for name in _LIBRARIES if importlib.util.find_spec(name)}:
        patches.wrap(library.Client, "send", functools.partial(_hook_send, library))
        patches.wrap(library.AsyncClient, "send", functools.partial(_hook_async_send, library))


def _hook_send(library: Any, original: Any) -> Any:
    def send(client: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
        if route := _route(library, request):
            request.read()
        if not (route and (exchange := _exchange(Sender(library, original, client, options), request, route))):
            onward = functools.partial(original, client, request, stream=stream, **options)
            fetches = None if route or stream else _fetches(library, request)
            return fetches.perform(HttpFetch(library, request, onward)) if fetches else onward()
        try:
            response = perform(exchange)
        except RolecastError as error:
            _raise_through_sdk(error, request)
        if not stream:
            response.read()
        return response

    return send


def _hook_async_send(library: Any, original: Any) -> Any:
    async def send(client: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
        if in_trial() or (searching() and active()):
            await _loops.separate(client)
        if route := _route(library, request):
            await request.aread()
        if not (route and (exchange := _exchange(Sender(library, original, client, options), request, route))):
            onward = functools.partial(original, client, request, stream=stream, **options)
            fetches = None if route or stream else _fetches(library, request)
            return await (fetches.aperform(HttpFetch(library, request, onward)) if fetches else onward())
        try:
            response = await aperform(exchange)
        except RolecastError as error:
            _raise_through_sdk(error, request)
        if not stream:
            await response.aread()
        return response

    return send


def _route(library: Any, request: Any) -> ApiRoute | None:
    """Where the request goes, if it may be a model call that concerns us."""
    if request.method != "POST" or not (searching() or active()) or sending.get():
        return None
    route = route_of(str(request.url))
    if route and route.format.wire == "converse":  # Only botocore can sign it again.
        route = None
    if route is None and isinstance(request.stream, library.ByteStream):
        notice(str(request.url), request.read(), "httpx")
    if route is None or isinstance(request.stream, library.ByteStream):
        return route
    return route if "json" in request.headers.get("content-type", "json") else None  # Uploads stay unread.


def _fetches(library: Any, request: Any) -> Fetches | None:
    return tool_fetches() if isinstance(request.stream, library.ByteStream) and not sending.get() else None


def _exchange(sender: Sender, request: Any, route: ApiRoute) -> WireExchange | None:
    written = read_call(route, request.content)
    if written is None:
        return None
    if not active():
        report_stray_call(f"{written.model} at {route.base}")
        return None
    return WireExchange(sender, request, written)


def _raise_through_sdk(error: RolecastError, request: Any) -> NoReturn:
    """Anthropic's SDK takes any exception but its own for a lost connection: it waits, retries and hides the text."""
    base = getattr(sys.modules.get("anthropic"), "AnthropicError", None)
    if base is None or "Anthropic" not in request.headers.get("user-agent", ""):
        raise error
    ours: Any = type(error)
    twin = _joint_class(ours, base)(*error.args)
    twin.__dict__.update(error.__dict__)
    raise twin.with_traceback(error.__traceback__) from error.__cause__


@functools.cache
def _joint_class(ours: Any, theirs: type) -> Any:
    members = {"__module__": ours.__module__, "__reduce__": lambda error: (ours, error.args)}
    return type(ours.__name__, (ours, theirs), members)
