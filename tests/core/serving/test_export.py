"""Only what is proven ships, and what people wrote in a combo file survives."""

import dataclasses
import warnings
from pathlib import Path

import pytest
import yaml

import rolecast
from core.serving.helpers import PRICES, search, solver, two_roles
from rolecast import AS_WRITTEN, Goal, RolecastWarning, UsageError, use
from rolecast._engine.domain.models import Adaptation
from rolecast._serving import combo_file
from rolecast.testing import Fault, Provider

DEPLOYED = """\
# Ask Ada before you change this.
version: 1
roles:
  solver:
    model: strong  # the careful one
    fallbacks: [judge]
evidence: {score: 0.9}
study: {goal: {max_loss: 0.01}}
"""


@pytest.fixture(scope="module")
def provider():
    with Provider(lambda request: request.model, prices=PRICES) as running:
        yield running


def searched(provider, right, count, agent=solver, **keywords):
    """The models in `right` always score. `weak` is cheaper than `written`."""
    defaults = {"models": {"solver": ["weak"]}, "goal": Goal(max_loss=0.2), "prices": provider.prices}
    dataset = [(f"question {n}", "any") for n in range(count)]

    def score(expected, output):
        return any(model in output for model in right)

    return search(agent(provider), dataset=dataset, score=score, **defaults | keywords)


@pytest.fixture(scope="module")
def results(provider):
    found = {
        "switch": searched(provider, ["written", "weak"], 30),
        "likely": searched(provider, ["written", "weak"], 6),
        "keep": searched(provider, ["written"], 12, goal=Goal()),
    }
    assert [result.verdict for result in found.values()] == list(found)
    return found


def served(provider, source, **options):
    return use(source, **options).run(solver(provider), "q").output


def read(path="combo.yaml"):
    return yaml.safe_load(Path(path).read_text())


def test_a_proven_winner_ships_without_a_word(provider, results):
    with warnings.catch_warnings(action="error", category=RolecastWarning):
        assert served(provider, results["switch"].export("combo.yaml")) == served(provider, results["switch"]) == "weak"
    assert "proposal" not in read() and read()["study"]["goal"] == {"max_loss": 0.2}


@pytest.mark.parametrize("verdict", ["likely", "keep"])
def test_an_unproven_winner_is_only_proposed(provider, results, verdict):
    result = results[verdict]
    with pytest.warns(RolecastWarning, match=f"'{verdict}'.*as written.*proposal.*combo=result.best") as caught:
        result.export("combo.yaml")
    with pytest.warns(RolecastWarning, match="runs as written") as more:
        assert served(provider, result) == "written"
    assert [each.filename for each in (*caught, *more) if each.category is RolecastWarning] == [__file__] * 2
    with warnings.catch_warnings(action="error", category=RolecastWarning):
        assert served(provider, "combo.yaml") == "written"
    data = read()
    assert (data["version"], data["roles"], data["evidence"]["score"]) == (3, {}, 1)
    assert (
        data["proposal"]["study"]["verdict"] == verdict and data["proposal"]["study"]["goal"] == data["study"]["goal"]
    )
    assert data["proposal"]["evidence"]["versus_baseline"]["datapoints"] == result.best.datapoints
    assert combo_file.load("combo.yaml").proposal.roles["solver"].endpoints[0].label == "weak"
    assert served(provider, {"version": 3, **data["proposal"]}) == "weak"


@pytest.mark.filterwarnings("ignore::rolecast.RolecastWarning")
@pytest.mark.parametrize("verdict", ["likely", "keep"])
def test_a_named_combo_ships_and_keeps_the_fallbacks(provider, results, verdict):
    result = results[verdict]
    Path("combo.yaml").write_text(DEPLOYED)
    assert served(provider, result.export("combo.yaml", result.best)) == "weak"
    assert served(provider, result, combo=result.best) == "weak"
    assert read()["roles"]["solver"]["fallbacks"] == ["judge", "as written"]


