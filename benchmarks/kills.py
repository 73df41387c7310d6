"""Kills a search (SIGKILL) at random moments and continues it, against a simulated provider's ledger.

A call is bought twice only if the kill came before its answer was stored. To tell that from the agent's side, the
agent logs each answer as it gets it: a logged call must never be requested again.
Usage: python benchmarks/kills.py [--kills 100]
"""

import argparse
import math
import multiprocessing
import os
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import httpx

import rolecast
from rolecast.testing import Provider

CONCURRENCY = 8
PRICES = {"weak": rolecast.Price(1, 2, nominal=True), "strong": rolecast.Price(10, 20, nominal=True)}


def search(base_url, folder, datapoints, started):
    client = httpx.Client(base_url=base_url)
    log = os.open(folder / "seen", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def ask(role, prompt):
        with rolecast.role(role):
            body = {"model": "weak", "messages": [{"role": "user", "content": prompt}]}
            answer = client.post("/chat/completions", json=body).json()["choices"][0]["message"]["content"]
        os.write(log, f"{answer}\n".encode())
        return answer

    started.set()
    rolecast.optimize(
        lambda question: ask("solver", ask("planner", question)),
        dataset=[(f"q{number}", "strong") for number in range(datapoints)],
        models={"planner": list(PRICES), "solver": list(PRICES)},
        prices=PRICES,
        score="contains",
        selector="brute_force",
        baseline=False,
        concurrency=CONCURRENCY,
        progress=False,
        study="killed",
        budget=math.inf,
        store=folder,
    )


def call_of(request):
    return f"{request.model} {request.prompt}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    kills, rng = parser.parse_args().kills, random.Random(0)
    datapoints = 15 * kills
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(
        ["rolecast._engine.search.search", "rolecast_http", "genai_prices.data", "rich.console"]
    )
    with Provider(call_of, prices=PRICES, latency=0.03) as provider, tempfile.TemporaryDirectory() as name:
        folder, seen, repaid, midway = Path(name), set(), 0, 0
        for life in range(kills + 1):
            started, before = processes.Event(), len(provider.ledger)
            process = processes.Process(target=search, args=(provider.base_url, folder, datapoints, started))
            process.start()
            started.wait()
            if life < kills:
                while life % 5 and len(provider.ledger) == before and process.is_alive():
                    time.sleep(0.002)  # Four kills in five come among the calls, and the rest during start-up too.
                time.sleep(rng.uniform(0, 0.3))
                midway += process.is_alive()
                process.kill()
            process.join()
            time.sleep(0.05)
            repaid += sum(call_of(entry) in seen for entry in provider.ledger[before:])
            seen = set((folder / "seen").read_text().splitlines())
            if (folder / "store.sqlite").exists():
                rolecast.Store(folder).studies()
        result = rolecast.Store(folder).load()
        bought = Counter(map(call_of, provider.ledger))
        print(
            f"{midway} kills of a running search; the store opened after each. It ended {result.stop_reason!r} ", end=""
        )
        print(f"with {len(result.trials):,} of {4 * datapoints:,} trials.")
        print(f"Calls bought again after the agent had seen their answer: {repaid} of {len(bought):,}.")
        again = bought.total() - len(bought)
        print(f"Calls bought again in all: {again / kills:.1f} a kill, of {CONCURRENCY} in flight.")


if __name__ == "__main__":
    main()
