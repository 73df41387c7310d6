"""A search's peak memory on long trials with large prompts, as a multiple of a bare loop's at the same concurrency.

Each runs in a process of its own. In a "conversation" every call extends the last, and in "documents" each is new.
Usage: python benchmarks/long_trials.py [--calls 40] [--tokens 50000]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import httpx

CONCURRENCY = 20
QUESTIONS = [f"q{number}" for number in range(CONCURRENCY)]


def text(seed, tokens):
    return "".join(f"{seed} line {number:06} of the text. " for number in range(tokens // 7))[: 4 * tokens]


def peak_megabytes(args):
    client = httpx.Client(base_url=args.url, timeout=None, trust_env=False)

    def agent(question):
        messages = [{"role": "system", "content": text("rules", args.tokens)}]
        for turn in range(args.calls):
            if args.shape == "documents":
                messages = [{"role": "system", "content": text(f"{question} {turn}", args.tokens)}]
            messages.append({"role": "user", "content": text(f"{question} {turn}", 125)})
            reply = client.post("/chat/completions", json={"model": "m", "messages": messages, "max_tokens": 9})
            messages.append(reply.raise_for_status().json()["choices"][0]["message"])
        return "yes"

    if args.run == "bare":
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            list(pool.map(agent, QUESTIONS))
    else:
        import rolecast  # Only here, so that the bare loop doesn't pay for it.

        with tempfile.TemporaryDirectory() as store:
            rolecast.optimize(
                agent,
                dataset=[(question, "yes") for question in QUESTIONS],
                models={"agent": [rolecast.Model("m", price=rolecast.Price(1, 2, nominal=True))]},
                score="exact",
                selector="brute_force",
                baseline=False,
                budget=1000,
                concurrency=CONCURRENCY,
                progress=False,
                store=store,
            )
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def compare():
    from rolecast.testing import ProviderProcess

    print("| shape | bare loop | search | ratio |\n|---|---|---|---|")
    for shape in ("conversation", "documents"):
        peaks = []
        for run in ("bare", "search"):
            with ProviderProcess(yes) as provider:
                options = ["--run", run, "--shape", shape, "--url", provider.base_url]
                peaks.append(float(subprocess.check_output([sys.executable, *sys.argv, *options])))
        print(f"| {shape} | {peaks[0]:.0f} MB | {peaks[1]:.0f} MB | {peaks[1] / peaks[0]:.1f} |", flush=True)


def yes(request):
    return "yes"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=40)
    parser.add_argument("--tokens", type=int, default=50_000)
    for name in ("--run", "--shape", "--url"):
        parser.add_argument(name, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.run:
        print(peak_megabytes(args))
    else:
        compare()


if __name__ == "__main__":
    main()
