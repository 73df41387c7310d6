"""One comparison on live traffic: what its two sides have shown, and what follows from that.

It is a row of the feedback log, which each run and outcome updates in its own transaction. So every process sees one
decision, and the work for a run doesn't grow with the log. docs/serving/rollout.md gives the rules in words.
"""

from __future__ import annotations

import functools
import json
import math
import time
from dataclasses import dataclass, field
from sqlite3 import Connection
from typing import Any, Literal, NamedTuple

import numpy as np

from rolecast._analysis.sequence import SIZE, Difference, Totals, weighted
from rolecast._engine.domain.selector import Goal, Means
from rolecast._util.text import one_line

State = Literal["open", "adopted", "withdrawn"]

RISK = 0.05
WIDEST = 0.5
"""An even split teaches the most."""
OVERRULED = "it was overruled"
_LEAST_MARGIN = 0.02
"""For errors and for widening, which a goal that allows no loss would otherwise block for ever."""
_STREAK = 16
_HEAVIEST = 20
"""The most runs that one key counts for. Long conversations must show, and a few busy users mustn't decide."""
_FEWEST_RUNS = 30
_FEWEST_FAILURES = 10
_LATENESS_WEIGHT = 4
"""The delays seen so far understate those of the outcomes still to come, by up to this factor."""

TABLES = (
    # `chosen` is NULL for a rollout. For exploring, it is the file's own combo, as in `leaders`.
    """CREATE TABLE comparisons (
        number INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, today TEXT NOT NULL, proposal TEXT NOT NULL,
        goal TEXT NOT NULL, first_share REAL NOT NULL, risk REAL NOT NULL, chosen TEXT, active REAL NOT NULL,
        share REAL NOT NULL, state TEXT NOT NULL DEFAULT 'open', reason TEXT, decided REAL, tally BLOB)""",
    "CREATE INDEX comparisons_by_name ON comparisons (name)",
    """CREATE TABLE keys (
        key INTEGER, comparison INTEGER, last_run INTEGER, totals BLOB, PRIMARY KEY (key, comparison)) WITHOUT ROWID""",
    *(
        f"ALTER TABLE runs ADD COLUMN {name}"
        for name in ("comparison", "key", "is_proposal", "share", "clock", "outcome")
    ),
)


class Terms(NamedTuple):
    """What a deployment asks of a comparison."""

    name: str
    today: str
    proposal: str
    goal: str
    """As JSON."""
    first_share: float
    risk: float
    chosen: str | None


class Place(NamedTuple):
    """Where a run stands in a comparison. These are columns of `runs`."""

    comparison: int
    key: int | None
    """A hash, or None for a run that stands alone."""
    is_proposal: int
    share: float | None
    """Its chance of getting the proposal, or None if it is no evidence."""
    clock: float
    outcome: float | None = None
    """The recorded one. An error is none: where few runs are rated, errors would swamp the ratings."""


@dataclass
class Counts:
    """One side's runs. The order of the fields is part of the log's format."""

    runs: float = 0
    ended: float = 0
    errors: float = 0
    """Runs that raised or were cancelled."""
    fallbacks: float = 0
    outcomes: float = 0
    successes: float = 0
    priced: float = 0
    completed: float = 0
    """Priced runs without an error."""
    dollars: float = 0
    seconds: float = 0

    @property
    def cost(self) -> float | None:
        return self.dollars / self.priced if self.priced else None

    @property
    def latency(self) -> float | None:
        return self.seconds / self.ended if self.ended else None


@dataclass
class Watch:
    """What both sides share. The order of the fields is part of the log's format."""

    first_run: float = 0
    last_run: float = 0
    clock: float = 0
    """It counts runs and outcomes, so that delays are measured in traffic and not in seconds."""
    successes: float = 0
    success_delays: float = 0
    failures: float = 0
    """Like `successes`, only those that somebody recorded."""
    failure_delays: float = 0
    streak: float = 0
    """The proposal's latest runs that raised, less those that didn't."""
    todays_errors: float = 0
    """The share of today's last few runs that raised."""
    last_error: float = 0
    """A checksum of the key and input of the proposal's latest error."""
    newest_key: float = 0
    """The clock when a key last got its first outcome."""


