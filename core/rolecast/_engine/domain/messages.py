"""The one reader of chat messages, in every shape that providers, frameworks and tracers write them.

Shapes differ mostly in what they call things, so the names are tables. An SDK's object is read as its fields.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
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
_LANGCHAINS_ROLES = (*_ROLES_OF_PAIRS, "tool", "function", "remove")
# LangChain, AutoGen and Gemini's Interactions give a type in place of a role.
_ROLE_OF_TYPE = {
    **dict.fromkeys(("system", "SystemMessage", "system_input"), "system"),
    **dict.fromkeys(("human", "HumanMessage", "UserMessage", "user_input"), "user"),
    **dict.fromkeys(("ai", "AIMessage", "AIMessageChunk", "AssistantMessage", "model_output"), "assistant"),
    **dict.fromkeys(("tool", "function", "ToolMessage", "FunctionExecutionResultMessage"), "tool"),
    **dict.fromkeys(("chat", "message"), "assistant"),
}
_IN_A_REPLY = frozenset({"parsed", "tool_calls", "function_call", "refusal", "reasoning_content"})
_TEXT = ("content", "parts", "text", "thinking", "reasoning", "summary", "reasoningContent", "reasoningText", "value")
_TEXT_TYPES = ("text", "input_text", "output_text")
_ABOUT_A_TEXT = ("type", "id", "index", "annotations", "citations", "cache_control", "extras", "logprobs", "phase")
_REASONING = ("thinking", "redacted_thinking", "reasoning", "thought")
_CALLS = ("toolUse", "functionCall", "function_call")
_RESULTS = ("toolResult", "functionResponse", "function_response")
# What a part is, by its type. Those of Gemini, Converse and AutoGen have none, and are told by a key.
_KINDS = {
    **dict.fromkeys((*_REASONING, "reasoningContent"), "reasoning"),
    **dict.fromkeys((*_CALLS, "tool_use", "tool_call", "tool-call", "arguments"), "call"),
    **dict.fromkeys(
        (*_RESULTS, "tool_result", "tool-result", "tool_call_response", "function_result", "call_id"), "result"
    ),
}
# The items of the Responses API that may have no `call_id`.
_ITEMS = (
    *_REASONING,
    "function_call",
    "function_call_output",
    "mcp_call",
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
)
_PART = re.compile(r"((in|out)put_)?(text|json|image|audio|video|file|document)(_url)?")
_RESULT_UNDER = {"tool": "content", "function_call_output": "output"}
_IDS = ("call_id", "tool_call_id", "tool_use_id", "toolUseId", "toolCallId", "id")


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

    `speaker` says what names no speaker, such as bare text. `between` joins a message's parts of text.
    With `strict`, which is for users' data, what can't be read is an error. Otherwise it is left out.
    """
    messages: list[Message] = []
    for item in items:
        # Most messages are this plain, and every call of a search is read.
        is_plain = type(item) is dict and len(item) == 2 and item.get("role") in ("user", "system")
        if is_plain and type(item.get("content")) is str:
            messages.append(Message(item["role"], item["content"]))
            continue
        fields = _opened(item)
        role = _speaker(fields) or (speaker if "content" in fields or "parts" in fields else None)
        if role is None and strict:
            raise UsageError(
                f"Can't read {item!r:.300} as a message. Write it like {{'role': 'user', 'content': 'Hello'}}."
            )
        if strict:
            check_text(fields)
        for message in _read(fields, role, between) if role else ():
            is_more = role == "assistant" and messages and messages[-1].role == message.role == role
            if is_more and not (messages[-1].text and message.text):
                message = as_reply([messages.pop(), message])
            messages.append(message)
    return messages


def check_text(message: Any, error: type[UsageError] = UsageError) -> None:
    """Refuses a part of text that would be read as empty, because its text is under a key that we don't know."""
    fields = _opened(message)
    for part in as_list(fields.get("content") or fields.get("parts")):
        if fields_of(part).get("type") in _TEXT_TYPES and _hides_text(fields_of(part)):
            raise error(f"Can't find the text in {part!r:.300}. Write it like {{'type': 'text', 'text': 'Hello'}}.")


