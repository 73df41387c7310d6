import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.timeout(420), pytest.mark.skipif(sys.platform == "win32", reason="no local Ray clusters")]


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """In a process of its own, because Ray must be set up before it is imported."""
    file = tmp_path_factory.mktemp("ray") / "shown.json"
    subprocess.run([sys.executable, "scenarios.py", file], cwd=Path(__file__).parent, check=True, timeout=400)
    return json.loads(file.read_text())


def same_figures(combos):
    return {name: pytest.approx(figures) for name, figures in combos.items()}


def test_two_nodes_give_the_local_scores_costs_and_bill(shown):
    local, ray = shown["local"], shown["ray"]
    assert len(ray["pids"]) == 2 and not set(ray["pids"]) & set(local["pids"])
    assert ray["combos"] == same_figures(local["combos"])
    assert ray["requests"] == local["requests"] < 4 * 30 * 2
    assert ray["spent"] == pytest.approx(ray["billed"])


def test_a_killed_nodes_trials_run_again_and_count_once(shown):
    local, killed = shown["local"], shown["killed"]
    assert len(killed["pids"]) >= 2 and min(killed["pids"].values()) < 40
    assert killed["combos"] == same_figures(local["combos"])
    assert killed["requests"] <= local["requests"] + 8
    assert killed["spent"] - 1e-9 <= killed["billed"] <= killed["spent"] + killed["unconfirmed"] + 1e-9


def test_workers_share_one_run_of_a_replayed_tool_and_use_the_stand_in(shown):
    tools = shown["tools"]
    assert len(tools["pids"]) == 2 and not tools["causes"]
    assert tools["spent"] == pytest.approx(tools["billed"] + 4)


def test_workers_record_examples_and_show_them(shown):
    prompts = shown["taught"]["prompts"]
    assert len(prompts) == 4
    assert all(len({text for role, text in prompt if role == "user"}) == 3 for prompt in prompts)


def test_the_budget_holds_across_nodes(shown):
    budget = shown["budget"]
    assert budget["stop_reason"] == "budget"
    assert 0.15 < budget["billed"] <= 0.2 + 1e-9
    assert budget["spent"] == pytest.approx(budget["billed"])


def test_a_trial_that_kills_its_worker_fails_and_its_neighbours_do_not(shown):
    assert shown["crash"]["causes"] == ["worker died"]
    assert shown["crash"]["combos"]["strong+strong"][0] == 0.75


def test_keys_come_from_the_workers_environment(shown):
    assert shown["traced"]["keys"] == ["workers-own"]
    assert "On a Ray worker: weak needs a key" in shown["traced"]["without_key"]["error"]


def test_traces_stay_whole(shown):
    traced = shown["traced"]
    assert len(set(traced["trace_ids"])) == 2
    for trace_id in traced["trace_ids"]:
        spans = [(name, links) for id, name, links in traced["spans"] if id == trace_id]
        assert len(spans) == 5
        assert [name for name, _ in spans].count("chat weak") == 2
        assert sum(links for _, links in spans) == 1


@pytest.mark.parametrize(("case", "message"), [("unpicklable", "'module:name'"), ("too_large", "needs {'GPU': 1}")])
def test_what_cannot_run_is_a_clear_error_before_any_call(shown, case, message):
    assert message in shown[case]["error"]
    assert shown[case]["requests"] == 0
