"""Tracing losses to a role: on simulated agents with noisy models, and in real searches."""

import dataclasses
import math
import random
import threading

import pytest

import rolecast
from core.analysis.studies import Study
from core.report.planted import ROLES, agent_with
from core.report.test_page import call, words_of
from core.serving.helpers import client_of, search
from rolecast import Goal, Limits
from rolecast._analysis.blame import Ablation, Blame
from rolecast._api.result import analysis_of
from rolecast._engine.domain.records import Excerpt
from rolecast._extensions.proving import Ablations
from rolecast._report.differences import place_of
from rolecast.testing import Provider

AUTO = {"selector": "auto", "goal": Goal(max_loss=0.5)}


def simulate(seed, faults, noise=0.0, changed=ROLES, steps=ROLES, datapoints=100, cache=True):
    """Returns the culprits, and by datapoint the roles that replied wrongly in the combo's run.

    Every model errs at the rate `noise`, and the cheap one also at its role's rate in `faults`. Each words its replies
    in its own way, so one change gives every later step a fresh draw.
    """
    study, wrong = Study(("cheap", "dear"), ROLES, datapoints), {}
    template = Study().add("a", [1]).trials[0]

    def run(point, changes):
        said, erred, excerpts = f"{seed} {point}" + f" {sorted(changes)}" * (not cache), set(), []
        for place, role in enumerate(steps):
            said += f" {changes.get(role, 'dear')}"
            if random.Random(said).random() < noise + faults.get(role, 0.0) * (role in changes):
                erred.add(role)
            excerpts.append(Excerpt(place, "", "", (), said))
        return float(not erred), erred, {"calls": tuple(map(call, steps)), "excerpts": tuple(excerpts)}

    combo = tuple("cheap" if role in changed else "dear" for role in ROLES)
    for place, point in enumerate(study.datapoints):
        score, wrong[point.id], more = run(point.id, dict.fromkeys(changed, "cheap"))
        study.add(combo, [score], start=place, cost=0.001, **more)
        score, _, more = run(point.id, {})
        study.add("baseline", [score], start=place, **more)
    analysis = analysis_of(study.result(baseline_models=dict.fromkeys(ROLES, "dear")))
    blame = Blame(analysis, analysis.leader)
    while needed := blame.missing(20):
        for point, _, changes in needed:
            score, _, more = run(point, changes)
            trial = dataclasses.replace(template, datapoint=point, score=score, **more)
            blame.ablations.append(Ablation.of(trial, changes))
    return blame.culprits(), wrong


@pytest.mark.parametrize(
    ("faults", "setting", "least"),
    [
        *(({role: 0.1}, {}, 9) for role in ROLES),
        *(({role: 0.2}, {"noise": 0.01}, 8) for role in ROLES),
        ({"planner": 0.1, "writer": 0.1}, {}, 8),
        ({"planner": 0.1}, {"cache": False}, 0),
        ({"planner": 0.1}, {"steps": ("planner", "solver", "planner", "writer", "planner")}, 8),
        ({"solver": 0.9}, {"noise": 0.05}, 8),
        ({}, {"noise": 0.05, "changed": ["planner"]}, 0),
    ],
)
def test_noisy_models_get_no_innocent_role_named_and_no_correct_reply_marked(faults, setting, least):
    runs = [simulate(seed, faults, **setting) for seed in range(10)]
    for culprits, wrong in runs:
        assert culprits.losses.keys() <= faults.keys()
        assert all(role in wrong[point] for point, role in culprits.by_datapoint.items())
    assert sum(culprits.losses.keys() == faults.keys() for culprits, _ in runs) >= least


def conclusion(result):
    return words_of(result, 'id="origin">', "</b>")


def test_the_trials_that_trace_losses_change_no_figure_and_are_bought_once(monkeypatch):
    def figures(result):
        combos = [(each.combo, each.score, each.interval, each.cost, each.trials) for each in result.combos]
        return combos, result.verdict, len(result.trials), result.notes, result.baseline.score

    with agent_with({"solver": [1, 2, 3]}, 10, own_words=True) as (provider, run):
        traced = run(**AUTO, study="s", store="traced")
        calls = len(provider.ledger)
        continued = run(**AUTO, study="s", store="traced")
        assert len(provider.ledger) == calls and continued.spent == pytest.approx(provider.billed)
        monkeypatch.delattr(Ablations, "after_search")
        plain = run(**AUTO)
    assert figures(traced) == figures(continued) == figures(plain)
    assert traced.spent - plain.spent == pytest.approx(traced.to_dict()["spending"]["ablation"])
    stored = rolecast.Store("traced").load()
    assert {conclusion(each) for each in (traced, continued, stored)} == {"Losses mostly come from solver: 3 of 3."}
    assert "can't tell" in conclusion(plain)


def test_they_take_a_twentieth_of_the_budget_at_most():
    with agent_with({"solver": range(9)}, 20, own_words=True) as (_, run):
        free = run(**AUTO, budget=math.inf)
        wanted = free.to_dict()["spending"]["ablation"]
        capped = run(**AUTO, budget=10 * wanted)
        limited = run(**AUTO, limits=Limits(trials=100))
    assert 0 < capped.to_dict()["spending"]["ablation"] <= wanted / 2
    assert "ablation" not in limited.to_dict()["spending"]


def test_a_holdout_and_repeats_are_traced_and_measured_as_planned():
    with agent_with({"solver": range(7)}, 16, own_words=True) as (_, run):
        result = run(**AUTO, holdout=0.4, repeats=2)
    assert conclusion(result) == "Losses mostly come from solver: 6 of 6."
    assert len(result.trials) == 16 * 2 * 2


def test_with_inputs_only_they_are_scored_against_todays_answers():
    with agent_with({"planner": [1, 2, 3]}, 10, own_words=True) as (_, run):
        result = run(**AUTO, dataset=[{"input": number} for number in range(1, 11)])
    assert conclusion(result) == "Losses mostly come from planner: 3 of 3."


@pytest.mark.filterwarnings("ignore::rolecast.RolecastWarning")
def test_a_timeout_that_waited_on_another_trials_call_is_in_that_calls_role():
    released = threading.Event()

    def script(request):
        if request.system == "solver":
            released.wait(30)
        return "done"

    def agent(question):
        for role in ROLES:
            with rolecast.role(role):
                messages = [{"role": "system", "content": role}, {"role": "user", "content": question}]
                client.chat.completions.create(model="large", messages=messages)

    prices = dict.fromkeys(["small", "large"], rolecast.Price(1, 1))
    with Provider(script, prices=prices) as provider:
        client = client_of(provider)
        client.chat.completions.create(model="large", messages=[{"role": "user", "content": "Warm up."}])
        try:
            options = {"models": {"writer": ["small", "large"]}, "limits": Limits(seconds=1.5), "budget": math.inf}
            result = search(agent, dataset=[("Why?", "So")], prices=prices, **options)
        finally:
            released.set()
    assert [place_of(trial) for trial in result.trials] == [("in", "solver")] * 3


def test_a_timeout_on_cached_calls_is_in_the_role_where_the_time_ran_out():
    calls = (call("planner"), dataclasses.replace(call("solver"), latency=9.0), call("writer"))
    study = Study().add("a", [0], latency=5.0, cause="time limit", error="The trial passed its limit.", calls=calls)
    assert place_of(study.trials[0]) == ("in", "solver")
