"""`roles=`: calls named by their instructions, from the search to the combo file and production."""

import json
import re
from collections import Counter
from pathlib import Path

import httpx
import pytest
import yaml
from langchain_openai import ChatOpenAI

import rolecast
from core.engine.search.helpers import both, client, keywords, serve
from core.testing.clients import WIRES, Clients
from rolecast import Cascade, RolecastWarning, Router, UsageError
from rolecast._engine.domain.prompts import Instructions, RolePatterns

ROLES = {"solver": "You solve", "planner": r"You plan\b"}


@pytest.fixture
def provider(monkeypatch):
    with serve(lambda request: "no" if "solve" in request.system and request.model == "weak" else "yes") as provider:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, value)
        yield provider


def tell(provider, system, text):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    reply = client(provider.base_url).chat.completions.create(model="base", messages=messages)
    return reply.choices[0].message.content


def unmarked(provider):
    def agent(question):
        tell(provider, "You plan.", question)
        return tell(provider, "You solve.", f"You plan, says the user: {question}")

    return agent


def search(provider, agent=None, **overrides):
    given = {"roles": ROLES, "models": both(provider), "goal": rolecast.Goal(tolerance=0.01)} | overrides
    return rolecast.optimize(agent or unmarked(provider), **keywords(provider, **given))


def asked(provider, run):
    before = len(provider.ledger)
    run()
    return [entry.model for entry in provider.ledger[before:]]


@pytest.mark.filterwarnings("ignore:The verdict")
def test_patterns_name_the_roles_of_a_search_and_of_all_that_is_made_from_it(provider):
    result, agent = search(provider, baseline=True), unmarked(provider)
    assert result.best.combo == {"planner": "weak", "solver": "strong"}
    assert result.spent == pytest.approx(provider.billed) and not result.notes

    file = rolecast.Store().load(result.study).export("combo.yaml", result.best.combo)
    data = yaml.safe_load(file.read_text())
    assert list(data["patterns"].items()) == list(ROLES.items()) and data["version"] == 3
    Router.fit(result, combos=[result.best]).save("router.json")
    for deployment in (rolecast.use(file), rolecast.use(result, combo=result.best), rolecast.use("router.json")):
        deployment.run(agent, "q")
        assert [entry.model for entry in provider.ledger[-2:]] == ["weak", "strong"]
    with rolecast.use(file):
        assert asked(provider, lambda: agent("q")) == ["weak", "strong"]

    again = search(provider, roles=None, contenders={"deployed": file})
    assert next(combo for combo in again.combos if combo.name == "deployed").cost == pytest.approx(result.best.cost)


def test_a_role_that_a_pattern_names_can_escalate(provider):
    weak, strong = both(provider)
    result = search(provider, models={"solver": [rolecast.Escalate([weak, strong], to=strong)]})
    calls = [(call.role, call.model) for call in result.trials[0].calls]
    assert sorted(calls) == [("planner", "base"), ("solver", "strong"), ("solver", "strong"), ("solver", "weak")]


def test_use_takes_patterns_for_a_mapping_and_for_a_cascade(provider):
    agent, (weak, strong) = unmarked(provider), both(provider)
    run = rolecast.use({"solver": weak}, roles=ROLES).run(agent, "q")
    assert [(call.role, call.model) for call in run.calls] == [("planner", "base"), ("solver", "weak")]
    cascade = Cascade([{"solver": weak}, {"solver": strong}], verify=lambda output: output == "yes")
    deployment = rolecast.use(cascade, roles=ROLES)
    assert asked(provider, lambda: deployment.run(agent, "q")) == ["base", "weak", "base", "strong"]


def test_a_mark_comes_first_and_what_matches_nothing_is_the_agent(provider):
    def agent(question):
        with rolecast.role("marked"):
            tell(provider, "You plan.", question)
        with rolecast.harness():
            tell(provider, "You plan.", "as the test")
        tell(provider, "You chat.", question)
        return tell(provider, "You solve.", question)

    with pytest.warns(RolecastWarning, match="The pattern of role 'planner' named no call"):
        result = search(provider, agent, models={"solver": both(provider)}, count=1)
    assert [call.role for call in result.trials[0].calls if not call.scoring] == ["marked", "agent", "solver"]


@pytest.mark.parametrize("wire", WIRES)
def test_every_format_shows_its_system_prompt_tools_and_first_message(provider, wire):
    clients = Clients()
    roles = {"with_tools": {"system": "^be brief$", "tools": "^weather$", "user": "^hello$"}, "without": "be brief"}
    with rolecast.use({"with_tools": "weak", "without": "strong"}, roles=roles):
        clients.ask(wire, model="base", tools=True)
        clients.ask(wire, stream=True, model="base")
    clients.close()
    assert [entry.model for entry in provider.ledger] == ["weak", "strong"]


def test_a_langchain_model_outside_any_graph_is_named_once_and_may_change_provider(provider):
    from langchain_openai import ChatOpenAI

    def look_up(query: str):
        """Look something up."""

    llm = ChatOpenAI(model="base")
    roles = {"searcher": {"system": "You help", "tools": "look_up"}, "helper": "You help"}
    deployment = rolecast.use({"searcher": "anthropic:weak", "helper": "openai:strong"}, roles=roles)
    with deployment.start() as run:
        for model in (llm.bind_tools([look_up]), llm):
            model.invoke([("system", "You help."), ("user", "hi")])
    assert [call.role for call in run.calls] == ["searcher", "helper"]
    assert [(entry.wire, entry.model) for entry in provider.ledger] == [("messages", "weak"), ("chat", "strong")]


