"""Marks a plain function as a tool."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from rolecast._engine.calls.tools.exchange import ToolExchange
from rolecast._engine.calls.tools.path import arun_tool, handles_tools, run_tool
from rolecast._engine.calls.tools.permission import marked
from rolecast._engine.domain.tools import MARK, Tool
from rolecast._util.calling import is_async
from rolecast._util.errors import UsageError

F = TypeVar("F", bound=Callable[..., Any])
_RECEIVERS = ("self", "cls")


@overload
def tool(function: F, /, *, name: str | None = None, read_only: bool | None = None) -> F: ...
@overload
def tool(*, name: str | None = None, read_only: bool | None = None) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None, read_only: bool | None = None) -> Any:
    """Marks a function as a tool, so that a search records its calls and `tools=` can skip, replay or stand in for it.

    Outside a search it runs as written.

    Args:
        function: A sync or async function or method.
        name: Its name in `tools=`; by default, the function's.
        read_only: Whether it changes nothing. Such a tool needs no mode in a search, and a cascade may repeat it.
    """
    if function is None:
        return functools.partial(tool, name=name, read_only=read_only)
    if isinstance(function, type) or not callable(function) or hasattr(function, "invoke"):
        raise UsageError(
            f"rolecast.tool decorates a plain function, not {function!r:.80}. A framework's tools need no mark, "
            "and a name goes in as rolecast.tool(name=...)."
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError("rolecast.tool can't mark a generator. Mark a function that returns the whole result.")
    name = getattr(function, "__name__", None) if name is None else name
    if not isinstance(name, str) or not name.strip() or name == "<lambda>":
        raise UsageError("This tool needs a name, as in rolecast.tool(function, name='search').")
    wrapper = as_tool(Tool(name, function, "", read_only))
    marked[wrapper] = None
    return wrapper


def as_tool(described: Tool) -> Callable[..., Any]:
    """A function that sends each call of the tool's own function down the tool path."""
    function = cast("Callable[..., Any]", described.function)
    signature = inspect.signature(function)

    def plain(*args: Any, **kwargs: Any) -> Any:
        if not handles_tools():
            return function(*args, **kwargs)
        return run_tool(_exchange(described, signature, args, kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        if not handles_tools():
            return await function(*args, **kwargs)
        return await arun_tool(_exchange(described, signature, args, kwargs))

    wrapper = functools.wraps(function)(
        coroutine if is_async(function) or is_async(inspect.unwrap(function)) else plain
    )
    vars(wrapper)[MARK] = described
    return wrapper


def _exchange(
    described: Tool, signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> ToolExchange:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    arguments: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        arguments |= value if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    receiver = {name: arguments.pop(name) for name in list(arguments)[:1] if name in _RECEIVERS}
    run = functools.partial(cast("Callable[..., Any]", described.function), *args, **kwargs)
    return ToolExchange(described, arguments, run, receiver, state=dict.fromkeys(receiver))
