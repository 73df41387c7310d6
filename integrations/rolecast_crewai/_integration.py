"""Runs a crew on fresh state for each input, with each agent as a role. Its calls are met on the wire."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import crewai
from crewai.memory.storage.kickoff_task_outputs_storage import KickoffTaskOutputsSQLiteStorage
from crewai.telemetry import Telemetry
from crewai.tools import BaseTool
from crewai.tools.agent_tools.base_agent_tools import BaseAgentTool
from crewai.tools.base_tool import Tool as FunctionTool
from crewai.utilities.string_utils import sanitize_tool_name

from rolecast import UsageError
from rolecast._adapters import References, hook_attributes, is_marked, is_named
from rolecast.plugin import (
    Agent,
    Integration,
    Patches,
    Tool,
    active,
    as_tool,
    default_role,
    handles_tools,
    in_trial,
    stop_search,
)

UNMARKED = "agent"
SHARED_MEMORY = (
    "The crew has memory, through which one trial can read another's answers, and which keeps what trials write. "
    "Search with memory=False."
)

_PLACEHOLDER = re.compile(r"[A-Za-z_][\w-]*")  # CrewAI lists the braces of JSON in a prompt too.


def name_of(agent: Any) -> str:
    """As written, before inputs fill its placeholders, so that it is the same for every datapoint."""
    return " ".join((agent._original_role or agent.role).split()) or UNMARKED


def has_memory(*holders: Any) -> bool:
    return any(getattr(holder, "memory", None) for holder in holders)


def in_its_role(method: Any) -> Any:
    def hook(agent: Any, *args: Any, **kwargs: Any) -> Any:
        with _explained(agent):
            return _named(agent, method)(agent, *args, **kwargs)

    async def async_hook(agent: Any, *args: Any, **kwargs: Any) -> Any:
        with _explained(agent):
            return await _named(agent, method)(agent, *args, **kwargs)

    return async_hook if inspect.iscoroutinefunction(method) else hook


def _named(agent: Any, method: Any) -> Any:
    """A mark around the crew covers all of it, and `agent` covers those of its agents that a combo doesn't name."""
    if not active() or is_marked():
        return method
    name = name_of(agent)
    return default_role(UNMARKED if is_named(UNMARKED) and not is_named(name) else name)(method)


@contextmanager
def _explained(agent: Any) -> Iterator[None]:
    """What trials share is no model's doing, and mustn't pass for its score."""
    if in_trial() and has_memory(agent, agent.crew):
        stop_search(SHARED_MEMORY)
    try:
        yield
    except RuntimeError as error:
        if in_trial() and "Executor is already running" in str(error):
            stop_search(
                f"CrewAI's agent {name_of(agent)!r} was given two tasks at once. Trials can't share agents or tasks: "
                "pass the Crew itself to rolecast, or have your function run crew.copy().kickoff(...)."
            )
        raise


def describe(tool: BaseTool) -> Tool:
    body = vars(tool)["func"] if isinstance(tool, FunctionTool) else type(tool)._run
    return Tool(sanitize_tool_name(tool.name), body, tool.description, contained=isinstance(tool, BaseAgentTool))


def marking_bodies(tool: Any, name: str, body: Any) -> Any:
    if (name == "func") == issubclass(type(tool), FunctionTool) and handles_tools():
        return as_tool(describe(tool)._replace(function=body, description=""))
    return body


class Template:
    """The user's crew, of which only copies run."""

    def __init__(self, crew: Any) -> None:
        self._crew = crew
        self._agents = [*crew.agents, *filter(None, [crew.manager_agent])]
        self._placeholders = sorted(filter(_PLACEHOLDER.fullmatch, crew.fetch_inputs()))

    def run(self, input: Any) -> Any:
        inputs, crew = self._inputs(input), self._crew.copy()
        output = crew.kickoff(inputs=inputs)
        if hasattr(output, "raw"):
            return output
        for _ in output:  # A stream has its result once it has been read.
            pass
        return output.result

    def check_input(self, input: Any) -> None:
        if has_memory(self._crew, *self._agents):
            raise UsageError(SHARED_MEMORY)
        self._inputs(input)

    def check_roles(self, roles: Collection[str]) -> None:
        """CrewAI adds agents of its own to manage, plan and guard, so only a near miss is refused."""
        References(list).check_roles(roles, list(map(name_of, self._agents)), more=True)

    def tools(self) -> list[Tool]:
        return [describe(tool) for holder in (*self._agents, *self._crew.tasks) for tool in holder.tools or ()]

    def parts(self) -> Iterator[object]:
        crew = self._crew
        yield from (crew.process.value, *crew.before_kickoff_callbacks, *crew.after_kickoff_callbacks)
        for agent in self._agents:
            yield from (agent.role, agent.goal, agent.backstory, getattr(agent.llm, "model", None))
        for task in crew.tasks:
            yield from (task.description, task.expected_output, task.agent and task.agent.role)
            yield from (task.output_pydantic, task.output_json, task.guardrail)
        for tool in self.tools():
            yield from tool[:3]

    def _inputs(self, input: Any) -> dict[str, Any]:
        if self._crew._inputs:
            raise UsageError(
                "This crew has already run, and its copies would all keep that run's inputs. Build it again."
            )
        names = self._placeholders
        if not isinstance(input, Mapping) and len(names) == 1:
            return {names[0]: input}
        if isinstance(input, Mapping) and (self._crew.before_kickoff_callbacks or input.keys() >= set(names)):
            return dict(input)
        wanted = f"a dict with {', '.join(names)}" if names else "a dict, and has no {placeholder} for it in any task"
        raise UsageError(f"The crew's input must be {wanted}; not {input!r:.200}.")


class CrewAI(Integration):
    tool_class = BaseTool
    patches = Patches("CrewAI")

    def install(self) -> None:
        for name in ("execute_task", "aexecute_task", "kickoff", "kickoff_async"):
            self.patches.wrap(crewai.Agent, name, in_its_role)
        hook_attributes(self.patches, BaseTool, {"func", "_run", "_arun"}, marking_bodies)
        for name in ("_initialize_db", "add", "load", "delete_all"):
            self.patches.wrap(KickoffTaskOutputsSQLiteStorage, name, _skipped_in_trials)
        self.patches.wrap(crewai.Task, "_save_file", _skipped_in_trials)
        self.patches.wrap(Telemetry, "_should_execute_telemetry", _skipped_in_trials)
        for owner, name in ((crewai.Task, "_save_artifact"), (sys.modules.get("crewai.execution"), "_start_tracing")):
            if hasattr(owner, name):  # Early versions have neither.
                self.patches.wrap(owner, name, _skipped_in_trials)

    def describe_tool(self, value: object) -> Tool | None:
        return describe(value) if isinstance(value, BaseTool) else None

    def adapt(self, target: Any, **options: Any) -> Agent | None:
        if not isinstance(target, crewai.Crew):
            return None
        if options:
            raise UsageError(f"A crew takes only its inputs, not {', '.join(options)}. Put them in each datapoint.")
        crew = Template(target)
        sources = list(filter(None, crew.parts()))
        return Agent(crew.run, crew.check_roles, sources=sources, check_input=crew.check_input, tools=crew.tools)


def _skipped_in_trials(method: Any) -> Any:
    """Trials would overwrite a task's `output_file` and the run that `crewai replay` resumes, or be uploaded."""
    nothing: object = [] if method.__name__ == "load" else None
    return lambda *args, **kwargs: nothing if in_trial() else method(*args, **kwargs)


integration = CrewAI()