def test_an_autogen_client_outside_any_agent_is_named(provider):
    from autogen_core.models import SystemMessage, UserMessage
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    async def agent(question):
        model = OpenAIChatCompletionClient(model="gpt-4o")
        await model.create([SystemMessage(content="You solve."), UserMessage(content=question, source="user")])
        await model.close()

    run = rolecast.use({"solver": "openai:weak"}, roles=ROLES).run(agent, "q")
    assert [call.role for call in run.calls] == ["solver"] and provider.ledger[0].model == "weak"


def test_other_patterns_are_another_question_but_buy_no_call_again(provider):
    search(provider, study="s")
    paid, changed = Counter(entry.model for entry in provider.ledger), ROLES | {"planner": "plan"}
    with pytest.raises(UsageError, match="the roles' patterns changed"):
        search(provider, study="s", roles=changed)
    search(provider, study="s")
    search(provider, study="t", roles=changed)
    assert Counter(entry.model for entry in provider.ledger) == paid


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        (["planner"], "Roles are named by patterns"),
        ({"planner": "(You"}, "Role 'planner' has the pattern '\\(You', which is not a regular expression"),
        ({"planner": ""}, "Role 'planner' needs a regular expression"),
        ({"planner": ["a", "b"]}, r"'one\|another'"),
        ({"planner": re.compile(b"a")}, "needs a regular expression"),
        ({"planner": {"tool": "a"}}, "Did you mean 'tools'"),
        ({" ": "a"}, "needs a role's name"),
        ({"plannner": "You plan"}, "No role 'planner'. Did you mean 'plannner'"),
    ],
)
def test_bad_patterns_are_refused_before_any_call(provider, roles, message, monkeypatch):
    monkeypatch.setattr("rolecast._engine.search.settings.declared_roles", set())
    with pytest.raises(UsageError, match=message):
        search(provider, roles=roles, models={"planner": both(provider)})
    assert not provider.ledger


def test_a_bad_pattern_in_a_combo_file_names_the_file():
    Path("combo.yaml").write_text("version: 2\nroles: {}\npatterns:\n  planner: '[You'\n")
    with pytest.raises(UsageError, match=r"combo\.yaml.*Role 'planner'.*not a regular expression"):
        rolecast.use("combo.yaml")


def test_a_compiled_pattern_keeps_its_flags_as_data():
    stored = RolePatterns.given({"planner": re.compile("you . plan", re.IGNORECASE | re.DOTALL)}).to_data()
    assert RolePatterns.given(stored).role_of(Instructions("YOU \n PLAN")) == "planner"


def test_a_pattern_that_would_backtrack_for_years_is_no_match_and_is_logged_once(caplog):
    patterns = RolePatterns.given({"slow": {"user": r"^(a|aa)+$"}, "next": {"user": "^a"}})
    assert [patterns.role_of(Instructions(user="a" * 200 + "!")) for _ in range(2)] == ["next"] * 2
    assert caplog.text.count("counts as no match") == 1


@pytest.mark.parametrize("way", ["whole", "streamed", "instructions", "reminded", "langchain"])
def test_a_call_that_continues_a_response_keeps_its_role_also_from_the_cache_and_in_production(provider, way):
    def respond(**options):
        if way == "langchain":
            llm = ChatOpenAI(model="base", base_url=provider.base_url, api_key="k", use_responses_api=True)
            return llm.invoke(options.pop("input"), **options).response_metadata["id"]
        reply = client(provider.base_url).responses.create(model="base", stream=way == "streamed", **options)
        return list(reply)[-1].response.id if way == "streamed" else reply.id

    def begin(system, question):
        if way == "instructions":
            return respond(instructions=system, input=question)
        return respond(input=[{"role": "developer", "content": system}, {"role": "user", "content": question}])

    def agent(question):
        plan, solution = begin("You plan.", question), begin("Some notes. " * 200 + "You solve.", question)
        more = [{"role": "developer", "content": "Be brief."}] if way == "reminded" else "Go on."
        plan = respond(input=more, previous_response_id=respond(input=more, previous_response_id=plan))
        respond(input=more, previous_response_id=solution)
        respond(input=[{"role": "developer", "content": "You solve."}], previous_response_id=plan)
        return "yes"

    weak, strong = both(provider)
    roles = ["planner", "solver", "planner", "planner", "solver", "solver"]
    for study in ("bought", "cached"):
        result = search(provider, agent, models={"planner": [weak], "solver": [strong]}, study=study)
        assert [call.role for call in result.trials[0].calls] == roles
    assert result.spent == 0
    with rolecast.use({"planner": weak, "solver": strong}, roles=ROLES):
        assert asked(provider, lambda: agent("q")) == ["weak" if role == "planner" else "strong" for role in roles]


@pytest.mark.parametrize(
    ("path", "system", "first", "then"),
    [
        ("v1/responses", "instructions", {"conversation": "conv_1"}, {"conversation": {"id": "conv_1"}}),
        ("v1beta/interactions", "system_instruction", {}, {"previous_interaction_id": "first"}),
    ],
)
def test_other_histories_on_the_provider_keep_the_role_until_new_instructions_come(path, system, first, then):
    models = []

    def reply(request):
        models.append(json.loads(request.content)["model"])
        return httpx.Response(200, json={"id": "next" if models[1:] else "first", "output": [], "steps": []})

    http = httpx.Client(transport=httpx.MockTransport(reply))
    with rolecast.use({"planner": "weak"}, roles={"planner": "You plan"}):
        for options in ({system: "You plan.", **first}, then, {system: "You greet.", **then}):
            http.post(f"http://127.0.0.1/{path}", json={"model": "base", "input": "q", **options})
    assert models == ["weak", "weak", "base"]
