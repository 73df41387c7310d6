"""Turns an aimed call into its HTTP request and its cache key."""

from __future__ import annotations

import functools
from typing import Any

from rolecast.plugin import routing_headers
from rolecast_http import _credentials, _payloads
from rolecast_http._aiming import Aim
from rolecast_http._json import Body, dump
from rolecast_http._routes import parsed_url

_ANSWER_HEADERS = (b"anthropic-beta", b"anthropic-version", b"openai-beta", b"api-version")
_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key", "labels", "requestMetadata")
"""Fields that tag a request without changing its answer. Frameworks fill them with a fresh id for each run."""


class RequestBuilder:
    """Builds the requests of one aimed call, from the agent's `original`."""

    def __init__(self, library: Any, original: Any, written: Aim, aim: Aim) -> None:
        self._headers = _credentials.steady(original.headers)
        _credentials.remember(self._headers)
        self.aim = aim
        self._library = library
        self._original = original
        self._written = written

    def fingerprint(self) -> bytes | None:
        route, body = self.aim.route, self.aim.body
        if not route.format.cacheable(body):
            return None
        aimed = self._headers if self.aim.headers is None else _credentials.steady(self.aim.headers)
        versions, routing = _header_facts(self._headers, aimed)
        fields = [(key, body[key]) for key in sorted(body) if key not in _LABELS]
        facts = dump([route.base, route.action, route.public_query, self.aim.model, versions, fields]) + routing
        if self.aim.carried:  # People may edit them. What is learnt follows from the request, so needs no place here.
            facts += dump(self.aim.carried)
        return _payloads.VERSION + facts

    def build(self, body: Body) -> Any:
        aim = self.aim
        same_place = aim.route is self._written.route
        if same_place and aim.headers is None and body == self._written.body:
            return self._original
        return self._request(self._original.url if same_place else parsed_url(self._library, aim.route), body)

    def _request(self, url: Any, body: Body) -> Any:
        original, content = self._original, dump(body)
        headers = original.headers if self.aim.headers is None else self.aim.headers
        request = self._library.Request(
            "POST",
            url,
            headers=headers,
            stream=self._library.ByteStream(content),
            extensions=original.extensions,
        )
        request.headers.encoding = headers.encoding  # Or the copy would decode each header to work it out again.
        request.headers["Content-Length"] = str(len(content))
        if _is_chunked(self._headers):
            request.headers.pop("transfer-encoding", None)
        if self.aim.route.base != self._written.route.base:
            request.headers["Host"] = url.netloc.decode()
            for name in ("sni_hostname", "target"):
                request.extensions.pop(name, None)
        request.read()
        return request


@functools.lru_cache(maxsize=128)
def _header_facts(written: _credentials.Headers, aimed: _credentials.Headers) -> tuple[list[tuple[str, str]], bytes]:
    """The headers' two parts in a fingerprint: those that choose a version of the API, and any that may route."""
    versions = [(name.lower().decode(), value.hex()) for name, value in written if name.lower() in _ANSWER_HEADERS]
    routing = routing_headers(pair for pair in aimed if pair[0].lower() not in _ANSWER_HEADERS)
    return sorted(versions), dump(routing) if routing else b""


@functools.lru_cache(maxsize=128)
def _is_chunked(headers: _credentials.Headers) -> bool:
    return any(name.lower() == b"transfer-encoding" for name, _ in headers)
