"""The public suites, plus the tests of rolecast's own machinery that we run through each of our integrations."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import rolecast
from rolecast import Escalate, Limits, Model, Result, SearchError, UsageError
from rolecast.testing import Fault, Provider, Request, ToolCall, conversation_suite, integration_suite, tool_suite
from rolecast.testing.conversation_suite import _SIMULATED
from rolecast.testing.integration_suite import (
    _CANDIDATES,
    _fail,
    _role,
    _script,
    _served,
    _streamed_or_not,
    hold_until_crowded,
    look_up,
)
from rolecast.testing.tool_suite import _plan, _search, _Shop, _uses

_SLOW = 0.2


class IntegrationSuite(integration_suite.IntegrationSuite):
    """Escalation, readings and excerpts rely on exchanges, which are private."""

    @_streamed_or_not
    @pytest.mark.parametrize("name", _CANDIDATES)
    @pytest.mark.filterwarnings("ignore:The verdict on this combo")
    def test_a_draft_gets_instructions_and_examples(self, provider: Provider, name: str, stream: bool) -> None:
        def script(request: Request) -> Any:
            topic = re.findall(r"q\d+", " ".join(text for role, text in request.messages if role == "user"))[-1]
            if _role(request) == "planner":
                return ToolCall(next(iter(request.tools)), {}) if request.tools else "Look it up."
            if any(f"fact-{topic}" in result for result in request.tool_results):
                return f"{request.model} found fact-{topic}"
            return ToolCall("look_up", {"topic": topic})

        def taught() -> list[Request]:
            requests = [entry.request for entry in provider.ledger if entry.model != "base"]
            provider.ledger.clear()
            assert requests and all(request.system.endswith("Be brief.") for request in requests)
            return requests

        provider.script = script
        models = {"solver": [Escalate([Model(name, examples=1, instructions="Be brief.")], to="base")]}
        result = self._search(provider, models, questions=2, stream=stream)
        assert [(trial.error, trial.score) for trial in result.trials] == [(None, 1)] * 2
        for request in taught():
            (shown,) = re.findall(r"base found fact-(q\d)", request.text)
            assert set(re.findall(r"q\d", request.text)) == {"q0", "q1"}
            assert re.findall(r"q\d", request.text)[-1] != shown
        with rolecast.use(result, prices=provider.prices):
            output = self.serve(self.build(integration_suite.Blueprint(provider.base_url, look_up)), "q7", stream=False)
        assert self.text(output).endswith(f"{name.partition(':')[2]} found fact-q7")
        assert all("base found fact-q" in request.text for request in taught())

    @_streamed_or_not
    @pytest.mark.parametrize("second", ["agrees", "differs", "rejected", "cut off", "broken"])
    def test_a_tool_runs_once_under_escalate(
        self, provider: Provider, second: str, stream: bool, tmp_path: Path
    ) -> None:
        first_step = {
            "agrees": ToolCall("look_up", '{ "topic" : "q0" }'),
            "differs": ToolCall("look_up", {"topic": "q7"}),
            "rejected": Fault.rejected("Too long."),
            "cut off": "Words without end. " * 100,
            "broken": Fault.cut_stream("Half of this arrives.") if stream else Fault.rejected("No."),
        }[second]
        looked_up = []

        def look_up(topic: str) -> str:
            """Look a topic up, and leave a trace."""
            looked_up.append(topic)
            return f"fact-{topic}"

        async def script(request: Request) -> Any:
            is_second = request.model == "base" and _role(request) == "solver"
            begun = any(result.name == "look_up" for result in request.tool_results)
            return first_step if is_second and not begun else await _script(request)

        provider.script = script
        models = {"solver": [Escalate(["anthropic:small", "base"], to="anthropic:large")]}
        result = self._search(provider, models, stream=stream, tool=look_up, cache=True, store=tmp_path)
        (trial,), (rate,) = result.trials, result.escalations
        assert (trial.error, trial.score, looked_up) == (None, 1, ["q0"])
        assert "small found" in str(trial.output) and "base found" not in str(trial.output)
        reason = {"agrees": None, "differs": "disagreement", "cut off": "cut off"}.get(second, "error")
        assert (rate.calls, rate.reasons) == (2, {reason: 1} if reason else {})
        assert _served(provider).count(("solver", "large")) == rate.escalated
        assert {entry.stream for entry in provider.ledger} == {stream}
        if second != "broken":  # What a cut stream cost is an estimate.
            assert result.spent == pytest.approx(provider.billed) == trial.cost
        if reason != "error":
            again = self._search(provider, models, stream=stream, tool=look_up, cache=True, store=tmp_path)
            assert (again.spent, again.escalations, again.trials[0].score) == (0, [rate], 1)

    @_streamed_or_not
    def test_use_escalates_for_a_risky_tool_and_past_a_draft_that_is_down(
        self, provider: Provider, stream: bool
    ) -> None:
        with rolecast.use({"solver": Escalate(["openai:small"], to="anthropic:large", always=look_up.__name__)}):
            assert self._answer(provider, stream=stream) == "small found fact-q0"
        _fail(provider, "small", Fault.overloaded())
        with rolecast.use({"solver": Escalate(["openai:small"], to=rolecast.AS_WRITTEN)}):
            assert self._answer(provider, stream=stream) == "base found fact-q0"
        asked = [model for role, model in _served(provider) if role == "solver"]
        assert asked[:4] == ["small", "large", "small", "small"] and asked.count("base") == 2

    @_streamed_or_not
    @pytest.mark.parametrize("name", _CANDIDATES)
    @pytest.mark.parametrize("escalates", [False, True])
    def test_a_fallback_to_as_written_sends_the_agents_own_request(
        self, provider: Provider, name: str, escalates: bool, stream: bool
    ) -> None:
        def own_requests() -> list[Any]:
            sent = [(entry.request.path, entry.api_key, entry.request.body) for entry in provider.ledger]
            provider.ledger.clear()
            return [re.sub(r"call_\w+", "", str(each)) for each in sent if each[2]["model"] == "base"]

        with rolecast.use({}):
            self._answer(provider, stream=stream)
        expected = own_requests()
        _fail(provider, name.partition(":")[2], Fault.overloaded())
        new = Model(name, params={"temperature": 0.5}, instructions="Be brief.", prompt_cache=True)
        first = Escalate([new], to=new) if escalates else new
        deployment = rolecast.use({"solver": [first, "as written"]}, prices=provider.prices, recheck=600)
        for _ in range(3):  # Before the new model is known to be down, as that turns out, and after.
            with deployment.start(budget=1) as run:
                assert self._answer(provider, stream=stream) == "base found fact-q0"
            assert run.fallbacks == {"solver": "as written"} and run.cost == pytest.approx(provider.billed)
            asked = {entry.model for entry in provider.ledger}
            assert own_requests() == expected
        assert asked == {"base"}

    def test_a_mistyped_risky_tool_is_left_to_the_strong_model(self, provider: Provider) -> None:
        mistyped = Escalate(["openai:small"], to="anthropic:large", always="fetch_record")
        with rolecast.use({"solver": mistyped}):
            self._answer(provider, stream=False)
        assert [model for role, model in _served(provider) if role == "solver"] == ["small", "large", "small"]
        (rate,) = self._search(provider, {"solver": [mistyped]}, tool=look_up).escalations
        assert rate.reasons == {"unmatched always": 1}

    def test_a_trials_calls_are_read_alike_from_every_provider(self, provider: Provider) -> None:
        trials = self._search(provider, {"solver": _CANDIDATES}).trials
        one, other = ([call.reading for call in trial.calls if call.role == "solver"] for trial in trials)
        assert one == other
        assert [(read.flaw, read.progress.tools.get("look_up")) for read in one if read] == [(None, None), (None, 1)]

    @_streamed_or_not
    def test_a_trial_keeps_an_excerpt_of_each_call_also_from_the_cache(
        self, provider: Provider, stream: bool, tmp_path: Path
    ) -> None:
        fresh, cached = (
            self._search(provider, {"solver": _CANDIDATES}, stream=stream, cache=True, store=tmp_path) for _ in range(2)
        )
        assert cached.spent == 0
        for trial in (*fresh.trials, *cached.trials):
            asking, answering = (each for each in trial.excerpts if trial.calls[each.call].role == "solver")
            assert asking.asked and asking.tool_calls == (("look_up", '{"topic": "q0"}'),)
            assert "fact-q0" in answering.asked and answering.reply.endswith("found fact-q0")
            assert trial.tool_calls[asking.tools_before : answering.tools_before] == tuple(
                use for use in trial.tool_calls if use.name == "look_up"
            )


class ToolSuite(tool_suite.ToolSuite):
    """What rolecast does with a tool call once the integration has handed it over."""

    def test_trials_that_ask_at_once_share_one_run_and_its_latency(self, provider: Provider, shop: _Shop) -> None:
        shop.seconds = _SLOW
        hold_until_crowded(provider, 3)
        result = self._search(provider, shop, [_plan(_search("a"))], tools={"search": "replay"}, repeats=2)
        assert shop.log == ["search a"]
        assert sorted(use.source for _, use in _uses(result, "search")) == ["live", "replay", "replay", "replay"]
        # Not all of it, as a trial's clock stops while another trial holds the loop.
        assert all(trial.latency >= use.latency >= _SLOW / 2 for trial, use in _uses(result, "search"))

    @pytest.mark.parametrize("tools", [{"balance": "replay"}, {"balance": "replay", "refund": "replay"}])
    def test_a_read_after_a_write_is_not_the_read_before_it(self, provider: Provider, shop: _Shop, tools: Any) -> None:
        read, write = ("balance", dict[str, int]()), ("refund", {"order": 5})
        result = self._search(
            provider, shop, [_plan(read, write, read, large=[write, read])], tools=tools, concurrency=1
        )
        reads = {len(trial.tool_calls): [use.result for use in trial.tool_calls] for trial in result.trials}
        assert reads[3][0] != reads[3][2]
        assert "balance 0" not in (reads[3][2], reads[2][1])

    def test_a_stand_in_that_does_not_fit_stops_the_search(self, provider: Provider, shop: _Shop) -> None:
        with pytest.raises(UsageError, match=r"stand-in for refund takes \(order, customer\)"):
            self._search(provider, shop, [_plan(("refund", {"order": 7}))], tools={"refund": lambda order, customer: 1})
        assert shop.log == []

    def test_with_no_labels_other_writes_lose_whatever_the_scorer(self, provider: Provider, shop: _Shop) -> None:
        right, wrong = ("refund", {"order": 7}), ("refund", {"order": 8})
        plan = _plan(right, small=[wrong], large=[_search("a"), right])
        result = self._search(provider, shop, [], dataset=[plan], tools={"refund": "skip", "*": "live"})
        assert {trial.combo["clerk"]: trial.score for trial in result.trials} == {"small": 0, "large": 1}

    def test_volatile_text_is_shown_and_can_be_left_out(self, provider: Provider, shop: _Shop, tmp_path: Path) -> None:
        def search(**given: Any) -> Result:
            keywords: dict[str, Any] = {"models": {"clerk": [rolecast.AS_WRITTEN]}, "baseline": True, "cache": True}
            return self._search(provider, shop, [_plan(_search("a"))], store=tmp_path, **keywords, **given)

        (note,) = search().notes
        shown = re.search(r"hit (\S{36}).* became .*hit (\S{36}).*volatile=\[r\'(.*)\'\]", note)
        assert shown and shown[1] != shown[2]
        assert search(volatile=[shown[3]]).notes == []
        sent = len(provider.ledger)
        assert (search(volatile=[shown[3]]).spent, len(provider.ledger)) == (2, sent), "only the tool is paid for"


class ConversationSuite(conversation_suite.ConversationSuite):
    """The simulated user is rolecast's own."""

    def test_a_simulated_user_takes_over_from_a_script_up_to_the_limit_on_turns(self, provider: Provider) -> None:
        goals = ["Name 9 items.", {"turns": ["item0"], "goal": "Name 9 items.", "max_turns": 2}]
        outputs = [trial.output for trial in self._search(provider, goals, conversation=_SIMULATED).trials]
        said = sorted([message["content"] for message in output["messages"][::2]] for output in outputs)
        assert said == [["item0", "item2"], ["item1", "item2", "item3", "item4"]]
        assert {output["ended"] for output in outputs} == {"max_turns"}

    def test_the_users_faults_are_not_the_agents(self, provider: Provider) -> None:
        provider.script = _failing_after_a_turn(Fault.server_error())
        (trial,) = self._search(provider, ["Name 2 items."], conversation=_SIMULATED).trials
        assert (trial.status, trial.score) == ("unavailable", None)
        provider.script = _failing_after_a_turn(Fault.rejected("Too long."))
        with pytest.raises(SearchError, match=r"openai:person \(the harness\)"):
            self._search(provider, ["Name 2 items."], conversation=_SIMULATED)

    def test_a_limit_on_calls_counts_the_agents_in_all_turns_and_not_the_users(self, provider: Provider) -> None:
        goals = ["Name 2 items.", "Name 3 items."]
        result = self._search(provider, goals, conversation=_SIMULATED, limits=Limits(calls=2))
        assert {trial.cause for trial in result.trials} == {None, "call limit"}


class ApprovalSuite(ConversationSuite, conversation_suite.ApprovalSuite):
    pass


def _failing_after_a_turn(fault: Fault) -> Callable[[Request], Any]:
    return lambda request: (
        fault if request.model == "person" and "heard" in request.text else conversation_suite._script(request)
    )
