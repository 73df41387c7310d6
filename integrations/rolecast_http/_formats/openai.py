"""OpenAI's Chat Completions, which most other providers also speak, its Responses, and the way between them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from rolecast._adapters import Item, Receipt, Usage
from rolecast_http._formats import (
    AT_THE_LIMIT,
    Format,
    ReplyReader,
    TextSlot,
    Writer,
    is_reasoning,
    media_tokens,
    name_in,
    plain_turn,
    text_of,
    tool_request,
    tools_of,
    with_system,
)
from rolecast_http._json import Body, counts, dump, get, objects, pick, put, without

UNSIGNED = "skip_thought_signature_validator"
"""What Gemini takes for a call that it didn't make: ai.google.dev/gemini-api/docs/thought-signatures"""
BOOKKEEPING = ("store", "metadata", "prompt_cache_key", "prompt_cache_retention", "safety_identifier", "service_tier")
_BROKE_OFF = ("error", "network_error", "insufficient_system_resource")
"""Finish reasons of an answer that the provider failed to complete: OpenRouter's, Z.ai's and DeepSeek's."""
_SAMPLING = ("top_p", "top_k", "temperature", "frequency_penalty", "presence_penalty", "logit_bias", "seed", "stop")
_ESSENTIAL = (
    *("model", "messages", "prompt", "stream", "n", "tools", "tool_choice", "functions", "function_call"),
    *("response_format", "modalities", "audio", "web_search_options", "data_sources", "provider", "plugins", "models"),
)
"""Fields that a request can't do without. Any other is some provider's tuning."""
_DETAILS = {"prompt_tokens_details", "completion_tokens_details"}
_DETAIL_TEXTS = {"reasoning.text": "text", "reasoning.summary": "summary"}

KEPT_BY_PROVIDER = ("previous_response_id", "conversation", "prompt")
"""These bring in input that the request doesn't hold."""
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_HOSTED_TOOLS = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp", "x_search", "tool_search")
_TICKS_TO_A_DOLLAR = 1e10  # xAI's unit.

# Chat Completions' names and those of Responses, for a model that takes a call, or its tools, only there.
_MOVED = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning.effort",
    "verbosity": "text.verbosity",
}
_FLATTENED = {"tool_choice": "tool_choice", "response_format": "text.format"}
_USAGE_NAMES = {
    "input_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    "input_tokens_details": "prompt_tokens_details",
    "output_tokens_details": "completion_tokens_details",
}
_PART_TYPES = {"text": "input_text", "image_url": "input_image", "file": "input_file"}


def _usage(usage: Any, inputs: str, outputs: str, web_searches: int = 0) -> Usage | None:
    """Chat Completions and Responses differ only in the names of the two main counts."""
    tokens = counts(usage)
    read, written = tokens[inputs], tokens[outputs]
    if not (read or written):  # Servers that don't count send zeros.
        return None
    details = counts(usage.get(f"{inputs}_details"))
    reasoning = counts(usage.get(f"{outputs}_details"))["reasoning_tokens"]
    stored = details["cache_write_tokens"]
    # xAI and Gemini bill reasoning as output, but show it only in the total.
    unlisted = max(0, tokens["total_tokens"] - read - written)
    return Usage(
        input=read,
        output=written + unlisted,
        cache_read=details["cached_tokens"] or tokens["prompt_cache_hit_tokens"],
        cache_write=stored,
        reasoning=reasoning or unlisted,
        cache_write_1h=stored and counts(get(usage, f"{inputs}_details.cache_write_tokens_details"))["ttl_12h_tokens"],
        web_searches=web_searches,
    )


def _receipt(report: Any, items: tuple[Item, ...] = (), unpriced: tuple[str, ...] = ()) -> Receipt | None:
    """`report` is the `usage` of Chat Completions or Responses, to which some providers add what they charged."""
    report = report if isinstance(report, dict) else {}
    if not (items or unpriced or "cost" in report or "cost_in_usd_ticks" in report):
        return None
    dollars, credits = None, _amount(report.get("cost"))
    if (ticks := _amount(report.get("cost_in_usd_ticks"))) is not None:
        dollars = ticks / _TICKS_TO_A_DOLLAR
    elif credits is not None and isinstance(own_key := report.get("is_byok"), bool):
        # Only OpenRouter says this. On the user's own key it states its fee, and the model's maker bills the rest.
        upstream = _amount(get(report, "cost_details.upstream_inference_cost")) if own_key else 0.0
        dollars, credits = None if upstream is None else credits + upstream, None
    return Receipt(dollars, credits, items, unpriced=unpriced)


