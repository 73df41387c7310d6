"""A search with no models. The list of prices changes, so few of these tests name a listed model."""

import contextlib
import dataclasses
import re
from pathlib import Path

import openai
import pytest

import rolecast
from rolecast import Price
from rolecast._engine.calls.pricing import PriceBook
from rolecast._engine.domain.providers import PROVIDERS, provider_serving
from rolecast._extensions import proposals
from rolecast._extensions.catalog import Lineage, current_models, is_ending
from rolecast.testing import Fault, Provider, Reply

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
    monkeypatch.setattr(proposals, "current_models", lambda provider, today: names)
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
    names = current_models(seller, "mine")
    assert not any(map(is_ending, names))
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
        ("https://mine.openai.azure.com/openai/v1", "gpt-4.1", "azure"),
        ("", "gpt-4.1", None),
    ],
)
def test_a_provider_is_known_by_the_very_endpoint(endpoint, model, expected):
    assert provider_serving(endpoint, model) == expected


def test_behind_one_gateway_the_models_name_tells_the_provider(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    found = [provider_serving("http://127.0.0.1:9/v1", name) for name in ("claude-sonnet-4-5", "gpt-4.1", "mine")]
    assert found == ["anthropic", "openai", "openai"]


@pytest.mark.parametrize("command", ["run", "check", "run --no-labels"])
def test_a_crash_is_shown_as_itself(cli, listed, command):
    ran = cli(f"{command} app.py:broken")
    assert ran.code and "KeyError" in ran.out + ran.err and "cheaper than" not in ran.out + ran.err


def test_a_refusal_is_shown_as_itself(cli, listed):
    listed[:] = ["a"]
    ran = cli("run")
    assert (
        ran.code == 2
        and "was refused or saved nothing. The first: openai:a" in ran.err
        and "cheaper than" not in ran.err
    )


@pytest.mark.parametrize("command", ["check", "check --model openai:b,openai:c", "run"])
def test_a_tool_that_only_the_candidates_call_is_refused_once(cli, listed, provider, command):
    provider.script = lambda request: "20" if request.model == "strong" else "refund"
    with Path("app.py").open("a") as app:
        app.write("@rolecast.tool\ndef refund(order):\n    pass\n")
        app.write("def shop(question):\n    answer = agent(question)\n")
        app.write("    return refund(1) if answer == 'refund' else answer\n")
    ran = cli(f"{command} app.py:shop")
    assert ran.code and (ran.out + ran.err).count('refund = "skip"') == 1


def asking(model, client=None):
    import openai

    client = client or openai.OpenAI()

    def agent(question):
        reply = client.chat.completions.create(model=model, messages=[{"role": "user", "content": question}])
        return reply.choices[0].message.content

    return agent


def proposed(agent, **options):
    """The candidates of each role, and the notes."""
    dataset = [(f"question {n}", "yes") for n in range(4)]
    options |= {"dataset": dataset, "score": "exact", "limits": rolecast.Limits(trials=4)}
    result = rolecast.optimize(agent, study="s", **options)
    return {role: labels[1:] for role, labels in candidates("s").items()}, "\n".join(result.notes)


@pytest.fixture
def serve(monkeypatch):
    """Serves any model at OpenAI's address. It lists only `rates`, if given, and returns them as prices."""
    with Provider(lambda request: "yes") as provider:
        for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
            monkeypatch.setenv(name, provider.env()[name])

        def serve(script, rates=None):
            provider.script = script
            if rates:
                monkeypatch.setattr(proposals, "current_models", lambda provider, today: list(rates))
            return {name: Price(rate, rate) for name, rate in (rates or {}).items()}

        serve.provider = provider
        yield serve


def thinking(request, usual=900):
    return Reply("yes", reasoning=10 if request.body.get("reasoning_effort") == "low" else usual)


def test_less_effort_comes_first_then_the_family_and_then_the_others(serve):
    rates = {"zed-3-lite": 0.3, "ace-3-small": 3, "ace-2-mini": 2, "ace-2-nano": 1.5, "ace-2": 10}
    found, _ = proposed(asking("ace-2"), prices=serve(thinking, rates))
    assert found["agent"] == [
        "openai:ace-2(reasoning_effort=low)",
        *("openai:ace-3-small", "openai:ace-2-mini", "openai:ace-2-nano"),
    ]


def test_less_effort_is_not_proposed_where_it_is_low_already(serve):
    prices = serve(lambda request: Reply("yes", reasoning=900), {"ace-2-mini": 2, "ace-2": 10})
    found, notes = proposed(asking("ace-2"), prices=prices)
    assert found["agent"] == ["openai:ace-2-mini"]
    assert "openai:ace-2(reasoning_effort=low) was proposed and then dropped. It saved nothing" in notes


def test_a_model_that_costs_more_is_dropped_or_asked_to_think_less(serve):
    def script(request):
        return {"thinker": thinking(request), "talker": "yes " * 500}.get(request.model, "yes")

    found, notes = proposed(asking("big"), prices=serve(script, {"talker": 5, "thinker": 1, "big": 10}))
    assert found["agent"] == ["openai:thinker(reasoning_effort=low)"]
    assert "openai:talker was proposed and then dropped. It saved nothing" in notes


@pytest.mark.parametrize(
    ("refused", "label"),
    [((), "small(reasoning_effort=none)"), (("none",), "small(reasoning_effort=low)"), (("none", "low"), "small")],
)
def test_a_model_that_reasons_where_todays_does_not_gets_the_least_effort_that_it_takes(serve, refused, label):
    def script(request):
        if (effort := request.body.get("reasoning_effort")) in refused:
            return Fault.rejected("Not that.")
        return Reply("yes", reasoning=5 if request.model == "small" and effort != "none" else 0)

    found, notes = proposed(asking("big"), prices=serve(script, {"small": 1, "big": 100}))
    assert found["agent"] == [f"openai:{label}"] and "dropped" not in notes


def test_check_counts_what_less_effort_could_save(cli, listed, provider):
    answer = provider.script
    provider.script = lambda request: dataclasses.replace(thinking(request), text=answer(request))
    listed[:] = ["dear"]
    found = cli("check --json").data
    assert [model["label"] for model in found["models"]] == ["openai:strong(reasoning_effort=low)"]
    assert found["saving"]["most"] > 0.9 * found["saving"]["today"]


def test_a_model_is_dropped_only_for_the_role_in_which_it_costs_more(serve):
    prices = serve(lambda r: "yes " * 500 if (r.model, r.prompt) == ("small", "b") else "yes", {"small": 2, "big": 10})
    ask = asking("big")
    found, _ = proposed(lambda question: [rolecast.role(name)(ask)(name) for name in "ab"], prices=prices)
    assert found == {"a": ["openai:small"], "b": []}


def test_check_and_run_drop_the_same_refused_model(cli, listed, provider):
    answer = provider.script
    provider.script = lambda request: Fault.rejected("No images.") if request.model == "c" else answer(request)
    found = cli("check --json").data
    assert found["ok"] and any("No images." in note for note in found["notes"])
    assert cli("run --study s --max-trials 4").code != 2
    assert {role: each["candidates"] for role, each in found["roles"].items()} == {
        role: labels[1:] for role, labels in candidates("s").items()
    }
    assert candidates("s")["solver"] == ["as written", "openai:b", "openai:d", "openai:e"]


@pytest.mark.parametrize("today", ["gpt-4.1", "gpt-4o-2024-08-06", "gpt-5.2", "gpt-5.4"])
def test_a_large_model_is_offered_a_mini_one_and_none_that_is_ending(serve, today):
    found, _ = proposed(asking(today))
    assert len(found["agent"]) == 3 and any("mini" in label for label in found["agent"])
    assert not any(is_ending(entry.model) for entry in serve.provider.ledger if entry.model != today)


def test_a_model_that_is_ending_is_not_proposed_with_less_effort(serve):
    serve(thinking)
    found, notes = proposed(asking("gpt-5"))
    assert found["agent"] and not [label for label in found["agent"] if label.startswith("openai:gpt-5(")]
    assert "gpt-5, which the agent calls today," in notes


@pytest.mark.parametrize(
    ("one", "other", "distance"),
    [
        ("gpt-5.2-2025-12-11", "gpt-5.4-mini", 0),
        ("claude-sonnet-4-6", "claude-haiku-4-5", 0),
        ("anthropic/claude-opus-5.5", "anthropic/claude-haiku-5.5", 0),
        ("gpt-4o", "gpt-6-luna", 1),
        ("openai/gpt-5.4", "z-ai/glm-5.4", 2),
    ],
)
def test_a_family_is_read_from_the_names(one, other, distance):
    assert Lineage.of(one).distance(Lineage.of(other)) == distance


@pytest.mark.parametrize("reasons", [False, True])
def test_on_azure_no_deployment_is_guessed(serve, monkeypatch, reasons):
    import openai

    serve(lambda request: thinking(request) if reasons else "yes")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "made-up-azure-key")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", serve.provider.url)
    agent = asking("gpt-5.4", openai.AzureOpenAI(api_version="2025-04-01-preview"))
    if reasons:
        found, notes = proposed(agent)
        assert found["agent"] == ["gpt-5.4(reasoning_effort=low)"] and "your deployments" in notes
    else:
        with pytest.raises(rolecast.UsageError, match="your deployments"):
            proposed(agent)
    assert {entry.model for entry in serve.provider.ledger} == {"gpt-5.4"}


