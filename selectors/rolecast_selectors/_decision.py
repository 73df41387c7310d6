"""`Auto`'s decisions: which combos to weigh, which trials to buy, when to stop and what to name.

In each draw of the truth from the posterior, the loss of naming combo c is

    max(0, top − tolerance − utility(c))  −  worth × saving(c)  +  BROKEN_LIMIT × [c misses a limit]

`top` is the highest utility, or under `max_loss` the baseline's score.

A stride of n trials of combo c is worth  Σ_questions weight × Cov(question, trial of c)² / Var(mean of the n trials).
Each question asks whether a rival's loss is below the leader's. If that difference has mean m and standard deviation s,
its weight is φ(m / s) / 2s, where φ is the normal density. The strides with the most value for their price are bought.

The search stops when the leader's expected regret is small (`settled`) and no combo is owed trials (`owed_trials`).
"""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from rolecast import Goal
from rolecast.plugin import Combo, Means, Observation
from rolecast_selectors._belief import Belief
from rolecast_selectors._evidence import (
    BASELINE,
    TINY,
    Evidence,
    Flags,
    Floats,
    Ints,
    Layout,
    Track,
    density,
    open_share,
)

# In standard deviations of a score.
BROKEN_LIMIT = 0.25
_LEAST_WORTH, _MOST_WORTH = 0.05, BROKEN_LIMIT / 2  # However wide the tolerance, a saving is not worth a broken limit.
_NEAR_TIE = 0.02  # The tolerance of a goal that has none, in a large space with a baseline.

_LUCK = 2.0  # Standard errors of a lead over the baseline that don't raise the top.
_LIKELY = 0.4  # The least chance of being within the tolerance that a saving can make up for.
_THIN_EVIDENCE = 3.0  # In trials.
_UNTRIED = 0.15  # In a large space, the share of the whole saving that is given up for a combo with a fair trial.
_PLAUSIBLE = 0.25  # The least chance of meeting the limits.
_MOST_QUESTIONS = 48

FAIR_TRIAL = 30
"""Datapoints that a combo meets before it is trusted to have won, tied or narrowly lost."""

_STRIDE = 0.15  # A combo advances by this share of its trials at a time.
_REACH = 0.3  # The share of the remaining budget that one combo might get.
_LEAST_EXPONENT = 0.6
_FAIR_LOOK, _DISCOUNT = 10, 0.6  # Trials, and how far the price moves towards a typical one.
_COST_MATTERS = 0.1  # The spread of the charge for cost, in standard deviations of a score, for an exponent of 1.

_KEPT = 32  # Of each kind: the most promising of those tried, and the most tried.
_NEWCOMERS = 32  # Of each kind: near the leader, and drawn afresh.
_EXCHANGE_RATES = np.append(0, np.geomspace(0.02, 200, 24))

# In points: hundredths of the range of scores.
_NEGLIGIBLE = 1.0  # A miss this small isn't worth chasing.
_ACCEPTED = 0.18  # The expected loss beyond it.

_EARLY = 0.4  # Until this share of brute force is spent, going on is cheap, so less loss is accepted.
_LONGEST_DATASET, _LARGEST_SPACE = 400, 100  # Beyond these, brute force is no yardstick for what a search may cost.
_REOPENING = 2.0  # Times the accepted loss.

# Trials owed whatever the model says: an allowance for the whole space, and bounds on one combo's part of it.
_FIRST_LOOK, _FEWEST, _MOST_AT_FIRST = 250, 3, 8
_SECOND_LOOK = 500  # For rivals that are not ruled out.
_CLEAR_SAVING = 0.8  # Of the leader's cost.
_RULED_OUT = 2.5  # Standard deviations behind the leader.
_CONFIRMING = 0.2  # The most of a budget that is kept for the leader of a large space.
_HOPELESS = 300  # Trials with not one score.


class Questions(NamedTuple):
    """Each asks whether a rival's loss is below the leader's."""

    weights: Floats
    """The rate at which expected loss falls as the estimate of that difference gains variance."""
    contrasts: Floats
    """A row for each: how the difference moves with each combo's score."""
    side: Floats
    """By combo, the worth of knowing its cost, latency and availability exactly."""


