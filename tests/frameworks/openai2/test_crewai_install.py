import pytest
from crewai import LLM, Agent, Crew, Task

import rolecast
from rolecast.testing import Provider


@pytest.mark.filterwarnings("ignore:The verdict")
def test_install_leaves_alone_another_crews_agent_of_the_same_role():
    with Provider(lambda request: "ok", prices=dict.fromkeys(("base", "small"), rolecast.Price(1, 2))) as provider:

        def crew(goal, backstory):
            llm = LLM("base", provider="openai", base_url=provider.base_url, api_key="key")
            agent = Agent(role="Analyst", goal=goal, backstory=backstory, llm=llm)
            return Crew(agents=[agent], tasks=[Task(description="{topic}", expected_output="Words.", agent=agent)])

        def called(target):
            target.kickoff({"topic": "parcels"})
            return provider.ledger[-1].model

        faq = ("Answer questions on {topic}.", "You know the shop's shipping rules by heart.")
        dataset = [({"topic": topic}, "ok") for topic in ("returns", "sizes")]
        keywords = {"score": "exact", "prices": provider.prices, "baseline": False, "store": None, "progress": False}
        deployment = rolecast.use(
            rolecast.optimize(crew(*faq), dataset=dataset, models=["small"], **keywords)
        ).install()
        try:
            assert called(crew(*faq)) == called(crew(faq[0], f"{faq[1]} You are polite.")) == "small"
            with pytest.warns(rolecast.RolecastWarning, match="leaves 'Analyst' as written"):
                assert called(crew("Find the risks in a contract.", "You were a barrister for years.")) == "base"
        finally:
            deployment.uninstall()
