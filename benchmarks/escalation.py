"""What `Escalate` and a study's suggestion are worth, on recorded tool calls.

python benchmarks/escalation.py FOLDER --drafts MODEL MODEL --to MODEL [--splits 20] [--seed 0]

Each CSV file in the folder that has an `action` column is a recording (docs/searching/selectors.md) of one role.
`action` is equal for two replies that call the same tools with the same arguments, and empty for a reply that calls
none. A provider on loopback gives each model's recorded action and bills its recorded cost, so every call takes the
real call path.

One study tries every model on every datapoint. For each random split, the suggestion comes from that study's trials on
one half, and is then run on the other. Where there is no suggestion, that half's best model runs instead.

The figures in the docs are for twelve models on the Berkeley Function-Calling Leaderboard, at the prices of August
2024. Those recordings have only a digest of each tool call, so they measure disagreement and no other doubt.
"""

from __future__ import annotations

import argparse
import csv
import dataclasses
import math
import tempfile
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np

import rolecast
from rolecast import Escalate, Price, Result
from rolecast._adapters import Usage
from rolecast.testing import Provider, Reply, Request, ToolCall

TOKENS_PER_DOLLAR = 100_000_000
"""Recordings have costs and no token counts, so a token stands for a cost's last digit."""
TOOLS = [{"type": "function", "function": {"name": "act", "parameters": {"type": "object"}}}]


class Recorded(NamedTuple):
    score: float
    cost: float
    action: str


def read(folder: Path) -> dict[tuple[str, str], Recorded]:
    """By model and datapoint."""
    recorded = {}
    for path in sorted(folder.glob("*.csv")):
        with path.open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                if "action" in row:
                    model = next(value for name, value in row.items() if name.startswith("role."))
                    reply = Recorded(float(row["score"]), float(row["cost"]), row["action"])
                    recorded[model, f"{path.stem} {row['datapoint']}"] = reply
    return recorded


def part_of(study: Result, inputs: Collection[str]) -> Result:
    """The result that a search of only these inputs would have given."""
    snapshot = study._snapshot
    datapoints = [point for point in snapshot.datapoints if point.input in inputs]
    ids = {point.id for point in datapoints}
    rows = [row for row in snapshot.rows() if row.datapoint in ids]
    return Result(dataclasses.replace(snapshot, datapoints=datapoints, rows=lambda: iter(rows), recommended=None))


def judge_suggestions(
    search: Callable[..., Result], study: Result, recorded: dict[tuple[str, str], Recorded], splits: int, seed: int
) -> None:
    inputs, best = sorted({point for _, point in recorded}), study.best.combo["agent"]
    rng, picks, figures, estimates = np.random.default_rng(seed), Counter[str](), [], []

    def means(model: str, points: list[str]) -> np.ndarray:
        return np.mean([recorded[model, point][:2] for point in points], axis=0)

    for _ in range(splits):
        shuffled = rng.permutation(inputs).tolist()
        seen, unseen = part_of(study, set(shuffled[: len(inputs) // 2])), shuffled[len(inputs) // 2 :]
        suggestion = next(iter(seen.suggestions), None)
        measured = search(unseen, [suggestion.candidate if suggestion else seen.best.combo["agent"]]).best
        picks[measured.combo["agent"]] += 1
        figures.append((measured.score, measured.cost, *means(best, unseen)))
        if suggestion:
            score, cost = means(suggestion.versus, unseen)
            estimates.append(
                (suggestion.score.mean, measured.score - score, suggestion.cost_ratio, measured.cost / cost)
            )
    score, cost, best_score, best_cost = np.array(figures).T
    gaps = 100 * (score - best_score)
    print(f"\nSuggested from one half and measured on the other, over {splits} splits")
    print(f"  the suggestion  {100 * score.mean():.1f} at ${1000 * cost.mean():.2f} per 1,000")
    print(f"  {best}  {100 * best_score.mean():.1f} at ${1000 * best_cost.mean():.2f}")
    print(f"  {gaps.mean():+.2f} points (from {gaps.min():+.1f} to {gaps.max():+.1f}; target 0 or more)")
    print(f"  {cost.mean() / best_cost.mean():.0%} of the cost (target 50% or less)")
    if estimates:
        said, found, said_cost, found_cost = np.mean(estimates, axis=0)
        print(f"  Against the model that it replaces, the estimate was {100 * said:+.2f} points at {said_cost:.0%},")
        print(f"  and the measurement {100 * found:+.2f} at {found_cost:.0%}.")
    for label, times in picks.most_common():
        print(f"  {times:3} times {label}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--drafts", nargs="+", required=True)
    parser.add_argument("--to", required=True)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    recorded = read(arguments.folder)
    models, inputs = (sorted(set(column)) for column in zip(*recorded, strict=True))

    async def script(request: Request) -> Reply:
        _, cost, action = recorded[request.model, request.prompt]
        usage = Usage(round(cost * TOKENS_PER_DOLLAR) or 1, 0)  # With no tokens, the usage would count as unreported.
        return Reply(tool_calls=[ToolCall("act", {"as": action})], usage=usage) if action else Reply("No.", usage=usage)

    prices = dict.fromkeys(models, Price(1e6 / TOKENS_PER_DOLLAR, 0))
    with Provider(script, prices=prices) as provider, httpx.Client() as client, tempfile.TemporaryDirectory() as store:

        def agent(point: str) -> float:
            """It returns the recorded score of the model whose reply it got."""
            body = {"model": arguments.to, "messages": [{"role": "user", "content": point}], "tools": TOOLS}
            reply = client.post(f"{provider.base_url}/chat/completions", json=body, timeout=60).raise_for_status()
            return recorded[reply.json()["model"], point].score

        def search(points: list[str], candidates: list[Any]) -> Result:
            return rolecast.optimize(
                agent,
                dataset=[(point, "recorded") for point in points],
                models={"agent": candidates},
                score=lambda expected, output: output,
                prices=prices,
                selector="brute_force",
                tools="live",
                baseline=False,
                store=store,
                budget=math.inf,
                progress=False,
            )

        escalated = search(inputs, [Escalate(arguments.drafts, to=arguments.to)])
        print(f"On {len(inputs):,} datapoints, spent ${escalated.spent:.6f}; the ledger has ${provider.billed:.6f}")
        study = search(inputs, models)
        for each in (study.best, escalated.best):
            print(f"  {100 * each.score:.1f} at ${1000 * each.cost:.2f} per 1,000  {each.combo['agent']}")
        print(f"  It escalated {escalated.escalations[0].escalated / len(inputs):.0%} of calls.", flush=True)
        judge_suggestions(search, study, recorded, arguments.splits, arguments.seed)


if __name__ == "__main__":
    main()
