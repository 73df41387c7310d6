"""Old answers and changed requests, on the command line and in the config file."""

import time
from pathlib import Path
from unittest import mock


def test_resume_refuses_an_old_study_and_a_changed_prompt_file(project, cli):
    real = time.time
    with mock.patch("time.time", lambda: real() - 9.5 * 86400):
        cli("run --study s")
    assert "--cache-days 10" in cli("resume s").err
    assert cli("resume s --cache-days 10 --json").data["study"] == "s"
    Path("rolecast.toml").write_text("cache_days = 10\n" + Path("rolecast.toml").read_text())
    assert cli("run --json").data["spent"] == 0
    assert cli("run --cache-days 9 --json").data["spent"] > 0
    Path("prompt.txt").write_text("Think again. ")
    assert "role 'planner' changed" in " ".join(cli("resume s").err.split())
    assert "mixes trials" in str(cli("resume s --allow-changes --json").data["notes"])
