import re
from pathlib import Path

import pytest

from rolecast.testing import Fault

TABLE = """
[models]
solver = [{ drafts = ["openai:weak"], to = "openai:strong", when = "rules.py:late" }]
"""


def test_a_suggestion_is_measured_as_offered_and_for_nothing(cli, project, provider):
    def script(request):
        number = int(re.search(r"\d+", request.prompt)[0])
        return request.model if request.model != "strong" and number % 5 == 0 else str(2 * number)

    provider.script = script
    Path("evals.csv").write_text("question,answer\n" + "".join(f"Double {n},{2 * n}\n" for n in range(10, 35)))
    cli("run --study s --model solver=openai:weak,openai:new,openai:strong --price new=2,4")
    offer = re.search(r"resume with (--model '.*?')", " ".join(cli("show").out.split()))[1]
    billed = provider.billed
    found = cli(f"resume s {offer} --json").data
    assert found["best"]["combo"] == {"solver": "openai:new + openai:weak -> as written"}
    assert (found["best"]["score"], found["escalations"][0]["escalated"], found["suggestions"]) == (1, 5, [])
    assert provider.billed == billed == pytest.approx(found["spent"])


def test_the_offer_lets_other_roles_stay_as_written_where_its_estimate_does(cli, project, provider):
    def script(request):
        number = int(re.search(r"\d+", request.prompt)[0])
        if not request.prompt.startswith("Double"):  # The planner's, at which cheap models fail.
            return "A plan." if request.model == "strong" or number > 14 else Fault.rejected("No.")
        return request.model if request.model != "strong" and number % 5 == 0 else str(2 * number)

    provider.script = script
    Path("evals.csv").write_text("question,answer\n" + "".join(f"Double {n},{2 * n}\n" for n in range(10, 40)))
    cli("run --study s --model planner=openai:weak --model solver=openai:weak,openai:new --price new=2,4")
    offer = re.search(r"resume with (--model '.*?' --model 'solver=as written')", " ".join(cli("show").out.split()))[1]
    best = cli(f"resume s {offer} --json").data["best"]
    assert (best["score"], best["combo"]) == (1, {"planner": "openai:weak -> as written", "solver": "as written"})


def test_a_config_file_names_a_rule_and_check_tries_each_model(cli, project, provider):
    Path("rules.py").write_text("def late(run):\n    return run.cost > 0\n")
    config = Path("rolecast.toml")
    config.write_text(re.sub(r"models = .*", "", config.read_text()) + TABLE)
    checked = cli("check")
    assert checked.code == 0 and {entry.model for entry in provider.ledger} == {"weak", "strong"}
    assert "varies by call" in " ".join(checked.out.split())
    found = cli("run --study s --json").data
    assert found["escalations"][0]["reasons"] == {"when": 6}
    assert cli("resume s --model solver=openai:weak").code == 0
