"""A confidence sequence for the difference between two sides of live traffic. It may be looked at after every run.

A run goes to the proposal (Z = 1) with a known chance p, and gives a value Y from 0 to 1. If the proposal adds d to
the mean, then x = (Z − p)(Y − dZ − m) has a mean of zero for any centre m. That holds however p changes, and however Y
drifts for both sides. Runs of one key depend on each other, so a key's x is the mean over its runs.

With S the sum of the keys' x, and V that of their squares, exp(λS − ψ(λ)V) is the wealth of a bet against d (Fan,
Grama and Liu 2015; Howard, Ramdas, McAuliffe and Sekhon 2021). By Ville's inequality, the chance that it ever reaches
1/risk is at most the risk. That is exact for a fixed centre and one value for each key. We estimate the centre and let
keys return, so benchmarks/rollout.py measures the rate.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Totals = NDArray[np.float64]
"""One key's sums of `weighted`."""

SIZE = 5
_BETS = 0.9 * 0.5 ** np.arange(6)
"""The λ that are averaged. The best is near the distance from d over the variance of Y, which nobody knows at first."""
_DIFFERENCES = np.linspace(-1, 1, 4001)


def weighted(is_proposal: Any, share: Any, value: Any) -> Totals:
    """What a value adds to its key: a count, then the weight and the weighted value for today and for the proposal."""
    today, proposal = share * (1 - is_proposal), (1 - share) * is_proposal
    return np.array([today * 0 + 1, today, today * value, proposal, proposal * value])


class Difference:
    """The proposal's mean less today's. It keeps only the sums of products of the keys' mean `weighted`.

    A key weighs as much as it has values, up to `heaviest`. Above 1 the bound is a normal approximation.
    """

    def __init__(self, products: NDArray[np.float64] | None = None, heaviest: int = 1) -> None:
        self.products = np.zeros((SIZE, SIZE)) if products is None else products
        self.heaviest = heaviest

    def replace(self, old: Totals, new: Totals) -> None:
        """A key's totals have changed."""
        for totals, sign in ((old, -1), (new, 1)):
            if (count := totals[0]) > 0.5:
                key = totals * min(self.heaviest / count, 1)
                key[0] = 1  # So the first row holds the number of keys, and the plain sums.
                self.products += key[:, None] * (sign * key)

    @property
    def keys(self) -> int:
        return round(float(self.products[0, 0]))

    @property
    def means(self) -> tuple[float | None, float | None]:
        """Today's and the proposal's, weighted so that both cover the same times."""
        _, today, its_sum, proposal, theirs = self.products[0].tolist()
        return (its_sum / today if today > 1e-9 else None, theirs / proposal if proposal > 1e-9 else None)

    def is_above(self, difference: float, risk: float) -> bool:
        return bool(self._wealth(difference, 1) >= 1 / risk)

    def is_below(self, difference: float, risk: float) -> bool:
        return bool(self._wealth(difference, -1) >= 1 / risk)

    def interval(self, risk: float) -> tuple[float, float]:
        """Each end is wrong, at any time, with at most that chance."""
        above, below = (self._wealth(_DIFFERENCES, sign) >= 1 / risk for sign in (1, -1))
        return float(_DIFFERENCES[above].max(initial=-1)), float(_DIFFERENCES[below].min(initial=1))

    def keys_until_above(self, difference: float, risk: float, share: float) -> int | None:
        """About how many more keys it would take at this share, if the sides are alike. None if over ten million."""
        today, _ = self.means
        if today is None:
            return None
        # At first, a side that has only succeeded would look steadier than it is.
        rate = (today * self.keys + 1) / (self.keys + 2)
        ahead = sum(
            chance * likelihood * np.outer(*[weighted(is_proposal, share, value)] * 2)
            for is_proposal, chance in ((0, 1 - share), (1, share))
            for value, likelihood in ((0, 1 - rate), (1, rate))
        )
        counts = np.geomspace(10, 1e7, 146).round()
        return next((int(n) for n in counts if Difference(self.products + n * ahead).is_above(difference, risk)), None)

    def _wealth(self, difference: Any, sign: int) -> Any:
        """That of a bet on the truth lying on one side of a difference, or of each in an array."""
        _, today, its_sum, proposal, theirs = self.products[0].tolist()
        if min(today, proposal) < 1e-9:
            return difference * 0.0
        centre = (its_sum + theirs - difference * proposal) / (today + proposal)
        one = centre * 0 + 1
        x = np.array([centre, -one, -centre - difference, one])  # A key's x is this, times its mean `weighted`.
        total = sign * (self.products[0, 1:] @ x)
        squares = (x * (self.products[1:, 1:] @ x)).sum(axis=0)
        # How far below zero a key's x can be: the proposal fails, or today succeeds. Shares are at most a half.
        level, other = (centre + difference, 1 - centre) if sign > 0 else (1 - centre - difference, centre)
        reach = np.clip(np.maximum(level, other / 2), 0.1, 1.0)
        bets = np.multiply.outer(_BETS, one)
        penalty = -(np.log1p(-bets * reach) + bets * reach) / reach**2
        return np.exp(np.minimum(bets * total - penalty * squares, 100)).mean(axis=0)
