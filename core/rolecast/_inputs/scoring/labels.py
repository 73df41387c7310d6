"""Refuses labels that a built-in scorer would misread, before any money is spent."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Sequence
from typing import Any

from rolecast._engine.domain.records import Datapoint
from rolecast._engine.domain.scorer import expects_a_block
from rolecast._inputs.scoring.actions import expected_calls
from rolecast._inputs.scoring.answers import plain_answer
from rolecast._inputs.scoring.builtin import Builtin
from rolecast._inputs.scoring.choices import LETTERS, choice_in
from rolecast._inputs.scoring.formulas import require_math_verify
from rolecast._inputs.scoring.pairs import plain_pair, reference, wanted_fields
from rolecast._inputs.scoring.quantities import quantity_in
from rolecast._inputs.scoring.text import as_text
from rolecast._util.errors import UsageError

# Numbers whose comma can only be a decimal mark: 3,5 or 0,125 or 1.234,5.
_DECIMAL_COMMA = re.compile(r"-?(?:\d+,(?:\d{1,2}|\d{4,})|0,\d+|\d{1,3}(?:[. ]\d{3})+,\d+)")
_THREE_PLACES = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_ACCOUNTING = re.compile(r"\([$€£]?[\d.,]+\)|[\d.,]+-")  # Negative, as in ($5.00) or 5.00-.
_ENOUGH_TO_SEE_A_ZERO = 20
_LONGEST_CLASS = 80


def check_labels(scorer: Builtin, datapoints: Sequence[Datapoint]) -> None:
    name, key = scorer.__name__, scorer.options.get("key")
    if name == "json_fields":
        fields = scorer.options.get("fields")
        for field in fields or [None]:
            if not any(wanted_fields(point.expected, key, [field] if field else None) for point in datapoints):
                raise _unreadable(name, f"no field {field!r}" if field else "no JSON object", datapoints[0])
    elif name == "tool_calls":
        for point in datapoints:
            expected_calls(point.expected, key)
    elif name != "exact":
        answered = [point for point in datapoints if not expects_a_block(point.expected)]
        labels = [(right, point) for point in answered for right in plain_pair(point.expected, "", key)[0]]
        if name == "numeric":
            _check_numbers(labels)
        elif name == "multiple_choice":
            _check_choices(labels, scorer.options.get("letters", LETTERS))


def label_text(expected: Any, key: str | None = None) -> str:
    """Empty unless the expected answer is one short text or number, as a class is."""
    try:
        answer = expected if isinstance(expected, str) else plain_answer(reference(expected, key))
    except UsageError:
        return ""
    text = as_text(answer) if isinstance(answer, (str, int)) else ""
    return text if len(text) <= _LONGEST_CLASS else ""


def _check_numbers(labels: list[tuple[Any, Datapoint]]) -> None:
    has_decimal_commas = any(_DECIMAL_COMMA.fullmatch(as_text(label)) for label, _ in labels)
    for label, point in labels:
        if not (values := quantity_in(label).values):
            raise _unreadable("numeric", "no number", point)
        if isinstance(values[0], str):
            require_math_verify(values[0])
        if _ACCOUNTING.fullmatch(as_text(label)):
            raise UsageError(f"The expected answer {label!r} may be a negative number. If so, start it with a minus.")
        if has_decimal_commas and isinstance(label, str) and _THREE_PLACES.fullmatch(label):
            raise UsageError(
                f"The expected answer {label!r} could be a fraction or thousands, since other rows have decimal "
                "commas. Write all the numbers with a decimal point and no thousands separator."
            )


def _check_choices(labels: list[tuple[Any, Datapoint]], letters: str) -> None:
    for label, point in labels:
        if choice_in(label, letters) is None:
            raise _unreadable("multiple_choice", f"none of the options {letters}", point)
    texts = [as_text(label) for label, _ in labels]
    are_indexes = len(texts) >= _ENOUGH_TO_SEE_A_ZERO and all(text.isdecimal() for text in texts)
    if are_indexes and letters.isalpha() and "0" not in texts:
        raise UsageError(
            "multiple_choice reads 0 as the first option, but no expected answer is 0, so these seem to count from 1. "
            "Write them as letters or, if the options are numbered, pass letters='123456789'."
        )


def _unreadable(scorer: str, lack: str, point: Datapoint) -> UsageError:
    return UsageError(
        f"The scorer {scorer} finds {lack} in the expected answer {reprlib.repr(point.expected)}, "
        f"for the input {reprlib.repr(point.input)}. Fix the label, or choose another scorer."
    )
