"""Which client a chat model is, and which one serves a call: the agent's own, or one built for a candidate."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from types import NoneType
from typing import Any, Literal, NamedTuple, TypeAlias, get_args
from urllib.parse import urlsplit

import langchain_core
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableBinding
from pydantic import ValidationError

from rolecast import MissingExtra, Model, UsageError
from rolecast._adapters import PROVIDERS, Endpoint, Wire, at_least, did_you_mean, provider_at

Family: TypeAlias = Literal["openai", "anthropic", "gemini", "bedrock", "ollama", "other"]

_FAMILIES: dict[str, Family] = {
    "BaseChatOpenAI": "openai",
    "ChatAnthropicBedrock": "other",
    "ChatAnthropic": "anthropic",
    "ChatGoogleGenerativeAI": "gemini",
    "ChatBedrockConverse": "bedrock",
    "ChatOllama": "ollama",
}
_PROVIDERS = {"gemini": "google", "ollama": "ollama", "bedrock": "bedrock"}
NAME_FIELDS = ("model_name", "model", "model_id")
MAX_TOKENS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")

_CLIENTS = {
    "openai": ("langchain_openai", "ChatOpenAI"),
    "anthropic": ("langchain_anthropic", "ChatAnthropic"),
    "gemini": ("langchain_google_genai", "ChatGoogleGenerativeAI"),
    "bedrock": ("langchain_aws", "ChatBedrockConverse"),
}
_OLDEST = {"gemini": "4"}  # Earlier ones use gRPC, and some ignore `base_url`.
# Validators work these out from the model's name, so they must not outlive it.
_DERIVED = {"profile", "provider", "base_model_id", "supports_tool_choice_values", "default_metadata"}
# Anthropic wants a bound. LangChain's default is the model's limit, and a budget would have to reserve all of it.
_ANTHROPIC_MAX_TOKENS = 8192
_NO_KEY = "none"  # Keeps a client from taking its own provider's key from the environment.
_KEPT = 256

_built: dict[tuple[object, ...], tuple[object, BaseChatModel]] = {}
_building = threading.RLock()

_FAMILY_OF_WIRE: dict[Wire, Family] = {
    "chat": "openai",
    "responses": "openai",
    "messages": "anthropic",
    "gemini": "gemini",
}


def family(llm: BaseChatModel) -> Family:
    return _family(type(llm))


@functools.lru_cache(maxsize=256)
def _family(kind: type) -> Family:
    packaged = (base.__name__ for base in kind.__mro__ if base.__module__.startswith("langchain_"))
    return next((_FAMILIES[name] for name in packaged if name in _FAMILIES), "other")


def wire_of(llm: Any, kwargs: Mapping[str, Any], is_async: bool) -> Wire | None:
    """The format in which the HTTP hooks will see this call. None if they may not see it."""
    match family(llm):
        case "openai":
            return "responses" if llm._use_responses_api({**llm.model_kwargs, **kwargs}) else "chat"
        case "anthropic" if llm._llm_type == "anthropic-chat":
            return "messages"
        case "gemini" if api := getattr(llm.client, "_api_client", None):  # Before version 4 it used gRPC.
            unseen = (is_async and api._use_aiohttp()) or says(llm, "_use_interactions_api", kwargs)
            return None if unseen else "gemini"
    return None


def answers_in_blocks(llm: Any, kwargs: Mapping[str, Any]) -> bool:
    """Whether code written for this model gets a list as `.content` even for a plain answer."""
    match family(llm):
        case "openai":
            return wire_of(llm, kwargs, False) == "responses" and llm.output_version != "v0"
        case "anthropic":
            return bool((kwargs.get("thinking") or llm.thinking or {}).get("type", "disabled") != "disabled")
        case "gemini":
            library = sys.modules["langchain_google_genai.chat_models"]
            return bool(llm.include_thoughts or says(library, "_is_gemini_3_or_later", llm.model))
    return False


def says(owner: object, check: str, *arguments: Any, otherwise: bool = False) -> bool:
    """The answer of a client's own check, which the versions from before the feature lack."""
    return bool(getattr(owner, check)(*arguments)) if hasattr(owner, check) else otherwise


def profile_of(llm: BaseChatModel) -> Mapping[str, Any]:
    """What LangChain knows of the model. Before version 1.1, nothing."""
    return vars(llm).get("profile") or {}


def model_name(llm: BaseChatModel) -> str:
    names = (getattr(llm, field, None) for field in (*NAME_FIELDS, "deployment_name"))
    return next((name for name in names if name and isinstance(name, str)), type(llm).__name__).removeprefix("models/")


