"""Hooks the clients of httpx and httpx2, and those of other HTTP libraries once the application imports them.

A connection belongs to the loop that opened it. A user's shared client may have met an earlier `asyncio.run`, meets
the search's loop, perhaps a loop in each trial's thread, and goes on to the user's next.
"""

from __future__ import annotations

import asyncio
import contextlib
import copy
import datetime
import functools
import importlib
import importlib.util
import pkgutil
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import wrapt

from rolecast import RolecastError
from rolecast._adapters import Fetches, aperform, around, perform, redact, report_stray_call, searching, tool_fetches
from rolecast.plugin import Patches, active, in_trial
from rolecast_http._exchange import WireExchange, read_call
from rolecast_http._routes import ApiRoute, Sender, route_of, sending
from rolecast_http._targets import Target
from rolecast_http._transports import notice

_REQUESTS_PER_POOL = 8
_NO_REAL_LIMIT = 1000  # The SDKs' default. A lower limit is the user's, and only one pool can keep it.
_lock = threading.RLock()
_transports: weakref.WeakSet[Any] = weakref.WeakSet()

_NOT_KEPT = frozenset({b"content-encoding", b"content-length", b"transfer-encoding", b"set-cookie"})

_LIBRARIES = ("httpx", "httpx2")
_LM15 = ("lm15.transports", "dspy._vendor.lm15.transports")
_SEAMS = (
    # These swap and count calls.
    ("requests", "Session", "send", ".via_requests:hook"),
    ("aiohttp", "ClientSession", "_request", ".via_aiohttp:hook"),
    ("botocore.endpoint", "Endpoint", "make_request", ".via_botocore:hook"),
    *((module, "StdlibTransport", "stream", ".via_lm15:hook") for module in _LM15),
    *((module, "StdlibAsyncTransport", "stream", ".via_lm15:hook_async") for module in _LM15),
    # These only notice calls that can't be swapped or counted.
    ("urllib3.connectionpool", "HTTPConnectionPool", "urlopen", ":hook_urllib3"),
    ("urllib.request", "AbstractHTTPHandler", "do_open", ":hook_urllib"),
)
"""A module, class and method, and its hook in `_transports`, which takes the module, the method and its arguments."""
_other_patches = Patches("an HTTP client")


class _PoolPerLoop:
    """Stands in for a transport's pool."""

    def __init__(self, original: Any) -> None:
        self.original = original
        self.pools: dict[asyncio.AbstractEventLoop, list[Any]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.original, name)

    async def handle_async_request(self, request: Any) -> Any:
        loop = _running_loop()
        return await (self.original if loop is None else self._with_room(loop)).handle_async_request(request)

    def _with_room(self, loop: asyncio.AbstractEventLoop) -> Any:
        """A pool polls all its idle connections at every request, so many trials are spread over small pools."""
        if (pools := self.pools.get(loop)) is None:
            with _lock:
                living = {other: kept for other, kept in self.pools.items() if not other.is_closed()}
                self.pools = living | {loop: (pools := [])}
        keeps_a_limit = self.original._max_connections < _NO_REAL_LIMIT
        for pool in pools:
            if keeps_a_limit or len(pool._requests) < _REQUESTS_PER_POOL:
                return pool
        pool = copy.copy(self.original)
        pool._connections, pool._requests = [], []
        pools.append(pool)
        return pool

    async def aclose(self) -> None:
        with _lock:
            pools = self.pools.pop(loop, []) if (loop := _running_loop()) else [self.original]
        for pool in pools:
            await pool.aclose()

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()


async def separate(client: Any) -> None:
    if _running_loop() is None:  # Trio.
        return
    for transport in (client._transport, *client._mounts.values()):
        pool = getattr(transport, "_pool", None)
        if isinstance(pool, _PoolPerLoop) or not hasattr(pool, "_requests"):
            continue
        with _lock:
            if transport._pool is not pool:
                continue
            transport._pool = _PoolPerLoop(pool)
            _transports.add(transport)
        await _close_idle(pool)


async def _close_idle(pool: Any) -> None:
    """Their loop may be closed, and they would then break the first request after the search."""
    if not pool._requests:
        connections, pool._connections = pool._connections, []
        for connection in connections:
            with contextlib.suppress(RuntimeError):
                await connection.aclose()


async def release() -> None:
    """Close the running loop's connections. The clients stay open."""
    with _lock:
        proxies = [transport._pool for transport in _transports]
    for proxy in proxies:
        await proxy.aclose()


