"""Reasoning state: the thinking blocks, reasoning items and signatures that a model hands out and wants back.

It is kept from an agent that didn't ask for it, given back to the model that made it, and taken out of a request
to a model that can't read it.
"""

from __future__ import annotations

import hashlib
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from rolecast._adapters import trial_local
from rolecast.plugin import in_trial
from rolecast_http._formats import SYSTEM_ROLES, Format, is_reasoning
from rolecast_http._json import Body, data_of, dump, events_in, get, objects, parse, pick, with_data, without
from rolecast_http._replies import ReplyBody

OTHER_PROVIDER, OTHER_PROMPT, ALL_TURNS = "another provider's model", "another model or prompt", "all earlier turns"
"""Whose state a request may go without, from the least to the most. Combo files hold these words."""

_HAS_STATE = re.compile(
    rb'"(?:reasoning(?:_content|_details|Content)|extra_content|thoughtSignature|\w*thinking|thought|encrypted_content)"'
    rb'|"rs_'
)
_SIGNATURE = re.compile(
    rb'"(?:\w*[sS]ignature|encrypted_content|redactedContent|data)": ?"([^"]+)"|"id": ?"(rs_[^"]+)"'
)
_SPELLING = re.compile(rb"\\u00..|[\W_]")  # SDKs write the same bytes again in another kind of base64.
_PARTS = ("content", "parts", "tool_calls", "reasoning_details", "thinking_blocks")
_SIGNED_FIELDS = ("thoughtSignature", "thought_signature", "extra_content")
_PAIRED_ITEMS = ("message", "function_call", "custom_tool_call")
_MOST_KEPT = 2048
_RANDOM_ID = 16  # Characters. A shorter id, such as "call_0", may come up in any conversation.

_EXTRAS = "additionalModelRequestFields"
# By format: where a request turns reasoning on or off, and the models that show none if it does neither.
# Sources: thinking_enabled_by_default in pydantic-ai's profiles, and the openai SDK's reference for reasoning.effort.
_ASKED_FOR = {
    "messages": (("thinking.type",), re.compile(r"(?!.*(claude-[a-z]+-[5-9]|mythos))")),
    "converse": (
        (f"{_EXTRAS}.thinking.type", f"{_EXTRAS}.reasoningConfig.type", f"{_EXTRAS}.reasoning_config.type"),
        re.compile(r".*(claude-(3|[a-z]+-4)|nova|llama|mistral|command)"),
    ),
    "responses": (
        ("reasoning.effort", "reasoning.summary"),
        re.compile(r"(.*[/:])?(gpt-[34]|chatgpt|gpt-.*-chat|gpt-5\.[124]\b(?!.*(codex|pro)))"),
    ),
}
_MAY_HOLD_REASONING = re.compile(rb'"(?:\w*thinking|reasoning|reasoningContent)"')
_INDEXES = ("index", "output_index", "contentBlockIndex")
_BLOCK_LISTS = ("content", "output", "response.output", "output.message.content")

_lock = threading.Lock()


class _Origin(NamedTuple):
    endpoint: str
    model: str
    prompt: bytes
    """A digest of the instructions and the tools."""


@dataclass
class _Memory:
    """What swapped calls have handed out: those of one trial, or of all production."""

    states: dict[bytes, Any] = field(default_factory=dict)
    """By the tool call that each came with."""
    origins: dict[bytes, _Origin] = field(default_factory=dict)
    """By signature."""
    has_swapped: bool = False


_in_production = _Memory()


def _remember(kept: dict[bytes, Any], key: bytes, value: Any) -> None:
    with _lock:
        kept[key] = value
        if len(kept) > _MOST_KEPT:
            del kept[next(iter(kept))]


def _signatures(content: bytes) -> list[bytes]:
    spellings = dict.fromkeys(map(b"".join, _SIGNATURE.findall(content)))
    return [hashlib.sha256(_SPELLING.sub(b"", each)).digest() for each in spellings]


