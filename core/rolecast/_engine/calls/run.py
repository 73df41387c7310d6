"""One run of an agent, as the call path sees it: a trial, or a run in production."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from rolecast._engine.calls.broker import Broker
from rolecast._engine.calls.exchange import Answer, Request
from rolecast._engine.calls.pricing import PriceBook
from rolecast._engine.calls.prompt_text import ColdPrefixes, SentPrompt
from rolecast._engine.calls.redaction import as_stored
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.prompts import DEFAULT_ROLE, Instructions, Message, Prompt
from rolecast._engine.domain.records import Call, ToolUse, Trial, Usage, Verdict
from rolecast._engine.domain.tools import ToolModes

if TYPE_CHECKING:
    from rolecast._engine.domain.examples import Pool

_SHORTEST_HOLD = 0.03
_LOOK_BACK = 256  # Calls to consider as the one waited for. It keeps a trial of many calls linear.

CallEnded: TypeAlias = Callable[[Call, Request, Answer | None, float, str | None], None]
"""Hears of each attempt, with the seconds that the agent waited and the kind of any error."""

_LONGEST_STORED_RESULT = 2000


class Timing(NamedTuple):
    """When a call began and ended on its run's clock."""

    start: float
    end: float
    duration: float
    """What the provider took, on the attempt that counted or when the answer was cached."""
    caller: Hashable
    """The thread or task that made the call."""


def replay_hold(duration: float) -> float:
    """How long a cache hit keeps its caller waiting.

    Instant hits would make parallel calls look consecutive. A short hold that grows with the real duration lets
    them overlap, and end in their true order.
    """
    return min(duration, _SHORTEST_HOLD + duration / 100)


def true_latency(start: float, end: float, timings: Iterable[Timing]) -> float:
    """Replays the calls at their true durations, each following the slowest of those that it waited for."""
    replayed: list[tuple[Timing, float]] = []

    def clock(moment: float, caller: Hashable) -> float:
        before = [(call, ended) for call, ended in replayed[-_LOOK_BACK:] if call.end <= moment]
        own = next((call for call, _ in reversed(before) if call.caller == caller), None)
        if own is not None:
            # What ran beside this caller's last call is another branch, not something that it waited for.
            before = [pair for pair in before if pair[0] is own or pair[0].start >= own.end]
        if not before:
            return moment - start
        return max(ended for _, ended in before) + moment - max(call.end for call, _ in before)

    for call in sorted(timings, key=lambda timing: timing.start):
        replayed.append((call, clock(call.start, call.caller) + call.duration))
    return clock(end, caller=object())


class UnseenCall(NamedTuple):
    role: str
    model: str
    way: str
    """How it was made, such as "through urllib"."""
    chat: bool
    scoring: bool
    unswapped: bool
    """Its role was to use another model."""

    def as_call(self) -> Call:
        kind = "chat" if self.chat else "embedding"
        return Call(self.role, self.model, Usage(), None, 0.0, 0.0, kind=kind, scoring=self.scoring)  # type: ignore[arg-type]

    def describe(self) -> str:
        caller = "The scorer or harness" if self.scoring else f"Role {self.role!r}"
        if not self.chat:
            return (
                f"{caller} calls {self.model} {self.way}, where rolecast can't count the cost. Report it with "
                "rolecast.charge(dollars), even if that is 0, or search with no cap by budget=math.inf (--budget inf)."
            )
        by_hand = "report its cost with rolecast.charge(dollars)"
        if not self.scoring:
            by_hand = f"take the model from rolecast.model_for({self.role!r}) and {by_hand}"
        return (
            f"{caller} calls {self.model} {self.way}, where rolecast can neither swap the model nor count the cost. "
            "Make the call in the agent's own process, with the OpenAI, Anthropic or Google SDK, boto3's converse or "
            f"a framework that rolecast has an adapter for; or {by_hand}."
        )


def uncharged(unseen: Iterable[UnseenCall], calls: Iterable[Call]) -> list[UnseenCall]:
    """Those whose cost the agent didn't report itself, in their role or outside any."""
    charged = {(call.role, call.scoring) for call in calls if call.kind == "charge"}
    return [call for call in unseen if charged.isdisjoint({(call.role, call.scoring), (DEFAULT_ROLE, call.scoring)})]


class Activity(Protocol):
    """A trial, or a stay in a role, that a listener follows."""

    @property
    def trace_id(self) -> str | None: ...

    def attach(self) -> None:
        """The code that runs in this context now belongs to it."""

    def detach(self) -> None: ...

    def end(self, error: BaseException | None = None) -> None: ...

    def end_trial(self, trial: Trial | None, verdict: Verdict | None = None) -> None:
        """`trial` is None for one that was cut off, or that stopped the search."""


class Listener:
    """It travels to other processes with a `Workload`. A method returns None to hear no more of that event."""

    def searching(self, study: str) -> AbstractContextManager[Any]:
        """A block around the search. What it yields can be pickled, and comes back to `trial_began`."""
        return nullcontext()

    def trial_began(self, attributes: Mapping[str, Any], search: Any) -> Activity | None:
        return None

    def role_entered(self, attributes: Mapping[str, Any], role: str) -> Activity | None:
        return None

    def call_began(self, attributes: Mapping[str, Any], *, in_trial: bool) -> CallEnded | None:
        return None


