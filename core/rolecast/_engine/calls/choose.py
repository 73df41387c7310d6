"""Choose, the first half of the call path: it names a call's role, checks the tools on offer and picks the model.

A request on the wire then goes to Pay. A framework's call goes to a client, whose own request skips Choose.
"""

from __future__ import annotations

import asyncio
import functools
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NoReturn, TypeVar, cast

from rolecast._engine.calls.client_exchange import ClientExchange, call_client
from rolecast._engine.calls.exchange import Choice, Exchange, Fault
from rolecast._engine.calls.hooks import (
    calling_integrations,
    installed_integrations,
    refuse_unhooked,
    tools_in_memory,
    tools_named,
)
from rolecast._engine.calls.inside import current_role, stop_search
from rolecast._engine.calls.pay import Payment, Waiter
from rolecast._engine.calls.prompt_text import opening
from rolecast._engine.calls.run import Meter, Run, Timing
from rolecast._engine.calls.scope import DEFAULT_ROLE, POOL_JOB, VISIT, Route, Scope, Visit, current_scope
from rolecast._engine.calls.sites import note_call
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.prompts import CHARACTERS_READ, Caller, Instructions, Message
from rolecast._engine.domain.records import Call, Verdict
from rolecast._engine.domain.tools import Tool, ToolModes, refusal, sounds_like_an_action
from rolecast._util.calling import Step, Steps, adrive, drive
from rolecast._util.errors import CallRefused, MissingExtra, RolecastWarning, UsageError

_PLAIN = Caller()

R = TypeVar("R")
_BLOCKING = (
    "The agent makes blocking model calls on the event loop, which runs its trials one at a time. "
    "Use an async client there, or make the function a plain def."
)


def name_call(exchange: Exchange[Any], scope: Scope, visit: Visit | None) -> tuple[str, Instructions | None]:
    """A mark's name, else a pattern's, else the default. With the last come the call's instructions."""
    name, unmarked = visit.role if visit else DEFAULT_ROLE, None
    if not exchange.swappable:
        return name, None
    if (scope.patterns or scope.run.supervisor.unmarked is not None) and (visit is None or visit.is_default):
        instructions = exchange.instructions()
        if matched := instructions and scope.patterns.role_of(instructions):
            name = matched
        else:
            unmarked = instructions
    if scope.scoring:
        return name, unmarked
    if scope.measured and scope.swapping and not scope.every_role:
        name = scope.measured.role_of(_caller(exchange, visit, name, unmarked))
    elif scope.run.supervisor.is_trial and not scope.choice:
        callers_in(scope.run)[_caller(exchange, visit, name, unmarked)] = None
    return name, unmarked


def callers_in(run: Run) -> dict[Caller, None]:
    """Who has made a trial's calls, in order."""
    callers: dict[Caller, None] = run.locals.setdefault(Caller, {})
    return callers


def _caller(exchange: Exchange[Any], visit: Visit | None, role: str, instructions: Instructions | None) -> Caller:
    """`instructions` are the call's, if they have been read already."""
    known = (visit and visit.caller) or _PLAIN
    model, system, tools = known.model, known.system, known.tools
    try:
        model = exchange.written_model()
        if told := instructions or exchange.instructions():
            system = told.system[:CHARACTERS_READ]  # A trial keeps its callers, and a prompt may be a whole book.
            tools = frozenset(told.tools.split(", ") if told.tools else ())
    except Exception:
        pass  # A request that can't be read mustn't cost the agent its answer.
    return Caller(role, known.graph, known.nodes, known.node, system, tools, model)


