"""One call's adaptations: those known from the start, and those read from a provider's refusal.

A guess costs nothing, as refusals are free, and it is kept only if the call then goes through.
"""

from __future__ import annotations

import dataclasses
import json
import re
import threading
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

from pydantic.alias_generators import to_snake

from rolecast._adapters import Adaptation, ErrorResponse, Usage, merge_adaptations
from rolecast.plugin import in_trial
from rolecast_http import _changes
from rolecast_http._changes import adapt, output_limit
from rolecast_http._formats import Format
from rolecast_http._formats.gemini import THINKING_BUDGET, THINKING_BUDGETS
from rolecast_http._formats.openai import as_chat_reply, as_responses_call
from rolecast_http._json import Body, counts, dump, get, objects, parse, pick, put
from rolecast_http._reasoning import ALL_TURNS, OTHER_PROMPT, OTHER_PROVIDER, ReasoningFilter, ReasoningState
from rolecast_http._replies import Preview, ReplyBody
from rolecast_http._routes import via_responses
from rolecast_http._targets import Target

LONG_PROMPT = "the prompt is too long for more"
REFUSED_HISTORY = "the history is refused"
"""The two `when`s of an adaptation that holds for one request only."""
_THROUGH_RESPONSES = Adaptation("through_responses")
_HIDDEN = Adaptation("hide_reasoning")
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_NUMBER = re.compile(r"(?<![\w.-])(\d{1,3}(?:,\d{3})+|\d+)(?![\w-]|\.\d)( \(exclusive)?")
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

_THINKING_BUDGETS = (
    "thinking.budget_tokens",
    "additionalModelRequestFields.thinking.budget_tokens",
    "reasoning.max_tokens",
)
"""Where a request sets a budget that the limit must be above: Anthropic's, Converse's and OpenRouter's."""
_LONGEST_ANSWER = 128_000

# By endpoint and model, until the process ends.
_spellings: dict[tuple[str, str], str] = {}
_above_maximum: dict[tuple[str, str], int] = {}

_MOST_LESSONS = 16
_ROOMS = (2048, 8192, 32768)
"""Tokens to think in. They grow by steps, since a budget must reserve the whole limit of each call."""
_MENDED = ("describe_json", "json_in_words", "stop_afterwards")
"""Changes that leave work to do on the reply."""

_lock = threading.Lock()
_learnt: dict[Hashable, tuple[Adaptation, ...]] = {}
"""By endpoint, model and what its params pin, until the process ends."""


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
    _Remedy(
        _any_of(r"\b(image|media|file|audio).*\brole\W+(user|tool)", r"\btool\W+(message|result|role).*\bimage"),
        ("tool_media_as_user",),
    ),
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
        _any_of(
            r"prefill|(last|final) (role|message|turn).*\b(user|assistant|model)\b|no user query",
            r"\bend(s|ing)? (with|on|in) (an?|the) (user|model|assistant)|contents is not specified",
        ),
        ("end_with_user",),
    ),
    _Remedy(_any_of(r"at least one (user |non-system )?message"), ("end_with_user",)),
    _Remedy(_any_of(r"content.*(must be|should be|expected) a (valid )?string"), ("text_content",)),
    _Remedy(
        _any_of(r"non-?empty|empty (text|content|message)|(not|n't) be empty|either content or tool_calls"),
        ("fill_empty_messages",),
    ),
)
# Anthropic, OpenAI, Gemini and OpenRouter, on state that another model, account or prompt gave.
_FOREIGN_STATE = _any_of(
    r"(invalid|corrupt\w*|not valid)\W+(thought.?)?signature|signature\b.{0,40}\b(invalid|not valid|mismatch)",
    r"thinking\W+(thinking|signature)\W+field required|invalid\W+data\W+in\W+redacted|blocks?\b.*cannot be modified",
    r"encrypted.content.*(verif|decrypt)|invalid.encrypted|decrypt.*encrypted",
    r"\bitem\b.{0,100}(not found|expired|without its required following)|invalid\W+input\[\d+\]\.id",
    r"(n't|not) support reasoning.?content",
)
_OF_THE_HISTORY = ("drop_reasoning", "stand_in_reasoning")
_USE_RESPONSES = _any_of(r"(\buse|\bonly\b.{0,30}) (the )?(/?v1/responses|responses (api|endpoint))")
_REFUSAL = _any_of(
    r"unsupported|(not|n't) (be )?(currently |yet )?(support|allow|permit|enabled|available|accept|compatible|valid)",
    r"unknown|unrecogni[sz]ed|unexpected|extra.(inputs|forbidden)|deprecated|no longer|cannot|can't|may only|must be",
    r"only (works|support|allowed|available|the default|\S+ is allowed)|invalid(?!_request|_argument)|valid values",
    r"out of range|incompatible|unavailable|should be|not implemented|expected `?thinking|must be passed back",
)
_OF_VALUE = _any_of(r"value|must be|should be|may only|range|is invalid|level")
_NO_REASON = _any_of(r"(request contains an )?invalid (api )?(argument|param\w*)s?(, please check .*)?\W*")
_ADVICE = _any_of(r"\bset [`'\"]?([\w.]+)[`'\"]? to [`'\"]?(\w+)", r"([\w.]+)[`'\"]? must be set to [`'\"]?(\w+)")
_ADVISED_OBJECT = _any_of(r"\b(?:send|use|set) \W?(\w+)\W?: ?(\{[^{}]*\})")
_CHOICES = _any_of(r"(?:supported (?:values|levels)|valid (?:values|levels)|one of|should be|expected)(.*)")
_OF_LIMIT = _any_of(r"max\w*.?tokens|(output|completion) tokens|(in|for) the (completion|output)|model token limit")
_FLOOR = _any_of(r"(?:>=|at least|greater than or equal to|minimum (?:value )?(?:of|is)) ?`?(\d+)")
_TOO_HIGH = _any_of(
    r"too (large|high|big)|at most|exceed|maximum|less than|lower than|greater than|range|between",
    r" [<>]=? |\[\d+, ?\d+\]",
)
_BESIDE_PROMPT = _any_of(r"context.(length|limit|size)|max_model_len|token limit|(input|prompt)s?\W+(tokens|length)")
_CONTEXT = _any_of(r"(?:context.(?:length|window|size)\D{0,12}|max_model_len=\D*|be <= |token limit: )(\d{4,})")
_OUT_OF_ROOM = _any_of("output limit was reached", "max completion tokens reached")


