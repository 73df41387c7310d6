"""What a trial notes of where and how its calls are made, so that a combo can be applied by editing the agent."""

from __future__ import annotations

import asyncio
import functools
import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, TypeAlias

from rolecast._engine.calls.client_exchange import ClientExchange
from rolecast._engine.calls.exchange import Choice, Exchange, Request
from rolecast._engine.calls.run import Run
from rolecast._engine.calls.scope import Scope
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import FactKind, SiteFact
from rolecast._util.user_code import held_by, is_installed, walk

_Fact: TypeAlias = tuple[str, FactKind, str, str]
"""The fields of a `SiteFact`. Most calls repeat earlier ones', so it is made only when the trial ends."""

_RUNNERS = ("langgraph.", "langchain.agents.", "agents.", "autogen_agentchat.", "crewai.")
"""The modules that run agents. A line that reaches a model through them doesn't make the call itself."""
_PROJECT_MARKS = ("rolecast.toml", "pyproject.toml", ".git")
_owners: dict[str, str] = {}
"""Whose code each file holds. Every call of a trial looks up some twenty frames here."""


def facts_in(run: Run) -> set[_Fact]:
    facts: set[_Fact] = run.locals.setdefault(SiteFact, set())
    return facts


def note_call(exchange: Exchange[Any], scope: Scope, choice: Choice, request: Request | None = None) -> None:
    """Hear of a framework's call once it has a client, and of a `request` once it has an endpoint."""
    if scope.run.is_trial and scope.swapping and exchange.swappable:
        with suppress(Exception):  # What can't be read mustn't cost the agent its answer.
            _note(facts_in(scope.run), exchange, scope, choice, request)


def _note(facts: set[_Fact], exchange: Exchange[Any], scope: Scope, choice: Choice, request: Request | None) -> None:
    role, label, written = choice.role, choice.model.label if choice.model else "", exchange.written_model()
    if request is not None:
        facts |= {(role, "endpoint", request.endpoint, label), (role, "settings", request.settings, label)}
    elif isinstance(exchange, ClientExchange):
        client = exchange.chosen.client
        facts.add((role, "client", type(client).__name__, label))
        if not label:
            written = written or Model(client).name  # The framework's default.
            # The trial holds the client, so that no other gets its id.
            _, roles = scope.run.locals.setdefault((SiteFact, id(client)), (client, set()))
            roles.add(role)
            facts |= {(one, "shares", other, "") for one, other in itertools.permutations(roles.copy(), 2)}
    if scope.choice is None:  # Else it is a client's own request, whose call has been noted.
        if written:
            facts.add((role, "model", written, ""))
        if line := _users_line(role):
            facts.add(line)


def _users_line(role: str) -> _Fact | None:
    """The last one on the way to the call, if there is any. Frameworks start tasks, so those that await it count."""
    kind: FactKind = "call"
    frame: FrameType | None = sys._getframe()
    awaiting = _awaiting_frames()
    while frame:
        if (path := frame.f_code.co_filename) not in _owners:
            _owners[path] = _owner(path, str(frame.f_globals.get("__name__")))
        match _owners[path]:
            case "search":  # Beyond lies the code that began the search.
                break
            case "user":
                return role, kind, f"{users_file(path, os.getcwd())}:{frame.f_lineno}", ""
            case "runner":
                kind = "run"
        frame = (frame.f_back if _owners[path] != "loop" else None) or next(awaiting, None)
    return None


def _owner(path: str, module: str) -> str:
    if module.startswith("rolecast._engine.search."):
        return "search"
    if module == "asyncio.events":
        return "loop"
    if users_file(path, os.getcwd()):
        return "user"
    return "runner" if module.startswith(_RUNNERS) else "library"


def _awaiting_frames() -> Iterator[FrameType]:
    """Those of the tasks that await this one, innermost first."""
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    for waiting in itertools.islice(walk([task], _awaiting), 1, None):
        coroutine = waiting.get_coro() if isinstance(waiting, asyncio.Task) else None
        chain = walk([coroutine], lambda each: [getattr(each, "cr_await", None)])
        yield from reversed([each.cr_frame for each in chain if getattr(each, "cr_frame", None)])


def _awaiting(future: object) -> Iterator[object]:
    """A task is woken by its own method, and `gather` and `wait_for` by functions that hold another future."""
    for callback, _ in getattr(future, "_callbacks", None) or ():
        held = [getattr(callback, "__self__", None), *(value for _, value in held_by(callback))]
        yield from (value for value in held if issubclass(type(value), asyncio.Future))


@functools.lru_cache(maxsize=8192)
def users_file(path: str, cwd: str) -> str | None:
    """Its path from the project's root. None for a library's file, or for generated code."""
    if path.startswith("<") or is_installed(path):
        return None
    with suppress(ValueError):  # It is on another drive.
        path = os.path.relpath(path, project_root(cwd))
    return Path(path).as_posix()


@functools.lru_cache(maxsize=8)
def project_root(cwd: str) -> Path:
    folders = (Path(cwd), *Path(cwd).parents)
    return next((each for each in folders for mark in _PROJECT_MARKS if os.path.exists(each / mark)), folders[0])
