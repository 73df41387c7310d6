"""Whether costs hold under a provider's prompt cache, and what `prompt_cache=True` saves. Prices are nominal.

python benchmarks/prompt_cache.py labels [--server automatic] [--shape NAME] [--datapoints 24] [--concurrency 8]
python benchmarks/prompt_cache.py replay FILE

`labels` searches one model under two labels, and compares each cost with the bill for running that model alone on a
fresh server. The server is the scripted provider with either kind of cache, or llama.cpp with a model of
examples/tool_demo, whose requirements it then needs.

`replay` sends recorded conversations to a simulated Claude, with and without `prompt_cache=True`. FILE has a run on
each line, as JSON with `messages` in the Chat Completions format, and may be gzipped.

The nominal prices are $3 and $15 a million tokens, with reads at a tenth and, for breakpoints, writes at 1.25 times.
"""

from __future__ import annotations

import argparse
import contextlib
import gzip
import json
import math
import random
import sys
from pathlib import Path

import httpx

import rolecast
from rolecast import Model, Price
from rolecast.testing import Provider, Reply, ToolCall

sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "tool_demo"))
import llama_server

CLAUDE = Price(3, 15, cache_read=0.3, cache_write=3.75, nominal=True)
FREE_WRITES = Price(3, 15, cache_read=0.3, nominal=True)
HTTP = httpx.Client(timeout=None, trust_env=False)
WORDS = "the a of fare seat cabin refund baggage may must before after each flight passenger is not and 42".split()  # noqa: SIM905
# Characters of instructions, of a document and of a question; how many documents there are; and a run's calls.
SHAPES = {
    "short prompts": (200, 0, 200, 1, 1),
    "long inputs": (20, 0, 5000, 1, 1),
    "long instructions": (5000, 0, 200, 1, 1),
    "shared documents": (1000, 4500, 200, 3, 1),
    "conversations": (5000, 0, 500, 1, 3),
}


def prose(seed, chars):
    return " ".join(random.Random(seed).choices(WORDS, k=chars))[:chars]


def post(url, body, **headers):
    return HTTP.post(url, json={"model": "m", **body}, headers=headers).raise_for_status().json()


def ask(url, wire, system, messages, **options):
    if wire == "messages":
        reply = post(f"{url}/v1/messages", {"system": system, "messages": messages, "max_tokens": 4, **options})
        return reply["content"][0]["text"]
    messages = [{"role": "system", "content": system}, *messages]
    reply = post(f"{url}/v1/chat/completions", {"messages": messages, "max_tokens": 4, **options})
    return reply["choices"][0]["message"]["content"]


@contextlib.contextmanager
def fresh(args):
    """The address of a server whose cache is empty."""
    if args.server in llama_server.MODELS:
        with llama_server.serve(args.server, slots=args.concurrency) as url:
            yield url
    else:
        with Provider(lambda request: "yes", prompt_cache=args.server, latency=0.02) as provider:
            yield provider.url


def setup(args, shape, url):
    """The agent, its inputs, and two labels that share no stored call, as their `top_p` differs."""
    *sizes, documents, turns = SHAPES[shape]
    rules, document, question = (round(size * args.scale) for size in sizes)
    marks = args.server == "breakpoints"
    wire = "messages" if marks else args.wire
    vendor, base_url = ("anthropic", url) if wire == "messages" else ("openai", f"{url}/v1")

    def agent(text):
        messages = [{"role": "user", "content": text}]
        for turn in range(turns):
            said = ask(url, wire, prose("rules", rules), messages, temperature=0)
            messages.append({"role": "assistant", "content": said})
            messages.append({"role": "user", "content": prose(f"{turn} {text}", question)})
        return "yes"

    inputs = [prose(f"document {n % documents}", document) + prose(n, question) for n in range(args.datapoints)]
    options = {"base_url": base_url, "price": CLAUDE if marks else FREE_WRITES, "prompt_cache": marks}
    return agent, inputs, [Model(f"{vendor}:m", label=f"{p}", params={"top_p": p}, **options) for p in (0.9, 0.8)]


