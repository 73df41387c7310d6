"""The tests of `tools=` that every integration with tools must pass. They need pytest.

Subclass `ToolSuite` under a name that starts with `Test`, and write its `build` and `text`.
"""

from __future__ import annotations

import datetime
import decimal
import json
import math
import re
import time
import tomllib
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

import rolecast
from rolecast import Cascade, Price, Result, ToolUse, UsageError
from rolecast.testing import Provider, Request, ToolCall
from rolecast.testing.integration_suite import BARE_SEARCH

__all__ = ["Clerk", "ToolSuite"]

_PRICES = {"base": Price(20, 40), "small": Price(1, 2), "large": Price(5, 10)}
_TOOLS = ("search", "refund", "balance", "get_receipt")
_REPLAY_ALL = dict.fromkeys(_TOOLS, "replay")
_direct_or_not = pytest.mark.parametrize("delegated", [False, True], ids=["direct", "in a subagent"])


@dataclass(frozen=True)
class Clerk:
    """An agent whose role is `clerk`, or a path below that. It has these tools.

    It calls "base" at `base_url` until it answers in words, with `INSTRUCTIONS` as its system prompt. A tool's
    error goes to the model as text. If `delegated`, another agent comes first, whose only tool is the clerk. That tool
    takes one text, and is called `ask_clerk`.
    """

    base_url: str
    tools: Sequence[Callable[..., Any]]
    delegated: bool = False
    INSTRUCTIONS = "You are the clerk."


@dataclass(frozen=True)
class Receipt:
    day: datetime.date
    amounts: tuple[decimal.Decimal, ...]


class _Shop:
    """Its tools keep a log of their real runs."""

    def __init__(self) -> None:
        self.log: list[str] = []
        self.balance = 0
        self.outages = 0
        self.seconds = 0.0

    def tools(self) -> list[Callable[..., Any]]:
        def search(query: str, pages: int = 1) -> str:
            """Search the web, for a dollar."""
            self.log.append(f"search {query}")
            rolecast.charge(1)
            time.sleep(self.seconds)
            if self.outages:
                self.outages -= 1
                raise ConnectionError("The index is down.")
            return f"{query}: hit {uuid.uuid4()}"

        async def refund(order: int, reason: str = "none") -> str:
            """Refund an order."""
            self.log.append(f"refund {order}")
            self.balance -= order
            return "refunded"

        def balance() -> str:
            """Read the balance."""
            self.log.append("balance")
            return f"balance {self.balance}"

        def get_receipt() -> Receipt:
            """Get the receipt."""
            self.log.append("get_receipt")
            return Receipt(datetime.date(2026, 1, 2), (decimal.Decimal("1.10"),))

        return [search, refund, balance, get_receipt]