@pytest.mark.parametrize("text", [DEPLOYED, '{"version": 2, "roles": {"solver": "strong"}}'])
def test_unproven_roles_never_replace_a_files_own(provider, results, text):
    Path("combo.yaml").write_text(text)
    no_baseline = searched(provider, ["weak"], 6, baseline=False, goal=Goal())
    for result in (results["keep"], no_baseline, results["likely"]):
        with pytest.warns(RolecastWarning, match="keeps serving what it served"):
            result.export("combo.yaml")
        data = read()
        assert data.pop("proposal")["study"]["verdict"] == result.verdict
        assert data == yaml.safe_load(text) | {"version": 3} and served(provider, "combo.yaml") == "strong"
    assert text != DEPLOYED or Path("combo.yaml").read_text().startswith(DEPLOYED.replace("version: 1", "version: 3"))
    assert served(provider, no_baseline.export("new.yaml")) == served(provider, no_baseline) == "weak"
    assert served(provider, results["switch"].export("combo.yaml")) == "weak" and "proposal" not in read()


def test_scores_that_say_nothing_propose_nothing(provider):
    result = searched(provider, [], 30)
    with pytest.warns(RolecastWarning, match="'none'"):
        assert served(provider, result.export("combo.yaml")) == "written"
    assert "proposal" not in read()


def test_a_proxys_config_is_only_written_for_a_proven_or_named_combo(provider):
    models = {"solver": [provider.model("weak")]}
    result = searched(provider, ["written", "weak"], 6, models=models)
    with pytest.raises(UsageError, match=r"isn't proven.*combo=result\.best"):
        result.export("proxy.yaml", format="litellm")
    assert not Path("proxy.yaml").exists()
    assert "openai/weak" in result.export("proxy.yaml", result.best, format="litellm").read_text()
    proven = searched(provider, ["written", "weak"], 30, models=models)
    edited = proven.export("proxy.yaml", format="litellm").read_text() + "router_settings: {fallbacks: []}\n"
    Path("proxy.yaml").write_text(edited)
    with pytest.raises(UsageError, match="left alone"):
        proven.export("proxy.yaml", format="litellm")
    assert Path("proxy.yaml").read_text() == edited


def test_a_proxy_gets_no_winner_that_it_cant_run_as_it_was_measured(provider):
    result = searched(provider, ["written", "weak"], 30, models={"solver": [provider.model("weak")]})
    adaptation = Adaptation("system_as_user")
    result = rolecast.Result(dataclasses.replace(result._snapshot, adaptations={"weak": [adaptation]}))
    with pytest.raises(UsageError, match=r"can't hold adaptations.*combo=result\.best"):
        result.export("proxy.yaml", format="litellm")
    with pytest.warns(RolecastWarning, match="may score lower"):
        assert result.export("proxy.yaml", result.best, format="litellm").exists()


ADDRESS, PRICED = "http://127.0.0.1:1/v1", {"base_url": "http://127.0.0.1:2/v1", "price": {"input": 1, "output": 2}}


@pytest.mark.parametrize(
    ("old", "endpoints", "fallbacks"),
    [
        ({"model": "weak", "endpoints": [ADDRESS, PRICED], "fallbacks": "judge"}, [ADDRESS, PRICED], ["judge"]),
        (
            {"model": "strong", "endpoints": [ADDRESS, PRICED, "eu/strong"], "fallbacks": ["judge"]},
            [ADDRESS],
            [{"model": "strong", **PRICED}, {"model": "eu/strong"}, "judge"],
        ),
        (["weak", {"model": "weak", **PRICED}, "judge"], [{"model": "weak", **PRICED}], ["judge"]),
        ({"drafts": ["weak"], "to": "strong", "fallbacks": ["judge"]}, None, ["judge"]),
    ],
)
def test_a_proven_winner_keeps_endpoints_and_fallbacks(results, old, endpoints, fallbacks):
    Path("combo.yaml").write_text(yaml.dump({"version": 2, "roles": {"solver": old}}))
    for _ in range(2):
        role = read(results["switch"].export("combo.yaml"))["roles"]["solver"]
        assert (role["model"], role.get("endpoints"), role["fallbacks"]) == (
            "weak",
            endpoints,
            [*fallbacks, "as written"],
        )
    assert {model.name for model in combo_file.load("combo.yaml").roles["solver"].endpoints} == {"weak"}


