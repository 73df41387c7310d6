"""`verify`, and combo files as contenders."""

import gzip
import re
import shutil
from pathlib import Path

import pytest
import yaml

import rolecast
from rolecast import Dataset, Price
from rolecast.testing import Provider

RELEASED = Path(__file__).parents[2] / "released/fixtures/f2af286/combo.yaml.gz"
EXPORT = "run --model solver=openai:new --price new=2,4 --export combo.yaml"


@pytest.fixture
def skill():
    """The share of the questions that each model gets right."""
    return {"strong": 1, "new": 0.9, "large": 1}


@pytest.fixture
def provider(monkeypatch, skill):
    def answer(request):
        number = int(re.search(r"\d+", request.prompt)[0])
        return str(2 * number) if number % 10 < 10 * skill.get(request.model, 0) else "00"

    prices = {"strong": Price(10, 20), "new": Price(2, 4), "large": Price(100, 200), "weak": Price(1, 2)}
    with Provider(answer, prices=prices, api_key="right") as provider:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, value)
        yield provider


@pytest.fixture
def dataset(project):
    write_dataset(range(10, 90))


@pytest.fixture
def deployed(cli, dataset):
    assert cli(f"{EXPORT} --no-baseline").code == 0


def write_dataset(numbers, path="evals.csv"):
    Path(path).write_text("question,answer\n" + "".join(f"Double {n},{2 * n}\n" for n in numbers))


def edit(change):
    data = yaml.safe_load(Path("combo.yaml").read_text())
    change(data)
    Path("combo.yaml").write_text(yaml.safe_dump(data))


def test_an_unchanged_combo_holds_and_is_measured_past_the_cache(cli, deployed, provider):
    calls, billed = len(provider.ledger), provider.billed
    found = cli("verify combo.yaml --json").data
    assert found["verdict"] == "holds" and found["paired"] and found["change"] == pytest.approx(0)
    assert len(provider.ledger) - calls == 2 * found["now"]["datapoints"] == 160
    assert found["margin"] == 0.05
    assert found["spent"] == pytest.approx(provider.billed - billed)
    assert found["now"]["answered_by"] == found["then"]["answered_by"] == {"planner": ["strong"], "solver": ["new"]}
    assert len(rolecast.Store().studies()) == 1


def test_a_drop_is_caught_early_with_only_the_repository(cli, deployed, skill):
    shutil.rmtree(".rolecast")
    edit(lambda data: data["evidence"]["answered_by"].update(solver=["new-2025"]))
    skill["new"] = 0
    ran = cli("verify combo.yaml --seed 1")
    assert ran.code == 6 and ran.out.startswith("Worse: the score has dropped") and "scored 10 of 80" in ran.out
    assert "Role 'solver' is now answered by new; it was new-2025." in ran.out
    assert not Path(".rolecast").exists()


def test_it_cannot_tell_when_the_budget_or_the_data_runs_out(cli, deployed, provider):
    billed = provider.billed
    ran = cli(f"verify combo.yaml --budget {billed / 20}")
    assert ran.code == 7 and "raise the budget" in ran.err and provider.billed - billed <= billed / 15
    ran = cli("verify combo.yaml --margin 0.01")
    assert ran.code == 7 and "scored 80 of 80" in ran.out
    assert ran.out.startswith("Can't tell: a drop of more than 0.042 is ruled out, but not one of 0.010 (--margin).")
    assert "takes about 332" in " ".join(ran.out.split())


def test_it_stops_as_soon_as_the_margin_is_ruled_out(cli, deployed):
    found = cli("verify combo.yaml --margin 0.3 --json").data
    assert found["verdict"] == "holds" and found["now"]["datapoints"] < 80


def test_a_proven_combo_holds_for_its_max_loss_until_it_loses_more(cli, dataset, skill):
    skill["new"] = 1
    assert cli(f"{EXPORT} --max-loss 0.06 --holdout 0.4 --json").data["verdict"] == "switch"
    ran = cli("verify combo.yaml")
    assert ran.code == 0 and "one of 0.060 (max_loss) or more is ruled out" in ran.out
    skill["new"] = 0.9
    assert cli("verify combo.yaml").code == 6


