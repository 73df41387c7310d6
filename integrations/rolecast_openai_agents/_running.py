"""Surveys a workflow, and runs it on one input or conversation, on any version of the SDK."""

from __future__ import annotations

import copy
import functools
import inspect
import json
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, fields
from typing import Any

import agents
from agents import (
    Agent,
    FunctionTool,
    Handoff,
    InputGuardrail,
    ItemHelpers,
    ModelBehaviorError,
    ModelSettings,
    OutputGuardrail,
    RunConfig,
    Runner,
    RunState,
    ToolApprovalItem,
)
from agents.mcp import MCPServer
from agents.models import get_default_model_settings
from agents.run import AgentRunner
from agents.tool_guardrails import ToolInputGuardrail, ToolOutputGuardrail
from agents.tracing import processors

from rolecast import Unavailable, UsageError
from rolecast._adapters import (
    References,
    Variables,
    around,
    as_chat,
    at_least,
    check_options,
    check_parameters,
    from_json,
    has_foreign_parts,
    is_chat,
    read_input,
    read_messages,
    report_write,
)
from rolecast.plugin import Patches, User, check_count, in_trial

_since = functools.partial(at_least, "openai-agents")
INVOKE_TOOL = "_invoke_function_tool_with_metadata" if _since("0.19") else "invoke_function_tool"
FITS_SETTINGS = _since("0.25")
"""Whether it keeps track of the settings that follow from a model's name, and fits them to each request."""

UNMARKED = "agent"
"""The role of a call that a tool or a guardrail makes through an SDK of its own."""

uploading: ContextVar[bool] = ContextVar("rolecast_agents_uploading", default=False)


def default_settings(name: str) -> ModelSettings:
    return get_default_model_settings(name) if FITS_SETTINGS else Agent("", model=name).model_settings


def implicit_settings(agent: Agent[Any]) -> set[str]:
    """Those that the agent's author left to the SDK."""
    if FITS_SETTINGS:
        return agent._implicit_request_fields()
    untouched = agent.model_settings == Agent("", model=agent.model).model_settings
    return {"reasoning", "verbosity"} if untouched else set()


def reject(state: RunState[Any], item: ToolApprovalItem, reason: str | None) -> None:
    if "rejection_message" in inspect.signature(state.reject).parameters:
        state.reject(item, rejection_message=reason)
    else:
        state.reject(item)


def body_of(tool: FunctionTool) -> Callable[..., Any]:
    """What the tool runs, inside its handling of errors."""
    return getattr(tool.on_invoke_tool, "_invoke_tool_impl", tool.on_invoke_tool)


def function_of(tool: FunctionTool) -> Callable[..., Any]:
    """The one that its author wrote."""
    function: Callable[..., Any] | None = getattr(tool, "__wrapped__", None) or _closure(body_of(tool)).get("the_func")
    return function or tool.on_invoke_tool


def parse_arguments(tool: FunctionTool, text: str) -> tuple[list[Any], dict[str, Any]] | None:
    """As `function_tool` would pass them, raising what it would. None for a tool that was made otherwise."""
    held = _closure(body_of(tool))
    if "the_func" not in held:
        return None
    if prepare := held.get("_prepare_arguments"):
        prepared = prepare(text, tool.name)
        return prepared.args, prepared.kwargs
    try:
        parsed = held["schema"].params_pydantic_model(**json.loads(text or "{}") or {})
    except (TypeError, ValueError) as error:
        raise ModelBehaviorError(f"Invalid JSON input for tool {tool.name}: {error}") from error
    args, kwargs = held["schema"].to_call_args(parsed)
    return args, kwargs


def is_mcp(tool: FunctionTool) -> bool:
    return getattr(tool, "_mcp_tool_binding", None) is not None or _mcp_call(body_of(tool)) is not None


def mcp_annotations(tool: FunctionTool) -> object:
    call = _mcp_call(body_of(tool))
    return call.args[1].annotations if call else getattr(tool, "mcp_annotations", None)


def _mcp_call(body: object) -> functools.partial[Any] | None:
    """Earlier versions make an MCP tool's body by binding its server and its definition."""
    return body if isinstance(body, functools.partial) and body.args and isinstance(body.args[0], MCPServer) else None


def _closure(body: object) -> dict[str, Any]:
    made_by_sdk = inspect.isfunction(body) and body.__globals__.get("__name__") == FunctionTool.__module__
    return Variables(body).closure if made_by_sdk else {}  # type: ignore[arg-type]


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


def install(patches: Patches) -> None:
    for name in ("on_trace_start", "on_span_end"):  # Keeps trials out of the upload to OpenAI.
        patches.wrap(processors.BatchTraceProcessor, name, around(_unless_unasked))
    for name in ("run", "run_streamed"):  # Tells a cascade that a run adds to a session.
        patches.wrap(AgentRunner, name, around(_reporting_sessions))


def _unless_unasked(enqueue: Callable[[Any, Any], None], processor: Any, item: Any) -> None:
    if not in_trial() or uploading.get() or processor is not processors._global_processor:
        enqueue(processor, item)


