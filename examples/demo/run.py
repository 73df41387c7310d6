"""Find which model each of a graph's two nodes should use. By default, on SmolLM2 models that run on this machine."""

import argparse
import contextlib
import re
import sys
from pathlib import Path

import simulated
from graph import FIXED_TURNS, build_graph
from langchain.chat_models import init_chat_model

from rolecast import Goal, Model, Price, RolecastError
from rolecast.testing import Provider
from rolecast_langgraph import optimize_graph

DATASET = Path(__file__).with_name("messages.jsonl")
# Local models cost nothing, so these made-up prices follow their sizes.
SMALL, LARGE = Price(0.135, 0.135, nominal=True), Price(0.36, 0.36, nominal=True)
SHORT = 6
WORKERS = 2


def score(expected, output):
    """Right if both fields of the ticket hold the expected word, and nothing else."""
    return all(re.findall(r"\w+", output[field].lower()) == [word] for field, word in expected.items())


def with_examples(model):
    """The same model, shown the four most similar calls that today's graph got right."""
    return Model(model.name, base_url=model.base_url, price=model.price, examples=4, label=f"{model.label} taught")


def search(llm, models, concurrency, budget):
    candidates = [with_examples(models[0]), *models]
    return optimize_graph(
        build_graph(llm),
        dataset=DATASET,
        models={"router": candidates, "tagger": candidates},
        score=score,
        goal=Goal(max_loss=0.05),  # The cheapest combo within five points of today's graph.
        selector="brute_force",  # Nine combos are few enough to try in full.
        budget=budget,
        concurrency=concurrency,
    )


def local_llm(model):
    # LangChain would send max_tokens= under its newer name, which Ollama ignores.
    options = {"api_key": "none", "temperature": 0, "extra_body": {"max_tokens": SHORT}}
    return init_chat_model(f"openai:{model.id}", base_url=model.endpoint().base_url, **options)


@contextlib.contextmanager
def served(script, prices):
    with Provider(script, prices=prices) as server:
        models = [server.model(name) for name in prices]
        yield local_llm(models[-1]), models, WORKERS
    print(f"The server on loopback answered {len(server.ledger)} calls, worth a nominal ${server.billed:.6f}.")


def on_smollm():
    from smollm import SmolLM

    print("Real models, nominal prices. The first run downloads 1 GB.")
    prices, loaded = {"SmolLM2-135M": SMALL, "SmolLM2-360M": LARGE}, {}
    for name in prices:
        print(f"Loading {name}", flush=True)
        loaded[name] = SmolLM(name, Path(sys.prefix, "share", "rolecast-demo", "int8"), WORKERS, FIXED_TURNS)
    return served(lambda request: loaded[request.model].answer(request), prices)


def on_simulated():
    print("Simulated models, nominal prices: these figures say nothing about any real model.")
    return served(simulated.script, simulated.PRICES)


def on_ollama(small, large):
    print("Real models on Ollama, nominal prices.")
    models = [Model(f"ollama:{name}", price=price, label=name) for name, price in ((small, SMALL), (large, LARGE))]
    return contextlib.nullcontext((local_llm(models[-1]), models, 1))


def on_hosted(names):
    models = [Model(name) for name in names]
    for model in models:
        if model.endpoint() is None:  # This also says which key is missing, more clearly than LangChain would.
            raise RolecastError(f"Name the provider of {model.name!r}, as in 'openai:gpt-5.4-mini'.")
    llm = init_chat_model(names[-1], max_tokens=2048)  # With room for a model that reasons first.
    return contextlib.nullcontext((llm, models, 8))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--simulated", action="store_true", help="use scripted stand-ins, which take seconds")
    where.add_argument("--ollama", nargs=2, metavar=("SMALL", "LARGE"), help="use two models of a running Ollama")
    where.add_argument("--hosted", nargs="+", metavar="PROVIDER:MODEL", help="use these; the last is the baseline")
    parser.add_argument("--budget", type=float, default=0.50, help="the most dollars to spend (default: %(default)s)")
    args = parser.parse_args(argv)
    if args.ollama:
        setting = on_ollama(*args.ollama)
    elif args.hosted:
        setting = on_hosted(args.hosted)
    else:
        setting = on_simulated() if args.simulated else on_smollm()
    with setting as (llm, models, concurrency):
        result = search(llm, models, concurrency, args.budget)
        print(result)
    print(f"Open the report in a browser: {result.report('report.html').resolve().as_uri()}")
    return result


if __name__ == "__main__":
    try:
        sys.exit(main().best is None)
    except RolecastError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