class Standings:
    def __init__(self, belief: Belief, draws: Floats) -> None:
        """`draws` holds standard normal numbers: three blocks, each with a row for every combo."""
        self.belief = belief
        goal, observed = belief.goal, belief.observed
        for_score, for_cost, for_limits = draws[:, : len(belief.utility)]
        covariance = belief.covariance + np.diag(1e-8 * np.maximum(np.diag(belief.covariance), 1.0))
        luck = np.linalg.cholesky(covariance) @ for_score
        luck[belief.exact] = 0
        self._utility = belief.utility[:, None] + luck
        self.in_space: Flags = np.array([combo != BASELINE for combo in observed.combos])

        meets, self.chance = np.ones(luck.shape, dtype=bool), np.ones(len(luck))
        """That each combo meets every limit."""
        for shift, limit in enumerate(belief.limits):
            drawn = luck / np.sqrt(np.diag(covariance))[:, None] if limit.on_score else np.roll(for_limits, shift, 1)
            meets &= drawn > -limit.slack[:, None]
            self.chance = self.chance * ndtr(limit.slack)
        self._attainable = float(meets[self.in_space].any(axis=0).mean())

        self.tolerance = (goal.tolerance if goal.max_loss is None else goal.max_loss) / belief.unit
        self.from_today = belief.anchor is not None and (
            goal.max_loss is not None or bool(goal.tolerance) or not belief.layout.whole
        )
        """Whether a lead over the baseline must be shown before it counts."""
        if self.from_today:
            self.tolerance = max(self.tolerance, _NEAR_TIE * (goal.max_loss is None and not goal.tolerance))
        self.worth = self.yardstick = 0.0
        """What it would be worth to save the whole yardstick: the cost of the baseline, or else of the top combo."""
        if belief.priced and (self.tolerance or self.from_today):
            self.worth = min(max(self.tolerance, _LEAST_WORTH * self.from_today), _MOST_WORTH)
        rivals = np.where(meets, self._utility - self._allowance()[:, None], -np.inf)
        if goal.max_loss is not None and belief.anchor is not None:
            rivals[:] = -np.inf
            rivals[belief.anchor] = self._utility[belief.anchor] + self._benefit_of_doubt(belief.anchor)
        self._top = rivals.argmax(axis=0)
        self._shortfall = np.maximum(rivals.max(axis=0) - self.tolerance - self._utility, 0)
        self._side = BROKEN_LIMIT * ~meets + self._dearness(for_cost)
        self.losses: Floats = (self._shortfall + self._side).mean(axis=1)
        """The expected loss of naming each combo."""

        self.allowed: Flags = self.in_space & [track.can_win for track in observed.tracks]
        if (goal.min_score, goal.max_cost, goal.max_latency) != (None, None, None):
            # The winner is shown with its own means, so they must meet the limits, as must what is expected of it.
            self.allowed &= [not goal.shortfall(track.means) for track in observed.tracks]
            self.allowed &= self.chance >= _PLAUSIBLE
        # The model is least to be trusted where it has seen least, so a lucky start must lead by more.
        thinness = (observed.told < observed.datapoints) / (1 + (observed.score.count / _THIN_EVIDENCE) ** 2)
        self.nominee = self._lead(self.allowed, thinness * np.sqrt(np.maximum(np.diag(belief.covariance), 0)))
        """The combo to name if the search ended now."""
        self.leader = self.nominee
        """The combo to test against its rivals. In a large space it may be untried: the cheap ones are tried most."""
        if self.nominee is not None and not belief.layout.whole:
            untried = self.in_space & (observed.told == 0) & (self.chance >= _PLAUSIBLE)
            self.leader = self._lead(self.allowed | untried, 0.0)

    def _lead(self, among: Flags, distrust: Floats | float) -> int | None:
        belief, observed = self.belief, self.belief.observed
        if not among.any():
            return None
        if self.worth and (likely := among & ((self._shortfall <= 1e-9).mean(axis=1) >= _LIKELY)).any():
            among = likely
        merit = -self.losses - distrust
        if not belief.layout.whole:  # The winner is shown with its own trials, so the model's word alone won't do.
            lacking = np.maximum(1 - observed.told / min(FAIR_TRIAL, observed.datapoints), 0)
            merit -= _UNTRIED * max(self.worth, _LEAST_WORTH) * lacking
        top = np.flatnonzero(among & (merit >= merit[among].max() - 1e-9)).tolist()
        chosen = belief.goal.choose({i: observed.tracks[i].means for i in top})
        return int(top[0] if chosen is None else chosen)

    def regret(self, beyond: float) -> float:
        """The expected loss of naming the leader, over that of the true winner, if the first `beyond` is forgiven."""
        if self.leader is None:
            return BROKEN_LIMIT * self._attainable
        losses = self._shortfall + self._side
        excess = losses[self.leader] - losses[self.in_space].min(axis=0)
        if not (self.belief.goal.tolerance or self.belief.goal.max_loss is not None or self.belief.limits):
            excess = np.maximum(excess, self._utility[self.in_space].max(axis=0) - self._utility[self.leader])
        return float(np.maximum(excess - beyond * (not self.worth), 0).mean())

    @property
    def all_lose_too_much(self) -> bool:
        """Under `max_loss`, in every draw. Which of them loses least is then not worth knowing."""
        is_known = self.belief.goal.max_loss is not None and self.from_today and self.belief.layout.whole
        return is_known and bool((self._shortfall[self.in_space] > 0).all())

    def margins(self, against: int) -> tuple[Floats, Floats]:
        """The mean and standard deviation of each combo's utility less that of `against`."""
        utility, covariance = self.belief.utility, self.belief.covariance
        variance = np.diag(covariance) + covariance[against, against] - 2 * covariance[against]
        return utility - utility[against], np.sqrt(np.maximum(variance, TINY))

    def questions(self, reach: Floats) -> Questions:
        """`reach` is the share of the doubt about each combo that the rest of the budget could remove."""
        belief, count = self.belief, len(self.losses)
        leader = int(np.argmin(np.where(self.in_space, self.losses, np.inf))) if self.leader is None else self.leader
        # The loss's expected gradient stands in for the loss (Stein's lemma).
        short = (self._shortfall > 0) | (self._top == np.arange(count)[:, None]) & (not self.tolerance)
        gradient = short.astype(float) @ np.eye(count)[self._top] / short.shape[1] - np.diag(short.mean(axis=1))
        variance, side = np.maximum(np.diag(belief.scores.covariance), 1e-8), self._side.var(axis=1)
        for limit in belief.limits:
            if limit.on_score:
                gradient -= np.diag(BROKEN_LIMIT * density(limit.slack) / np.sqrt(variance))
        side = side + np.diag(gradient) ** 2 * belief.side_variance
        contrasts = gradient - gradient[leader]
        doubt = ((contrasts @ belief.scores.covariance) * contrasts).sum(axis=1) + side + side[leader]
        reach = (variance * reach + variance[leader] * reach[leader]) / (variance + variance[leader])
        deviation = np.sqrt(np.maximum(doubt * reach, TINY))
        z = (self.losses - self.losses[leader]) / deviation
        # A rival that looks better but may not be named yet, such as an untried one, is as urgent as a tied one.
        weights = self.in_space * density(np.maximum(z, 0)) / (2 * deviation)
        weights[leader] = 0
        involved = np.where(np.arange(count) == leader, weights.sum(), weights)
        chosen = np.argsort(-weights * doubt)[:_MOST_QUESTIONS]
        return Questions(weights[chosen], contrasts[chosen], involved * side)

    def _allowance(self) -> Floats:
        """How much of each combo's lead over the baseline may be luck."""
        anchor = self.belief.anchor
        if self.from_today and anchor is not None:
            return _LUCK * self.margins(anchor)[1]
        return np.where(self.in_space, 0.0, np.inf)

    def _benefit_of_doubt(self, anchor: int) -> float:
        """The baseline has few runs, and a cheaper combo that seems to beat it mostly shows that those were unlucky."""
        utility, deviation = self.belief.utility, np.sqrt(np.maximum(np.diag(self.belief.covariance), 0))
        return float(np.clip((utility - deviation).max() - utility[anchor], 0, _LUCK * deviation[anchor]))

    def _dearness(self, draws: Floats) -> Floats:
        if not self.worth:
            return np.zeros(draws.shape)
        belief = self.belief
        mean = belief.cost.mean[:, None] + TINY * belief.cost.mean.max()
        cost = mean * np.exp(np.minimum(np.sqrt(belief.cost.variance)[:, None] / mean, 2) * draws)
        self.yardstick = float(mean[self._top if belief.anchor is None else belief.anchor].mean())
        # Dollars count as they are up to the yardstick, and beyond it as ratios, so that no price outweighs a limit.
        ratio = cost / self.yardstick
        return np.asarray(self.worth * np.where(ratio < 1, ratio, 2 - 1 / ratio))


