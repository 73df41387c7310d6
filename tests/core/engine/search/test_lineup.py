"""`AS_WRITTEN`, and roles that share a model."""

import pickle
from pathlib import Path

import pytest
import yaml

import rolecast
from core.engine.search.helpers import ask, both, by_model, search, serve, two_roles
from rolecast import AS_WRITTEN, Cascade, Model, Price, RolecastWarning, UsageError, role
from rolecast_selectors import BruteForce


class Listening(BruteForce):
    hears_baseline = True

    def start(self, problem):
        self.problem, self.heard = problem, []
        super().start(problem)

    def tell(self, observation):
        self.heard.append(observation)
        if observation.combo != "baseline":
            super().tell(observation)


@pytest.fixture
def provider():
    with serve(lambda request: request.model) as provider:
        yield provider


def in_roles(provider, *names):
    """An agent whose output is the model that each role called."""

    def agent(question):
        return [role(name)(ask)(provider, f"{name} {question}") for name in names]

    return agent


def test_as_written_is_priced_as_the_baseline_and_shares_its_calls(provider):
    result = search(provider, two_roles(provider), models=[AS_WRITTEN, provider.model("weak")], baseline=True, budget=5)
    combos = by_model(result)
    assert set(combos) == {"as written+as written", "as written+weak", "weak+as written", "weak+weak"}
    assert combos["as written+as written"].role_costs == pytest.approx(result.baseline.role_costs)
    assert combos["as written+weak"].role_costs["planner"] == pytest.approx(result.baseline.role_costs["planner"])
    # On each datapoint, the planner once and the solver after each of the two planners.
    assert sum(entry.model == "base" for entry in provider.ledger) == 4 * 3
    assert result.spent == pytest.approx(provider.billed)
    assert not result.notes


def test_a_child_stays_as_written_under_a_swapped_parent_from_search_to_production(provider):
    agent = in_roles(provider, "team", "team/other", "team/kept", "team/kept/inner")
    result = search(provider, agent, 1, models={"team": [provider.model("weak")], "team/kept": [AS_WRITTEN]}, study="s")
    assert result.trials[0].output == ["weak", "weak", "base", "base"]
    stored = rolecast.Store().load("s")
    for source in (result, stored.export("combo.yaml"), {"team": "weak", "team/kept": "as written"}):
        run = rolecast.use(source, prices=provider.prices).run(agent, "q")
        assert (run.output, run.combo) == (["weak", "weak", "base", "base"], result.best.combo)
    proxy = yaml.safe_load(stored.export("litellm.yaml", format="litellm").read_text())
    assert [model["model_name"] for model in proxy["model_list"]] == ["team"]


def test_a_deployment_inside_the_agent_is_part_of_how_it_is_written(provider):
    inner, deployment = in_roles(provider, "team", "team/kept"), rolecast.use({"team": "strong"})
    models = {"team": ["weak"], "team/kept": [AS_WRITTEN]}
    result = search(provider, lambda question: deployment.run(inner, question).output, 1, models=models)
    assert result.trials[0].output == ["weak", "strong"]


def test_contenders_and_cascades_take_both(provider):
    contenders = {
        "fixed": {("a", "b"): "strong", "c": AS_WRITTEN},
        "tiers": Cascade([{("a", "b", "c"): "weak"}, {"a": "weak", ("b", "c"): AS_WRITTEN}], verify=lambda *_: False),
    }
    agent = in_roles(provider, "a", "b", "c")
    result = search(provider, agent, 1, models={"a": ["weak"]}, contenders=contenders, budget=5)
    outputs = {trial.name: trial.output for trial in result.trials if trial.name}
    assert outputs == {"fixed": ["strong", "strong", "base"], "tiers": ["weak", "base", "base"]}


