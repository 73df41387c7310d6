"""`Escalate`: cheap models draft each reply, and a strong one answers when there is doubt."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import difflib
import itertools
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, Sequence, ValuesView
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Protocol

from rolecast._engine.calls.choose import aperform, perform
from rolecast._engine.calls.exchange import Exchange
from rolecast._engine.calls.redaction import describe_error
from rolecast._engine.calls.roles import role
from rolecast._engine.calls.run import Meter, Timing
from rolecast._engine.calls.scope import POOL_JOB, Route, Scope, entered
from rolecast._engine.domain.models import AND, TO, Composite, Model, as_model
from rolecast._engine.domain.prompts import Message
from rolecast._engine.domain.records import Call, Escalation, Trial, Verdict
from rolecast._inputs.scoring import scorers
from rolecast._inputs.scoring.scorers import Builtin
from rolecast._serving import doubt
from rolecast._serving.doubt import Predictor, RunSoFar, Thresholds
from rolecast._serving.policy import VERIFIER_ROLE, Failover
from rolecast._util import calling
from rolecast._util.calling import Step, Steps
from rolecast._util.errors import (
    CallRefused,
    RolecastError,
    RolecastWarning,
    UsageError,
    check_number,
    check_parameters,
    did_you_mean,
    shown,
)
from rolecast._util.plain_data import as_list

_MOST_DRAFTS = 8
_NEAR_MISS = 0.8
_PATIENCE = 20  # Tool calls to wait for a name in `always` to be offered, before saying that it hasn't been.


class _Study(Protocol):
    @property
    def trials(self) -> Sequence[Trial]: ...


class Escalate(Composite):
    """A candidate whose `drafts` answer each call, unless there is doubt: then `to` does.

    It decides before the agent sees a reply, so no tool runs twice.

    Args:
        drafts: One to eight cheap models, which are asked at once. If they agree, the agent gets the first one's reply.
        to: The strong model. It gets the agent's own request, and doesn't see the drafts.
        always: Tools, or their names. When a draft calls one, `to` decides. Until each name has been offered to a
            model, `to` decides every tool call, so that a misspelt name lets nothing through.
        same: Says whether two replies that call no tool agree, by returning true or a score of 1: a function of their
            texts, or a built-in scorer's name.
        when: Sends a call straight to `to`, with no drafts. It is a function of the run so far, which has `steps`,
            `user_turns`, `tool_calls`, `tool_errors`, `repeats`, `cost` and `tools`; or thresholds on those numbers,
            such as `{"tool_errors": 1}`, of which one must be reached; or what `Escalate.learn` gives.
        label: Its name in results. By default it reads like `small + mini -> large`.
    """

    def __init__(
        self,
        drafts: object,
        *,
        to: object,
        always: str | Iterable[str] = (),
        same: str | Callable[[str, str], Any] | None = None,
        when: Mapping[str, float] | Callable[[RunSoFar], Any] | None = None,
        label: str | None = None,
    ) -> None:
        listed = drafts if isinstance(drafts, Iterator | ValuesView | KeysView) else as_list(drafts)
        self.drafts, self.to = tuple(map(as_model, listed)), as_model(to)
        if not 0 < len(self.drafts) <= _MOST_DRAFTS:
            raise UsageError(f"Escalate takes 1 to {_MOST_DRAFTS} drafts, not {len(self.drafts)}.")
        if any(isinstance(model, Composite) for model in (*self.drafts, self.to)):
            raise UsageError("Escalate's drafts and `to` are models, and can't be another Escalate.")
        names = list(always) if isinstance(always, Iterable) and not isinstance(always, str) else [always]
        self.always = tuple(sorted(set(map(_tool_name, names))))
        self._offered: set[str] = set()
        """The names in `always` that some call has offered, which shows that they are spelt right."""
        self._unmatched_calls = 0
        self.same, self.when = _comparison(same), _rule(when)
        if self.same and len(self.drafts) == 1:
            raise UsageError("same compares drafts, and there is only one. Add another draft, or leave same out.")
        if not isinstance(label, str | None):
            raise UsageError(f"Escalate's label must be text, not {shown(label)}.")
        super().__init__("escalate")
        self.name = self.id = self.label = label or self._own_label()

    @staticmethod
    def learn(
        result: _Study,
        role: str | None = None,
        *,
        models: str | Iterable[str] | None = None,
        success: float = 1.0,
        below: float | None = None,
    ) -> Predictor:
        """A rule for `when`, from a result's trials. It calls no model. Print it to see what it is worth.

        It needs scikit-learn, from the `router` extra.

        Args:
            result: A search's result, with trials of single models on at least 20 datapoints.
            role: The role to learn for. It may be left out if only one made calls.
            models: The labels of the models whose calls to learn from. By default, all.
            success: The least score that counts as a success.
            below: The rule fires where the chance of success is under this. By default, at about a fifth of steps.
        """
        from rolecast._serving.learning import learn

        if not hasattr(result, "trials"):
            raise UsageError(f"Escalate.learn takes a search's result, not {shown(result)}.")
        check_number("success", success)
        if below is not None and check_number("below", below, above=0) > 1:
            raise UsageError(f"below is a chance of success, so it must be at most 1, not {below!r}.")
        labels = None if models is None else [models] if isinstance(models, str) else list(models)
        return learn(result.trials, role, labels, success, below)

    def _steps(self, exchange: Exchange[Any], scope: Scope, role: str) -> Steps[Any]:
        return _EscalatedCall(self, exchange, scope, role).steps()

    @property
    def _code(self) -> list[object]:
        same = None if isinstance(self.same, Builtin) and not self.same.options else self.same
        return [each for each in (same, self.when) if each and not isinstance(each, Thresholds | Predictor)]

    def _options(self) -> dict[str, Any]:
        when: object = self.when and _name(self.when)
        if isinstance(self.when, Thresholds):
            when = self.when.least
        elif isinstance(self.when, Predictor):
            when = json.loads(json.dumps(dataclasses.asdict(self.when)))
        options = {"always": list(self.always), "same": self.same and _name(self.same), "when": when}
        return {name: value for name, value in options.items() if value}

    def _own_label(self) -> str:
        when = self.when and ("predicted" if isinstance(self.when, Predictor) else _name(self.when))
        options = {"always": " ".join(self.always), "same": self.same and _name(self.same), "when": when}
        given = "; ".join(f"{name} {value}" for name, value in options.items() if value)
        return AND.join(model.label for model in self.drafts) + TO + self.to.label + (f" ({given})" if given else "")

    def _identity(self) -> tuple[object, ...]:
        return (self.label, self.drafts, self.to, json.dumps(self._options()), *map(id, self._code))

    def __repr__(self) -> str:
        return f"Escalate({self.label!r})"


class _Draft(Meter):
    """It hears of its own attempts, which show what a response may not: that it was cut off, or that it broke."""

    def __init__(self, model: Model, exchange: Exchange[Any], recheck: float | None) -> None:
        self.model, self.exchange = model, exchange.for_draft()
        if recheck is not None and model._swaps:
            replicas = model._at_each_replica()
            self.route: Route = Failover(replicas, recheck, len(replicas))
        else:
            self.route = Route(model)
        self.response: Any = None
        self.reply = Message("assistant")
        self.raised = False
        self._last: Call | None = None
        self._as_sent: Callable[[], Message] | None = None
        """The reply as the provider sent it. A framework's client may not pass on why it ended."""

    def record(self, call: Call, timing: Timing | None) -> None:
        self._last = call

    def replied(self, reply: Callable[[], Message]) -> None:
        self._as_sent = reply

    def claim_call(self) -> bool:
        return not isinstance(self.route, Failover) or self.route.claim_call()

    @property
    def failure(self) -> str | None:
        if self._last and self._last.cut_off:
            return "cut off"
        if self.raised or (self._last and self._last.error):
            return "error"
        return "stopped" if self._as_sent and not doubt.ended_normally(self._as_sent()) else None


