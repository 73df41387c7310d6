"""Stands in for an agent's model for one turn, and sends its calls through the call path under the agent's name."""

from __future__ import annotations

import copy
import inspect
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import cached_property
from typing import Any

from agents import Agent, Model, ModelResponse, ModelSettings, RunConfig
from agents.run_internal import run_loop

import rolecast
from rolecast.plugin import (
    Patches,
    active,
    aperform,
    current_model,
    handles_tools,
    offer_tools,
    report_stray_call,
    searching,
)
from rolecast_openai_agents import _clients, _tools, _versions
from rolecast_openai_agents._exchange import AgentsExchange, Turn
from rolecast_openai_agents._survey import UNMARKED

_CALL = inspect.signature(Model.get_response)


def install(patches: Patches) -> None:
    # No public option is told which agent a model is for, and reaches guardrails and agents used as tools.
    patches.wrap(run_loop, "get_model", _standing_in)
    if _versions.FITS_SETTINGS:
        patches.wrap(run_loop, "get_model_settings", _without_defaults)


def _standing_in(get_model: Callable[[Agent[Any], RunConfig], Model]) -> Callable[[Agent[Any], RunConfig], Model]:
    def hook(agent: Agent[Any], run_config: RunConfig) -> Model:
        if active():
            stand_in = RoleModel(agent.name if agent.name.strip() else UNMARKED, lambda: get_model(agent, run_config))
            # Also for a role that stays as written, since an escalation's drafts may take its calls.
            stand_in.implicit = _not_overridden(_versions.implicit_settings(agent), run_config.model_settings)
            stand_in.named = run_config.model or agent.model
            return stand_in
        model = get_model(agent, run_config)
        if searching() and _clients.wire_of(model) is None:
            report_stray_call(f"a {type(model).__name__}")
        return model

    return hook


def _without_defaults(get_settings: Callable[..., ModelSettings]) -> Callable[..., ModelSettings]:
    """The SDK fills in settings from the name of the model. A swapped agent gets those of its own model, later."""

    def hook(agent: Agent[Any], run_config: RunConfig, model: Model, **options: Any) -> ModelSettings:
        if not isinstance(model, RoleModel):
            return get_settings(agent, run_config, model, **options)
        model.implicit = _not_overridden(model.implicit, options.get("prepared_overrides"))
        if current_model(model.role) is None:
            return get_settings(agent, run_config, model.written, **options)
        nameless = copy.copy(run_config)
        nameless.model = model
        return get_settings(agent, nameless, model, **options)

    return hook


def _not_overridden(names: set[str], overrides: ModelSettings | None) -> set[str]:
    return {name for name in names if getattr(overrides, name, None) is None}


class RoleModel(Model):
    def __init__(self, role: str, resolve: Callable[[], Model]) -> None:
        self.role = role
        self.implicit: set[str] = set()
        """The settings that the agent's author left to the SDK."""
        self.named: object = None
        self._resolve = resolve
        self._exchanges: list[AgentsExchange] = []

    @cached_property
    def written(self) -> Model:
        """Resolved late: it needs OpenAI's key, which an agent that is swapped to another provider does not."""
        return self._resolve()

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        with rolecast.role(self.role):
            response: ModelResponse = await aperform(self._exchange(args, kwargs, streaming=False))
            return response

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncGenerator[Any]:
        @rolecast.role(self.role)
        async def stream() -> AsyncGenerator[Any]:
            async with aclosing(await aperform(self._exchange(args, kwargs, streaming=True))) as events:
                async for event in events:
                    yield event

        return stream()

    def get_retry_advice(self, request: Any) -> Any:
        asked = [model for exchange in self._exchanges for model in exchange.asked_models]
        return asked[-1].get_retry_advice(request) if asked else None

    async def _cleanup_on_run_end(self, owner: object) -> None:
        asked = {id(model): model for exchange in self._exchanges for model in exchange.asked_models}
        for model in asked.values():
            await model._cleanup_on_run_end(owner)

    def _supports_default_prompt_cache_key(self) -> bool:
        """The key earns OpenAI's discount for a repeated prompt, and means nothing to others."""
        model = current_model(self.role)
        if model is not None and model.instance is None and (model.provider or model.base_url):
            return model.provider == "openai" and not model.base_url
        supports = getattr((model and model.instance) or self.written, "_supports_default_prompt_cache_key", None)
        return bool(supports and supports())

    def _exchange(self, args: tuple[Any, ...], kwargs: dict[str, Any], *, streaming: bool) -> AgentsExchange:
        arguments = dict(_CALL.bind(self, *args, **kwargs).arguments)
        del arguments["self"]
        if handles_tools():
            offer_tools(filter(None, map(_tools.describe, [*arguments["tools"], *arguments["handoffs"]])))
        exchange = AgentsExchange(
            Turn(self.role, lambda: self.written, self.implicit, arguments, self.named), streaming=streaming
        )
        self._exchanges.append(exchange)
        return exchange
