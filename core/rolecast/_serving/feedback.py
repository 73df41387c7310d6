"""`rolecast.Feedback`, and the listener that logs each run."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import logging
import math
import os
import random
import re
import uuid
import warnings
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from rolecast._engine.calls.redaction import as_stored
from rolecast._engine.domain.selector import Goal, Means
from rolecast._serving.combo_file import ComboEntry, ComboFile
from rolecast._serving.comparison import WIDEST, Comparison, State, Terms, passes_limits
from rolecast._serving.deployment import policy_for
from rolecast._serving.feedback_log import OVERALL, Alert, Log, News
from rolecast._serving.policy import Options, Pick, Policy, ServedCombo
from rolecast._serving.rollout import Exploring, Rollout, Trying, terms
from rolecast._serving.runs import RunResult
from rolecast._util.errors import RolecastWarning, Unavailable, UsageError, check_count
from rolecast._util.files import FileKind, write_file
from rolecast._util.plain_data import OPAQUE
from rolecast._util.text import count

_log = logging.getLogger("rolecast")
_CORRECTIONS = FileKind(
    "a file of corrections",
    (".jsonl", ".ndjson"),
    re.compile(r'\{"input": .*, "id": ".*", "tag": (null|".*")\}\n').match,
    atomic=True,
    private=True,
)
_FORGETFUL = (
    "This rollout has no log file, so each process decides by itself and a restart forgets it. "
    "In production, name one: Feedback('feedback.sqlite')."
)
_KNOWN = 1e9
"""How many outcomes a stated rate counts for."""


@dataclass(frozen=True)
class Standing:
    """One `combo` in production: its `runs` and `outcomes`, and their mean `score`, `cost` and `latency`.

    Runs in which a fallback answered have a standing of their own.
    """

    combo: str
    runs: int
    outcomes: int
    score: float | None
    cost: float | None
    latency: float | None


class Feedback:
    """Keeps the runs of `use(..., feedback=this)` and what became of them.

    Args:
        log: A file that processes share and that outlives a restart. By default each process has a temporary log.
        explore: The share of runs that go to the frontier's other combos, up to 0.5.
        goal: What a rollout and exploring judge by; the study's by default. Exploring doesn't run the baseline, so
            what the deployed combo left of `max_loss` in the study serves as its `tolerance`.
        reference: The success to expect. `"study"` is the study's score together with earlier runs. `"live"` is earlier
            runs alone, for when production is rated differently. A rate is taken as exact.
        on_drift: Called with each alert, in the process that enters the outcome which raised it.
        count_errors: Whether a run that raises has failed, for drift and `standings`. Turn it off if you rate only a
            sample of runs, or errors will weigh too much.
        keep: How many of the latest runs can still get an outcome.
        keep_inputs: If it is false, no input is kept, and corrections can't be exported.
        seed: Seeds the draws that give a side to runs without a key.
    """

    def __init__(
        self,
        log: str | os.PathLike[str] | None = None,
        *,
        explore: float = 0.0,
        goal: Goal | None = None,
        reference: float | Literal["study", "live"] = "study",
        on_drift: Callable[[Alert], object] | None = None,
        count_errors: bool = True,
        keep: int = 100_000,
        keep_inputs: bool = True,
        seed: int | None = None,
    ) -> None:
        if not isinstance(log, str | os.PathLike | None) or (log is not None and Path(log).expanduser().is_dir()):
            raise UsageError(f"log must be a file's path, as in 'feedback.sqlite'; not {log!r}.")
        if not _is_share(explore) or explore > WIDEST:
            raise UsageError(f"explore is a share of runs from 0 to {WIDEST}, as in 0.05; not {explore!r}.")
        if not isinstance(goal, Goal | None):
            raise UsageError(f"goal must be a rolecast.Goal, not {goal!r}.")
        if reference not in ("study", "live") and not _is_share(reference):
            raise UsageError(f"reference is 'study', 'live' or a success rate from 0 to 1; not {reference!r}.")
        if on_drift is not None and (not callable(on_drift) or inspect.iscoroutinefunction(on_drift)):
            raise UsageError(f"on_drift must be a plain function that takes the alert, not {on_drift!r}.")
        check_count("keep", keep)
        if seed is not None:
            check_count("seed", seed, least=0)
        self._explore, self._goal, self._reference = float(explore), goal, reference
        self._count_errors, self._keep, self._keep_inputs, self._seed = count_errors, int(keep), keep_inputs, seed
        self._generators: dict[int, random.Random] = {}
        self._log = Log(None if log is None else Path(log).expanduser(), functools.partial(_announce, on_drift))

    def record(self, run_id: str, score: bool | float | None = None, *, correction: Any = None) -> list[Alert]:
        """Say how a run went, and get the drift alerts that this raises. A later call replaces an earlier one.

        If the log is locked, the outcome is queued and no alert is returned. `on_drift` hears of any later.

        Args:
            run_id: The run's `id`. If several runs share it, it means the latest.
            score: True, False or a number from 0 to 1.
            correction: What the answer should have been. Without a score, it means failure.
        """
        if not isinstance(run_id, str):
            raise UsageError(f"A run's id is text, as in record(run.id, True); not {run_id!r:.200}.")
        if score is None and correction is None:
            raise UsageError("Give a score, a correction or both, as in record(run.id, False, correction='42').")
        if not (score is None or isinstance(score, (bool, np.bool_)) or _is_share(score)):
            raise UsageError(
                f"A score is True, False or a number from 0 to 1, not {score!r:.200}. "
                "Scale a rating to that range, and pass a right answer as correction=."
            )
        expected = None if correction is None else as_stored(correction)
        if correction is not None and not _is_usable(expected):
            raise UsageError(f"A correction is the right answer, as text or JSON data; not {correction!r:.200}.")
        text = None if expected is None else json.dumps(expected)
        return self._log.enter("outcome", id=storable(run_id), score=float(score or 0.0), expected=text)

    @property
    def alerts(self) -> list[Alert]:
        """Every drift alert in the log, oldest first."""
        return [Alert(*row) for row in self._log.read("SELECT * FROM alerts ORDER BY rowid")]

    @property
    def standings(self) -> list[Standing]:
        """What each combo has done in production."""
        columns = "combo, runs, outcomes, successes / outcomes, dollars / priced, seconds / runs"  # NULL if by 0.
        return [Standing(*row) for row in self._log.read(f"SELECT {columns} FROM combos ORDER BY rowid")]

    @property
    def rollout(self) -> Rollout | None:
        """Where the rollout that last took a run stands, if the log has one."""
        comparison = self._latest_rollout()
        return Rollout.of(comparison) if comparison else None

    def overrule(self, state: State) -> None:
        """Decide that rollout yourself, for every process that shares the log.

        Args:
            state: `"adopted"` or `"withdrawn"`, or `"open"` to begin it afresh at its first share.
        """
        if state not in ("adopted", "withdrawn", "open"):
            raise UsageError(f"A rollout's state is 'adopted', 'withdrawn' or 'open'; not {state!r:.200}.")
        if (comparison := self._latest_rollout()) is None:
            raise UsageError("This log has no rollout. Begin one with rolecast.use(file, rollout=0.05, feedback=...).")
        self._log.enter("overrule", name=comparison.terms.name, state=state)

    def _latest_rollout(self) -> Comparison | None:
        self._log.catch_up()
        with self._log.reading() as log:
            latest = "SELECT name FROM comparisons WHERE chosen IS NULL ORDER BY active DESC LIMIT 1"
            return Comparison.find(log, f"name = ({latest})")

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Write each corrected input and its latest correction to `path`, as JSON Lines for `Dataset.load`."""
        if Path(path).suffix.lower() not in _CORRECTIONS.suffixes:
            raise UsageError(f"Corrections are written as JSON Lines, so the name must end in .jsonl; not {path}.")
        rows = self._log.read("SELECT id, tag, input, expected FROM corrections ORDER BY number")
        lines, left_out = {}, 0
        for id, tag, text, expected in rows:
            if _is_usable(input := json.loads(text or "null")):
                row = {"input": input, "expected": json.loads(expected), "id": id, "tag": tag or None}
                lines[text] = json.dumps(row, ensure_ascii=False) + "\n"
            else:
                left_out += 1
        lacking = (
            f"No input was kept for {count(left_out, 'corrected run')}. "
            "Leave keep_inputs on, and give run or start an input that is text or JSON data."
        )
        if not lines:
            raise UsageError(lacking if left_out else "No run has a correction yet, so nothing was written.")
        if left_out:
            warnings.warn(lacking, RolecastWarning, stacklevel=2)
        return write_file(path, "".join(lines.values()), _CORRECTIONS)

    def _draw(self) -> bytes:
        """From a generator for each process, or a server's workers would all make the same draws."""
        if (process := os.getpid()) not in self._generators:
            self._generators[process] = random.Random(self._seed)
        return self._generators[process].randbytes(8)


