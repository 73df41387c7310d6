"""The page of a review: two runs side by side with their differences marked, and how near the verdict is."""

from __future__ import annotations

import difflib
import re
from contextlib import suppress
from typing import Any, NamedTuple

from markupsafe import Markup

from rolecast._analysis.bounds import critical
from rolecast._analysis.records import ScoreFormat
from rolecast._analysis.reviewing import Sitting
from rolecast._analysis.reviews import outcome_of
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.records import Trial
from rolecast._inputs.scoring.answers import Ambiguous, answer_of
from rolecast._report.opening import Opening
from rolecast._report.page import asset, script_hash, templates
from rolecast._report.wording import Wording
from rolecast._util.plain_data import to_text

# A word, or one character of a script that has no spaces, with the space that follows.
_TOKEN = re.compile(r"(?:[^\W\u2e80-\U0003ffff]+|\S)\s*|\s+")
_MOST_TO_ALIGN = 2000  # Tokens. The time grows with the square.


class Piece(NamedTuple):
    text: str
    differs: bool


def headers() -> dict[str, str]:
    policy = (
        f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src {script_hash(asset('review.js'))}"
    )
    return {
        "Content-Type": "text/html; charset=utf-8",
        "Content-Security-Policy": f"{policy}; form-action 'self'; frame-ancestors 'none'",
        "Cache-Control": "no-store",
        "Referrer-Policy": "no-referrer",
    }


def identity(sitting: Sitting) -> str:
    """Changes with every judgment and undo."""
    return f"{len(sitting.snapshot.judgments)} {sitting.question and sitting.question.judgment.datapoint}"


def render(sitting: Sitting, *, closed: bool = False, error: Exception | None = None) -> str:
    question = None if closed else sitting.question
    parts: dict[str, Any] = {}
    if question:
        first, second = map(_texts, question.sides)
        parts["rows"] = {name: marked(first[name], second[name]) for name in first if first[name] or second[name]}
        parts["nearness"], parts["standing"] = _standing(sitting)
    else:
        analysis = Analysis(sitting.snapshot)
        parts["opening"] = Opening(analysis, Wording(analysis))
    return templates.get_template("review.html").render(
        sitting=sitting,
        question=question,
        closed=closed,
        error=error and str(error),
        shown=identity(sitting),
        style=Markup(asset("report.css")),
        script=Markup(asset("review.js")),
        **parts,
    )


def _standing(sitting: Sitting) -> tuple[float, str]:
    """How much of the evidence for a proof there is, from 0 to 1, and the same in words."""
    assert sitting.question
    case = sitting.question.case
    if sitting.proof.reviews and sitting.proof.proven():
        return 1.0, "A saving is proven. These pairs may prove a larger one."
    if not case.is_large_enough:
        return 0.0, f"A proof takes more than these {case.size:,} datapoints, but reviews can find a combo to try."
    if not case.is_judged or case.gap is None:
        return 0.0, "Too few pairs of this candidate have been judged to say."
    score, (low, high) = ScoreFormat(case.scale.span), case.gap.score.interval
    needed = f"above {score.signed(-case.goal.margin)}" if case.saves.on_average else "above 0"
    interval = f"{score.signed(low)} to {score.signed(high)}"
    words = f"The difference from today's agent lies from {interval}. A proof needs all of that {needed}."
    return min(max(case.z / critical(case.tail), 0.0), 1.0), words


def _texts(trial: Trial) -> dict[str, str]:
    outcome = outcome_of(trial)
    answer = whole = outcome["output"]
    with suppress(Ambiguous):
        answer = answer_of(whole)
    calls = (
        "\n  ".join([use.name, *(f"{name}: {to_text(value, indent=1)}" for name, value in use.arguments.items())])
        for use in trial.tool_calls
    )
    return {
        "Output": to_text(answer, indent=1),
        "Error": outcome.get("error", ""),
        "Tool calls": "\n".join(calls),
        "Whole output": "" if whole == answer else to_text(whole, indent=1),
    }


def marked(first: str, second: str) -> tuple[list[Piece], list[Piece]]:
    """Each text in pieces that the other has too, and pieces that it lacks."""
    one, other = _TOKEN.findall(first), _TOKEN.findall(second)
    if max(len(one), len(other)) > _MOST_TO_ALIGN:
        one, other = first.splitlines(keepends=True), second.splitlines(keepends=True)
    these, those = ([token.rstrip(" ") for token in tokens] for tokens in (one, other))
    changes = difflib.SequenceMatcher(None, these, those, autojunk=len(one) > _MOST_TO_ALIGN).get_opcodes()
    left = [Piece("".join(one[start:end]), kind != "equal") for kind, start, end, _, _ in changes if end > start]
    right = [Piece("".join(other[start:end]), kind != "equal") for kind, _, _, start, end in changes if end > start]
    return left, right