@pytest.mark.parametrize(
    ("goal", "gap", "margin"),
    [
        ({"max_loss": 0.02}, 0.1, 0.02),
        ({"max_loss": 0.05}, -0.03, 0.02),
        ({"max_loss": 0}, 0, 0),
        ({"tolerance": 0.03}, 0, 0.03),
        ({"min_score": 0.89}, 0, 0.01),
    ],
)
def test_the_margin_is_what_the_goal_has_left(cli, dataset, goal, gap, margin):
    evidence = {"score": 0.9, "versus_baseline": {"score": gap}}
    data = {"version": 1, "roles": {"solver": "openai:new"}, "evidence": evidence, "study": {"goal": goal}}
    Path("combo.yaml").write_text(yaml.safe_dump(data))
    ran = cli("verify combo.yaml --price new=2,4 --max-trials 10 --json")
    assert ran.code == 7 and ran.data["margin"] == pytest.approx(margin)


def test_a_file_that_only_proposes_a_combo_is_verified_as_it_serves(cli, dataset, provider, skill):
    skill["new"] = 1
    assert cli(f"{EXPORT} --max-loss 0.01 --json").data["verdict"] == "likely"
    calls = len(provider.ledger)
    found = cli("verify combo.yaml --margin 0.3 --json").data
    assert found["verdict"] == "holds" and found["paired"] and "proposal isn't served" in found["notes"][-1]
    assert {entry.model for entry in provider.ledger[calls:]} == {"strong"}


def test_a_misspelt_goal_is_refused_rather_than_loosened(cli, project, provider):
    Path("combo.yaml").write_text("version: 1\nroles: {}\nevidence: {score: 1}\nstudy: {goal: {max_los: 0.01}}")
    ran = cli("verify combo.yaml")
    assert ran.code == 2 and "max_loss" in ran.err and not provider.ledger


def test_copies_of_an_input_count_once_also_in_an_older_files_scores(cli, project):
    write_dataset([*range(10, 20)] * 30)
    scores = " ".join(f"{point.id[:8]}{''.join(point.id.partition('-')[1:])}=1" for point in Dataset.load("evals.csv"))
    Path("combo.yaml").write_text(f"version: 1\nroles: {{}}\nevidence: {{score: 1, datapoints: 300, scores: {scores}}}")
    found = cli("verify combo.yaml --json").data
    assert (found["verdict"], found["paired"], found["now"]["datapoints"]) == ("cant_tell", True, 10)


@pytest.mark.parametrize("paired", [True, False])
def test_scores_that_cannot_tell_good_from_bad_never_hold(cli, dataset, skill, paired):
    skill["strong"] = 0
    scores = " ".join(f"{point.id[:8]}=0" for point in Dataset.load("evals.csv"))
    scores = f", scores: {scores}" if paired else ""
    Path("combo.yaml").write_text(f"version: 1\nroles: {{}}\nevidence: {{score: 0{scores}}}")
    ran = cli("verify combo.yaml --margin 0.5")
    assert ran.code == 7 and ran.out.startswith("Can't tell: the scores are near zero")


def test_a_limit_on_cost_is_part_of_the_gate(cli, deployed):
    edit(lambda data: data["study"]["goal"].update(max_cost=data["evidence"]["cost"] * 1.5))
    assert cli("verify combo.yaml").code == 0
    ran = cli("verify combo.yaml --price strong=100,200")
    assert ran.code == 6 and "the cost of a run is over its limit" in ran.out


def test_the_cap_is_five_dollars_and_not_the_searchs_budget(cli, project):
    Path("combo.yaml").write_text("version: 1\nroles: {}\nevidence: {score: 1}")
    Path("rolecast.toml").write_text("budget = 0\nholdout = 0.5\n" + Path("rolecast.toml").read_text())
    found = cli("verify combo.yaml --json").data
    assert found["budget"] == 5 and found["now"]["datapoints"] == 6
    assert cli("verify combo.yaml --budget inf --json").data["budget"] is None


def test_a_file_without_scores_is_paired_through_its_study_or_else_not_at_all(cli, deployed):
    edit(lambda data: data["evidence"].pop("scores"))
    assert cli("verify combo.yaml --json").data["paired"]
    shutil.rmtree(".rolecast")
    assert not cli("verify combo.yaml --json").data["paired"]


def test_another_dataset_is_compared_by_its_mean_and_said_to_be(cli, deployed):
    write_dataset(range(100, 700, 10), "other.csv")
    found = cli("verify combo.yaml --dataset other.csv --margin 0.15 --json").data
    assert found["verdict"] == "holds" and not found["paired"] and "aren't in this dataset" in found["notes"][0]


