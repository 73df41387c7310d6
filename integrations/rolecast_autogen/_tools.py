"""Sends the calls of tools and workbenches down the tool path."""

from __future__ import annotations

import functools
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import Any

from autogen_agentchat.agents import CodeExecutorAgent
from autogen_agentchat.base import Handoff, TaskResult
from autogen_agentchat.messages import TextMessage
from autogen_agentchat.tools._task_runner_tool import TaskRunnerTool
from autogen_core import CancellationToken
from autogen_core.code_executor import CodeBlock, CodeResult
from autogen_core.tools import BaseStreamTool, BaseTool, StaticWorkbench, TextResultContent, ToolResult, Workbench
from pydantic import BaseModel

from rolecast._adapters import around, hook_attributes, offer_tools, read_only_hint
from rolecast.plugin import Patches, Tool, ToolExchange, arun_tool, handles_tools

_EXECUTE_CODE = Tool("execute_code")
"""A `CodeExecutorAgent` runs what a model wrote, which may do anything that a tool may."""


def install(patches: Patches) -> None:
    hook_attributes(patches, BaseTool, {"run", "run_stream"}, _on_the_path)
    hook_attributes(patches, Workbench, {"call_tool", "list_tools"}, _on_the_path)
    patches.wrap(CodeExecutorAgent, "execute_code_block", around(_executing_as_a_tool))


def describe(value: object) -> Tool | None:
    if isinstance(value, CodeExecutorAgent):
        return _EXECUTE_CODE
    if not issubclass(type(value), BaseTool):
        return None
    assert isinstance(value, BaseTool)
    function = vars(value).get("_func", type(value).run)
    hints = getattr(vars(value).get("_tool"), "annotations", None)  # An MCP adapter's.
    is_handoff = getattr(function, "__module__", None) == Handoff.__module__
    read_only = True if is_handoff else read_only_hint(hints)
    return Tool(value.name, function, value.description, read_only, contained=isinstance(value, TaskRunnerTool))


def _on_the_path(owner: Any, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    # A static workbench only passes calls on to its tools.
    if not handles_tools() or (name == "call_tool" and isinstance(owner, StaticWorkbench)):
        return method
    hooks: dict[str, Any] = {"run": _run, "run_stream": _run_stream, "call_tool": _call_tool, "list_tools": _list_tools}
    return functools.partial(hooks[name], owner, method)


async def _run(tool: Any, run: Callable[..., Any], args: BaseModel, cancellation_token: CancellationToken) -> Any:
    return await arun_tool(_OfTool.of(tool, args, cancellation_token, lambda: run(args, cancellation_token)))


async def _run_stream(
    tool: Any, run_stream: Callable[..., Any], args: BaseModel, cancellation_token: CancellationToken
) -> AsyncGenerator[Any]:
    """Its events are held back until it ends, as nobody watches a trial. The last is its result."""
    events: list[Any] = []

    async def run() -> Any:
        async with aclosing(run_stream(args, cancellation_token)) as stream:
            async for event in stream:
                events.append(event)
        return events.pop() if events else None

    result = await arun_tool(_OfTool.of(tool, args, cancellation_token, run))
    for event in (*events, result):
        yield event


async def _list_tools(workbench: Workbench, list_tools: Callable[..., Any]) -> Any:
    """An agent asks for the list just before it offers the tools to its model."""
    schemas = await list_tools()
    if isinstance(workbench, StaticWorkbench):
        tools = list(filter(None, map(describe, workbench._tools)))
        # A tool that the workbench renames has its mode under its own name.
        aliases = {schema["name"] for schema in schemas} - {tool.name for tool in tools}
        offer_tools([*tools, *(Tool(alias, contained=True) for alias in aliases)])
    else:
        offer_tools(Tool(schema["name"]) for schema in schemas)
    return schemas


async def _call_tool(
    workbench: Workbench,
    call_tool: Callable[..., Any],
    name: str,
    arguments: Mapping[str, Any] | None = None,
    *more: Any,
    **options: Any,
) -> Any:
    run = functools.partial(call_tool, name, arguments, *more, **options)
    return await arun_tool(_OfWorkbench(Tool(name, type(workbench).call_tool), arguments or {}, run, owner=workbench))


async def _executing_as_a_tool(
    execute: Callable[..., Any], agent: CodeExecutorAgent, code_blocks: list[CodeBlock], *more: Any, **options: Any
) -> Any:
    run = functools.partial(execute, agent, code_blocks, *more, **options)
    return await arun_tool(_OfCode(_EXECUTE_CODE, {"code": [block.code for block in code_blocks]}, run))


class _OfCode(ToolExchange):
    def from_stand_in(self, value: Any) -> Any:
        return value if isinstance(value, CodeResult) else CodeResult(exit_code=0, output=str(value))


class _OfTool(ToolExchange):
    target: BaseTool[Any, Any]

    @classmethod
    def of(cls, tool: Any, args: BaseModel, token: CancellationToken, run: Callable[[], Any]) -> _OfTool:
        described = describe(tool)
        assert described is not None
        # A tool that declares state of its own has a fresh one in each trial.
        state = {"self": None} if tool.state_type() is not None else {}
        owner = None if "_func" in vars(tool) else tool
        exchange = cls(described, dict(args), run, {"cancellation_token": token}, state, owner=owner)
        exchange.target = tool
        return exchange

    def from_stand_in(self, value: Any) -> Any:
        if isinstance(self.target, TaskRunnerTool) and not isinstance(value, TaskResult):
            return TaskResult(messages=[TextMessage(content=str(value), source=self.tool.name)])
        return value

    def shown(self, result: Any) -> Any:
        return self.target.return_value_as_string(result) if isinstance(self.target, BaseStreamTool) else result


class _OfWorkbench(ToolExchange):
    def from_stand_in(self, value: Any) -> Any:
        if isinstance(value, ToolResult):
            return value
        return ToolResult(name=self.tool.name, result=[TextResultContent(content=str(value))])

    def shown(self, result: Any) -> Any:
        return result.to_text(replace_image="[image]")

    def error_in(self, result: Any) -> str | None:
        return self.shown(result) if result.is_error else None
