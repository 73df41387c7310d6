"""`verify`: measures a combo file's combo afresh, against its evidence."""

from __future__ import annotations

import functools
import math
import secrets
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from rolecast._analysis.doubts import Flaw, Signal
from rolecast._analysis.measurements import covering
from rolecast._analysis.records import ScoreFormat
from rolecast._analysis.verification import Finding, Recorded, Verifier
from rolecast._api.config import fixed_combo, read_setting, resolve_settings
from rolecast._api.optimize import run_search, wire_search
from rolecast._api.result import Result, Store, analysis_of
from rolecast._cli.launch import Launch
from rolecast._cli.output import Exit, Output, table
from rolecast._cli.parser import again, given_settings
from rolecast._cli.store import find_store
from rolecast._engine.domain.models import AS_WRITTEN, Model
from rolecast._engine.domain.records import SiteFact, Verdict, values_of
from rolecast._engine.domain.selector import Goal
from rolecast._engine.search.executor import Job, Report
from rolecast._engine.search.search import Search
from rolecast._engine.search.settings import Lineup, Settings
from rolecast._engine.search.trials import Extension
from rolecast._engine.store.snapshot import read_snapshot
from rolecast._engine.store.study import shuffled
from rolecast._serving import combo_file
from rolecast._serving.combo_file import ComboFile
from rolecast._serving.export import Evidence, answered_by, details, read_evidence
from rolecast._serving.handover import NEEDS_RUNTIME, beyond_edits
from rolecast._util.errors import RolecastError, UsageError, located
from rolecast._util.text import count, dollars, one_line, per_thousand, seconds

_FLAWS = {
    "floor": "the scores are near zero",
    "chance": "the scores are about what guessing gets",
    "unsteady": "the answers seldom agree with those of the agent as written",
}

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

_NO_ANSWERS = (
    "The study kept only a summary of the unedited agent's answers, which this scorer can't use, and the edited agent "
    "can't stand in for it. Verify on a dataset with labels, or verify the unedited agent without --as-written."
)


