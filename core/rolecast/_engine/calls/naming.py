"""Says which role a model call has."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, cast

from rolecast._engine.calls.exchange import Exchange
from rolecast._engine.calls.run import Run
from rolecast._engine.calls.scope import DEFAULT_ROLE, VISIT, Scope
from rolecast._engine.domain.callers import Caller
from rolecast._engine.domain.role_patterns import Instructions

_PLAIN = Caller()


def name_call(exchange: Exchange[Any], scope: Scope) -> tuple[str, Instructions | None]:
    """A mark's name, else a pattern's, else the default. With the last come the call's instructions."""
    name, unmarked = _name_as_written(exchange, scope)
    if scope.scoring or not exchange.swappable:
        return name, unmarked
    if scope.measured and scope.swapping and not scope.every_role:
        name = scope.outer.aimed.role if scope.outer else scope.measured.role_of(_caller(exchange, name))
    elif scope.run.is_trial and not scope.outer:
        callers_in(scope.run)[_caller(exchange, name)] = None
    return name, unmarked


def callers_in(run: Run) -> dict[Caller, None]:
    """Who has made a trial's calls, in order."""
    callers: dict[Caller, None] = run.locals.setdefault(Caller, {})
    return callers


def _name_as_written(exchange: Exchange[Any], scope: Scope) -> tuple[str, Instructions | None]:
    visit = VISIT.get()
    name = visit.role if visit else DEFAULT_ROLE
    wanted = scope.patterns or scope.run.supervisor.unmarked is not None
    if not wanted or (visit and not visit.is_default) or not exchange.swappable:
        return name, None
    if scope.outer is not None:
        # The framework has named it, and may since have rewritten the prompt for another model.
        return scope.outer.aimed.role if scope.patterns else name, scope.outer.aimed.unmarked
    instructions = exchange.instructions()
    matched = instructions and scope.patterns.role_of(instructions)
    return (matched, None) if matched else (name, instructions)


def _caller(exchange: Exchange[Any], role: str) -> Caller:
    """It is read once, though a call is named several times on its way."""
    if "_caller" not in vars(exchange):
        visit = VISIT.get()
        caller = ((visit and visit.caller) or _PLAIN)._replace(role=role)
        with suppress(Exception):  # A request that can't be read mustn't cost the agent its answer.
            caller = caller._replace(model=exchange.written_model())
            if told := exchange.instructions():
                caller = caller._replace(system=told.system, tools=frozenset(filter(None, told.tools.split(", "))))
        vars(exchange)["_caller"] = caller
    return cast(Caller, vars(exchange)["_caller"])
