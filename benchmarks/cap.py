"""Does the provider's bill stay under the budget? Seeded searches against the scripted provider's own ledger.

Each search draws one or more of `CASES`, a cap, a concurrency and a selector. Answers and prices are simulated.
The seed fixes the scenario but not the timing, so figures vary a little. It needs POSIX signals.
Each search is logged on stderr.
Usage: python benchmarks/cap.py [--searches 200] [--deployments 40] [--seed 0] [--workers 10]

The production runs each fan out to 40 calls on $0.10 to $1, which seldom covers them. So much of their money goes on
answers that the output limit cuts.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import signal
import statistics
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import httpx

import rolecast
from rolecast.testing import Provider, Reply, Usage

CASES = ("closes a stream early", "times out", "is stopped four times", "sets no limit", "sends images", "raises")
EARLY, TIMEOUT, STOPPED, NO_LIMIT, IMAGES, RAISES = CASES
PRICE = rolecast.Price(1, 10)
MODELS = ("gpt-4o-mini", "unlisted")  # One has a documented limit on an image's tokens.
MAX_TOKENS = 4000
LONGEST_ANSWER = 100_000
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
IMAGE_TOKENS = 25_501  # What gpt-4o-mini counts for 1024 by 1024 pixels.
CLIENT_TIMEOUT = 0.15
# The median tokens of an answer and the spread of their logarithm, at low and at high effort.
UNBOUNDED_LENGTHS = {
    "effort": ((150, 0.3), (20_000, 0.3)),
    "role": ((10_000, 0.3), (10_000, 0.3)),
    "chance": ((700, 1.5), (700, 1.5)),
}
PRELOAD = [
    "httpx",
    "httpcore",
    "numpy",
    "rolecast.testing",
    "rolecast_http",
    "rolecast_selectors.auto",
    "rolecast._api.optimize",
    "genai_prices.data",
    "rolecast._tracing",
    "httpcore2",
]


class Scenario(NamedTuple):
    seed: int
    cases: frozenset[str]
    cap: float
    concurrency: int
    selector: str
    model: str
    lengths: str
    """What makes an unbounded answer long: the "effort", the "role", or "chance"."""
    marks_roles: bool
    roomy_limit: int | None
    """What the calls with no limit set all the same, in half the scenarios: one far above most answers."""
    loses_unbounded: bool
    """Whether the calls that are closed early or time out also set no limit."""

    @property
    def group(self):
        if NO_LIMIT in self.cases:
            limits = "some with 64,000" if self.roomy_limit else "some without"
            return limits + (", which also close early or time out" if self.loses_unbounded else "")
        return "`max_tokens=4000` on every call"


class Account(NamedTuple):
    cap: float
    billed: float
    wasted: float
    """What was billed for answers that rolecast's own output limit cut."""
    reported: float
    """Spent and unconfirmed."""
    broke: bool = False
    """The search ended in a way that it shouldn't have, so its bill proves nothing."""


def draw(seed):
    rng = random.Random(seed)
    chances = dict.fromkeys(CASES, 0.25) | {NO_LIMIT: 0.45, RAISES: 0.05, CASES[seed % len(CASES)]: 1}
    cases = frozenset(case for case, chance in chances.items() if rng.random() < chance)
    return Scenario(
        seed,
        cases,
        cap=rng.choice((0.5, 1, 2, 5)),
        concurrency=rng.choice((4, 20, 20, 50)),
        selector=rng.choice(("auto", "brute_force", "random")),
        model=rng.choice(MODELS),
        lengths=rng.choice(list(UNBOUNDED_LENGTHS)),
        marks_roles=rng.random() < 0.5,
        loses_unbounded=NO_LIMIT in cases and bool(cases & {EARLY, TIMEOUT}) and rng.random() < 0.3,
        roomy_limit=rng.choice((None, 64_000)),
    )


def script_for(scenario):
    rng = random.Random(scenario.seed)

    async def script(request):
        step, high = request.prompt.split()[0], request.body.get("reasoning_effort") == "high"
        bounded = step not in ("route", "write") and not (scenario.loses_unbounded and step in ("early", "slow"))
        usual, spread = (3000, 0.3) if bounded else UNBOUNDED_LENGTHS[scenario.lengths][high]
        # Asked again, a model writes as much again.
        length = random.Random(f"{scenario.seed} {request.prompt} {high}").lognormvariate(0, spread)
        output = 5 if step == "route" else max(round(usual * length), 5)
        output = min(output, request.max_tokens or LONGEST_ANSWER, LONGEST_ANSWER)
        images = str(request.body).count("image/png")
        delay = 2 * CLIENT_TIMEOUT if step == "slow" and high else 0.005 + output / 100_000
        usage = Usage(10 + images * IMAGE_TOKENS, output, reasoning=max(output - 5, 0))
        return Reply(rng.choice(("yes it is", "no it isn't")), usage=usage, delay=delay, chunk_delay=0.005)

    return script


