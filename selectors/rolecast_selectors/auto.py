"""The default selector: a Bayesian search that buys the trials most likely to change the answer, dollar for dollar.

The equations of its model are in `_belief`, and those of its choices in `_decision`.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

from rolecast import Goal
from rolecast.plugin import Combo, Observation, Problem, Proposal, Selector
from rolecast_selectors._belief import Belief, Earlier, Fit
from rolecast_selectors._decision import Planner, Shortlist, Standings, confirming_trials, owed_trials, settled, winner
from rolecast_selectors._evidence import WHOLE, Evidence, EvidenceArrays, Floats, Layout, next_bill
from rolecast_selectors._planned import is_too_far_ahead

_BATCH_SHARE = 0.1  # Batches grow with the search, so the time spent fitting stays level per trial.
_LEAST_BATCH = 4
_STAKE = 0.1  # Of the budget.
_DRAWS = 256
_FINALISTS = 3


class Auto(Selector):
    """Bayesian ranking and selection by value of information.

    One regression shares evidence between combos with a model in common, the baseline and earlier studies included.
    Each batch holds the trials that lower the expected loss of the pick most for their price, and the search stops when
    little loss is left. It has no settings.

    The winner is the combo with the least expected loss over draws from the posterior, so it needn't have the highest
    plain mean. At most a tenth of the budget is in flight at once, whatever `concurrency` says.

    A space of over 256 combos is searched from a shortlist, so a combo whose merit is pure interaction is rarely tried.
    Give such a search a budget, as stopping by itself can take tens of thousands of trials. Rare, very large costs are
    underestimated until one is seen, which matters near `max_cost`.
    """

    hears_baseline = True
    uses_priors = True

    def start(self, problem: Problem) -> None:
        rng = np.random.default_rng(problem.seed % 2**64)
        self._problem = problem
        self._layout = Layout(problem)
        self._evidence = Evidence(self._layout, problem.datapoints)
        self._shortlist = Shortlist(self._layout, self._evidence, rng)
        with _one_blas_thread():
            self._earlier = [_read_earlier(problem, self._layout, trials) for trials in problem.priors if trials]
        draws = rng.standard_normal((3, self._shortlist.longest, _DRAWS))
        self._draws = np.concatenate([draws, -draws], axis=2)
        self._fit = Fit()
        self._queue: deque[tuple[Combo, float]] = deque()
        self._in_flight: dict[Proposal, float] = {}
        self._resume_at = 0
        self._settled = self._confirming = False
        self._best: tuple[int, Combo | None] = (0, None)

    def ask(self) -> Proposal | None:
        evidence = self._evidence
        if is_too_far_ahead(self._problem, evidence.in_flight, evidence.told):
            return None
        while (self._queue or evidence.told >= self._resume_at) and sum(self._in_flight.values()) <= self._stake:
            if not self._queue:
                with _one_blas_thread():
                    self._queue.extend(self._plan())
            if not self._queue:
                # Nothing is worth buying, unless the trials in flight say otherwise.
                self._resume_at = evidence.told + max(1, evidence.in_flight // 2)
                break
            combo, price = self._queue.popleft()
            if (datapoint := evidence.next_datapoint(combo, in_order=self._confirming)) is not None:
                evidence.take(combo, datapoint)
                self._in_flight[proposal := Proposal(combo, datapoint)] = price
                return proposal
        return None

    def tell(self, observation: Observation) -> None:
        self._in_flight.pop(Proposal(observation.combo, observation.datapoint), None)
        self._evidence.add(observation)

    def best(self) -> Combo | None:
        if self._best[0] != self._evidence.told:
            with _one_blas_thread():
                decision = self._weigh()
                chosen = winner(decision)
            self._best = (self._evidence.told, None if chosen is None else decision.belief.observed.combos[chosen])
        return self._best[1]

    def finalists(self) -> list[Combo]:
        """After the winner, those that would win if the goal allowed no loss, which are likelier to be proven."""
        if not self._evidence.scores.count:
            return []
        with _one_blas_thread():
            decision = self._weigh(
                replace(self._problem.goal, max_loss=0, tolerance=0, cost_weight=0, latency_weight=0)
            )
        combos = decision.belief.observed.combos
        safest = [combos[i] for i in np.argsort(decision.losses) if decision.allowed[i]]
        return [combo for combo in dict.fromkeys([self.best(), *safest]) if combo is not None][:_FINALISTS]

    @property
    def _stake(self) -> float:
        """The most dollars to commit before their trials are in, so that a small budget is spent in many steps."""
        return math.inf if self._problem.budget is None else _STAKE * self._problem.budget

    def _weigh(self, goal: Goal | None = None) -> Standings:
        """Changes nothing, so that asking for the best so far leaves the search on its course."""
        observed = EvidenceArrays(self._evidence, self._shortlist.combos())
        return Standings(
            Belief(goal or self._problem.goal, self._layout, observed, self._earlier, self._fit), self._draws
        )

    def _plan(self) -> list[tuple[Combo, float]]:
        """The next combos to run, each with the dollars that its trial is expected to take."""
        decision = self._weigh()
        self._fit, self._best = decision.belief.scores.fit, (0, None)
        if not self._layout.whole:
            aimed = self._shortlist.is_aimed
            self._shortlist.renew(decision)
            decision = decision if aimed else self._weigh()
        belief, budget = decision.belief, self._problem.budget
        prices = self._prices(belief)
        # Until a trial has shown what things cost, a few go first.
        dollars = (
            prices
            if belief.priced
            else np.full(len(prices), 0.0 if self._evidence.told else self._stake / _LEAST_BATCH)
        )
        left = math.inf if budget is None else budget - self._evidence.spent - sum(self._in_flight.values())
        self._settled = settled(decision, self._settled)
        chosen = owed_trials(decision) if self._settled else confirming_trials(decision, budget, left)
        self._confirming = self._settled or bool(chosen)
        if not self._confirming:
            affordable = left / prices if budget is not None and belief.priced else None
            least = max(_LEAST_BATCH, len(prices) // (8 if self._layout.whole else 16))
            chosen = Planner(decision, prices, affordable).plan(
                least, _BATCH_SHARE, self._stake if belief.priced else math.inf
            )
        return [(belief.observed.combos[i], dollars[i]) for i in chosen]

    def _prices(self, belief: Belief) -> Floats:
        """What each combo's next trial takes from the user: its bill, and a little for the time that it takes."""
        bills = next_bill(belief.observed, self._layout, belief.slots, belief.cost)
        problem = self._problem
        # Where trials will run out before dollars do, each uses up as much as any other.
        counted = problem.max_trials is not None and (
            problem.budget is None or problem.max_trials * bills.mean() < problem.budget
        )
        return np.asarray(bills + (1.0 if counted else 0.01) * bills.mean())


def _read_earlier(problem: Problem, layout: Layout, trials: Sequence[Observation]) -> Earlier:
    """What the same model makes of an earlier study's trials."""
    evidence = Evidence(layout, 1 + max(seen.datapoint for seen in trials))
    for seen in trials:
        evidence.add(seen)
    combos = sorted(evidence.tracks, key=lambda combo: -evidence[combo].score.count)[:WHOLE]
    scores = Belief(Goal(), layout, EvidenceArrays(evidence, combos), (), Fit()).scores
    return Earlier(layout.centred(scores.effects), {combo: own[0] for combo, own in scores.fit.own.items()})


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def _one_blas_thread() -> AbstractContextManager[object]:
    """On matrices this small, BLAS threads mostly wait for each other, and far longer when the cores are busy."""
    limiter: AbstractContextManager[object] = _blas().limit(limits=1, user_api="blas")
    return limiter