class _Account:
    """Words what was `found`, which is the data that --json gives."""

    def __init__(self, found: dict[str, Any], span: float) -> None:
        self._found, self._span, self._score = found, span, ScoreFormat(span)
        self._margin = f"{self._score(max(found['margin'], 0))} ({found['margin_from']})"
        self._before, self._after, self._change = found["then"]["score"], found["now"]["score"], 0.0
        if found["change"] is not None:  # The scores that are shown are those of which it is the difference.
            self._before, self._after = found["compared_score"] - found["change"], found["compared_score"]
            self._change = self._score.between(self._after, self._before)

    def shown(self) -> Iterator[RenderableType]:
        found, score = self._found, self._score
        then, now = found["then"], found["now"]
        yield from (self._headline(), "")
        if now["trials"]:
            yield from (table(("", ">then", ">now", ">change"), self._rows(then, now)), "")
        if found["change"] is not None:
            low, _, high = map(score.signed, sorted([*found["bounds"], self._change]))
            how = "datapoint by datapoint" if found["paired"] else "by its mean"
            yield f"The score's change lies between {low} and {high}, each with 95% confidence. It was compared {how}."
            if score(self._before) != score(then["score"]):
                yield f"The file's score is {score(then['score'])}. 'then' is on the same datapoints, less any luck."
        for role, names in now["answered_by"].items():
            if (before := then["answered_by"].get(role)) and not set(names) <= set(before):
                yield one_line(f"Role {role!r} is now answered by {', '.join(names)}; it was {', '.join(before)}.")
        if found["first_error"]:
            yield f"The first error: {one_line(found['first_error'])}"
        scored = f"{now['datapoints'] or 0:,} of {count(found['datapoints'], 'datapoint')} (--seed {found['seed']})"
        budget = "" if found["budget"] is None else f" of a budget of {dollars(found['budget'])}"
        nominal = " (nominal)" if found["nominal_prices"] else ""
        yield f"It scored {scored}, and spent {dollars(found['spent'])}{budget}{nominal}."
        yield from (f"Note: {note}" for note in found["notes"])

    def _headline(self) -> str:
        found, score = self._found, self._score
        if found["verdict"] == "holds":
            return f"Holds: no drop in score shows, and one of {self._margin} or more is ruled out."
        if found["verdict"] == "worse":
            reasons = [f"the score has dropped by about {score(-self._change)}"] if found["bounds"][1] < 0 else []
            units = {"max_cost": ("cost", dollars), "max_latency": ("latency", seconds)}
            for name, limit in found["exceeded"].items():
                reasons.append(f"the {units[name][0]} of a run is over its limit of {units[name][1](limit)}")
            return f"Worse: {', and '.join(reasons)}."
        if flaw := found["flaw"]:
            return f"Can't tell: {_FLAWS[flaw]}, so a bad model would score as well as a good one."
        if found["change"] is None or found["bounds"][0] <= -self._span:
            return "Can't tell: too few trials were scored to rule out any drop."
        ruled_out = f"a drop of more than {score(max(-found['bounds'][0], 0))} is ruled out"
        needed = f" That takes about {found['needed']:,} datapoints." if found["needed"] else ""
        return f"Can't tell: {ruled_out}, but not one of {self._margin}.{needed}"

    def _rows(self, then: dict[str, Any], now: dict[str, Any]) -> Iterator[tuple[str, str, str, str]]:
        def share(figures: dict[str, Any], name: str) -> str:
            return "-" if None in (figures[name], figures["trials"]) else f"{figures[name]:,} of {figures['trials']:,}"

        change = "" if self._found["change"] is None else self._score.signed(self._change)
        yield "score", self._score(self._before), self._score(self._after), change
        for name, heading, show in (("cost", "cost of 1,000 runs", per_thousand), ("latency", "latency", seconds)):
            before, after = (each[name] and round(each[name], 2 if name == "latency" else 12) for each in (then, now))
            change = f"{after / before - 1:+z.0%}" if before and after is not None else ""
            yield heading, show(before), show(after), change
        yield "failed trials", share(then, "failures"), share(now, "failures"), ""
        if then["unavailable"] or now["unavailable"]:
            yield "unavailable trials", share(then, "unavailable"), share(now, "unavailable"), ""


def _next_step(found: dict[str, Any], options: Namespace, span: float) -> tuple[str, str]:
    def again_with(flag: str, value: str) -> str:
        return again(options, "verify", flag, value, without=[flag])

    def for_a_search(command: str) -> str:
        typed = [word for word in options.arguments if word not in (options.file, "--as-written")]
        return again(Namespace(arguments=typed), command, without=["--margin"])

    if found["verdict"] == "holds":
        return "guard it in CI with this step", again(options, "verify")
    if found["verdict"] == "cant_tell":
        if found["flaw"] == "unsteady":  # After a review, the scorer may be sound and only blind to wording.
            return "search with a judge, which allows for wording", for_a_search("run") + " --judge MODEL"
        if found["flaw"]:
            return "mend the scorer or the dataset, and try it", for_a_search("check")
        if found["stop_reason"] == "budget":
            return "raise the budget, which stopped it", again_with("--budget", f"{2 * found['budget'] or 1:g}")
        if found["stop_reason"] == "trials":
            return "lift the limit on trials, which stopped it", again_with("--max-trials", "none")
        if found["now"]["unavailable"] or found["change"] is None:
            return "try again later", again(options, "verify")
        if found["change"] > -found["margin"] or found["change"] >= 0:
            drop = math.ceil(100 * max(-found["bounds"][0], 0) / span + 1e-9) * span / 100
            return "add examples and search again, or accept a larger drop", again_with("--margin", f"{drop:g}")
    # Cached calls would hide a model that has changed.
    return "undo what has changed, or search afresh", for_a_search("run") + " --no-cache"


