import operator
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

import rolecast
from integrations.suites import ApprovalSuite
from rolecast import Conversation
from rolecast_langgraph import optimize_graph


class TestLangGraph(ApprovalSuite):
    def build(self, desk):
        llm = ChatOpenAI(model=desk.model, base_url=desk.base_url, api_key=desk.api_key)
        middleware = [HumanInTheLoopMiddleware({"book": True})] if desk.asks_first else []
        clerk = create_agent(llm, [desk.tool], system_prompt=desk.instructions, middleware=middleware)
        return StateGraph(MessagesState).add_node("clerk", clerk).add_edge(START, "clerk").compile()


def converse(graph, input, role, **conversation):
    result = optimize_graph(
        graph,
        conversation=Conversation(**conversation),
        dataset=[(input, "-")],
        models={role: ["small"]},
        score=lambda expected, output: 1,
        baseline=False,
        store=None,
    )
    return result.trials[0]


def chat_loop(**options):
    async def clerk(state):
        rolecast.model_for("clerk")
        return {"messages": [("ai", f"heard {len(state['messages'])}")]}

    def human(state):
        return {"messages": [("user", interrupt("Your turn."))]}

    builder = StateGraph(MessagesState).add_sequence([clerk, human]).add_edge(START, "clerk")
    return builder.add_edge("human", "clerk").compile(**options)


def test_a_graph_that_waits_for_each_turn_at_an_interrupt_leaves_its_checkpointer_alone():
    saver = InMemorySaver()
    output = converse(chat_loop(checkpointer=saver), ["a", "b"], "clerk").output
    assert [message["content"] for message in output["messages"]] == ["a", "heard 1", "b", "heard 3"]
    assert output["messages"][1]["interrupt"] == "Your turn." and rolecast.scorers.exact("heard 3", output)
    assert not list(saver.list(None))


def test_endless_interrupts_fail_the_trial(monkeypatch):
    monkeypatch.setattr("rolecast._inputs.conversations._MOST_INTERRUPTS", 3)
    assert converse(chat_loop(), "a", "clerk", on_interrupt="more").cause == "EndlessInterrupts"


class State(TypedDict):
    question: str
    log: Annotated[list, operator.add]


def two_nodes(first, second, parallel, **options):
    builder = StateGraph(State).add_node("first", first).add_node("second", second).add_edge(START, "first")
    return builder.add_edge(START if parallel else "first", "second").compile(**options)


def noting(what):
    def node(state):
        rolecast.model_for("first")
        return {"log": [what()]}

    return node


def test_parallel_interrupts_each_get_their_own_answer():
    graph = two_nodes(noting(lambda: interrupt("a")), noting(lambda: interrupt("b")), parallel=True)
    answers = {"a": {"edited": 1}, "b": False}
    assert converse(graph, "go", "first", on_interrupt=answers.get).output["result"]["log"] == [{"edited": 1}, False]


@pytest.mark.parametrize(("answer", "log"), [("Yes.", ["plan", "act"]), ("No, plan again.", ["plan", "plan"])])
def test_a_static_interrupt_goes_on_only_when_approved(answer, log):
    graph = two_nodes(noting(lambda: "plan"), noting(lambda: "act"), parallel=False, interrupt_before=["second"])
    output = converse(graph, ["go", answer], "first").output
    assert output["result"]["log"] == log and output["messages"][1]["interrupt"] == {"approve": ["second"]}


def test_a_factory_builds_each_turn_for_the_same_thread():
    threads = []

    def make_graph(config):
        threads.append(config["configurable"]["thread_id"])
        return two_nodes(noting(lambda: "plan"), noting(lambda: "act"), parallel=False, checkpointer=InMemorySaver())

    assert converse(make_graph, ["a", "b"], "first").output["result"]["log"] == ["plan", "act"] * 2
    sample, first, second = threads
    assert sample != first == second
