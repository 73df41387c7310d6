"""What each wire format must say about its requests, replies and bills."""

from __future__ import annotations

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

from rolecast._adapters import Receipt, ToolRequest, Usage, Wire
from rolecast._adapters import is_reasoning as is_reasoning
from rolecast._adapters import tool_request as tool_request
from rolecast_http._json import Body, get, objects, parse, pick, put

LIMIT_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens")
"""In `Model.params` these all mean the limit on output tokens."""
AT_THE_LIMIT = ("length", "max_tokens", "max_output_tokens", "MAX_TOKENS")
"""Stop reasons of an answer that met that limit. A gateway may pass on another format's."""
SYSTEM_ROLES = ("system", "developer")

_MEDIA = ("audio", "image", "video")


class TextSlot(NamedTuple):
    """Where a reply holds a piece of its text, so that the text can be read or mended."""

    holder: Body
    key: str
    choice: Any = 0


class Writer(NamedTuple):
    """How a format writes a turn of text, and a round of tool calls that were made at once."""

    turn: Callable[[str, str], Body]
    """From its role, `user` or `assistant`, and its text."""
    call: Callable[[str, str, Body], Body]
    """From its id, the tool's name and the arguments."""
    result: Callable[[str, str, str], Body]
    """From the call's id, the tool's name and the result's text."""
    round: Callable[[list[Body], list[Body]], list[Body]] = operator.add
    """The turns that hold the calls and the results."""


class ReplyReader(ABC):
    """Collects the text, tool calls, usage and stop reason of one reply, from the whole of it or event by event."""

    notable: ClassVar[re.Pattern[bytes]]
    """Matches every event that may hold the final usage, an error or the end. A relay need parse no other."""

    def __init__(self, choices: int = 1) -> None:
        self.usage: Usage | None = None
        self.receipt: Receipt | None = None
        self.model: str | None = None
        self.id: str | None = None
        """By which a later call can continue it."""
        self.service_tier: str | None = None
        self.slots: list[TextSlot] = []
        self.repeats: list[TextSlot] = []
        """Where a stream gives a text again, whole."""
        self.calls: list[ToolRequest] = []
        """The first choice's."""
        self.call_pieces: list[Body] = []
        """Every choice's tool calls, as the provider wrote them."""
        self.output: list[Any] = []
        """JSON data with all that the model wrote, to estimate a usage that is missing."""
        self.error: Any = None
        """One that came with status 200."""
        self.stop_reason = ""
        """That of the first answer to end."""
        self.cut_off = False
        """It ended at the limit on output tokens."""
        self.unfinished = choices
        """How many answers have yet to end. Usage may follow the last."""
        self.done = False
        """The last event has come."""
        self._places: dict[str, int] = {}

    @abstractmethod
    def read(self, chunk: Body) -> None:
        """Take in a whole reply, or the next event of a stream."""

    def only_usage(self, event: Body) -> bool:
        """Whether this is the event that `Format.ask_for_usage` brings about."""
        return False

    def reasoning_state(self) -> Any:
        """What the model wants back with its tool calls, for `Format.with_reasoning`."""
        return None

    def reasoning_states(self) -> list[tuple[Body, Any]]:
        """Each state, after the one of `Format.calls_in` that it goes back with."""
        state = self.call_pieces and self.reasoning_state()
        return [(self.call_pieces[0], state)] if state else []

    def text(self, *, all_choices: bool = False) -> str:
        return "".join([holder[key] for holder, key, choice in self.slots if all_choices or not choice])

    def _add_text(self, holder: Any, key: str = "text", choice: Any = 0) -> None:
        if isinstance(holder, dict) and isinstance(holder.get(key), str):
            self.slots.append(TextSlot(holder, key, choice))

    def _begin_call(self, call: Body, index: object = None) -> None:
        self._places[str(index)] = len(self.calls)
        self.calls.append(tool_request(call))

    def _continue_call(self, index: object, arguments: Any, name: str = "") -> None:
        if (place := self._places.get(str(index))) is not None:
            begun = self.calls[place]
            self.calls[place] = ToolRequest(begun.name or name, f"{begun.arguments or ''}{arguments or ''}", begun.id)

    def _stop(self, reason: Any) -> None:
        """One of the answers has ended, if there is a reason."""
        if reason:
            self.unfinished -= 1
            self.stop_reason = self.stop_reason or str(reason)
            self.cut_off = self.cut_off or reason in AT_THE_LIMIT


