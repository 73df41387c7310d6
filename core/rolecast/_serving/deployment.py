"""The deployment that `rolecast.use` returns."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import logging
import os
import threading
import time
import uuid
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, Self

from rolecast import _tracing
from rolecast._engine.calls.broker import RecentAnswers
from rolecast._engine.calls.hooks import catch_up, install_hooks
from rolecast._engine.calls.local_broker import LocalBroker
from rolecast._engine.calls.pay import unknown_price
from rolecast._engine.calls.pricing import PriceBook, load_list_prices
from rolecast._engine.calls.prompt_text import ColdPrefixes
from rolecast._engine.calls.run import Meter, Run
from rolecast._engine.calls.scope import Scope, close_block, open_block, own_scope, process_scopes, running
from rolecast._engine.domain.integration import Agent
from rolecast._engine.search.executor import adapt
from rolecast._serving.cascade import Cascade, CascadePolicy
from rolecast._serving.combo_file import ComboEntry, ComboFile
from rolecast._serving.policy import Options, Pick, Policy, ServedCombo
from rolecast._serving.runs import MeasuredAgent, RoleWatch, RunMeter, RunResult, nested
from rolecast._util import calling
from rolecast._util.errors import RolecastWarning, UsageError, check_number

Key = str | int | uuid.UUID | None

_AGENTS_KEPT = 16
_NEEDS_A_RUN = (
    "This deployment has no one fixed combo: it must see each run, or run the agent itself. "
    "Call deployment.run(agent, input) or arun. A rollout or a router also takes `with deployment.start(input):`."
)

_SPANS = _tracing.Spans()
_COLD_PREFIXES = ColdPrefixes(patience=5.0)  # For the whole process, as a server may call `use` for each request.
_log = logging.getLogger("rolecast")
_switching = threading.RLock()

_AS_WRITTEN = ServedCombo({}, Options())


class Listener(Protocol):
    """Hears of each run in production, and never makes it wait. What it raises is only logged."""

    refuses_blocks: str | None
    """Why it is useless with `with deployment:` or `install()`, if it is."""

    def began(
        self, run: RunResult, picked: Pick, input: Any, tag: str | None
    ) -> Callable[[BaseException | None], None]:
        """Called before the agent can change its input. What it returns is called at the end, with any error."""


def policy_for(entry: ComboEntry, options: Options) -> Policy:
    """Raises `UsageError` for a missing key, model object or cascade."""
    if entry.cascade is None:
        return ServedCombo(entry.roles, options)
    cascade = options.models.get(entry.cascade)
    if not isinstance(cascade, Cascade):
        raise UsageError(
            f"{entry.cascade!r} is a cascade, of which only the name was kept. "
            f"Pass it again: rolecast.use(..., models={{{entry.cascade!r}: the_cascade}})."
        )
    return CascadePolicy(cascade, options)


class Revision:
    """One reading of a deployment's source. A run or a block keeps the one that it began with."""

    def __init__(self, policy: Policy, listeners: Sequence[Listener], file: ComboFile, options: Options) -> None:
        self.policy, self.listeners, self.measured = policy, listeners, file.measured
        self._cold_prefixes = _COLD_PREFIXES if options.share_prefixes else None
        self.attributes = {} if file.study.get("name") is None else {"rolecast.study": str(file.study["name"])}
        self._models = policy.models + policy.judges
        for model in policy.judges:
            model.endpoint()  # Raises for a missing key.
        self.prices = PriceBook(options.prices, self._models)
        if not all(model.price for model in self._models):
            load_list_prices()  # Now, rather than during the first request.
        self.watch = RoleWatch(policy.roles, expected=options.patterns.by_role)
        install_hooks()
        self._priced = False
        self._agents: dict[int, tuple[Any, Agent | None]] = {}
        """Each target that has been reviewed, and how it runs without options."""

    def new_run(self, id: str, attributes: Mapping[str, str], *meters: Meter, broker: LocalBroker | None = None) -> Run:
        run = Run(id, self.prices, _SPANS, {**self.attributes, **attributes}, (*meters, self.watch), broker)
        run.needs_prices, run.cold_prefixes = broker is not None, self._cold_prefixes
        return run

    @property
    def fixed(self) -> ServedCombo:
        """The combo for a block, which has no input to choose by."""
        if not isinstance(self.policy, ServedCombo):
            raise UsageError(_NEEDS_A_RUN)
        return self.policy

    @functools.cached_property
    def block_scope(self) -> Scope:
        for listener in self.listeners:
            if listener.refuses_blocks:
                raise UsageError(listener.refuses_blocks)
        return self.fixed.scope(self.new_run("use", {"rolecast.combo": self.fixed.name}), None, sticky=False)

    def process_scope(self) -> Scope:
        scope = self.block_scope
        if not (self.measured and scope.routes):
            return scope
        return scope._replace(measured=MeasuredAgent(self.measured, scope, self.watch))

    def check_prices(self) -> None:
        if not self._priced:
            for model in self._models:
                # A bare name or an object is priced by the endpoint that it turns out to call.
                if (model.provider or model.base_url) and self.prices.for_model(model) is None:
                    raise unknown_price(model.name, candidate=True)
            self._priced = True

    def repeat(self, earlier: Revision) -> None:
        """Raise now what the budgets and agents that `earlier` has seen would make every later run raise."""
        if earlier._priced:
            self.check_prices()
        for target, _ in list(earlier._agents.values()):
            self.runnable(target, {})

    def runnable(self, target: Any, options: Mapping[str, Any]) -> Agent:
        """A role that it lacks is a warning, not a reason to stop serving."""
        known, plain = self._agents.get(id(target), (None, None))
        if plain and not options:
            return plain
        agent = adapt(None, target, options)
        if known is None:
            if agent.run is not target:
                self._review(agent)
            if len(self._agents) >= _AGENTS_KEPT:
                self._agents.clear()
        self._agents[id(target)] = (target, plain if options else agent)  # The target keeps its id taken.
        return agent

    def _review(self, agent: Agent) -> None:
        for model in self.policy.models:
            agent.check_model(model)
        for role in self.policy.roles:
            try:
                agent.check_roles([role])
            except UsageError as error:
                self.watch.silent.discard(role)
                warnings.warn(f"The combo names a role that the agent lacks. {error}", RolecastWarning, stacklevel=4)
        self.watch.expected.update(self.policy.roles)


