"""An application for real servers to load: `asgi` for uvicorn and `wsgi` for gunicorn. Each endpoint streams lines."""

import contextvars
import decimal
import json
import os
import queue
import threading
import warnings
from concurrent.futures import Future, ThreadPoolExecutor

import httpx
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

import rolecast

PRICES = {name: rolecast.Price(*price) for name, price in json.loads(os.environ["PRICES"]).items()}
PATTERNS = {"classifier": {"user": r"^(\w+\s?|\w\w)+\?"}, "sorter": {"user": ".*classify"}}
weak = rolecast.use({"agent": "weak", "editor": "judge"}, prices=PRICES)
strong = rolecast.use({"agent": "strong"}, prices=PRICES)
patterned = rolecast.use({"classifier": "weak", "sorter": "weak"}, roles=PATTERNS)
user = contextvars.ContextVar("user", default="nobody")
client = httpx.Client(base_url=os.environ["PROVIDER"], verify=False)
warned = []
warnings.simplefilter("always", rolecast.RolecastWarning)
warnings.showwarning = lambda message, *_: warned.append(str(message))


def ask(text="q"):
    body = {"model": "written", "max_tokens": 100, "messages": [{"role": "user", "content": text}]}
    return client.post("/chat/completions", json=body).json()["model"]


def capped():
    with weak.start(budget=0.002) as run:
        try:
            yield ask()
            with rolecast.role("editor"):
                yield ask()
                yield ask()
            for _ in range(20):
                yield ask()
        except rolecast.CallRefused:
            yield "refused"
    yield run.cost


def stopped():
    def answer():
        with weak.start(budget=0.0005):
            yield ask()
            yield "never read"

    abandoned = [answer() for _ in range(5)]
    yield [next(stream) for stream in abandoned]
    yield ask()


def worker():
    jobs, thread = queue.Queue(), None

    def work():
        while answer := jobs.get():
            answer.set_result([ask(), user.get()])

    def agent(name):
        nonlocal thread
        user.set(name)
        if thread is None:
            thread = threading.Thread(target=work)
            thread.start()
        jobs.put(answer := Future())
        return answer.result(30)

    warned.clear()
    runs = [deployment.run(agent, name, budget=1) for deployment, name in [(weak, "ada"), (strong, "bob")] * 2]
    jobs.put(None)
    yield [[*run.output, len(run.calls)] for run in runs]
    yield sum("belong to no run" in message for message in warned)


def pool():
    def job():
        decimal.getcontext().prec = 3
        return ask()

    decimal.getcontext()
    with strong, ThreadPoolExecutor(1) as threads:
        yield threads.submit(job).result()
        yield threads.submit(job).result()
        yield str(decimal.Decimal("1234.56") * 1)


def patterns():
    for text in ("classify this", "please refund my order " * 3 + "!", "a pasted log line " * 10_000):
        yield patterned.run(ask, text).output


ENDPOINTS = {endpoint.__name__: endpoint for endpoint in (capped, stopped, worker, pool, patterns)}


def lines(name):
    return (json.dumps(item).encode() + b"\n" for item in ENDPOINTS[name]())


def wsgi(environ, start_response):
    start_response("200 OK", [])
    return lines(environ["PATH_INFO"].strip("/"))


asgi = FastAPI()
asgi.get("/{name}")(lambda name: StreamingResponse(lines(name)))
