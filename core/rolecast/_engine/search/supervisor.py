"""A trial, as the call path sees it: its records, limits and verdict."""

from __future__ import annotations

import asyncio
import math
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from rolecast._engine.calls.broker import Broker
from rolecast._engine.calls.exchange import Answer, Request
from rolecast._engine.calls.latency import Timing
from rolecast._engine.calls.naming import callers_in
from rolecast._engine.calls.prompt_text import LONG_PREFIX, Blocks, SentPrompt, TextPool
from rolecast._engine.calls.run import Meter, Run, Supervisor
from rolecast._engine.calls.scope import POOL_JOB
from rolecast._engine.calls.tool_log import TrialTools
from rolecast._engine.calls.unseen import UnseenCall, uncharged
from rolecast._engine.domain.dialogue import Message, Prompt
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import Call, Trial, Verdict
from rolecast._engine.search.cache_keys import CacheKeys
from rolecast._engine.search.excerpts import Excerpts
from rolecast._engine.search.executor import Job, Report, Workload, with_endpoints
from rolecast._util.errors import CallRefused, UsageError

_PATIENCE = 20  # Refusals before a loop that swallows them is broken out of.
_PAUSE = 0.05


class TrialOver(BaseException):
    """Ends the thread of an agent that catches every `Exception` and keeps calling."""


