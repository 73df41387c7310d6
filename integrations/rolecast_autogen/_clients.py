"""Chooses the client that serves a call, and builds one if the agent's own can't reach the candidate."""

from __future__ import annotations

import asyncio
import functools
from typing import Any, TypeVar

from autogen_core.models import ChatCompletionClient, ModelInfo
from autogen_ext.models.cache import ChatCompletionCache

from rolecast import Model
from rolecast.plugin import ChosenClient, Wire, in_trial, missing_extra
from rolecast_autogen import _model_info

T = TypeVar("T")

# By name, as importing a client imports its provider's SDK.
_WIRES: dict[str, Wire | None] = {
    "AnthropicBedrockChatCompletionClient": None,
    "BaseAnthropicChatCompletionClient": "messages",
    "BaseOpenAIChatCompletionClient": "chat",
}
_PROVIDERS = {"AnthropicBedrockChatCompletionClient": "bedrock", "BaseOllamaChatCompletionClient": "ollama"}
_OUTPUT_BOUNDS = ("max_completion_tokens", "max_tokens", "num_predict")


def check_model(model: Model) -> None:
    example = "an AnthropicBedrockChatCompletionClient"
    ChosenClient.check(model, ChatCompletionClient, what="an AutoGen model client", example=example)


def client_for(model: Model | None, written: Any) -> ChosenClient:
    if model is None:
        return ChosenClient(written, over_http(written))
    check_model(model)
    if model.instance is not None:
        client = model.instance
        while isinstance(client, ChatCompletionCache) and in_trial():  # Its hits would hide what the model costs.
            client = client.client
        return ChosenClient(client, over_http(client))
    endpoint, wire = model.endpoint(), wire_of(written)
    if endpoint is not None and not (wire == "chat" or (endpoint.provider and wire in endpoint.provider.wires)):
        return ChosenClient(_fresh(model, endpoint.base_url, written), over_http=True)
    if "model" not in getattr(written, "_create_args", ()):
        return ChosenClient(written, over_http(written), needs_wire=True)
    # The wire would set the name too, but the client also writes messages and reads replies by it.
    renamed = view(
        written,
        _create_args={**written._create_args, "model": model.id},
        _model_name=model.id,
        _resolved_model=None,
        _model_info=_model_info.for_sending(model, _own_info(written)),
    )
    return ChosenClient.renamed(renamed, model, over_http=over_http(written))


def view(original: T, **attributes: Any) -> T:
    """The same client and connections, with other attributes. `copy.copy` would build new connections."""
    twin = object.__new__(type(original))
    vars(twin).update(vars(original), **attributes)
    return twin


def wire_of(client: object) -> Wire | None:
    return next((_WIRES[kind.__name__] for kind in type(client).__mro__ if kind.__name__ in _WIRES), None)


def provider_of(client: object) -> str | None:
    """Whose prices apply to a client that the wire doesn't see."""
    return next((_PROVIDERS[kind.__name__] for kind in type(client).__mro__ if kind.__name__ in _PROVIDERS), None)


def wraps_another(client: object) -> bool:
    held = (item for value in vars(client).values() for item in (value if type(value) in (list, tuple) else [value]))
    return wire_of(client) is None and any(isinstance(item, ChatCompletionClient) for item in held)


def over_http(client: object) -> bool:
    """Whether something below this client is sure to count its calls."""
    return wire_of(client) is not None or wraps_another(client)


def portable(settings: dict[str, Any]) -> dict[str, Any]:
    """Those of a client's settings that mean the same to every provider."""
    found = {"temperature": _flat(settings).get("temperature"), "max_tokens": output_bound(settings)}
    return {name: value for name, value in found.items() if value is not None}


def output_bound(settings: dict[str, Any]) -> int | None:
    bounds = map(_flat(settings).get, _OUTPUT_BOUNDS)
    return next((bound for bound in bounds if isinstance(bound, int) and bound > 0), None)


def _flat(settings: dict[str, Any]) -> dict[str, Any]:
    return {**dict(settings.get("options") or {}), **settings}  # Ollama's client nests them.


def _own_info(client: object) -> ModelInfo:
    info: ModelInfo = object.__getattribute__(client, "model_info")
    return info


def _fresh(model: Model, base_url: str, written: Any) -> Any:
    return view(
        _base_client(asyncio.get_running_loop(), base_url),
        _create_args={**portable(getattr(written, "_create_args", {})), "model": model.id},
        _resolved_model=None,
        _model_info=_model_info.for_sending(model, _own_info(written)),
    )


@functools.lru_cache(maxsize=32)
def _base_client(loop: asyncio.AbstractEventLoop, base_url: str) -> Any:
    """One for each loop, which its connections belong to. The wire adds the key."""
    try:
        from autogen_ext.models.openai import OpenAIChatCompletionClient
    except ImportError as error:
        raise missing_extra("Moving an agent to another provider", "autogen") from error
    info = ModelInfo(vision=True, function_calling=True, json_output=True, structured_output=True, family="unknown")
    return OpenAIChatCompletionClient(model="", base_url=base_url, api_key="none", model_info=info)
