"""A search of a three-role agent on the real SDK, with mistakes planted in its cheap model. It is all simulated."""

import json
from contextlib import contextmanager

import rolecast
from core.serving.helpers import client_of, search
from rolecast import Price
from rolecast.testing import Provider, ToolCall

ROLES = ("planner", "solver", "writer")
_PRICES = {"small": Price(1, 2), "mini": Price(1, 3), "large": Price(20, 40)}
_TOOLS = [{"type": "function", "function": {"name": "square", "parameters": {"type": "object"}}}]


@rolecast.tool(read_only=True)
def square(number):
    return number * number


def planted(mistakes, questions=6, own_words=False, **keywords):
    with agent_with(mistakes, questions, own_words) as (_, run):
        return run(**keywords)


@contextmanager
def agent_with(mistakes, questions, own_words):
    """Gives the provider, and a function that searches. `mistakes` has, by role, the numbers on which `small` errs."""

    async def script(request):
        role, number = request.system, int(request.prompt.split()[-1])
        slip = request.model == "small" and int(request.prompt.split()[0]) in mistakes.get(role, ())
        voice = f"I, {request.model}, say: " * own_words
        if role == "planner":
            return f"{voice}Just square {number + slip}"
        if role == "writer":
            return str(number + slip)
        return (
            f"{voice}It is {request.tool_results[0]}"
            if request.tool_results
            else ToolCall("square", {"number": number + slip})
        )

    def ask(role, text, *history, **options):
        messages = [{"role": "system", "content": role}, {"role": "user", "content": text}, *history]
        return client.chat.completions.create(model="large", messages=messages, **options).choices[0].message

    def agent(number):
        with rolecast.role("planner"):
            task = f"{number} " + ask("planner", f"{number} - plan how to square {number}").content
        with rolecast.role("solver"):
            asking = ask("solver", task, tools=_TOOLS)
            call = asking.tool_calls[0]
            result = {
                "role": "tool",
                "tool_call_id": call.id,
                "content": str(square(**json.loads(call.function.arguments))),
            }
            solved = ask("solver", task, asking.model_dump(exclude_none=True), result, tools=_TOOLS).content
        with rolecast.role("writer"):
            return ask("writer", f"{number} {solved}").content

    with Provider(script, prices=_PRICES) as provider:
        client = client_of(provider)
        dataset = [(number, str(number * number)) for number in range(1, questions + 1)]
        defaults = {"models": {role: ["small"] for role in ROLES}, "prices": provider.prices}
        yield provider, lambda **keywords: search(agent, **{"dataset": dataset} | defaults | keywords)
