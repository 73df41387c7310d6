"""The manual's factory, under the real `langgraph dev`."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

import rolecast
from docs.pages import DOCS, blocks_of
from rolecast.testing import Provider

COMBO = "version: 3\nroles: {solver: openai:gpt-5.4-mini}\nstudy: {goal: {max_loss: 0.03}}\n"
OFFLINE = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "1", "LANGSMITH_TRACING": "false"}


@pytest.fixture
def provider():
    prices = {"gpt-5.4": rolecast.Price(2.5, 15), "gpt-5.4-mini": rolecast.Price(0.75, 4.5)}  # As listed.
    with Provider(lambda request: request.model, prices=prices) as provider:
        yield provider


@pytest.fixture
def client(provider):
    (factory,) = (block.code for block in blocks_of(DOCS / "serving" / "rollout.md") if block.title == "served.py")
    Path("served.py").write_text(factory.replace("rollout=0.05", "rollout=0.5"))
    shutil.copy(DOCS.parent / "tests" / "docs" / "given_app.py", "app.py")
    Path("combo.yaml").write_text(COMBO)
    Path("langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": {"a": "./served.py:make_graph"}}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--port", str(port)]
    command += ["--host", "127.0.0.1", "--n-jobs-per-worker", "10"]
    server = subprocess.Popen(command, env=os.environ | provider.env() | OFFLINE)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    client.get("/ok")
                    break
                time.sleep(0.2)
            yield client
    finally:
        server.terminate()
        server.wait(30)


@pytest.mark.timeout(180)
def test_each_thread_keeps_its_side_and_only_runs_are_counted(client, provider):
    threads = [f"00000000-0000-4000-8000-{number:012}" for number in range(8)]
    feedback, answers = rolecast.Feedback("feedback.sqlite"), {thread: set() for thread in threads}
    for thread in threads:
        client.post("/threads", json={"thread_id": thread}).raise_for_status()
    for _ in range(2):
        body = {"assistant_id": "a", "input": {"question": "Why?"}}
        runs = {thread: client.post(f"/threads/{thread}/runs", json=body).json()["run_id"] for thread in threads}
        for thread, run in runs.items():
            client.get(f"/threads/{thread}/runs/{run}/join").raise_for_status()
            values = client.get(f"/threads/{thread}/state").json()["values"]
            assert values["plan"] == "gpt-5.4"
            answers[thread].add(values["answer"])
            feedback.record(run, True)
    assert {tuple(each) for each in answers.values()} == {("gpt-5.4",), ("gpt-5.4-mini",)}
    today, proposal = feedback.rollout.today, feedback.rollout.proposal
    assert proposal.runs == sum(entry.model == "gpt-5.4-mini" for entry in provider.ledger)
    assert today.runs + proposal.runs == today.outcomes + proposal.outcomes == 16
    assert today.runs * today.cost + proposal.runs * proposal.cost == pytest.approx(provider.billed)
