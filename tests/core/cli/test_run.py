import dataclasses
import re
import shlex
import shutil
from pathlib import Path

import pytest

import rolecast
from rolecast._api.keywords import SearchKeywords
from rolecast._cli.parser import given_settings, parse
from rolecast._serving import combo_file

DOCS = Path(__file__).parents[3] / "docs"
GRAPH = """
from typing import TypedDict

from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph

llm = ChatOpenAI(model="gpt-5")
State = TypedDict("State", {"question": str, "plan": str, "answer": str})


def planner(state):
    return {"plan": llm.invoke(state["question"]).text}


def solver(state):
    return {"answer": llm.invoke(state["question"] + state["plan"][:0]).text}


graph = StateGraph(State).add_sequence([planner, solver]).add_edge(START, "planner").compile()
"""
TEAM = """
from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient


def target():
    return AssistantAgent("doubler", OpenAIChatCompletionClient(model="gpt-4o"))
"""
AGENT = """
from agents import Agent

target = Agent(name="doubler", model="strong")
"""


def test_the_documented_commands_take_a_graph_and_a_csv_to_a_report(cli, project, provider, monkeypatch):
    block = re.search(r"```sh\n(.*?)```", (DOCS / "reference" / "cli.md").read_text(), re.DOTALL)[1]
    install, *commands = block.replace("\\\n", "").splitlines()
    assert install.startswith("pip install") and len(commands) == 2
    Path("rolecast.toml").unlink()
    Path("app.py").write_text(GRAPH)
    with rolecast.testing.Provider(provider.script) as anything:
        for name, value in anything.env().items():
            monkeypatch.setenv(name, value)
        ran, reported = (cli(command.removeprefix("rolecast ")) for command in commands)
    assert (ran.code, reported.code) == (0, 0), ran.err
    proposed = re.search(r"(?m)^planner +gpt-5 +(\S+)", ran.out)[1]
    assert proposed in Path(reported.out.strip()).read_text()


def test_one_named_column_becomes_a_dict_for_a_graph_that_takes_nothing_else(cli, project):
    Path("app.py").write_text(GRAPH.replace('"plan": str', '"plan": str, "query": str').replace("gpt-5", "strong"))
    assert cli("check app.py:graph --json").data["sample"]["score"] == 1
    Path("evals.csv").write_text(Path("evals.csv").read_text().replace("question", "prompt"))
    assert "--input COLUMN" in cli("check app.py:graph").err


@pytest.mark.parametrize("source", [TEAM, AGENT], ids=["team factory", "Agent"])
def test_it_recognises_each_frameworks_target(cli, project, provider, source):
    Path("app.py").write_text(source)
    ran = cli("run app:target --model doubler=openai:weak,openai:strong --no-baseline --json")
    assert ran.data["best"]["combo"] == {"doubler": "openai:strong"}, ran.err
    assert ran.data["spent"] == pytest.approx(provider.billed)


def test_flags_lie_over_the_config(cli, project, provider):
    with Path("rolecast.toml").open("a") as config:
        config.write("[goal]\nmin_score = 0.5\ntolerance = 0.5\n")
    ran = cli(
        "run --model solver=openai:weak --model solver=openai:new --price new=2,4 --tolerance 2% --budget $5 "
        "--contender dear=solver=openai:strong --repeats 2 --report out/r.html --export out/c.yaml --json"
    )
    assert ran.code == 0 and ran.data["best"]["combo"] == {"solver": "openai:new"}
    assert (ran.data["goal"]["min_score"], ran.data["goal"]["tolerance"], ran.data["budget"]) == (0.5, 0.02, 5)
    assert {combo["name"] for combo in ran.data["combos"]} == {None, "dear"} and ran.data["best"]["trials"] == 12
    assert ran.data["spent"] == pytest.approx(provider.billed)
    assert rolecast.use(ran.data["files"]["export"]).combo == {} and "rolecast export --combo best" in ran.err
    assert combo_file.load("out/c.yaml").proposal.roles["solver"].endpoints[0].label == "openai:new"
    assert Path("out/r.html").stat().st_size