def verify(options: Namespace, output: Output) -> Exit:
    file = combo_file.load(options.file)
    with located(options.file):
        evidence = read_evidence({**_from_study(file, options), **file.evidence})
        goal = read_setting("goal", file.study.get("goal") or {}, Path.cwd())  # It refuses a misspelt max_loss.
    launch = _launch(file, goal, options)
    target, agent = launch.load_agent()
    settings = _settings(file, launch.keywords(agent, output), options.file, as_written=options.as_written)
    settings.prices = {**file.prices, **settings.prices}
    checks = [_edit_check(file, settings, options)] if options.as_written else []

    order = [point.id for point in shuffled(settings.dataset, settings.seed)]
    recorded = evidence.recorded(order)
    span = recorded.scale.span
    margin, source = _margin(goal, evidence, span) if options.margin is None else (options.margin, "--margin")
    settings.selector = verifier = Verifier(recorded, order, margin)
    result = run_search(wire_search(target, agent, settings, extra=checks))
    if result.stop_reason == "interrupted":
        raise KeyboardInterrupt

    finding, flaw = verifier.finding(), _flaw(recorded, result, settings, margin)
    if flaw and finding.verdict == "holds":
        finding = finding._replace(verdict="cant_tell")
    found = _described(finding, evidence, result, settings)
    found |= {"margin": margin, "margin_from": source, "paired": verifier.by_pairs, "flaw": flaw}
    if evidence.scores and not recorded.scores:
        found["notes"].append(
            "Most of the evidence's datapoints aren't in this dataset, which may be harder or easier."
        )
    if file.proposal:
        found["notes"].append("The file's proposal isn't served, so it wasn't measured.")
    output.give(found, *_Account(found, span).shown())
    output.suggest(*_next_step(found, options, span))
    return _EXITS[finding.verdict]


def _edit_check(file: ComboFile, settings: Settings, options: Namespace) -> Callable[[Search], EditCheck]:
    """It gives `settings` the file's prices and, with no labels, only the inputs that have an answer."""
    models = (choice.endpoints[0] for choice in file.roles.values())
    settings.prices = {model.id: model.price for model in models if model.price} | dict(settings.prices)
    answers = {}
    if not settings.labelled:  # The agent that gave the expected answers is gone, but its study has them.
        with located(f"{options.file} has no labels, so its study must supply the unedited agent's answers"):
            study = Store(find_store(options))._study(str(file.study.get("name")))
        stored = read_snapshot(study)
        ids = {point.id for point in settings.dataset} & {point.id for point in (*stored.datapoints, *stored.holdout)}
        answers = {id: answer for id in ids if (answer := study.reference(id))}
        settings.dataset = [point for point in settings.dataset if point.id in answers or point.expected is not None]
        if not settings.dataset:
            raise UsageError("The study has no answer of the unedited agent for these inputs. Use its own dataset.")
    return functools.partial(EditCheck, file, answers)


def _margin(goal: Goal, evidence: Evidence, span: float) -> tuple[float, str]:
    """The drop to rule out, and its source: what the goal lets the combo lose, less what the search saw it lose."""
    if goal.max_loss is not None:
        behind = max(-evidence.versus_baseline.score, 0.0) if evidence.versus_baseline else 0.0
        less = f", less the {behind:.3g} by which the combo already trailed the baseline" if behind else ""
        margin = goal.max_loss - behind, f"max_loss{less}"
    elif goal.tolerance:
        margin = goal.tolerance, "the goal's tolerance"
    else:
        margin = _DEFAULT_MARGIN * span, "the default, as the file has no max_loss"
    if goal.min_score is not None:
        return min(margin, (evidence.score - goal.min_score, "the room above min_score"))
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
    is_unlabelled = file.study.get("unlabelled") and not file.study.get("some_labelled")
    launch.overlay(given_settings(options) | ({"expected": False} if is_unlabelled else {}))
    launch.require("dataset", "score")
    return launch