def endpoint_of(llm: Any) -> str:
    """Where the model is served, without credentials; for one in this process, its class."""
    boto = getattr(getattr(getattr(llm, "client", None), "meta", None), "endpoint_url", None)
    urls = (boto, *(getattr(llm, field, None) for field in ("openai_api_base", "anthropic_api_url", "base_url")))
    url = urlsplit(next((url for url in urls if url and isinstance(url, str)), ""))
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}" if url.netloc else type(llm).__name__


def provider_of(llm: BaseChatModel) -> str | None:
    if type(llm).__module__.startswith("langchain_aws") and "Bedrock" in type(llm).__name__:
        return "bedrock"
    return _PROVIDERS.get(family(llm)) or provider_at(urlsplit(endpoint_of(llm)).hostname or "")


def setting(llm: BaseChatModel, kwargs: Mapping[str, Any], *names: str) -> Any:
    """The first of these settings that the call or the model has a value for."""
    for source in (kwargs, getattr(llm, "model_kwargs", None) or {}, vars(llm)):
        for name in names:
            if source.get(name) is not None:
                return source[name]
    return None


def with_max_tokens(llm: BaseChatModel, kwargs: dict[str, Any], tokens: int) -> tuple[Any, dict[str, Any]] | None:
    """The model and the call's arguments, with this limit where `setting` finds it. None if it has no place for one."""
    extras = getattr(llm, "model_kwargs", None) or {}
    if name := _limit_in(kwargs):
        return llm, {**kwargs, name: tokens}
    if name := _limit_in(extras):
        return llm.model_copy(update={"model_kwargs": {**extras, name: tokens}}), kwargs
    name = _limit_in(vars(llm)) or next((name for name in MAX_TOKENS if name in vars(llm)), None)
    return (llm.model_copy(update={name: tokens}), kwargs) if name else None


def _limit_in(settings: Mapping[str, Any]) -> str | None:
    return next((name for name in MAX_TOKENS if settings.get(name) is not None), None)


def max_tokens(llm: BaseChatModel, kwargs: Mapping[str, Any]) -> int | None:
    bound = setting(llm, kwargs, *MAX_TOKENS)
    return bound if isinstance(bound, int) and bound > 0 else None


class _Settings(NamedTuple):
    """What means the same to every provider, and so carries over."""

    temperature: float | None
    max_tokens: int | None
    timeout: float | None
    max_retries: int | None


def forget() -> None:
    with _building:
        _built.clear()


@functools.cache
def installed(kind: Family) -> bool:
    package = _CLIENTS[kind][0]
    return find_spec(package) is not None and at_least(package, _OLDEST.get(kind, "1"))


def _client_class(kind: Family, model: Model) -> Any:
    package, name = _CLIENTS[kind]
    if not installed(kind):
        # Without the pin, pip would take the newest client and upgrade LangChain to suit it.
        client, core = package.replace("_", "-"), langchain_core.__version__
        install = f'pip install "{client}>={_OLDEST.get(kind, 1)}" "langchain-core=={core}"'
        raise MissingExtra(f"A graph needs {name} to reach {model.label}. Install it with: {install}")
    return getattr(importlib.import_module(package), name)


def _remembered(key: tuple[object, ...], build: Callable[[], BaseChatModel], holding: object = None) -> BaseChatModel:
    if found := _built.get(key):
        return found[1]
    with _building:  # Trials start together, and would each build the same client.
        if key not in _built:
            client = build()
            if len(_built) >= _KEPT:  # A node that makes its model on every call would otherwise fill the memory.
                _built.clear()
            _built[key] = (holding, client)
        return _built[key][1]


def warm_up(kind: Family, model: Model) -> None:
    """Load the client now. Importing an SDK takes seconds, which the first trials would report as latency."""
    _client_class(kind, model)
    if kind == "bedrock":  # Constructing it looks for credentials, which the agent's own client may hold.
        return
    with contextlib.suppress(UsageError):  # It may never be needed, and the call that needs it says what is wrong.
        client = _bare(kind, model, model.endpoint())
        if kind == "anthropic":
            _ = client._client.messages, client._async_client.messages


def _bare(kind: Family, model: Model, endpoint: Endpoint | None) -> Any:
    address = _address(kind, model, endpoint)
    return _remembered((kind, model, endpoint), lambda: _construct(_client_class(kind, model), model, address))


