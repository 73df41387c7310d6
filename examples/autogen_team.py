"""An AutoGen team with a speaker selector, searched and deployed in seconds, with no key.

The models are a script on loopback, so the scores and prices are simulated.

    pip install '.[autogen]'
    python examples/autogen_team.py
"""

import asyncio
import re

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import SourceMatchTermination
from autogen_agentchat.teams import SelectorGroupChat
from autogen_ext.models.openai import OpenAIChatCompletionClient

import rolecast
from rolecast import Goal, Price
from rolecast.testing import Provider, ToolCall
from rolecast_autogen import optimize_team, role

ABILITIES = {"vision": False, "function_calling": True, "json_output": True, "structured_output": True}


def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


@role("solver")
def make_calculator(client):
    return AssistantAgent("calculator", client, system_message="Carry out the plan.", tools=[multiply])


def build_team(client):
    planner = AssistantAgent("planner", client, system_message="Say how to solve the problem.")
    return SelectorGroupChat(
        [planner, make_calculator(client)], client, termination_condition=SourceMatchTermination(["calculator"])
    )


def script(request):
    """Any model can pick a speaker or plan, but the small one guesses where it should use its tool."""
    if "select the next role" in request.text:
        return "planner"
    if not request.tools:
        return "Multiply the two numbers."
    a, b = map(int, re.findall(r"\d+", request.text))
    return str(round(a * b, -2)) if request.model == "small" else ToolCall("multiply", {"a": a, "b": b})


def main():
    prices = {"small": Price(0.1, 0.4), "medium": Price(1, 5), "large": Price(5, 25)}
    with Provider(script, prices=prices) as provider:
        client = OpenAIChatCompletionClient(
            model="large", base_url=provider.base_url, api_key="any", model_info={**ABILITIES, "family": "unknown"}
        )
        result = optimize_team(
            lambda: build_team(client),
            dataset=[(f"How many bolts are in {n} boxes of 37?", str(n * 37)) for n in range(11, 19)],
            models=[provider.model("small"), provider.model("medium", provider="anthropic")],
            score=lambda expected, output: output.messages[-1].to_text() == expected,
            goal=Goal(tolerance=0.02),
            tools={"multiply": "live"},
            prices=provider.prices,
            selector="brute_force",
            store=None,
        )
        print(result)

        # So few examples can't prove the winner, and only a proven or a named combo is served.
        with rolecast.use(result, combo=result.best):
            answer = asyncio.run(build_team(client).run(task="How many bolts are in 23 boxes of 37?"))
        print("Deployed:", result.best.combo, answer.messages[-1].to_text())


if __name__ == "__main__":
    main()
