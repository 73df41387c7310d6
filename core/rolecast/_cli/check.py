"""`check`: what a few trials say of the roles, the models and the cost of a search."""

from __future__ import annotations

import math
import reprlib
import warnings
from argparse import Namespace
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from statistics import fmean
from typing import Any, cast

import tomli_w
from rich.console import RenderableType

from rolecast._analysis.case import FEWEST_LOSSES
from rolecast._analysis.role_groups import Seen, propose_roles
from rolecast._api.config import resolve_settings
from rolecast._api.optimize import wire_search
from rolecast._cli.launch import Launch, missing_flags
from rolecast._cli.output import Exit, Output, table, with_flags
from rolecast._cli.parser import again
from rolecast._cli.short_search import ShortSearch, Tried
from rolecast._engine.calls.pay import NOMINAL
from rolecast._engine.calls.pricing import PriceBook, Tariff
from rolecast._engine.calls.redaction import as_stored
from rolecast._engine.domain.models import AS_WRITTEN, Composite, Model
from rolecast._engine.domain.prompts import RolePatterns
from rolecast._engine.domain.records import Call, ToolUse, Trial
from rolecast._engine.domain.tools import Tool
from rolecast._engine.search.settings import Settings
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._extensions.tool_replay import ran_live
from rolecast._inputs.scoring.answers import final_answer
from rolecast._report.wording import without_repeats
from rolecast._util.errors import RolecastError, RolecastWarning, UsageError
from rolecast._util.text import count, dollars, one_line, per_thousand, percent, shorten

_NEVER_RUN = ("skip", "stand-in")
_LOW_EFFORTS = ("none", "minimal", "low")
_CAP = 1.0
_QUOTED = 80  # Characters of an error by which a note is known to quote it, as notes cut long ones.
_UNTIL_CHOSEN = {"score": lambda expected, output: 0}
"""The roles can be found before it is chosen."""
# What `auto` does in simulation: see docs/benchmarks.md.
_SMALL_SPACE, _SMALL_SPACE_SHARE = 256, 1 / 3
_RUNS_WORTH_BUYING = 300


def check(options: Namespace, output: Output) -> Exit:
    launch = Launch.given(options)
    launch.require("dataset")
    target, agent = launch.load_agent()
    settings = resolve_settings(_UNTIL_CHOSEN | launch.keywords(agent, output) | {"progress": False}, use_config=False)
    cap = min(_CAP, _CAP if settings.budget is None else settings.budget)
    cap = cap if options.check_budget is None else options.check_budget
    kind = partial(ShortSearch, cap=cap, datapoints=options.datapoints, scores="score" in launch)

    problems, proposed = [], settings.lineup.proposing
    with ExitStack() as stack:
        try:
            opened = stack.enter_context(wire_search(target, agent, settings, kind))
        except UsageError as error:
            # If it is only that no model can be proposed, the roles can still be shown. Any other error comes again.
            settings.lineup.proposing = False
            opened = stack.enter_context(wire_search(target, agent, settings, kind))
            problems.append(str(error))
        search = cast(ShortSearch, opened)
        search.run_on_own_loop()
        with warnings.catch_warnings(action="ignore", category=RolecastWarning):  # They are among the notes.
            snapshot = search.finish()
    if snapshot.stop_reason == "interrupted":
        raise KeyboardInterrupt

    problems = [*search.problems, *problems]
    if "score" not in launch:
        problems.append(str(missing_flags(["score"])))
    bill = _mean_cost(search.baseline, len(search.baseline)) or None
    roles = _roles(search, bill)
    estimate = _estimate(search, bill) if search.tried and search.settings.lineup.roles else None
    tools = _tools_found(search, estimate)
    found = {
        "roles": roles,
        "proposed_roles": _proposed_roles(search, bill),
        "tools": tools,
        "models": [_model(tried, search.prices) for tried in search.tried.values()],
        "sample": _sample(search),
        "estimate": estimate,
        "saving": _saving([role for role in roles.values() if role["calls"]], bill),
        "proposed": proposed,
        "budget": settings.budget,
        "spent": search.broker.spent,
        "notes": [*_notes(search, snapshot, problems), *_warnings(tools, settings)],
        "problems": list(dict.fromkeys(map(with_flags, problems))),
    }
    output.give({"ok": not problems, **found}, *_shown(found))
    if problems:
        output.suggest("mend that, and try it again", again(options, "check"))
        return Exit.STOPPED
    limit = "no budget" if settings.budget is None else f"a budget of {dollars(settings.budget)}"
    output.suggest(f"search with {limit}", again(options, "run", without=("--datapoints", "--check-budget")))
    return Exit.OK


