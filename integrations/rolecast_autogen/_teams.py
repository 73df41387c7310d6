"""Builds a team for each trial, gives its agents their roles, and runs it."""

from __future__ import annotations

import asyncio
import functools
import inspect
import logging
import types
import weakref
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias, TypeVar, cast

from autogen_agentchat.agents import UserProxyAgent
from autogen_agentchat.agents._user_proxy_agent import cancellable_input
from autogen_agentchat.base import ChatAgent, TaskResult, Team, TerminationCondition
from autogen_agentchat.messages import (
    BaseChatMessage,
    HandoffMessage,
    MessageFactory,
    TextMessage,
    UserInputRequestedEvent,
)
from autogen_agentchat.teams import BaseGroupChat, MagenticOneGroupChat, SelectorGroupChat
from autogen_core import AgentRuntime, CancellationToken, SingleThreadedAgentRuntime
from autogen_core.model_context import ChatCompletionContext
from autogen_core.tools import BaseTool, Workbench

import rolecast
from rolecast import RolecastError, UsageError
from rolecast._adapters import References, as_chat, is_chat, is_library, read_input, read_messages, walk
from rolecast.plugin import Patches, User, in_trial

T = TypeVar("T")

SELECTOR = "selector"
ORCHESTRATOR = "orchestrator"
_MARK = "_rolecast_role"
# A team's manager is made later, by the runtime, and knows its team only by id.
_marked_teams: weakref.WeakValueDictionary[str, Team] = weakref.WeakValueDictionary()

_HOLDERS = (ChatAgent, Team, BaseTool, Workbench, TerminationCondition)
_STATE: dict[Any, str] = {
    ChatAgent: "would mix the messages of every trial",
    Team: "runs one task at a time",
    ChatCompletionContext: "would mix the messages of every trial",
    TerminationCondition: "would count every trial's messages, and stop them all at once",
    AgentRuntime: "belongs to one event loop, and would keep every trial's agents",
}
_PROMPTS = ("_description", "_selector_prompt", "_final_answer_prompt", "_instruction", "_response_prompt")
_LIMITS = ("_max_turns", "_max_tool_iterations", "_reflect_on_tool_use", "_max_messages", "_termination_text")

Build: TypeAlias = Callable[[], ChatAgent | Team | Awaitable[ChatAgent | Team]]

Work: TypeAlias = Callable[[Any, CancellationToken], Awaitable[TaskResult]]
_errors: ContextVar[list[Exception] | None] = ContextVar("rolecast_autogen_errors", default=None)
"""What agents have raised in this run. AutoGen hands on only their text."""


def role(name: str) -> Callable[[T], T]:
    """Name the role of an agent class, an agent or a function that builds one. Several agents may share a role.

    On a `SelectorGroupChat` or a `MagenticOneGroupChat`, it names the role of the team's own model.
    """
    rolecast.role(name)  # Checks the name, and tells deployments that it isn't a slip.

    def decorate(target: T) -> T:
        if isinstance(target, type) and issubclass(target, ChatAgent):
            return cast(T, _mark_class(target, name))
        if callable(target) and not isinstance(target, (type, ChatAgent, Team)):
            return cast(T, _mark_factory(target, name))
        return _mark(target, name)

    return decorate


def role_of(member: ChatAgent | Team) -> str | None:
    """None for a team that calls no model of its own."""
    if mark := getattr(member, _MARK, None):
        return str(mark)
    if isinstance(member, ChatAgent):
        return member.name
    if isinstance(member, SelectorGroupChat):
        return SELECTOR
    return ORCHESTRATOR if isinstance(member, MagenticOneGroupChat) else None


def role_of_manager(team_id: str, default: str) -> str:
    return getattr(_marked_teams.get(team_id), _MARK, default)


def _mark(target: T, name: str) -> T:
    if isinstance(target, (SelectorGroupChat, MagenticOneGroupChat)):
        _marked_teams[target._team_id] = target
    elif isinstance(target, Team):
        raise UsageError(f"A {type(target).__name__} has no model of its own. Put role({name!r}) on its agents.")
    elif not isinstance(target, ChatAgent):
        raise UsageError(
            f"role({name!r}) takes an AutoGen agent, its class or a function that builds one, not {target!r:.80}. "
            "For a function that calls a model itself, use rolecast.role."
        )
    setattr(target, _MARK, name)
    return target


