"""Sends the calls of function tools down the tool path, MCP tools and agents used as tools among them."""

from __future__ import annotations

import copy
import functools
import inspect
import json
import typing
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import agents
from agents import FunctionTool, RunContextWrapper
from agents.mcp import MCPUtil
from agents.run_internal import tool_execution
from agents.tool import _FailureHandlingFunctionToolInvoker

from rolecast._adapters import read_only_hint, uses_only
from rolecast.plugin import Patches, Tool, ToolExchange, arun_tool, handles_tools
from rolecast_openai_agents import _running

_OTHER_KINDS = tuple(
    kind for kind in (typing.get_origin(each) or each for each in typing.get_args(agents.Tool)) if kind != FunctionTool
)
_HARMLESS_KINDS = (
    "WebSearchTool",
    "FileSearchTool",
    "ToolSearchTool",
    "CodeInterpreterTool",
    "ImageGenerationTool",
    "ProgrammaticToolCallingTool",
)
"""They only read, or work in a sandbox of the provider's."""
_DELEGATING = ("Runner", "run", "final_output", "context")
"""The attributes that a tool which runs a subagent has need of."""
_NO_FUNCTION = "it is no function tool. Take it out of the agent for the search, or point it at a test account"
_mcp_errors: ContextVar[list[str] | None] = ContextVar("rolecast_agents_mcp_errors", default=None)
"""The SDK hands on an MCP server's error as it does a result."""


def install(patches: Patches) -> None:
    patches.wrap(tool_execution, _running.INVOKE_TOOL, _on_the_path)
    if _running.SHOWS_MCP_RESULTS:
        patches.wrap(MCPUtil, "_extract_custom_data", _noting_mcp_errors)


def describe(value: object) -> Tool | None:
    """Tools that aren't functions go by the names that they have on the wire."""
    found: Any = value
    if isinstance(value, agents.Handoff):
        return Tool(value.tool_name, contained=True)
    if isinstance(value, agents.HostedMCPTool):
        return Tool(value.tool_config["server_label"], out_of_reach=_NO_FUNCTION)
    if isinstance(value, _OTHER_KINDS):
        name = "computer" if isinstance(value, agents.ComputerTool) else found.name
        return Tool(name, out_of_reach=_NO_FUNCTION, contained=type(value).__name__ in _HARMLESS_KINDS)
    if not isinstance(value, FunctionTool):
        return None
    read_only = read_only_hint(_running.mcp_annotations(value))
    function = _running.function_of(value)
    contained = value._is_agent_tool or uses_only(function, _is_an_agent_or_the_runner, _DELEGATING)
    return Tool(value.name, function, value.description, read_only, contained=contained)


def _is_an_agent_or_the_runner(value: object) -> bool:
    return value is agents or value is agents.Runner or issubclass(type(value), agents.Agent)


def _on_the_path(invoke: Callable[..., Any]) -> Callable[..., Any]:
    """The SDK runs a copy of the tool whose body is ours, so its timeout and its handling of errors still apply."""

    async def hook(*, function_tool: FunctionTool, **call: Any) -> Any:
        if not handles_tools():
            return await invoke(function_tool=function_tool, **call)
        twin = copy.copy(function_tool)
        # Each copy gets a handler of its own.
        handler = twin.on_invoke_tool if isinstance(twin.on_invoke_tool, _FailureHandlingFunctionToolInvoker) else None
        real = handler._invoke_tool_impl if handler else function_tool.on_invoke_tool

        @functools.wraps(real, updated=())
        async def body(context: Any, text: str) -> Any:
            exchange = _Exchange.of(function_tool, real, context, text, call["context"].tool_call_id)
            token = _mcp_errors.set(exchange.errors)
            try:
                return await arun_tool(exchange)
            finally:
                _mcp_errors.reset(token)

        if handler:
            handler._invoke_tool_impl = body
        else:
            twin.on_invoke_tool = body
        return await invoke(function_tool=twin, **call)

    return hook


def _noting_mcp_errors(extract: Callable[..., Any]) -> Any:
    async def hook(*args: Any, result: Any, **kwargs: Any) -> Any:
        _note_if_error(result)
        return await extract(*args, result=result, **kwargs)

    return staticmethod(hook)


def _note_if_error(result: Any) -> None:
    if (
        getattr(result, "is_error" if hasattr(result, "is_error") else "isError", False)
        and (errors := _mcp_errors.get()) is not None
    ):
        errors.append(" ".join(getattr(item, "text", "") for item in result.content))


class _Exchange(ToolExchange):
    errors: list[str]

    @classmethod
    def of(cls, tool: FunctionTool, real: Callable[..., Any], context: Any, text: str, call_id: str) -> _Exchange:
        described = describe(tool)
        assert described is not None
        arguments, injected = _arguments(tool, context, text)
        # With no context object there is nothing for the tool to read or change.
        state = dict.fromkeys(injected) if context.context is not None else {}
        body = _running.showing_mcp_results(real, _note_if_error)
        exchange = cls(described, arguments, lambda: body(context, text), injected, state, call_id)
        exchange.errors = []
        return exchange

    def error_in(self, result: Any) -> str | None:
        return self.errors[0] if self.errors else super().error_in(result)


def _arguments(tool: FunctionTool, context: RunContextWrapper[Any], text: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's and the injected ones. It raises what the tool would for arguments that don't fit."""
    parsed = _running.parse_arguments(tool, text)
    if parsed is None:  # An MCP server's tool, or one that was built by hand.
        try:
            data = json.loads(text or "{}")
        except ValueError as error:
            raise agents.ModelBehaviorError(f"Invalid JSON input for tool {tool.name}") from error
        is_own = not _running.is_mcp(tool) and not tool._is_agent_tool
        return data if isinstance(data, dict) else {"input": data}, {"context": context} if is_own else {}
    args, kwargs = parsed
    names = list(inspect.signature(_running.function_of(tool)).parameters)
    injected = {}
    if names and names[0] not in tool.params_json_schema.get("properties", ()):
        injected[names.pop(0)] = context
    return dict(zip(names, args, strict=False)) | kwargs, injected
