"""The scorers that `rolecast.scorers` exports."""

from __future__ import annotations

import inspect
import pkgutil
import re
import reprlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, overload

from rolecast._engine.domain.integration import SCORING, doubtful
from rolecast._engine.domain.messages import ToolRequest, as_reply, is_chat, is_message, read_messages
from rolecast._engine.domain.records import ToolUse
from rolecast._inputs.scoring.answers import (
    normal,
    plain_pair,
    same,
    share_of_fields,
)
from rolecast._inputs.scoring.judge import judge
from rolecast._inputs.scoring.phrases import (
    LETTERS,
    choice_in,
    has_phrase,
    is_given,
    marks_another,
    pick_in,
    resembles,
    tokens,
)
from rolecast._inputs.scoring.quantities import Tolerance, quantity_in
from rolecast._util.errors import UsageError, check_number, did_you_mean
from rolecast._util.plain_data import as_whole_data, decoded, fields_of, from_json

_LIST_KEYS = ("tool_calls", "actions", "calls")
_NAME_KEYS = ("name", "tool", "tool_name")
_ARGUMENT_KEY = re.compile(r"(.*_|kw|tool)?(arg|argument|param|parameter|input)s?", re.IGNORECASE)
# What else a label may say of a call. Any other key might hold arguments, which mustn't go unchecked.
_ABOUT_A_CALL = ("id", "call_id", "type", "index", "status", "description", "reasoning", "output", "result")

__all__ = ["contains", "exact", "json_fields", "judge", "multiple_choice", "numeric", "token_f1", "tool_calls"]


class Builtin:
    """`scorer(expected, output)` gives a score, and `scorer(option=…)` a scorer with that option set."""

    def __init__(self, function: Callable[..., float], options: dict[str, Any] | None = None) -> None:
        self._function = function
        self.options = options or {}
        self.__name__ = function.__name__
        self.__doc__ = function.__doc__

    @overload
    def __call__(self, expected: Any, output: Any, **options: Any) -> float: ...
    @overload
    def __call__(self, **options: Any) -> Builtin: ...
    def __call__(self, *values: Any, **options: Any) -> float | Builtin:
        values += tuple(options.pop(name) for name in ("expected", "output") if name in options)
        for name, value in options.items():
            self._check(name, value)
        if not values:
            return Builtin(self._function, self.options | options)
        if len(values) != 2:
            raise UsageError(f"{self.__name__} takes (expected, output), or options by name, as in key='answer'.")
        return self._function(*values, **self.options | options)

    def _check(self, name: str, value: Any) -> None:
        defaults = self._function.__kwdefaults__ or {}
        if name not in defaults:
            near = did_you_mean(name, defaults)
            raise UsageError(f"{self.__name__} has no option {name!r}.{near} Its options: {', '.join(defaults)}.")
        if name.endswith("tolerance"):
            check_number(f"The {name} of {self.__name__}", value, least=0)
            return
        if isinstance(defaults[name], bool):
            kind, fits = "true or false", isinstance(value, bool)
        elif name in ("fields", "only"):
            kind = "a list of names"
            fits = isinstance(value, (list, tuple)) and bool(value) and all(isinstance(item, str) for item in value)
        else:
            kind, fits = "text", isinstance(value, str) and bool(value)
        if not fits and value is not defaults[name]:
            raise UsageError(f"The {name} of {self.__name__} must be {kind}, not {value!r}.")

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self._function)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (f"{self._function.__module__}:{self.__name__}", self.options)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in sorted(self.options.items()))
        return f"{self.__name__}({options})"


def _restore(name: str, options: dict[str, Any]) -> Any:
    return pkgutil.resolve_name(name)(**options)


def expected_calls(label: Any, key: str | None, arguments: bool = True) -> list[ToolRequest]:
    """From names, calls or a message that makes calls, perhaps as JSON text."""
    data = from_json(as_whole_data(label))
    for name in (key,) if key else _LIST_KEYS:
        if isinstance(data, dict) and name in data and not (name == "tool_calls" and is_message(data)):
            data = from_json(data[name])
    if isinstance(data, str) and not data.lstrip().startswith(("[", "{")):
        data = [name.strip() for name in data.split(",") if name.strip()]
    items = data if isinstance(data, list) else [data] if data else []
    if is_chat(items):
        calls = as_reply(read_messages(items)).tool_calls
        items = [{"name": call.name, "arguments": call.arguments} for call in calls]
    return [_expected_call(item, label, arguments) for item in items]


def as_label(uses: Sequence[ToolUse], only: Sequence[str] | None) -> list[dict[str, Any]]:
    """What the baseline did, as an expected answer: its writes, or with none its reads."""
    done = [use for use in uses if use.error is None and (use.name in only if only else use.parent is None)]
    if not only:
        done = [use for use in done if use.effect == "write"] or [use for use in done if use.effect == "read"]
    return [{"name": use.name, "arguments": use.arguments} for use in done]


