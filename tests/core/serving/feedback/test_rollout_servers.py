"""The manual's FastAPI app, under four real gunicorn workers."""

import os
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import httpx
import psutil
import pytest

import rolecast
from docs.pages import DOCS, blocks_of
from rolecast.testing import Provider

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="gunicorn forks")

COMBO = "version: 3\nroles: {solver: openai:gpt-5.4-mini}\nstudy: {goal: {max_loss: 0.03}}\n"
WORKER_OF = """
@api.middleware("http")
async def name_the_worker(request, handle):
    Path(f"worker-of-{request.query_params['id']}").write_text(str(os.getpid()))
    return await handle(request)
"""
USERS = [f"user{number}" for number in range(40)]


@pytest.fixture
def provider():
    def script(request):
        if request.prompt == "hang":
            provider.hanging.set()
            provider.killed.wait(30)
        return request.model

    with Provider(script) as provider:
        provider.hanging, provider.killed = threading.Event(), threading.Event()
        yield provider


@pytest.fixture
def client(provider, tmp_path):
    (app,) = (block.code for block in blocks_of(DOCS / "serving" / "rollout.md") if block.title == "server.py")
    Path("server.py").write_text("import os\nfrom pathlib import Path\n" + app.replace("=0.05", "=0.3") + WORKER_OF)
    Path("combo.yaml").write_text(COMBO)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = f"gunicorn server:api --bind fd://{listener.fileno()} --preload --workers 4"
        server = subprocess.Popen(
            [sys.executable, "-m", *command.split(), "--worker-class", "uvicorn.workers.UvicornWorker"],
            env=os.environ | provider.env() | {"XDG_RUNTIME_DIR": str(tmp_path)},
            pass_fds=[listener.fileno()],
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        with httpx.Client(base_url=url, timeout=50, verify=False, headers={"connection": "close"}) as client:
            yield client
    finally:
        server.terminate()
        server.wait(40)


def test_keys_keep_their_sides_and_every_run_is_counted_through_a_kill_and_a_lock(client, provider):
    def ask(id, user, question="Why?"):
        return client.post("/ask", params={"id": id, "user": user, "question": question}).raise_for_status().text

    def everyone(round):
        def visit(user):
            answer = ask(f"{round}-{user}", user)
            client.post("/rate", params={"id": f"{round}-{user}", "good": True}).raise_for_status()
            return answer

        return list(pool.map(visit, USERS))

    with ThreadPoolExecutor(8) as pool:
        sides = everyone("first")
        assert set(sides) == {"gpt-5.4", "gpt-5.4-mini"}
        with closing(sqlite3.connect("feedback.sqlite", isolation_level=None, timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")  # Held until every answer has come, so none can have waited for it.
            doomed = pool.submit(ask, "doomed", USERS[0], "hang")
            assert provider.hanging.wait(30)
            worker = psutil.Process(int(Path("worker-of-doomed").read_text()))
            worker.kill()
            provider.killed.set()
            with suppress(httpx.TransportError):
                doomed.result()
            assert everyone("locked") == sides
        assert everyone("after") == sides
        feedback = rolecast.Feedback("feedback.sqlite")
        while feedback._log._waiting():
            time.sleep(0.05)
        rollout = feedback.rollout
        assert rollout.today.outcomes + rollout.proposal.outcomes == 3 * len(USERS)
        for side, model in ((rollout.today, "gpt-5.4"), (rollout.proposal, "gpt-5.4-mini")):
            assert side.runs == sum(entry.model == model for entry in provider.ledger)
        feedback.overrule("withdrawn")
        assert set(everyone("withdrawn")) == {"gpt-5.4"}
