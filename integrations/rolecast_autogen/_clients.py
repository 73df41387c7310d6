"""Sends the calls of every model client through the call path."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any, TypeVar

from autogen_core import CacheStore
from autogen_core.models import (
    ChatCompletionClient,
    CreateResult,
    LLMMessage,
    ModelFamily,
    ModelInfo,
    RequestUsage,
    SystemMessage,
    UserMessage,
)
from autogen_ext.models.cache import ChatCompletionCache
from pydantic import TypeAdapter

from rolecast import Model
from rolecast._adapters import (
    Answer,
    ChosenClient,
    ClientExchange,
    Instructions,
    Outcome,
    Prompt,
    Request,
    Usage,
    Wire,
    aperform,
    as_reply,
    current_model,
    current_role,
    hook_attributes,
    read_messages,
    report_stray_call,
    searching,
    speaker_of,
)
from rolecast.plugin import Patches, active, in_trial, missing_extra

# The family decides how messages are written, which is the same for all of a provider's models.
_FAMILIES = {
    "anthropic": ModelFamily.CLAUDE_4_SONNET,
    "google": ModelFamily.GEMINI_2_5_FLASH,
    "mistral": ModelFamily.MISTRAL,
}

T = TypeVar("T")

# By name, as importing a client imports its provider's SDK.
_WIRES: dict[str, Wire | None] = {
    "AnthropicBedrockChatCompletionClient": None,
    "BaseAnthropicChatCompletionClient": "messages",
    "BaseOpenAIChatCompletionClient": "chat",
}
_PROVIDERS = {"AnthropicBedrockChatCompletionClient": "bedrock", "BaseOllamaChatCompletionClient": "ollama"}
_OUTPUT_BOUNDS = ("max_completion_tokens", "max_tokens", "num_predict")

sending: ContextVar[object] = ContextVar("rolecast_autogen_sending", default=None)
"""The client that an exchange is calling. The hooks leave it alone."""

_COMMON_OPTIONS = ("tools", "tool_choice", "json_output", "cancellation_token")


def as_agents_see_it(model: Model, written: ModelInfo) -> ModelInfo:
    """A model that AutoGen doesn't know is taken to do what the agent's own does."""
    if model.instance is not None:
        return _own_info(model.instance)
    info = written.copy()
    if known := _known(model):
        info.update({"vision": known["vision"], "json_output": known["json_output"], "family": known["family"]})
        info["structured_output"] = known["structured_output"]
    else:
        info["family"] = _FAMILIES.get(model.provider or "", ModelFamily.UNKNOWN)
    return info


def for_sending(model: Model, written: ModelInfo) -> ModelInfo:
    """AutoGen's table falls behind the models, so it is left to the provider to refuse a request."""
    info = as_agents_see_it(model, written)
    info.update({"vision": True, "function_calling": True, "json_output": True, "structured_output": True})
    return info


def _known(model: Model) -> ModelInfo | None:
    try:
        from autogen_ext.models.openai._model_info import get_info

        return get_info(model.id)
    except (ValueError, ImportError):  # It isn't in the table, or the OpenAI client isn't installed.
        return None


def check_model(model: Model) -> None:
    example = "an AnthropicBedrockChatCompletionClient"
    ChosenClient.check(model, ChatCompletionClient, what="an AutoGen model client", example=example)


def client_for(model: Model | None, written: Any) -> ChosenClient:
    if model is None:
        return ChosenClient(written, over_http(written))
    check_model(model)
    if model.instance is not None:
        client = model.instance
        while isinstance(client, ChatCompletionCache) and in_trial():  # Its hits would hide what the model costs.
            client = client.client
        return ChosenClient(client, over_http(client))
    endpoint, wire = model.endpoint(), wire_of(written)
    if endpoint is not None and not (wire == "chat" or (endpoint.provider and wire in endpoint.provider.wires)):
        return ChosenClient(_fresh(model, endpoint.base_url, written), over_http=True)
    if "model" not in getattr(written, "_create_args", ()):
        return ChosenClient(written, over_http(written), needs_wire=True)
    # The wire would set the name too, but the client also writes messages and reads replies by it.
    renamed = view(
        written,
        _create_args={**written._create_args, "model": model.id},
        _model_name=model.id,
        _resolved_model=None,
        _model_info=for_sending(model, _own_info(written)),
    )
    return ChosenClient.renamed(renamed, model, over_http=over_http(written))


def view(original: T, **attributes: Any) -> T:
    """The same client and connections, with other attributes. `copy.copy` would build new connections."""
    twin = object.__new__(type(original))
    vars(twin).update(vars(original), **attributes)
    return twin


def wire_of(client: object) -> Wire | None:
    return next((_WIRES[kind.__name__] for kind in type(client).__mro__ if kind.__name__ in _WIRES), None)


