"""Doubts about the scorer: whether its scores can tell a good model from a useless one."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Literal, NamedTuple, TypeAlias

from rolecast._analysis.measurements import Measurements, gather
from rolecast._analysis.phase import FEWEST, PhaseAnalysis, Standings
from rolecast._engine.domain.records import BASELINE, Datapoint, Trial
from rolecast._engine.domain.selector import Combo, Goal
from rolecast._engine.store.snapshot import StudySnapshot, TrialRow

Flaw: TypeAlias = Literal["floor", "chance", "unsteady"]
Scores: TypeAlias = Mapping[str, float]
"""One combo's, by datapoint."""

UNGRADED = ("no grade", "Unavailable")
"""The causes of trials that ran, and that the scorer gave no score."""
RARE_CLASSES = (
    "The best combo does no better than always giving the commonest answer. It is within the goal only because the "
    "other answers are rare. Add examples of those, or allow a smaller loss."
)

_Z = 2.0
_LEAST_LEAD = 0.05
"""A smaller lead over a useless model is never enough, however many datapoints show it."""
_CLEAR_LEAD = 0.25
"""This share of the way from a useless model's score to full marks is enough, however few show it."""
_HOPELESS_LEAD = 0.125
"""Once the lead is surely below this, more trials would be a waste."""
_STEADY = 0.5
_CLASS_SIZE = 5
_IN_CLASSES = 0.8
_QUOTED = 120

_NEARLY_ALL = 0.9


class _Estimate(NamedTuple):
    """A mean score with its Wilson interval, and what a useless model would get in its place."""

    useless: float
    mean: float
    low: float
    high: float


class Signal:
    """Compares scores from 0 to 1 with what a useless model would get.

    That is 0, the floor. Where the labels are k classes it is also chance: a model that ignores its input passes 1 / k
    of the time, averaged over the classes, however common each is. On another scale no score is known to be useless.
    Unless they are `labelled`, the scores are today's agent's against its own earlier answers.
    """

    def __init__(self, datapoints: Sequence[Datapoint], goal: Goal, *, labelled: bool) -> None:
        self._labelled = labelled
        self._least_lead = max(goal.margin, _LEAST_LEAD)
        self._classes = _classes(datapoints) if labelled else {}
        self._class_count = len(set(self._classes.values()))

    def why_useless(self, scores: Scores) -> Flaw | None:
        """None if these scores stand clear of a useless model's, by more than the loss that the goal allows."""
        for flaw, estimate in self._estimates(scores).items():
            if flaw == "unsteady":
                if estimate.mean < _STEADY:
                    return flaw
                continue
            is_close = estimate.mean - estimate.useless < _CLEAR_LEAD * (1 - estimate.useless)
            may_be_useless = estimate.low - self._least_lead <= estimate.useless <= estimate.high + self._least_lead
            if is_close and may_be_useless:
                return flaw
        return None

    def surely_useless(self, scores: Scores) -> bool:
        """Whether there are enough of them to stop on."""
        if (flaw := self.why_useless(scores)) is None:
            return False
        estimate = self._estimates(scores)[flaw]
        return estimate.high < (_STEADY if flaw == "unsteady" else estimate.useless + _HOPELESS_LEAD)

    def surely_useful(self, scores: Scores) -> bool:
        estimates = self._estimates(scores).values()
        return bool(scores) and all(estimate.low > estimate.useless + _LEAST_LEAD for estimate in estimates)

    def _estimates(self, scores: Scores) -> dict[Flaw, _Estimate]:
        values = list(scores.values())
        if len(set(values)) == 1 and values[0] < 0:  # On any scale, one bad mark for all tells nothing.
            values = [0.0] * len(values)
        if not values or min(values) < 0 or max(values) > 1:
            return {}
        mean, pass_or_fail = fmean(values), set(values) <= {0, 1}
        estimates: dict[Flaw, _Estimate] = {}
        if not self._labelled and pass_or_fail:
            # Where today's agent differs from itself, every answer fails, the good with the bad.
            estimates["unsteady"] = _estimate(_STEADY, mean, len(values))
        estimates["floor"] = _estimate(0.0, mean, len(values))
        by_class = defaultdict(list)
        for datapoint in scores.keys() & self._classes.keys():
            by_class[self._classes[datapoint]].append(scores[datapoint])
        if by_class and pass_or_fail:
            balanced = fmean(map(fmean, by_class.values()))
            size = len(by_class) ** 2 / sum(1 / len(members) for members in by_class.values())
            estimates["chance"] = _estimate(1 / self._class_count, balanced, size)
        return estimates


