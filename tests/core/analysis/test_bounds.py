import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rolecast._analysis.case import Estimate, Sample, critical, shared_tail


def tango(wins, losses, count, margin):
    """The closed form of the score test for paired passes and failures."""
    b = -wins - losses - (2 * count - wins + losses) * margin
    losing = (math.sqrt(b * b - 8 * count * losses * margin * (margin + 1)) - b) / (4 * count)
    return (wins - losses + count * margin) / math.sqrt(count * (2 * losing - margin * (margin + 1)))


@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 300), st.floats(0.005, 0.3))
def test_on_passes_and_failures_it_is_tangos_test(wins, losses, ties, margin):
    sample = Sample(np.array([1.0] * wins + [-1.0] * losses + [0.0] * ties), -1, 1)
    assert sample.z(-margin) == pytest.approx(tango(wins, losses, sample.size, margin), abs=1e-3)


@given(st.lists(st.floats(-0.9, 0.9), min_size=2, max_size=50), st.sampled_from([0.045, 0.005, 1e-4]))
def test_the_bounds_are_where_the_test_turns(values, tail):
    sample = Sample(np.array(values), -1, 1)
    low, high = sample.lower(tail), sample.upper(tail)
    assert -1 <= low < sample.mean < high <= 1
    assert (sample.z(low), sample.z(high)) == pytest.approx((critical(tail), -critical(tail)), abs=1e-3)


def test_values_that_are_all_at_their_worst_have_nothing_below_them():
    sample = Sample(np.full(20, -1.0), -1, 1)
    assert sample.lower(0.045) == -1 < sample.upper(0.045) < -0.7


@pytest.mark.parametrize(("candidates", "z"), [(1, 1.645), (2, 1.916), (5, 2.234), (9, 2.417)])
def test_the_allowance_for_several_candidates_is_that_of_dunnetts_table(candidates, z):
    assert critical(shared_tail(0.05, candidates, 0.5)) == pytest.approx(z, abs=0.002)


def test_candidates_that_share_no_luck_get_sidaks_allowance():
    assert shared_tail(0.05, 4, 0.0) == pytest.approx(1 - 0.95**0.25)


def test_an_estimate_is_students():
    values = np.random.default_rng(0).normal(0.5, 1, 8)
    expected = stats.ttest_1samp(values, 0, alternative="greater")
    assert Estimate.of(values).z(0) == pytest.approx(critical(expected.pvalue))
    assert Estimate.of(values).lower(0.05) == pytest.approx(expected.confidence_interval().low)
