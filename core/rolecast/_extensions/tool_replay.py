"""Gives every trial the result of a tool's first run."""

from __future__ import annotations

import asyncio
import dataclasses
import datetime
import decimal
import enum
import functools
import hashlib
import inspect
import io
import json
import pathlib
import pickle
import sys
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Set
from concurrent.futures import Future
from dataclasses import dataclass, field
from types import FunctionType, MethodType
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from rolecast._engine.calls.broker import Busy, CachedCall, KeptResult, ResultAsk
from rolecast._engine.calls.redaction import redact
from rolecast._engine.calls.run import Meter, Timing, TrialTools, UnseenCall, replay_hold, true_latency
from rolecast._engine.calls.scope import POOL_JOB, Scope
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import Call, ToolUse, Usage
from rolecast._engine.domain.tools import Tool
from rolecast._util.calling import Sender, Steps, adrive, drive, result_of, send, sleep, this_thread, until_done
from rolecast._util.user_code import bound_values, code_in, digest_of_bound, is_users_code

Answers: TypeAlias = dict[tuple[bytes, int], tuple[object, float]]
"""By a request's digest and occurrence, its saved response and the seconds that it took."""

_VERSION = 1
_BY_TEXT = (datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID, pathlib.PurePath, bytes)

_PROTOCOL = 5
_SHORTEST_CALL_ID = 4  # A shorter one may be an ordinary value too.
_VALUE_TYPES = {
    "builtins": ("complex", "range", "slice"),
    "collections": ("Counter", "OrderedDict", "deque"),
    "datetime": ("date", "datetime", "time", "timedelta", "timezone"),
    "decimal": ("Decimal",),
    "fractions": ("Fraction",),
    "pathlib": ("PosixPath", "PurePosixPath", "PureWindowsPath", "WindowsPath"),
    "types": ("SimpleNamespace",),
    "uuid": ("UUID",),
}

T = TypeVar("T")
_FETCHES_REPLAYED = "calls a model. Only the HTTP requests that it makes before that were replayed"


@dataclass
class ToolExchange:
    """One call of a tool, for `run_tool` or `arun_tool`. A subclass says what its framework's results mean."""

    tool: Tool
    arguments: Mapping[str, Any]
    """What the model chose, as the tool's function gets it."""
    run: Callable[[], Any]
    """Runs the real tool. For `arun_tool` it returns an awaitable."""
    injected: Mapping[str, Any] = field(default_factory=dict)
    """The arguments that the framework supplies. A stand-in gets those that it names."""
    state: Mapping[str, Any] = field(default_factory=dict)
    """Those of them that the result may depend on, or that the tool may change: as data, or else as None."""
    call_id: str | None = None
    """A replayed result that held the first call's id gets this one."""
    owner: object = None
    """The object or server that serves the call, if the tool's function isn't bound to it."""

    def from_stand_in(self, value: Any) -> Any:
        """What a stand-in returned, in the form that the real tool returns."""
        return value

    def shown(self, result: Any) -> Any:
        """The part of a result that scorers get."""
        return result

    def error_in(self, result: Any) -> str | None:
        """For a failure that is returned rather than raised."""
        return str(result["error"]) if isinstance(result, dict) and result.get("error") else None

    def changes_state(self, result: Any) -> bool:
        """Whether the result is an instruction to the framework, rather than only text for the model."""
        return False

    def hands_off(self, result: Any) -> bool:
        """Whether the result moves the run elsewhere. It carries that trial's history, and is never replayed."""
        return False

    def pauses(self, error: BaseException) -> bool:
        """Whether the tool stopped to ask someone, and will be called again."""
        return False


class Fetch(Sender, Protocol):
    """A request that a tool makes, other than to a model."""

    def fingerprint(self) -> bytes: ...

    def save(self, response: Any) -> object:
        """The response as plain data, or None for one that mustn't be replayed."""

    def load(self, saved: Any) -> Any: ...


class Fetches:
    """Those of one tool call. The first trial to make the call gathers the answers, and the others are given them."""

    def __init__(self, answers: Answers, clock: Callable[[], float], took: Callable[[float, float], None]) -> None:
        """`took` hears when a replayed request began, and how long it took at first."""
        self.answers = answers
        self._clock, self._took = clock, took
        self._lock = threading.Lock()
        self._occurrences: Counter[bytes] = Counter()

    def perform(self, fetch: Fetch) -> Any:
        return drive(self._steps(fetch))

    async def aperform(self, fetch: Fetch) -> Any:
        return await adrive(self._steps(fetch))

    def _steps(self, fetch: Fetch) -> Steps[Any]:
        digest, started = hashlib.sha256(fetch.fingerprint()).digest(), self._clock()
        with self._lock:
            self._occurrences[digest] += 1
            key = digest, self._occurrences[digest]
        if key in self.answers:
            saved, seconds = self.answers[key]
            yield sleep(replay_hold(seconds))
            self._took(started, seconds)
            return fetch.load(saved)
        response = yield send(fetch)
        if (saved := fetch.save(response)) is not None:
            self.answers[key] = saved, self._clock() - started
        return response


