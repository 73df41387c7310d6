import pytest
from hypothesis import given
from hypothesis import strategies as st

from rolecast import Goal, RolecastError, UsageError
from rolecast._analysis.replay import replay
from rolecast._engine.domain.selector import Cell, Recording
from rolecast.plugin import Proposal
from rolecast.testing.selector_suite import make_space
from rolecast_selectors import BruteForce


def simulated(*rows):
    """A combo for each (score, cost, datapoints recorded out of 10). Latency names the datapoint."""
    cells = {
        (model,): {at: Cell(score, cost, 1.0 + at, cost or 0.0) for at in range(count)}
        for model, (score, cost, count) in enumerate(rows)
    }
    return Recording(make_space(len(rows)), 10, cells)


RECORDING = simulated((0.5, 0.1, 10), (0.8, 0.7, 10), (0.78, 0.2, 8), (1.0, 0.1, 2))


class Spy(BruteForce):
    def start(self, problem):
        super().start(problem)
        self.problem, self.asked, self.told, self.most_in_flight = problem, [], [], 0

    def ask(self):
        if proposal := super().ask():
            self.asked.append(proposal)
            self.most_in_flight = max(self.most_in_flight, len(self.asked) - len(self.told))
        return proposal

    def tell(self, observation):
        self.told.append(observation)
        super().tell(observation)


class Picks(BruteForce):
    def __init__(self, pick):
        super().__init__()
        self.best = lambda: pick


def test_brute_force_has_no_regret_at_full_spend():
    found = replay(RECORDING, "brute_force", seeds=5, spend=1)
    assert (found.best, found.regret, found.score, found.spend) == ((1,), 0, pytest.approx(0.8), pytest.approx(1))
    assert not any(run.cut_off for run in found.runs)


@pytest.mark.parametrize(
    ("pick", "goal", "regret"),
    [
        ((0,), Goal(), 30),
        (None, Goal(), 30),
        ((2,), Goal(tolerance=0.05), 2),
        ((1,), Goal(max_cost=0.5), 28),
        ((1,), RECORDING.weighted_goal(), 100 * ((0.78 - 0.2 / 7) - (0.8 - 0.1))),
    ],
)
def test_regret_is_in_points_of_utility(pick, goal, regret):
    assert replay(RECORDING, Picks(pick), seeds=1, goal=goal).regret == pytest.approx(regret)


@given(st.floats(0.01, 9), st.integers(1, 30), st.integers(0, 100))
def test_the_budget_is_a_hard_cap_and_all_that_is_paid_for_is_told(budget, concurrency, seed):
    spy = Spy()
    (run,) = replay(RECORDING, spy, seeds=[seed], budget=budget, concurrency=concurrency).runs
    assert budget - 0.7 - 1e-6 < run.spent <= budget + 1e-6
    assert run.spent == pytest.approx(sum(observation.spent for observation in spy.told))
    assert run.cut_off


def test_a_limit_on_trials_is_kept():
    assert replay(RECORDING, "brute_force", seeds=1, max_trials=7).runs[0].trials == 7


def test_trials_overlap_and_end_out_of_order():
    spy = Spy()
    replay(RECORDING, spy, seeds=1, concurrency=6, spend=1)
    assert spy.most_in_flight == 6
    assert [Proposal(told.combo, told.datapoint) for told in spy.told] != spy.asked
    assert sum(told.score is None for told in spy.told) == 10
    assert (spy.problem.budget, spy.problem.complete) == (RECORDING.total_cost, None)


def test_a_seed_gives_every_combo_one_shuffled_order():
    def order(seed):
        spy = Spy()
        replay(RECORDING, spy, seeds=[seed])
        return sorted({(told.datapoint, told.latency) for told in spy.told if told.score is not None})

    assert len(order(0)) == 10
    assert order(0) == order(0) != order(1)


@pytest.mark.parametrize(
    ("proposal", "message"),
    [(Proposal((0,), 0), "second time"), (Proposal((0,), -1), "outside"), (Proposal((9,), 0), "outside")],
)
def test_a_broken_selector_is_caught(proposal, message):
    selector = BruteForce()
    selector.ask = lambda: proposal
    with pytest.raises(RolecastError, match=message):
        replay(RECORDING, selector)


@pytest.mark.parametrize(
    ("recording", "settings", "message"),
    [
        (RECORDING, {"spend": 20}, "at most 1"),
        (RECORDING, {"spend": 0.1, "budget": 1}, "not both"),
        (RECORDING, {"seeds": 0}, "seeds must"),
        (RECORDING, {"seeds": []}, "seeds"),
        (RECORDING, {"concurrency": 0}, "concurrency must"),
        (RECORDING, {"goal": Goal(min_score=0.9)}, "closest is 'role-0=model-1'"),
        (RECORDING, {"selector": "lm_proposal"}, "has to call a model"),
        (simulated((1, None, 10)), {"spend": 0.5}, "needs a cost"),
        (simulated((1, 0.0, 10)), {"spend": 0.5}, "cost nothing"),
        (simulated((1, 0.1, 4)), {}, "half of its datapoints"),
    ],
)
def test_what_cannot_be_measured_is_refused(recording, settings, message):
    with pytest.raises(UsageError, match=message):
        replay(recording, **{"selector": "brute_force", **settings})