class ReasoningState:
    """The reasoning state in one call and its reply. A trial's reaches no other trial."""

    def __init__(self, form: Format, endpoint: str, model: str, body: Body, *, swapped: bool) -> None:
        self._format, self._endpoint, self._model, self._body, self._swapped = form, endpoint, model, body, swapped
        self._memory: _Memory = trial_local(_Memory, lambda: _Memory() if in_trial() else _in_production)
        self._memory.has_swapped |= swapped

    @property
    def may_follow_swap(self) -> bool:
        """Whether a swapped call may have written part of the history. In production, even one of another process."""
        return self._memory.has_swapped or not in_trial()

    def keep(self, reply: ReplyBody) -> None:
        if not (self._swapped and _HAS_STATE.search(reply.content)):
            return
        origin, turns = self._origin, objects(self._body.get(self._format.turns))
        for signature in _signatures(reply.content):
            _remember(self._memory.origins, signature, origin)
        for call, state in reply.read().reasoning_states():
            _remember(self._memory.states, self._key(call, turns), state)

    def restore(self, body: Body) -> bool:
        """Give the model back its own. True if the body lacked some."""
        if not (self._swapped and self._memory.states):
            return False
        written, turns = objects(body.get(self._format.turns)), list[Body]()
        for place, turn in enumerate(written):
            calls = self._format.calls_in(turn)
            state = calls and self._memory.states.get(self._key(calls[0], written[:place]))
            turns += self._format.restored(turn, state, written) if state else [turn]
        return self._replace(body, written, turns)

    def drop(self, body: Body, whose: str) -> bool:
        """Take out that of `OTHER_PROVIDER`, `OTHER_PROMPT` or `ALL_TURNS`. True if the body had some."""
        origins = self._memory.origins
        if whose == OTHER_PROVIDER and not origins:
            return False

        def is_foreign(state: Any) -> bool:
            origin = next(filter(None, map(origins.get, _signatures(dump(state)))), None)
            if whose == OTHER_PROMPT:  # What calls as written hand out isn't kept, so theirs has no origin.
                return origin != (self._origin if self._swapped else None)
            # A model may well read its own state at a replica.
            is_remote = origin is not None and origin.endpoint != self._endpoint and origin.model != self._model
            return is_remote or whose == ALL_TURNS

        written = objects(body.get(self._format.turns))
        return self._replace(body, written, _without_state(written, is_foreign, keep_ids=whose != ALL_TURNS))

    def _replace(self, body: Body, written: list[Body], turns: list[Body]) -> bool:
        if changed := turns != written:
            body[self._format.turns] = turns
        return changed

    @cached_property
    def _origin(self) -> _Origin:
        body, form = self._body, self._format
        instructions = [turn for turn in objects(body.get(form.turns))[:1] if turn.get("role") in SYSTEM_ROLES]
        prompt = dump([instructions, pick(body, (form.system, "tools", "toolConfig.tools"))])
        return _Origin(self._endpoint, self._model, hashlib.sha256(prompt).digest())

    def _key(self, call: Body, before: list[Body]) -> bytes:
        id, context = str(call.get("id") or call.get("toolUseId") or ""), list[object]()
        if len(id) < _RANDOM_ID and in_trial():  # Agents often write the system prompt afresh for each call.
            context += [None if turn.get("role") in SYSTEM_ROLES else turn for turn in before]
        elif len(id) < _RANDOM_ID:  # It may be all that tells one user from another.
            context += [self._origin.prompt.hex(), *before]
        return hashlib.sha256(dump([self._endpoint, self._model, id, context])).digest()


def _without_state(written: list[Body], is_foreign: Callable[[Any], bool], *, keep_ids: bool) -> list[Body]:
    def unsigned(part: Any) -> Any:
        signed = pick(part, _SIGNED_FIELDS) if isinstance(part, dict) else None
        return without(part, *signed) if signed and is_foreign(signed) else part

    turns = []
    for turn in written:
        if is_reasoning(turn):
            # The Responses API pairs an item's id with the reasoning before it, and takes both or neither.
            if keep_ids := not is_foreign(turn):
                turns.append(turn)
            continue
        cleaned = turn if keep_ids or turn.get("type") not in _PAIRED_ITEMS else without(turn, "id")
        for key in _PARTS:
            if isinstance(parts := turn.get(key), list) and parts:
                kept = [unsigned(part) for part in parts if not (is_reasoning(part) and is_foreign(part))]
                cleaned = cleaned | {key: kept} if kept else without(cleaned, key)
        if cleaned is turn or cleaned.keys() != {"role"}:  # Or reasoning was all that the turn held.
            turns.append(cleaned)
    return turns


def expects_no_reasoning(form: Format, model: str, body: Body) -> bool:
    """Whether the replies to this call, as the agent wrote it, would hold no reasoning beside the answer."""
    if form.wire not in _ASKED_FOR:  # The others keep it out of the way, in fields of its own.
        return False
    paths, plain_models = _ASKED_FOR[form.wire]
    if asked := pick(body, paths).values():
        return all(each in ("disabled", "none") for each in asked)
    return plain_models.match(model) is not None


class ReasoningFilter:
    """Takes the reasoning out of one reply, so that the answer is where the agent looks for it."""

    def __init__(self) -> None:
        self._hidden: set[int] = set()
        """The places of the blocks that a stream has gone without."""

    def whole(self, content: bytes) -> bytes:
        """`content` itself if it holds none."""
        if not _MAY_HOLD_REASONING.search(content) or not isinstance(reply := parse(content), dict):
            return content
        return dump(reply) if _remove_blocks(reply) else content

    def events(self, content: bytes) -> bytes:
        """The next whole events of a stream."""
        if not (self._hidden or _MAY_HOLD_REASONING.search(content)):
            return content
        return b"".join(map(self._event, events_in(content)))

    def _event(self, event: bytes) -> bytes:
        if not isinstance(data := parse(data_of(event)), dict):
            return event
        # Converse wraps each event in its kind.
        inner = next(iter(objects(list(data.values()))), data) if len(data) == 1 else data
        changed = _remove_blocks(inner)
        for key, index in pick(inner, _INDEXES).items():
            if any(map(is_reasoning, pick(inner, ("content_block", "item", "delta")).values())):
                self._hidden.add(index)
            if index in self._hidden:
                return b""
            inner[key] -= sum(place < index for place in self._hidden)
            changed = changed or inner[key] != index
        return with_data(event, data) if changed else event


def _remove_blocks(reply: Body) -> bool:
    for path in _BLOCK_LISTS:
        if any(map(is_reasoning, objects(blocks := get(reply, path)))):
            blocks[:] = [block for block in blocks if not is_reasoning(block)]
            return True
    return False
