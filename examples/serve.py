"""From a search, to a combo file, to an agent behind an HTTP server that outlives its primary endpoint.

    pip install . openai
    python examples/serve.py

The models, their answers and their prices are simulated, so it needs no key. It writes combo.yaml where it is run.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import httpx
import openai
import yaml

import rolecast
from rolecast.testing import Provider

PRICES = {"small": rolecast.Price(0.1, 0.4), "large": rolecast.Price(2, 8)}
TEAMS = {"refund": "billing", "invoice": "billing", "password": "accounts", "crash": "engineering"}
TICKETS = [(f"Order {order}: about my {topic}", team) for order in range(15) for topic, team in TEAMS.items()]


def simulated_model(request: Any) -> str:
    """Either model can sum a ticket up. Only the large one knows every team."""
    topic = request.prompt.split()[-1]
    if "Sum up" in request.system:
        return f"A question on: {topic}"
    return TEAMS.get(topic, "accounts") if request.model == "large" else "billing"


def build_agent(client: openai.OpenAI) -> Callable[[str], str]:
    def ask(task: str, text: str) -> str:
        messages: Any = [{"role": "system", "content": task}, {"role": "user", "content": text}]
        return client.chat.completions.create(model="large", messages=messages).choices[0].message.content or ""

    def triage(ticket: str) -> str:
        with rolecast.role("summariser"):
            summary = ask("Sum up this ticket in a line.", ticket)
        with rolecast.role("dispatcher"):
            return ask("Name the team: billing, accounts or engineering.", summary)

    return triage


def add_endpoint(file: Path, base_url: str) -> None:
    """What you would do in an editor."""
    combo = yaml.safe_load(file.read_text(encoding="utf-8"))
    for role in combo["roles"].values():
        role["endpoints"] = [{"base_url": base_url, "price": dict(role["price"])}]
    file.write_text(yaml.safe_dump(combo, sort_keys=False), encoding="utf-8")


@contextmanager
def serving(agent: Callable[[str], str], deployment: rolecast.Deployment) -> Iterator[str]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            ticket = self.rfile.read(int(self.headers["Content-Length"])).decode()
            run = deployment.run(agent, ticket, budget=0.05)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"run": run.id, "team": run.output, "cost": run.cost}).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def main() -> None:
    print("Simulated models and prices.")
    with Provider(simulated_model, prices=PRICES) as primary, Provider(simulated_model, prices=PRICES) as secondary:
        agent = build_agent(openai.OpenAI(base_url=primary.base_url, api_key="simulated"))
        candidates = [primary.model("small"), primary.model("large")]
        result = rolecast.optimize(
            agent,
            dataset=TICKETS,
            models={"summariser": candidates, "dispatcher": candidates},
            score="exact",
            goal=rolecast.Goal(max_loss=0.1),
            store=None,
        )
        print(result)
        file = result.export("combo.yaml")
        add_endpoint(file, secondary.base_url)

        with serving(agent, rolecast.use(file)) as url:
            print("Served:", httpx.post(url, content="I forgot my password", timeout=60).text)
            primary.stop()
            print(
                "Served with the primary endpoint down:", httpx.post(url, content="Yet another crash", timeout=60).text
            )
            print(f"The secondary endpoint took {len(secondary.ledger)} calls.")


if __name__ == "__main__":
    main()
