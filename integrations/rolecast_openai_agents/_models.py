"""Stands in for an agent's model for one turn, and sends its call down the call path."""

from __future__ import annotations

import asyncio
import copy
import dataclasses
import functools
import inspect
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import cached_property
from typing import Any

import agents
import openai
from agents import (
    Agent,
    FunctionTool,
    ItemHelpers,
    ModelResponse,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    OpenAIResponsesWSModel,
    RunConfig,
)
from agents.items import TResponseStreamEvent
from agents.run_internal import run_loop
from pydantic import TypeAdapter

import rolecast
from rolecast import Model, UsageError
from rolecast._adapters import (
    Answer,
    ChosenClient,
    ClientExchange,
    Endpoint,
    Instructions,
    Prompt,
    Request,
    Usage,
    Wire,
    aperform,
    around,
    as_reply,
    current_model,
    media_as_user,
    offer_tools,
    read_messages,
    report_stray_call,
    routing_headers,
    searching,
)
from rolecast.plugin import Patches, active, handles_tools
from rolecast_openai_agents import _running, _tools
from rolecast_openai_agents._running import UNMARKED

_LAST_EVENTS = ("response.completed", "response.incomplete")
_POSITIONAL = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")
_ON_THE_SERVER = {
    "prompt": "a stored prompt",
    "previous_response_id": "previous_response_id",
    "conversation_id": "conversation_id",
}

_CALL = inspect.signature(agents.Model.get_response)


def check_model(model: Model) -> None:
    ChosenClient.check(model, agents.Model, what="a model of the Agents SDK", example="a LitellmModel")


def wire_of(client: object) -> Wire | None:
    if isinstance(client, OpenAIChatCompletionsModel):
        return "chat"
    over_http = isinstance(client, OpenAIResponsesModel) and not isinstance(client, OpenAIResponsesWSModel)
    return "responses" if over_http else None


def as_it_is(client: object) -> ChosenClient:
    return ChosenClient(client, over_http=wire_of(client) is not None)


def client_for(model: Model, written: Callable[[], agents.Model], *, needs_responses: bool) -> ChosenClient:
    check_model(model)
    endpoint = model.endpoint()
    if endpoint is None and model.instance is None:
        return _renamed(written(), model)
    try:
        own: Any = written()
    except (openai.OpenAIError, agents.UserError, ImportError):  # Its key or its package is missing, and not needed.
        own = None
    if endpoint is None:
        same = type(own) is type(model.instance) and _address(own) == _address(model.instance)
        return as_it_is(model.instance)._replace(foreign=not same)
    responses = needs_responses or own is None or isinstance(own, OpenAIResponsesModel)
    wire = _wire_for(endpoint, prefer_responses=responses, needs_responses=needs_responses)
    if wire_of(own) == wire:
        return _renamed(own, model)
    build = OpenAIResponsesModel if wire == "responses" else OpenAIChatCompletionsModel
    client = build(model.id, _connection(asyncio.get_running_loop(), endpoint.base_url))
    return ChosenClient(client, over_http=True, foreign=True)


def _wire_for(endpoint: Endpoint, *, prefer_responses: bool, needs_responses: bool) -> Wire:
    if endpoint.provider is None:  # Every compatible server takes Chat Completions, and few take Responses.
        return "responses" if needs_responses else "chat"
    return "responses" if prefer_responses and "responses" in endpoint.provider.full_wires else "chat"


def _address(client: object) -> object:
    return getattr(getattr(client, "_client", client), "base_url", None)


def _renamed(written: Any, model: Model) -> ChosenClient:
    """The wire would set the name too, but the SDK also writes messages and picks settings by it."""
    if isinstance(written, OpenAIResponsesWSModel):  # The wire can't set a candidate's params on a WebSocket.
        return ChosenClient(OpenAIResponsesModel(model.id, written._client), over_http=True)
    name = getattr(written, "model", None)
    if wire_of(written) is None and (not isinstance(name, str) or "/" in name):  # LiteLLM routes by the prefix.
        return ChosenClient(written, over_http=False, needs_wire=True)
    twin = copy.copy(written)
    twin.model, twin._model_is_explicit = model.id, True
    return ChosenClient.renamed(twin, model, over_http=wire_of(twin) is not None)


