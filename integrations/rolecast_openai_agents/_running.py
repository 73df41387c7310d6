"""Runs one input, with a context of its own."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import agents
from agents import Agent, RunConfig, Runner
from agents.run import AgentRunner

from rolecast import Unavailable, UsageError
from rolecast.plugin import Patches, check_options, in_trial, read_input, report_write
from rolecast_openai_agents._traces import uploading


def install(patches: Patches) -> None:
    for name in ("run", "run_streamed"):
        patches.wrap(AgentRunner, name, _reporting_sessions)


def _reporting_sessions(run: Callable[..., Any]) -> Callable[..., Any]:
    def hook(*args: Any, **options: Any) -> Any:
        if options.get("session") is not None or options.get("conversation_id"):
            report_write("session")
        return run(*args, **options)

    return hook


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
        if run.max_turns is not None and (type(run.max_turns) is not int or run.max_turns < 1):
            raise UsageError(f"max_turns must be a whole number, 1 or more, not {run.max_turns!r}.")
        if _is_factory(run.context):
            try:
                inspect.signature(run.context).bind()
            except TypeError as error:
                raise UsageError(f"A function given as context must take no arguments: {error}.") from None
            except ValueError:  # Some built-ins, such as dict, have no signature.
                pass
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
    return items if are_items and any(item.keys() >= {"role", "content"} for item in items) else None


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
