"""A graph that the agent invokes itself is kept off the user's state too, or the result says that it wasn't."""

import asyncio
import functools
import math
from types import SimpleNamespace

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState
from langgraph.pregel.remote import RemoteGraph
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

import rolecast
from integrations.langgraph.helpers import LOCAL_PRICE, QUIET, Local, State, line

llm = Local()
THREAD = {"configurable": {"thread_id": "real"}}


def keywords():
    models = [rolecast.Model(Local(model=name), price=LOCAL_PRICE) for name in "ab"]
    return {"dataset": [("q", "x")], "models": {"node": models}, "score": lambda expected, output: 1, **QUIET}


def search(agent, **more):
    result = rolecast.optimize(agent, baseline=False, concurrency=1, **keywords() | more)
    assert [trial.error for trial in result.trials] == [None, None]
    return sorted((trial.output for trial in result.trials), key=str), result.notes


def remember(state, runtime):
    name = llm.invoke("hi").content
    runtime.store.put(("notes",), name, {})
    return {"answer": name}


def keys(store):
    return sorted(item.key for item in store.search(("notes",)))


@pytest.mark.parametrize("lent", [False, True])
def test_a_wrapper_resumes_its_own_thread_and_not_the_users(lent):
    def node(state):
        return {"messages": [interrupt("May I?"), llm.invoke("hi")]}

    saver = InMemorySaver()
    graph = line(MessagesState, {} if lent else {"checkpointer": saver}, node=node)
    config = {"configurable": {"thread_id": "real", **({"__pregel_checkpointer": saver} if lent else {})}}

    def agent(question):
        graph.invoke({"messages": question}, config)
        return [message.text for message in graph.invoke(Command(resume="yes"), config)["messages"]]

    assert search(agent)[0] == [["q", "yes", "a"], ["q", "yes", "b"]]
    assert not list(saver.list(None))


def test_a_store_in_a_variable_agrees_with_the_graphs_and_is_untouched():
    store = InMemoryStore()
    store.put(("notes",), "old", {})
    graph = line(State, {"store": store}, node=remember)

    def agent(question):
        store.put(("notes",), "direct", {})
        graph.invoke({})
        return keys(store)

    assert search(agent) == ([["a", "direct", "old"], ["b", "direct", "old"]], [])
    assert keys(store) == ["old"]


def test_an_async_database_store_is_untouched():
    rows = InMemoryStore()

    class Database(AsyncBatchedBaseStore):
        async def abatch(self, ops):
            return await rows.abatch(ops)

    async def main():
        store = Database()
        await store.aput(("notes",), "old", {})

        async def node(state):
            await store.aput(("notes",), (await llm.ainvoke("hi")).content, {})
            await store.adelete(("notes",), "old")
            return {"answer": [item.key for item in await store.asearch(("notes",))]}

        given = keywords() | {"dataset": [({}, "")], "budget": math.inf}
        return await rolecast.aoptimize(line(node=node).ainvoke, baseline=False, **given)

    assert sorted(trial.output["answer"] for trial in asyncio.run(main()).trials) == [["a"], ["b"]]
    assert keys(rows) == ["old"]


def test_what_a_trial_makes_in_memory_is_used_as_it_is():
    def agent(question):
        saver, store = InMemorySaver(), InMemoryStore()
        line(State, {"checkpointer": saver, "store": store}, node=remember).invoke({}, THREAD)
        return [saver.get(THREAD)["channel_values"]["answer"], keys(store)]

    assert search(agent) == ([["a", ["a"]], ["b", ["b"]]], [])


def test_a_store_that_one_trial_made_for_all_is_reported():
    graph = functools.cache(lambda: line(State, {"store": InMemoryStore()}, node=remember))
    (note,) = search(lambda question: graph().invoke({}))[1]
    assert "saw that trial's writes" in note


def test_a_graph_on_a_server_runs_only_if_it_is_allowed_to_and_is_then_reported():
    requests = []
    server = SimpleNamespace(runs=SimpleNamespace(stream=lambda **request: requests.append(request) or iter(())))
    remote = RemoteGraph("billing", sync_client=server)
    graph = line(node=lambda state: {"answer": llm.invoke("hi").content, "plan": remote.invoke({})})
    with pytest.raises(rolecast.UsageError, match='billing = "live"'):
        search(lambda question: graph.invoke({}))
    assert not requests
    (note,) = search(lambda question: graph.invoke({}), tools={"billing": "live"})[1]
    assert "'billing' runs on a server, so trials weren't kept out of its threads and store" in note
