"""What `check` found, for people."""

from __future__ import annotations

import reprlib
import shlex
from collections.abc import Iterator
from typing import Any

import tomli_w
from rich.console import RenderableType

from rolecast._cli.output import percent, table
from rolecast._engine.calls.path import NOMINAL
from rolecast._util.text import count, dollars, one_line, per_thousand

_ROLE_HEADINGS = ("as written", ">calls", ">cost a run", ">of the bill")


def shown(found: dict[str, Any]) -> Iterator[RenderableType]:
    if found["roles"]:
        yield from (_roles(found["roles"]), "")
    if found["proposed_roles"]:
        yield from _proposal(found["proposed_roles"])
    if models := list(_models(found)):
        yield from (table(("model", "status", ">in / out, per million", ">cost a run"), models), "")
    if found["tools"]:
        yield from (_tools(found["tools"]), "")
    if sample := found["sample"]:
        expected = "" if sample["expected"] is None else f", expected {_brief(sample['expected'])}"
        score = "no score" if sample["score"] is None else f"score {sample['score']:g}"
        yield f"On {_brief(sample['input'])} it answered {_brief(sample['answer'])}{expected}: {score}."
    if found["saving"]:
        yield _saving(found["saving"])
    if found["estimate"]:
        yield from _budget(found["estimate"], found["advice"], found["budget"])
    elif found["models"]:
        yield "The search's cost can't be estimated until every model has a price and runs."
    yield f"This check spent {dollars(found['spent'])}{' (nominal)' if NOMINAL in found['notes'] else ''}."
    yield from (f"Note: {note}" for note in found["notes"])
    yield from (f"\nProblem: {problem}" for problem in found["problems"])
    if not found["problems"]:
        yield "No problem was found."


def _roles(roles: dict[str, dict[str, Any]]) -> RenderableType:
    rows = (
        (*_role_cells(name, role), percent(role["could_save"]) if role["searched"] else "not searched")
        for name, role in _dearest_first(roles)
    )
    return table(("role", *_ROLE_HEADINGS, ">could save"), rows)


def _dearest_first(roles: dict[str, dict[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
    return sorted(roles.items(), key=lambda each: -(each[1]["cost"] or 0))


def _role_cells(name: str, role: dict[str, Any]) -> tuple[str, ...]:
    models = ", ".join(role["as_written"]) or "-"
    return name, models, f"{role['calls']:.3g}", dollars(role["cost"]), percent(role["share"])


def _proposal(roles: dict[str, dict[str, Any]]) -> Iterator[RenderableType]:
    yield "Calls that now share a role differ in their instructions. These roles would tell them apart:"
    yield table(("proposed role", *_ROLE_HEADINGS), (_role_cells(name, role) for name, role in _dearest_first(roles)))
    yield "\nTo search them, put this at the end of rolecast.toml, under any names that you like:\n\n[roles]"
    flags = []
    for name, role in roles.items():
        pattern = role["pattern"]
        if isinstance(pattern, str):
            yield _setting(name, pattern)
        else:
            pattern = f"{{ {', '.join(_setting(*each) for each in pattern.items())} }}"
            yield _setting(name, "").removesuffix('""') + pattern
        flags.append(f"--role {shlex.quote(f'{name}={pattern}')}")
    yield f"\nOr pass: {' '.join(flags)}\n"


def _setting(key: str, value: str) -> str:
    return tomli_w.dumps({key: value}).strip()


def _tools(tools: dict[str, dict[str, Any]]) -> RenderableType:
    effects = {"read": "reads", "write": "may write", "delegate": "delegates"}
    rows = (
        (name, tool["mode"], effects[tool["effect"]], f"{tool['calls']:.3g}", str(tool["ran"]), _runs(tool))
        for name, tool in sorted(tools.items(), key=lambda each: -each[1]["calls"])
    )
    return table(("tool", "mode", "effect", ">calls a run", ">ran here", ">runs in a search"), rows)


def _runs(tool: dict[str, Any]) -> str:
    runs = tool["runs_in_a_search"]
    if runs is None:
        return "unknown" if tool["calls"] or tool["mode"] == "unseen" else "not called yet"
    return {"skip": "never", "stand-in": "never", "replay": f"{runs:,} or more"}.get(tool["mode"], f"up to {runs:,}")


def _models(found: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    yield from ((name, "as written", _rates(price), "") for name, price in found["as_written"].items())
    for model in found["models"]:
        status = f"proposed, {model['status']}" if found["proposed"] else model["status"]
        rates = "varies by call" if model.get("escalates") else _rates(model["price"])
        yield model["label"], status, rates, dollars(model["trial_cost"])


def _saving(saving: dict[str, float]) -> str:
    today = f"Today 1,000 runs cost about {per_thousand(saving['today'])}."
    if not saving["most"]:
        return f"{today} No candidate is cheaper, so a search can only raise the score."
    return (
        f"{today} At most {per_thousand(saving['most'])} of that ({percent(saving['most'] / saving['today'])}) "
        "could be saved, if every role did as well on its cheapest candidate."
    )


def _budget(estimate: dict[str, Any], advice: dict[str, Any] | None, budget: float | None) -> Iterator[str]:
    yield (
        f"A trial costs about {dollars(estimate['per_trial'])}. Trying {count(estimate['combos'], 'combo')} on all "
        f"{count(estimate['datapoints'], 'datapoint')} would cost about {dollars(estimate['brute_force'])}."
    )
    if advice is None:
        return
    if found := advice["finds"]:
        parts = " and ".join(f"{percent(each['share'])} with {dollars(each['budget'])}" for each in found)
        why = f"In simulation, the share of the possible saving that a search finds is about {parts}."
    else:
        why = "The default selector usually stops by itself near there."
    yield f"A budget of about {dollars(advice['budget'])} is worth spending. {why}"
    if advice["runs_to_repay"]:
        yield f"At best, the saving repays it after {count(advice['runs_to_repay'], 'run')}."
    if budget is not None:
        part = percent(budget / advice["budget"])
        yield f"Your budget of {dollars(budget)} is {f'{part} of that' if budget < advice['budget'] else 'enough'}."


def _rates(price: dict[str, float] | None) -> str:
    return f"{dollars(price['input'])} / {dollars(price['output'])}" if price else "unknown"


def _brief(value: object) -> str:
    shortener = reprlib.Repr()
    shortener.maxstring = 80
    return one_line(shortener.repr(value))
