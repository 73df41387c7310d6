"""What the gateway answers by itself, in the shape that the caller's SDK expects."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rolecast_http import _tokens
from rolecast_http._json import Body, parse

_TOKEN_COUNT = re.compile(r".*(/messages/count_tokens|/responses/input_tokens|:countTokens)/?")
_MODEL_LIST = re.compile(r"/\w+(/openai)?(/v1\w*)?(/openai)?/models/?")
_BYTES_PER_TOKEN = 4
_KINDS = {  # Anthropic's type of error, and Google's status.
    401: ("authentication_error", "UNAUTHENTICATED"),
    404: ("not_found_error", "NOT_FOUND"),
    413: ("request_too_large", "INVALID_ARGUMENT"),
    502: ("api_error", "UNAVAILABLE"),
}


def error(path: str, status: int, message: str) -> Body:
    kind, name = _KINDS.get(status, ("invalid_request_error", "INVALID_ARGUMENT"))
    message, vendor = f"rolecast: {message}", _vendor(path)
    if vendor == "anthropic":
        return {"type": "error", "error": {"type": kind, "message": message}}
    if vendor == "google":
        return {"error": {"code": status, "message": message, "status": name}}
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def counts_tokens(path: str) -> bool:
    return _TOKEN_COUNT.fullmatch(path) is not None


def token_count(path: str, content: bytes) -> Body | None:
    """An estimate, as the role's model may be at a provider that can't count."""
    if not isinstance(body := parse(content), dict):
        return None
    tokens = _tokens.InputSize(body, content).bound() // _BYTES_PER_TOKEN
    shapes: dict[str, Body] = {
        "anthropic": {"input_tokens": tokens},
        "google": {"totalTokens": tokens},
        "openai": {"object": "response.input_tokens", "input_tokens": tokens},
    }
    return shapes[_vendor(path)]


def lists_models(path: str) -> bool:
    return _MODEL_LIST.fullmatch(path) is not None


def model_list(path: str, names: Sequence[str]) -> Body:
    vendor = _vendor(path)
    if vendor == "google":
        return {"models": [{"name": f"models/{name}", "displayName": name} for name in names]}
    if vendor == "anthropic":
        epoch = "1970-01-01T00:00:00Z"
        listed = [{"type": "model", "id": name, "display_name": name, "created_at": epoch} for name in names]
        return {"data": listed, "has_more": False, "first_id": None, "last_id": None}
    models = [{"object": "model", "id": name, "created": 0, "owned_by": "rolecast"} for name in names]
    return {"object": "list", "data": models}


def _vendor(path: str) -> str:
    if "/chat/completions" in path:
        return "openai"
    if path.startswith("/anthropic/") or "/v1/messages" in path:
        return "anthropic"
    return "google" if path.startswith("/google/") and "/openai/" not in path else "openai"