_installed: dict[Deployment, Scope] = {}
"""It keeps them alive, so that they go on reloading."""
if hasattr(os, "register_at_fork"):  # A worker must not be forked in the middle of a reload.
    os.register_at_fork(
        before=_switching.acquire, after_in_parent=_switching.release, after_in_child=_switching.release
    )


class Deployment:
    """A combo in production, as `use` returns it.

    As a `with` block it applies to the block, and to the tasks and threads that the block starts. Any number of them
    may enter at once, and of nested blocks the innermost applies alone. Or `install` it, or `run` an agent under it.
    """

    def __init__(self, revision: Revision, read_again: Callable[[], Revision] | None = None) -> None:
        self._revision, self._read_again = revision, read_again
        self._watches = weakref.WeakSet([revision.watch])
        self._serves_blocks = self._serves_start = False
        self._refusal: str | None = None
        _tracing.start_export(production=True)
        self._answers = RecentAnswers()

    @property
    def combo(self) -> dict[str, str]:
        """Role to label. Empty for a cascade, and for a router the combo that it falls back on."""
        return dict(self._revision.policy.default.labels)

    def __enter__(self) -> Self:
        revision, before = self._revision, own_scope()
        served = revision.fixed
        if before is None or _is_block(before):
            scope = revision.block_scope
        elif isinstance(before.run.meters[0], RunMeter) and before.run.meters[1] in self._watches:
            scope = before  # One of our own runs, which keeps its combo.
        else:
            scope = served.scope(before.run, before, sticky=True)
        catch_up()
        self._serves_blocks = True
        open_block(scope, self)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if close_block(self) and kind is None:
            self._revision.watch.review()

    def install(self) -> Self:
        """Apply the combo to the whole process, except inside a block, a run or a search's trial.

        An agent that the search didn't measure stays as written, even where its roles have the same names.
        """
        with _switching:
            if self not in _installed:
                _installed[self] = self._revision.process_scope()
                process_scopes.append(_installed[self])
        return self

    def uninstall(self) -> None:
        """Undo `install`."""
        with _switching:
            if self not in _installed:
                return
            process_scopes.remove(_installed.pop(self))
        self._revision.watch.review()

    def reload(self) -> bool:
        """Read the file again, and say whether it was taken. If it is bad, log why and keep the old combo.

        Runs and blocks that have begun finish with the old one.
        """
        if self._read_again is None:
            raise UsageError("Only a deployment of a file can be reloaded. Export the combo, and pass its path to use.")
        with _switching:
            try:
                self._switch_to(self._read_again())
            except Exception as error:  # Whatever is wrong with the file, the server must go on.
                if str(error) != self._refusal:
                    _log.error("The deployment keeps its old combo, as the new file can't be served. %s", error)
                self._refusal = str(error)
                return False
            self._refusal = None
        _log.info("Reloaded: %r", self)
        return True

    def check(self, agent: Any, **options: Any) -> None:
        """Raise `UsageError` if `agent` lacks a role of the combo, without a call. `options` are as for `run`.

        It knows what the framework shows before a run, and can't see into a plain function.
        """
        ready, policy = adapt(None, agent, options), self._revision.policy
        ready.check_roles(policy.roles)
        for model in policy.models:
            ready.check_model(model)

    def run(
        self,
        agent: Any,
        input: Any,
        *,
        budget: float | None = None,
        id: str | None = None,
        tag: str | None = None,
        key: Key = None,
        **options: Any,
    ) -> RunResult:
        """Run an agent on one input. Its exception, if it raises, reaches the caller.

        Args:
            agent: A sync or async function of one input, or what a framework's entry point takes. A generator is read
                into a list.
            input: What to run it on.
            budget: The run's cap, in dollars. A call that doesn't fit isn't sent, and raises `CallRefused`.
            id: The run's id, a fresh one by default.
            tag: Groups runs for `Feedback`.
            key: Names a user or a conversation, which a rollout keeps on one side. By default it is the `thread_id` in
                a graph's `config`, or else `id`.
            **options: The framework's own, such as a graph's `config`.
        """
        revision = self._revision
        function = revision.runnable(agent, options).run
        block = RunBlock(revision, input, budget, id, tag, _key(key, id, options), self._answers)
        with block as result:
            result.output = calling.wait_for(calling.call(block.picked.policy.wrap(function), input))
        return result

    async def arun(
        self,
        agent: Any,
        input: Any,
        *,
        budget: float | None = None,
        id: str | None = None,
        tag: str | None = None,
        key: Key = None,
        **options: Any,
    ) -> RunResult:
        """`run` on the running event loop. A sync agent, and writing the feedback log, go to threads."""
        revision = self._revision
        ready = revision.runnable(agent, options)
        function = ready.arun or ready.run
        block = RunBlock(revision, input, budget, id, tag, _key(key, id, options), self._answers)
        async with block as result:
            if ready.arun and (scope := own_scope()) and not scope.run.is_trial:
                scope.run.supervisor.threads = calling.threads()  # For a graph's sync nodes.
            result.output = await calling.acall(block.picked.policy.wrap(function), input)
        return result

    def start(
        self,
        input: Any = None,
        *,
        budget: float | None = None,
        id: str | None = None,
        tag: str | None = None,
        key: Key = None,
    ) -> RunBlock:
        """A run as a `with` block, for an agent that you call yourself, as to stream its answer.

        The arguments are as for `run`. If the agent raises, the run is still there to show what it cost.
        With `async with`, the feedback log and the sample are written on a thread, and never from the event loop.
        """
        revision = self._revision
        if revision.policy.runs_the_agent:
            raise UsageError(_NEEDS_A_RUN)
        self._serves_start = True
        return RunBlock(revision, input, budget, id, tag, _key(key, id, {}), self._answers)

    def to_litellm(self, path: str | os.PathLike[str]) -> Path:
        """Write a LiteLLM proxy config to `path`, with an alias for each role, and its endpoints and fallbacks."""
        from rolecast._serving.handover import write_litellm

        return write_litellm(path, self._revision.fixed.choices)

    def __repr__(self) -> str:
        return f"Deployment({self.combo or self._revision.policy.default!r})"

    def _switch_to(self, revision: Revision) -> None:
        """Unless it would fail in one of the ways in which this deployment is being used."""
        revision.repeat(self._revision)
        policy, needs_fixed = revision.policy, self._serves_blocks or self in _installed
        if (needs_fixed and not isinstance(policy, ServedCombo)) or (self._serves_start and policy.runs_the_agent):
            raise UsageError(_NEEDS_A_RUN)
        self._watches.add(revision.watch)
        if self in _installed:
            place = process_scopes.index(_installed[self])
            process_scopes[place] = _installed[self] = revision.process_scope()
        self._revision = revision


