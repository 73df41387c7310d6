"""`check`: what a few trials say of the roles, the models and the cost of a search."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from statistics import fmean
from typing import Any

from rolecast._api.config import resolve_settings
from rolecast._cli.check_roles import proposed_roles
from rolecast._cli.check_text import shown
from rolecast._cli.check_tools import tool_notes, tools_found
from rolecast._cli.launch import Launch, missing_flags
from rolecast._cli.outlook import budget_advice, most_saving, prices_assumed, role_outlook
from rolecast._cli.output import Exit, Output, with_flags
from rolecast._cli.probe import Probe, Tried, failure
from rolecast._engine.calls.path import unknown_price
from rolecast._engine.calls.redaction import as_stored
from rolecast._engine.domain.composite import Composite
from rolecast._engine.domain.models import AS_WRITTEN
from rolecast._engine.domain.records import Call, Trial
from rolecast._engine.search.preflight import check_dataset_and_roles
from rolecast._engine.search.roles_seen import RolesSeen
from rolecast._engine.search.tool_finder import ToolFinder
from rolecast._inputs.scoring.answers import final_answer
from rolecast._util.checks import check_count, check_number
from rolecast._util.errors import RolecastError
from rolecast._util.text import count

_CAP = 1.0
_UNTIL_CHOSEN = {"score": lambda expected, output: 0}
"""The roles can be found before it is chosen."""


def check(options: Namespace, output: Output) -> Exit:
    check_count("--datapoints", options.datapoints)
    launch = Launch.given(options)
    missing = launch.missing()
    if set(missing) - _UNTIL_CHOSEN.keys():
        raise missing_flags(missing)
    target, agent = launch.load_agent()
    settings = resolve_settings(_UNTIL_CHOSEN | launch.keywords(agent, output), use_config=False)
    target, agent = target.in_conversation(agent, settings.conversation)
    check_dataset_and_roles(agent, settings)
    cap = min(_CAP, _CAP if settings.budget is None else settings.budget)
    cap = cap if options.check_budget is None else options.check_budget
    check_number("--check-budget", cap, least=0)

    settings.placed_priors()
    finder = ToolFinder(agent, target.integrations())
    settings.tools = finder.checked(settings.tools)
    escalations = [model for model in settings.lineup.models.values() if isinstance(model, Composite)]
    probe = Probe(target, agent, settings, [*settings.lineup.swapped_models(), *escalations], cap, options.datapoints)
    probe.perform(has_scorer="score" not in missing)
    roles = _roles(probe)
    estimate = _estimate(probe, list(roles)) if probe.tried and roles else None
    saving = most_saving(roles.values(), _cost_as_written(probe))
    tools = tools_found(probe, finder, estimate)
    notes = sorted({note for report in probe.reports for note in report.notes}) + probe.notes + _doubts(probe)
    notes += filter(None, [settings.copies_note])
    found = {
        "roles": roles,
        "proposed_roles": proposed_roles(probe, _cost_as_written(probe)),
        "tools": tools,
        "as_written": prices_assumed(_baseline_calls(probe), probe.prices),
        "proposed": settings.lineup.proposing,
        "models": [_model(probe, tried) for tried in probe.tried.values()],
        "sample": None if "score" in missing else _sample(probe),
        "estimate": estimate,
        "saving": saving,
        "advice": estimate and budget_advice(estimate, _cost_as_written(probe), _scoring(probe), saving),
        "budget": settings.budget,
        "spent": probe.broker.spent,
        "notes": [*notes, *tool_notes(probe, finder, tools)],
        "problems": list(dict.fromkeys(map(with_flags, _problems(probe, missing, roles)))),
    }
    output.give({"ok": not found["problems"], **found}, *shown(found))
    return Exit.STOPPED if found["problems"] else Exit.OK


def _roles(probe: Probe) -> dict[str, dict[str, Any]]:
    """Each role's means per datapoint, as written."""
    trials = [report.trial for report in probe.baseline if report.trial]
    seen = [name for report in probe.reports if report.trial for name in report.trial.role_costs]
    chats = {call.role for each in probe.reports if each.trial for call in each.trial.calls if call.kind == "chat"}
    lineup, total = probe.settings.lineup, _cost_as_written(probe)
    named = lineup.roles
    roles: dict[str, dict[str, Any]] = {}
    for name in dict.fromkeys(_under(role, named) for role in seen if role in chats):
        calls = [
            call for trial in trials for call in trial.calls if not call.scoring and _under(call.role, named) == name
        ]
        answered = [call for call in calls if call.error is None and call.kind == "chat"]
        candidates = [lineup.models[label] for label in named.get(name, () if named else lineup.for_every_role)]
        candidates = [model for model in candidates if model != AS_WRITTEN]
        roles[name] = {
            "as_written": list(dict.fromkeys(call.model for call in calls if call.kind == "chat")),
            "calls": len(answered) / max(len(trials), 1),
            "cost": _total(call.cost and call.cost / len(trials) for call in calls) if answered else None,
            "searched": bool(candidates),
            "candidates": [model.label for model in candidates],
        }
        roles[name] |= role_outlook(roles[name]["cost"], total, answered, len(trials), candidates, probe.prices)
    return roles


def _baseline_calls(probe: Probe) -> list[Call]:
    return [call for report in probe.baseline if report.trial for call in report.trial.calls]


