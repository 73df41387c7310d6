"""What a search runs, as the user gave it."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rolecast._engine.calls.hooks import available_integrations, check_adapter
from rolecast._engine.domain.integration import Agent, ConversationSetting, Integration
from rolecast._util.entry_points import load_plugin
from rolecast._util.errors import UsageError
from rolecast._util.importing import import_object
from rolecast._util.langgraph_json import Project, split_reference

RETURNED_A_GRAPH = (
    "The agent returned a graph, not an answer, so it seems to be a factory. One is recognised if it takes nothing or "
    "a config. Give its other arguments with functools.partial, and annotate it with -> CompiledStateGraph."
)


class NotAnAgent(UsageError):
    def __init__(self, message: str, reason: str = "") -> None:
        """`reason` is for the command line, which has no entry points."""
        super().__init__(message)
        self.reason = reason or message


@dataclass(frozen=True)
class Target:
    """An agent as the user gave it. Unlike an `Agent`, it can be sent to another process."""

    given: Any
    """An agent, or a reference to one such as `app.py:graph` or `langgraph.json`."""
    integration: Integration | None
    options: Mapping[str, Any]
    folder: str = field(default_factory=os.getcwd)
    configured: Mapping[str, Any] = field(default_factory=dict)
    """Further options, from the config file or the command line: each a table, or a reference to an object."""
    prefers_async: bool = False
    conversation: ConversationSetting | None = None

    def load(self) -> Agent:
        given, integration, options = self.given, self.integration, dict(self.options)
        folder = self.folder if os.path.isdir(self.folder) else os.curdir
        if isinstance(given, str) and (in_project := split_reference(given)):
            project = Project.read(Path(folder, os.path.expanduser(in_project[0])))
            given, integration = project.load(in_project[1]), load_plugin("integration", "langgraph")
            options["server"] = {"index": project.store_index()}
        elif isinstance(given, str):
            given = import_object(given, folder)
        for name, value in self.configured.items():  # After the agent, whose project they may import from.
            options[name] = import_object(value, folder) if isinstance(value, str) else value
        agent = adapt(integration, given, options)
        agent = replace(agent, run=agent.arun) if self.prefers_async and agent.arun else agent
        return self.conversation._around(agent) if self.conversation else agent

    def in_conversation(self, agent: Agent, conversation: ConversationSetting | None) -> tuple[Target, Agent]:
        """This target and the agent that it loaded, as they run datapoints that are conversations, if these are."""
        if conversation is None:
            return self, agent
        return replace(self, conversation=conversation), conversation._around(agent)

    def integrations(self) -> list[Integration]:
        """Those whose hooks its trials need. Call it after `load`, which may import a framework."""
        found = available_integrations()
        if self.integration is None or type(self.integration) in map(type, found):
            return found
        return [*found, self.integration]


def adapt(integration: Integration | None, target: Any, options: Mapping[str, Any]) -> Agent:
    """With no integration named, any that recognises the target takes it, and else it is a plain function."""
    check_adapter(target)
    for candidate in [integration] if integration else available_integrations():
        if (agent := candidate.adapt(target, **options)) is not None:
            check_adapter(candidate)
            return agent
    if integration is not None or not callable(target):
        raise NotAnAgent(
            f"This entry point can't run a {type(target).__name__}. "
            "Pass what its framework builds, or pass a function of one input to rolecast.optimize.",
            f"its type is {type(target).__name__}.",
        )
    try:
        with suppress(ValueError):  # Some built-ins have no signature.
            inspect.signature(target).bind("input")
    except TypeError as error:
        raise NotAnAgent(f"The agent must take one argument, a datapoint's input: {error}.") from None
    if options:
        raise UsageError(
            f"A plain function takes only its input, not {', '.join(options)}. Use functools.partial or a lambda."
        )
    return Agent(target, sources=(target,))


def is_a_graph(output: object) -> bool:
    """By name, as the core imports no framework."""
    kinds = (kind for kind in type(output).__mro__ if str(kind.__module__).startswith("langgraph."))
    return any(kind.__name__ in ("Pregel", "StateGraph") for kind in kinds)
