"""Old answers expire, and a continued study notices other requests. Models and prices are simulated."""

import itertools
import math
import os
import random
import sys
import time
import uuid
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest

import rolecast
from core.engine.search.helpers import ask, both, client, search, serve
from rolecast import Store, UsageError
from rolecast_http import Command


@pytest.fixture
def provider():
    with serve() as running:
        yield running


@contextmanager
def days_ago(days):
    real = time.time
    with mock.patch("time.time", lambda: real() - days * 86400):
        yield


@pytest.mark.parametrize(
    ("days", "given", "reused"),
    [(6, {}, True), (8, {}, False), (2, {"cache_days": 1}, False), (400, {"cache_days": math.inf}, True)],
)
def test_cached_calls_and_replayed_results_expire(provider, days, given, reused):
    runs = []
    fetch = rolecast.tool(lambda: runs.append(1), name="fetch")

    def run():
        return search(provider, lambda question: fetch() or ask(provider, question), tools={"fetch": "replay"}, **given)

    with days_ago(days):
        run()
    provider.script = lambda request: "no"
    assert run().best.score == reused
    assert len(provider.ledger) == len(runs) == (4 if reused else 8)


def test_the_newest_answer_serves_when_all_are_kept(provider):
    with days_ago(30):
        search(provider)
    provider.script = lambda request: "no"
    search(provider)
    assert search(provider, cache_days=math.inf).best.score == 0


def test_an_old_study_opens_whole_but_goes_on_only_if_asked_to(provider):
    with days_ago(30.5):
        before = search(provider, study="s")
    with pytest.raises(UsageError, match=r"more than 7 days ago.*prior=\['s'\].*cache_days=31"):
        search(provider, count=5, study="s")
    assert (str(Store().load("s")), len(provider.ledger)) == (str(before), 4)
    assert len(search(provider, count=5, study="s", cache_days=31).trials) == len(provider.ledger) == 5
    assert "first trials are from" in str(search(provider, count=5, study="s", allow_changes=True).notes)


def test_the_references_of_an_old_study_with_no_trials_are_made_again(provider):
    def broken(expected, output):
        raise KeyError

    with days_ago(30), pytest.raises(rolecast.SearchError):
        search(provider, dataset=["q"], score=broken, study="s")
    provider.script = lambda request: "no"
    for _ in range(2):
        assert search(provider, dataset=["q"], study="s").best.score == 1


def two_steps(provider, first=str, between=str):
    """All that its second request holds comes from the environment, which no hash of the source sees."""

    def agent(question):
        with rolecast.role("planner"):
            plan = ask(provider, f"{first()} plan {question}")
        schema = {"type": "object", "properties": {os.getenv("FIELD", "city"): {"type": "string"}}}
        options = {
            "model": os.getenv("MODEL", "base"),
            "temperature": float(os.getenv("HEAT", "0.5")),
            "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
        }
        with rolecast.role("solver"):
            for _ in range(int(os.getenv("ROUNDS", "2"))):
                answer = ask(provider, f"Refund up to {os.getenv('LIMIT', '100')}. {plan} {between()}", **options)
        return answer

    return agent


def continuing(provider, agent, **given):
    keywords = {"models": {"solver": both(provider)}, "baseline": True, "study": "s", "tools": "live", "count": 2}
    return lambda **more: search(provider, agent, **keywords | given | more)


@pytest.mark.parametrize(
    "change", ["LIMIT=500", "FIELD=town", "MODEL=strong", "HEAT=0.7", "ROUNDS=1", "ROUNDS=3", "HEAT=x"]
)
def test_other_requests_are_refused_for_free_and_leave_the_study_as_it_was(provider, monkeypatch, change):
    run = continuing(provider, two_steps(provider))
    before, bought, listed = run(), len(provider.ledger), Store().studies()
    monkeypatch.setenv(*change.split("="))
    with pytest.raises(UsageError, match=r"the requests of role 'solver' changed.*allow_changes"):
        run(count=3, models={"solver": both(provider)[:1]})
    assert (str(Store().load("s")), Store().studies(), len(provider.ledger)) == (str(before), listed, bought)