class ToolSuite:
    """Tests that an integration's tools are refused, recorded, skipped, replayed and stood in for."""

    def build(self, clerk: Clerk) -> Any:
        """What `rolecast.optimize` takes."""
        raise NotImplementedError

    def text(self, output: Any) -> str:
        """The agent's last words."""
        raise NotImplementedError

    @pytest.fixture
    def provider(self) -> Iterator[Provider]:
        with Provider(_script, prices=_PRICES) as provider:
            yield provider

    @pytest.fixture
    def shop(self) -> _Shop:
        return _Shop()

    @_direct_or_not
    def test_replay_runs_a_tool_once_and_a_second_search_buys_nothing(
        self, provider: Provider, shop: _Shop, delegated: bool, tmp_path: Path
    ) -> None:
        plans = [_plan(_search("a"), _search("b"), small=[_search("b")]), _plan(_search("a"))]
        keywords: dict[str, Any] = {
            "tools": _REPLAY_ALL,
            "store": tmp_path,
            "cache": True,
            "delegated": delegated,
            "repeats": 2,
        }
        first = self._search(provider, shop, plans, **keywords)
        assert sorted(shop.log) == ["search a", "search a", "search b"]
        assert first.spent == pytest.approx(provider.billed + 3)
        results = {(trial.datapoint, str(use.arguments), use.result) for trial, use in _uses(first, "search")}
        assert len(results) == 3, "every combo gets the same result"
        for trial in first.trials:
            searches = sum(use.name == "search" for use in trial.tool_calls)
            assert sum(call.cost or 0 for call in trial.calls if call.kind == "charge") == searches > 0
        sent = len(provider.ledger)
        again = self._search(provider, shop, plans, **keywords)
        assert (again.spent, len(provider.ledger), len(shop.log)) == (0, sent, 3)
        assert sorted(trial.cost or 0 for trial in again.trials) == pytest.approx(
            sorted(trial.cost or 0 for trial in first.trials)
        )

    def test_an_error_is_not_kept(self, provider: Provider, shop: _Shop) -> None:
        shop.outages = 1
        result = self._search(provider, shop, [_plan(_search("a"))], tools=_REPLAY_ALL, repeats=2, concurrency=1)
        uses = [use for _, use in _uses(result, "search")]
        assert [(use.source, use.error) for use in uses] == [
            ("live", "ConnectionError: The index is down."),
            ("live", None),
            *[("replay", None)] * 2,
        ]

    def test_a_result_keeps_its_types(self, provider: Provider, shop: _Shop, tmp_path: Path) -> None:
        seen: list[Any] = []

        def score(expected: Any, output: Any, tool_calls: Sequence[ToolUse]) -> int:
            seen.append((tool_calls[0].result, self.text(output)))
            return 1

        for _ in range(2):
            keywords: dict[str, Any] = {"tools": _REPLAY_ALL, "store": tmp_path, "cache": True, "score": score}
            self._search(provider, shop, [_plan(("get_receipt", {}))], **keywords)
        assert shop.log == ["get_receipt"]
        assert isinstance(seen[0][0], Receipt) and seen == [seen[0]] * 4

    @_direct_or_not
    def test_a_stand_in_runs_in_place_of_its_tool_everywhere(
        self, provider: Provider, shop: _Shop, delegated: bool
    ) -> None:
        """With no labels there are references too, and with a subagent, a plain list of models and so discovery."""
        result = self._search(
            provider,
            shop,
            [],
            dataset=[_plan(("refund", {"order": 7}))],
            tools={"refund": lambda order, reason: f"noted {order + 1} {reason}"},
            delegated=delegated,
            baseline=True,
        )
        assert shop.log == []
        assert {self.text(output) for output in self._outputs} == {"noted 8 none"}
        assert {use.source for _, use in _uses(result, "refund")} == {"stand-in"}
        assert len(_uses(result, "refund")) == len(result.trials) >= 3

    def test_an_async_stand_in_serves_a_sync_tool(self, provider: Provider, shop: _Shop) -> None:
        async def stand_in(query: str) -> str:
            rolecast.charge(2)
            return query.upper()

        result = self._search(provider, shop, [_plan(_search("a"))], tools={"search": stand_in})
        assert ([use.result for _, use in _uses(result, "search")], shop.log) == (["A", "A"], [])
        assert result.spent == pytest.approx(provider.billed + 4)

    @_direct_or_not
    def test_a_misspelt_name_lets_no_tool_run(self, provider: Provider, shop: _Shop, delegated: bool) -> None:
        plans = [_plan(("refund", {"order": 7}))]
        with pytest.raises(UsageError, match="name 'refunds', and no such tool has been seen"):
            self._search(provider, shop, plans, tools={"refunds": "skip", "*": "live"}, delegated=delegated)
        assert shop.log == []

    def test_tools_with_no_mode_are_all_refused_before_any_call(self, provider: Provider, shop: _Shop) -> None:
        plans = [_plan(("refund", {"order": 7}))]
        with pytest.raises(UsageError, match="until each has a mode") as refused:
            self._search(provider, shop, plans, tools=None)
        assert not provider.ledger
        lines = str(refused.value).split("\n\n")[1]
        pasted = tomllib.loads(lines)["tools"]
        assert [pasted.get(name) for name in ("balance", "refund", "search")] == ["skip", "skip", None]
        result = self._search(provider, shop, plans, tools=pasted)
        assert shop.log == [] and len(_uses(result, "refund")) == 2

    def test_a_subagents_tools_need_modes_of_their_own(self, provider: Provider, shop: _Shop) -> None:
        plans, tools = [_plan(("refund", {"order": 7}))], {"ask_clerk": "live"}
        with pytest.raises(UsageError, match=r"has a mode: .*balance.*refund"):
            self._search(provider, shop, plans, tools=tools, delegated=True, others_live=False)
        assert shop.log == []

    @pytest.mark.parametrize("tools", [{"*": "skip", "get_receipt": "skip"}, {"refund": "skip", "get_receipt": "skip"}])
    def test_a_skipped_call_is_recorded_as_a_write_and_succeeds(
        self, provider: Provider, shop: _Shop, tools: Any
    ) -> None:
        result = self._search(provider, shop, [_plan(("refund", {"order": 7}), ("get_receipt", {}))], tools=tools)
        assert shop.log == []
        assert {self.text(output) for output in self._outputs} == {"The call succeeded. | The call succeeded."}
        for trial in result.trials:
            assert [(use.name, use.arguments, use.source, use.effect) for use in trial.tool_calls] == [
                ("refund", {"order": 7, "reason": "none"}, "skip", "write"),
                ("get_receipt", {}, "skip", "write"),
            ]

    @pytest.mark.parametrize(
        ("calls", "models"),
        [([], ["small", "large"]), ([("balance", {})], ["small", "large"]), ([("refund", {"order": 7})], ["small"])],
        ids=["no tool", "a read", "a write"],
    )
    def test_a_cascade_repeats_only_a_run_that_has_not_written(
        self, provider: Provider, shop: _Shop, calls: list[Any], models: list[str]
    ) -> None:
        stages = [{"clerk": "small"}, {"clerk": "large"}]
        cascade = Cascade(stages, verify=lambda output: False, read_only=["balance"])
        target = self.build(Clerk(provider.base_url, shop.tools()))
        run = rolecast.use(cascade, prices=provider.prices).run(target, _plan(*calls))
        assert list(dict.fromkeys(call.model for call in run.calls)) == models
        assert len(shop.log) == len(calls) * len(models)

        result = self._search(provider, shop, [_plan(*calls)], tools="skip", contenders={"careful": cascade})
        (trial,) = (trial for trial in result.trials if trial.name == "careful")
        assert [call.model for call in trial.calls] == [call.model for call in run.calls]

    @_direct_or_not
    @pytest.mark.parametrize("labelled", [True, False], ids=["labelled", "against the baseline"])
    def test_expected_tool_calls_are_scored(
        self, provider: Provider, shop: _Shop, labelled: bool, delegated: bool
    ) -> None:
        right, wrong = ("refund", {"order": 7}), ("refund", {"order": 8})
        plan = _plan(right, small=[wrong], large=[_search("a"), right])
        dataset = [(plan, [{"name": "refund", "arguments": {"order": 7}}]) if labelled else plan]
        result = self._search(provider, shop, [], dataset=dataset, score="tool_calls", delegated=delegated)
        for trial in result.trials:
            orders = [use.arguments["order"] for use in trial.tool_calls if use.name == "refund"]
            assert trial.score == (orders == [7])
        assert {trial.score for trial in result.trials} == {0, 1}

    def _search(
        self, provider: Provider, shop: _Shop, plans: Sequence[str], delegated: bool = False, **given: Any
    ) -> Result:
        self._outputs: list[Any] = []

        def score(expected: Any, output: Any) -> int:
            self._outputs.append(output)
            return 1

        keywords: dict[str, Any] = {
            "dataset": [(plan, "done") for plan in plans],
            "models": ["small", "large"] if delegated else {"clerk": ["small", "large"]},
            "score": score,
            "prices": provider.prices,
            "budget": math.inf,
            **BARE_SEARCH,
        }
        others_live = given.pop("others_live", True)
        if isinstance(tools := given.get("tools", {}), dict) and "*" not in tools and others_live:
            given["tools"] = {"*": "live", **tools}
        target = self.build(Clerk(provider.base_url, shop.tools(), delegated))
        result = rolecast.optimize(target, **keywords | given)
        assert [trial.error for trial in result.trials if trial.error] == []
        return result


def _search(query: str) -> tuple[str, dict[str, Any]]:
    return "search", {"query": query}


def _plan(*calls: Any, **by_model: Any) -> str:
    """A question that tells the scripted clerk which tools to call, one at a time."""
    return f"plan={json.dumps({'': calls, **by_model}).encode().hex()}"


def _script(request: Request) -> Any:
    question = re.findall(r"plan=\w+", request.text)[0]
    results = request.tool_results
    if Clerk.INSTRUCTIONS not in request.system:
        if results:
            return str(results[-1])
        parameter = next(iter(request.tools["ask_clerk"]["properties"]))
        return ToolCall("ask_clerk", {parameter: question})
    plans = json.loads(bytes.fromhex(question.removeprefix("plan=")))
    calls = plans.get(request.model, plans[""])
    return (
        ToolCall(*calls[len(results)])
        if len(results) < len(calls)
        else " | ".join(map(str, results)) or "No tool was needed."
    )


def _uses(result: Result, name: str) -> list[tuple[rolecast.Trial, ToolUse]]:
    return [(trial, use) for trial in result.trials for use in trial.tool_calls if use.name == name]
