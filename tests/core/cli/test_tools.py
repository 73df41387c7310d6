"""`tools` and `volatile` in the config file and on the command line."""

import re
import sys
import tomllib
from pathlib import Path

import pytest

SHOP = """
import uuid

def note(text):
    with open("ran.txt", "a") as file:
        file.write(text + "\\n")
    return ""

@rolecast.tool
def search(query):
    return note("search")

@rolecast.tool
def refund(order):
    return note("refund")

@rolecast.tool
def close_account():
    return note("close_account")

def pretend(order):
    return ""

def shop(question):
    ask(f"Request {uuid.uuid4()}.")
    return agent(question + search(question) + refund(question) + (close_account() if not question else ""))
"""


@pytest.fixture(autouse=True)
def shop(project):
    Path("app.py").write_text(Path("app.py").read_text() + SHOP)
    config = Path("rolecast.toml").read_text().replace("app.py:agent", "app.py:shop")
    Path("rolecast.toml").write_text(config.replace("models =", "models.solver ="))
    Path("ran.txt").touch()
    yield
    sys.modules.pop("app", None)


def ran():
    return Path("ran.txt").read_text().split()


def test_check_lists_tools_and_foretells_how_often_a_search_runs_them(cli):
    flags = "--tool refund=app.py:pretend --tool search=live --tool close_account=skip"
    found = cli(f"check {flags} --json").data
    assert {name: (tool["mode"], tool["effect"]) for name, tool in found["tools"].items()} == {
        "search": ("live", "read"),
        "refund": ("stand-in", "write"),
        "close_account": ("skip", "write"),
    }
    assert ran() == ["search"] * found["tools"]["search"]["ran"]
    pattern = re.search(r"volatile=\[r'(.*)'\]", " ".join(found["notes"]))[1]

    Path("ran.txt").write_text("")
    assert cli(f"run {flags} --volatile '{pattern}' --json").data["notes"] == []
    assert ran() == ["search"] * found["tools"]["search"]["runs_in_a_search"]
    assert re.search(r"search +replay +reads +1 +3 +6 or more", cli(f"check {flags} --tool search=replay").out)


def test_a_stand_in_survives_flags_resume_and_verify(cli):
    config = Path("rolecast.toml").read_text()
    Path("rolecast.toml").write_text(config + '\n[tools]\nrefund = "app.py:pretend"\n')
    assert cli("run --tool search=replay --study s --max-trials 8 --export combo.yaml").code in (0, 3)
    assert cli("verify combo.yaml --tool search=live").code != 2
    Path("rolecast.toml").write_text(config)
    assert cli("resume s --max-trials none").code == 0
    assert 'refund = "skip"' in cli("verify combo.yaml --tool search=live").err
    assert set(ran()) == {"search"}


@pytest.mark.parametrize("command", ["check", "run"])
def test_the_refusal_has_lines_that_get_the_user_going(cli, command):
    refused = cli(command)
    lines = re.search(r"^ *\[tools\]\n(.+\n)+", refused.out + refused.err, re.MULTILINE)[0]
    assert refused.code != 0 and set(ran()) <= {"search"}
    assert tomllib.loads(lines)["tools"] == dict.fromkeys(["close_account", "refund"], "skip")
    Path("rolecast.toml").write_text(Path("rolecast.toml").read_text() + lines)
    assert cli(command).code == 0 and set(ran()) == {"search"}


def test_init_writes_a_mode_for_each_tool_and_keeps_those_given(cli):
    assert cli("init app.py:shop --force --score exact --tool search=replay").code == 0
    modes = tomllib.loads(Path("rolecast.toml").read_text())["tools"]
    assert modes == {"search": "replay", "refund": "skip", "close_account": "skip"}


def test_init_runs_no_tool_of_a_script_that_starts_when_imported(cli):
    Path("app.py").write_text(Path("app.py").read_text() + "\nrefund(7)\n")
    wrote = cli("init app.py:shop --force")
    assert wrote.code == 0 and "calls a tool when it is imported" in wrote.err and ran() == []


def test_a_setting_below_the_table_of_tools_is_explained(cli):
    Path("rolecast.toml").write_text(Path("rolecast.toml").read_text() + "\n[tools]\nbudget = 5\n")
    assert "Move it above" in cli("check").err
