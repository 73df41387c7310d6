"""`init` and `check`."""

import re
import tomllib
from pathlib import Path

import pytest

from rolecast._engine.domain.providers import PROVIDERS


def test_check_lists_roles_stores_nothing_and_foretells_the_bill(cli, project, provider):
    found = cli("check --json").data
    assert found["ok"] and {name: role["as_written"] for name, role in found["roles"].items()} == {
        "planner": ["strong"],
        "solver": ["strong"],
    }
    assert [model["status"] for model in found["models"]] == ["ok", "ok"] and found["sample"]["score"] == 1
    assert len(provider.ledger) == 10 and found["spent"] == pytest.approx(provider.billed)
    assert not Path(".rolecast").exists()
    assert found["estimate"]["brute_force"] == pytest.approx(cli("run --no-cache --json").data["spent"])


@pytest.mark.parametrize("flags", ["--model solver=openai:weak,openai:strong --repeats 2", "--no-labels"])
def test_the_estimate_counts_roles_left_as_written_repeats_and_references(cli, project, flags):
    estimate = cli(f"check {flags} --json").data["estimate"]
    assert estimate["brute_force"] == pytest.approx(cli(f"run {flags} --no-cache --json").data["spent"])


def test_check_names_the_problems_of_all_models_at_once(cli, project, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "wrong")
    wrong_key = '{name = "openai:weak", api_key_env = "OTHER_KEY", label = "other"}'
    ran = cli(f"check --model openai:typo,groq:llama,openai:new --model '{wrong_key}' --budget 1")
    assert ran.code == 3
    for problem in ("404", "GROQ_API_KEY", "401", "No price is known for openai:new"):
        assert problem in ran.out


def test_an_agent_that_fails_is_not_blamed_on_its_models(cli, project):
    found = cli("check app.py:broken --json").data
    assert found["models"] == [] and list(found["roles"]) == ["agent"]
    assert len(found["problems"]) == 1 and found["problems"][0].startswith("The agent, as written: KeyError")
    assert found["notes"] == []


def test_a_model_that_the_agent_never_reaches_is_still_tried(cli, project):
    found = cli("check --model solver=openai:weak --model critic=openai:typo --json").data
    assert [model["status"] for model in found["models"]] == ["ok", "failed"]
    assert "Role 'critic' never called" in found["notes"][0]


def test_an_agent_that_cannot_run_as_written_is_checked_on_its_candidates(cli, project):
    found = cli("check app.py:looks_up --json").data
    assert found["ok"] and list(found["roles"]) == ["solver"] and found["estimate"]["combos"] == 2


def test_an_agent_that_looks_up_its_models_and_always_crashes_is_a_problem(cli, project):
    with Path("app.py").open("a") as app:
        app.write("def crashes(question):\n    rolecast.model_for('agent')\n    broken(question)\n")
    found = cli("check app.py:crashes --json").data
    assert not found["ok"] and [model["status"] for model in found["models"]] == ["failed", "failed"]


def test_check_keeps_to_its_own_budget(cli, project, provider):
    ran = cli("check --check-budget 0")
    assert ran.code == 3 and "Raise --check-budget" in ran.out and not provider.ledger


def test_init_finds_what_it_can_and_check_then_finds_the_roles(cli, project):
    assert cli("init").code == 2
    Path("rolecast.toml").unlink()
    Path("flow.py").write_text("import re\nword = re.compile('a')\ngraph = builder.compile()\n")
    assert cli("init --json").data["missing"] == []
    written = tomllib.loads(Path("rolecast.toml").read_text())
    found = {"target": "flow.py:graph", "dataset": "evals.csv", "score": "numeric"}
    assert written == {"version": 1, **found, "budget": 5, "goal": {"max_loss": 0.02}}
    Path("rolecast.toml").write_text('dataset = "evals.csv"')
    ran = cli("check app.py:agent --budget none")
    assert ran.code == 3 and ran.out.splitlines()[1].startswith("planner") and "Missing: score" in ran.out


