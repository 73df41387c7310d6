"""The main way: each command ends with the next, which works when it is pasted."""

import json
import re
import runpy
import tomllib
from pathlib import Path

import pytest

import rolecast

PRICES = "--price weak=1,2 --price strong=10,20 --price new=2,4"


def following(ran):
    found = re.fullmatch(r"Next, [^:]+: rolecast (.+)", ran.err.splitlines()[-1])
    assert found, ran.err
    return found[1]


def write_rows(size):
    Path("evals.csv").write_text("question,answer\n" + "".join(f"Double {n},{2 * n}\n" for n in range(10, 10 + size)))


def test_each_command_names_the_next_from_init_to_a_rollout(cli, project):
    Path("rolecast.toml").unlink()
    write_rows(20)
    ran = cli(f"init app.py:agent --model solver=openai:new,openai:strong --runs-per-month 1000000 {PRICES}")
    assert "The scorer is numeric" in ran.err and "max_loss is 0.02" in ran.err
    for command in ("check", "run"):
        assert following(ran) == command
        ran = cli(command)
        assert ran.code == 0
    # It is cheaper and tied, on too few datapoints for a proof.
    assert ran.out.startswith("Promising, but not proven:") and " a month;" in ran.out
    assert len((ran.out + ran.err).split()) <= 130
    details = cli(re.search(r"Details.*: rolecast (.+)", ran.out)[1] + " --runs-per-month 1")
    assert "95% interval" in details.out and "saving $0.0000" in details.out

    exported = cli(following(ran))
    assert Path(exported.out.strip()).samefile("combo.yaml")
    assert "combo.yaml serves the agent as written. Its unproven proposal is solver=openai:new." in exported.err
    pasted = {"agent": lambda question: "20", "input": "Double 10", "user_id": "ada"}
    exec(re.sub(r"(?m)^# .*?:  ", "", exported.err.partition("\n\n")[2]), pasted)
    assert pasted["run"].output == "20" and cli("rollout").out.startswith("Open: 5%")


def test_flags_and_names_are_carried_over_and_quoted(cli, project):
    write_rows(30)
    flags = "--study \"-it's $HOME; ls\" --store 'my store' --max-loss 0.2 --model solver=openai:new --price new=2,4"
    checked = cli(f"check --datapoints 2 --check-budget=0.5 {flags.replace('--study ', '--study=')} --budget 0.008")
    ran = cli(following(checked))
    for _ in range(8):
        if following(ran).startswith("resume"):
            assert "cut short by the budget" in " ".join(ran.out.split())
            ran = cli(following(ran))
    assert ran.out.startswith("Switch:")
    exported = cli(following(ran))
    assert "combo.yaml serves solver=openai:new." in exported.err
    edits, guard = re.findall(r"(?m)^To .*?: rolecast (.+)", exported.err)
    assert "solver: strong -> openai:new" in cli(edits).out
    unsure = cli(f"{guard} --margin 0.01")
    assert unsure.code == 7 and cli(following(unsure)).code == 0


def test_a_verdict_to_keep_offers_a_loss_where_none_was_allowed(cli, project):
    ran = cli("run --model solver=openai:weak,openai:strong")
    assert ran.out.startswith("Keep the baseline")
    assert cli(f"{following(ran)} --json").data["goal"]["max_loss"] == 0.02
    assert cli("resume --max-loss none --json").data["goal"]["max_loss"] is None


@pytest.mark.parametrize("seed", range(4))
def test_the_figures_of_verify_add_up(cli, project, provider, seed):
    write_rows(37)
    period = [5]

    def script(request):
        number = int(re.search(r"\d+", request.prompt)[0])
        return str(2 * number * bool(number % period[0]))

    provider.script = script
    cli("run --model solver=openai:new --price new=2,4 --no-baseline --export combo.yaml")
    period[0] = [5, 7, 2, 1][seed]
    ran = cli(f"verify combo.yaml --seed {seed} --margin 0.4")
    then, now, change = map(float, re.search(r"(?m)^score +(\S+) +(\S+) +(\S+)", ran.out).groups())
    low, high = map(float, re.search(r"between (\S+) and (\S+),", ran.out).groups())
    assert now - then == pytest.approx(change) and low <= change <= high
    assert cli(following(ran)).code in (0, 4)


ESSAY = "We are sorry that your order came late, and have refunded the postage to your card."


