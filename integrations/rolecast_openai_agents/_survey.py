"""What can be told of a workflow before it runs: its agents, and the code and text that define them."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from agents import Agent, FunctionTool, Handoff, InputGuardrail, OutputGuardrail, RunConfig

from rolecast.plugin import References, walk
from rolecast_openai_agents._versions import function_of

UNMARKED = "agent"
"""The role of a call that a tool or a guardrail makes through an SDK of its own."""


class _Found(NamedTuple):
    agents: list[Agent[Any]]
    code: list[object]
    references: References
    makes_agents: bool


class Survey(Sequence[object]):
    """The sources of a workflow. It looks only when asked, as a deployment adapts its agent for every run."""

    def __init__(self, root: Agent[Any], run_config: RunConfig | None) -> None:
        self._roots: list[object] = [root]
        if run_config is not None:
            self._roots += [*(run_config.input_guardrails or ()), *(run_config.output_guardrails or ())]

    def check_roles(self, roles: Collection[str]) -> None:
        found = self._found
        known = list(dict.fromkeys(agent.name for agent in found.agents))
        named = [role for role in roles if role != UNMARKED or not found.code]
        found.references.check_roles(named, known, makes_agents=found.makes_agents)

    def tools(self) -> list[object]:
        """Of the agents that handoffs and agents used as tools lead to."""
        return [tool for part in walk(self._roots, _parts) if isinstance(part, Agent) for tool in part.tools]

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, at: Any) -> Any:
        return self._sources[at]

    @cached_property
    def _sources(self) -> list[object]:
        # Sorted, as the order in which they are found depends on the hash seed.
        code = sorted(self._found.code, key=lambda each: str(getattr(each, "__qualname__", type(each).__qualname__)))
        return [*sorted(map(_definition, self._found.agents)), *code]

    @cached_property
    def _found(self) -> _Found:
        references, pending = References(), list(self._roots)
        seen: dict[int, object] = {}
        code: list[object] = []
        makes_agents = False
        while pending:
            part = pending.pop(0)
            if id(part) in seen:
                continue
            seen[id(part)] = part
            pending += _parts(part)
            for function in filter(callable, _code(part)):
                code.append(function)
                reached = references.follow(function)
                pending += [value for value in reached if issubclass(type(value), (Agent, FunctionTool, Handoff))]
                makes_agents |= any(isinstance(value, type) and issubclass(value, Agent) for value in reached)
                makes_agents |= "clone" in getattr(getattr(function, "__code__", None), "co_names", ())
        return _Found([part for part in seen.values() if isinstance(part, Agent)], code, references, makes_agents)


def _parts(part: object) -> list[object]:
    if isinstance(part, Agent):
        return [*part.handoffs, *part.tools, *part.input_guardrails, *part.output_guardrails]
    if isinstance(part, Handoff):
        return [part._agent_ref()] if part._agent_ref else []
    if isinstance(part, FunctionTool):
        return [part._agent_instance, *(part.tool_input_guardrails or ()), *(part.tool_output_guardrails or ())]
    return []


def _code(part: object) -> Iterator[object]:
    if isinstance(part, Agent):
        yield from (part.instructions, part.prompt, part.tool_use_behavior)
        if part.hooks:
            yield type(part.hooks)
    elif isinstance(part, Handoff):
        yield part.input_filter
        if part._agent_ref is None:
            yield part.on_invoke_handoff
    elif isinstance(part, FunctionTool):
        if part._agent_instance is None:
            yield function_of(part)
    elif isinstance(part, (InputGuardrail, OutputGuardrail)) or hasattr(part, "guardrail_function"):
        yield part.guardrail_function


def _definition(agent: Agent[Any]) -> str:
    output = agent.output_type
    schema = getattr(output, "model_json_schema", None)
    tools = [
        [tool.name, tool.description, tool.params_json_schema] if isinstance(tool, FunctionTool) else tool.name
        for tool in agent.tools
    ]
    return json.dumps(
        [
            agent.name,
            agent.handoff_description,
            [None if callable(text) else text for text in (agent.instructions, agent.prompt)],
            tools,
            [each.agent_name if isinstance(each, Handoff) else each.name for each in agent.handoffs],
            schema() if schema else getattr(output, "__name__", None),
        ],
        sort_keys=True,
        default=lambda value: type(value).__name__,
    )