@pytest.mark.parametrize("swallows", [False, True])
def test_the_providers_words_are_shown_when_it_refuses_todays_agent(serve, swallows):
    serve(lambda request: Fault.rejected("This organization is on hold."))
    ask = asking("gpt-5.4")

    def agent(question):
        with contextlib.suppress(Exception if swallows else ()):
            return ask(question)

    with pytest.raises(rolecast.SearchError, match="on hold"):
        proposed(agent)


def test_a_late_role_gets_proposals_for_its_own_model_also_in_a_continued_study(serve):
    prices = serve(lambda request: "yes", {"mid": 3, "small": 1, "big": 10})
    first, second = asking("big"), rolecast.role("rare")(asking("mid"))
    search = {"score": "exact", "prices": prices, "study": "s", "selector": "brute_force"}

    def agent(question):
        return second(question) if "rare" in question else first(question)

    dataset = [(f"usual {n}", "yes") for n in range(4)]
    rolecast.optimize(agent, dataset=dataset, **search)
    result = rolecast.optimize(agent, dataset=[*dataset, ("rare", "yes")], **search)
    assert candidates("s") == {
        "agent": ["as written", "openai:mid", "openai:small"],
        "rare": ["as written", "openai:small"],
    }
    assert result.best.combo == {"agent": "openai:small", "rare": "openai:small"}
    assert "rare" in result.export("combo.yaml", result.best).read_text()


