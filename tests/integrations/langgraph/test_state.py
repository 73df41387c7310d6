"""Trials get true results, and leave the user's state alone."""

import asyncio
import inspect
import threading
from typing import NotRequired, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.caches import InMemoryCache
from langchain_core.globals import set_llm_cache
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache as NodeCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.pregel import Pregel
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy, interrupt

import rolecast
from integrations.langgraph.helpers import LOCAL_CALL, LOCAL_PRICE, Local, State, answers, line, questions, search
from rolecast import Model
from rolecast._adapters import around
from rolecast_langgraph import _graph_hooks, integration

llm = Local()


def two():
    return [Model(Local(model=name), price=LOCAL_PRICE) for name in "ab"]


def ask(state):
    return {"answer": llm.invoke("hi").content}


def test_each_trial_has_a_fresh_thread_and_the_real_checkpointer_is_untouched():
    saver = InMemorySaver()
    chat = line(
        MessagesState, {"checkpointer": saver}, node=lambda state: {"messages": [llm.invoke(state["messages"])]}
    )
    config = {"configurable": {"thread_id": "real"}}
    chat.invoke({"messages": "earlier"}, config)
    before = list(saver.list(None))

    result = search(chat, {"node": two()}, [("one", "x"), ("two", "x")], config=config)
    assert [len(trial.output["messages"]) for trial in result.trials] == [2] * 4

    def outer(state):
        chat.invoke({"messages": "hi"}, config)
        return {"answer": len(chat.get_state(config).values["messages"])}

    assert answers(search(line(outer=outer), {"outer": two()}), "outer") == {"a": 2, "b": 2}
    assert list(saver.list(None)) == before


@pytest.mark.parametrize("is_async", [False, True])
def test_a_trial_reads_the_real_store_and_keeps_its_writes(is_async):
    real = InMemoryStore()
    for key in ("kept", "changed", "deleted"):
        real.put(("notes",), key, {"by": "user"})

    def node(state, runtime):
        store, name = runtime.store, llm.invoke("hi").content
        store.put(("notes",), "changed", {"by": name})
        store.put(("notes", name), "new", {"by": name})
        store.delete(("notes",), "deleted")
        assert (store.get(("notes",), "deleted"), store.get(("notes",), "kept").value) == (None, {"by": "user"})
        assert store.list_namespaces() == [("notes",), ("notes", name)]
        assert len(store.search(("notes",), limit=2, offset=2)) == 1
        return {"answer": {item.key: item.value["by"] for item in store.search(("notes",))}}

    async def after(state, runtime):
        await runtime.store.aput(("notes",), "kept", {"by": "trial"})
        assert (await runtime.store.aget(("notes",), "kept")).value == {"by": "trial"}

    graph = line(State, {"store": real}, node=node, **({"after": after} if is_async else {}))
    found = answers(search(graph, {"node": two()}), "node")
    assert found == {name: {"kept": "user", "changed": name, "new": name} for name in "ab"}
    assert [item.value for item in real.search(("notes",))] == [{"by": "user"}] * 3


@pytest.mark.parametrize("how", ["dynamic", "interrupt_before", "interrupt_after", "functional", "nested"])
def test_an_interrupted_run_fails_and_its_cost_counts(how):
    def review(state):
        return {} if how.startswith("interrupt") else {"plan": interrupt("May I?")}

    stops = {"interrupt_before": {how: ["review"]}, "interrupt_after": {how: ["node"]}}.get(how, {})
    graph = line(State, {"checkpointer": InMemorySaver(), **stops}, node=ask, review=review)
    if how == "nested":
        graph = line(node=line(inner=ask, review=review))
    if how == "functional":

        @entrypoint(checkpointer=InMemorySaver())
        def node(state):
            return review(ask(state))

        graph = node
    trials = search(graph, {"node": two()}).trials
    assert [(trial.status, trial.score, trial.cause) for trial in trials] == [("failed", 0, "GraphInterrupted")] * 2
    assert trials[0].cost == pytest.approx(LOCAL_CALL)


def test_a_pause_after_the_last_node_is_a_finish():
    graph = line(State, {"checkpointer": InMemorySaver(), "interrupt_after": ["node"]}, node=ask)
    assert answers(search(graph, {"node": two()}), "node") == {"a": "a", "b": "b"}


@pytest.mark.parametrize("nested", [False, True])
def test_a_node_cache_is_neither_read_nor_filled(nested):
    cached = StateGraph(State).add_node("node", ask, cache_policy=CachePolicy()).add_edge(START, "node")
    inner = cached.compile(cache=NodeCache())
    graph = line(node=inner) if nested else inner
    assert answers(search(graph, {"node": two()}, concurrency=1), "node") == {"a": "a", "b": "b"}
    assert graph.invoke({"question": "q0"})["answer"] == "local"
    assert answers(search(graph, {"node": two()}), "node") == {"a": "a", "b": "b"}


def test_langchains_cache_is_neither_read_nor_filled():
    cache = InMemoryCache()
    set_llm_cache(cache)
    try:
        llm.invoke("hi")
        result = search(line(node=ask), {"node": two()}, baseline=True, prices={"local": LOCAL_PRICE})
        assert [trial.cost for trial in result.trials] == [pytest.approx(LOCAL_CALL)] * 3
        assert (llm.invoke("hi").content, len(cache._cache)) == ("local", 1)
    finally:
        set_llm_cache(None)


