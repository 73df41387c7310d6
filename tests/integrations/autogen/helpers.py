import asyncio
import re

from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient

from rolecast import Price
from rolecast.testing import ToolCall
from rolecast_autogen import optimize_team

PRICES = {"base": Price(20, 40), "small": Price(1, 2), "large": Price(5, 10), "gpt-4o": Price(3, 9)}
INFO = {"vision": False, "function_calling": True, "json_output": True, "structured_output": True, "family": "unknown"}


def client(provider, model="base", **options):
    options.setdefault("model_info", INFO)
    return OpenAIChatCompletionClient(model=model, base_url=provider.base_url, api_key="own-key", **options)


def agent(name, llm, **options):
    return AssistantAgent(name, llm, system_message=f"You are {name}.", **options)


def speaker(request):
    """Who made a request, told from its text alone."""
    if found := re.match(r"You are (\w+)\.", request.text):
        return found[1]
    return "selector" if "role play game" in request.text else "orchestrator"


async def script(request):
    who = speaker(request)
    if who == "selector":
        return "solver" if "planner:" in request.text.partition("Only return the role.")[2] else "planner"
    if who == "orchestrator" and "is_request_satisfied" in request.prompt:
        answers = {
            "is_request_satisfied": "solver=" in request.text,
            "is_in_loop": False,
            "is_progress_being_made": True,
            "instruction_or_question": "Go on.",
            "next_speaker": "solver" if "planner=" in request.text else "planner",
        }
        return {name: {"reason": "", "answer": answer} for name, answer in answers.items()}
    if request.tools and not request.tool_results:
        name, schema = next(iter(request.tools.items()))
        return ToolCall(name, dict.fromkeys(schema.get("properties", ()), request.prompt))
    return f"{who}={request.model}"


def search(provider, build, models, count=2, **keywords):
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
    return optimize_team(build, models=models, **defaults | keywords)


def last_text(runner, task="task"):
    return asyncio.run(runner.run(task=task)).messages[-1].to_text()


def calls(provider):
    return [(speaker(entry.request), entry.model) for entry in provider.ledger]
