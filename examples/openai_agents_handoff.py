"""An OpenAI Agents SDK workflow with a handoff and a run context, searched and deployed in seconds, with no key.

The models are a script on loopback, so the scores and prices are simulated. The agents are written for the Responses
API; rolecast reaches the Anthropic candidate through Chat Completions.

    pip install '.[openai-agents]'
    python examples/openai_agents_handoff.py
"""

import re
from dataclasses import dataclass, field

from agents import Agent, OpenAIResponsesModel, RunContextWrapper, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

import rolecast
from rolecast import Goal, Price
from rolecast.testing import Provider, ToolCall
from rolecast_openai_agents import optimize_agent


@dataclass
class Account:
    refunded: list[str] = field(default_factory=list)


@function_tool
def refund(context: RunContextWrapper[Account], order: str) -> str:
    """Refund an order."""
    context.context.refunded.append(order)
    return "Done."


def script(request):
    """Any model can hand off, but the small one promises a refund without making it."""
    if "transfer_to_billing" in request.tools:
        return ToolCall("transfer_to_billing", {})
    if request.model == "small" or request.tool_results[-1].name == "refund":
        return "Your money is on its way."
    return ToolCall("refund", {"order": re.search(r"\d+", request.prompt)[0]})


def main():
    set_tracing_disabled(True)  # Trials are never uploaded, but the deployed run below would be.
    prices = {"small": Price(0.1, 0.4), "medium": Price(1, 5), "large": Price(5, 25)}
    with Provider(script, prices=prices) as provider:
        model = OpenAIResponsesModel("large", AsyncOpenAI(base_url=provider.base_url, api_key="any"))
        billing = Agent("billing", instructions="Settle billing problems.", model=model, tools=[refund])
        triage = Agent("triage", instructions="Pass the customer on.", model=model, handoffs=[billing])

        result = optimize_agent(
            triage,
            context=Account,
            dataset=[(f"Please refund order {number}.", str(number)) for number in range(1001, 1011)],
            models=[provider.model("small"), provider.model("medium", provider="anthropic")],
            score=lambda expected, output: output.context_wrapper.context.refunded == [expected],
            goal=Goal(tolerance=0.02),
            tools={"refund": "live"},  # It changes only the trial's own Account.
            prices=provider.prices,
            selector="brute_force",
            store=None,
        )
        print(result)

        account = Account()
        # So few examples can't prove the winner, and only a proven or a named combo is served.
        rolecast.use(result, combo=result.best).run(triage, "Please refund order 2024.", context=account)
        print("Deployed:", result.best.combo, account)


if __name__ == "__main__":
    main()
