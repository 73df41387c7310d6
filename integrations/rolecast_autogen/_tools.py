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

from rolecast._adapters import offer_tools, read_only_hint
from rolecast.plugin import Patches, Tool, ToolExchange, arun_tool, handles_tools

_EXECUTE_CODE = Tool("execute_code")
"""A `CodeExecutorAgent` runs what a model wrote, which may do anything that a tool may."""


def install(patches: Patches) -> None:
    # Every class has these methods of its own, and classes may be defined after the hooks go in.
    patches.wrap(BaseTool, "__getattribute__", functools.partial(_wrapping, {"run": _run, "run_stream": _run_stream}))
    of_workbenches: dict[str, Callable[..., Any]] = {"call_tool": _call_tool, "list_tools": _list_tools}
    patches.wrap(Workbench, "__getattribute__", functools.partial(_wrapping, of_workbenches))
    patches.wrap(CodeExecutorAgent, "execute_code_block", _executing_as_a_tool)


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


_TOKEN = "cancellation_token"


def _wrapping(wrappers: Mapping[str, Callable[..., Any]], lookup: Callable[[Any, str], Any]) -> Callable[..., Any]:
    def hook(owner: Any, name: str) -> Any:
        value = lookup(owner, name)
        # A static workbench only passes calls on to its tools.
        if name not in wrappers or not handles_tools() or (name == "call_tool" and isinstance(owner, StaticWorkbench)):
            return value
        return functools.partial(wrappers[name], owner, value)

    return hook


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


def _executing_as_a_tool(execute: Callable[..., Any]) -> Callable[..., Any]:
    async def hook(agent: CodeExecutorAgent, code_blocks: list[CodeBlock], *more: Any, **options: Any) -> Any:
        run = functools.partial(execute, agent, code_blocks, *more, **options)
        return await arun_tool(_OfCode(_EXECUTE_CODE, {"code": [block.code for block in code_blocks]}, run))

    return hook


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
        exchange = cls(
            described, dict(args), run, {_TOKEN: token}, state, owner=None if "_func" in vars(tool) else tool
        )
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
