"""Find which model each role of a tool-using agent should use, on real models that llama.cpp serves on this machine."""

import argparse
import contextlib
import re
import signal
import sys
from pathlib import Path

import llama_server
from langchain.chat_models import init_chat_model
from shop import build_graph

from rolecast import Goal, Model, Price, RolecastError
from rolecast_langgraph import optimize_graph

# Local models cost nothing, so these made-up prices follow the size of their weights.
RATES = {"granite-350m": 0.35, "granite-350m-4bit": 0.2, "SmolLM2-135M": 0.135}
PRICES = {name: Price(rate, 4 * rate, cache_read=rate / 10, nominal=True) for name, rate in RATES.items()}


def score(expected, output):
    """Right if the answer has the word or number that only a tool could have given."""
    return expected in re.findall(r"\w+", output["answer"].lower())


def client(wire, name, url):
    options = {"api_key": "none", "temperature": 0, "max_tokens": 64}
    if wire == "messages":
        return init_chat_model(f"anthropic:{name}", base_url=url, **options)
    return init_chat_model(f"openai:{name}", base_url=f"{url}/v1", use_responses_api=wire == "responses", **options)


def candidate(wire, name, url):
    provider, base_url = ("anthropic", url) if wire == "messages" else ("openai", f"{url}/v1")
    return Model(f"{provider}:{name}", base_url=base_url, price=PRICES[name], label=name)


def search(urls, wire):
    models = [candidate(wire, name, url) for name, url in urls.items()]
    return optimize_graph(
        build_graph(client(wire, *next(iter(urls.items())))),
        dataset=Path(__file__).with_name("questions.jsonl"),
        models={"clerk": models, "writer": models},
        score=score,
        goal=Goal(max_loss=0.1),
        selector="brute_force",  # Nine combos are few enough to try in full.
        tools="live",  # They all only read.
        prices=PRICES,
        concurrency=1,  # So that one server works at a time.
        store=None,  # Every run measures afresh.
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wire", choices=("chat", "responses", "messages"), default="chat", help="the format to speak")
    parser.add_argument("--models", nargs="+", choices=RATES, default=list(RATES), help="the first is the baseline")
    parser.add_argument("--threads", type=int, default=1, help="for each server (default: %(default)s)")
    args = parser.parse_args(argv)
    print("Real models, nominal prices. The first run downloads 1 GB.")
    with contextlib.ExitStack() as servers:
        urls = {
            name: servers.enter_context(llama_server.serve(name, args.threads)) for name in dict.fromkeys(args.models)
        }
        result = search(urls, args.wire)
    print(result)
    return result


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it too stops the servers.
    try:
        sys.exit(main().best is None)
    except RolecastError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
