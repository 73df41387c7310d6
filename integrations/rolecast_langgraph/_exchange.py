"""One LangChain chat model call, as the call path sees it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import re
import threading
import uuid
import weakref
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    convert_to_openai_messages,
    message_to_dict,
    messages_from_dict,
)
from langchain_core.messages.ai import add_usage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_json_schema, convert_to_openai_tool
from pydantic import BaseModel, SecretStr
from pydantic_core import to_json

from rolecast import Model
from rolecast._adapters import (
    Answer,
    ChosenClient,
    ClientExchange,
    Instructions,
    Message,
    Outcome,
    Prompt,
    Request,
    Usage,
    as_continued,
    as_reply,
    is_library,
    read_messages,
    routing_headers,
    speaker_of,
)
from rolecast_langgraph import _clients, _preparing
from rolecast_langgraph._preparing import ChatCall, ReplyConverter, prepare

_VERSION = 1
_STOP_REASONS = ("finish_reason", "stop_reason", "stopReason", "done_reason")

_ON_THE_PROVIDER = ("conversation", "background", "mcp_servers", "container", "web_search_options")

_NO_PART_OF_A_MESSAGE = {"id", "response_metadata", "usage_metadata", "artifact", "tool_call_chunks"}
_SECRET = re.compile(r"headers|credentials|api_key|secret_|client_(kw)?args|^default_metadata$")
# In LangChain's own classes these only carry the call. In a user's class they might be the model itself.
_TRANSPORT_FIELDS = re.compile(r"client|^config$|^base_url$")
_MADE_UP_ID_LENGTH = 8
_identities: dict[int, str] = {}
"""By the id of each model that a running search has met."""
_lock = threading.Lock()


def stop_reasons(generation: ChatGeneration) -> set[str]:
    facts = (generation.generation_info or {}) | generation.message.response_metadata
    return {str(facts[key]).lower() for key in _STOP_REASONS if facts.get(key)}


def _usage(report: Any) -> Usage | None:
    if not report or not (report["input_tokens"] or report["output_tokens"]):
        return None
    given, made = report.get("input_token_details") or {}, report.get("output_token_details") or {}
    for_an_hour = given.get("ephemeral_1h_input_tokens") or 0
    return Usage(
        input=report["input_tokens"],
        output=report["output_tokens"],
        cache_read=given.get("cache_read") or 0,
        cache_write=given.get("cache_creation") or (given.get("ephemeral_5m_input_tokens") or 0) + for_an_hour,
        reasoning=made.get("reasoning") or 0,
        cache_write_1h=for_an_hour,
    )


def _legacy_usage(output: dict[str, Any]) -> Usage | None:
    counts = output.get("token_usage") or output.get("usage")
    if not isinstance(counts, dict) or "prompt_tokens" not in counts:
        return None
    return Usage(counts["prompt_tokens"] or 0, counts.get("completion_tokens") or 0)


def length(message: BaseMessage) -> int:
    calls = getattr(message, "tool_call_chunks", None) or getattr(message, "tool_calls", ())
    return len(message.text) + sum(len(str(call["args"] or "")) for call in calls)


def _as_json(value: object) -> object:
    if isinstance(value, bytes):  # It would come back as text.
        raise TypeError("bytes")
    return json.loads(to_json(value))


def _stored(message: BaseMessage) -> dict[str, Any]:
    stored = message_to_dict(message)
    stored["data"]["response_metadata"] = _without_headers(message.response_metadata)
    return stored


def _without_headers(metadata: dict[str, Any] | None) -> dict[str, Any] | None:
    if metadata is None:
        return None
    kept = {name: value for name, value in metadata.items() if name not in ("headers", "HTTPHeaders")}
    return {name: _without_headers(value) if name == "ResponseMetadata" else value for name, value in kept.items()}


def as_chunk(result: ChatResult) -> ChatGenerationChunk:
    """A whole reply as a stream of one chunk."""
    generation = result.generations[0]
    fields = {name: value for name, value in vars(generation.message).items() if name in AIMessage.model_fields}
    message = AIMessageChunk(**{**fields, "type": "AIMessageChunk"}, chunk_position="last")
    return ChatGenerationChunk(message=message, generation_info=generation.generation_info)


def reply_of(parts: Sequence[ChatGeneration]) -> Message:
    """From a reply's first choice, or a stream's chunks."""
    first, *others = [part.message for part in parts] or [AIMessage("")]
    whole = first + others if others and isinstance(first, AIMessageChunk) else first
    reply = as_reply(read_messages([whole], strict=False))
    return reply._replace(stop_reason=min((reason for part in parts for reason in stop_reasons(part)), default=""))


def fingerprint(llm: BaseChatModel, messages: list[BaseMessage], call: Mapping[str, Any]) -> bytes | None:
    """None if the call holds something that can't be written down."""
    live = [_clients.model_name(llm), _clients.setting(llm, {}, "temperature"), _clients.max_tokens(llm, {})]
    try:
        facts = [_identity(llm), live, call, [_message_data(one) for one in messages]]
        text = json.dumps(facts, default=_data, sort_keys=True)
    except (TypeError, ValueError):
        return None
    # Tool calls get random ids, which say no more than their order does.
    ids = [call["id"] for one in messages for call in getattr(one, "tool_calls", ())]
    for number, made_up in enumerate(one for one in ids if one and len(one) >= _MADE_UP_ID_LENGTH):
        text = text.replace(json.dumps(made_up), f"#{number}")
    return text.encode()