@dataclass(slots=True)
class Entry:
    tool: Tool
    digest: str | None
    """Of its name and arguments, and what tells it from its namesakes. None if they can't be written down."""
    delegates: bool = False
    """It ran an agent or steered the framework. Its own arguments are then free text, which no two combos share."""


class History:
    """The calls of one trial, in the order in which they began."""

    def __init__(self) -> None:
        self._writes: list[Entry] = []
        self._first: dict[str | None, int] = {}
        """For each call, how many writes had begun when it was first made."""
        self._namesakes: dict[str, dict[tuple[int, ...], object]] = {}
        """The tools that look alike, by the ids of their objects, which are held so that no id is used again."""

    def entry_for(self, exchange: ToolExchange, role: str | None) -> Entry:
        """Tools of one name, from one factory or two servers, differ in what they are bound to.

        That can't all be read, so they also differ by role, and then by the order in which the trial first calls them.
        """
        tool = exchange.tool
        bound = bound_values(each for each in (tool.function, exchange.owner) if each is not None)
        own = [each for each in bound if type(each) is FunctionType and is_users_code(each)]
        values = [each for each in bound if type(each) not in (FunctionType, MethodType, functools.partial)]
        marks: list[object] = [role, *map(digest_of_bound, own + values)] if values or own[1:] else []
        # A trial may build its tool again for each step, with new functions and texts but the same objects.
        objects = [each for each in values if not issubclass(type(each), (str, int, float))]
        objects += [each.__globals__ for each in own]
        namesakes = self._namesakes.setdefault(repr([tool.name, tool.description, _code(tool), marks]), {})
        namesakes.setdefault(ids := tuple(map(id, objects)), objects)
        if place := list(namesakes).index(ids):
            marks.append(place)
        return Entry(tool, _digest([tool.name, dict(exchange.arguments), *marks]))

    def key(self, entry: Entry, exchange: ToolExchange, datapoint: str, *, named: bool) -> bytes | None:
        """Where the result of a call that is about to begin is kept.

        A tool that the user `named` for replay is taken not to write to itself. But once a call is repeated, whatever
        may have written since its first time counts, itself included.
        """
        since = self._first.get(entry.digest, len(self._writes))
        writes = [
            write.digest
            for at, write in enumerate(self._writes)
            if at >= since or not (write.delegates or (named and write.tool.name == entry.tool.name))
        ]
        state = _digest(exchange.state)
        if entry.digest is None or state is None or None in writes:
            return None
        facts = ["tool", _VERSION, datapoint, entry.digest, entry.tool.description, _code(entry.tool), state, writes]
        return hashlib.sha256(json.dumps(facts).encode()).digest()

    def add(self, entry: Entry) -> None:
        self._first.setdefault(entry.digest, len(self._writes))
        if not entry.tool.only_reads:
            self._writes.append(entry)


def _digest(value: object) -> str | None:
    try:
        return hashlib.sha256(json.dumps(value, sort_keys=True, default=_data).encode()).hexdigest()
    except (TypeError, ValueError, RecursionError):
        return None


def _data(value: Any) -> object:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, _BY_TEXT):
        return str(value)
    if isinstance(value, Set):
        return sorted(value)
    if hasattr(type(value), "model_fields"):
        return dict(value)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(type(value).__name__)


def _code(tool: Tool) -> list[object]:
    """The function's own body."""
    function: Any = tool.function
    function = inspect.unwrap(getattr(function, "__func__", function))
    if not isinstance(function, FunctionType):
        return []
    return [
        [code.co_code.hex(), code.co_names, [each for each in code.co_consts if isinstance(each, (str, int, float))]]
        for code in code_in(function.__code__)
    ]


class Packed(NamedTuple):
    payload: bytes
    memory_only: str | None
    """Why it may not be stored, as the end of a sentence."""


def pack(value: object, call_id: str | None) -> Packed:
    """Raises whatever pickling does, for a value such as a connection or a generator."""
    file = io.BytesIO()
    packer = _Packer(file, call_id)
    packer.dump(value)
    payload = file.getvalue()
    if packer.holds_key:
        return Packed(payload, "holds what looks like a key")
    try:
        unpack(payload, call_id, trusted=False)
    except pickle.UnpicklingError as error:
        return Packed(payload, str(error))
    return Packed(payload, None)


