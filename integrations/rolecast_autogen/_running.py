"""Runs one task on a team of its own."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeAlias

from autogen_agentchat.base import ChatAgent, TaskResult
from autogen_agentchat.messages import BaseChatMessage, MessageFactory, TextMessage
from autogen_agentchat.teams import BaseGroupChat
from autogen_core import CancellationToken, SingleThreadedAgentRuntime

from rolecast import UsageError
from rolecast.plugin import Patches, in_trial, read_input
from rolecast_autogen._factories import Factory
from rolecast_autogen._survey import parts_of

Work: TypeAlias = Callable[[Any, CancellationToken], Awaitable[TaskResult]]
_errors: ContextVar[list[Exception] | None] = ContextVar("rolecast_autogen_errors", default=None)
"""What agents have raised in this run. AutoGen hands on only their text."""


def install(patches: Patches) -> None:
    patches.wrap(logging.getLogger("autogen_core"), "filter", _quiet_in_trials)


async def run(factory: Factory, input: Any) -> TaskResult:
    return await on_fresh_team(factory, lambda team, token: team.run(task=as_task(input), cancellation_token=token))


async def on_fresh_team(factory: Factory, work: Work) -> TaskResult:
    errors: list[Exception] = []
    token = _errors.set(errors)
    try:
        return await _run(await factory.fresh(), work)
    except RuntimeError as error:
        told = (own for own in reversed(errors) if str(error).startswith(f"{type(own).__name__}: {own}"))
        if (original := next(told, None)) is None:
            raise
        raise original from original.__cause__
    finally:
        _errors.reset(token)


def as_task(input: Any) -> str | list[BaseChatMessage]:
    return read_input(input, "task", _as_messages)


def _as_messages(items: list[Any]) -> list[BaseChatMessage] | None:
    messages = list(filter(None, map(_as_message, items)))
    return messages if len(messages) == len(items) else None


@contextmanager
def noting_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (errors := _errors.get()) is not None:
            errors.append(error)
        raise


def _as_message(item: Any) -> BaseChatMessage | None:
    if isinstance(item, Mapping):
        if item.keys() >= {"type", "source", "content"}:
            try:
                item = MessageFactory().create(item)
            except ValueError as error:
                raise UsageError(f"The input {item!r:.80} is not one of AutoGen's messages: {error}") from None
        elif isinstance(item.get("content"), str) and (source := item.get("role") or item.get("source")):
            item = TextMessage(content=item["content"], source=str(source))
    return item if isinstance(item, BaseChatMessage) else None


async def _run(team: Any, work: Work) -> TaskResult:
    token = CancellationToken()
    # A team that is merely cancelled waits for its agents to finish, so it is told through the token.
    running: asyncio.Task[TaskResult] = asyncio.ensure_future(_run_and_close(team, work, token))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        running.add_done_callback(lambda done: done.cancelled() or done.exception())
        token.cancel()
        running.cancel()
        raise


async def _run_and_close(team: Any, work: Work, token: CancellationToken) -> TaskResult:
    try:
        return await work(team, token)
    finally:
        await _close(team)


async def _close(team: Any) -> None:
    for part in parts_of(team):
        # These hold browsers and the like. A user's own `close` may close a client that other trials share.
        if isinstance(part, ChatAgent) and type(part).close.__module__.startswith("autogen_ext."):
            await part.close()
        runtime = part._runtime if isinstance(part, BaseGroupChat) and not part._embedded_runtime else None
        if isinstance(runtime, SingleThreadedAgentRuntime):
            with suppress(RuntimeError):  # It isn't running.
                await runtime.stop()


def _quiet_in_trials(passes: Callable[[logging.LogRecord], Any]) -> Callable[[logging.LogRecord], Any]:
    """The runtime logs a traceback for every agent that raises. The trial's record has the error."""
    return lambda record: not (record.exc_info and in_trial()) and passes(record)
