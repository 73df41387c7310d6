import os

import rolecast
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
