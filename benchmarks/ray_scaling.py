"""A CPU-bound agent on one and on two Ray workers, and the driver's CPU time per trial. The provider is simulated.

Usage: python benchmarks/ray_scaling.py
"""

import hashlib
import math
import sys
import tempfile
import time
from pathlib import Path

import httpx

import rolecast
from rolecast.testing import ProviderProcess

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "cluster"))
from loopback import leave_the_network, two_nodes

ROUNDS = 300_000


async def instant(request):
    return "yes"


def agent_for(base_url, calls, rounds):
    clients = []

    def agent(question):
        started, digest = time.time(), question.encode()
        for _ in range(rounds):
            digest = hashlib.sha256(digest).digest()
        if not clients:
            clients.append(httpx.Client(base_url=base_url))
        for call in range(calls):
            body = {"model": "model", "messages": [{"role": "user", "content": f"{question} {call}"}]}
            clients[0].post("/chat/completions", json=body)
        return {"started": started, "ended": time.time()}

    return agent


def measure(provider, workers, trials, calls, rounds):
    """Trials per second, from the first one's start, and the driver's CPU seconds."""
    from rolecast_ray import Ray

    with tempfile.TemporaryDirectory() as store:
        cpu = time.process_time()
        result = rolecast.optimize(
            agent_for(provider.base_url, calls, rounds),
            dataset=[(f"q{number}", "yes") for number in range(trials)],
            models={"agent": [provider.model("model")]},
            score=lambda expected, output: 1,
            selector="brute_force",
            baseline=False,
            progress=False,
            store=store,
            concurrency=4 if rounds else 20,
            budget=math.inf,
            executor=Ray(workers=workers),
        )
        cpu = time.process_time() - cpu
        outputs = [trial.output for trial in result.trials]
    return trials / (max(each["ended"] for each in outputs) - min(each["started"] for each in outputs)), cpu


def main():
    with ProviderProcess(instant, prices={"model": rolecast.Price(1, 2)}) as provider, two_nodes():
        one, two = (measure(provider, workers, 60, 1, ROUNDS)[0] for workers in (1, 2))
        print(f"CPU-bound agent: {one:.1f} trials/s on one worker, {two / one:.2f} times that on two.")
        start_up = measure(provider, 2, 2, 1, 0)[1]
        for calls in (1, 5):
            cpu = measure(provider, 2, 1002, calls, 0)[1] - start_up
            print(f"Driver's CPU per trial of {calls} call(s): {cpu:.2f} ms.")


if __name__ == "__main__":
    leave_the_network()
    main()
