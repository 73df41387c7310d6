"""What each selector does beyond the contract, on simulated trials."""

import json
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rolecast_selectors as selectors
from rolecast import Goal, MissingExtra, RolecastWarning, Unavailable, UsageError
from rolecast._engine.domain.selector import load_selector
from rolecast._util.importing import registered
from rolecast.plugin import Candidate, Means, Observation, Space
from rolecast.testing.selector_suite import SelectorSuite, SimulatedSearch, World, make_space, rising


def table(*scores, datapoints=100, noise=0.01):
    return World(make_space(len(scores)), datapoints, lambda combo: Means(scores[combo[0]], 0.01, 1.0), noise)


def trials_by_combo(selector, world, **settings):
    search = SimulatedSearch(selector, world, **settings)
    search.finish()
    return Counter(proposal.combo for proposal in search.asked)


def test_every_registered_selector_is_exported_and_none_loads_torch():
    ours = [entry for entry in registered("selector").values() if entry.module == "rolecast_selectors"]
    assert sorted(entry.attr for entry in ours) == selectors.__all__
    code = "import sys; from rolecast_selectors import *; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ArmElimination", {"first": 10}),
        ("BruteForce", {"max_trials": 0}),
        ("EpsilonLUCB", {"epsilon": -1}),
        ("HillClimbing", {"order": "price"}),
        ("LMProposal", {"rounds": 1.5}),
        ("MatrixUCB", {"step": True}),
        ("RandomSearch", {"share": 0}),
        ("Threshold", {"threshold": float("nan")}),
    ],
)
def test_a_bad_setting_is_named(name, settings):
    with pytest.raises(UsageError, match=f"{name}'s {next(iter(settings))} must be"):
        getattr(selectors, name)(**settings)


CELLS = st.tuples(st.sampled_from([None, 0, 0.5, 1]), st.sampled_from([0, 0.1, 0.3]), st.sampled_from([1, 2]))
GOALS = st.builds(
    Goal,
    **dict.fromkeys(["cost_weight", "latency_weight", "tolerance"], st.sampled_from([0, 0.25])),
    min_score=st.sampled_from([None, 0.5]),
    max_cost=st.sampled_from([None, 0.2]),
    max_latency=st.sampled_from([None, 1.5]),
)


@given(st.lists(st.lists(CELLS, min_size=4, max_size=4), min_size=1, max_size=6), GOALS)
def test_a_full_table_is_judged_exactly_as_the_goal_would(rows, goal):
    stored = [Observation((model,), at, *cell) for model, row in enumerate(rows) for at, cell in enumerate(row)]
    scored = {(model,): [cell for cell in row if cell[0] is not None] for model, row in enumerate(rows)}
    means = {
        combo: Means(*(sum(column) / len(cells) for column in zip(*cells, strict=True)))
        for combo, cells in scored.items()
        if len(cells) >= 2
    }
    best = SimulatedSearch(selectors.BruteForce(), World(make_space(len(rows)), 4), stored, goal=goal).finish()
    # Of combos that tie on everything, `choose` takes the first.
    assert best == goal.choose({best: means[best], **means} if best else means)


def test_costs_on_short_datapoints_flatter_nobody():
    stored = [Observation((0,), at, 1.0, 1.0 if at < 10 else 9.0) for at in range(30)]
    stored += [Observation((1,), at, 1.0, 2.0) for at in range(10)]
    assert SimulatedSearch(
        selectors.BruteForce(), World(make_space(2), 30), stored, goal=Goal(cost_weight=1)
    ).best() == (0,)


@pytest.mark.parametrize("name", ["brute_force", "arm_elimination", "epsilon_lucb", "matrix_ucb", "hill_climbing"])
@pytest.mark.parametrize(
    "goal",
    [Goal(), Goal(cost_weight=60), Goal(tolerance=0.2), Goal(max_cost=0.028), Goal(min_score=0.4, latency_weight=1)],
)
def test_finds_the_goals_winner_in_the_whole_space(name, goal):
    world = World(make_space(3, 3), 40)
    truth = {combo: rising(combo) for combo in world.space}
    assert SimulatedSearch(load_selector(name), world, goal=goal).finish() == goal.choose(truth)


