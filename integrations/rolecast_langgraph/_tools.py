"""Sends the calls of LangChain's tools down the tool path, MCP tools among them."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.tools import Tool as TextTool
from langchain_core.utils.pydantic import get_fields
from langgraph.errors import GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.types import Command, Send
from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from rolecast._adapters import Variables, around, is_library, read_only_hint, uses_only
from rolecast.plugin import Patches, Tool, ToolExchange, arun_tool, handles_tools, run_tool

_ENTRIES = ("invoke", "ainvoke", "run", "arun")
_PLUMBING = ("run_manager", "callbacks")
_CALL_ID = "tool_call_id"
_HANDOFF = "__handoff_destination"
"""The key in a tool's metadata by which langgraph-supervisor and langgraph-swarm know a handoff."""
_CONTAINED_MODULES = (
    "langgraph_supervisor.handoff",
    "deepagents.middleware.subagents",
    "langchain.agents.middleware.todo",
)
_READING_MODULES = ("langchain_core.tools.retriever", "langchain.agents.middleware.file_search")
_FILES_MODULE = "deepagents.middleware.filesystem"
_DELEGATING = ("invoke", "ainvoke", "PARENT", "state", "tool_call_id", "config", "content", "text", "get")
"""The attributes that a hand-written handoff, or a tool that runs a subagent, has need of."""
_FILE_READERS = ("ls", "read_file", "glob", "grep")


def install(patches: Patches) -> None:
    patches.wrap(BaseTool, "run", around(_on_the_path))
    patches.wrap(BaseTool, "arun", around(_on_the_async_path))


def describe(value: object) -> Tool | None:
    if not issubclass(type(value), BaseTool):
        return None
    assert isinstance(value, BaseTool)
    own = (getattr(type(value), name) for name in _ENTRIES)
    bypass = next((each.__name__ for each in own if _goes_around(each)), None)
    return _described(value)._replace(
        out_of_reach=bypass and f"its class has its own {bypass}. Move that code to _run or _arun"
    )


def _described(target: BaseTool) -> Tool:
    held = vars(target)
    metadata = target.metadata or {}
    mcp = metadata.get("mcp")
    hints = mcp.get("tool", {}).get("annotations", {}) if isinstance(mcp, Mapping) else metadata
    read_only = read_only_hint(hints)
    function = held.get("func") or held.get("coroutine") or type(target)._run
    module = getattr(function, "__module__", None)
    if module in _READING_MODULES or (module == _FILES_MODULE and target.name in _FILE_READERS):
        read_only = True
    contained = _HANDOFF in metadata or _is_contained(function, module) or _only_delegates(target)
    return Tool(target.name, function, target.description, read_only, contained=contained)


def _mcp_server(target: BaseTool) -> str | None:
    """What it says of itself. One that runs in this process has no address."""
    mcp = (target.metadata or {}).get("mcp")
    return repr(mcp.get("server")) if isinstance(mcp, Mapping) else None


def _is_contained(function: Any, module: str | None) -> bool:
    if function is StructuredTool._run:  # It has no body: `create_agent` offers it to get a structured answer.
        return True
    if module == _FILES_MODULE:
        backend = getattr(Variables(function).closure.get("self"), "backend", None)
        return type(backend).__module__ == "deepagents.backends.state"
    if module == "langchain_core.tools.convert":  # `graph.as_tool()`
        runnable = Variables(function).closure.get("runnable")
        return isinstance(getattr(runnable, "bound", runnable), Pregel)
    return module in _CONTAINED_MODULES


def _only_delegates(target: BaseTool) -> bool:
    def is_langgraphs(value: object) -> bool:
        is_message = isinstance(value, type) and issubclass(value, BaseMessage)
        return is_message or value is Command or value is Send or issubclass(type(value), Pregel)

    bodies = [body for body in map(vars(target).get, ("func", "coroutine")) if body]
    return bool(bodies) and all(uses_only(body, is_langgraphs, _DELEGATING) for body in bodies)


def _goes_around(method: Callable[..., Any]) -> bool:
    names = getattr(getattr(inspect.unwrap(method), "__code__", None), "co_names", ())
    is_ours = is_library(method.__module__, ("langchain_core",))
    return not is_ours and not {"super", *_ENTRIES}.intersection(names)


def _on_the_path(run: Callable[..., Any], target: BaseTool, *args: Any, **options: Any) -> Any:
    """LangChain runs a copy of the tool whose body is ours, so it validates, reports and formats as usual."""
    if not handles_tools():
        return run(target, *args, **options)

    @functools.wraps(target._run)
    def body(*values: Any, **named: Any) -> Any:
        return run_tool(_Exchange.of(target, target._run, values, named, options))

    return run(_with(target, _run=body), *args, **options)


async def _on_the_async_path(arun: Callable[..., Any], target: BaseTool, *args: Any, **options: Any) -> Any:
    if not handles_tools():
        return await arun(target, *args, **options)

    @functools.wraps(target._arun)
    async def body(*values: Any, **named: Any) -> Any:
        return await arun_tool(_Exchange.of(target, target._arun, values, named, options))

    return await arun(_with(target, _arun=body), *args, **options)