def _notes(search: ShortSearch, snapshot: StudySnapshot, problems: Sequence[str]) -> list[str]:
    """The search's notes, less those that repeat a problem or quote a failed run, as check reports those."""
    notes = [*([NOMINAL] if snapshot.nominal_prices else []), *snapshot.notes, *snapshot.blind_spots]
    failed = [*search.baseline, *(tried.trial for tried in search.tried.values() if tried.trial)]
    errors = [trial.error[:_QUOTED] for trial in failed if trial.error]
    notes = [note for note in notes if not any(error in note for error in errors)]
    said = "\n".join(problems)
    return without_repeats([note for note in notes if note not in said], said)


def _warnings(tools: dict[str, dict[str, Any]], settings: Settings) -> Iterator[str]:
    """Of settings under which a search would show little."""
    if readers := [name for name, tool in tools.items() if tool["mode"] == "skip" and Tool(name).only_reads]:
        yield (
            f"These tools are skipped, so the models get no facts from them: {', '.join(readers)}. "
            'Give "replay" to each that only reads.'
        )
    size, max_loss = len(settings.dataset), settings.goal.max_loss
    if max_loss and size * max_loss < FEWEST_LOSSES:
        yield (
            f"Proving a max_loss of {max_loss:g} takes {math.ceil(FEWEST_LOSSES / max_loss):,} datapoints or more, and "
            f"there are {size:,}. Add examples or raise --max-loss, or expect a best guess that a rollout must settle."
        )


def _roles(search: ShortSearch, bill: float | None) -> dict[str, dict[str, Any]]:
    lineup, runs = search.settings.lineup, len(search.baseline)

    def role_of(call: Call) -> str:
        return lineup.role_covering(call.role) or call.role

    roles = {}
    chats = (call for call in _calls(search.every_trial) if call.kind == "chat" and not call.scoring)
    for name in dict.fromkeys(map(role_of, chats)):
        calls = [call for call in _calls(search.baseline) if not call.scoring and role_of(call) == name]
        candidates = [lineup.models[label] for label in lineup.roles.get(name, ()) if label != AS_WRITTEN.label]
        role = roles[name] = _figures(calls, runs, bill)
        role |= {"searched": bool(candidates), "candidates": [model.label for model in candidates], "could_save": None}
        tariffs = {model: tariff for model in candidates if (tariff := search.prices.for_model(model))}
        if bill and role["cost"] is not None and len(tariffs) == len(candidates):
            role["could_save"] = _most_saved(calls, tariffs) / runs / bill
    return roles


def _proposed_roles(search: ShortSearch, bill: float | None) -> dict[str, dict[str, Any]]:
    """Roles for the calls that no code marks. There are none unless they would split a role."""
    runs = [(str(point.input), report) for point, report in search.as_written]
    heard = [(Seen(told, input), call) for input, report in runs for told, call in report.unmarked if not call.scoring]
    taken = {*search.settings.roles.by_role, *(call.role for call in _calls(search.baseline))}
    patterns = RolePatterns.given(propose_roles([seen for seen, _ in heard], taken))
    groups: dict[str | None, list[Call]] = {}
    for seen, call in heard:
        groups.setdefault(patterns.role_of(seen.instructions), []).append(call)
    before = [role for calls in groups.values() for role in {call.role for call in calls}]
    if len(before) == len(set(before)):
        return {}
    return {
        name: {"pattern": pattern, **_figures(groups[name], len(runs), bill)}
        for name, pattern in patterns.to_data().items()
    }


