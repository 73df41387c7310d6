"""What can be told of a workflow before it runs: its agents, and the code and text that define them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from agents import Agent, FunctionTool, Handoff, InputGuardrail, OutputGuardrail, RunConfig
from agents.tool_guardrails import ToolInputGuardrail, ToolOutputGuardrail

from rolecast.plugin import References
from rolecast_openai_agents._versions import function_of

UNMARKED = "agent"
"""The role of a call that a tool or a guardrail makes through an SDK of its own."""


def survey(root: Agent[Any], run_config: RunConfig | None) -> References:
    guardrails = [*(run_config.input_guardrails or ()), *(run_config.output_guardrails or ())] if run_config else []
    return References(lambda: [root, *guardrails], _parts_of, ("agents", "rolecast"))


def check_roles(found: References, roles: Collection[str]) -> None:
    known = list(dict.fromkeys(agent.name for agent in found.instances(Agent)))
    named = [role for role in roles if role != UNMARKED or not found.code]
    clones = any("clone" in code.co_names for code in found.code)
    found.check_roles(named, known, more=clones or found.names_a_class(Agent))


def _parts_of(part: Any) -> list[object]:
    kind = type(part)  # Not isinstance, which would wake a lazy proxy.
    if issubclass(kind, Agent):
        texts = [part.name, part.handoff_description, part.instructions, part.prompt]
        code = [part.tool_use_behavior, part.hooks, part.output_type]
        return [*part.handoffs, *part.tools, *part.input_guardrails, *part.output_guardrails, *texts, *code]
    if issubclass(kind, Handoff):
        return [part._agent_ref() if part._agent_ref else part.on_invoke_handoff, part.input_filter]
    if issubclass(kind, FunctionTool):
        guardrails = [*(part.tool_input_guardrails or ()), *(part.tool_output_guardrails or ())]
        return [part.name, part.description, part._agent_instance or function_of(part), *guardrails]
    if issubclass(kind, (InputGuardrail, OutputGuardrail, ToolInputGuardrail, ToolOutputGuardrail)):
        return [part.guardrail_function]
    return []
