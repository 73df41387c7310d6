"""The scorers that `rolecast.scorers` exports."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rolecast._engine.domain.models import as_model
from rolecast._engine.domain.scorer import SCORING, doubtful
from rolecast._inputs.scoring.actions import expected_calls, made_as_expected
from rolecast._inputs.scoring.builtin import Builtin
from rolecast._inputs.scoring.choices import LETTERS, choice_in, pick_in
from rolecast._inputs.scoring.formulas import Tolerance
from rolecast._inputs.scoring.judge import DEFAULT_RUBRIC, Judge
from rolecast._inputs.scoring.pairs import plain_pair, same, share_of_fields
from rolecast._inputs.scoring.quantities import quantity_in
from rolecast._inputs.scoring.stance import has_phrase, is_given, marks_another, resembles, tokens
from rolecast._inputs.scoring.text import normal
from rolecast._util.errors import UsageError

__all__ = ["contains", "exact", "json_fields", "judge", "multiple_choice", "numeric", "token_f1", "tool_calls"]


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
        expected: A tool's name, a list of names, or a list of calls as OpenAI, Anthropic or LangChain write them, also
            as JSON text. `[]` expects no write. Only the arguments that it lists are compared, as `exact` compares.
        output: The trial's tool calls.
        key: The field of `expected` that holds the calls.
        only: Look only at the tools with these names, and allow no extra call of them.
        arguments: If it is false, names alone are compared, which suits tools that take free text.
        ordered: Whether the calls must come in the expected order.
    """
    return float(made_as_expected(expected_calls(expected, key), output, only, arguments=arguments, ordered=ordered))


def judge(model: object, rubric: str = DEFAULT_RUBRIC, *, key: str | None = None) -> Judge:
    """A scorer that has `model` grade each answer by `rubric`. Its calls count as spent, but not as a combo's cost.

    `key` names the field of the output that holds the answer.
    """
    if not isinstance(rubric, str) or not rubric.strip():
        raise UsageError(f"A judge's rubric is a text that says what a good answer is, not {rubric!r}.")
    if key is not None and not isinstance(key, str):
        raise UsageError(f"The key of judge must be text, not {key!r}.")
    candidate = as_model(model)
    if candidate.instance is not None or not (candidate.provider or candidate.base_url):
        raise UsageError(
            f"The judge {candidate.label} has no endpoint. Name it with its provider, as in 'openai:gpt-5-mini', "
            "or pass rolecast.Model(name, base_url=…)."
        )
    return Judge(candidate, rubric.strip(), key)
