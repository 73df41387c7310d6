"""A trial, as the call path sees it: its cache keys, records, limits and verdict."""

from __future__ import annotations

import asyncio
import hashlib
import json
import math
import os
import re
import threading
import time
import uuid
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

from rolecast._engine.calls import volatile
from rolecast._engine.calls.broker import Broker
from rolecast._engine.calls.exchange import Answer, Request
from rolecast._engine.calls.inside import current_role
from rolecast._engine.calls.pricing import key_variable
from rolecast._engine.calls.prompt_text import SentPrompt, TextPool, messages_of
from rolecast._engine.calls.redaction import as_stored, without_keys
from rolecast._engine.calls.run import Meter, OpenAttempt, Run, Supervisor, Timing, TrialTools, UnseenCall, uncharged
from rolecast._engine.calls.scope import DEFAULT_ROLE, POOL_JOB
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.prompts import Message, Prompt
from rolecast._engine.domain.records import Call, Excerpt, ToolUse, Trial, Verdict
from rolecast._engine.search.executor import HARNESS, Job, KeyedPrompt, Report, Workload, with_endpoints
from rolecast._util.errors import CallRefused, UsageError
from rolecast._util.plain_data import as_data, from_json
from rolecast._util.text import shorten

if TYPE_CHECKING:
    from rolecast._engine.domain.examples import Example

_OUT_OF_ANSWERS = Verdict("unavailable", "out of answers", "The run was only to see the agent's requests.")
_PROMPTS_WATCHED = 40
_TOOL_RESULT = re.compile(rb'"(?:tool_call_id|tool_result|function_call_output|functionResponse|toolResult)"')
"""How each wire format shows one, also of a command's tool or an unmarked function."""

LONGEST_TEXT = 1000
CHARS_PER_TRIAL = 16_000
_SHORTEST_TEXT = 20
_MOST_TOOL_CALLS = 8
_HELD = 20_000
"""Of a prompt, until its trial ends. This cut lies far from the part that is kept, so it can't split a key there."""

_PATIENCE = 20  # Refusals before a loop that swallows them is broken out of.
_PAUSE = 0.05


class CacheKeys:
    """Gives each of a trial's requests its key. `calls` is the list in which the trial records its calls."""

    def __init__(self, workload: Workload, job: Job, trial: Supervisor, calls: list[Call]) -> None:
        self.prompts: list[KeyedPrompt] = []
        """The first requests of a job that is watched."""
        self._workload, self._job, self._trial, self._calls = workload, job, trial, calls
        self._texts = TextPool()
        self._started = time.time()
        self._lock = threading.RLock()
        self._occurrences: defaultdict[bytes, int] = defaultdict(int)
        self._so_far: bytes | None = b""
        """Stands for the keys until now. None after a call with no key, whose answer is this trial's alone."""
        self._readings: dict[bytes, tuple[str, list[str]]] = {}
        """By key, the role and the readings of the clock that were left out."""
        self._results: dict[int, str] = {}
        self._has_unseen_tools = False

    def of(self, request: Request, model: Model | None, *, scoring: bool) -> bytes | None:
        key, prompt = self._key(request, model, scoring=scoring)
        if self._job.answers is None:
            return key
        # A sample is run again for free, so the run ends at the first request that has no stored answer.
        with self._lock:
            key = self._job.answers(prompt) if prompt else None
        if key is None:
            self._trial.judge(_OUT_OF_ANSWERS)
        return key

    def _key(self, request: Request, model: Model | None, *, scoring: bool) -> tuple[bytes | None, KeyedPrompt | None]:
        """The request's key if calls are cached, and its record if it is watched."""
        workload, job = self._workload, self._job
        watched = job.watched and not self._trial.agent_done and len(self.prompts) < _PROMPTS_WATCHED
        if not (workload.cache or watched) or (written := request.fingerprint()) is None:
            self._so_far = None
            return None, None
        role = HARNESS if scoring else current_role() or DEFAULT_ROLE
        steady, readings = workload.volatile.leave_out(written), list[str]()
        if role not in workload.roles_that_echo:
            steady, readings = volatile.without_readings(steady, self._started, self._is_data)
        facts = steady
        if steady != written:  # A pattern for dates may match part of a model's name too.
            facts += f" {request.model} {request.endpoint}".encode()
        if request.digested:
            facts = hashlib.sha256(facts).digest()
        if model is not None and model.label in workload.twins:
            facts += workload.twins[model.label].encode()
        side = job.purpose if job.purpose in ("reference", "selector") else "scorer" if scoring else "agent"
        place = f"{side} {job.datapoint.id} {job.repeat} ".encode()
        key, prompt = hashlib.sha256(place + facts).digest(), None
        with self._lock:
            self._occurrences[key] += 1
            key += self._occurrences[key].to_bytes(4) + (key_variable(model).encode() if model else b"")
            if readings:
                key += volatile.KEY_ENDING
                self._readings[key] = role, readings
            if watched and self._so_far is not None and not self._texts.is_full:
                caller = f"{role} {model and model.label} {request.model} ".encode()
                prompt = KeyedPrompt(
                    role=role,
                    place=place + role.encode(),
                    cause=hashlib.sha256(place + caller + self._so_far).digest(),
                    request_blocks=self._texts.keep(steady),
                    written_blocks=self._texts.keep(written),
                    model=request.model,
                    setup_blocks=self._texts.keep(_setup_of(request).encode()),
                    key=key if workload.cache else None,
                    results=self._results_so_far(written),
                    calls_before=len(self._calls),
                )
                self.prompts.append(prompt)
                self._so_far = hashlib.sha256(self._so_far + key).digest()
        return (key if workload.cache else None), prompt

    def take_prompts(self) -> list[KeyedPrompt]:
        prompts, self.prompts, self._texts = self.prompts, [], TextPool()
        return prompts

    def may_cache(self, key: bytes, answer: Answer) -> bool:
        """An answer that repeats the time that its key left out would be wrong for any other trial."""
        if key not in self._readings:
            return True
        role, readings = self._readings[key]
        said = repr(answer.reply() if answer.reply else answer.payload and answer.payload())
        if any(reading in said for reading in readings):
            # For the whole role, as sharing only the answers that omit the time would favour those.
            self._workload.roles_that_echo.add(role)
        return role not in self._workload.roles_that_echo

    def _is_data(self, text: str) -> bool:
        """Whether it comes from what every trial on the datapoint gets: the input, or a replayed tool's result."""
        modes = self._workload.tools
        replayed = (use for use in self._tool_uses() if modes.named.get(use.name, modes.others) == "replay")
        return text in repr(self._job.datapoint.input) or any(text in repr(use.result) for use in replayed)

    def _tool_uses(self) -> tuple[ToolUse, ...]:
        return self._trial.tools.uses if self._trial.tools else ()

    def _results_so_far(self, request: bytes) -> tuple[str, ...]:
        """What we don't know of is written as a random text, so that it never passes for the same as before."""
        uses = self._tool_uses()
        self._has_unseen_tools = self._has_unseen_tools or (not uses and _TOOL_RESULT.search(request) is not None)
        if self._has_unseen_tools and not uses:
            return (uuid.uuid4().hex,)
        # A tool that is still running has an error too.
        return tuple(uuid.uuid4().hex if use.error else self._digest(at, use) for at, use in enumerate(uses))

    def _digest(self, at: int, use: ToolUse) -> str:
        if at not in self._results:
            self._results[at] = hashlib.sha256(ascii(use.result).encode()).hexdigest()
        return self._results[at]


