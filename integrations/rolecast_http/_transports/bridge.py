"""Presents another library's call as httpx's, so that it takes the same exchange, formats and call path.

A bridge turns the agent's request into httpx's, sends each attempt with the agent's own client, and turns the last
response back. Errors stay the library's own.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import httpx

from rolecast import Model
from rolecast.plugin import Request, active, client_has_params
from rolecast_http._exchange import WireExchange, read_call
from rolecast_http._routes import route_of
from rolecast_http._sender import Loss
from rolecast_http._transports.unseen import as_bytes

Pairs: TypeAlias = Iterable[tuple[Any, Any]]

SIGNED = b"AWS4-"
"""Starts the Authorization of a request that can't be changed without signing it again."""
_OF_THE_ENCODING = ("content-encoding", "content-length", "transfer-encoding")


class Bridge:
    """Sends one call's attempts with the agent's own client. It is the `Transport` of that call's exchange."""

    library = httpx
    losses: Mapping[Loss, Any]
    """The library's exceptions for each kind of loss. The first that matches counts."""

    def start(self, request: httpx.Request, *, rekeyed: bool) -> Any:
        raise NotImplementedError

    def loss(self, error: Exception) -> Loss | None:
        return next((loss for loss, kinds in self.losses.items() if isinstance(error, kinds)), None)


class _BridgedExchange(WireExchange):
    def aim(self, model: Model | None) -> Request:
        return super().aim(None if client_has_params() else model)


def exchange_for(bridge: Bridge, url: str, headers: Pairs, body: object, signs: bool = False) -> WireExchange | None:
    """None unless this POST is a model call that the bridge can carry. Only one that `signs` can carry Converse."""
    route = route_of(url) if active() else None
    if route is None or (route.format.wire == "converse") != signs or (content := as_bytes(body)) is None:
        return None
    if (written := read_call(route, content)) is None:
        return None
    request = httpx.Request("POST", url, headers=_encoded(headers), stream=httpx.ByteStream(content))
    request.read()
    if request.headers.get("authorization", "").encode().startswith(SIGNED):
        return None
    return _BridgedExchange(bridge, request, written)


def headers_of(message: httpx.Request | httpx.Response) -> list[tuple[str, str]]:
    return [(name.decode(), value.decode(errors="surrogateescape")) for name, value in message.headers.raw]


def headers_to_send(request: httpx.Request) -> list[tuple[str, str]]:
    """Without those that the library works out for itself."""
    own = ("host", request.url.netloc.decode())
    pairs = headers_of(request)
    return [pair for pair in pairs if pair[0].lower() != "content-length" and (pair[0].lower(), pair[1]) != own]


def received(request: httpx.Request, status: int, headers: Pairs, body: SyncBody | AsyncBody) -> httpx.Response:
    """A library's response, whose `body` it has already decompressed."""
    kept = _encoded(pair for pair in headers if pair[0].lower() not in _OF_THE_ENCODING)
    return httpx.Response(status, headers=kept, stream=body, request=request)


def _encoded(headers: Pairs) -> list[tuple[bytes, bytes]]:
    def encode(text: object) -> bytes:
        return text if isinstance(text, bytes) else str(text).encode(errors="surrogateescape")

    return [(encode(name), encode(value)) for name, value in headers]


class SyncBody(httpx.SyncByteStream):
    def __init__(self, chunks: Iterable[bytes], close: Callable[[], object]) -> None:
        self._chunks, self._close = chunks, close

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._chunks)

    def close(self) -> None:
        self._close()


class AsyncBody(httpx.AsyncByteStream):
    def __init__(self, chunks: AsyncIterable[bytes], close: Callable[[], Awaitable[object]]) -> None:
        self._chunks, self._close = chunks, close

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._chunks)

    async def aclose(self) -> None:
        await self._close()
