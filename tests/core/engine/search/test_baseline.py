"""Searching outward from the agent as written. Answers and prices are simulated."""

import json
import random
import re

import httpx
import pytest

import rolecast
from rolecast import Goal, Model, Price, SearchError, UsageError
from rolecast.plugin import Baseline
from rolecast_selectors import Auto

PRICES = {"small": Price(1, 2), "medium": Price(4, 8), "large": Price(20, 40), "own": Price(30, 60)}
MODELS = ["small", "medium", "large"]


def chain(today, needs):
    """An agent whose roles each call their model of `today`. It errs, now and then, where one is below its need."""

    def answer(request):
        body = json.loads(request.content)
        message = {"role": "assistant", "content": f"{body['messages'][0]['content']} {body['model']}"}
        usage = {"prompt_tokens": 1000, "completion_tokens": 10}
        return httpx.Response(200, json={"choices": [{"message": message}], "usage": usage})

    client = httpx.Client(transport=httpx.MockTransport(answer), base_url="http://127.0.0.1/v1")

    def agent(text):
        for role, model in today.items():
            with rolecast.role(role):
                body = {"model": model, "max_tokens": 10, "messages": [{"role": "user", "content": text}]}
                text = client.post("/chat/completions", json=body).json()["choices"][0]["message"]["content"]
        used = dict(zip(today, text.split()[1:], strict=True))
        weak = any(PRICES[used[role]].input < PRICES[need].input for role, need in needs.items())
        return "wrong" if weak and random.Random(text).random() < 0.7 else "right"

    return agent


def search(agent, count=40, **keywords):
    dataset = [(f"q{number}", "right") for number in range(count)]
    keywords = {"models": MODELS, "store": None, "progress": False} | keywords
    return rolecast.optimize(agent, dataset=dataset, score="exact", prices=PRICES, **keywords)


def test_seven_roles_end_far_cheaper_on_a_hundred_runs_and_keep_the_models_that_they_need():
    today = {f"role{number}": "large" for number in range(7)}
    agent, run = chain(today, {"role1": "large", "role5": "medium"}), 7 * 0.0204
    result = search(agent, goal=Goal(max_loss=0.03), budget=100 * run, concurrency=1)
    assert result.best.combo["role1"] == "large" and result.best.combo["role5"] != "small"
    assert result.best.cost < 0.4 * run
    assert result.best.datapoints >= 30 and result.spent <= 100 * run


@pytest.mark.parametrize("selector", ["auto", "brute_force", "arm_elimination"])
def test_max_loss_is_measured_from_the_baseline_and_not_from_the_top(selector):
    agent = chain({"solver": "medium"}, {"solver": "large"})
    assert search(agent, goal=Goal(tolerance=0.3), selector=selector).best.combo == {"solver": "large"}
    assert search(agent, goal=Goal(max_loss=0.3), selector=selector).best.combo == {"solver": "small"}


def test_the_selector_is_told_each_roles_model_and_what_every_candidate_would_cost():
    class Listening(Auto):
        def start(self, problem):
            self.baseline = problem.baseline
            super().start(problem)

    selector, hot = Listening(), Model("large", params={"temperature": 1})
    models = {"first": [hot, "small", "large"], "second": ["small", "large"]}
    search(chain({"first": "large", "second": "own"}, {}), 4, models=models, selector=selector)
    small, large, own = (pytest.approx(dollars) for dollars in (0.00102, 0.0204, 0.0306))
    assert selector.baseline == Baseline((2, None), (large, own), ((large, small, large), (small, large)))


@pytest.mark.parametrize(("base_url", "changes"), [("http://127.0.0.1/v1", 1), ("http://127.0.0.1/other/v1", 2)])
def test_todays_model_at_todays_endpoint_is_not_listed_as_a_change(base_url, changes):
    models = {"first": [Model("large", base_url=base_url)], "second": ["small"]}
    result = search(chain({"first": "large", "second": "large"}, {}), 12, models=models, goal=Goal(max_loss=0.1))
    assert len(re.findall(r"(?m)^(first|second) +large ", str(result))) == changes


def test_max_loss_needs_a_baseline_and_stands_alone():
    with pytest.raises(UsageError, match="takes no tolerance"):
        Goal(max_loss=0.02, tolerance=0.02)
    agent = chain({"solver": "large"}, {})
    with pytest.raises(UsageError, match="Leave baseline on"):
        search(agent, goal=Goal(max_loss=0.02), baseline=False)
    with pytest.raises(SearchError, match=r"no score: A call to large needs"):
        search(agent, goal=Goal(max_loss=0.02), models={"solver": MODELS}, budget=0.001)
