"""The bridge for `requests`."""

from __future__ import annotations

import datetime
import time
from typing import Any

import httpx
import requests
from requests import exceptions
from requests.hooks import default_hooks, dispatch_hook
from requests.structures import CaseInsensitiveDict
from requests.utils import get_encoding_from_headers, get_environ_proxies
from urllib3.exceptions import NewConnectionError, ReadTimeoutError

from rolecast._adapters import perform
from rolecast_http._routes import Loss
from rolecast_http._transports import Bridge, RawBody, concerns_us, headers_of, may_be_call

_LOSSES: dict[Loss, Any] = {
    "invalid": (exceptions.InvalidHeader, exceptions.InvalidURL, exceptions.InvalidSchema),
    "unsent": (exceptions.ConnectTimeout, exceptions.ProxyError, NewConnectionError),
    "timeout": (exceptions.ReadTimeout, ReadTimeoutError),
    "broken": exceptions.RequestException,
}
_UNCHUNKED_READ = 512
"""As in `iter_lines`. Where a stream isn't sent in chunks, a read waits until it has that many bytes."""


def hook(_: object, original: Any, session: requests.Session, request: Any, **options: Any) -> Any:
    prepared = isinstance(request, requests.PreparedRequest)
    if prepared and concerns_us(request.method) and may_be_call(str(request.url)):
        bridge = _Bridge(original, session, request, options)
        if exchange := bridge.exchange_for(str(request.url), request.headers.items(), request.body):
            return bridge.hand_back(perform(exchange))
    return original(session, request, **options)


class _Bridge(Bridge):
    losses = _LOSSES

    def __init__(self, send: Any, session: requests.Session, written: Any, options: dict[str, Any]) -> None:
        self._send, self._session, self._written, self._options = send, session, written, options
        self._started = time.perf_counter()
        self._last: Any = None

    def start(self, request: httpx.Request, *, rekeyed: bool) -> httpx.Response:
        prepared, options = self._written.copy(), self._options | {"stream": True}
        prepared.url, prepared.body, prepared.hooks = str(request.url), request.content, default_hooks()
        prepared.headers = CaseInsensitiveDict(self.headers_to_send(request))
        prepared.prepare_content_length(prepared.body)
        if rekeyed:
            prepared._cookies.clear()  # A redirect would bring them back.
            options["proxies"] = self._proxies_for(prepared.url)
        self._last = response = self._send(self._session, prepared, **options)
        chunks = response.iter_content(None if "content-length" in response.headers else _UNCHUNKED_READ)
        return self.received(request, response.status_code, response.headers.items(), chunks, response.close)

    def _proxies_for(self, url: str) -> Any:
        """The environment's were chosen for the URL as written."""
        ambient = get_environ_proxies(self._written.url) if self._session.trust_env else {}
        own = dict((self._options.get("proxies") or {}).items() - ambient.items())
        return self._session.merge_environment_settings(url, own, None, None, None)["proxies"]

    def loss(self, error: object) -> Loss | None:
        """`requests` has one ConnectionError for several of urllib3's errors, which it wraps."""
        cause = error.args[0] if isinstance(error, exceptions.ConnectionError) and error.args else None
        return super().loss(getattr(cause, "reason", cause)) or super().loss(error)

    def hand_back(self, answer: httpx.Response) -> Any:
        """The agent's response hooks run here, once, as they would have without retries or the cache."""
        response: Any = requests.Response()
        response.status_code, response.reason = answer.status_code, answer.reason_phrase
        response.headers = CaseInsensitiveDict(headers_of(answer))
        response.encoding = get_encoding_from_headers(response.headers)
        response.raw = RawBody(answer.iter_bytes(), answer.close)
        response.url, response.request = str(answer.url), self._written
        response.elapsed = datetime.timedelta(seconds=time.perf_counter() - self._started)
        if self._last is not None:
            response.cookies, response.history = self._last.cookies, self._last.history
        response = dispatch_hook("response", self._written.hooks, response, **self._options)
        if not self._options.get("stream", self._session.stream):
            _ = response.content
        return response