def test_allow_changes_mixes_them_and_the_new_requests_then_count(provider, monkeypatch):
    run = continuing(provider, two_steps(provider))
    run()
    monkeypatch.setenv("LIMIT", "500")
    assert "after the requests of role 'solver' changed" in str(run(count=3, allow_changes=True).notes)
    assert len(run(count=4).trials) == 12
    monkeypatch.setenv("LIMIT", "900")
    with pytest.raises(UsageError, match="the requests of role"):
        run(count=4)


@pytest.mark.parametrize(
    "texts",
    [
        ["It is 2026-03-01T09:15:02.123+01:00.", "It is 2026-03-02T17:45:59.9+01:00."],
        ["Today is Friday, January 30, 2026 at 9:05 AM.", "Today is Monday, February 2, 2026 at 11:45 PM."],
        ["Fri Jan 30 09:05:00 2026", "Mon Feb  2 23:45:00 2026"],
        ["As of 30/01/2026, or 1769763900.5", "As of 02/02/2026, or 1770075900.25"],
        [f"Session {uuid.UUID(int=7**40)} req_{7**40:x}", f"Session {uuid.UUID(int=9**40)} req_{9**40:x}"],
        ["See http://localhost:8001 or 127.0.0.1:8001", "See http://localhost:51002 or 127.0.0.1:51002"],
        ["Labels: a, b, c", "Labels: c, a, b"],
    ],
)
def test_what_varies_between_processes_is_no_change_and_hides_none(provider, monkeypatch, texts):
    run = continuing(provider, two_steps(provider, first=lambda: os.environ["TEXT"]))
    for text in texts:
        monkeypatch.setenv("TEXT", text)
        bought = len(provider.ledger)
        run()
    assert len(provider.ledger) == bought
    monkeypatch.setenv("LIMIT", "500")
    with pytest.raises(UsageError, match="role 'solver' changed"):
        run()


def test_text_that_differs_in_every_run_is_no_change(provider):
    numbers = itertools.count()
    run = continuing(provider, two_steps(provider, first=lambda: f"Run {next(numbers)}."))
    assert list(run().trials) == list(run().trials)


def test_a_live_tools_result_is_no_change_but_the_tools_offered_after_it_are(provider, monkeypatch):
    stock, today = random.Random(0), []
    count = rolecast.tool(lambda: today[0] if today else stock.randrange(10**6), name="count", read_only=True)
    run = continuing(provider, two_steps(provider, between=count))
    run()
    today.append(7)
    bought = len(provider.ledger)
    run()
    assert len(provider.ledger) == bought
    monkeypatch.setenv("FIELD", "town")
    with pytest.raises(UsageError, match="role 'solver' changed"):
        run()


@pytest.mark.parametrize("tool", ["calls a model", "unmarked"])
def test_results_that_no_record_shows_are_no_change(provider, monkeypatch, tool):
    summarise = rolecast.tool(lambda: ask(provider, os.environ["PAGE"]), name="summarise", read_only=True)

    def agent(question):
        if tool == "calls a model":
            return summarise()
        messages = [
            {"role": "user", "content": question},
            {
                "role": "assistant",
                "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}],
            },
            {"role": "tool", "tool_call_id": "1", "content": os.environ["PAGE"]},
        ]
        client(provider.base_url).chat.completions.create(model="base", messages=messages)
        return ask(provider, os.environ["PAGE"])

    for page in ("sunny", "rainy"):
        monkeypatch.setenv("PAGE", page)
        assert search(provider, agent, study="s").best.score == 1
    assert "rainy" not in str([entry.request.text for entry in provider.ledger])


