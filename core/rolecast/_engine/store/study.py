"""One study's rows in the store: its design, trials and cached calls."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import math
import operator
import random
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypedDict

from filelock import FileLock, Timeout

from rolecast._engine.calls import volatile
from rolecast._engine.calls.broker import Bill, CachedCall
from rolecast._engine.calls.redaction import as_stored, holds_key
from rolecast._engine.domain.models import AS_WRITTEN, Adaptation
from rolecast._engine.domain.prompts import PatternsData
from rolecast._engine.domain.records import (
    BASELINE,
    Call,
    Datapoint,
    Escalation,
    Excerpt,
    Judgment,
    Progress,
    Reading,
    ToolUse,
    Trial,
    Usage,
)
from rolecast._engine.domain.selector import Candidate, Combo, Space, by_role, roles_in
from rolecast._engine.store.database import ANY_KEY_VARIABLE, Database
from rolecast._util.errors import StoreError, UsageError

TRIAL_COLUMNS = (
    "name, combo, datapoint, repeat, phase, status, score, cost, latency, spent, saved, role_costs, cause, "
    "error, trace_id, calls, output, tool_calls, doubt, raised_in, excerpts"
)
_ALWAYS_STORED = Call.__slots__.index("answered_by")
_call_fields = operator.attrgetter(*Call.__slots__)
_CALL_PARTS: dict[str, Callable[[Any], Any]] = {
    "usage": lambda counts: Usage(*counts),
    "adaptations": lambda listed: tuple(Adaptation(*each) for each in listed),
    "escalation": lambda part: part and Escalation(*part),
    "reading": lambda read: read and Reading(read[0], read[1], Progress(*read[2])),
}
"""How to read back the fields that JSON has made into lists."""
encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

StopReason: TypeAlias = Literal["finished", "budget", "trials", "interrupted", "disk_full", "no_signal", "error"]

OWN_POOL = ""
DAY = 86400
_KEY_WITHOUT_VARIABLE = 36  # Bytes.
_SAVE = "UPDATE studies SET updated = ?, design = ?, outcome = ? WHERE id = ?"
_ADD_TRIAL = f"INSERT INTO trials (study, {TRIAL_COLUMNS}) VALUES (?{', ?' * len(TRIAL_COLUMNS.split(','))})"

_NO_STUDY = 0  # Studies are numbered from 1.


def trial_to_row(trial: Trial) -> tuple[Any, ...]:
    return (
        trial.name,
        encode(trial.combo),
        trial.datapoint,
        trial.repeat,
        trial.phase,
        trial.status,
        trial.score,
        trial.cost,
        trial.latency,
        trial.spent,
        sum(call.cost or 0.0 for call in trial.calls if call.cached),
        encode(trial.role_costs),
        trial.cause,
        trial.error and trial.error.encode(errors="replace").decode(),
        trial.trace_id,
        encode(list(map(_call_to_row, trial.calls))),
        encode(trial.output),
        encode([[getattr(use, name) for name in ToolUse.__slots__] for use in trial.tool_calls]),
        trial.doubt,
        trial.raised_in and trial.raised_in.encode(errors="replace").decode(),
        zlib.compress(encode(trial.excerpts).encode(), level=1) if trial.excerpts else None,
    )


def trial_from_row(row: Sequence[Any], failure_score: float) -> Trial:
    fields = dict(zip(TRIAL_COLUMNS.split(", "), row, strict=True))
    del fields["saved"]  # It is only there to be summed.
    for name in ("combo", "role_costs", "output"):
        fields[name] = json.loads(fields[name])
    fields["calls"] = tuple(map(_call_from_row, json.loads(fields["calls"])))
    fields["tool_calls"] = tuple(ToolUse(*use) for use in json.loads(fields["tool_calls"]))
    excerpts = json.loads(zlib.decompress(fields["excerpts"])) if fields["excerpts"] else ()
    fields["excerpts"] = tuple(map(_excerpt_from_row, excerpts))
    if fields["status"] == "failed":
        fields["score"] = failure_score
    return Trial(**fields)


def _excerpt_from_row(row: list[Any]) -> Excerpt:
    excerpt = Excerpt(*row)
    return excerpt._replace(tool_calls=tuple((name, arguments) for name, arguments in excerpt.tool_calls))


def _call_to_row(call: Call) -> list[Any]:
    row = list(_call_fields(call))
    while len(row) > _ALWAYS_STORED and not row[-1]:
        row.pop()
    return row


def _call_from_row(row: list[Any]) -> Call:
    named = zip(Call.__slots__, row, strict=False)
    return Call(*(_CALL_PARTS[name](value) if name in _CALL_PARTS else value for name, value in named))


def entry_to_row(key: bytes | None, entry: CachedCall | None) -> tuple[Any, ...]:
    """The key, facts and payload. An answer that repeats a secret isn't kept: redacted, it could score differently."""
    if entry is None or holds_key(entry.payload):
        return None, None, None
    facts = (entry.model, entry.usage, entry.cost, entry.latency, entry.estimated)
    return key, encode([*facts, zlib.crc32(entry.payload)]), entry.payload


