"""Ready-made verifiers for `rolecast.Cascade`. A plain function of the output is one too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rolecast._inputs.scoring import scorers
from rolecast._serving.verifiers import Agreement, Judged, Verifier
from rolecast._util.errors import UsageError, check_count, check_number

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
    return Agreement(samples, key, same)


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
    return Judged(scorers.judge(model, rubric, key=key), accept, reject)
