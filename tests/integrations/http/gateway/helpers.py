"""Small programs to run as agents, and ways to search over them."""

import contextvars
import json
import sys
import textwrap
import time
from pathlib import Path

import psutil

import rolecast
from rolecast import Price
from rolecast_http import Command
from rolecast_http._exchange import sending
from rolecast_http._gateway import command
from rolecast_http._gateway.arguments import Roles

PRICES = {"small": Price(1, 2), "large": Price(10, 20), "other": Price(3, 6)}
KEY = "the-real-key-0123456789abcdef"
_PRELUDE = """
import json, os, sys, time

def ask(model, text, **headers):
    import urllib.request
    body = {"model": model, "max_tokens": 200, "messages": [{"role": "user", "content": text}]}
    headers |= {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)["choices"][0]["message"]["content"]

"""


def program(code, *arguments, **options):
    """Python without site-packages, which starts quickly."""
    path = Path("program.py").absolute()
    path.write_text(_PRELUDE + textwrap.dedent(code))
    return Command([sys.executable, "-S", path, *arguments], **options)


def search(command, inputs=("hi",), **keywords):
    defaults = {
        "dataset": [(input, input) for input in inputs],
        "models": {"large": ["openai:small"]},
        "score": lambda expected, output: 1.0,
        "prices": PRICES,
        "selector": "brute_force",
        "baseline": False,
        "store": None,
        "progress": False,
    }
    return rolecast.optimize(command, **defaults | keywords)


def outputs(command, inputs=("hi",), **keywords):
    seen = {}

    def score(expected, output):
        seen[json.dumps(expected)] = output
        return 1.0

    result = search(command, inputs, score=score, **keywords)
    assert [trial.error for trial in result.trials] == [None] * len(result.trials)
    return [seen[json.dumps(input)] for input in inputs]


def as_program(visit, roles=None, alias=None, **keywords):
    """One trial in which `visit(url, token)` plays the program, here, where SDKs are already imported."""
    found = []

    def outside(url, token):
        sending.set(True)  # Another process has no hooks.
        return visit(url, token)

    def agent(input):
        with command.admit(Roles(roles), alias) as (url, token):
            try:
                found.append(contextvars.Context().run(outside, url, token))
            except BaseException as error:
                found.append(error)

    result = search(agent, **keywords)
    if found and isinstance(found[0], BaseException):
        raise found[0]
    return result, found[0] if found else None


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return met


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
