"""`rolecast.Feedback`, the listener that logs each run, and the policy that explores."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
import logging
import math
import os
import re
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from rolecast._engine.calls.inside import in_trial
from rolecast._engine.calls.redaction import as_stored
from rolecast._engine.domain.selector import Goal, Means
from rolecast._serving.combo_file import ComboEntry, ComboFile
from rolecast._serving.deployment import policy_for
from rolecast._serving.feedback_log import OVERALL, Alert, Log
from rolecast._serving.policy import Options, Policy
from rolecast._serving.runs import RunResult
from rolecast._util.errors import RolecastWarning, StoreError, Unavailable, UsageError, check_count
from rolecast._util.files import FileKind, write_file
from rolecast._util.plain_data import OPAQUE
from rolecast._util.text import count, one_line

_log = logging.getLogger("rolecast")
_MOST_EXPLORED = 0.5
_CORRECTIONS = FileKind(
    "a file of corrections",
    (".jsonl", ".ndjson"),
    re.compile(r'\{"input": .*, "id": ".*", "tag": (null|".*")\}\n').match,
    atomic=True,
    private=True,
)
_KNOWN = 1e9
"""How many outcomes a stated rate counts for."""
_FEWEST = 30
_CERTAINTY = 0.999
"""High, because the question is asked again at every exploring run."""
_DRAWS = 10_000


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
        goal: What exploring judges by; the study's by default. The baseline doesn't run in production, so what the
            deployed combo left of `max_loss` in the study serves as a `tolerance`.
        reference: The success to expect. `"study"` is the study's score together with earlier runs. `"live"` is earlier
            runs alone, for when production is rated differently. A rate is taken as exact.
        on_drift: Called with each alert, in the process that enters the outcome which raised it.
        count_errors: Whether a run that raises has failed. Turn it off if you rate only a sample of runs, or errors
            will weigh too much.
        keep: How many of the latest runs can still get an outcome.
        keep_inputs: If it is false, no input is kept, and corrections can't be exported.
        seed: Seeds exploring's draws.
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
        if not _is_share(explore) or explore > _MOST_EXPLORED:
            raise UsageError(f"explore is a share of runs from 0 to {_MOST_EXPLORED}, as in 0.05; not {explore!r}.")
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
        self._generators: dict[int, np.random.Generator] = {}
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

    @property
    def _random(self) -> np.random.Generator:
        """One for each process, or a server's workers would all make the same draws."""
        if (process := os.getpid()) not in self._generators:
            self._generators[process] = np.random.default_rng(self._seed)
        return self._generators[process]


def _announce(on_drift: Callable[[Alert], object] | None, alerts: Sequence[Alert]) -> None:
    for alert in alerts:
        _log.warning("%s", alert)
        try:
            if on_drift:
                on_drift(alert)
        except Exception:
            _log.exception("on_drift failed. The alert is still in Feedback.alerts.")


def storable(text: str) -> str:
    """SQLite refuses the lone surrogates that JSON lets in."""
    return text.encode(errors="backslashreplace").decode()


def _is_share(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) <= 1


def _is_usable(data: Any) -> bool:
    return bool(data.strip()) and not OPAQUE.fullmatch(data) if isinstance(data, str) else data is not None


class RunLogger:
    """The listener that enters each run in the feedback log. Serve its `policy`, which explores if it was asked to."""

    refuses_blocks: str | None = None

    def __init__(self, feedback: Feedback, policy: Policy, file: ComboFile, options: Options) -> None:
        if not isinstance(feedback, Feedback):
            raise UsageError(
                f"feedback takes a rolecast.Feedback, as in Feedback('feedback.sqlite'); not {feedback!r}."
            )
        self._feedback, self._chosen = feedback, _name(file, policy)
        policies, entries = {self._chosen: policy}, dict[str, ComboEntry]({self._chosen: file})
        for entry in file.rivals if feedback._explore else ():
            rival = policy_for(entry, options)
            if (name := _name(entry, rival)) not in entries:
                policies[name], entries[name] = rival, entry
        self.policy = Exploring(feedback, policies, entries, file) if feedback._explore else policy
        self._names = {policy: name for name, policy in policies.items()}
        for name, entry in entries.items():
            rate, weight = _reference(feedback, entry, file)
            feedback._log.enter("reference", combo=name, rate=rate, weight=weight)

    def began(
        self, run: RunResult, picked: Policy, input: Any, tag: str | None
    ) -> Callable[[BaseException | None], None]:
        feedback, combo = self._feedback, self._names.get(picked, self._chosen)  # A router's combos count as one.
        keys = {"id": storable(run.id), "token": uuid.uuid4().hex, "combo": combo}
        feedback._log.enter(
            "start",
            **keys,
            tag=storable(tag or OVERALL),
            exploring=picked in self._names and picked is not self.policy.default,
            input=json.dumps(as_stored(input)) if feedback._keep_inputs else None,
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
            )

        return ended


