"""Turns a request to the gateway into the one that the program would have sent to its provider."""

from __future__ import annotations

import dataclasses
import inspect
from typing import Any

import httpx

from rolecast import Model, UsageError
from rolecast.plugin import PROVIDERS, Provider, Request, redact
from rolecast_http import _credentials
from rolecast_http._aiming import Aim
from rolecast_http._exchange import WireExchange
from rolecast_http._routes import NOWHERE, ApiRoute, relocated, route_of
from rolecast_http._sender import Sender

ROLE_HEADER = "x-rolecast-role"
_OF_THIS_HOP = {
    *("host", "connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "http2-settings", "expect"),
    *("content-length", "accept-encoding", "cookie", "proxy-authorization", "proxy-connection"),
    *(ROLE_HEADER, *_credentials.KEY_HEADERS),
}


def locate(target: str) -> tuple[Provider, ApiRoute] | None:
    """The provider that a path such as `/openai/v1/responses` names, and the call, if that provider takes it."""
    provider = PROVIDERS.get(target.split("/")[1]) if target.startswith("/") else None
    if provider is None or (route := route_of(NOWHERE + target)) is None or route.action.endswith("awPredict"):
        return None
    return (provider, route) if route.format.wire in provider.wires else None


class GatewayExchange(WireExchange):
    """The URL is built anew from the provider's own, so nothing in a request can choose the host or the path."""

    def __init__(
        self, client: httpx.AsyncClient, provider: Provider, asked: Aim, headers: list[tuple[str, str]], content: bytes
    ) -> None:
        self._unconfigured: str | None = None
        base, key = NOWHERE, None
        try:
            endpoint = Model(f"{provider.name}:any").endpoint()
            assert endpoint is not None, "the provider has a wire"
            base, key = endpoint.base_url, endpoint.api_key
        except UsageError as error:  # No obstacle to a call that is swapped to another endpoint.
            self._unconfigured = str(error).replace(f"{provider.name}:any", f"The command's call to {asked.model}", 1)
        route = relocated(asked.route, provider.name, base, asked.model)
        sent = [(name.encode(), value.encode("latin-1")) for name, value in headers if name not in _OF_THIS_HOP]
        if key:
            sent.append(_credentials.key_header(route, provider.name, key))
        request = client.build_request("POST", route.url, content=content, headers=sent)
        sender = Sender(httpx, inspect.unwrap(httpx.AsyncClient.send), client, {})
        super().__init__(sender, request, dataclasses.replace(asked, route=route, provider=route.provider))

    def aim(self, model: Model | None) -> Request:
        if self._unconfigured and (model is None or model.endpoint() is None):
            raise UsageError(f"{self._unconfigured} Or swap that role to another provider, with baseline=False.")
        return super().aim(model)

    def without_keys(self, response: Any) -> bytes:
        """Providers quote a key that they refuse."""
        secrets = _credentials.secrets_of(self._request, self._builder.aim.route)
        return redact(response.text, secrets).encode()
