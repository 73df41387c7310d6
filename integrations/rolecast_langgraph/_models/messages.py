"""Puts a conversation as another provider takes it, and its reply as the agent's code expects it."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, SystemMessage
from langchain_core.utils.json import parse_json_markdown
from pydantic import BaseModel

from rolecast_langgraph._models.formats import Family

M = TypeVar("M", bound=BaseMessage)

# Claude wants these back with a tool's result, so they ride along in `additional_kwargs` when content becomes text.
_THOUGHTS: dict[Family, tuple[str, ...]] = {
    "anthropic": ("thinking", "redacted_thinking"),
    "bedrock": ("reasoning_content",),
}
_MEDIA = ("image", "image_url", "audio", "video", "file", "media")
_STRICT_ABOUT_SYSTEM = ("anthropic", "gemini", "bedrock")


def _thoughts_key(kind: Family) -> str:
    return f"rolecast_{kind}_thoughts"


def _blocks(message: BaseMessage, *kinds: str) -> list[dict[str, Any]]:
    content = message.content if isinstance(message.content, list) else []
    return [block for block in content if isinstance(block, dict) and block.get("type") in kinds]


def suits_any_provider(messages: list[BaseMessage]) -> bool:
    """Text only, with something to answer after the instructions."""
    spoken = any(not isinstance(message, SystemMessage) for message in messages)
    return spoken and all(isinstance(one.content, str) and one.type != "tool" for one in messages)


def translated(messages: list[BaseMessage], kind: Family, instruction: str | None) -> list[BaseMessage]:
    result = [_neutral(message, kind) for message in messages]
    if kind in _STRICT_ABOUT_SYSTEM and result:
        # These take instructions only at the start, and only with a turn to answer.
        start = next((n for n, one in enumerate(result) if not isinstance(one, SystemMessage)), len(result) - 1)
        result[start:] = [HumanMessage(m.content) if isinstance(m, SystemMessage) else m for m in result[start:]]
    if instruction:
        start = next((n for n, one in enumerate(result) if not isinstance(one, SystemMessage)), len(result))
        result.insert(start, SystemMessage(instruction))
    return result


def _neutral(message: BaseMessage, kind: Family) -> BaseMessage:
    if isinstance(message, AIMessage):
        plain = _as_text(message, kind)
        metadata = {name: value for name, value in plain.response_metadata.items() if name != "output_version"}
        return plain.model_copy(update={"response_metadata": metadata})
    if isinstance(message.content, str) or kind == "anthropic":
        return message
    content = [
        {name: value for name, value in block.items() if name != "cache_control"} if isinstance(block, dict) else block
        for block in message.content
        if kind == "bedrock" or isinstance(block, str) or "cachePoint" not in block
    ]
    return message.model_copy(update={"content": content})


def with_thoughts(messages: list[BaseMessage], kind: Family) -> list[BaseMessage]:
    """Give a model back the reasoning that was taken out of its earlier replies."""

    def restored(message: BaseMessage) -> BaseMessage:
        thoughts = message.additional_kwargs.get(_thoughts_key(kind))
        if not thoughts or not isinstance(message.content, str):
            return message
        text = [{"type": "text", "text": message.content}] if message.content else []
        return message.model_copy(update={"content": [*thoughts, *text]})

    return [restored(message) for message in messages]


def _as_text(message: M, kind: Family) -> M:
    extras = dict(message.additional_kwargs)
    if getattr(message, "tool_calls", None) or getattr(message, "tool_call_chunks", None):
        extras.pop("function_call", None)  # Gemini's copy of the call, which OpenAI would take for a second one.
    if thoughts := _blocks(message, *_THOUGHTS.get(kind, ())):
        extras[_thoughts_key(kind)] = thoughts
    content = message.content if _blocks(message, *_MEDIA) else str(message.text)
    return message.model_copy(update={"content": content, "additional_kwargs": extras})


@dataclass
class ReplyConverter:
    """How replies of the model that answers must be changed for the code that asked."""

    source: Family
    as_text: bool = False
    as_blocks: bool = False
    keep_tool_blocks: bool = False
    """The client is the agent's own kind, so its code is used to a list beside tool calls."""
    answer_tool: str | None = None
    """A call of this tool is the JSON answer."""
    unfence: bool = False
    parsed_as: Any = None
    """The schema, when `ChatOpenAI`'s parser will look for `additional_kwargs["parsed"]`."""

    def chunk(self, message: M) -> M:
        if self.parsed_as is not None and "parsed" in message.additional_kwargs:  # Ours comes after the stream.
            extras = {name: value for name, value in message.additional_kwargs.items() if name != "parsed"}
            message = message.model_copy(update={"additional_kwargs": extras})
        return self._reshaped(message)

    def _reshaped(self, message: M) -> M:
        if self.as_text:
            message = _as_text(message, self.source)
        if self.as_blocks and isinstance(message.content, str):
            index = {"index": 0} if isinstance(message, AIMessageChunk) else {}
            blocks = [{"type": "text", "text": message.content, **index}] if message.content else []
            message = message.model_copy(update={"content": blocks})
        return message

    def whole(self, message: BaseMessage) -> BaseMessage:
        calls = getattr(message, "tool_calls", [])
        if calls and self.keep_tool_blocks:
            return message
        if answer := next((call for call in calls if call["name"] == self.answer_tool), None):
            update = {"content": json.dumps(answer["args"]), "tool_calls": [], "additional_kwargs": {}}
            message = message.model_copy(update=update)
        elif self.unfence and not calls and (data := _json_in(message.text)) is not None:
            message = message.model_copy(update={"content": json.dumps(data, ensure_ascii=False)})
        if parsed := self.parsed(message.text):
            message = message.model_copy(update={"additional_kwargs": {**message.additional_kwargs, **parsed}})
        return self._reshaped(message)

    def parsed(self, text: str) -> dict[str, Any]:
        data = _json_in(text) if self.parsed_as is not None else None
        if data is None:
            return {}
        if isinstance(self.parsed_as, type) and issubclass(self.parsed_as, BaseModel):
            try:
                return {"parsed": self.parsed_as.model_validate(data)}
            except ValueError:
                pass  # The agent's own parser reports it.
        return {"parsed": data}


def _json_in(text: str) -> Any:
    try:
        return parse_json_markdown(text, parser=json.loads)
    except ValueError:
        return None
