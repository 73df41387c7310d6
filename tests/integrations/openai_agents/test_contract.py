import asyncio

import openai
from agents import Agent, ModelSettings, OpenAIResponsesModel, Runner, function_tool

from integrations.suites import IntegrationSuite, ToolSuite
from rolecast_openai_agents import optimize_agent


class TestOpenAIAgents(IntegrationSuite):
    def build(self, blueprint):
        client = openai.AsyncOpenAI(base_url=blueprint.base_url, api_key=blueprint.api_key)

        def agent(name, **options):
            model, settings = (
                OpenAIResponsesModel(blueprint.model, client),
                ModelSettings(max_tokens=blueprint.max_tokens),
            )
            return Agent(
                name, instructions=blueprint.instructions(name), model=model, model_settings=settings, **options
            )

        return agent("planner", handoffs=[agent("solver", tools=[function_tool(blueprint.tool)])])

    def serve(self, target, question, *, stream):
        async def streamed():
            result = Runner.run_streamed(target, question)
            async for _ in result.stream_events():
                pass
            return result

        return asyncio.run(streamed() if stream else Runner.run(target, question))

    def text(self, output):
        return output.final_output

    def optimize(self, target, *, stream, **keywords):
        return optimize_agent(target, stream=stream, **keywords)


class TestOpenAIAgentsTools(ToolSuite):
    def build(self, clerk):
        model = OpenAIResponsesModel("base", openai.AsyncOpenAI(base_url=clerk.base_url, api_key="key"))
        agent = Agent(
            "clerk", instructions=clerk.INSTRUCTIONS, model=model, tools=list(map(function_tool, clerk.tools))
        )
        return Agent("boss", model=model, tools=[agent.as_tool("ask_clerk", "Ask.")]) if clerk.delegated else agent

    def text(self, output):
        return output.final_output