def fresh(
    kind: Family,
    model: Model,
    endpoint: Endpoint | None,
    written: BaseChatModel,
    kwargs: Mapping[str, Any],
    *,
    is_async: bool,
) -> BaseChatModel:
    """A client of this kind for the model, with those of the author's settings that it takes."""
    settings = _settings_of(written, kwargs)

    def build() -> BaseChatModel:
        bare: BaseChatModel = _bare(kind, model, endpoint)
        params = {} if wire_of(bare, {}, is_async) else _as_fields(type(bare), model)
        chosen = {**_accepted(bare, settings), **params}
        return _construct(type(bare), model, _address(kind, model, endpoint) | chosen) if chosen else bare

    return _remembered((kind, model, endpoint, settings, is_async), build)


def _address(kind: Family, model: Model, endpoint: Endpoint | None) -> dict[str, Any]:
    if kind == "bedrock" or endpoint is None:
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        found = {"base_url": model.base_url, "api_key": endpoint and endpoint.api_key, "region_name": region}
        return {"model": model.id, **{name: value for name, value in found.items() if value}}
    address: dict[str, Any] = {"model": model.id, "base_url": endpoint.base_url, "api_key": endpoint.api_key or _NO_KEY}
    if kind == "openai":
        address["stream_usage"] = True
        if endpoint.provider != PROVIDERS["openai"]:
            address["use_responses_api"] = False
    if kind == "gemini":
        # Not the client's default of 0.7. Where it insists on a number, 1 is Gemini's own.
        optional = NoneType in get_args(_client_class(kind, model).model_fields["temperature"].annotation)
        address |= {"vertexai": False, "temperature": None if optional else 1.0}
    return address


def _settings_of(written: BaseChatModel, kwargs: Mapping[str, Any]) -> _Settings:
    """Only what the author chose: one client's defaults are not meant for another's models."""
    chosen = "temperature" in kwargs or "temperature" in written.model_fields_set
    bound = max_tokens(written, kwargs)
    if family(written) == "anthropic" and bound == _default_bound(model_name(written)):
        bound = None
    timeout = setting(written, kwargs, "timeout", "request_timeout", "default_request_timeout")
    return _Settings(
        setting(written, kwargs, "temperature") if chosen else None,
        bound,
        timeout if isinstance(timeout, (int, float)) else None,
        setting(written, {}, "max_retries") if "max_retries" in written.model_fields_set else None,
    )


@functools.lru_cache(maxsize=_KEPT)
def _default_bound(claude: str) -> int:
    """What `ChatAnthropic` fills in, and then can't tell from its author's choice."""
    package, name = _CLIENTS["anthropic"]
    return int(getattr(importlib.import_module(package), name)(model=claude, api_key=_NO_KEY).max_tokens)


def _accepted(bare: Any, settings: _Settings) -> dict[str, Any]:
    """The settings, brought within what this model takes."""
    kind, profile = family(bare), profile_of(bare)
    temperature, bound, timeout, retries = settings
    if temperature is not None and kind in ("anthropic", "bedrock"):
        temperature = min(temperature, 1.0)
    if profile.get("temperature") is False or (kind == "anthropic" and _refuses(bare, temperature=temperature)):
        temperature = None
    if kind == "anthropic":
        bound = bound or min(_ANTHROPIC_MAX_TOKENS, bare.max_tokens)
    if bound:
        bound = min(bound, profile.get("max_output_tokens", bound))
    if kind == "gemini" and retries is not None:
        retries += 1  # It counts attempts.
    given = {"temperature": temperature, "max_tokens": bound, "timeout": timeout, "max_retries": retries}
    if kind == "bedrock" and timeout is not None:
        given["timeout"] = max(1, round(timeout))
    return {name: value for name, value in given.items() if value is not None}


def _refuses(claude: Any, **kwargs: Any) -> bool:
    try:
        says(claude, "_assert_valid_model_configuration", kwargs)
    except ValueError:
        return True
    return False


def renamed(written: BaseChatModel, model: Model) -> BaseChatModel:
    """The agent's own client under another name. It is constructed, as a copy would skip the validators."""
    return _remembered((id(written), model), lambda: _rebuilt(written, model), holding=written)