class RunBlock:
    """One run. Entering it gives its `RunResult`."""

    picked: Pick

    def __init__(
        self,
        revision: Revision,
        input: Any,
        budget: float | None,
        id: str | None,
        tag: str | None,
        key: str | None,
        answers: RecentAnswers,
    ) -> None:
        if not isinstance(tag, str | None):
            raise UsageError(f"A run's tag must be text, such as 'billing'; not {tag!r}.")
        self._broker = None
        if budget is not None:
            check_number("A run's budget", budget, least=0)
            revision.check_prices()
            self._broker = LocalBroker(float(budget), seen=answers)
        self._revision, self._input, self._budget, self._tag, self._key = revision, input, budget, tag, key
        self._result = RunResult(id or uuid.uuid4().hex, {})

    def __enter__(self) -> RunResult:
        outer = own_scope()
        self._begin(outer)
        self._block = self._running(outer)
        return self._block.__enter__()

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: Any) -> None:
        try:
            self._block.__exit__(kind, error, traceback)
        finally:
            self._end(error)

    async def __aenter__(self) -> RunResult:
        outer = own_scope()
        await self._off_the_loop(self._begin, outer)
        self._block = self._running(outer)
        return self._block.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: Any) -> None:
        try:
            self._block.__exit__(kind, error, traceback)
        finally:
            await self._off_the_loop(self._end, error)

    async def _off_the_loop(self, step: Callable[[Any], None], argument: object) -> None:
        if self._revision.listeners:
            job = calling.threads().submit(contextvars.copy_context().run, step, argument)
            await asyncio.shield(asyncio.wrap_future(job))  # A run that is cancelled must still be logged.
        else:
            step(argument)

    def _begin(self, outer: Scope | None) -> None:
        self.picked = picked = self._revision.policy.pick(self._input, self._key)
        self._result.side = picked.side
        listeners = () if outer and outer.run.is_trial else self._revision.listeners
        self._endings = [_tell(listener.began, self._result, picked, self._input, self._tag) for listener in listeners]

    def _end(self, error: BaseException | None) -> None:
        for ended in filter(None, self._endings):
            _tell(ended, error)

    @contextmanager
    def _running(self, outer: Scope | None) -> Iterator[RunResult]:
        revision, result, policy = self._revision, self._result, self.picked.policy
        served = policy if isinstance(policy, ServedCombo) else _AS_WRITTEN
        meter = RunMeter(result, served, self._broker)
        attributes = {"rolecast.combo": policy.name, "rolecast.run": result.id}
        if result.side:
            attributes["rolecast.side"] = result.side
        run = revision.new_run(result.id, attributes, meter, broker=self._broker)
        if outer is not None and not _is_block(outer):
            run, meter.nested_cap = nested(run, outer.run), self._budget
        started = time.monotonic()
        catch_up()
        try:
            with _tracing.run_span(run.attributes), running(served.scope(run, outer, sticky=True)):
                yield result
        finally:
            result.latency = time.monotonic() - started
            meter.account_for_unseen(revision.watch)
        revision.watch.review()


def _key(key: object, id: object, options: Mapping[str, Any]) -> str | None:
    if not isinstance(id, str | None) or id == "":
        raise UsageError(f"A run's id must be text, not {id!r}.")
    # Another object's text may hold its address, which differs between processes.
    if not isinstance(key, Key) or key == "":
        raise UsageError(f"A run's key is text, a whole number or a UUID, such as a user's id; not {key!r:.200}.")
    if key is None and isinstance(config := options.get("config"), Mapping):
        key = (config.get("configurable") or {}).get("thread_id")
    return id if key is None else str(key)


def _is_block(scope: Scope) -> bool:
    """Rather than a run or a trial, whose first meter keeps its records."""
    return isinstance(scope.run.meters[0], RoleWatch)


def _tell(listen: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return listen(*arguments)
    except Exception as error:  # Our own trouble never fails a request.
        _log.error("A run was served without feedback or sampling. %s", error)
        return None
