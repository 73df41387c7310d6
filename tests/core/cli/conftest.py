import json
import random
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from rolecast import Price
from rolecast._cli import execute
from rolecast.testing import Provider

PRICES = {"weak": Price(1, 2), "strong": Price(10, 20), "new": Price(2, 4)}
APP = """
import os
from pathlib import Path

import httpx

import rolecast

client = httpx.Client(verify=False, headers={"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"})


def ask(prompt):
    body = {"model": "strong", "messages": [{"role": "user", "content": prompt}]}
    response = client.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
    return response.raise_for_status().json()["choices"][0]["message"]["content"]


def agent(question):
    with rolecast.role("planner"):
        ask(Path("prompt.txt").read_text() + question)
    with rolecast.role("solver"):
        return ask(question)


def broken(question):
    ask(question)
    raise KeyError("\\x1b[31m[bold]oops")


def looks_up(question):
    rolecast.model_for("solver").id
    with rolecast.role("solver"):
        return ask(question)


def bad_score(expected, output):
    return None
"""
CONFIG = """
target = "app.py:agent"
dataset = "evals.csv"
models = ["openai:weak", "openai:strong"]
score = "exact"
selector = "brute_force"

[prices]
weak = { input = 1, output = 2 }
strong = { input = 10, output = 20 }
"""


def double(request):
    """The weak model can't."""
    number = re.search(r"\d+", request.prompt)
    return "00" if number is None or request.model == "weak" else str(2 * int(number[0]))


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def data(self):
        return json.loads(self.out)


@pytest.fixture
def provider(monkeypatch):
    with Provider(double, prices=PRICES, api_key="right") as provider:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, value)
        yield provider


@pytest.fixture
def project(tmp_path, monkeypatch, provider):
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    Path("app.py").write_text(APP)
    Path("prompt.txt").write_text("Plan: ")
    Path("rolecast.toml").write_text(CONFIG)
    Path("evals.csv").write_text("question,answer\n" + "".join(f"Double {n},{2 * n}\n" for n in range(10, 16)))
    return folder


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command line in this process, importing the user's files afresh."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "app", raising=False)

    def cli(line):
        path = list(sys.path)
        try:
            ran = Ran(execute(shlex.split(line), sys.stdout), *capsys.readouterr())
        finally:
            sys.path[:] = path
            sys.modules.pop("app", None)
        assert "Traceback" not in ran.err or "--traceback" in line, ran.err
        assert "\x1b" not in ran.out + ran.err
        return ran

    return cli


@pytest.fixture(autouse=True)
def repeatable_seeds(monkeypatch):
    """`verify` draws a new seed for each run, and a rare sample gives another verdict."""
    monkeypatch.setattr("secrets.randbelow", random.Random(0).randrange)
