"""`verify`: measures a combo file's combo afresh, against its evidence."""

from __future__ import annotations

import dataclasses
import secrets
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rolecast._analysis.verification import Finding, Recorded, Verifier
from rolecast._api.config import read_setting, resolve_settings
from rolecast._api.contenders import fixed_combo
from rolecast._api.optimize import run_search, wire_search
from rolecast._api.result import Result, analysis_of
from rolecast._api.store import Store
from rolecast._cli.flags import given_settings
from rolecast._cli.launch import Launch
from rolecast._cli.output import Exit, Output
from rolecast._cli.store import find_store
from rolecast._cli.verify_text import shown
from rolecast._engine.domain.goal import Goal
from rolecast._engine.domain.models import AS_WRITTEN
from rolecast._engine.domain.signal import Flaw, Signal
from rolecast._engine.search.lineup import Lineup
from rolecast._engine.search.settings import Settings
from rolecast._engine.store.study import shuffled
from rolecast._serving import combo_file
from rolecast._serving.combo_file import ComboFile
from rolecast._serving.evidence import Evidence, answered_by, details, read_evidence
from rolecast._util.errors import RolecastError, UsageError, located

_NAME = "deployed"
_EXITS = {"holds": Exit.OK, "worse": Exit.WORSE, "cant_tell": Exit.CANT_TELL}
_SHARED = """
    target command context configurable dataset input expected score contenders repeats limits prices concurrency
    executor progress conversation tools volatile
"""
"""The settings of the config file that apply here too. The others describe a search."""
_FIGURES = ("score", "cost", "latency", "datapoints", "trials", "failures", "unavailable")
_DEFAULT_MARGIN = 0.05
"""For a goal that says nothing of losses, as a share of the scores' range. It takes about 70 datapoints to rule out."""


class _Margin(NamedTuple):
    """The drop that must be ruled out, and where it comes from."""

    score: float
    source: str


def verify(options: Namespace, output: Output) -> Exit:
    file = combo_file.load(options.file)
    with located(options.file):
        evidence = read_evidence({**_from_study(file, options), **file.evidence})
        goal = read_setting("goal", file.study.get("goal") or {}, Path.cwd())  # It refuses a misspelt max_loss.
    launch = _launch(file, goal, options)
    target, agent = launch.load_agent()
    settings = _settings(file, launch.keywords(agent, output), options.file)

    order = [point.id for point in shuffled(settings.dataset, settings.seed)]
    recorded = evidence.recorded(order)
    span = recorded.scale.span
    margin = _margin(goal, evidence, span) if options.margin is None else _Margin(options.margin, "--margin")
    settings.selector = verifier = Verifier(recorded, order, margin.score)
    result = run_search(wire_search(target, agent, settings))
    if result.stop_reason == "interrupted":
        raise KeyboardInterrupt

    finding, flaw = verifier.finding(), _flaw(recorded, result, settings, margin.score)
    if flaw and finding.verdict == "holds":
        finding = finding._replace(verdict="cant_tell")
    found = _described(finding, evidence, result, settings)
    found |= {"margin": margin.score, "margin_from": margin.source, "paired": verifier.by_pairs, "flaw": flaw}
    if evidence.scores and not recorded.scores:
        found["notes"].append(
            "Most of the evidence's datapoints aren't in this dataset, which may be harder or easier."
        )
    if file.proposal:
        found["notes"].append("The file's proposal isn't served, so it wasn't measured.")
    output.give(found, *shown(found, span))
    return _EXITS[finding.verdict]


def _margin(goal: Goal, evidence: Evidence, span: float) -> _Margin:
    """What the goal lets the combo lose, less what the search already saw it lose."""
    behind = max(-evidence.versus_baseline.score, 0.0) if evidence.versus_baseline else 0.0
    if goal.max_loss is not None and behind:
        source = f"max_loss, less the {behind:.3g} by which the combo already trailed the baseline"
        margin = _Margin(goal.max_loss - behind, source)
    elif goal.max_loss is not None:
        margin = _Margin(goal.max_loss, "max_loss")
    elif goal.tolerance:
        margin = _Margin(goal.tolerance, "the goal's tolerance")
    else:
        margin = _Margin(_DEFAULT_MARGIN * span, "the default, as the file has no max_loss")
    if goal.min_score is not None:
        return min(margin, _Margin(evidence.score - goal.min_score, "the room above min_score"))
    return margin


