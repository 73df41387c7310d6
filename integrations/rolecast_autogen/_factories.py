"""Recognises a function that builds a team, and checks that what it builds is fresh each time."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias

from autogen_agentchat.base import ChatAgent, Team

from rolecast import RolecastError, UsageError
from rolecast.plugin import is_library
from rolecast_autogen._survey import check_nothing_shared, survey

Build: TypeAlias = Callable[[], ChatAgent | Team | Awaitable[ChatAgent | Team]]


@dataclass(frozen=True)
class Factory:
    """A function that builds a team."""

    build: Build
    certain: bool = True
    """The user said that it builds a team."""

    def __post_init__(self) -> None:
        _refuse_live(self.build)
        if not _accepts(self.build):
            raise UsageError(
                f"optimize_team takes a function of no arguments that builds a team or agent, not {self.build!r:.80}. "
                "Give it its arguments with functools.partial; for a function of one input, use rolecast.optimize."
            )

    async def fresh(self) -> Any:
        built = self.build()
        return await built if inspect.isawaitable(built) else built

    async def sample(self) -> object:
        """A team to look at, which is never run. None if it turns out to build something else."""
        try:
            first = await self.fresh()
            second = await self.fresh() if isinstance(first, (ChatAgent, Team)) else None
        except RolecastError:
            raise
        except Exception as error:
            raise UsageError(f"The team's factory raised {type(error).__name__}: {error}") from error
        if second is not None:
            check_nothing_shared(first, second)
            return first
        if self.certain:
            raise UsageError(f"The factory must return an AutoGen team or agent, and it returned {first!r:.80}.")
        return None


def as_factory(target: Any) -> Factory | None:
    """It calls nothing. A function that can take an input is a plain function, even if it could do without one."""
    if isinstance(target, Factory):
        return target
    _refuse_live(target)
    if _accepts(target) and not _accepts(target, "input") and _may_use_autogen(target):
        return Factory(target, certain=False)
    return None


def _refuse_live(target: object) -> None:
    if isinstance(target, (ChatAgent, Team)):
        reason = (
            "A team runs one task at a time, and its agents remember each"
            if isinstance(target, Team)
            else "An agent remembers each task"
        )
        raise UsageError(
            f"This {type(target).__name__} is already built. {reason}, so runs would see each other's messages. "
            "Pass a function that builds a new one, as in optimize_team(build_team). "
            "In production, you may also run it yourself inside `with rolecast.use(...)`."
        )


def _accepts(function: Any, *arguments: object) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except (TypeError, ValueError):
        return False
    return True


def _may_use_autogen(function: object) -> bool:
    found = survey(function)
    kinds = [*found.instances(type), *map(type, found.reached)]
    modules = [base.__module__ for kind in kinds for base in kind.__mro__]
    modules += [module.__name__ for module in found.instances(ModuleType)]
    return any(is_library(module, ("autogen_",)) for module in modules) or not found.is_complete()
