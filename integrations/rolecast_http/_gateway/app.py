"""The gateway's server: it finds a request's trial, and sends the request down the call path."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import inspect
import logging
import re
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

import httpx
import uvicorn

from rolecast import Model, RolecastError, UsageError, role
from rolecast._adapters import PROVIDERS, Provider, Request, aperform
from rolecast.plugin import default_role
from rolecast_http import _requests, _routes
from rolecast_http._exchange import WireExchange, read_call
from rolecast_http._gateway.arguments import Roles
from rolecast_http._gateway.folders import FolderAlias, StreamRestorer
from rolecast_http._json import Body, dump, parse
from rolecast_http._routes import KEY_HEADERS, NOWHERE, ApiRoute, Sender, relocated, route_of
from rolecast_http._targets import Target

_TOKEN_COUNT = re.compile(r".*(/messages/count_tokens|/responses/input_tokens|:countTokens)/?")
_MODEL_LIST = re.compile(r"/\w+(/openai)?(/v1\w*)?(/openai)?/models/?")
_BYTES_PER_TOKEN = 4
_KINDS = {  # Anthropic's type of error, and Google's status.
    401: ("authentication_error", "UNAUTHENTICATED"),
    404: ("not_found_error", "NOT_FOUND"),
    413: ("request_too_large", "INVALID_ARGUMENT"),
    502: ("api_error", "UNAVAILABLE"),
}

ROLE_HEADER = "x-rolecast-role"
_OF_THIS_HOP = {
    *("host", "connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "http2-settings", "expect"),
    *("content-length", "accept-encoding", "cookie", "proxy-authorization", "proxy-connection"),
    *(ROLE_HEADER, *_routes.KEY_HEADERS),
}

LARGEST_BODY = 32 * 2**20
_LONGEST_NAME = 200
_RELAYED_HEADERS = ("content-type", "retry-after", "retry-after-ms", "x-should-retry", "request-id", "x-request-id")
_LOST = (httpx.RequestError, ssl.SSLError)

_THREAD = "rolecast-gateway"
_LOGGERS = ("uvicorn.error", "uvicorn.access")
_IDLE_SECONDS = 3600  # Closing an idle connection could cross a request on its way.
_STOP_SECONDS = 5.0


# Each of the gateway's own answers has the fields of all three formats, and an SDK reads those that it knows.


def error_reply(status: int, message: str) -> Body:
    kind, name = _KINDS.get(status, ("invalid_request_error", "INVALID_ARGUMENT"))
    return {"type": "error", "error": {"type": kind, "message": f"rolecast: {message}", "code": status, "status": name}}


def token_count(content: bytes) -> Body:
    """An estimate, as the role's model may be at a provider that can't count."""
    if not isinstance(body := parse(content), dict):
        raise _Refusal(400, "The body is not a JSON object.")
    tokens = _requests.InputSize(body, content).bound() // _BYTES_PER_TOKEN
    return {"object": "response.input_tokens", "input_tokens": tokens, "totalTokens": tokens}


def model_list(names: Sequence[str]) -> Body:
    openai = {"object": "model", "created": 0, "owned_by": "rolecast"}
    anthropic = {"type": "model", "created_at": "1970-01-01T00:00:00Z"}
    return {
        "object": "list",
        "data": [{"id": name, "display_name": name, **openai, **anthropic} for name in names],
        "has_more": False,
        "models": [{"name": f"models/{name}", "displayName": name} for name in names],
    }


def locate(target: str) -> tuple[Provider, ApiRoute] | None:
    """The provider that a path such as `/openai/v1/responses` names, and the call, if that provider takes it."""
    provider = PROVIDERS.get(target.split("/")[1]) if target.startswith("/") else None
    if provider is None or (route := route_of(NOWHERE + target)) is None or route.action.endswith("awPredict"):
        return None
    return (provider, route) if route.format.wire in provider.wires else None


class GatewayExchange(WireExchange):
    """The URL is built anew from the provider's own, so nothing in a request can choose the host or the path."""

    def __init__(
        self,
        client: httpx.AsyncClient,
        provider: Provider,
        asked: Target,
        headers: list[tuple[str, str]],
        content: bytes,
    ) -> None:
        self._unconfigured: str | None = None
        base, key = NOWHERE, None
        try:
            endpoint = Model(f"{provider.name}:any").endpoint()
            assert endpoint is not None, "the provider has a wire"
            base, key = endpoint.base_url, endpoint.api_key
        except UsageError as error:  # No obstacle to a call that is swapped to another endpoint.
            self._unconfigured = str(error).replace(f"{provider.name}:any", f"The command's call to {asked.model}", 1)
        route = relocated(asked.route, provider.name, base, asked.model)
        sent = [(name.encode(), value.encode("latin-1")) for name, value in headers if name not in _OF_THIS_HOP]
        if key:
            sent.append(_routes.key_header(route, provider.name, key))
        request = client.build_request("POST", route.url, content=content, headers=sent)
        sender = Sender(httpx, inspect.unwrap(httpx.AsyncClient.send), client, {})
        super().__init__(sender, request, dataclasses.replace(asked, route=route, provider=route.provider))

    def request_for(self, model: Model | None) -> Request:
        if self._unconfigured and (model is None or model.endpoint() is None):
            raise UsageError(f"{self._unconfigured} Or swap that role to another provider, with baseline=False.")
        return super().request_for(model)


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
                await connection.respond(response.status_code, headers, exchange.redacted(response.text).encode())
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
        failure = error_reply(502, f"The stream was cut short ({type(error).__name__}).")
        end = b"\n\nevent: error\ndata: %s\n\n" % dump(failure)
    await connection.write(end, last=True)


