import asyncio
import json
import threading

import pytest

import rolecast
from core.serving.escalation.helpers import (
    PRICES,
    TOOLS,
    agent_of,
    answering,
    measured,
    reasons,
    served,
    tool_step,
    two_drafts,
)
from core.serving.helpers import ask, async_solver, client_of, models_called, solver
from rolecast import CallRefused, Escalate, RolecastWarning, SearchError, UsageError
from rolecast.testing import Fault, Provider, Reply, ToolCall

FIND, REFUND = ToolCall("find", {"order": 1}), ToolCall("refund", {"order": 1})
WITH_TOOLS = {"tools": TOOLS}
AS_JSON = {
    "response_format": {
        "type": "json_schema",
        "json_schema": {"name": "out", "schema": {"type": "object", "required": ["a"]}},
    }
}
PATTERNED = {
    "response_format": {
        "type": "json_schema",
        "json_schema": {"name": "out", "schema": {"properties": {"a": {"pattern": "^(a|a)+$"}}}},
    }
}
BACKTRACKS = json.dumps({"a": "a" * 80 + "!"})


@pytest.mark.parametrize(
    ("small", "mini", "options", "reason"),
    [
        ([FIND, REFUND], [ToolCall("refund", '{ "order":1.0 }'), FIND], WITH_TOOLS, None),
        (Reply("Let me see.", tool_calls=[FIND]), FIND, WITH_TOOLS, None),
        ("Nothing to do.", "All is well.", WITH_TOOLS, None),
        ("Paris.", " paris", {}, None),
        ('{"a": 1, "b": 2}', '{"b":2,"a":1}', AS_JSON, None),
        ("Paris", "Lyon", {}, "disagreement"),
        ("Paris", "Lyon", {**WITH_TOOLS, "tool_choice": "none"}, "disagreement"),
        ('{"a": 1.5}', '{"a": -1.5}', AS_JSON, "disagreement"),
        (FIND, ToolCall("find", {"order": 2}), WITH_TOOLS, "disagreement"),
        ([FIND, FIND], FIND, WITH_TOOLS, "disagreement"),
        (FIND, "No need.", WITH_TOOLS, "disagreement"),
        ("Paris", Fault.overloaded(), {}, "error"),
        ("word " * 50, "word " * 50, {"max_tokens": 5}, "cut off"),
        (" ", " ", {}, "empty"),
        (ToolCall("fetch", {}), ToolCall("fetch", {}), WITH_TOOLS, "unknown tool"),
        (ToolCall("find", {"order": "one"}), ToolCall("find", {"order": "one"}), WITH_TOOLS, "schema"),
        (ToolCall("find", '{"order": '), ToolCall("find", '{"order": '), WITH_TOOLS, "schema"),
        ("No.", "No.", {**WITH_TOOLS, "tool_choice": "required"}, "schema"),
        ('{"b": 1}', '{"b": 1}', AS_JSON, "schema"),
        ('{"a": "aa"}', '{"a": "aa"}', PATTERNED, None),
        (BACKTRACKS, BACKTRACKS, PATTERNED, "schema"),
        (FIND, FIND, {**WITH_TOOLS, "history": tool_step("find", '{"order":1}', "Found.")}, "repeat"),
        (FIND, FIND, {**WITH_TOOLS, "history": tool_step("find", '{"order":2}', "Found.")}, None),
    ],
)
def test_the_strong_model_answers_only_on_doubt(small, mini, options, reason):
    with answering(small=small, mini=mini) as provider:
        run = served(provider, two_drafts(), agent_of(provider, **options))
    assert (run.output, reasons(run)) == (("large", [reason]) if reason else ("small", []))
    assert run.cost == pytest.approx(provider.billed) and len(run.calls) == len(provider.ledger) == 2 + bool(reason)


@pytest.mark.parametrize(("reply", "answered"), [(FIND, "small"), (REFUND, "large"), (ToolCall("find", {}), "large")])
def test_one_draft_is_doubted_for_its_flaws_and_for_risky_tools(reply, answered):
    with answering(small=reply) as provider:
        run = served(provider, Escalate("small", to="large", always=["refund"]), agent_of(provider, tools=TOOLS))
    assert run.output == answered


