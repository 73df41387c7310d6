"""`export --format edits`, and `verify --as-written` of the agent that was edited. Models and prices are simulated."""

import dataclasses
import re
from pathlib import Path

import pytest

import rolecast
from rolecast._engine.domain.models import Adaptation
from rolecast.testing import Provider

RUN = "run --model solver=openai:new --price new=2,4"
PLAIN = """
import asyncio, openai, rolecast
client = openai.AsyncOpenAI()

async def ask(question):
    messages = [{"role": "user", "content": question}]
    return await client.chat.completions.create(model="strong", messages=messages)  # call written

async def agent(question):
    with rolecast.role("planner"):
        await ask(question)
    with rolecast.role("solver"):
        return (await asyncio.wait_for(ask(question), 60)).choices[0].message.content
"""
GRAPH = """
from langchain.agents import create_agent
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
llm = ChatOpenAI(model="strong")  # written
chain = ChatPromptTemplate([("placeholder", "{messages}")]) | llm

def planner(state):
    llm.invoke(state["messages"])

%s
graph = StateGraph(MessagesState).add_sequence([planner, ("solver", solver)]).add_edge(START, "planner").compile()

%s
"""
SYNC = 'def agent(question):\n    return graph.invoke({"messages": question})["messages"][-1].text'
ASYNC = 'async def agent(question):\n    return (await graph.ainvoke({"messages": question}))["messages"][-1].text'
AUTOGEN = """
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient
INFO = dict(vision=False, function_calling=True, json_output=True, structured_output=True, family="unknown")

async def agent(question):
    client = OpenAIChatCompletionClient(model="strong", model_info=INFO)  # written
    planner = AssistantAgent("planner", model_client=client)
    solver = AssistantAgent("solver", model_client=client)  # named
    return (await RoundRobinGroupChat([planner, solver], max_turns=2).run(task=question)).messages[-1].content
"""
AGENTS = """
from agents import Agent, Runner
planner = Agent(name="planner", model="strong")
solver = Agent(
    name="solver",
    model="strong",  # named written
)

async def agent(question):
    await Runner.run(planner, question)
    return (await Runner.run(solver, question)).final_output  # run
"""
APPS = {
    "plain": (PLAIN, "app.py:7"),
    "node": (GRAPH % ('def solver(state):\n    return {"messages": chain.invoke(state)}  # call', SYNC), "client"),
    "async node": (
        GRAPH % ('async def solver(state):\n    return {"messages": await chain.ainvoke(state)}  # call', ASYNC),
        "client",
    ),
    "prebuilt": (GRAPH % ('solver = create_agent(llm, name="solver")  # named', SYNC + "  # run"), "client"),
    "async prebuilt": (GRAPH % ('solver = create_agent(llm, name="solver")  # named', ASYNC + "  # run"), "client"),
    "autogen": (AUTOGEN, "client"),
    "agents": (AGENTS, None),
}
WORDS = {"call": "makes the call", "run": "runs the framework", "named": "sets up", "written": "has the model's name"}


@pytest.fixture(autouse=True)
def no_uploads(monkeypatch):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")


def replace(old, new):
    text = Path("app.py").read_text()
    assert old in text
    Path("app.py").write_text(text.replace(old, new))


@pytest.mark.parametrize("name", APPS)
def test_the_edits_name_the_users_lines_and_what_is_shared(cli, project, name):
    source, shared = APPS[name]
    Path("app.py").write_text(source)
    cli(RUN)
    text = cli("export --format edits --combo solver=openai:new").out
    assert text.startswith("solver: strong -> openai:new\n") and "Change the model's name to 'new'" in text
    marked = [(number, line.partition("  # ")[2]) for number, line in enumerate(source.splitlines(), 1)]
    expected = {(str(number), WORDS[kind]) for number, kinds in marked for kind in kinds.split()}
    assert set(re.findall(rf"  app\.py:(\d+) ({'|'.join(WORDS.values())})", text)) == expected
    assert re.findall(r"shares (?:its )?(\S+).* with planner,", text) == ([shared] if shared else [])
    assert "Change the provider" not in text and "Change the client" not in text


