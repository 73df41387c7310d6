"""One call to an AutoGen model client, as the call path sees it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from autogen_core.models import (
    AssistantMessage,
    CreateResult,
    FunctionExecutionResultMessage,
    LLMMessage,
    ModelFamily,
    RequestUsage,
    SystemMessage,
    UserMessage,
)
from pydantic import TypeAdapter

from rolecast import Model
from rolecast.plugin import (
    Answer,
    ChosenClient,
    ClientExchange,
    Instructions,
    Message,
    Outcome,
    Prompt,
    Request,
    ToolRequest,
    Usage,
)
from rolecast_autogen import _clients

sending: ContextVar[object] = ContextVar("rolecast_autogen_sending", default=None)
"""The client that an exchange is calling. The hooks leave it alone."""

_COMMON_OPTIONS = ("tools", "tool_choice", "json_output", "cancellation_token")


class AutoGenExchange(ClientExchange):
    def __init__(self, written: Any, messages: Sequence[LLMMessage], options: dict[str, Any], *, streaming: bool):
        super().__init__(streaming=streaming)
        self._written, self._written_messages, self._written_options = written, messages, options
        self._messages, self._options = messages, options
        self._keeps_totals = False

    def pick(self, model: Model | None) -> ChosenClient:
        chosen = _clients.client_for(model, self._written)
        client, wire = chosen.client, _clients.wire_of(chosen.client)
        self._messages, self._options = self._written_messages, self._written_options
        self._keeps_totals = model is not None and model.instance is None and client is not self._written
        if type(client) is not type(self._written):
            self._options = _portable(self._options, chat=wire == "chat")
        if model is not None and wire:
            self._messages = _fitted(self._messages, client._model_info["family"])
        return chosen

    def describe(self, model: Model | None) -> Request:
        request = super().describe(model)
        request.provider = request.provider or _clients.provider_of(self.chosen.client)
        request.max_output_tokens = _clients.output_bound(self._create_args())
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
        speakers = {SystemMessage: "system", UserMessage: "user"}
        messages = [{"role": speakers.get(type(each)), "content": each.content} for each in self._written_messages]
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
        usage = Usage(item.usage.prompt_tokens or 0, item.usage.completion_tokens or 0)
        return Answer(
            usage if any(usage) else None,
            output_chars=len(str(item.content)) + len(item.thought or ""),
            messages=lambda: item.model_dump(mode="json")["content"],
            cut_off=item.finish_reason == "length",
            reply=lambda: _said(item.content),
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
            [message for each in self._written_messages for message in _messages(each)],
            {tool["name"]: tool.get("parameters") for tool in options["tools"]},
            options.get("tool_choice") if options["tools"] else None,
            {} if schema is True else schema or None,
        )

    def chars_in(self, item: Any) -> int:
        return len(item) if isinstance(item, str) else 0

    def codec(self) -> TypeAdapter[Any]:
        return _codec()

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


def _messages(message: LLMMessage) -> list[Message]:
    if isinstance(message, FunctionExecutionResultMessage):
        return [Message("tool", result.content, failed=bool(result.is_error)) for result in message.content]
    if isinstance(message, AssistantMessage):
        return [_said(message.content)]
    return [Message("system" if isinstance(message, SystemMessage) else "user", str(message.content))]


def _said(content: Any) -> Message:
    if isinstance(content, str):
        return Message("assistant", content)
    return Message("assistant", "", [ToolRequest(call.name, call.arguments) for call in content])


@functools.cache
def _codec() -> TypeAdapter[Any]:
    return TypeAdapter(list[str | CreateResult])


def _portable(options: dict[str, Any], *, chat: bool) -> dict[str, Any]:
    """The options for a client of another class, which would refuse the first one's own."""
    kept = {name: value for name, value in options.items() if name in _COMMON_OPTIONS}
    if chat and (extra := _clients.portable(dict(options.get("extra_create_args", {})))):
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
