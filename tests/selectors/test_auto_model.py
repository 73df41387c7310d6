"""`auto`'s model, against what is known to be true. The trials are simulated."""

import numpy as np
import pytest

from rolecast import Goal
from rolecast.plugin import Baseline, Candidate, Observation, Problem, Space
from rolecast_selectors._belief import Belief, Fit
from rolecast_selectors._evidence import Evidence, EvidenceArrays, Layout, next_bill

SPACE = Space(("first", "second"), (tuple(Candidate(name) for name in "abc"),) * 2)
COMBOS = list(SPACE)


def believe(observations, datapoints, baseline=None):
    layout = Layout(Problem(SPACE, datapoints, baseline=baseline))
    evidence = Evidence(layout, datapoints)
    for seen in observations:
        evidence.add(seen)
    return Belief(Goal(), layout, EvidenceArrays(evidence, COMBOS + ["baseline"] * bool(baseline)), (), Fit())


def simulate(rng, datapoints):
    """Scores by first model, second model and datapoint."""
    parts = {(3, 1, 1): 0.2, (1, 3, 1): 0.2, (3, 3, 1): 0.1, (1, 1, datapoints): 0.7, (3, 1, datapoints): 0.4}
    return sum(rng.normal(0, size, shape) for shape, size in parts.items()) + rng.normal(0, 0.5, (3, 3, datapoints))


def walk(scores, depths):
    return [Observation(c, at, scores[c][at]) for c, depth in zip(COMBOS, depths, strict=True) for at in range(depth)]


def test_a_combo_that_met_every_datapoint_is_known_exactly_holes_and_all():
    scores = simulate(np.random.default_rng(1), 20)
    observations = walk(scores, [20, 20, 5, 0, 0, 9, 0, 0, 2])
    observations[3] = Observation((0, 0), 3, None)
    belief = believe(observations, 20)
    means = belief.centre + belief.unit * belief.scores.mean
    assert means[0] == pytest.approx(np.delete(scores[0, 0], 3).mean())
    assert means[1] == pytest.approx(scores[0, 1].mean())
    assert belief.covariance[:2] == pytest.approx(0, abs=1e-9)


def scatter(scores, depths):
    rng = np.random.default_rng(int(sum(depths)))
    met = ((c, rng.permutation(scores.shape[2])[:depth].tolist()) for c, depth in zip(COMBOS, depths, strict=True))
    return [Observation(c, at, scores[c][at]) for c, datapoints in met for at in datapoints]


@pytest.mark.parametrize("order", [walk, scatter])
@pytest.mark.parametrize("pass_or_fail", [False, True])
def test_the_posterior_of_a_margin_is_about_as_wide_as_its_errors(order, pass_or_fail):
    rng, errors = np.random.default_rng(2), []
    for _ in range(80):
        scores = simulate(rng, 100)
        scores = (scores > -0.5).astype(float) if pass_or_fail else scores
        belief = believe(order(scores, rng.integers(0, 70, 9)), 100)
        one, other = rng.choice(9, 2, replace=False)
        truth = (scores[belief.observed.combos[one]] - scores[belief.observed.combos[other]]).mean() / belief.unit
        contrast = np.eye(9)[one] - np.eye(9)[other]
        errors.append((contrast @ belief.utility - truth) / np.sqrt(contrast @ belief.covariance @ contrast))
    assert 0.75 < np.std(errors) < 1.2


def role_costs(combo):
    return (0.01, 0.05, 0.2)[combo[0]], (0.1, 0.02, 0.004)[combo[1]]


def test_costs_by_role_price_combos_that_were_never_run():
    tried = [(0, 0), (1, 1), (2, 2)]
    belief = believe(
        [Observation(c, at, 0.5, sum(role_costs(c)), role_costs=role_costs(c)) for c in tried for at in range(20)], 100
    )
    assert belief.cost.mean == pytest.approx([sum(role_costs(c)) for c in belief.observed.combos], rel=0.25, abs=0.015)


def test_the_baselines_runs_price_every_combo():
    by_role = ((0.01, 0.05, 0.2), (0.1, 0.02, 0.004))
    runs = [Observation("baseline", at, at % 2, 0.5, role_costs=(0.2, 0.3)) for at in range(3)]
    belief = believe(runs, 100, Baseline((2, None), (0.2, 0.3), by_role))
    assert belief.cost.mean == pytest.approx([*(sum(role_costs(combo)) for combo in COMBOS), 0.5], rel=0.01)


def test_learns_what_the_cache_saves_and_what_a_judge_adds():
    judge, paid, observations = 0.03, set(), []
    for combo, depth in zip(COMBOS, [40, 10, 20, 5, 30, 10, 25, 15, 35], strict=True):
        first, second = role_costs(combo)
        for at in range(depth):
            bill = judge + second + first * ((combo[0], at) not in paid)
            paid.add((combo[0], at))
            observations.append(Observation(combo, at, 0.5, first + second, 1.0, bill, (first, second)))
    belief = believe(observations, 100)
    expected = [
        judge + role_costs(combo)[1] + role_costs(combo)[0] * ((combo[0], depth) not in paid)
        for combo, depth in zip(belief.observed.combos, belief.observed.told, strict=True)
    ]
    assert next_bill(belief.observed, belief.layout, belief.slots, belief.cost) == pytest.approx(expected, rel=0.25)