def made_as_expected(
    wanted: list[ToolRequest], uses: Sequence[ToolUse], only: Sequence[str] | None, *, arguments: bool, ordered: bool
) -> bool:
    from scipy.optimize import linear_sum_assignment

    if not isinstance(uses, (list, tuple)) or not all(isinstance(use, ToolUse) for use in uses):
        raise UsageError(
            "The scorer tool_calls compares a trial's tool calls, not its output. "
            "Call it as scorers.tool_calls(expected, tool_calls), from a scorer that takes tool_calls."
        )
    wanted = [call for call in wanted if not only or call.name in only]
    made = [use for use in uses if use.error is None and (not only or use.name in only)]
    acts = [bool(only) or (use.effect == "write" and use.parent is None) for use in made]
    fits = [
        [use.name == call.name and (not arguments or _holds(use.arguments, call.arguments)) for use in made]
        for call in wanted
    ]
    if ordered:
        matched = {0}  # How many expected calls the calls so far can stand for.
        for at, is_act in enumerate(acts):
            further = {count + 1 for count in matched if count < len(wanted) and fits[count][at]}
            matched = further if is_act else further | matched
        return len(wanted) in matched
    if not wanted or len(made) < len(wanted):
        return not wanted and not any(acts)
    # The best pairing matches every expected call if any does, and among those, the most acts.
    weight = len(made) + 1
    worth = [[fit * (weight + is_act) for fit, is_act in zip(row, acts, strict=True)] for row in fits]
    total: int = sum(worth[row][column] for row, column in zip(*linear_sum_assignment(worth, True), strict=True))
    return total == weight * len(wanted) + sum(acts)


def _holds(given: dict[str, Any], wanted: dict[str, Any]) -> bool:
    return all(name in given and same(value, given[name], any_zone=True) for name, value in wanted.items())


def _expected_call(item: Any, label: object, needs_arguments: bool) -> ToolRequest:
    fields = item if isinstance(item, dict) else {"name": item}
    if not fields.keys() & _NAME_KEYS:  # It is wrapped, as under "function".
        fields = next((value for value in fields.values() if "name" in fields_of(value)), fields)
    name = next(filter(None, map(fields.get, _NAME_KEYS)), None)
    if not isinstance(name, str) or not re.fullmatch(r"[^\s\[{]+", name.strip()):
        raise UsageError(
            f"The scorer tool_calls finds no tool call in the expected answer {reprlib.repr(label)}. Write tools' "
            """names, or calls like [{"name": "refund", "arguments": {"order": 7}}], or [] for none."""
        )
    others = {key: from_json(decoded(fields[key])) for key in fields if key not in (*_NAME_KEYS, *_ABOUT_A_CALL)}
    others = {key: value for key, value in others.items() if value not in (None, "", [], {})}
    found = [value for key, value in others.items() if _ARGUMENT_KEY.fullmatch(key)]
    if len(found) == 1 and isinstance(found[0], dict):
        return ToolRequest(name, found[0])
    if others and needs_arguments:
        raise UsageError(
            f"The scorer tool_calls can't tell the arguments in the expected call {item!r:.300}. Put them in one "
            'object under "arguments", or compare names alone with arguments=False.'
        )
    return ToolRequest(name, {})


@Builtin
def exact(expected: Any, output: Any, *, key: str | None = None, case_sensitive: bool = False) -> float:
    """1 if the answer is the expected one, apart from spacing, quotes around it and a full stop.

    Letter case counts only if `case_sensitive`.
    """
    rights, given = plain_pair(expected, output, key, whole=True)
    if any(same(right, given, case_sensitive=case_sensitive) for right in rights):
        return 1.0
    return _unless_wordy(0.0, rights, given, case_sensitive)


@Builtin
def contains(expected: Any, output: Any, *, key: str | None = None, case_sensitive: bool = False) -> float:
    """1 if the answer holds the expected text as whole words: "4" is not in "42".

    It doesn't count where it is denied ("this is not a refund"), or only listed among the dataset's other labels.

    Letter case counts only if `case_sensitive`.
    """
    rights, given = plain_pair(expected, output, key)
    text = normal(given, case_sensitive=case_sensitive)
    phrases = [normal(right, case_sensitive=case_sensitive) for right in rights]
    if held := [phrase for phrase in phrases if has_phrase(text, phrase)]:
        if not _stands_by(given, held, phrases, case_sensitive):
            return 0.0
        return doubtful(1, "unsure" if all(marks_another(text, phrase) for phrase in held) else None)
    return _unless_wordy(0.0, rights, given, case_sensitive)


