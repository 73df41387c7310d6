"""What `verify` found, for people."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from rich.console import RenderableType

from rolecast._analysis.text import ScoreFormat
from rolecast._cli.output import table
from rolecast._util.text import count, dollars, one_line, per_thousand, seconds

_FLAWS = {
    "floor": "the scores are near zero",
    "chance": "the scores are about what guessing gets",
    "unsteady": "the answers seldom agree with those of the agent as written",
}


def shown(found: dict[str, Any], span: float) -> Iterator[RenderableType]:
    score, then, now = ScoreFormat(span), found["then"], found["now"]
    yield from (_headline(found, score, span), "")
    if now["trials"]:
        yield from (table(("", ">then", ">now", ">change"), _rows(found, score)), "")
    if found["change"] is not None:
        low, high = map(score.signed, found["bounds"])
        how = "datapoint by datapoint" if found["paired"] else "by its mean"
        yield f"The score's change lies between {low} and {high}, each with 95% confidence. It was compared {how}."
        if then["estimate"] is not None and score(then["estimate"]) != score(then["score"]):
            yield f"Less what it owed to luck in the search, the score then was {score(then['estimate'])}."
    for role, names in now["answered_by"].items():
        if (before := then["answered_by"].get(role)) and not set(names) <= set(before):
            yield one_line(f"Role {role!r} is now answered by {', '.join(names)}; it was {', '.join(before)}.")
    if found["first_error"]:
        yield f"The first error: {one_line(found['first_error'])}"
    budget = "" if found["budget"] is None else f" of a budget of {dollars(found['budget'])}"
    yield (
        f"It scored {now['datapoints'] or 0:,} of {count(found['datapoints'], 'datapoint')} (--seed {found['seed']}), "
        f"and spent {dollars(found['spent'])}{budget}{' (nominal)' if found['nominal_prices'] else ''}."
    )
    yield from (f"Note: {note}" for note in found["notes"])


def _headline(found: dict[str, Any], score: ScoreFormat, span: float) -> str:
    if found["verdict"] == "holds":
        return f"Holds: no drop in score shows, and one of {_margin(found, score)} or more is ruled out."
    if found["verdict"] == "worse":
        reasons = [f"the score has dropped by about {score(-found['change'])}"] if found["bounds"][1] < 0 else []
        units = {"max_cost": ("cost", dollars), "max_latency": ("latency", seconds)}
        for name, limit in found["exceeded"].items():
            reasons.append(f"the {units[name][0]} of a run is over its limit of {units[name][1](limit)}")
        return f"Worse: {', and '.join(reasons)}."
    if flaw := found["flaw"]:
        return (
            f"Can't tell: {_FLAWS[flaw]}, so a bad model would score as well as a good one. "
            "Mend the scorer or the dataset until `rolecast check` passes, then search and export again."
        )
    if found["change"] is None or found["bounds"][0] <= -span:
        return f"Can't tell: too few trials were scored to rule out any drop. {_next_step(found)}"
    ruled_out = f"a drop of more than {score(max(-found['bounds'][0], 0))} is ruled out"
    return f"Can't tell: {ruled_out}, but not one of {_margin(found, score)}. {_next_step(found)}"


def _margin(found: dict[str, Any], score: ScoreFormat) -> str:
    return f"{score(max(found['margin'], 0))} ({found['margin_from']})"


def _next_step(found: dict[str, Any]) -> str:
    if found["stop_reason"] in ("budget", "trials"):
        return f"Raise {'--budget' if found['stop_reason'] == 'budget' else '--max-trials'}, which stopped it."
    if unavailable := found["now"]["unavailable"]:
        return f"With {count(unavailable, 'trial')} unavailable, try again later."
    if found["margin"] <= 0:
        return "The goal leaves no room for chance, so say with --margin what drop you accept."
    if found["change"] is not None and found["change"] <= -found["margin"]:
        return f"The score seems to have dropped by {-found['change']:.2g}, so look at what has changed."
    needed = f", as that takes about {found['needed']:,}" if found["needed"] else ""
    return (
        f"The datapoints are too few{needed}. Export the combo from a study that measured it on more, "
        "or say with --margin what drop you accept."
    )


def _rows(found: dict[str, Any], score: ScoreFormat) -> Iterator[tuple[str, str, str, str]]:
    then, now = found["then"], found["now"]

    def relative(name: str, heading: str, show: Callable[[float | None], str]) -> tuple[str, str, str, str]:
        change = f"{now[name] / then[name] - 1:+z.0%}" if then[name] and now[name] is not None else ""
        return heading, show(then[name]), show(now[name]), change

    def share(figures: dict[str, Any], name: str) -> str:
        return "-" if None in (figures[name], figures["trials"]) else f"{figures[name]:,} of {figures['trials']:,}"

    change = "" if found["change"] is None else score.signed(found["change"])
    yield "score", score(then["score"]), score(now["score"]), change
    yield relative("cost", "cost of 1,000 runs", per_thousand)
    yield relative("latency", "latency", seconds)
    yield "failed trials", share(then, "failures"), share(now, "failures"), ""
    if then["unavailable"] or now["unavailable"]:
        yield "unavailable trials", share(then, "unavailable"), share(now, "unavailable"), ""
