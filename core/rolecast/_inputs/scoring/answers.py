"""Finds the final answer in an agent's output, and brings it and the expected one to forms that can be compared.

The search is done on an output's JSON form, so a stored output gives the same answer as a live one.
"""

from __future__ import annotations

import functools
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, TypeAlias

from rolecast._engine.domain.integration import doubtful
from rolecast._engine.domain.messages import (
    Message,
    as_reply,
    check_text,
    is_chat,
    is_message,
    read_messages,
    speaker_of,
)
from rolecast._util.errors import UsageError, did_you_mean
from rolecast._util.plain_data import ANSWER_KEYS, OPAQUE, as_whole_data, fields_of, from_json

_THOUGHTS = r"(?:\w+:)?(?:think|thinking|thought|thoughts|reasoning|reflection|scratchpad)"
_OPENS = rf"<{_THOUGHTS}>|\[THINK\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis"
_CLOSES = rf"</{_THOUGHTS}>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>"
# <think> and </think>, as each family of models spells them.
_THOUGHT_TAG = re.compile(rf"(?P<opens>{_OPENS})|{_CLOSES}", re.IGNORECASE)
_TAG_START = re.compile(r"[<\[◁]")
_WRAPPER = re.compile(r"<\|(?:(?:begin|end)_of_(?:solution|box)|return|end|im_end|eot_id)\|>")
_ALL_IN_TAGS = re.compile(r"<(answer|final_answer|output)>(.*)</\1>", re.DOTALL | re.IGNORECASE)

_TYPOGRAPHY = str.maketrans(
    "\u2018\u2019\u201c\u201d\u201e\u2212\u2013\u2011\u2044\u066b\u066c\u060c",
    '\'\'"""---/.,,',
    "\u200b\u200e\u200f\ufeff",
)
# NFKC alone would run these into the digits before them: ten squared would be 102.
_POWER = re.compile("(?<=\\d)[\u207b\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
_FRACTION_SIGN = re.compile("(?<=\\d)(?=[\u00bc-\u00be\u2150-\u215e])")
# Chinese text's comma, unless it groups a number's thousands.
_WIDE_COMMA = re.compile("\uff0c(?!\\d{3}(?!\\d))")
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_AROUND = "\"'`* «»「」『』"

_NOT_FOUND: Any = object()
INPUT_KEYS = frozenset({"input", "question", "query", "prompt", "task", "messages"})
_BLOCK_TYPES = ("text", "output_text", "thinking", "reasoning", "tool_use")
_STOP_WORD = re.compile(r"Text '(.+)' mentioned")  # AutoGen's TextMentionTermination.
_DATE_OR_TIME = re.compile(r"(?P<date>\d{4}-\d\d-\d\d)($|[Tt ])|\d\d:\d\d(?![-+.,\d])")
_JSON_START = re.compile(r"[{\[]")

Ending: TypeAlias = Literal["script", "user", "agent", "max_turns"]


def as_text(answer: Any) -> str:
    if isinstance(answer, str):
        if not _TAG_START.search(answer):
            return answer.strip()
        text = _WRAPPER.sub("", without_reasoning(answer)).strip()
        return whole[2].strip() if (whole := _ALL_IN_TAGS.fullmatch(text)) else text
    if isinstance(answer, float) and answer.is_integer():
        return str(int(answer))
    return "" if answer is None else json.dumps(answer, ensure_ascii=False, sort_keys=True)


def without_reasoning(text: str) -> str:
    """A chat template may supply the opening tag, and an answer that was cut off lacks the closing one."""
    kept: list[str] = []
    at, opened = 0, None
    for tag in _THOUGHT_TAG.finditer(text):
        if tag["opens"]:
            opened = tag.start() if opened is None else opened
        else:
            kept = [] if opened is None else [*kept, text[at:opened]]
            at, opened = tag.end(), None
    # In the middle of a line, a lone tag is being talked about.
    is_cut_off = opened is not None and not text[at:opened].rpartition("\n")[2].strip()
    return "".join(kept) + text[at : opened if is_cut_off else None]


def typed(answer: Any) -> str:
    """The text with one form of each letter, digit, quote and dash."""
    text = as_text(answer)
    if text.isascii():
        return text
    text = _WIDE_COMMA.sub(", ", _FRACTION_SIGN.sub(" ", _POWER.sub(r"^\g<0>", text)))
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHY)
    return _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)


