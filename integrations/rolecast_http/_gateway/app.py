"""The gateway's ASGI application: it finds a request's trial by its token, and makes the call in that trial."""

from __future__ import annotations

import asyncio
import contextvars
import ssl
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

import httpx

from rolecast import RolecastError, role
from rolecast.plugin import aperform, default_role
from rolecast_http._credentials import KEY_HEADERS
from rolecast_http._exchange import read_call
from rolecast_http._gateway import replies
from rolecast_http._gateway.alias import FolderAlias, StreamRestorer
from rolecast_http._gateway.roles import Roles
from rolecast_http._gateway.upstream import ROLE_HEADER, GatewayExchange, locate
from rolecast_http._json import Body, dump

LARGEST_BODY = 32 * 2**20
_LONGEST_NAME = 200
_RELAYED_HEADERS = ("content-type", "retry-after", "retry-after-ms", "x-should-retry", "request-id", "x-request-id")
_LOST = (httpx.RequestError, ssl.SSLError)


class Caller(NamedTuple):
    """A program that is running."""

    token: str
    context: contextvars.Context
    roles: Roles
    alias: FolderAlias | None


class _Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Connection:
    """One request and its response."""

    def __init__(
        self, scope: Any, receive: Callable[[], Awaitable[Any]], send: Callable[[Any], Awaitable[None]]
    ) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["raw_path"].decode("latin-1")
        self.query: str = scope["query_string"].decode("latin-1")
        self.pairs = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]]
        self.headers = dict(self.pairs)
        self._receive, self._send = receive, send

    async def read(self) -> bytes:
        if self.headers.get("content-encoding", "identity") != "identity":
            raise _Refusal(415, "The gateway takes no compressed request. Turn that off in the program.")
        declared, content, more = int(self.headers.get("content-length", 0)), bytearray(), True
        while max(declared, len(content)) <= LARGEST_BODY:
            if not more:
                return bytes(content)
            message = await self._receive()
            content += message.get("body", b"")
            more = message.get("more_body", False)
        raise _Refusal(413, f"The request is over the gateway's limit of {LARGEST_BODY // 2**20} MiB.")

    async def closed(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        raw = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": raw})

    async def write(self, content: bytes, *, last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": content, "more_body": not last})

    async def respond(self, status: int, headers: Mapping[str, str], content: bytes) -> None:
        await self.start(status, {**headers, "content-length": str(len(content))})
        await self.write(content, last=True)

    async def answer(self, body: Body, status: int = 200) -> None:
        await self.respond(status, {"content-type": "application/json", "x-should-retry": "false"}, dump(body))


class App:
    def __init__(self) -> None:
        self.callers: dict[str, Caller] = {}
        unlimited = httpx.Limits(max_connections=None, max_keepalive_connections=100)
        self.client = httpx.AsyncClient(timeout=httpx.Timeout(600, connect=10), limits=unlimited)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        connection = _Connection(scope, receive, send)
        try:
            await self._serve(connection)
        except _Refusal as refusal:
            await connection.answer(replies.error(connection.path, refusal.status, str(refusal)), refusal.status)

    async def _serve(self, connection: _Connection) -> None:
        caller, method, path = self._caller(connection), connection.method, unquote(connection.path)
        if method == "GET" and replies.lists_models(path):
            return await connection.answer(replies.model_list(path, caller.roles.models))
        if method == "POST" and replies.counts_tokens(path):
            if (count := replies.token_count(path, await connection.read())) is None:
                raise _Refusal(400, "The body is not a JSON object.")
            return await connection.answer(count)
        if method != "POST" or (located := locate(f"{connection.path}?{connection.query}")) is None:
            raise _Refusal(404, f"The gateway serves only model calls, and {method} {connection.path:.200} is not one.")

        provider, route = located
        content = await connection.read()
        content = caller.alias.hide(content) if caller.alias else content
        asked = read_call(route, content)
        if asked is None or not asked.model.strip():
            raise _Refusal(400, f"The body is not a request in the {route.format.title} format that names a model.")
        named = unquote(connection.headers.get(ROLE_HEADER, "").encode("latin-1")).strip()
        if any(len(name) > _LONGEST_NAME or not name.isprintable() for name in (asked.model, named)):
            raise _Refusal(400, f"A model's or a role's name is at most {_LONGEST_NAME} printable characters.")
        headers = [(name, value) for name, value in connection.pairs if caller.token not in value]
        exchange = GatewayExchange(self.client, provider, asked, headers, content)
        marked = role(named) if named else default_role(caller.roles.of(asked.model))
        call = _call(connection, exchange, marked, caller.alias)
        return await _while_connected(connection, asyncio.create_task(call, context=caller.context.copy()))

    def _caller(self, connection: _Connection) -> Caller:
        offered = [connection.headers.get(name, "").rpartition(" ")[2] for name in KEY_HEADERS]
        for token in (*offered, dict(parse_qsl(connection.query)).get("key", "")):
            if caller := self.callers.get(token):
                return caller
        raise _Refusal(401, "The key is not that of a running trial. Use the one in the program's environment.")


async def _while_connected(connection: _Connection, call: asyncio.Task[None]) -> None:
    """A caller that hangs up cancels its call, as it would in the search's own process."""
    closed = asyncio.create_task(connection.closed())
    try:
        await asyncio.wait([call, closed], return_when=asyncio.FIRST_COMPLETED)
    finally:
        closed.cancel()
        call.cancel()
    await asyncio.wait([call])
    if not call.cancelled():
        call.result()


async def _call(connection: _Connection, exchange: GatewayExchange, marked: role, alias: FolderAlias | None) -> None:
    with marked:
        try:
            response = await aperform(exchange)
        except RolecastError as error:
            raise _Refusal(400, str(error)) from error  # No SDK retries this status.
        except _LOST as error:
            raise _Refusal(502, f"The provider gave no answer ({type(error).__name__}).") from error
        async with aclosing(response):
            headers = {header: response.headers[header] for header in _RELAYED_HEADERS if header in response.headers}
            if not response.is_success:
                await connection.respond(response.status_code, headers, exchange.without_keys(response))
            elif response.is_closed or "json" in headers.get("content-type", ""):
                content = await response.aread()
                await connection.respond(response.status_code, headers, alias.restore(content) if alias else content)
            else:
                await connection.start(response.status_code, headers)
                await _relay(connection, response, StreamRestorer(alias) if alias else None)


async def _relay(connection: _Connection, response: httpx.Response, restorer: StreamRestorer | None) -> None:
    try:
        async for chunk in response.aiter_bytes():
            await connection.write(restorer.feed(chunk) if restorer else chunk)
        end = restorer.rest() if restorer else b""
    except (*_LOST, RolecastError) as error:
        failure = replies.error(connection.path, 502, f"The stream was cut short ({type(error).__name__}).")
        end = b"\n\nevent: error\ndata: %s\n\n" % dump(failure)
    await connection.write(end, last=True)
