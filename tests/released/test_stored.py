"""What a release stored still opens, and the calls that it paid for aren't bought again."""

import functools
import gzip
import json
import math
import re
from pathlib import Path

import pytest

import rolecast
from released.frozen_app import helpers
from released.frozen_app.functions import solve
from released.releases import RELEASES
from released.studies import ADDRESS, EASY, HARD, STUDIES, facts, serving
from released.write_fixtures import FIXTURES

REPRICED = ADDRESS.model("small", price=rolecast.Price(7, 7))

pytestmark = pytest.mark.parametrize("release", RELEASES)


@pytest.fixture(scope="module")
def shared_provider():
    with serving() as provider:
        yield provider


@pytest.fixture
def bought(shared_provider):
    """The requests that have reached the provider during this test."""
    before = len(shared_provider.ledger)
    return lambda: shared_provider.ledger[before:]


@pytest.fixture
def written(release):
    """Unpacks the release's files into this test's folder, and gives its record of the studies."""
    Path(".rolecast").mkdir()
    for packed in (FIXTURES / release).glob("*.gz"):
        folder = Path(".rolecast" if packed.stem == "store.sqlite" else ".")
        (folder / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    return json.loads(Path("studies.json").read_text())


def today(name):
    """The stored search, with the steps that the changelog asks for. The fixtures only get older."""
    return functools.partial(STUDIES[name](), cache_days=math.inf, tools="live")


@pytest.mark.parametrize("name", STUDIES)
def test_a_stored_study_continues_and_a_new_one_reuses_its_calls(written, bought, name):
    stored = written["results"][name]
    assert facts(rolecast.Store().load(name)) == stored

    for _ in range(2):  # The second time, its code is checked too.
        assert facts(today(name)(study=name)) == stored

    fresh = today(name)(study="new")
    assert bought() == []
    assert facts(fresh) == stored


def test_a_changed_model_is_noticed(written):
    with pytest.raises(rolecast.UsageError, match="model small changed"):
        today("chat")(study="chat", models={role: [REPRICED] for role in ("planner", "solver")})


def test_its_code_is_checked_from_the_first_time_that_it_continues(written, bought, monkeypatch):
    for _ in range(2):
        notes = today("chat")(study="chat").notes
        assert sum("requests were checked for changes" in note for note in notes) == 1
    monkeypatch.setitem(helpers.PROMPTS, "plan", "Make another plan.")
    with pytest.raises(rolecast.UsageError, match="the agent's source"):
        today("chat")(study="chat")
    today("chat")(study="new")
    assert bought() and all("another plan" in entry.prompt for entry in bought())


def test_a_combo_file_serves_and_its_feedback_log_goes_on(written, bought):
    feedback = rolecast.Feedback("feedback.sqlite")
    feedback.record(Path("unrated.txt").read_text(), correction="6")
    run = rolecast.use("combo.yaml", feedback=feedback).run(lambda text: solve(text, "small"), HARD.format(0))
    feedback.record(run.id, True)

    assert (run.output, [entry.model for entry in bought()]) == ("4", ["large"])
    assert [(each.runs, each.outcomes) for each in feedback.standings] == [(3, 3)]
    rows = map(json.loads, feedback.export("corrected.jsonl").read_text().splitlines())
    assert [(row["input"], row["expected"]) for row in rows] == [("2 + 3", "5"), ("3 + 3", "6")]


def test_a_router_serves(written, bought):
    deployment = rolecast.use("router.json")
    assert [deployment.run(solve, kind.format(7)).output for kind in (EASY, HARD)] == ["4", "4"]
    assert [entry.model for entry in bought()] == ["small", "large"]


def test_no_fixture_holds_a_path_of_the_machine_that_wrote_it(release):
    files = {packed.name: gzip.decompress(packed.read_bytes()) for packed in (FIXTURES / release).glob("*.gz")}
    assert files and not [name for name, data in files.items() if re.search(rb"/(tmp|home|Users|root|work)/", data)]