def normal(answer: Any, *, case_sensitive: bool = False) -> str:
    """The text, less what doesn't change an answer: spacing, quotes or emphasis around it, and a closing full stop."""
    text = " ".join(typed(answer).split())
    text = text.strip(_AROUND).rstrip(".!。।").strip(_AROUND) or text
    if whole := _WHOLE_NUMBER.fullmatch(text):  # As spreadsheets and DataFrames write 4.
        return whole[1]
    return text if case_sensitive else text.casefold()


class Ambiguous(UsageError):
    """Nothing says which part of an output is its answer."""


def final_answer(output: object, key: str | None = None) -> Any:
    """Text, or JSON data where the answer is structured. None where the agent gave no answer.

    `key` names the field that holds it, in the output or in its structured answer; `a.b` reaches inside a field.
    """
    return answer_of(as_whole_data(output), key)


def answer_of(data: Any, key: str | None = None) -> Any:
    """`final_answer` for what is already JSON data."""
    if key is not None:
        return _under_key(data, key)
    answer = _find(data)
    if answer is _NOT_FOUND:
        raise ambiguous(data)
    if isinstance(answer, str) and OPAQUE.fullmatch(answer):
        raise Ambiguous(
            f"Can't find an answer in {answer}. Return text, a dict, a dataclass or a pydantic model from the agent, "
            "or write a function score(expected, output)."
        )
    return answer


def plain_answer(answer: Any) -> Any:
    """The one value in a structured answer, such as `{"reasoning": …, "answer": 4}`, or else all of it."""
    while isinstance(answer, dict) and (inner := _find(answer)) is not _NOT_FOUND:
        answer = inner
    return answer


def ambiguous(data: Any) -> Ambiguous:
    messages = data.get("messages") if isinstance(data, dict) else data
    try:
        read_messages(messages if isinstance(messages, list) else ())
    except UsageError as unknown:
        return Ambiguous(f"{unknown} Or name the answer with key=, or write a function score(expected, output).")
    keys = list(data)[:20]
    return Ambiguous(
        f"Can't tell which of {', '.join(map(repr, keys))} holds the answer. Name it with key=, as in "
        "rolecast.scorers.exact(key='…'), or write a function score(expected, output)."
    )


def json_in(text: str) -> Any:
    """The JSON object or array that a text gives as its answer, or None.

    It is the last of the likeliest kind: a later "[1]" is a citation, and a "{}" outside the code fence a remark.
    """
    text = without_reasoning(text)
    decoder, at = json.JSONDecoder(strict=False), 0  # Models leave line breaks in strings.
    best: tuple[tuple[bool, ...], Any] = ((), None)
    for _ in range(200):  # Each failed start costs a pass over the text.
        if not (start := _JSON_START.search(text, at)):
            break
        try:
            value, at = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            at = start.end()
            continue
        line_so_far = text[text.rfind("\n", 0, start.start()) + 1 : start.start()]
        is_fenced = text.count("```", 0, start.start()) % 2 == 1
        kind = (isinstance(value, dict), is_fenced or not line_so_far.strip(), bool(value))
        if kind >= best[0]:
            best = (kind, value)
    return best[1]


def _find(data: Any) -> Any:
    if isinstance(data, list):
        # A list of pairs is more likely a table, unless all of it is a chat.
        if data and is_message(data[-1]) and (isinstance(data[-1], dict) or is_chat(data)):
            return _said(*data) if len(data) == 1 and speaker_of(data[0]) == "assistant" else _last_reply(data)
        are_blocks = data and all(isinstance(item, dict) and item.get("type") in _BLOCK_TYPES for item in data)
        return _said({"content": data}) if are_blocks else data
    if not isinstance(data, dict):
        return data
    if not data:
        return None
    return _from_state(data) if (answer := _from_result(data)) is _NOT_FOUND else answer


