"""Says which role a model call has."""

from __future__ import annotations

from typing import Any

from rolecast._engine.calls.exchange import Exchange
from rolecast._engine.calls.run import Run
from rolecast._engine.calls.scope import DEFAULT_ROLE, Scope, Visit
from rolecast._engine.domain.callers import Caller
from rolecast._engine.domain.role_patterns import Instructions

_PLAIN = Caller()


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
            system, tools = told.system, frozenset(told.tools.split(", ") if told.tools else ())
    except Exception:
        pass  # A request that can't be read mustn't cost the agent its answer.
    return Caller(role, known.graph, known.nodes, known.node, system, tools, model)
