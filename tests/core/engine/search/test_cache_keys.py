"""Requests that could be answered differently never share a cached call, and those that can't still do."""

import dataclasses
import enum
import functools
import json
import re
import sqlite3
import threading
import uuid
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from core.engine.search.helpers import PRICES, ask, by_model, search, serve
from rolecast import Model
from rolecast._util.user_code import settings_of
from rolecast.testing import Provider


def by_key(request):
    return "yes" if "good" in request.headers.get("authorization", "") else "no"


@pytest.fixture
def gateway(monkeypatch):
    monkeypatch.setenv("GOOD", "good-1")
    monkeypatch.setenv("BAD", "bad-1")
    with Provider(by_key, prices=PRICES | {"written": PRICES["base"]}) as provider:
        yield provider


def scores(provider, *variables):
    models = [Model("weak", base_url=provider.base_url, api_key_env=name, label=name) for name in variables]
    return {name: combo.score for name, combo in by_model(search(provider, count=1, models={"agent": models})).items()}


def test_candidates_that_differ_in_key_share_nothing_and_rotation_loses_nothing(gateway, monkeypatch):
    assert (scores(gateway, "GOOD"), scores(gateway, "BAD")) == ({"GOOD": 1}, {"BAD": 0})
    monkeypatch.setenv("GOOD", "good-2")
    assert scores(gateway, "BAD", "GOOD") == {"GOOD": 1, "BAD": 0}
    assert len(gateway.ledger) == 2


def test_an_entry_of_version_1_serves_a_model_with_its_own_key_unless_it_has_a_twin(gateway):
    scores(gateway, "GOOD")
    with closing(sqlite3.connect(".rolecast/store.sqlite", isolation_level=None)) as store:
        store.execute("UPDATE calls SET key = substr(key, 1, 36), facts = json_remove(facts, '$[5]')")
        store.execute("PRAGMA user_version = 2")  # So that it is migrated when it is next opened.
    assert scores(gateway, "GOOD") == {"GOOD": 1} and len(gateway.ledger) == 1
    assert scores(gateway, "GOOD", "BAD") == {"GOOD": 1, "BAD": 0}


@pytest.mark.parametrize("labelled", [False, True])
def test_model_objects_that_differ_in_key_share_nothing(gateway, labelled):
    from langchain_openai import ChatOpenAI

    from core.serving.helpers import graph_of

    def outcomes(*keys):
        objects = [ChatOpenAI(model="weak", base_url=gateway.base_url, api_key=key) for key in keys]
        models = [Model(llm, label=key[:3] if labelled else None) for llm, key in zip(objects, keys, strict=True)]
        result = search(gateway, graph_of(gateway), dataset=[({"question": "q"}, "yes")], models={"solver": models})
        return [trial.score for trial in sorted(result.trials, key=lambda trial: order(result, trial))]

    def order(result, trial):
        return [each.label for each in result._snapshot.space.candidates[0]].index(trial.combo["solver"])

    assert outcomes("good-1", "bad-1") == [1, 0]
    assert outcomes("bad-1", "good-2" if labelled else "good-1") == [0, 1]
    assert [entry.model for entry in gateway.ledger].count("weak") == 2


@pytest.mark.parametrize(
    ("header", "bought"),
    [
        *((name, 2) for name in ("x-portkey-config", "x-portkey-virtual-key", "Helicone-Target-URL", "X-Routing-Key")),
        *((name, 1) for name in ("Authorization", "x-portkey-api-key", "Helicone-Auth", "X-Request-ID", "X-Title")),
        *((name, 1) for name in ("traceparent", "Idempotency-Key", "session_id", "Ocp-Apim-Subscription-Key")),
    ],
)
def test_a_header_counts_unless_it_is_known_not_to_route(header, bought):
    with serve() as provider:
        for value in ("one", "two", "one"):
            search(provider, functools.partial(ask, provider, extra_headers={header: value}), 1)
    assert len(provider.ledger) == bought


@dataclasses.dataclass
class Style:
    tone: str
    api_key: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)


class Plain:
    def __init__(self, tone):
        self.tone, self.lock, self.owner = tone, threading.Lock(), self


class Slotted:
    __slots__ = ("tone",)

    def __init__(self, tone):
        self.tone = tone


Tone = enum.Enum("Tone", "old new")
HOLDERS = {
    "dataclass": Style,
    "object": Plain,
    "slots": Slotted,
    "namespace": lambda tone: SimpleNamespace(tone=tone),
    "enum": Tone.__getitem__,
    "set": lambda tone: {tone},
    "path": Path,
    "bytes": str.encode,
    "pattern": lambda tone: re.compile("a" * 300 + tone),
    "closure": lambda tone: lambda: tone,
    "partial": lambda tone: functools.partial(print, tone),
    "deep": lambda tone: [[[[[[tone]]]]]],
}


@pytest.mark.parametrize("kind", HOLDERS)
def test_a_setting_shows_whatever_holds_it(kind):
    old, again, new = (json.dumps(settings_of({"style": HOLDERS[kind](tone)})) for tone in ("old", "old", "new"))
    assert old == again != new


def test_a_custom_clients_settings_are_part_of_the_key():
    from autogen_agentchat.agents import AssistantAgent
    from autogen_core.models import CreateResult, RequestUsage
    from autogen_ext.models.replay import ReplayChatCompletionClient

    class Client(ReplayChatCompletionClient):
        async def create(self, messages, **options):
            made.append(self.style.tone)
            return CreateResult(finish_reason="stop", content=self.style.tone, usage=RequestUsage(5, 5), cached=False)

    def score(tone):
        client = Client([])
        client.model, client.style = "weak", Style(tone)
        models = {"solver": [Model(client, price=PRICES["weak"])]}
        return search(provider, lambda: AssistantAgent("solver", client), 1, models=models).best.score

    made = []
    with serve() as provider:
        assert [score(tone) for tone in ("yes", "no", "yes")] == [1, 0, 1]
    assert made == ["yes", "no"]


def test_headers_count_where_the_wire_is_not_seen():
    from langchain_core.language_models import FakeListChatModel

    from rolecast_langgraph._exchange import fingerprint

    class Unseen(FakeListChatModel):
        client_kwargs: dict

    def key(**headers):
        return fingerprint(Unseen(responses=["a"], client_kwargs={"headers": headers}), [], {})

    assert key(route="a", authorization="one") == key(route="a", authorization="two") != key(route="b")