def unwrapped(value: Any) -> Any:
    """The answer in a framework's result or in messages. Any other data stays as it is."""
    found = _from_result(value) if isinstance(value, dict) and "messages" not in value else _find(value)
    return value if found is _NOT_FOUND else found


def _from_result(data: dict[str, Any]) -> Any:
    """The answer in a framework's result or a provider's response."""
    match data:
        case {"final_output": output}:
            return unwrapped(output)
        case {"structured_response": answer} if answer is not None:
            return answer
        case {"parsed": answer, "raw": _}:  # LangChain's with_structured_output(include_raw=True)
            return answer
        case {"pydantic": answer, "raw": text}:  # CrewAI's, as a trace has it
            return answer or data.get("json_dict") or text
        case {"chat_message": message} if is_message(message):
            return _said(message)
        case {"stdout": str(text)}:
            return text.strip()
        case {"interrupts": _, "value": state}:  # LangGraph's GraphOutput
            return _find(state)
        case _ if is_message(data):
            return _said(data)
        case {"choices": [{"message": reply} | {"text": reply}, *_]} | {"candidates": [{"content": reply}, *_]} if (
            data.keys().isdisjoint(("answer", "question"))
        ):
            return data.get("parsed") or _find(reply)
        case {"object": "response", "output": list(items)}:
            return _said(*items)
        # Ollama, Bedrock's Converse, and an event of Google's ADK
        case {"message": dict(message)} | {"output": {"message": message}} | {"content": message} if (
            "answer" not in data and is_message(message)
        ):
            return _said(message)
    return _NOT_FOUND


def _from_state(data: dict[str, Any]) -> Any:
    names = {name.lower(): name for name in data}
    named = [[names[key] for key in group if key in names] for group in ANSWER_KEYS]
    for group in named:
        filled = [data[name] for name in group if data[name] not in (None, "", [], {})]
        if filled:
            return unwrapped(filled[0]) if all(value == filled[0] for value in filled) else _NOT_FOUND
    messages = data.get("messages")
    reply = _last_reply(messages, data.get("stop_reason")) if isinstance(messages, list) else None
    if reply not in (None, _NOT_FOUND) or any(named):
        return reply
    rest = [name for name in data if name.lower() not in INPUT_KEYS and not name.startswith("__")]
    if len(rest) > 1:
        rest = [name for name in rest if name not in ("stop_reason", "answer_start")]
    if len(rest) > 1:
        return _NOT_FOUND
    return unwrapped(data[rest[0]]) if rest else reply


def _last_reply(items: list[Any], stop_reason: Any = None) -> Any:
    """The last thing said since the user last spoke, less the word that ended a team's run."""
    stop_word = _STOP_WORD.search(stop_reason) if isinstance(stop_reason, str) else None
    for item in reversed(items):
        if isinstance(item, list) and len(item) == 2:  # Among messages, a pair may name any speaker.
            item = {"role": item[0], "content": item[1]}
        if isinstance(item, dict) and str(item.get("type")).endswith(("Event", "StopMessage")):
            continue
        try:
            message = read_messages([item], "assistant")[-1]
        except (UsageError, IndexError):  # `ambiguous` shows the item, unless the state has its answer elsewhere.
            return _NOT_FOUND
        if message.role in ("user", "system"):
            return None
        content = _content(item, message)
        if stop_word and isinstance(content, str) and stop_word[1] in content:
            content = content.replace(stop_word[1], "").strip()
            if not any(map(str.isalnum, content)):
                continue
        if content != "":
            return content
    return None


