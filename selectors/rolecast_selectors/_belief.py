"""`Auto`'s model of the combos' scores, before any trial and after.

The logit of a combo's mean score is a sum, and the variance of each kind of term is learnt from the trials:

    logit(c) = level + Σ_roles (slope × dearness + effect of its model) + effects of pairs of models + c's own effect
               + Σ_earlier studies (how far it applies × the logit that it showed)

With scores scaled to run from 0 to 1, combo c's score on datapoint d is

    y = p + s × (difficulty of d + Σ_roles how well its model suits d + noise),   p = logistic(logit(c)),  s² = p(1 − p)

Sharing the first two terms is what pairs trials, in whatever order combos meet the datapoints. The fit is by
iteratively reweighted least squares, with each datapoint's effects integrated out.
Every term has a normal prior, and the variances are learnt by MacKay's updates.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit

from rolecast import Goal
from rolecast.plugin import Combo
from rolecast_selectors import _evidence
from rolecast_selectors._evidence import BASELINE, EvidenceArrays, Flags, Floats, Ints, Layout, MomentArrays, open_share

# Standard deviations and means of logits, for pass-or-fail scores.
_LEVEL = 2.0
_SPREAD = 0.7  # Between the models of a single role.
_SLOPE, _SLOPE_DOUBT = 0.3, 0.3  # For a model one standard deviation dearer.
_APPLIES, _APPLIES_DOUBT = 0.5, 0.4  # The share of an earlier study's differences that holds in this one.

# A large space is searched from today's agent. Summed over many roles, chance differences between cheap models would
# promise to make up for any loss, so more of a role's differences are put down to price.
_STEEPER, _STEADIER = 1.5, 0.4
_ABOVE_TODAY = 1 / 3  # Of the slope. Today's model was chosen as good enough, so less is expected of dearer ones.

# Typical variances, as shares of the spread's.
_ROLE, _PAIRS, _OWN = 0.55, 0.1, 0.05
_OWN_WITH_TWO_ROLES = 0.25  # There it is also the effect of the only pair.
_FIRMNESS = 1.4  # Each variance has a log-normal prior, whose own variance is 2 over this.

_SURPRISE = 0.5  # Every combo is taken to have had this many rare departures, on top of those seen.
_NOISE_PRIOR, _COMBO_PRIOR = 20, 16  # What the usual noise, and the study's for one combo, are worth in trials.
_COLD_STEPS = 6


class Earlier(NamedTuple):
    """The logits that an earlier study showed."""

    effects: Floats
    """By slot."""
    own: dict[Combo, float]


class Prior:
    """Its unknowns are an effect for each slot, and then what each weighed combo has beyond its slots' effects."""

    def __init__(
        self, layout: Layout, combos: Sequence[Combo], slots: Ints, costs: Floats, earlier: Sequence[Earlier]
    ) -> None:
        count, roles = len(layout.role_of), len(layout.shape)
        self.size = count + len(combos)
        self._effects, self._own = slice(count), slice(count, None)
        # A weak model in any one role can spoil a run, so a role's share shrinks slowly as roles are added.
        share = max(len(layout.varied), 1) ** -0.25
        dearness, same_role = layout.dearness(costs), layout.role_of[:, None] == layout.role_of
        by_role = _ROLE * share**2 if roles > 1 else 1 - _OWN
        if layout.has_baseline and not layout.whole:
            above = np.maximum(dearness - dearness[layout.slots([BASELINE])[0]][layout.role_of], 0)
            dearness, by_role = _STEEPER * layout.centred(dearness - (1 - _ABOVE_TODAY) * above), _STEADIER * by_role
        self.mean: Floats = np.zeros(self.size)
        self.mean[:count] = _SLOPE * share * dearness
        self._fixed: Floats = np.zeros((self.size, self.size))
        self._fixed[:count, :count] = same_role * (
            _LEVEL**2 / roles + (_SLOPE_DOUBT * share) ** 2 * np.outer(dearness, dearness)
        )
        for study in earlier:
            shown = np.concatenate([study.effects, [study.own.get(combo, 0.0) for combo in combos]])
            self.mean += _APPLIES / len(earlier) * (shown - self.mean)
            self._fixed += _APPLIES_DOUBT**2 / len(earlier) * np.outer(shown, shown)

        self._kernels: list[tuple[slice, Floats]] = []
        typical = []
        for role in range(roles):
            self._kernels.append((self._effects, np.diag(layout.role_of == role).astype(float)))
            typical.append(by_role)
        if (varied := len(layout.varied)) > 2:
            agreed = (slots[:, None, layout.varied] == slots[:, layout.varied]).sum(axis=2)
            self._kernels.append((self._own, agreed * (agreed - 1) / (varied * (varied - 1))))
            typical.append(_PAIRS)
        self._kernels.append((self._own, np.eye(len(combos))))
        typical.append(_OWN_WITH_TWO_ROLES if varied == 2 else _OWN)
        self.typical: Floats = _SPREAD**2 * np.array(typical)
        """Of the variances that are learnt. The last is that of a combo's own effect."""

    def covariance(self, variances: Floats) -> Floats:
        covariance = self._fixed.copy()
        for (part, kernel), variance in zip(self._kernels, variances, strict=True):
            covariance[part, part] += variance * kernel
        return covariance

    def learn(self, variances: Floats, weights: Floats, precision: Floats) -> Floats:
        """One step towards the most probable variances, given the gradient and curvature of the log evidence."""
        size = np.array([weights[part] @ kernel @ weights[part] for part, kernel in self._kernels])
        determined = np.array([np.vdot(precision[part, part], kernel) for part, kernel in self._kernels])
        # MacKay's update: the squared size of the fitted effects, over how many of them the trials determine.
        pull = _FIRMNESS * np.log(variances / self.typical)
        size = variances**2 * size + variances * (_FIRMNESS + np.maximum(-pull, 0))
        learnt = size / (variances * determined + _FIRMNESS + np.maximum(pull, 0))
        return np.asarray(np.clip(learnt, 1e-3 * self.typical, 1e3 * self.typical))


