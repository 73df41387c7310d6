"""A search with no models. Nothing here names a listed model, as the list changes."""

import re
from pathlib import Path

import pytest

import rolecast
from rolecast import Price
from rolecast._engine.calls.pricing import PriceBook
from rolecast._engine.domain.providers import PROVIDERS
from rolecast._extensions import proposals
from rolecast._extensions.proposals import current_models
from rolecast.testing import Provider

CONFIG = (
    'target = "app.py:agent"\ndataset = "evals.csv"\nscore = "exact"\nprices = {strong = {input = 10, output = 20}}'
)
LISTED = {"a": 6.0, "b": 5.0, "c": 2.0, "d": 1.8, "e": 0.5, "dear": 9.0, "strong": 10.0}
KEYED = [provider for provider in PROVIDERS.values() if provider.key_envs]


@pytest.fixture
def provider(monkeypatch):
    """It serves every model but `a`, and all are right. Only its key is set."""
    for name in (name for each in KEYED for name in each.key_envs):
        monkeypatch.delenv(name, raising=False)
    prices = {name: Price(rate, 2 * rate) for name, rate in LISTED.items() if name != "a"}
    with Provider(lambda request: str(2 * int(re.search(r"\d+", request.prompt)[0])), prices=prices) as provider:
        for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
            monkeypatch.setenv(name, provider.env()[name])
        yield provider


@pytest.fixture
def listed(project, monkeypatch):
    rates = ", ".join(f"{name} = {{input = {rate}, output = {2 * rate}}}" for name, rate in LISTED.items())
    Path("rolecast.toml").write_text(CONFIG.partition("prices")[0] + f"prices = {{{rates}}}")
    names = list(LISTED)
    monkeypatch.setattr(proposals, "current_models", lambda provider: names)
    return names


def candidates(study):
    return rolecast.Store()._study(study).design.roles


def test_a_ladder_is_proposed_less_what_is_not_served_and_a_continued_study_keeps_it(cli, listed, provider):
    found = cli("run --study s --max-loss 0.5 --json").data
    rungs = ["as written", "openai:b", "openai:c", "openai:e"]
    assert candidates("s") == {"planner": rungs, "solver": rungs}
    assert found["spent"] == pytest.approx(provider.billed) and found["best"]["cost"] < found["baseline"]["cost"]
    assert any(note.startswith("openai:a was proposed and then dropped") for note in found["notes"])
    assert found["budget"] == 5
    listed[:] = ["d"]
    assert cli("resume s").code == 0 and candidates("s")["solver"] == rungs
    assert cli("resume s --model openai:d --drop-model openai:e").code == 0
    assert candidates("s")["solver"] == [*rungs[:3], "openai:d"]


def test_a_role_gets_only_what_is_cheaper_than_its_own_model(listed, provider):
    import openai

    client = openai.OpenAI()

    def agent(question):
        for role, model in (("big", "strong"), ("small", "d"), ("tiny", "e")):
            with rolecast.role(role):
                client.chat.completions.create(model=model, messages=[{"role": "user", "content": question}])

    rolecast.optimize(agent, study="s", limits=rolecast.Limits(trials=6))
    assert [len(labels) for labels in candidates("s").values()] == [4, 2, 1]


def test_check_shows_the_ladder_that_run_would_use(cli, listed):
    found = cli("check --json").data
    assert found["ok"] and found["proposed"] and found["estimate"]["combos"] == 16
    assert [model["label"] for model in found["models"]] == ["openai:b", "openai:c", "openai:e"]
    assert found["saving"]["most"] == pytest.approx(0.95 * found["saving"]["today"])


def test_nothing_cheaper_is_an_error(cli, listed):
    listed[:] = ["dear"]
    ran = cli("run")
    assert ran.code == 2 and "clearly cheaper than strong" in ran.err


def test_a_provider_that_serves_none_of_its_list_is_given_up(cli, project, provider):
    Path("rolecast.toml").write_text(CONFIG)
    ran = cli("run")
    assert ran.code == 2 and 1 <= ran.err.count("dropped") <= 5


