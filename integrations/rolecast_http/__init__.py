"""Meters and swaps model calls where they leave the process, in httpx and httpx2, and those of other programs."""

from __future__ import annotations

import importlib
import sys
from contextlib import suppress
from typing import Any

from rolecast import Model
from rolecast.plugin import Agent, Integration, Patches
from rolecast_http import _hooks
from rolecast_http._exchange import ask
from rolecast_http._gateway import command
from rolecast_http._gateway.command import Command, CommandOutput
from rolecast_http._json import Body

__all__ = ["Command", "CommandOutput", "integration"]

_LOADED_LATE = {
    "openai": ("openai.resources.chat.completions.completions", "openai.resources.responses.responses"),
    "anthropic": ("anthropic.resources.messages.messages",),
    "httpx2": ("httpcore2", "anyio._backends._asyncio"),
}


class HttpIntegration(Integration):
    patches = Patches("httpx")

    def install(self) -> None:
        _hooks.install(self.patches)

    def search_ended(self) -> None:
        command.close()
        _hooks.restore()

    def warm_up(self) -> None:
        for library, modules in _LOADED_LATE.items():
            for module in modules if library in sys.modules else ():
                with suppress(ImportError):
                    importlib.import_module(module)

    def adapt(self, target: Any, **options: Any) -> Agent | None:
        return target._agent() if isinstance(target, Command) else None

    def complete(self, model: Model, prompt: str, system: str | None, schema: Body | None = None) -> str:
        return ask(model, prompt, system, schema)

    async def release_loop(self) -> None:
        await _hooks.release()


integration = HttpIntegration()
