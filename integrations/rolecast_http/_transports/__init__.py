"""Presents another library's call as httpx's, and notices the calls that can't be swapped or counted.

A bridge turns the agent's request into httpx's, sends each attempt with the agent's own client, and turns the last
response back. Errors stay the library's own.
"""

from __future__ import annotations

import functools
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias
from urllib.parse import unquote, urlsplit

import httpx

from rolecast import Model
from rolecast._adapters import PROVIDERS, Request, client_has_params, provider_at, searching
from rolecast.plugin import active, report_unseen_call
from rolecast_http._exchange import WireExchange, read_call
from rolecast_http._formats import name_in
from rolecast_http._json import parse
from rolecast_http._routes import Transport, bedrock_region, route_of, sending

_INVOKE_MODEL = re.compile(r"/model/(?P<model>[^/]+)/invoke(-with-response-stream)?$")
_OLLAMA = re.compile(r"/api/(chat|generate|embed)$")
_CHAT_FIELDS = frozenset({"messages", "prompt", "message", "textGenerationConfig"})

# From the paths that the OpenAI, Anthropic and Google SDKs post to. A provider's new API is taken to cost money.
_FREE = re.compile(
    r"""
      [/:](count[-_]?tokens|computeTokens|input_tokens|tokenize[\w-]*|moderations)/?$
    | [/:](cancel|archive|fetchPredictOperation|traces/ingest)/?$
    | /(feedback|logs|traces|metrics|chatkit)\b
    # Storing things, and defining what may be run later. Mistral's conversations run a model.
    | /(files|uploads?|vector_stores|fileSearchStores|memory_stores|assistants|skills|vaults|oauth2?)\b
    | /threads\b(?!.*/runs) | (?<!mistral\.ai/v1)/conversations\b
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PROVIDERS_SDK = re.compile(r"(Async)?(Azure)?(OpenAI|Anthropic)\w*/|google-genai-sdk/")
_URL_VARIABLES = [name for provider in PROVIDERS.values() if provider.key_envs for name in provider.url_envs]
_ID = re.compile(r"(?<=/)[a-z]+_\w*\d\w*")
_IN_AN_API = re.compile(r"/(v\d\w*|openai)/")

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


def may_be_billed(url: str, user_agent: str = "") -> bool:
    """Whether a POST goes to a provider, and isn't known to be free."""
    parts = urlsplit(url)
    if not (provider_at(parts.hostname or "") or bedrock_region(url) or _PROVIDERS_SDK.match(user_agent)):
        # A proxy may serve more than the provider's API under the same address.
        bases = tuple(base.rstrip("/") + "/" for name in _URL_VARIABLES if (base := os.environ.get(name)))
        if not (url.startswith(bases) and _IN_AN_API.search(parts.path)):
            return False
    return not _FREE.search(f"{parts.hostname}{parts.path}")


def notice(url: str, sent: object, transport: str, user_agent: str = "") -> None:
    """Report a POST that is going past the call path, if it is a model call or may cost money."""
    is_billed = may_be_billed(url, user_agent)
    if not (is_billed or may_be_call(url)):
        return
    content, route, parts = as_bytes(sent) or b"", route_of(url), urlsplit(url)
    body = found if isinstance(found := parse(content), dict) else {}
    chat, name = not _CHAT_FIELDS.isdisjoint(body), name_in(body, "model")
    if route and (call := read_call(route, content)):
        way = f"in the {route.format.title} format, through {transport}"
        report_unseen_call(call.model, way, chat=route.format.kind == "chat")
    elif body and (bedrock := _INVOKE_MODEL.search(parts.path)):
        report_unseen_call(unquote(bedrock["model"]), f"on Bedrock's InvokeModel, through {transport}", chat=chat)
    elif name and _OLLAMA.search(parts.path) and (chat or "input" in body):
        report_unseen_call(name, f"on Ollama's own API, through {transport}", chat=chat)
    # Any other body on a call's own path is malformed, and the provider will refuse it.
    elif is_billed and not (route and body and not route.format.is_unpriced(body)):
        way = f"at {_ID.sub('…', parts.path)}"  # With its ids, each request would make a note of its own.
        report_unseen_call(name or name_in(body, "agent") or parts.hostname or "", way, chat=False)


def hook_urllib3(
    _: object, original: Any, pool: Any, method: str, url: str, body: Any = None, *args: Any, **options: Any
) -> Any:
    if concerns_us(method):
        port = "" if pool.port in (None, 80, 443) else f":{pool.port}"
        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        notice(f"{pool.scheme}://{host}{port}{url}" if url.startswith("/") else url, body, "urllib3")
    return original(pool, method, url, body, *args, **options)


def hook_urllib(_: object, original: Any, handler: Any, http_class: Any, req: Any, **options: Any) -> Any:
    if concerns_us(req.get_method()):
        notice(req.full_url, req.data, "urllib")
    return original(handler, http_class, req, **options)


class Bridge(Transport):
    """The transport of a call through a library other than httpx."""

    library = httpx
    signs = False
    """It signs each attempt anew, and so carries Converse."""

    def exchange_for(self, url: str, headers: Pairs, body: object) -> WireExchange | None:
        """None unless this POST is a model call that the bridge can carry."""
        route = route_of(url) if active() else None
        if route is None or (route.format.wire == "converse") != self.signs or (content := as_bytes(body)) is None:
            return None
        if (written := read_call(route, content)) is None:
            return None
        request = httpx.Request("POST", url, headers=_encoded(headers), stream=httpx.ByteStream(content))
        request.read()
        if request.headers.get("authorization", "").encode().startswith(SIGNED):
            return None
        return _BridgedExchange(self, request, written)

    def headers_to_send(self, request: httpx.Request) -> list[tuple[str, str]]:
        """Without those that the library works out for itself."""
        own = ("host", request.url.netloc.decode())
        pairs = headers_of(request)
        return [pair for pair in pairs if pair[0].lower() != "content-length" and (pair[0].lower(), pair[1]) != own]

    def received(self, request: httpx.Request, status: int, headers: Pairs, chunks: Any, close: Any) -> httpx.Response:
        """A library's response, whose `chunks` it has already decompressed."""
        kept = _encoded(pair for pair in headers if pair[0].lower() not in _OF_THE_ENCODING)
        return httpx.Response(status, headers=kept, stream=_Chunks(chunks, close), request=request)


class _BridgedExchange(WireExchange):
    def request_for(self, model: Model | None) -> Request:
        return super().request_for(None if client_has_params() else model)


def headers_of(message: httpx.Request | httpx.Response) -> list[tuple[str, str]]:
    return [(name.decode(), value.decode(errors="surrogateescape")) for name, value in message.headers.raw]


def _encoded(headers: Pairs) -> list[tuple[bytes, bytes]]:
    def encode(text: object) -> bytes:
        return text if isinstance(text, bytes) else str(text).encode(errors="surrogateescape")

    return [(encode(name), encode(value)) for name, value in headers]


class _Chunks(httpx.SyncByteStream, httpx.AsyncByteStream):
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
