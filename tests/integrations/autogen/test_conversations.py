import pytest
from autogen_agentchat.agents import AssistantAgent, UserProxyAgent
from autogen_agentchat.conditions import HandoffTermination, TextMentionTermination
from autogen_agentchat.teams import RoundRobinGroupChat, Swarm
from autogen_ext.models.openai import OpenAIChatCompletionClient

from integrations.autogen.helpers import INFO
from integrations.suites import ConversationSuite
from rolecast import Conversation
from rolecast.testing import Provider, Reply, ToolCall
from rolecast_autogen import optimize_team


def client_at(url):
    return OpenAIChatCompletionClient(model="base", base_url=url, api_key="written-key", model_info=INFO)


class TestTeam(ConversationSuite):
    def build(self, desk):
        llm = client_at(desk.base_url)
        return lambda: self.around(
            AssistantAgent("clerk", llm, system_message=desk.instructions, tools=[desk.tool], max_tool_iterations=3)
        )

    def around(self, clerk):
        return RoundRobinGroupChat([clerk], max_turns=1)


class TestTeamWithUserProxy(TestTeam):
    def around(self, clerk):
        return RoundRobinGroupChat([clerk, UserProxyAgent("customer")])


def converse(script, build, turns):
    with Provider(script) as provider:
        llm = client_at(provider.base_url)
        result = optimize_team(
            lambda: build(llm),
            conversation=Conversation(),
            budget=float("inf"),
            dataset=[(turns, "-")],
            models={"clerk": ["small"]},
            score=lambda expected, output: 1,
            baseline=False,
            store=None,
        )
    (trial,) = result.trials
    assert trial.error is None
    return [message["content"] for message in trial.output["messages"]], trial.output["ended"]


def test_a_lone_agent_remembers_its_turns():
    said, _ = converse(lambda request: str(len(request.messages)), lambda llm: AssistantAgent("clerk", llm), ["a", "b"])
    assert said == ["a", "2", "b", "4"]


def test_a_swarm_that_hands_off_to_the_user_is_handed_back_to():
    def swarm(llm):
        agents = [AssistantAgent("triage", llm, handoffs=["clerk"]), AssistantAgent("clerk", llm, handoffs=["user"])]
        return Swarm(agents, termination_condition=HandoffTermination("user"))

    def script(request):
        if "transfer_to_clerk" in request.tools:
            return ToolCall("transfer_to_clerk")
        words = "Refunded." if request.prompt == "507" else "Which flight?"
        return Reply(words, tool_calls=[ToolCall("transfer_to_user")])

    assert converse(script, swarm, ["A refund.", "507"]) == (
        ["A refund.", "Which flight?", "507", "Refunded."],
        "script",
    )


@pytest.mark.parametrize("turns", [["a", "APPROVE"], ["a", "APPROVE", "unsaid"]])
def test_a_team_that_the_users_words_stop_is_over(turns):
    def team(llm):
        members = [AssistantAgent("clerk", llm), UserProxyAgent("customer")]
        return RoundRobinGroupChat(members, termination_condition=TextMentionTermination("APPROVE"))

    assert converse(lambda request: "A draft.", team, turns) == (["a", "A draft.", "APPROVE"], "agent")