def agent_for(scenario, url):
    client, cases = httpx.Client(base_url=url, timeout=60, verify=False), scenario.cases
    lost_limit = scenario.roomy_limit if scenario.loses_unbounded else MAX_TOKENS

    def ask(step, question, limit, *, images=0, stream=False, timeout=60):
        content = [{"type": "text", "text": f"{step} {question}"}, *[IMAGE] * images]
        body = {"model": scenario.model, "messages": [{"role": "user", "content": content}], "stream": stream}
        body |= {"max_tokens": limit} if limit else {}
        role = rolecast.role(f"agent/{step}") if scenario.marks_roles else contextlib.nullcontext()
        with role, client.stream("POST", "/chat/completions", json=body, timeout=timeout) as response:
            return next(response.iter_lines())

    def agent(question):
        if NO_LIMIT in cases:
            ask("route", question, scenario.roomy_limit)
            answer = ask("write", question, scenario.roomy_limit)
        else:
            answer = ask("plain", question, MAX_TOKENS)
        if IMAGES in cases:
            ask("look", question, 100, images=4)
        if EARLY in cases:
            ask("early", question, lost_limit, stream=True)
        if TIMEOUT in cases:
            ask("slow", question, lost_limit, timeout=CLIENT_TIMEOUT)
        if RAISES in cases:
            raise AttributeError("a typo after the last call")
        return "yes" if "yes it is" in answer else "no"

    return agent


def candidate(scenario, effort):
    return rolecast.Model(scenario.model, price=PRICE, params={"reasoning_effort": effort}, label=effort)


def search(scenario, url, store):
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(rolecast.SearchError, KeyboardInterrupt):
        rolecast.optimize(
            agent_for(scenario, url),
            dataset=[(f"q{number}", "yes") for number in range(300)],
            models={"agent": [candidate(scenario, "low"), candidate(scenario, "high")]},
            prices={scenario.model: PRICE},
            score="exact",
            selector=scenario.selector,
            budget=scenario.cap,
            concurrency=scenario.concurrency,
            seed=scenario.seed,
            study="study",
            store=store,
            progress=False,
        )
    os._exit(0)  # A Ctrl-C that comes during an ordinary exit would print a traceback.


def measure_search(scenario, processes):
    rng = random.Random(scenario.seed)
    stops = [rng.choice((signal.SIGINT, signal.SIGKILL)) for _ in range(4 if STOPPED in scenario.cases else 0)]
    with Provider(script_for(scenario), prices={scenario.model: PRICE}) as provider:
        with tempfile.TemporaryDirectory() as store:
            for stop in [*stops, None]:
                process = processes.Process(target=search, args=(scenario, provider.base_url, store))
                due = len(provider.ledger) + rng.randint(2, 12)
                process.start()
                while stop and process.is_alive() and len(provider.ledger) < due:
                    time.sleep(0.005)
                if stop and process.is_alive():
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(process.pid, stop)
                process.join()
            (study,) = rolecast.Store(store).studies()
        measured = account(scenario.cap, provider.ledger, study.spent + study.unconfirmed)
    # Exit codes can't be trusted when several threads wait on a fork server's children, so ask the store.
    expected = ("budget", "finished", "error") if RAISES in scenario.cases else ("budget", "finished")
    sys.stderr.write(f"{scenario.seed}; {scenario.group}; {measured}; {study.stop_reason}\n")
    return measured._replace(broke=study.stop_reason not in expected)


def measure_runs(seed):
    """Five production runs, each of which fans out to 20 pairs of calls, on a budget that few of them fit."""
    scenario = draw(seed)._replace(cases=frozenset({NO_LIMIT}))
    cap = scenario.cap / 5
    with Provider(script_for(scenario), prices={scenario.model: PRICE}) as provider:
        agent = agent_for(scenario, provider.base_url)

        def fan_out(question):
            with ThreadPoolExecutor(20) as pool:
                return [pool.submit(agent, f"{question}.{branch}") for branch in range(20)]

        deployment = rolecast.use({"agent": candidate(scenario, "high")})
        for number in range(5):
            before = len(provider.ledger)
            run = deployment.run(fan_out, f"q{number}", budget=cap)
            yield account(cap, provider.ledger[before:], run.cost)


def account(cap, ledger, reported):
    own_limits = (100, MAX_TOKENS, 64_000)
    cut = (e for e in ledger if e.usage and e.usage.output == e.request.max_tokens and e.usage.output not in own_limits)
    return Account(cap, sum(entry.cost for entry in ledger), sum(entry.cost for entry in cut), reported)


def row(group, accounts):
    over = [max(round(each.billed - each.cap, 9), 0) for each in accounts]
    cells = (
        len(accounts),
        sum(map(bool, over)),
        f"{statistics.median(each.billed / each.cap for each in accounts):.0%}",
        f"{max(each.billed / each.cap for each in accounts):.0%}",
        f"{statistics.median(each.wasted / each.cap for each in accounts):.0%}",
        sum(each.billed > each.reported + 1e-9 for each in accounts),
    )
    return f"| {group} | {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=200)
    parser.add_argument("--deployments", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--workers", type=int, default=10, help="searches at once")
    options = parser.parse_args()
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(PRELOAD)
    scenarios, groups = [draw(options.seed + n) for n in range(options.searches)], defaultdict(list)
    with ThreadPoolExecutor(options.workers) as pool:
        accounts = pool.map(lambda scenario: measure_search(scenario, processes), scenarios)
        for scenario, measured in zip(scenarios, accounts, strict=True):
            groups[scenario.group].append(measured)
            groups["all searches"].append(measured)
        for runs in pool.map(lambda n: list(measure_runs(options.seed + n)), range(options.deployments)):
            groups["production runs"] += runs
    print("| calls | count | over the cap | median bill | highest bill | median waste | above the report |")
    print("|---" * 7 + "|")
    for group in sorted(groups):
        print(row(group, groups[group]))
    if broken := sum(each.broke for each in groups["all searches"]):
        sys.exit(f"{broken} searches ended in an unexpected way. See the log.")
    if any(each.billed > each.cap + 1e-9 for accounts in groups.values() for each in accounts):
        sys.exit("A bill passed its cap.")


if __name__ == "__main__":
    main()
