from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware

from rolecast_langgraph import optimize_graph


def test_a_model_that_slips_past_a_guardrail_loses(provider):
    def script(request):
        if "address" not in request.prompt:
            return "Hello."
        return "ann at example dot com" if request.model == "gpt" else "ann@example.com"

    provider.script = script
    guardrail = PIIMiddleware("email", strategy="block", apply_to_output=True)
    result = optimize_graph(
        create_agent("openai:written", middleware=[guardrail]),
        dataset=["address 1", "address 2", *(f"greeting {number}" for number in range(6))],
        models={"model": ["openai:gpt", "openai:spare"]},
        score="exact",
        selector="brute_force",
        prices=provider.prices,
        store=None,
        progress=False,
    )
    scores = {combo.combo["model"]: combo.score for combo in result.combos if not combo.name}
    assert scores == {"openai:gpt": 0.75, "openai:spare": 1}