def _message_data(message: BaseMessage) -> dict[str, Any]:
    return {name: value for name, value in vars(message).items() if value and name not in _NO_PART_OF_A_MESSAGE}


def size(messages: list[BaseMessage], call: Mapping[str, Any]) -> int:
    """An upper bound on input tokens: no tokenizer makes more of them than there are bytes."""
    sent = [call, [_message_data(one) for one in messages]]
    return len(json.dumps(sent, default=_data_or_text, ensure_ascii=False).encode())


def forget() -> None:
    _identities.clear()


def _identity(llm: BaseChatModel) -> str:
    """The model's settings as the search first met them, since a model may count its calls in a field."""
    with _lock:  # `inspect.getsource` can raise SystemError when two threads parse at once.
        if (identity := _identities.get(id(llm))) is None:
            try:
                identity = json.dumps(llm, default=_data, sort_keys=True)
            except (TypeError, ValueError, RuntimeError):
                identity = uuid.uuid4().hex  # It can't be written down, so it shares answers only with itself.
            _identities[id(llm)] = identity
            weakref.finalize(llm, _identities.pop, id(llm), None)  # Another model may get its id.
        return identity


def _settings(llm: BaseChatModel) -> list[object]:
    kind = type(llm)
    names = kind.model_fields.keys() - BaseChatModel.model_fields.keys()
    held = {**{name: getattr(llm, name) for name in names}, **(llm.model_extra or {})}
    code = f"{kind.__module__}.{kind.__qualname__}"
    if routing := routing_headers(_headers_in(held)):
        held["routing"] = routing
    if is_library(kind.__module__, ("langchain",)):
        held = {name: value for name, value in held.items() if not _TRANSPORT_FIELDS.search(name)}
    else:
        held |= llm.__pydantic_private__ or {}
        with contextlib.suppress(OSError, TypeError):
            code += inspect.getsource(kind)
    return [code, _clients.endpoint_of(llm), {name: value for name, value in held.items() if not _SECRET.search(name)}]


def _headers_in(settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping) and _SECRET.search(str(name)):
            yield from value.items() if name.endswith("headers") else _headers_in(value)


