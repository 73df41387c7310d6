"""The bridge for lm15, which speaks HTTP on bare sockets. DSPy's default engine is a copy of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Awaitable, Generator
from typing import Any

import httpx

from rolecast._adapters import aperform, perform
from rolecast_http._exchange import WireExchange
from rolecast_http._transports import Bridge, concerns_us, headers_of, notice


def hook(lm15: Any, original: Any, transport: Any, request: Any) -> Any:
    if (exchange := _Bridge(lm15, original, transport, request).exchange()) is None:
        return original(transport, request)
    answer = perform(exchange)
    return lm15.TransportResponse(**_head(answer), chunks=answer.iter_bytes(), release=lambda _: answer.close())


def hook_async(lm15: Any, original: Any, transport: Any, request: Any) -> Any:
    async def open_stream() -> Any:
        if (exchange := _AsyncBridge(lm15, original, transport, request).exchange()) is None:
            return await original(transport, request)
        answer = await aperform(exchange)
        chunks = answer.aiter_bytes()
        return lm15.AsyncTransportResponse(**_head(answer), chunks=chunks, release=lambda _: answer.aclose())

    return _Opening(open_stream())


def _head(answer: httpx.Response) -> dict[str, Any]:
    status, reason = answer.status_code, answer.reason_phrase
    return {"status": status, "reason": reason, "headers": headers_of(answer), "http_version": "HTTP/1.1"}


class _Bridge(Bridge):
    def __init__(self, lm15: Any, send: Any, transport: Any, written: Any) -> None:
        self._send, self._transport, self._written = send, transport, written
        unsent = (lm15.ConnectError, lm15.WriteTimeout)
        self.losses = {"unsent": unsent, "timeout": lm15.ReadTimeout, "broken": lm15.TransportError}

    def exchange(self) -> WireExchange | None:
        written = self._written
        if not concerns_us(written.method):
            return None
        exchange = self.exchange_for(written.url, written.headers, written.body)
        if exchange is None:
            notice(written.url, written.body, "lm15 (DSPy's engine)")
        return exchange

    def start(self, request: httpx.Request, *, rekeyed: bool) -> Any:
        response = self._open(request)
        return self.received(request, response.status, response.headers, response, response.close)

    def _open(self, request: httpx.Request) -> Any:
        url, headers = str(request.url), self.headers_to_send(request)
        outgoing = dataclasses.replace(self._written, url=url, headers=headers, body=request.content)
        return self._send(self._transport, outgoing)


class _AsyncBridge(_Bridge):
    async def start(self, request: httpx.Request, *, rekeyed: bool) -> Any:
        response = await self._open(request)
        return self.received(request, response.status, response.headers, response, response.aclose)


class _Opening:
    """Like what lm15 returns, it may be awaited or entered."""

    def __init__(self, response: Awaitable[Any]) -> None:
        self._opening = response

    def __await__(self) -> Generator[Any, None, Any]:
        return self._opening.__await__()

    async def __aenter__(self) -> Any:
        self._response = await self._opening
        return self._response

    async def __aexit__(self, *_: object) -> None:
        await self._response.aclose()