def _cost_as_written(probe: Probe) -> float | None:
    costs = [report.trial.cost for report in probe.baseline if report.trial]
    return _total(cost and cost / len(costs) for cost in costs) or None


def _scoring(probe: Probe) -> float:
    """What a trial spends on its scorer and its harness."""
    harness = sum(call.spent for call in _baseline_calls(probe) if call.scoring) / max(len(probe.baseline), 1)
    return harness + (probe.scored[1].trial.spent if probe.scored and probe.scored[1].trial else 0.0)


def _under(role: str, named: Iterable[str]) -> str:
    return max((name for name in named if f"{role}/".startswith(f"{name}/")), key=len, default=role)


def _model(probe: Probe, tried: Tried) -> dict[str, Any]:
    tariff = probe.prices.for_model(tried.model)
    return {
        "label": tried.model.label,
        "status": tried.status,
        "price": tariff and {"input": tariff.rates().input, "output": tariff.rates().output},
        "trial_cost": tried.trial.cost if tried.trial and tried.trial.status == "ok" else None,
        **({"escalates": True} if isinstance(tried.model, Composite) else {}),
    }


def _sample(probe: Probe) -> dict[str, Any] | None:
    if probe.scored is None or (trial := probe.scored[1].trial) is None:
        return None
    point, answer = probe.scored[0], trial.output
    with suppress(RolecastError):
        answer = as_stored(final_answer(trial.output))
    expected = as_stored(point.expected) if probe.settings.labelled else None
    return {"input": as_stored(point.input), "expected": expected, "answer": answer, "score": trial.score}


def _estimate(probe: Probe, found: list[str]) -> dict[str, Any] | None:
    """A combo's cost is taken as the sum of what each role cost with its model, and the rest as written."""
    settings, lineup = probe.settings, probe.settings.lineup
    roles = lineup.roles or dict.fromkeys(found, lineup.for_every_role)
    runs = {label: tried.trial for label, tried in probe.tried.items() if tried.trial and tried.trial.status == "ok"}
    if ran := [report.trial for report in probe.baseline if report.trial and report.trial.status == "ok"]:
        runs[AS_WRITTEN.label] = ran[0]
    labels = {label for listed in roles.values() for label in listed}
    if not labels <= runs.keys() or any(runs[label].cost is None for label in labels):
        return None

    def part(trial: Trial, role: str | None) -> float:
        """What falls under a searched role or, for None, under none of them."""
        costs = ((_under(name, roles), cost) for name, cost in trial.role_costs.items())
        return sum(cost for name, cost in costs if (name if name in roles else None) == role)

    scoring = _scoring(probe)
    per_trial = scoring + fmean(part(runs[label], None) for label in labels)
    per_trial += sum(fmean(part(runs[label], role) for label in listed) for role, listed in roles.items())
    written = [report.trial.cost or 0.0 for report in probe.baseline if report.trial] or [0.0]
    combos = math.prod(map(len, (lineup.dimensions or roles).values())) + len(lineup.contenders)
    held = sum(map(settings.held_out, settings.dataset))
    size = len(settings.dataset)
    trials = (combos * (size - held) + held) * settings.repeats
    beside = size * settings.repeats * (fmean(written) + scoring) * settings.baseline
    beside += size * fmean(written) * (not settings.labelled)
    total = trials * per_trial + beside
    return {"combos": combos, "datapoints": size, "trials": trials, "per_trial": per_trial, "brute_force": total}


def _doubts(probe: Probe) -> list[str]:
    seen = RolesSeen(1)
    for trial in (report.trial for report in probe.reports if report.trial):
        seen.add(trial.datapoint, trial.role_costs, trial.role_costs)
    notes = seen.notes(probe.settings.lineup.named_roles(), discovered=False) + seen.unmatched(probe.settings.roles)
    return notes if seen.called else []


def _problems(probe: Probe, missing: list[str], roles: dict[str, Any]) -> Iterator[str]:
    settings = probe.settings
    failures = probe.crashes()
    yield from (f"The agent, as written: {problem}" for problem in failures)
    if not roles and not failures and not any(tried.problem for tried in probe.tried.values()):
        yield f"The agent called no model on {count(len(probe.points), 'datapoint')}. Try more with --datapoints."
    for label, tried in probe.tried.items():
        if tried.problem:
            yield tried.problem if tried.problem.startswith(label) else f"{label}: {tried.problem}"
    if problem := probe.no_signal or (probe.scored and failure(probe.scored[1])):
        yield problem
    yield from probe.problems
    if settings.needs_prices:
        reports = [*(probe.baseline if settings.baseline else ()), *probe.reports[len(probe.baseline) :]]
        reports += [probe.scored[1]] if probe.scored else []
        calls = (call for report in reports if report.trial for call in report.trial.calls)
        unpriced = [call.model for call in calls if call.cost is None]
        for label, tried in probe.tried.items():
            if (tried.model.provider or tried.model.base_url) and probe.prices.for_model(tried.model) is None:
                unpriced.append(label)
        yield from (str(unknown_price(name, candidate=name in probe.tried)) for name in unpriced)
    if probe.no_proposal and not failures:
        yield probe.no_proposal
    if missing:
        yield str(missing_flags(missing))


def _total(amounts: Iterable[float | None]) -> float | None:
    listed = list(amounts)
    return None if None in listed else math.fsum(filter(None, listed))