def test_every_shared_keyword_and_field_has_a_flag():
    options = parse(
        shlex.split(
            "run --dataset d --model m --judge j --rubric r --contender c=a.py:b --no-baseline --selector s --seed 1 "
            "--repeats 1 --holdout 0.1 --budget 1 --price 'm(a=1)=1,2' --concurrency 1 --executor e --progress "
            "--study s --no-store --no-cache --allow-changes --max-trials 1 --trial-seconds none --trial-calls 1 "
            "--trial-dollars 1 --tolerance 1 --cost-weight 1 --latency-weight 1 --min-score 1 --max-cost 1 "
            "--max-latency 1 --max-loss 1 --failure-score -1 --prior p --conversation --tool replay "
            "--cache-days 1 --volatile v --no-excerpts --role r=p --runs-per-month 1"
        ),
        None,
    )
    given = given_settings(options)
    assert options.allow_changes and given.keys() == SearchKeywords.__annotations__.keys() - {"allow_changes"}
    for key, kind in (("goal", rolecast.Goal), ("limits", rolecast.Limits)):
        assert given[key].keys() == {field.name for field in dataclasses.fields(kind)}
    assert given["score"] == {"name": "judge", "model": "j", "rubric": "r"}
    assert given["prices"] == {"m(a=1)": {"input": 1, "output": 2}}


def test_a_model_is_a_table_or_the_label_of_one_in_the_config(cli, project, provider):
    table = f'{{name = "new", base_url = "{provider.base_url}", api_key_env = "OPENAI_API_KEY", label = "mine"}}'
    assert cli(f"init app.py:agent --force --score exact --model 'solver={table}' --budget none").code == 0
    assert cli("run --model planner=mine --no-store --max-loss none --json").data["best"]["combo"] == {
        "planner": "mine"
    }
    assert {entry.model for entry in provider.ledger} == {"new", "strong"} and not Path(".rolecast").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rnu", "Did you mean 'run'?"),
        ("run --budgt 5", "Did you mean '--budget'?"),
        ("run --budget five", "'five' is not a number"),
        ("run --budget nan", "budget"),
        ("run app.py:agent --model a b", "repeat the flag"),
        ("run --model a --model solver=b", "Give every --model a role"),
        ("run --model opnai:gpt-5", "Did you mean 'openai:gpt-5'?"),
        ("run --model '{name = weak}'", "not a TOML table"),
        ("run --model openai:new --budget 1", "--price NAME=INPUT,OUTPUT"),
        ("run --price new=1", "my-model=0.15,0.60"),
        ("run app.py:agnet", "Did you mean 'agent'?"),
        ("run app.py:client", "its type is Client"),
        ("run app.py:bad_score", "one argument"),
        ("run --dataset eval.csv", "eval.csv"),
        ("run --input qestion", "Did you mean 'question'?"),
        ("run --score exatc", "Did you mean 'exact'?"),
        ("run --config nowhere.toml", "nowhere.toml"),
        ("run --report .", "Can't write"),
        ("run --report app.py/report.html", "Can't write"),
        ("run --export evals.csv", "no name for a combo file"),
        ("show", "There is no store"),
    ],
)
def test_a_mistake_is_named_before_any_call(cli, project, provider, line, message):
    ran = cli(line)
    assert (ran.code, ran.out) == (2, "") and message in ran.err
    assert message in cli(f"{line} --json").data["error"]["message"]
    assert not provider.ledger


def test_what_is_missing_is_shown_as_config_and_as_flags(cli):
    ran = cli("run app.py:graph --score exact")
    assert ran.code == 2 and 'dataset = "evals.csv"' in ran.err and "line: --dataset evals.csv" in ran.err


def test_exit_codes_tell_how_a_search_ended(cli, project):
    stopped = cli("run --model openai:unknown --price unknown=1,1 --json")
    assert stopped.code == 3 and stopped.data["result"]["stop_reason"] == "error" and "rolecast resume" in stopped.err
    unmet = cli("run --min-score 2 --export combo.yaml")
    assert unmet.code == 4 and "was not written" in unmet.err and not Path("combo.yaml").exists()
    failing = cli("run app.py:broken --export combo.yaml")
    assert failing.code == 4 and r"\x1b[31m[bold]oops" in failing.err
    assert "Every trial of the best combo failed" in cli("export").err and not Path("combo.yaml").exists()
    Path(".rolecast").rename("old")
    Path(".rolecast").mkdir()
    Path(".rolecast/store.sqlite").write_text("not a database" * 100)
    assert cli("studies").code == 5


def test_warnings_are_plain_lines(cli, project):
    ran = cli("run --model solver=openai:weak --model critic=openai:weak")
    assert "\nwarning: Role 'critic' never called a model" in ran.err


