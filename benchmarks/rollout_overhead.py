"""What a rollout adds to `deployment.run` with a feedback log, on a fresh log and on a long one.

python benchmarks/rollout_overhead.py [RUNS IN THE LONG LOG]

The ways take turns in short bursts, so a busy machine slows them alike. Each figure is a median time over that of the
same run without a rollout. The provider is simulated, and answers at once.
"""

from __future__ import annotations

import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from openai import OpenAI

import rolecast
from rolecast.testing import ProviderProcess

ROUNDS, BURST = 30, 30
PRICES = {"written": rolecast.Price(1, 2), "chosen": rolecast.Price(1, 2)}
QUESTION = "Sum up this ticket in a line. " * 30


async def answer(request: object) -> str:
    return "The printer is out of paper."


def way(log: Path, *, rollout: float | None, keyed: bool, length: int = 0) -> Callable[[Callable], object]:
    combo = {"roles": {"solver": "chosen"}, "study": {"goal": {"max_loss": 0.03}}}
    file = {"version": 3, **combo, "proposal": {"version": 3, **combo}}  # Both sides swap, so they do the same work.
    deployment = rolecast.use(file, prices=PRICES, rollout=rollout, feedback=rolecast.Feedback(log))
    keys = itertools.count() if keyed else itertools.repeat(None)
    for _ in range(length):
        deployment.run(str, "", key=next(keys))
    return lambda agent: deployment.run(agent, QUESTION, key=next(keys))


def main(length: int) -> None:
    with ProviderProcess(answer, prices=PRICES) as provider, tempfile.TemporaryDirectory() as name:
        client, folder = OpenAI(base_url=provider.base_url, api_key="any"), Path(name)

        @rolecast.role("solver")
        def ask(question: str) -> object:
            return client.chat.completions.create(model="written", messages=[{"role": "user", "content": question}])

        ways = {
            "no rollout, in ms": way(folder / "a", rollout=None, keyed=False),
            "a rollout": way(folder / "b", rollout=0.05, keyed=False),
            "with keys": way(folder / "c", rollout=0.05, keyed=True),
            f"with keys, after {length:,} runs": way(folder / "d", rollout=0.05, keyed=True, length=length),
        }
        agents = {"one call": ask, "no call": rolecast.role("solver")(lambda _: rolecast.model_for("solver"))}
        times = {(name, kind): [] for name in ways for kind in agents}
        for _, (name, kind) in itertools.product(range(ROUNDS), times):
            for _ in range(BURST):
                started = time.perf_counter()
                ways[name](agents[kind])
                times[name, kind].append(time.perf_counter() - started)
    print(f"{'':32}", *(f"{kind:>9}" for kind in agents))
    first = next(iter(ways))
    for name in ways:
        units = {kind: 1e-3 if name == first else statistics.median(times[first, kind]) for kind in agents}
        print(f"{name:32}", *(f"{statistics.median(times[name, kind]) / units[kind]:9.2f}" for kind in agents))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 120_000)
