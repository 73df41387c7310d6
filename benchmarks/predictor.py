"""How well `Escalate.learn` predicts a run's success from its steps, on recorded conversations.

python benchmarks/predictor.py FOLDER

Each line of the folder's `*.jsonl.gz` files is one run: its `task`, its `trial` number, its `reward`, and its
`messages` in the format of Chat Completions. A study replays every run through the real call path, with each trial
number standing in for a model, and the predictor learns from that study.
"""

from __future__ import annotations

import argparse
import gzip
import json
import math
from pathlib import Path

import httpx
from scipy.stats import mannwhitneyu

import rolecast
from rolecast import Escalate
from rolecast.testing import Provider, Reply, Request, ToolCall


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    files = sorted(parser.parse_args().folder.glob("*.jsonl.gz"))
    listed = [json.loads(line) for path in files for line in gzip.decompress(path.read_bytes()).splitlines()]
    runs = {(f"run-{run['trial']}", f"task-{run['task']}"): run for run in listed}
    models, tasks = (sorted(set(column)) for column in zip(*runs, strict=True))
    calls = (call for run in listed for message in run["messages"] for call in message.get("tool_calls") or ())
    tools = [{"type": "function", "function": {"name": name}} for name in {call["function"]["name"] for call in calls}]

    async def script(request: Request) -> Reply:
        message = runs[request.model, request.body["user"]]["messages"][len(request.body["messages"])]
        made = [ToolCall(**call["function"]) for call in message.get("tool_calls") or ()]
        return Reply(message["content"] or "", tool_calls=made)

    with Provider(script) as provider, httpx.Client(timeout=60) as client:

        def agent(task: str) -> float:
            run = runs[model := rolecast.model_for("agent").id, task]
            for place, message in enumerate(run["messages"]):
                if message["role"] == "assistant":
                    body = {"model": model, "user": task, "messages": run["messages"][:place], "tools": tools}
                    client.post(f"{provider.base_url}/chat/completions", json=body).raise_for_status()
            return float(run["reward"])

        study = rolecast.optimize(
            agent,
            dataset=[(task, "recorded") for task in tasks],
            models={"agent": models},
            score=lambda expected, output: output,
            selector="brute_force",
            tools="live",
            baseline=False,
            budget=math.inf,
            store=None,
            progress=False,
        )
    failed = sum(trial.status != "ok" for trial in study.trials)
    print(f"{len(study.trials)} runs of {len(tasks)} tasks, {len(provider.ledger):,} calls, {failed} not replayed")
    predictor = Escalate.learn(study)
    print(predictor)
    steps = [
        (call.reading.progress.steps, trial.score) for trial in study.trials for call in trial.calls if call.reading
    ]
    good, bad = ([-step for step, score in steps if (score == 1) == wanted] for wanted in (True, False))
    print(f"The step's number alone has an AUC of {mannwhitneyu(good, bad).statistic / len(good) / len(bad):.2f}.")
    for name, weight in sorted(predictor.weights.items(), key=lambda item: -abs(item[1]))[:5]:
        print(f"  {weight:+.2f}  {name}")


if __name__ == "__main__":
    main()