def entry_from_row(facts: str, payload: bytes) -> CachedCall | None:
    """None if it is damaged, so that the call is bought again."""
    with suppress(ValueError, TypeError, RecursionError):
        model, usage, cost, latency, estimated, checksum = json.loads(facts)
        if checksum == zlib.crc32(payload):
            return CachedCall(payload, model, Usage(*usage), cost, latency, estimated)
    return None


@contextmanager
def decoding(study: str) -> Iterator[None]:
    """Around code that turns a study's rows into objects."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, zlib.error) as error:
        raise StoreError(
            f"Study {study!r} is damaged in the store ({type(error).__name__}: {error}). Restore the store from a "
            "backup, or search under a new study name, which reuses the cached calls."
        ) from error


@dataclass
class Design:
    """What a study asks."""

    goal: dict[str, Any]
    roles: dict[str, list[str]]
    """Role, or group of roles, to its candidates' labels. Empty until a plain list's roles are found."""
    models: dict[str, dict[str, Any]]
    contenders: dict[str, dict[str, str] | None]
    sources: dict[str, str]
    """A hash of each part whose change would make old scores incomparable."""
    selector: str
    repeats: int
    holdout: float
    budget: float | None
    baseline: bool
    unlabelled: bool
    launch: dict[str, Any] = field(default_factory=dict)
    """How the command line started it, for `resume`."""
    stand_ins: list[str] = field(default_factory=list)
    """The tools that never ran."""
    cascades: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    """By contender, the labels of each stage."""
    patterns: PatternsData = field(default_factory=dict)
    """What `roles=` gave."""
    scoring: int = 0
    """The version of the built-in rules of scoring that its trials were scored by."""
    scorer_asks_a_model: bool = False
    against_today: bool = False
    """A judge compares each answer with today's."""
    runs_per_month: int | None = None
    prices: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What `prices=` gave."""

    def space(self) -> Space:
        candidates = tuple(tuple(map(Candidate, labels)) for labels in self.roles.values())
        return Space(tuple(self.roles), candidates, tuple(self.contenders))

    def locate(self, named: str | dict[str, str] | None) -> Combo | None:
        """The combo that a name or a role-to-label mapping stands for, if the study still has it."""
        if named is None or isinstance(named, str):
            return named if named in self.contenders else None
        named, combo = by_role(named), []
        for group, labels in self.roles.items():
            label, *others = {named.pop(role, "") for role in roles_in(group)}
            if others or label not in labels:
                return None
            combo.append(labels.index(label))
        return None if named else tuple(combo)


class SampledRequest(TypedDict):
    """One request of a `Sample`, as digests."""

    role: str
    digests: list[str]
    """Of the whole request. Any of them may match."""
    setup: str
    """Of its model, tools and system prompt."""
    results: str
    """Of what the trial's tools had returned by then."""
    key: str | None
    """The cache key of its answer, in hex. None if a second run has to stop here."""


class Sample(TypedDict):
    """A trial whose requests a continued study compares with those that the agent sends now."""

    datapoint: str
    name: str | None
    labels: dict[str, str]
    repeat: int
    taken: float
    requests: list[SampledRequest]


@dataclass
class Findings:
    """What a study has found besides its trials, and how it last ended."""

    stop_reason: StopReason = "interrupted"
    recommended: str | dict[str, str] | None = None
    findings: dict[str, list[str | dict[str, str]]] = field(default_factory=dict)
    baseline_models: dict[str, str] = field(default_factory=dict)
    baseline_endpoints: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    lasting_notes: list[str] = field(default_factory=list)
    """Those that describe stored trials, and so outlive the run that made them."""
    blind_spots: list[str] = field(default_factory=list)
    """Why the measurement can't be trusted: sentences that each name a role and a fix."""
    nominal_prices: bool = False
    dearest_charge: float = 0.0
    """It keeps a continued study from trying what the last run knew not to fit."""
    prompt_reuse: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """By role and label, the fields of `PromptReuse`."""
    conduct: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By label, the fields of a `Conduct`."""
    last_choice: dict[str, Any] = field(default_factory=dict)
    """The last `winner` named, and the `basis` that it was named on."""
    callers: list[dict[str, Any]] = field(default_factory=list)
    """What tells the agent's calls from those of another agent with the same roles: each `Caller` as JSON data."""
    sites: list[Sequence[str]] = field(default_factory=list)
    """Each `SiteFact`."""
    samples: list[Sample] = field(default_factory=list)
    proposed: bool = False
    """No models were given, so its candidates were proposed."""
    late_roles: list[str] = field(default_factory=list)
    """Those that joined after the selector had begun."""
    examples: dict[str, list[Any]] = field(default_factory=dict)
    """The study's pool under `OWN_POOL`, and by label those that came with a contender's file."""
    ablations: list[Sequence[Any]] = field(default_factory=list)
    """Each `Ablation`. They were chosen by their results, so they are kept apart from the trials."""


