"""An agent of one call that offers tools, and models that answer as told. Models and prices are simulated."""

import rolecast
from core.serving.helpers import client_of, search
from rolecast import Escalate, Price
from rolecast.testing import Provider

PRICES = {"written": Price(2, 4), "small": Price(1, 2), "mini": Price(1, 3), "large": Price(20, 40)}
_ORDER = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": _ORDER}} for name in ("find", "refund")]


def answering(**replies):
    """A model that isn't named says its own name."""

    async def script(request):
        return replies.get(request.model, request.model)

    return Provider(script, prices=PRICES)


def two_drafts(**options):
    return Escalate(["small", "mini"], to="large", **options)


def agent_of(provider, history=(), **options):
    """It returns the model that answered."""
    client = client_of(provider)

    @rolecast.role("solver")
    def agent(text):
        messages = [{"role": "user", "content": text}, *history]
        return client.chat.completions.create(model="written", messages=messages, **options).model

    return agent


def measured(provider, candidate, agent=None, **keywords):
    defaults = {"dataset": [("question", "large")], "baseline": False, "prices": provider.prices, "tools": "live"}
    return search(agent or agent_of(provider), models={"solver": [candidate]}, **defaults | keywords)


def served(provider, candidate, agent=None, **options):
    return rolecast.use({"solver": candidate}, prices=provider.prices).run(agent or agent_of(provider), "q", **options)


def reasons(run):
    return [call.escalation.reason for call in run.calls if call.escalation and call.escalation.reason]


def tool_step(name, arguments, result):
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "call_1", "content": result}]