@dataclass(frozen=True)
class Fit:
    """Where one fit ended, and so where the next begins."""

    told: int = 0
    variances: Floats | None = None
    noise: Floats | None = None
    """The variances of a datapoint's difficulty, of each role's part, and last of what is a trial's own."""
    effects: Floats | None = None
    effect_covariance: Floats | None = None
    own: dict[Combo, tuple[float, float, float]] = field(default_factory=dict)
    """Each weighed combo's own effect, the variance of its logit, and how noisy it is beside the others."""


class Scores:
    """`mean` and `covariance` are of means over all the study's datapoints, in `Evidence.unit` about the mean score.

    In a large space they are what a fresh run would be expected to score, since among so many combos one that has met
    every datapoint may still owe its mean to luck.

    The combos that aren't being weighed count as evidence of their slots' effects alone. Theta is the prior's unknowns,
    with posterior covariance sigma. Delta is each datapoint's effects: given theta, normal and linear in it.
    """

    def __init__(self, layout: Layout, observed: EvidenceArrays, prior: Prior, last: Fit) -> None:
        self._observed, self._prior, self._whole = observed, prior, layout.whole
        self._read_scale()
        self._read_trials(layout)
        self._resume(last)
        for _ in range(0 if observed.evidence.told < 1.5 * last.told + 8 else _COLD_STEPS):
            self._regress()
            self._learn()
        self._regress()
        self._predict()
        self._learn()
        count = len(layout.role_of)
        self.effects: Floats = self._theta[:count]
        """By slot, what that model adds to the logit in that role."""
        self.effect_covariance: Floats = self._sigma[:count, :count]
        own = zip(self._theta[count:], self._logit_variance, self._noisiness, strict=False)
        self.fit = Fit(
            observed.evidence.told,
            self._variances,
            self._noise,
            self.effects,
            self.effect_covariance,
            dict(zip(observed.combos, own, strict=True)),
        )

    def _read_scale(self) -> None:
        evidence = self._observed.evidence
        unit, centre = evidence.unit, evidence.scores.mean
        varied = evidence.highest - evidence.lowest > 1e-9 * unit
        self._low, span = (evidence.lowest, evidence.highest - evidence.lowest) if varied else (centre - unit, 2 * unit)
        self._span, level = span, (centre - self._low) / span
        # The prior is for pass-or-fail scores, which vary the most that their range allows.
        self._stretch = math.sqrt(min((unit / span) ** 2 / (level * (1 - level)), 1.0))
        count = evidence.scores.count
        self._level = math.log((count * level + 1) / (count * (1 - level) + 1))

    def _read_trials(self, layout: Layout) -> None:
        observed, evidence = self._observed, self._observed.evidence
        weighed = len(observed.combos)
        combos = list(dict.fromkeys([*observed.combos, *evidence.tracks]))
        rows = {combo: row for row, combo in enumerate(combos)}
        numbers, datapoints, scores = evidence.cells()
        row = np.array([rows[combo] for combo in evidence.tracks], dtype=np.intp)[numbers]
        met, column = np.unique(datapoints, return_inverse=True)
        scored = ~np.isnan(scores)
        self._row, self._column, self._y = row[scored], column[scored], (scores[scored] - self._low) / self._span
        self._counts = np.bincount(self._row, minlength=len(combos))
        # Datapoints that the same combos have met share their algebra. The last column stands for all unmet ones.
        state = np.zeros((len(met) + 1, len(combos)), dtype=np.int8)
        state[column, row] = 1 + scored
        _, firsts, self._group = np.unique(state.view(f"V{len(combos)}").ravel(), True, True)
        self._copies = np.bincount(self._group, np.append(np.ones(len(met)), observed.datapoints - len(met)))
        self._met = (state[firsts] == 2).astype(float)
        self._open = ((state[firsts, :weighed] == 0) | (not layout.whole)).T.astype(float)
        at = np.searchsorted(met, observed.next)
        self._next: Ints = self._group[np.where(np.append(met, -1)[at] == observed.next, at, len(met))]

        self._uses = uses = layout.uses(layout.slots(combos))
        self._features = np.hstack([uses, np.eye(len(combos), weighed)])
        # In a large space few trials share a datapoint and a model, so roles get no part in the noise.
        shared = np.isin(layout.role_of, layout.varied if layout.whole and len(layout.varied) > 1 else [])
        self._suits = np.hstack([np.ones((len(combos), 1)), uses[:, shared]])
        self._kind = np.append(0, 1 + np.unique(layout.role_of[shared], return_inverse=True)[1])
        roles = self._kind.max()
        self._usual_noise = np.array([0.25, *[0.3 / max(roles, 1)] * roles, 0.45] if roles else [0.35, 0.65])

    def _resume(self, last: Fit) -> None:
        prior, uses, combos = self._prior, self._uses, self._observed.combos
        self._variances = prior.typical if last.variances is None else last.variances
        self._noise = self._usual_noise if last.noise is None else last.noise
        effects, covariance = last.effects, last.effect_covariance
        if effects is None or covariance is None:
            effects, covariance = np.zeros(uses.shape[1]), np.eye(uses.shape[1]) / uses[0].sum()
        self._logit = uses @ effects
        self._logit_variance = ((uses @ covariance) * uses).sum(axis=1) + self._variances[-1]
        self._noisiness = np.ones(len(uses))
        for row, combo in enumerate(combos):
            if known := last.own.get(combo):
                self._logit[row] += known[0]
                self._logit_variance[row], self._noisiness[row] = known[1:]

    def _regress(self) -> None:
        """One Newton step, with the logistic curve averaged over what is still unknown of each logit."""
        x, z, row, weighed = self._features, self._suits, self._row, len(self._open)
        flatten = 1 / np.sqrt(1 + np.pi / 8 * self._stretch**2 * self._logit_variance)
        self._p = p = expit(flatten * (self._level + self._stretch * self._logit))
        slope = np.maximum(flatten * p * (1 - p), 1e-4)
        # Scores that have stood at one end of the range so far may still leave it.
        self._s = s = self._stretch * np.sqrt(np.maximum(slope, _SURPRISE / (self._counts + _COMBO_PRIOR)))
        self._gain = gain = self._stretch * slope / s
        self._own_noise = own = self._noise[-1] * self._noisiness
        own[weighed:] += gain[weighed:] ** 2 * self._variances[-1]
        self._response = response = (self._y - p[row]) / s[row] + (gain * self._logit)[row]
        self._design = design = gain[:, None] * x

        weighted, columns, size = z / own[:, None], len(self._met), z.shape[1]
        between = (self._met @ (weighted[:, :, None] * design[:, None]).reshape(len(x), -1)).reshape(columns, size, -1)
        within = (self._met @ (weighted[:, :, None] * z[:, None]).reshape(len(x), -1)).reshape(columns, size, size)
        self._delta_covariance = np.linalg.inv(within + np.diag(1 / self._noise[self._kind]))
        self._delta_slopes = self._delta_covariance @ between
        responses = np.zeros((len(self._group), len(x)))
        responses[self._column, row] = response
        pulls = responses @ weighted
        flat = self._delta_slopes.reshape(columns * size, -1)
        between = (between * self._copies[:, None, None]).reshape(flat.shape)
        precision = (design.T * (self._counts / own)) @ design - between.T @ flat
        shift = design.T @ (responses.sum(axis=0) / own) - self._by_group(pulls) @ flat

        root = np.linalg.cholesky(self._prior.covariance(self._variances) + 1e-9 * np.eye(len(shift)))
        inner = np.linalg.cholesky(np.eye(len(root)) + root.T @ precision @ root)
        self._sigma_root = root @ lapack.dtrtri(inner, lower=1)[0].T
        self._sigma = self._sigma_root @ self._sigma_root.T
        self._theta = self._prior.mean + self._sigma @ (shift - precision @ self._prior.mean)
        self._precision, self._weights = precision, shift - precision @ self._theta
        self._delta = (self._delta_covariance[self._group] @ pulls[:, :, None])[:, :, 0] - (
            self._delta_slopes @ self._theta
        )[self._group]
        self._linearised = self._logit
        self._logit = x @ self._theta
        self._logit_variance = np.square(x @ self._sigma_root).sum(axis=1)

    def _by_group(self, by_datapoint: Floats) -> Floats:
        sums = np.zeros((len(self._copies), by_datapoint.shape[1]))
        np.add.at(sums, self._group, by_datapoint)
        return sums.ravel()

    def _learn(self) -> None:
        """One step towards the most probable variances, of the prior's terms and of the noise's."""
        precision, row, column, z = self._precision, self._row, self._column, self._suits
        explained = precision @ self._sigma_root
        self._variances = self._prior.learn(self._variances, self._weights, precision - explained @ explained.T)
        determined = self._copies @ (1 - self._delta_covariance.diagonal(axis1=1, axis2=2) / self._noise[self._kind])
        residual = self._response - (self._gain * self._logit)[row] - (z[row] * self._delta[column]).sum(axis=1)
        squares = np.bincount(row, residual**2, len(z)) * self._noise[-1] / self._own_noise
        freedom = max(len(row) - determined.sum() - np.vdot(precision, self._sigma), 0)
        sizes = np.append(np.bincount(self._kind, np.square(self._delta).sum(axis=0)), squares.sum())
        freedoms = np.append(np.bincount(self._kind, determined), freedom)
        worth = np.append(np.full(len(sizes) - 1, _NOISE_PRIOR / 4), _NOISE_PRIOR)
        self._noise = (sizes + worth * self._usual_noise) / (freedoms + worth)
        each = self._counts * freedom / max(len(row), 1)
        self._noisiness = (squares * self._noisiness / self._noise[-1] + _COMBO_PRIOR) / (each + _COMBO_PRIOR)

    def _predict(self) -> None:
        """A combo's mean is that of its scores so far and of those that the model expects on the rest."""
        evidence, weighed = self._observed.evidence, len(self._open)
        s, z, own, design = self._s[:weighed], self._suits[:weighed], self._own_noise[:weighed], self._design[:weighed]
        left = self._open @ self._copies
        total = np.maximum(self._whole * self._counts[:weighed] + left, 1)
        scale = s / total * self._span / evidence.unit
        copies = self._copies[:, None, None]
        open_z = self._open.T[:, :, None] * z
        flat = open_z.transpose(1, 0, 2).reshape(weighed, -1)
        loading = (
            scale[:, None]
            * (left[:, None] * design - flat @ (self._delta_slopes * copies).reshape(flat.shape[1], -1))
            @ self._sigma_root
        )
        moved = (self._gain * (self._logit - self._linearised))[:weighed]
        expected = left * self._p[:weighed] + s * (left * moved + flat @ self._by_group(self._delta))
        scored = self._whole * np.bincount(self._row, self._y, weighed)[:weighed]
        level = (scored + np.clip(expected, 0, left)) / total
        self.mean: Floats = (self._low + self._span * level - evidence.scores.mean) / evidence.unit
        spread = open_z @ self._delta_covariance
        shared = (spread * copies).transpose(1, 0, 2).reshape(flat.shape) @ flat.T
        luck = np.diag(self._whole * own)
        self.covariance: Floats = loading @ loading.T + np.outer(scale, scale) * (shared + luck * left)

        measured = (design - (z[:, None] @ self._delta_slopes[self._next])[:, 0]) @ self._sigma_root
        alike = (spread[self._next] @ z[:, :, None])[:, :, 0].T
        self.with_trials: Floats = loading @ measured.T + scale[:, None] * (alike + luck * (left > 0))
        """The covariance of each combo's mean (by row) with each combo's next trial."""
        self.among_trials: Floats = measured @ measured.T
        # A datapoint that is new now will be met by rivals too, and then its difficulty cancels.
        self.trial_noise: Floats = own + np.minimum(np.maximum(alike.diagonal(), 0), own)
        self.slope: Floats = s * self._gain[:weighed] * self._span / evidence.unit
        """How much each combo's mean rises with its logit."""


