"""The scripted provider: it checks each request, asks the script, bills it and answers."""

from __future__ import annotations

import asyncio
import contextlib
import http.client
import inspect
import json
import math
import multiprocessing
import pickle
import re
import signal
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from multiprocessing.connection import Connection as PipeEnd
from typing import Any, Self, TypeAlias
from urllib.parse import parse_qs, urlsplit

from rolecast._engine.domain.models import Model, Price
from rolecast._engine.domain.providers import ALIASES, PROVIDERS
from rolecast._util.errors import RolecastError, UsageError, check_number, did_you_mean
from rolecast.testing._http import Connection, Server
from rolecast.testing._rules import PromptCaches, refusal_of, state_field
from rolecast.testing._script import (
    Entry,
    Fault,
    Refused,
    Reply,
    Request,
    as_reply,
    bill,
    error_response,
    make_answer,
)
from rolecast.testing._wires import Wire
from rolecast.testing._wires.gemini import Embeddings, Gemini, GeminiEmbeddings
from rolecast.testing._wires.messages import Converse, Messages
from rolecast.testing._wires.openai import Chat, Responses

Script: TypeAlias = Callable[[Request], Any]
_MOST_THREADS = 1024

_ANY_KEY = "test-key"


def _call(script: Script, request: Request) -> object:
    try:
        return script(request)
    except StopIteration as error:  # A future can't carry it, and the call would hang.
        raise RuntimeError("The script ran out of answers.") from error


def _key_of(connection: Connection) -> str | None:
    headers = connection.headers
    keys = [headers.get(name) for name in ("x-api-key", "x-goog-api-key", "api-key")]
    signed = re.match(r"AWS4-\S+ Credential=([^/]+)", authorization := headers.get("authorization", ""))
    keys.append(signed[1] if signed else authorization.removeprefix("Bearer").strip())
    keys.extend(parse_qs(urlsplit(connection.target).query).get("key", []))
    return next((key for key in keys if key), None)


async def _echo(request: Request) -> str:
    return request.prompt


class Address:
    """What points clients at a scripted provider, in this process or another."""

    def __init__(self, prices: Mapping[str, Price | None] | None, api_key: str | None, port: int) -> None:
        for name, price in (prices or {}).items():
            if price is not None and not isinstance(price, Price):
                raise UsageError(f"The price of {name} must be a rolecast.Price or None, not {price!r}.")
        self.api_key, self.port = api_key, port
        self.prices = {name: replace(price, nominal=True) for name, price in (prices or {}).items() if price}
        """The priced models, marked as nominal."""
        self._known = None if prices is None else list(prices)

    @property
    def url(self) -> str:
        """The base URL for Anthropic's, Google's, Azure's and Bedrock's clients."""
        if not self.port:
            raise UsageError("The provider has no address until it starts. Use it in a `with` block.")
        return f"http://127.0.0.1:{self.port}"

    @property
    def base_url(self) -> str:
        """The base URL for OpenAI's clients."""
        return self.url + "/v1"

    def env(self) -> dict[str, str]:
        """Environment variables that point the vendors' SDKs and rolecast here."""
        variables: dict[str, str] = {}
        for name in ("openai", "anthropic", "google"):
            variables |= dict.fromkeys(PROVIDERS[name].url_envs, self._url_for(name))
            variables |= dict.fromkeys(PROVIDERS[name].key_envs, self.api_key or _ANY_KEY)
        return variables

    def model(self, name: str, provider: str | None = "openai", **options: Any) -> Model:
        """A candidate served here, in `provider`'s format. `options` are `Model`'s own."""
        if self._known is not None and name not in self._known:
            raise UsageError(f"The provider has no model {name!r}.{did_you_mean(name, self._known)} Add it to prices=.")
        provider = provider and ALIASES.get(provider, provider)
        if provider and provider not in PROVIDERS:
            raise UsageError(f"No provider {provider!r}.{did_you_mean(provider, PROVIDERS)}")
        defaults: dict[str, Any] = {"base_url": self._url_for(provider), "price": self.prices.get(name), "label": name}
        if self.api_key is not None:
            vendor = provider if provider in ("anthropic", "google") else "openai"
            defaults["api_key_env"] = PROVIDERS[vendor].key_envs[0]
        return Model(f"{provider}:{name}" if provider else name, **defaults | options)

    def _url_for(self, provider: str | None) -> str:
        return self.url if provider in ("anthropic", "google", "azure", "bedrock") else self.base_url