def test_resume_buys_only_new_evidence_from_another_folder_and_after_a_move(cli, project, provider, monkeypatch):
    first = cli("run --study s --budget 0.0004 --concurrency 1")
    assert "rolecast resume --add-budget 0.0004 s" in first.err
    moved = Path(shutil.move(project, project.with_name("moved")))
    monkeypatch.chdir(moved.parent)
    Path("rolecast.toml").write_text('score = "numeric"\nrepeats = 3\n')

    done = cli("resume --store moved/.rolecast --add-budget 1 --report here.html --json").data
    assert (done["stop_reason"], done["budget"], done["best"]["trials"]) == ("finished", 1.0004, 6)
    assert Path("here.html").exists() and Path.cwd() == moved.parent

    calls = len(provider.ledger)
    more = cli("resume s --store moved/.rolecast --model solver=openai:new --price new=2,4 --json").data
    assert len(more["combos"]) == 6 and more["best"]["combo"] == {"planner": "openai:weak", "solver": "openai:new"}
    assert [entry.model for entry in provider.ledger[calls:]] == ["new"] * 6
    assert more["spent"] == pytest.approx(provider.billed)


def test_a_mistyped_model_can_be_dropped_again(cli, project):
    cli("run")
    assert cli("resume --model openai:typo --price typo=1,1").code == cli("resume").code == 3
    assert "It has: openai:weak, openai:strong, openai:typo" in cli("resume --drop-model typo").err
    assert len(cli("resume --drop-model openai:typo --json").data["combos"]) == 4


def test_resume_notices_changed_code(cli, project):
    cli("run")
    Path("app.py").write_text(Path("app.py").read_text().replace("return ask(question)", "return ask(question + '!')"))
    assert "--allow-changes" in cli("resume").err
    assert cli("resume --allow-changes").code == 0


def test_a_study_from_python_explains_how_to_go_on(cli, project):
    rolecast.optimize("app.py:agent", study="py")
    ran = cli("resume")
    assert ran.code == 2 and "started from Python" in ran.err and "--study py" in ran.err
    assert cli("run --study py").code == cli("resume py").code == 0


def test_as_written_and_shared_roles_from_init_to_export(cli, project, provider):
    flags = "--model '(planner,solver)=as written,openai:weak' --price weak=1,2 --price strong=10,20 --price new=2,4"
    assert cli(f"init app.py:agent --force --score exact --selector brute_force {flags}").code == 0
    assert '"(planner, solver)" = [' in Path("rolecast.toml").read_text()
    assert cli("check --json").data["ok"]
    assert len(cli("run --json --contender 'mixed=planner=openai:weak,solver=as written'").data["combos"]) == 3
    combos = cli("resume --json --model solver=openai:new --drop-model openai:weak").data["combos"]
    assert {tuple(combo["combo"].values()) for combo in combos} == {
        ("as written", "as written"),
        ("openai:new", "openai:new"),
        ("openai:weak", "as written"),
    }
    assert cli("export --combo '(planner,solver)=as written'").code == 0
    assert rolecast.use("combo.yaml").combo == {"planner": "as written", "solver": "as written"}
    assert cli("verify combo.yaml --json").data["now"]["score"] == 1


def test_a_changed_agent_starts_from_its_earlier_study(cli, project, monkeypatch):
    assert cli("run --study old").code == cli("export old old.csv --format recording").code == 0
    Path("app.py").write_text(Path("app.py").read_text().replace("ask(question)", "ask('Now: ' + question)"))
    assert "--prior old" in cli("run --study old").err
    assert "started from 'old' (24 scores)" in cli("run --study new --selector auto --prior old").out
    assert "started from" in cli("resume new").out
    resumed = cli("resume new --no-prior")
    assert resumed.code == 0 and "started from" not in resumed.out
    assert "No study 'gone'" in cli("check --prior gone").err

    replayed = cli("replay old.csv --prior old.csv --selector auto --selector brute_force --seeds 2")
    assert (replayed.code, replayed.err) == (0, "--prior has no effect on brute_force.\n")

    Path("rolecast.toml").write_text('prior = ["old.csv"]' + Path("rolecast.toml").read_text())
    Path("below").mkdir()
    shutil.copy("prompt.txt", "below")
    monkeypatch.chdir("below")
    assert "started from 'old.csv'" in cli("run --selector auto").out
