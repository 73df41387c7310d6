"""Tells model calls by their URL, and finds the URL of the same call to another model."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from rolecast.plugin import provider_at
from rolecast_http._formats.base import Format
from rolecast_http._formats.chat import Chat, Completions
from rolecast_http._formats.converse import Converse
from rolecast_http._formats.embeddings import Embeddings, GeminiEmbeddings
from rolecast_http._formats.gemini import API_VERSION, Gemini
from rolecast_http._formats.messages import Messages
from rolecast_http._formats.responses import Responses

_FORMATS: dict[str, Format] = {
    "/chat/completions": Chat(),
    "/completions": Completions(),
    "/responses": Responses(),
    "/responses/compact": Responses(),
    "/messages": Messages(),
    "/embeddings": Embeddings(),
    "/converse": Converse(),
    "/converse-stream": Converse(),
    ":generateContent": Gemini(),
    ":streamGenerateContent": Gemini(),
    ":embedContent": GeminiEmbeddings(),
    ":batchEmbedContents": GeminiEmbeddings(),
    ":rawPredict": Messages(),
    ":streamRawPredict": Messages(),
}
# The endpoint, then the model where the path names it (Gemini, Vertex AI, Azure and Bedrock do), then the action.
_PATH = re.compile(
    r"(?P<base>.*?)"
    r"(?:(?P<holder>/deployments/|/models/(?=[^/]+:)|/tunedModels/|/endpoints/(?=\d+:)|/model/(?=[^/]+/converse))"
    rf"(?P<model>[^/]+?))?(?P<action>{'|'.join(_FORMATS)})/?"
)
_SECRET_QUERY = re.compile(r"key|token|secret|sig|auth|password|^code$", re.IGNORECASE)
_BEDROCK_HOST = re.compile(r"(?:^|\.)bedrock-runtime(?:-fips)?\.([a-z0-9-]+)\.(?:(?:vpce\.)?amazonaws\.com|api\.aws)$")
_OLLAMA_PORT = 11434
NOWHERE = "http://rolecast.invalid"
"""A host that can't exist, for a call that has yet to be aimed."""


@dataclass(frozen=True, eq=False, slots=True)
class ApiRoute:
    """A model call's URL, taken apart. Instances are shared, and compared by identity."""

    url: str
    format: Format
    base: str
    """The endpoint: no credentials, model, action or query."""
    holder: str
    """What comes before the model in the path, if the path names it."""
    model: str | None
    action: str
    query: tuple[tuple[str, str], ...]
    provider: str | None
    """Told from the host, or from a format that only one provider has."""
    public_query: tuple[tuple[str, str], ...]
    """Sorted, and without secrets."""

    @property
    def secrets(self) -> list[str]:
        password = unquote(urlsplit(self.url).password or "")
        return [password, *(value for name, value in self.query if _SECRET_QUERY.search(name))]

    def __repr__(self) -> str:
        return f"ApiRoute({self.base!r}, {self.action!r})"


@functools.lru_cache(maxsize=1024)
def route_of(url: str) -> ApiRoute | None:
    parts = urlsplit(url)
    found = _PATH.fullmatch(parts.path)
    if found is None or (found["action"].startswith(":") and not found["model"]):
        return None
    if found["action"].startswith("/converse") and found["holder"] != "/model/":
        return None
    if found["action"].endswith("awPredict") and not found["base"].endswith("/publishers/anthropic"):
        return None
    form = _FORMATS[found["action"]]
    provider = "ollama" if parts.port == _OLLAMA_PORT else provider_at(parts.hostname or "")
    query = tuple(parse_qsl(parts.query, keep_blank_values=True))
    return ApiRoute(
        url=url,
        format=form,
        base=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{found['base']}",
        holder=found["holder"] or "",
        model=unquote(found["model"]) if found["model"] else None,
        action=found["action"],
        query=query,
        public_query=tuple(sorted(pair for pair in query if not _SECRET_QUERY.search(pair[0]))),
        provider=form.signed_for or provider,
    )


def bedrock_region(url: str) -> str | None:
    """None unless the host is one of AWS's own for Bedrock."""
    found = _BEDROCK_HOST.search(urlsplit(url).hostname or "")
    return found[1] if found else None


@functools.lru_cache(maxsize=1024)
def renamed(route: ApiRoute, model: str) -> ApiRoute:
    """The same endpoint, for another model."""
    if route.model is None:
        return route
    parts = urlsplit(route.url)
    holder = route.holder if route.holder in ("/deployments/", "/model/") else "/models/"
    path = urlsplit(route.base).path + _model_path(holder, model) + route.action
    return _known(parts._replace(path=path).geturl())


@functools.lru_cache(maxsize=1024)
def relocated(route: ApiRoute, provider: str | None, base_url: str, model: str) -> ApiRoute:
    """The same call at a provider's `base_url`, which is given as that provider's own SDK takes it."""
    form, provider = route.format, provider or provider_at(urlsplit(base_url).hostname or "")
    holder, portable = "", form.portable_query
    if form.model_in_path:
        holder = route.holder if route.holder == "/model/" else "/models/"
    if root := form.api_root(base_url, route.base):
        base = root
    elif provider == "anthropic":
        base = base_url.removesuffix("/v1") + "/v1"
    elif provider == "google" and not base_url.endswith(("/openai", "/openapi")):
        base = API_VERSION.sub("", base_url) + "/v1beta/openai"
    elif provider == "azure":
        base = re.sub(r"/openai(/v1|/deployments/[^/]+)?$", "", base_url) + "/openai"
        if route.base.endswith("/openai") and any(name == "api-version" for name, _ in route.query):
            holder, portable = route.holder, ("api-version",)
        else:
            base += "/v1"
    else:
        base = base_url
    query = route.public_query if base == route.base else [pair for pair in route.query if pair[0] in portable]
    path = (_model_path(holder, model) if holder else "") + route.action
    return _known(base + path + (f"?{urlencode(query)}" if query else ""))


@functools.lru_cache(maxsize=1024)
def parsed_url(library: Any, route: ApiRoute) -> Any:
    return library.URL(route.url)


def _model_path(holder: str, model: str) -> str:
    if holder == "/models/" and model.startswith(("models/", "tunedModels/")):
        folder, _, model = model.partition("/")
        holder = f"/{folder}/"
    return holder + quote(model, safe="@")


def _known(url: str) -> ApiRoute:
    route = route_of(url)
    assert route is not None, "the URL was built from a route"
    return route
