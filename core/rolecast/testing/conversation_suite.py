"""The tests of conversations that every integration must pass, against the scripted provider. They need pytest.

Subclass `ConversationSuite` or `ApprovalSuite` under a name that starts with `Test`, and write its `build`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import pytest

import rolecast
from rolecast import Conversation, Price, Result, UsageError
from rolecast._inputs.scoring.scorers import exact
from rolecast.testing import Provider, Request, ToolCall
from rolecast.testing.integration_suite import BARE_SEARCH

__all__ = ["ApprovalSuite", "ConversationSuite", "Desk"]

_PRICES = {"base": Price(20, 40), "small": Price(1, 2), "large": Price(5, 10), "person": Price(100, 200)}
_CANDIDATES = ["openai:small", "anthropic:large"]
_SIMULATED = Conversation("openai:person", max_turns=4)


@dataclass(frozen=True)
class Desk:
    """An agent of one role, `clerk`, which calls `model` at `base_url`, an OpenAI endpoint, and is offered `tool`.

    With `asks_first`, it stops for approval before it runs the tool, in its framework's own way.
    """

    base_url: str
    tool: Callable[[str], str]
    asks_first: bool = False
    model: str = "base"
    api_key: str = "written-key"
    instructions: str = "You are the clerk."


class ConversationSuite:
    """Tests that an integration plays a conversation on one fresh thread."""

    def build(self, desk: Desk) -> Any:
        """What `rolecast.optimize` takes."""
        raise NotImplementedError

    @pytest.fixture
    def provider(self, monkeypatch: pytest.MonkeyPatch) -> Iterator[Provider]:
        with Provider(_script, prices=_PRICES) as provider:
            for name, value in provider.env().items():
                monkeypatch.setenv(name, value)
            yield provider

    def test_each_conversation_has_a_thread_of_its_own_and_the_scorer_gets_it_whole(self, provider: Provider) -> None:
        scripts = [[f"item{number}a", f"book item{number}b", f"item{number}c"] for number in range(3)]
        scored = []

        def score(expected: Any, output: Any, input: list[str]) -> bool:
            scored.append((input, output))
            return True

        result = self._search(provider, scripts, score=score, models={"clerk": _CANDIDATES})
        assert [trial.error for trial in result.trials] == [None] * 6 and len(scored) == 6
        for turns, output in scored:
            first, second, third = (turn.removeprefix("book ") for turn in turns)
            replies = [f"heard {first}", f"booked {second}", f"heard {first} {second} {third} after 1 tool"]
            assert [message["content"] for message in output.messages[::2]] == turns
            assert [message["content"] for message in output.messages[1::2]] == replies
            assert output.ended == "script" and exact(replies[-1], output) == 1
        for trial in result.trials:
            assert [call.model for call in trial.calls] == [trial.combo["clerk"]] * 4
            assert len(trial.output["messages"]) == 6
        assert result.spent == pytest.approx(provider.billed)

    def test_a_simulated_user_is_spent_on_but_is_no_role_and_no_cost(self, provider: Provider) -> None:
        result = self._search(provider, ["Name 2 items."], conversation=_SIMULATED, models=["small"])
        (trial,) = result.trials
        assert list(trial.combo.values()) == ["small"] and len(trial.role_costs) == 1
        said = [message["content"] for message in trial.output["messages"]]
        assert (said, trial.output["ended"]) == (["item1", "heard item1", "item2", "heard item1 item2"], "user")
        assert [call.model for call in trial.calls if call.scoring] == ["openai:person"] * 3
        assert trial.cost == pytest.approx(_billed_for(provider, "small"))
        assert result.spent == pytest.approx(provider.billed)

    def test_a_second_search_of_conversations_buys_nothing(self, provider: Provider, tmp_path: Path) -> None:
        given: dict[str, Any] = {"models": {"clerk": _CANDIDATES}, "cache": True, "store": tmp_path}
        given["conversation"] = _SIMULATED
        first = self._search(provider, ["Name 2 items."], study="first", **given)
        assert [entry.model for entry in provider.ledger].count("person") == 3, "combos that say the same share a user"
        again = self._search(provider, ["Name 2 items."], study="again", **given)
        assert again.spent == 0 < first.spent == pytest.approx(provider.billed)
        assert [trial.output["ended"] for trial in again.trials] == ["user"] * 2

    def test_calls_in_a_harness_inside_the_agent_are_left_as_written(self, provider: Provider) -> None:
        def book(item: str) -> str:
            """Book an item."""
            body = {"model": "person", "messages": [{"role": "system", "content": "Name 0 items."}]}
            with rolecast.harness(), httpx.Client(verify=False) as client:
                client.post(f"{provider.base_url}/chat/completions", json=body).raise_for_status()
            return "booked"

        (trial,) = self._search(provider, [["book item1"]], Desk(provider.base_url, book), models=["small"]).trials
        assert (trial.error, len(trial.combo)) == (None, 1)
        assert [(call.model, call.scoring) for call in trial.calls][1:] == [("person", True), ("small", False)]
        assert trial.cost == pytest.approx(_billed_for(provider, "small"))

    def test_a_tool_is_replayed_turn_by_turn_and_the_scorer_gets_the_calls_of_all_turns(
        self, provider: Provider
    ) -> None:
        ran = []

        def book(item: str) -> str:
            """Book an item."""
            ran.append(item)
            return f"booking {len(ran)}"

        turns = ["book item1", "book item2", "book item1"]
        expected = [{"name": "book", "arguments": {"item": turn.split()[1]}} for turn in turns]
        given: dict[str, Any] = {"dataset": [(turns, expected)], "score": "tool_calls", "tools": {"book": "replay"}}
        result = self._search(provider, [], Desk(provider.base_url, book), models={"clerk": _CANDIDATES}, **given)
        assert ran == ["item1", "item2", "item1"] and [trial.score for trial in result.trials] == [1, 1]
        for trial in result.trials:
            replies = [message["content"] for message in trial.output["messages"][1::2]]
            assert replies == ["booking 1", "booking 2", "booking 3"]

    def test_a_name_that_matches_no_tool_is_refused_before_the_agents_first_call(self, provider: Provider) -> None:
        with pytest.raises(UsageError, match="Did you mean 'book'"):
            self._search(provider, ["Name 2 items."], conversation=_SIMULATED, tools={"boook": "replay"})
        assert {entry.model for entry in provider.ledger} <= {"person"}

    def _search(self, provider: Provider, inputs: list[Any], desk: Desk | None = None, **given: Any) -> Result:
        keywords: dict[str, Any] = {
            "dataset": [(input, "-") for input in inputs],
            "conversation": True,
            "models": {"clerk": ["openai:small"]},
            "score": lambda expected, output: 1,
            "prices": provider.prices,
            "tools": "live",
            **BARE_SEARCH,
        }
        return rolecast.optimize(self.build(desk or Desk(provider.base_url, book)), **keywords | given)


class ApprovalSuite(ConversationSuite):
    """For a framework that can stop before a tool to ask."""

    @pytest.mark.parametrize(
        ("turns", "on_interrupt", "booked"),
        [
            (["book item1", "Yes, please.", "item2"], None, ["item1"]),
            (["book item1", "No, too dear.", "item2"], None, []),
            (["book item1", "book item2"], True, ["item1", "item2"]),
            (["book item1", "book item2"], lambda question: "item2" in str(question), ["item2"]),
            (["book item1"], None, []),
        ],
        ids=["yes", "no", "always", "by a function", "never answered"],
    )
    def test_a_request_for_approval_is_answered(
        self, provider: Provider, turns: list[str], on_interrupt: Any, booked: list[str]
    ) -> None:
        ran = []

        def book(item: str) -> str:
            """Book an item."""
            ran.append(item)
            return f"booked {item}"

        desk = Desk(provider.base_url, book, asks_first=True)
        (trial,) = self._search(provider, [turns], desk, conversation=Conversation(on_interrupt=on_interrupt)).trials
        assert (trial.error, ran) == (None, booked)
        messages = trial.output["messages"]
        assert messages[1]["interrupt"] == {"approve": [{"name": "book", "arguments": {"item": "item1"}}]}
        assert [message["content"] for message in messages[::2] if message["content"] in turns] == turns
        assert any("too dear" in str(entry.request.tool_results) for entry in provider.ledger) == ("dear" in str(turns))

    def test_only_an_approved_call_reaches_a_stand_in_and_the_scorer(self, provider: Provider) -> None:
        desk = Desk(provider.base_url, book, asks_first=True)
        turns = ["book item1", "No.", "book item2", "Yes."]
        (trial,) = self._search(provider, [turns], desk, tools={"book": lambda item: f"pretended {item}"}).trials
        assert [(use.source, use.arguments) for use in trial.tool_calls] == [("stand-in", {"item": "item2"})]
        assert trial.output["messages"][-1]["content"] == "pretended item2"


def book(item: str) -> str:
    """Book an item."""
    return f"booked {item}"


def _script(request: Request) -> Any:
    return _as_user(request) if request.model == "person" else _as_clerk(request)


def _as_user(request: Request) -> str:
    chat = json.loads(request.prompt) if request.prompt.startswith("[") else []
    number = 1 + sum(message["role"] == "user" for message in chat)
    return f"item{number}" if number <= int(re.findall(r"Name (\d+) items", request.system)[0]) else "[END]"


def _as_clerk(request: Request) -> Any:
    last = request.messages[-1]
    if last.role == "tool":
        return last.text
    if last.text.startswith("book "):
        return ToolCall("book", {"item": last.text.removeprefix("book ")})
    items = re.findall(r"item\w+", " ".join(message.text for message in request.messages if message.role == "user"))
    tools = sum(message.role == "tool" for message in request.messages)
    return " ".join(["heard", *items, *([f"after {tools} tool"] if tools else [])])


def _billed_for(provider: Provider, model: str) -> float:
    return sum(entry.cost or 0.0 for entry in provider.ledger if entry.model == model)