class Study:
    """A stored search: its design, outcome, datapoints, trials and bills."""

    def __init__(self, database: Database, row: Sequence[Any]) -> None:
        self.database, self.lock = database, database.lock
        self.id: int = row[0]
        self.name: str = row[1]
        self.created: float = row[2]
        self.cached_since = -math.inf
        """Calls that were cached before this time have expired."""
        self._as_of: float | None = None
        self._as_found: tuple[Sequence[Any], Sequence[Any]] | None = None
        self._was_put_back = False
        with decoding(self.name):
            self.design = Design(**json.loads(row[3]))
            self.outcome = Findings(**json.loads(row[4]))

    @classmethod
    def find(cls, database: Database, name: str) -> Study | None:
        rows = database.query("SELECT id, name, created, design, outcome FROM studies WHERE name = ?", (name,))
        return cls(database, rows[0]) if rows else None

    @classmethod
    def create(cls, database: Database, name: str, design: Design) -> Study:
        now, documents = time.time(), (_document(design), _document(Findings()))
        id = database.insert("INSERT INTO studies VALUES (NULL, ?, ?, ?, ?, ?)", (name, now, now, *documents))
        return cls(database, (id, name, now, *documents))

    def save(self) -> None:
        if not self._was_put_back:
            self.database.query(_SAVE, (time.time(), _document(self.design), _document(self.outcome), self.id))

    def remember(self) -> None:
        """Note how it is stored, for `put_back`."""
        (row,) = self.database.query("SELECT updated, design, outcome, id FROM studies WHERE id = ?", (self.id,))
        self._as_found = (
            row,
            self.database.query("SELECT study, id FROM datapoints WHERE study = ? AND active", row[3:]),
        )

    def put_back(self) -> None:
        """Undo what a search that may not continue it has changed, and save nothing more."""
        assert self._as_found is not None
        row, active = self._as_found
        with self.database.transaction():
            self.database.query(_SAVE, row)
            self.database.query("UPDATE datapoints SET active = 0 WHERE study = ?", (self.id,))
            self.database.write_many("UPDATE datapoints SET active = 1 WHERE study = ? AND id = ?", active)
        self.design, self._was_put_back = Design(**json.loads(row[1])), True

    def start_over(self) -> None:
        """Of a study with no trials, whose reference answers may be of another time or another agent."""
        self.created, self.outcome.samples, self.outcome.examples = time.time(), [], {}
        with self.database.transaction():
            self.database.query("UPDATE studies SET created = ? WHERE id = ?", (self.created, self.id))
            sql = "UPDATE datapoints SET expected = 'null', reference = NULL WHERE study = ? AND reference IS NOT NULL"
            self.database.query(sql, (self.id,))

    def has_trials(self) -> bool:
        return bool(self.database.query("SELECT 1 FROM trials WHERE study = ? LIMIT 1", (self.id,)))

    def first_baseline_trials(self, most: int) -> list[Trial]:
        sql = f"SELECT {TRIAL_COLUMNS} FROM trials WHERE study = ? AND name = ? AND status = 'ok' ORDER BY id LIMIT ?"
        return [trial_from_row(row, 0.0) for row in self.database.query(sql, (self.id, BASELINE, most))]

    def first_trials(self, most: int) -> list[Trial]:
        sql = f"SELECT {TRIAL_COLUMNS} FROM trials WHERE study = ? ORDER BY id LIMIT ?"
        return [trial_from_row(row, 0.0) for row in self.database.query(sql, (self.id, most))]

    def has_a_success(self) -> bool:
        return bool(self.database.query("SELECT 1 FROM trials WHERE study = ? AND status = 'ok' LIMIT 1", (self.id,)))

    def first_error_if_none_succeeded(self) -> str | None:
        sql = "SELECT error FROM trials WHERE study = ? AND status = 'failed' ORDER BY id LIMIT 1"
        failed = [] if self.has_a_success() else self.database.query(sql, (self.id,))
        return failed[0][0] if failed else None

    def enrol(self, dataset: Sequence[Datapoint], seed: int, held_out: Callable[[Datapoint], bool]) -> list[Datapoint]:
        """Make these the study's datapoints, and return them in its order: new ones shuffled, at the end."""
        with self.database.transaction():
            positions = dict(self.database.query("SELECT id, position FROM datapoints WHERE study = ?", (self.id,)))
            new = shuffled([point for point in dataset if point.id not in positions], seed)
            positions.update({point.id: position for position, point in enumerate(new, len(positions))})
            self.database.write_many(
                "INSERT INTO datapoints VALUES (?, ?, ?, 0, 0, ?, ?, NULL)",
                ((self.id, p.id, positions[p.id], *map(encode, map(as_stored, (p.input, p.expected)))) for p in new),
            )
            self.database.query("UPDATE datapoints SET active = 0 WHERE study = ?", (self.id,))
            self.database.write_many(
                "UPDATE datapoints SET active = 1, holdout = ? WHERE study = ? AND id = ?",
                ((held_out(point), self.id, point.id) for point in dataset),
            )
        return sorted(dataset, key=lambda point: positions[point.id])

    def reference(self, datapoint: str) -> tuple[Any, bool, dict[str, Any]] | None:
        """The baseline's output as data, whether that is all of it, and the other facts that were stored with it."""
        sql = "SELECT expected, reference FROM datapoints WHERE study = ? AND id = ?"
        expected, stored = self.database.query(sql, (self.id, datapoint))[0]
        if not stored:
            return None
        with decoding(self.name):
            facts = json.loads(stored)
            return json.loads(expected), facts.pop("whole"), facts

    def set_reference(self, datapoint: str, data: Any, *, whole: bool, **facts: Any) -> None:
        self.database.query(
            "UPDATE datapoints SET expected = ?, reference = ? WHERE study = ? AND id = ?",
            (encode(data), encode({"whole": whole, **facts}), self.id, datapoint),
        )

    def judgments(self) -> list[Judgment]:
        """In the order in which they were made."""
        sql = f"SELECT {', '.join(Judgment._fields)} FROM judgments WHERE study = ? ORDER BY id"
        return list(map(Judgment._make, self.database.query(sql, (self.id,))))

    def add_judgment(self, judgment: Judgment) -> None:
        """Of two reviewers' judgments of one pair, the first stands."""
        self.database.query("INSERT OR IGNORE INTO judgments VALUES (NULL, ?, ?, ?, ?, ?, ?)", (self.id, *judgment))

    def remove_judgment(self, judgment: Judgment) -> None:
        sql = "DELETE FROM judgments WHERE study = ? AND datapoint = ? AND candidate = ? AND baseline = ?"
        self.database.query(sql, (self.id, *judgment[:3]))

    def add_trials(self, trials: Sequence[Trial]) -> None:
        if len(trials) == 1:
            self.database.query(_ADD_TRIAL, (self.id, *trial_to_row(trials[0])))
        elif trials:
            self.database.write_many(_ADD_TRIAL, [(self.id, *trial_to_row(trial)) for trial in trials])

    def add_late_roles(self, roles: Sequence[str]) -> None:
        """Record that the trials so far left these roles as written, and save the design that has them."""
        self.outcome.late_roles += roles
        with self.database.transaction():
            sql = "SELECT id, combo FROM trials WHERE study = ? AND name IS NULL"
            added = dict.fromkeys(roles, AS_WRITTEN.label)
            rows = [(encode(json.loads(combo) | added), id) for id, combo in self.database.query(sql, (self.id,))]
            self.database.write_many("UPDATE trials SET combo = ? WHERE id = ?", rows)
            self.save()

    def update_costs(self, trials: Sequence[Trial]) -> None:
        """Of trials that were added lately."""
        sql = (
            "UPDATE trials SET cost = :cost, saved = :saved, role_costs = :role_costs, calls = :calls WHERE id = ("
            "SELECT id FROM trials WHERE study = :study AND name IS :name AND combo = :combo "
            "AND datapoint = :datapoint AND repeat = :repeat ORDER BY id DESC LIMIT 1)"
        )
        names = ["study", *TRIAL_COLUMNS.split(", ")]
        if rows := [dict(zip(names, (self.id, *trial_to_row(trial)), strict=True)) for trial in trials]:
            self.database.write_many(sql, rows)

    @contextmanager
    def cache_as_of(self, when: float) -> Iterator[None]:
        """Inside, a key finds the answer that it had at that time, though it may have expired since."""
        self._as_of = when
        try:
            yield
        finally:
            self._as_of = None

    @functools.cached_property
    def _has_twins(self) -> bool:
        """Whether two models have one name and endpoint, but different keys."""
        models = self.design.models.values()
        keyed = {(model.get("name"), model.get("base_url"), model.get("api_key_env")) for model in models}
        return len({each[:2] for each in keyed}) < len(keyed)

    def find_call(self, key: bytes) -> CachedCall | None:
        times = (self.cached_since, math.inf)
        if self._as_of is not None:
            times = (-math.inf, self._as_of)
        elif key.endswith(volatile.KEY_ENDING):
            times = (max(self.cached_since, time.time() - volatile.SHARED_SECONDS), math.inf)
        # Version 1's entries serve unless only the key's variable tells two models apart.
        is_ambiguous = len(key) > _KEY_WITHOUT_VARIABLE and self._has_twins
        old_key = key if is_ambiguous else key[:_KEY_WITHOUT_VARIABLE] + ANY_KEY_VARIABLE
        return find_entry(self.database, (key, old_key), *times)

    def add_reservation(self, purpose: str, dollars: float) -> int:
        """Returns its row, for `add_bill`."""
        sql = "INSERT INTO calls (study, purpose, spent, created, unconfirmed) VALUES (?, ?, 0, ?, ?)"
        return self.database.insert(sql, (self.id, purpose, time.time(), dollars))

    def add_bill(self, bill: Bill, unconfirmed: float, row: int | None) -> None:
        """One statement replaces the reservation in `row`, so a crash leaves either it or the bill."""
        cached = entry_to_row(bill.key, bill.entry)
        if row is None:
            sql = "INSERT INTO calls VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, 0)"
            self.database.query(sql, (self.id, bill.purpose, bill.spent, time.time(), *cached))
        else:
            sql = "UPDATE calls SET spent = spent + ?, unconfirmed = ?, key = ?, facts = ?, payload = ? WHERE id = ?"
            self.database.query(sql, (bill.spent, unconfirmed, *cached, row))

    def unconfirmed(self) -> float:
        """What calls without their usage may have been billed beyond `spending`, those in flight included."""
        return float(self.database.query("SELECT total(unconfirmed) FROM calls WHERE study = ?", (self.id,))[0][0])

    def spending(self) -> dict[str, float]:
        return dict(
            self.database.query("SELECT purpose, total(spent) FROM calls WHERE study = ? GROUP BY 1", (self.id,))
        )


