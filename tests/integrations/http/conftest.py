import pytest

from rolecast_http import _adapting


@pytest.fixture(autouse=True)
def nothing_learnt(monkeypatch):
    """Ports are reused, so one test's lessons could otherwise apply to another's provider."""
    monkeypatch.setattr(_adapting, "_learnt", {})


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr("rolecast._engine.calls.pay.FIRST_BACKOFF", 0.001)
