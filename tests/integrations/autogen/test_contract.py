import asyncio

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_agentchat.tools import AgentTool
from autogen_ext.models.openai import OpenAIChatCompletionClient

from integrations.autogen.helpers import INFO
from integrations.suites import IntegrationSuite, ToolSuite
from rolecast_autogen import optimize_team


class TestAutoGen(IntegrationSuite):
    def build(self, blueprint):
        llm = OpenAIChatCompletionClient(
            model=blueprint.model,
            base_url=blueprint.base_url,
            api_key=blueprint.api_key,
            max_tokens=blueprint.max_tokens,
            model_info=INFO,
        )

        def agent(name, **options):
            instructions = blueprint.instructions(name)
            return AssistantAgent(
                name, llm, system_message=instructions, model_client_stream=blueprint.stream, **options
            )

        return lambda: RoundRobinGroupChat(
            [agent("planner"), agent("solver", tools=[blueprint.tool], max_tool_iterations=3)], max_turns=2
        )

    def serve(self, target, question, *, stream):
        return asyncio.run(target().run(task=question))

    def text(self, output):
        return output.messages[-1].content

    def optimize(self, target, *, stream, **keywords):
        return optimize_team(target, **keywords)


class TestAutoGenTools(ToolSuite):
    def build(self, clerk):
        llm = OpenAIChatCompletionClient(model="base", base_url=clerk.base_url, api_key="key", model_info=INFO)

        def team():
            name = "ask_clerk" if clerk.delegated else "clerk"
            agent = AssistantAgent(
                name, llm, tools=clerk.tools, system_message=clerk.INSTRUCTIONS, max_tool_iterations=9
            )
            if not clerk.delegated:
                return agent
            subagent = AgentTool(agent, return_value_as_last_message=True)
            return AssistantAgent("boss", llm, tools=[subagent], max_tool_iterations=2)

        return team

    def text(self, output):
        return output.messages[-1].content
