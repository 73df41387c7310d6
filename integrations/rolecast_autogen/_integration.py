"""The entry points, and what the core gets through its own."""

from __future__ import annotations

import asyncio
import contextvars
import functools
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Unpack

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.base import ChatAgent
from autogen_agentchat.teams import BaseGroupChat
from autogen_agentchat.teams._group_chat._magentic_one._magentic_one_orchestrator import MagenticOneOrchestrator
from autogen_agentchat.teams._group_chat._selector_group_chat import SelectorGroupChatManager
from autogen_agentchat.teams._group_chat._sequential_routed_agent import SequentialRoutedAgent
from autogen_core.tools import BaseTool

import rolecast
from rolecast import UsageError, plugin
from rolecast._adapters import agent_role, around, current_role, hook_attributes, run_apart
from rolecast.plugin import Agent, Integration, Patches, active
from rolecast_autogen import _clients, _teams, _tools
from rolecast_autogen._teams import ORCHESTRATOR, SELECTOR, Build, Factory, noting_errors, role_of, role_of_manager

if TYPE_CHECKING:
    from rolecast import Result
    from rolecast._adapters import SearchKeywords

_callers: dict[str, contextvars.Context] = {}
"""By team id, the context of whoever is running a team on a runtime that was started elsewhere."""


def _turn_in_role(agent: ChatAgent, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    async def whole(*args: Any, **kwargs: Any) -> Any:
        with noting_errors():
            return await method(*args, **kwargs)

    async def streamed(*args: Any, **kwargs: Any) -> AsyncGenerator[Any]:
        with noting_errors():
            async with aclosing(method(*args, **kwargs)) as events:
                async for event in events:
                    yield event

    if not active() or (role := role_of(agent) or "") == current_role():
        return method
    # An agent shapes its prompt by its client's `model_info`, so whether it is swapped matters before its call.
    system = "\n".join(message.content for message in vars(agent).get("_system_messages") or ())
    return agent_role(role, system=system or None)(whole if name == "on_messages" else streamed)


async def _managing(method: Callable[..., Any], manager: Any, *args: Any, **kwargs: Any) -> Any:
    if not active():
        return await method(manager, *args, **kwargs)
    default = SELECTOR if isinstance(manager, SelectorGroupChatManager) else ORCHESTRATOR
    with rolecast.role(role_of_manager(manager.id.key, default)), noting_errors():
        return await method(manager, *args, **kwargs)


def _remembering_caller(run_stream: Callable[..., Any], team: Any, *args: Any, **kwargs: Any) -> Any:
    events = run_stream(team, *args, **kwargs)
    return _remembering(team, events) if active() and not team._embedded_runtime else events


async def _remembering(team: Any, events: AsyncGenerator[Any]) -> AsyncGenerator[Any]:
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


async def _in_callers_context(handle: Callable[..., Any], member: Any, *args: Any, **kwargs: Any) -> Any:
    caller = _callers.get(member.id.key)
    if caller is None:
        return await handle(member, *args, **kwargs)
    context = contextvars.copy_context()
    for variable, value in caller.items():
        if variable.name.startswith("rolecast_"):  # Without us, the caller's other variables wouldn't get here.
            context.run(variable.set, value)
    return await asyncio.create_task(handle(member, *args, **kwargs), context=context)


class AutoGen(Integration):
    tool_class = BaseTool
    describe_tool = staticmethod(_tools.describe)
    patches = Patches("AutoGen")

    def install(self) -> None:
        patches = self.patches
        hook_attributes(patches, ChatAgent, {"on_messages", "on_messages_stream"}, _turn_in_role)
        # With `_in_callers_context`, this carries the run into a runtime that was started elsewhere.
        patches.wrap(BaseGroupChat, "run_stream", around(_remembering_caller))
        patches.wrap(SelectorGroupChatManager, "select_speaker", around(_managing))
        # The orchestrator calls its model straight from handlers that the runtime has bound already.
        patches.wrap(MagenticOneOrchestrator, "on_message_impl", around(_managing))
        for member in (MagenticOneOrchestrator, SequentialRoutedAgent):
            patches.wrap(member, "on_message_impl", around(_in_callers_context))
        for module in (_clients, _teams, _tools):
            module.install(patches)

    def adapt(self, target: Any, **options: Any) -> Agent | None:
        factory = _teams.as_factory(target)
        if factory is None or (team := run_apart(factory.sample())) is None:
            return None
        if options:
            raise UsageError(f"A team takes only its task, not {', '.join(options)}. Set that in its factory.")
        parts = _teams.parts_of(team)

        def check_input(input: Any) -> None:
            _teams.check_unattended(
                parts
            )  # Only a search checks inputs, and a deployment may well have a person to ask.
            _teams.as_task(input)

        return Agent(
            run=functools.partial(_teams.run, factory),
            check_roles=functools.partial(_teams.check_roles, team),
            roles=lambda: filter(None, (role_of(part) for part in parts if AssistantAgent in type(part).__mro__)),
            check_model=_clients.check_model,
            check_input=check_input,
            converse=functools.partial(_teams.converse, factory),
            check_turn=_teams.as_task,
            sources=_teams.survey(factory.build, team),
            tools=lambda: filter(None, map(_tools.describe, parts)),
        )


integration = AutoGen()


def optimize_team(build: Build, **keywords: Unpack[SearchKeywords]) -> Result:
    """Find the best model for each agent of the team, or for the one agent, that `build()` makes afresh for a trial.

    Roles are agents' names, or what `role` gave them; a speaker selector is `selector`, and Magentic-One's lead is
    `orchestrator`. The keywords are those of `rolecast.optimize`. The scorer gets the `TaskResult`.
    """
    return plugin.search(integration, Factory(build), {}, keywords)


async def aoptimize_team(build: Build, **keywords: Unpack[SearchKeywords]) -> Result:
    """`optimize_team`, on the running event loop."""
    return await plugin.asearch(integration, Factory(build), {}, keywords)
