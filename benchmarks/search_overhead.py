"""What a search adds to a bare SDK call, and what an empty trial costs, against an instant simulated provider.

Each round times a bare loop and a search back to back, one call at a time, with the store and cache on.
With --count it counts function calls instead, which a busy machine doesn't change, and compares with a release.
Usage: python benchmarks/search_overhead.py [--rounds 15] [--count [RELEASE]]
"""

import argparse
import asyncio
import itertools
import runpy
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai

import rolecast
from rolecast.testing import ProviderProcess

KINDS = ("sync", "async")
CALLS = 200
EMPTY_TRIALS = 3000


async def instant(request):
    return "yes"


def messages(text):
    return [{"role": "user", "content": text}]


def search(agent, datapoints, provider, **keywords):
    """Returns the latency that it reports."""
    with tempfile.TemporaryDirectory() as store:
        return rolecast.optimize(
            agent,
            dataset=[(f"q{number}", "yes") for number in range(datapoints)],
            models={"agent": [provider.model("model")]},
            score="exact",
            selector="brute_force",
            baseline=False,
            progress=False,
            store=store,
            **keywords,
        ).best.latency


def call_times(provider, kind, clock=time.perf_counter):
    """What a call takes on the clock: bare, and inside a trial."""
    times = []
    client = (openai.OpenAI if kind == "sync" else openai.AsyncOpenAI)(base_url=provider.base_url, api_key="any")

    def calls(_):
        for number in range(CALLS):
            start = clock()
            client.chat.completions.create(model="model", messages=messages(f"q{number}"))
            times.append(clock() - start)

    async def async_calls(_):
        for number in range(CALLS):
            start = clock()
            await client.chat.completions.create(model="model", messages=messages(f"q{number}"))
            times.append(clock() - start)

    async def async_calls_then_close():
        async with client:
            await async_calls(None)

    search(calls if kind == "sync" else async_calls, 1, provider, budget=1000)
    with ThreadPoolExecutor(1) as thread:  # As a trial is, so that the system schedules both alike.
        thread.submit(lambda: calls(None) if kind == "sync" else asyncio.run(async_calls_then_close())).result()
    return statistics.fmean(times[CALLS + 5 :]), statistics.fmean(times[5:CALLS])


def empty_trial_time(provider, kind):
    """From the first trial's start to the last one's, so that a search's fixed start-up is left out."""
    starts = []

    def empty(_):
        starts.append(time.perf_counter())
        rolecast.model_for("agent")
        return "yes"

    async def async_empty(question):
        return empty(question)

    search(empty if kind == "sync" else async_empty, EMPTY_TRIALS, provider)
    return (starts[-1] - starts[0]) / (len(starts) - 1)


def count_added():
    """Print the function calls that a search adds to a model call, sync and async, in Python or C and on any thread."""
    counter = itertools.count()

    def count(frame, event, argument):
        if event in ("call", "c_call"):
            next(counter)

    with ProviderProcess(instant, prices={"model": rolecast.Price(1, 2)}) as provider:
        threading.setprofile(count)
        sys.setprofile(count)
        for kind in KINDS:
            bare, inside = call_times(provider, kind, clock=counter.__next__)
            print(inside - bare)


def compare_counts(release):
    releases = runpy.run_path(Path(__file__).parents[1] / "tests/released/releases.py")

    def counts(tree):
        command = [sys.executable, __file__, "--count-here"]
        return map(float, subprocess.check_output(command, env=releases["environment"](tree)).split())

    with tempfile.TemporaryDirectory() as folder:
        rows = zip(
            KINDS, counts(releases["REPOSITORY"]), counts(releases["unpack"](release, Path(folder))), strict=True
        )
    print(f"| agent | function calls added | by {release} | ratio |\n|---|---|---|---|")
    for kind, added, earlier in rows:
        print(f"| {kind} | {added:.0f} | {earlier:.0f} | {added / earlier:.2f} |")


def compare_times(rounds):
    with ProviderProcess(instant, prices={"model": rolecast.Price(1, 2)}) as provider:
        print("| agent | bare call | added by a search | empty trial, as a share of a bare call |\n|---|---|---|---|")
        for kind in KINDS:
            measured = [(*call_times(provider, kind), empty_trial_time(provider, kind)) for _ in range(rounds)]
            call = statistics.median(bare for bare, _, _ in measured)
            added = statistics.median(inside / bare - 1 for bare, inside, _ in measured)
            empty = statistics.median(trial / bare for bare, _, trial in measured)
            print(f"| {kind} | {call * 1000:.2f} ms | {added:.0%} | {empty:.0%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--count", nargs="?", const="f2af286", metavar="RELEASE")
    parser.add_argument("--count-here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.count_here:
        count_added()
    elif options.count:
        compare_counts(options.count)
    else:
        compare_times(options.rounds)


if __name__ == "__main__":
    main()
