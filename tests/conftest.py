"""Every test runs in its own folder, with no key, and may reach loopback only."""

import gc
import ipaddress
import os
import signal
import socket

import pytest
from hypothesis import settings

from rolecast._engine.calls import hooks, scope
from rolecast._serving import policy

collect_ignore = ["frameworks"]  # They have environments of their own: make test-frameworks

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

AMBIENT = (
    "OPENAI_",
    "ANTHROPIC_",
    "GOOGLE_",
    "GEMINI_",
    "AZURE_",
    "AWS_",
    "OLLAMA_",
    "OTEL_",
    "LANGSMITH_",
    "LANGCHAIN_",
)
for name in list(os.environ):
    if name.startswith(AMBIENT) or name.upper().endswith(("_API_KEY", "_PROXY")):
        del os.environ[name]
os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# A shell's background job, such as a CI step, ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Else every full garbage collection walks the million objects that the frameworks made on import."""
    gc.collect()
    gc.freeze()


def is_loopback(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "", "localhost")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    blocked = []
    connect, getaddrinfo = socket.socket.connect, socket.getaddrinfo

    def check(host):
        if not is_loopback(host.decode() if isinstance(host, bytes) else host):
            blocked.append(host)
            raise OSError(f"tests may not reach {host}")

    def guarded_connect(self, address):
        if isinstance(address, tuple):
            check(address[0])
        return connect(self, address)

    def guarded_getaddrinfo(host, *args, **kwargs):
        check(host)
        return getaddrinfo(host, *args, **kwargs)

    monkeypatch.setattr(socket.socket, "connect", guarded_connect)
    monkeypatch.setattr(socket, "getaddrinfo", guarded_getaddrinfo)
    monkeypatch.chdir(tmp_path)
    yield
    assert not blocked, f"the test tried to reach {blocked}"


@pytest.fixture(autouse=True)
def nothing_left_open():
    yield
    assert not scope.process_scopes, "the test left a deployment installed"
    assert not hooks._searches, "the test left a search open"


@pytest.fixture
def unhook():
    """Makes a framework as if it had only just been imported, now and again after the test."""
    named = []

    def forget(name):
        framework = next(each for each in hooks._FRAMEWORKS if each.name == name)
        if framework.adapter:
            framework.adapter.uninstall()
            hooks._installed.remove(framework.adapter)
        framework.guard.undo()
        framework.tried, framework.adapter, framework.error, framework.left_out = False, None, None, None

    yield lambda name: (named.append(name), forget(name))
    for name in named:
        forget(name)


@pytest.fixture(autouse=True)
def no_outage_left():
    """An endpoint is down for the whole process."""
    yield
    policy._down.clear()
    policy._failures.clear()