class _EscalatedCall:
    """One call under an `Escalate`. Each draft, and the strong model's call, takes the call path like any other."""

    def __init__(self, escalate: Escalate, exchange: Exchange[Any], scope: Scope, role: str) -> None:
        self._escalate, self._exchange, self._scope, self._role = escalate, exchange, scope, role
        self._step = next(scope.run.locals.setdefault(_EscalatedCall, itertools.count()))
        if (prompt := exchange.prompt()) is None:
            message = f"Role {role!r} can't use {escalate.label}, as its integration can't compare replies."
            scope.run.supervisor.judge(Verdict("fatal", "usage", message))
            raise UsageError(message)
        self._prompt = prompt
        escalate._offered.update(prompt.tools.keys() & escalate.always)
        recheck = None if scope.run.is_trial else escalate._recheck  # A trial waits an outage out.
        self._drafts = [_Draft(model, exchange, recheck) for model in escalate.drafts]

    def steps(self) -> Steps[Any]:
        if (reason := (yield from self._check(self._reason_to_skip_drafts))) is None:
            yield Step(self._write_drafts, lambda: asyncio.gather(*map(self._awrite, self._drafts)))
            reason = yield from self._check(self._doubt)
        if reason is None:
            # Integrations ask their exchange who answered, so it becomes the first draft's.
            vars(self._exchange).update(vars(self._drafts[0].exchange))
            return self._drafts[0].response
        with entered(self._scope._replace(escalation=Escalation(self._step, reason))):
            return (yield Step(lambda: perform(self._exchange), lambda: aperform(self._exchange)))

    def _check(self, check: Callable[[], str | None]) -> Steps[str | None]:
        """The user's own functions may block, as a judge does, so they are kept off the event loop."""
        return (yield Step(check, lambda: calling.acall(check))) if self._escalate._code else check()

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


def _tool_name(tool: object) -> str:
    name = tool if isinstance(tool, str) else getattr(tool, "name", None) or getattr(tool, "__name__", None)
    if not isinstance(name, str) or not name.strip():
        raise UsageError(f"always takes tools or their names, such as ['refund']; not {shown(tool)}.")
    if "," in name:
        raise UsageError(f"always takes a list with one name for each tool, not {shown(name)}.")
    return name.strip()


def _comparison(same: object) -> Callable[[str, str], Any] | None:
    if isinstance(same, str):
        names = [name for name in scorers.__all__ if name not in ("judge", "tool_calls")]
        if same not in names:
            raise UsageError(f"same names no scorer: {same!r}.{did_you_mean(same, names)} Scorers: {', '.join(names)}.")
        same = getattr(scorers, same)
    if same is not None and not callable(same):
        raise UsageError(f"same takes a function of two texts, or a scorer's name; not {shown(same)}.")
    check_parameters("same", same, "text", "other_text")
    return same


def _rule(when: object) -> Callable[[RunSoFar], Any] | None:
    if isinstance(when, Mapping):
        return Thresholds(when)
    if when is not None and not callable(when):
        raise UsageError(
            f"when takes a function of the run so far, or a table like {{'tool_errors': 1}}; not {shown(when)}."
        )
    check_parameters("when", when, "run")
    if isinstance(when, Predictor) and not when.useful:
        warnings.warn(repr(when), RolecastWarning, stacklevel=3)
    return when


def _name(function: object) -> str:
    if isinstance(function, Thresholds):
        return str(function)
    return getattr(function, "__name__", type(function).__name__).strip("<>")
