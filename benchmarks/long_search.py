"""Time per trial and memory from 10,000 to 100,000 trials, each with one cached call and 10 kB of output.

The call's answer is simulated in process, so that the provider's speed hides nothing.
Usage: python benchmarks/long_search.py [--trials 100000]
"""

import argparse
import itertools
import math
import resource
import tempfile
import time
from pathlib import Path

import httpx

import rolecast

MODELS = 20
OUTPUT_BYTES = 10_000
REPLY = {"choices": [{"message": {"content": "yes"}}], "usage": {"prompt_tokens": 9, "completion_tokens": 1}}


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100_000)
    trials = parser.parse_args().trials
    tenth, counter, marks = trials // 10, itertools.count(1), [None]
    client = httpx.AsyncClient(transport=httpx.MockTransport(lambda request: httpx.Response(200, json=REPLY)))

    async def agent(question):
        marks[0] = marks[0] or (time.perf_counter(), peak_megabytes())
        body = {"model": "m", "messages": [{"role": "user", "content": question}]}
        await client.post("http://127.0.0.1/v1/chat/completions", json=body)
        if (number := next(counter)) % tenth == 0:
            marks.append((time.perf_counter(), peak_megabytes()))
        return f"yes {number}".ljust(OUTPUT_BYTES, ".")

    with tempfile.TemporaryDirectory() as store:
        result = rolecast.optimize(
            agent,
            dataset=[(f"q{number}", "yes") for number in range(trials // MODELS)],
            models={
                "agent": [rolecast.Model(f"m{n}", price=rolecast.Price(1, n, nominal=True)) for n in range(MODELS)]
            },
            score=lambda expected, output: output.startswith(expected),
            selector="brute_force",
            baseline=False,
            progress=False,
            budget=math.inf,
            store=store,
        )
        str(result)
        on_disk = sum(file.stat().st_size for file in Path(store).iterdir()) / 2**20
    first, last = marks[1][0] - marks[0][0], marks[-1][0] - marks[-2][0]
    print(
        f"Time per trial: {first / tenth * 1e6:.0f} µs in the first tenth, {last / first:.2f} times that in the last."
    )
    print(f"Peak memory: {marks[1][1]:.0f} MB after the first tenth, {marks[-1][1]:.0f} MB after the last, ", end="")
    print(f"{peak_megabytes():.0f} MB with the result. On disk: {on_disk:.0f} MB for {len(result.trials):,} trials.")


if __name__ == "__main__":
    main()