class WriteWatch(Meter):
    """Tells whether a run may have written. Modes play no part, so it says the same in a trial as in production."""

    def __init__(self, read_only: Collection[str], looked_up: dict[str, Tool]) -> None:
        """`looked_up` lasts from run to run, as looking for a tool by its name is slow."""
        self._read_only, self._looked_up = read_only, looked_up
        self._tools: dict[str, Tool] = {}
        self._offered: set[str] = set()
        self._requested: set[str] = set()
        self._writers: set[str] = set()
        self._lost_a_reply = False

    def offered(self, tools: Iterable[Tool | str]) -> None:
        for tool in tools:
            if isinstance(tool, str):
                self._offered.add(tool)
            else:
                self._tools[tool.name] = tool

    def called(self, tool: Tool) -> None:
        self._tools[tool.name] = tool
        if self._may_write(tool):
            self._writers.add(tool.name)

    def replied(self, reply: Callable[[], Message]) -> None:
        if self._offered or self._tools:
            try:
                self._requested.update(request.name for request in reply().tool_calls)
            except Exception:  # A reply that can't be read mustn't cost the agent its answer.
                self._lost_a_reply = True

    def record(self, call: Call, timing: Timing | None) -> None:
        # The agent may have acted on half a stream, and a provider may have run its tool before the call broke.
        self._lost_a_reply |= bool(call.error and call.estimated)

    def writer(self) -> str | None:
        """A tool that may have written. One that a model asked for counts too, as it may have run unseen."""
        if self._writers:
            return min(self._writers)
        named = (self._offered if self._lost_a_reply else self._offered & self._requested) - self._tools.keys()
        unknown = named - self._looked_up.keys() - set(self._read_only)
        self._looked_up.update({t.name: t for t in tools_named(unknown, installed_integrations(), ToolModes())})
        tools = {name: self._looked_up[name] for name in named if name in self._looked_up} | self._tools
        # A hosted server's tools go by names of their own, and a shell's calls by none.
        unnamed = self._lost_a_reply or bool(self._requested - tools.keys() - self._offered)
        ran = (tool for name, tool in tools.items() if name in self._requested or (unnamed and tool.out_of_reach))
        return min((tool.name for tool in ran if self._may_write(tool)), default=None)

    def _may_write(self, tool: Tool) -> bool:
        return not tool.harmless and tool.name not in self._read_only


def write_watches(scope: Scope) -> list[WriteWatch]:
    return [meter for meter in scope.run.meters if isinstance(meter, WriteWatch)]


def report_write(name: str) -> None:
    """Say that the run writes to something that outlasts it and is no tool, so that a cascade doesn't repeat it."""
    scope = current_scope()
    for watch in write_watches(scope) if scope else ():
        watch.called(Tool(name))


def offer_tools(tools: Iterable[Tool]) -> None:
    """Describe the tools that the next model call will offer. A search stops if one of them needs a mode."""
    if scope := current_scope():
        _offer(list(tools), scope)


def offer_tools_of(exchange: Exchange[Any], scope: Scope) -> None:
    if scope.run.supervisor.tools is None and not write_watches(scope):
        return
    try:
        tools = exchange.tools()
    except Exception:  # The client will say what is wrong with the call, and each tool is checked when it is called.
        return
    if scope.choice is not None:  # The framework has named its own, less those that only shape the answer.
        tools = [tool for tool in tools if isinstance(tool, Tool)]
    _offer(tools, scope)


def refuse(modes: ToolModes, tools: Sequence[Tool]) -> NoReturn:
    """Stop the search, even if the agent swallows the error. Other tools of the same package are named too."""
    packages = {_package(tool) for tool in tools if tool.function is not None}
    others = [tool for tool in tools_in_memory(installed_integrations()) if _package(tool) in packages]
    stop_search(refusal(modes, [*others, *tools]) or "")


def _may_act(tool: Tool) -> bool:
    return not tool.out_of_reach or sounds_like_an_action(tool.name)


def _package(tool: Tool) -> str:
    return str(getattr(tool.function, "__module__", None)).partition(".")[0]


