"""The search that made the frozen stores, on simulated answers and prices.

To freeze a new format, run `python -m core.engine.store.frozen` in tests/. Never change a store that is already frozen.
"""

import gzip
import math
import sqlite3
import tempfile
from pathlib import Path

import httpx

import rolecast
from rolecast._engine.store.database import MIGRATIONS

FIXTURES = Path(__file__).parent / "fixtures"


def search(store, requests, **keywords):
    def reply(request):
        requests.append(request)
        text = "yes" if b"strong" in request.content else "no"
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        return httpx.Response(200, json={"choices": [{"message": {"content": text}}], "usage": usage})

    def agent(question):
        body = {"model": "base", "messages": [{"role": "user", "content": question}]}
        with httpx.Client(transport=httpx.MockTransport(reply)) as client:
            answer = client.post("http://127.0.0.1/v1/chat/completions", json=body).json()
        if question == "q0":
            raise KeyError(question)
        return answer["choices"][0]["message"]["content"]

    rates = {"weak": 1, "strong": 10, "base": 20}
    return rolecast.optimize(
        agent,
        dataset=[(f"q{number}", "yes") for number in range(5)],
        models=["weak", "strong"],
        prices={name: rolecast.Price(rate, rate, nominal=True) for name, rate in rates.items()},
        score="exact",
        selector="brute_force",
        store=store,
        cache_days=math.inf,  # The frozen stores only get older.
        **keywords,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        search(folder, [], study="frozen")
        sqlite3.connect(f"{folder}/store.sqlite").execute("VACUUM INTO ?", (f"{folder}/copy",))
        with (FIXTURES / f"format-{len(MIGRATIONS)}.sqlite.gz").open("xb") as file:
            file.write(gzip.compress(Path(folder, "copy").read_bytes(), mtime=0))
