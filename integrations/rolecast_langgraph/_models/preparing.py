"""Works out what to send, and with which client, for a call to reach a model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage

from rolecast import Model
from rolecast_langgraph._models import call_options, clients, formats
from rolecast_langgraph._models.formats import family
from rolecast_langgraph._models.messages import ReplyConverter, suits_any_provider, translated, with_thoughts


class ChatCall(NamedTuple):
    """The arguments of a chat model's `_generate` or `_stream`."""

    llm: BaseChatModel
    messages: list[BaseMessage]
    stop: list[str] | None
    kwargs: dict[str, Any]


@dataclass(slots=True)
class PreparedCall:
    call: ChatCall
    converter: ReplyConverter | None = None
    """None when the reply needs no change."""
    whole_only: bool = False
    """The reply must be complete before it can be converted."""


def prepare(model: Model | None, call: ChatCall, *, is_async: bool, streaming: bool) -> PreparedCall:
    written = call.llm
    if model is None:
        return PreparedCall(call)
    options = call_options.read(written, call.kwargs)
    extras: dict[str, Any] = {}
    if model.instance is not None:
        llm, extras = clients.unwrapped(model)
    else:
        plain = options.plain and suits_any_provider(call.messages) and not model.prompt_cache
        llm = clients.client_for(model, written, call.kwargs, is_async=is_async, plain=plain)
    in_blocks = formats.answers_in_blocks(written, call.kwargs)
    if llm is written:
        rebound = call_options.ReboundCall(llm, call.kwargs)
    else:
        rebound = call_options.rebind(written, call.kwargs, options, llm, model.label)
    kind = family(rebound.llm)
    messages, stop = call.messages, call.stop
    if _alike(written, rebound.llm, call, rebound) and not (rebound.instruction or rebound.json_by):
        as_text = not (in_blocks or (streaming and options.tools) or _uses_provider_features(options, messages))
        converter = ReplyConverter(kind, as_text=as_text and kind != "other", keep_tool_blocks=True)
    else:
        messages = translated(messages, kind, rebound.instruction)
        converter = ReplyConverter(
            kind,
            as_text=True,
            as_blocks=in_blocks,
            answer_tool=rebound.answer_tool,
            unfence=rebound.json_by is not None,
            parsed_as=options.schema if family(written) == "openai" else None,
        )
        if not formats.setting(rebound.llm, {}, "stop", "stop_sequences"):
            stop = stop or formats.setting(written, {}, "stop", "stop_sequences")
            stop = [stop] if isinstance(stop, str) else stop
    if model.prompt_cache and kind == "bedrock":  # Its client places cache points, also in formats besides Converse.
        extras = {"cache_control": rebound.kwargs.get("cache_control") or {"type": "ephemeral"}}
    sent = ChatCall(rebound.llm, with_thoughts(messages, kind), stop, {**rebound.kwargs, **extras})
    return PreparedCall(sent, converter, whole_only=rebound.json_by is not None)


def _alike(written: BaseChatModel, llm: BaseChatModel, call: ChatCall, rebound: call_options.ReboundCall) -> bool:
    if llm is written:
        return True
    same_wire = formats.wire_of(written, call.kwargs, False) == formats.wire_of(llm, rebound.kwargs, False)
    return type(llm) is type(written) and same_wire and rebound.kwargs.keys() >= call.kwargs.keys() - {"model"}


def _uses_provider_features(options: call_options.CallOptions, messages: list[BaseMessage]) -> bool:
    """Built-in tools and cited documents answer in blocks, which the agent's code reads."""
    built_in = any(isinstance(tool, dict) and not tool.keys() & {"function", "input_schema"} for tool in options.tools)
    blocks = (block for message in messages if isinstance(message.content, list) for block in message.content)
    return built_in or any(isinstance(block, dict) and "citations" in block for block in blocks)
