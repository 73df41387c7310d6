"""The table of providers: where each lives, what it speaks and where its key is found."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass, field
from typing import Literal, TypeAlias
from urllib.parse import urlsplit

Wire: TypeAlias = Literal["chat", "responses", "messages", "gemini", "converse"]
"""A format of requests and replies."""


@dataclass(frozen=True)
class Provider:
    """Where a provider's models are served, in which formats, and with which key."""

    name: str
    base_url: str | None
    """As the provider's own SDK takes it. None where the user must give one."""
    wires: tuple[Wire, ...]
    """The formats it accepts, its own first. Empty where only the agent's or a framework's client can reach it."""
    key_envs: tuple[str, ...] = ()
    url_envs: tuple[str, ...] = ()
    price_id: str | None = None
    """Its id in genai-prices. None where nothing there applies."""
    lesser_wires: tuple[Wire, ...] = ()
    """Those of `wires` that it takes only in part. A bare call in one may go to it, but no client is kept on one."""

    @property
    def full_wires(self) -> tuple[Wire, ...]:
        return tuple(wire for wire in self.wires if wire not in self.lesser_wires)


_TABLE = (
    Provider(
        "openai",
        "https://api.openai.com/v1",
        ("chat", "responses"),
        ("OPENAI_API_KEY",),
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        "openai",
    ),
    Provider(
        "anthropic",
        "https://api.anthropic.com",
        ("messages", "chat"),
        ("ANTHROPIC_API_KEY",),
        ("ANTHROPIC_BASE_URL",),
        "anthropic",
    ),
    Provider(
        "google",
        "https://generativelanguage.googleapis.com",
        ("gemini", "chat"),
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        ("GOOGLE_GEMINI_BASE_URL",),
        "google",
    ),
    Provider("azure", None, ("chat", "responses"), ("AZURE_OPENAI_API_KEY",), ("AZURE_OPENAI_ENDPOINT",), "azure"),
    Provider("bedrock", None, (), price_id="aws"),
    Provider("ollama", "http://127.0.0.1:11434/v1", ("chat", "responses", "messages"), url_envs=("OLLAMA_HOST",)),
    Provider("cerebras", "https://api.cerebras.ai/v1", ("chat",), ("CEREBRAS_API_KEY",), price_id="cerebras"),
    Provider(
        "deepseek",
        "https://api.deepseek.com/v1",
        ("chat", "responses"),
        ("DEEPSEEK_API_KEY",),
        price_id="deepseek",
        lesser_wires=("responses",),  # api-docs.deepseek.com/guides/responses_api
    ),
    Provider(
        "fireworks", "https://api.fireworks.ai/inference/v1", ("chat",), ("FIREWORKS_API_KEY",), price_id="fireworks"
    ),
    Provider("groq", "https://api.groq.com/openai/v1", ("chat", "responses"), ("GROQ_API_KEY",), price_id="groq"),
    Provider("mistral", "https://api.mistral.ai/v1", ("chat",), ("MISTRAL_API_KEY",), price_id="mistral"),
    Provider(
        "openrouter",
        "https://openrouter.ai/api/v1",
        ("chat", "responses"),
        ("OPENROUTER_API_KEY",),
        price_id="openrouter",
    ),
    Provider("together", "https://api.together.xyz/v1", ("chat",), ("TOGETHER_API_KEY",), price_id="together"),
    Provider("xai", "https://api.x.ai/v1", ("chat", "responses"), ("XAI_API_KEY",), price_id="x-ai"),
)
PROVIDERS = {provider.name: provider for provider in _TABLE}
"""The providers that a model's prefix can name."""
ALIASES = {
    "azure_openai": "azure",
    "bedrock_converse": "bedrock",
    "gemini": "google",
    "google_genai": "google",
    "mistralai": "mistral",
}
_OLLAMA_PORT = 11434
_API_PATH = r"(/openai)?(/v1(alpha|beta)?)?(/openai)?"
"""What SDKs add to a base URL."""


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Where a model is served. It holds a key, so it is never stored."""

    provider: Provider | None
    """None for a server known only by its URL, which is taken to speak whatever the call speaks."""
    base_url: str
    api_key: str | None = field(repr=False)


def configured_url(provider: Provider) -> str | None:
    """The provider's base URL, after the variables that its own SDK honours."""
    url = next((value for name in provider.url_envs if (value := os.environ.get(name))), None)
    if url is None:
        return provider.base_url
    if provider.name == "ollama":
        url = url.rstrip("/") if "://" in url else f"http://{url}" + ("" if ":" in url else f":{_OLLAMA_PORT}")
        return url.removesuffix("/v1") + "/v1"
    return url.rstrip("/")


@functools.lru_cache(maxsize=256)
def provider_at(host: str) -> str | None:
    """The name of the provider whose public API lives on this host."""
    if host.endswith((".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")):
        return "azure"
    if host.endswith("aiplatform.googleapis.com"):
        return "google"
    hosted = (provider for provider in _TABLE if provider.key_envs and provider.base_url)
    return next((provider.name for provider in hosted if urlsplit(provider.base_url or "").hostname == host), None)


def provider_serving(endpoint: str, model: str) -> str | None:
    """The provider whose models would be called at this very endpoint. A key alone is no leave to send data."""
    urls = {each.name: url for each in _TABLE if each.key_envs and (url := configured_url(each))}
    here = [name for name, url in urls.items() if re.fullmatch(re.escape(url) + _API_PATH, endpoint)]
    # OpenAI's own client and variables may lead to Azure too.
    if provider_at(urlsplit(endpoint).hostname or "") == "azure" or endpoint == f"{urls.get('azure')}/openai":
        return "azure"
    # One gateway may stand for several providers. The model's name then tells which of them the agent uses.
    return max(here, key=lambda name: (_makes(PROVIDERS[name], model), urls[name] == endpoint), default=None)


def _makes(provider: Provider, model: str) -> bool:
    """Whether the model is one of the provider's own, going by its name."""
    from genai_prices.data_snapshot import get_snapshot

    own = next((seller.model_match for seller in get_snapshot().providers if seller.id == provider.price_id), None)
    return own is not None and own.is_match(model.rpartition(":")[2].lower())