def restore() -> None:
    """Give each transport a plain pool again: that of a loop that lives on, so that its client can close it."""
    with _lock:
        for transport in list(_transports):
            proxy = transport._pool
            living = [pools for loop, pools in proxy.pools.items() if pools and loop.is_running()]
            transport._pool, *others = proxy.pools.get(_running_loop()) or next(iter(living), [proxy.original])
            for other in others:
                if not other._requests:
                    transport._pool._connections += other._connections
        _transports.clear()


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


@dataclass(frozen=True)
class HttpFetch:
    library: Any
    request: Any
    original: Callable[[], Any]
    """Sends it, and reads the whole response."""

    def send(self) -> Any:
        return self.original()

    async def asend(self) -> Any:
        return await self.original()

    def fingerprint(self) -> bytes:
        return b"%s %s %s" % (self.request.method.encode(), str(self.request.url).encode(), self.request.read())

    def save(self, response: Any) -> object:
        headers = [(name, value) for name, value in response.headers.raw if name.lower() not in _NOT_KEPT]
        text = b"\n".join([*map(b": ".join, headers), response.content]).decode(errors="replace")
        if not response.is_success or redact(text) != text:  # A token must be neither stored nor used once stale.
            return None
        return response.status_code, headers, response.content, str(response.url) if response.history else None

    def load(self, saved: Any) -> Any:
        status, headers, content, redirected_to = saved
        request = self.library.Request("GET", redirected_to) if redirected_to else self.request
        response = self.library.Response(status, headers=headers, content=content, request=request)
        response.elapsed = datetime.timedelta()
        return response


def install(patches: Patches) -> None:
    # Importing both now is what makes the order of the user's imports irrelevant. One may be an alias of the other.
    for library in {importlib.import_module(name) for name in _LIBRARIES if importlib.util.find_spec(name)}:
        patches.wrap(library.Client, "send", functools.partial(_hook_send, library))
        patches.wrap(library.AsyncClient, "send", functools.partial(_hook_async_send, library))
    _watch_other_libraries()


@functools.cache
def _watch_other_libraries() -> None:
    for module, *seam in _SEAMS:  # wrapt calls back at once for a module that has been imported.
        wrapt.register_post_import_hook(functools.partial(_hook_other_library, *seam), module)


def _hook_other_library(owner: str, method: str, hook: str, module: object) -> None:
    if hasattr(patched := getattr(module, owner, None), method):
        function = pkgutil.resolve_name(f"rolecast_http._transports{hook}")
        _other_patches.wrap(patched, method, around(functools.partial(function, module)))


def _hook_send(library: Any, original: Any) -> Any:
    def send(client: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
        route = _route(library, request)
        if not (written := route and _call_in_run(route, request, request.read())):
            onward = functools.partial(original, client, request, stream=stream, **options)
            fetches = None if route or stream else _fetches(library, request)
            return fetches.perform(HttpFetch(library, request, onward)) if fetches else onward()
        try:
            response = perform(WireExchange(Sender(library, original, client, options), request, written))
        except RolecastError as error:
            _raise_through_sdk(error, request)
        if not stream:
            response.read()
        return response

    return send


def _hook_async_send(library: Any, original: Any) -> Any:
    async def send(client: Any, request: Any, *, stream: bool = False, **options: Any) -> Any:
        if in_trial() or (searching() and active()):
            await separate(client)
        route = _route(library, request)
        if not (written := route and _call_in_run(route, request, await request.aread())):
            onward = functools.partial(original, client, request, stream=stream, **options)
            fetches = None if route or stream else _fetches(library, request)
            return await (fetches.aperform(HttpFetch(library, request, onward)) if fetches else onward())
        try:
            response = await aperform(WireExchange(Sender(library, original, client, options), request, written))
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
    in_memory = isinstance(request.stream, library.ByteStream)
    if route and (in_memory or "json" in request.headers.get("content-type", "json")):
        return route
    _notice(request, request.read() if in_memory else None)  # Uploads stay unread.
    return None


def _notice(request: Any, content: bytes | None) -> None:
    notice(str(request.url), content, "httpx", request.headers.get("user-agent", ""))


def _fetches(library: Any, request: Any) -> Fetches | None:
    return tool_fetches() if isinstance(request.stream, library.ByteStream) and not sending.get() else None


def _call_in_run(route: ApiRoute, request: Any, content: bytes) -> Target | None:
    """The call as written. None if this is no model call, or if it belongs to no run."""
    if (written := read_call(route, content)) is None:
        _notice(request, content)
    elif not active():
        report_stray_call(f"{written.model} at {route.base}")
        return None
    return written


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