def _rebuilt(written: BaseChatModel, model: Model) -> BaseChatModel:
    build = type(written)
    name_field = next((field for field in NAME_FIELDS if field in build.model_fields), None)
    if name_field is None:
        raise UsageError(
            f"{build.__name__} has no model name to replace with {model.label}. Give that candidate a provider: "
            "prefix or a base_url, or pass a LangChain chat model as the candidate."
        )
    skipped = _DERIVED | ({"disable_streaming"} if family(written) == "bedrock" else set())
    fields = {name: getattr(written, name) for name in written.model_fields_set - skipped}
    fields |= {name_field: model.id, **_as_fields(build, model)}
    aliases = {name: field.alias for name, field in build.model_fields.items()}
    arguments = {aliases.get(name) or name: value for name, value in fields.items()}
    return _construct(build, model, arguments)


def _as_fields(build: Any, model: Model) -> dict[str, Any]:
    """A candidate's params as fields of a client, for calls that the wire can't set them on."""
    known = {alias: name for name, field in build.model_fields.items() for alias in (name, field.alias) if alias}
    if bound := next((name for name in MAX_TOKENS if name in build.model_fields), None):
        known |= dict.fromkeys(MAX_TOKENS, bound)
    if unknown := next((name for name in model.params if name not in known), None):
        raise UsageError(
            f"{build.__name__} has no setting {unknown!r} for {model.label}.{did_you_mean(unknown, known)}"
        )
    return {known[name]: value for name, value in model.params.items()}


def _construct(build: Any, model: Model, arguments: dict[str, Any]) -> BaseChatModel:
    if "max_output_tokens" in arguments:
        arguments = {name: value for name, value in arguments.items() if name != "max_tokens"}
    try:
        client: BaseChatModel = build(**arguments)
    except Exception as error:
        raise UsageError(
            f"{build.__name__} can't be set up for {model.label}: {reason(error)}. "
            "Build the chat model yourself and pass it as the candidate."
        ) from None
    return client


def reason(error: Exception) -> str:
    """Why an object couldn't be made. Pydantic's own text quotes the arguments, and a key may be among them."""
    if not isinstance(error, ValidationError):
        return str(error)
    return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}".removeprefix(": ") for each in error.errors())


def check_model(model: Model) -> None:
    if model.instance is not None:
        unwrapped(model)
    elif model.provider == "bedrock":
        warm_up("bedrock", model)
    elif model.provider and installed(own := _FAMILY_OF_WIRE[PROVIDERS[model.provider].wires[0]]):
        warm_up(own, model)


def unwrapped(model: Model) -> tuple[BaseChatModel, dict[str, Any]]:
    """A candidate object's chat model, and what `.bind()` added to it."""
    llm: Any = model.instance
    bound: dict[str, Any] = {}
    while isinstance(llm, RunnableBinding):
        bound = {**llm.kwargs, **bound}
        llm = llm.bound
    if not isinstance(llm, BaseChatModel):
        raise UsageError(
            f"The candidate {model.label} is a {type(llm).__name__}, not a LangChain chat model. Give the chat model "
            "itself, or a name like 'openai:gpt-5.4-mini'; the graph's own retries, fallbacks and tools still apply."
        )
    return llm, bound


def client_for(model: Model, written: BaseChatModel, kwargs: Mapping[str, Any], *, is_async: bool, plain: bool) -> Any:
    """The client that reaches a named model: `written` itself where the wire can make the swap.

    `plain` says that the call is text in and text out, which a provider's compatible endpoint serves in full.
    """
    endpoint, wire = model.endpoint(), wire_of(written, kwargs, is_async)

    def built(kind: Family) -> BaseChatModel:
        return fresh(kind, model, endpoint, written, kwargs, is_async=is_async)

    if model.provider == "bedrock":
        same = family(written) == "bedrock" and not model.base_url
        return renamed(written, model) if same else built("bedrock")
    if endpoint is None:
        return written if wire else renamed(written, model)
    if endpoint.provider is None:
        return written if wire else built("openai")
    if model.provider == family(written) == "ollama" and not model.base_url and _on_default_ollama(written, endpoint):
        return renamed(written, model)  # Keeps `num_ctx` and the other options that only the native API takes.
    wires = endpoint.provider.full_wires
    own = _FAMILY_OF_WIRE[wires[0]]
    if wire == "chat" and model.provider == "openai":
        client = built(own)  # LangChain knows which models serve only Responses.
        return written if wire_of(client, kwargs, False) == "chat" else client
    if wire in wires and (family(written) == own or plain or not installed(own)):
        return written
    return built(own if installed(own) or "chat" not in wires else "openai")


def _on_default_ollama(written: Any, endpoint: Endpoint) -> bool:
    return written.base_url is None or written.base_url.rstrip("/") == endpoint.base_url.removesuffix("/v1")
