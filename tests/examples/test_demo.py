"""The demo, run as `make` runs it. Its real models are too large to download here."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from rolecast import Price
from rolecast._cli import execute
from rolecast.testing import Provider

DEMO = Path(__file__).parents[2] / "examples" / "demo"


@pytest.fixture
def demo(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(DEMO)
    monkeypatch.chdir(tmp_path)
    import run

    Path("few.jsonl").write_text("\n".join(run.DATASET.read_text().splitlines()[:16]))
    monkeypatch.setattr(run, "DATASET", Path("few.jsonl"))
    yield run
    for name in ("run", "graph", "simulated"):
        del sys.modules[name]


def test_the_quick_demo_finds_where_the_small_model_needs_examples(demo, capsys, tmp_path):
    result = demo.main(["--simulated"])
    printed = capsys.readouterr().out
    assert result.best.combo == {"router": "simulated-small taught", "tagger": "simulated-small"}
    assert result.best.cost < result.baseline.cost
    assert printed.startswith("Simulated")
    assert f"nominal ${result.spent:.6f}" in printed
    assert printed.endswith(f"{(tmp_path / 'report.html').resolve().as_uri()}\n")
    assert execute(["report", "again.html"], sys.stdout) == 0
    assert Path("again.html").read_bytes() == Path("report.html").read_bytes()


@pytest.mark.parametrize(
    ("flag", "names"),
    [
        ("--hosted", ["openai:gpt-5.4-mini", "anthropic:claude-haiku-4-5"]),
        ("--ollama", ["smollm2:135m", "smollm2:360m"]),
    ],
)
def test_a_flag_moves_the_search_to_other_models(demo, monkeypatch, flag, names):
    ids = [name.partition(":")[2] if flag == "--hosted" else name for name in names]
    prices = dict.fromkeys(ids, Price(1, 1))
    with Provider(demo.simulated.script, prices=prices, reasoning=["gpt-5.4-mini"]) as provider:
        for name, value in (provider.env() | {"OLLAMA_HOST": provider.url}).items():
            monkeypatch.setenv(name, value)
        result = demo.main([flag, *names])
    assert {(entry.model, entry.status) for entry in provider.ledger} == {(name, 200) for name in ids}
    assert result.best.score > 0.5
    assert result.spent > 0
    if flag == "--ollama":
        assert {entry.body.get("max_tokens") for entry in provider.ledger} == {demo.SHORT}


def test_a_missing_key_is_one_line_and_a_failure():
    env = {name: value for name, value in os.environ.items() if name != "OPENAI_API_KEY"}
    command = [sys.executable, DEMO / "run.py", "--hosted", "openai:gpt-5.4-mini"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == "openai:gpt-5.4-mini needs a key. Set the environment variable OPENAI_API_KEY.\n"


def test_an_answer_that_repeats_the_text_is_wrong(demo):
    ticket = {"team": "repairs", "product": "lamp"}
    assert demo.score(ticket, {"team": "Repairs.", "product": "lamp"})
    assert not demo.score(ticket, {"team": "repairs", "product": "clamp"})
    assert not demo.score(ticket, {"team": "repairs", "product": "My lamp flickers."})
