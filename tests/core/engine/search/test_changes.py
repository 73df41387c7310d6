"""A continued study notices the values that are bound to its code, and not what merely differs between runs."""

import functools
import importlib
import re
import sys
from pathlib import Path

import pytest

import rolecast
from core.engine.search.helpers import ask, search, serve
from core.engine.search.test_cache_keys import HOLDERS


@pytest.fixture(scope="module")
def provider():
    with serve() as running:
        yield running


def check_noticed(run, what):
    run("old")
    assert run("old").spent
    with pytest.raises(rolecast.UsageError, match=f"last ran, {what} changed"):
        run("new")


def graded(expected, output, rule=None):
    return rule is not None


class Grader:
    def __init__(self, rule):
        self.rule, self.calls = rule, 0

    def __call__(self, expected, output):
        self.calls += 1
        return self.rule is not None


@pytest.mark.parametrize("kind", [*HOLDERS, "dict"])
def test_a_scorers_partial_argument(provider, kind):
    make = HOLDERS.get(kind, lambda tone: {"tone": tone})
    check_noticed(
        lambda tone: search(provider, count=1, study="s", score=functools.partial(graded, rule=make(tone))),
        "the scorer's source",
    )


@pytest.mark.parametrize("holder", [Grader, lambda rule: lambda expected, output: graded(expected, output, rule)])
def test_a_scorers_other_settings(provider, holder):
    check_noticed(
        lambda tone: search(provider, count=1, study="s", score=holder(re.compile(tone))), "the scorer's source"
    )


def test_the_options_of_a_built_in_scorer_that_the_users_scorer_calls(provider):
    def run(tone):
        inner = rolecast.scorers.exact(case_sensitive=tone == "new")
        return search(provider, count=1, study="s", score=lambda expected, output: inner(expected, output))

    check_noticed(run, "the scorer's source")


def test_a_scorers_argument_that_is_named_key(provider):
    def field(expected, output, key):
        return key in output

    check_noticed(
        lambda tone: search(provider, count=1, study="s", score=functools.partial(field, key=tone)),
        "the scorer's source",
    )


cutoff, scored, log = 0.5, 0, []


def above_cutoff(expected, output):
    global scored
    scored += 1
    log.append(output)
    return len(output) > cutoff


def test_a_scorers_lowercase_global_but_not_its_count_or_log(provider, monkeypatch):
    def run(tone):
        monkeypatch.setitem(globals(), "cutoff", {"old": 0.5, "new": 0.9}[tone])
        return search(provider, count=1, study="s", score=above_cutoff)

    check_noticed(run, "the scorer's source")


@pytest.mark.parametrize("holder", [int, Grader])
def test_an_agents_partial_argument_but_not_its_key_or_url(provider, holder):
    def agent(depth, place, question, api_key):
        return ask(provider, question)

    def run(tone):
        bound = functools.partial(agent, holder({"old": 1, "new": 2}[tone]), next(fresh), api_key=next(fresh))
        return search(provider, bound, 1, study="s")

    fresh = (f"http://127.0.0.1:{port}" for port in range(9))
    check_noticed(run, "the agent's source")


GRAPH = """
from langgraph.graph import START, StateGraph
from core.engine.search.helpers import ask

def build(provider):
    def agent(state):
        return {"answer": ask(provider, "TONE")}
    return StateGraph(dict).add_node(agent).add_edge(START, "agent").compile()
"""
TEAM = """
from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from released.frozen_app.teams import INFO
import sys

def look_up(word: str) -> str:
    return "TONE"

def build(provider):
    client = OpenAIChatCompletionClient(model="base", base_url=provider.base_url, api_key="any", model_info=INFO)
    return lambda: AssistantAgent("agent", client, tools=[getattr(sys.modules[__name__], "look_up")])
"""


@pytest.mark.parametrize("name", ["langgraph_app", "langchain_app", "rolecast_app", "autogen_app"])
def test_a_module_that_is_named_like_a_framework(provider, monkeypatch, name):
    source, input = (TEAM, "q") if name == "autogen_app" else (GRAPH, {"question": "q"})
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(tone):
        Path(f"{name}.py").write_text(source.replace("TONE", tone))
        importlib.invalidate_caches()
        try:
            agent = importlib.import_module(name).build(provider)
            return search(provider, agent, dataset=[(input, "yes")], study="s", tools="live")
        finally:
            del sys.modules[name]

    check_noticed(run, "the agent's source")
