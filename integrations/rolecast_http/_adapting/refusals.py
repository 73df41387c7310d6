"""Reads from a provider's refusal what might be sent instead, so that no table of model names is needed.

A guess costs nothing, as refusals are free, and it is kept only if the call then goes through.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from pydantic.alias_generators import to_snake

from rolecast.plugin import Adaptation, ErrorResponse
from rolecast_http._adapting import structured
from rolecast_http._adapting.changes import output_limit
from rolecast_http._formats.base import Format
from rolecast_http._formats.gemini import THINKING_BUDGET, THINKING_BUDGETS
from rolecast_http._json import Body, get, objects, pick

LONG_PROMPT = "the prompt is too long for more"
"""The `when` of an adaptation that holds for one request only."""


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE | re.DOTALL)


class _Remedy(NamedTuple):
    complaint: re.Pattern[str]
    changes: tuple[str, ...]
    """From the closest equivalent to the furthest. Each is tried if the one before is refused too."""
    setting: str = ""


# The scripted provider's rules have such refusals in the providers' own words, each with its source.
_REMEDIES = (
    _Remedy(_any_of(r"(missing|required|lacks).*thought.?signature"), ("stand_in_reasoning",), "thought_signature"),
    _Remedy(
        _any_of(r"missing\W+reasoning_content", r"reasoning_content.*(passed back|is missing|required)"),
        ("stand_in_reasoning",),
        "reasoning_content",
    ),
    _Remedy(_any_of(r"without its required '?reasoning"), ("drop_from_messages",), "id"),
    _Remedy(_any_of(r"max_tokens.*greater than.*budget"), ("fit_thinking_budget",)),
    _Remedy(_any_of(r"(contain|include) the word\W+json"), ("describe_json",)),
    _Remedy(_any_of(r"strict\W+(field required|input should be true|must be true|is required)"), ("strict_schema",)),
    _Remedy(_any_of(r"response_format.*: For '\w+' type"), ("strict_schema",)),
    _Remedy(
        _any_of(
            r"response.?(format|schema|json.?schema|mime.?type)|json.?(schema|object|mode)|structured.output",
            r"(text|output_config)\.format|output.format",
        ),
        ("json_object", "json_in_words"),
    ),
    _Remedy(_any_of(r"tool.choice|forced tool"), ("only_chosen_tool", "tool_in_words")),
    _Remedy(_any_of(r"tool.?(call|use)s?(\W+\d+)?\W*_?ids?\b.*(must|should|length|long|invalid)"), ("short_call_ids",)),
    _Remedy(_any_of(r"\bdeveloper\b"), ("developer_as_system",)),
    _Remedy(
        _any_of(r"system (message|prompt|role).*(beginning|first|start)|(one|multiple) system|role\W+system\W+after"),
        ("one_system_message",),
    ),
    _Remedy(
        _any_of(r"(system|developer) (role|message|prompt|instruction)s?\b.*\bnot\b", r"(not |un)support\w*\W+system"),
        ("system_as_user",),
    ),
    _Remedy(
        _any_of(r"alternat|(successive|consecutive) .*messages|unexpected role|first .*message.*\buser\b"),
        ("alternate_roles", "one_system_message", "system_as_user"),
    ),
    _Remedy(
        _any_of(r"prefill|last (role|message).*\buser\b|end with a user|no user query|contents is not specified"),
        ("end_with_user",),
    ),
    _Remedy(_any_of(r"at least one (user |non-system )?message"), ("end_with_user",)),
    _Remedy(_any_of(r"content.*(must be|should be|expected) a (valid )?string"), ("text_content",)),
    _Remedy(
        _any_of(r"non-?empty|empty (text|content|message)|(not|n't) be empty|either content or tool_calls"),
        ("fill_empty_messages",),
    ),
)
_REFUSAL = _any_of(
    r"unsupported|(not|n't) (be )?(currently |yet )?(support|allow|permit|enabled|available|accept|compatible|valid)",
    r"unknown|unrecogni[sz]ed|unexpected|extra.(inputs|forbidden)|deprecated|no longer|cannot|can't|may only|must be",
    r"only (works|support|allowed|available|the default|\S+ is allowed)|invalid(?!_request|_argument)|valid values",
    r"out of range|incompatible|unavailable|should be|not implemented|expected `?thinking|must be passed back",
)
_OF_VALUE = _any_of(r"value|must be|should be|may only|range|is invalid|level")
_NO_REASON = _any_of(r"(request contains an )?invalid (api )?(argument|param\w*)s?(, please check .*)?\W*")
_ADVICE = _any_of(r"\bset [`'\"]?([\w.]+)[`'\"]? to [`'\"]?(\w+)", r"([\w.]+)[`'\"]? must be set to [`'\"]?(\w+)")
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_CHOICES = _any_of(r"(?:supported (?:values|levels)|valid (?:values|levels)|one of|should be|expected)(.*)")
_OF_LIMIT = _any_of(r"max\w*.?tokens|(output|completion) tokens|(in|for) the (completion|output)|model token limit")
_NUMBER = re.compile(r"(?<![\w.-])(\d{1,3}(?:,\d{3})+|\d+)(?![\w-]|\.\d)( \(exclusive)?")
_FLOOR = _any_of(r"(?:>=|at least|greater than or equal to|minimum (?:value )?(?:of|is)) ?`?(\d+)")
_TOO_HIGH = _any_of(
    r"too (large|high|big)|at most|exceed|maximum|less than|lower than|greater than|range|between",
    r" [<>]=? |\[\d+, ?\d+\]",
)
_BESIDE_PROMPT = _any_of(r"context.(length|limit|size)|max_model_len|token limit|(input|prompt)s?\W+(tokens|length)")
_CONTEXT = _any_of(r"(?:context.(?:length|window|size)\D{0,12}|max_model_len=\D*|be <= |token limit: )(\d{4,})")
_OUT_OF_ROOM = _any_of("output limit was reached", "max completion tokens reached")
_LEAST_LOWERED = 256
_OF_EVERY_MESSAGE = {"role", "content", "tool_calls", "tool_call_id", "type", "text", "id", "function"}
_OF_MEDIA = {"image_url", "input_audio", "video_url", "file"}
# How providers speak of a setting when they don't give its name.
_PROSE = {
    "presence_penalty": "penalty is",
    "frequency_penalty": "penalty is",
    "thinking_config": "thinking",
    "thinking_budget": "budget",
    "reasoning_effort": "support thinking|thinking level",
    "include": "encrypted content",
    "stream_options": "include_usage",
}
_PLAIN_WORDS = {"user", "stop", "store", "include", "metadata", "reasoning", "summary", "labels", "speed"}


def remedies(error: ErrorResponse, form: Format, body: Body) -> Iterator[Adaptation]:
    """What might be changed in the `body` that met this error, the likeliest first. Some may change nothing."""
    text = f"{error.param} {error.code} {error.message}"
    if error.status == 500 and re.search("jinja|template", text, re.IGNORECASE):  # As llama.cpp refuses messages.
        yield from _listed(text)
    # Groq refuses an answer that its model got wrong with a 400 too. A second go at it would flatter the model.
    if error.status not in (400, 403, 404, 422) or re.search("tool_use_failed|json_validate_failed", error.code):
        return
    yield from _advised(text, form, body)
    yield from for_limit(text, form, body)
    if _REFUSAL.search(text):
        yield from _for_fields(text, body)
    yield from _listed(text)
    settings = form.optional_in(body)
    named = [path for path in settings if _names(text, path)]
    for path in [error.param] if error.param in named else named:
        yield _without(path, form, body, only_this_value=_OF_VALUE.search(text) is not None)
    if error.status == 400 and _NO_REASON.fullmatch(error.message):
        # What shapes the answer is given up last, and reasoning that is turned off is the likeliest cause.
        settings.sort(key=lambda path: path == THINKING_BUDGET)
        for path in reversed(settings):
            yield _without(path, form, body, only_this_value=True)
        yield from map(Adaptation, ("json_object", "json_in_words", "tool_in_words"))


def _listed(text: str) -> Iterator[Adaptation]:
    for remedy in _REMEDIES:
        if remedy.complaint.search(text):
            yield from (Adaptation(change, remedy.setting) for change in remedy.changes)


def _advised(text: str, form: Format, body: Body) -> Iterator[Adaptation]:
    """The value that the provider says to use, or the nearest that it lists."""
    for found in _ADVICE.finditer(text):
        path, word = filter(None, found.groups())
        path = path.removeprefix("parameter.")
        if path in (*form.reasoning, "reasoning.effort", "enable_thinking", "parallel_tool_calls"):
            yield Adaptation("set", path, json.loads(word) if word in ("true", "false") else word)
    if get(body, "thinking.type") == "enabled" and re.search(r"use\W+(thinking\.type\.)?adaptive", text, re.IGNORECASE):
        yield Adaptation("set", "thinking", {"type": "adaptive"})
    path = form.param_paths.get("reasoning_effort", "reasoning_effort")
    if (effort := get(body, path)) in _EFFORTS and (choices := _CHOICES.search(text)):
        listed = [each for each in reversed(_EFFORTS) if each != effort and re.search(rf"\b{each}\b", choices[1])]
        if thinking := [each for each in listed if each != "none"]:
            nearest = min(thinking, key=lambda each: abs(_EFFORTS.index(each) - _EFFORTS.index(effort)))
            yield Adaptation("set", path, nearest)


def may_concern_limit(error: ErrorResponse) -> bool:
    text = f"{error.param} {error.code} {error.message}"
    return bool(_OF_LIMIT.search(text) or _BESIDE_PROMPT.search(text) or _NO_REASON.fullmatch(error.message))


def ran_out_of_room(error: ErrorResponse) -> bool:
    """Some providers refuse a call whose answer met the output limit."""
    return error.status == 400 and _OUT_OF_ROOM.search(error.message) is not None


def for_limit(text: str, form: Format, body: Body) -> Iterator[Adaptation]:
    """The limit is never dropped, as the budget rests on it."""
    limit = output_limit(body, form)
    if not limit or not _OF_LIMIT.search(text) or "budget_tokens" in text:
        return
    if _BESIDE_PROMPT.search(text):
        if (context := _CONTEXT.search(text)) and int(context[1]) <= limit:
            yield Adaptation("most_output", value=int(context[1]) // 2)
        elif limit // 2 >= _LEAST_LOWERED:
            yield Adaptation("most_output", value=limit // 2, when=LONG_PROMPT)
    elif (floor := _FLOOR.search(text)) and int(floor[1]) > limit:
        yield Adaptation("least_output", value=int(floor[1]))
    elif _TOO_HIGH.search(text):
        numbers = (int(digits.replace(",", "")) - bool(exclusive) for digits, exclusive in _NUMBER.findall(text))
        ceiling = max((each for each in numbers if each < limit and each not in (400, 422)), default=0)
        if (ceiling := ceiling if ceiling >= _LEAST_LOWERED else limit // 2) >= _LEAST_LOWERED:
            yield Adaptation("most_output", value=ceiling)
    elif _REFUSAL.search(text) and "must be" not in text:
        for path in pick(body, form.limits):
            if _names(text, path):
                yield from (Adaptation("rename", path, other) for other in form.limits if other != path)


def _for_fields(text: str, body: Body) -> Iterator[Adaptation]:
    """Fields of messages and tools that only some providers know."""
    if re.search(r"\bmessages\b", text):
        messages = objects(body.get("messages"))
        parts = (
            each for message in messages for key in ("content", "tool_calls") for each in objects(message.get(key))
        )
        fields = {field for holder in (*messages, *parts) for field in holder} - _OF_EVERY_MESSAGE - _OF_MEDIA
        yield from (Adaptation("drop_from_messages", field) for field in sorted(fields) if _quotes(text, field))
    if re.search(r"\btools?\b|function", text, re.IGNORECASE):
        if re.search(r"strict|invalid schema", text, re.IGNORECASE):
            yield Adaptation("drop_from_tools", "strict")
        yield from (Adaptation("drop_from_tools", keyword) for keyword in structured.HINTS if _quotes(text, keyword))


def _without(path: str, form: Format, body: Body, *, only_this_value: bool) -> Adaptation:
    value = get(body, path)
    if path == "stop":
        return Adaptation("stop_afterwards", path)
    if (path, value) == (THINKING_BUDGET, 0):
        return Adaptation("set", path, THINKING_BUDGETS["minimal"])
    # The value goes into combo files, so it is never text such as a user's id.
    is_tuning = only_this_value and isinstance(value, (int, float))
    return Adaptation("drop", path, value if is_tuning or path in form.reasoning else None)


def _quotes(text: str, name: str) -> bool:
    """Whether the text gives this as a name, rather than as an ordinary word."""
    name = re.escape(name)
    pattern = rf"^{name}\b|[\"'`.]{name}([\"'`:]|$)|(:|parameter|argument|field|property) {name}\b|\b{name}(: | is )"
    return re.search(pattern, text.strip()) is not None


def _names(text: str, path: str) -> bool:
    leaf = to_snake(path.rpartition(".")[2])
    if leaf in _PLAIN_WORDS and re.search(r"\bmessages?\b|\brole", text):
        return False
    spellings = [] if leaf in _PLAIN_WORDS else [re.escape(leaf).replace("_", "[_ ]?")]
    spellings += [_PROSE[leaf]] if leaf in _PROSE else []
    spelt = spellings and re.search(rf"(?<![a-z_])(?:{'|'.join(spellings)})(?![a-z_])", text, re.IGNORECASE)
    return bool(spelt) or _quotes(text, leaf)