def _said(*items: Any) -> Any:
    """The answer in one reply of a model's. Where it only calls tools, the calls are the answer."""
    for item in items:
        check_text(item, Ambiguous)
    reply = as_reply(read_messages(items, "assistant", strict=False))
    if (content := _content(items[0] if items else {}, reply)) != "" or not reply.tool_calls:
        return content
    return [{"name": call.name, "arguments": from_json(call.arguments)} for call in reply.tool_calls]


def _content(item: Any, message: Message) -> Any:
    if (parsed := fields_of(item).get("parsed")) is not None:
        return parsed
    return message.text if isinstance(message.content, list | None) else message.content


def _under_key(data: Any, key: str) -> Any:
    holder, seen = data, list[str]()
    while isinstance(holder, (dict, list)):
        if (value := _at(holder, key)) is not _NOT_FOUND:
            return unwrapped(value)
        seen += list(holder) if isinstance(holder, dict) else []
        if (inner := _find(holder)) is holder:
            break
        holder = inner
    if isinstance(holder, str) and (value := _at(json_in(holder), key)) is not _NOT_FOUND:
        return value
    # A model that ignores the format has answered wrongly, whereas a misspelt key would fail every trial.
    is_reply = not isinstance(data, dict) or "messages" in data or unwrapped(data) is not data
    if is_reply and not isinstance(unwrapped(data), dict) and not did_you_mean(key, seen):
        return None
    raise Ambiguous(f"The output has no {key!r}.{did_you_mean(key, seen)} It has: {', '.join(seen[:20])}.")


def _at(data: Any, key: str) -> Any:
    if isinstance(data, dict) and key in data:
        return data[key]
    for step in key.split("."):
        if isinstance(data, dict) and step in data:
            data = data[step]
        elif isinstance(data, list) and re.fullmatch(r"-?\d+", step) and -len(data) <= int(step) < len(data):
            data = data[int(step)]
        else:
            return _NOT_FOUND
    return data


def reference(expected: object, key: str | None) -> Any:
    """The answer in a label, which may itself be an output: the baseline's."""
    data = as_whole_data(expected)
    with suppress(Ambiguous):
        if key is not None and (found := answer_of(data, key)) is not None:
            return found
    try:
        return answer_of(data)
    except Ambiguous:
        if not isinstance(data, dict):
            raise
        return data


def plain_pair(expected: object, output: object, key: str | None, *, whole: bool = False) -> tuple[list[Any], Any]:
    """The answers that count as right, and the one given. With `whole`, two dicts may be compared as they are."""
    label, data = as_whole_data(expected), as_whole_data(output)
    right = plain_answer(reference(label, key))
    # A trace has a model's structured answer as the text that it wrote.
    if isinstance(data, dict) and isinstance(right, str) and right.startswith("{") and isinstance(_find(data), dict):
        label = from_json(right)
        right = plain_answer(reference(label, key))
    if key is None and isinstance(label, dict) and len(label) == 1 and _has(data, name := next(iter(label))):
        key = name  # The label {"city": …} says which field it is about.
    # A dict that holds the question too is a state, whose working notes would never agree.
    if whole and isinstance(right, dict) and (right != label or not INPUT_KEYS & right.keys()):
        given = reference(data, None) if key is None else answer_of(data, key)
        return [right], json_in(given) if isinstance(given, str) else plain_answer(given)
    given = plain_answer(answer_of(data, key))
    for value in (given, right):
        if isinstance(value, dict):
            raise ambiguous(value)
    return right if isinstance(right, list) and right and not isinstance(given, list) else [right], given


def _has(data: Any, key: str) -> bool:
    try:
        return key not in INPUT_KEYS and answer_of(data, key) is not None
    except Ambiguous:
        return False


