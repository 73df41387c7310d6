"""Runs searches on one two-node cluster, and writes what they showed to the file that it is given."""

import http.server
import json
import os
import sys
import threading
import time
from collections import Counter
from pathlib import Path

from loopback import leave_the_network, two_nodes
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import rolecast
from rolecast import Model, Price
from rolecast.testing import Provider, Reply, Usage

PRICES = {"weak": Price(1, 2), "strong": Price(10, 20)}


def script(request):
    right = request.model == "strong" or "1" in request.prompt
    return Reply("yes" if right else "no", usage=Usage(1000, 1000), delay=0.05)


def search(provider, agent="remote_app:agent", count=12, **overrides):
    models = [provider.model(name) for name in PRICES]
    keywords = {
        "dataset": [(f"q{number}", "yes") for number in range(count)],
        "models": {"planner": models, "solver": models},
        "score": lambda expected, output: output["answer"] == expected,
        "selector": "brute_force",
        "baseline": False,
        "progress": False,
        "store": None,
        "concurrency": 8,
    }
    before, billed = len(provider.ledger), provider.billed
    try:
        result = rolecast.optimize(agent, **keywords | overrides)
    except rolecast.RolecastError as error:
        return {"error": str(error), "requests": len(provider.ledger) - before}
    return {
        "combos": {"+".join(combo.combo.values()): [combo.score, combo.cost, combo.trials] for combo in result.combos},
        "causes": [trial.cause for trial in result.trials if trial.cause],
        "pids": Counter(trial.output["pid"] for trial in result.trials if trial.output),
        "trace_ids": [trial.trace_id for trial in result.trials],
        "spent": result.spent,
        "unconfirmed": result.unconfirmed,
        "billed": provider.billed - billed,
        "requests": len(provider.ledger) - before,
        "keys": sorted({entry.api_key or "" for entry in provider.ledger[before:]}),
        "stop_reason": result.stop_reason,
    }


def taught(provider):
    """The prompts that a model with examples got."""
    before = len(provider.ledger)
    dataset = [({"url": provider.base_url, "question": f"q{number}"}, "yes") for number in range(4)]
    models = {"agent": [provider.model("weak", examples=2)]}
    shown = search(provider, "remote_app:as_written", dataset=dataset, models=models, prices=PRICES, executor="ray")
    return shown | {"prompts": [entry.request.messages for entry in provider.ledger[before:] if entry.model == "weak"]}


def traced_with_the_workers_key(provider, executor):
    spans = []

    class Receiver(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            batch = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            for scope in (scope for resource in batch.resource_spans for scope in resource.scope_spans):
                spans.extend([span.trace_id.hex(), span.name, len(span.links)] for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        export = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{receiver.server_port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        }
        os.environ.update(export)
        model = Model("weak", base_url=provider.base_url, api_key_env="WORKER_KEY", price=PRICES["weak"])
        keywords = {"count": 2, "models": {"planner": [model], "solver": [model]}}
        environment = {"env_vars": {"WORKER_KEY": "workers-own", **export}}
        shown = search(provider, **keywords, executor=executor(workers=1, runtime_env=environment))
        missing = search(provider, **keywords, executor=executor(workers=1))
        receiver.shutdown()
    return shown | {"spans": spans, "without_key": missing}


def main():
    with two_nodes() as (cluster, second), Provider(script, prices=PRICES) as provider:
        import psutil
        import remote_app

        from rolecast_ray import Ray

        def kill_midway(calls):
            while len(provider.ledger) < calls:
                time.sleep(0.005)
            # A machine that dies takes its workers with it at once. Without their raylet they would run on a while.
            for process in psutil.Process(second.all_processes["raylet"][0].process.pid).children(recursive=True):
                process.kill()
            cluster.remove_node(second, allow_graceful=False)

        shown = {
            "local": search(provider, count=30),
            "unpicklable": search(provider, remote_app.agent, executor="ray"),
            "too_large": search(provider, executor=Ray(resources={"GPU": 1}, patience=1)),
            "ray": search(provider, count=30, executor=Ray(resources={"CPU": 0.25}, trials_per_worker=4)),
            "tools": search(
                provider,
                "remote_app:with_tools",
                count=4,
                tools={"search": "replay", "refund": lambda: "noted"},
                executor=Ray(resources={"CPU": 0.25}, trials_per_worker=4),
            ),
            "taught": taught(provider),
            "budget": search(provider, budget=0.2, executor="ray"),
        }
        threading.Thread(target=kill_midway, args=(len(provider.ledger) + 40,), daemon=True).start()
        shown["killed"] = search(provider, count=30, executor="ray")
        one = {"planner": [provider.model("strong")], "solver": [provider.model("strong")]}
        dataset = [(question, "yes") for question in ("crash", "a", "b", "c")]
        shown["crash"] = search(provider, dataset=dataset, models=one, executor=Ray(workers=1))
        shown["traced"] = traced_with_the_workers_key(provider, Ray)
    Path(sys.argv[1]).write_text(json.dumps(shown))


if __name__ == "__main__":
    leave_the_network()
    main()