def explain(flaw: Flaw, score: float, worst: Trial, expected: object, *, labelled: bool) -> str:
    """Why there is no advice, and the fix. The `score` and the `worst` trial are those of today's agent."""
    if worst.error:
        return f"The agent scores only {score:.2f}, too little to compare models by. It fails with: {worst.error:.300}"
    example = f"For example, {_quoted(worst.output)} scored {worst.score:.2g} where {_quoted(expected)} was expected."
    if not labelled:
        return (
            f"Today's agent seldom agrees with itself: run twice, it scores {score:.2f} against its own answers. "
            f"So agreement can't tell a good model from a bad one. {example} Use a scorer that lets the wording "
            "differ, such as a judge (--judge MODEL), or give the dataset expected answers."
        )
    if flaw == "chance":
        return (
            f"The scores are at chance: {score:.2f} is about what guessing gets, so they can't tell a good model "
            f"from a bad one. {example} Check that each input holds the whole question, and that the expected "
            "answers belong to their rows."
        )
    return (
        f"The scores are near zero: at {score:.2f}, they can't tell a good model from a bad one. {example} "
        "If that answer is right, choose a scorer that fits it, such as contains, numeric or a judge. "
        "If it is wrong, check that each input holds the whole question."
    )


def explain_ungraded(error: str | None) -> str:
    return (
        f"The scorer gave most trials no score. The first time: {error}\n"
        "Mend the scorer, or choose another model as the judge, and run again: cached calls are free."
    )


def _quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _QUOTED else f"…{text[-_QUOTED:]}"  # An answer is usually at the end.


def _estimate(useless: float, mean: float, size: float) -> _Estimate:
    centre = (mean * size + _Z**2 / 2) / (size + _Z**2)
    reach = _Z * math.sqrt(mean * (1 - mean) * size + _Z**2 / 4) / (size + _Z**2)
    return _Estimate(useless, mean, centre - reach, centre + reach)


def _classes(datapoints: Sequence[Datapoint]) -> dict[str, str]:
    """Each datapoint's label, if nearly all have one of a few. Otherwise nothing."""
    labels = {point.id: str(point.expected) for point in datapoints if isinstance(point.expected, (str, int))}
    sizes = Counter(labels.values())
    classes = {datapoint: label for datapoint, label in labels.items() if sizes[label] >= _CLASS_SIZE}
    are_classes = len(classes) >= _IN_CLASSES * len(datapoints) and len(set(classes.values())) > 1
    return classes if are_classes else {}