def remedies(error: ErrorResponse, form: Format, body: Body) -> Iterator[Adaptation]:
    """What might be changed in the `body` that met this error, the likeliest first. Some may change nothing."""
    text = f"{error.param} {error.code} {error.message}"
    if error.status == 500 and re.search("jinja|template", text, re.IGNORECASE):  # As llama.cpp refuses messages.
        yield from _listed(text)
    # Groq refuses an answer that its model got wrong with a 400 too. A second go at it would flatter the model.
    if error.status not in (400, 403, 404, 422) or re.search("tool_use_failed|json_validate_failed", error.code):
        return
    if _FOREIGN_STATE.search(text):
        yield Adaptation("drop_reasoning", OTHER_PROMPT)
        yield Adaptation("drop_reasoning", ALL_TURNS, when=REFUSED_HISTORY)
    yield from _advised(text, form, body)
    if _USE_RESPONSES.search(text):
        yield _THROUGH_RESPONSES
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
    for path, written in _ADVISED_OBJECT.findall(text):
        if path in form.reasoning and (value := parse(written.encode(errors="replace"))):
            yield Adaptation("set", path, value)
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
        yield from (Adaptation("drop_from_tools", keyword) for keyword in _changes.HINTS if _quotes(text, keyword))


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


class OutputLimit:
    """One call's limit. Its figures cover all the call's choices, and those in the body are for each."""

    def __init__(self, target: Target, body: Body) -> None:
        """`body` is the agent's, as adapted."""
        self._target, self._form, self._body = target, target.route.format, body
        self._place = (target.route.base, target.model)
        self._paths = self._form.limit_paths(body)
        if target.provider == "ollama" and "max_tokens" in self._paths:
            self._paths = ("max_tokens",)  # It ignores the other spelling.
        self._written = pick(body, self._paths)
        self._own = counts(self._written)
        self._added = _spellings.get(self._place) or self._usual_spelling()
        self._respelt = False
        self._refused: int | None = None
        self.choices = self._form.choices_in(body)
        budgets = pick(body, _THINKING_BUDGETS)
        self.thinking_tokens = max(counts(budgets).values(), default=0) * self.choices if budgets else 0
        self._sets_thinking = target.provider == "openrouter" and self._has_effort() and not self.thinking_tokens
        """OpenRouter turns an effort into a share of the limit: openrouter.ai/docs/use-cases/reasoning-tokens."""
        self.tokens: int | None = None
        """Ours. None sends the body as it is."""

    @property
    def bound(self) -> int | None:
        """The most that the body can bring without our limit. A model can't reach a limit that it finds too high."""
        each = max(self._own.values(), default=None) or self._refused or _above_maximum.get(self._place)
        if each is None and self._sets_thinking:
            each = _LONGEST_ANSWER
        return each * self.choices if each else None

    @property
    def can_be_set(self) -> bool:
        # What can't be cached may act on the provider, so it mustn't be asked twice.
        if self._refused or self._sets_thinking or not self._form.cacheable(self._body):
            return False
        return bool(self._own) or (self._form.may_add_limit and all(each == -1 for each in self._written.values()))

    def limited_body(self) -> Body:
        if self.tokens is None:
            return self._body
        body, each = dict(self._body), self.tokens // self.choices
        for path, own in (self._own or {self._added: each}).items():
            put(body, path, min(own, each))
        return body

    def learn(self, error: ErrorResponse) -> bool:
        """True if a limit that the agent didn't write may have caused the error, and the call is worth sending anew."""
        if self.tokens is None or self._own or error.kind != "rejected" or not may_concern_limit(error):
            return False
        remedy = next(for_limit(f"{error.param} {error.message}", self._form, self.limited_body()), None)
        if remedy and remedy.change == "rename" and not self._respelt:
            self._added = _spellings[self._place] = remedy.value
            self._respelt = True
            return True
        self._refused = self.tokens // self.choices
        if remedy and remedy.change == "most_output" and not remedy.when and error.status != 429:
            _above_maximum[self._place] = self._refused
        return True

    def _usual_spelling(self) -> str:
        """OpenAI's reasoning models refuse the older name. Elsewhere it is safer, as some servers ignore the newer."""
        if "max_completion_tokens" in self._paths and self._target.route.provider in ("openai", "azure"):
            return "max_completion_tokens"
        return self._paths[0] if self._paths else ""

    def _has_effort(self) -> bool:
        if not self._target.model.lstrip("~").startswith(("anthropic/", "google/")):
            return False
        effort = self._body.get("reasoning_effort") or get(self._body, "reasoning.effort")
        return effort != "none" and bool(effort or get(self._body, "reasoning.enabled"))


