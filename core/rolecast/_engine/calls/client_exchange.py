"""Calls to a framework's model client.

An adapter picks the client that suits the chosen model. If that sends HTTP which rolecast sees, its request is paid for
on the wire. If not, it is paid for here, from the usage that the client reports.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from abc import abstractmethod
from collections.abc import AsyncGenerator, Generator, Iterable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple

from rolecast._engine.calls.broker import Broker, CachedCall, Reservation
from rolecast._engine.calls.exchange import (
    Answer,
    Choice,
    Exchange,
    Fault,
    OpenStream,
    Outcome,
    Reply,
    Request,
    Resend,
    Stream,
)
from rolecast._engine.calls.faults import fault_of
from rolecast._engine.calls.inside import refuse_untaught
from rolecast._engine.calls.pay import Attempt, Payment, Waiter
from rolecast._engine.calls.scope import Scope, entered
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.prompts import Message
from rolecast._engine.domain.records import Verdict
from rolecast._util.calling import Steps, send
from rolecast._util.errors import UsageError
from rolecast._util.user_code import settings_of

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_END = object()
_MEDIA = re.compile(r"'type': '(input_)?(image|audio|video|file|document|media)|\{'(data|image|document|video)': ")
_http_is_seen: dict[str, bool] = {}
"""By `ModelCall.client`, what has turned out for the clients whose adapter couldn't say."""


class ChosenClient(NamedTuple):
    """The framework's client that serves a call."""

    client: Any
    over_http: bool
    """It is known to send HTTP that rolecast sees."""
    needs_wire: bool = False
    """It reaches the model only if its request is rewritten on the wire."""
    foreign: bool = False
    """It shares no connection with the agent's own client, so it must get none of that one's headers and extras."""

    @classmethod
    def renamed(cls, client: Any, model: Model, *, over_http: bool) -> ChosenClient:
        """The agent's own client under the model's name, which leaves the endpoint and the params to the wire."""
        return cls(client, over_http, needs_wire=model.endpoint() is not None or bool(model.params))

    @staticmethod
    def check(model: Model, base: type, *, what: str, example: str) -> None:
        """Raise `UsageError` unless the candidate is a `base`, or can be reached over HTTP by one that we build."""
        if model.instance is not None and not isinstance(model.instance, base):
            raise UsageError(
                f"The candidate {model.label} is a {type(model.instance).__name__}, not {what}. "
                f"Give an instance of that framework's {base.__name__} class, or a name like 'openai:gpt-5.4-mini'."
            )
        if model.provider and model.endpoint() is None:
            raise UsageError(
                f"rolecast can't build {what} for {model.label}. Pass your own as the candidate, such as {example}."
            )


