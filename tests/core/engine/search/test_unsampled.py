"""A study that an earlier release stored has no samples of its requests."""

from pathlib import Path

import pytest

import rolecast
from core.engine.search.helpers import ask, search, serve


def test_its_trials_must_still_find_their_calls(monkeypatch):
    def agent(question):
        return ask(provider, Path("prompt.txt").read_text() + question)

    monkeypatch.setattr("rolecast._extensions.changed_requests._sampled", lambda *arguments: [])
    Path("prompt.txt").write_text("Be brief. ")
    with serve() as provider:
        search(provider, agent, study="s")
        search(provider, agent, study="s")
        Path("prompt.txt").write_text("Be thorough. ")
        with pytest.raises(rolecast.UsageError, match="the requests of role 'agent' changed"):
            search(provider, agent, study="s")
    assert len(provider.ledger) == 4
