"""Makes a function that builds a team ready for trials."""

from __future__ import annotations

import functools
from typing import Any

from rolecast import UsageError
from rolecast.plugin import Agent, run_apart
from rolecast_autogen import _clients, _running, _tools
from rolecast_autogen._conversation import converse
from rolecast_autogen._factories import as_factory
from rolecast_autogen._survey import check_roles, check_unattended, parts_of, survey


def adapt(target: Any, **options: Any) -> Agent | None:
    factory = as_factory(target)
    if factory is None or (team := run_apart(factory.sample())) is None:
        return None
    if options:
        raise UsageError(f"A team takes only its task, not {', '.join(options)}. Set that in its factory.")
    parts = parts_of(team)

    def check_input(input: Any) -> None:
        check_unattended(parts)  # Only a search checks inputs, and a deployment may well have a person to ask.
        _running.as_task(input)

    return Agent(
        run=functools.partial(_running.run, factory),
        check_roles=functools.partial(check_roles, team),
        check_model=_clients.check_model,
        check_input=check_input,
        converse=functools.partial(converse, factory),
        check_turn=_running.as_task,
        sources=survey(factory.build, team),
        tools=lambda: filter(None, map(_tools.describe, parts)),
    )
