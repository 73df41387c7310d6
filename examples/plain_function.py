"""Choose models for a plain function that calls the OpenAI SDK.

    pip install . openai
    python examples/plain_function.py

The models and their prices are simulated, on loopback, so it needs no key. For real ones, drop the provider, build
the client with `OpenAI()` and pass names such as "openai:gpt-5.4-mini" and "anthropic:claude-haiku-4-5".
"""

import re

from openai import OpenAI

import rolecast
from rolecast import Price
from rolecast.testing import Provider, Request

PRICES = {"small": Price(0.1, 0.4), "large": Price(2, 8)}
DATASET = [(f"Ann packs {a} boxes of {b} pears. How many pears?", str(a * b)) for a in (3, 8, 14, 27) for b in (6, 19)]


def simulate(request: Request) -> str:
    """Both models can write the sum down, but the small one slips when the product is large."""
    a, b = map(int, re.findall(r"\d+", request.prompt))
    if "expression" in request.system:
        return f"{a} * {b}"
    return str(a * b + (request.model == "small" and a * b > 100))


def main() -> None:
    with Provider(simulate, prices=PRICES) as provider:
        client = OpenAI(base_url=provider.base_url, api_key="unused")

        def ask(instruction: str, text: str) -> str | None:
            messages = [{"role": "system", "content": instruction}, {"role": "user", "content": text}]
            return client.chat.completions.create(model="large", messages=messages).choices[0].message.content

        def agent(question: str) -> str | None:
            with rolecast.role("planner"):
                expression = ask("Write this as one arithmetic expression.", question)
            with rolecast.role("solver"):
                return ask("Work this out. Reply with the number alone.", expression)

        result = rolecast.optimize(
            agent,
            dataset=DATASET,
            models=[provider.model(name) for name in PRICES],
            score=lambda expected, output: expected == output,
            selector="brute_force",
            store=None,
        )
        print(result)

        # So few examples can't prove the winner, and only a proven or a named combo is served.
        with rolecast.use(result, combo=result.best):
            print(agent("Bo packs 12 boxes of 12 pears. How many pears?"))
        print("That call was served by:", ", ".join(entry.model for entry in provider.ledger[-2:]))


if __name__ == "__main__":
    main()
