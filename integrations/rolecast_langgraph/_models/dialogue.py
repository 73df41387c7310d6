"""Reads a LangChain call and its reply as a `Prompt` and a `Message`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration
from langchain_core.utils.function_calling import convert_to_json_schema, convert_to_openai_tool

from rolecast.plugin import Message, Prompt, ToolRequest
from rolecast_langgraph._models import call_options, formats
from rolecast_langgraph._models.preparing import ChatCall

_ON_THE_PROVIDER = ("conversation", "background", "mcp_servers", "container", "web_search_options")


def prompt_of(call: ChatCall) -> Prompt:
    options = call_options.read(call.llm, call.kwargs)
    offered = [function for tool in options.tools for function in _functions(tool)]
    schema = options.schema
    if schema is not None and not isinstance(schema, dict):
        schema = convert_to_json_schema(schema)
    return Prompt(
        list(map(_message, call.messages)),
        {function["name"]: function.get("parameters") for function in offered if function},
        "required" if options.choice == "any" else options.choice,
        (schema or {}) if options.wants_json else None,
        acts_remotely=None in offered or bool(formats.setting(call.llm, call.kwargs, *_ON_THE_PROVIDER)),
    )


def reply_of(parts: Sequence[ChatGeneration]) -> Message:
    """From a reply's first choice, or a stream's chunks."""
    first, *others = [part.message for part in parts] or [AIMessage("")]
    return _message(first + others if others and isinstance(first, AIMessageChunk) else first)


def _message(message: BaseMessage) -> Message:
    if isinstance(message, ToolMessage):
        return Message("tool", str(message.text), failed=message.status == "error")
    if not isinstance(message, AIMessage):
        return Message("system" if isinstance(message, SystemMessage) else "user", str(message.text))
    # A chunk's `tool_calls` are parsed so leniently that half of the arguments would pass for all.
    calls: list[Any] = getattr(message, "tool_call_chunks", None) or [*message.tool_calls, *message.invalid_tool_calls]
    return Message("assistant", str(message.text), [ToolRequest(call["name"] or "", call["args"]) for call in calls])


def _functions(tool: Any) -> list[dict[str, Any] | None]:
    """None for a tool that is built into the provider."""
    if isinstance(tool, dict) and "cachePoint" in tool:
        return []
    if isinstance(tool, dict) and (declared := tool.get("function_declarations")):
        return [{**each, "parameters": each.get("parameters_json_schema")} for each in declared]
    if isinstance(tool, dict) and tool.get("type") not in (None, "object", "custom"):
        return [tool.get("function", tool) if tool["type"] == "function" else None]
    try:
        return [convert_to_openai_tool(tool).get("function")]
    except ValueError:
        return [None]
