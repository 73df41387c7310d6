import json
from pathlib import Path

import pytest

import rolecast


def test_studies_are_listed_and_shown_from_a_folder_below(cli, project, provider, monkeypatch):
    first, _ = cli("run --study '[bold]one' --json"), cli("run --study two")
    Path("below").mkdir()
    monkeypatch.chdir("below")
    listed = cli("studies --json").data["studies"]
    assert [(study["name"], study["spent"]) for study in listed] == [
        ("two", 0),
        ("[bold]one", pytest.approx(provider.billed)),
    ]
    assert cli("studies").out.splitlines()[2].startswith("[bold]one ")
    assert cli("show '[bold]one' --json").data["best"] == first.data["best"]
    assert "two. The search finished" in cli("show").out
    assert "Did you mean 'two'?" in cli("show twoo").err


def test_each_export_and_a_replay_of_the_recording(cli, project):
    cli("run --study s")
    unproven = cli("export")
    assert rolecast.use(unproven.out.strip()).combo == {} and "isn't proven" in unproven.err
    cli("export --combo best")
    assert rolecast.use("combo.yaml").combo == {"planner": "openai:weak", "solver": "openai:strong"}
    cli("export s other.yaml --combo 'planner=openai:strong, solver=openai:weak'")
    assert rolecast.use("other.yaml").combo == {"planner": "openai:strong", "solver": "openai:weak"}
    assert "Some that it has: planner=" in cli("export --combo nope").err
    assert "model_list" in Path(cli("export --format litellm --combo best").out.strip()).read_text()
    assert Path(cli("export table.csv").out.strip()).read_text().startswith("name,role.planner")
    assert json.loads(Path(cli("export -o all.json").out.strip()).read_text())["study"] == "s"
    assert cli("export evals.csv").code == 2 and Path("evals.csv").read_text().startswith("question")

    cli("export --format recording")
    replayed = cli("replay recording.csv --seeds 3 --selector brute_force --selector random --json").data
    assert replayed["best"]["combo"]["solver"] == "openai:strong"
    assert replayed["replays"][0] | {"spend": 1} == {
        "selector": "brute_force",
        "cap": None,
        "regret": 0,
        "regret_error": 0,
        "score": 1,
        "spend": 1,
        "found_best": 1,
    }
    capped = cli("replay recording.csv --seeds 2 --spend 30% --spend 0.6 --weighted --json").data["replays"]
    assert [(row["cap"], 0 < row["spend"] <= row["cap"]) for row in capped] == [(0.3, True), (0.6, True)]
    assert "brute_force" in cli("replay recording.csv --seeds 1 --selector brute_force").out
    assert cli("replay recording.csv --spend 20").code == cli("replay evals.csv").code == 2


def test_the_cache_shrinks_only_when_told_how(cli, project, provider):
    cli("run")
    assert cli("cache prune").code == cli("cache --older-than 0").code == 2
    assert cli("cache prune --older-than 1 --keep-mb 1 --json").data["calls"] == len(provider.ledger)
    assert cli("cache clear").out.startswith(f"Removed {len(provider.ledger)} calls")
    assert cli("cache --json").data["calls"] == 0
    assert cli("show --json").data["spent"] == pytest.approx(provider.billed)
