"""The tool path, on plain functions and a provider in memory. Answers and prices are simulated."""

import contextlib
import contextvars
import json
import pickle
import re
import sqlite3
import threading
import uuid
from pathlib import Path

import httpx
import pytest

import rolecast
from rolecast import CallRefused, Limits, Price, RolecastWarning, UsageError
from rolecast._engine.calls.volatile import Volatile
from rolecast._engine.domain.tools import Tool
from rolecast._extensions.tool_replay import pack, unpack
from rolecast._extensions.tools import bind

sent, log = [], []


def reply(request):
    sent.append(body := json.loads(request.content))
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    return httpx.Response(200, json={"choices": [{"message": {"content": body["model"]}}], "usage": usage})


client = httpx.Client(transport=httpx.MockTransport(reply))
MODELS = ["m-2025-01-01", "m-2026-01-01"]


def ask(prompt, role="agent"):
    body = {"model": "base", "messages": [{"role": "user", "content": prompt}]}
    with rolecast.role(role):
        return client.post("http://127.0.0.1/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]


def search(agent, **given):
    keywords = {
        "dataset": [("q", "a")],
        "models": {"agent": MODELS},
        "prices": dict.fromkeys(["base", *MODELS], Price(1, 1)),
        "score": lambda expected, output: 1,
        "selector": "brute_force",
        "concurrency": 1,
        "store": None,
        "baseline": False,
        "progress": False,
    }
    return rolecast.optimize(agent, **keywords | given)


def logging(name, result=lambda *_: "done"):
    def function(*values):
        log.append((name, *values))
        return result(*values)

    return rolecast.tool(function, name=name, read_only=name.startswith(("get", "fetch")) or None)


@pytest.fixture(autouse=True)
def fresh():
    sent.clear()
    log.clear()


def test_a_marked_function_runs_as_written_outside_a_search():
    double = logging("double", lambda number: 2 * number)
    with rolecast.use({"agent": "other"}):
        assert (double(2), double(2), len(log)) == (4, 4, 2)


def test_a_tool_that_calls_a_model_runs_live_and_its_own_tools_are_replayed():
    fetch = logging("fetch")
    summarise = rolecast.tool(lambda url: ask(fetch(url)), name="summarise")
    result = search(summarise, tools={"summarise": "replay", "*": "replay"})
    assert sorted(trial.output for trial in result.trials) == MODELS
    assert log == [("fetch", "q")]
    assert "'summarise' ran live, as it calls a model" in result.notes[0]


def test_a_replay_puts_back_the_calls_inside_the_tool():
    inner = logging("call_api", lambda _: rolecast.charge(2))
    outer = rolecast.tool(lambda query: str(inner(query)), name="paid")
    result = search(lambda question: ask(outer(question) + outer("more")), tools={"paid": "replay", "call_api": "live"})
    assert len(log) == 2 and result.spent == pytest.approx(4, abs=0.01)
    for trial in result.trials:
        assert [(use.name, use.parent) for use in trial.tool_calls] == [("paid", None), ("call_api", "paid")] * 2
        assert trial.cost == pytest.approx(4, abs=0.01)


def test_a_repeated_write_runs_again_and_a_repeated_read_does_not():
    add, total = logging("add"), logging("get_total", lambda: len(log))
    result = search(
        lambda question: [ask(question), total(), total(), add(1), add(1), total()],
        tools={"add": "replay", "*": "replay"},
    )
    assert log == [("get_total",), ("add", 1), ("add", 1), ("get_total",)]
    assert [trial.output[1:] for trial in result.trials] == [[1, 1, "done", "done", 4]] * 2


def test_each_trial_gets_its_own_copy_of_a_result():
    rows = logging("get_rows", list)

    def agent(question):
        found = rows()
        found.append(ask(question))
        return found

    assert [len(trial.output) for trial in search(agent, tools="replay").trials] == [1, 1]


def test_an_edited_tool_and_a_search_without_the_cache_run_afresh(tmp_path):
    def run(function, **given):
        marked = rolecast.tool(function, name="get")
        return search(lambda question: [ask(question), marked()], tools={"get": "replay"}, store=tmp_path, **given)

    run(lambda: log.append(1))
    run(lambda: log.append(1))
    run(lambda: log.append(2))
    run(lambda: log.append(2), cache=False)
    assert log == [1, 2, 2]


class Handle:
    pass


@pytest.mark.parametrize(
    ("value", "runs", "note"),
    [
        ({"token": "sk-" + "Ab1" * 10}, 2, "looks like a key"),
        (Handle(), 2, "holds a Handle"),
        (threading.Lock(), 4, "can't be copied"),
    ],
)
def test_what_cannot_be_stored_is_replayed_from_memory_or_runs_live(value, runs, note, tmp_path):
    get = logging("get", lambda: value)
    for _ in range(2):
        result = search(lambda question: [get() and 1, ask(question)], tools="replay", store=tmp_path / "store")
    assert len(log) == runs and note in result.notes[0]
    assert not any(b"Ab1Ab1" in file.read_bytes() for file in (tmp_path / "store").iterdir())


def test_an_argument_that_cannot_be_written_down_shares_nothing():
    get = logging("get")
    result = search(lambda question: get(Handle()) + ask(question), tools="replay")
    assert len(log) == 2 and "isn't plain data" in result.notes[0]


def test_a_stored_result_can_build_only_data(tmp_path):
    class Call:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    with pytest.raises(pickle.UnpicklingError):
        unpack(pickle.dumps(Call()), None, trusted=False)
    assert not (tmp_path / "touched").exists()
    assert unpack(pack({"id": "call_1"}, "call_1").payload, "call_2", trusted=False) == {"id": "call_2"}


def test_a_damaged_result_is_bought_again(tmp_path):
    get = logging("get")
    for _ in range(2):
        search(lambda question: get() + ask(question), tools="replay", store=tmp_path)
        with sqlite3.connect(tmp_path / "store.sqlite") as database:
            database.execute("UPDATE calls SET payload = x'00'")
    assert len(log) == 2


def test_a_tool_that_hangs_holds_up_only_its_own_trial():
    release = threading.Event()
    get = logging("get", lambda: len(log) > 1 or release.wait())
    try:
        result = search(lambda question: [get(), ask(question)], tools="replay", limits=Limits(seconds=0.3))
    finally:
        release.set()
    assert len(log) == 2 and result.trials[0].tool_calls[0].error == "The trial ended before the tool did."


def test_the_real_tool_runs_neither_in_a_scorer_nor_outside_any_trial():
    refund = logging("refund")

    def agent(question):
        with pytest.raises(CallRefused, match="outside any trial"):
            contextvars.Context().run(refund)
        return ask(question)

    result = search(agent, tools={"refund": lambda: 0.5}, score=lambda expected, output: refund())
    assert [(trial.score, trial.tool_calls) for trial in result.trials] == [(0.5, ())] * 2
    assert not log and refund() == "done"


def test_a_name_that_no_tool_has_is_reported():
    with pytest.warns(RolecastWarning, match="No tool named 'zap' was found or called"):
        search(ask, tools={"zap": "skip"})


def test_a_study_notices_a_change_to_its_stand_ins(tmp_path):
    refund = logging("refund")

    def run(tools):
        return search(lambda question: refund() + ask(question), tools=tools, store=tmp_path, study="s")

    run({"refund": lambda: "noted"})
    run({"refund": lambda: "noted", "*": "replay"})
    for tools in ({"refund": lambda: "denied"}, {"refund": "skip"}, "live"):
        with pytest.raises(UsageError, match="the tools' stand-ins changed"):
            run(tools)
    assert not log


@pytest.mark.parametrize(
    ("stand_in", "got"),
    [
        (lambda amount, order: (order, amount), (1, 2)),
        (lambda order: order, 1),
        (lambda: "ok", "ok"),
        (lambda a, b: (a, b), (1, 2)),
        (lambda *values: values, (1, 2)),
        (lambda **named: named, {"order": 1, "amount": 2}),
        (lambda order, state: state, "S"),
    ],
)
def test_a_stand_in_gets_what_it_asks_for(stand_in, got):
    assert bind("refund", stand_in, {"order": 1, "amount": 2}, {"state": "S"})() == got


def test_a_name_says_that_a_tool_only_reads_unless_it_declares_otherwise():
    reads = ["search", "tavily_search", "getOrder", "look_up", "read_file", "WebSearch", "think_tool"]
    writes = ["refund", "get_or_create_user", "search_and_replace", "save_search", "getaway", "research", "sql"]
    assert [name for name in reads + writes if Tool(name).only_reads] == reads
    assert Tool("sql", read_only=True).only_reads and not Tool("get_next", read_only=False).only_reads


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"tools": "replya"}, "Did you mean 'replay'"),
        ({"tools": ["search"]}, "a dict such as"),
        ({"tools": {"search": True}}, "a function to stand in"),
        ({"tools": {"*": print}}, "'live' or 'replay'"),
        ({"tools": {print: "replay"}}, "names that the model calls"),
        ({"volatile": ["("]}, "not a regular expression"),
        ({"volatile": [r"\d*"]}, "even an empty text"),
        ({"volatile": [3]}, "needs a regular expression"),
    ],
)
def test_bad_settings_are_refused(keywords, message):
    with pytest.raises(UsageError, match=message):
        search(ask, **keywords)
    assert not sent