def test_a_released_file_is_verified(cli, dataset, provider, skill):
    text = gzip.decompress(RELEASED.read_bytes()).decode().replace("  agent:", "  solver:")
    url = f"{provider.env()['OPENAI_BASE_URL']}\n    api_key_env: OPENAI_API_KEY"
    Path("combo.yaml").write_text(text.replace("http://127.0.0.1:1/v1", url, 1))
    assert cli("verify combo.yaml").code == 0
    skill["large"] = 0.5
    assert cli("verify combo.yaml").code == 6


def test_an_unlabelled_study_is_scored_against_the_agent_as_written(cli, dataset, skill):
    cli(f"{EXPORT} --no-labels")
    ran = cli("verify combo.yaml")
    assert ran.code == 2 and "compared with itself" in " ".join(ran.err.split())
    cli("export --combo best")
    assert cli("verify combo.yaml").code == 0
    skill["new"] = 0.2
    assert cli("verify combo.yaml").code == 6


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ("", "no evidence to compare with"),
        ("evidence: {score: high}", "evidence.score must be a number"),
        ("evidence: {score: 0.9, scores: what}", "evidence.scores must be"),
        ("evidence: {score: 0.9, interval: [0.1, 0.2]}", "outside evidence.interval"),
    ],
)
def test_evidence_that_cannot_be_used_is_refused_before_any_call(cli, project, provider, evidence, message):
    Path("combo.yaml").write_text(f"version: 1\nroles: {{solver: 'openai:strong'}}\n{evidence}")
    ran = cli("verify combo.yaml")
    assert ran.code == 2 and message in ran.err and not provider.ledger


def test_a_stated_score_and_an_agent_left_as_written_will_do(cli, dataset):
    Path("combo.yaml").write_text("version: 1\nroles: {}\nevidence: {score: 0.9}")
    assert cli("verify combo.yaml").code == 0
    ran = cli("verify combo.yaml app.py:broken")
    assert ran.code == 6 and "10 of 10" in ran.out and "The first error: KeyError" in ran.out


@pytest.mark.parametrize("how", ["--contender combo.yaml", "--contender combo=combo.yaml", "config"])
def test_a_combo_file_is_a_contender(cli, project, how):
    Path("combo.yaml").write_text("version: 1\nroles: {solver: {model: 'openai:weak', price: {input: 1, output: 2}}}")
    if how == "config":
        Path("rolecast.toml").write_text('contenders = {combo = "combo.yaml"}\n' + Path("rolecast.toml").read_text())
    combos = cli(f"run {how.replace('config', '')} --json").data["combos"]
    assert [each["combo"] for each in combos if each["name"] == "combo"] == [{"solver": "openai:weak"}]


def test_a_contenders_model_is_kept_apart_from_another_of_its_label(project, provider):
    Path("combo.yaml").write_text("version: 1\nroles: {agent: {model: 'openai:new', label: 'openai:weak'}}")

    def agent(question):
        return rolecast.model_for("agent").id

    keywords = {"models": {"agent": ["openai:weak"]}, "dataset": [("q", "new")], "baseline": False}
    result = rolecast.optimize(agent, contenders={"live": "combo.yaml"}, prices=provider.prices, **keywords)
    assert result.best.name == "live" and result.best.score == 1


def test_a_cascade_is_verified_once_it_is_pointed_to(cli, dataset):
    with Path("app.py").open("a") as app:
        app.write("stages = [{'solver': 'openai:weak'}, {'solver': 'openai:strong'}]\n")
        app.write("tiers = rolecast.Cascade(stages, verify=lambda output: output != '00')\n")
    Path("combo.yaml").write_text("version: 1\ncascade: tiers\nevidence: {score: 1}")
    assert "--contender tiers=" in cli("verify combo.yaml").err
    assert cli("verify combo.yaml --contender tiers=app.py:tiers").code == 0


def test_a_winner_made_of_cached_calls_still_records_who_answered(cli, project):
    cli("run --concurrency 1")
    cli("export --combo best")
    answered = yaml.safe_load(Path("combo.yaml").read_text())["evidence"]["answered_by"]
    assert answered == {"planner": ["weak"], "solver": ["strong"]}


def test_a_combo_that_words_every_answer_differently_is_sent_to_a_judge(cli, project, provider):
    Path("evals.csv").write_text("question\n" + "".join(f"Double {n}\n" for n in range(40)))
    provider.script = lambda request: f"{request.model} says {request.prompt}"
    cli("run --model solver=openai:weak --max-loss 0.2")
    cli("export --combo solver=openai:weak")
    ran = cli("verify combo.yaml")
    assert ran.code == 7 and ran.err.endswith("allows for wording: rolecast run --judge MODEL\n")
