"""Real studies of an agent whose outcomes and costs are simulated."""

import random

import rolecast
from rolecast import Goal, Model, Price

COSTS = {"weak": 0.001, "middle": 0.004, "strong": 0.01}
THRIFTY = Goal(cost_weight=20)
FILLER = ["please", "kindly", "now", "today", "for", "me", "the", "this", "one", "quickly", "again", "here"]
KINDS = ("greet", "prove")


def tasks(count=120, kinds=KINDS, seed=0):
    draw = random.Random(seed)
    return [f"{kinds[n % len(kinds)]} {' '.join(draw.choices(FILLER, k=6))}" for n in range(count)]


def skilled(model, input):
    return model == "strong" or "greet" in str(input) or (model == "middle" and "count" in str(input))


def agent_of(outcome, cost=lambda model, input: COSTS[model]):
    @rolecast.role("solver")
    def agent(input):
        model = rolecast.model_for("solver").name
        rolecast.charge(cost(model, input))
        return float(outcome(model, input))

    return agent


def study(inputs, outcome=skilled, models=("weak", "strong"), agent=None, **keywords):
    return rolecast.optimize(
        agent or agent_of(outcome),
        dataset=[(input, "simulated") for input in inputs],
        models={"solver": [Model(name, price=Price(1, 1, nominal=True)) for name in models]},
        score=lambda expected, output: output,
        **{"budget": 100, "selector": "brute_force", "baseline": False, "store": None, "progress": False, **keywords},
    )


def picks(router, *inputs):
    return [router.choose(input)["solver"] for input in inputs]
