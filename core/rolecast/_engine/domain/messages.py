"""The one reader of chat messages, in every shape that providers, frameworks and tracers write them.

Shapes differ mostly in what they call things, so the names are tables. An SDK's object is read as its fields.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rolecast._util.errors import UsageError
from rolecast._util.plain_data import as_list, fields_of, from_json, to_text

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "gpt"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}
_ROLES_OF_PAIRS = ("system", "developer", "user", "human", "assistant", "ai")  # ["model", "T"] is more likely data.
# LangChain, AutoGen and Gemini's Interactions give a type in place of a role.
_ROLE_OF_TYPE = {
    **dict.fromkeys(("system", "SystemMessage", "system_input"), "system"),
    **dict.fromkeys(("human", "HumanMessage", "UserMessage", "user_input"), "user"),
    **dict.fromkeys(("ai", "AIMessage", "AIMessageChunk", "AssistantMessage", "model_output"), "assistant"),
    **dict.fromkeys(("tool", "function", "ToolMessage", "FunctionExecutionResultMessage"), "tool"),
    **dict.fromkeys(("chat", "message"), "assistant"),
}
_CONTENT = ("content", "parts", "text")
_BODY = frozenset({*_CONTENT, "tool_calls", "function_call", "refusal", "reasoning_content"})
_TEXT = (*_CONTENT, "thinking", "reasoning", "summary", "reasoningContent", "reasoningText")
_REASONING_TYPES = ("thinking", "redacted_thinking", "reasoning", "thought")
_CALL_TYPES = ("tool_use", "tool_call", "function_call")
_RESULT_TYPES = ("tool_result", "tool_call_response", "function_result")
# The Responses API's calls that may have no `call_id`.
_CALL_ITEMS = [f"{tool}_call" for tool in ("function", "mcp", "web_search", "file_search", "code_interpreter")]
_IDS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "id")


class ToolRequest(NamedTuple):
    """A model's call of a tool."""

    name: str
    """The tool's."""
    arguments: Any
    """As JSON data, or as the text that the model wrote."""
    id: str = ""
    """Empty in a shape that has none."""


class Message(NamedTuple):
    """One turn of a prompt, or a reply."""

    role: str
    """`system`, `user`, `assistant` or `tool`."""
    text: str = ""
    """What it says, without any reasoning."""
    tool_calls: Sequence[ToolRequest] = ()
    """The tools that it calls."""
    failed: bool = False
    """It is a tool's result that is marked as an error."""
    stop_reason: str = ""
    """Why a reply ended, in the provider's word for it. Empty where none was given."""
    reasoning: str = ""
    """As far as the provider shows it."""
    call_id: str = ""
    """The call that a tool's result answers."""
    content: Any = None
    """As written, where text can't hold it: a structured object, or parts of text and media."""


def read_messages(
    items: Iterable[Any], speaker: str = "user", *, strict: bool = True, between: str = ""
) -> list[Message]:
    """Each tool's result is a message of its own, and a reply that came as several items is one.

    `speaker` says what names no speaker, such as bare text. Unless `strict`, what is no message is left out.
    `between` joins a message's parts of text.
    """
    messages: list[Message] = []
    for item in items:
        fields = _opened(item)
        role = _speaker(fields) or (speaker if "content" in fields or "parts" in fields else None)
        if role is None and strict:
            raise UsageError(
                f"Can't read {item!r:.300} as a message. Write it like {{'role': 'user', 'content': 'Hello'}}."
            )
        for message in _read(fields, role, between) if role else ():
            is_more = role == "assistant" and messages and messages[-1].role == message.role == role
            if is_more and not (messages[-1].text and message.text):
                message = as_reply([messages.pop(), message])
            messages.append(message)
    return messages


def as_reply(messages: Sequence[Message]) -> Message:
    """Several messages of a model's as one."""
    return Message(
        "assistant",
        "".join(message.text for message in messages),
        [call for message in messages for call in message.tool_calls],
        reasoning="".join(message.reasoning for message in messages),
        content=next((message.content for message in messages if message.content), None),
    )