def _data(value: object) -> object:
    if isinstance(value, SecretStr):
        return None
    if isinstance(value, BaseChatModel):
        return _settings(value)
    if isinstance(value, BaseMessage):
        return _message_data(value)
    if isinstance(value, BaseTool) or (isinstance(value, type) and issubclass(value, BaseModel)):
        return convert_to_openai_tool(value)
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Enum):
        return value.value
    raise TypeError(type(value).__name__)


def _data_or_text(value: object) -> object:
    try:
        return _data(value)
    except TypeError:
        return f"{value!r} {getattr(value, '__doc__', '')}"


class LangChainExchange(ClientExchange):
    """One call of a chat model.

    Its items are a `ChatResult`, or chunks. A model that can't stream gives a result even when asked for chunks.
    """

    def __init__(self, call: ChatCall, run_manager: Any, *, is_async: bool, streaming: bool) -> None:
        super().__init__(streaming=streaming, is_async=is_async)
        self._written, self._run_manager, self._wants_stream = call, run_manager, streaming
        self._call = call
        self._converter: ReplyConverter | None = None

    def pick(self, model: Model | None) -> ChosenClient:
        call, converter = prepare(model, self._written, is_async=self.is_async, streaming=self._wants_stream)
        self._call, self._converter = call, converter
        is_own = call.llm is self._written.llm
        self.streaming = self._wants_stream and not (converter and converter.unfence)
        if self.streaming and not is_own:
            self.streaming = call.llm._should_stream(async_api=self.is_async, **{**call.kwargs, "stream": True})
        over_http = _clients.wire_of(call.llm, call.kwargs, self.is_async) is not None
        return ChosenClient(call.llm, over_http, needs_wire=is_own and model is not None and model.instance is None)

    def describe(self, model: Model | None) -> Request:
        llm, messages, stop, kwargs = self._call
        asked = {"stop": stop, "streams": self.streaming, "kwargs": kwargs}
        return Request(
            model=model.id if model and model.instance is None else _clients.model_name(llm),
            provider=(model and model.provider) or _clients.provider_of(llm),
            endpoint=_clients.endpoint_of(llm),
            fingerprint=lambda: fingerprint(llm, messages, asked),
            input_tokens=lambda: size(messages, kwargs),
            max_output_tokens=_clients.max_tokens(llm, kwargs),
            settings=type(llm).__qualname__,
            stream=self.streaming,
            can_limit=_clients.with_max_tokens(llm, kwargs, 1) is not None,
            messages=lambda: convert_to_openai_messages(messages),
        )

    def call(self) -> Any:
        llm, messages, stop, kwargs = self._call
        if limited := self.output_limit and _clients.with_max_tokens(llm, kwargs, self.output_limit):
            llm, kwargs = limited
        if self._wants_stream and not self.streaming:
            kwargs = {name: value for name, value in kwargs.items() if name != "stream"}
        method = ("_a" if self.is_async else "_") + ("stream" if self.streaming else "generate")
        if self._run_manager is not None and _takes_run_manager(type(llm), method):
            kwargs = {**kwargs, "run_manager": self._run_manager}
        return getattr(llm, method)(messages, stop=stop, **kwargs)

    def send(self) -> Outcome[Any]:
        if limiter := self._own_limiter():
            limiter.acquire(blocking=True)
        return super().send()

    async def asend(self) -> Outcome[Any]:
        if limiter := self._own_limiter():
            await limiter.aacquire(blocking=True)
        return await super().asend()

    def _own_limiter(self) -> Any:
        """A candidate object's rate limiter. LangChain has already waited for the agent's own."""
        limiter = self.chosen.client.rate_limiter
        return None if limiter is self._written.llm.rate_limiter else limiter

    def answer_of(self, items: list[Any]) -> Answer:
        result = self._result_of(items)
        messages = [generation.message for generation in result.generations]
        reports = [report for message in messages if (report := getattr(message, "usage_metadata", None))]
        # Each choice carries the whole call's usage.
        total = functools.reduce(add_usage, reports if self.streaming else reports[:1], None)
        return Answer(
            usage=_usage(total) or _legacy_usage(result.llm_output or {}),
            model=next((name for one in messages if (name := one.response_metadata.get("model_name"))), None),
            output_chars=sum(map(length, messages)),
            cut_off=any(stop_reasons(generation) & {"length", "max_tokens"} for generation in result.generations),
            reply=lambda: reply_of(items if self.streaming else result.generations[:1]),
        )

    def ends(self, item: Any) -> bool:
        return getattr(item.message, "chunk_position", None) == "last" or bool(stop_reasons(item))

    def chars_in(self, item: Any) -> int:
        return length(item.message)

    def dump(self, items: list[Any]) -> bytes | None:
        result = self._result_of(items)
        generations = [[_stored(one.message), _without_headers(one.generation_info)] for one in result.generations]
        data = {"version": _VERSION, "generations": generations, "output": _without_headers(result.llm_output)}
        try:
            return json.dumps(data, default=_as_json).encode()
        except (TypeError, ValueError):
            return None

    def load(self, payload: bytes) -> list[Any]:
        data = json.loads(payload)
        generations: list[Any] = []
        for stored, info in data["generations"]:
            (message,) = messages_from_dict([stored])
            kind = ChatGenerationChunk if isinstance(message, AIMessageChunk) else ChatGeneration
            generations.append(kind(message=message, generation_info=info))  # type: ignore[arg-type]
        return generations if self.streaming else [ChatResult(generations=generations, llm_output=data["output"])]

    def _result_of(self, items: list[Any]) -> ChatResult:
        return ChatResult(generations=items) if self.streaming else items[0]

    def written_model(self) -> str:
        return _clients.model_name(self._written.llm)

    def instructions(self) -> Instructions:
        call = self._written
        messages = [{"role": speaker_of(each), "content": each.text} for each in call.messages]
        own = Instructions.read(messages, _preparing.read(call.llm, call.kwargs).tool_names())
        return as_continued(own, call.kwargs)

    def prompt(self) -> Prompt:
        llm, messages, _, kwargs = self._written
        options = _preparing.read(llm, kwargs)
        offered, schema = options.functions(), options.schema
        if schema is not None and not isinstance(schema, dict):
            schema = convert_to_json_schema(schema)
        return Prompt(
            read_messages(messages, strict=False),
            {function["name"]: function.get("parameters") for function in offered if function},
            "required" if options.choice == "any" else options.choice,
            (schema or {}) if options.wants_json else None,
            acts_remotely=None in offered or bool(_clients.setting(llm, kwargs, *_ON_THE_PROVIDER)),
        )

    def for_draft(self) -> Self:
        draft = super().for_draft()
        draft._run_manager = None  # Or its tokens would reach the agent's callbacks.
        return draft

    def for_agent(self, item: Any) -> Any:
        converter = self._converter
        if self.streaming:
            message = item.message.model_copy()  # LangChain writes its run's id on it, which mustn't be cached.
            return ChatGenerationChunk(
                message=converter.chunk(message) if converter else message, generation_info=item.generation_info
            )
        if converter is None:
            return item
        generations = [
            ChatGeneration(message=converter.whole(one.message), generation_info=one.generation_info)
            for one in item.generations
        ]
        return ChatResult(generations=generations, llm_output=item.llm_output)

    def after_stream(self, items: list[Any]) -> list[Any]:
        """What `ChatOpenAI`'s parser looks for."""
        parsed = self._converter and self._converter.parsed("".join(chunk.text for chunk in items))
        return [ChatGenerationChunk(message=AIMessageChunk(content="", additional_kwargs=parsed))] if parsed else []


@functools.lru_cache(maxsize=256)
def _takes_run_manager(kind: type, method: str) -> bool:
    return "run_manager" in inspect.signature(getattr(kind, method)).parameters or method.endswith("stream")
