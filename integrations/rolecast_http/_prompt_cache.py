"""Asks a provider to cache a prompt, for a model with `prompt_cache=True`: by breakpoints, or by a cache key."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from rolecast.plugin import Wire, note
from rolecast_http._formats.base import SYSTEM_ROLES, Format
from rolecast_http._json import Body, dump, get, objects

_EPHEMERAL = {"cache_control": {"type": "ephemeral"}}
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_EXPLICIT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
_FORCED = ("tool", "function", "any", "required")


class Call(NamedTuple):
    """A call whose prompt is to be cached."""

    format: Format
    body: Body
    """As aimed. Nested objects are shared with the agent's own, so they are never edited."""
    written: Body
    headers: Any
    """None where the call keeps the agent's own."""


def _place_breakpoints(call: Call, mark: Body = _EPHEMERAL, *, on_tools: bool = False) -> None:
    """At the end of the instructions, and where the next call is likely to find what this one shares with it."""
    body = call.body
    if _has_own(body, mark):
        return
    messages = body["messages"] = list(body["messages"])
    roles = [get(message, "role") for message in messages]
    if instructions := _count_instructions(messages):
        _mark_message(messages, instructions - 1, mark)
    elif body.get("system"):
        body["system"] = _marked(body["system"], mark)
    elif on_tools and (tools := objects(body.get("tools"))):
        eager = [at for at, tool in enumerate(tools) if not tool.get("defer_loading")]
        body["tools"] = [tool | mark if [at] == eager[-1:] else tool for at, tool in enumerate(tools)]

    turns = [at for at, role in enumerate(roles) if role in ("user", "tool")]
    if "assistant" in roles or _may_loop(body):
        # The call before ended on the turn before the last reply, which may be further back than the provider looks.
        replied = max((at for at, role in enumerate(roles) if role == "assistant"), default=0)
        for at in {*[at for at in turns if at < replied][-1:], *turns[-1:]}:
            _mark_message(messages, at, mark)
    elif turns:
        # Nothing follows a lone question, so writing it would only cost more. What precedes it may be a document.
        content = messages[turns[-1]].get("content")
        if isinstance(content, list) and len(content) > 1:
            messages[turns[-1]] = messages[turns[-1]] | {"content": [*_marked(content[:-1], mark), content[-1]]}
        elif len(turns) > 1:
            _mark_message(messages, turns[-2], mark)


def _may_loop(body: Body) -> bool:
    """Whether it offers tools without forcing one, which is how an agent's loop begins."""
    if config := body.get("toolConfig"):
        return not any(choice in _FORCED for choice in config.get("toolChoice") or ())
    return bool(body.get("tools")) and (get(body, "tool_choice.type") or body.get("tool_choice")) not in _FORCED


def _end_system(call: Call) -> None:
    """For a model that refuses a cache point beside a tool's call or result."""
    if call.body.get("system") and not _has_own(call.body, _CACHE_POINT):
        call.body["system"] = _marked(call.body["system"], _CACHE_POINT)


def _end_instructions(call: Call) -> None:
    """The provider puts a breakpoint on the last message itself, but none on what conversations share."""
    body, key = call.body, call.format.turns
    if (instructions := _count_instructions(body.get(key))) and not _has_own(body, _EXPLICIT):
        body[key] = list(body[key])
        _mark_message(body[key], instructions - 1, _EXPLICIT, call.format.text_part)


def _set_key(call: Call) -> None:
    call.body.setdefault("prompt_cache_key", call.written.get("prompt_cache_key") or _key(call.body))


def _set_conversation_header(call: Call) -> None:
    if call.headers is not None:
        call.headers.setdefault("x-grok-conv-id", _key(call.body))


def _say_unsupported(call: Call) -> None:
    note(
        f"prompt_cache=True did nothing for {call.body['model']}, as Anthropic doesn't cache calls in the Chat "
        "Completions format. Call it through Anthropic's SDK or LangChain, or at a gateway such as OpenRouter."
    )


class _Rule(NamedTuple):
    wires: tuple[Wire, ...]
    providers: str
    models: str
    """Both are patterns. A provider that isn't known has no name."""
    ask: Callable[[Call], None]
    source: str


_RULES = (
    _Rule(
        ("messages",),
        "",
        "",
        partial(_place_breakpoints, on_tools=True),
        "platform.claude.com/docs/en/build-with-claude/prompt-caching",
    ),
    _Rule(
        ("converse",),
        "",
        ".*claude",
        partial(_place_breakpoints, mark=_CACHE_POINT),
        "langchain-aws's ChatBedrockConverse",
    ),
    _Rule(("converse",), "", r".*amazon\.nova", _end_system, "langchain-aws's ChatBedrockConverse"),
    _Rule(("chat",), "anthropic", "", _say_unsupported, "docs.claude.com/en/api/openai-sdk"),
    _Rule(
        ("chat",),
        "(?!anthropic)",
        ".*claude",
        _place_breakpoints,
        "openrouter.ai/docs/guides/best-practices/prompt-caching; docs.litellm.ai/docs/completion/prompt_caching",
    ),
    _Rule(("chat", "responses"), "openai|azure", "", _set_key, "developers.openai.com/api/docs/guides/prompt-caching"),
    _Rule(
        ("chat", "responses"),
        "openai",
        r"gpt-(5\.([6-9]|\d\d)|[6-9])",
        _end_instructions,
        "The openai SDK's reference for prompt_cache_options.",
    ),
    _Rule(("chat",), "mistral", "", _set_key, "docs.mistral.ai/inference/conversations/advanced/prompt-caching"),
    _Rule(("responses",), "xai", "", _set_key, "docs.x.ai/developers/advanced-api-usage/prompt-caching"),
    _Rule(("chat",), "xai", "", _set_conversation_header, "docs.x.ai/developers/advanced-api-usage/prompt-caching"),
)
"""A provider with no row caches unasked, or not at all."""


def ask_to_cache(call: Call, provider: str | None, model: str) -> None:
    for rule in _RULES:
        if call.format.wire in rule.wires and re.match(rule.providers, provider or "") and re.match(rule.models, model):
            rule.ask(call)


def _key(body: Body) -> str:
    """The same for all calls with these tools and instructions."""
    messages = objects(body.get("messages") or body.get("input"))
    instructions = [message for message in messages[:1] if message.get("role") in SYSTEM_ROLES]
    start = dump([body.get("tools"), body.get("instructions"), instructions])
    return f"rolecast-{hashlib.sha256(start).hexdigest()[:24]}"


def _has_own(body: Body, mark: Body) -> bool:
    return any(f'"{key}":'.encode() in dump(body) for key in mark)


def _count_instructions(messages: Any) -> int:
    """How many system messages open the prompt."""
    roles = [get(message, "role") for message in messages] if isinstance(messages, list) else []
    return next((at for at, role in enumerate(roles) if role not in SYSTEM_ROLES), len(roles))


def _mark_message(messages: list[Any], at: int, mark: Body, text_type: str = "text") -> None:
    if content := messages[at].get("content"):
        messages[at] = messages[at] | {"content": _marked(content, mark, text_type)}


def _marked(content: Any, mark: Body, text_type: str = "text") -> Any:
    """With the mark on its last block, or for Bedrock after it. Providers refuse one on empty text."""
    blocks = [{"type": text_type, "text": content}] if isinstance(content, str) else content
    if not isinstance(blocks, list) or not isinstance(blocks[-1], dict) or blocks[-1].get("text") == "":
        return content
    return [*blocks, mark] if mark is _CACHE_POINT else [*blocks[:-1], blocks[-1] | mark]
