"""Runs a crew on fresh state for each input."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from rolecast import UsageError
from rolecast.plugin import References, Tool
from rolecast_crewai import _tools
from rolecast_crewai._roles import SHARED_MEMORY, has_memory, name_of

_PLACEHOLDER = re.compile(r"[A-Za-z_][\w-]*")  # CrewAI lists the braces of JSON in a prompt too.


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

    def sources(self) -> list[object]:
        return [part for part in self._parts() if part]

    def tools(self) -> list[Tool]:
        return [_tools.describe(tool) for holder in (*self._agents, *self._crew.tasks) for tool in holder.tools or ()]

    def _parts(self) -> Iterator[object]:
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
