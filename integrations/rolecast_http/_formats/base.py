"""What each wire format must say about its requests, replies and streams."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from rolecast.plugin import Answer, Receipt, Usage, Wire
from rolecast_http._json import Body, count, get, objects, put

LIMIT_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens")
"""In `Model.params` these all mean the limit on output tokens."""


class StreamReader(ABC):
    """Follows the events of one stream."""

    notable: ClassVar[re.Pattern[bytes]]
    """Matches every event that may hold the final usage, an error or the end. The rest need no parsing."""

    def __init__(self, body: Body) -> None:
        self.usage: Usage | None = None
        self.model: str | None = None
        self.service_tier: str | None = None
        self.receipt: Receipt | None = None
        self.chars = 0
        self.texts: list[str] = []
        self.ending = False
        """The answer is whole, though usage may still follow."""
        self.done = False
        """The last event has come."""

    @abstractmethod
    def read(self, event: Body) -> None: ...

    def only_usage(self, event: Body) -> bool:
        """Whether this is the event that `Format.ask_for_usage` brings about."""
        return False

    def add_text(self, text: object) -> None:
        if isinstance(text, str):
            self.texts.append(text)

    def answer(self) -> Answer:
        # Counts that come before the end are running totals, so they would understate the bill.
        usage, receipt = (self.usage, self.receipt) if self.ending or self.done else (None, None)
        return Answer(usage, None, self.model, self.chars, self.messages, self.service_tier, receipt)

    def messages(self) -> list[Body]:
        return [{"role": "assistant", "content": "".join(self.texts)}]


class Format(ABC):
    title: ClassVar[str]
    wire: ClassVar[Wire]
    reader: ClassVar[type[StreamReader]]
    kind: ClassVar[Literal["chat", "embedding"]] = "chat"
    limits: ClassVar[tuple[str, ...]] = ()
    """The spellings of the limit on output tokens, the usual one first."""
    may_add_limit: ClassVar[bool] = True
    """Whether a request with no limit may write as much as its model can, so that one with ample room is the same."""
    choices: ClassVar[str | None] = None
    """Where a request asks for several answers."""
    param_paths: ClassVar[Mapping[str, str]] = {}
    """Where the common names in `Model.params` go, if not at the top under that name."""
    optional: ClassVar[tuple[str, ...]] = ()
    """Settings that a call can do without if its new model refuses them, in the order in which they are given up."""
    reasoning: ClassVar[tuple[str, ...]] = ()
    """Settings that change which others a model accepts."""
    terms: ClassVar[Mapping[str, str]] = {"service_tier": "service_tier"}
    """Settings that may have rates of their own: genai-prices' name, and the request's."""

    @abstractmethod
    def is_call(self, body: Body) -> bool:
        """Whether a body posted to this format's path is a model call, and not some other service's request."""

    @abstractmethod
    def prompt(self, body: Body) -> Any: ...

    @abstractmethod
    def answer(self, reply: Any) -> Answer: ...

    def tool_names(self, body: Body) -> list[str]:
        """A tool of the provider's own may have only a type."""
        tools = (tool.get("function", tool) for tool in objects(body.get("tools")))
        return [name for tool in tools if (name := name_in(tool, "name") or name_in(tool, "type"))]

    def error(self, reply: Any) -> Any:
        """The error in a reply or event that came with status 200."""
        return reply.get("error") if isinstance(reply, dict) else None

    def ask(self, prompt: str, system: str | None) -> Body:
        """The body of a single question."""
        raise NotImplementedError

    def ask_for_json(self, schema: Body) -> Body:
        """What to add to a question for its answer to fit a JSON Schema."""
        raise NotImplementedError

    def text(self, reply: Any) -> str:
        raise NotImplementedError

    def ask_for_usage(self, body: Body) -> bool:
        """Make a stream report its usage. True if that changed the body."""
        return False

    def cacheable(self, body: Body) -> bool:
        return True

    def has_hidden_input(self, body: Body) -> bool:
        """Whether the provider adds billed input that the request doesn't show."""
        return False

    def limit_paths(self, body: Body) -> tuple[str, ...]:
        """Where this body has its limit on output tokens, or would take one."""
        return self.limits

    def choices_in(self, body: Body) -> int:
        choices = get(body, self.choices) if self.choices else None
        return choices if type(choices) is int and choices > 1 else 1

    def settings(self, body: Body) -> str:
        """What the request sets that changes how long its answer is."""
        paths = (*self.reasoning, self.choices) if self.choices else self.reasoning
        return repr([has_tools(body), *(get(body, path) for path in paths)])

    def set_params(self, body: Body, params: Mapping[str, Any]) -> frozenset[str]:
        """Write a model's own parameters over the call's, and return the paths that they took."""
        pinned: list[str] = []
        for name, value in params.items():
            path = self.param_paths.get(name, name)
            if name in LIMIT_NAMES:
                path = name if name in self.limits else self.limits[0]
                for spelling in self.limits:
                    put(body, spelling, None)
                pinned += self.limits
            if name == "stop" and isinstance(value, str):
                value = [value]
            pinned += self._merge(body, path, value)
        return frozenset(pinned)

    def _merge(self, body: Body, path: str, value: Any) -> list[str]:
        # An object with a `type` is one choice among several shapes, so the call's own keys may not belong in it.
        if isinstance(value, dict) and value and "type" not in value and not any("." in str(key) for key in value):
            return [leaf for key, inner in value.items() for leaf in self._merge(body, f"{path}.{key}", inner)]
        put(body, path, value)
        return [path]


def openai_usage(usage: Any, inputs: str, outputs: str, web_searches: int = 0) -> Usage | None:
    """Chat Completions and Responses differ only in the names of the two main counts."""
    read, written = count(usage, inputs), count(usage, outputs)
    if not (read or written):  # Servers that don't count send zeros.
        return None
    details = usage.get(f"{inputs}_details")
    reasoning = count(usage.get(f"{outputs}_details"), "reasoning_tokens")
    # xAI and Gemini bill reasoning as output, but show it only in the total.
    unlisted = max(0, count(usage, "total_tokens") - read - written)
    return Usage(
        input=read,
        output=written + unlisted,
        cache_read=count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens"),
        cache_write=count(details, "cache_write_tokens"),
        reasoning=reasoning or unlisted,
        web_searches=web_searches,
    )


def name_in(data: Any, path: str) -> str | None:
    value = get(data, path)
    return value if value and isinstance(value, str) else None


def has_tools(body: Body) -> bool:
    return bool(body.get("tools") or get(body, "toolConfig.tools"))


def with_system(system: Any, messages: Any) -> Any:
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    return [{"role": "system", "content": system}, *messages] if system and isinstance(messages, list) else messages