class TrialTools:
    """The tools' modes in one trial, and the calls that it has made of them."""

    def __init__(self, modes: ToolModes, datapoint: str, timings: list[Timing], *, cache: bool) -> None:
        self.modes, self.datapoint, self.cache = modes, datapoint, cache
        self.timings = timings
        self.lock = threading.Lock()
        self.pid = os.getpid()
        self.claimed = False
        """It has asked the broker for a result, and may hold a claim when it ends."""
        self.slots: list[ToolUse | None] = []
        """One for each call, in the order in which they began. None for a call that paused."""

    @property
    def uses(self) -> tuple[ToolUse, ...]:
        return tuple(filter(None, self.slots))

    def stored(self) -> tuple[ToolUse, ...]:
        return tuple(
            dataclasses.replace(use, arguments=as_stored(use.arguments), result=_brief(as_stored(use.result)))
            for use in self.uses
        )


def _brief(data: Any) -> Any:
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return data if len(text) <= _LONGEST_STORED_RESULT else text[: _LONGEST_STORED_RESULT - 1] + "…"


class OpenAttempt(Protocol):
    """A request that has been sent, and isn't settled."""

    so_far: Callable[[], Answer] | None
    """Set once its answer is streaming."""

    @property
    def awaits_answer(self) -> bool: ...

    def write_off(self, why: str) -> None: ...

    def report_if_unread(self, seconds: float) -> None: ...


class Meter:
    """Counts a run's calls, and may limit them."""

    def begin_call(self, *, scoring: bool) -> None:
        """Raises `CallRefused` if the run may make no further call."""

    def record(self, call: Call, timing: Timing | None) -> None:
        """Hear of a call that ended. `timing` is None for one that says nothing of the agent's speed."""

    def replied(self, reply: Callable[[], Message]) -> None:
        """Hear of a whole reply. Reading it takes time."""

    def unseen(self, call: UnseenCall) -> None:
        """Hear of a model call that doesn't take the call path."""

    def asked_for(self, role: str, model: Model | None) -> None:
        """Hear that the agent called `model_for`."""

    def budget_left(self) -> float | None:
        return None

    def calls_so_far(self) -> Sequence[Call] | None:
        """None if it keeps no records."""
        return None


class Supervisor:
    """What only a trial does. As it stands this is production's: no cache, no verdicts and no retries of our own."""

    is_trial = False
    purpose = "search"
    threads: Executor | None = None
    """What stands in for the event loop's default executor."""
    agent_done = False
    tools: TrialTools | None = None
    unmarked: list[tuple[Instructions, Call]] | None = None
    """If it is a list, the calls that no mark or pattern names are added to it."""
    pool: Pool | None = None
    """The study's examples."""
    source: str | None = None
    """Examples from this source are the run's own, and so aren't shown to it."""

    @property
    def rank(self) -> tuple[int, int]:
        return (0, 0)

    def clock(self) -> float:
        """The run's own time, in seconds."""
        return time.monotonic()

    def check_open(self) -> None:
        """Raises `CallRefused` if a call that had begun may no longer be sent."""

    def cache_key(self, request: Request, model: Model | None, *, scoring: bool) -> bytes | None:
        return None

    def may_cache(self, key: bytes, answer: Answer) -> bool:
        return True

    def read_call(self, call: Call, prompt: Callable[[], Prompt | None], reply: Callable[[], Message] | None) -> Call:
        """Hear the text of one of the agent's calls, with no `reply` if it failed. Returns the call to record."""
        return call

    def prompted(self, prompt: SentPrompt) -> None:
        """Hear what an answered call of a trial's agent sent."""

    def judge(self, verdict: Verdict) -> None:
        """Hear a verdict, which holds whatever the agent does with the exception."""

    def note(self, sentence: str) -> None:
        """Hear something that the user should know."""

    def waiting(self, change: int) -> None:
        """Hear that a call began (1) or stopped (-1) waiting on us rather than on its provider."""

    def wasted(self, seconds: float) -> None:
        """Hear of time that went on an answer which our own output limit cut."""

    def timed(self, timing: Timing) -> None:
        """Hear how long a stretch of the run would have taken in production."""

    def role_that_asked_for(self, model_name: str) -> str | None:
        return None

    def adopt(self, task: asyncio.Task[Any]) -> None:
        """Take a call whose caller was cancelled, and which goes on so that its bill is known."""


@dataclass(slots=True, weakref_slot=True, eq=False)
class Run:
    """A run inside another is a copy of it with more meters, so the outer run still sees and limits every call."""

    id: str
    prices: PriceBook
    listener: Listener
    attributes: Mapping[str, Any]
    """What the listener is told of the run."""
    meters: tuple[Meter, ...]
    """The run's own, then those of the runs around it."""
    broker: Broker | None = None
    needs_prices: bool = False
    supervisor: Supervisor = field(default_factory=Supervisor)
    open_attempts: set[OpenAttempt] = field(default_factory=set)
    waiting_roles: list[str] = field(default_factory=list)
    """Those whose calls wait for the same call of another trial."""
    busy_threads: set[threading.Thread] = field(default_factory=set)
    """Threads that are running a job of this run."""
    locals: dict[Hashable, Any] = field(default_factory=dict)
    """What integrations keep for the length of a trial."""
    cold_prefixes: ColdPrefixes | None = None

    @property
    def is_trial(self) -> bool:
        return self.supervisor.is_trial

    def calls_so_far(self) -> list[Call] | None:
        """The agent's own. None in a `with` block, which is no run of its own."""
        calls = next((calls for meter in self.meters if (calls := meter.calls_so_far()) is not None), None)
        return None if calls is None else [call for call in list(calls) if not call.scoring]

    def record(self, call: Call, timing: Timing | None) -> None:
        for meter in self.meters:
            meter.record(call, timing)

    def unseen(self, call: UnseenCall) -> None:
        for meter in self.meters:
            meter.unseen(call)
