"""Traces and chats that were recorded elsewhere run on each framework.

The files in traces/ were made against the scripted provider, with OpenInference's instrumentors (LangChain 0.1.90,
Agents SDK 2.6.0) and OpenLLMetry's (0.62.4), and then cut down to a few spans and attributes.
"""

import json
import operator
import re
import sys
from pathlib import Path
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage, message_to_dict
from langgraph.graph import MessagesState, StateGraph

import rolecast
from rolecast._cli import execute
from rolecast.testing import Provider, ToolCall
from rolecast_autogen._teams import as_task
from rolecast_langgraph import optimize_graph

pytestmark = pytest.mark.filterwarnings("ignore::rolecast.RolecastWarning")

TOOL = '''
def find(parcel: int) -> str:
    """Find a parcel."""
    return "in the van"
'''
APPS = {
    "langgraph": "from langchain.agents import create_agent\nagent = create_agent('openai:big', [find])",
    "agents": "from agents import *\nagent = Agent(name='model', model='big', tools=[function_tool(find)])",
}
PRICES = {"big": rolecast.Price(10, 20), "small": rolecast.Price(1, 2)}
CONFIG = """
score = "exact"
models = { model = ["openai:small"] }
tools = { find = "live" }
prices = { big = { input = 10, output = 20 }, small = { input = 1, output = 2 } }
"""


def script(request):
    parcel = re.findall(r"parcel (\d+)", " ".join(message.text for message in request.messages))[-1]
    if request.messages[-1].role != "tool":
        return ToolCall("find", {"parcel": int(parcel)})
    return f"Parcel {parcel} is {request.messages[-1].text}."


@pytest.fixture
def provider(monkeypatch):
    with Provider(script, prices=PRICES) as provider:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, value)
        yield provider


def scores(app, dataset, *flags):
    """Those of a search on the command line."""
    name = f"app_{Path.cwd().name}.py"  # Modules of one name would stand in for each other.
    Path(name).write_text(app)
    Path("rolecast.toml").write_text(CONFIG)
    assert (
        execute(
            ["run", f"{name}:agent", "--dataset", str(dataset), "--store", "studies.db", "--study", "s", *flags],
            sys.stdout,
        )
        == 0
    )
    return [trial.score for trial in rolecast.Store("studies.db").load("s").trials]


@pytest.mark.parametrize("app", APPS)
@pytest.mark.parametrize("tracer", ["openinference", "openllmetry"])
def test_the_same_answers_score_1_on_real_traces(provider, tracer, app):
    path = Path(__file__).parent / "traces" / f"{tracer}_{app}.json"
    dataset = rolecast.Dataset(path)
    assert dataset.labelled and not any(rolecast.scorers.exact(point.expected, "Lost.") for point in dataset)
    assert scores(TOOL + APPS[app], path) == [1] * 4