def _hides_text(part: Mapping[str, Any]) -> bool:
    if known := [part[key] for key in _TEXT if part.get(key) is not None]:
        return all(isinstance(text, Mapping) and _hides_text(text) for text in known)
    return any(value for key, value in part.items() if key not in _ABOUT_A_TEXT)


def as_reply(messages: Sequence[Message]) -> Message:
    """Several messages of a model's as one."""
    if len(messages) == 1:
        return messages[0]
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
    return bool(value) and speaker_of(value) in _ROLES and not _is_item(fields_of(value))


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(speaker_of, value))


def _opened(value: Any) -> Mapping[str, Any]:
    """A message's fields, out of whatever wraps them."""
    fields = fields_of(value)
    if "role" in fields or "additional_kwargs" in fields:
        return fields
    if _is_item(fields):
        if fields["type"].endswith("_call"):
            return {"role": "assistant", "tool_calls": [fields]}
        return {"role": "assistant" if is_reasoning(fields) else "tool", "content": [fields]}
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
        is_reply = role in ("assistant", "model") and (len(fields) == 1 or not _IN_A_REPLY.isdisjoint(fields))
        return _ROLES.get(role, role) if is_reply or "content" in fields or "parts" in fields else None
    kind = str(fields.get("type"))
    if kind in _ROLE_OF_TYPE:
        return _ROLE_OF_TYPE[kind] if "content" in fields else None
    if "source" in fields and "content" in fields and kind.endswith(("Message", "Event", "]")):  # AutoGen's agents.
        return "user" if fields["source"] in ("user", "human", "system") else "assistant"
    return None


def _is_item(fields: Mapping[str, Any]) -> bool:
    """In Responses and Interactions, a call, a result or reasoning stands by itself among the messages."""
    kind = fields.get("type")
    return kind in _ITEMS or ("call_id" in fields and str(kind).endswith(("_call", "_call_output", "_result")))


def _read(fields: Mapping[str, Any], role: str, between: str) -> list[Message]:
    content = fields.get("content") or fields.get("parts") or ""
    if type(content) is str and role != "assistant":
        failed = role == "tool" and fields.get("status") == "error"
        return [Message(role, content, (), failed, "", "", fields.get("tool_call_id") or "")]
    parts: dict[str | None, list[Any]] = {"reasoning": [], "call": [], "result": [], None: []}
    for part in content if isinstance(content, list) else ():
        parts[_kind_of(fields_of(part))].append(part)
    results = list(map(_result, parts["result"]))
    if results and len(results) == len(content):
        return results
    if role == "tool":  # Langfuse lists the tools on offer among a call's messages.
        return [] if fields_of(content).keys() == {"type", "function"} else [_result(fields)]
    text, whole = (content, None) if isinstance(content, str) else _shown(content, parts[None], between)
    calls = list(map(tool_request, _listed_calls(fields) or parts["call"]))  # LangChain has them in both places.
    aside = fields_of(fields.get("additional_kwargs") or fields)
    thoughts = parts["reasoning"] or aside.get("reasoning_content") or fields.get("reasoning") or fields.get("thought")
    return [*results, Message(role, text, calls or (), False, "", text_of(thoughts), "", whole)]


def _kind_of(part: Mapping[str, Any]) -> str | None:
    if isinstance(kind := part.get("type"), str):
        return "result" if kind.endswith("_call_output") else _KINDS.get(kind)
    return next((_KINDS[key] for key, value in part.items() if key in _KINDS and value not in (None, False)), None)


def _shown(content: Any, parts: list[Any], between: str) -> tuple[str, Any]:
    """The text, and the content as written if it is more than text."""
    if not isinstance(content, list):
        return "", content
    # OpenTelemetry has a part's text under "content", as it has an image's bytes.
    texts = [text_of(part) for part in parts if isinstance(part, str) or _is_text(fields_of(part))]
    return between.join(texts), parts if len(texts) < len(parts) else None


def _is_text(part: Mapping[str, Any]) -> bool:
    return part.get("type") == "text" or isinstance(part.get("text"), str)


def _listed_calls(fields: Mapping[str, Any]) -> list[Any]:
    # A chunk's `tool_calls` are parsed so leniently that half of the arguments would pass for all.
    if chunks := fields.get("tool_call_chunks"):
        return as_list(chunks)
    return as_list(fields.get("tool_calls") or fields.get("function_call")) + as_list(fields.get("invalid_tool_calls"))