def _amount(value: object) -> float | None:
    return float(value) if isinstance(value, (int, float)) and 0 <= value < 1e15 else None


def _function(name: str, arguments: Body) -> Body:
    return {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}


class ChatReader(ReplyReader):
    notable = re.compile(rb'"(?:finish_reason"\s*:\s*"|usage"\s*:\s*\{|error")|\[DONE\]')
    _whole: list[Any] | None = None
    """The first message of a reply that came whole."""
    _items: Any = None
    """The reasoning items of a call that went through the Responses API."""

    def read(self, chunk: Body) -> None:
        self.error = self.error or chunk.get("error")
        self.model = self.model or name_in(chunk, "model")
        self.service_tier = self.service_tier or name_in(chunk, "service_tier")
        for choice in objects(chunk.get("choices")):
            self._read_choice(choice)
        if report := chunk.get("usage") or get(chunk, "x_groq.usage"):
            self._read_usage(report)
            self._items = chunk.get("reasoning_details")

    def _read_choice(self, choice: Body) -> None:
        message, index = choice.get("message") or choice.get("delta"), choice.get("index")
        if isinstance(message, dict):
            self._read_message(message, index)
        if "text" in choice:  # The older Completions API.
            self._add_text(choice, "text", index)
            self.output.append(None if message else choice["text"])
        if "delta" not in choice:
            self._whole = self._whole or [message]
        self._stop(reason := choice.get("finish_reason"))
        self.cut_off = self.cut_off or choice.get("native_finish_reason") in AT_THE_LIMIT
        if choice.get("error") or reason in _BROKE_OFF:
            self.error = self.error or choice.get("error") or {"message": f"The answer broke off ({reason})."}

    def _read_message(self, message: Body, index: Any) -> None:
        self.output.append(message | {"role": None})
        if isinstance(parts := message.get("content"), list):
            for part in parts:
                self._add_text(part, "text", index)
        else:
            self._add_text(message, "content", index)
        if not (message.get("tool_calls") or message.get("function_call")):
            return
        pieces = objects(message.get("tool_calls")) + objects([message.get("function_call")])
        self.call_pieces += pieces
        for piece in () if index else pieces:
            (name, arguments, _), number = tool_request(piece), piece.get("index")
            # Some servers number all of a stream's calls alike, so a name begins a new one.
            if str(number) not in self._places or (name and (piece.get("id") or "index" not in piece)):
                self._begin_call(piece, number)
            else:
                self._continue_call(number, arguments, name)

    def _read_usage(self, report: Any) -> None:
        if usage := _usage(report, "prompt_tokens", "completion_tokens"):
            has_audio = any(counts(report[side])["audio_tokens"] for side in report.keys() & _DETAILS)
            items = (Item(usage, media_tokens({"usage": report}, "openai", "chat")),) if has_audio else ()
            self.usage, self.receipt = usage, _receipt(report, items)
        elif self.usage is None:
            self.receipt = _receipt(report)

    def only_usage(self, event: Body) -> bool:
        return bool(event.get("usage")) and not event.get("choices")

    def reasoning_state(self) -> Any:
        messages = objects(self._whole or self.output)
        details = [each for message in messages for each in objects(message.get("reasoning_details"))]
        fields = {
            "reasoning_content": "".join(str(message.get("reasoning_content") or "") for message in messages),
            "reasoning_details": _joined_details(details) or objects(self._items),
        }
        signature = next((call["extra_content"] for call in self.call_pieces if call.get("extra_content")), None)
        fields = {name: value for name, value in fields.items() if value}
        return (fields, signature) if fields or signature else None


def _joined_details(pieces: list[Body]) -> list[Body]:
    """OpenRouter streams each block of reasoning in pieces, the last of which has its signature."""
    blocks: list[Body] = []
    for piece in pieces:
        last = blocks[-1] if blocks else {}
        key = _DETAIL_TEXTS.get(str(piece.get("type")))
        if key and all(last.get(name) == piece.get(name) for name in ("type", "index")) and not last.get("signature"):
            blocks[-1] = last | piece | {key: f"{last.get(key) or ''}{piece.get(key) or ''}"}
        else:
            blocks.append(piece)
    return blocks


