import os
from pathlib import Path

import rolecast
from core.serving.feedback.test_log import locked, restore_first_version
from core.serving.feedback.test_rollout import deploy, serve


def test_it_shows_a_rollout_in_a_few_lines_and_overrules_it(cli):
    deployment, feedback = deploy()
    assert "Feedback.record" in cli("rollout").out
    serve(deployment, feedback, 500)
    shown, data = cli("rollout").out, cli("rollout --json").data
    assert len(shown.splitlines()) < 10 and max(map(len, shown.splitlines())) <= 100
    assert data["today"]["runs"] + data["proposal"]["runs"] == 500 and f"{data['interval'][0] * 100:+.1f} to" in shown
    assert f"saved ${data['saved']:.2g}" in shown or f"saved ${data['saved']:.3g}" in shown
    for flag, model in (("--adopt", "weak"), ("--withdraw", "middle")):
        assert "overruled" in cli(f"rollout feedback.sqlite {flag}").out and deployment.combo == {"solver": model}
    assert cli("rollout --restart").out.startswith("Open: 5%")


def test_a_missing_log_is_not_made(cli):
    assert "no feedback log" in cli("rollout").err and not os.listdir()
    rolecast.Feedback("other.sqlite")
    assert "has no rollout" in cli("rollout other.sqlite").err


def test_viewing_leaves_an_old_log_as_it_is(cli):
    restore_first_version()
    before = Path("feedback.sqlite").read_bytes()
    assert "has no rollout" in cli("rollout").err
    assert os.listdir() == ["feedback.sqlite"] and Path("feedback.sqlite").read_bytes() == before


def test_viewing_shows_what_is_queued_and_leaves_it_queued(cli):
    _, feedback = deploy()
    with locked():
        feedback._log.enter("overrule", name=feedback._log.latest_rollout().terms.name, state="adopted")
        assert cli("rollout").out.startswith("Adopted") and len(os.listdir("feedback.sqlite-queue")) == 1
    assert feedback.rollout.state == "adopted"