class Exploring(Policy):
    """Gives most runs to the leader, at first the file's own combo, and a share to its rivals."""

    def __init__(
        self, feedback: Feedback, policies: Mapping[str, Policy], entries: Mapping[str, ComboEntry], file: ComboFile
    ) -> None:
        if len(policies) == 1:
            raise UsageError(
                "explore needs rivals: a result with several combos on its frontier, or a combo file with "
                "`rivals`. A mapping, a cascade and a router have none. Leave explore out."
            )
        super().__init__(list(policies.values()))
        self._feedback, self._policies = feedback, policies
        self._chosen = self._leader = next(iter(policies))
        self._goal = _without_max_loss(feedback._goal or _goal(file), file)
        self._studied = {
            name: Means(0.0, _figure(entry, "cost"), _figure(entry, "latency") or 0.0)
            for name, entry in entries.items()
        }
        with suppress(StoreError):  # Each run looks again.
            self._follow_leader()

    @property
    def default(self) -> Policy:
        return self._policies[self._leader]

    def pick(self, input: Any) -> Policy:
        if in_trial():  # A search measures the file's own combo.
            return self._policies[self._chosen]
        if not self._feedback._log.is_behind:
            with suppress(StoreError):  # Entering the run will say what is wrong.
                self._follow_leader()
                if self._feedback._random.random() < self._feedback._explore:
                    return self._policies[self._rival()]
        return self.default

    def _follow_leader(self) -> None:
        """Another process may have moved the traffic."""
        rows = self._feedback._log.query("SELECT leader FROM leaders WHERE chosen = ?", (self._chosen,))
        self._leader = rows[0][0] if rows and rows[0][0] in self._policies else self._chosen

    def _rival(self) -> str:
        """The combo to try. On the way, one that has earned it becomes the leader."""
        log, random, leader = self._feedback._log, self._feedback._random, self._leader
        known = {name: Arm(*figures) for name, *figures in log.query(_ARMS)}
        arms = {name: known.get(name, Arm()) for name in self._policies}
        if better := _successor(leader, arms, self._goal, random):
            log.query("INSERT OR REPLACE INTO leaders VALUES (?, ?)", (self._chosen, better))
            self._leader = better
            _log.warning("Traffic moves from %s to %s.", *(_described(name, arms[name]) for name in (leader, better)))
        del arms[better or leader]
        return _next_rival(arms, self._studied, self._goal, random) or self._leader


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


def _described(name: str, arm: Arm) -> str:
    return f"{one_line(name)} ({arm.total / arm.outcomes:.0%} of {arm.outcomes:,} outcomes)"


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
        raise UsageError(f"The study's goal is for scores that aren't from 0 to 1, so it can't guide exploring. {fix}")
    return goal


def _without_max_loss(goal: Goal, file: ComboFile) -> Goal:
    """The baseline doesn't run in production, so a rival may lose only what the chosen combo left of `max_loss`."""
    if goal.max_loss is None:
        return goal
    gap = file.evidence.get("versus_baseline")
    change = gap.get("score") if isinstance(gap, dict) else None
    used = -change if isinstance(change, (int, float)) and change < 0 else 0.0
    return dataclasses.replace(goal, max_loss=None, tolerance=max(0.0, goal.max_loss - used))


_ARMS = """SELECT combo, count, total, runs,
    dollars / priced, (dollars_squared - dollars * dollars / priced) / priced / (priced - 1),
    seconds / runs, (seconds_squared - seconds * seconds / runs) / runs / (runs - 1) FROM combos"""
"""Each combo's name and `Arm`. SQLite gives NULL for a division by 0."""


class Arm(NamedTuple):
    """What production has shown of one combo. Each variance is that of the mean before it."""

    outcomes: int = 0
    total: float = 0.0
    runs: int = 0
    cost: float | None = None
    cost_variance: float | None = None
    latency: float | None = None
    latency_variance: float | None = None

    @property
    def means(self) -> Means:
        return Means((self.total + 1) / (self.outcomes + 2), self.cost, self.latency or 0.0)

    def draw_score(self, random: np.random.Generator, size: int | None = None) -> Any:
        return random.beta(1 + self.total, 1 + self.outcomes - self.total, size)


def _next_rival(
    rivals: Mapping[str, Arm], studied: Mapping[str, Means], goal: Goal, random: np.random.Generator
) -> str | None:
    """Thompson sampling: the goal's choice if each rival's success were one draw from what is believed of it."""
    draws = {}
    for name, arm in rivals.items():
        # One dear run mustn't rule a rival out for ever, so the study's figures stand until there are enough.
        known = arm.means if arm.runs >= _FEWEST else studied[name]
        draws[name] = Means(arm.draw_score(random), known.cost, known.latency)
    chosen = goal.choose(draws)
    # If no draw reaches the least score, the highest is the most worth a try.
    return Goal(max_cost=goal.max_cost, max_latency=goal.max_latency).choose(draws) if chosen is None else chosen


def _successor(leader: str, arms: Mapping[str, Arm], goal: Goal, random: np.random.Generator) -> str | None:
    """The goal's choice among the combos with enough outcomes, if it is all but sure to be better than the leader."""
    measured = {name: arm.means for name, arm in arms.items() if arm.outcomes >= _FEWEST}
    best = goal.choose(measured)
    if best is None or best == leader or leader not in measured:
        return None
    (ours, our_cost, we_fit), (theirs, their_cost, they_fit) = (
        _draw(arms[name], goal, random) for name in (best, leader)
    )
    priced = arms[best].cost is not None and arms[leader].cost is not None
    preferred = ours - theirs > np.where(priced & (our_cost < their_cost), -goal.tolerance, goal.tolerance)
    return best if np.mean(we_fit & (preferred | ~they_fit)) >= _CERTAINTY else None


def _draw(arm: Arm, goal: Goal, random: np.random.Generator) -> tuple[Any, Any, Any]:
    """Plausible utilities and costs, and whether each meets the goal's limits."""
    score = arm.draw_score(random, _DRAWS)
    cost = random.normal(arm.cost or 0.0, math.sqrt(max(arm.cost_variance or 0.0, 0.0)), _DRAWS)
    latency = random.normal(arm.latency or 0.0, math.sqrt(max(arm.latency_variance or 0.0, 0.0)), _DRAWS)
    fits = score >= (goal.min_score or 0.0)
    for drawn, limit in ((cost, goal.max_cost), (latency, goal.max_latency)):
        if limit is not None:
            fits &= drawn <= limit * (1 + 1e-6)
    return score - goal.cost_weight * cost - goal.latency_weight * latency, cost, fits