class TrialSupervisor(Supervisor, Meter):
    """Records one trial's calls, holds it to its limits, and keeps its verdict."""

    is_trial = True

    def __init__(self, workload: Workload, job: Job, broker: Broker, stop: Callable[[], None]) -> None:
        combo = job.name or ", ".join(f"{role}={label}" for role, label in job.labels.items())
        attributes = {"rolecast.study": workload.study, "rolecast.combo": combo, "rolecast.datapoint": job.datapoint.id}
        self.run = Run(
            str(job.number),
            workload.prices,
            workload.listener,
            attributes,
            (self,),
            broker,
            workload.needs_prices,
            self,
        )
        self.purpose = job.purpose
        self.calls: list[Call] = []
        self.sent: list[tuple[SentPrompt, Blocks]] = []
        self.timings: list[Timing] = []
        cache_tools = workload.cache or workload.cache_tools
        self.tools: TrialTools = TrialTools(workload.tools, job.datapoint.id, self.timings, cache=cache_tools)
        self.excerpts = Excerpts(self.tools.slots)
        self.keys = CacheKeys(workload, job, self, self.calls)
        self.unmarked = [] if job.surveyed else None
        self.own_endpoints: dict[str, str] = {}
        self.notes: set[str] = set()
        self.verdict: Verdict | None = None
        self.asked: dict[str, Model | None] = {}
        self.orphans: list[asyncio.Task[Any]] = []
        self.ended = False
        self._workload, self._job, self._stop = workload, job, stop
        self._texts = TextPool()
        self._unseen: list[UnseenCall] = []
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._begun = self._refused = self._waiters = 0
        self._cost = self._waited = self._waiting_since = 0.0
        self._held_up = self._clock = 0.0

    @property
    def rank(self) -> tuple[int, int]:
        return (0 if self.calls else 1, self._job.number)

    @property
    def doomed(self) -> bool:
        """Whether running on would be a waste. After a rejection the agent goes on, as it would in production."""
        return self.verdict is not None and self.verdict.cause != "rejected"

    def clock(self) -> float:
        with self._lock:
            now = time.monotonic() - self._held_up
            # It always moves on, so that calls keep their order.
            self._clock = now if now > self._clock else math.nextafter(self._clock, math.inf)
            return self._clock

    def held_up(self, seconds: float) -> None:
        """Hear that the trial was ready to run while other work had the event loop."""
        self._held_up += seconds

    def waited(self) -> float:
        return self._waited + (self.clock() - self._waiting_since if self._waiters else 0.0)

    def budget_left(self) -> float | None:
        dollars = self._workload.limits.dollars
        return None if dollars is None else max(dollars - self._cost, 0.0)

    def begin_call(self, *, scoring: bool) -> None:
        if os.getpid() != self._pid:  # A fork has copies of the budget and the store, which it must not use.
            raise UsageError(
                "A process that the agent forked made a model call, which rolecast can't count. "
                "Make the call from a thread, or run the agent as a command."
            )
        if not scoring:
            limits = self._workload.limits
            with self._lock:
                self._begun += 1
                begun = self._begun
            if self.agent_done:
                self._refuse("The trial that made this call has ended.")
            if limits.calls is not None and begun > limits.calls:
                self.judge(Verdict("failed", "call limit", f"The trial passed its limit of {limits.calls} calls."))
            elif limits.dollars is not None and self._cost >= limits.dollars:
                self._over_dollars()
        self.check_open()

    def check_open(self) -> None:
        if self.verdict is not None and self.doomed:
            self._refuse(self.verdict.message)
        if self.ended:
            self._refuse("The trial that made this call has ended.")

    def cache_key(self, request: Request, model: Model | None, *, scoring: bool) -> bytes | None:
        if model is None and not scoring and self.own_endpoints.get(request.model) != request.endpoint:
            self.own_endpoints = with_endpoints(self.own_endpoints, {request.model: request.endpoint})
        return self.keys.of(request, model, scoring=scoring)

    def may_cache(self, key: bytes, answer: Answer) -> bool:
        return self.keys.may_cache(key, answer)

    def calls_so_far(self) -> list[Call]:
        return self.calls

    def read_call(self, call: Call, prompt: Callable[[], Prompt | None], reply: Callable[[], Message] | None) -> Call:
        try:
            if asked := prompt():
                said = reply() if reply else Message("assistant")
                if (read := self._workload.call_reader) and reply and not call.escalation:
                    earlier = [each for each in self.calls if each.role == call.role and not each.scoring]
                    # Nobody else has seen this record yet, so it needn't be copied.
                    object.__setattr__(call, "reading", read(asked, said, earlier))
                if self._workload.excerpts:
                    self.excerpts.hear(call, asked.messages, said)
        except Exception:  # A message that can't be read mustn't cost the agent its answer.
            return call
        return call

    def record(self, call: Call, timing: Timing | None) -> None:
        with self._lock:
            self.calls.append(call)
            if not call.scoring:
                self._cost += call.cost or 0.0
                if timing is not None:
                    self.timings.append(timing)
        if call.cost is None:
            self.note(f"No price is known for {call.model}, so its costs are unknown and not in what was spent.")
        if call.estimated:
            self.note(f"Some calls to {call.model} ended without their usage, so their cost is an estimate.")
        if (dollars := self._workload.limits.dollars) is not None and self._cost > dollars * (1 + 1e-9):
            self._over_dollars()

    def prompted(self, prompt: SentPrompt) -> None:
        if len(prompt.text) <= LONG_PREFIX:
            self.sent.append((prompt, ()))
        else:
            blocks = self._texts.keep(prompt.text, whole=not self._texts.is_full)
            self.sent.append((prompt._replace(text=b""), blocks))

    def unseen(self, call: UnseenCall) -> None:
        self._unseen.append(call)
        if call.unswapped and call.role not in self.asked:
            self.judge(Verdict("fatal", "usage", call.describe()))

    def account_for_unseen(self) -> None:
        """When the agent or the scorer has ended, and so has had its chance to `charge` for them."""
        unseen, self._unseen = self._unseen, []
        for call in uncharged(unseen, self.calls):
            dollars_decide = self.run.broker and self.run.broker.capped if call.scoring else self.run.needs_prices
            # An agent that failed midway may not have got as far as its charge.
            if dollars_decide and (self.verdict is None or call.role not in self.asked):
                self.judge(Verdict("fatal", "usage", call.describe()))
            self.calls.append(call.as_call())
            self.note(call.describe())

    def judge(self, verdict: Verdict) -> None:
        with self._lock:
            if self.ended or (self.verdict is not None and self.verdict.kind == "fatal"):
                return
            if not self.doomed or verdict.kind == "fatal":
                self.verdict = verdict
        if self.doomed:
            self._stop()

    def note(self, sentence: str) -> None:
        self.notes.add(sentence)

    def waiting(self, change: int) -> None:
        with self._lock:
            self._waited, self._waiting_since = self.waited(), self.clock()
            self._waiters += change

    def wasted(self, seconds: float) -> None:
        with self._lock:
            self._waited += seconds

    def timed(self, timing: Timing) -> None:
        self.timings.append(timing)

    def asked_for(self, role: str, model: Model | None) -> None:
        self.asked[role] = model

    def role_that_asked_for(self, model_name: str) -> str | None:
        """An unmarked call belongs to the role whose model the agent looked up: the first that hasn't called yet."""
        asked = list(self.asked.items())
        swapped = [role for role, model in asked if model and model_name in (model.id, model.name)]
        roles = swapped + [role for role, model in asked if model is None]
        called = {call.role for call in self.calls if not call.scoring} if roles else set()
        return next((role for role in roles if role not in called), (swapped or roles)[-1] if roles else None)

    def adopt(self, task: asyncio.Task[Any]) -> None:
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        self.orphans.append(task)

    def report(self, trial: Trial | None) -> Report:
        """Hands over the prompts. It is in a cycle with its run, and would hold them until the next full collection."""
        report = Report(
            trial,
            self.verdict,
            self.notes,
            asked_roles=tuple(self.asked),
            prompts=self.keys.take_prompts(),
            own_endpoints=self.own_endpoints,
            unmarked=self.unmarked or (),
            sent=self.sent,
            callers=list(callers_in(self.run)),
        )
        self.sent, self._texts = [], TextPool()
        return report

    def got_anothers_refusal(self, error: BaseException | None) -> bool:
        return getattr(error, "_trial", self.run.id) != self.run.id

    def _over_dollars(self) -> None:
        message = f"The trial passed its limit of ${self._workload.limits.dollars:g}."
        self.judge(Verdict("failed", "dollar limit", message))

    def _refuse(self, reason: str) -> None:
        self._refused += 1
        if self._refused > _PATIENCE and not asyncio._get_running_loop():
            if POOL_JOB.get() is None:
                raise TrialOver(reason)
            time.sleep(_PAUSE)  # A thread of the agent's own may be serving other trials too, and must live.
        refusal = CallRefused(reason)
        vars(refusal)["_trial"] = self.run.id
        raise refusal