def provider_of(client: object) -> str | None:
    """Whose prices apply to a client that the wire doesn't see."""
    return next((_PROVIDERS[kind.__name__] for kind in type(client).__mro__ if kind.__name__ in _PROVIDERS), None)


def wraps_another(client: object) -> bool:
    held = (item for value in vars(client).values() for item in (value if type(value) in (list, tuple) else [value]))
    return wire_of(client) is None and any(isinstance(item, ChatCompletionClient) for item in held)


def over_http(client: object) -> bool:
    """Whether something below this client is sure to count its calls."""
    return wire_of(client) is not None or wraps_another(client)


def portable(settings: dict[str, Any]) -> dict[str, Any]:
    """Those of a client's settings that mean the same to every provider."""
    found = {"temperature": _flat(settings).get("temperature"), "max_tokens": output_bound(settings)}
    return {name: value for name, value in found.items() if value is not None}


def output_bound(settings: dict[str, Any]) -> int | None:
    bounds = map(_flat(settings).get, _OUTPUT_BOUNDS)
    return next((bound for bound in bounds if isinstance(bound, int) and bound > 0), None)


def _flat(settings: dict[str, Any]) -> dict[str, Any]:
    return {**dict(settings.get("options") or {}), **settings}  # Ollama's client nests them.


def _own_info(client: object) -> ModelInfo:
    info: ModelInfo = object.__getattribute__(client, "model_info")
    return info


def _fresh(model: Model, base_url: str, written: Any) -> Any:
    return view(
        _base_client(asyncio.get_running_loop(), base_url),
        _create_args={**portable(getattr(written, "_create_args", {})), "model": model.id},
        _resolved_model=None,
        _model_info=for_sending(model, _own_info(written)),
    )


@functools.lru_cache(maxsize=32)
def _base_client(loop: asyncio.AbstractEventLoop, base_url: str) -> Any:
    """One for each loop, which its connections belong to. The wire adds the key."""
    try:
        from autogen_ext.models.openai import OpenAIChatCompletionClient
    except ImportError as error:
        raise missing_extra("Moving an agent to another provider", "autogen") from error
    info = ModelInfo(vision=True, function_calling=True, json_output=True, structured_output=True, family="unknown")
    return OpenAIChatCompletionClient(model="", base_url=base_url, api_key="none", model_info=info)


class AutoGenExchange(ClientExchange):
    def __init__(self, written: Any, messages: Sequence[LLMMessage], options: dict[str, Any], *, streaming: bool):
        super().__init__(streaming=streaming)
        self._written, self._written_messages, self._written_options = written, messages, options
        self._messages, self._options = messages, options
        self._keeps_totals = False

    def pick(self, model: Model | None) -> ChosenClient:
        chosen = client_for(model, self._written)
        client, wire = chosen.client, wire_of(chosen.client)
        self._messages, self._options = self._written_messages, self._written_options
        self._keeps_totals = model is not None and model.instance is None and client is not self._written
        if type(client) is not type(self._written):
            self._options = _portable(self._options, chat=wire == "chat")
        if model is not None and wire:
            self._messages = _fitted(self._messages, client._model_info["family"])
        return chosen

    def describe(self, model: Model | None) -> Request:
        request = super().describe(model)
        request.provider = request.provider or provider_of(self.chosen.client)
        request.max_output_tokens = output_bound(self._create_args())
        request.can_limit = self._limit_name() is not None
        return request

    def _create_args(self) -> dict[str, Any]:
        return {**getattr(self.chosen.client, "_create_args", {}), **self._options.get("extra_create_args", {})}

    def _limit_name(self) -> str | None:
        """A client may refuse an argument that it doesn't know, so only a limit that it has is lowered."""
        return next(filter(self._create_args().get, ("max_completion_tokens", "max_tokens")), None)

    def written_model(self) -> str:
        return Model(self._written).name

    def instructions(self) -> Instructions:
        messages = [{"role": speaker_of(each), "content": each.content} for each in self._written_messages]
        tools = (getattr(tool, "schema", tool)["name"] for tool in self._written_options.get("tools", ()))
        return Instructions.read(messages, tools)

    async def asend(self) -> Outcome[Any]:
        token = sending.set(self.chosen.client)
        try:
            return await super().asend()
        finally:
            sending.reset(token)

    def call(self) -> Any:
        client, options = self.chosen.client, self._options
        if self.output_limit is not None:
            extra = {**options.get("extra_create_args", {}), self._limit_name(): self.output_limit}
            options = options | {"extra_create_args": extra}
        return (client.create_stream if self.streaming else client.create)(self._messages, **options)

    def ends(self, item: Any) -> bool:
        return isinstance(item, CreateResult)

    def answer_of(self, items: list[Any]) -> Answer | None:
        item = items[-1]
        if not isinstance(item, CreateResult):
            return None
        reason = item.finish_reason.replace("unknown", "")  # What its clients say where the provider gave none.
        usage = Usage(item.usage.prompt_tokens or 0, item.usage.completion_tokens or 0)
        return Answer(
            usage if any(usage) else None,
            output_chars=len(str(item.content)) + len(item.thought or ""),
            cut_off=item.finish_reason == "length",
            reply=lambda: as_reply(read_messages([item], "assistant", strict=False))._replace(stop_reason=reason),
        )

    def for_agent(self, item: Any) -> Any:
        """Keeps `total_usage()` and `actual_usage()` of the agent's own client counting."""
        if self._keeps_totals and isinstance(item, CreateResult):
            _add_to_totals(self._written, item.usage)
        return item

    def prompt(self) -> Prompt:
        options = _as_data(self._written_options)
        schema = options.get("json_output")
        return Prompt(
            read_messages(self._written_messages, strict=False),
            {tool["name"]: tool.get("parameters") for tool in options["tools"]},
            options.get("tool_choice") if options["tools"] else None,
            {} if schema is True else schema or None,
        )

    def chars_in(self, item: Any) -> int:
        return len(item) if isinstance(item, str) else 0

    @staticmethod
    @functools.cache
    def codec() -> TypeAdapter[Any]:
        return TypeAdapter(list[str | CreateResult])

    def asked(self) -> Any:
        return {"messages": list(self._messages), **_as_data(self._options)}


