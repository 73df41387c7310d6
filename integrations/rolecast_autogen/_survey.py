"""What can be told of a team before it runs: its roles, its sources and the state that it holds."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from autogen_agentchat.agents import UserProxyAgent
from autogen_agentchat.agents._user_proxy_agent import cancellable_input
from autogen_agentchat.base import ChatAgent, Team, TerminationCondition
from autogen_core import AgentRuntime
from autogen_core.model_context import ChatCompletionContext
from autogen_core.tools import BaseTool, Workbench

from rolecast import UsageError
from rolecast.plugin import References, is_library, walk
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


def parts_of(root: object) -> Iterator[Any]:
    """A team's agents, inner teams, tools and state, each once, whichever attribute holds them."""
    for value in walk([root], _held_by):
        if isinstance(value, (*_HOLDERS, ChatCompletionContext)) or AgentRuntime in type(value).__mro__:
            yield value


def _held_by(value: object) -> Iterable[object]:
    if isinstance(value, (list, tuple, dict)):
        return value.values() if isinstance(value, dict) else value
    return vars(value).values() if isinstance(value, _HOLDERS) else ()


def is_autogens(module: str | None) -> bool:
    return is_library(module, ("autogen_",))


def _named_like_autogens(module: str | None) -> bool:
    """What stored studies' hashes left out."""
    return (module or "").startswith("autogen_")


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


class Survey:
    def __init__(self, team: ChatAgent | Team) -> None:
        self.parts = list(parts_of(team))

    def check_roles(self, roles: Collection[str]) -> None:
        members = [part for part in self.parts if isinstance(part, (ChatAgent, Team))]
        if all(role in map(role_of, members) for role in roles):
            return
        references = References()
        reached = references.follow(*self.code())
        members += [part for value in reached for part in _members_of(value)]
        known = list(dict.fromkeys(filter(None, map(role_of, members))))
        for member in members:
            if isinstance(member, ChatAgent) and member.name in roles and member.name not in known:
                raise UsageError(f"No role {member.name!r}: that agent has the role {role_of(member)!r}.")
        # A custom agent names its own class and bases without building anything.
        custom = (type(part) for part in self.parts if not is_autogens(type(part).__module__))
        bases = {base for kind in custom for base in kind.__mro__}
        classes = (value for value in reached if isinstance(value, type) and value not in bases)
        makes_agents = any(issubclass(kind, (ChatAgent, Team)) for kind in classes)
        references.check_roles(roles, known, makes_agents=makes_agents)

    def check_unattended(self) -> None:
        for part in self.parts:
            if waits_for_keyboard(part):
                raise UsageError(
                    f"Agent {part.name!r} would wait for the keyboard in every trial. "
                    "For a search, give it an input_func that answers as your users would, or pass conversation=."
                )

    def code(self) -> list[object]:
        return [code for part in self.parts for code in _code_of(part)]

    def sources(self) -> Iterator[object]:
        for part in self.parts:
            yield from _code_of(part, _named_like_autogens)
            settings = vars(part)
            yield from (str(settings[name]) for name in (*_PROMPTS, *_LIMITS) if name in settings)
            yield from (message.content for message in settings.get("_system_messages") or ())
            if isinstance(part, BaseTool):
                yield json.dumps(part.schema, sort_keys=True, default=str)
            elif isinstance(part, (ChatAgent, Team)):
                yield f"{type(part).__name__} {role_of(part)}"


def _members_of(value: object) -> list[Any]:
    if not issubclass(type(value), _HOLDERS):
        return []
    return [part for part in parts_of(value) if isinstance(part, (ChatAgent, Team))]


def _code_of(part: Any, left_out: Callable[[str | None], bool] = is_autogens) -> Iterator[object]:
    """The user's code that a part runs: its class, if that is theirs, and the functions that it holds."""
    if not left_out(type(part).__module__):
        yield type(part)
    if isinstance(part, _HOLDERS):
        for value in vars(part).values():
            module = getattr(value, "__module__", None)
            if callable(value) and not isinstance(value, _HOLDERS) and not left_out(module):
                yield value
