"""Ready-made verifiers for `rolecast.Cascade`. A plain function of the output is one too."""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from rolecast._inputs.scoring import scorers
from rolecast._inputs.scoring.answers import final_answer, plain_answer
from rolecast._inputs.scoring.answers import same as are_same
from rolecast._inputs.scoring.judge import Judge
from rolecast._serving.cascade import CascadeRun, Verifier
from rolecast._util.calling import Steps
from rolecast._util.errors import CallRefused, RolecastError, UsageError, check_count, check_number

__all__ = ["agreement", "judge"]

_RUBRIC = "The answer is correct and complete, and does all that the input asks. Work the problem yourself to check it."


def agreement(
    samples: int = 2, *, key: str | None = None, same: Callable[[Any, Any], object] | None = None
) -> Verifier:
    """Accepts when `samples` runs of the stage, the first included, give the same answer. Otherwise it is in doubt.

    `key` names the field of the output that holds the answer. `same(output, other)` replaces the comparison.
    """
    check_count("agreement's samples", samples, least=2)
    if not isinstance(key, str | None):
        raise UsageError(f"The key of agreement must be text, not {key!r}.")
    if same is not None and (key is not None or not callable(same)):
        raise UsageError("Give agreement either key=, or same=, a function of two outputs.")
    name = f"agreement({samples}, key={key!r})"
    return Verifier(name, partial(_agrees, samples, same or partial(_same_answer, key)), [name, same])


def _agrees(samples: int, same: Callable[[Any, Any], object], run: CascadeRun, output: Any) -> Steps[bool | None]:
    for _ in range(samples - 1):
        others = yield from run.attempt()
        if not others or not (yield from run.ask(same, output, others[0])):
            return None
    return True


def _same_answer(key: str | None, output: Any, other: Any) -> bool:
    one, two = (plain_answer(final_answer(each, key)) for each in (output, other))
    # Two runs that give no answer agree on nothing.
    return one not in (None, "") and (one == two or are_same(one, two))


def judge(
    model: object, rubric: str = _RUBRIC, *, key: str | None = None, accept: float = 0.8, reject: float = 0.3
) -> Verifier:
    """Has `model` grade the output from 0 to 1 by `rubric`: `accept` or more accepts, `reject` or less escalates.

    A grade between the two is left to the next verifier. `key` names the field of the output that holds the answer.
    """
    check_number("judge's accept", accept)
    check_number("judge's reject", reject)
    if not (0 < accept <= 1 and 0 <= reject <= 1):
        raise UsageError(
            f"A judge's grades run from 0 to 1, so accept={accept} and reject={reject} must lie there too."
        )
    grader = scorers.judge(model, rubric, key=key)
    name = f"{repr(grader)[:-1]}, accept={accept}, reject={reject})"
    return Verifier(name, partial(_graded, grader, accept, reject), [name], grader.models)


def _graded(grader: Judge, accept: float, reject: float, run: CascadeRun, output: Any) -> Steps[bool | None]:
    try:
        score = yield from run.ask(grader, None, output, run.input)
    except (CallRefused, UsageError):
        raise
    except RolecastError as error:  # A judge that is down or gives no grade leaves the doubt as it was.
        logging.getLogger("rolecast").warning("A cascade's judge gave no verdict: %s", error)
        return None
    return None if reject < score < accept else bool(score >= accept)