@functools.lru_cache(maxsize=32)
def _connection(loop: asyncio.AbstractEventLoop, base_url: str) -> openai.AsyncOpenAI:
    """One for each loop, which its connections belong to. The wire adds the key."""
    return openai.AsyncOpenAI(base_url=base_url, api_key="none")


class AgentsExchange(ClientExchange):
    """One call of an agent's model. The `arguments` are those of `Model.get_response`."""

    def __init__(self, turn: RoleModel, arguments: dict[str, Any], *, streaming: bool) -> None:
        super().__init__(streaming=streaming)
        self._turn = turn
        self._written_arguments = self._arguments = arguments

    def pick(self, model: Model | None) -> ChosenClient:
        turn, arguments = self._turn, self._written_arguments
        if model is None:
            chosen = as_it_is(turn.written)
            if turn.lacks_defaults and isinstance(name := getattr(chosen.client, "model", None), str):
                arguments = _fitted(arguments, turn.implicit, name, chosen)
            if not _takes_cache_key(chosen.client):
                arguments = _without_default_cache_key(arguments)
        else:
            feature = _responses_feature(arguments)
            chosen = client_for(model, lambda: turn.written, needs_responses=feature is not None)
            if feature and wire_of(chosen.client) == "chat":
                raise UsageError(
                    f"Agent {turn.role!r} uses {feature}, which needs the Responses API, and {model.label} is reached "
                    "through Chat Completions. Give that agent its own list of models, as in models={role: [...]}."
                )
            arguments = _fitted(arguments, turn.implicit, model.id if model.instance is None else None, chosen)
            if wire_of(chosen.client) == "chat" and isinstance(arguments["input"], list):
                # For Chat Completions the SDK keeps only a tool's text.
                arguments["input"] = media_as_user(arguments["input"], "input_text")
        self._arguments = arguments
        turn.asked.append(chosen.client)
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
        arguments = self._written_arguments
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
            reply=lambda: as_reply(read_messages(response.output, strict=False)),
            cut_off=bool(usage and limit and usage.output >= limit),  # The SDK passes on no reason for stopping.
        )

    def prompt(self) -> Prompt:
        arguments = self._written_arguments
        functions = [tool for tool in arguments["tools"] if isinstance(tool, FunctionTool)]
        tools = {tool.name: tool.params_json_schema for tool in functions}
        tools |= {handoff.tool_name: handoff.input_json_schema for handoff in arguments["handoffs"]}
        choice, output = arguments["model_settings"].tool_choice, arguments["output_schema"]
        return Prompt(
            read_messages(ItemHelpers.input_to_new_input_list(arguments["input"]), strict=False),
            tools,
            choice if isinstance(choice, str) and tools else None,
            None if output is None or output.is_plain_text() else output.json_schema(),
            acts_remotely=len(functions) < len(arguments["tools"]) or bool(arguments.get("conversation_id")),
        )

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


def _fitted(
    arguments: dict[str, Any], implicit: set[str], model_id: str | None, chosen: ChosenClient
) -> dict[str, Any]:
    """The arguments that the SDK would have passed, had the agent been written for this model."""
    defaults = ModelSettings() if model_id is None else _running.default_settings(model_id)
    changes: dict[str, Any] = {name: getattr(defaults, name) for name in implicit}
    inferred = {name for name, value in changes.items() if value is not None}
    if chosen.foreign:
        changes |= dict.fromkeys(("extra_headers", "extra_query", "extra_body", "extra_args"))
    settings = dataclasses.replace(arguments["model_settings"], **changes)
    if inferred and _running.FITS_SETTINGS:
        has_tools = bool(arguments["tools"] or arguments["handoffs"])
        settings = chosen.client._get_request_settings(
            settings, prompt=arguments.get("prompt"), has_tools=has_tools, implicit_fields=inferred
        )
    return arguments | {"model_settings": settings}


def _takes_cache_key(client: object) -> bool:
    supports = getattr(client, "_supports_default_prompt_cache_key", None)
    return bool(supports and supports())


