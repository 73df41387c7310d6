import asyncio
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import rolecast
from core.serving.feedback.helpers import agent, combo_file, serve
from rolecast import Dataset, Feedback, RolecastWarning, StoreError, UsageError


def deploy(*log, **keywords):
    feedback = Feedback(*log, **keywords)
    return rolecast.use(combo_file(), feedback=feedback), feedback


def tally(feedback):
    (standing,) = feedback.standings
    return standing.runs, standing.outcomes, standing.score


def pairs(path):
    return [(point.input, point.expected) for point in Dataset.load(path)]


def test_a_second_outcome_replaces_the_first_and_no_file_is_made():
    deployment, feedback = deploy()
    first, second = deployment.run(agent, "a"), asyncio.run(deployment.arun(agent, "b", tag="t"))
    feedback.record(first.id, True)
    feedback.record(second.id, 0.5)
    assert tally(feedback) == (2, 2, 0.75) and feedback.standings[0].cost == pytest.approx(0.004)
    feedback.record(first.id, correction="right")
    assert tally(feedback) == (2, 2, 0.25) and not os.listdir()


def test_corrections_become_a_dataset():
    deployment, feedback = deploy()
    rows = [("=1+1\u2028é\n", 0), ({"question": "why", "n": 2}, {"answer": False}), (["a", "b"], "x")]
    feedback.record(deployment.run(agent, rows[0][0]).id, correction="an earlier try")
    for input, expected in rows:
        feedback.record(deployment.run(agent, input, tag="billing").id, correction=expected)
    feedback.record(deployment.run(agent, "uncorrected").id, False)
    path = feedback.export("next.jsonl")
    assert pairs(path) == rows and path.stat().st_mode & 0o077 == 0


def test_the_input_is_kept_as_it_came_and_feedback_may_come_during_the_run():
    deployment, feedback = deploy()
    state = {"messages": ["hi"], "api_key": "key-of-the-test"}
    with deployment.start(state, id="mine\ud800"):
        state["messages"].append("the agent's reply")
        feedback.record("mine\ud800", correction="hello")
    assert pairs(feedback.export("next.jsonl")) == [({"messages": ["hi"], "api_key": "<hidden>"}, "hello")]


def test_runs_without_an_input_are_not_exported_in_silence():
    deployment, feedback = deploy()
    with pytest.raises(UsageError, match="No run has a correction"):
        feedback.export("next.jsonl")
    for input in (None, "kept"):
        feedback.record(deployment.run(agent, input).id, correction="x")
    with pytest.warns(RolecastWarning, match="1 corrected run"):
        assert pairs(feedback.export("next.jsonl")) == [("kept", "x")]
    deployment, feedback = deploy(keep_inputs=False)
    feedback.record(deployment.run(agent, "private").id, correction="x")
    with pytest.raises(UsageError, match="keep_inputs"):
        feedback.export("next.jsonl")


def test_old_runs_go_while_their_corrections_and_counts_stay():
    deployment, feedback = deploy(keep=5)
    old = deployment.run(agent, "old")
    feedback.record(old.id, correction="x")
    serve(deployment, feedback, 9, 1.0)
    with pytest.raises(UsageError, match="keep="):
        feedback.record(old.id, True)
    assert tally(feedback) == (10, 10, 0.9) and pairs(feedback.export("next.jsonl")) == [("old", "x")]


@pytest.mark.parametrize(
    ("error", "count_errors", "outcomes"),
    [(ValueError, True, 1), (ValueError, False, 0), (KeyboardInterrupt, True, 0), (rolecast.Unavailable, True, 0)],
)
def test_an_agent_that_raises_has_failed(error, count_errors, outcomes):
    deployment, feedback = deploy(count_errors=count_errors)
    with pytest.raises(error), deployment.start("a"):
        raise error
    assert tally(feedback)[1:] == (outcomes, 0.0 if outcomes else None)