def _offer(tools: Sequence[Tool | str], scope: Scope) -> None:
    if not tools or scope.scoring:
        return
    for watch in write_watches(scope):
        watch.offered(tools)
    if (trial := scope.run.supervisor.tools) is None:
        return
    modes = trial.modes
    described = [tool for tool in tools if isinstance(tool, Tool)]
    names = {tool for tool in tools if isinstance(tool, str)} - modes.cleared
    unclear = {name for name in names if modes.of(Tool(name)) != "live"}
    if unclear:
        found = tools_named(unclear, calling_integrations(), modes)
        described += [tool for tool in found if tool.function or tool.name in modes.named or _may_act(tool)]
    # The names come first, as they may show that a name in the settings is no slip.
    modes.seen.update(names, (tool.name for tool in described))
    if not all(map(modes.allows, described)):
        refuse(modes, described)
    modes.cleared.update(names, (tool.name for tool in described if not tool.out_of_reach))


def perform(exchange: Exchange[R]) -> R:
    """Take one call through the call path. Raises `CallRefused` when it may not be sent."""
    return drive(_steps(exchange, _waiter(blocking=True)))


async def aperform(exchange: Exchange[R]) -> R:
    """`perform` on the running event loop."""
    return await adrive(_steps(exchange, _waiter(blocking=False)))


def _waiter(*, blocking: bool) -> Waiter:
    scope = current_scope()
    if scope is None:
        raise UsageError("There is no trial or deployment to make this call in. Check rolecast.plugin.active() first.")
    refuse_unhooked()
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    if blocking and task is not None:
        scope.run.supervisor.note(_BLOCKING)
    task_id = id(task)
    caller = (threading.get_ident(), task_id, POOL_JOB.get())
    return Waiter(scope, None if blocking else task_id, caller, scope.run.supervisor.clock())


def _steps(exchange: Exchange[R], waiter: Waiter) -> Steps[R]:
    scope = waiter.scope
    offer_tools_of(exchange, scope)
    if scope.choice and exchange.swappable and _applies(scope.choice, scope):
        return _as_chosen(exchange, waiter, scope.choice)
    return _choose(exchange, waiter)


def _applies(choice: Choice, scope: Scope) -> bool:
    """It does unless the client has since entered another role, or a block that is left as written."""
    mark = current_role()
    same_role = mark == choice.mark or scope.measured or scope.resolve(mark or DEFAULT_ROLE)[0] == choice.role
    return bool(same_role) and (scope.swapping or choice.model is None)


def _choose(exchange: Exchange[R], waiter: Waiter) -> Steps[R]:
    scope, visit = waiter.scope, VISIT.get()
    name, unmarked = name_call(exchange, scope, visit)
    role, route = scope.resolve(name)
    if not exchange.swappable:
        route = None
    elif (route is None or route.composite) and (composite := scope.composite(name)):
        response: R = yield from composite._steps(exchange, scope, role)
        return response

    _count(exchange, scope)
    route = route and route.for_prompt(functools.partial(_opening, exchange, route))
    models = route.models() if route else [None]
    outcome: Fault[R] | None = None
    for position, model in enumerate(models, 1):
        can_fail_over = position < len(models) or scope.drafting
        report_health = functools.partial(route.report, model) if route and model else lambda healthy: None
        choice = Choice(
            role, model, visit.role if visit else None, can_fail_over, exchange.prompt, unmarked, report_health
        )
        try:
            steps = _prepare(exchange, waiter, choice, choice.model)
        except (UsageError, MissingExtra) as error:
            if not (route and model and route.pass_over(model) and (outcome or position < len(models))):
                scope.run.supervisor.judge(Verdict("fatal", "usage", str(error)))
                raise
            warnings.warn(f"A fallback of role {role!r} was passed over: {error}", RolecastWarning, stacklevel=1)
            continue
        latest = yield from steps
        if not isinstance(latest, Fault) or latest.kind == "rejected":
            return _response(latest)
        # A fallback whose key is gone must not hide an error that the agent would retry.
        outcome = outcome if outcome and latest.kind == "fatal" else latest
    return _response(cast("R | Fault[R]", outcome))


