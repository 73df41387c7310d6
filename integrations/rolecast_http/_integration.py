"""What the core sees of this package."""

from __future__ import annotations

import importlib
import sys
from contextlib import suppress
from typing import Any

from rolecast import Model
from rolecast.plugin import Agent, Integration, Patches
from rolecast_http import _hooks, _loops
from rolecast_http._complete import complete
from rolecast_http._gateway import shared
from rolecast_http._gateway.command import Command
from rolecast_http._transports import hooks as other_libraries

_LOADED_LATE = {
    "openai": ("openai.resources.chat.completions.completions", "openai.resources.responses.responses"),
    "anthropic": ("anthropic.resources.messages.messages",),
    "httpx2": ("httpcore2", "anyio._backends._asyncio"),
}


class HttpIntegration(Integration):
    patches = Patches("httpx")

    def install(self) -> None:
        _hooks.install(self.patches)
        other_libraries.install()

    def search_ended(self) -> None:
        shared.close()
        _loops.restore()

    def warm_up(self) -> None:
        for library, modules in _LOADED_LATE.items():
            for module in modules if library in sys.modules else ():
                with suppress(ImportError):
                    importlib.import_module(module)

    def adapt(self, target: Any, **options: Any) -> Agent | None:
        return target._agent() if isinstance(target, Command) else None

    def complete(self, model: Model, prompt: str, system: str | None, schema: dict[str, Any] | None = None) -> str:
        return complete(model, prompt, system, schema)

    async def release_loop(self) -> None:
        await _loops.release()