def _without_default_cache_key(arguments: dict[str, Any]) -> dict[str, Any]:
    """The SDK may have made one for the model that a fallback stands in for."""
    settings = arguments["model_settings"]
    extras = dict(settings.extra_args or {})
    if not str(extras.pop("prompt_cache_key", "")).startswith("agents-sdk:"):
        return arguments
    return arguments | {"model_settings": dataclasses.replace(settings, extra_args=extras or None)}


def install(patches: Patches) -> None:
    # No public option is told which agent a model is for, and reaches guardrails and agents used as tools.
    patches.wrap(run_loop, "get_model", around(_standing_in))
    if _running.FITS_SETTINGS:
        patches.wrap(run_loop, "get_model_settings", around(_without_defaults))


def _standing_in(get_model: Callable[..., agents.Model], agent: Agent[Any], run_config: RunConfig) -> agents.Model:
    if active():
        return RoleModel(agent, run_config, get_model)
    model = get_model(agent, run_config)
    if searching() and wire_of(model) is None:
        report_stray_call(f"a {type(model).__name__}")
    return model


def _without_defaults(
    get_settings: Callable[..., ModelSettings],
    agent: Agent[Any],
    run_config: RunConfig,
    model: agents.Model,
    **options: Any,
) -> ModelSettings:
    """The SDK fills in settings from the name of the model. A swapped agent gets those of its own model, later."""
    if not isinstance(model, RoleModel):
        return get_settings(agent, run_config, model, **options)
    model.implicit = _not_overridden(model.implicit, options.get("prepared_overrides"))
    if current_model(model.role) is None:
        return get_settings(agent, run_config, model.written, **options)
    nameless = copy.copy(run_config)
    nameless.model, model.lacks_defaults = model, True
    return get_settings(agent, nameless, model, **options)


def _not_overridden(names: set[str], overrides: ModelSettings | None) -> set[str]:
    return {name for name in names if getattr(overrides, name, None) is None}


class RoleModel(agents.Model):
    """Stands in for an agent's model for one turn."""

    def __init__(self, agent: Agent[Any], run_config: RunConfig, get_model: Callable[..., agents.Model]) -> None:
        self.role = agent.name if agent.name.strip() else UNMARKED
        self.implicit = _not_overridden(_running.implicit_settings(agent), run_config.model_settings)
        """The settings left to the SDK. A role that stays as written needs them too, for an escalation's drafts."""
        self.lacks_defaults = False
        """Those settings were left out, as another model was expected to answer."""
        self.named = run_config.model or agent.model
        """A name, an object, or None for the SDK's default."""
        self.asked: list[agents.Model] = []
        self._resolve = functools.partial(get_model, agent, run_config)

    @cached_property
    def written(self) -> agents.Model:
        """Resolved late: it needs OpenAI's key, which an agent that is swapped to another provider does not."""
        return self._resolve()

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        with rolecast.role(self.role):
            response: ModelResponse = await aperform(self._exchange(args, kwargs, streaming=False))
            return response

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncGenerator[Any]:
        @rolecast.role(self.role)
        async def stream() -> AsyncGenerator[Any]:
            async with aclosing(await aperform(self._exchange(args, kwargs, streaming=True))) as events:
                async for event in events:
                    yield event

        return stream()

    def get_retry_advice(self, request: Any) -> Any:
        return self.asked[-1].get_retry_advice(request) if self.asked else None

    async def _cleanup_on_run_end(self, owner: object) -> None:
        for model in {id(model): model for model in self.asked}.values():
            await model._cleanup_on_run_end(owner)

    def _supports_default_prompt_cache_key(self) -> bool:
        """The key earns OpenAI's discount for a repeated prompt, and means nothing to others."""
        model = current_model(self.role)
        if model is not None and model.instance is None and (model.provider or model.base_url):
            return model.provider == "openai" and not model.base_url
        return _takes_cache_key((model and model.instance) or self.written)

    def _exchange(self, args: tuple[Any, ...], kwargs: dict[str, Any], *, streaming: bool) -> AgentsExchange:
        arguments = dict(_CALL.bind(self, *args, **kwargs).arguments)
        del arguments["self"]
        if handles_tools():
            offer_tools(filter(None, map(_tools.describe, [*arguments["tools"], *arguments["handoffs"]])))
        return AgentsExchange(self, arguments, streaming=streaming)