def test_no_key_is_an_error_before_the_agent_runs(listed, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(rolecast.UsageError, match="no provider's key is set"):
        rolecast.optimize(lambda question: pytest.fail("It ran."))


@pytest.mark.parametrize("seller", KEYED, ids=lambda provider: provider.name)
def test_each_provider_has_current_priced_chat_models(seller):
    names = current_models(seller)
    assert names and not [name for name in names if re.search("embed|audio|image|tts|whisper|gpt-3|claude-3", name)]
    assert PriceBook().for_model(rolecast.Model(f"{seller.name}:{names[0]}"))
    assert len({re.sub(r"-\d{4,}", "", name) for name in names}) == len(names)


def test_only_the_provider_that_a_role_calls_gets_its_data(listed, provider, monkeypatch):
    import openai

    with Provider(lambda request: "20") as other, Provider(lambda request: "20") as private:
        for name, value in other.env().items():
            monkeypatch.setenv(name, value if "OPENAI" not in name else provider.env()[name])
        names = {"public": "strong", "private": "dear"}
        clients = {"public": openai.OpenAI(), "private": openai.OpenAI(base_url=private.base_url)}

        def agent(question):
            for role, client in clients.items():
                with rolecast.role(role):
                    messages = [{"role": "user", "content": f"{role} {question}"}]
                    reply = client.chat.completions.create(model=names[role], messages=messages)
            return reply.choices[0].message.content

        rolecast.optimize(agent, study="s", limits=rolecast.Limits(trials=12))
        names["private"] = "strong"  # One name at two endpoints doesn't show which role may go where.
        with pytest.raises(rolecast.UsageError, match="no other provider unless you name"):
            rolecast.optimize(agent)
    assert candidates("s") == {"public": ["as written", "openai:b", "openai:c", "openai:e"], "private": ["as written"]}
    assert not other.ledger and not [entry for entry in provider.ledger if "private" in entry.prompt]


@pytest.mark.parametrize(
    ("endpoint", "model", "expected"),
    [
        ("https://api.openai.com/v1", "gpt-4.1", "openai"),
        ("https://api.anthropic.com/v1", "claude-sonnet-4-5", "anthropic"),
        ("https://generativelanguage.googleapis.com/v1beta", "gemini-2.5-pro", "google"),
        ("https://generativelanguage.googleapis.com/v1beta/openai", "gemini-2.5-pro", "google"),
        ("https://openrouter.ai/api/v1", "openai/gpt-4.1", "openrouter"),
        ("https://aiplatform.googleapis.com/v1/publishers/google", "gemini-2.5-pro", None),
        ("https://eu.api.openai.com/v1", "gpt-4.1", None),
        ("", "gpt-4.1", None),
    ],
)
def test_a_provider_is_known_by_the_very_endpoint(endpoint, model, expected):
    assert proposals._provider_at(endpoint, model) == expected


def test_behind_one_gateway_the_models_name_tells_the_provider(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    found = [proposals._provider_at("http://127.0.0.1:9/v1", name) for name in ("claude-sonnet-4-5", "gpt-4.1", "mine")]
    assert found == ["anthropic", "openai", "openai"]


@pytest.mark.parametrize("command", ["run", "check", "run --no-labels"])
def test_a_crash_is_shown_as_itself(cli, listed, command):
    ran = cli(f"{command} app.py:broken")
    assert ran.code and "KeyError" in ran.out + ran.err and "cheaper than" not in ran.out + ran.err


def test_a_refusal_is_shown_as_itself(cli, listed):
    listed[:] = ["a"]
    ran = cli("run")
    assert ran.code == 2 and "was refused. The first:" in ran.err and "cheaper than" not in ran.err


@pytest.mark.parametrize("command", ["check", "check --model openai:b,openai:c", "run"])
def test_a_tool_that_only_the_candidates_call_is_refused_once(cli, listed, provider, command):
    provider.script = lambda request: "20" if request.model == "strong" else "refund"
    with Path("app.py").open("a") as app:
        app.write("@rolecast.tool\ndef refund(order):\n    pass\n")
        app.write("def shop(question):\n    answer = agent(question)\n")
        app.write("    return refund(1) if answer == 'refund' else answer\n")
    ran = cli(f"{command} app.py:shop")
    assert ran.code and (ran.out + ran.err).count('refund = "skip"') == 1
