import asyncio
import functools

import openai
import pytest
from autogen_agentchat.agents import AssistantAgent, BaseChatAgent, UserProxyAgent
from autogen_agentchat.base import Response
from autogen_agentchat.conditions import MaxMessageTermination, TextMentionTermination
from autogen_agentchat.messages import TextMessage
from autogen_agentchat.teams import RoundRobinGroupChat, SelectorGroupChat
from autogen_agentchat.tools import AgentTool
from autogen_core import SingleThreadedAgentRuntime
from autogen_core.model_context import BufferedChatCompletionContext

import rolecast
from integrations.autogen.helpers import agent, calls, client, last_text, search
from rolecast import Limits, UsageError
from rolecast.testing import Fault
from rolecast_autogen import aoptimize_team, role


@role("planner")
class Planner(AssistantAgent):
    pass


class Custom(BaseChatAgent):
    """An agent that is only a function of its own."""

    produced_message_types = (TextMessage,)

    def __init__(self, name, answer):
        super().__init__(name, "Custom.")
        self.answer = answer

    async def on_messages(self, messages, cancellation_token):
        return Response(chat_message=TextMessage(content=await self.answer(), source=self.name))

    async def on_reset(self, cancellation_token):
        pass


def two(llm, **options):
    return RoundRobinGroupChat([agent("ann", llm), agent("bob", llm)], max_turns=2, **options)


def test_role_marks_a_class_a_factory_and_an_agent_and_may_be_shared(provider):
    llm = client(provider)

    @role("solver")
    async def solver(name):
        return agent(name, llm)

    async def build():
        members = [
            Planner("ann", llm, system_message="You are ann."),
            await solver("bob"),
            role("solver")(agent("cy", llm)),
            role("planner")(AssistantAgent)("di", llm, system_message="You are di."),
            agent("ed", llm),
        ]
        return RoundRobinGroupChat(members, max_turns=5)

    result = search(provider, build, {"planner": ["small"], "solver": ["large"]}, count=1)
    assert calls(provider) == [("ann", "small"), ("bob", "large"), ("cy", "large"), ("di", "small"), ("ed", "base")]
    assert set(result.trials[0].role_costs) == {"planner", "solver", "ed"}


def test_a_plain_list_finds_the_roles_and_a_selector_may_be_named(provider):
    llm = client(provider)

    def build():
        members = [agent("planner", llm), agent("solver", llm)]
        return role("chair")(SelectorGroupChat(members, llm, max_turns=2, allow_repeated_speaker=True))

    result = search(provider, build, ["small"])
    assert result.best.combo == dict.fromkeys(["chair", "planner", "solver"], "small")


def test_a_decorated_agent_is_as_before_outside_and_dumps_the_same_inside(provider):
    llm = client(provider)
    plain, marked = agent("ann", llm), role("planner")(agent("ann", llm))
    by_class = role("planner")(AssistantAgent)("ann", llm, system_message="You are ann.")
    assert marked.dump_component() == by_class.dump_component() == plain.dump_component()
    assert marked._model_client is llm
    with rolecast.use({"planner": "small"}):
        assert marked.dump_component() == plain.dump_component()
        assert last_text(marked) == "ann=small"
    marked = role("planner")(agent("ann", client(provider)))
    assert last_text(marked) == "ann=base"


@pytest.mark.parametrize("target", [42, str, "agent"])
def test_role_refuses_what_is_no_agent(target):
    with pytest.raises(UsageError, match="takes an AutoGen agent"):
        role("planner")(target)


def test_a_custom_agents_own_sdk_calls_and_inner_marks(provider):
    sdk = openai.AsyncOpenAI(base_url=provider.base_url, api_key="any")

    async def ask():
        reply = await sdk.chat.completions.create(model="base", messages=[{"role": "user", "content": "Hi"}])
        return reply.model

    async def answer():
        with rolecast.role("checker"):
            checked = await ask()
        return f"{checked} {await ask()}"

    result = search(provider, lambda: Custom("own", answer), {"own": ["small"], "checker": ["large"]}, count=1)
    assert result.trials[0].output["messages"][-1]["content"] == "large small"


def test_role_names_are_checked_before_any_call(provider):
    llm = client(provider)

    def build():
        return agent("boss", llm, tools=[AgentTool(Planner("ann", llm))])

    with pytest.raises(UsageError, match=r"No role 'planer'. Did you mean 'planner'\? Roles: boss, planner"):
        search(provider, build, {"planer": ["small"]})
    with pytest.raises(UsageError, match="that agent has the role 'planner'"):
        search(provider, build, {"ann": ["small"]})
    with pytest.raises(UsageError, match="No role 'selector'"):
        search(provider, build, {"selector": ["small"]})
    assert not provider.ledger


def test_an_agent_that_a_tool_builds_is_a_role(provider):
    llm = client(provider)

    async def consult(topic: str) -> str:
        return (await agent("expert", llm).run(task=topic)).messages[-1].content

    search(provider, lambda: agent("boss", llm, tools=[consult]), {"expert": ["small"]}, count=1)
    assert calls(provider) == [("boss", "base"), ("expert", "small")]


