"""Points a call at a model: its name, endpoint, key and parameters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rolecast import Model, UsageError
from rolecast.plugin import PROVIDERS, Adaptation, Endpoint
from rolecast_http import _credentials
from rolecast_http._adapting.changes import adapt
from rolecast_http._adapting.dialects import known_for, refuse_ignored_params
from rolecast_http._json import Body
from rolecast_http._prompt_cache import Call, ask_to_cache
from rolecast_http._routes import ApiRoute, bedrock_region, relocated, renamed


@dataclass(slots=True)
class Aim:
    """Where a call goes and what it says. Nothing in it depends on what has been learnt from refusals."""

    route: ApiRoute
    model: str
    provider: str | None
    body: Body
    swapped: bool = False
    pinned: frozenset[str] = frozenset()
    """The paths that the model's own `params` set."""
    headers: Any = None
    """None keeps the call's own, and the client's `auth` with them."""
    fitted: tuple[Adaptation, ...] = ()
    """What `body` already has of its provider's dialect."""
    carried: tuple[Adaptation, ...] = ()
    """What the model brought from a combo file."""


def aim_at(model: Model, written: Aim, headers: Any) -> Aim:
    """`written` is the call as the agent made it, with these `headers`."""
    endpoint = model.endpoint()
    _check(model, endpoint, written.route)
    body = dict(written.body)
    if "model" in body or written.route.model is None:
        body["model"] = model.id
    if endpoint is None:
        route = renamed(written.route, model.id)
        aim = Aim(route, model.id, written.provider, body, swapped=True)
    else:
        aim = _move(model, endpoint, written.route, body, headers)
    form = aim.route.format
    dialect = _dialect(model, aim)
    if model.params:
        refuse_ignored_params(form.wire, dialect, model)
        aim.pinned = form.set_params(body, model.params)
    if "messages" in body:  # The older Completions API has no dialects.
        aim.fitted = tuple(adapt(body, form, known_for(form.wire, dialect), aim.pinned))
    if model.prompt_cache and body.keys() & {"messages", "input"}:
        aim.headers = aim.headers and aim.headers.copy()  # They are shared, and may get this conversation's id.
        ask_to_cache(Call(form, body, written.body, aim.headers), dialect or model.provider, model.id)
    aim.carried = model.adaptations
    return aim


def _move(model: Model, endpoint: Endpoint, origin: ApiRoute, body: Body, headers: Any) -> Aim:
    route = relocated(origin, model.provider, endpoint.base_url, model.id)
    if route.format.model_in_path:
        body.pop("model", None)
    else:
        body["model"] = model.id
    aim = Aim(route, model.id, model.provider or route.provider, body, swapped=True)
    if endpoint.api_key and not (endpoint.api_key.isascii() and endpoint.api_key.isprintable()):
        raise UsageError(f"The key of {model.label} holds a character that no key has. Copy it again.")
    key = _credentials.key_header(route, aim.provider, endpoint.api_key) if endpoint.api_key else None
    if key or not _shares_signer(origin, route):
        aim.headers = _credentials.rekeyed(headers, key, moved=route.base != origin.base)
    return aim


def _shares_signer(origin: ApiRoute, route: ApiRoute) -> bool:
    """The agent's AWS credentials sign for its own endpoint and, if that is AWS's, for Bedrock's other regions."""
    if not route.format.signed_for:
        return False
    return route.base == origin.base or bool(bedrock_region(origin.base) and bedrock_region(route.base))


def _dialect(model: Model, aim: Aim) -> str | None:
    """Whose rules the server follows. None leaves the call's parameters as they are, until one is refused."""
    if aim.route.provider:
        return aim.route.provider
    if model.provider:
        # OPENAI_BASE_URL may lead to any compatible server.
        return None if model.provider == "openai" else model.provider
    return "compatible" if model.base_url else None


def _check(model: Model, endpoint: Endpoint | None, route: ApiRoute) -> None:
    form = route.format
    if model.instance is not None:
        raise UsageError(
            f"{model.label} is a framework's model object, and can't take a call made straight through an SDK. "
            "Give this role a name like 'openai:gpt-5-mini', or a rolecast.Model with base_url=."
        )
    if endpoint is not None and route.action.endswith("awPredict"):
        raise UsageError(
            f"This call goes to Claude on Vertex AI, and can't be moved to {model.label}. "
            f"Name the model without a provider ({model.id!r}) to keep the call's own endpoint."
        )
    if ":prompt/" in (route.model or "") and model.id != route.model:
        raise UsageError(
            f"This call names a prompt that Bedrock stores with its model, so it can't go to {model.label}. "
            "Send the prompt's text in the call, or leave this role as written."
        )
    if model.provider is None or model.provider == form.signed_for or form.wire in PROVIDERS[model.provider].wires:
        return
    speakers = [name for name, each in PROVIDERS.items() if form.wire in each.wires or name == form.signed_for]
    fix = (
        "make the call through Chat Completions, which every provider with an HTTP API takes"
        if PROVIDERS[model.provider].wires
        else "make the call through boto3's converse, or a framework's model class such as LangChain's"
    )
    raise UsageError(
        f"A call in the {form.title} format can't go to {model.label}, as {model.provider} doesn't take it. "
        f"Choose a model of a provider that does ({', '.join(speakers)}), or {fix}, or build the client from "
        "rolecast.model_for(role)."
    )