def test_check_shows_the_bill_by_role_and_the_most_that_could_be_saved(cli, project, provider):
    found = cli("check --model solver=openai:weak --json").data
    planner, solver = found["roles"].values()
    assert planner["share"] + solver["share"] == pytest.approx(1) and planner["could_save"] == 0
    assert found["saving"]["most"] == pytest.approx(0.9 * solver["cost"])
    assert found["estimate"]["worth_spending"] == pytest.approx(found["estimate"]["brute_force"] / 3)


def test_check_advises_a_budget_in_runs_for_many_roles(cli, project):
    with Path("app.py").open("a") as app:
        app.write("def many(question):\n    for n in range(12):\n        with rolecast.role(f'r{n}'):\n")
        app.write("            ask(question)\n")
    found = cli("check app.py:many --json").data
    assert found["estimate"]["worth_spending"] == pytest.approx(300 * found["saving"]["today"])
    assert max(len(line) for line in cli("check app.py:many").out.splitlines()[:17]) <= 80


def test_what_init_writes_runs(cli, project):
    flags = (
        "--model solver=openai:weak,openai:strong --price weak=1,2 --price strong=10,20 --score exact --tolerance 0.1"
    )
    assert cli(f"init app.py:agent {flags} --force").code == 0
    assert cli("run --json").data["best"]["combo"] == {"solver": "openai:strong"}
    assert cli("init --force --score exatc").code == 2 and "exact" in Path("rolecast.toml").read_text()


@pytest.mark.parametrize("proposing", [False, True])
def test_tools_with_no_mode_are_refused_once(cli, project, proposing):
    with Path("app.py").open("a") as app:
        app.write("@rolecast.tool\ndef refund(order):\n    pass\n")
        app.write("def shop(question):\n    answer = agent(question)\n    refund(1)\n    return answer\n")
    if proposing:
        Path("rolecast.toml").write_text(re.sub(r"models = .*", "", Path("rolecast.toml").read_text()))
    ran = cli("check app.py:shop")
    assert ran.code == 3 and (ran.out + ran.err).count('refund = "skip"') == 1


@pytest.mark.parametrize(
    ("flags", "problem"),
    [("--judge openai:typo --price typo=1,1", "404"), ("--score app.py:bad_score", "None")],
)
def test_a_broken_scorer_ends_the_check_before_any_candidate_is_paid_for(cli, project, provider, flags, problem):
    found = cli(f"check {flags} --json").data
    assert len(found["problems"]) == 1 and problem in found["problems"][0]
    assert "weak" not in {entry.model for entry in provider.ledger}


def test_the_roles_are_shown_although_no_model_can_be_proposed(cli, project, monkeypatch):
    Path("rolecast.toml").write_text(re.sub(r"models = .*", "", Path("rolecast.toml").read_text()))
    Path("app.py").write_text(Path("app.py").read_text().replace("{os.environ['OPENAI_API_KEY']}", "right"))
    for name in (name for provider in PROVIDERS.values() for name in provider.key_envs):
        monkeypatch.delenv(name, raising=False)
    found = cli("check --json").data
    assert list(found["roles"]) == ["planner", "solver"] and "no provider's key is set" in found["problems"][0]


def test_check_fails_for_what_would_stop_a_search(cli, project):
    with Path("app.py").open("a") as app:
        app.write("import functools\nremembers = functools.cache(agent)\n")
        app.write("def cached(question):\n    return remembers(question)\n")
    for command in ("run", "check"):
        ran = cli(f"{command} app.py:cached --concurrency 1")
        assert ran.code and (ran.out + ran.err).count("response cache of the agent's own") == 1


def test_a_command_has_one_note_on_unknown_prices_and_none_that_repeats_a_problem(cli, project):
    Path("rolecast.toml").write_text(Path("rolecast.toml").read_text().partition("[prices]")[0])
    found = cli("check --json").data
    assert found["notes"] == [] and "No price is known for strong" in found["problems"][0]
    for command in ("check --budget inf", "run --budget inf", "show"):
        (models,) = re.findall(r"No price is known for (.*), so their costs are unknown", cli(command).out)
        assert sorted(re.split(", | or ", models)) == ["openai:strong", "openai:weak", "strong"]