def test_live_and_shared_state_is_refused(provider):
    llm = client(provider)
    ann, done = agent("ann", llm), TextMentionTermination("done")
    memory, runtime = BufferedChatCompletionContext(5), SingleThreadedAgentRuntime()
    refusals = [
        (two(llm), "already built. A team runs one task at a time"),
        (ann, "already built. An agent remembers"),
        (functools.cache(lambda: two(llm)), "same RoundRobinGroupChat"),
        (lambda: RoundRobinGroupChat([ann], max_turns=1), "same agent 'ann' each time, which would mix"),
        (lambda: agent("bob", llm, tools=[AgentTool(ann)]), "same agent 'ann'"),
        (lambda: two(llm, termination_condition=done | MaxMessageTermination(3)), "same TextMentionTermination"),
        (lambda: agent("bob", llm, model_context=memory), "same BufferedChatCompletionContext"),
        (lambda: two(llm, runtime=runtime), "same SingleThreadedAgentRuntime"),
        (lambda: UserProxyAgent("user"), "would wait for the keyboard"),
        (lambda task: two(llm), "function of no arguments"),
        (lambda: [ann], "must return an AutoGen team or agent"),
        (lambda: agent("not a name", llm), "factory raised ValueError"),
    ]
    for build, reason in refusals:
        with pytest.raises(UsageError, match=reason):
            search(provider, build, ["small"])
    assert not provider.ledger


def test_optimize_recognises_a_factory_and_calls_nothing_else(provider):
    llm, called = client(provider), []
    keywords = {
        "dataset": [("q", "a")],
        "score": lambda expected, output: 1,
        "store": None,
        "budget": float("inf"),
        "baseline": False,
    }

    def unrelated():
        called.append("unrelated")

    def plain(question="default"):
        called.append(question)
        return last_text(two(llm))

    assert rolecast.optimize(lambda: two(llm), models={"bob": ["small"]}, **keywords).best.combo == {"bob": "small"}
    rolecast.optimize(plain, models={"bob": ["large"]}, **keywords)
    with pytest.raises(UsageError, match="must take one argument"):
        rolecast.optimize(unrelated, models=["small"], **keywords)
    with pytest.raises(UsageError, match="already built"):
        rolecast.optimize(two(llm), models=["small"], **keywords)
    assert called == ["q"]
    assert calls(provider) == [("ann", "base"), ("bob", "small"), ("ann", "base"), ("bob", "large")]


def test_a_runtime_started_before_use_or_inside_the_factory(provider):
    llm = client(provider)

    def build():
        runtime = SingleThreadedAgentRuntime()
        runtime.start()
        return two(llm, runtime=runtime)

    async def main():
        team = build()
        with rolecast.use({"bob": "small"}):
            await team.run(task="task")
        await team.run(task="again")
        await team._runtime.stop()
        return await aoptimize_team(
            build,
            dataset=[("q", "a")],
            models={"ann": ["large"]},
            score=lambda *_: 1,
            baseline=False,
            store=None,
            budget=float("inf"),
        )

    assert asyncio.run(main()).best.score == 1
    assert [model for _, model in calls(provider)] == ["base", "small", "base", "base", "large", "base"]


@pytest.mark.filterwarnings("ignore:Role .* never called")
def test_an_agents_error_keeps_its_class_and_is_not_logged(provider, caplog):
    async def broken():
        raise KeyError("order")

    async def offline():
        raise rolecast.Unavailable("The database is down.")

    def look_up(topic: str) -> str:
        raise rolecast.Unavailable("The database is down.")

    def outcome(member):
        trial = search(provider, lambda: RoundRobinGroupChat([member()], max_turns=1), {"own": ["small"]}, 1).trials[0]
        return trial.status, trial.cause

    assert outcome(lambda: Custom("own", broken)) == ("failed", "KeyError")
    assert outcome(lambda: Custom("own", offline)) == ("unavailable", "Unavailable")
    assert outcome(lambda: agent("own", client(provider), tools=[look_up])) == ("unavailable", "Unavailable")
    assert not [record for record in caplog.records if record.name == "autogen_core" and record.exc_info]


def test_the_time_limit_stops_a_team(provider):
    llm = client(provider)
    provider.script = lambda request: Fault.hang(2)
    result = search(provider, lambda: two(llm), {"ann": ["small"]}, limits=Limits(seconds=0.3))
    assert {trial.cause for trial in result.trials} == {"time limit"}
    assert "bob" not in dict(calls(provider))


@pytest.mark.parametrize(
    ("input", "sent"),
    [
        ({"task": "Hello"}, ["Hello"]),
        ([{"role": "user", "content": "One"}, {"role": "assistant", "content": "Two"}], ["One", "Two"]),
        (TextMessage(content="Hello", source="user"), ["Hello"]),
        ({"city": "Köln", "days": 2}, ['{"city": "Köln", "days": 2}']),
    ],
)
def test_inputs(provider, input, sent):
    search(provider, lambda: agent("ann", client(provider)), {"ann": ["small"]}, dataset=[(input, "any")])
    assert [text for _, text in provider.ledger[0].request.messages[1:]] == sent


def test_a_study_notices_changed_instructions_and_tools(provider):
    def first(topic: str) -> str:
        return "one"

    def second(topic: str) -> str:
        return "two"

    second.__name__ = "first"
    llm = client(provider)

    def resume(instructions, tool):
        parts = {"system_message": instructions, "tools": [tool]}  # Where the factory's own code doesn't show them.
        search(provider, lambda: AssistantAgent("ann", llm, **parts), {"ann": ["small"]}, store="store", study="one")

    resume("Be brief.", first)
    resume("Be brief.", first)
    for changed in (("Be long.", first), ("Be brief.", second)):
        with pytest.raises(UsageError, match="the agent's source"):
            resume(*changed)