def speaker_of(value: Any) -> str | None:
    """None unless it is a message, or an item of one such as a tool call. A role that we don't know stays as it is."""
    return _speaker(_opened(value))


def is_message(value: Any) -> bool:
    """Whether it can't be ordinary data, as a lone tool call or `{"role": "editor", "content": …}` can."""
    fields = _opened(value)
    return _speaker(fields) in _ROLES and not _is_item(fields)


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(speaker_of, value))


def _opened(value: Any) -> Mapping[str, Any]:
    """A message's fields, out of whatever wraps them."""
    if "content" in (fields := fields_of(value)):
        return fields
    match value:
        case str():
            return {"content": value}
        case [str(role), str() | list() as content] if role in _ROLES_OF_PAIRS:
            return {"role": role, "content": content}
        case {"type": kind, "data": dict(inner)} | {"lc": 1, "id": [*_, kind], "kwargs": dict(inner)}:
            return {"type": kind, **inner}  # From LangChain's `message_to_dict` and `dumpd`.
        case {"from": "function_call", "value": calls}:  # ShareGPT, as LLaMA-Factory extends it.
            return {"role": "assistant", "tool_calls": from_json(calls)}
        case {"from": str(role), "value": content} if role in _ROLES:
            return {"role": role, "content": content}
    return fields


def _speaker(fields: Mapping[str, Any]) -> str | None:
    if isinstance(role := fields.get("role"), str):
        return _ROLES.get(role, role) if not _BODY.isdisjoint(fields) or len(fields) == 1 else None
    kind = str(fields.get("type"))
    if kind in _ROLE_OF_TYPE:
        return _ROLE_OF_TYPE[kind] if "content" in fields else None
    if "source" in fields and "content" in fields and kind.endswith(("Message", "Event", "]")):  # AutoGen's agents.
        return "user" if fields["source"] in ("user", "human", "system") else "assistant"
    if _is_item(fields):
        return "tool" if kind.endswith(("_output", "_result")) else "assistant"
    return None


def _is_item(fields: Mapping[str, Any]) -> bool:
    """In Responses and Interactions, a call, a result or reasoning stands by itself among the messages."""
    if "role" in fields:
        return False
    kind = str(fields.get("type"))
    is_of_a_call = "call_id" in fields and kind.endswith(("_call", "_call_output", "_result"))
    return is_of_a_call or kind in _CALL_ITEMS or kind in _REASONING_TYPES


def _read(fields: Mapping[str, Any], role: str, between: str) -> list[Message]:
    content = [fields] if _is_item(fields) else _first(fields, *_CONTENT) or ""
    # A chunk's `tool_calls` are parsed so leniently that half of the arguments would pass for all.
    listed = _first(fields, "tool_call_chunks", "tool_calls", "function_call")
    if not fields.get("tool_call_chunks"):
        listed = [*as_list(listed), *as_list(fields.get("invalid_tool_calls"))]
    results, calls, texts, shown = [], [], [], []
    thoughts = [_first(fields, "reasoning_content", "reasoning", "thought")]
    thoughts.append(fields_of(fields.get("additional_kwargs")).get("reasoning_content"))
    for part in content if isinstance(content, list) else ():
        inner = fields_of(part)
        if is_reasoning(inner) or inner.get("thought"):
            thoughts.append(part)
        elif result := _result_in(inner):
            results.append(result)
        elif _is_call(inner) or inner is fields:
            calls.append(part)
        else:
            shown.append(part)
            texts.append(part if isinstance(part, str) else inner.get("content" if _is_otel_text(inner) else "text"))
    has_media = not all(isinstance(text, str) for text in texts)
    message = Message(
        role,
        content if isinstance(content, str) else text_of(texts, between),
        list(map(tool_request, listed or calls)),  # LangChain has its calls in both places.
        failed=role == "tool" and fields.get("status") == "error",
        reasoning=text_of(thoughts),
        call_id=str(fields.get("tool_call_id") or ""),
        content=shown if has_media else None if isinstance(content, (str, list)) else content,
    )
    return [*results, message] if message.text or message.tool_calls or not results else results