def test_roles_that_the_winner_leaves_alone_keep_their_fallbacks(provider):
    result = searched(provider, ["written"], 30, two_roles, models={"solver": ["weak"], "planner": [AS_WRITTEN]})
    backed = {"model": "strong", "fallbacks": ["judge"]}
    Path("combo.yaml").write_text(
        yaml.dump({"version": 1, "roles": {"planner": backed, "other": backed, "old": "weak"}})
    )
    roles = read(result.export("combo.yaml"))["roles"]
    assert roles["planner"] == {"model": "as written", "fallbacks": ["judge"]}
    assert roles["other"] == {"model": "strong", "fallbacks": ["judge", "as written"]}
    assert "old" not in roles and use("combo.yaml").run(two_roles(provider), "q").output == ("written", "weak")


@pytest.mark.filterwarnings("ignore::rolecast.RolecastWarning")
def test_what_is_exported_falls_back_to_the_agent_as_written_until_that_is_deleted(provider, results, monkeypatch):
    monkeypatch.setattr(provider, "script", lambda request: Fault.overloaded() if request.model == "weak" else "own")
    proposal = {"version": 3, **read(results["likely"].export("proposed.yaml"))["proposal"]}
    for source in (results["switch"], results["switch"].export("combo.yaml"), proposal):
        run = use(source).run(solver(provider), "q")
        assert (run.output, run.fallbacks) == ("own", {"solver": "as written"})
    data = read(results["switch"].export("combo.yaml"))
    assert data["roles"]["solver"].pop("fallbacks") == ["as written"]
    Path("combo.yaml").write_text(yaml.dump(data))
    assert "fallbacks" not in read(results["switch"].export("combo.yaml"))["roles"]["solver"]
    assert "fallbacks" not in read(results["likely"].export("combo.yaml"))["proposal"]["roles"]["solver"]


def test_a_proxy_has_no_fallback_to_as_written(provider):
    roles = {"solver": [provider.model("weak"), "as written", provider.model("judge")], "planner": ["as written", "x"]}
    config = read(use(roles).to_litellm("proxy.yaml"))
    assert [each["litellm_params"]["model"] for each in config["model_list"]] == ["openai/weak", "openai/judge"]
    assert config["router_settings"] == {"fallbacks": [{"solver": ["solver-fallback-1"]}]}


def test_a_role_that_the_agent_took_from_the_file_stays_in_it(provider):
    Path("combo.yaml").write_text("version: 1\nroles: {planner: strong}\n")

    def applying_the_file(provider):
        deployment, agent = use("combo.yaml"), two_roles(provider)
        return lambda text: deployment.run(agent, text).output

    searched(provider, ["strong"], 30, applying_the_file, goal=Goal(max_loss=0.2)).export("combo.yaml")
    assert use("combo.yaml").combo == {"planner": "strong", "solver": "weak"}


@pytest.mark.parametrize("verdict", ["likely", "keep"])
def test_a_router_that_does_not_help_serves_no_unproven_combo(provider, results, verdict):
    result = results[verdict]
    router = rolecast.Router.fit(result)
    assert "runs as written" in str(router) and router.choose("q") == {}
    assert served(provider, router) == served(provider, router.save("router.json")) == "written"
    assert served(provider, rolecast.Router.fit(result, combos=[result.best])) == "weak"
    assert served(provider, rolecast.Router.fit(results["switch"])) == "weak"
