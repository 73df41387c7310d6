"""Buys the trials that follow the selector's choice: those that settle the verdict, and those that explain losses."""

from __future__ import annotations

import asyncio
import math

from rolecast._analysis.blame import Ablation, Blame, explained
from rolecast._analysis.case import EARLY, PLANNED, Case
from rolecast._analysis.proof import MOST_CANDIDATES, OUT
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.domain.selector import Combo
from rolecast._engine.search.executor import Job
from rolecast._engine.search.search import Search
from rolecast._engine.search.stages import Listed, Reserve, Work
from rolecast._engine.search.trials import Extension
from rolecast._engine.store.snapshot import read_snapshot
from rolecast._engine.store.study import StopReason

_LARGE_SPACE = 64  # Combos. A pick from more is tested on datapoints that the selector never had.
_EXPLORED, _EXPLORED_SHARE = 100, 0.25  # The selector gets whichever is more.
_MOST_KEPT_BACK = 0.6  # Of the budget.
_FINALISTS_COST = 0.75  # Together, as a share of the baseline's, before anything is known of them.
_FEWEST_LOSSES = 6  # A proof is in reach on so many datapoints that the goal would allow this many losses.

_FIRST_STEP, _GROWTH = 30, 1.5
_OVERWHELMING = EARLY / 5  # To stop early. It is asked after every step, so it is stricter than the verdict.
_WORTH_TRYING = 0.05  # The chance of a proof.
_ENOUGH_TO_REVIEW = 1000  # Datapoints. More add little to what a hundred reviews show.
_UNLIKE, _ENOUGH_IF_UNLIKE = -0.6, 300  # Fewer will do for a candidate whose answers mostly differ from today's.
_BARGAINS = 2

_MOST_LOSSES = 20
_ABLATIONS_SHARE = 0.05  # Of the budget, over all of a study's runs.
_TRIALS_PER_LOSS = 3


class Proving(Extension):
    """Keeps datapoints and money back for a proof, and then buys it. It serves a selector that names finalists."""

    def __init__(self, search: Search) -> None:
        self._search, self._settings = search, search.settings

    def before_selecting(self) -> None:
        search, settings = self._search, self._settings
        today, datapoints = search.schedule.totals.get(BASELINE), search.schedule.searched
        if not (settings.selector.hears_baseline and settings.goal.margin and today):
            return
        needed = _FEWEST_LOSSES * max(abs(today.mean_score), 1.0) / settings.goal.margin
        explored = max(_EXPLORED, int(_EXPLORED_SHARE * datapoints))
        if settings.lineup.space(search.prices).size > _LARGE_SPACE and datapoints - explored >= needed:
            search.explored, datapoints = explored, datapoints - explored
        each = today.mean_outlay * (1 + _FINALISTS_COST + (not settings.labelled))
        dollars = min(datapoints * each, _MOST_KEPT_BACK * (settings.budget or 0.0))
        if datapoints >= needed and dollars >= needed * each:
            search.kept_back = dollars

    async def after_selecting(self, reason: StopReason, reserve: Reserve) -> StopReason:
        search, schedule = self._search, self._search.schedule
        assert search.chooser
        if not (self._settings.baseline and (finalists := search.chooser.finalists())):
            return reason
        if not (self._settings.labelled or self._settings.against_today):
            # The selector went by agreement, which hides a cheap combo that is as right in other words.
            working = [key for key, totals in schedule.totals.items() if key != BASELINE and totals.scored]
            cheapest = sorted(working, key=lambda key: schedule.totals[key].mean_outlay)[:_BARGAINS]
            finalists = list(dict.fromkeys([*finalists, *cheapest]))
        first = search.explored if search.explored < schedule.searched else 0
        if first:  # Those that have met fresh datapoints count as candidates for good, so a resume adds no others.
            earlier = [key for key in schedule.totals if key != BASELINE and schedule.has(key, first)]
            finalists = earlier or finalists
        if search.kept_back and reason == "budget" and not first and self._takes_every_combo():
            reason = "finished"  # The selector only left the rest of its work to this stage.
        stop: StopReason = "finished"
        while True:
            search.chooser.decide()
            analysis = Analysis(read_snapshot(search.study))
            search.chooser.leader = analysis.search.winner
            if stop != "finished":
                return stop
            if not first and (winner := analysis.search.winner) is not None and winner not in finalists:
                finalists.append(winner)  # The trials so far have changed the pick.
            keys = [key for key in finalists if key not in analysis.proof.todays]
            if not first or all(schedule.has(key, first) for key in keys):
                keys = self._worth_running(analysis, finalists, first)
            if not (step := self._next_step(keys, first)):
                return reason
            stop = await search.dispatcher.run(Listed("proving", step, reserve))

    def _takes_every_combo(self) -> bool:
        space = self._settings.lineup.space(self._search.prices)
        return self._settings.goal.max_loss is not None and space.size <= MOST_CANDIDATES

    def _next_step(self, keys: list[Combo], first: int) -> list[list[Work]]:
        """Takes these and the baseline side by side, to half as far again as the one that is furthest behind."""
        schedule, keys = self._search.schedule, [BASELINE, *keys] if keys else []
        places = range(first, schedule.searched)
        reached = next((at - first for at in places for key in keys if not schedule.has(key, at)), None)
        step = places[: 0 if reached is None else max(_FIRST_STEP, int(_GROWTH * reached))]
        return [work for at in step for key in keys if (work := schedule.work(key, at))]

    def _worth_running(self, analysis: Analysis, finalists: list[Combo], first: int) -> list[Combo]:
        """The candidates whose next trials may yet change the verdict."""
        proof, goal = analysis.proof, self._settings.goal
        if analysis.snapshot.blind_spots:
            return []
        entrants = analysis.search.entrants
        keys = [key for key in entrants if key not in proof.todays and not entrants[key].never_worked]
        cases = [case for case in map(proof.case, keys) if _is_plausible(case)]
        if first or len(cases) > MOST_CANDIDATES:
            cases = [case for case in cases if case.key in finalists]
        if not goal.margin and not analysis.snapshot.by_agreement:  # Only a lead can be proven.
            cases = [case for case in cases if case.key == finalists[0] and (case.pair is None or case.z > 0)]
        if proven := [case for case in cases if case.is_proven(proof.tail(_OVERWHELMING))]:
            secured = max(case.saves.values.mean for case in proven)
            is_final = not goal.margin or (goal.max_loss is None and any(case.key == finalists[0] for case in proven))
            cases = [case for case in cases if not is_final and (case.pair is None or case.saves.values.mean > secured)]

        def horizon(running: list[Case]) -> float:
            """How many datapoints these would have, with the baseline, when the data or the money ends."""
            totals, left = self._search.schedule.totals, self._search.broker.remaining()
            each = sum(totals[key].mean_outlay for key in (BASELINE, *(case.key for case in running)))
            affordable = min(case.size for case in running) + left / each if left is not None and each else math.inf
            return min(self._search.schedule.searched - proof.start, affordable)

        def is_promising(case: Case) -> bool:
            if case.size < _FIRST_STEP / 2 or (
                (case.by_agreement or case.leaves_out_differences) and not _has_enough_to_review(case)
            ):
                return True
            return case.assurance(horizon([case]), proof.tail(PLANNED)) >= _WORTH_TRYING

        promising = list(filter(is_promising, cases))
        if not promising and not proven and goal.margin:  # More trials may still refute one, or make a better guess.
            promising = [case for case in cases if not case.is_refuted and not case.by_agreement]
        # A candidate that is shown to be out of the running leaves its share of the risk to the others.
        is_affordable = promising and horizon(cases) >= horizon(promising)
        return [case.key for case in (cases if is_affordable else promising)]


