"""`rolecast.Feedback`, with the listener that logs each run and the policy that tries other combos on them."""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import json
import math
import os
import random
import re
import uuid
import warnings
import zlib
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
from rolecast._serving.comparison import RISK, WIDEST, Rollout, State, Terms, passes_limits
from rolecast._serving.deployment import policy_for
from rolecast._serving.feedback_log import OVERALL, Alert, Log
from rolecast._serving.policy import Options, Pick, Policy, ServedCombo
from rolecast._serving.runs import RunResult
from rolecast._util.errors import RolecastWarning, StoreError, Unavailable, UsageError, check_count
from rolecast._util.files import FileKind, write_file
from rolecast._util.plain_data import OPAQUE
from rolecast._util.text import count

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
_ROLLOUT = "SELECT state, share FROM comparisons WHERE name = ? ORDER BY number DESC LIMIT 1"
_LEADER = "SELECT leader FROM leaders WHERE chosen = ?"
_CLOSED = "SELECT name FROM comparisons WHERE chosen = ? AND state != 'open'"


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
        self._log = Log(None if log is None else Path(log).expanduser(), on_drift)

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
        return self._log.enter("outcome", id=_storable(run_id), score=float(score or 0.0), expected=text)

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
        comparison = self._log.latest_rollout()
        return Rollout.of(comparison) if comparison else None

    def overrule(self, state: State) -> None:
        """Decide that rollout yourself, for every process that shares the log.

        Args:
            state: `"adopted"` or `"withdrawn"`, or `"open"` to begin it afresh at its first share.
        """
        if state not in ("adopted", "withdrawn", "open"):
            raise UsageError(f"A rollout's state is 'adopted', 'withdrawn' or 'open'; not {state!r:.200}.")
        if (comparison := self._log.latest_rollout()) is None:
            raise UsageError("This log has no rollout. Begin one with rolecast.use(file, rollout=0.05, feedback=...).")
        self._log.enter("overrule", name=comparison.terms.name, state=state)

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


