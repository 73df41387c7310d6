"""What only a process of its own can show: signals, exit, a full disk and a shared store."""

import json
import signal
import subprocess
import sys
import textwrap
import time
from collections import Counter

import pytest

from core.engine.search.helpers import billed_as, serve
from rolecast import Store

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")

PROGRAM = """
import asyncio, json, sys, time, httpx, rolecast
from concurrent.futures import ThreadPoolExecutor
client = httpx.Client(base_url=sys.argv[1], timeout=600)
def agent(question):
    body = dict(model="base", messages=[dict(role="user", content=question)])
    return client.post("/chat/completions", json=body).json()["choices"][0]["message"]["content"]
options = dict(
    dataset=[(f"q{number}", "yes") for number in range(60)], models={"agent": ["weak"]}, score="exact", study="s",
    selector="brute_force", baseline=False, prices={"weak": rolecast.Price(1, 2)}, concurrency=4,
)
%s
result = rolecast.optimize(agent, **options)
print(json.dumps([result.stop_reason, len(result.trials), result.spent]))
"""


def start(provider, extra="", then=""):
    program = PROGRAM % textwrap.dedent(extra) + then
    return subprocess.Popen([sys.executable, "-c", program, provider.base_url], stdout=subprocess.PIPE, text=True)


def outcome(process):
    try:
        return json.loads(process.communicate(timeout=90)[0])
    finally:
        process.kill()


def wait_for_calls(provider, count, process):
    while len(provider.ledger) < count:
        assert process.poll() is None
        time.sleep(0.005)


def test_ctrl_c_returns_the_partial_result_and_keeps_calls_in_flight():
    with serve(latency=0.3) as provider:
        process = start(provider)
        wait_for_calls(provider, 10, process)
        process.send_signal(signal.SIGINT)
        reason, trials, spent = outcome(process)
    assert reason == "interrupted" and 4 <= trials < 60
    assert spent == pytest.approx(provider.billed)


@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_calls_in_flight_when_a_search_is_stopped_stay_against_its_cap(stop):
    bounded = """
        options["budget"] = 0.05
        def agent(question):
            body = dict(model="base", max_tokens=4000, messages=[dict(role="user", content=question)])
            return client.post("/chat/completions", json=body).json()["choices"][0]["message"]["content"]
    """

    def script(request):
        return billed_as("yes", 10, 4000, delay=600 if 1 < len(provider.ledger) <= 5 else 0)

    with serve(script) as provider:
        process = start(provider, bounded)
        wait_for_calls(provider, 5, process)
        process.send_signal(getattr(signal, stop))
        process.communicate()
        assert outcome(start(provider, bounded))[:2] == ["budget", 2]
    result = Store().load("s")
    assert result.spent < 0.017 and 0.048 < provider.billed <= result.spent + result.unconfirmed <= 0.05


def test_after_a_kill_only_calls_in_flight_are_paid_again():
    with serve(latency=0.05) as provider:
        process = start(provider)
        wait_for_calls(provider, 20, process)
        process.kill()
        process.communicate()
        assert Store().load("s").stop_reason == "interrupted"
        assert outcome(start(provider))[:2] == ["finished", 60]
    assert len(provider.ledger) <= 60 + 4


@pytest.mark.parametrize("seconds_before_the_job", [0, 0.6])
def test_a_hanging_agent_and_its_pool_do_not_block_exit(seconds_before_the_job):
    hanging = f"""
        def agent(question):
            time.sleep({seconds_before_the_job})
            with ThreadPoolExecutor(1) as pool:
                pool.submit(time.sleep, 1000).result()
        options.update(limits=rolecast.Limits(seconds=0.3), concurrency=60)
    """
    with serve() as provider:
        assert outcome(start(provider, hanging, then="time.sleep(1)")) == ["finished", 60, 0]


@pytest.mark.parametrize("then", ["", "pool.submit(int).result()"], ids=["busy", "idle"])
def test_a_shared_pool_whose_job_outlasted_its_trial_still_ends_at_exit(then):
    slow = """
        pool = ThreadPoolExecutor(1)
        pool.submit(int).result()  # A worker that the main thread starts is no daemon.
        def agent(question):
            pool.submit(time.sleep, 1.5).result()
        options.update(limits=rolecast.Limits(seconds=0.3, trials=1))
    """
    with serve() as provider:
        assert outcome(start(provider, slow, then)) == ["trials", 1, 0]


def test_a_full_disk_stops_the_search_cleanly_and_it_continues_later():
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))"
    with serve() as provider:
        reason, trials, spent = outcome(start(provider, limit))
        assert reason == "disk_full" and 0 < trials < 60
        assert spent == pytest.approx(provider.billed)
        assert len(provider.ledger) <= trials + 8
        assert outcome(start(provider))[:2] == ["finished", 60]


def test_two_processes_share_a_store():
    with serve(latency=0.02) as provider:
        processes = [start(provider, f"options.update(study='{name}')") for name in "ab"]
        outcomes = [outcome(process) for process in processes]
    assert [each[:2] for each in outcomes] == [["finished", 60]] * 2
    assert sum(info.spent for info in Store().studies()) == pytest.approx(provider.billed)
    assert max(Counter(entry.prompt for entry in provider.ledger).values()) <= 2