def _is_plausible(case: Case) -> bool:
    if case.pair is None or case.leaves_out_differences:
        return not case.is_refuted
    return not case.is_refuted if case.by_agreement else case.z > OUT


def _has_enough_to_review(case: Case) -> bool:
    return case.size >= (_ENOUGH_IF_UNLIKE if case.scores.mean < _UNLIKE else _ENOUGH_TO_REVIEW)


class Ablations(Extension):
    """Runs the winner again where it lost, with today's models in some roles, to trace each loss to a role.

    These trials are chosen by their results, so they are off the record. They take only money that is left over.
    """

    def __init__(self, search: Search) -> None:
        self._search, self._settings = search, search.settings

    async def after_search(self, reason: StopReason) -> None:
        search, settings, outcome = self._search, self._settings, self._search.study.outcome
        has_ended = reason in ("finished", "budget") and not (search.dispatcher.halted or outcome.blind_spots)
        is_wanted = settings.baseline and settings.selector.hears_baseline and not settings.limits.trials
        if not (has_ended and is_wanted and search.chooser) or settings.is_check:
            return
        outcome.stop_reason = reason  # The report will see the same winner.
        search.chooser.decide()
        analysis = Analysis(read_snapshot(search.study))
        if (combo := explained(analysis)) is None or len(combo.combo) < 2 or analysis.snapshot.blind_spots:
            return
        blame, points = Blame(analysis, combo), {point.id: point for point in settings.dataset}
        each = max(search.schedule.totals[key].mean_outlay for key in (BASELINE, combo._key)) / settings.repeats
        same = {role: label for role, label in combo.combo.items() if role not in blame.changes_of(combo._key)}
        while needed := blame.missing(_MOST_LOSSES)[: self._affordable(each)]:
            jobs = (Job(points[id], same | made, repeat=repeat, purpose="ablation") for id, repeat, made in needed)
            reports = await asyncio.gather(*map(search.trials.score_aside, jobs))
            bought = [
                Ablation.of(report.trial, made)
                for report, (_, _, made) in zip(reports, needed, strict=True)
                if report.trial and report.trial.score is not None
            ]
            blame.ablations += bought
            outcome.ablations += bought
            if len(bought) < len(needed):  # The budget, an outage or an error is no reason to fail a finished search.
                return

    def _affordable(self, each: float) -> int:
        """How many losses to work on at once, so that the money finishes those that it starts."""
        broker = self._search.broker
        if broker.cap is None or not each:
            return self._settings.concurrency
        dollars = min(_ABLATIONS_SHARE * broker.cap - broker.spending.get("ablation", 0.0), broker.remaining() or 0.0)
        return min(math.ceil(max(dollars // each, 0) / _TRIALS_PER_LOSS), self._settings.concurrency)
