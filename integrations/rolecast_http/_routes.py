"""Where a model call goes: its URL, the key that belongs there, and the client that sends it."""

from __future__ import annotations

import functools
import re
import ssl
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from rolecast._adapters import provider_at, remember_key
from rolecast_http._formats import Format
from rolecast_http._formats.gemini import Embeddings, Gemini, GeminiEmbeddings, Interactions
from rolecast_http._formats.messages import Converse, Messages
from rolecast_http._formats.openai import Chat, Completions, Responses

_FORMATS: dict[str, Format] = {
    "/chat/completions": Chat(),
    "/completions": Completions(),
    "/responses": Responses(),
    "/responses/compact": Responses(),
    "/messages": Messages(),
    "/interactions": Interactions(),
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
_GEMINI_VERSION = re.compile(r"/v1(alpha|beta)?$")
_OLLAMA_PORT = 11434
NOWHERE = "http://rolecast.invalid"
"""A host that can't exist, for a call that has no target yet."""

Header: TypeAlias = tuple[bytes, bytes]
Headers: TypeAlias = tuple[Header, ...]

KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
_KEY_HEADERS = frozenset(name.encode() for name in KEY_HEADERS)
_ACCOUNT_HEADERS = _KEY_HEADERS.union(
    b"cookie openai-organization openai-project x-goog-user-project anthropic-workspace-id x-amz-security-token".split()
)
# Any other header may hold a credential under a name of the user's own, so only these go to another endpoint.
_PORTABLE_HEADERS = frozenset(
    b"accept accept-encoding connection content-type user-agent traceparent tracestate anthropic-version "
    b"anthropic-beta openai-beta x-goog-api-client".split()
)
_SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie", re.IGNORECASE)

Loss: TypeAlias = Literal["invalid", "unsent", "timeout", "broken"]
"""Why no answer came: the request can't be sent, never left, outlasted the client's patience, or was cut off."""

sending: ContextVar[bool] = ContextVar("rolecast_http_sending", default=False)
"""True below a call that is already counted, where a transport may hand it on to a second client."""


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
    return known_route(parts._replace(path=path).geturl())


@functools.lru_cache(maxsize=1024)
def relocated(route: ApiRoute, provider: str | None, base_url: str, model: str) -> ApiRoute:
    """The same call at a provider's `base_url`, which is given as that provider's own SDK takes it."""
    form, provider = route.format, provider or provider_at(urlsplit(base_url).hostname or "")
    holder, portable = "", form.portable_query
    if form.model_in_path:
        holder = route.holder if route.holder == "/model/" else "/models/"
    if form.wire == "converse":
        base = base_url
    elif form.wire == "gemini":
        version = _GEMINI_VERSION.search(route.base)
        base = base_url if _GEMINI_VERSION.search(base_url) else base_url + (version[0] if version else "/v1beta")
    elif form.wire == "messages" or provider == "anthropic":
        base = base_url.removesuffix("/v1") + "/v1"
    elif provider == "google" and not base_url.endswith(("/openai", "/openapi")):
        base = _GEMINI_VERSION.sub("", base_url) + "/v1beta/openai"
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
    return known_route(base + path + (f"?{urlencode(query)}" if query else ""))


@functools.lru_cache(maxsize=256)
def via_responses(chat: ApiRoute) -> ApiRoute:
    # Azure's paths with a deployment have no Responses, and its v1 API needs no api-version.
    url = f"{chat.base}/v1/responses" if chat.holder else chat.url.replace(chat.action, "/responses")
    return route_of(url) or chat


@functools.lru_cache(maxsize=1024)
def parsed_url(library: Any, route: ApiRoute) -> Any:
    return library.URL(route.url)


def _model_path(holder: str, model: str) -> str:
    if holder == "/models/" and model.startswith(("models/", "tunedModels/")):
        folder, _, model = model.partition("/")
        holder = f"/{folder}/"
    return holder + quote(model, safe="@")


def known_route(url: str) -> ApiRoute:
    route = route_of(url)
    assert route is not None, "the URL was built to be a route"
    return route


def key_header(route: ApiRoute, provider: str | None, key: str) -> Header:
    if route.format.key_header:
        return route.format.key_header, key.encode()
    return (b"api-key", key.encode()) if provider == "azure" else (b"authorization", b"Bearer " + key.encode())


def steady(headers: Any) -> Headers:
    """Without the length, a client's headers are mostly the same from call to call, so what they imply is cached."""
    return tuple([pair for pair in headers.raw if pair[0] != b"Content-Length"])


@functools.lru_cache(maxsize=128)
def rekeyed(headers: Headers, key: Header | None, *, moved: bool) -> Headers | None:
    """The headers for a call with this key. None if its own will do."""
    if moved:
        kept = [pair for pair in headers if _is_portable(pair[0].lower())]
    elif any((name.lower(), value) == key for name, value in headers):
        return None
    else:
        kept = [pair for pair in headers if pair[0].lower() not in _ACCOUNT_HEADERS]
    return (*kept, key) if key else tuple(kept)


@functools.lru_cache(maxsize=128)
def parsed_headers(library: Any, headers: Headers) -> Any:
    """They are shared, and not to be changed."""
    return library.Headers(headers)


def _is_portable(name: bytes) -> bool:
    return name in _PORTABLE_HEADERS or name.startswith(b"x-stainless-")


def guarded(library_class: type, client: Any, request: Any) -> Any:
    """A view of the client whose request hooks still run, but can't put the old credentials back."""
    hooks = client.event_hooks
    if not hooks["request"]:
        return client
    url, headers = request.url, request.headers.copy()

    def restore(sent: Any) -> None:
        if sent is request:
            sent.url, sent.headers = url, headers.copy()
        else:  # A redirect, which has lost its key if it leads to another host.
            sent.headers = type(headers)([pair for pair in sent.headers.raw if _was_sent(pair, headers)])

    async def arestore(sent: Any) -> None:
        restore(sent)

    # Not a copy: the SDKs' subclasses close their connections when collected.
    view: Any = object.__new__(library_class)
    view.__dict__.update(client.__dict__)
    view.event_hooks = {**hooks, "request": [*hooks["request"], arestore if hasattr(client, "aclose") else restore]}
    return view


def _was_sent(pair: Header, headers: Any) -> bool:
    return pair[0].lower() == b"host" or pair in headers.raw


def remember(headers: Headers) -> None:
    for key in _keys_in(headers):
        remember_key(key)


@functools.lru_cache(maxsize=128)
def _keys_in(headers: Headers) -> list[str]:
    return [value.rpartition(b" ")[2].decode("latin-1") for name, value in headers if name.lower() in _KEY_HEADERS]


def secrets_of(request: Any, route: ApiRoute) -> list[str]:
    values = [value for name, value in request.headers.multi_items() if _SECRET_HEADER.search(name)]
    values += [value for name, value in route.query if _SECRET_QUERY.search(name)]
    password = unquote(urlsplit(route.url).password or "")
    return [password, *values, *(word for value in values for word in value.split()[1:])]


class Transport:
    """Sends one call's attempts with the agent's own client."""

    library: Any
    """The module whose requests and responses it deals in: httpx or httpx2."""
    losses: Mapping[Loss, Any]
    """The client's exceptions for each kind of loss. The first that matches counts."""

    def start(self, request: Any, *, rekeyed: bool) -> Any:
        """The response with its body unread, or an awaitable of it. A `rekeyed` request gets no other credentials."""
        raise NotImplementedError

    def loss(self, error: object) -> Loss | None:
        """None if the error isn't the network's."""
        return next((loss for loss, kinds in self.losses.items() if isinstance(error, kinds)), None)


class Sender(Transport):
    """How the agent's call through httpx would have been sent."""

    def __init__(self, library: Any, send: Callable[..., Any], client: Any, options: dict[str, Any]) -> None:
        self.library, self.losses = library, _losses_in(library)
        self._send, self._client, self._options = send, client, options

    def start(self, request: Any, *, rekeyed: bool) -> Any:
        client, options = self._client, self._options
        if rekeyed:
            kind = self.library.AsyncClient if hasattr(client, "aclose") else self.library.Client
            client, options = guarded(kind, client, request), {**options, "auth": None}
        return self._send(client, request, stream=True, **options)

    def loss(self, error: object) -> Loss | None:
        return "broken" if type(error).__module__ == "anyio" else super().loss(error)


@functools.cache
def _losses_in(library: Any) -> Mapping[Loss, Any]:
    unconnected = (library.ConnectError, library.ConnectTimeout, library.PoolTimeout, library.ProxyError)
    return {
        "invalid": (library.UnsupportedProtocol, library.LocalProtocolError),
        "unsent": (*unconnected, library.WriteTimeout),
        "timeout": library.ReadTimeout,
        "broken": (library.RequestError, ssl.SSLError),
    }
