"""One turn's call to a model of the Agents SDK, as the call path sees it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import agents
from agents import FunctionTool, ModelResponse, ModelSettings
from agents.items import TResponseStreamEvent
from pydantic import TypeAdapter

from rolecast import Model, UsageError
from rolecast.plugin import (
    Answer,
    ChosenClient,
    ClientExchange,
    Instructions,
    Prompt,
    Request,
    Usage,
    current_model,
    routing_headers,
)
from rolecast_openai_agents import _clients, _dialogue, _versions

_LAST_EVENTS = ("response.completed", "response.incomplete")
_POSITIONAL = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")
_ON_THE_SERVER = {
    "prompt": "a stored prompt",
    "previous_response_id": "previous_response_id",
    "conversation_id": "conversation_id",
}


class Turn(NamedTuple):
    role: str
    written: Callable[[], agents.Model]
    implicit: set[str]
    """The settings that follow from the model's name."""
    arguments: dict[str, Any]
    """Those of `Model.get_response`."""
    named: object = None
    """The model as the run's config or the agent gives it: a name, an object, or None for the SDK's default."""


class AgentsExchange(ClientExchange):
    def __init__(self, turn: Turn, *, streaming: bool) -> None:
        super().__init__(streaming=streaming)
        self.asked_models: list[agents.Model] = []
        self._turn, self._arguments = turn, turn.arguments

    def pick(self, model: Model | None) -> ChosenClient:
        turn = self._turn
        if model is None:
            chosen, self._arguments = _clients.as_it_is(turn.written()), turn.arguments
            if current_model(turn.role) and isinstance(name := getattr(chosen.client, "model", None), str):
                self._arguments = _fitted(turn, name, chosen)  # Its own settings were left out, for a swap.
        else:
            feature = _responses_feature(turn.arguments)
            chosen = _clients.client_for(model, turn.written, needs_responses=feature is not None)
            if feature and _clients.wire_of(chosen.client) == "chat":
                raise UsageError(
                    f"Agent {turn.role!r} uses {feature}, which needs the Responses API, and {model.label} is reached "
                    "through Chat Completions. Give that agent its own list of models, as in models={role: [...]}."
                )
            self._arguments = _fitted(turn, model.id if model.instance is None else None, chosen)
        self.asked_models.append(chosen.client)
        return chosen

    def describe(self, model: Model | None) -> Request:
        request, stateful = super().describe(model), any(map(self._arguments.get, _ON_THE_SERVER))
        request.max_output_tokens = self._arguments["model_settings"].max_tokens
        request.can_limit, request.unbounded_input = not stateful, stateful
        return request

    def written_model(self) -> str | None:
        name = getattr(self._turn.named, "model", self._turn.named)
        return name if isinstance(name, str) else None

    def instructions(self) -> Instructions:
        arguments = self._turn.arguments
        tools = [*(tool.name for tool in arguments["tools"]), *(each.tool_name for each in arguments["handoffs"])]
        return Instructions.read([{"role": "system", "content": arguments["system_instructions"]}], tools)

    def call(self) -> Any:
        client, arguments = self.chosen.client, self._arguments
        if self.output_limit is not None:
            settings = dataclasses.replace(arguments["model_settings"], max_tokens=self.output_limit)
            arguments = arguments | {"model_settings": settings}
        if not self.streaming:
            return client.get_response(**arguments)
        # As the SDK passes them, since a custom model may name its parameters otherwise.
        keywords = {name: value for name, value in arguments.items() if name not in _POSITIONAL}
        return client.stream_response(*(arguments[name] for name in _POSITIONAL), **keywords)

    def ends(self, item: Any) -> bool:
        return item.type in _LAST_EVENTS

    def answer_of(self, items: list[Any]) -> Answer | None:
        item = next(filter(self.ends, reversed(items)), None) if self.streaming else items[0]
        if item is None:
            return None
        response = item.response if self.streaming else item
        usage, limit = _usage(response.usage), self._arguments["model_settings"].max_tokens
        return Answer(
            usage,
            output_chars=0 if usage else sum(map(_chars, response.output)),
            messages=lambda: [each.model_dump(mode="json", exclude_none=True) for each in response.output],
            reply=lambda: _dialogue.reply_of(response.output),
            cut_off=bool(usage and limit and usage.output >= limit),  # The SDK passes on no reason for stopping.
        )

    def prompt(self) -> Prompt:
        return _dialogue.prompt_of(self._turn.arguments)

    def chars_in(self, item: Any) -> int:
        delta = getattr(item, "delta", None)
        return len(delta) if isinstance(delta, str) else 0

    def codec(self) -> TypeAdapter[Any]:
        return _codec(self.streaming)

    def asked(self) -> Any:
        asked = {name: value for name, value in self._arguments.items() if name != "tracing"}
        schema, settings = asked["output_schema"], asked["model_settings"]
        extras = {name: value for name, value in (settings.extra_args or {}).items() if name != "prompt_cache_key"}
        if routing := routing_headers([*(settings.extra_headers or {}).items(), *(settings.extra_query or {}).items()]):
            asked["routing"] = routing
        return asked | {
            "model_settings": dataclasses.replace(settings, extra_headers=None, extra_query=None, extra_args=extras),
            "tools": [
                [tool.name, tool.description, tool.params_json_schema] if isinstance(tool, FunctionTool) else repr(tool)
                for tool in asked["tools"]
            ],
            "handoffs": [[each.tool_name, each.tool_description, each.input_json_schema] for each in asked["handoffs"]],
            "output_schema": None if schema is None or schema.is_plain_text() else schema.json_schema(),
        }


