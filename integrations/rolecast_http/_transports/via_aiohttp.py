"""The bridge for aiohttp."""

from __future__ import annotations

import asyncio
from http.cookies import SimpleCookie
from typing import Any

import aiohttp
import httpx
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from rolecast._adapters import aperform
from rolecast_http._routes import Loss
from rolecast_http._transports import Bridge, concerns_us, headers_of, may_be_billed, may_be_call, notice

_IN_THE_REQUEST = ("params", "data", "json", "headers")
_OF_THE_CONNECTION = (
    *("timeout", "ssl", "verify_ssl", "ssl_context", "proxy", "proxy_auth", "proxy_headers"),
    *("allow_redirects", "max_redirects", "read_bufsize", "max_line_size", "max_field_size"),
)
"""The options that can't carry a credential to the server."""
_BEFORE_SENDING = ("ClientConnectorError", "ConnectionTimeoutError", "ClientHttpProxyError")
_LOSSES: dict[Loss, Any] = {
    "invalid": aiohttp.InvalidURL,
    "unsent": tuple(getattr(aiohttp, name) for name in _BEFORE_SENDING if hasattr(aiohttp, name)),  # Some are new.
    "timeout": TimeoutError,
    "broken": aiohttp.ClientError,
}
_BUFFER = 2**16


async def hook(
    _: object, original: Any, session: aiohttp.ClientSession, method: str, str_or_url: Any, **options: Any
) -> Any:
    if concerns_us(method) and (url := _url_of_call(session, str_or_url, options.get("params"))):
        bridge, (headers, body) = _Bridge(original, session, options), _message(session, options)
        if exchange := bridge.exchange_for(url, headers.items(), body):
            return await bridge.hand_back(await aperform(exchange))
        notice(url, body, "aiohttp")
    return await original(session, method, str_or_url, **options)


def _url_of_call(session: aiohttp.ClientSession, given: Any, params: Any) -> str | None:
    try:
        url = session._build_url(given)
        if not (may_be_call(str(url)) or may_be_billed(str(url))):
            return None
        return str(url.with_query([*url.query.items(), *url.with_query(params).query.items()]) if params else url)
    except (ValueError, TypeError):  # aiohttp will say what is wrong with it.
        return None


def _message(session: aiohttp.ClientSession, options: dict[str, Any]) -> tuple[CIMultiDict[str], object]:
    headers, body = CIMultiDict(session.headers), options.get("data")
    headers.update(options.get("headers") or {})
    if body is None and options.get("json") is not None:
        body = aiohttp.JsonPayload(options["json"], dumps=session.json_serialize)
    if isinstance(body, aiohttp.BytesPayload):
        headers.setdefault("Content-Type", body.content_type)
        body = body._value
    return headers, body


class _Bridge(Bridge):
    losses = _LOSSES

    def __init__(self, send: Any, session: aiohttp.ClientSession, options: dict[str, Any]) -> None:
        self._send, self._session, self._options = send, session, options

    async def start(self, request: httpx.Request, *, rekeyed: bool) -> httpx.Response:
        session = self._session
        options = {name: value for name, value in self._options.items() if name not in _IN_THE_REQUEST}
        if rekeyed and not session.closed:
            # A session's headers, auth, cookies and middlewares go with its every request, so only its pool is used.
            options = {name: getattr(session, f"_default_{name}", None) for name in ("proxy", "proxy_auth")}
            options |= {name: value for name, value in self._options.items() if name in _OF_THE_CONNECTION}
            shared: Any = {name: getattr(session, name) for name in ("connector", "timeout", "trust_env")}
            session = aiohttp.ClientSession(**shared, connector_owner=False)
        options |= {"data": request.content, "headers": self.headers_to_send(request)}
        options |= {"raise_for_status": False, "auto_decompress": True}
        try:
            response = await self._send(session, "POST", URL(str(request.url), encoded=True), **options)
        finally:
            if session is not self._session:
                session.detach()

        async def release() -> None:
            response.release()

        return self.received(request, response.status, response.headers.items(), response.content.iter_any(), release)

    async def hand_back(self, answer: httpx.Response) -> aiohttp.ClientResponse:
        response = _Response(answer)
        await asyncio.sleep(0)  # Once the feeding has begun, cancelling it closes the answer.
        check = self._options.get("raise_for_status")
        check = self._session.raise_for_status if check is None else check
        if callable(check):
            await check(response)
        elif check:
            response.raise_for_status()
        return response


class _Unpaced:
    """In place of the connection that a reader would pause when its buffer is full. An answer is kept whole anyway."""

    connected, _reading_paused = True, False

    def pause_reading(self) -> None: ...

    def resume_reading(self, **_: object) -> None: ...


class _Response(aiohttp.ClientResponse):
    """SDKs check for the class. Its constructor, which wants a connection and changes often, is passed over."""

    # These hide properties that read what that constructor sets.
    url: Any = None
    real_url: Any = None
    headers: Any = None
    raw_headers: Any = None
    request_info: Any = None
    history: Any = ()
    cookies: Any = None

    def __init__(self, answer: httpx.Response) -> None:
        self.method, self.version, self._cache = "POST", aiohttp.HttpVersion11, {}
        self.status, self.reason = answer.status_code, answer.reason_phrase
        self.url = self.real_url = self._url = URL(str(answer.url), encoded=True)
        self.headers = self._headers = CIMultiDictProxy(CIMultiDict(headers_of(answer)))
        self.raw_headers, self.cookies = tuple(answer.headers.raw), SimpleCookie()
        sent = CIMultiDictProxy(CIMultiDict(headers_of(answer.request)))
        self.request_info = aiohttp.RequestInfo(self.url, self.method, sent, self.url)
        connection: Any = _Unpaced()
        self.content = aiohttp.StreamReader(connection, _BUFFER, loop=asyncio.get_running_loop())
        self._feeding = asyncio.create_task(self._feed(answer))

    async def _feed(self, answer: httpx.Response) -> None:
        try:
            async for chunk in answer.aiter_bytes():
                self.content.feed_data(chunk)
            self.content.feed_eof()
        except Exception as error:
            self.content.set_exception(error)
        finally:
            if not self.content.is_eof() and self.content.exception() is None:
                self.content.set_exception(aiohttp.ClientConnectionError("Connection closed"))
            await answer.aclose()

    async def read(self) -> bytes:
        if self._body is None:
            try:
                self._body = await self.content.read()
            finally:
                self.close()
        return self._body

    @property
    def closed(self) -> bool:
        return self._feeding.done()

    def close(self) -> None:
        if not (self.content.is_eof() or self._feeding.cancelling()):
            self._feeding.cancel()

    def release(self) -> Any:
        self.close()
        return aiohttp.helpers.noop()

    async def wait_for_close(self) -> None:
        self.close()
        await asyncio.wait([self._feeding])