def winner(decision: Standings) -> int | None:
    return None if decision.nominee is None else _cheapest_twin(decision, decision.nominee)


def twins(decision: Standings, leader: int) -> list[int]:
    """Combos that scored just as the leader did wherever both have run, and that the goal prefers there."""
    tracks, goal = decision.belief.observed.tracks, decision.belief.goal
    rivals = np.flatnonzero(decision.allowed).tolist()
    return [rival for rival in rivals if rival != leader and _outdoes(tracks[rival], tracks[leader], goal)]


def _cheapest_twin(decision: Standings, leader: int) -> int:
    """The leader, or a twin of it that other evidence doesn't put behind: a longer record, or its relatives'."""
    observed, chosen = decision.belief.observed, leader
    margin, deviation = decision.margins(leader)
    depth = observed.told[leader]
    for twin in twins(decision, leader):
        proven = (
            observed.told[twin] >= depth >= min(FAIR_TRIAL, observed.datapoints) and margin[twin] > -deviation[twin]
        )
        close = 2 * observed.told[twin] >= depth and margin[twin] > -0.25 * deviation[twin]
        if (proven or close) and _outdoes(observed.tracks[twin], observed.tracks[chosen], decision.belief.goal):
            chosen = twin
    return chosen


def _outdoes(one: Track, other: Track, goal: Goal) -> bool:
    pairs = [(seen, other.seen[at]) for at, seen in islice(one.seen.items(), FAIR_TRIAL) if at in other.seen]
    if any(_differ(*pair) for pair in pairs):  # Most pairs differ early, which spares reading the rest.
        return False
    pairs = [(seen, other.seen[at]) for at, seen in one.seen.items() if at in other.seen]
    both = [pair for pair in pairs if None not in (pair[0].score, pair[1].score)]
    if not both or any(_differ(*pair) for pair in both):
        return False
    # A failure where the other has a hole still counts in its mean.
    ours, theirs = (_means([pair[side] for pair in pairs]).score for side in (0, 1))
    if ours < theirs - 1e-9 * abs(theirs):
        return False
    unlimited = replace(goal, min_score=None, max_cost=None, max_latency=None)
    return bool(unlimited.choose({side: _means([pair[not side] for pair in both]) for side in (False, True)}))