@pytest.mark.parametrize("app", APPS)
def test_a_chat_with_tool_calls_runs_in_any_shape(provider, app):
    call, result = {"name": "find", "args": {"parcel": 7}}, {"name": "find", "response": {"output": "lost"}}
    gemini = [
        {"role": "user", "parts": [{"text": "Where is parcel 7?"}]},
        {"role": "model", "parts": [{"functionCall": call}]},
        {"role": "user", "parts": [{"functionResponse": result}]},
        {"role": "model", "parts": [{"text": "Parcel 7 is lost."}]},
    ]
    sharegpt = [{"from": "human", "value": "And parcel 8?"}, {"from": "gpt", "value": "Parcel 8 is in the van."}]
    anthropic = [
        {"role": "user", "content": [{"type": "text", "text": "Is parcel 9 there?"}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "find", "input": {"parcel": 9}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "late"}]},
        {"role": "assistant", "content": [{"type": "text", "text": "Parcel 9 is late."}]},
    ]
    converse = [
        {"role": "user", "content": [{"text": "Who has parcel 3?"}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c", "name": "find", "input": {"parcel": 3}}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": [{"text": "at home"}]}}]},
        {"role": "assistant", "content": [{"text": "Parcel 3 is at home."}]},
    ]
    responses = [
        {"role": "user", "content": [{"type": "input_text", "text": "Find parcel 4."}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Parcel 4 is in the van."}]},
    ]
    values = [
        {"role": "user", "content": [{"type": "text", "value": "Find parcel 5."}]},
        {"role": "assistant", "content": [{"type": "text", "value": "Parcel 5 is in the van."}]},
    ]
    chats = [gemini, sharegpt, anthropic, converse, responses, values]
    Path("train.jsonl").write_text("\n".join(json.dumps({"chat": chat}) for chat in chats))
    assert scores(TOOL + APPS[app], "train.jsonl") == [1, 1] * len(chats)


@pytest.mark.parametrize("message", [HumanMessage("Hello"), ("user", "Hello"), {"from": "human", "value": "Hello"}])
def test_a_team_takes_any_shape(message):
    assert [(each.source, each.content) for each in as_task([message])] == [("user", "Hello")]


ORDERS = """
from typing import TypedDict
from langchain_openai import ChatOpenAI
from langgraph.graph import StateGraph

def model(state):
    ChatOpenAI(model="big").invoke("parcel 1")
    return {"answer": state["request"]["sku"]}

State = TypedDict("State", {"request": dict, "answer": str})
agent = StateGraph(State).add_node(model).set_entry_point("model").compile()
"""


@pytest.mark.parametrize("flags", [[], ["--input", "request"]])
def test_a_row_that_fits_the_graph_is_not_unwrapped(provider, flags):
    provider.script = lambda request: "Noted."
    Path("rows.jsonl").write_text("\n".join(json.dumps({"request": {"sku": sku}, "expected": sku}) for sku in "ab"))
    assert scores(ORDERS, "rows.jsonl", *flags) == [1] * 4


def heard_by(state_type, input):
    heard = []
    builder = StateGraph(state_type).add_node(
        "model", lambda state: heard.extend(state["messages"]), input_schema=state_type
    )
    graph = builder.set_entry_point("model").compile()
    keywords = {"score": lambda expected, output: 1, "baseline": False, "store": None, "prices": PRICES}
    optimize_graph(graph, dataset=[(input, "-")], models={"model": ["openai:small"]}, **keywords)
    return heard


def test_an_input_that_a_graph_would_drop_or_misread_is_refused_before_it_runs():
    with pytest.raises(rolecast.UsageError, match="any of messages, and the input has only mesages"):
        heard_by(MessagesState, {"mesages": "Hello"})
    with pytest.raises(rolecast.UsageError, match=r"Can't read {'sender': 'ann'} as a message"):
        heard_by(MessagesState, {"messages": [{"sender": "ann"}]})


def test_parts_that_langchain_takes_reach_the_graph_as_written(provider):
    parts = [{"type": "text", "text": "Hello", "cache_control": {"type": "ephemeral"}}, {"type": "text", "text": "!"}]
    (message,) = heard_by(MessagesState, [{"role": "user", "content": parts, "name": "ann"}])
    assert (message.content, message.name) == (parts, "ann")


def test_the_tools_on_offer_that_a_tracer_lists_among_the_messages_are_left_out(provider):
    offered = {"role": "tool", "content": {"type": "function", "function": {"name": "find", "parameters": {}}}}
    heard = heard_by(MessagesState, [{"role": "user", "content": "Hello"}, offered])
    assert [(message.type, message.text) for message in heard] == [("human", "Hello")]


def test_only_langgraphs_own_list_of_messages_is_rewritten(provider):
    class Own(TypedDict):
        messages: Annotated[list, operator.add]

    wrapped = message_to_dict(HumanMessage("Hello"))
    assert [message.text for message in heard_by(MessagesState, [wrapped])] == ["Hello"]
    assert heard_by(Own, [wrapped]) == [wrapped]