@functools.cache
def _codec(streaming: bool) -> TypeAdapter[Any]:
    return TypeAdapter(list[TResponseStreamEvent]) if streaming else TypeAdapter(list[ModelResponse])


def _usage(usage: Any) -> Usage | None:
    if usage is None or not (usage.input_tokens or usage.output_tokens):
        return None
    return Usage(
        usage.input_tokens,
        usage.output_tokens,
        cache_read=getattr(usage.input_tokens_details, "cached_tokens", 0) or 0,
        cache_write=getattr(usage.input_tokens_details, "cache_write_tokens", 0) or 0,
        reasoning=getattr(usage.output_tokens_details, "reasoning_tokens", 0) or 0,
    )


def _chars(item: Any) -> int:
    texts = [getattr(part, "text", "") for part in getattr(item, "content", None) or ()]
    return sum(map(len, texts)) + len(str(getattr(item, "arguments", "")))


def _responses_feature(arguments: dict[str, Any]) -> str | None:
    """Something in the call that Chat Completions would refuse, or silently leave out."""
    hosted = (f"the tool {tool.name!r}" for tool in arguments["tools"] if not isinstance(tool, FunctionTool))
    return next(hosted, None) or next((what for name, what in _ON_THE_SERVER.items() if arguments.get(name)), None)


def _fitted(turn: Turn, model_id: str | None, chosen: ChosenClient) -> dict[str, Any]:
    """The arguments that the SDK would have passed, had the agent been written for this model."""
    arguments = turn.arguments
    defaults = ModelSettings() if model_id is None else _versions.default_settings(model_id)
    changes: dict[str, Any] = {name: getattr(defaults, name) for name in turn.implicit}
    inferred = {name for name, value in changes.items() if value is not None}
    if chosen.foreign:
        changes |= dict.fromkeys(("extra_headers", "extra_query", "extra_body", "extra_args"))
    settings = dataclasses.replace(arguments["model_settings"], **changes)
    if inferred and _versions.FITS_SETTINGS:
        has_tools = bool(arguments["tools"] or arguments["handoffs"])
        settings = chosen.client._get_request_settings(
            settings, prompt=arguments.get("prompt"), has_tools=has_tools, implicit_fields=inferred
        )
    return arguments | {"model_settings": settings}