class Chat(Format):
    title = "Chat Completions"
    wire = "chat"
    reader = ChatReader
    writer = Writer(
        turn=plain_turn,
        call=lambda id, name, arguments: {"id": id, "type": "function", "function": _function(name, arguments)},
        result=lambda id, name, text: {"role": "tool", "tool_call_id": id, "content": text},
        round=lambda calls, results: [{"role": "assistant", "content": None, "tool_calls": calls}, *results],
    )
    limits = ("max_tokens", "max_completion_tokens")
    choices = "n"
    optional = (
        *_SAMPLING,
        *("reasoning_effort", "verbosity", "parallel_tool_calls", "top_logprobs", "logprobs", "prediction", "user"),
        *BOOKKEEPING,
        "stream_options",
    )
    reasoning = ("reasoning_effort",)
    json_paths = ("response_format",)
    schema_paths = ("response_format.json_schema.schema",)
    strict_path = "response_format.json_schema.strict"
    plain_json: ClassVar[Mapping[str, Any]] = {"response_format": {"type": "json_object"}}

    def prompt(self, body: Body) -> Any:
        return body.get("messages")

    def instruct(self, body: Body, words: str) -> None:
        if "messages" in body:
            body["messages"] = with_system(words, body["messages"])

    def optional_in(self, body: Body) -> list[str]:
        known = (*self.optional, *self.limits, *_ESSENTIAL)
        others = [key for key, value in body.items() if key not in known and "." not in key and value is not None]
        return super().optional_in(body) + others

    def calls_in(self, turn: Body) -> list[Body]:
        return objects(turn.get("tool_calls"))

    def with_reasoning(self, turn: Body, state: Any) -> Body:
        fields, signature = state
        calls = self.calls_in(turn)
        if signature and calls and not calls[0].get("extra_content"):  # Of parallel calls, only the first is signed.
            turn = turn | {"tool_calls": [calls[0] | {"extra_content": signature}, *calls[1:]]}
        return turn | {name: value for name, value in fields.items() if not turn.get(name)}

    def with_stand_in(self, turn: Body, field: str) -> Body:
        if field == "thought_signature":
            return self.with_reasoning(turn, ({}, {"google": {field: UNSIGNED}}))
        return super().with_stand_in(turn, field)

    def ask_for_usage(self, body: Body) -> bool:
        if not body.get("stream") or get(body, "stream_options.include_usage"):
            return False
        put(body, "stream_options.include_usage", True)
        return True

    def has_hidden_input(self, body: Body) -> bool:
        for tool in tools_of(body):
            if tool.get("type") not in (None, "function", "custom"):
                return True
        return (
            body.get("web_search_options") is not None
            or any(map(body.get, ("data_sources", "plugins", "models")))
            or str(body.get("model")).endswith(":online")
        )


class Completions(Chat):
    """The older API, which takes a bare prompt and answers in the same shape."""

    title = "Completions"
    limits = ("max_tokens",)  # type: ignore[assignment]
    may_add_limit = False  # Its default is 16 tokens.

    def is_call(self, body: Body) -> bool:
        return isinstance(body.get("prompt"), (str, list))

    def prompt(self, body: Body) -> Any:
        return body.get("prompt")

    def has_hidden_input(self, body: Body) -> bool:
        # Each of these multiplies the output, beyond what `n` says.
        return isinstance(body["prompt"], list) or counts(body)["best_of"] > 1


def _read_bill(response: Body) -> tuple[Usage | None, Receipt | None]:
    output = objects(response.get("output"))
    done = [item.get("type") for item in output]
    # Opening a page and searching within it are free; a search is billed.
    actions = [get(item, "action.type") or "search" for item in output if item.get("type") == "web_search_call"]
    usage = _usage(response.get("usage"), "input_tokens", "output_tokens", actions.count("search"))
    images = _images_made(response)
    unpriced = ["generated images"] if "image_generation_call" in done and images is None else []
    if "code_interpreter_call" in done:
        unpriced.append("code interpreter sessions")
    items: tuple[Item, ...] = ()
    if usage and (images or "file_search_call" in done):
        items = (Item(usage, {"storage_searches": done.count("file_search_call")}), *([images] if images else []))
    return usage, _receipt(response.get("usage"), items, tuple(unpriced))


def _images_made(response: Any) -> Item | None:
    """The work of the image tool's own model, where the response counts it."""
    report = get(response, "tool_usage.image_gen")
    if (usage := _usage(report, "input_tokens", "output_tokens")) is None:
        return None
    tools = (tool for tool in objects(response.get("tools")) if tool.get("type") == "image_generation")
    model = name_in(next(tools, None), "model")
    return Item(usage, media_tokens({"usage": report}, "openai", "images"), model) if model else None


def _tool_types(body: Body) -> list[str]:
    return [str(tool.get("type")) for tool in objects(body.get("tools"))]


