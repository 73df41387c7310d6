"""One comparison on live traffic: what its two sides have shown, what follows from that, and its report.

It is a row of the feedback log, which each run and outcome updates in its own transaction. So every process sees one
decision, and the work for a run doesn't grow with the log. docs/serving/rollout.md gives the rules in words.
"""

from __future__ import annotations

import functools
import hashlib
import json
import math
import time
from dataclasses import asdict, dataclass, field
from datetime import datetime
from sqlite3 import Connection
from typing import Any, Literal, NamedTuple

import numpy as np

from rolecast._analysis.sequence import SIZE, Difference, Totals, weighted
from rolecast._engine.domain.selector import Goal, Means
from rolecast._util.text import count, dollars, one_line, per_thousand, seconds

State = Literal["open", "adopted", "withdrawn"]
Bill = tuple[float | None, float]
"""A run's cost, if it is known, and its latency."""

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
_ROW = "{:8}  {:>9}  {:>6}  {:>8}  {:>6}  {:>9}  {:>7}  {}"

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

    @classmethod
    def of(cls, today: str, proposal: str, goal: Goal, share: float, *identity: object) -> Terms:
        """A rollout's. Its name stays the same for as long as its sides do."""
        sides = json.dumps([today, proposal, *identity], sort_keys=True, default=str)
        name = hashlib.sha256(sides.encode()).hexdigest()[:16]
        return cls(name, today, proposal, json.dumps(asdict(goal)), share, RISK, None)


class LoggedRun(NamedTuple):
    """A row of `runs`. From `comparison` on, its fields are None if it is in none."""

    number: int
    combo: str
    tag: str
    exploring: bool
    score: float | None
    comparison: int | None
    key: int | None
    """A hash, or None for a run that stands alone."""
    is_proposal: int
    share: float | None
    """Its chance of getting the proposal, or None if it is no evidence."""
    clock: float
    outcome: float | None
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

    def start_run(self, is_proposal: int) -> float:
        """Returns the run's `clock`."""
        watch, now = self.watch, time.time()
        watch.first_run, watch.last_run = watch.first_run or now, now
        watch.clock += 1
        self.sides[is_proposal].runs += 1
        return watch.clock

    def end_run(self, run: LoggedRun, bill: Bill | None, error: int | None, *, fell_back: bool) -> None:
        """`error` is a checksum of the run's key and input, if it raised."""
        side, watch, raised = self.sides[run.is_proposal], self.watch, error is not None
        side.errors += raised
        side.fallbacks += fell_back
        if bill:
            cost, latency = bill
            side.ended += 1
            side.priced += cost is not None
            side.completed += cost is not None and not raised
            side.dollars += cost or 0.0
            side.seconds += latency
        if not run.is_proposal:
            watch.todays_errors += (raised - watch.todays_errors) / 4
        elif error is None:
            watch.streak = max(watch.streak - 1, 0)
        # If today's runs raise too, something that both sides need is down. A user's retry says nothing new.
        elif watch.todays_errors < 0.5 and (run.key is None or error != watch.last_error):
            watch.streak, watch.last_error = watch.streak + 1, error

    def note_delay(self, run: LoggedRun, score: float) -> None:
        watch = self.watch
        watch.clock += 1
        delay = watch.clock - run.clock
        watch.successes += score
        watch.success_delays += score * delay
        watch.failures += 1 - score
        watch.failure_delays += (1 - score) * delay

    def add_error(self, log: Connection, run: LoggedRun, *, failed: bool) -> None:
        self.errors.replace(*self._revise(log, run, 1, None, float(failed)))

    def replace_outcome(self, log: Connection, run: LoggedRun, new: float | None) -> None:
        side, old, keys = self.sides[run.is_proposal], run.outcome, self.scores.keys
        side.outcomes += (new is not None) - (old is not None)
        side.successes += (new or 0.0) - (old or 0.0)
        totals = self._revise(log, run, 0, old, new)
        self.scores.replace(*totals)
        self.run_scores.replace(*totals)
        if self.scores.keys > keys:
            self.watch.newest_key = self.watch.clock

    def _revise(
        self, log: Connection, run: LoggedRun, row: int, old: float | None, new: float | None
    ) -> tuple[Totals, Totals]:
        """The key's totals before and after. It has a row of them for scores, and one for errors."""
        before, after = (_weighted(run.is_proposal, run.share, value) for value in (old, new))
        if run.key is not None:
            name = (run.key, self.number)
            stored = log.execute("SELECT totals FROM keys WHERE key = ? AND comparison = ?", name).fetchone()
            totals = np.frombuffer(bytearray(stored[0] if stored else 2 * SIZE * 8), "<f8").reshape(2, SIZE)
            before, after = totals[row].copy(), totals[row] - before + after
            totals[row] = after
            log.execute(
                """INSERT INTO keys VALUES (?, ?, ?, ?) ON CONFLICT (key, comparison)
                   DO UPDATE SET last_run = max(last_run, excluded.last_run), totals = excluded.totals""",
                (*name, run.number, totals.tobytes()),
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


def _side(combo: str, counts: Counts, score: float | None) -> Side:
    whole = (round(number) for number in (counts.runs, counts.errors, counts.fallbacks, counts.outcomes))
    return Side(combo, next(whole), next(whole), next(whole), next(whole), score, counts.cost, counts.latency)