def _mark_class(kind: type, name: str) -> type:
    # AutoGen's own classes, and one that has another role already, are in use elsewhere.
    if kind.__module__.startswith(("autogen_agentchat.", "autogen_ext.")) or vars(kind).get(_MARK, name) != name:
        same = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, "__doc__": kind.__doc__}
        kind = types.new_class(kind.__name__, (kind,), exec_body=lambda members: members.update(same))
    setattr(kind, _MARK, name)
    return kind


def _mark_factory(build: Callable[..., Any], name: str) -> Callable[..., Any]:
    def mark(built: Any) -> Any:
        for agent in built if isinstance(built, (list, tuple)) else [built]:
            _mark(agent, name)
        return built

    async def mark_later(built: Awaitable[Any]) -> Any:
        return mark(await built)

    def marking(*args: Any, **kwargs: Any) -> Any:
        built = build(*args, **kwargs)
        return mark_later(built) if inspect.isawaitable(built) else mark(built)

    async def amarking(*args: Any, **kwargs: Any) -> Any:
        return await marking(*args, **kwargs)

    return functools.wraps(build)(amarking if inspect.iscoroutinefunction(build) else marking)


def waits_for_keyboard(part: object) -> bool:
    return isinstance(part, UserProxyAgent) and part.input_func in (input, cancellable_input)


def survey(*roots: object) -> References:
    return References(lambda: roots, _defined_by, ("autogen_", "rolecast"))


def parts_of(team: object) -> list[Any]:
    """A team's agents, inner teams, tools and state, each once."""
    return list(filter(_is_part, survey(team).parts))


def _is_part(value: object) -> bool:
    return any(kind in type(value).__mro__ for kind in (*_HOLDERS, *_STATE))  # isinstance would wake a lazy proxy.


def _defined_by(part: Any) -> Iterator[object]:
    """The parts and functions that one of AutoGen's objects holds in any attribute, and its prompts and limits."""
    if issubclass(type(part), _HOLDERS):
        held = vars(part)
        yield from (value for value in walk(held.values(), _items) if _is_part(value) or callable(value))
        yield from (str(held[name]) for name in (*_PROMPTS, *_LIMITS) if name in held)
        yield from (message.content for message in held.get("_system_messages") or ())


def _items(value: object) -> Iterable[object]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, (list, tuple)) else ()


def check_nothing_shared(first: object, second: object) -> None:
    earlier = {id(part) for part in parts_of(first)}
    for part in parts_of(second):
        harm = next((harm for kind, harm in _STATE.items() if kind in type(part).__mro__), None)
        if harm and id(part) in earlier:
            what = f"agent {part.name!r}" if isinstance(part, ChatAgent) else type(part).__name__
            raise UsageError(
                f"The factory hands back the same {what} each time, which {harm}. "
                "Create it inside the factory. Model clients and plain tools may be shared."
            )


def check_unattended(parts: Iterable[Any]) -> None:
    for part in filter(waits_for_keyboard, parts):
        raise UsageError(
            f"Agent {part.name!r} would wait for the keyboard in every trial. "
            "For a search, give it an input_func that answers as your users would, or pass conversation=."
        )


def check_roles(team: object, roles: Collection[str]) -> None:
    found = survey(team)
    members = found.instances(ChatAgent, Team)
    known = list(dict.fromkeys(filter(None, map(role_of, members))))
    for member in members:
        if isinstance(member, ChatAgent) and member.name in roles and member.name not in known:
            raise UsageError(f"No role {member.name!r}: that agent has the role {role_of(member)!r}.")
    found.check_roles(roles, known, more=found.names_a_class(ChatAgent, Team))


@dataclass(frozen=True)
class Factory:
    """A function that builds a team."""

    build: Build
    certain: bool = True
    """The user said that it builds a team."""

    def __post_init__(self) -> None:
        _refuse_live(self.build)
        if not _accepts(self.build):
            raise UsageError(
                f"optimize_team takes a function of no arguments that builds a team or agent, not {self.build!r:.80}. "
                "Give it its arguments with functools.partial; for a function of one input, use rolecast.optimize."
            )

    async def fresh(self) -> Any:
        built = self.build()
        return await built if inspect.isawaitable(built) else built

    async def sample(self) -> object:
        """A team to look at, which is never run. None if it turns out to build something else."""
        try:
            first = await self.fresh()
            second = await self.fresh() if isinstance(first, (ChatAgent, Team)) else None
        except RolecastError:
            raise
        except Exception as error:
            raise UsageError(f"The team's factory raised {type(error).__name__}: {error}") from error
        if second is not None:
            check_nothing_shared(first, second)
            return first
        if self.certain:
            raise UsageError(f"The factory must return an AutoGen team or agent, and it returned {first!r:.80}.")
        return None