def test_a_simulated_users_calls_are_answered_too(provider, monkeypatch):
    def agent(question):
        with rolecast.harness():
            said = ask(provider, f"Play a customer. {question}")
        return ask(provider, f"{os.getenv('TEXT')} {said}")

    for _ in range(2):
        search(provider, agent, study="s")
    monkeypatch.setenv("TEXT", "other")
    with pytest.raises(UsageError, match="role 'agent' changed"):
        search(provider, agent, study="s")
    assert len(provider.ledger) == 8


@pytest.mark.parametrize("effect", ["fee", "write"])
def test_looking_pays_no_fee_and_makes_no_write(provider, monkeypatch, effect):
    made = []
    send = rolecast.tool(lambda: made.append(1), name="send")
    between = send if effect == "write" else lambda: made.append(rolecast.charge(0.01))
    run = continuing(provider, two_steps(provider, first=lambda: os.getenv("TEXT"), between=between))
    spent, count = run().spent, len(made)
    assert (run().spent, len(made)) == (pytest.approx(spent), count)
    monkeypatch.setenv("TEXT", "other")
    with pytest.raises(UsageError, match="role 'planner' changed"):
        run()


@pytest.mark.parametrize("how", ["no cache", "pruned"])
def test_with_no_stored_answers_the_first_request_is_compared(provider, monkeypatch, how):
    run = continuing(provider, two_steps(provider, first=lambda: os.getenv("TEXT")), cache=how == "pruned")
    run()
    Store().prune_cache()
    bought = len(provider.ledger)
    run()
    monkeypatch.setenv("TEXT", "other")
    with pytest.raises(UsageError, match="role 'planner' changed"):
        run()
    assert len(provider.ledger) == bought


def test_another_port_is_no_change(provider, monkeypatch):
    continuing(provider, two_steps(provider))()
    with serve() as other:
        run = continuing(other, two_steps(other))
        run()
        monkeypatch.setenv("LIMIT", "500")
        with pytest.raises(UsageError, match="role 'solver' changed"):
            run()
    assert not other.ledger


def test_a_sample_gets_the_answers_that_it_had_though_newer_ones_are_cached(provider):
    run = continuing(provider, two_steps(provider))
    with days_ago(10):
        run()
    provider.script = lambda request: "no"
    run(study="newer")
    assert run(cache_days=30).best.score == 1


def test_a_role_that_only_one_datapoint_reaches_is_sampled(provider, monkeypatch):
    def agent(question):
        if len(ask(provider, question)) > 3:
            with rolecast.role("rare"):
                ask(provider, os.getenv("TEXT", "Be kind."))
        return "yes"

    numbers = itertools.count()
    provider.script = lambda request: "the ninth" if next(numbers) == 8 else "yes"
    search(provider, agent, 10, study="s", concurrency=1)
    monkeypatch.setenv("TEXT", "Be stern.")
    with pytest.raises(UsageError, match="role 'rare' changed"):
        search(provider, agent, 10, study="s")


PROGRAM = """
import datetime, json, os, urllib.request
prompt = f"{datetime.datetime.now()} {open(os.environ['PROMPT']).read()}"
body = json.dumps({"model": "base", "messages": [{"role": "user", "content": prompt}]}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
headers = {"content-type": "application/json", "authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
reply = urllib.request.urlopen(urllib.request.Request(url, body, headers))
print(json.load(reply)["choices"][0]["message"]["content"])
"""


def test_a_commands_prompt_file(provider, monkeypatch):
    for name, value in (provider.env() | {"PROMPT": str(Path("prompt.txt").absolute())}).items():
        monkeypatch.setenv(name, value)
    Path("program.py").write_text(PROGRAM)
    Path("prompt.txt").write_text("Be kind.")
    command = Command(f"{sys.executable} -S program.py {{input}}", roles={"agent": "*"})
    for study in ("s", "s", "new"):
        assert search(provider, command, 1, study=study).best.score == 1
    assert len(provider.ledger) == 1
    Path("prompt.txt").write_text("Be stern.")
    with pytest.raises(UsageError, match="role 'agent' changed"):
        search(provider, command, 1, study="s")
