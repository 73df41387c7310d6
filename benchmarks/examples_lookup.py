"""Time to choose four of 1,000 examples for a call, with generated questions of several lengths.

Run with: python benchmarks/examples_lookup.py
"""

import itertools
import random
import statistics
import time

from rolecast._engine.domain.examples import Pool, example_of
from rolecast._engine.domain.prompts import Message, Prompt

EXAMPLES, CALLS = 1000, 200
WORDS = [f"w{rank}" for rank in range(20_000)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


def prompt(rng, words):
    question = " ".join(rng.choices(WORDS, cum_weights=ZIPF, k=words))
    return Prompt([Message("system", "You route messages. " * 50), Message("user", question)], {})


def milliseconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return 1000 * (time.process_time() - start)


def main():
    rng, reply = random.Random(0), Message("assistant", "billing")
    for words in (15, 150, 1000):
        pool = Pool([example_of("router", str(number), prompt(rng, words), reply) for number in range(EXAMPLES)])
        indexing = milliseconds(pool.index, "router")
        times = sorted(milliseconds(pool.nearest, "router", prompt(rng, words), 4, (), None) for _ in range(CALLS))
        print(
            f"{words:5} words: {statistics.median(times):.2f} ms of CPU a call, {times[int(0.95 * CALLS)]:.2f} ms at "
            f"the 95th percentile, and {indexing:.0f} ms once to index"
        )


if __name__ == "__main__":
    main()
