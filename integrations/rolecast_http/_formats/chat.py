"""OpenAI's Chat Completions, which most other providers also speak."""

from __future__ import annotations

import re
from typing import Any

from rolecast.plugin import Answer, Usage
from rolecast_http._formats.base import Format, StreamReader, name_in, openai_usage, with_system
from rolecast_http._formats.receipts import chat_receipt
from rolecast_http._json import Body, count, get, objects, put, text_size

BOOKKEEPING = ("store", "metadata", "prompt_cache_key", "prompt_cache_retention", "safety_identifier", "service_tier")
_BROKE_OFF = ("error", "network_error", "insufficient_system_resource")
"""Finish reasons of an answer that the provider failed to complete: OpenRouter's, Z.ai's and DeepSeek's."""
_SAMPLING = ("top_p", "top_k", "temperature", "frequency_penalty", "presence_penalty", "logit_bias", "seed", "stop")


def _usage(data: Body) -> Usage | None:
    return openai_usage(data.get("usage") or get(data, "x_groq.usage"), "prompt_tokens", "completion_tokens")


def _chars(choice: Body, key: str) -> int:
    message = choice.get(key)
    if not isinstance(message, dict):
        return text_size(choice.get("text"))
    return text_size(message) - text_size(message.get("role"))


class ChatReader(StreamReader):
    notable = re.compile(rb'"(?:finish_reason"\s*:\s*"|usage"\s*:\s*\{|error")|\[DONE\]')

    def __init__(self, body: Body) -> None:
        super().__init__(body)
        self._unfinished = count(body, "n") or 1

    def read(self, event: Body) -> None:
        for choice in objects(event.get("choices")):
            self.chars += _chars(choice, "delta")
            self.add_text(get(choice, "delta.content") or choice.get("text"))
            if choice.get("finish_reason"):
                self._unfinished -= 1
        self.ending = self._unfinished <= 0
        if usage := _usage(event):
            self.usage, self.receipt = usage, chat_receipt(event.get("usage"), usage)
        self.model = self.model or name_in(event, "model")
        self.service_tier = self.service_tier or name_in(event, "service_tier")

    def only_usage(self, event: Body) -> bool:
        return bool(event.get("usage")) and not event.get("choices")


class Chat(Format):
    title = "Chat Completions"
    wire = "chat"
    reader = ChatReader
    limits = ("max_tokens", "max_completion_tokens")
    choices = "n"
    optional = (
        *_SAMPLING,
        *("reasoning_effort", "verbosity", "parallel_tool_calls", "top_logprobs", "logprobs", "prediction", "user"),
        *BOOKKEEPING,
        "stream_options",
    )
    reasoning = ("reasoning_effort",)

    def is_call(self, body: Body) -> bool:
        return isinstance(body.get("messages"), list)

    def prompt(self, body: Body) -> Any:
        return body.get("messages")

    def answer(self, reply: Any) -> Answer:
        choices = objects(reply.get("choices"))
        usage = _usage(reply)
        return Answer(
            usage,
            model=name_in(reply, "model"),
            output_chars=0 if usage else sum(_chars(choice, "message") for choice in choices),
            messages=lambda: [choice.get("message") or choice.get("text") for choice in choices],
            service_tier=name_in(reply, "service_tier"),
            receipt=chat_receipt(reply.get("usage"), usage),
        )

    def error(self, reply: Any) -> Any:
        if found := super().error(reply):
            return found
        for choice in objects(get(reply, "choices")):
            if choice.get("error") or choice.get("finish_reason") in _BROKE_OFF:
                return choice.get("error") or {"message": f"The answer broke off ({choice['finish_reason']})."}
        return None

    def ask(self, prompt: str, system: str | None) -> Body:
        return {"messages": with_system(system, prompt)}

    def ask_for_json(self, schema: Body) -> Body:
        return {
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": "reply", "strict": True, "schema": schema},
            }
        }

    def text(self, reply: Any) -> str:
        content = next((get(choice, "message.content") for choice in objects(reply.get("choices"))), None)
        return content if isinstance(content, str) else "".join(name_in(p, "text") or "" for p in objects(content))

    def ask_for_usage(self, body: Body) -> bool:
        if not body.get("stream") or get(body, "stream_options.include_usage"):
            return False
        put(body, "stream_options.include_usage", True)
        return True

    def has_hidden_input(self, body: Body) -> bool:
        return (
            body.get("web_search_options") is not None
            or any(body.get(key) for key in ("data_sources", "plugins", "models"))
            or str(body.get("model")).endswith(":online")
            or any(tool.get("type") not in (None, "function", "custom") for tool in objects(body.get("tools")))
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
        return isinstance(body["prompt"], list) or count(body, "best_of") > 1