class ClientExchange(Exchange[Any]):
    """A call to a framework's client. Its response is the client's result or, if `streaming`, a generator of items.

    The methods below deal in lists of items, and a whole result is a list of one.
    """

    chosen: ChosenClient
    scope: Scope
    choice: Choice
    """These three are set by `call_client`, before each `send`."""

    def __init__(self, *, streaming: bool, is_async: bool = True) -> None:
        self.streaming, self.is_async = streaming, is_async
        self.output_limit: int | None = None
        """The budget's, for a subclass whose request `can_limit` to pass to its client."""
        self._settings: object = None

    @abstractmethod
    def pick(self, model: Model | None) -> ChosenClient:
        """The client for a model, or the agent's own for None. Raises `UsageError` for a swap that can't be made."""

    @abstractmethod
    def call(self) -> Any:
        """Call the chosen client, and return what it does: a result, an awaitable or a stream."""

    @abstractmethod
    def answer_of(self, items: list[Any]) -> Answer | None:
        """None for a stream that lacks its end."""

    @abstractmethod
    def ends(self, item: Any) -> bool:
        """Whether a stream's item tells the agent that the reply is over."""

    @abstractmethod
    def chars_in(self, item: Any) -> int:
        """How much text a stream's item adds."""

    def for_agent(self, item: Any) -> Any:
        """A result or a stream's item, as the agent is to get it. The item itself may yet be cached."""
        return item

    def after_stream(self, items: list[Any]) -> list[Any]:
        """Further items for the agent, once the client's own have ended."""
        return []

    def asked(self) -> Any:
        """The call's arguments, in a form that pydantic can write as JSON. `describe` needs them."""
        raise NotImplementedError

    def codec(self) -> TypeAdapter[Any]:
        """Of a list of items. `dump` and `load` need it."""
        raise NotImplementedError

    def describe(self, model: Model | None) -> Request:
        """The request that the chosen client is about to get. A subclass adds what it knows of output limits."""
        from pydantic_core import to_jsonable_python

        client = self.chosen.client
        kind, own_name = type(client), Model(client).name
        asked = functools.cache(lambda: to_jsonable_python(self.asked(), fallback=repr, bytes_mode="base64"))

        def fingerprint() -> bytes | None:
            if own_name == kind.__name__:  # A scripted client: its next answer depends on the calls that reach it.
                return None
            self._settings = settings_of(vars(client))
            who = [kind.__module__, kind.__qualname__, model and model.label, self._settings]
            return json.dumps([who, self.streaming, asked()], sort_keys=True).encode()

        return Request(
            model=model.id if model and model.instance is None else own_name,
            provider=model.provider if model else None,
            endpoint=kind.__name__,
            fingerprint=fingerprint,
            input_tokens=lambda: len(json.dumps(asked(), ensure_ascii=False).encode(errors="replace")),
            messages=asked,
            stream=self.streaming,
        )

    def dump(self, items: list[Any]) -> bytes | None:
        """The payload for the cache, or None if it couldn't be replayed."""
        # A hit would skip a change that the call made to its client, whose next answer may depend on it.
        if settings_of(vars(self.chosen.client)) != self._settings:
            return None
        try:
            payload = self.codec().dump_json(items, warnings=False)
            self.load(payload)
        except ValueError:
            return None
        return payload

    def load(self, payload: bytes) -> list[Any]:
        items: list[Any] = self.codec().validate_json(payload)
        return items

    def request_for(self, model: Model | None) -> Request:
        self.chosen = self.pick(model)
        return self.describe(model)

    def limit_output(self, tokens: int | None) -> None:
        self.output_limit = tokens

    # A stream's first item is pulled at once, so that an outage can still be retried or fail over.

    def send(self) -> Outcome[Any]:
        reception = _Reception(self)
        try:
            with entered(self.scope):
                response = self.call()
                if self.streaming:
                    reception.add(next(response := iter(response), _END))
        except Exception as error:
            return reception.fault(error)
        return reception.outcome(response)

    async def asend(self) -> Outcome[Any]:
        reception = _Reception(self)
        try:
            with entered(self.scope):
                if self.streaming:
                    reception.add(await anext(response := aiter(self.call()), _END))
                else:
                    response = await self.call()
        except Exception as error:
            return reception.fault(error)
        return reception.outcome(response)

    def replay(self, payload: bytes) -> Any:
        items = self.load(payload)
        return self._response_of([*map(self.for_agent, items), *(self.after_stream(items) if self.streaming else ())])

    def reread(self, payload: bytes) -> Answer | None:
        return self.answer_of(self.load(payload))

    def read(self, response: Any) -> tuple[Any, Message]:
        return self._read(list(response) if self.streaming else [response])

    async def aread(self, response: Any) -> tuple[Any, Message]:
        return self._read([item async for item in response] if self.streaming else [response])

    def _read(self, items: list[Any]) -> tuple[Any, Message]:
        answer = self.answer_of(items) if items else None
        return self._response_of(items), answer.reply() if answer and answer.reply else Message("assistant")

    def _response_of(self, items: list[Any]) -> Any:
        if not self.streaming:
            return items[0]
        return _one_by_one(items) if self.is_async else (item for item in items)