def _texts_in(items: Any) -> list[TextSlot]:
    parts = [part for item in objects(items) for part in objects(item.get("content"))]
    return [TextSlot(p, "text") for p in parts if p.get("type") == "output_text" and isinstance(p.get("text"), str)]


def _calls_in(items: Any) -> list[Body]:
    return [item for item in objects(items) if str(item.get("type")).endswith("_call")]


class ResponsesReader(ReplyReader):
    notable = re.compile(rb'"(?:response\.(?:completed|incomplete|failed)"|error"(?!: ?null))|\[DONE\]')
    _items: Sequence[Body] = ()

    def read(self, chunk: Body) -> None:
        kind = str(chunk.get("type"))
        self.error = self.error or chunk.get("error") or (chunk if kind == "error" else None)
        if kind == "response.failed":
            self.error = get(chunk, "response.error") or {"code": "server_error", "message": "The response failed."}
        if isinstance(chunk.get("delta"), str):
            self.output.append(chunk["delta"])
            if kind == "response.output_text.delta":
                self._add_text(chunk, "delta")
        elif kind.startswith("response."):
            self._read_event(chunk, kind)
        elif "output" in chunk or "usage" in chunk:  # A whole reply.
            self.output += objects(chunk.get("output"))
            self.slots += _texts_in(chunk.get("output"))
            self._end(chunk)

    def _read_event(self, event: Body, kind: str) -> None:
        """A stream gives the whole text again as each part, item and response ends."""
        response = event.get("response")
        self.model = name_in(response, "model") or self.model
        self.call_pieces += _calls_in([event.get("item")])
        self.repeats += _texts_in(get(response, "output") or [event.get("item"), {"content": [event.get("part")]}])
        if kind == "response.output_text.done" and isinstance(event.get("text"), str):
            self.repeats.append(TextSlot(event, "text"))
        if kind in _LAST_EVENTS and isinstance(response, dict):
            self._end(response)

    def _end(self, response: Body) -> None:
        self.model = name_in(response, "model") or self.model
        self.usage, self.receipt = _read_bill(response)
        self.id, self.service_tier = name_in(response, "id"), name_in(response, "service_tier")
        self.stop_reason = name_in(response, "incomplete_details.reason") or name_in(response, "status") or ""
        self.cut_off = self.stop_reason in AT_THE_LIMIT
        for call in (calls := _calls_in(response.get("output"))):
            self._begin_call(call)
        self.call_pieces = calls or self.call_pieces
        self._items, self.done = objects(response.get("output")), True

    def reasoning_states(self) -> list[tuple[Body, Any]]:
        """Reasoning belongs with the item after it, which the provider knows by its id."""
        states, waiting = [], []
        for item in self._items:
            if is_reasoning(item):
                waiting.append(item)
            elif waiting:
                states.append((item, waiting))
                waiting = []
        return states


class Responses(Format):
    title = "Responses"
    wire = "responses"
    reader = ResponsesReader
    writer = Writer(
        turn=plain_turn,
        call=lambda id, name, arguments: {"type": "function_call", "call_id": id, **_function(name, arguments)},
        result=lambda id, name, text: {"type": "function_call_output", "call_id": id, "output": text},
    )
    limits = ("max_output_tokens",)
    param_paths: ClassVar[Mapping[str, str]] = {"reasoning_effort": "reasoning.effort", "verbosity": "text.verbosity"}
    optional = (
        *("top_p", "temperature", "reasoning.effort", "reasoning.summary", "reasoning", "text.verbosity", "include"),
        *("parallel_tool_calls", "top_logprobs", "truncation", "user", "metadata", "service_tier", "stream_options"),
        *("prompt_cache_key", "prompt_cache_retention", "safety_identifier"),
    )
    reasoning = ("reasoning",)
    turns = "input"
    system = "instructions"
    text_part = "input_text"
    json_paths = ("text.format",)
    schema_paths = ("text.format.schema",)
    plain_json: ClassVar[Mapping[str, Any]] = {"text.format": {"type": "json_object"}}

    def is_call(self, body: Body) -> bool:
        return any(body.get(key) is not None for key in ("input", "prompt", "previous_response_id", "conversation"))

    def calls_in(self, turn: Body) -> list[Body]:
        return [turn] if turn.get("id") else []

    def restored(self, turn: Body, state: Any, turns: list[Body]) -> list[Body]:
        present = {each.get("id") for each in turns}
        return [*(item for item in state if item.get("id") not in present), turn]

    def cacheable(self, body: Body) -> bool:
        # A previous response never changes, so its id stands for it. A conversation and an unpinned stored prompt do
        # change, an MCP server may act, and a background call returns before it has an answer.
        if body.get("conversation") or body.get("background") or "mcp" in _tool_types(body):
            return False
        return not body.get("prompt") or bool(get(body, "prompt.version"))

    def has_hidden_input(self, body: Body) -> bool:
        return (
            any(map(body.get, KEPT_BY_PROVIDER))
            or any(kind.startswith(_HOSTED_TOOLS) for kind in _tool_types(body))
            or any(item.get("type") == "item_reference" for item in objects(body.get("input")))
        )


