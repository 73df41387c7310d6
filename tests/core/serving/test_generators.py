"""A block that is written in a generator applies to the generator's work, wherever it is resumed."""

import asyncio
import contextlib
import contextvars
import gc
import operator
import threading
from typing import Annotated, TypedDict

import pytest
from langgraph.graph import START, StateGraph

import rolecast
from core.serving.helpers import async_solver, solver
from rolecast import RolecastWarning, use


def in_fresh_contexts(stream):
    """As Starlette reads a sync generator."""
    return list(iter(lambda: contextvars.Context().run(next, stream, None), None))


def test_a_graphs_parallel_nodes_stay_in_the_run_after_a_yield(provider):
    class State(TypedDict):
        models: Annotated[list, operator.add]

    call, builder = solver(provider), StateGraph(State)
    for name, before in {"first": START, "left": "first", "right": "first"}.items():
        builder.add_node(name, lambda state: {"models": [call("q")]}).add_edge(before, name)

    def stream():
        with use({"solver": provider.model("strong")}).start(budget=1) as run:
            yield from builder.compile().stream({"models": []}, stream_mode="values")
        yield run

    *_, last, run = in_fresh_contexts(stream())
    assert last == {"models": ["strong"] * 3}
    assert run.cost == pytest.approx(provider.billed)


def test_streams_that_are_read_in_turn_keep_their_own_runs_and_so_does_their_reader(provider):
    call = solver(provider)

    def stream(model):
        with use({"solver": model}).start():
            while True:
                yield call("q")

    weak, strong = stream("weak"), stream("strong")
    assert [next(weak), next(strong), next(weak)] == ["weak", "strong", "weak"]
    with pytest.warns(RolecastWarning, match="outside a generator"):
        with use({"solver": "judge"}):
            assert [next(strong), call("q"), next(weak), call("q")] == ["strong", "judge", "weak", "judge"]
        assert call("q") == "written"
    weak.close(), strong.close()
    assert not rolecast.plugin.active()


def test_so_do_plain_blocks(provider):
    def stream(model):
        with use({"solver": model}):
            yield from map(solver(provider), "abc")

    assert list(zip(stream("weak"), stream("strong"), strict=True)) == [("weak", "strong")] * 3
    assert not rolecast.plugin.active()


@pytest.mark.parametrize("kept", [False, True], ids=["collected", "still referred to"])
def test_an_async_stream_that_is_stopped_early_leaves_its_task_free(provider, kept):
    call, deployment, streams, runs = async_solver(provider), use({"solver": provider.model("weak")}), [], []

    async def answer():
        with deployment.start(budget=1) as run:
            runs.append(run)
            yield await call("q")
            yield await asyncio.create_task(call("q"))

    async def main():
        streams.append(answer())
        await anext(streams[0])
        if not kept:
            streams.clear()
            gc.collect()
            await asyncio.sleep(0)
        return [model async for model in answer()], rolecast.budget_left()

    assert asyncio.run(main()) == (["weak", "weak"], None)
    assert [len(run.calls) for run in runs] == [1, 2]


def test_an_event_loop_that_a_stream_happens_to_start_gives_nobody_its_run(provider):
    loop, call = asyncio.new_event_loop(), async_solver(provider)
    thread = threading.Thread(target=loop.run_forever)

    def agent(question):
        return asyncio.run_coroutine_threadsafe(call(question), loop).result(30)

    def stream():
        with use({"solver": "weak"}).start():
            yield thread.start()
            yield agent("q")  # Nothing of ours runs between the `yield` and the hand-over.

    first = stream()
    contextvars.Context().run(next, first)
    try:
        assert use({"solver": "strong"}).run(agent, "q").output == "strong"
        with pytest.warns(RolecastWarning, match="belong to no run"):
            assert in_fresh_contexts(first) == ["written"]
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def test_a_context_manager_around_a_run_passes_it_on_to_its_body(provider):
    call = solver(provider)

    @contextlib.contextmanager
    def request():
        with contextlib.ExitStack() as stack:
            yield stack.enter_context(use({"solver": "strong"}).start())

    def stream():
        with request():
            yield call("q")
            yield call("q")

    with request() as run:
        assert (call("q"), len(run.calls)) == ("strong", 1)
    assert in_fresh_contexts(stream()) == ["strong"] * 2


@pytest.fixture
def deployed():
    with use({"solver": "strong"}):
        yield


def test_a_plain_block_in_a_fixture_reaches_the_test(provider, deployed):
    assert solver(provider)("q") == "strong"
