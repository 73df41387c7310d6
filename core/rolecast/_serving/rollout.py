"""The policy that tries other combos on live traffic, for both `rollout=` and `explore=`, and a rollout's report."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from rolecast._engine.calls.inside import in_trial
from rolecast._engine.domain.selector import Goal
from rolecast._serving.comparison import RISK, WIDEST, Comparison, Counts, State, Terms
from rolecast._serving.feedback_log import Log
from rolecast._serving.policy import Pick, Policy
from rolecast._util.errors import StoreError
from rolecast._util.text import count, dollars, one_line, per_thousand, seconds


class Exploring(NamedTuple):
    """The share of traffic for rivals, and the goal to judge them by when each combo is the file's own."""

    share: float
    goals: Mapping[str, Goal]
    rivals: list[str]


def terms(today: str, proposal: str, goal: Goal, share: float, *identity: object) -> Terms:
    """A rollout's. Its name stays the same for as long as its sides do."""
    name = hashlib.sha256(json.dumps([today, proposal, *identity], sort_keys=True, default=str).encode()).hexdigest()[
        :16
    ]
    return Terms(name, today, proposal, json.dumps(dataclasses.asdict(goal)), share, RISK, None)


class Trying(Policy):
    """Gives a share of keys to a challenger of the leading combo, and follows what the feedback log decides.

    A rollout is one comparison, whose share widens. Exploring is one for each rival, at a fixed share, and begins when
    any rollout has ended. A key belongs to one comparison, and its hash gives it a position from 0 to 1 there. It gets
    the challenger while that position is below the share, so processes agree on it without speaking.
    """

    def __init__(
        self,
        policies: Mapping[str, Policy],
        log: Log,
        draw: Callable[[], bytes],
        rollout: Terms | None,
        exploring: Exploring | None,
    ) -> None:
        """The first of `policies` serves today. `draw` makes a key for a run that has none."""
        super().__init__(list(policies.values()))
        self._policies, self._log, self._draw, self._rollout, self._exploring = policies, log, draw, rollout, exploring
        self._rows: dict[tuple[str, ...], list[Any]] = {}
        self._rivals: dict[tuple[str, str], list[Terms]] = {}
        if rollout:
            log.enter("rollout", terms=rollout)

    @property
    def default(self) -> Policy:
        return self._policies[self._standing()[0]].default

    def assign(self, input: Any, key: str | None) -> Pick:
        if in_trial():  # A search measures what the file serves.
            return self.parts[0].assign(input, key)
        leader, comparisons = self._standing()
        if not comparisons:
            return Pick(self._policies[leader].pick(input), leader)
        text = self._draw() if key is None else key.encode(errors="backslashreplace")
        # The highest hash wins, so when a rival is withdrawn, only its own keys move.
        digest, chosen, share = max((_hash(each.name, text), each, share) for each, share in comparisons)
        is_open = share is not None
        on_proposal = int.from_bytes(digest[8:]) < share * 2**64 if share is not None else leader == chosen.proposal
        name = chosen.proposal if on_proposal else chosen.today
        unit = None if key is None else int.from_bytes(digest[:8]) >> 1
        return Pick(
            self._policies[name].pick(input),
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
        if self._exploring is None:
            return chosen, ended
        leader = next((name for (name,) in self._read(_LEADER, chosen) if name in self._policies), chosen)
        closed = {name for (name,) in self._read(_CLOSED, chosen)}
        rivals = self._rivals_of(chosen, leader, self._exploring)
        return leader, [(each, each.first_share) for each in rivals if each.name not in closed]

    def _rivals_of(self, chosen: str, leader: str, exploring: Exploring) -> list[Terms]:
        if (chosen, leader) not in self._rivals:
            goal = exploring.goals[chosen]
            names = [name for name in dict.fromkeys((chosen, *exploring.rivals)) if name != leader]
            self._rivals[chosen, leader] = [
                terms(leader, name, goal, exploring.share, chosen, repr(goal))._replace(
                    risk=RISK / len(names), chosen=chosen
                )
                for name in names
            ]
        return self._rivals[chosen, leader]

    def _read(self, sql: str, value: str) -> list[Any]:
        """The last answer stands while the log can't be read, or while our own thread is waiting to write to it."""
        log = self._log
        if log.lock.acquire(blocking=not log.is_behind or (sql, value) not in self._rows):
            try:
                with suppress(StoreError):  # Entering the run will say what is wrong.
                    self._rows[sql, value] = log.query(sql, (value,))
            finally:
                log.lock.release()
        return self._rows.get((sql, value), [])


_ROLLOUT = "SELECT state, share FROM comparisons WHERE name = ? ORDER BY number DESC LIMIT 1"
_LEADER = "SELECT leader FROM leaders WHERE chosen = ?"
_CLOSED = "SELECT name FROM comparisons WHERE chosen = ? AND state != 'open'"


def _hash(name: str, key: bytes) -> bytes:
    """Part of the log's format. The name is in it so that the same users aren't first in every rollout."""
    return hashlib.blake2b(name.encode() + key, digest_size=16).digest()


@dataclass(frozen=True)
class Side:
    """One side of a rollout: its `combo`, its `runs`, and how many of them had `errors`, `fallbacks` and `outcomes`.

    `score`, `cost` and `latency` are means. The score is that of the recorded outcomes, weighted as the interval is.
    """

    combo: str
    runs: int
    errors: int
    fallbacks: int
    outcomes: int
    score: float | None
    cost: float | None
    latency: float | None


@dataclass(frozen=True)
class Rollout:
    """Where a rollout stands. Print it for a few lines."""

    state: State
    """`"open"`, `"adopted"` or `"withdrawn"`."""
    share: float
    """The share of keys that get the proposal."""
    reason: str | None
    """Why it was decided or, while it is open, what it waits for besides more outcomes."""
    decided: datetime | None
    today: Side
    proposal: Side
    interval: tuple[float, float]
    """For the proposal's score less today's. Each end holds at 95%, however often you look."""
    max_loss: float
    """The loss that must be ruled out. It is less than the goal's for more errors, late failures or a higher cost."""
    saved: float | None
    """What today's agent would have cost for the runs that the proposal completed, less all that the proposal cost."""
    keys: int
    """How many have an outcome."""
    runs_left: int | None
    """About how many more runs a decision takes, if the proposal is as good as today's agent and new keys come."""
    seconds_left: float | None

    @classmethod
    def of(cls, comparison: Comparison) -> Rollout:
        terms, (today, proposal), watch = comparison.terms, comparison.sides, comparison.watch
        is_open, runs = comparison.state == "open", today.runs + proposal.runs
        keys, saved = None, None
        if is_open and watch.newest_key > watch.clock / 2:
            keys = comparison.scores.keys_until_above(-comparison.margin, terms.risk, WIDEST)
        if today.completed and proposal.priced:
            saved = today.dollars / today.completed * proposal.completed - proposal.dollars
        intervals = (each.interval(terms.risk) for each in (comparison.scores, comparison.run_scores))
        low, high = map(min, *intervals)
        runs_left = keys and math.ceil(keys * runs / comparison.scores.keys)
        sides = map(_side, (terms.today, terms.proposal), comparison.sides, comparison.run_scores.means)
        return cls(
            comparison.state,
            comparison.share if is_open else float(comparison.state == "adopted"),
            comparison.obstacle() if is_open else comparison.reason,
            None if comparison.decided is None else datetime.fromtimestamp(comparison.decided).astimezone(),
            next(sides),
            next(sides),
            (low, high),
            comparison.margin,
            saved,
            comparison.scores.keys,
            runs_left,
            runs_left and runs_left * (watch.last_run - watch.first_run) / runs,
        )

    def __str__(self) -> str:
        opening = f"Open: {self.share:.0%} of traffic gets the proposal."
        if self.decided:
            opening = f"{self.state.capitalize()} on {self.decided:%Y-%m-%d at %H:%M}, as {self.reason}."
        lines = [opening, "", _ROW.format("", "runs", "errors", "outcomes", "score", "per 1,000", "latency", "combo")]
        for name, side in (("today", self.today), ("proposal", self.proposal)):
            counts = (f"{number:,}" for number in (side.runs, side.errors, side.outcomes))
            score = "-" if side.score is None else f"{side.score:.1%}"
            cost, combo = per_thousand(side.cost) if side.runs else "-", one_line(side.combo)
            lines.append(_ROW.format(name, *counts, score, cost, seconds(side.latency), combo))
        low, high, limit = (f"{100 * end:+z.1f}" for end in (*self.interval, -self.max_loss))
        lines.append("")
        if self.today.outcomes and self.proposal.outcomes:
            keys = count(self.keys, "key")
            lines.append(f"Over {keys}, the proposal is {low} to {high} points from today. It must be above {limit}.")
        if self.decided:
            lines.append("Outcomes and scores are those of runs before the decision. The other figures go on.")
        if self.proposal.fallbacks:
            lines.append(f"A fallback answered in {count(self.proposal.fallbacks, 'run')}, which prove nothing.")
        if self.saved is not None:
            lines.append(f"So far it has {'saved' if self.saved >= 0 else 'added'} {dollars(abs(self.saved))}.")
        if self.state == "open" and self.reason:
            lines.append(f"It can't be adopted yet: {self.reason}.")
        if self.state == "open" and self.today.outcomes and self.proposal.outcomes:
            lines.append(self._outlook())
        return "\n".join(lines).rstrip()

    def _outlook(self) -> str:
        if self.max_loss <= 0:
            return "For now it must score higher: it costs more, failures come late, or the goal allows no loss."
        if not self.runs_left or self.seconds_left is None:
            return "Proof takes more keys than are coming. Use a finer key, such as a conversation's id."
        units = (("day", 86_400), ("hour", 3600), ("minute", 60))
        unit, length = next((each for each in units if self.seconds_left >= 2 * each[1]), units[-1])
        wait = count(max(round(self.seconds_left / length), 1), unit)
        return (
            f"If it is as good as today, proof takes about {float(f'{self.runs_left:.2g}'):,.0f} more runs, or {wait}."
        )


_ROW = "{:8}  {:>9}  {:>6}  {:>8}  {:>6}  {:>9}  {:>7}  {}"


def _side(combo: str, counts: Counts, score: float | None) -> Side:
    whole = (round(number) for number in (counts.runs, counts.errors, counts.fallbacks, counts.outcomes))
    return Side(combo, next(whole), next(whole), next(whole), next(whole), score, counts.cost, counts.latency)