@Builtin
def token_f1(expected: Any, output: Any, *, key: str | None = None) -> float:
    """The harmonic mean of precision and recall over words, leaving out punctuation and English articles.

    Chinese, Japanese, Korean and Thai go by character. It is 0 where the expected text is denied or only listed.
    """
    rights, given = plain_pair(expected, output, key)
    said = Counter(tokens(given))
    overlap = max(
        2 * (wanted & said).total() / (wanted.total() + said.total()) if wanted or said else 1.0
        for wanted in (Counter(tokens(right)) for right in rights)
    )
    if overlap == 1:
        return overlap
    text, phrases = normal(given), [normal(right) for right in rights]
    held = [phrase for phrase in phrases if has_phrase(text, phrase)]
    if held and not _stands_by(given, held, phrases, case_sensitive=False):
        return 0.0
    return _unless_wordy(overlap, rights, given, case_sensitive=False)


def _stands_by(given: Any, held: list[str], phrases: list[str], case_sensitive: bool) -> bool:
    """Whether the answer gives one of the right `phrases` that it holds, rather than only mentioning it."""
    classes = trial.classes if (trial := SCORING.get()) else ()
    rivals = {normal(label, case_sensitive=case_sensitive) for label in classes} - {*phrases, ""}
    return any(is_given(given, phrase, rivals, case_sensitive=case_sensitive) for phrase in held)


def _unless_wordy(score: float, rights: list[Any], given: Any, case_sensitive: bool) -> float:
    """A low score, in doubt if the expected answer is there among other words or in another form."""
    if not (text := normal(given, case_sensitive=case_sensitive)):
        return doubtful(score, "unread")
    phrases = (normal(right, case_sensitive=case_sensitive) for right in rights)
    is_there = any(has_phrase(text, phrase) or resembles(text, phrase) for phrase in phrases)
    return doubtful(score, "unsure" if is_there else None)


@Builtin
def numeric(
    expected: Any, output: Any, *, key: str | None = None, tolerance: float = 0, relative_tolerance: float = 0
) -> float:
    """1 if the number or formula marked as the answer, or else the concluding one, is the expected one.

    It may be off by `tolerance`, or by the share `relative_tolerance`.
    """
    rights, given = plain_pair(expected, output, key)
    said, near = quantity_in(given), Tolerance(tolerance, relative_tolerance)
    wanted = [value for right in rights for value in quantity_in(right).values[:1]]
    if not said.values and not wanted:
        return float(any(same(right, given) for right in rights))
    verdicts = [near.holds(right, value) for right in wanted for value in said.values]
    if any(verdicts):
        return 1.0
    if any(near.holds(right, rival) for right in wanted for rival in said.rivals):
        return doubtful(0, "unsure")
    return doubtful(0, None if False in verdicts or (said.rivals and not said.values) else "unread")


@Builtin
def multiple_choice(expected: Any, output: Any, *, key: str | None = None, letters: str = LETTERS) -> float:
    """1 if the answer picks the expected one of `letters` and no other. A whole number counts from 0, for A."""
    rights, given = plain_pair(expected, output, key)
    said, rivals = pick_in(given, letters)

    def matches(right: Any) -> bool:
        if said is None and normal(right).isdecimal():  # The agent may number the options too.
            return same(right, given) or choice_in(given, "0123456789") == normal(right)
        return said == wanted if (wanted := choice_in(right, letters)) else same(right, given)

    if any(map(matches, rights)):
        return doubtful(1, "unsure" if rivals and said else None)
    if said is None:
        return doubtful(0, "unread")
    return doubtful(0, "unsure" if any(choice_in(right, letters) in rivals for right in rights) else None)


@Builtin
def json_fields(
    expected: Any,
    output: Any,
    *,
    key: str | None = None,
    fields: Sequence[str] | None = None,
    case_sensitive: bool = False,
) -> float:
    """The share of the expected object's fields, or of those in `fields`, that the answer has right.

    Nested fields count, and JSON is found inside text too. Letter case counts only if `case_sensitive`.
    """
    return share_of_fields(expected, output, key, fields, case_sensitive)


@Builtin
def tool_calls(
    expected: Any,
    output: Any,
    *,
    key: str | None = None,
    only: Sequence[str] | None = None,
    arguments: bool = True,
    ordered: bool = False,
) -> float:
    """1 if the trial made every expected tool call, and no other that may write. Calls that failed don't count.

    Args:
        expected: A tool's name, a list of names, a list of calls or a message that makes them, also
            as JSON text. `[]` expects no write. Only the arguments that it lists are compared, as `exact` compares.
        output: The trial's tool calls.
        key: The field of `expected` that holds the calls.
        only: Look only at the tools with these names, and allow no extra call of them.
        arguments: If it is false, names alone are compared, which suits tools that take free text.
        ordered: Whether the calls must come in the expected order.
    """
    wanted = expected_calls(expected, key, arguments)
    return float(made_as_expected(wanted, output, only, arguments=arguments, ordered=ordered))