def _is_otel_text(part: Mapping[str, Any]) -> bool:
    return part.get("type") == "text" and "text" not in part


def _is_call(part: Mapping[str, Any]) -> bool:
    is_autogens = "type" not in part and "arguments" in part
    return is_autogens or part.get("type") in _CALL_TYPES or _first(part, "toolUse", "functionCall", "function_call")


def tool_request(call: Any) -> ToolRequest:
    """A tool call of any shape, or a piece of one."""
    outer = fields_of(call)
    inner = fields_of(_first(outer, "function", "custom", "toolUse", "functionCall", "function_call")) or outer
    arguments = inner.get("arguments", inner.get("input", inner.get("args")))
    return ToolRequest(str(inner.get("name") or ""), arguments, str(_first(outer, *_IDS) or _first(inner, *_IDS) or ""))


def _result_in(part: Mapping[str, Any]) -> Message | None:
    kind = str(part.get("type") or "")
    if inner := _first(part, "toolResult", "functionResponse", "function_response"):
        part = fields_of(inner)
    elif not (kind in _RESULT_TYPES or kind.endswith("_call_output") or ("call_id" in part and not kind)):
        return None
    text = _result_text(_first(part, "content", "output", "response", "result"))
    failed = bool(part.get("is_error")) or part.get("status") == "error"
    return Message("tool", text, failed=failed, call_id=str(_first(part, *_IDS) or ""))


def _result_text(result: Any) -> str:
    match result:
        case {"output": str(text)} | {"result": str(text)} | {"text": str(text)}:
            return text
        case {"json": data}:  # Converse.
            result = data
        case [{"type": _} | {"text": _} | {"json": _}, *_]:  # Parts, whose media would make no sense as text.
            return "".join(_result_text(part) for part in result if fields_of(part).keys() & {"text", "json"})
    return to_text(result, separators=(",", ":"))


def is_reasoning(part: Any) -> bool:
    """Whether this is a block or an item of a model's reasoning, in any format."""
    if not isinstance(part, dict):
        return False
    return str(part.get("type")).partition(".")[0] in _REASONING_TYPES or "reasoningContent" in part


def text_of(content: Any, between: str = "") -> str:
    """All the text in a message, a part or a list of those."""
    if not content or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return between.join(filter(None, [text_of(part, between) for part in content]))
    return text_of(_first(fields_of(content), *_TEXT), between)


def _first(fields: Mapping[str, Any], *names: str) -> Any:
    """An SDK's object has every field, with None in those that aren't used."""
    for name in names:
        if value := fields.get(name):
            return value
    return None


def as_chat(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """In the form of Chat Completions, which most frameworks take. Reasoning is left out."""
    chat: list[dict[str, Any]] = []
    waiting: list[str] = []
    for message in messages:
        turn: dict[str, Any] = {"role": message.role, "content": message.content or message.text}
        for at, (name, arguments, id) in enumerate(message.tool_calls):
            waiting.append(id or f"call_{len(chat)}_{at}")
            function = {"name": name, "arguments": to_text(arguments or {})}
            turn.setdefault("tool_calls", []).append({"id": waiting[-1], "type": "function", "function": function})
        if message.role == "tool" and waiting:  # Where ids are missing or don't match, results come in order.
            turn["tool_call_id"] = waiting.pop(waiting.index(message.call_id) if message.call_id in waiting else 0)
        chat.append(turn)
    return chat


def runnable(messages: Any) -> Any:
    """One message or several, rewritten only if some are in a shape that has no `content`."""
    items = messages if isinstance(messages, list) else [messages]
    if all("content" in item for item in items if isinstance(item, Mapping)):
        return messages
    return as_chat(read_messages(items, between="\n"))
