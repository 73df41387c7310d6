import numpy as np
import pytest

from rolecast._analysis.sequence import SIZE, Difference, weighted


def traffic(random, size, share, today, proposal):
    sides = random.random(size) < share
    rows = weighted(sides * 1, share, random.random(size) < np.where(sides, proposal, today))
    return rows @ rows.T


@pytest.mark.parametrize(("rate", "loss"), [(0.85, 0.03), (0.5, 0.1), (0.99, 0.02), (0.2, 0.05)])
def test_each_end_seldom_passes_the_truth_however_often_one_looks(rate, loss):
    random, misses = np.random.default_rng(0), np.zeros(2)
    for _ in range(100):
        difference, missed = Difference(), np.zeros(2, bool)
        for look in range(30):
            level = rate * (1 - look / 300)  # Both sides drift down while the share widens.
            difference.products += traffic(random, int(20 * 1.2**look), min(0.05 + look / 40, 0.5), level, level - loss)
            missed |= difference.is_above(-loss, 0.05), difference.is_below(-loss, 0.05)
        misses += missed
        low, high = difference.interval(0.05)
        assert high - low < 0.06
    assert misses.max() <= 7


def test_replacing_a_keys_totals_leaves_no_trace_of_the_old_ones():
    random, difference, totals = np.random.default_rng(0), Difference(), np.zeros((5, SIZE))
    for key in random.integers(5, size=200):
        new = totals[key] + weighted(key % 2, random.uniform(0.05, 0.5), random.random())
        difference.replace(totals[key], new)
        totals[key] = new
    means = totals / totals[:, :1]
    assert difference.keys == 5 and difference.products == pytest.approx(means.T @ means)


def test_one_side_alone_shows_nothing():
    assert Difference(traffic(np.random.default_rng(0), 1000, 1e-9, 0.9, 0.9)).interval(0.05) == (-1, 1)