class Format(ABC):
    """One API's way to write a model call. Paths are dotted, and lead into a request's body."""

    title: ClassVar[str]
    wire: ClassVar[Wire]
    reader: ClassVar[type[ReplyReader]]
    writer: ClassVar[Writer]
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
    turns: ClassVar[str] = "messages"
    """Where the conversation is."""
    system: ClassVar[str] = "system"
    """Where the instructions are, in a format that has them apart."""
    json_paths: ClassVar[tuple[str, ...]] = ()
    """All that asks for an answer in JSON."""
    schema_paths: ClassVar[tuple[str, ...]] = ()
    strict_path: ClassVar[str | None] = None
    """What makes a schema strict, where a provider may demand that."""
    plain_json: ClassVar[Mapping[str, Any]] = {}
    """What to set, to ask for JSON with no schema. Empty if the format can't."""
    any_tool: ClassVar[Any] = "required"
    """The `tool_choice` that demands a call of some tool."""
    key_header: ClassVar[bytes | None] = None
    """Where the key goes, if not as OpenAI takes it."""
    signed_for: ClassVar[str | None] = None
    """The one provider that has the format, if the agent's own client signs its calls and no key is sent."""
    text_part: ClassVar[str] = "text"
    """The type of a message's part that holds text."""
    model_in_path: ClassVar[bool] = False
    portable_query: ClassVar[tuple[str, ...]] = ()
    """The names in a URL's query that go along to another endpoint."""
    may_list_chunks: ClassVar[bool] = False
    """A stream may come as one JSON list."""

    def is_call(self, body: Body) -> bool:
        """Whether a body posted to this format's path is a model call, and not some other service's request."""
        return isinstance(body.get(self.turns), list)

    def is_unpriced(self, body: Body) -> bool:
        """Whether a body that is no call starts paid work all the same, whose bill its reply won't show."""
        return False

    def prompt(self, body: Body) -> Any:
        return with_system(body.get(self.system), body.get(self.turns))

    def json_mode(self, body: Body) -> str | None:
        """Either "json_schema" or "json_object", or None if the request asks for no JSON."""
        kinds = (get(asked, "type") for asked in pick(body, self.json_paths).values())
        return next((kind for kind in kinds if kind in ("json_schema", "json_object")), None)

    def json_schema(self, body: Body) -> Any:
        schema = next(filter(None, pick(body, self.schema_paths).values()), None)
        return parse(schema.encode(errors="replace")) if isinstance(schema, str) else schema  # Converse has it as text.

    def instruct(self, body: Body, words: str) -> None:
        """Add to the instructions."""
        body[self.system] = joined(body.get(self.system), words)

    def optional_in(self, body: Body) -> list[str]:
        """The settings that this call has, and can do without."""
        return list(pick(body, self.optional))

    def calls_in(self, turn: Body) -> list[Body]:
        """A turn's tool calls, in a format whose models want their reasoning state back with them."""
        return []

    def with_reasoning(self, turn: Body, state: Any) -> Body:
        """The turn with what `ReplyReader.reasoning_state` gave, unless it has its own."""
        return turn

    def restored(self, turn: Body, state: Any, turns: list[Body]) -> list[Body]:
        """What takes the place of one of these `turns`, once it has its state back."""
        return [self.with_reasoning(turn, state)]

    def with_stand_in(self, turn: Body, field: str) -> Body:
        """The turn with a placeholder for reasoning state that nobody has."""
        return turn | {field: turn.get(field) or " "} if turn.get("role") == "assistant" else turn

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
        choices = body.get(self.choices or "")
        return choices if type(choices) is int and choices > 1 else 1

    def settings(self, body: Body) -> str:
        """What the request sets that changes how long its answer is."""
        paths = (*self.reasoning, self.choices) if self.choices else self.reasoning
        return repr([bool(tools_of(body)), *map(pick(body, paths).get, paths)])

    def terms_in(self, body: Body) -> dict[str, str | None]:
        asked = pick(body, self.terms.values())
        return {name: name_in(body, path) for name, path in self.terms.items() if path in asked} if asked else {}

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


def name_in(data: Any, path: str) -> str | None:
    value = get(data, path)
    return value if value and isinstance(value, str) else None


def tools_of(body: Body) -> list[Body]:
    if "tools" not in body and "toolConfig" not in body:
        return []
    tools = body.get("tools") or get(body, "toolConfig.tools")
    return objects(tools) or objects([tools])  # Gemini takes a lone entry too.


def text_of(content: Any, between: str = "") -> str:
    """A message's content, which is text or a list of parts."""
    if isinstance(content, str):
        return content
    return between.join([str(part.get("text") or "") for part in objects(content)])


def joined(*contents: Any) -> Any:
    """The contents of several messages as that of one."""
    given = [content for content in contents if content]
    if all(isinstance(content, str) for content in given):
        return "\n\n".join(given)
    return [part for each in given for part in (each if isinstance(each, list) else [{"type": "text", "text": each}])]


def plain_turn(role: str, content: object) -> Body:
    return {"role": role, "content": content}


def with_system(system: Any, messages: Any) -> Any:
    if isinstance(messages, str):
        messages = [plain_turn("user", messages)]
    return [plain_turn("system", system), *messages] if system and isinstance(messages, list) else messages


def media_tokens(reply: Body, price_id: str, flavor: str) -> dict[str, int]:
    """Audio, image and video tokens, as genai-prices' extractor for this kind of reply reads and names them."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, usage = get_snapshot().find_provider(None, price_id, None).extract_usage(reply, api_flavor=flavor)
    except (ValueError, AttributeError):  # A reply of another shape.
        return {}
    return {unit: int(n) for unit, n in vars(usage).items() if n and any(medium in unit for medium in _MEDIA)}