def no_signal(snapshot: StudySnapshot, search: PhaseAnalysis) -> str | None:
    """Why the scores can't tell good from bad, with the fix.

    Advice compares the leader with today's agent, so it is void if neither does better than a useless model would.
    """
    if unscored := _ungraded(snapshot, search) or _nothing_to_agree_with(snapshot):
        return unscored
    keys = [key for key in (BASELINE, search.leader) if key is not None and search.measurements.get(key)]
    labelled = not (snapshot.unlabelled and BASELINE in keys)
    if not labelled:  # No candidate can agree with what doesn't repeat.
        keys = [BASELINE]
    signal = Signal(snapshot.datapoints, snapshot.goal, labelled=labelled)
    flaws = [signal.why_useless(_by_datapoint(snapshot, search.measurements[key])) for key in keys]
    if flaws == [None, "chance"] and search.winner is not None:
        today, leader = (search.measurements[key] for key in keys)
        return RARE_CLASSES if leader.loss_to(today) <= snapshot.goal.margin else None
    if not flaws or not all(flaws) or search.measurements[keys[-1]].never_worked:  # The advice says that itself.
        return None
    measured = search.measurements[keys[0]]
    if len(measured) < FEWEST:
        return None
    worst = int(measured.scores.argmin())
    trial = snapshot.trials[int(measured.first_trials[worst])]
    expected = snapshot.datapoints[int(measured.datapoints[worst])].expected
    assert flaws[0]
    return explain(flaws[0], measured.score, trial, expected, labelled=labelled)


def _by_datapoint(snapshot: StudySnapshot, measured: Measurements) -> dict[str, float]:
    ids = (snapshot.datapoints[place].id for place in measured.datapoints.tolist())
    return dict(zip(ids, measured.scores.tolist(), strict=True))


def _ungraded(snapshot: StudySnapshot, search: PhaseAnalysis) -> str | None:
    if any(measured.can_win for measured in search.measurements.values()):
        return None
    first = next((row for row in snapshot.rows() if row.cause in UNGRADED), None)
    if first is None or (trial := snapshot.trials[first.index]).output is None:
        return None
    return explain_ungraded(trial.error)


def _nothing_to_agree_with(snapshot: StudySnapshot) -> str | None:
    """Without labels, a combo that crashes where today's agent does would agree with it."""
    if not snapshot.unlabelled:
        return None
    rows = [row for row in snapshot.rows() if row.combo == BASELINE or row.cause == "no reference"]
    failed = [row for row in rows if row.cause == "no reference" or (row.cause and row.status != "unavailable")]
    if not failed or len(failed) < _NEARLY_ALL * len(rows) or not any(row.combo == BASELINE for row in rows):
        return None
    error = snapshot.trials[failed[0].index].error
    return f"Today's agent fails on nearly every input, so there is nothing to agree with. {error}"


def in_question(snapshot: StudySnapshot, search: PhaseAnalysis) -> list[Combo]:
    """The combos with doubtful answers that, read the other way, would change which one is best. Empty if none would.

    Each doubt goes against the winner and for its rivals. The baseline's go each way in turn, since under `max_loss`
    a lower baseline lets cheaper combos in.
    """
    doubted = {key for key, measured in search.measurements.items() if measured.unread or measured.unsure}
    if not doubted:
        return []
    # A selector's own winner can't be worked out again, so the standings are compared with themselves.
    winner, leader = search.winner, search.standings.winner(None)
    for losers in ({winner}, {winner, BASELINE}) if BASELINE in doubted else ({winner},):
        otherwise = gather(replace(snapshot, rows=partial(_read_otherwise, snapshot, losers)))["search"]
        rival = Standings(otherwise, snapshot.goal, search.scale).winner(None)
        if rival not in (winner, leader):
            return [key for key in (rival, winner, BASELINE) if key is not None and key in doubted] or list(doubted)
        if winner is not None and _beats_baseline(search.measurements, winner) > _beats_baseline(otherwise, winner):
            return [key for key in (BASELINE, winner) if key in doubted]
    return []


def _read_otherwise(snapshot: StudySnapshot, losers: set[Combo | None]) -> Iterator[TrialRow]:
    for row in snapshot.rows():
        score = 1.0 if row.combo not in losers else 0.0 if row.score == 1 else row.score
        yield row._replace(score=score) if row.doubt else row


def _beats_baseline(measurements: Mapping[Combo, Measurements], key: Combo) -> bool:
    return BASELINE in measurements and measurements[key].loss_to(measurements[BASELINE]) < 0