class Adapter:
    """Adapts one call to its model, and learns from what comes back."""

    def __init__(self, target: Target) -> None:
        self._target, self._form = target, target.route.format
        self._wanted = dict(target.body)
        self._asks_for_usage = self._form.ask_for_usage(self._wanted)
        self._place = (target.route.base, target.model, target.swapped, target.pinned)
        self._state = ReasoningState(self._form, target.route.base, target.model, target.body, swapped=target.swapped)
        self._may_translate = target.route.action == "/chat/completions"
        self._translates = False
        """The call goes through the Responses API."""
        self._lessons: list[Adaptation] = []
        self._recalled = _learnt.get(self._place, ())
        self.body: Body = {}
        """What to send."""
        self.made: tuple[Adaptation, ...] = ()
        """How that differs from the agent's call."""
        self._prepare()

    @property
    def hides_usage(self) -> bool:
        """Whether the stream will hold a usage event that the caller didn't ask for."""
        return self._asks_for_usage and bool(get(self.body, "stream_options.include_usage"))

    def learn(self, error: ErrorResponse) -> bool:
        """True if the body has changed in a way that may avoid this error."""
        if self._target.swapped and ran_out_of_room(error):
            return self._make_room()
        guesses = remedies(error, self._form, self.body)
        if any(map(self._try, guesses if self._target.swapped else self._of_our_making(guesses))):
            return True
        if self._translates and error.status in (404, 405):  # A proxy may pass on the advice, and lack that API.
            self._may_translate = False
            self._lessons = [each for each in self._lessons if each.change != _THROUGH_RESPONSES.change]
            self._prepare()
            return True
        return False

    def _of_our_making(self, guesses: Iterator[Adaptation]) -> Iterator[Adaptation]:
        """A call as written is rid only of our request for usage, and of what a swap did to its history."""
        for guess in guesses:
            if self._asks_for_usage and guess.setting == "stream_options":
                yield guess
            elif (guess.change in _OF_THE_HISTORY or guess.setting == "id") and self._state.may_follow_swap:
                yield guess._replace(when=REFUSED_HISTORY)

    def outgoing(self, body: Body) -> tuple[Target, Body]:
        """Where `body` is sent, and in what form."""
        target = self._target
        if not self._translates:
            return target, body
        return dataclasses.replace(target, route=via_responses(target.route)), as_responses_call(body, target.model)

    def received(self, content: bytes) -> ReplyBody:
        """A whole reply, in the agent's format."""
        streamed = False
        if self._translates and isinstance(response := parse(content), dict):
            content, streamed = as_chat_reply(response, as_stream=bool(self.body.get("stream")))
        return ReplyBody(self._form, content, streamed=streamed)

    def shown(self, reply: ReplyBody) -> bytes:
        """What the agent gets of a reply."""
        if not self._target.hides_reasoning:
            return reply.content
        return ReasoningFilter().events(reply.content) if reply.streamed else ReasoningFilter().whole(reply.content)

    def shown_events(self) -> Callable[[bytes], bytes] | None:
        """The same for a stream that is still arriving. None if the agent gets all of it."""
        return ReasoningFilter().events if self._target.hides_reasoning else None

    def makes_room(self, reply: ReplyBody, usage: Usage | None) -> bool:
        """True if reasoning starved this cut-off reply, and the output limit has now been raised."""
        limit = output_limit(self._target.body, self._form)
        return self._can_make_room() and reply.is_starved(usage, limit) and self._make_room()

    def accepted(self) -> None:
        """Lessons are shared only once they have worked, so that a misread error can't strip later calls."""
        if lasting := [each for each in self._lessons if each.when not in (LONG_PROMPT, REFUSED_HISTORY)]:
            with _lock:
                _learnt[self._place] = merge_adaptations([*_learnt.get(self._place, ()), *lasting])

    def preview(self) -> Preview:
        """A stream that may have to be sent again waits for its first word. With fair room, production's doesn't."""
        if any(each.change in _MENDED for each in self.made):
            return Preview(self._form, "end")
        may_starve = self._can_make_room() and (in_trial() or output_limit(self.body, self._form) < _ROOMS[0])
        return Preview(self._form, "word" if may_starve else None)

    def mended(self, reply: ReplyBody) -> ReplyBody:
        changes = {each.change for each in self.made if each.change in _MENDED}
        if not changes:
            return reply
        stops = self._wanted.get("stop") if "stop_afterwards" in changes else None
        stops = [each for each in (stops if isinstance(stops, list) else [stops]) if isinstance(each, str)]
        return reply.mended(as_json=changes != {"stop_afterwards"}, stops=stops)

    def keep_reasoning(self, reply: ReplyBody) -> None:
        self._state.keep(reply)
        if self._target.hides_reasoning and _HIDDEN not in self.made and self.shown(reply) != reply.content:
            self.made += (_HIDDEN,)

    def _prepare(self) -> None:
        target, body = self._target, dict(self._wanted)
        made = [Adaptation("return_reasoning")] if self._state.restore(body) else []
        if self._state.drop(body, OTHER_PROVIDER):
            made.append(Adaptation("drop_reasoning", OTHER_PROVIDER))
        self._translates = False
        if known := (*target.carried, *self._recalled, *self._lessons):
            wanted = merge_adaptations(each for each in known if each in self._lessons or self._applies(each))
            made += [
                each for each in wanted if each.change == "drop_reasoning" and self._state.drop(body, each.setting)
            ]
            made += adapt(body, self._form, wanted, target.pinned)
            detours = [each for each in wanted if each.change == _THROUGH_RESPONSES.change and self._may_translate]
            made += detours[:1]
            self._translates = bool(detours)
        self.body, self.made = body, (*target.fitted, *made) if target.swapped else ()

    def _applies(self, adaptation: Adaptation) -> bool:
        return adaptation not in self._target.fitted and (not adaptation.when or adaptation.when == self._shape)

    def _try(self, guess: Adaptation) -> bool:
        lesson, lessons = guess._replace(when=guess.when or self._shape), self._lessons
        if len(lessons) >= _MOST_LESSONS or lesson in lessons:
            return False
        before = (self.body, self._translates)
        self._lessons = [*lessons, lesson]
        if guess == _THROUGH_RESPONSES and self._may_translate:  # There it may keep the effort that it was to have.
            self._lessons = [each for each in self._lessons if each.setting not in self._form.reasoning]
        self._prepare()
        if (self.body, self._translates) != before:
            return True
        self._lessons = lessons
        self._prepare()
        return False

    def _make_room(self) -> bool:
        if (room := self._more_room()) is None or not self._try(room):
            return False
        self.accepted()  # At once, as every call that finds the need for itself pays for that.
        return True

    def _more_room(self) -> Adaptation | None:
        limit = output_limit(self.body, self._form)
        room = next((room for room in _ROOMS if room > limit), None)
        return Adaptation("room_to_think", value=room) if self._target.swapped and limit and room else None

    def _can_make_room(self) -> bool:
        capped = any(each.change == "most_output" for each in self.made)
        return not capped and self._more_room() is not None and self._target.pinned.isdisjoint(self._form.limits)

    @cached_property
    def _shape(self) -> str:
        """A model may refuse a setting only beside another, so a lesson holds only for requests with the same."""
        form, body = self._form, self._wanted
        settings = pick(body, (*form.optional, *form.limits)).items()
        facts = [f"{path}={dump(value).decode()}" if path in form.reasoning else path for path, value in settings]
        facts += filter(None, ["tools" if body.get("tools") else None, form.json_mode(body)])
        return " ".join([form.wire, *facts]).replace('"', "")
