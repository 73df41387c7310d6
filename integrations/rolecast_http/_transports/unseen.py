"""Notices the model calls that can't be swapped or counted: in other formats, or through a library with no bridge."""

from __future__ import annotations

import functools
import re
from typing import Any
from urllib.parse import unquote, urlsplit

from rolecast.plugin import active, report_unseen_call, searching
from rolecast_http._exchange import read_call
from rolecast_http._json import parse
from rolecast_http._routes import route_of
from rolecast_http._sender import sending

_INVOKE_MODEL = re.compile(r"/model/(?P<model>[^/]+)/invoke(-with-response-stream)?$")
_OLLAMA = re.compile(r"/api/(chat|generate|embed)$")
_CHAT_FIELDS = frozenset({"messages", "prompt", "message", "textGenerationConfig"})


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
        if not (concerns_us(method) and may_be_call(url)):
            return original(pool, method, url, body, *args, **options)
        notice(url, body, "urllib3")
        token = sending.set(True)  # It calls itself to retry.
        try:
            return original(pool, method, url, body, *args, **options)
        finally:
            sending.reset(token)

    return urlopen


def hook_urllib(_: object, original: Any) -> Any:
    def do_open(handler: Any, http_class: Any, req: Any, **options: Any) -> Any:
        if concerns_us(req.get_method()):
            notice(req.full_url, req.data, "urllib")
        return original(handler, http_class, req, **options)

    return do_open
