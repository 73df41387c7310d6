"""Presents another library's call as httpx's, and notices the calls that can't be swapped or counted.

A bridge turns the agent's request into httpx's, sends each attempt with the agent's own client, and turns the last
response back. Errors stay the library's own.
"""

from __future__ import annotations

import functools
import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias
from urllib.parse import unquote, urlsplit

import httpx

from rolecast import Model
from rolecast._adapters import Request, client_has_params, searching
from rolecast.plugin import active, report_unseen_call
from rolecast_http._exchange import WireExchange, read_call
from rolecast_http._json import parse
from rolecast_http._routes import Transport, route_of, sending

_INVOKE_MODEL = re.compile(r"/model/(?P<model>[^/]+)/invoke(-with-response-stream)?$")
_OLLAMA = re.compile(r"/api/(chat|generate|embed)$")
_CHAT_FIELDS = frozenset({"messages", "prompt", "message", "textGenerationConfig"})

Pairs: TypeAlias = Iterable[tuple[Any, Any]]

SIGNED = b"AWS4-"
"""Starts the Authorization of a request that can't be changed without signing it again."""
_OF_THE_ENCODING = ("content-encoding", "content-length", "transfer-encoding")


class RawBody(io.RawIOBase):
    """In place of urllib3's response. A read returns what has arrived, and waits only if nothing has."""

    def __init__(self, chunks: Iterator[bytes], close: Callable[[], object]) -> None:
        self._chunks, self._close, self._rest = chunks, close, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size

    def read(self, amt: int | None = None, decode_content: object = None) -> bytes:
        return super().read(-1 if amt is None else amt) or b""

    def stream(self, amt: int | None = None, decode_content: object = None) -> Iterator[bytes]:
        while chunk := self.read(amt or io.DEFAULT_BUFFER_SIZE):
            yield chunk

    def close(self) -> None:
        self._close()
        super().close()


def concerns_us(method: object) -> bool:
    return str(method).upper() == "POST" and (active() or searching()) and not sending.get()


@functools.lru_cache(maxsize=1024)
def may_be_call(url: str) -> bool:
    path = urlsplit(url).path
    return bool(route_of(url) or _INVOKE_MODEL.search(path) or _OLLAMA.search(path))


def as_bytes(body: object) -> bytes | None:
    """None for a file or a stream, which stays unread."""
    if isinstance(body, str):
        return body.encode(errors="replace")
    return bytes(body) if isinstance(body, (bytes, bytearray)) else None


def notice(url: str, sent: object, transport: str) -> None:
    """Report a POST if it is a model call."""
    if not may_be_call(url) or (content := as_bytes(sent)) is None:
        return
    if route := route_of(url):
        if call := read_call(route, content):
            way = f"in the {route.format.title} format, through {transport}"
            report_unseen_call(call.model, way, chat=route.format.kind == "chat")
    elif isinstance(body := parse(content), dict):
        chat = not _CHAT_FIELDS.isdisjoint(body)
        if bedrock := _INVOKE_MODEL.search(urlsplit(url).path):
            report_unseen_call(unquote(bedrock["model"]), f"on Bedrock's InvokeModel, through {transport}", chat=chat)
        elif isinstance(body.get("model"), str) and (chat or "input" in body):
            report_unseen_call(body["model"], f"on Ollama's own API, through {transport}", chat=chat)


def hook_urllib3(_: object, original: Any) -> Any:
    def urlopen(pool: Any, method: str, url: str, body: Any = None, *args: Any, **options: Any) -> Any:
        if concerns_us(method):
            notice(url, body, "urllib3")
        return original(pool, method, url, body, *args, **options)

    return urlopen


def hook_urllib(_: object, original: Any) -> Any:
    def do_open(handler: Any, http_class: Any, req: Any, **options: Any) -> Any:
        if concerns_us(req.get_method()):
            notice(req.full_url, req.data, "urllib")
        return original(handler, http_class, req, **options)

    return do_open


class Bridge(Transport):
    """The transport of a call through a library other than httpx."""

    library = httpx


class _BridgedExchange(WireExchange):
    def request_for(self, model: Model | None) -> Request:
        return super().request_for(None if client_has_params() else model)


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


def received(request: httpx.Request, status: int, headers: Pairs, body: Chunks) -> httpx.Response:
    """A library's response, whose `body` it has already decompressed."""
    kept = _encoded(pair for pair in headers if pair[0].lower() not in _OF_THE_ENCODING)
    return httpx.Response(status, headers=kept, stream=body, request=request)


def _encoded(headers: Pairs) -> list[tuple[bytes, bytes]]:
    def encode(text: object) -> bytes:
        return text if isinstance(text, bytes) else str(text).encode(errors="surrogateescape")

    return [(encode(name), encode(value)) for name, value in headers]


class Chunks(httpx.SyncByteStream, httpx.AsyncByteStream):
    """A response's body. Its `chunks` and `close` are both blocking, or both async."""

    def __init__(self, chunks: Any, close: Callable[[], Any]) -> None:
        self._chunks, self._close = chunks, close

    def __iter__(self) -> Any:
        return iter(self._chunks)

    def __aiter__(self) -> Any:
        return aiter(self._chunks)

    def close(self) -> None:
        self._close()

    async def aclose(self) -> None:
        await self._close()
