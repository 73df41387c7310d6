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
from agents.mcp import MCPServer
from agents.run_internal import tool_execution
from agents.tool import _FailureHandlingFunctionToolInvoker

from rolecast._adapters import around, hook_attributes, read_only_hint, uses_only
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
_running_call: ContextVar[_Exchange | None] = ContextVar("rolecast_agents_tool_call", default=None)


def install(patches: Patches) -> None:
    patches.wrap(tool_execution, _running.INVOKE_TOOL, around(_on_the_path))
    hook_attributes(patches, MCPServer, {"call_tool"}, _noting_mcp_errors)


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


async def _on_the_path(invoke: Callable[..., Any], *, function_tool: FunctionTool, **call: Any) -> Any:
    """The SDK runs a copy of the tool whose body is ours, so its timeout and its handling of errors still apply."""
    if not handles_tools():
        return await invoke(function_tool=function_tool, **call)
    twin = copy.copy(function_tool)
    # Each copy gets a handler of its own.
    handler = twin.on_invoke_tool if isinstance(twin.on_invoke_tool, _FailureHandlingFunctionToolInvoker) else None
    real = handler._invoke_tool_impl if handler else function_tool.on_invoke_tool

    @functools.wraps(real, updated=())
    async def body(context: Any, text: str) -> Any:
        exchange = _Exchange.of(function_tool, real, context, text, call["context"].tool_call_id)
        token = _running_call.set(exchange)
        try:
            return await arun_tool(exchange)
        finally:
            _running_call.reset(token)

    if handler:
        handler._invoke_tool_impl = body
    else:
        twin.on_invoke_tool = body
    return await invoke(function_tool=twin, **call)


def _noting_mcp_errors(server: MCPServer, name: str, call_tool: Callable[..., Any]) -> Any:
    exchange = _running_call.get()
    return functools.partial(exchange.call_server, call_tool) if exchange and exchange.may_be_mcp else call_tool


class _Exchange(ToolExchange):
    may_be_mcp = False
    """No function of the user's stands behind the tool. One that calls a server itself deals with the errors."""
    mcp_error: str | None = None

    @classmethod
    def of(cls, tool: FunctionTool, real: Callable[..., Any], context: Any, text: str, call_id: str) -> _Exchange:
        described = describe(tool)
        assert described is not None
        arguments, injected = _arguments(tool, context, text)
        # With no context object there is nothing for the tool to read or change.
        state = dict.fromkeys(injected) if context.context is not None else {}
        exchange = cls(described, arguments, lambda: real(context, text), injected, state, call_id)
        exchange.may_be_mcp = described.function is tool.on_invoke_tool
        exchange.owner = real if exchange.may_be_mcp else None
        return exchange

    async def call_server(self, call_tool: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Notes an MCP server's error, which the SDK hands on as it does a result."""
        result = await call_tool(*args, **kwargs)
        failed = getattr(result, "is_error" if hasattr(result, "is_error") else "isError", False)
        self.mcp_error = " ".join(getattr(item, "text", "") for item in result.content) if failed else None
        return result

    def error_in(self, result: Any) -> str | None:
        return super().error_in(result) if self.mcp_error is None else self.mcp_error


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
