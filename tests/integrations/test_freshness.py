"""In each framework, the time in a prompt is no new request, and other instructions are. Models are simulated."""

import importlib
import sqlite3
from contextlib import closing
from datetime import datetime

import pytest

from rolecast import UsageError
from rolecast.testing import Provider, integration_suite
from rolecast.testing.integration_suite import Blueprint

SUITES = {
    "http": "TestPlainFunction",
    "langgraph": "TestLangGraph",
    "autogen": "TestAutoGen",
    "openai_agents": "TestOpenAIAgents",
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", SUITES)
def test_a_continued_study_notices_other_instructions_but_not_another_date(name, stream, monkeypatch):
    suite = getattr(importlib.import_module(f"integrations.{name}.test_contract"), SUITES[name])()

    def run(policy, when):
        texts = {"planner": f"You are the planner. It is {when}.", "solver": f"You are the solver. {policy}"}
        monkeypatch.setattr(Blueprint, "instructions", lambda self, role: texts[role])
        return suite._search(provider, {"solver": ["small"]}, stream=stream, cache=True, store="store", study="s")

    with Provider(integration_suite._script, prices=integration_suite._PRICES) as provider:
        for variable, value in provider.env().items():
            monkeypatch.setenv(variable, value)
        run("Be kind.", datetime(2026, 1, 30, 9, 15))
        run("Be kind.", datetime.now())
        with closing(sqlite3.connect("store/store.sqlite")) as store, store:  # So that only the requests can show it.
            store.execute("UPDATE studies SET design = json_set(design, '$.sources', json('{}'))")
        with pytest.raises(UsageError, match="the requests of role 'solver"):
            run("Be stern.", datetime.now())
    assert len(provider.ledger) == 3
