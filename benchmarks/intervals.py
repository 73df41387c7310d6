"""How often the winner's 95% interval covers its true mean, and how wide it is, in simulated studies.

python benchmarks/intervals.py [--runs 400] [--selector brute_force] [--datapoints 20 200] [--seed 0]

The plain interval is Wilson's for pass-or-fail scores and Student's for others, on the winner's own trials.

The 50 cases cross five kinds of score, five fields of 9 or 81 combos, and 20 or 200 datapoints. The docs give the range
of the means over cases, for `brute_force` (--runs 300 on 20 datapoints, and 102 on 200) and for `auto`,
`arm_elimination` and `matrix_ucb` (--runs 12). The price of the coverage is width: 1.20 to 1.47 times the plain
interval's on average, and up to 2.9 times in single cases.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import math
from collections.abc import Callable
from importlib.metadata import entry_points

import numpy as np
from scipy import special

from rolecast import Goal, Result
from rolecast._engine.domain.records import Datapoint
from rolecast._engine.store.snapshot import StudySnapshot, TrialRow
from rolecast.plugin import Candidate, Combo, Observation, Problem, Space

LEAST_COVERAGE, MOST_WIDTH = 0.93, 1.5
IN_FLIGHT = 20

# Scores are functions of a normal variable: the combo's quality plus noise of variance 1.
SCORES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "pass or fail, near 0.65": lambda z: (z > -0.4).astype(float),
    "pass or fail, near 0.85": lambda z: (z > -1.04).astype(float),
    "pass or fail, near 0.96": lambda z: (z > -1.75).astype(float),
    "continuous, near 0.9": lambda z: special.expit(2.5 + z),
    "continuous, unbounded": lambda z: 50 + 12 * z,
}
QUALITIES: dict[str, tuple[tuple[int, ...], Callable[[np.random.Generator], np.ndarray]]] = {
    "9 tied": ((9,), lambda rng: np.zeros(9)),
    "81 tied": ((9, 9), lambda rng: np.zeros(81)),
    "27 of 81 tied": ((9, 9), lambda rng: np.where(np.arange(81) < 27, 0.0, -1.0)),
    "81 spread": ((9, 9), lambda rng: np.add.outer(*rng.normal(-0.2, 0.2, (2, 9))).ravel() + rng.normal(0, 0.1, 81)),
    "1 of 9 ahead": ((9,), lambda rng: np.where(np.arange(9) == 4, 0.0, -0.6)),
}
# The shares of the noise that belong to the datapoint, and to each role's model on it.
NOISES = ((0.0, 0.0), (0.4, 0.0), (0.3, 0.3))
_NORMAL = special.ndtri((np.arange(4000) + 0.5) / 4000)


def draw(rng: np.random.Generator, shape: tuple[int, ...], datapoints: int, shares: tuple[float, float]) -> np.ndarray:
    by_datapoint, by_role = shares
    noise = math.sqrt(by_datapoint) * rng.normal(size=datapoints)
    noise = noise + math.sqrt(1 - by_datapoint - by_role * len(shape)) * rng.normal(size=(*shape, datapoints))
    for role, models in enumerate(shape):
        along = [models if other == role else 1 for other in range(len(shape))]
        noise += math.sqrt(by_role) * rng.normal(size=(*along, datapoints))
    return noise


def search(
    selector: str, problem: Problem, scores: np.ndarray, costs: dict[Combo, float]
) -> tuple[list[tuple[Combo, int]], Combo | None]:
    """The trials that the selector runs, and its pick."""
    if selector == "brute_force":
        return list(itertools.product(problem.space, range(problem.datapoints))), None
    chooser = load(selector)()
    chooser.start(problem)
    ran: list[tuple[Combo, int]] = []
    for told in itertools.count():
        while len(ran) < min(told + IN_FLIGHT, problem.max_trials) and (proposal := chooser.ask()):
            ran.append((proposal.combo, proposal.datapoint))
        if told == len(ran):
            break
        combo, datapoint = ran[told]
        chooser.tell(Observation(combo, datapoint, float(scores[combo][datapoint]), costs[combo], 1.0, costs[combo]))
    return ran, chooser.best()


@functools.cache
def load(selector: str) -> type:
    return entry_points(group="rolecast.selectors")[selector].load()


def plain_interval(scores: np.ndarray, pass_or_fail: bool) -> tuple[float, float]:
    count, mean = len(scores), scores.mean()
    if pass_or_fail:
        extra = 1.96**2 / count
        centre, reach = mean + extra / 2, math.sqrt(extra * mean * (1 - mean) + extra**2 / 4)
        return (centre - reach) / (1 + extra), (centre + reach) / (1 + extra)
    reach = special.stdtrit(count - 1, 0.975) * scores.std(ddof=1) / math.sqrt(count)
    return mean - reach, mean + reach


def study(rng: np.random.Generator, selector: str, kind: str, layout: str, datapoints: int, run: int) -> list[float]:
    """Whether our interval and the plain one cover, their widths, and the errors of the estimate and the mean."""
    shape, qualities = QUALITIES[layout]
    quality = qualities(rng).reshape(shape)
    scores = SCORES[kind](quality[..., None] + draw(rng, shape, datapoints, NOISES[run % len(NOISES)]))
    models = tuple(Candidate(f"model {i}") for i in range(shape[0]))
    space = Space(tuple(f"role {i}" for i in range(len(shape))), (models,) * len(shape))
    most = scores.size // 4 if selector == "matrix_ucb" else min(scores.size, 3000)
    problem = Problem(space, datapoints, seed=run, concurrency=IN_FLIGHT, max_trials=most)
    prices = rng.uniform(0.001, 0.01, shape[0]).tolist()
    costs = {combo: sum(prices[model] for model in combo) for combo in space}
    ran, pick = search(selector, problem, scores, costs)
    ids, values = (
        [str(i) for i in range(datapoints)],
        dict(zip(space, scores.reshape(-1, datapoints).tolist(), strict=True)),
    )
    rows = (
        TrialRow(i, combo, ids[at], 0, "search", "ok", values[combo][at], costs[combo], 1.0, 0.0, {}, None)
        for i, (combo, at) in enumerate(ran)
    )
    points = [Datapoint(name, None) for name in ids]
    best = Result(StudySnapshot("simulated", Goal(), space, points, lambda: rows, (), recommended=pick)).best
    truth = SCORES[kind](quality[best._key] + _NORMAL).mean()
    own = scores[best._key][[at for combo, at in ran if combo == best._key]]
    intervals = best.interval, plain_interval(own, kind.startswith("pass"))
    covers, widths = [low <= truth <= high for low, high in intervals], [high - low for low, high in intervals]
    return [*covers, *widths, best.estimate - truth, best.score - truth]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400, help="studies for each row")
    parser.add_argument("--selector", default="brute_force")
    parser.add_argument("--datapoints", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    print("| scores | combos | datapoints | covers | plain covers | width ÷ plain | estimate's bias | mean's bias |")
    print("|---" * 8 + "|")
    table = []
    for kind, layout, datapoints in itertools.product(SCORES, QUALITIES, arguments.datapoints):
        runs = [study(rng, arguments.selector, kind, layout, datapoints, run) for run in range(arguments.runs)]
        covers, plain_covers, width, plain_width, *biases = np.mean(runs, axis=0)
        table.append((covers, plain_covers, width / plain_width))
        figures = f"{covers:.1%} | {plain_covers:.1%} | {width / plain_width:.2f} | {biases[0]:+.3f} | {biases[1]:+.3f}"
        print(f"| {kind} | {layout} | {datapoints} | {figures} |", flush=True)
    (covers, plain_covers, width), least, most = np.mean(table, axis=0), np.min(table, axis=0), np.max(table, axis=0)
    print(f"\nCoverage {covers:.1%}, at least {least[0]:.1%} (plain: {plain_covers:.1%}, at least {least[1]:.1%}).")
    print(f"Width {width:.2f} times the plain interval's, at most {most[2]:.2f}.")
    rare, wide = sum(row[0] < LEAST_COVERAGE for row in table), sum(row[2] > MOST_WIDTH for row in table)
    print(
        f"Of {len(table)} rows, {rare} cover under {LEAST_COVERAGE:.0%} and {wide} are over {MOST_WIDTH} times as wide."
    )


if __name__ == "__main__":
    main()