def _with(target: BaseTool, **methods: object) -> BaseTool:
    twin = copy.copy(target)
    vars(twin).update(methods)
    return twin


class _Exchange(ToolExchange):
    has_artifact = False

    @classmethod
    def of(
        cls,
        target: BaseTool,
        method: Callable[..., Any],
        values: tuple[Any, ...],
        named: dict[str, Any],
        options: Mapping[str, Any],
    ) -> _Exchange:
        config: RunnableConfig | None = options.get("config")
        given = dict(zip(target.args, values, strict=False)) if values else {}
        given |= {name: value for name, value in named.items() if name not in _PLUMBING}
        given = {name: value for name, value in given.items() if value is not config or name in _offered(target)}
        given |= {name: value for name, value in _defaults(target).items() if name not in given}
        arguments = _from_the_model(target, given)
        call_id = options.get(_CALL_ID)
        injected = {name: value for name, value in given.items() if name not in arguments}
        state = {name: _as_data(value) for name, value in injected.items() if call_id is None or value is not call_id}
        if _ignores_its_runtime(target):
            state.pop("runtime", None)
        run = functools.partial(method, *values, **named)
        exchange = cls(_described(target), arguments, run, {"config": config, **injected}, state, call_id)
        exchange.owner = target if exchange.tool.function is type(target)._run else _mcp_server(target)
        exchange.has_artifact = target.response_format == "content_and_artifact"
        return exchange

    def from_stand_in(self, value: Any) -> Any:
        return (value, None) if self.has_artifact and not isinstance(value, tuple) else value

    def shown(self, result: Any) -> Any:
        content = self._content(result)
        if isinstance(content, Command):
            update = content.update.get("messages") if isinstance(content.update, Mapping) else None
            content = update[-1] if isinstance(update, list) and update else None
        return content.content if isinstance(content, ToolMessage) else content

    def error_in(self, result: Any) -> str | None:
        content = self._content(result)
        if isinstance(content, ToolMessage) and content.status == "error":
            return content.text
        return super().error_in(content)

    def changes_state(self, result: Any) -> bool:
        return bool(self._commands(result))

    def hands_off(self, result: Any) -> bool:
        return any(command.goto or command.graph for command in self._commands(result))

    def pauses(self, error: BaseException) -> bool:
        return isinstance(error, GraphInterrupt)

    def _content(self, result: Any) -> Any:
        return result[0] if self.has_artifact and isinstance(result, tuple) and result else result

    def _commands(self, result: Any) -> list[Command[Any]]:
        content = self._content(result)
        return [each for each in (content if isinstance(content, list) else [content]) if isinstance(each, Command)]


def _offered(target: BaseTool) -> set[str]:
    """The names that the model sees. `args` has the injected ones too in early versions, or fails on them."""
    if isinstance(target, TextTool) and target.args_schema is None:  # Its call schema lists `_run`'s own parameters.
        return set(target.args)
    schema = target.tool_call_schema
    return set(schema.get("properties", ()) if isinstance(schema, dict) else get_fields(schema))


def _defaults(target: BaseTool) -> dict[str, Any]:
    """Early versions of LangChain leave these for the tool's function to fill in, which a stand-in can't."""
    fields = getattr(target.args_schema, "model_fields", {})
    named = ((name, field.default) for name, field in fields.items() if name not in ("args", "kwargs"))
    return {name: default for name, default in named if default is not PydanticUndefined}


def _from_the_model(target: BaseTool, given: dict[str, Any]) -> dict[str, Any]:
    """Less the arguments that LangGraph injects. Early versions inject only those that the tool's schema declares."""
    if hasattr(target, "_filter_injected_args"):
        return target._filter_injected_args(given)
    declared = () if isinstance(target.args_schema, dict) else get_fields(target.get_input_schema())
    injected = set(declared) - _offered(target)
    return {name: value for name, value in given.items() if name not in injected}


def _ignores_its_runtime(target: BaseTool) -> bool:
    """Every tool of langchain-mcp-adapters asks for the runtime, but only to hand it to the client's interceptors."""
    function = vars(target).get("coroutine")
    if not isinstance(function, FunctionType) or not is_library(function.__module__, ("langchain_mcp_adapters",)):
        return False
    return not Variables(function).closure.get("tool_interceptors")


def _as_data(value: object) -> object:
    """A graph's state, less the ids that each run makes up. A runtime or a store can't be written down."""
    if isinstance(value, BaseMessage):
        return [value.type, value.content, [[call["name"], call["args"]] for call in getattr(value, "tool_calls", ())]]
    if isinstance(value, (dict, BaseModel)):
        return {name: _as_data(item) for name, item in dict(value).items()}
    if isinstance(value, (list, tuple)):
        return list(map(_as_data, value))
    return None if is_library(type(value).__module__, ("langchain", "langgraph")) else value