def unpack(payload: bytes, call_id: str | None, *, trusted: bool) -> Any:
    """`trusted` is for bytes that this search made, and has kept in memory since."""
    return _Unpacker(io.BytesIO(payload), call_id, trusted).load()


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, call_id: str | None) -> None:
        super().__init__(file, _PROTOCOL)
        self.holds_key = False
        self._call_id = call_id if call_id and len(call_id) >= _SHORTEST_CALL_ID else None

    def persistent_id(self, value: object) -> str | None:
        if type(value).__name__ in ("SecretStr", "SecretBytes"):
            self.holds_key = True
        elif isinstance(value, str):
            self.holds_key = self.holds_key or redact(value) != value
            return "call id" if value == self._call_id else None
        return None


class _Unpacker(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, call_id: str | None, trusted: bool) -> None:
        super().__init__(file)
        self._call_id, self._trusted = call_id, trusted

    def persistent_load(self, name: object) -> str | None:
        return self._call_id

    def find_class(self, module: str, name: str) -> Any:
        if self._trusted or name in _VALUE_TYPES.get(module, ()):
            return super().find_class(module, name)
        found = super().find_class(module, name) if module in sys.modules else None
        if isinstance(found, type) and _is_record(found):
            return found
        raise pickle.UnpicklingError(f"holds a {name.rpartition('.')[2]}, which isn't plain data")


def _is_record(kind: type) -> bool:
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    is_model = hasattr(kind, "model_fields")
    return is_named_tuple or is_model or issubclass(kind, enum.Enum) or dataclasses.is_dataclass(kind)


class RunningTool(Meter):
    """Hears what happens inside one tool call, which a replay has to put back."""

    def __init__(self, name: str, entry: Entry | None, *, replayed: bool) -> None:
        self.name, self.entry, self.replayed = name, entry, replayed
        self.calls: list[Call] = []
        self.timings: list[Timing] = []
        self.uses: list[ToolUse] = []
        self.fetches: Fetches | None = None
        self.called_a_model = self.delegates = False
        self.on_model_call: Callable[[], object] = lambda: None

    def record(self, call: Call, timing: Timing | None) -> None:
        if call.kind == "chat":
            self._calls_a_model()
        self.calls.append(call)
        self.timings += [timing] if timing else []

    def unseen(self, call: UnseenCall) -> None:
        if call.chat:
            self._calls_a_model()

    def asked_for(self, role: str, model: Model | None) -> None:
        self._calls_a_model()

    def delegate(self) -> None:
        self.delegates = True
        if self.entry:
            self.entry.delegates = True

    def _calls_a_model(self) -> None:
        if not self.called_a_model:
            self.called_a_model = True
            self.delegate()
            self.on_model_call()


def ran_live(name: str, because: str = "") -> str:
    """The note on a tool that wasn't replayed. With no reason, it is how every such note begins."""
    return f"Tool {name!r} ran live, as {because}"