def _settings(file: ComboFile, keywords: dict[str, Any], path: str, *, as_written: bool) -> Settings:
    contenders = keywords.pop("contenders", {})
    if as_written and (file.cascade or any(beyond_edits(choice.endpoints[0]) for choice in file.roles.values())):
        raise UsageError(f"{NEEDS_RUNTIME}, and verify it without --as-written. `export --format edits` says why.")
    if file.cascade is not None and file.cascade not in contenders:
        raise UsageError(
            f"{path} only names the cascade {file.cascade!r}. "
            f"Say where it is: --contender {file.cascade}=app.py:cascade"
        )
    with located(path):
        combo = {} if as_written else fixed_combo(file, {}) if file.cascade is None else contenders[file.cascade]
    # A fixed order would show each run the same few datapoints, and they may be those on which the winner was lucky.
    fresh = {"seed": secrets.randbelow(10**6), "baseline": False, "cache": False, "store": None}
    settings = resolve_settings({**fresh, **keywords, "models": [AS_WRITTEN], "roles": file.patterns}, use_config=False)
    settings.lineup = Lineup(None, {_NAME: combo})
    settings.against_today &= bool(file.study.get("against_today"))  # The judge scores as it did for the evidence.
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
    return {
        **finding._asdict(),
        "exceeded": {limit: getattr(settings.goal, limit) for limit in finding.exceeded},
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


class EditCheck(Extension):
    """Stops at the first trial in which a role isn't on the file's model, so that little is spent on it.

    With no labels, `answers` are what the study stored of the unedited agent, by datapoint.
    """

    def __init__(self, file: ComboFile, answers: Mapping[str, Any], search: Search) -> None:
        self._combo = {role: choice.endpoints[0] for role, choice in file.roles.items()}
        self._measured, self._answers, self._search = file.measured, answers, search
        self._unchecked = {role for role, model in self._combo.items() if model._swaps}

    async def start(self) -> None:
        for id, (output, whole, facts) in self._answers.items():
            self._search.study.set_reference(id, output, whole=whole, **facts)

    async def before_trial(self, job: Job) -> Report | None:
        is_missing = job.purpose == "reference" and job.datapoint.id in self._answers
        return job.unrun(Verdict("fatal", "usage", _NO_ANSWERS)) if is_missing else None

    async def after_trial(self, job: Job, report: Report) -> None:
        faults = []
        for called in sorted({fact.role for fact in report.sites}):
            role, own = covering(self._combo, called), [fact for fact in report.sites if fact.role == called]
            self._unchecked.discard(role or "")
            model = self._combo[role] if role else None
            if fault := _not_edited(model, own) if model and model._swaps else self._edited_too(called, own):
                lines = values_of(own, "call")
                faults.append(f"Role {called!r} {fault}{f' (at {min(lines)})' if lines else ''}.")
        if faults:
            report.verdict = Verdict("fatal", "edit", " ".join(["The agent isn't edited as the file says.", *faults]))

    def notes(self) -> Iterator[str]:
        for role in sorted(self._unchecked):
            yield f"Role {role!r} made no call, so its edit wasn't checked."

    def _edited_too(self, role: str, own: Sequence[SiteFact]) -> str | None:
        """As when it shares a client with a role that was edited."""
        before = {model for known in self._measured if known.role == role for model in known.models}
        new = sorted(set(values_of(own, "model")) - before)
        return f"should still call {min(before)}, and calls {new[0]}" if before and new else None


def _not_edited(model: Model, own: Sequence[SiteFact]) -> str | None:
    # A framework's adapter may see the name with a prefix, as in `litellm/openai/gpt-5.4`.
    if others := [name for name in values_of(own, "model") if not f"/{name}".endswith(f"/{model.id}")]:
        return f"calls {min(others)}, and not {model.id}"
    if model.base_url and (others := [url for url in values_of(own, "endpoint") if not url.startswith(model.base_url)]):
        return f"calls {min(others)}, and not {model.base_url}"
    effort = model.params.get("reasoning_effort")
    if effort and any(repr(effort) not in settings for settings in values_of(own, "settings")):
        return f"doesn't set its reasoning effort to {effort!r}"
    return None