@pytest.mark.parametrize("name", ["arm_elimination", "epsilon_lucb", "matrix_ucb"])
@pytest.mark.parametrize("scale", [0.001, 1, 100])
def test_little_is_spent_on_a_clear_loser(name, scale):
    trials = trials_by_combo(load_selector(name), table(0.9 * scale, 0.89 * scale, 0.1 * scale, noise=0.1 * scale))
    assert trials[2,] <= 12 < trials[0,]


@pytest.mark.parametrize("name", ["brute_force", "arm_elimination", "epsilon_lucb", "matrix_ucb", "threshold"])
def test_a_model_added_to_a_study_is_tried_and_can_win(name):
    search = SimulatedSearch(load_selector(name), table(0.2, 0.5, 0.9), table(0.2, 0.5).everything())
    assert search.finish() == (2,)
    assert {proposal.combo for proposal in search.asked} == {(2,)}


def test_brute_force_runs_everything_a_datapoint_at_a_time():
    search = SimulatedSearch(selectors.BruteForce(), World(make_space(2, 3, contenders=("a",)), 5))
    search.finish()
    assert [proposal.datapoint for proposal in search.asked] == sorted([*range(5)] * 7)


def test_brute_force_refuses_with_the_trial_count():
    with pytest.raises(UsageError, match=r"400,000,000 trials .*selector='auto'"):
        SimulatedSearch(selectors.BruteForce(), World(make_space(*[10] * 6), 200), repeats=2)


def test_arm_elimination_starts_on_a_tenth_and_doubles():
    trials = trials_by_combo(selectors.ArmElimination(), table(1, 1, 0.945, 0.98, 0, noise=0))
    assert [trials[model,] for model in range(5)] == [100, 100, 30, 70, 10]


def test_matrix_ucb_takes_whole_steps_up_to_its_share():
    trials = trials_by_combo(selectors.MatrixUCB(step=20, share=0.4), table(0.1, 0.9, 0.2), concurrency=1)
    assert trials == {(0,): 20, (1,): 80, (2,): 20}


def test_a_larger_epsilon_stops_sooner():
    world = table(0.5, 0.5, 0.5, noise=0.5)
    loose, strict = (trials_by_combo(selectors.EpsilonLUCB(epsilon=e), world).total() for e in (0.3, 0))
    assert loose < strict / 2


def test_random_runs_a_share_that_follows_the_seed():
    first, second = (
        trials_by_combo(selectors.RandomSearch(share=0.1), World(make_space(6, 5)), seed=s) for s in (0, 1)
    )
    assert list(first.values()) == [24] * 3
    assert first.keys() != second.keys()


@pytest.mark.parametrize(("threshold", "goal"), [(0.5, Goal()), (None, Goal(min_score=0.5))])
def test_threshold_sorts_combos_and_spends_on_the_close_ones(threshold, goal):
    selector = selectors.Threshold(threshold)
    trials = trials_by_combo(selector, table(0.9, 0.5, 0.1, 0.499, noise=0), goal=goal)
    found = {heading: sorted(combos) for heading, combos in selector.findings().items()}
    assert found == {"above 0.5": [(0,), (1,)], "below 0.5": [(2,), (3,)], "undecided at 0.5": []}
    assert [trials[model,] for model in range(4)] == [10, 100, 10, 100]


def test_threshold_leaves_undecided_what_the_budget_cut_off():
    search = SimulatedSearch(selectors.Threshold(0.5), table(0.9, 0.5, noise=0))
    for _ in range(30):
        search.step()
    assert search.selector.findings() == {"above 0.5": [(0,)], "below 0.5": [], "undecided at 0.5": [(1,)]}


@pytest.mark.parametrize("by", ["price", "list", "role"])
def test_hill_climbing_follows_its_order(by):
    ranks = [3, 7, 0, 5, 1, 6, 2, 4]
    options = tuple(Candidate(f"m{rank}", *((rank, rank) if by == "price" else ())) for rank in ranks)
    world = World(Space(("agent",), (options,)), 2, lambda combo: Means(ranks[combo[0]], 0.01, 1.0))
    labels = [f"m{rank}" for rank in range(8)]
    selector = selectors.HillClimbing(restarts=0, order={"price": None, "list": labels, "role": {"agent": labels}}[by])
    assert {SimulatedSearch(selector, world, seed=seed).finish() for seed in range(10)} == {(1,)}


