"""Which client a chat model is, and what it speaks. Nothing here imports a provider's package."""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel

from rolecast.plugin import Wire, provider_at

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


def profile(llm: BaseChatModel) -> Mapping[str, Any]:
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