def _storable(text: str) -> str:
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
        goals = {name: _exploring_goal(feedback, side.file) for name, side in sides.items() if feedback._explore}
        if goals and not file.rivals:
            raise UsageError(
                "explore needs rivals: a result with several combos on its frontier, or a combo file with "
                "`rivals`. A mapping, a cascade and a router have none. Leave explore out."
            )
        for entry in file.rivals if goals else ():
            policy = policy_for(entry, options)
            studied = Means(0.0, _figure(entry, "cost"), _figure(entry, "latency") or 0.0)
            if (name := _name(entry, policy)) not in policies and not passes_limits(goals[self._chosen], studied):
                policies[name], references[name] = policy, _reference(feedback, entry, file)
        if goals or rollout is not None:
            terms = None if rollout is None else _terms(feedback, sides, rollout)
            self.policy = Trying(feedback, policies, terms, goals)
        for name, (rate, weight) in references.items():
            feedback._log.enter("reference", combo=name, rate=rate, weight=weight)

    def began(
        self, run: RunResult, picked: Pick, input: Any, tag: str | None
    ) -> Callable[[BaseException | None], None]:
        feedback, combo = self._feedback, picked.name or self._chosen  # A router's combos count as one.
        keys = {"id": _storable(run.id), "token": uuid.uuid4().hex, "combo": combo}
        text = json.dumps(as_stored(input)) if feedback._keep_inputs else None
        feedback._log.enter(
            "start",
            **keys,
            tag=_storable(tag or OVERALL),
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
                served_by=_storable(f"{combo} (fell back to {fallbacks})") if fallbacks else combo,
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
    return Terms.of(today, proposal, _goal(feedback, file), float(share), identity)


def _identity(file: ComboFile, policy: Policy) -> list[Any]:
    """What makes a combo another one, which its labels needn't show. Prices, endpoints and fallbacks don't."""
    models = [model for _, choice in sorted(file.roles.items()) for model in choice.endpoints[0]._members]
    if not isinstance(policy, ServedCombo):  # A cascade or a router.
        models = policy.models + policy.judges
    return [file.examples, *((model.name, model.params, model.instructions) for model in models)]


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
    return _storable(entry.name or entry.cascade or policy.name)


def _figure(entry: ComboEntry, name: str) -> float | None:
    """Evidence is only a help, and people may edit or delete it."""
    value = entry.evidence.get(name)
    return float(value) if isinstance(value, (int, float)) and 0 <= value < math.inf else None


def _has_unit_scores(file: ComboFile) -> bool:
    scores = (entry.evidence.get(name) for entry in (file, *file.rivals) for name in ("score", "estimate"))
    return all(0 <= score <= 1 for score in scores if isinstance(score, (int, float)))


def _goal(feedback: Feedback, file: ComboFile) -> Goal:
    if feedback._goal:
        return feedback._goal
    fix = "Pass one for outcomes from 0 to 1: Feedback(goal=Goal(...))."
    try:
        goal = Goal(**file.study.get("goal") or {})
    except (TypeError, UsageError):
        raise UsageError(f"The combo file's `study: goal` is not a goal. Correct it. Or: {fix}") from None
    in_scores = (goal.cost_weight, goal.latency_weight, goal.tolerance, goal.min_score, goal.max_loss)
    if not _has_unit_scores(file) and any(in_scores):
        raise UsageError(f"The study's goal is for scores that aren't from 0 to 1, so it can't judge live runs. {fix}")
    return goal


def _exploring_goal(feedback: Feedback, file: ComboFile) -> Goal:
    """The baseline doesn't run in production, so a rival may lose only what the chosen combo left of `max_loss`."""
    if (goal := _goal(feedback, file)).max_loss is None:
        return goal
    gap = file.evidence.get("versus_baseline")
    change = gap.get("score") if isinstance(gap, dict) else None
    used = -change if isinstance(change, (int, float)) and change < 0 else 0.0
    return dataclasses.replace(goal, max_loss=None, tolerance=max(0.0, goal.max_loss - used))


class Trying(Policy):
    """Gives a share of keys to a challenger of the leading combo, and follows what the feedback log decides.

    A rollout is one comparison, whose share widens. Exploring is one for each rival, at a fixed share, and begins when
    any rollout has ended. A key belongs to one comparison, and its hash gives it a position from 0 to 1 there. It gets
    the challenger while that position is below the share, so processes agree on it without speaking.
    """

    def __init__(
        self, feedback: Feedback, policies: Mapping[str, Policy], rollout: Terms | None, goals: Mapping[str, Goal]
    ) -> None:
        """The first of `policies` serves today.

        To explore, `goals` has what to judge rivals by for each that may be the file's own. The others are the rivals.
        """
        super().__init__(list(policies.values()))
        self._feedback, self._policies, self._rollout, self._goals = feedback, policies, rollout, goals
        self._rows: dict[tuple[str, ...], list[Any]] = {}
        self._rivals: dict[tuple[str, str], list[Terms]] = {}
        if rollout:
            feedback._log.enter("rollout", terms=rollout)

    @property
    def default(self) -> Policy:
        return self._policies[self._standing()[0]].default

    def pick(self, input: Any, key: str | None) -> Pick:
        if in_trial():  # A search measures what the file serves.
            return self.parts[0].pick(input, key)
        leader, comparisons = self._standing()
        if not comparisons:
            return self._policies[leader].pick(input, key)._replace(name=leader)
        text = self._feedback._draw() if key is None else key.encode(errors="backslashreplace")
        # The highest hash wins, so when a rival is withdrawn, only its own keys move.
        digest, chosen, share = max((_hash(each.name, text), each, share) for each, share in comparisons)
        is_open = share is not None
        on_proposal = int.from_bytes(digest[8:]) < share * 2**64 if share is not None else leader == chosen.proposal
        name = chosen.proposal if on_proposal else chosen.today
        unit = None if key is None else int.from_bytes(digest[:8]) >> 1
        return Pick(
            self._policies[name].pick(input, key).policy,
            name,
            "proposal" if on_proposal else "today",
            is_open and on_proposal,
            (chosen, unit, int(on_proposal), share),
        )

    def _standing(self) -> tuple[str, list[tuple[Terms, float | None]]]:
        """The leader, and the comparisons that take runs, with their shares. A rollout that has ended has no share."""
        chosen, ended = next(iter(self._policies)), list[tuple[Terms, float | None]]()
        if rollout := self._rollout:
            *_, (state, share) = [("open", rollout.first_share), *self._read(_ROLLOUT, rollout.name)]
            if state == "open":
                return chosen, [(rollout, share)]
            chosen, ended = rollout.proposal if state == "adopted" else chosen, [(rollout, None)]
        if not self._goals:
            return chosen, ended
        leader = next((name for (name,) in self._read(_LEADER, chosen) if name in self._policies), chosen)
        closed = {name for (name,) in self._read(_CLOSED, chosen)}
        return leader, [(each, each.first_share) for each in self._rivals_of(chosen, leader) if each.name not in closed]

    def _rivals_of(self, chosen: str, leader: str) -> list[Terms]:
        if (chosen, leader) not in self._rivals:
            goal, share = self._goals[chosen], self._feedback._explore
            names = [name for name in self._policies if name != leader and (name == chosen or name not in self._goals)]
            terms = (Terms.of(leader, name, goal, share, chosen, repr(goal)) for name in names)
            self._rivals[chosen, leader] = [each._replace(risk=RISK / len(names), chosen=chosen) for each in terms]
        return self._rivals[chosen, leader]

    def _read(self, sql: str, value: str) -> list[Any]:
        """The last answer stands while the log can't be read, or while our own thread is waiting to write to it."""
        log = self._feedback._log
        if log.lock.acquire(blocking=not log.is_behind or (sql, value) not in self._rows):
            try:
                with suppress(StoreError):  # Entering the run will say what is wrong.
                    self._rows[sql, value] = log.query(sql, (value,))
            finally:
                log.lock.release()
        return self._rows.get((sql, value), [])


def _hash(name: str, key: bytes) -> bytes:
    """Part of the log's format. The name is in it so that the same users aren't first in every rollout."""
    return hashlib.blake2b(name.encode() + key, digest_size=16).digest()