def as_responses_call(chat: Body, model: str) -> Body:
    """A setting with no counterpart goes as it is, so that the provider's refusal decides what becomes of it."""
    body = without(chat, "messages", "stream", "stream_options", *_MOVED, *_FLATTENED)
    body = {name: value for name, value in body.items() if value is not None and (name, value) != ("n", 1)}
    body |= {"model": model, "input": [item for message in objects(chat["messages"]) for item in _items(message)]}
    # The two APIs have opposite defaults for storing the call and for strict tools.
    body |= {"store": bool(chat.get("store")), "include": ["reasoning.encrypted_content"]}
    if tools := objects(chat.get("tools")):
        body["tools"] = [({"strict": False} if "function" in tool else {}) | _flat(tool) for tool in tools]
    for name, value in pick(chat, _MOVED).items():
        put(body, _MOVED[name], value)
    for name, value in pick(chat, _FLATTENED).items():
        put(body, _FLATTENED[name], _flat(value))
    return body


def _flat(value: Any) -> Any:
    """Chat Completions nests the details under the name of the type: {"type": "file", "file": {...}}."""
    if isinstance(value, dict) and isinstance(details := value.get(str(value.get("type"))), dict):
        return without(value, value["type"]) | details
    return value


def _items(message: Body) -> list[Body]:
    role, content = message.get("role"), message.get("content")
    if isinstance(content, list):
        content = text_of(content) if role == "assistant" else list(map(_part, objects(content)))
    if role == "tool":
        return [{"type": "function_call_output", "call_id": message.get("tool_call_id"), "output": content or ""}]
    items = [item for item in objects(message.get("reasoning_details")) if item.get("encrypted_content")]
    if content:
        items.append({"role": role, "content": content})
    for call in objects(message.get("tool_calls")):
        named = {key: get(call, f"function.{key}") for key in ("name", "arguments")}
        items.append({"type": "function_call", "call_id": call.get("id"), **named})
    return items


def _part(part: Body) -> Body:
    flat: Body = _flat(part) | {"type": _PART_TYPES.get(str(part.get("type")), part.get("type"))}
    if "url" in flat:
        flat["image_url"] = flat.pop("url")
    return flat


def as_chat_reply(response: Body, *, as_stream: bool) -> tuple[bytes, bool]:
    """A response as Chat Completions would have sent it, and whether that is a stream."""
    output = objects(response.get("output"))
    message = _chat_message(output)
    reason = get(response, "incomplete_details.reason") or ("tool_calls" if "tool_calls" in message else "stop")
    end = {"index": 0, "finish_reason": "length" if reason in AT_THE_LIMIT else reason}
    head = pick(response, ("id", "model", "service_tier", "error")) | {"created": int(response.get("created_at") or 0)}
    usage = {_USAGE_NAMES.get(name, name): count for name, count in (response.get("usage") or {}).items()}
    # The reasoning goes beside the message, where the agent won't copy it into its history.
    tail = {"usage": usage, "reasoning_details": list(filter(is_reasoning, output))}
    if not as_stream or "error" in head:
        whole = head | tail | {"object": "chat.completion", "choices": [end | {"message": message}]}
        return dump(whole), False
    for index, call in enumerate(message.get("tool_calls", ())):
        call["index"] = index
    head["object"] = "chat.completion.chunk"
    first = head | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]}
    last: Body = head | tail | {"choices": [end | {"delta": {}}]}
    return b"data: %s\n\ndata: %s\n\ndata: [DONE]\n\n" % (dump(first), dump(last)), True


def _chat_message(output: list[Body]) -> Body:
    parts = [part for item in output if item.get("type") == "message" for part in objects(item.get("content"))]
    refusal = "".join(part.get("refusal") or "" for part in parts)
    calls = [
        {"id": item.get("call_id"), "type": "function", "function": pick(item, ("name", "arguments"))}
        for item in output
        if item.get("type") == "function_call"
    ]
    message: Body = {"role": "assistant", "content": text_of(parts) or (None if calls or refusal else "")}
    return message | {"refusal": refusal or None} | ({"tool_calls": calls} if calls else {})
