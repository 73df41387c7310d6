"""Asks a model one question, for judges and selectors."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from typing import Any

from rolecast import Model, RolecastError, Unavailable, UsageError
from rolecast.plugin import Fault, Outcome, Reply, Request, Resend, active, perform
from rolecast_http._aiming import Aim
from rolecast_http._exchange import WireExchange
from rolecast_http._json import Body, dump
from rolecast_http._replies import ReplyBody
from rolecast_http._routes import NOWHERE, route_of
from rolecast_http._sender import Sender

_PATHS = {"chat": "/chat/completions", "messages": "/messages", "gemini": "/models/unnamed:generateContent"}
_refuse_schemas: set[Model] = set()


class _Question(WireExchange):
    """It is cached as the plain question, since a schema changes only the form of the answer and may be refused."""

    def __init__(self, sender: Sender, request: Any, written: Aim, model: Model, schema: Body | None) -> None:
        super().__init__(sender, request, written)
        self._model = model
        self._structured: WireExchange | None = None
        if schema:
            body = written.body | written.route.format.ask_for_json(schema)
            self._structured = WireExchange(sender, request, dataclasses.replace(written, body=body))
        self.fault: Fault[Any] | None = None

    def aim(self, model: Model | None) -> Request:
        request = super().aim(model or self._model)
        if self._structured:
            request.input_tokens = self._structured.aim(model or self._model).input_tokens
        return request

    def limit_output(self, tokens: int | None) -> None:
        super().limit_output(tokens)
        if self._structured:
            self._structured.limit_output(tokens)

    def send(self) -> Outcome[Any]:
        outcome = self._structured.send() if self._structured and self._model not in _refuse_schemas else None
        refused = isinstance(outcome, Fault) and outcome.kind == "rejected" and outcome.billed is None
        if outcome is None or refused:
            outcome = super().send()
            if refused and isinstance(outcome, Reply):
                _refuse_schemas.add(self._model)
        self.fault = outcome if isinstance(outcome, Fault) else None
        return outcome


def complete(model: Model, prompt: str, system: str | None, schema: Body | None) -> str:
    import httpx

    endpoint = model.endpoint()
    if endpoint is None:
        raise UsageError(
            f"rolecast can't call {model.label} by itself, as it has no HTTP endpoint. Name it with a provider, "
            "like 'openai:gpt-5-mini', or give rolecast.Model a base_url=."
        )
    wire = endpoint.provider.wires[0] if endpoint.provider and endpoint.provider.wires else "chat"
    route = route_of(NOWHERE + _PATHS[wire])  # It is then aimed like any swapped call.
    assert route is not None
    body = route.format.ask(prompt, system)
    headers = {"content-type": "application/json"} | ({"anthropic-version": "2023-06-01"} if wire == "messages" else {})
    request = _client().build_request("POST", route.url, content=dump(body), headers=headers)
    sender = Sender(httpx, inspect.unwrap(httpx.Client.send), _client(), {})
    question = _Question(sender, request, Aim(route, model.id, None, body), model, schema)
    try:
        response = perform(question) if active() else _unmetered(question)
    except httpx.RequestError:
        if question.fault is None:
            raise
    if fault := question.fault:
        raise (Unavailable if fault.kind in ("rate_limit", "outage") else RolecastError)(fault.message)
    return ReplyBody(route.format, response.read(), streamed=False).read().text()


def _unmetered(question: _Question) -> Any:
    question.aim(None)
    while isinstance(outcome := question.send(), Resend):
        pass
    return outcome.response if isinstance(outcome, Reply) else None


@functools.cache
def _client() -> Any:
    import httpx

    return httpx.Client(timeout=httpx.Timeout(600, connect=10))