def search(agent, inputs, models, **options):
    return rolecast.optimize(
        agent,
        dataset=[(each, "yes") for each in inputs],
        models={"agent": models},
        score="exact",
        selector="brute_force",
        tools="live",
        baseline=False,
        store=None,
        budget=math.inf,
        progress=False,
        **options,
    )


def labels(args):
    print(f"{'shape':<20}{'first':>8}{'second':>8}{'apart':>8}{'billed':>8}   against a run alone")
    for shape in [args.shape] if args.shape else SHAPES:
        with fresh(args) as url:
            agent, inputs, models = setup(args, shape, url)
            deployment = rolecast.use({"agent": models[0]})
            alone = sum(deployment.run(agent, each).cost for each in inputs) / len(inputs)
        with fresh(args) as url:
            result = search(
                *setup(args, shape, url), concurrency=args.concurrency, limits=rolecast.Limits(seconds=3600)
            )
        first, second = (combo.cost / alone for combo in result.combos)
        figures = first - 1, second - 1, abs(first / second - 1), result.spent / (2 * len(inputs) * alone) - 1
        print(f"{shape:<20}" + "".join(f"{figure:>+8.1%}" for figure in figures), flush=True)


def for_claude(message):
    if message["role"] == "tool":
        result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
        return {"role": "user", "content": [result]}
    blocks = [{"type": "text", "text": message["content"]}] if message["content"] else []
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return {"role": message["role"], "content": blocks}


def replay(args):
    with (gzip.open if args.file.suffix == ".gz" else open)(args.file, "rt", encoding="utf-8") as lines:
        runs = [json.loads(line)["messages"] for line in lines]
    names = {call["function"]["name"] for run in runs for message in run for call in message.get("tool_calls") or ()}
    tools = [{"name": name, "description": name, "input_schema": {"type": "object"}} for name in sorted(names)]

    def recorded(request):
        number, at = map(int, request.headers["turn"].split())
        message = runs[number][at]
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        return Reply(
            message["content"] or "",
            tool_calls=[ToolCall(call["name"], json.loads(call["arguments"])) for call in calls],
        )

    def agent(number):
        system, *messages = map(for_claude, runs[number])
        for at, message in enumerate(messages):
            if message["role"] == "assistant":
                body = {"system": system["content"], "tools": tools, "messages": messages[:at], "max_tokens": 4096}
                post(f"{provider.base_url}/messages", body, turn=f"{number} {at + 1}")
        return "yes"

    bills = []
    for cache in (False, True):
        with Provider(recorded, prices={"claude": CLAUDE}, prompt_cache="breakpoints") as provider:
            result = search(agent, range(len(runs)), [provider.model("claude", "anthropic", prompt_cache=cache)])
        bills.append(provider.billed)
        print(result)
        print(f"prompt_cache={cache}: {len(provider.ledger):,} calls were billed ${provider.billed:.2f}.", end=" ")
        print(f"The search spent ${result.spent:.2f}, and its costs add up to ${result.best.cost * len(runs):.2f}.\n")
    print(f"The bill fell by {1 - bills[1] / bills[0]:.1%}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("labels")
    command.add_argument("--server", choices=("automatic", "breakpoints", *llama_server.MODELS), default="automatic")
    command.add_argument("--wire", choices=("chat", "messages"), default="chat")
    command.add_argument("--shape", choices=SHAPES)
    command.add_argument("--scale", type=float, default=1, help="of the prompts' lengths")
    command.add_argument("--datapoints", type=int, default=24)
    command.add_argument("--concurrency", type=int, default=8)
    command.set_defaults(run=labels)
    command = commands.add_parser("replay")
    command.add_argument("file", type=Path)
    command.set_defaults(run=replay)
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