def test_threads_and_other_processes_share_a_private_log():
    deployment, feedback = deploy("logs/feedback.sqlite")
    ids = [deployment.run(agent, "late").id for _ in range(100)]
    code = "import sys, rolecast; f = rolecast.Feedback(sys.argv[1]); [f.record(id, True) for id in sys.argv[2:]]"
    others = [subprocess.Popen([sys.executable, "-c", code, "logs/feedback.sqlite", *ids[n::2]]) for n in range(2)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: serve(deployment, feedback, 50, 1.0), range(6)))
    assert [other.wait() for other in others] == [0, 0]
    assert tally(Feedback("logs/feedback.sqlite")) == (400, 400, 1.0)
    assert all(file.stat().st_mode & 0o077 == 0 for file in Path("logs").iterdir())


FORKING = """
import os, sys, rolecast
feedback = rolecast.Feedback(sys.argv[1] or None)
with feedback._log.transaction() as log:
    log.execute("INSERT INTO runs (id, combo, tag, exploring) VALUES ('before', '', '', 0)")
    log.execute("INSERT INTO combos (combo) VALUES ('')")
if not os.fork():
    try:
        feedback.record('before', True)
    finally:
        os._exit(0)
os.wait()
print(feedback.standings[0].outcomes)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(("log", "shared"), [("feedback.sqlite", "1"), ("", "0")])
def test_a_forked_worker_shares_only_a_file(log, shared):
    assert subprocess.check_output([sys.executable, "-c", FORKING, log], text=True).strip() == shared


@contextmanager
def locked():
    with closing(sqlite3.connect("feedback.sqlite", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def unwritable(feedback):
    feedback._log.query("PRAGMA query_only = 1")
    yield
    feedback._log.query("PRAGMA query_only = 0")


@pytest.mark.parametrize("trouble", [lambda feedback: locked(), unwritable], ids=["locked", "broken"])
def test_a_log_that_cannot_be_written_holds_up_no_run_and_loses_no_outcome(trouble, caplog):
    heard = []
    feedback = Feedback("feedback.sqlite", reference=0.95, on_drift=heard.append)
    with trouble(feedback):
        deployment = rolecast.use(combo_file(), feedback=feedback)
        for number in range(120):  # Several batches.
            feedback.record(asyncio.run(deployment.arun(agent, "a")).id, number < 60)
        with pytest.raises(ZeroDivisionError):
            deployment.run(lambda input: 1 / 0, "failed")
        feedback.record("mistyped", True)
        feedback.record(deployment.run(agent, "last").id, correction="x")
        assert Path("feedback.sqlite-queue").stat().st_mode & 0o077 == 0
    assert tally(feedback) == (122, 122, pytest.approx(60 / 122))
    assert pairs(feedback.export("next.jsonl")) == [("last", "x")]
    feedback._log._retrying.join()
    assert heard and sorted(heard, key=lambda alert: alert.time) == feedback.alerts
    assert "no run 'mistyped'" in caplog.text and not os.listdir("feedback.sqlite-queue")


def test_exploring_goes_on_serving_while_the_log_is_locked():
    feedback = Feedback("feedback.sqlite", explore=0.5)
    deployment = rolecast.use(combo_file(rivals=["weak"]), feedback=feedback)
    with locked():
        serve(deployment, feedback, 20, 1.0)
    assert sum(standing.outcomes for standing in feedback.standings) == 20


KILLED_WORKERS = """
import os, signal, rolecast
deployment = rolecast.use({}, feedback=rolecast.Feedback("feedback.sqlite"))
for worker in range(3):
    if not os.fork():
        for number in range(5):
            deployment.run(str, "a", id=f"{worker}-{number}")
        os.kill(os.getpid(), signal.SIGKILL)
for worker in range(3):
    os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_runs_of_workers_that_were_killed_while_the_log_was_locked_are_found_by_another_process():
    feedback = Feedback("feedback.sqlite")
    with locked():
        subprocess.run([sys.executable, "-c", KILLED_WORKERS], check=True)
    for worker in range(3):
        for number in range(5):
            feedback.record(f"{worker}-{number}", True)
    assert tally(feedback) == (15, 15, 1.0)


