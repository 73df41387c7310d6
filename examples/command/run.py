"""Choose models for a Node.js agent.

    pip install '.[gateway]'
    (cd examples/command && npm install)
    python examples/command/run.py

The models and their prices are simulated, on loopback, so it needs no key. For real ones, drop the provider, and use
names such as "gpt-5.4-mini" in agent.mjs and in `roles`, and "openai:gpt-5.4-mini" in `models`.
"""

import os
import re
from pathlib import Path

import rolecast
from rolecast import Price
from rolecast.scorers import exact
from rolecast.testing import Provider, Request
from rolecast_http import Command

PRICES = {"small": Price(0.1, 0.4), "large": Price(2, 8)}
DATASET = [(f"Ann packs {a} boxes of {b} pears. How many pears?", str(a * b)) for a, b in ((3, 6), (14, 19), (27, 6))]


def simulate(request: Request) -> str:
    """Both models can write the sum down, but the small one slips when the product is large."""
    a, b = map(int, re.findall(r"\d+", request.prompt))
    if "expression" in request.system:
        return f"{a} * {b}"
    return str(a * b + (request.model == "small" and a * b > 100))


def search(provider: Provider) -> rolecast.Result:
    return rolecast.optimize(
        Command("node agent.mjs {input}", roles={"planner": "large", "solver": "small"}, cwd=Path(__file__).parent),
        dataset=DATASET,
        models=["openai:small", "openai:large"],
        prices=provider.prices,
        score=exact(),
        selector="brute_force",
        concurrency=4,
        store=None,
    )


if __name__ == "__main__":
    with Provider(simulate, prices=PRICES) as provider:
        os.environ.update(provider.env())
        print(search(provider))
