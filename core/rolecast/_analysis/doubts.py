"""Doubts about the scorer: whether it can tell good from bad, and whether unsure readings decided the search."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from rolecast._analysis.measurements import Measurements, gather
from rolecast._analysis.phase import FEWEST, PhaseAnalysis, Standings
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.domain.signal import RARE_CLASSES, UNGRADED, Signal, explain, explain_ungraded
from rolecast._engine.domain.space import Combo
from rolecast._engine.store.snapshot import StudySnapshot, TrialRow

_NEARLY_ALL = 0.9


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
    if flaws == [None, "chance"] and search.winner is not None and _is_within_goal(snapshot, search, keys[1]):
        return RARE_CLASSES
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


def _is_within_goal(snapshot: StudySnapshot, search: PhaseAnalysis, key: Combo) -> bool:
    allowed = snapshot.goal.max_loss or snapshot.goal.tolerance
    return search.measurements[key].loss_to(search.measurements[BASELINE]) <= allowed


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
        otherwise = gather(replace(snapshot, rows=_read_otherwise(snapshot, losers)))["search"]
        rival = Standings(otherwise, snapshot.goal, search.scale).winner(None)
        if rival not in (winner, leader):
            return [key for key in (rival, winner, BASELINE) if key is not None and key in doubted] or list(doubted)
        if winner is not None and _beats_baseline(search.measurements, winner) > _beats_baseline(otherwise, winner):
            return [key for key in (BASELINE, winner) if key in doubted]
    return []


def _read_otherwise(snapshot: StudySnapshot, losers: set[Combo | None]) -> Callable[[], Iterator[TrialRow]]:
    def score(row: TrialRow) -> float | None:
        if row.combo not in losers:
            return 1.0
        return 0.0 if row.score == 1 else row.score

    return lambda: (row._replace(score=score(row)) if row.doubt else row for row in snapshot.rows())


def _beats_baseline(measurements: Mapping[Combo, Measurements], key: Combo) -> bool:
    return BASELINE in measurements and measurements[key].loss_to(measurements[BASELINE]) < 0
