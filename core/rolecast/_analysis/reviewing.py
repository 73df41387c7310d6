"""One sitting of a reviewer: which pair to show next, on which side, and what becomes of the answer."""

from __future__ import annotations

import copy
import hashlib
from dataclasses import replace
from typing import Any, NamedTuple

from rolecast._analysis.case import Case
from rolecast._analysis.proof import USUAL_LIMIT
from rolecast._analysis.reviews import Pair, outcome_of
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.records import Judgment, Trial
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._util.errors import UsageError, check_count, shown

_SMALLEST_PLAN = 30  # A smaller limit is taken for one part of a review of the usual length.


class Question(NamedTuple):
    """Two runs on one input, in an order that doesn't tell which is today's."""

    case: Case
    pair: Pair
    judgment: Judgment
    """As it would be if the first were better."""

    @property
    def sides(self) -> tuple[Trial, Trial]:
        ours, theirs = self.pair.candidate, self.pair.baseline
        return (ours, theirs) if self.judgment.better > 0 else (theirs, ours)

    def outputs(self) -> list[Any]:
        """Where either run wrote or raised, each is a dict that tells of that too."""
        outcomes = list(map(outcome_of, self.sides))
        is_plain = not any(each["writes"] or "error" in each for each in outcomes)
        return [each["output"] for each in outcomes] if is_plain else outcomes


class Sitting:
    """Asks about at most `limit` pairs, and stores each judgment as it is made."""

    def __init__(self, analysis: Analysis, limit: int) -> None:
        snapshot, check = analysis.snapshot, check_count("A review's limit", limit)
        if analysis.baseline is None:
            raise UsageError(
                "A review compares with today's agent, which this study never ran. Resume it with a baseline."
            )
        if snapshot.blind_spots:
            raise UsageError(
                f"This study can't be reviewed, as its measurement can't be trusted. {snapshot.blind_spots[0]}"
            )
        assert snapshot.study
        self._snapshot, self._study, self.limit = snapshot, snapshot.study, check
        self._earlier = self._study.judgments()
        self._planned = self._earlier[0].planned if self._earlier else limit if limit >= _SMALLEST_PLAN else USUAL_LIMIT
        self.made: list[Judgment] = []
        self.proof = copy.copy(analysis.proof)
        self._advance()

    @property
    def snapshot(self) -> StudySnapshot:
        """The study with every judgment so far."""
        return replace(self._snapshot, judgments=[*self._earlier, *self.made])

    def answer(self, better: object) -> None:
        """1 or 2 for the better side of the `question`, or 0."""
        assert self.question
        if isinstance(better, bool) or better not in (0, 1, 2):
            raise UsageError(
                f"A reviewer returns 1 or 2 for the better output, or 0 if neither is, not {shown(better)}. "
                "Its earlier judgments are kept."
            )
        judgment = self.question.judgment
        judgment = judgment._replace(better=0 if better == 0 else judgment.better if better == 1 else -judgment.better)
        self._study.add_judgment(judgment)
        self.made.append(judgment)
        self._advance()

    def undo(self) -> None:
        """Take back the study's last judgment, also one of an earlier sitting."""
        if judgments := self.made or self._earlier:
            self._study.remove_judgment(judgments[-1])
            judgments.pop()
            self._advance()

    def _advance(self) -> None:
        judgments = self.snapshot.judgments
        self.proof.take(judgments)
        found = self.proof.next_pair(judgments, self._planned)
        self.is_settled = found is None
        self.question: Question | None = None
        if found and len(self.made) < self.limit:
            judgment = found[1].judged(1, self._planned)
            # By a hash, so that a pair keeps its sides after an undo or a restart.
            is_first = hashlib.sha256(repr(judgment[:3]).encode()).digest()[0] % 2
            self.question = Question(*found, judgment._replace(better=1 if is_first else -1))
