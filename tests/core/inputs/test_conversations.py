import json
import pickle

import pytest
from langchain_core.messages import AIMessage, HumanMessage

import rolecast
from rolecast import Cascade, Conversation, Dataset, Price, UsageError
from rolecast._engine.calls.inside import complete
from rolecast._engine.search.supervisor import TrialSupervisor
from rolecast._inputs.conversations import Script, read_script
from rolecast.testing import Provider


def echo(messages):
    rolecast.model_for("agent")
    return f"{len(messages)}: {messages[-1]['content']}"


def search(inputs, agent=echo, **given):
    keywords = {"models": {"agent": ["small"]}, "score": lambda expected, output: 1, "baseline": False, "store": None}
    return rolecast.optimize(agent, **{"dataset": [(input, "-") for input in inputs]} | keywords | given)


def said(result):
    return [message["content"] for message in result.trials[0].output["messages"]]


CHAT = [
    {"role": "system", "content": "Be kind."},
    {"role": "user", "content": "a"},
    {"role": "assistant", "tool_calls": []},
    {"role": "tool", "content": "found"},
    {"role": "user", "content": "b"},
]


@pytest.mark.parametrize(
    ("input", "script"),
    [
        (["a", "b"], Script(["a", "b"])),
        ('["a", "b"]', Script(["a", "b"])),
        (CHAT, Script(["a", "b"])),
        ({"messages": CHAT}, Script(["a", "b"])),
        ([HumanMessage("a"), AIMessage("x"), HumanMessage("b")], Script(["a", "b"])),
        ([{"topic": "a"}, False], Script([{"topic": "a"}, False])),
        ({"topic": "a"}, Script([{"topic": "a"}])),
        ("[urgent] a refund", Script([], "[urgent] a refund")),
        ({"turns": "a", "goal": "g", "max_turns": "3"}, Script(["a"], "g", 3)),
        ({"turns": "", "goal": "g", "max_turns": ""}, Script([], "g")),
    ],
)
def test_inputs_are_read_as_scripts(input, script):
    assert read_script(input, text_is_goal=True) == script


@pytest.mark.parametrize(
    ("input", "given", "error"),
    [
        ("Get a refund.", {}, "needs a model to play the user"),
        ({"goal": "Get a refund."}, {}, "needs a model to play the user"),
        ([], {}, "neither a turn"),
        (["a", " "], {}, "turns is empty"),
        ({"turns": ["a"], "max_turn": 2}, {}, "Did you mean 'max_turns'"),
        ({"turns": ["a"], "max_turns": 0}, {}, "max_turns"),
        (["a"], {"conversation": "yes"}, "must be True or a rolecast.Conversation"),
        ("g", {"conversation": Conversation("openai:person")}, "needs a key"),
        (["a"], {"contenders": {"tiers": Cascade([{"agent": "a"}, {"agent": "b"}], verify=bool)}}, "start a conv"),
    ],
)
def test_what_cannot_be_played_is_refused_before_any_turn(input, given, error):
    heard = []
    with pytest.raises(UsageError, match=error):
        search([["fine"], input], heard.append, **{"conversation": True} | given)
    assert not heard


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"user": "gpt-5-mini"}, "needs a provider"),
        ({"user": lambda goal: ""}, r"must take \(goal, messages\)"),
        ({"on_interrupt": lambda: True}, r"must take \(question\)"),
        ({"max_turns": 0}, "max_turns"),
    ],
)
def test_bad_settings_are_refused(options, error):
    with pytest.raises(UsageError, match=error):
        Conversation(**options)


def test_without_the_keyword_a_list_is_one_input_and_its_id_is_the_same_either_way():
    whole, played = (search([CHAT], conversation=conversation).trials[0] for conversation in (None, True))
    assert (whole.output, played.output["result"]) == ("5: b", "3: b")
    assert whole.datapoint == played.datapoint == Dataset([(CHAT, "-")])[0].id


async def streams(messages):
    for piece in echo(messages):
        yield piece


def returns_the_history(messages):
    return [*messages, {"role": "tool", "content": "found"}, {"role": "assistant", "content": echo(messages)}]


def appends_its_reply(messages):
    messages.append({"role": "assistant", "content": echo(messages)})
    return messages[-1]["content"]


@pytest.mark.parametrize(("agent", "length"), [(streams, 3), (returns_the_history, 4), (appends_its_reply, 3)])
def test_a_functions_history_holds_each_reply_once(agent, length):
    assert said(search([["a", "b"]], agent, conversation=True)) == ["a", "1: a", "b", f"{length}: b"]