def _reporting_sessions(run: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if options.get("session") is not None or options.get("conversation_id"):
        report_write("session")
    return run(*args, **options)


@dataclass
class Workflow:
    """An agent, with the options that it is run with."""

    agent: Agent[Any]
    context: Any = None
    run_config: RunConfig | None = None
    max_turns: int | None = None
    stream: bool = False
    upload_traces: bool = False
    _copy_tried = False

    @classmethod
    def checked(cls, agent: Agent[Any], options: Mapping[str, Any]) -> Workflow:
        check_options(options, [field.name for field in fields(cls)][1:])
        run = cls(agent, **options)
        if not isinstance(run.run_config, RunConfig | None):
            raise UsageError(f"run_config must be an agents.RunConfig, not a {type(run.run_config).__name__}.")
        if run.max_turns is not None:
            check_count("max_turns", run.max_turns)
        if _is_factory(run.context):
            check_parameters("context", run.context)
        return run

    def check_input(self, input: Any) -> None:
        """Only a search calls this, and only a search copies the context."""
        if not _is_factory(self.context) and not self._copy_tried:
            _copied(self.context)
            self._copy_tried = True

    async def once(self, input: Any) -> Any:
        return await self.run(self.agent, as_input(input), await self._context())

    async def run(self, agent: Agent[Any], input: Any, context: Any = None) -> Any:
        options: dict[str, Any] = {"context": context, "run_config": self.run_config}
        if self.max_turns is not None:
            options["max_turns"] = self.max_turns
        token = uploading.set(self.upload_traces)
        try:
            return await (_streamed if self.stream else Runner.run)(agent, input, **options)
        except agents.UserError as error:
            if isinstance(error.__cause__, Unavailable):  # From a tool that has no failure_error_function.
                raise error.__cause__ from None
            raise
        finally:
            uploading.reset(token)

    async def _context(self) -> Any:
        if _is_factory(self.context):
            made = self.context()
            return await made if inspect.isawaitable(made) else made
        # In production the caller reads the context afterwards.
        return _copied(self.context) if in_trial() else self.context


def as_input(input: Any) -> Any:
    return read_input(input, "input", _as_items)


def _as_items(items: list[Any]) -> list[Any] | None:
    are_items = all(isinstance(item, Mapping) and item.keys() & {"role", "type"} for item in items)
    if are_items and any(item.keys() >= {"role", "content"} for item in items) and not any(map(_is_foreign, items)):
        return items
    return [item for turn in as_chat(read_messages(items)) for item in _items_of(turn)] if is_chat(items) else None


def _is_foreign(item: Mapping[str, Any]) -> bool:
    """Whether it is written as only another API than Responses would take it."""
    has_parts = has_foreign_parts(item, "input_text", "output_text", "reasoning_text")
    return has_parts or "tool_calls" in item or item.get("role") == "tool"


def _items_of(turn: dict[str, Any]) -> list[Any]:
    """A message of Chat Completions, as the Responses API has it."""
    if turn["role"] == "tool":
        return [{"type": "function_call_output", "call_id": turn.get("tool_call_id"), "output": turn["content"]}]
    made = turn.pop("tool_calls", ())
    calls = [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in made]
    return [turn, *calls] if turn["content"] else calls


async def _streamed(agent: Agent[Any], input: Any, **options: Any) -> Any:
    result = Runner.run_streamed(agent, input, **options)
    try:
        async for _ in result.stream_events():
            pass
    except BaseException:
        result.cancel()
        raise
    return result


def _is_factory(context: object) -> bool:
    return inspect.isroutine(context) or isinstance(context, (type, functools.partial))


def _copied(context: Any) -> Any:
    try:
        return copy.deepcopy(context)
    except Exception as error:
        raise UsageError(
            f"Each trial needs a context of its own, and this {type(context).__name__} can't be copied ({error}). "
            "Pass a function that makes one, as in context=lambda: MyContext(shared_connection)."
        ) from None


async def converse(workflow: Workflow, turn: Any, user: User) -> Any:
    result = await workflow.once(turn)
    while True:
        if result.interruptions:
            said = ItemHelpers.text_message_outputs(result.new_items)
            if (decision := await user.decide(said, list(map(_action, result.interruptions)))) is None:
                return result
            state = result.to_state()
            for item in result.interruptions:
                if decision.approved:
                    state.approve(item)
                else:
                    reject(state, item, decision.reason)
            result = await workflow.run(workflow.agent, state)
        elif (turn := await user.reply(result)) is None:
            return result
        else:
            history = [*result.to_input_list(), *ItemHelpers.input_to_new_input_list(as_input(turn))]
            result = await workflow.run(result.last_agent, history, result.context_wrapper.context)


def _action(item: ToolApprovalItem) -> dict[str, Any]:
    """Without the call's id, which differs in each run and would keep a simulated user's answer out of the cache."""
    return {"name": item.name, "arguments": from_json(item.arguments or "{}")}
