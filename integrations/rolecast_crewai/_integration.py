"""What the core gets through the entry point. The calls themselves are swapped and counted on the wire."""

from __future__ import annotations

import sys
from typing import Any

import crewai
from crewai.memory.storage.kickoff_task_outputs_storage import KickoffTaskOutputsSQLiteStorage
from crewai.telemetry import Telemetry
from crewai.tools import BaseTool

from rolecast import UsageError
from rolecast.plugin import Agent, Integration, Patches, Tool, in_trial
from rolecast_crewai import _crews, _roles, _tools


class CrewAI(Integration):
    tool_class = BaseTool
    patches = Patches("CrewAI")

    def install(self) -> None:
        for name in ("execute_task", "aexecute_task", "kickoff", "kickoff_async"):
            self.patches.wrap(crewai.Agent, name, _roles.in_its_role)
        self.patches.wrap(BaseTool, "__getattribute__", _tools.marking_bodies)
        for name in ("_initialize_db", "add", "load", "delete_all"):
            self.patches.wrap(KickoffTaskOutputsSQLiteStorage, name, _skipped_in_trials)
        self.patches.wrap(crewai.Task, "_save_file", _skipped_in_trials)
        self.patches.wrap(Telemetry, "_should_execute_telemetry", _skipped_in_trials)
        for owner, name in ((crewai.Task, "_save_artifact"), (sys.modules.get("crewai.execution"), "_start_tracing")):
            if hasattr(owner, name):  # Early versions have neither.
                self.patches.wrap(owner, name, _skipped_in_trials)

    def describe_tool(self, value: object) -> Tool | None:
        return _tools.describe(value) if isinstance(value, BaseTool) else None

    def adapt(self, target: Any, **options: Any) -> Agent | None:
        if not isinstance(target, crewai.Crew):
            return None
        if options:
            raise UsageError(f"A crew takes only its inputs, not {', '.join(options)}. Put them in each datapoint.")
        crew = _crews.Template(target)
        return Agent(crew.run, crew.check_roles, sources=crew.sources(), check_input=crew.check_input, tools=crew.tools)


def _skipped_in_trials(method: Any) -> Any:
    """Trials would overwrite a task's `output_file` and the run that `crewai replay` resumes, or be uploaded."""
    nothing: object = [] if method.__name__ == "load" else None
    return lambda *args, **kwargs: nothing if in_trial() else method(*args, **kwargs)


integration = CrewAI()