def _as_chosen(exchange: Exchange[R], waiter: Waiter, choice: Choice) -> Steps[R]:
    """The request of a framework's client, whose model was chosen before the client was called."""
    scope, model = waiter.scope, choice.model
    _count(exchange, scope)
    if model is not None and model.instance is not None:
        model = None  # The client is the model object, and has addressed its request itself.
    try:
        steps = _prepare(exchange, waiter, choice, model)
    except (UsageError, MissingExtra) as error:
        scope.run.supervisor.judge(Verdict("fatal", "usage", str(error)))
        raise
    outcome = yield from steps
    choice.fault = fault = outcome if isinstance(outcome, Fault) else None
    if fault and fault.error and fault.kind != "rejected" and choice.can_fail_over:
        # An SDK would sleep and retry a lost connection, but lets our own error through to the failover.
        raise CallRefused(fault.message) from fault.error
    return _response(outcome)


def _count(exchange: Exchange[Any], scope: Scope) -> None:
    """Count the call against the run's limits. A client's first request was counted when the client was called."""
    choice = scope.choice
    if choice and exchange.swappable and not choice.request_seen:
        choice.request_seen = True
        if choice.release:
            choice.release()
        scope.run.supervisor.check_open()
    else:
        for meter in scope.run.meters:
            meter.begin_call(scoring=scope.scoring)


def _prepare(exchange: Exchange[R], waiter: Waiter, choice: Choice, model: Model | None) -> Steps[R | Fault[R]]:
    """The steps that send the call to a model. A swap that can't be made raises here, before any of them."""
    if isinstance(exchange, ClientExchange):
        steps = call_client(exchange, waiter, choice, model)
        note_call(exchange, waiter.scope, choice)
        return steps
    if model is not None and model.instance is not None:
        raise UsageError(
            f"Role {choice.role!r} calls an SDK directly, so it can't use the model object {model.label}. "
            "Give that role its models by name."
        )
    if model is not None and model.examples:
        _choose_examples(exchange, waiter.scope, choice, model)
    request = exchange.request_for(model)
    note_call(exchange, waiter.scope, choice, request)
    steps = Payment(exchange, waiter, choice, request).prepare()
    return steps if waiter.task is None or not waiter.scope.run.supervisor.is_trial else _shielded(steps, waiter)


def _choose_examples(exchange: Exchange[Any], scope: Scope, choice: Choice, model: Model) -> None:
    supervisor = scope.run.supervisor
    if (pool := model._pool or supervisor.pool) is None or scope.scoring:
        raise UsageError(f"{model.label} has no examples here. Only a role's candidate gets them, from a search.")
    if (sent := exchange.prompt()) is not None:
        # Examples are recorded as the framework wrote the call, and must suit the tools that its client sends.
        written = choice.prompt() or sent
        exchange.lesson = pool.nearest(choice.role, written, model.examples, sent.tools, supervisor.source)


def _shielded(steps: Steps[R], waiter: Waiter) -> Steps[R]:
    """A provider bills a request whose caller was cancelled, so a trial lets it finish and learns the true bill."""

    async def in_a_task() -> R:
        task = asyncio.create_task(adrive(steps))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            waiter.cancelled = True
            if not waiter.sending:
                task.cancel()
            waiter.scope.run.supervisor.adopt(task)
            raise

    outcome: R = yield Step(functools.partial(drive, steps), in_a_task)
    return outcome


def _response(outcome: R | Fault[R]) -> R:
    """What the agent gets. After a fault, that is the error or the response that it would have got without us."""
    if not isinstance(outcome, Fault):
        return outcome
    if outcome.error is not None:
        raise outcome.error
    assert outcome.response is not None
    return outcome.response


def _opening(exchange: Exchange[Any], route: Route) -> bytes:
    try:
        return opening(exchange.request_for(route.swapped_to()))
    except (UsageError, MissingExtra):  # It is reported when the call itself is prepared.
        return b""