@pytest.mark.parametrize(
    ("labels", "scorer"),
    [
        (["billing", "shipping", "billing"], "contains"),
        (["Paris", ["New York", "NYC"], "1984"], "contains"),
        ([3, "4.5", "$1,200"], "numeric"),
        (["A", "C", "D"], "multiple_choice"),
        ([True, False, True], "contains"),
        ([{"city": "Oslo", "days": 2}, '{"city": "Rome", "days": 3}'], "json_fields"),
        ([{"name": "Ada", "age": 36}, {"name": "Alan", "age": 41}], "json_fields"),
        ([[{"name": "book", "arguments": {"day": 1}}], []], "tool_calls"),
        (["refund", "refund"], "tool_calls"),
        ([ESSAY, ESSAY + " Sorry."], "token_f1"),
        ([None, None], "exact"),
    ],
)
def test_init_chooses_a_scorer_that_suits_the_labels(cli, project, labels, scorer):
    with Path("app.py").open("a") as app:
        app.write("@rolecast.tool\ndef refund(order):\n    pass\n")
    rows = ({"input": f"Case {n}"} | ({} if x is None else {"expected": x}) for n, x in enumerate(labels))
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    ran = cli("init app.py:agent --dataset rows.jsonl --force")
    assert tomllib.loads(ran.out)["score"] == scorer and f"The scorer is {scorer}, as" in ran.err


@pytest.mark.parametrize("rows", ["question\nHello\n", f'question,answer\nHello,"{ESSAY}"\n'])
def test_the_judge_is_a_model_that_the_agent_calls(cli, project, monkeypatch, rows):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "set, though the agent never calls it")
    Path("evals.csv").write_text(rows)
    Path("app.py").write_text(Path("app.py").read_text().replace('"strong"', '"gpt-5.4"'))
    assert cli("init app.py:agent --force --json").data["settings"]["score"] == {
        "name": "judge",
        "model": "openai:gpt-5.4",
    }


@pytest.mark.parametrize("flags", ["--tolerance 0.1", "--min-score 0.8", "--no-baseline", "--max-loss none"])
def test_init_leaves_a_goal_that_was_given(cli, project, flags):
    assert not cli(f"init app.py:agent --force {flags} --json").data["settings"].get("goal", {}).get("max_loss")


def test_the_help_shows_ten_flags_and_where_the_rest_are(cli):
    short, whole = (re.findall(r"(?m)^  (?:-h, )?(--[a-z-]+)", cli(f"run {flag}").out) for flag in ("-h", "--help-all"))
    assert short[0] == "--help-all" and len(short[1:]) == 10 and "--max-loss" in short
    assert set(short) < set(whole) and len(whole) > 50


def test_the_file_carries_the_prices_that_the_search_was_given(cli, project):
    write_rows(80)
    config = Path("rolecast.toml")
    config.write_text(config.read_text().partition("[prices]")[0])
    for max_loss, kept in ((0.01, "proposal:"), (0.2, "verdict: switch")):
        cli(f"run --model solver=openai:new {PRICES} --max-loss {max_loss} --export combo.yaml")
        assert kept in Path("combo.yaml").read_text()
        feedback = rolecast.Feedback(f"{max_loss}.sqlite")
        deployment = rolecast.use("combo.yaml", rollout=0.5, feedback=feedback)
        agent = runpy.run_path("app.py")["agent"]
        assert all(deployment.run(agent, "Double 10", key=f"{key}").cost for key in range(20))
        assert "unknown" not in str(feedback.rollout)
    assert cli("verify combo.yaml").code == 0


def test_init_writes_nothing_until_it_can_read_the_dataset_and_its_hint_keeps_the_flags(cli, project):
    Path("rolecast.toml").unlink()
    Path("tickets.csv").write_text("subject,description\nLate,Double 10\nLost,Double 11\n")
    ran = cli("init app.py:agent --dataset tickets.csv")
    assert ran.code == 2 and "--input COLUMN" in ran.err and "scorer" not in ran.err
    ran = cli("init app.py:agent --dataset tickets.csv --input description")
    hint = re.search(r"name a judge: rolecast (.+)", ran.err)[1]
    written = tomllib.loads(cli(hint.replace("MODEL", "openai:strong")).out)
    assert (written["target"], written["input"], written["score"]["name"]) == ("app.py:agent", "description", "judge")


def test_check_says_how_to_name_the_answers_field_in_the_config_file(cli, project):
    with Path("app.py").open("a") as app:
        app.write("def state(question):\n    return {'draft': agent(question), 'notes': ['A note. ' * 9] * 9}\n")
    problem = cli("check app.py:state").out.partition("Problem: ")[2]
    assert "Can't tell which of 'draft', 'notes'" in problem.splitlines()[0]
    line, config = re.search(r"score = {.*", problem)[0].replace("FIELD", "draft"), Path("rolecast.toml")
    config.write_text(config.read_text().replace('score = "exact"', line))
    ran = cli("check app.py:state")
    assert ran.code == 0 and len(re.search(r"On .*: score 1", ran.out)[0]) < 250


def test_check_says_when_the_dataset_is_too_small_for_a_proof(cli, project):
    write_rows(30)
    assert "takes 150 datapoints or more, and there are 30" in cli("check --max-loss 0.02").out
    assert "datapoints or more" not in cli("check --max-loss 0.1").out


def test_the_only_key_of_a_json_file_is_its_input(cli, project):
    Path("rows.jsonl").write_text('{"ticket": "Double 10"}\n{"ticket": "Double 11"}\n')
    assert cli("init app.py:agent --dataset rows.jsonl --force --json").data["missing"] == []
    assert "input 'ticket'" in cli("check --model openai:weak " + PRICES).err
