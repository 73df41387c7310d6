"""Adds a model's instructions and examples to a request, after the part of the prompt that calls share."""

from __future__ import annotations

import json
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rolecast import Model, UsageError
from rolecast_http._formats import SYSTEM_ROLES, Format
from rolecast_http._json import Body, get
from rolecast_http._requests import prompt_of

if TYPE_CHECKING:
    from rolecast._adapters import Example, Lesson


class _Writer(NamedTuple):
    """How one format writes a turn of text, and a round of tool calls that were made at once."""

    turn: Callable[[str, str], Body]
    """From its role and text."""
    call: Callable[[str, str, Body], Body]
    """From its id, the tool's name and the arguments."""
    result: Callable[[str, str, str], Body]
    """From the call's id, the tool's name and the result's text."""
    round: Callable[[list[Body], list[Body]], list[Body]] = operator.add
    """The turns that hold the calls and the results."""


def _plain_turn(role: str, content: object) -> Body:
    return {"role": role, "content": content}


def _function(name: str, arguments: Body) -> Body:
    return {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}


_STEP_OF_ROLE = {"user": "user_input", "assistant": "model_output"}
_WRITERS = {
    ("chat", "messages"): _Writer(
        turn=_plain_turn,
        call=lambda id, name, arguments: {"id": id, "type": "function", "function": _function(name, arguments)},
        result=lambda id, name, text: {"role": "tool", "tool_call_id": id, "content": text},
        round=lambda calls, results: [{"role": "assistant", "content": None, "tool_calls": calls}, *results],
    ),
    ("responses", "input"): _Writer(
        turn=_plain_turn,
        call=lambda id, name, arguments: {"type": "function_call", "call_id": id, **_function(name, arguments)},
        result=lambda id, name, text: {"type": "function_call_output", "call_id": id, "output": text},
    ),
    ("messages", "messages"): _Writer(
        turn=_plain_turn,
        call=lambda id, name, arguments: {"type": "tool_use", "id": id, "name": name, "input": arguments},
        result=lambda id, name, text: {"type": "tool_result", "tool_use_id": id, "content": text},
        round=lambda calls, results: [_plain_turn("assistant", calls), _plain_turn("user", results)],
    ),
    ("converse", "messages"): _Writer(
        turn=lambda role, text: _plain_turn(role, [{"text": text}]),
        call=lambda id, name, arguments: {"toolUse": {"toolUseId": id, "name": name, "input": arguments}},
        result=lambda id, name, text: {"toolResult": {"toolUseId": id, "content": [{"text": text}]}},
        round=lambda calls, results: [_plain_turn("assistant", calls), _plain_turn("user", results)],
    ),
    ("gemini", "contents"): _Writer(
        turn=lambda role, text: {"role": "user" if role == "user" else "model", "parts": [{"text": text}]},
        call=lambda id, name, arguments: {"functionCall": {"name": name, "args": arguments}},
        result=lambda id, name, text: {"functionResponse": {"name": name, "response": {"output": text}}},
        round=lambda calls, results: [{"role": "model", "parts": calls}, {"role": "user", "parts": results}],
    ),
    ("gemini", "input"): _Writer(
        turn=lambda role, text: {"type": _STEP_OF_ROLE[role], "content": [{"type": "text", "text": text}]},
        call=lambda id, name, arguments: {"type": "function_call", "id": id, "name": name, "arguments": arguments},
        result=lambda id, name, text: {"type": "function_result", "call_id": id, "name": name, "result": text},
    ),
}
"""By a format's wire, and where it has its turns."""
_CONTENT = ("text", "image", "audio", "video", "document")
_CONTINUES = ("previous_response_id", "previous_interaction_id")
"""The provider holds the history of such a call, with the examples that it began with."""


def teach(body: Body, form: Format, model: Model, lesson: Lesson | None) -> None:
    """Changes only the top level of `body`, as all below it is shared with the agent's own request."""
    writer, turns = _WRITERS.get((form.wire, form.turns)), body.get(form.turns)
    if writer is None or turns is None:
        raise UsageError(
            f"This {form.title} call has no list of turns, so {model.label} can't add its examples or instructions. "
            "Send the prompt as messages, or use the model without them."
        )
    if model.examples and body.get("conversation"):
        raise UsageError(
            f"The provider would keep the examples of {model.label} in this call's stored conversation. "
            "Send the history in the call, or use the model without examples."
        )
    turns = [writer.turn("user", turns)] if isinstance(turns, str) else _as_list(turns)
    start = next((at for at, turn in enumerate(turns) if get(turn, "role") not in SYSTEM_ROLES), len(turns))
    if model.examples and lesson and not any(map(body.get, _CONTINUES)):
        place = _question_at(turns, form, start) if lesson.at_question else start
        turns[place:place] = _as_turns(lesson.examples, writer)
    body[form.turns] = turns
    if model.instructions and start:
        turns[start - 1] = _extended(turns[start - 1], model.instructions, form)
    elif model.instructions:
        if "system_instruction" in body:  # Gemini takes either spelling, but not both.
            body[form.system] = body.pop("system_instruction")
        in_parts = isinstance(body.get(form.system), list | dict)  # Providers join those with nothing between.
        form.instruct(body, f"\n\n{model.instructions}" if in_parts else model.instructions)


def _as_list(turns: Any) -> list[Any]:
    """Gemini takes a lone turn, one with no role, or only the content of one, unless there are others."""
    listed = turns if isinstance(turns, list) else [turns]
    if listed and all(get(part, "type") in _CONTENT for part in listed):
        return [{"type": "user_input", "content": listed}]
    return [{"role": "user"} | turn if get(turn, "parts") else turn for turn in listed]


def _question_at(turns: list[Any], form: Format, start: int) -> int:
    """Where the user's last words begin. Some formats send a tool's result as the user's turn too."""
    place = start
    for at in reversed(range(start, len(turns))):
        if {message.role for message in prompt_of(form, {form.turns: [turns[at]]}).messages} == {"user"}:
            place = at
        elif place != start:
            break
    return place


def _as_turns(examples: Sequence[Example], writer: _Writer) -> list[Body]:
    turns: list[Body] = []
    for example in examples:
        turns.append(writer.turn("user", example["asked"]))
        for steps in example["tools"]:
            # Nine letters and digits are all that Mistral takes, and every other provider takes them too.
            by_id = {f"ex{len(turns):04d}{at:03d}": step for at, step in enumerate(steps)}
            calls = [writer.call(id, step["name"], step["arguments"]) for id, step in by_id.items()]
            results = [writer.result(id, step["name"], step["result"]) for id, step in by_id.items()]
            turns += writer.round(calls, results)
        turns.append(writer.turn("assistant", example["reply"]))
    return turns


def _extended(message: Body, words: str, form: Format) -> Body:
    """Many chat templates take only one system message."""
    content = message.get("content") or ""
    if isinstance(content, list):
        return message | {"content": [*content, {"type": form.text_part, "text": f"\n\n{words}"}]}
    return message | {"content": f"{content}\n\n{words}"}