def call_client(exchange: ClientExchange, waiter: Waiter, choice: Choice, model: Model | None) -> Steps[Any]:
    """The steps of a call to the client for `model`. They end in its response, or in a fault."""
    exchange.chosen = chosen = exchange.pick(model)
    has_params = bool(model and model.params) and not (chosen.over_http or chosen.needs_wire)
    if model is not None and model._is_taught:
        exchange.chosen = chosen._replace(needs_wire=True)
    # A copy, as one client may wrap another, and each has its own requests.
    choice = dataclasses.replace(choice, client_has_params=has_params, release=None, request_seen=False, fault=None)
    exchange.choice, exchange.scope, exchange.output_limit = choice, waiter.scope._replace(choice=choice), None
    if chosen.over_http:
        steps = _over_http(exchange, waiter, model)
    else:
        steps = _ClientPayment(exchange, waiter, choice, exchange.describe(model)).prepare()
    return _with_fault(steps, exchange)


def _with_fault(steps: Steps[Any], exchange: ClientExchange) -> Steps[Any]:
    """Turns the exception of a client whose request failed back into that request's fault."""
    choice = exchange.choice
    try:
        return (yield from steps)
    except Exception as error:
        if choice.fault is None:
            raise
        return Fault(choice.fault.kind, choice.fault.message, error=error)
    finally:
        # These refer back to the exchange, and would keep the prompt in memory until the collector runs.
        del exchange.choice, exchange.scope
        if not exchange.streaming:
            choice.release = None


def _over_http(exchange: ClientExchange, waiter: Waiter, model: Model | None) -> Steps[Any]:
    outcome = yield send(exchange)
    if exchange.choice.request_seen:
        return outcome.open(_Paid()) if isinstance(outcome, Stream) else outcome.response
    # A subclass or a mock has answered in another way. That isn't free, though it is too late to reserve for it.
    return (yield from _ClientPayment(exchange, waiter, exchange.choice, exchange.describe(model)).record(outcome))


class _Paid:
    """The `OpenStream` of a client whose request has one of its own, on the wire."""

    def finish(self, *_: object) -> None: ...

    async def afinish(self, *_: object) -> None: ...

    broke = abandon = finish


class _ClientPayment(Payment[Any]):
    """Pays for a client's call, and stands back if the client turns out to send a request that is seen."""

    def record(self, outcome: Reply[Any] | Stream[Any]) -> Steps[Any]:
        attempt = Attempt(self._call, None, sent=self._waiter.started)
        self._call.choice.release = attempt.release  # A stream may yield before it sends.
        return self._deliver(attempt, outcome)

    def _admit(self, broker: Broker) -> Steps[CachedCall | Reservation]:
        request, is_seen = self._call.request, _http_is_seen.get(self._call.client)
        request.unbounded_input |= _may_hold_media(request)  # Only the wire knows what media count as.
        # The wire would take our limit for the agent's, so a client gets one only once its HTTP has gone unseen.
        request.can_limit &= is_seen is False
        if is_seen:
            request.max_output_tokens = None  # The wire will lower it.
        return super()._admit(broker)

    def _send_in_turn(self, reservation: Reservation | None) -> Steps[tuple[Attempt, Outcome[Any]]]:
        """It takes no turn on a cold prefix: a request of its own would then wait for it."""
        call = self._call
        attempt = _ClientAttempt(call, reservation)
        call.choice.release = attempt.stand_back
        _, outcome = yield from self._send(attempt)
        if attempt.limit and isinstance(outcome, Fault) and outcome.kind == "rejected":
            call.request.can_limit = False  # Our limit may be the cause, and only the wire can tell.
            outcome = Resend(call.request)
        return attempt, outcome


class _ClientAttempt(Attempt):
    """Notes whether the client's HTTP was seen."""

    def stand_back(self) -> None:
        _http_is_seen[self._call.client] = True
        self.release()

    def answered(self, answer: Answer) -> Future[None] | None:
        _http_is_seen.setdefault(self._call.client, False)
        return super().answered(answer)