def _as_data(given: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in given.items() if name != "cancellation_token"}
    options["tools"] = [getattr(tool, "schema", tool) for tool in options.get("tools", ())]
    if choice := options.get("tool_choice"):
        options["tool_choice"] = getattr(choice, "name", choice)
    if schema := getattr(options.get("json_output"), "model_json_schema", None):
        options["json_output"] = schema()
    return options


def _portable(options: dict[str, Any], *, chat: bool) -> dict[str, Any]:
    """The options for a client of another class, which would refuse the first one's own."""
    kept = {name: value for name, value in options.items() if name in _COMMON_OPTIONS}
    if chat and (extra := portable(dict(options.get("extra_create_args", {})))):
        kept["extra_create_args"] = extra
    return kept


def _fitted(messages: Sequence[LLMMessage], family: str) -> Sequence[LLMMessage]:
    """A prompt that was shaped for OpenAI before a failover may hold no user's message, which others need."""
    if ModelFamily.is_openai(family) or not messages or not all(isinstance(each, SystemMessage) for each in messages):
        return messages
    return [*messages[:-1], UserMessage(content=str(messages[-1].content), source="user")]


def _add_to_totals(client: Any, usage: RequestUsage) -> None:
    for name in ("_total_usage", "_actual_usage"):
        if isinstance(before := getattr(client, name, None), RequestUsage):
            prompt = before.prompt_tokens + (usage.prompt_tokens or 0)
            setattr(client, name, RequestUsage(prompt, before.completion_tokens + (usage.completion_tokens or 0)))


def install(patches: Patches) -> None:
    hook_attributes(patches, ChatCompletionClient, {"create", "create_stream", "model_info"}, _through_call_path)


def _through_call_path(client: ChatCompletionClient, name: str, value: Any) -> Any:
    if sending.get() is client:
        return value
    if name == "model_info":
        # Agents and selectors shape their prompts by it, so it must describe the model that will answer.
        model = current_model() if current_role() and sending.get() is None else None
        return value if model is None else as_agents_see_it(model, value)
    if not active():
        if searching() and not over_http(client):
            report_stray_call(f"a {type(client).__name__}")
        return value
    if isinstance(client, ChatCompletionCache):
        return getattr(client.client, name) if in_trial() else object.__getattribute__(_cache_by_model(client), name)
    if wraps_another(client):  # The user's wrapper keeps working, and the client inside it is swapped.
        return value
    return functools.partial(_create if name == "create" else _create_stream, client)


async def _create(client: ChatCompletionClient, messages: Any, **options: Any) -> Any:
    return await aperform(AutoGenExchange(client, messages, options, streaming=False))


async def _create_stream(client: ChatCompletionClient, messages: Any, **options: Any) -> AsyncGenerator[Any]:
    async with aclosing(await aperform(AutoGenExchange(client, messages, options, streaming=True))) as chunks:
        async for chunk in chunks:
            yield chunk


def _cache_by_model(cache: ChatCompletionCache) -> ChatCompletionCache:
    """AutoGen's cache leaves the model out of its keys, so it would give one model's answer for another's."""
    model = current_model()
    return cache if model is None else view(cache, store=_Prefixed(cache.store, f"{model.label} "))


class _Prefixed(CacheStore[Any]):
    def __init__(self, store: CacheStore[Any], prefix: str) -> None:
        self._store, self._prefix = store, prefix

    def get(self, key: str, default: Any = None) -> Any:
        return self._store.get(self._prefix + key, default)

    def set(self, key: str, value: Any) -> None:
        self._store.set(self._prefix + key, value)
