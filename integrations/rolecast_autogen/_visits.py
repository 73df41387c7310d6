"""Puts an agent's turn, and a team's choice of speaker, inside its role."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from autogen_agentchat.base import ChatAgent
from autogen_agentchat.teams import BaseGroupChat
from autogen_agentchat.teams._group_chat._magentic_one._magentic_one_orchestrator import MagenticOneOrchestrator
from autogen_agentchat.teams._group_chat._selector_group_chat import SelectorGroupChatManager
from autogen_agentchat.teams._group_chat._sequential_routed_agent import SequentialRoutedAgent

import rolecast
from rolecast.plugin import Patches, active, agent_role, current_role
from rolecast_autogen._marks import ORCHESTRATOR, SELECTOR, role_of, role_of_manager
from rolecast_autogen._running import noting_errors

_callers: dict[str, contextvars.Context] = {}
"""By team id, the context of whoever is running a team on a runtime that was started elsewhere."""


def install(patches: Patches) -> None:
    # Every agent class has turn methods of its own, and classes may be defined after the hooks go in.
    patches.wrap(ChatAgent, "__getattribute__", _turns_in_role)
    patches.wrap(BaseGroupChat, "run_stream", _remembering_caller)
    patches.wrap(SelectorGroupChatManager, "select_speaker", lambda method: _managing(method, SELECTOR))
    # The orchestrator calls its model straight from handlers that the runtime has bound already.
    patches.wrap(MagenticOneOrchestrator, "on_message_impl", lambda method: _managing(method, ORCHESTRATOR))
    for member in (MagenticOneOrchestrator, SequentialRoutedAgent):
        patches.wrap(member, "on_message_impl", _in_callers_context)


def _turns_in_role(lookup: Callable[[Any, str], Any]) -> Callable[[Any, str], Any]:
    def hook(agent: ChatAgent, name: str) -> Any:
        value = lookup(agent, name)
        if name not in _TURNS or not active() or (role := role_of(agent) or "") == current_role():
            return value
        # An agent shapes its prompt by its client's `model_info`, so whether it is swapped matters before its call.
        system = "\n".join(message.content for message in vars(agent).get("_system_messages") or ())
        return agent_role(role, system=system or None)(_TURNS[name](value))

    return hook


def _whole_turn(method: Callable[..., Any]) -> Callable[..., Any]:
    async def turn(*args: Any, **kwargs: Any) -> Any:
        with noting_errors():
            return await method(*args, **kwargs)

    return turn


def _streamed_turn(method: Callable[..., Any]) -> Callable[..., Any]:
    async def turn(*args: Any, **kwargs: Any) -> AsyncGenerator[Any]:
        with noting_errors():
            async with aclosing(method(*args, **kwargs)) as events:
                async for event in events:
                    yield event

    return turn


_TURNS = {"on_messages": _whole_turn, "on_messages_stream": _streamed_turn}


def _managing(method: Callable[..., Any], default: str) -> Callable[..., Any]:
    async def hook(manager: Any, *args: Any, **kwargs: Any) -> Any:
        if not active():
            return await method(manager, *args, **kwargs)
        with rolecast.role(role_of_manager(manager.id.key, default)), noting_errors():
            return await method(manager, *args, **kwargs)

    return hook


def _remembering_caller(run_stream: Callable[..., Any]) -> Callable[..., Any]:
    async def remembering(team: Any, events: AsyncGenerator[Any]) -> AsyncGenerator[Any]:
        active()  # Restores a run that a generator holds, so that the copy has it.
        context = contextvars.copy_context()
        _callers.setdefault(team._team_id, context)  # AutoGen refuses a second run, which must not disturb the first.
        try:
            async with aclosing(events):
                async for event in events:
                    yield event
        finally:
            if _callers.get(team._team_id) is context:
                del _callers[team._team_id]

    def hook(team: Any, *args: Any, **kwargs: Any) -> Any:
        events = run_stream(team, *args, **kwargs)
        return remembering(team, events) if active() and not team._embedded_runtime else events

    return hook


def _in_callers_context(handle: Callable[..., Any]) -> Callable[..., Any]:
    async def hook(member: Any, *args: Any, **kwargs: Any) -> Any:
        caller = _callers.get(member.id.key)
        if caller is None:
            return await handle(member, *args, **kwargs)
        context = contextvars.copy_context()
        for variable, value in caller.items():
            if variable.name.startswith("rolecast_"):  # Without us, the caller's other variables wouldn't get here.
                context.run(variable.set, value)
        return await asyncio.create_task(handle(member, *args, **kwargs), context=context)

    return hook
