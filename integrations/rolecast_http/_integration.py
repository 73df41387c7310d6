"""What the core sees of this package."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import sys
from contextlib import suppress
from typing import Any

from rolecast import Model, RolecastError, Unavailable, UsageError
from rolecast._adapters import Fault, Outcome, Reply, Request, Resend, perform
from rolecast.plugin import Agent, Integration, Patches, active
from rolecast_http import _hooks
from rolecast_http import _transports as other_libraries
from rolecast_http._exchange import WireExchange
from rolecast_http._gateway import command
from rolecast_http._gateway.command import Command
from rolecast_http._json import Body, dump
from rolecast_http._replies import ReplyBody
from rolecast_http._routes import NOWHERE, Sender, route_of
from rolecast_http._targets import Target

_PATHS = {"chat": "/chat/completions", "messages": "/messages", "gemini": "/models/unnamed:generateContent"}
_QUESTION_LIMIT = 4096  # Anthropic's format demands a limit, and every model accepts this one.
_refuse_schemas: set[Model] = set()

_LOADED_LATE = {
    "openai": ("openai.resources.chat.completions.completions", "openai.resources.responses.responses"),
    "anthropic": ("anthropic.resources.messages.messages",),
    "httpx2": ("httpcore2", "anyio._backends._asyncio"),
}


class _Question(WireExchange):
    """It is cached as the plain question, since a schema changes only the form of the answer and may be refused."""

    def __init__(self, sender: Sender, request: Any, written: Target, model: Model, schema: Body | None) -> None:
        super().__init__(sender, request, written)
        self._model = model
        self._structured: WireExchange | None = None
        if schema:
            body = written.body | _asking_for_json(schema)[written.route.format.wire]
            self._structured = WireExchange(sender, request, dataclasses.replace(written, body=body))
        self.fault: Fault[Any] | None = None

    def request_for(self, model: Model | None) -> Request:
        request = super().request_for(model or self._model)
        if self._structured:
            request.input_tokens = self._structured.request_for(model or self._model).input_tokens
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


def _asking_for_json(schema: Body) -> dict[str, Body]:
    """What each format adds to a question, for its answer to fit a JSON Schema."""
    named = {"name": "reply", "strict": True, "schema": schema}
    return {
        "chat": {"response_format": {"type": "json_schema", "json_schema": named}},
        "messages": {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
        "gemini": {"generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": schema}},
    }


def _unmetered(question: _Question) -> Any:
    question.request_for(None)
    while isinstance(outcome := question.send(), Resend):
        pass
    return outcome.response if isinstance(outcome, Reply) else None


@functools.cache
def _client() -> Any:
    import httpx

    return httpx.Client(timeout=httpx.Timeout(600, connect=10))


class HttpIntegration(Integration):
    patches = Patches("httpx")

    def install(self) -> None:
        _hooks.install(self.patches)
        other_libraries.install()

    def search_ended(self) -> None:
        command.close()
        _hooks.restore()

    def warm_up(self) -> None:
        for library, modules in _LOADED_LATE.items():
            for module in modules if library in sys.modules else ():
                with suppress(ImportError):
                    importlib.import_module(module)

    def adapt(self, target: Any, **options: Any) -> Agent | None:
        return target._agent() if isinstance(target, Command) else None

    def complete(self, model: Model, prompt: str, system: str | None, schema: Body | None = None) -> str:
        import httpx

        endpoint = model.endpoint()
        if endpoint is None:
            raise UsageError(
                f"rolecast can't call {model.label} by itself, as it has no HTTP endpoint. Name it with a provider, "
                "like 'openai:gpt-5.4-mini', or give rolecast.Model a base_url=."
            )
        wire = endpoint.provider.wires[0] if endpoint.provider and endpoint.provider.wires else "chat"
        route = route_of(NOWHERE + _PATHS[wire])  # It then gets its target like any swapped call.
        assert route is not None
        body: Body = {route.format.turns: [route.format.user_turn(prompt)]}
        body |= {"max_tokens": _QUESTION_LIMIT} if wire == "messages" else {}
        if system:
            route.format.instruct(body, system)
        headers = {"content-type": "application/json"} | (
            {"anthropic-version": "2023-06-01"} if wire == "messages" else {}
        )
        request = _client().build_request("POST", route.url, content=dump(body), headers=headers)
        sender = Sender(httpx, inspect.unwrap(httpx.Client.send), _client(), {})
        question = _Question(sender, request, Target(route, model.id, None, body), model, schema)
        try:
            response = perform(question) if active() else _unmetered(question)
        except httpx.RequestError:
            if question.fault is None:
                raise
        if fault := question.fault:
            raise (Unavailable if fault.kind in ("rate_limit", "outage") else RolecastError)(fault.message)
        return ReplyBody(route.format, response.read(), streamed=False).read().text()

    async def release_loop(self) -> None:
        await _hooks.release()