def same(right: Any, given: Any, *, case_sensitive: bool = False, any_zone: bool = False) -> bool:
    """With `any_zone`, one instant is the same in every time zone."""
    if isinstance(right, dict) and isinstance(given, dict):
        if right.keys() != given.keys():
            return False
        right, given = list(right.values()), [given[name] for name in right]
    if isinstance(right, list) and isinstance(given, list):
        alike = functools.partial(same, case_sensitive=case_sensitive, any_zone=any_zone)
        return len(right) == len(given) and all(map(alike, right, given))
    texts = [normal(value, case_sensitive=case_sensitive) for value in (right, given)]
    # 3.5 is "3.50", but between two texts, "007" is not "7".
    if any(type(value) in (int, float) for value in (right, given)) and all(map(_is_numeral, texts)):
        return Decimal(texts[0]) == Decimal(texts[1])
    if texts[0] != texts[1] and (one := _moment(texts[0])) and (other := _moment(texts[1])):
        return one == other and (any_zone or one.utcoffset() == other.utcoffset())
    return texts[0] == texts[1]


def _moment(text: str) -> datetime | None:
    """A date, a time of day or both, in any of ISO 8601's spellings: Python writes "10:00Z" as "10:00:00+00:00"."""
    if found := _DATE_OR_TIME.match(text):
        with suppress(ValueError):
            return datetime.fromisoformat(("" if found["date"] else "0002-01-01T") + text.upper())
    return None


def _is_numeral(text: str) -> bool:
    return text.removeprefix("-").replace(".", "", 1).isdecimal()


def share_of_fields(
    expected: object, output: object, key: str | None, fields: Sequence[str] | None, case_sensitive: bool
) -> float:
    data = as_whole_data(output) if key is None else answer_of(as_whole_data(output), key)
    wanted = wanted_fields(expected, key, fields)
    if not wanted:
        return float(same(reference(expected, key), reference(data, None), case_sensitive=case_sensitive))
    given = max(map(_leaves, _records(data)), key=lambda found: len(found.keys() & wanted.keys()), default={})
    right = [name in given and same(wanted[name], given[name], case_sensitive=case_sensitive) for name in wanted]
    return doubtful(sum(right) / len(right), None if given.keys() & wanted.keys() else "unread")


def wanted_fields(expected: object, key: str | None, fields: Sequence[str] | None) -> dict[str, Any]:
    """The expected values, by dotted name."""
    data = as_whole_data(expected)
    data = json_in(data) if isinstance(data, str) else data
    if key is not None and isinstance(inner := reference(data, key), (dict, str)):
        data = next(_records(inner), data)
    record = unwrapped(data)
    record = json_in(record) if isinstance(record, str) else record
    if isinstance(record, dict) and fields is None:
        own = [name for name in record if name not in INPUT_KEYS]
        if len(own) == 1 and any(own[0] in group for group in ANSWER_KEYS):  # A state, with the object as its answer.
            record = next(_records(record[own[0]]), record)
    found = _leaves(record) if isinstance(record, dict) else {}
    if fields is None:
        return found
    return {name: value for name, value in found.items() if any(f"{name}.".startswith(f"{one}.") for one in fields)}


def _records(data: Any) -> Iterator[dict[str, Any]]:
    """Each dict on the way from an output to its answer, JSON in a text included."""
    while True:
        if isinstance(data, str):
            data = json_in(data)
        if isinstance(data, dict):
            yield data
        try:
            inner = answer_of(data)
        except Ambiguous:
            return
        if inner is data:
            return
        data = inner


def _leaves(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in record.items():
        found |= _leaves(value, f"{prefix}{name}.") if isinstance(value, dict) and value else {prefix + name: value}
    return found


@dataclass(frozen=True)
class Transcript:
    """What was said in a conversation, and how it ended."""

    messages: list[dict[str, Any]]
    """What each side said, as `role` and `content`. Where the agent stopped to ask, `interrupt` has its question."""
    result: Any
    """What the agent returned last, as its framework returns it."""
    ended: Ending


def messages_of(output: Any) -> list[dict[str, Any]] | None:
    """Those of a transcript, also of one that was stored. None for any other output."""
    fields = vars(output) if isinstance(output, Transcript) else output
    return fields["messages"] if isinstance(fields, dict) and fields.keys() == {"messages", "result", "ended"} else None