@dataclass(frozen=True)
class Limit:
    """By how much each combo is expected to keep within one of the goal's limits, in standard deviations."""

    slack: Floats
    on_score: bool = False


class Belief:
    """Means are over all the study's datapoints, so in a small space a combo that has met them all is known exactly.

    Scores and utilities are in units of `Evidence.unit`, about the mean of all scores.
    """

    def __init__(
        self, goal: Goal, layout: Layout, observed: EvidenceArrays, earlier: Sequence[Earlier], last: Fit
    ) -> None:
        self.goal, self.layout, self.observed = goal, layout, observed
        combos = observed.combos
        self.slots = layout.slots(combos)
        self.unit, self.centre = observed.evidence.unit, observed.evidence.scores.mean
        self.anchor = combos.index(BASELINE) if observed.evidence[BASELINE].score.count else None
        """The baseline's place among the combos, once it has a score."""
        self.exact: Flags = (observed.told == observed.datapoints) & layout.whole
        costs = self.cost.by_slot if self.priced else layout.price
        self.scores = Scores(layout, observed, Prior(layout, combos, self.slots, costs, earlier), last)
        self.utility: Floats = self.scores.mean
        self.side_variance: Floats = np.zeros(len(combos))
        """What doubt about cost and latency adds to the variance of utility."""
        if goal.cost_weight:
            self._charge(self.cost, goal.cost_weight)
        if goal.latency_weight:
            self._charge(self.latency, goal.latency_weight)
        self.covariance: Floats = self.scores.covariance + np.diag(self.side_variance)

    @cached_property
    def cost(self) -> _evidence.Expense:
        tracks = self.observed.tracks
        by_role = np.array([track.role_costs for track in tracks]) if self.layout.space.roles else None
        costs = MomentArrays.of([track.cost for track in tracks])
        return _evidence.estimate(self.observed, self.layout, self.slots, costs, self.layout.price, by_role)

    @property
    def priced(self) -> bool:
        """Whether any trial has been seen to cost something."""
        return bool(self.cost.mean.any())

    @cached_property
    def latency(self) -> _evidence.Expense:
        latencies = MomentArrays.of([track.latency for track in self.observed.tracks])
        return _evidence.estimate(self.observed, self.layout, self.slots, latencies, np.ones(len(self.layout.price)))

    @cached_property
    def limits(self) -> list[Limit]:
        goal, observed, limits = self.goal, self.observed, []
        if goal.min_score is not None:
            margin = self.scores.mean - (goal.min_score - self.centre) / self.unit
            limits.append(Limit(_slack(margin, np.diag(self.scores.covariance), 1.0), on_score=True))
        if goal.max_cost is not None:
            limits.append(Limit(_slack(goal.max_cost - self.cost.mean, self.cost.variance, goal.max_cost)))
        if goal.max_latency is not None:
            limits.append(Limit(_slack(goal.max_latency - self.latency.mean, self.latency.variance, goal.max_latency)))
        if (holes := observed.told - observed.score.count).any():
            rate = (holes + 0.5) / (observed.told + 4)
            share = (holes + rate * (observed.datapoints - observed.told)) / observed.datapoints
            variance = rate * (1 - rate) * open_share(observed.told, observed.datapoints, 4)
            limits.append(Limit(np.where(holes > 0, _slack(0.5 - share, variance, 1.0), 30.0)))
        return limits

    def _charge(self, amount: _evidence.Expense, weight: float) -> None:
        self.utility = self.utility - weight / self.unit * amount.mean
        self.side_variance = self.side_variance + (weight / self.unit) ** 2 * amount.variance


def _slack(margin: Floats, variance: Floats, scale: float) -> Floats:
    """A combo that is known to sit exactly on a limit meets it."""
    rounding = 1e-9 * (scale or 1e-3)
    deviation = np.sqrt(np.where(variance > (1e3 * rounding) ** 2, variance, 0))
    return np.asarray(np.clip((margin + rounding) / (deviation + rounding / 30), -30, 30))
