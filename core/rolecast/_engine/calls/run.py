"""One run of an agent, as the call path sees it: a trial, a run in production, or a `with` block."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, Protocol

from rolecast._engine.calls.broker import Broker
from rolecast._engine.calls.cold_prefixes import ColdPrefixes
from rolecast._engine.calls.exchange import Answer, Request
from rolecast._engine.calls.latency import Timing
from rolecast._engine.calls.listener import Listener
from rolecast._engine.calls.pricing import PriceBook
from rolecast._engine.calls.prompt_text import SentPrompt
from rolecast._engine.calls.tool_log import TrialTools
from rolecast._engine.calls.unseen import UnseenCall
from rolecast._engine.domain.dialogue import Message, Prompt
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import Call, Verdict
from rolecast._engine.domain.role_patterns import Instructions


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
    """A run inside another is a copy of it with one more meter, so the outer run still sees and limits every call."""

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