def test_a_queued_entry_counts_once_though_its_file_outlives_a_crash_and_a_damaged_one_is_dropped(caplog):
    deployment, feedback = deploy("feedback.sqlite")
    with locked():
        feedback.record(deployment.run(agent, "a").id, True)
        files = {file: file.read_bytes() for file in Path("feedback.sqlite-queue").iterdir()}
    feedback._log._retrying.join()
    for file, content in {**files, Path("feedback.sqlite-queue/0"): b'["sta'}.items():
        file.write_bytes(content)
    assert tally(feedback) == (1, 1, 1.0) and caplog.text.count("was dropped") == 1


def test_if_the_queue_cannot_be_written_either_runs_are_served_and_record_raises(caplog):
    deployment, feedback = deploy("feedback.sqlite")
    Path("feedback.sqlite-queue").touch()
    with locked():
        assert deployment.run(agent, "a").output == "middle" and "without feedback" in caplog.text
        with pytest.raises(StoreError, match="can't be used"):
            feedback.record("any", True)


def restore_first_version():
    with closing(sqlite3.connect("feedback.sqlite")) as connection:
        connection.executescript(Path(__file__).with_name("log_v1.sql").read_text())


def test_the_first_version_is_still_read():
    restore_first_version()
    feedback = Feedback("feedback.sqlite")
    feedback.record("unrated", correction="later")
    assert pairs(feedback.export("next.jsonl")) == [("2 + 2", "4"), ("3 + 3", "later")]
    assert tally(feedback) == (2, 2, 0.0)


def test_outcomes_that_an_alert_hid_in_the_first_version_are_counted_again():
    restore_first_version()
    with closing(sqlite3.connect("feedback.sqlite")) as connection:
        connection.executescript(
            "UPDATE runs SET score = number = 1; UPDATE combos SET since = 2, count = 0, total = 0"
        )
    assert tally(Feedback("feedback.sqlite")) == (2, 2, 0.5)


def test_standings_keep_every_outcome_after_an_alert():
    deployment, feedback = deploy(reference=0.95)
    for number, run in enumerate([deployment.run(agent, "a") for _ in range(120)]):
        feedback.record(run.id, number < 60)
    assert feedback.alerts and tally(feedback) == (120, 120, 0.5)


@pytest.mark.parametrize(
    ("change", "message"),
    [("PRAGMA user_version = 99", "newer"), ("PRAGMA application_id = 7", "not a feedback log"), (None, "damaged")],
)
def test_a_file_that_is_not_ours_to_write_is_left_untouched(change, message):
    path = Path("feedback.sqlite")
    if change:
        restore_first_version()
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(change)
    else:
        path.write_text("input,expected\n" * 50)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message):
        Feedback(path)
    assert path.read_bytes() == before


def test_a_search_is_not_logged():
    deployment, feedback = deploy()
    models = {"solver": [rolecast.Model("strong", price=rolecast.Price(1, 1, nominal=True))]}
    keywords = {"dataset": [("a", "strong")], "score": "exact", "store": None, "progress": False}
    result = rolecast.optimize(lambda text: deployment.run(agent, text).output, models=models, **keywords)
    assert result.best.score == 1 and not feedback.standings


@pytest.mark.parametrize(
    "keywords",
    [{"log": "."}, {"explore": 5}, {"explore": True}, {"reference": 85}, {"on_drift": "me"}, {"keep": 0}, {"goal": 1}],
)
def test_bad_settings_are_named(keywords):
    with pytest.raises(UsageError, match=next(iter(keywords))):
        Feedback(**keywords)


@pytest.mark.parametrize(
    "keywords", [{}, {"score": 4}, {"score": "yes"}, {"score": float("nan")}, {"correction": " "}, {"correction": len}]
)
def test_a_bad_outcome_changes_nothing(keywords):
    deployment, feedback = deploy()
    with pytest.raises(UsageError, match=next(iter(keywords), "score")):
        feedback.record(deployment.run(agent, "a").id, **keywords)
    assert tally(feedback) == (1, 0, None)
