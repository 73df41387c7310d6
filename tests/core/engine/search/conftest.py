import pytest

from rolecast._engine.calls import pay


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(pay, "FIRST_BACKOFF", 0.002)
