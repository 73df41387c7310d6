"""One call under an `Escalate`. Each draft, and the strong model's call, takes the call path like any other."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import difflib
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any

from rolecast._engine.calls.drivers import aperform, perform
from rolecast._engine.calls.exchange import Exchange
from rolecast._engine.calls.latency import Timing
from rolecast._engine.calls.redaction import describe_error
from rolecast._engine.calls.roles import role
from rolecast._engine.calls.run import Meter
from rolecast._engine.calls.scope import POOL_JOB, Route, Scope, entered
from rolecast._engine.domain.dialogue import Message
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import Call, Escalation, Verdict
from rolecast._serving.cascade.cascade import VERIFIER_ROLE
from rolecast._serving.escalation import doubt
from rolecast._serving.escalation.rules import RunSoFar
from rolecast._serving.failover import DraftRoute, draft_route
from rolecast._util import calling
from rolecast._util.errors import CallRefused, RolecastError, RolecastWarning, UsageError

if TYPE_CHECKING:
    from rolecast._serving.escalation.escalate import Escalate

_NEAR_MISS = 0.8
_PATIENCE = 20  # Tool calls to wait for a name in `always` to be offered, before saying that it hasn't been.


class _Draft(Meter):
    """It hears of its own attempts, which show what a response may not: that it was cut off, or that it broke."""

    def __init__(self, model: Model, exchange: Exchange[Any], recheck: float | None) -> None:
        self.model, self.exchange = model, exchange.for_draft()
        self.route = draft_route(model, recheck) if recheck is not None and model._swaps else Route(model)
        self.response: Any = None
        self.reply = Message("assistant")
        self.raised = False
        self._last: Call | None = None

    def record(self, call: Call, timing: Timing | None) -> None:
        self._last = call

    def claim_call(self) -> bool:
        return not isinstance(self.route, DraftRoute) or self.route.claim_call()

    @property
    def failure(self) -> str | None:
        if self._last and self._last.cut_off:
            return "cut off"
        return "error" if self.raised or (self._last and self._last.error) else None


class Decision:
    def __init__(self, escalate: Escalate, exchange: Exchange[Any], scope: Scope, role: str) -> None:
        self._escalate, self._exchange, self._scope, self._role = escalate, exchange, scope, role
        self._step = next(scope.run.locals.setdefault(Decision, itertools.count()))
        if (prompt := exchange.prompt()) is None:
            message = f"Role {role!r} can't use {escalate.label}, as its integration can't compare replies."
            scope.run.supervisor.judge(Verdict("fatal", "usage", message))
            raise UsageError(message)
        self._prompt = prompt
        escalate._offered.update(prompt.tools.keys() & escalate.always)
        recheck = None if scope.run.is_trial else escalate._recheck  # A trial waits an outage out.
        self._drafts = [_Draft(model, exchange, recheck) for model in escalate.drafts]

    def make(self) -> Any:
        if (reason := self._reason_to_skip_drafts()) is None:
            self._write_drafts()
            reason = self._doubt()
        if reason is None:
            return self._accepted()
        with self._escalating(reason):
            return perform(self._exchange)

    async def amake(self) -> Any:
        if (reason := await self._off_the_loop(self._reason_to_skip_drafts)) is None:
            await asyncio.gather(*map(self._awrite, self._drafts))
            reason = await self._off_the_loop(self._doubt)
        if reason is None:
            return self._accepted()
        with self._escalating(reason):
            return await aperform(self._exchange)

    async def _off_the_loop(self, check: Callable[[], str | None]) -> str | None:
        """The user's own functions may block, as a judge does."""
        reason: str | None = await calling.acall(check) if self._escalate._code else check()
        return reason

    def _write_drafts(self) -> None:
        # A thread can't wait for a turn that a call on this blocked event loop holds.
        in_turn = len(self._drafts) == 1 or (self._scope.run.broker and asyncio._get_running_loop())
        if in_turn:
            for draft in self._drafts:
                contextvars.copy_context().run(self._write, draft)
            return
        with ThreadPoolExecutor(len(self._drafts), thread_name_prefix="rolecast-draft") as pool:
            jobs = [pool.submit(contextvars.copy_context().run, self._write, draft) for draft in self._drafts]
        for job in jobs:
            job.result()

    def _write(self, draft: _Draft) -> None:
        with self._drafting(draft):
            draft.response, draft.reply = draft.exchange.read(perform(draft.exchange))

    async def _awrite(self, draft: _Draft) -> None:
        with self._drafting(draft):
            draft.response, draft.reply = await draft.exchange.aread(await aperform(draft.exchange))

    @contextmanager
    def _drafting(self, draft: _Draft) -> Iterator[None]:
        scope = self._scope
        run = dataclasses.replace(scope.run, meters=(*scope.run.meters, draft))
        routes = {**scope.routes, self._role: draft.route}
        part = Escalation(self._step, draft=self._drafts.index(draft))
        if len(self._drafts) > 1:
            POOL_JOB.set(object())  # A caller of its own, so that latency counts the drafts as made at once.
        try:
            with entered(scope._replace(run=run, routes=routes, escalation=part)):
                yield
        except Exception as error:  # Where the run is over, the strong model's call is refused in its turn.
            draft.raised = True
            if isinstance(error, RolecastError) and not isinstance(error, CallRefused) and not run.is_trial:
                self._warn(f"Its draft {draft.model.label} can't take the role's calls. {error}")

    def _escalating(self, reason: str) -> AbstractContextManager[None]:
        return entered(self._scope._replace(escalation=Escalation(self._step, reason)))

    def _accepted(self) -> Any:
        """The first draft's reply. Integrations ask their exchange who answered, so it becomes the draft's."""
        vars(self._exchange).update(vars(self._drafts[0].exchange))
        return self._drafts[0].response

    def _reason_to_skip_drafts(self) -> str | None:
        if self._prompt.acts_remotely:
            return "provider's tools"
        if self._rule_fires():
            return "when"
        return None if all(draft.claim_call() for draft in self._drafts) else "draft down"

    def _rule_fires(self) -> bool:
        if (when := self._escalate.when) is None:
            return False
        calls = self._scope.run.calls_so_far()
        earlier = [call for call in calls or () if call.role == self._role]
        return bool(self._ask("when", when, RunSoFar.of(doubt.progress(self._prompt, earlier), calls), on_error=1))

    def _doubt(self) -> str | None:
        flaws = (draft.failure or doubt.flaw(self._prompt, draft.reply) for draft in self._drafts)
        if flaw := next(filter(None, flaws), None):
            return flaw
        replies = [draft.reply for draft in self._drafts]
        if risk := self._risk({call.name for reply in replies for call in reply.tool_calls}):
            return risk
        return None if self._agree(replies) else "disagreement"

    def _agree(self, replies: Sequence[Message]) -> bool:
        first, *others = replies
        if (same := self._escalate.same) is None or any(reply.tool_calls for reply in replies):
            return len({doubt.action(self._prompt, reply) for reply in replies}) == 1
        return all(self._ask("same", same, first.text, other.text, on_error=0) >= 1 for other in others)

    def _risk(self, called: set[str]) -> str | None:
        """Why the strong model must decide on a call of these tools.

        A name in `always` that isn't offered may be right for another call. Or it may be misspelt, or lack the prefix
        that a framework gave it, and then any tool could be the one that it means.
        """
        escalate, offered = self._escalate, self._prompt.tools
        others = sorted(offered.keys() - escalate.always)
        reason = None
        for name in escalate.always:
            if name in offered:
                continue
            prefixed = [other for other in others if other.lower().endswith(name.lower())]
            near = prefixed or difflib.get_close_matches(name, others, cutoff=_NEAR_MISS)
            if name in escalate._offered:  # It is right, and another role may still have the tool under a longer name.
                suspects = called.intersection(prefixed)
            else:
                suspects = called
                escalate._unmatched_calls += bool(called)
                if near or escalate._unmatched_calls >= _PATIENCE:
                    hint = f" Did you mean {near[0]!r}?" if near else ""
                    self._warn(
                        f"It has {name!r} in always, and no such tool has been offered, so {escalate.to.label} "
                        f"decides every tool call.{hint}"
                    )
            if suspects:
                reason = "unmatched always"
        return "always" if called.intersection(escalate.always) else reason

    def _ask(self, option: str, function: Callable[..., Any], *arguments: object, on_error: float) -> float:
        """One that raises stops a search. In production, the strong model answers."""
        try:
            with entered(self._scope._replace(swapping=False)), role(VERIFIER_ROLE):  # It may call a model of its own.
                return float(calling.wait_for(function(*arguments)) or 0)
        except CallRefused:
            raise
        except Exception as error:
            problem = f"Its {option}= failed: {describe_error(error)}"
            if self._scope.run.is_trial:
                self._scope.run.supervisor.judge(Verdict("fatal", "usage", self._about(problem)))
            else:
                self._warn(problem)
            return on_error

    def _warn(self, problem: str) -> None:
        if self._scope.run.is_trial:
            self._scope.run.supervisor.note(self._about(problem))
        else:
            warnings.warn(self._about(problem), RolecastWarning, stacklevel=1)

    def _about(self, problem: str) -> str:
        return f"Role {self._role!r} uses {self._escalate.label}. {problem}"
