"""What can be told of a team before it runs: its roles, its sources and the state that it holds."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from autogen_agentchat.agents import UserProxyAgent
from autogen_agentchat.agents._user_proxy_agent import cancellable_input
from autogen_agentchat.base import ChatAgent, Team, TerminationCondition
from autogen_core import AgentRuntime
from autogen_core.model_context import ChatCompletionContext
from autogen_core.tools import BaseTool, Workbench

from rolecast import UsageError
from rolecast.plugin import References, walk
from rolecast_autogen._marks import role_of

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