def tool_request(call: Any) -> ToolRequest:
    """A tool call of any shape, or a piece of one."""
    outer = fields_of(call)
    inner = fields_of(_first(outer, ("function", "custom", *_CALLS)) or from_json(outer.get("value"))) or outer
    arguments = inner.get("arguments", inner.get("input", inner.get("args")))
    id = outer.get("call_id") or outer.get("id") or _first(inner, _IDS)
    return ToolRequest(str(inner.get("name") or inner.get("toolName") or ""), arguments, id or "")


def _result(part: Any) -> Message:
    fields = fields_of(part)
    fields = fields if "type" in fields else fields_of(_first(fields, _RESULTS) or part)
    text = _result_text(_first(fields, ("content", "output", "response", "result", "parts")))
    failed = bool(fields.get("is_error")) or fields.get("status") == "error"
    return Message("tool", text, (), failed, "", "", _first(fields, _IDS) or "")


def _result_text(result: Any) -> str:
    match result:
        case str(text) | {"output": str(text)} | {"result": str(text)}:
            return text
        case {"type": "text" | "json", "value": value}:  # Vercel's AI SDK.
            return _result_text(value)
        case [dict(first), *_] if _PART.fullmatch(str(first.get("type") or next(iter(first), ""))):
            parts = map(fields_of, result)  # Their media would make no sense as text.
            return "".join(text_of(part) if _is_text(part) else _result_text(part.get("json")) for part in parts)
    return to_text(result, separators=(",", ":"))


def is_reasoning(part: Any) -> bool:
    """Whether this is a block or an item of a model's reasoning, in any format."""
    if not isinstance(part, dict):
        return False
    return str(part.get("type")).partition(".")[0] in _REASONING or "reasoningContent" in part


def text_of(content: Any, between: str = "") -> str:
    """All the text in a message, a part or a list of those."""
    if not content or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return between.join(filter(None, [text_of(part, between) for part in content]))
    return text_of(_first(fields_of(content), _TEXT), between)


def _first(fields: Mapping[str, Any], names: Iterable[str]) -> Any:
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


def media_as_user(items: list[Any], text_type: str, text_in: Callable[[Any], str] = text_of) -> list[Any]:
    """Messages of Chat Completions or items of Responses, with each tool's media moved to a user's turn.

    Nothing may come between the results of one turn's calls, so their media follow the last of them.
    """
    turns: list[Any] = []
    media: list[Any] = []
    keys = [_RESULT_UNDER.get(str(item.get("role") or item.get("type"))) for item in items]
    for item, key, next_key in itertools.zip_longest(items, keys, keys[1:]):
        parts = as_list(item.get(key))
        if found := [part for part in parts if isinstance(part, dict) and part.get("type") != text_type]:
            media += [{"type": text_type, "text": f"From the tool call {_first(item, _IDS)}:"}, *found]
            item = item | {key: f"{text_in(parts)}\nThe rest of this result is in the next user message.".lstrip()}
        turns.append(item)
        if media and not next_key:
            turns.append({"role": "user", "content": media})
            media = []
    return turns


def has_foreign_parts(message: Mapping[str, Any], *text_types: str) -> bool:
    """Whether its content holds tool calls or their results, or text in a part of another type than these."""
    parts = map(fields_of, as_list(message.get("content")))
    return any(
        _kind_of(part) in ("call", "result")
        or (_is_text(part) and not ("text" in part and part.get("type") in text_types))
        for part in parts
    )


def _suits_langchain(message: Mapping[str, Any]) -> bool:
    role = message.get("role", message.get("type"))
    is_whole = "content" in message and (role != "tool" or "tool_call_id" in message)
    return is_whole and role in _LANGCHAINS_ROLES and not has_foreign_parts(message, "text", "text-plain")


def runnable(messages: Any) -> Any:
    """One message or several, rewritten only if LangChain would refuse some, or send them in one provider's form."""
    items = as_list(messages)
    dicts = [item for item in items if isinstance(item, Mapping) and "additional_kwargs" not in item]
    if all(map(_suits_langchain, dicts)):
        return messages
    return as_chat(read_messages(items, between="\n"))