def _announce(on_drift: Callable[[Alert], object] | None, news: Sequence[News]) -> None:
    for item in news:
        _log.warning("%s", item)
        try:
            if on_drift and isinstance(item, Alert):
                on_drift(item)
        except Exception:
            _log.exception("on_drift failed. The alert is still in Feedback.alerts.")


def storable(text: str) -> str:
    """SQLite refuses the lone surrogates that JSON lets in."""
    return text.encode(errors="backslashreplace").decode()


def _is_share(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1


def _is_usable(data: Any) -> bool:
    return bool(data.strip()) and not OPAQUE.fullmatch(data) if isinstance(data, str) else data is not None


class Served(NamedTuple):
    """A file, or its proposal, and the policy that serves it."""

    file: ComboFile
    policy: Policy


class RunLogger:
    """The listener that enters each run in the feedback log. Serve its `policy`, which may try other combos."""

    refuses_blocks: str | None = None

    def __init__(
        self, feedback: Feedback, served: Sequence[Served], file: ComboFile, options: Options, rollout: float | None
    ) -> None:
        """`served` has what serves today and, in a rollout, the proposal."""
        if not isinstance(feedback, Feedback):
            raise UsageError(
                "feedback takes a rolecast.Feedback, as in Feedback('feedback.sqlite'), and a rollout needs one; "
                f"not {feedback!r}."
            )
        self._feedback, self.policy = feedback, served[0].policy
        sides: dict[str, Served] = {}
        for side in served:
            name = _name(*side)
            sides[f"{name} (proposed)" if name in sides else name] = side
        self._chosen = next(iter(sides))
        policies = {name: side.policy for name, side in sides.items()}
        references = {name: _reference(feedback, side.file, side.file) for name, side in sides.items()}
        exploring = None
        if feedback._explore:
            goals = {
                name: _without_max_loss(feedback._goal or _goal(side.file), side.file) for name, side in sides.items()
            }
            exploring = Exploring(feedback._explore, goals, [])
            for entry in _rivals(file):
                policy = policy_for(entry, options)
                studied = Means(0.0, _figure(entry, "cost"), _figure(entry, "latency") or 0.0)
                if (name := _name(entry, policy)) not in policies and not passes_limits(goals[self._chosen], studied):
                    policies[name], references[name] = policy, _reference(feedback, entry, file)
                    exploring.rivals.append(name)
        if exploring or rollout is not None:
            tried = None if rollout is None else _terms(feedback, sides, rollout)
            self.policy = Trying(policies, feedback._log, feedback._draw, tried, exploring)
        for name, (rate, weight) in references.items():
            feedback._log.enter("reference", combo=name, rate=rate, weight=weight)

    def began(
        self, run: RunResult, picked: Pick, input: Any, tag: str | None
    ) -> Callable[[BaseException | None], None]:
        feedback, combo = self._feedback, picked.name or self._chosen  # A router's combos count as one.
        keys = {"id": storable(run.id), "token": uuid.uuid4().hex, "combo": combo}
        text = json.dumps(as_stored(input)) if feedback._keep_inputs else None
        feedback._log.enter(
            "start",
            **keys,
            tag=storable(tag or OVERALL),
            exploring=picked.exploring,
            assignment=picked.assignment,
            input=text,
            keep=feedback._keep,
        )

        def ended(error: BaseException | None) -> None:
            fallbacks = ", ".join(f"{role}={label}" for role, label in sorted(run.fallbacks.items()))
            # A run that was cancelled, or that the agent called unmeasurable, says nothing about its combo.
            counts = isinstance(error, Exception | None) and not isinstance(error, Unavailable)
            feedback._log.enter(
                "end",
                **keys,
                served_by=storable(f"{combo} (fell back to {fallbacks})") if fallbacks else combo,
                bill=(run.cost, run.latency) if counts else None,
                failed=counts and error is not None and bool(feedback._count_errors),
                error=None if error is None else zlib.crc32(repr((picked.assignment, text)).encode()),
                diverted=bool(fallbacks) and not any(call.error for call in run.calls),
            )

        return ended


def _terms(feedback: Feedback, sides: Mapping[str, Served], share: float) -> Terms:
    (today, _), (proposal, (file, policy)) = sides.items()
    if not (policy.roles or policy.runs_the_agent):
        raise UsageError(
            "There is nothing to roll out: this serves the agent as written, and has no proposal. "
            "Name a combo to try, as in `rolecast export --combo best`, or leave rollout out."
        )
    if not _is_share(share) or not 0 < share <= WIDEST:
        raise UsageError(
            f"rollout is the first share of traffic, above 0 and up to {WIDEST}, as in 0.05; not {share!r}."
        )
    if feedback._goal is None and "goal" not in file.study:
        raise UsageError(
            "A rollout must know how much loss is acceptable. Pass Feedback(..., goal=Goal(max_loss=0.02))."
        )
    if feedback._log.path is None:
        warnings.warn(_FORGETFUL, RolecastWarning, stacklevel=5)
    identity = [_identity(*side) for side in sides.values()]
    return terms(today, proposal, feedback._goal or _goal(file), float(share), identity)


def _identity(file: ComboFile, policy: Policy) -> list[Any]:
    """What makes a combo another one, which its labels needn't show. Prices, endpoints and fallbacks don't."""
    models = [model for _, choice in sorted(file.roles.items()) for model in choice.endpoints[0]._members]
    if not isinstance(policy, ServedCombo):  # A cascade or a router.
        models = policy.models + policy.judges
    return [file.examples, *((model.name, model.params, model.instructions) for model in models)]


def _rivals(file: ComboFile) -> list[ComboEntry]:
    if not file.rivals:
        raise UsageError(
            "explore needs rivals: a result with several combos on its frontier, or a combo file with "
            "`rivals`. A mapping, a cascade and a router have none. Leave explore out."
        )
    return file.rivals


def _reference(feedback: Feedback, entry: ComboEntry, file: ComboFile) -> tuple[float, float]:
    """The success rate to expect, and how many outcomes that is worth."""
    reference = feedback._reference
    if not isinstance(reference, str):
        return (float(reference), _KNOWN) if entry is file else (0.0, 0.0)
    rate = _figure(entry, "estimate")
    rate = _figure(entry, "score") if rate is None else rate
    if reference == "live" or file.study.get("unlabelled") or rate is None or not _has_unit_scores(file):
        return 0.0, 0.0
    return rate, _figure(entry, "datapoints") or 0.0


def _name(entry: ComboEntry, policy: Policy) -> str:
    return storable(entry.name or entry.cascade or policy.name)


def _figure(entry: ComboEntry, name: str) -> float | None:
    """Evidence is only a help, and people may edit or delete it."""
    value = entry.evidence.get(name)
    return float(value) if isinstance(value, (int, float)) and 0 <= value < math.inf else None


def _has_unit_scores(file: ComboFile) -> bool:
    scores = (entry.evidence.get(name) for entry in (file, *file.rivals) for name in ("score", "estimate"))
    return all(0 <= score <= 1 for score in scores if isinstance(score, (int, float)))


def _goal(file: ComboFile) -> Goal:
    fix = "Pass one for outcomes from 0 to 1: Feedback(goal=Goal(...))."
    try:
        goal = Goal(**file.study.get("goal") or {})
    except (TypeError, UsageError):
        raise UsageError(f"The combo file's `study: goal` is not a goal. Correct it. Or: {fix}") from None
    in_scores = (goal.cost_weight, goal.latency_weight, goal.tolerance, goal.min_score, goal.max_loss)
    if not _has_unit_scores(file) and any(in_scores):
        raise UsageError(f"The study's goal is for scores that aren't from 0 to 1, so it can't judge live runs. {fix}")
    return goal


def _without_max_loss(goal: Goal, file: ComboFile) -> Goal:
    """The baseline doesn't run in production, so a rival may lose only what the chosen combo left of `max_loss`."""
    if goal.max_loss is None:
        return goal
    gap = file.evidence.get("versus_baseline")
    change = gap.get("score") if isinstance(gap, dict) else None
    used = -change if isinstance(change, (int, float)) and change < 0 else 0.0
    return dataclasses.replace(goal, max_loss=None, tolerance=max(0.0, goal.max_loss - used))
