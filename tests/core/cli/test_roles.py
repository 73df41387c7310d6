"""`roles` in the config file and as flags, and what `check` proposes for it."""

import re
from pathlib import Path

import pytest

CREW = """

def tell(system, text, *tools):
    body = {"model": "strong", "messages": [{"role": "system", "content": system}, {"role": "user", "content": text}]}
    body["tools"] = [{"type": "function", "function": {"name": name}} for name in tools]
    response = client.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
    return response.raise_for_status().json()["choices"][0]["message"]["content"]


def crew(question):
    tell(f"You are a planner. It's about {question}. " + "Take care. " * 50, "Plan it")
    tell("You help.", "Look it up", "search")
    return tell("You help.", question)
"""

BEST = "planner=openai:weak,search=openai:weak,help=openai:strong"


@pytest.fixture
def crew(project):
    Path("app.py").write_text(Path("app.py").read_text() + CREW)
    config = Path("rolecast.toml").read_text().replace("app.py:agent", "app.py:crew")
    Path("rolecast.toml").write_text(f'tools = "live"\n{config}')


def test_check_gives_each_group_its_share_of_the_bill(cli, crew, provider):
    proposed = cli("check --json").data["proposed_roles"]
    assert list(proposed) == ["planner", "search", "help"]
    as_written = [entry for entry in provider.ledger if entry.model == "strong"][:9]
    asked = [{"Plan it": 0, "Look it up": 1}.get(entry.request.prompt, 2) for entry in as_written]
    bills = [sum(entry.cost for entry, at in zip(as_written, asked, strict=True) if at == place) for place in range(3)]
    assert [role["share"] for role in proposed.values()] == pytest.approx([bill / sum(bills) for bill in bills])
    assert [role["calls"] for role in proposed.values()] == [1, 1, 1]


@pytest.mark.parametrize("way", ["flags", "config"])
def test_what_check_prints_can_be_pasted_and_then_verified(cli, crew, provider, way):
    printed, flags = cli("check").out, ""
    if way == "flags":
        flags = """--role 'planner=You are a planner' --role 'search={tools = "search"}' --role 'help=You help'"""
    else:
        with Path("rolecast.toml").open("a") as config:
            config.write(re.search(r"\[roles\].*?\n\n", printed, re.DOTALL)[0])
    found = cli(f"check --json {flags}").data
    assert list(found["roles"]) == ["planner", "search", "help"] and not found["proposed_roles"]

    assert (
        cli(f"run --tolerance 0.01 {flags}").code
        == cli("resume").code
        == cli(f"export combo.yaml --combo {BEST}").code
        == 0
    )
    cli("verify combo.yaml --concurrency 1")
    assert [entry.model for entry in provider.ledger[-3:]] == ["weak", "weak", "strong"]


def test_marked_calls_get_no_proposal(cli, project):
    assert cli("check --json").data["proposed_roles"] == {}


def test_a_role_flag_or_table_that_is_wrong_says_how(cli, crew):
    assert "not like 'planner=You are a planner'" in cli("check --role planner").err
    with Path("rolecast.toml").open("a") as config:
        config.write('[roles]\nplanner = "You plan"\nbudget = 5\n')
    assert "budget is read as a role, because it comes after [roles]" in cli("check").err
