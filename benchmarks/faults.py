"""The same searches with no faults and with 20% of responses failing (429, 500, reset, cut stream). All simulated.

Usage: python benchmarks/faults.py [--seeds 5]
"""

import argparse
import math
import random

import openai

import rolecast
from rolecast.testing import Fault, Provider

PRICES = {"small": rolecast.Price(1, 2), "medium": rolecast.Price(3, 6), "large": rolecast.Price(10, 20)}
PLANNING = {"small": 0.8, "medium": 0.95, "large": 0.6}
SOLVING = {"small": 0.5, "medium": 0.7, "large": 0.9}


def search(selector, seed, failing):
    rng = random.Random(seed)

    def script(request):
        skill = (PLANNING if request.prompt.startswith("plan") else SOLVING)[request.model]
        right = random.Random(f"{seed} {request.model} {request.prompt}").random() < skill
        answer = "sound answer" if right and "wrong" not in request.prompt else "wrong answer"
        faults = (Fault.rate_limit(0.05), Fault.server_error(), Fault.reset(), Fault.cut_stream(answer))
        return rng.choice(faults) if rng.random() < failing else answer

    with Provider(script, prices=PRICES) as provider:
        client = openai.OpenAI(base_url=provider.base_url, api_key="any")

        def ask(role, prompt):
            with rolecast.role(role):
                messages = [{"role": "user", "content": prompt}]
                chunks = client.chat.completions.create(model="large", messages=messages, stream=True)
                return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

        models = [provider.model(name) for name in PRICES]
        return rolecast.optimize(
            lambda question: ask("solver", f"solve {question}: {ask('planner', f'plan {question}')}"),
            dataset=[(f"q{number}", "sound answer") for number in range(60)],
            models={"planner": models, "solver": models},
            score="exact",
            selector=selector,
            seed=seed,
            baseline=False,
            progress=False,
            budget=math.inf,
            store=None,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)
    print("| selector | same winner | trials without faults | left unavailable | scored as failures |")
    print("|---|---|---|---|---|")
    for selector in ("brute_force", "auto"):
        pairs = [(search(selector, seed, 0), search(selector, seed, 0.2)) for seed in seeds]
        same = sum(calm.best.combo == stormy.best.combo for calm, stormy in pairs)
        statuses = [trial.status for _, stormy in pairs for trial in stormy.trials]
        unavailable = f"{statuses.count('unavailable')} of {len(statuses):,}"
        needed = sum(len(calm.trials) for calm, _ in pairs)
        print(f"| {selector} | {same} of {len(pairs)} | {needed:,} | {unavailable} | {statuses.count('failed')} |")


if __name__ == "__main__":
    main()