def find_entry(database: Database, keys: tuple[bytes, bytes], since: float, until: float) -> CachedCall | None:
    """The latest whole entry that was cached under either key between those times."""
    sql = "SELECT facts, payload FROM calls WHERE key IN (?, ?) AND created BETWEEN ? AND ? ORDER BY id DESC"
    for row in database.query(sql, (*keys, since, until)):
        if entry := entry_from_row(*row):
            return entry
    return None


def shuffled(dataset: Sequence[Datapoint], seed: int) -> list[Datapoint]:
    """A new study's order, which doesn't depend on the dataset's own."""
    points = sorted(dataset, key=lambda point: point.id)
    random.Random(seed).shuffle(points)
    return points


@contextmanager
def sole_use(database: Database, name: str) -> Iterator[None]:
    """Two searches may share a store but not a study, whose budget neither could then keep."""
    if database.folder is None:
        yield
        return
    path = database.folder / f"study-{hashlib.sha256(name.encode()).hexdigest()[:16]}.lock"
    lock = FileLock(path, timeout=0, mode=0o600, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(
            f"Study {name!r} is running elsewhere. Wait for it, or give this search another name."
        ) from None
    try:
        yield
    finally:
        lock.release()


def _document(value: Design | Findings) -> str:
    return encode(dataclasses.asdict(value))


class ToolResults:
    """A broker's log that keeps cache entries, and no account of money."""

    def __init__(self, database: Database, cache_days: float = math.inf) -> None:
        self._database, self.lock = database, database.lock
        self._cached_since = time.time() - cache_days * DAY

    def find_call(self, key: bytes) -> CachedCall | None:
        return find_entry(self._database, (key, key), self._cached_since, math.inf)

    def add_reservation(self, purpose: str, dollars: float) -> None:
        return None

    def add_bill(self, bill: Bill, unconfirmed: float, row: int | None) -> None:
        if bill.entry:
            sql = "INSERT INTO calls VALUES (NULL, ?, ?, 0, ?, ?, ?, ?, 0)"
            self._database.query(sql, (_NO_STUDY, bill.purpose, time.time(), *entry_to_row(bill.key, bill.entry)))