@pytest.mark.parametrize("name", ["refunds", "REFUND", "fund"])
def test_a_misspelt_risky_tool_is_pointed_out_and_left_to_the_strong_model(name):
    with answering(small=REFUND, mini=REFUND) as provider:
        agent = agent_of(provider, tools=TOOLS)
        with pytest.warns(RolecastWarning, match="Did you mean 'refund'"):
            run = served(provider, two_drafts(always=[name, "find"]), agent)
        result = measured(provider, two_drafts(always=name), agent)
    assert (run.output, reasons(run)) == ("large", ["unmatched always"])
    assert result.trials[0].score == 1 and any("Did you mean 'refund'" in note for note in result.notes)


def test_a_name_like_no_tools_lets_no_call_through_and_is_pointed_out_in_time():
    with answering(small=REFUND) as provider:
        agent = agent_of(provider, tools=TOOLS)
        deployment = rolecast.use({"solver": Escalate("small", to="large", always="pay_back")}, prices=PRICES)
        assert {deployment.run(agent, "q").output for _ in range(19)} == {"large"}
        with pytest.warns(RolecastWarning, match="'pay_back' in always, and no such tool has been offered"):
            assert deployment.run(agent, "q").output == "large"


def test_a_risky_tool_that_only_some_calls_offer_leaves_the_others_to_the_drafts():
    with answering(small=FIND) as provider:
        deployment = rolecast.use({"solver": Escalate("small", to="large", always="refund")}, prices=PRICES)
        without, with_it = agent_of(provider, tools=TOOLS[:1]), agent_of(provider, tools=TOOLS)
        outputs = [deployment.run(agent, "q").output for agent in (without, with_it, without)]
    assert outputs == ["large", "small", "small"]


def test_a_risky_tool_is_guarded_where_a_framework_has_prefixed_its_name():
    prefixed = [{"type": "function", "function": {"name": "shop_refund"}}]
    with answering(small=ToolCall("shop_refund", {})) as provider:
        deployment = rolecast.use({"solver": Escalate("small", to="large", always="refund")}, prices=PRICES)
        runs = [deployment.run(agent_of(provider, tools=tools), "q") for tools in (TOOLS, prefixed)]
    assert reasons(runs[1]) == ["unmatched always"]


def test_a_call_in_which_the_provider_acts_is_made_once():
    with answering() as provider:
        served(provider, two_drafts(), agent_of(provider, web_search_options={}))
    assert models_called(provider) == ["large"]


@pytest.mark.parametrize("agent", [solver, async_solver])
def test_drafts_run_at_once_and_latency_counts_them_so(agent):
    both_here = threading.Barrier(2, timeout=20)

    def script(request):
        if request.model != "large":
            both_here.wait()
        return Reply(request.model, delay=0.2)

    with Provider(script, prices=PRICES) as provider:
        keywords = {"store": "store", "cache": True}
        (fresh,) = measured(provider, two_drafts(), agent(provider), **keywords).trials
        (cached,) = measured(provider, two_drafts(), agent(provider), **keywords).trials
    assert fresh.score == 1 and all(call.cached for call in cached.calls)
    *drafts, strong = (call.latency for call in cached.calls)
    assert max(drafts) + strong - 0.05 <= cached.latency < sum(drafts) + strong + (fresh.latency - max(drafts) - strong)


def test_a_search_says_how_often_it_escalated_and_why():
    def script(request):
        odd = {"differ": request.model, "empty": "" if request.model == "small" else "yes"}
        return odd.get(request.prompt.split()[0], "yes")

    dataset = [(f"{word} {n}", "large") for n, word in enumerate(["differ", "differ", "empty", "agree"])]
    with Provider(script, prices=PRICES) as provider:
        result = measured(provider, two_drafts(), dataset=dataset, store="store")
    (rate,) = result.escalations
    assert (rate.role, rate.drafts, rate.to, rate.calls, rate.escalated) == ("solver", ("small", "mini"), "large", 4, 3)
    assert rolecast.Store("store").load(result.study).escalations == [rate]
    assert json.loads(json.dumps(result.to_dict()))["escalations"][0]["reasons"] == {"disagreement": 2, "empty": 1}
    assert "75% of 4 calls (disagreement 2, empty 1)" in " ".join(result.details().split())
    assert result.spent == pytest.approx(provider.billed) == 4 * result.best.cost


def test_a_draft_with_a_bad_key_stops_a_search():
    with answering(mini=Fault.bad_key()) as provider, pytest.raises(SearchError, match="mini"):
        measured(provider, two_drafts())


def test_a_runs_budget_covers_the_drafts_and_the_strong_model():
    with answering() as provider, pytest.raises(CallRefused):
        served(provider, two_drafts(), agent_of(provider, max_tokens=100), budget=0.001)
    assert sorted(models_called(provider)) == ["mini", "small"]


