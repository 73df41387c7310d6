"""The time in a prompt doesn't multiply the bill, or change an answer. Models and prices are simulated."""

import json
import re
import time
import uuid
from datetime import UTC, datetime, timedelta, timezone
from unittest import mock

import pytest

import rolecast
from core.engine.search.helpers import ask, billed_as, both, search, serve
from rolecast._engine.calls.volatile import without_readings

NOW = datetime(2026, 9, 23, 13, 7, 41, 250000, UTC)
DELHI, HONOLULU = timezone(timedelta(hours=5.5)), timezone(timedelta(hours=-10))


def keyed(text, now=NOW):
    with mock.patch("time.time", now.timestamp):
        return without_readings(json.dumps([text]).encode(), now.timestamp() - 5, lambda text: False)[0]


@pytest.mark.parametrize(
    "write",
    [
        datetime.isoformat,
        str,
        datetime.ctime,
        lambda now: now.astimezone(DELHI).isoformat(),
        lambda now: f"Time:{now.astimezone(HONOLULU):%d/%m/%Y %H:%M:%S}",
        lambda now: f"{now:%A, %B %d, %Y at %I:%M %p}".replace(" 0", " "),
        lambda now: f"Now\n{now:%H:%M:%S}",
        lambda now: f"t={now.timestamp()}",
        lambda now: f"t={now.timestamp() * 1000:.0f}",
    ],
)
def test_a_reading_is_left_out_and_an_older_time_is_not(write):
    later = NOW + timedelta(minutes=7, seconds=1.5)
    assert keyed(write(NOW)) == keyed(write(later), later) != keyed(write(NOW), later)
    assert keyed(write(NOW), later) == json.dumps([write(NOW)]).encode()


@pytest.mark.parametrize(
    "text",
    [
        "2025-09-23 13:07:41",
        "2026-09-21T13:07:41Z",
        "2026-09-23T13:07:59Z",
        "The train leaves at 13:07.",
        "The meeting is on 2026-09-23 at 16:07.",
        "Lap 15:07:41",
        "\n".join(f"13:07:{second} ok" for second in range(30, 50)),
        "\n".join(f"2026-09-23 {hour:02}:07:41 ok" for hour in range(9)),
        f"Order 9{NOW.timestamp():.0f} or {NOW.timestamp():.0f}7",
    ],
)
def test_a_time_of_the_data_stays(text, monkeypatch):
    monkeypatch.setattr(time, "localtime", time.gmtime)
    assert keyed(text) == json.dumps([text]).encode()


def test_the_date_and_the_zone_stay():
    tomorrow = NOW + timedelta(days=1)
    assert keyed(str(NOW)) != keyed(str(tomorrow), tomorrow)
    assert keyed(str(NOW)) != keyed(str(NOW + timedelta(hours=1)))


def run(provider, stamp, count=2, **given):
    def agent(question):
        text = f"[{stamp()}] {question}"
        with rolecast.role("planner"):
            plan = ask(provider, text)
        with rolecast.role("solver"):
            ask(provider, f"{text} {plan}")
        return "yes" if plan in ("yes", text) else "another trial's answer"

    return search(provider, agent, count, **{"models": {"solver": both(provider)}, "baseline": True} | given)


def test_calls_are_shared_for_an_hour():
    with serve() as provider:
        assert run(provider, datetime.now).notes == []
        assert len(provider.ledger) == 2 * (1 + 3)
        assert re.match(r"\[\d{4}-.*:\d\d", provider.ledger[0].prompt)
        assert run(provider, datetime.now).spent == 0
        with mock.patch("rolecast._engine.calls.volatile.SHARED_SECONDS", 0):
            assert run(provider, datetime.now).spent > 0


@pytest.mark.parametrize("stamp", [datetime.now, time.time, uuid.uuid4])
def test_an_answer_that_repeats_the_text_is_not_shared(stamp):
    with serve(lambda request: request.prompt) as provider:
        assert [trial.score for trial in run(provider, stamp).trials] == [1] * 6


def test_a_time_in_the_input_is_data():
    now = datetime.now(UTC)
    with serve() as provider:
        for seconds in (0, 3):
            with mock.patch("time.time", lambda seconds=seconds: now.timestamp() + seconds):
                search(provider, dataset=[(f"It broke at {now}", "yes")])
    assert len(provider.ledger) == 1


def test_a_search_stops_before_a_fresh_id_has_cost_much_and_goes_on_with_the_pattern():
    with serve(lambda request: billed_as("yes", *(1000 if "yes" not in request.prompt else 1,) * 2)) as provider:
        with pytest.raises(rolecast.UsageError, match=r"bought before.*cache=False") as stopped:
            run(provider, uuid.uuid4, 2, study="s", concurrency=1, models={"solver": [*both(provider), "judge"]})
        assert provider.billed < 2 * 4 * 0.06
        pattern = re.search(r"\[r'(.*)'\]", str(stopped.value))[1]
        assert len(run(provider, uuid.uuid4, 4, study="s", volatile=pattern).trials) == 12
        assert len(run(provider, uuid.uuid4, 4, cache=False).trials) == 12