def _flaw(recorded: Recorded, result: Result, settings: Settings, margin: float) -> Flaw | None:
    """Why the scores can't tell good from bad. Where the file has only a mean, today's scores show it too."""
    signal = Signal(settings.dataset, Goal(tolerance=max(margin, 0.0)), labelled=settings.labelled)
    if recorded.scores:
        return signal.why_useless(recorded.scores)
    now = {trial.datapoint: trial.score for trial in result.trials if trial.score is not None}
    return signal.why_useless(dict.fromkeys(now, recorded.score)) or signal.why_useless(now)


def _from_study(file: ComboFile, options: Namespace) -> dict[str, Any]:
    """Older files lack the scores by datapoint, which their study has, if it is at hand and hasn't grown since."""
    if "scores" not in file.evidence and "name" in file.study:
        with suppress(RolecastError):
            analysis = analysis_of(Store(find_store(options)).load(str(file.study["name"])))
            labels = {role: choice.endpoints[0].label for role, choice in file.roles.items()}
            for combo in analysis.combos:
                same = combo.combo == labels and combo.name == (file.name or file.cascade)
                if same and combo.trials == file.evidence.get("trials"):
                    return details(analysis, combo)
    return {}


def _launch(file: ComboFile, goal: Goal, options: Namespace) -> Launch:
    """The flags, over what the file says of its study, over the config."""
    launch = Launch({key: each for key, each in Launch.configured(options).items() if key in _SHARED.split()})
    limits = {name: getattr(goal, name) for name in ("failure_score", "max_cost", "max_latency")}
    limits = {name: limit for name, limit in limits.items() if limit is not None}
    launch.overlay({"goal": limits, "limits": {"trials": False}})
    launch.overlay(given_settings(options) | ({"expected": False} if file.study.get("unlabelled") else {}))
    launch.require("dataset", "score")
    return launch


def _settings(file: ComboFile, keywords: dict[str, Any], path: str) -> Settings:
    contenders = keywords.pop("contenders", {})
    if file.cascade is not None and file.cascade not in contenders:
        raise UsageError(
            f"{path} only names the cascade {file.cascade!r}. "
            f"Say where it is: --contender {file.cascade}=app.py:cascade"
        )
    with located(path):
        combo = fixed_combo(file, {}) if file.cascade is None else contenders[file.cascade]
    # A fixed order would show each run the same few datapoints, and they may be those on which the winner was lucky.
    fresh = {"seed": secrets.randbelow(10**6), "baseline": False, "cache": False, "store": None}
    settings = resolve_settings({**fresh, **keywords, "models": [AS_WRITTEN], "roles": file.patterns}, use_config=False)
    settings.lineup = Lineup(None, {_NAME: combo})
    if not settings.labelled and not file.study.get("unlabelled"):
        raise UsageError(
            f"The evidence in {path} was scored against expected answers, and this dataset has none. "
            "Name their column with --expected COLUMN."
        )
    if not settings.labelled and not file.roles and file.cascade is None:
        raise UsageError(
            f"{path} serves the agent as written, and its study had no labels. So the agent would only be compared "
            "with itself, and a broken one would pass. Verify the file once it serves a combo."
        )
    return settings


def _described(finding: Finding, evidence: Evidence, result: Result, settings: Settings) -> dict[str, Any]:
    now = next(iter(result.combos), None)
    goal = dataclasses.asdict(settings.goal)
    return {
        "verdict": finding.verdict,
        "change": finding.change,
        "bounds": finding.bounds,
        "needed": finding.needed,
        "exceeded": {limit: goal[limit] for limit in finding.exceeded},
        "then": evidence.model_dump(include={*_FIGURES, "estimate", "answered_by"}),
        "now": {**{name: getattr(now, name, None) for name in _FIGURES}, "answered_by": answered_by(result.trials)},
        "first_error": next((trial.error for trial in result.trials if trial.error), None),
        "datapoints": len(settings.dataset),
        "seed": settings.seed,
        "spent": result.spent,
        "budget": settings.budget,
        "nominal_prices": analysis_of(result).snapshot.nominal_prices,
        "stop_reason": result.stop_reason,
        "notes": result.notes,
    }