class Gateway:
    """The server, on a thread of its own. It answers the requests of its `callers`, which are listed by token."""

    def __init__(self) -> None:
        self.callers: dict[str, Caller] = {}
        unlimited = httpx.Limits(max_connections=None, max_keepalive_connections=100)
        self._client = httpx.AsyncClient(timeout=httpx.Timeout(600, connect=10), limits=unlimited)
        config = uvicorn.Config(
            self,
            interface="asgi3",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            proxy_headers=False,
            timeout_keep_alive=_IDLE_SECONDS,
        )
        self._server = uvicorn.Server(config)
        # Without the protocol's number, asyncio leaves Nagle's delay on, which would hold up each streamed event.
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        self._socket.bind(("127.0.0.1", 0))
        self._socket.listen(config.backlog)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(_worth_logging)
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), name=_THREAD, daemon=True)
        contextvars.Context().run(self._thread.start)  # It outlives the trial that happens to start it.

    def stop(self) -> None:
        self._server.should_exit = self._server.force_exit = True
        self._thread.join(_STOP_SECONDS)
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(_worth_logging)

    async def _serve(self) -> None:
        with self._socket:
            async with self._client:
                await self._server.serve([self._socket])

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        connection = _Connection(scope, receive, send)
        try:
            await self._answer(connection)
        except _Refusal as refusal:
            await connection.answer(error_reply(refusal.status, str(refusal)), refusal.status)

    async def _answer(self, connection: _Connection) -> None:
        caller, method, path = self._caller(connection), connection.method, unquote(connection.path)
        if method == "GET" and _MODEL_LIST.fullmatch(path):
            return await connection.answer(model_list(caller.roles.models))
        if method == "POST" and _TOKEN_COUNT.fullmatch(path):
            return await connection.answer(token_count(await connection.read()))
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
        exchange = GatewayExchange(self._client, provider, asked, headers, content)
        marked = role(named) if named else default_role(caller.roles.of(asked.model))
        call = _call(connection, exchange, marked, caller.alias)
        return await _while_connected(connection, asyncio.create_task(call, context=caller.context.copy()))

    def _caller(self, connection: _Connection) -> Caller:
        offered = [connection.headers.get(name, "").rpartition(" ")[2] for name in KEY_HEADERS]
        for token in (*offered, dict(parse_qsl(connection.query)).get("key", "")):
            if caller := self.callers.get(token):
                return caller
        raise _Refusal(401, "The key is not that of a running trial. Use the one in the program's environment.")


def _worth_logging(record: logging.LogRecord) -> bool:
    """Uvicorn's own settings for its logs are global, and would silence a server of the user's too."""
    return record.threadName != _THREAD or bool(record.exc_info and isinstance(record.exc_info[1], Exception))
