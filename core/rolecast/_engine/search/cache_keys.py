"""The cache keys of one trial's model calls. They are part of the store's format."""

from __future__ import annotations

import hashlib
import re
import threading
import time
import uuid
from collections import defaultdict

from rolecast._engine.calls import clock
from rolecast._engine.calls.exchange import Answer, Request
from rolecast._engine.calls.inside import current_role
from rolecast._engine.calls.prompt_text import TextPool, messages_of
from rolecast._engine.calls.routing import key_variable
from rolecast._engine.calls.run import Supervisor
from rolecast._engine.calls.scope import DEFAULT_ROLE
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import Call, ToolUse, Verdict
from rolecast._engine.search.executor import HARNESS, Job, Prompt, Workload

_OUT_OF_ANSWERS = Verdict("unavailable", "out of answers", "The run was only to see the agent's requests.")
_PROMPTS_WATCHED = 40
_TOOL_RESULT = re.compile(rb'"(?:tool_call_id|tool_result|function_call_output|functionResponse|toolResult)"')
"""How each wire format shows one, also of a command's tool or an unmarked function."""


class CacheKeys:
    """Gives each of a trial's requests its key. `calls` is the list in which the trial records its calls."""

    def __init__(self, workload: Workload, job: Job, trial: Supervisor, calls: list[Call]) -> None:
        self.prompts: list[Prompt] = []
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

    def _key(self, request: Request, model: Model | None, *, scoring: bool) -> tuple[bytes | None, Prompt | None]:
        """The request's key if calls are cached, and its record if it is watched."""
        workload, job = self._workload, self._job
        watched = job.watched and not self._trial.agent_done and len(self.prompts) < _PROMPTS_WATCHED
        if not (workload.cache or watched) or (written := request.fingerprint()) is None:
            self._so_far = None
            return None, None
        role = HARNESS if scoring else current_role() or DEFAULT_ROLE
        steady, readings = workload.volatile.leave_out(written), list[str]()
        if role not in workload.roles_that_echo:
            steady, readings = clock.without_readings(steady, self._started, self._is_data)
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
                key += clock.KEY_ENDING
                self._readings[key] = role, readings
            if watched and self._so_far is not None and not self._texts.is_full:
                caller = f"{role} {model and model.label} {request.model} ".encode()
                prompt = Prompt(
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

    def take_prompts(self) -> list[Prompt]:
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