def test_model_for_gives_none_and_calls_go_to_the_right_role(provider):
    def agent(question):
        planner, solver = rolecast.model_for("planner"), rolecast.model_for("solver")
        return [planner, ask(provider, question, solver.id), ask(provider, question)]

    [trial] = search(provider, agent, 1, models={"planner": [AS_WRITTEN], "solver": ["weak"]}).trials
    assert trial.output == [None, "weak", "base"]
    assert [(call.role, call.model) for call in trial.calls] == [("solver", "weak"), ("planner", "base")]


def test_an_agent_that_cannot_run_as_written_is_searched_and_told_so(provider):
    def agent(question):
        return ask(provider, question, rolecast.model_for("solver").id)

    with pytest.warns(RolecastWarning, match="left role 'solver' as written failed"):
        result = search(provider, agent, models=[AS_WRITTEN, "weak"], score=lambda expected, output: 1)
    assert result.best.combo == {"solver": "weak"}
    assert by_model(result)["as written"].failures == 4


def test_as_written_is_the_same_in_another_process_and_takes_no_settings():
    assert pickle.loads(pickle.dumps(AS_WRITTEN)) == AS_WRITTEN == Model("as written")
    for settings in ({"price": Price(1, 1)}, {"params": {"temperature": 0}}, {"label": "today"}):
        with pytest.raises(UsageError, match="takes no settings"):
            Model("as written", **settings)
    with pytest.raises(UsageError, match="can't have endpoints"):
        rolecast.use({"solver": {"model": "weak", "endpoints": [AS_WRITTEN]}})


def test_shared_roles_are_one_choice_for_the_selector_and_two_roles_for_the_user(provider):
    selector, agent = Listening(), in_roles(provider, "bull", "bear/deep", "judge")
    models = {("bull", "bear"): [provider.model("weak"), AS_WRITTEN], "judge": both(provider)}
    result = search(provider, agent, models=models, selector=selector, baseline=True)
    assert (selector.problem.space.roles, selector.problem.space.size) == (("(bull, bear)", "judge"), 4)
    assert {tuple(trial.output[:2]) for trial in result.trials} == {("weak", "weak"), ("base", "base")}
    for combo in result.combos:
        assert list(combo.combo) == list(combo.role_costs) == ["bull", "bear", "judge"]
    assert all(list(trial.combo) == ["bull", "bear", "judge"] for trial in result.trials if trial.name is None)
    assert all(sum(seen.role_costs) == pytest.approx(seen.cost) for seen in selector.heard)
    baseline = selector.problem.baseline
    assert baseline.candidates == (1, None)
    assert baseline.candidate_costs[0] == pytest.approx((baseline.role_costs[0] / 20, baseline.role_costs[0]))

    assert list(yaml.safe_load(result.export("combo.yaml", result.best).read_text())["roles"]) == [
        "bull",
        "bear",
        "judge",
    ]
    assert "role.bull,role.bear,role.judge" in result.to_csv("combos.csv").read_text()
    assert result.to_recording("recording.csv").read_text().startswith('"role.(bull, bear)",role.judge,')
    assert "bear" in repr(result) and "bear" in Path(result.report("report.html")).read_text()


def test_a_study_continues_with_its_roles_grouped_anew(provider):
    agent = in_roles(provider, "a", "b")
    shared, apart = {("a", "b"): both(provider)}, {"a": both(provider), "b": both(provider)}
    counts = [len(search(provider, agent, 2, models=models, study="s").trials) for models in (shared, apart, shared)]
    assert counts == [4, 8, 4]
    assert rolecast.Store().studies()[0].trials == 8


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ({("a", "b"): "weak", ("b", "c"): "weak"}, r"'b' is named twice, in \(a, b\) and in \(b, c\)"),
        ({"(a,b)": "weak", "a": "weak"}, "'a' is named twice"),
        ({("a", "a"): "weak"}, "'a' is named twice"),
        ({(): "weak"}, "A role is a name"),
        ({("a", 1): "weak"}, "A role is a name"),
        ({("a", "b, c"): "weak"}, "can't share a model"),
    ],
)
def test_a_bad_group_is_an_error_before_any_call(provider, models, message):
    with pytest.raises(UsageError, match=message):
        search(provider, models=models)
    assert not provider.ledger