class _Reception:
    """Takes in what a client gives for one call, and passes a stream on as it comes."""

    def __init__(self, exchange: ClientExchange) -> None:
        self._exchange, self._choice, self._scope = exchange, exchange.choice, exchange.scope
        self._items: list[Any] = []
        self._handed_on = 0
        self._ending = self._exhausted = False

    def add(self, item: Any) -> None:
        if item is _END:
            self._exhausted = True
        else:
            self._items.append(item)
            self._ending = self._ending or (not self._choice.request_seen and self._exchange.ends(item))

    def fault(self, error: Exception) -> Fault[Any]:
        """Raises an error that is the agent's own, or that the wire has judged already."""
        if (fault := self._fault_of(error)) is None:
            raise error
        return fault

    def outcome(self, response: Any) -> Outcome[Any]:
        exchange, choice = self._exchange, self._choice
        relay = functools.partial(self._arelay if exchange.is_async else self._relay, response)
        if choice.model and exchange.chosen.needs_wire and not choice.request_seen:
            if choice.model._is_taught:
                with entered(self._scope):
                    refuse_untaught(choice.role, choice.model, "through a client whose HTTP rolecast can't see")
            message = (
                f"The swap of role {choice.role!r} to {choice.model.label} didn't take effect: its client sends no "
                "HTTP that rolecast can see. Give that role model objects, or names with a provider: prefix."
            )
            self._scope.run.supervisor.judge(Verdict("fatal", "usage", message))
        if exchange.streaming:
            return Stream(relay, self._so_far)
        self._items.append(response)
        return Reply(exchange.for_agent(response), self._answer())

    def _relay(self, source: Any, stream: OpenStream) -> Generator[Any]:
        try:
            while not self._exhausted:
                yield from self._ready()
                with entered(self._scope):  # A client may yield before it sends.
                    self.add(next(source, _END))
        except BaseException as error:
            self._cut_short(stream, error)
            if close := getattr(source, "close", None):
                close()
            raise
        stream.finish(self._answer())
        yield from self._rest()

    async def _arelay(self, source: Any, stream: OpenStream) -> AsyncGenerator[Any]:
        try:
            while not self._exhausted:
                for item in self._ready():
                    yield item
                with entered(self._scope):
                    self.add(await anext(source, _END))
        except BaseException as error:
            self._cut_short(stream, error)
            if close := getattr(source, "aclose", None):
                await close()
            raise
        await stream.afinish(self._answer())
        for item in self._rest():
            yield item

    def _ready(self) -> list[Any]:
        """The items to hand on now. Those that end the reply wait until it is stored."""
        ready = [] if self._ending else self._items[self._handed_on :]
        self._handed_on += len(ready)
        return list(map(self._exchange.for_agent, ready))

    def _rest(self) -> list[Any]:
        self._ending = False
        return self._ready() + self._exchange.after_stream(self._items)

    def _cut_short(self, stream: OpenStream, error: BaseException) -> None:
        if isinstance(error, Exception) and (fault := self._fault_of(error)):
            stream.broke(self._so_far(), fault.message, fault.kind)
        elif isinstance(error, Exception) and self._ending:
            # The client objects to a whole answer, such as one that an output limit cut.
            stream.finish(dataclasses.replace(self._answer(), payload=None))
        else:
            stream.abandon(self._so_far())

    def _fault_of(self, error: Exception) -> Fault[Any] | None:
        return None if self._choice.request_seen or self._exchange.chosen.over_http else fault_of(error)

    def _answer(self) -> Answer:
        exchange = self._exchange
        if self._choice.request_seen:  # It is paid for, so there is nothing to read.
            return Answer(None)
        if not (answer := exchange.answer_of(self._items) if self._items else None):
            return self._so_far()
        if not exchange.chosen.needs_wire:  # Or it is another model's answer.
            answer.payload = functools.partial(exchange.dump, self._items)
        return answer

    def _so_far(self) -> Answer:
        return Answer(None, output_chars=sum(map(self._exchange.chars_in, self._items)))


def _may_hold_media(request: Request) -> bool:
    try:
        return request.messages is not None and _MEDIA.search(repr(request.messages())) is not None
    except ValueError:  # A part that the framework can't write as a plain message.
        return True


async def _one_by_one(items: Iterable[Any]) -> AsyncGenerator[Any]:
    for item in items:
        yield item