def test_restarts_escape_a_lesser_hill():
    world = table(0.5, 0.4, 0.3, 0.2, 0.1, 0.9, datapoints=2)
    once, often = (
        {SimulatedSearch(selectors.HillClimbing(restarts=n), world, seed=s).finish() for s in range(10)} for n in (0, 3)
    )
    assert (once, often) == ({(0,), (5,)}, {(5,)})


@pytest.mark.parametrize(
    ("order", "message"), [(["model-0"], "leaves out 'model-1'"), ({"role0": []}, "mean 'role-0'")]
)
def test_an_order_that_does_not_fit_is_refused(order, message):
    with pytest.raises(UsageError, match=message):
        SimulatedSearch(selectors.HillClimbing(order=order), table(0, 1))


def test_bayesian_learns_which_models_are_good():
    pytest.importorskip("botorch")
    world = World(make_space(5, 5, 5), 8, lambda combo: Means(combo.count(3), 0.01, 1.0))
    assert SimulatedSearch(selectors.Bayesian(max_combos=15), world).finish() == (3, 3, 3)


def test_bayesian_names_its_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "rolecast_selectors._gaussian_process", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtra, match="'bayesian' extra"):
        load_selector("bayesian")


def propose(*replies, **settings):
    calls = []

    def complete(prompt, model):
        calls.append((prompt, model))
        if isinstance(reply := replies[min(len(calls), len(replies)) - 1], Exception):
            raise reply
        return reply

    selector = selectors.LMProposal(**settings)
    trials = trials_by_combo(selector, World(make_space(3, 3), 4), complete=complete, examples=("What is 2 + 2?",))
    return list(trials), calls, selector.findings()


def naming(*combos):
    return json.dumps([make_space(9, 9).labels(combo) for combo in combos])


def test_lm_proposal_runs_what_the_model_names_and_shows_it_the_results():
    first = f"Sure {{ok}}!\n```json\n{naming((2, 1), (2, 1), (7, 0))}\n```"
    ran, calls, findings = propose(first, f'{{"combos": {naming((2, 1), (0, 2))}}}', task="Does sums")
    assert ran == findings["proposed by the model"] == [(2, 1), (0, 2)]
    assert [model for _, model in calls] == ["model-2"] * 2
    assert "What is 2 + 2?" in calls[0][0] and "Does sums" in calls[0][0]
    assert '"dollars"' in calls[1][0] and '"dollars"' not in calls[0][0]


def test_lm_proposal_asks_again_after_a_bad_reply():
    ran, calls, _ = propose("I'd rather not.", naming((1, 1)), model="openai:adviser", rounds=1)
    assert (ran, [model for _, model in calls]) == ([(1, 1)], ["openai:adviser"] * 2)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        '{"role-0": "model-1"}',
        '{"role-0": [], "role-1": 1}',
        '{"' * 9000,
        "{" + "[" * 9000 + "}",
        Unavailable("503"),
    ],
    ids=range(6),
)
def test_lm_proposal_falls_back_to_random_combos_and_says_so(reply):
    with pytest.warns(RolecastWarning, match="random combos"):
        ran, calls, findings = propose(reply)
    assert len(ran) == 3 and len(calls) <= 2
    assert findings == {"drawn at random, for want of a proposal": ran}


def test_the_suite_catches_a_selector_that_trusts_plain_means():
    class Naive(selectors.BruteForce):
        def best(self):
            rows = self._history.rows()
            return max(self._history.arms, key=lambda arm: rows.score[rows.arm == arm.index].mean()).combo

    for check in (
        SelectorSuite.test_luck_on_two_datapoints_does_not_win,
        SelectorSuite.test_easy_datapoints_flatter_nobody,
    ):
        with pytest.raises(AssertionError):
            check(SelectorSuite(), Naive())


def test_the_suite_catches_a_selector_that_ignores_stored_trials():
    class Forgetful(selectors.BruteForce):
        def tell(self, observation):
            super().tell(replace(observation, datapoint=0))

    with pytest.raises(AssertionError, match="told before"):
        SelectorSuite().test_resumes_from_scattered_trials(Forgetful())