def test_a_mutating_graph_gets_its_own_input():
    def node(state):
        state["plan"].append(llm.invoke("hi").content)
        return {"answer": state["plan"]}

    dataset = [({"plan": []}, "x")]
    assert answers(search(line(node=node), {"node": two()}, dataset), "node") == {"a": ["a"], "b": ["b"]}
    assert dataset[0][0] == {"plan": []}


def test_an_input_that_trials_would_have_to_share_is_refused():
    graph = line(node=lambda state: {"answer": llm.invoke("hi").content})
    with pytest.raises(rolecast.UsageError, match="can't be copied"):
        search(graph, {"node": two()}, [({"plan": [threading.Lock()]}, "x")])


def test_config_and_context_reach_the_graph():
    def node(state, config, runtime):
        return {"answer": [llm.invoke("hi").content, config["configurable"]["user"], runtime.context["tone"]]}

    result = search(line(node=node), {"node": two()[:1]}, config={"configurable": {"user": 7}}, context={"tone": "dry"})
    assert answers(result, "node") == {"a": ["a", 7, "dry"]}


def echo(state):
    builder = StateGraph(state).add_node("node", lambda given: {"answer": [llm.invoke("hi").content, dict(given)]})
    return builder.add_edge(START, "node").compile()


@pytest.mark.parametrize(
    ("fields", "filled"),
    [
        ({"plan": str, "user_query": str, "answer": object}, "user_query"),
        ({"text": NotRequired[str], "ticket": str, "answer": NotRequired[object]}, "ticket"),
    ],
)
def test_a_string_fills_the_only_required_field_or_the_only_one_named_like_an_input(fields, filled):
    result = search(echo(TypedDict("Given", fields)), {"node": two()[:1]}, [("hi", "x")])
    assert answers(result, "node") == {"a": ["a", {filled: "hi"}]}


def test_a_string_that_could_fill_several_fields_is_a_clear_error():
    graph = echo(TypedDict("Given", {"text": str, "question": str, "answer": object}))
    with pytest.raises(rolecast.RolecastError, match="takes a dict with any of text, question, answer"):
        search(graph, {"node": two()}, [("hi", "x")])


def async_edge():
    async def route(state):
        return END

    return (
        StateGraph(State)
        .add_node("model", ask)
        .add_edge(START, "model")
        .add_conditional_edges("model", route)
        .compile()
    )


def async_middleware():
    @wrap_model_call
    async def passing(request, handler):
        return await handler(request)

    return create_agent(llm, middleware=[passing])


def sync_middleware():
    return create_agent(llm, middleware=[wrap_model_call(lambda request, handler: handler(request))])


def node_timeout():
    async def node(state):
        return {"answer": (await llm.ainvoke("hi")).content}

    return line(model=StateGraph(State).add_node("node", node, timeout=30).add_edge(START, "node").compile())


@pytest.mark.parametrize("build", [async_edge, async_middleware, sync_middleware, node_timeout])
def test_the_graph_is_run_the_way_that_it_can_run(build):
    result = search(build(), {"model": two()}, [({"messages": "hi", "question": "hi"}, "x")])
    assert [(trial.error, len(trial.calls)) for trial in result.trials] == [(None, 1)] * 2


def test_an_async_tool_makes_the_run_async():
    @tool
    async def fetch() -> str:
        """Fetch."""

    assert inspect.iscoroutinefunction(integration.adapt(create_agent(llm, [fetch])).run)
    assert not inspect.iscoroutinefunction(integration.adapt(create_agent(llm)).run)


def test_sync_nodes_of_an_async_graph_run_side_by_side():
    together = threading.Barrier(20, timeout=20)

    async def first(state):
        return {"plan": (await llm.ainvoke("hi")).content}

    def node(state):
        together.wait()
        return ask(state)

    result = search(line(first=first, node=node), {"node": two()}, questions(10), prices={}, budget=float("inf"))
    assert [trial.error for trial in result.trials] == [None] * 20


@pytest.mark.filterwarnings("ignore::rolecast.RolecastWarning")
def test_an_async_node_that_never_awaits_still_has_its_loop():
    def log_later():
        asyncio.get_running_loop().call_soon(lambda: None)

    async def node(state):
        log_later()
        return {"answer": llm.invoke("hi").content}

    result = search(line(node=node), {"node": two()}, questions(1))
    assert [(trial.error, len(trial.calls)) for trial in result.trials] == [(None, 1)] * 2


@pytest.mark.filterwarnings("ignore::rolecast.RolecastWarning")
@pytest.mark.parametrize(
    "change",
    [lambda old: (*old, None), lambda old: old[1:], lambda old: (*old[:5], old[6], old[5], old[7])],
    ids=["longer", "shorter", "store and cache swapped"],
)
def test_a_change_in_langgraphs_private_settings_is_named(monkeypatch, change):
    with rolecast.use({}):  # Our hooks go in once, so the change is made beneath a copy of ours.
        defaults, graph = inspect.unwrap(Pregel._defaults), line(node=ask)
    graph.store = InMemoryStore()
    changed = around(_graph_hooks._hook_run)(lambda *args, **kwargs: change(defaults(*args, **kwargs)))
    monkeypatch.setattr(Pregel, "_defaults", changed)
    result = search(graph, {"node": two()}, questions(1))
    assert ["what Pregel._defaults returns has changed" in trial.error for trial in result.trials] == [True] * 2
    assert result.spent == 0
