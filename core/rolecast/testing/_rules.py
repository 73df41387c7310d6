"""What real providers do, for the scripted one to copy: what their models refuse, and the prefixes that they cache."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from rolecast._engine.domain.records import Usage
from rolecast._util.errors import UsageError
from rolecast.testing._script import CHARS_PER_TOKEN, Fault, Refused, Request
from rolecast.testing._wires import field_at

_UNSIGNED = "Function call is missing a thought_signature in functionCall parts."
_SIGNATURES = "docs.cloud.google.com/vertex-ai/generative-ai/docs/thought-signatures"
_DEEPSEEK_THINKS = "deepseek-(v4|reasoner)"
_MISTRAL = "(mi[sx]|mini|dev|code|magi)s?tral"

_LEAST_TOKENS = 1024
_BLOCK_TOKENS = 128
_MOST_BREAKPOINTS = 4
_LOOK_BACK = 20


class Rule(NamedTuple):
    """A kind of request that some models refuse, and the words for it."""

    models: str
    """A pattern for the start of their names."""
    is_broken: Callable[[Request], object]
    message: str
    source: str
    param: str | None = None
    status: int = 400
    wire: str = "chat"


def _asks(path: str, *values: object) -> Callable[[Request], object]:
    """For one of these values, or with none given for any that is true."""
    return lambda request: field_at(request.body, path) in values if values else field_at(request.body, path)


def _limit_over(tokens: int) -> Callable[[Request], object]:
    return lambda request: (request.max_tokens or 0) > tokens


def _forces_a_tool(request: Request) -> bool:
    return request.tool_choice not in (None, "auto", "none")


def _calling_turns(request: Request) -> list[dict[str, Any]]:
    return [message for message in request.body["messages"] if message.get("tool_calls")]


def _roles(request: Request) -> list[str]:
    return [message["role"] for message in request.body["messages"]]


def _has_unsigned_call(request: Request) -> bool:
    turns = ([part for part in turn["parts"] if "functionCall" in part] for turn in request.body["contents"])
    return any(calls and "thoughtSignature" not in calls[0] for calls in turns)


def _lacks_thinking_block(request: Request) -> bool:
    turns = (message["content"] for message in request.body["messages"] if isinstance(message["content"], list))
    kinds = ([block["type"] for block in blocks] for blocks in turns)
    return state_field(request) is not None and any("tool_use" in each and each[0] != "thinking" for each in kinds)


_LIMIT_UNDER_BUDGET = Rule(
    "claude",
    lambda request: 0 < (request.max_tokens or 0) <= (field_at(request.body, "thinking.budget_tokens") or 0),
    "`max_tokens` must be greater than `thinking.budget_tokens`.",
    "The anthropic SDK's reference for budget_tokens",
)
RULES = {
    "claude_json_object": Rule(
        "claude",
        _asks("response_format.type", "json_object"),
        "response_format.type: Input should be 'json_schema'",
        "github.com/chrisvel/tududi/pull/1355",
    ),
    "claude_loose_schema": Rule(
        "claude",
        lambda request: request.schema and not field_at(request.body, "response_format.json_schema.strict"),
        "response_format.json_schema.strict: Field required",
        "github.com/ogx-ai/ogx/issues/6020",
    ),
    "claude_schema_bounds": Rule(
        "claude",
        lambda request: '"minimum": ' in json.dumps(request.schema),
        "response_format.json_schema: For 'integer' type, property 'minimum' is not supported",
        "github.com/interviewstreet/hiring-agent/pull/421",
    ),
    "claude_limit_under_budget_chat": _LIMIT_UNDER_BUDGET,
    "claude_limit_under_budget_messages": _LIMIT_UNDER_BUDGET._replace(wire="messages"),
    "claude_thinking_block": Rule(
        "claude",
        _lacks_thinking_block,
        "messages.1.content.0.type: Expected `thinking` or `redacted_thinking`, but found `tool_use`.",
        "github.com/Kilo-Org/kilocode/issues/5219",
        wire="messages",
    ),
    "claude_prefill": Rule(
        r"claude-opus-(4-[6-9]|5)",
        lambda request: _roles(request)[-1] == "assistant",
        "This model does not support assistant message prefill. The conversation must end with a user message.",
        "github.com/ericc-ch/copilot-api/pull/261",
        wire="messages",
    ),
    "claude_effort_level": Rule(
        "claude-opus-4-6",
        _asks("output_config.effort", "xhigh"),
        "This model does not support effort level 'xhigh'. Supported levels: high, low, max, medium.",
        "pydantic-ai's recording test_anthropic_explicit_effort_xhigh_unsupported_model_errors",
        wire="messages",
    ),
    "deepseek_json_schema": Rule(
        "deepseek",
        _asks("response_format.type", "json_schema"),
        "This response_format type is unavailable now",
        "github.com/llm-exe/llm-exe/issues/662",
    ),
    "deepseek_json_unmentioned": Rule(
        "deepseek",
        lambda request: request.schema is not None and "json" not in request.text.lower(),
        "Prompt must contain the word 'json' in some form to use 'response_format' of type 'json_object'.",
        "github.com/vercel/ai/issues/7913",
    ),
    "deepseek_developer_role": Rule(
        "deepseek",
        lambda request: "developer" in _roles(request),
        "messages[0].role: unknown variant `developer`, expected one of `system`, `user`, `assistant`, `tool`",
        "github.com/earendil-works/pi/issues/1048",
    ),
    "deepseek_reasoning_content": Rule(
        _DEEPSEEK_THINKS,
        lambda request: not all(turn.get("reasoning_content") for turn in _calling_turns(request)),
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
        "github.com/earendil-works/pi/issues/3636",
    ),
    "deepseek_forced_tool": Rule(
        _DEEPSEEK_THINKS,
        _forces_a_tool,
        "Thinking mode does not support this tool_choice",
        "pydantic-ai's providers/deepseek.py",
    ),
    "gemini_signature_chat": Rule(
        "gemini-3",
        lambda request: not all(turn["tool_calls"][0].get("extra_content") for turn in _calling_turns(request)),
        _UNSIGNED,
        _SIGNATURES,
    ),
    "gemini_signature": Rule("gemini-3", _has_unsigned_call, _UNSIGNED, _SIGNATURES, wire="gemini"),
    "gemini_no_thinking": Rule(
        r"gemini-(2\.5-flash$|3\.5-flash-lite)",
        _asks("generationConfig.thinkingConfig.thinkingBudget", 0),
        "Request contains an invalid argument.",
        "langchain-google-genai's chat_models.py",
        wire="gemini",
    ),
    "groq_limit": Rule(
        r"llama-3\.3-70b-versatile",
        _limit_over(32768),
        "`max_tokens` must be less than or equal to `32768`, the maximum value for `max_tokens` is less than the "
        "`context_window` for this model",
        "github.com/Alishahryar1/free-claude-code/issues/955 has the words. Each model has its own number.",
        "max_tokens",
    ),
    "mistral_call_id": Rule(
        _MISTRAL,
        lambda request: any(
            not re.fullmatch("[A-Za-z0-9]{9}", call["id"])
            for turn in _calling_turns(request)
            for call in turn["tool_calls"]
        ),
        "Tool call id must be a-z, A-Z, 0-9, with a length of 9.",
        "mistral-common's request validator",
    ),
    "mistral_name": Rule(
        _MISTRAL,
        lambda request: any("name" in each and each["role"] != "tool" for each in request.body["messages"]),
        '{"type": "extra_forbidden", "loc": ["body", "messages", 0, "user", "name"]}',
        "github.com/microsoft/autogen/pull/2892",
        status=422,
    ),
    "mistral_user_after_tool": Rule(
        _MISTRAL,
        lambda request: ("tool", "user") in pairwise(_roles(request)),
        "Unexpected role 'user' after role 'tool'",
        "github.com/zed-industries/zed/issues/37021",
    ),
    "mistral_last_role": Rule(
        _MISTRAL,
        lambda request: _roles(request)[-1] == "assistant",
        "Expected last role User or Tool (or Assistant with prefix True) for serving but got assistant",
        "github.com/0xPlaygrounds/rig/pull/1130",
    ),
    "openai_limit": Rule(
        "gpt-4o",
        _limit_over(16384),
        "max_tokens is too large. This model supports at most 16384 completion tokens.",
        "github.com/ChatGPTNextWeb/NextChat/issues/3195 has the words. Each model has its own number.",
        "max_tokens",
    ),
    "openai_logprobs": Rule(
        "gpt-5-nano|o4-mini",
        _asks("logprobs"),
        "You are not allowed to request logprobs from this model",
        "github.com/EuroEval/EuroEval, in benchmark_modules/litellm.py, has the words.",
        status=403,
    ),
    "openai_stop": Rule(
        "gpt-5-|o[34]",
        _asks("stop"),
        "Unsupported parameter: 'stop' is not supported with this model.",
        "The openai SDK's reference for stop",
        "stop",
    ),
    "openai_system_role": Rule(
        "o1-mini",
        lambda request: "system" in _roles(request),
        "Unsupported value: 'messages[0].role' does not support 'system' with this model.",
        "pydantic-ai's recording test_openai_o1_mini_system_role",
        "messages[0].role",
    ),
    "openai_tools_with_effort": Rule(
        r"gpt-(5\.6|6)",
        lambda request: request.tools and request.body.get("reasoning_effort") != "none",
        "Function tools with reasoning_effort are not supported for this model in /v1/chat/completions. "
        "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
        "github.com/BerriAI/litellm/pull/34569",
        "reasoning_effort",
    ),
    "qwen_late_system_message": Rule(
        r"(?i)(qwen/)?qwen3\.[56]",
        lambda request: "system" in _roles(request)[1:],
        "System message must be at the beginning.",
        "github.com/vllm-project/vllm/issues/41114",
    ),
}


def refusal_of(request: Request) -> Fault | None:
    for rule in RULES.values():
        if rule.wire == request.wire and re.match(rule.models, request.model) and rule.is_broken(request):
            return Fault("rejected", rule.message, rule.status, param=rule.param)
    return None


def state_field(request: Request) -> str | None:
    """Where this model puts the reasoning state that comes with its tool calls, if it has any."""
    if request.wire == "messages":
        return "thinking" if field_at(request.body, "thinking.type") in ("enabled", "adaptive") else None
    fields = {_DEEPSEEK_THINKS: "reasoning_content", "gemini-3": "thought_signature"}
    return next((field for models, field in fields.items() if re.match(models, request.model)), None)


class Lookup(NamedTuple):
    usage: Usage
    filled: dict[bytes, int]
    """By digest, the tokens of each prefix that the request leaves in the cache."""


class PromptCaches:
    """The prefixes that the models hold. `kinds` is one kind of cache for all models, or each caching model's."""

    def __init__(self, kinds: str | Mapping[str, str] | None) -> None:
        self._kinds = kinds or {}
        for kind in self._kinds.values() if isinstance(self._kinds, Mapping) else [kinds]:
            if kind not in ("automatic", "breakpoints"):
                raise UsageError(f"prompt_cache must be 'automatic' or 'breakpoints', not {kind!r}.")
        self.held: dict[bytes, int] = {}
        """The tokens of each prefix, by a digest that starts from its model's name."""

    def check(self, request: Request) -> None:
        if self._kind_for(request) == "breakpoints":
            marks = sum(block.mark is not None for block in _blocks(request))
            if marks > _MOST_BREAKPOINTS:
                raise Refused(f"A maximum of 4 blocks with cache_control may be provided. Found {marks}.")

    def look_up(self, request: Request, usage: Usage) -> Lookup:
        """A script's own counts of cached tokens stand."""
        if not (kind := self._kind_for(request)) or usage.cache_read or usage.cache_write:
            return Lookup(usage, {})
        return self._automatic(request, usage) if kind == "automatic" else self._breakpoints(request, usage)

    def _kind_for(self, request: Request) -> str | None:
        return self._kinds if isinstance(self._kinds, str) else self._kinds.get(request.model)

    def _automatic(self, request: Request, usage: Usage) -> Lookup:
        """As OpenAI's: it keeps every prompt unasked, in blocks, and a write costs nothing extra."""
        text = (json.dumps(request.tools) if request.tools else "") + request.text
        digest, prefixes = hashlib.sha256(ascii(request.model).encode()), {}
        for end in range(_BLOCK_TOKENS, min(usage.input, len(text) // CHARS_PER_TOKEN) + 1, _BLOCK_TOKENS):
            digest.update(ascii(text[(end - _BLOCK_TOKENS) * CHARS_PER_TOKEN : end * CHARS_PER_TOKEN]).encode())
            if end >= _LEAST_TOKENS:
                prefixes[digest.digest()] = end
        read = max((tokens for prefix, tokens in prefixes.items() if prefix in self.held), default=0)
        return Lookup(usage._replace(cache_read=read), prefixes)

    def _breakpoints(self, request: Request, usage: Usage) -> Lookup:
        """As Anthropic's: it keeps a prompt up to each block with a `cache_control`, and bills for writing it."""
        blocks = list(_blocks(request))
        filled, read, end, hour = {}, 0, 0, 0
        for place, block in enumerate(blocks):
            tokens = self.held.get(block.prefix) or block.chars // CHARS_PER_TOKEN
            if block.mark is None or (tokens := min(tokens, usage.input)) < _LEAST_TOKENS:
                continue
            near = blocks[max(place + 1 - _LOOK_BACK, 0) : place + 1]
            read = min(max(read, *(self.held.get(each.prefix, 0) for each in near)), tokens)
            filled[block.prefix] = end = tokens
            hour = tokens if block.mark.get("ttl") == "1h" else hour
        return Lookup(
            usage._replace(cache_read=read, cache_write=end - read, cache_write_1h=max(hour - read, 0)), filled
        )


class _Block(NamedTuple):
    prefix: bytes
    """A digest of the prompt up to its end."""
    chars: int
    mark: dict[str, Any] | None


def _blocks(request: Request) -> Iterator[_Block]:
    """None outside Anthropic's and Bedrock's formats, as Anthropic's own Chat Completions endpoint doesn't cache."""
    body = request.body
    if request.wire not in ("messages", "converse"):
        return
    tools = (body.get("toolConfig") or body).get("tools") or []
    parts: list[tuple[Any, Any]] = []
    opening = [{"role": "tool", "content": tools}, {"role": "system", "content": body.get("system") or []}]
    for message in [*opening, *body["messages"]]:
        content = message["content"]
        for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if "cachePoint" not in part:
                parts.append((message["role"], part))
            elif parts:
                parts[-1] = (parts[-1][0], parts[-1][1] | {"cache_control": part["cachePoint"]})
    digest, chars = hashlib.sha256(ascii(request.model).encode()), 0
    for number, (role, part) in enumerate(parts, 1):
        digest.update(json.dumps([role, part | {"cache_control": None}], sort_keys=True).encode())
        chars += len(_counted_text(part))
        mark = part.get("cache_control") or (body.get("cache_control") if number == len(parts) else None)
        yield _Block(digest.digest(), chars, mark)


def _counted_text(part: Any) -> str:
    """What the count of input tokens covers of it."""
    if isinstance(part, list):
        return "".join(map(_counted_text, part))
    if not isinstance(part, dict):
        return part or ""
    if "input_schema" in part:
        return json.dumps({part["name"]: part["input_schema"]})
    if spec := part.get("toolSpec"):
        return json.dumps({spec["name"]: spec["inputSchema"]["json"]})
    return _counted_text(part.get("text") or part.get("content") or part.get("toolResult"))