def test_the_strong_model_has_fallbacks():
    with answering(large=Fault.overloaded()) as provider:
        run = served(provider, [two_drafts(), "written"])
    assert run.output == "written" and run.fallbacks == {"solver": "written"}


@pytest.mark.parametrize("agent", [solver, async_solver])
def test_a_draft_that_is_down_is_not_waited_for_until_it_is_due_a_try(agent, caplog):
    with answering(small=Fault.overloaded()) as provider:

        def run_with(recheck):
            deployment, asker = rolecast.use({"solver": two_drafts()}, recheck=recheck), agent(provider)
            return deployment.run(asker, "q") if agent is solver else asyncio.run(deployment.arun(asker, "q"))

        assert [reasons(run_with(600)) for _ in range(4)] == [["error"]] * 3 + [["draft down"]]
        assert len(provider.ledger) == 3 * 3 + 1 and "go to the strong model" in caplog.text
        provider.script = lambda request: "yes"
        assert [reasons(run_with(recheck)) for recheck in (600, 0, 600)] == [["draft down"], [], []]


def test_cancelling_the_agent_cancels_its_drafts():
    async def cancel(provider):
        with rolecast.use({"solver": two_drafts()}):
            task = asyncio.create_task(async_solver(provider)("q"))
            while provider.in_flight < 2:
                await asyncio.sleep(0.01)
            task.cancel()
            await asyncio.wait([task])
        return task

    with answering(small=Fault.hang(), mini=Fault.hang()) as provider:
        assert asyncio.run(cancel(provider)).cancelled()
    assert "large" not in models_called(provider)


@pytest.mark.parametrize("same", ["numeric", lambda one, other: one[-2:] == other[-2:]])
def test_texts_may_be_compared_another_way(same):
    with answering(small="It is 42", mini="42") as provider:
        assert served(provider, two_drafts()).output == "large"
        assert served(provider, two_drafts(same=same)).output == "small"


def test_a_model_that_compares_texts_is_not_swapped_and_is_paid_for():
    with answering(written="yes") as provider:
        client = client_of(provider)
        run = served(provider, two_drafts(same=lambda one, other: ask(client, f"{one}={other}?") == "yes"))
    assert run.output == "small" and run.cost == pytest.approx(provider.billed)
    assert [(call.role, call.model) for call in run.calls[2:]] == [("verifier", "written")]


def test_a_rule_sees_the_run_so_far_and_skips_the_drafts():
    seen = []

    def rule(run):
        seen.append((run.steps, run.tool_calls, run.tool_errors, dict(run.tools), run.cost))
        return run.tool_errors

    with answering(small="yes", mini="yes") as provider:
        first, second = agent_of(provider), agent_of(provider, tool_step("find", "{}", "Error: no such order"))
        run = served(provider, two_drafts(when=rule), lambda text: (first(text), second(text)))
    assert (run.output, reasons(run), len(provider.ledger)) == (("small", "large"), ["when"], 3)
    assert seen == [(0, 0, 0, {}, 0), (1, 1, 1, {"find": 1}, pytest.approx(provider.billed - run.calls[-1].cost))]


@pytest.mark.parametrize("when", [{"steps": 2}, {"cost": 1e-5}])
def test_thresholds_hold_from_when_they_are_reached(when):
    with answering(small="yes", mini="yes") as provider:
        agent = agent_of(provider)
        (trial,) = measured(provider, two_drafts(when=when), lambda text: [agent(text) for _ in range(4)]).trials
    assert trial.output == ["small", "small", "large", "large"]


def test_a_broken_rule_stops_a_search_and_escalates_in_production():
    broken = two_drafts(when=lambda run: run.step)
    with answering() as provider:
        with pytest.raises((SearchError, UsageError), match="when= failed: AttributeError"):
            measured(provider, broken)
        with pytest.warns(RolecastWarning, match="when= failed"):
            assert served(provider, broken).output == "large"


def test_an_agent_that_looks_its_model_up_is_escalated_or_told_how():
    with answering(small="yes", mini="yes") as provider:
        client = client_of(provider)

        def agent(text):
            model = rolecast.model_for("solver")
            return client.chat.completions.create(model=model.id, messages=[{"role": "user", "content": text}]).model

        assert served(provider, two_drafts(), rolecast.role("solver")(agent)).output == "small"
        with pytest.raises(UsageError, match=r"inside `with rolecast\.role"):
            served(provider, two_drafts(), agent)