class Provider(Address):
    """A model provider on loopback, for the length of a `with` block.

    Args:
        script: A sync or async function that answers one `Request`. The default echoes the prompt. If it raises, the
            exception is raised again on leaving the block.
        prices: A `Price` by name, or None for a model without one. When it is given, no other model exists.
        latency: The seconds before each answer. Errors come at once.
        api_key: When it is given, any other key is refused.
        reasoning: The models that refuse `max_tokens` and `temperature`. The rest then refuse a reasoning effort.
        rules: A model that has a real one's name refuses what that one does.
        prompt_cache: "automatic", like OpenAI's, or "breakpoints", like Claude's, for all models or by name. A cache
            holds prefixes of 1,024 tokens or more, and never expires.
        gzip: Compress answers, streams included, for clients that accept it.
        port: A free one by default.
    """

    def __init__(
        self,
        script: Script | None = None,
        *,
        prices: Mapping[str, Price | None] | None = None,
        latency: float = 0.0,
        api_key: str | None = None,
        reasoning: Collection[str] | None = None,
        rules: bool = False,
        prompt_cache: str | Mapping[str, str] | None = None,
        gzip: bool = False,
        port: int = 0,
    ) -> None:
        super().__init__(prices, api_key, port)
        check_number("latency", latency, least=0)
        if script is not None and not callable(script):
            raise UsageError(f"The script must be a function of one request, not {script!r}.")
        self.script: Script = script or _echo
        """It may be replaced at any time."""
        self.ledger: list[Entry] = []
        """Every request to a model, in order of arrival."""
        self.in_flight = 0
        """How many requests are being served now."""
        self.peak_in_flight = 0
        """The most that were served at once."""
        self._latency, self._reasoning, self._rules, self._gzip = latency, reasoning, rules, gzip
        self._caches = PromptCaches(prompt_cache)
        self._wires = [Chat(), Responses(), Messages(), Gemini(), Converse(), Embeddings(), GeminiEmbeddings()]
        self._script_error: BaseException | None = None
        self._server: Server | None = None

    @property
    def billed(self) -> float:
        """Dollars, over the whole ledger."""
        return math.fsum(entry.cost or 0.0 for entry in list(self.ledger))

    def start(self) -> Self:
        """Listen; after `stop`, on the same port and with the same ledger."""
        if self._server is None:
            self._threads = ThreadPoolExecutor(_MOST_THREADS, "rolecast-script")
            self._server = Server(self._handle, self.port, self._gzip)
            self.port = self._server.port
        return self

    def stop(self) -> None:
        """Drop every connection and refuse new ones, as in an outage."""
        server, self._server = self._server, None
        if server:
            server.stop()
            self._threads.shutdown(wait=False)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()
        error, self._script_error = self._script_error, None
        if error:
            raise error

    async def _handle(self, connection: Connection) -> None:
        path = urlsplit(connection.target).path
        if connection.method == "POST" and (wire := next((w for w in self._wires if w.route.search(path)), None)):
            request = Request("", wire.name, connection.target, {}, connection.headers)
            entry = Entry(request, _key_of(connection), time.monotonic())
            self.in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
            try:
                await self._serve(connection, wire, entry)
            finally:
                self._end(entry)
        elif (connection.method, path) == ("GET", "/ledger"):
            totals = {"calls": len(self.ledger), "billed": self.billed, "peak_in_flight": self.peak_in_flight}
            connection.send_json(200, totals)
        elif connection.method == "GET" and path.endswith("/models"):
            models = [{"id": name, "object": "model", "created": 0, "owned_by": "test"} for name in self._known or ()]
            connection.send_json(200, {"object": "list", "data": models})
        else:
            connection.send_json(404, {"error": {"message": f"Invalid URL ({connection.method} {path})"}})

    async def _serve(self, connection: Connection, wire: Wire, entry: Entry) -> None:
        request = entry.request
        refusal = self._admit(connection, wire, entry)
        self.ledger.append(entry)
        try:
            fault, replies = (refusal, []) if refusal else await self._consult(request)
            if replies:
                answer = make_answer(request, replies, state_field(request) if self._rules else None)
                usage, prefixes = self._caches.look_up(request, answer.usage)
                answer.usage = wire.reportable(usage)
                content = wire.events(request, answer) if request.stream else wire.whole(request, answer)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # pytest's failures aren't Exceptions.
            self._script_error = self._script_error or error
            fault, replies = Fault("server_error", f"The script raised {error!r}."), []
        entry.fault = fault.kind if fault else None
        if replies:
            price = self.prices.get(entry.model)
            entry.usage, entry.cost = answer.usage, bill(answer.usage, price) if price else None
            await connection.wait(self._latency + replies[0].delay)
            self._caches.held |= prefixes  # As the answer begins, so requests that arrive together all miss.
        if fault and (not replies or fault.kind == "reset"):
            return await self._fail(connection, wire, entry, fault)
        return await self._send(connection, wire, entry, content, fault, replies[0].chunk_delay)

    def _admit(self, connection: Connection, wire: Wire, entry: Entry) -> Fault | None:
        request, refusal = entry.request, None
        try:
            body = json.loads(connection.content)
            if not isinstance(body, dict):
                raise Refused("The request body must be a JSON object.")
            request.body = body
            wire.read(request)
            checks = [*wire.checks]
            if self._reasoning is not None:
                checks += wire.reasoning_checks if request.model in self._reasoning else wire.plain_checks
            for check in checks:
                if check.is_broken(request):
                    raise Refused(check.message, check.param, check.code)
            self._caches.check(request)
            refusal = refusal_of(request) if self._rules else None
        except Refused as refused:
            refusal = refused.fault
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            refusal = Fault.rejected(f"The request is malformed: {error!r}.")
        if self.api_key is not None and entry.api_key != self.api_key:
            return Fault.bad_key()
        if request.model and self._known is not None and request.model not in self._known:
            return Fault.unknown_model()
        return refusal

    async def _consult(self, request: Request) -> tuple[Fault | None, list[Reply]]:
        replies = []
        for _ in range(request.n):
            value = await self._run_script(request)
            if isinstance(value, Fault):
                begun = value.reply is not None and (request.stream or value.kind in ("cut_stream", "reset"))
                return value, [as_reply(value.reply)] if begun else []
            replies.append(as_reply(value))
        return None, replies

    async def _run_script(self, request: Request) -> object:
        if inspect.iscoroutinefunction(self.script):
            return await self.script(request)
        # On a thread, so that a script which sleeps or waits holds up no other call.
        value = await asyncio.get_running_loop().run_in_executor(self._threads, _call, self.script, request)
        return await value if inspect.isawaitable(value) else value

    async def _send(
        self,
        connection: Connection,
        wire: Wire,
        entry: Entry,
        content: dict[str, Any] | list[bytes],
        fault: Fault | None,
        chunk_delay: float,
    ) -> None:
        entry.status = 200
        if isinstance(content, dict):
            self._end(entry)
            return connection.send_json(200, content, cut=fault is not None)
        events, cut = content, fault is not None and fault.kind == "cut_stream"
        if fault:
            events = events[: len(events) // 2] + ([] if cut else [wire.error_event(fault)])
        connection.start_stream(wire.stream_type)
        for number, event in enumerate(events, 1):
            if last := number == len(events):
                self._end(entry)
            connection.send_chunk(event, last=last and not cut)
            await connection.wait(0 if last or connection.closed else chunk_delay)
        return connection.close() if cut else None

    async def _fail(self, connection: Connection, wire: Wire, entry: Entry, fault: Fault) -> None:
        if fault.kind in ("hang", "reset"):
            await connection.wait(fault.seconds if fault.kind == "hang" else 0)
            self._end(entry)
            return connection.reset()
        # Gemini's compatible endpoint keeps Google's error shape, and wraps it in a list.
        compatible = "/v1beta/openai/" in entry.path
        entry.status, headers, body = error_response(fault, "google" if compatible else wire.vendor, entry.model)
        self._end(entry)
        return connection.send_json(entry.status, [body] if compatible else body, headers)

    def _end(self, entry: Entry) -> None:
        if entry.ended is None:
            entry.ended = time.monotonic()
            self.in_flight -= 1


class ProviderProcess(Address):
    """Takes `Provider`'s arguments. The script must be importable, and only the ledger's totals can be read.

    The program needs an `if __name__ == "__main__":` guard. Either provider serves the totals at `GET /ledger`.
    """

    def __init__(
        self,
        script: Script | None = None,
        *,
        prices: Mapping[str, Price | None] | None = None,
        api_key: str | None = None,
        port: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(prices, api_key, port)
        options |= {"script": script, "prices": prices, "api_key": api_key, "port": port}
        Provider(**options)  # Bad arguments are reported here, not from the other process.
        try:
            self._options = pickle.dumps(options)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UsageError(
                f"The script can't be sent to another process: {error}. Define it at the top level of a module."
            ) from None
        self._final: dict[str, Any] | None = None

    @property
    def calls(self) -> int:
        return int(self._totals()["calls"])

    @property
    def billed(self) -> float:
        return float(self._totals()["billed"])

    @property
    def peak_in_flight(self) -> int:
        return int(self._totals()["peak_in_flight"])

    def __enter__(self) -> Self:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_run_provider, args=(self._options, theirs), daemon=True)
        self._process.start()
        theirs.close()
        try:
            self.port, self._final = self._pipe.recv(), None
        except EOFError:
            self._stop()
            raise RolecastError("The provider's process failed to start. Its error is on stderr.") from None
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._final = self._totals()
        finally:
            self._stop()
        if self._process.exitcode:
            raise RolecastError("The script raised an exception in the provider's process. It is on stderr.")

    def _stop(self) -> None:
        self._pipe.close()
        self._process.join()

    def _totals(self) -> dict[str, Any]:
        if self._final is not None:
            return self._final
        with contextlib.closing(http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=60)) as connection:
            connection.request("GET", "/ledger")
            return dict(json.load(connection.getresponse()))


def _run_provider(options: bytes, pipe: PipeEnd) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    with Provider(**pickle.loads(options)) as provider, contextlib.suppress(EOFError):
        pipe.send(provider.port)
        pipe.recv()  # Until the parent closes its end, or dies.
