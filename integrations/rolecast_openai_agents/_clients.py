"""Chooses the SDK model that serves a call, and builds one if the agent's own can't reach the candidate."""

from __future__ import annotations

import asyncio
import copy
import functools
from collections.abc import Callable
from typing import Any

import agents
import openai
from agents import OpenAIChatCompletionsModel, OpenAIResponsesModel, OpenAIResponsesWSModel

from rolecast import Model
from rolecast.plugin import ChosenClient, Endpoint, Wire


def check_model(model: Model) -> None:
    ChosenClient.check(model, agents.Model, what="a model of the Agents SDK", example="a LitellmModel")


def wire_of(client: object) -> Wire | None:
    if isinstance(client, OpenAIChatCompletionsModel):
        return "chat"
    over_http = isinstance(client, OpenAIResponsesModel) and not isinstance(client, OpenAIResponsesWSModel)
    return "responses" if over_http else None


def as_it_is(client: object) -> ChosenClient:
    return ChosenClient(client, over_http=wire_of(client) is not None)


def client_for(model: Model, written: Callable[[], agents.Model], *, needs_responses: bool) -> ChosenClient:
    check_model(model)
    endpoint = model.endpoint()
    if endpoint is None and model.instance is None:
        return _renamed(written(), model)
    try:
        own: Any = written()
    except (openai.OpenAIError, agents.UserError, ImportError):  # Its key or its package is missing, and not needed.
        own = None
    if endpoint is None:
        same = type(own) is type(model.instance) and _address(own) == _address(model.instance)
        return as_it_is(model.instance)._replace(foreign=not same)
    responses = needs_responses or own is None or isinstance(own, OpenAIResponsesModel)
    wire = _wire_for(endpoint, prefer_responses=responses, needs_responses=needs_responses)
    if wire_of(own) == wire:
        return _renamed(own, model)
    build = OpenAIResponsesModel if wire == "responses" else OpenAIChatCompletionsModel
    client = build(model.id, _connection(asyncio.get_running_loop(), endpoint.base_url))
    return ChosenClient(client, over_http=True, foreign=True)


def _wire_for(endpoint: Endpoint, *, prefer_responses: bool, needs_responses: bool) -> Wire:
    if endpoint.provider is None:  # Every compatible server takes Chat Completions, and few take Responses.
        return "responses" if needs_responses else "chat"
    return "responses" if prefer_responses and "responses" in endpoint.provider.full_wires else "chat"


def _address(client: object) -> object:
    return getattr(getattr(client, "_client", client), "base_url", None)


def _renamed(written: Any, model: Model) -> ChosenClient:
    """The wire would set the name too, but the SDK also writes messages and picks settings by it."""
    if isinstance(written, OpenAIResponsesWSModel):  # The wire can't set a candidate's params on a WebSocket.
        return ChosenClient(OpenAIResponsesModel(model.id, written._client), over_http=True)
    name = getattr(written, "model", None)
    if wire_of(written) is None and (not isinstance(name, str) or "/" in name):  # LiteLLM routes by the prefix.
        return ChosenClient(written, over_http=False, needs_wire=True)
    twin = copy.copy(written)
    twin.model, twin._model_is_explicit = model.id, True
    return ChosenClient.renamed(twin, model, over_http=wire_of(twin) is not None)


@functools.lru_cache(maxsize=32)
def _connection(loop: asyncio.AbstractEventLoop, base_url: str) -> openai.AsyncOpenAI:
    """One for each loop, which its connections belong to. The wire adds the key."""
    return openai.AsyncOpenAI(base_url=base_url, api_key="none")
