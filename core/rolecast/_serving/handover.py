"""Hands a combo to an agent with no rolecast in production: as edits to its code, or as a LiteLLM proxy's config."""

from __future__ import annotations

import os
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rolecast._analysis.measurements import covering
from rolecast._engine.domain.models import Composite, Model
from rolecast._engine.domain.providers import PROVIDERS
from rolecast._engine.domain.records import FactKind, SiteFact, values_of
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._serving import combo_file
from rolecast._serving.policy import RoleModels
from rolecast._util.errors import RolecastWarning, UsageError
from rolecast._util.files import FileKind, write_file
from rolecast._util.text import printable

# Edits.

_MOST_LISTED = 6
_PLACES: dict[FactKind, str] = {
    "call": "{} makes the call.",
    "run": "{} runs the framework that makes the call.",
    "named": "{} sets up something of this role's name (found by its text).",
    "written": "{} has the model's name (found by its text).",
}
_TO_TYPE = {
    "rename": "Where the call has {setting}, write {value} instead.",
    "set": "Set {setting}={value!r}.",
    "drop": "Remove {setting}, if the call sets it.",
    "fit_thinking_budget": "Add the thinking budget to the output limit (max_tokens or the like).",
    "room_to_think": "Raise the output limit (max_tokens or the like) by {value}, if the call sets one.",
    "least_output": "Make the output limit (max_tokens or the like) at least {value}, if the call sets one.",
    "most_output": "Make the output limit (max_tokens or the like) at most {value}, if the call sets one.",
}
"""The adaptations that are a setting. The others rewrite messages, schemas or replies."""
_SPELLINGS = {"reasoning_effort": " The Responses API and the Agents SDK spell it reasoning={{'effort': {!r}}}."}
_CHECK = (
    "Lines are as they were during the search. An edited agent has no fallback. To check it afterwards:\n"
    "  rolecast export {arguments}\n"
    "  rolecast verify combo.yaml --as-written"
)
NEEDS_RUNTIME = "This combo needs the runtime, so serve it with rolecast.use"


def beyond_edits(model: Model) -> list[str]:
    """What the model does that no edit of a name or a setting can."""
    if isinstance(model, Composite):
        return ["it escalates from one model to another, call by call"]
    reasons = [str(each) for each in model.adaptations if each.change not in _TO_TYPE]
    if model.examples:
        reasons.append("it is shown examples that are picked for each call")
    if model.prompt_cache:
        reasons.append("its prompts are marked for the provider's cache")
    return reasons


def describe_edits(snapshot: StudySnapshot, combo: Mapping[str, Model], arguments: str) -> str:
    """`arguments` name the study and the combo on the command line."""
    facts = [fact._replace(role=covering(combo, fact.role) or fact.role) for fact in snapshot.sites]
    parts = []
    for role, model in combo.items():
        own = [fact for fact in facts if fact.role == role]
        today = " and ".join(values_of(own, "model")) or snapshot.todays_model(role) or "today's model"
        steps = [*_steps(model, today, own)] if model._swaps else []
        if steps:
            lines = [*_places(own), *steps, *_conflicts(role, own, facts, combo)]
            parts.append("\n  ".join([f"{role}: {today} -> {model.label}", *lines]))
    if not parts:
        return "There is nothing to edit: this combo is the agent as written."
    if hard := [role for role, model in combo.items() if beyond_edits(model)]:
        parts.insert(0, f"{NEEDS_RUNTIME}. Edits alone won't give {', '.join(hard)} what was measured.")
    else:
        parts.append(_CHECK.format(arguments=arguments))
    return printable("\n\n".join(parts))


def _places(own: Sequence[SiteFact]) -> Iterator[str]:
    if not own:
        yield "No line was recorded, as for a study of an earlier release. A new search records them."
        return
    for kind, words in _PLACES.items():
        if places := values_of(own, kind):
            yield words.format(f"Each of {_listed(places)}" if len(places) > 1 else places[0])
    if not any(fact.kind in ("call", "run") for fact in own):
        yield "No line of your Python code was seen to lead to the call."
    if not values_of(own, "written"):
        yield "The model's name is in no imported Python file of the project. Look in its settings and defaults."


def _steps(model: Model, today: str, own: Sequence[SiteFact]) -> Iterator[str]:
    yield from (f"Needs the runtime: {reason}." for reason in beyond_edits(model))
    if isinstance(model, Composite):
        return
    if model.instance is not None:
        yield f"Use the model object {model.label} that you gave the search."
        return
    if model.id != today:
        yield f"Change the model's name to {model.id!r}, for this role only."
    yield from _move(model, own)
    for name, value in model.params.items():
        yield f"Remove {name}." if value is None else f"Set {name}={value!r}." + _SPELLINGS.get(name, "").format(value)
    settings = (each for each in model.adaptations if each.change in _TO_TYPE)
    yield from dict.fromkeys(_TO_TYPE[each.change].format(**each._asdict()) for each in settings)
    if model.instructions:
        yield f"Add to the end of the system prompt: {model.instructions!r}"


def _move(model: Model, own: Sequence[SiteFact]) -> Iterator[str]:
    """From the clients and endpoints that the search really used."""
    old, new = (values_of(own, "client", label) for label in ("", model.label))
    if other_client := bool(new and set(new) != set(old) and (old or model.provider or model.base_url)):
        yield f"Change the client{f' from {_listed(old)}' if old else ''} to {_listed(new)}."
    old, new = (values_of(own, "endpoint", label) for label in ("", model.label))
    if not (model.provider or model.base_url) or (
        new and set(new) == set(old) and not (model.api_key_env or other_client)
    ):
        return
    keys = [model.api_key_env] if model.api_key_env or model.base_url else PROVIDERS[model.provider or ""].key_envs
    where = f" at {_listed(new) or model.base_url}" if new or model.base_url else ""
    key = f", with the key in {keys[0]}" if keys and keys[0] else ", without today's key"
    instead = f" instead of {_listed(old)}" if old and old != new else ""
    yield f"Change the provider or base URL: call {model.provider or 'the server'}{where}{instead}{key}."
    yield "If other roles use today's client, give this one its own."


def _conflicts(
    role: str, own: Sequence[SiteFact], facts: Sequence[SiteFact], combo: Mapping[str, Model]
) -> Iterator[str]:
    """What it has in common with roles that are to have another model."""
    label, models = combo[role].label, set(values_of(own, "model"))
    alike = {fact.role for fact in facts if fact.kind == "model" and fact.value in models}
    others = {other for other in alike if other not in combo or combo[other].label != label}
    # Of several lines that have the model's name, each role may have its own.
    written = values_of(own, "written")
    lines = {*values_of(own, "call"), *(written if len(written) == 1 else ())}
    partners = {covering(combo, other) or other for other in values_of(own, "shares")}
    shared = {"its client object": partners}
    for line in sorted(lines):
        shared[line] = {fact.role for fact in facts if fact.kind != "run" and fact.value == line} - partners
    for what, roles in shared.items():
        if sharing := sorted(roles & others):
            yield f"It shares {what} with {_listed(sharing)}, which must not get this model. So it needs its own."


def _listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(items[:_MOST_LISTED]) + more


# A LiteLLM proxy's config.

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


LITELLM = FileKind("an unedited LiteLLM config from rolecast", (".yaml", ".yml"), _is_unedited, atomic=True)


def write_litellm(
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
    return write_file(path, _signed(_HEADING + (_NOMINAL if nominal else "") + combo_file.dump(config)), LITELLM)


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
