import re

import openai
from agents import Agent, OpenAIChatCompletionsModel

from rolecast import Price
from rolecast.testing import ToolCall
from rolecast_openai_agents import optimize_agent

PRICES = {
    "base": Price(20, 40),
    "small": Price(1, 2),
    "large": Price(5, 10),
    "gpt-5": Price(2, 8),
    "gpt-5.1": Price(3, 9),
}


def agent(name, model="base", **options):
    return Agent(name=name, instructions=f"You are {name}.", model=model, **options)


def chat_model(provider, name="base"):
    return OpenAIChatCompletionsModel(name, openai.AsyncOpenAI(base_url=provider.base_url, api_key="own-key"))


def speaker(request):
    return re.search(r"You are (\w+)\.", request.system)[1]


async def script(request):
    signed = f"{speaker(request)}={request.model}"
    if request.tools and not request.tool_results:
        name, schema = next(iter(request.tools.items()))
        return ToolCall(name, dict.fromkeys(schema.get("properties", ()), request.prompt))
    return {"text": signed} if request.schema else signed


def search(provider, root, models, count=1, **keywords):
    defaults = {
        "dataset": [(f"task-{number}", "any") for number in range(count)],
        "score": lambda expected, output: 1,
        "selector": "brute_force",
        "prices": provider.prices,
        "baseline": False,
        "cache": False,
        "store": None,
        "progress": False,
        "tools": "live",
    }
    return optimize_agent(root, models=models, **defaults | keywords)


def answers(result):
    return sorted(str(trial.error or trial.output["final_output"]) for trial in result.trials)


def calls(provider):
    return [(speaker(entry.request), entry.model) for entry in provider.ledger]
