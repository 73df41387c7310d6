"""Makes an agent ready for trials."""

from __future__ import annotations

import functools
from typing import Any

import agents

from rolecast.plugin import Agent
from rolecast_openai_agents import _clients, _tools
from rolecast_openai_agents._conversation import converse
from rolecast_openai_agents._running import Workflow
from rolecast_openai_agents._survey import check_roles, survey


def adapt(target: Any, **options: Any) -> Agent | None:
    if not isinstance(target, agents.Agent):
        return None
    workflow = Workflow.checked(target, options)
    found = survey(target, workflow.run_config)

    def tools() -> list[object]:
        return [tool for part in found.parts if isinstance(part, agents.Agent) for tool in part.tools]

    return Agent(
        run=workflow.once,
        converse=functools.partial(converse, workflow),
        check_roles=functools.partial(check_roles, found),
        check_model=_clients.check_model,
        check_input=workflow.check_input,
        sources=found,
        tools=lambda: filter(None, map(_tools.describe, tools())),
    )
