"""Keeps each key with its own provider, and out of messages."""

from __future__ import annotations

import functools
import re
from typing import Any, TypeAlias

from rolecast.plugin import remember_key
from rolecast_http._routes import ApiRoute

Header: TypeAlias = tuple[bytes, bytes]
Headers: TypeAlias = tuple[Header, ...]

KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_KEY_HEADERS = frozenset(name.encode() for name in KEY_HEADERS)
_ACCOUNT_HEADERS = _KEY_HEADERS.union(
    b"cookie openai-organization openai-project x-goog-user-project anthropic-workspace-id x-amz-security-token".split()
)
# Any other header may hold a credential under a name of the user's own, so only these go to another endpoint.
_PORTABLE_HEADERS = frozenset(
    b"accept accept-encoding connection content-type user-agent traceparent tracestate anthropic-version "
    b"anthropic-beta openai-beta x-goog-api-client".split()
)
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie", re.IGNORECASE)


def key_header(route: ApiRoute, provider: str | None, key: str) -> Header:
    if route.format.key_header:
        return route.format.key_header, key.encode()
    return (b"api-key", key.encode()) if provider == "azure" else (b"authorization", b"Bearer " + key.encode())


def steady(headers: Any) -> Headers:
    """Without the length, a client's headers are mostly the same from call to call, so what they imply is cached."""
    return tuple([pair for pair in headers.raw if pair[0] != b"Content-Length"])


def rekeyed(headers: Any, key: Header | None, *, moved: bool) -> Any:
    """The headers for a call with this key, which are shared and not to be changed. None if its own will do."""
    return _rekeyed(headers.__class__, steady(headers), key, moved)


@functools.lru_cache(maxsize=128)
def _rekeyed(headers_class: Any, headers: Headers, key: Header | None, moved: bool) -> Any:
    if moved:
        kept = [pair for pair in headers if _is_portable(pair[0].lower())]
    elif any((name.lower(), value) == key for name, value in headers):
        return None
    else:
        kept = [pair for pair in headers if pair[0].lower() not in _ACCOUNT_HEADERS]
    return headers_class([*kept, key] if key else kept)


def _is_portable(name: bytes) -> bool:
    return name in _PORTABLE_HEADERS or name.startswith(b"x-stainless-")


def guarded(library_class: type, client: Any, request: Any) -> Any:
    """A view of the client whose request hooks still run, but can't put the old credentials back."""
    hooks = client.event_hooks
    if not hooks["request"]:
        return client
    url, headers = request.url, request.headers.copy()

    def restore(sent: Any) -> None:
        if sent is request:
            sent.url, sent.headers = url, headers.copy()
        else:  # A redirect, which has lost its key if it leads to another host.
            sent.headers = type(headers)([pair for pair in sent.headers.raw if _was_sent(pair, headers)])

    async def arestore(sent: Any) -> None:
        restore(sent)

    # Not a copy: the SDKs' subclasses close their connections when collected.
    view: Any = object.__new__(library_class)
    view.__dict__.update(client.__dict__)
    view.event_hooks = {**hooks, "request": [*hooks["request"], arestore if hasattr(client, "aclose") else restore]}
    return view


def _was_sent(pair: Header, headers: Any) -> bool:
    return pair[0].lower() == b"host" or pair in headers.raw


def remember(headers: Headers) -> None:
    for key in _keys_in(headers):
        remember_key(key)


@functools.lru_cache(maxsize=128)
def _keys_in(headers: Headers) -> list[str]:
    return [value.rpartition(b" ")[2].decode("latin-1") for name, value in headers if name.lower() in _KEY_HEADERS]


def secrets_of(request: Any, route: ApiRoute) -> list[str]:
    values = [value for name, value in request.headers.multi_items() if _SECRET_HEADER.search(name)]
    return [*route.secrets, *values, *(word for value in values for word in value.split()[1:])]