class Replay:
    """Of one call. It either finds a result, or runs the tool while other trials wait for it."""

    def __init__(
        self, exchange: ToolExchange, scope: Scope, tools: TrialTools, running: RunningTool, key: bytes, role: str
    ) -> None:
        assert scope.run.broker is not None
        self.latency: float | None = None
        """The first run's, if a result was found."""
        self._exchange, self._scope, self._tools, self._running, self._role = exchange, scope, tools, running, role
        self._broker, self._supervisor, self._key = scope.run.broker, scope.run.supervisor, key
        self._named = exchange.tool.name in tools.modes.named
        self._started = self._supervisor.clock()

    def steps(self, send: Callable[[], Steps[Any]], *, blocking: bool) -> Steps[Any]:
        ask = ResultAsk(self._scope.run.id, self._key, this_thread(), blocking, self._tools.cache)
        self._tools.claimed = True
        answer = yield from self._claim(ask)
        if isinstance(answer, KeptResult):
            try:
                unpacked = unpack(answer.entry.payload, self._exchange.call_id, trusted=answer.trusted)
            except Exception as error:  # Its class has been renamed, or isn't imported yet.
                self._ran_live(f"has a stored result that can't be read ({error})")
            else:
                if not isinstance(unpacked, dict):
                    yield sleep(replay_hold(answer.entry.latency))
                    return self._put_back(answer.entry.latency, *unpacked)
                self._ran_live(_FETCHES_REPLAYED)
                self._running.fetches = Fetches(unpacked, self._supervisor.clock, self._took)
        self._took(self._started, 0.0)  # In production nothing would have been waited for.
        return (yield from self._run_first(ask, send) if answer is True else send())

    def _claim(self, ask: ResultAsk) -> Steps[KeptResult | bool]:
        while True:
            self._supervisor.check_open()
            answer = self._broker.claim_result(ask)
            if isinstance(answer, Future):
                answer = yield from self._result_of(answer)
            if not isinstance(answer, Busy):
                return answer
            yield from self._result_of(self._broker.released(answer.key))

    def _result_of(self, future: Future[T]) -> Steps[T]:
        while not future.done():
            yield until_done(future)
            self._supervisor.check_open()
        return future.result()

    def _run_first(self, ask: ResultAsk, send: Callable[[], Steps[Any]]) -> Steps[Any]:
        exchange, running, started = self._exchange, self._running, self._supervisor.clock()
        fetches = running.fetches = Fetches({}, self._supervisor.clock, self._took)
        running.on_model_call = lambda: self._keep_fetches(ask, dict(fetches.answers))
        try:
            result = yield from send()
        except BaseException as error:
            self._broker.keep_result(ask, False if exchange.pauses(error) and not running.called_a_model else None)
            raise
        if running.called_a_model:
            return result
        outcome: KeptResult | bool | None = None
        try:
            outcome = self._outcome(result, true_latency(started, self._supervisor.clock(), running.timings))
        finally:
            stored = self._broker.keep_result(ask, outcome, self._supervisor.purpose)
        if stored:
            yield result_of(stored)
        return result

    def _keep_fetches(self, ask: ResultAsk, answers: Answers) -> None:
        """The tool calls a model, so every trial must run it: a replay would hand one candidate's answer to another."""
        self._running.fetches = None
        if answers and self._named:
            self._ran_live(_FETCHES_REPLAYED)
            self._broker.keep_result(ask, self._packed(answers, 0.0), self._supervisor.purpose)
            return
        if answers:
            self._ran_live("calls a model. To replay the HTTP requests that it makes before that, name it in tools")
        elif self._named:
            self._ran_live("calls a model. The tools that it calls are replayed if tools names them")
        self._broker.keep_result(ask, False)

    def _outcome(self, result: Any, latency: float) -> KeptResult | bool | None:
        """What to keep: None to let the next caller try, and False if every caller has to run it."""
        exchange, running = self._exchange, self._running
        if exchange.error_in(result) is not None:
            return None
        if exchange.hands_off(result) or (exchange.changes_state(result) and not self._named):
            return False
        if any(use.source in ("stand-in", "skip") for use in running.uses):  # Which may differ in the next search.
            return False
        calls = [
            (None if call.role == self._role else call.role, call.model, tuple(call.usage), call.cost, call.kind)
            for call in running.calls
            if call.error is None
        ]
        uses = [(u.name, u.arguments, u.result, u.error, u.latency, u.parent, u.effect) for u in running.uses]
        return self._packed((result, calls, uses), latency)

    def _packed(self, kept: object, latency: float) -> KeptResult | bool:
        exchange = self._exchange
        try:
            payload, memory_only = pack(kept, exchange.call_id)
        except Exception as error:
            self._ran_live(f"returns what can't be copied ({error})")
            return False
        if memory_only and self._tools.cache:
            self._supervisor.note(
                f"A result of tool {exchange.tool.name!r} {memory_only}. It was replayed within this search but not "
                "stored, so the next search will run it again."
            )
        entry = CachedCall(payload, exchange.tool.name, Usage(), None, latency, False)
        return KeptResult(entry, trusted=memory_only is not None or not self._tools.cache)

    def _put_back(self, latency: float, result: Any, calls: list[Any], uses: list[Any]) -> Any:
        self.latency = latency
        self._took(self._started, latency)
        for role, model, usage, cost, kind in calls:
            call = Call(role or self._role, model, Usage(*usage), cost, 0.0, 0.0, cached=True, kind=kind)
            self._scope.run.record(dataclasses.replace(call, scoring=self._scope.scoring), None)
        self._running.uses += [
            ToolUse(name, arguments, value, error, self._role, "replay", seconds, parent, effect)
            for name, arguments, value, error, seconds, parent, effect in uses
        ]
        return result

    def _took(self, started: float, seconds: float) -> None:
        task = asyncio.current_task() if asyncio._get_running_loop() else None
        caller = (threading.get_ident(), id(task), POOL_JOB.get())
        timing = Timing(started, self._supervisor.clock(), seconds, caller)
        for outer in self._scope.run.meters:
            if isinstance(outer, RunningTool):
                outer.timings.append(timing)
        if not self._scope.scoring:
            self._tools.timings.append(timing)

    def _ran_live(self, because: str) -> None:
        self._supervisor.note(ran_live(self._exchange.tool.name, f"it {because}."))