def _figures(calls: Sequence[Call], runs: int, bill: float | None) -> dict[str, Any]:
    """A role's means per datapoint, from its calls in so many runs of today's agent."""
    chats = [call for call in calls if call.kind == "chat"]
    answered = sum(call.error is None for call in chats)
    cost = _mean_cost(calls, runs) if answered else None
    return {
        "as_written": list(dict.fromkeys(call.model for call in chats)),
        "calls": answered / max(runs, 1),
        "cost": cost,
        "share": cost / bill if cost is not None and bill else None,
    }


def _most_saved(calls: Sequence[Call], tariffs: Mapping[Model, Tariff]) -> float:
    """The dollars that the cheapest of these models would have saved on the same tokens."""
    answered = [call for call in calls if call.kind == "chat" and call.error is None]
    today = math.fsum(call.cost or 0.0 for call in answered)
    costs = [today]
    for model, tariff in tariffs.items():
        usages = [call.usage for call in answered]
        if model.params.get("reasoning_effort") in _LOW_EFFORTS:  # At best it saves all the reasoning.
            usages = [usage._replace(output=usage.output - usage.reasoning, reasoning=0) for usage in usages]
        costs.append(math.fsum(map(tariff.cost, usages)))
    return today - min(costs)


def _saving(roles: Sequence[dict[str, Any]], bill: float | None) -> dict[str, float] | None:
    """Dollars a run."""
    if not bill or not any(role["searched"] for role in roles) or any(role["could_save"] is None for role in roles):
        return None
    return {"today": bill, "most": bill * math.fsum(role["could_save"] for role in roles)}


def _model(tried: Tried, prices: PriceBook) -> dict[str, Any]:
    tariff = prices.for_model(tried.model)
    return {
        "label": tried.model.label,
        "status": tried.status,
        "price": tariff and {"input": tariff.rates().input, "output": tariff.rates().output},
        "trial_cost": tried.trial.cost if tried.trial and tried.trial.status == "ok" else None,
        **({"escalates": True} if isinstance(tried.model, Composite) else {}),
    }


def _sample(search: ShortSearch) -> dict[str, Any] | None:
    if not search.scored:
        return None
    job, trial = search.scored[0]
    answer = trial.output
    with suppress(RolecastError):
        answer = as_stored(final_answer(answer))
    expected = as_stored(job.datapoint.expected) if search.settings.labelled else None
    return {"input": as_stored(job.datapoint.input), "expected": expected, "answer": answer, "score": trial.score}


def _estimate(search: ShortSearch, bill: float | None) -> dict[str, Any] | None:
    """A combo's cost is taken as the sum of what each role cost with its model, and the rest as written."""
    settings, lineup = search.planned, search.planned.lineup
    runs = {label: tried.trial for label, tried in search.tried.items() if tried.trial and tried.trial.status == "ok"}
    if ran := [trial for trial in search.baseline if trial.status == "ok"]:
        runs[AS_WRITTEN.label] = ran[0]
    labels = {label for listed in lineup.roles.values() for label in listed}
    if ran and lineup.proposing:  # One whose run failed is still searched, and costs less than today's.
        runs = dict.fromkeys(labels, ran[0]) | runs
    if not labels <= runs.keys() or any(runs[label].cost is None for label in labels):
        return None

    def mean_part(role: str, labels: Iterable[str]) -> float:
        """What falls under a searched role or, for "", under none of them."""
        costs = (runs[label].role_costs.items() for label in labels)
        return fmean(sum(cost for name, cost in each if lineup.role_covering(name) == role) for each in costs)

    scored = [trial for _, trial in search.scored] or search.baseline
    scoring = math.fsum(call.spent for call in _calls(scored) if call.scoring) / max(len(scored), 1)
    per_trial = scoring + mean_part("", labels) + sum(mean_part(role, listed) for role, listed in lineup.roles.items())
    combos = math.prod(map(len, lineup.dimensions.values())) + len(lineup.contenders)
    size, held = len(settings.dataset), sum(map(settings.held_out, settings.dataset))
    trials = (combos * (size - held) + held) * settings.repeats
    baselines, references = size * settings.repeats * settings.baseline, 0 if settings.labelled else size
    total = trials * per_trial + baselines * scoring + (baselines + references) * (bill or 0.0)
    most = math.inf if combos <= _SMALL_SPACE else _RUNS_WORTH_BUYING * (scoring + (bill or per_trial))
    return {
        "combos": combos,
        "datapoints": size,
        "trials": trials,
        "runs": trials + baselines + references,
        "per_trial": per_trial,
        "brute_force": total,
        "worth_spending": min(total * _SMALL_SPACE_SHARE, most),
    }


