"""Makes an agent ready for trials."""

from __future__ import annotations

import functools
from typing import Any

import agents

from rolecast.plugin import Agent
from rolecast_openai_agents import _clients, _running, _tools
from rolecast_openai_agents._conversation import converse
from rolecast_openai_agents._survey import Survey


def adapt(target: Any, **options: Any) -> Agent | None:
    if not isinstance(target, agents.Agent):
        return None
    run = _running.Workflow.checked(target, options)
    survey = Survey(target, run.run_config)
    return Agent(
        run=run.once,
        converse=functools.partial(converse, run),
        check_roles=survey.check_roles,
        check_model=_clients.check_model,
        check_input=run.check_input,
        sources=survey,
        tools=lambda: filter(None, map(_tools.describe, survey.tools())),
    )