def test_another_provider_is_said_with_its_client_address_and_key(cli, project, provider):
    Path("app.py").write_text(APPS["node"][0].replace("chain.invoke(state)", "llm.bind_tools([TOOL]).invoke('2')"))
    replace("llm = ", "TOOL = {'name': 'look', 'description': 'Look.', 'input_schema': {'type': 'object'}}\nllm = ")
    cli("run --model solver=anthropic:new --price new=2,4 --no-cache")
    text = cli("export --format edits --combo solver=anthropic:new").out
    assert "Change the client from ChatOpenAI to ChatAnthropic." in text
    assert f"call anthropic at {provider.base_url}, with the key in ANTHROPIC_API_KEY." in text


def test_another_server_is_said_with_its_address(cli, project, provider):
    with Provider(provider.script) as other:
        cli(f"""run --model 'solver={{name = "new", base_url = "{other.base_url}"}}' --price new=2,4""")
    text = cli("export --format edits --combo solver=new").out
    assert f"the server at {other.base_url} instead of {provider.base_url}, without today's key." in text


def test_only_a_proven_or_named_combo_has_edits(cli, project):
    cli(RUN)
    refused = cli("export --format edits")
    assert refused.code == 2 and "isn't proven" in refused.err and "--combo best" in refused.err
    assert "nothing to edit" in cli("export --format edits --combo baseline --json").data["edits"]
    assert cli("export edits.yaml --format edits --combo best").code == 2 and not Path("edits.yaml").exists()


@pytest.mark.filterwarnings("ignore::rolecast.RolecastWarning")
def test_settings_are_spelt_out_and_the_rest_needs_the_runtime(cli, project):
    cli("run --model 'solver=openai:new' --model 'solver=weak -> strong' --price new=2,4")
    snapshot = rolecast.Store().load()._snapshot

    def edits(label="openai:new", **changes):
        return rolecast.Result(dataclasses.replace(snapshot, **changes)).edits({"solver": label})

    settings = [Adaptation("rename", "max_tokens", "max_completion_tokens"), Adaptation("drop", "temperature")]
    text = edits(adaptations={"openai:new": settings})
    assert "has max_tokens, write max_completion_tokens" in text and "Remove temperature" in text
    assert "runtime" not in text
    for text in (edits(adaptations={"openai:new": [Adaptation("system_as_user")]}), edits("weak -> strong")):
        assert text.startswith("This combo needs the runtime") and "--as-written" not in text
    assert "earlier release" in edits(sites=()) and "strong -> openai:new" in edits(sites=())
    cli("export --combo 'solver=weak -> strong'")
    assert "needs the runtime" in cli("verify combo.yaml --as-written").err


@pytest.mark.parametrize("labels", ["", "--no-labels"])
def test_verify_runs_the_edited_agent_against_the_same_evidence(cli, project, provider, labels):
    Path("evals.csv").write_text("question,answer\n" + "".join(f"Double {n},{2 * n}\n" for n in range(10, 40)))
    cli(f"{RUN} {labels} --max-loss 0.2 --export combo.yaml")
    verify = "verify combo.yaml --as-written --concurrency 1"
    provider.ledger.clear()
    unedited = cli(verify)
    assert unedited.code == 3 and "Role 'solver' calls strong, and not new (at app.py:14)" in unedited.err
    assert len(provider.ledger) < 10

    replace('"model": "strong"', '"model": MODEL')
    replace("import httpx", "import httpx\nMODEL = 'new'")
    assert "Role 'planner' should still call strong, and calls new" in cli(verify).err

    replace('"model": MODEL', '"model": "strong" if "Plan" in prompt else MODEL')
    provider.ledger.clear()
    found = cli(f"{verify} --json").data
    assert (found["verdict"], found["paired"], len(provider.ledger)) == ("holds", True, 2 * found["now"]["trials"])

    replace("return ask(question)", "return ask(question) + '1'")
    assert cli(verify).code == 6


def test_verify_notices_an_effort_that_was_not_set(cli, project):
    model = """'solver={name = "strong", params = {reasoning_effort = "low"}}'"""
    cli(f"run --model {model} --no-baseline --export combo.yaml")
    text = cli("export --format edits").out
    assert "Set reasoning_effort='low'." in text and "Change the model's name" not in text
    assert "doesn't set its reasoning effort to 'low'" in cli("verify combo.yaml --as-written").err
    replace('{"model": "strong",', '{"model": "strong", "reasoning_effort": "low",')
    assert cli("verify combo.yaml --as-written").code == 7