@dataclass
class Comparison:
    """A row of `comparisons`. Whoever changes it calls `save`."""

    number: int
    terms: Terms
    share: float
    state: State = "open"
    reason: str | None = None
    decided: float | None = None
    sides: tuple[Counts, Counts] = field(default_factory=lambda: (Counts(), Counts()))
    """Today's, and the proposal's."""
    watch: Watch = field(default_factory=Watch)
    scores: Difference = field(default_factory=Difference)
    """Each key counts once."""
    run_scores: Difference = field(default_factory=lambda: Difference(heaviest=_HEAVIEST))
    errors: Difference = field(default_factory=Difference)
    """Whether a run raised, was cancelled, or tried its model in vain."""

    @classmethod
    def find(cls, log: Connection, where: str, *values: Any) -> Comparison | None:
        """The latest that fits."""
        row = log.execute(f"SELECT * FROM comparisons WHERE {where} ORDER BY number DESC LIMIT 1", values).fetchone()
        if row is None:
            return None
        number, *terms, _, share, state, reason, decided, tally = row
        if tally is None:
            return cls(number, Terms(*terms), share, state, reason, decided)
        numbers = np.frombuffer(bytearray(tally), "<f8")
        scores, run_scores, errors = numbers[: 3 * SIZE**2].reshape(3, SIZE, SIZE)
        counts, size = numbers[3 * SIZE**2 :].tolist(), len(Counts.__match_args__)
        tallies = (Counts(*counts[:size]), Counts(*counts[size : 2 * size])), Watch(*counts[2 * size :])
        differences = Difference(scores), Difference(run_scores, _HEAVIEST), Difference(errors)
        return cls(number, Terms(*terms), share, state, reason, decided, *tallies, *differences)

    @classmethod
    def begin(cls, log: Connection, terms: Terms) -> Comparison:
        """It takes the place of any of the same name, which stays as history."""
        insert = (
            f"INSERT INTO comparisons ({', '.join(Terms._fields)}, active, share) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        )
        number = log.execute(insert, (*terms, time.time(), terms.first_share)).lastrowid or 0
        return cls(number, terms, terms.first_share)

    def save(self, log: Connection) -> None:
        counts = [number for part in (*self.sides, self.watch) for number in vars(part).values()]
        products = [each.products.ravel() for each in (self.scores, self.run_scores, self.errors)]
        tally = np.concatenate((*products, counts), dtype="<f8").tobytes()
        log.execute(
            """UPDATE comparisons SET share = ?, state = ?, reason = ?, decided = ?, tally = ?, active = max(active, ?)
               WHERE number = ?""",
            (self.share, self.state, self.reason, self.decided, tally, self.watch.last_run, self.number),
        )

    @property
    def goal(self) -> Goal:
        return _goal(self.terms.goal)

    @property
    def is_rollout(self) -> bool:
        return self.terms.chosen is None

    def start_run(self, key: int | None, is_proposal: int, share: float | None) -> Place:
        watch, now = self.watch, time.time()
        watch.first_run, watch.last_run = watch.first_run or now, now
        watch.clock += 1
        self.sides[is_proposal].runs += 1
        return Place(self.number, key, is_proposal, share, watch.clock)

    def end_run(self, place: Place, bill: tuple[float | None, float] | None, *, raised: bool, fell_back: bool) -> None:
        side = self.sides[place.is_proposal]
        side.errors += raised
        side.fallbacks += fell_back
        if bill:
            cost, latency = bill
            side.ended += 1
            side.priced += cost is not None
            side.completed += cost is not None and not raised
            side.dollars += cost or 0.0
            side.seconds += latency

    def follow_streak(self, place: Place, error: int | None) -> None:
        """`error` is a checksum of the run's key and input, if it raised."""
        watch = self.watch
        if not place.is_proposal:
            watch.todays_errors += ((error is not None) - watch.todays_errors) / 4
        elif error is None:
            watch.streak = max(watch.streak - 1, 0)
        # If today's runs raise too, something that both sides need is down. A user's retry says nothing new.
        elif watch.todays_errors < 0.5 and (place.key is None or error != watch.last_error):
            watch.streak, watch.last_error = watch.streak + 1, error

    def note_delay(self, place: Place, score: float) -> None:
        watch = self.watch
        watch.clock += 1
        delay = watch.clock - place.clock
        watch.successes += score
        watch.success_delays += score * delay
        watch.failures += 1 - score
        watch.failure_delays += (1 - score) * delay

    def add_error(self, log: Connection, run: int, place: Place, *, failed: bool) -> None:
        self.errors.replace(*self._revise(log, run, place, 1, None, float(failed)))

    def replace_outcome(self, log: Connection, run: int, place: Place, new: float | None) -> None:
        side, old, keys = self.sides[place.is_proposal], place.outcome, self.scores.keys
        side.outcomes += (new is not None) - (old is not None)
        side.successes += (new or 0.0) - (old or 0.0)
        totals = self._revise(log, run, place, 0, old, new)
        self.scores.replace(*totals)
        self.run_scores.replace(*totals)
        if self.scores.keys > keys:
            self.watch.newest_key = self.watch.clock

    def _revise(
        self, log: Connection, run: int, place: Place, row: int, old: float | None, new: float | None
    ) -> tuple[Totals, Totals]:
        """The key's totals before and after. It has a row of them for scores, and one for errors."""
        before, after = (_weighted(place.is_proposal, place.share, value) for value in (old, new))
        if place.key is not None:
            name = (place.key, self.number)
            stored = log.execute("SELECT totals FROM keys WHERE key = ? AND comparison = ?", name).fetchone()
            totals = np.frombuffer(bytearray(stored[0] if stored else 2 * SIZE * 8), "<f8").reshape(2, SIZE)
            before, after = totals[row].copy(), totals[row] - before + after
            totals[row] = after
            log.execute(
                """INSERT INTO keys VALUES (?, ?, ?, ?) ON CONFLICT (key, comparison)
                   DO UPDATE SET last_run = max(last_run, excluded.last_run), totals = excluded.totals""",
                (*name, run, totals.tobytes()),
            )
        return before, after

    def review(self) -> str | None:
        """Withdraw, adopt or widen, if the evidence says so. Returns what to log."""
        # Outcomes that come after a rollout was adopted may still take it back.
        if not (self.state == "open" or (self.state == "adopted" and self.is_rollout and self.reason != OVERRULED)):
            return None
        if reason := self._reason_to_withdraw():
            return self.decide("withdrawn", reason)
        if self.state != "open":
            return None
        if self._scores_above(-self.margin) and not self.obstacle():
            return self.decide("adopted", f"it is proven: {self._scores()}")
        wider = min(2 * self.share, WIDEST)
        # Even at the interval's worst end, all traffic together then loses no more than the goal allows.
        if self.is_rollout and wider > self.share and self._scores_above(-self._allowed / wider):
            self.share = wider
            return f"The rollout of {one_line(self.terms.proposal)} widens to {wider:.0%} of traffic."
        return None

    def decide(self, state: State, reason: str) -> str:
        self.state, self.reason, self.decided = state, reason, time.time()
        today, proposal = one_line(self.terms.today), one_line(self.terms.proposal)
        if state == "adopted":
            return f"Traffic moves from {today} to {proposal}, as {reason}."
        return f"Traffic leaves {proposal} for {today}, as {reason}."

    @property
    def margin(self) -> float:
        """How much the proposal may score below today, and still be adopted."""
        goal, watch = self.goal, self.watch
        today, proposal = self._means()
        if not self.is_rollout and self._only_the_proposal_fits():
            return 1.0
        is_cheaper = self.is_rollout  # Where production can't tell, the file is trusted for its proposal alone.
        if today.cost is not None and proposal.cost is not None and not math.isclose(today.cost, proposal.cost):
            is_cheaper = proposal.cost < today.cost
        margin = goal.margin if is_cheaper else -goal.tolerance
        margin += goal.utility(proposal) - proposal.score - goal.utility(today) + today.score
        margin -= self._extra_errors
        if margin > 0 and watch.successes and watch.failures:
            # If failures come later than successes, some are still to come, and the loss looks smaller than it is.
            lateness = watch.failure_delays / watch.failures - watch.success_delays / watch.successes
            margin *= min(max(1 - _LATENESS_WEIGHT * lateness / watch.clock, 0.0), 1.0)
        return margin

    def obstacle(self) -> str | None:
        """Why the proposal can't be adopted, whatever the scores' interval says."""
        today, proposal = self.sides
        if min(today.outcomes, proposal.outcomes) < _FEWEST_RUNS:
            return f"each side needs {_FEWEST_RUNS} outcomes, from Feedback.record"
        # If only one kind is ever recorded, both sides score the same.
        if today.successes + proposal.successes < (today.outcomes + proposal.outcomes) / 10:
            return "hardly any outcome is a success, so record those too"
        unknown = proposal.runs - proposal.outcomes - proposal.errors
        if self.watch.failures < _FEWEST_FAILURES and unknown > proposal.runs * self._allowed / 2:
            return "hardly any failure has been recorded, and runs without an outcome may hide some"
        if self.goal.shortfall(self._means()[1]) > self.goal.shortfall(self._means()[0]):
            return "it misses the goal's limit on score, cost or latency"
        if self._extra_errors and not self.errors.is_below(self._allowed, self.terms.risk):
            return "it may have more errors than today's agent"
        return None

    def _reason_to_withdraw(self) -> str | None:
        goal, risk = self.goal, self.terms.risk
        if self.watch.streak >= _STREAK and self.state == "open":
            return "most of its latest runs raised, and today's didn't"
        if self.errors.is_above(self._allowed, risk):
            return "it has more errors: in {1:.1%} of runs, against {0:.1%}".format(*self.errors.means)
        limit = -max(self.margin, goal.margin)
        if self.scores.is_below(limit, risk) or self.run_scores.is_below(limit, risk):
            return f"it is worse: {self._scores()}"
        if not self.is_rollout and self.sides[1].ended >= _FEWEST_RUNS and passes_limits(goal, self._means()[1]):
            return "it passes the goal's limit on cost or latency"
        return None

    def _scores_above(self, difference: float) -> bool:
        return all(each.is_above(difference, self.terms.risk) for each in (self.scores, self.run_scores))

    @property
    def _extra_errors(self) -> float:
        today, proposal = self.errors.means
        return max((proposal or 0.0) - (today or 0.0), 0.0)

    @property
    def _allowed(self) -> float:
        return max(self.goal.margin, _LEAST_MARGIN)

    def _means(self, doubt: float = 0.0) -> list[Means]:
        """`doubt` moves today's score up and the proposal's down, by at least so many standard errors."""
        return [
            Means((score or 0.0) + sign * doubt / 2 / math.sqrt(side.outcomes or 1), side.cost, side.latency or 0.0)
            for side, score, sign in zip(self.sides, self.run_scores.means, (1, -1), strict=True)
        ]

    def _only_the_proposal_fits(self) -> bool:
        today, proposal = map(self.goal.shortfall, self._means(doubt=3))
        return bool(today) and not proposal

    def _scores(self) -> str:
        today, proposal = self.run_scores.means
        outcomes = sum(side.outcomes for side in self.sides)
        return f"it scores {proposal:.1%} against {today:.1%}, over {outcomes:,.0f} outcomes"


def passes_limits(goal: Goal, means: Means) -> bool:
    """Those on cost and latency. An unknown cost passes none."""
    return bool(goal.shortfall(Means(math.inf, means.cost or 0.0, means.latency)))


def forget_keys(log: Connection, run: int, keep: int) -> None:
    """Drop keys whose runs have all been dropped. Every 64th run looks at one of 1,024 ranges of keys, in turn."""
    if run % 64 == 0:
        low = (run // 64 % 1024) << 53
        log.execute("DELETE FROM keys WHERE key BETWEEN ? AND ? AND last_run <= ?", (low, low + 2**53 - 1, run - keep))


@functools.lru_cache(maxsize=64)
def _goal(text: str) -> Goal:
    return Goal(**json.loads(text))


@functools.lru_cache(maxsize=256)
def _weighted(is_proposal: int, share: float, value: float | None) -> Totals:
    return np.zeros(SIZE) if value is None else weighted(is_proposal, share, value)