def _calls(trials: Iterable[Trial]) -> list[Call]:
    return [call for trial in trials for call in trial.calls]


def _mean_cost(items: Sequence[Call] | Sequence[Trial], runs: int) -> float | None:
    """Their cost for each of so many runs, or None if a price is unknown."""
    costs = [item.cost for item in items]
    return None if None in costs else math.fsum(filter(None, costs)) / max(runs, 1)


def _tools_found(search: ShortSearch, estimate: dict[str, Any] | None) -> dict[str, dict[str, Any]]:
    settings, trials = search.settings, search.every_trial
    known = {tool.name: tool for tool in search.agent.tools()}
    uses = [use for trial in trials for use in trial.tool_calls]
    found = {}
    for name in dict.fromkeys([*sorted(known), *settings.tools.named, *(use.name for use in uses)]):
        tool, calls = known.get(name, Tool(name)), [use for use in uses if use.name == name]
        ran, each = sum(use.source == "live" for use in calls), len(calls) / max(len(trials), 1)
        effect = _effect(tool, calls, skipped=settings.tools.of(tool) == "skip")
        mode = _mode(search, tool, effect, ran)
        runs = None
        if mode in _NEVER_RUN:
            runs = 0
        elif calls and mode == "replay":  # Once for each datapoint, at the least.
            runs = math.ceil(ran * len(settings.dataset) / len({trial.datapoint for trial in trials}))
        elif calls and estimate:  # A budget is no bound, as cached trials are free.
            runs = math.ceil(each * min(estimate["runs"], search.planned.limits.trials or math.inf))
        found[name] = {"mode": mode, "effect": effect, "calls": each, "ran": ran, "runs_in_a_search": runs}
    return found


def _effect(tool: Tool, calls: list[ToolUse], *, skipped: bool) -> str:
    if calls:
        effects = {use.effect for use in calls}
        return next((effect for effect in ("write", "delegate", "read") if effect in effects), "write")
    if skipped and not tool.declared:
        return "write"
    return "delegate" if tool.contained else "read" if tool.only_reads else "write"


def _mode(search: ShortSearch, tool: Tool, effect: str, ran: int) -> str | None:
    """How the tool really runs, which may not be what its setting says."""
    modes = search.settings.tools
    # One that isn't listed has run, so it either has a mode or needs none.
    given = modes.of(tool) or modes.of(tool._replace(contained=True))
    if callable(given):
        return "stand-in"
    if tool.out_of_reach:
        return "unseen"
    notes = (note for _, report in search.recorder.runs for note in report.notes)
    is_replayed = effect != "delegate" and not any(note.startswith(ran_live(tool.name)) for note in notes)
    return "live" if (given == "skip" and ran) or (given == "replay" and not is_replayed) else given


