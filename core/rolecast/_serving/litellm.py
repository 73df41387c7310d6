"""A combo as a LiteLLM proxy's config, for agents that rolecast isn't part of."""

from __future__ import annotations

import os
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rolecast._engine.domain.models import Composite, Model
from rolecast._engine.domain.providers import PROVIDERS
from rolecast._serving import combo_file
from rolecast._serving.combo_file import RoleModels
from rolecast._util.errors import RolecastWarning, UsageError
from rolecast._util.files import FileKind, write_file

_HEADING = """\
# A LiteLLM proxy config: litellm --config <this file>
# Each role is a model name of the proxy, so have each role ask for its own name. Keys come from the environment.
# A role that isn't listed stays as written, and keeps its own endpoint.
"""
_NOMINAL = "# Some prices are nominal: they are made up.\n"
_SIGNATURE = "# rolecast replaces this file only until it is edited. Checksum: "
_PREFIXES = {"google": "gemini", "ollama": "ollama_chat", "together": "together_ai", "fireworks": "fireworks_ai"}
_OWN = ("rename", "drop", "developer_as_system")
"""Changes that LiteLLM makes by itself."""
_RATES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "reasoning": "output_cost_per_reasoning_token",
}


def _signed(text: str) -> str:
    return f"{text}{_SIGNATURE}{zlib.crc32(text.encode(errors='replace')):08x}\n"


def _is_unedited(text: str) -> bool:
    """People add models and fallbacks of their own to a proxy's config, which must not be lost."""
    return text == _signed(text.rpartition(_SIGNATURE)[0])


KIND = FileKind("an unedited LiteLLM config from rolecast", (".yaml", ".yml"), _is_unedited, atomic=True)


def write_choices(
    path: str | os.PathLike[str], choices: Mapping[str, RoleModels], *, only_as_measured: bool = False
) -> Path:
    for role, choice in choices.items():
        if isinstance(choice.endpoints[0], Composite):
            raise UsageError(f"Role {role!r} escalates, which a proxy can't do. Serve it with rolecast.use instead.")
        if taught := next((model for model in choice.models if model._is_taught), None):
            raise UsageError(
                f"Role {role!r} uses {taught.label}, whose examples or instructions a proxy can't add. "
                "Serve it with rolecast.use instead."
            )
    choices = {  # A proxy gets no request but the one for the role's alias, so it has no `as written` to fall back to.
        role: choice._replace(fallbacks=tuple(model for model in choice.fallbacks if model._swaps))
        for role, choice in choices.items()
        if choice.endpoints[0]._swaps
    }
    if not choices:
        raise UsageError("This combo leaves every role as written, so a proxy would have no model to serve.")
    models = (model for choice in choices.values() for model in choice.models)
    if lost := {f"{model.label}: {each}" for model in models for each in model.adaptations if each.change not in _OWN}:
        message = f"The proxy may score lower, as its config can't hold adaptations. {'; '.join(sorted(lost))}."
        if only_as_measured:
            raise UsageError(f"{message} To write it all the same, pass combo=result.best.")
        warnings.warn(message, RolecastWarning, stacklevel=5)
    listed, fallbacks = [], []
    for role, choice in choices.items():
        # LiteLLM spreads calls over models of one name, so each further one has a name of its own, tried in order.
        aliases = [role, *(f"{role}-fallback-{number}" for number in range(1, len(choice.models)))]
        for alias, model in zip(aliases, choice.models, strict=True):
            listed.append({"model_name": alias, "litellm_params": _params(role, model)})
        if aliases[1:]:
            fallbacks.append({role: aliases[1:]})
    config: dict[str, Any] = {"model_list": listed, "litellm_settings": {"drop_params": True}}
    if fallbacks:
        config["router_settings"] = {"fallbacks": fallbacks}
    nominal = any(model.price and model.price.nominal for choice in choices.values() for model in choice.models)
    return write_file(path, _signed(_HEADING + (_NOMINAL if nominal else "") + combo_file.dump(config)), KIND)


def _params(role: str, model: Model) -> dict[str, Any]:
    if not (model.provider or model.base_url):
        raise UsageError(
            f"A proxy needs an endpoint for role {role!r}, and {model.label} uses the agent's own. "
            "Name it with its provider or base_url: rolecast.use({role: model}).to_litellm(path)."
        )
    provider = model.provider or "openai"
    params = {**model.params, "model": f"{_PREFIXES.get(provider, provider)}/{model.id}"}
    known = PROVIDERS[provider]
    if model.base_url:
        # LiteLLM takes Ollama's address without its API's version, and Gemini's with it.
        url = model.base_url.removesuffix("/v1") if provider == "ollama" else model.base_url
        params["api_base"] = f"{url}/v1beta" if provider == "google" and "/v1" not in url else url
    elif known.base_url is None and known.url_envs:
        params["api_base"] = f"os.environ/{known.url_envs[0]}"
    if model.api_key_env:
        params["api_key"] = f"os.environ/{model.api_key_env}"
    elif model.base_url:
        params["api_key"] = "none"  # Or LiteLLM would send this server the provider's own key.
    elif known.key_envs:
        name = next((name for name in known.key_envs if os.environ.get(name)), known.key_envs[0])
        params["api_key"] = f"os.environ/{name}"
    if model.prompt_cache and "claude" in model.id:  # docs.litellm.ai/docs/tutorials/prompt_caching
        params["cache_control_injection_points"] = [
            {"location": "message", "role": "system"},
            {"location": "message", "index": -1},
        ]
    for rate, name in _RATES.items():
        if (dollars := getattr(model.price, rate, None)) is not None:
            params[name] = float(f"{dollars / 1e6:.12g}")
    return {"model": params.pop("model"), **params}