def test_a_function_may_play_the_user_and_its_last_words_reach_the_agent():
    def user(goal, messages):
        return "Yes, do. [END]" if messages else goal

    result = search(["a"], conversation=Conversation(user))
    assert (said(result), result.trials[0].output["ended"]) == (["a", "1: a", "Yes, do.", "3: Yes, do."], "user")


def test_a_user_that_is_broken_stops_the_search_and_one_that_is_silent_leaves_the_trial_unscored():
    with pytest.raises(UsageError, match="plays the user raised IndexError"):
        search(["a"], conversation=Conversation(lambda goal, messages: messages[0]))
    for answer in (None, " "):
        trial = search(["a"], conversation=Conversation(lambda goal, messages, answer=answer: answer)).trials[0]
        assert trial.status == "unavailable"


def test_the_users_time_is_no_part_of_latency(monkeypatch):
    hours = []
    monkeypatch.setattr(TrialSupervisor, "clock", lambda self, own=TrialSupervisor.clock: own(self) + 3600 * sum(hours))

    def agent(messages):
        hours.append(1)
        return echo(messages)

    def user(goal, messages):
        hours.append(10)
        return goal

    limits = rolecast.Limits(seconds=None)
    trial = search(["a"], agent, conversation=Conversation(user, max_turns=2), limits=limits).trials[0]
    assert (round(trial.latency / 3600), sum(hours)) == (2, 22)


def test_a_study_notices_other_settings(tmp_path):
    search([["a"]], conversation=True, store=tmp_path, study="s")
    search([["a"]], conversation=pickle.loads(pickle.dumps(Conversation())), store=tmp_path, study="s")
    with pytest.raises(UsageError, match="the conversation's settings changed"):
        search([["a"]], conversation=Conversation(on_interrupt=True), store=tmp_path, study="s")
    with pytest.raises(UsageError, match="changed"):
        search([[{"role": "user", "content": "a"}]], store=tmp_path, study="s")


@pytest.fixture
def provider(monkeypatch):
    with Provider(lambda request: "SCORE: 10", prices={"judge": Price(1, 2)}) as provider:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, value)
        yield provider


def test_a_judge_compares_whole_conversations(provider):
    @rolecast.tool
    def take_note(text):
        raise AssertionError("It is skipped.")

    def agent(messages):
        take_note(messages[-1]["content"])
        return echo(messages)

    judge = rolecast.scorers.judge("openai:judge")
    given = {
        "score": lambda expected, output: judge(expected, output),
        "prices": provider.prices,
        "tools": {"take_note": "skip"},
    }
    search([], agent, dataset=[{"turns": ["a", "b"]}], conversation=True, **given)
    case = json.loads(provider.ledger[0].request.prompt)
    assert [message["content"] for message in case["answer"]] == ["a", "1: a", "b", "3: b"]
    assert case["reference"] == case["answer"]
    assert [write["arguments"] for write in case["answer_writes"]] == [{"text": "a"}, {"text": "b"}]
    assert case["reference_writes"] == case["answer_writes"]


def test_in_production_a_harness_is_no_part_of_a_runs_cost(provider):
    def agent(question):
        with rolecast.harness():
            complete("openai:judge", question)
            assert rolecast.model_for("agent") is None
        return rolecast.model_for("agent").label

    run = rolecast.use({"agent": "openai:judge"}, prices=provider.prices).run(agent, "a")
    assert (run.output, run.cost, len(run.calls)) == ("openai:judge", 0, 1) and provider.billed > 0


@pytest.mark.parametrize(
    "first",
    [
        "<thinking>Not [END] yet. My order is 507.</thinking>\nA refund.",
        "[THINK]507[/THINK]A refund.",
        "The template opened this. 507, then [END].</think> A refund.",
        AIMessage([{"type": "reasoning", "reasoning": "507, then [END]"}, {"type": "text", "text": "A refund."}]),
    ],
)
def test_a_simulated_users_reasoning_neither_reaches_the_agent_nor_ends_the_chat(first):
    def user(goal, messages):
        return {0: first, 2: "Thanks."}.get(len(messages), "<think>Done.</think>[END]")

    result = search(["Get a refund."], conversation=rolecast.Conversation(user))
    assert said(result) == ["A refund.", "1: A refund.", "Thanks.", "3: Thanks."]
