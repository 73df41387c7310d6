"""A scorer as the search loop sees it, whatever the user passed."""

from __future__ import annotations

import inspect
import math
import re
import reprlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import Datapoint, Doubt, ToolUse
from rolecast._engine.domain.writes import Writes
from rolecast._util.errors import Unavailable, UsageError

DETAILS = ("tool_calls", "expected_writes")
"""What a scorer may ask to know of a trial, by a parameter of that name. The executor supplies each."""
NO_GRADE = "no grade"
"""The cause of a trial that is unavailable because the judge's reply held no grade."""
_MOST_CLASSES = 200
_BLOCK_LABEL = re.compile(r"\W*(?:block(?:ed)?|refus(?:e|ed|al)|reject(?:ed)?|den(?:y|ied))\W*", re.IGNORECASE)


class NoGrade(Unavailable):
    """A judge replied, but with no readable grade."""


@dataclass
class Scoring:
    """What the built-in scorers know of a trial besides its output."""

    writes: Writes
    expected_writes: Writes | None
    """Those of today's agent. None where the dataset has labels."""
    classes: Sequence[str]
    judged: bool = False
    """A judge has graded the writes, so they needn't match letter for letter."""


SCORING: ContextVar[Scoring | None] = ContextVar("rolecast_scoring", default=None)
"""Set while a trial is scored, so that a built-in scorer sees it also from inside a scorer of the user's."""


@dataclass(frozen=True)
class Scorer:
    function: Callable[..., Any]
    positional: tuple[str, ...]
    by_name: tuple[str, ...]
    is_async: bool = False
    inline: bool = False
    """It never blocks, so it can run on the event loop."""
    may_wait: bool = False
    """It is inline but for the odd answer, and so needs a thread all the same."""
    models: tuple[Model, ...] = ()
    sources: tuple[Callable[..., Any] | str, ...] = ()
    """Functions and strings whose text identifies the scorer, with its options."""
    check_labels: Callable[[Sequence[Datapoint]], None] | None = None
    """Refuses labels in which the scorer can't find what it compares."""
    label_of: Callable[[Sequence[ToolUse]], Any] | None = None
    """With no labels, it makes one of the baseline's tool calls. Without it, the baseline's output is the label."""
    text_of: Callable[[Any], str] | None = None
    """The text that an expected answer holds, or none. It is set if the scorer may want to know the classes."""

    def call(self, expected: Any, output: Any, input: Any, details: Mapping[str, Any] | None = None) -> Any:
        """The raw value, for `check_score`, or an awaitable of it."""
        values = {"expected": expected, "output": output, "input": input, **(details or {})}
        return self.function(*(values[name] for name in self.positional), **{n: values[n] for n in self.by_name})

    def takes(self, detail: str) -> bool:
        return detail in self.positional or detail in self.by_name

    def label(self, output: Any, details: Mapping[str, Any]) -> Any:
        """The expected answer that a run of the baseline gives."""
        return self.label_of(details["tool_calls"]) if self.label_of else output


class DoubtfulScore(float):
    """A score that says what the scorer was unsure of. It survives a user's scorer that only hands it on."""

    doubt: Doubt


def doubtful(score: float, doubt: Doubt | None) -> float:
    if doubt is None:
        return float(score)
    marked = DoubtfulScore(score)
    marked.doubt = doubt
    return marked


def expects_a_block(label: object) -> bool:
    """Whether the label says that the agent should give no answer."""
    return isinstance(label, str) and _BLOCK_LABEL.fullmatch(label) is not None


def classes_in(labels: Counter[str]) -> list[str]:
    """The commonest labels, if most datapoints share theirs with another, as those of a classifier do."""
    shared = sum(count for count in labels.values() if count > 1)
    return [label for label, _ in labels.most_common(_MOST_CLASSES)] if 2 * shared >= labels.total() else []


def check_score(value: object) -> float:
    if isinstance(value, DoubtfulScore):
        return value
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, (Real, Decimal)):
        try:
            if math.isfinite(score := float(value)):
                return score
        except (OverflowError, ValueError):
            value = math.inf
    hint = ""
    if value is None:
        hint = " Does every path through it return? To leave a trial unmeasured, raise rolecast.Unavailable."
    elif inspect.iscoroutine(value):
        value.close()
        hint = " Define the scorer with `async def`, and await inside it."
    raise UsageError(f"The scorer returned {reprlib.repr(value)}, but a score is a bool or a finite number.{hint}")
