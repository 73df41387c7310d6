import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from autogen_agentchat.messages import TextMessage
from filelock import FileLock
from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

import rolecast
from rolecast import Dataset, UsageError
from rolecast_autogen._teams import as_task


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data" / "traffic.jsonl"


def serve(path, inputs, **options):
    deployment = rolecast.use(sample=path, **options)
    for input in inputs:
        deployment.run(str, input)
    return deployment


def finish_writing():
    for thread in threading.enumerate():
        if thread.name == "rolecast-sample":
            thread.join()


def sampled(path):
    return [point.input for point in Dataset.load(path)]


def test_a_graph_runs_as_written_and_its_traffic_is_searched(provider, path):
    llm = ChatOpenAI(model="written", base_url=provider.base_url, api_key="written-key")
    builder = StateGraph(MessagesState).add_node("clerk", lambda state: {"messages": llm.invoke(state["messages"])})
    graph = builder.add_edge(START, "clerk").compile()
    deployment = rolecast.use(sample=path)
    deployment.run(graph, {"messages": [HumanMessage("one")]})
    asyncio.run(deployment.arun(graph, "two"))
    with deployment.start(input := {"messages": [("user", "three")]}):
        graph.invoke(input)
    assert [entry.model for entry in provider.ledger] == ["written"] * 3

    result = rolecast.optimize(graph, dataset=path, models=["weak"], score="exact", store=None, budget=float("inf"))
    assert [trial.error for trial in result.trials] == [None] * 6
    assert {entry.request.prompt for entry in provider.ledger if entry.model == "weak"} == {"one", "two", "three"}


def test_autogens_messages_come_back_as_a_task(path):
    serve(path, [TextMessage(source="user", content="Hello") for _ in range(2)])
    ((message,),) = map(as_task, sampled(path))
    assert (type(message), message.content) == (TextMessage, "Hello")


def test_secrets_are_hidden_and_the_agent_gets_them(path, monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", "abcdefgh12345678")
    input = {"question": "Is abcdefgh12345678 or sk-proj-A1b2C3d4E5f6G7h8I9 mine?\u2028", "password": "hunter2"}
    run = rolecast.use(sample=path).run(lambda input: input.pop("password"), input)
    assert run.output == "hunter2" and path.stat().st_mode & 0o077 == 0
    assert sampled(path) == [{"question": "Is [key] or [key] mine?\u2028", "password": "<hidden>"}]


def test_the_sample_is_even_and_the_same_whatever_the_order_the_repeats_and_the_writers(path, tmp_path):
    serve(path, range(1000), sample_size=60)
    assert len(set(sampled(path))) == 60 and 20 <= sum(number < 500 for number in sampled(path)) <= 40
    shared = tmp_path / "shared.jsonl"
    shares = [range(999, 0, -2), range(0, 1000, 2), [7] * 100]
    with ThreadPoolExecutor() as pool:  # Each has a deployment of its own, and so shares only the file.
        list(pool.map(lambda inputs: serve(shared, inputs, sample_size=60), shares))
    finish_writing()
    assert shared.read_text() == path.read_text()


def test_a_locked_sample_holds_up_no_run_and_gets_its_inputs_later(path):
    deployment = serve(path, ["a"])
    with FileLock(path.with_name(f".{path.name}.lock")):
        assert deployment.run(str.upper, "b").output == "B"
        assert asyncio.run(rolecast.use(sample=path).arun(str.upper, "c")).output == "C"
        assert sampled(path) == ["a"]
    finish_writing()
    assert sorted(sampled(path)) == ["a", "b", "c"]


def test_what_cannot_be_run_again_is_left_out_and_said_once(path, caplog):
    lost = [{"client": threading.Lock()}, "x" * 300_000, b"\x89PNG", list(range(11_000))]
    deployment = serve(path, ["kept", " ", Command(resume="yes"), *lost, None])
    with pytest.raises(ZeroDivisionError):
        deployment.run(lambda input: 1 / 0, "failed")
    rolecast.optimize(
        lambda input: deployment.run(lambda _: rolecast.model_for("agent"), input).id,
        dataset=[("a trial", "-")],
        models={"agent": ["small"]},
        score="exact",
        store=None,
    )
    assert sampled(path) == ["kept"]
    first, second = (message for message in caplog.messages if "sample" in message)
    assert "not text or JSON data" in first and "deployment.start(input)" in second


def test_a_sample_of_format_1_goes_on(path):
    path.parent.mkdir()
    path.write_text('{"input": "a", "id": "0eb5b8d6f81bc677", "source": "rolecast-sample/1"}\n')
    serve(path, ["a", "b"])
    assert sorted(sampled(path)) == ["a", "b"]


def test_a_file_that_was_taken_away_is_begun_again(path):
    deployment = serve(path, ["a", "b"])
    path.unlink()
    deployment.run(str, "a")
    assert sampled(path) == ["a"]


def test_labels_are_never_written_over(path, caplog):
    deployment = serve(path, ["a"])
    path.write_text(labelled := json.dumps(json.loads(path.read_text()) | {"expected": "A"}))
    assert deployment.run(str.upper, "b").output == "B" and "left alone" in caplog.text
    with pytest.raises(UsageError, match="line 1: this is not a row of a sample"):
        rolecast.use(sample=path)
    assert path.read_text() == labelled


def test_mistakes_are_refused_at_the_start(path):
    deployment = serve(path, ["a", "b"])
    for mistake, error in [
        (deployment.install, r"deployment.start\(input\)"),
        (deployment.__enter__, r"deployment.start\(input\)"),
        (lambda: rolecast.use(sample=0.1), "path of a JSON Lines file"),
        (lambda: rolecast.use(sample=path / "inside.jsonl"), "Can't write"),
        (lambda: rolecast.use(sample=path, sample_size=1), "holds 2 inputs"),
        (lambda: rolecast.use(sample=path, sample_size=10**6), "up to 2,000"),
        (rolecast.use, "takes a combo file's path"),
    ]:
        with pytest.raises(UsageError, match=error):
            mistake()