def _differ(one: Observation, other: Observation) -> bool:
    return None not in (one.score, other.score) and one.score != other.score


def _means(trials: list[Observation]) -> Means:
    scored = [(seen.score, seen.cost, seen.latency) for seen in trials if seen.score is not None]
    score, cost, latency = np.array(scored, dtype=float).mean(axis=0).tolist()
    return Means(score, None if np.isnan(cost) else cost, latency)


class Planner:
    """Tracks how sure the model will be once the trials in flight and those planned are in, whatever they score."""

    def __init__(self, decision: Standings, prices: Floats, affordable: Floats | None) -> None:
        """`affordable` is how many trials of each combo the rest of the budget would buy."""
        observed, scores = decision.belief.observed, decision.belief.scores
        self._datapoints, self._told = observed.datapoints, observed.evidence.told
        self._prices, self._deterrents = prices, _deterrents(decision, prices)
        self._noise = scores.trial_noise * (observed.told + 1) / (observed.score.count + 1)
        self._depth = observed.told.copy()
        self._wanted = decision.in_space.copy()
        self._trials = scores.among_trials.copy()
        reach = np.ones(len(prices))
        if affordable is not None:
            self._wanted &= affordable >= 1
            trials = np.minimum(_REACH * np.maximum(affordable, 1), np.maximum(self._datapoints - self._depth, 1))
            learnable = scores.with_trials.diagonal() ** 2 / (self._trials.diagonal() + self._noise / trials)
            reach = np.minimum(learnable / np.maximum(scores.covariance.diagonal(), TINY), 1)
        questions = decision.questions(reach)
        self._weights = questions.weights
        self._side = questions.side / np.maximum(open_share(observed.told, observed.datapoints), TINY)
        self._questions = questions.contrasts @ scores.with_trials
        for combo in np.flatnonzero(observed.pending):
            self._advance(int(combo), observed.pending[combo])

    def plan(self, least: int, growth: float, most_dollars: float) -> list[int]:
        """The combos to run, by position. Empty only when none has a datapoint left that the budget would pay for.

        Past `least` trials, the batch ends when it adds the share `growth` to the trials so far, or to their price.
        """
        planned: list[tuple[float, int]] = []
        most = max(least, int(growth * self._told))
        left = growth * float(self._prices @ self._depth) * self._told / max(self._depth.sum(), 1)
        longest = np.clip(left / 3 // self._prices, max(1, least // 3), max(1, most // 3))
        while len(planned) < (most if left > 0 else least) and most_dollars > 0:
            if not (wanted := self._wanted & (self._depth < self._datapoints)).any():
                break
            strides = np.minimum(np.ceil(_STRIDE * self._depth + 0.5), longest)
            worth = self._gains(strides) / self._deterrents
            combo = int(np.argmax(np.where(wanted, worth, -1)))
            stride = int(min(strides[combo], self._datapoints - self._depth[combo]))
            # Interleaved, so that the batch is balanced wherever the budget cuts it off.
            planned += [(step / stride, combo) for step in range(stride)]
            self._advance(combo, stride)
            left -= stride * self._prices[combo]
            most_dollars -= stride * self._prices[combo]
        return [combo for _, combo in sorted(planned, key=lambda entry: entry[0])]

    def _gains(self, strides: Floats) -> Floats:
        """The fall in expected loss for each trial of a stride."""
        before, total = self._depth, self._datapoints
        after = np.minimum(before + strides, total)
        strides = np.maximum(after - before, 1)
        spread = np.maximum(self._trials.diagonal(), 0) + self._noise / strides
        side = self._side * (open_share(before, total) - open_share(after, total))
        return np.asarray((self._weights @ self._questions**2 / spread + side) / strides)

    def _advance(self, combo: int, stride: int) -> None:
        link = self._trials[combo].copy()
        gain = link / (max(link[combo], 0) + self._noise[combo] / stride)
        self._questions -= self._questions[:, combo, None] * gain
        self._trials -= link[:, None] * gain
        self._depth[combo] += stride


def _deterrents(decision: Standings, prices: Floats) -> Floats:
    """What divides each trial's gain.

    The combo that may well score highest gets a fair look, however dear it is: its price counts for less at first.
    """
    belief, deterrents = decision.belief, prices ** _price_exponent(decision)
    if belief.goal.cost_weight and belief.layout.whole and not decision.from_today:
        hopes = belief.scores.mean + np.sqrt(np.maximum(belief.scores.covariance.diagonal(), 0))
        top, typical = int(np.argmax(np.where(decision.in_space, hopes, -np.inf))), np.exp(np.log(deterrents).mean())
        if belief.observed.told[top] < _FAIR_LOOK:
            deterrents[top] *= min(typical / deterrents[top], 1.0) ** _DISCOUNT
    return deterrents


def _price_exponent(decision: Standings) -> float:
    """The power of its price that divides a trial's gain.

    At the full price, cheap combos are run nearly out before dear ones get a fair look, and a short budget ends
    first. That does no harm where the goal counts against dear combos anyway.
    """
    belief = decision.belief
    if decision.from_today:
        return 1.0
    weight = belief.goal.cost_weight
    spread = weight * float(np.ptp(belief.cost.mean)) / belief.unit if belief.priced else float(weight > 0)
    return _LEAST_EXPONENT + (1 - _LEAST_EXPONENT) * min(1.0, spread / _COST_MATTERS)


class Shortlist:
    def __init__(self, layout: Layout, evidence: Evidence, rng: np.random.Generator) -> None:
        self._layout, self._evidence, self._rng = layout, evidence, rng
        self._standing: list[Combo] = list(layout.space if layout.whole else layout.space.contenders)
        rng.shuffle(self._standing)  # So that the order in which models are listed breaks no tie.
        self._standing += [BASELINE] * layout.has_baseline
        self._promising: list[Combo] = []
        self._newcomers: list[Combo] = []
        if not layout.whole:
            self._newcomers = self._as_combos(self._best_slots(rng.standard_normal((_NEWCOMERS, len(layout.price)))))
        self.longest = len(self._standing) + (0 if layout.whole else 3 * _KEPT + 2 * _NEWCOMERS)

    @property
    def is_aimed(self) -> bool:
        """False while the newcomers are random ones."""
        return self._layout.whole or bool(self._promising)

    def combos(self) -> list[Combo]:
        if self._layout.whole:
            return self._standing
        tracks = self._evidence.tracks
        deepest = sorted(tracks, key=lambda combo: -len(tracks[combo].seen) - len(tracks[combo].pending))[:_KEPT]
        # After a resume nothing is known to be promising yet.
        highest = sorted(tracks, key=self._shrunk_score)[-_KEPT:] if not self.is_aimed else []
        return list(dict.fromkeys([*self._standing, *deepest, *highest, *self._promising, *self._newcomers]))

    def renew(self, decision: Standings) -> None:
        """Brings in combos that might beat the leader."""
        belief, combos = decision.belief, decision.belief.observed.combos
        order: list[int] = [i for i in np.argsort(decision.losses).tolist() if not isinstance(combos[i], str)]
        centre = next((i for i in order if i == decision.leader), order[0])
        self._promising = [combos[i] for i in [centre, *order[: _KEPT - 1]]]
        # Thompson draws of the slots' effects, in units of the score around the leader. The first is their mean.
        scores = belief.scores
        root = np.linalg.cholesky(scores.effect_covariance + 1e-9 * np.eye(len(scores.effects)))
        boldness = np.linspace(0, 1, _NEWCOMERS)[:, None] ** 0.5
        drawn = scores.effects + boldness * self._rng.standard_normal((_NEWCOMERS, len(root))) @ root.T
        goal, drawn = belief.goal, drawn * max(float(scores.slope[centre]), 0.1)
        drawn -= goal.cost_weight / belief.unit * belief.cost.by_slot
        if goal.latency_weight:
            drawn -= goal.latency_weight / belief.unit * belief.latency.by_slot
        self._newcomers = self._winners(decision, drawn) + self._neighbours(decision, centre, drawn)

    def _winners(self, decision: Standings, drawn: Floats) -> list[Combo]:
        """The goal's winner in each draw, sought among the best combos at many exchange rates of score for cost."""
        belief, goal = decision.belief, decision.belief.goal
        amounts = [belief.cost.by_slot] if decision.worth or goal.max_cost is not None else []
        amounts += [belief.latency.by_slot] if goal.max_latency is not None else []
        charge = sum((amount / (amount.std() or 1) for amount in amounts), np.zeros(drawn.shape[1]))
        options = self._best_slots(drawn[:, None] - drawn.std() / 10 * _EXCHANGE_RATES[:, None] * charge)
        utility = np.take_along_axis(drawn[:, None], options, axis=2).sum(axis=2)
        cost = belief.cost.by_slot[options].sum(axis=2)
        missed = np.zeros(cost.shape) if goal.max_cost is None else np.maximum(cost / (goal.max_cost or 1) - 1, 0)
        if goal.max_latency is not None:
            missed += np.maximum(belief.latency.by_slot[options].sum(axis=2) / (goal.max_latency or 1) - 1, 0)
        merit = utility
        if decision.worth:
            top = utility[:, 0]
            if belief.anchor is not None:
                today = drawn[:, belief.slots[belief.anchor]].sum(axis=1)
                # A quarter of the draws look above today's score, unless the goal has no use for that.
                top = np.where(np.arange(len(top)) % 4 == 3, top, today) if goal.max_loss is None else today
            merit = (
                np.minimum(utility - top[:, None] + decision.tolerance, 0) - decision.worth * cost / decision.yardstick
            )
        chosen = options[np.arange(len(drawn)), np.argmax(merit - 1e6 * missed, axis=1)]
        return self._as_combos(chosen)

    def _neighbours(self, decision: Standings, centre: int, drawn: Floats) -> list[Combo]:
        """The combos that differ from `centre` in one role and gain most on it in some draw."""
        layout, belief = self._layout, decision.belief
        combo, own = belief.observed.combos[centre], belief.slots[centre][layout.role_of]
        assert not isinstance(combo, str)
        worth = drawn - (decision.worth / decision.yardstick * belief.cost.by_slot if decision.worth else 0)
        found: list[Combo] = []
        for slot in np.argsort(-(worth - worth[:, own]).max(axis=0)).tolist():
            role = int(layout.role_of[slot])
            if (model := slot - int(layout.starts[role])) < layout.shape[role] and model != combo[role]:
                found.append((*combo[:role], model, *combo[role + 1 :]))
        return found[:_NEWCOMERS]

    def _as_combos(self, slots: Ints) -> list[Combo]:
        return list(map(tuple, (slots - self._layout.starts).tolist()))

    def _best_slots(self, effects: Floats) -> Ints:
        roles = zip(self._layout.starts, self._layout.shape, strict=True)
        return np.stack([start + effects[..., start : start + count].argmax(axis=-1) for start, count in roles], -1)

    def _shrunk_score(self, combo: Combo) -> float:
        score = self._evidence[combo].score
        return (score.mean - self._evidence.scores.mean) * score.count / (score.count + 8)


def settled(decision: Standings, already: bool) -> bool:
    """Once a search is `already` settled, it takes clear news to open it again."""
    belief, evidence = decision.belief, decision.belief.observed.evidence
    if not evidence.scores.count:
        return evidence.told >= _HOPELESS or (evidence.told > 0 and decision.chance.max() < 0.01)
    if decision.all_lose_too_much:
        return True
    # A few wild scores must not set the range, and equal scores have none.
    point = min((evidence.highest - evidence.lowest) / belief.unit or 2.0, 4.0) / 100
    effort = _effort(belief)
    patience = min(effort / _EARLY, math.sqrt(max(effort, 1.0))) * (_REOPENING if already else 1)
    return decision.regret(beyond=_NEGLIGIBLE * point) <= _ACCEPTED * point * patience


def owed_trials(decision: Standings) -> list[int]:
    """Trials to run before stopping, however sure the model is, since it can be wrong where it has seen little."""
    observed, whole_space = decision.belief.observed, decision.belief.layout.whole
    first = min(_MOST_AT_FIRST, max(_FIRST_LOOK // len(observed.combos), _FEWEST))
    due = np.array([first * (whole_space or isinstance(combo, str)) for combo in observed.combos])
    if (leader := decision.leader) is not None:
        margin, deviation = decision.margins(leader)
        look = min(FAIR_TRIAL, max(_SECOND_LOOK // len(due), _FEWEST))
        due[(margin > -_RULED_OUT * deviation) & (decision.chance > 0.01) & (due > 0)] = look
        due[leader] = depth = max(observed.told[leader], FAIR_TRIAL)
        # Among many noisy combos some match the leader for a while by luck, and only a saving repays following up.
        rare = look == FAIR_TRIAL or not observed.score.squares.any()
        cost = decision.belief.cost.mean
        due[[twin for twin in twins(decision, leader) if rare or cost[twin] < _CLEAR_SAVING * cost[leader]]] = depth
    # A step at a time, as a few more trials may rule a combo out.
    due = np.minimum(np.minimum(due, observed.datapoints), observed.told + np.maximum(observed.told // 2, _FEWEST))
    owed = (due - observed.told - observed.pending) * decision.in_space
    return [int(combo) for step in range(owed.max()) for combo in np.flatnonzero(owed > step)]


def confirming_trials(decision: Standings, budget: float | None, left: float) -> list[int]:
    """In a large space the leader may have few trials of its own, so the end of the budget goes to it."""
    belief, leader = decision.belief, decision.leader
    if belief.layout.whole or budget is None or leader is None:
        return []
    observed = belief.observed
    full = min(observed.datapoints, _LONGEST_DATASET)
    if left > min(_CONFIRMING * budget, 2 * full * belief.cost.mean[leader]):  # Twice, as the leader may yet change.
        return []
    lacking = full - observed.told[leader] - observed.pending[leader]
    return [leader] * int(min(lacking, max(_MOST_AT_FIRST, observed.told[leader] // 2)))


def _effort(belief: Belief) -> float:
    """The trials so far, as a share of what brute force is expected to cost."""
    observed = belief.observed
    costs = belief.cost.mean if belief.priced else np.ones(len(observed.told))
    done = float(costs @ observed.told) * observed.evidence.told / int(observed.told.sum())
    return done / (float(costs.mean()) * min(len(costs), _LARGEST_SPACE) * min(observed.datapoints, _LONGEST_DATASET))