def as_factory(target: Any) -> Factory | None:
    """It calls nothing. A function that can take an input is a plain function, even if it could do without one."""
    if isinstance(target, Factory):
        return target
    _refuse_live(target)
    if _accepts(target) and not _accepts(target, "input") and _may_use_autogen(target):
        return Factory(target, certain=False)
    return None


def _refuse_live(target: object) -> None:
    if isinstance(target, (ChatAgent, Team)):
        reason = (
            "A team runs one task at a time, and its agents remember each"
            if isinstance(target, Team)
            else "An agent remembers each task"
        )
        raise UsageError(
            f"This {type(target).__name__} is already built. {reason}, so runs would see each other's messages. "
            "Pass a function that builds a new one, as in optimize_team(build_team). "
            "In production, you may also run it yourself inside `with rolecast.use(...)`."
        )


def _accepts(function: Any, *arguments: object) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except (TypeError, ValueError):
        return False
    return True


def _may_use_autogen(function: object) -> bool:
    found = survey(function)
    kinds = [*found.instances(type), *map(type, found.reached)]
    modules = [base.__module__ for kind in kinds for base in kind.__mro__]
    modules += [module.__name__ for module in found.instances(ModuleType)]
    return any(is_library(module, ("autogen_",)) for module in modules) or not found.is_complete()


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
    if is_chat(items) and not all(map(_as_message, items)):
        items = as_chat(read_messages(items))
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


class _UserLeft(Exception):
    """Stops a team that is waiting for a user who has no more to say."""


async def converse(factory: Factory, turn: Any, user: User) -> TaskResult:
    return await on_fresh_team(factory, lambda team, token: _Chat(team, token, user).run(turn))


class _Chat:
    def __init__(self, team: Any, token: CancellationToken, user: User) -> None:
        self._team, self._token, self._user = team, token, user
        self._typed: asyncio.Queue[Any] = asyncio.Queue()
        self._proxies = {part.name: part for part in parts_of(team) if waits_for_keyboard(part)}
        for proxy in self._proxies.values():
            proxy.input_func, proxy._is_async = self._type, True
        self._over = False

    async def run(self, turn: Any) -> TaskResult:
        task = as_task(turn)
        while True:
            result = await self._run_task(task)
            last, result.messages = result.messages[-1] if result.messages else None, _as_heard(result.messages)
            if self._over or (turn := await self._user.reply(result)) is None:
                return result
            task = as_task(turn)
            if isinstance(last, HandoffMessage) and isinstance(task, str) and not self._has_member(last.target):
                task = [HandoffMessage(source=last.target, target=last.source, content=task)]  # As a Swarm requires.

    async def _run_task(self, task: Any) -> TaskResult:
        said: list[Any] = []
        heard, failure = 0, None
        try:
            async for event in self._team.run_stream(task=task, cancellation_token=self._token):
                if isinstance(event, UserInputRequestedEvent) and event.source in self._proxies:
                    try:
                        turn = await self._user.reply(TaskResult(messages=_as_heard(said[heard:])))
                    except Exception as error:  # The team must be stopped first.
                        turn, failure = None, error
                    heard, self._over = len(said) + 1, turn is None  # The next message is that turn.
                    self._typed.put_nowait(turn)
                elif not type(event).__name__.endswith("ChunkEvent"):
                    said.append(event)
        except RuntimeError:
            if not self._over:
                raise
        if failure is not None:
            raise failure
        if self._over:
            return TaskResult(messages=said, stop_reason="The user left.")
        result: TaskResult = said[-1]
        # The user may have ended it, as with TextMentionTermination("APPROVE"), and has heard all that there is.
        self._over = heard == len(said) - 1
        return result

    async def _type(self, prompt: str, token: CancellationToken | None) -> str:
        if (turn := await self._typed.get()) is None:
            raise _UserLeft
        return task if isinstance(task := as_task(turn), str) else "\n".join(message.to_text() for message in task)

    def _has_member(self, name: str) -> bool:
        return any(getattr(part, "name", None) == name for part in parts_of(self._team))


def _as_heard(messages: Sequence[Any]) -> list[Any]:
    """A closing handoff's stock text gives way to what the model said with it, or else before it."""
    last = messages[-1] if messages else None
    if not isinstance(last, HandoffMessage) or not last.content.startswith(f"Transferred to {last.target},"):
        return list(messages)
    words = (message.content for message in last.context if isinstance(message.content, str))
    return [*messages[:-1], *(TextMessage(source=last.source, content=text) for text in words)]