def test_check_finds_the_roles_of_every_branch_as_a_search_does(cli, listed):
    with Path("app.py").open("a") as app:
        app.write("import itertools\nturns = itertools.count()\n")
        app.write("def desks(question):\n    with rolecast.role(f'desk{next(turns) % 5}'):\n")
        app.write("        return ask(question)\n")
    assert sorted(cli("check app.py:desks --json").data["roles"]) == [f"desk{n}" for n in range(5)]


def test_check_finds_no_problem_in_a_proposed_model_that_a_search_would_measure(cli, listed, provider):
    provider.script = lambda request: "no number" if request.model == "e" else "20"
    with Path("app.py").open("a") as app:
        app.write("def parsing(question):\n    return str(int(agent(question)))\n")
    found = cli("check app.py:parsing --json").data
    assert {model["label"]: model["status"] for model in found["models"]}["openai:e"] == "failed"
    assert found["estimate"] and not [problem for problem in found["problems"] if "openai:e" in problem]


def test_a_gateways_name_for_a_model_doesnt_lead_past_the_gateway(provider):
    prices = {"openai:strong": Price(10, 10)}
    with Provider(lambda request: Reply("ok", reasoning=500), prices=prices) as gateway:
        client = openai.OpenAI(base_url=gateway.base_url, api_key="any")

        def agent(question):
            return client.responses.create(model="openai:strong", input=question).output_text

        with pytest.raises(rolecast.UsageError, match="No model is known to be clearly cheaper"):
            rolecast.optimize(agent, dataset=[(f"{n}", "ok") for n in range(4)], score="exact", prices=prices)
    assert provider.ledger == []
