import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rolecast
from core.serving.feedback.helpers import agent, combo_file, serve
from rolecast import Feedback
from rolecast._serving.feedback_log import find_fall


def test_a_fall_alerts_once_and_a_steady_stream_does_not(caplog):
    heard = []
    feedback = Feedback("feedback.sqlite", reference=0.85, on_drift=heard.append)
    deployment = rolecast.use(combo_file(), feedback=feedback)
    serve(deployment, feedback, 1000, 0.85)
    assert not heard
    serve(deployment, feedback, 500, 0.75, seed=1)
    (alert,) = heard
    assert (alert.tag, alert.combo, alert.before) == (None, "solver=middle", pytest.approx(0.85))
    assert alert.after < 0.8 and "fallen from 85%" in caplog.text
    restarted = Feedback("feedback.sqlite", reference=0.85)
    serve(rolecast.use(combo_file(), feedback=restarted), restarted, 700, 0.75, seed=2)
    assert restarted.alerts == heard


def test_a_fall_in_one_tag_is_seen_though_the_whole_holds():
    feedback = Feedback()
    deployment = rolecast.use(combo_file(), feedback=feedback)
    for step in range(500):
        rates = {"billing": 0.9, "search": 0.6} if step < 300 else {"billing": 0.6, "search": 0.9}
        for tag, rate in rates.items():
            serve(deployment, feedback, 1, rate, seed=f"{tag}{step}", tag=tag)
    assert [alert.tag for alert in feedback.alerts] == ["billing"]


@pytest.mark.parametrize(
    ("evidence", "reference", "alerts"),
    [
        ({"score": 0.9, "datapoints": 1000}, "study", 1),
        ({"score": 0.9, "datapoints": 10}, "study", 0),
        ({"score": 0.9, "datapoints": 1000}, "live", 0),
        ({"score": 90, "datapoints": 1000}, "study", 0),
        ({"score": "high", "datapoints": -1}, "study", 0),
    ],
)
def test_the_study_counts_for_as_much_as_it_measured(evidence, reference, alerts):
    feedback = Feedback(reference=reference)
    serve(rolecast.use(combo_file(**evidence), feedback=feedback), feedback, 300, 0.7)
    assert len(feedback.alerts) == alerts


def test_late_outcomes_that_come_sorted_are_no_fall():
    feedback, draw = Feedback(), random.Random(0)
    deployment = rolecast.use(combo_file(), feedback=feedback)
    outcomes = [(deployment.run(agent, "a").id, draw.random() < 0.85) for _ in range(600)]
    for id, success in sorted(outcomes, key=lambda outcome: not outcome[1]):
        feedback.record(id, success)
    assert not feedback.alerts


def test_a_listener_that_fails_loses_nothing(caplog):
    feedback = Feedback(reference=0.9, on_drift=lambda alert: 1 / 0)
    serve(rolecast.use(combo_file(), feedback=feedback), feedback, 30, 0.0)
    assert len(feedback.alerts) == 1 and "on_drift failed" in caplog.text


@given(st.lists(st.floats(0, 1), min_size=1, max_size=300), st.integers(0, 10**6))
def test_scores_that_only_rise_are_no_fall(scores, earlier):
    assert find_fall(sorted(scores, reverse=True), len(scores) + earlier, sum(scores) + earlier * min(scores)) is None