def _setup_of(request: Request) -> str:
    """A request's tools and system prompt."""
    said = (message for message in messages_of(request) if isinstance(message, dict))
    return repr([request.tools, [message for message in said if message.get("role") in ("system", "developer")]])


class _Heard(NamedTuple):
    call: Call
    asked: str
    reply: str
    requests: list[tuple[str, Any]]
    tool_slots: int


class Excerpts:
    """Holds a trial's texts until it ends. The more there are by then, the shorter each is cut."""

    def __init__(self, tool_slots: Sequence[ToolUse | None]) -> None:
        self._heard: list[_Heard] = []
        self._tool_slots = tool_slots

    def on_call(self, call: Call, messages: Sequence[Message], reply: Message) -> None:
        asked = shorten(_last_asked(messages), _HELD)
        self._heard.append(_Heard(call, asked, reply.text, _requests(reply), len(self._tool_slots)))

    def stored(self, calls: Sequence[Call]) -> tuple[Excerpt, ...]:
        places = {id(call): place for place, call in enumerate(calls)} if self._heard else {}
        if not (heard := [each for each in list(self._heard) if id(each.call) in places]):
            return ()
        # Keys go before the cut, which could leave half of one that nothing recognises.
        whole = without_keys([[each.asked, each.reply, each.requests] for each in heard])
        texts = sum(bool(asked) + bool(reply) + len(made[:_MOST_TOOL_CALLS]) for asked, reply, made in whole)
        room = min(max(CHARS_PER_TRIAL // max(texts, 1), _SHORTEST_TEXT), LONGEST_TEXT)
        tools_before = [0, *accumulate(use is not None for use in self._tool_slots)]
        excerpts = []
        for each, (asked, reply, made) in zip(heard, whole, strict=True):
            requests = [(name, _as_text(arguments)) for name, arguments in made]
            excerpt = Excerpt(
                places[id(each.call)],
                shorten(asked, room),
                shorten(reply, room),
                tuple((shorten(name, LONGEST_TEXT), shorten(text, room)) for name, text in requests[:_MOST_TOOL_CALLS]),
                _digest([" ".join(reply.split()), *sorted(map(" ".join, requests))]),
                int(tools_before[each.tool_slots]),
            )
            excerpts.append(excerpt)
        return tuple(excerpts)


def _digest(texts: list[str]) -> str:
    return hashlib.blake2b("\0".join(texts).encode(errors="replace"), digest_size=8).hexdigest()


def _last_asked(messages: Sequence[Message]) -> str:
    """What follows the model's last turn. Where nothing does, the last message, which may be the system's."""
    latest: list[str] = []
    for message in reversed(messages):
        if message.role == "assistant":
            break
        if message.role != "system":
            latest.append(message.text)
    return "\n\n".join(reversed(latest)) if latest or not messages else messages[-1].text


def _requests(reply: Message) -> list[tuple[str, Any]]:
    """Arguments as data where they parse, so that their layout doesn't count."""
    return [(str(call.name), as_data(from_json(call.arguments))) for call in reply.tool_calls]


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, sort_keys=True, ensure_ascii=False)


class TrialOver(BaseException):
    """Ends the thread of an agent that catches every `Exception` and keeps calling."""


class TrialSupervisor(Supervisor, Meter):
    """Records one trial's calls, holds it to its limits, and keeps its verdict.

    Once the trial has ended, nothing that it holds refers back to it. A cycle for each trial would set off the garbage
    collector, which stops every thread.
    """

    is_trial = True

    def __init__(self, workload: Workload, job: Job, broker: Broker, stop: Callable[[], None]) -> None:
        self.open_attempts: set[OpenAttempt] = set()
        self.purpose, self.pool, self.source = job.purpose, job.pool, job.source
        self._examples: dict[tuple[str, str], Example | None] = {}
        self.calls: list[Call] = []
        self.sent: list[SentPrompt] = []
        self.timings: list[Timing] = []
        cache_tools = workload.cache or workload.cache_tools
        self.tools: TrialTools = TrialTools(workload.tools, job.datapoint.id, self.timings, cache=cache_tools)
        self.excerpts = Excerpts(self.tools.slots)
        self.keys = CacheKeys(workload, job, weakref.proxy(self), self.calls)
        self.unmarked = [] if job.surveyed else None
        self.own_endpoints: dict[str, str] = {}
        self.notes: set[str] = set()
        self.verdict: Verdict | None = None
        self.asked: dict[str, Model | None] = {}
        self.orphans: list[asyncio.Task[Any]] = []
        self.ended = False
        self._workload, self._job, self._broker, self._stop = workload, job, broker, stop
        self._id = str(job.number)
        self._unseen: list[UnseenCall] = []
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._begun = self._refused = self._waiters = 0
        self._cost = self._waited = self._waiting_since = 0.0
        self._held_up = self._clock = 0.0

    def new_run(self) -> Run:
        workload, job = self._workload, self._job
        combo = job.name or ", ".join(f"{role}={label}" for role, label in job.labels.items())
        attributes = {"rolecast.study": workload.study, "rolecast.combo": combo, "rolecast.datapoint": job.datapoint.id}
        return Run(
            self._id,
            workload.prices,
            workload.listener,
            attributes,
            (self,),
            self._broker,
            workload.needs_prices,
            self,
            self.open_attempts,
        )

    def end(self) -> None:
        self.ended, self._stop = True, lambda: None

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
                    self.excerpts.on_call(call, asked.messages, said)
                if self.purpose == "examples" and reply and not call.cut_off:
                    self._keep_example(call.role, asked, said)
        except Exception:  # A message that can't be read mustn't cost the agent its answer.
            return call
        return call

    def _keep_example(self, role: str, prompt: Prompt, reply: Message) -> None:
        """Each call of a loop of tools retells the earlier ones, and takes their place."""
        from rolecast._engine.domain.examples import example_of, split

        example = example_of(role, self.source or "", prompt, reply)
        self._examples[role, split(prompt.messages).question] = as_stored(example)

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
        self.sent.append(prompt)

    def unseen(self, call: UnseenCall) -> None:
        self._unseen.append(call)
        if call.unswapped and call.role not in self.asked:
            self.judge(Verdict("fatal", "usage", call.describe()))

    def account_for_unseen(self) -> None:
        """When the agent or the scorer has ended, and so has had its chance to `charge` for them."""
        unseen, self._unseen = self._unseen, []
        for call in uncharged(unseen, self.calls):
            dollars_decide = self._broker.capped if call.scoring else self._workload.needs_prices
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
        """Hands over the prompts, as a cancelled timer or a traceback may keep the run alive for long."""
        report = Report(
            trial,
            self.verdict,
            self.notes,
            asked_roles=tuple(self.asked),
            prompts=self.keys.take_prompts(),
            own_endpoints=self.own_endpoints,
            unmarked=self.unmarked or (),
            sent=self.sent,
            examples=list(filter(None, self._examples.values())),
        )
        self.sent = []
        return report

    def got_anothers_refusal(self, error: BaseException | None) -> bool:
        return getattr(error, "_trial", self._id) != self._id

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
        vars(refusal)["_trial"] = self._id
        raise refusal
