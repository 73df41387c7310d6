"""Runs keep to themselves under real servers. `served_app.py` has the endpoints."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from core.serving.helpers import PRICES
from rolecast.testing import Provider, Reply, Usage

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="gunicorn forks")

SERVERS = {
    "uvicorn": "uvicorn served_app:asgi --fd {fd} --log-level warning",
    "pre-forking gunicorn": "gunicorn served_app:wsgi --bind fd://{fd} --preload --workers 2",
    "gevent": "gunicorn served_app:wsgi --bind fd://{fd} --worker-class gevent",
}


@pytest.fixture(scope="module")
def provider():
    with Provider(lambda request: Reply("ok", usage=Usage(10, 50)), prices=PRICES) as provider:
        yield provider


@pytest.fixture(scope="module", params=SERVERS)
def get(request, provider, tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("server"))
    env = os.environ | {
        "PROVIDER": provider.base_url,
        "PRICES": json.dumps({name: [price.input, price.output] for name, price in PRICES.items()}),
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]),
        "XDG_RUNTIME_DIR": folder,  # For gunicorn's control socket.
    }
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", *SERVERS[request.param].format(fd=listener.fileno()).split()]
        server = subprocess.Popen(command, cwd=folder, env=env, pass_fds=[listener.fileno()])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        with httpx.Client(base_url=url, timeout=50, verify=False) as client:
            yield lambda name: [json.loads(line) for line in client.get(name).raise_for_status().iter_lines()]
    finally:
        server.terminate()
        server.wait(40)


def test_streams_keep_their_models_and_their_own_caps_across_yields(get, provider):
    before = provider.billed
    with ThreadPoolExecutor(3) as clients:
        streams = list(clients.map(get, ["capped"] * 3))
    for *models, end, cost in streams:
        assert (models[:3], set(models[3:]), end) == (["weak", "judge", "judge"], {"weak"}, "refused")
        assert 0.0015 < cost <= 0.002
    assert sum(stream[-1] for stream in streams) == pytest.approx(provider.billed - before)


def test_a_stream_that_is_left_open_captures_no_later_call(get):
    assert get("stopped") == [["weak"] * 5, "written"]


def test_a_shared_worker_gets_no_ended_runs_model_and_nobodys_user(get):
    assert get("worker") == [[["weak", "nobody", 1]] + [["written", "nobody", 0]] * 3, 1]


def test_a_pools_jobs_get_the_combo_and_leave_the_callers_context_alone(get):
    assert get("pool") == ["strong", "strong", "1234.56"]


def test_a_pattern_that_backtracks_does_not_hang_a_request(get):
    assert get("patterns") == ["weak", "written", "written"]
