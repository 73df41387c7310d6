"""The bridge for Bedrock's Converse through botocore, which signs each attempt anew.

An event's headers become its `event` field, and its data is `{type: payload}` or `{"error": payload}`.
"""

from __future__ import annotations

import copy
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import httpx
import urllib3.exceptions
from botocore import exceptions
from botocore.awsrequest import AWSResponse
from botocore.eventstream import EventStreamBuffer, ParserError

from rolecast._adapters import owns_retries, perform
from rolecast.plugin import active
from rolecast_http._json import EventSplitter, data_of, dump, parse
from rolecast_http._routes import Loss, bedrock_region, sending
from rolecast_http._transports import SIGNED, Bridge, RawBody, headers_of

CONTENT_TYPE = "application/vnd.amazon.eventstream"
_FIELD = b"event: "
_STRING = 7
_FRAMING = 16  # Bytes: two lengths and two checksums.

_OPERATIONS = ("Converse", "ConverseStream")
_LOSSES: dict[Loss, Any] = {
    "unsent": (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError, exceptions.ProxyConnectionError),
    "timeout": (exceptions.ReadTimeoutError, urllib3.exceptions.ReadTimeoutError),
    "broken": (exceptions.HTTPClientError, exceptions.ConnectionError, urllib3.exceptions.HTTPError, ParserError),
}
_SSE = "text/event-stream"


def to_sse(chunks: Iterable[bytes]) -> Iterator[bytes]:
    messages = EventStreamBuffer()
    for chunk in chunks:
        messages.add_data(chunk)
        for message in messages:
            headers = {name: value for name, value in message.headers.items() if isinstance(value, str)}
            payload = found if isinstance(found := parse(message.payload), dict) else {}
            if code := headers.get(":exception-type") or headers.get(":error-code"):
                data = {"error": {"message": headers.get(":error-message"), **payload, "code": code}}
            else:
                data = {headers.get(":event-type", ""): payload}
            yield b"%s%s\ndata: %s\n\n" % (_FIELD, dump(headers), dump(data))


def from_sse(chunks: Iterable[bytes]) -> Iterator[bytes]:
    splitter = EventSplitter()
    for chunk in chunks:
        for event in splitter.feed(chunk):
            (payload,) = parse(data_of(event)).values()
            yield _message(parse(event.partition(b"\n")[0].removeprefix(_FIELD)), dump(payload))


def _message(headers: dict[str, str], payload: bytes) -> bytes:
    head = b""
    for name, value in ((name.encode(), value.encode()) for name, value in headers.items()):
        head += struct.pack("!B", len(name)) + name + struct.pack("!BH", _STRING, len(value)) + value
    lengths = struct.pack("!II", len(head) + len(payload) + _FRAMING, len(head))
    return _checked(_checked(lengths) + head + payload)


def _checked(data: bytes) -> bytes:
    return data + struct.pack("!I", zlib.crc32(data))


def hook(module: Any, original: Any, endpoint: Any, operation_model: Any, request_dict: dict[str, Any]) -> Any:
    # aiobotocore's endpoint is a subclass, and async.
    if operation_model.name in _OPERATIONS and type(endpoint) is module.Endpoint and active() and not sending.get():
        bridge = _Bridge(endpoint, operation_model, request_dict)
        endpoint = copy.copy(endpoint)  # Threads share it.
        endpoint.http_session = bridge
        if owns_retries():
            endpoint._needs_retry = lambda *_: False
    return original(endpoint, operation_model, request_dict)


class _Bridge(Bridge):
    """It stands in for the endpoint's HTTP session during one operation."""

    losses = _LOSSES
    signs = True

    def __init__(self, endpoint: Any, operation: Any, written: dict[str, Any]) -> None:
        self._endpoint, self._operation, self._written = endpoint, operation, written

    def send(self, request: Any) -> Any:
        unsigned = httpx.Headers(list(request.headers.items()), encoding="utf-8")
        if unsigned.get("authorization", "").encode().startswith(SIGNED):
            del unsigned["authorization"]
        exchange = self.exchange_for(request.url, unsigned.raw, request.body)
        if exchange is None:
            return self._endpoint.http_session.send(request)
        answer = perform(exchange)
        headers, chunks = dict(headers_of(answer)), answer.iter_bytes()
        if answer.headers.get("content-type") == _SSE:
            headers["content-type"], chunks = CONTENT_TYPE, from_sse(chunks)
        return AWSResponse(str(answer.url), answer.status_code, headers, RawBody(chunks, answer.close))

    def start(self, request: httpx.Request, *, rekeyed: bool) -> httpx.Response:
        response = self._endpoint.http_session.send(self._prepared(request, signed=not rekeyed))
        headers = httpx.Headers(list(response.headers.items()), encoding="latin-1")
        if response.status_code < 300 and self._operation.has_event_stream_output:
            headers["content-type"], chunks = _SSE, to_sse(response.raw.stream())
        else:
            chunks = iter([response.content])
        return self.received(request, response.status_code, headers.multi_items(), chunks, response.raw.close)

    def _prepared(self, request: httpx.Request, *, signed: bool) -> Any:
        outgoing: dict[str, Any] = self._written | {"url": str(request.url), "body": request.content}
        if not signed:
            prepared = self._endpoint.create_request(outgoing | {"headers": {}})  # With no operation, no signer runs.
            prepared.stream_output = self._operation.has_event_stream_output
        else:
            context, region = outgoing["context"], bedrock_region(outgoing["url"])
            if region and region != bedrock_region(self._written["url"]):
                outgoing["context"] = context | {"signing": context.get("signing", {}) | {"region": region}}
            prepared = self._endpoint.create_request(outgoing, self._operation)
        for name, value in self.headers_to_send(request):  # Handlers may have added some after the first signing.
            prepared.headers.setdefault(name, value)
        return prepared