def _shown(found: dict[str, Any]) -> Iterator[RenderableType]:
    if found["roles"]:
        yield from (_role_table("role", found["roles"], savings=True), "")
    if proposed := found["proposed_roles"]:
        yield "Calls that now share a role differ in their instructions. These roles would tell them apart:"
        yield _role_table("proposed role", proposed, savings=False)
        yield "\nTo search them, put this at the end of rolecast.toml, under any names that you like:\n\n[roles]"
        yield from (_setting(name, role["pattern"]) for name, role in proposed.items())
        yield ""
    if found["models"]:
        yield from (table(("model", "status", ">in / out, per million", ">cost a run"), _models(found)), "")
    if found["tools"]:
        yield from (_tools(found["tools"]), "")
    if sample := found["sample"]:
        expected = "" if sample["expected"] is None else f", expected {_brief(sample['expected'])}"
        score = "no score" if sample["score"] is None else f"score {sample['score']:g}"
        yield f"On {_brief(sample['input'])} it answered {_brief(sample['answer'])}{expected}: {score}."
    if found["saving"]:
        yield _saving_lines(found["saving"])
    if found["estimate"]:
        yield _estimate_lines(found["estimate"])
    elif found["models"]:
        yield "The search's cost can't be estimated until every model has a price and runs."
    yield f"This check spent {dollars(found['spent'])}{' (nominal)' if NOMINAL in found['notes'] else ''}."
    yield from (f"Note: {note}" for note in found["notes"])
    yield from (f"\nProblem: {problem}" for problem in found["problems"])
    if not found["problems"]:
        yield "No problem was found."


def _role_table(heading: str, roles: dict[str, dict[str, Any]], *, savings: bool) -> RenderableType:
    """The dearest first."""
    rows = []
    for name, role in sorted(roles.items(), key=lambda each: -(each[1]["cost"] or 0)):
        models = ", ".join(role["as_written"]) or "-"
        rows.append([name, models, f"{role['calls']:.3g}", dollars(role["cost"]), percent(role["share"])])
        if savings:
            rows[-1].append(percent(role["could_save"]) if role["searched"] else "not searched")
    return table((heading, "as written", ">calls", ">cost a run", ">of the bill", *[">could save"] * savings), rows)


def _setting(key: str, value: str | dict[str, str]) -> str:
    """One line of TOML. `tomli_w` would move a table to the end, and the order of patterns matters."""
    if isinstance(value, str):
        return tomli_w.dumps({key: value}).strip()
    return _setting(key, "").removesuffix('""') + f"{{ {', '.join(_setting(*each) for each in value.items())} }}"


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
    for model in found["models"]:
        status = f"proposed, {model['status']}" if found["proposed"] else model["status"]
        rates = " / ".join(map(dollars, model["price"].values())) if model["price"] else "unknown"
        yield (
            model["label"],
            status,
            "varies by call" if model.get("escalates") else rates,
            dollars(model["trial_cost"]),
        )


def _saving_lines(saving: dict[str, float]) -> str:
    today = f"Today 1,000 runs cost about {per_thousand(saving['today'])}."
    if not saving["most"]:
        return f"{today} No candidate is cheaper, so a search can only raise the score."
    return (
        f"{today} At most {per_thousand(saving['most'])} of that ({percent(saving['most'] / saving['today'])}) "
        "could be saved, if every role did as well on its cheapest candidate."
    )


def _estimate_lines(estimate: dict[str, Any]) -> str:
    tried = count(estimate["combos"], "combo") + " and today's agent" * (estimate["runs"] > estimate["trials"])
    return (
        f"A trial costs about {dollars(estimate['per_trial'])}. Trying {tried} on all "
        f"{count(estimate['datapoints'], 'datapoint')} would cost about {dollars(estimate['brute_force'])}.\n"
        f"A search needs about {dollars(estimate['worth_spending'])} to find a good combo, and more to prove it."
    )


def _brief(value: object) -> str:
    shortener = reprlib.Repr()
    shortener.maxstring = 80
    return shorten(one_line(shortener.repr(value)), 2 * shortener.maxstring)