def two_roles(text):
    return lambda question: ask(ask(text() + question, "planner"))


def test_volatile_text_is_shown_with_a_pattern_that_cures_it():
    agent = two_roles(lambda: f'Say "é".\nRequest {uuid.uuid4()}\n')
    (note,) = search(agent).notes
    assert "role 'planner'" in note and len(sent) == 4
    sent.clear()
    assert search(agent, volatile=re.search(r"\[r'(.*)'\]", note)[1]).notes == []
    assert len(sent) == 3 and re.search(r"Request \w{8}-", sent[0]["messages"][0]["content"])


def test_a_time_is_shown_even_where_no_two_trials_have_one_model():
    seconds = iter(range(10, 60))
    (note,) = search(lambda question: ask(f"It is 12:00:{next(seconds)}.")).notes
    assert '"It is 12:00:10." became "It is 12:00:11."' in note


def test_text_of_no_known_shape_is_shown_too():
    words = iter(["heron", "otter"])
    (note,) = search(two_roles(lambda: f"Session {next(words)}. ")).notes
    assert '"Session heron. q" became "Session otter. q"' in note


def test_text_that_differs_because_of_the_models_is_not_volatile():
    result = search(two_roles(str), models={"planner": MODELS, "agent": MODELS}, baseline=True, repeats=2)
    assert result.notes == []


def test_a_pattern_that_matches_a_models_name_does_not_make_two_models_one():
    result = search(ask, volatile=[r"\d{4}-\d\d-\d\d"])
    assert sorted(trial.output for trial in result.trials) == MODELS


def test_patterns_see_text_without_its_escapes_and_leave_other_bytes_alone():
    volatile = Volatile.given(re.compile(r'^é "\d+"$', re.MULTILINE))
    first, second = (json.dumps({"a": f'x\né "{number}"\ny', "b": "\\"}).encode() for number in (1, 2))
    assert volatile.leave_out(first) == volatile.leave_out(second) != first
    assert volatile.leave_out(b'1{"a": "\\u00e9"}') == b'1{"a": "\\u00e9"}'


@pytest.mark.parametrize("pattern", [r"(a|a)+\d", re.compile(r"(A|aa)+\d", re.IGNORECASE)])
def test_a_volatile_pattern_that_backtracks_stops_the_search_even_if_the_agent_swallows_that(pattern):
    def agent(question):
        with contextlib.suppress(Exception):
            return ask("a" * 80 + "!1")

    with pytest.raises(rolecast.RolecastError, match=r"volatile pattern .* over 0\.25 s .* limit"):
        search(agent, volatile=pattern)
    assert not sent
