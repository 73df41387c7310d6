"""The part of an exchange that is the same for every framework whose model clients are async."""

from __future__ import annotations

import functools
import json
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from rolecast._engine.calls.client_faults import fault_of
from rolecast._engine.calls.exchange import Answer, Exchange, OpenStream, Outcome, Reply, Request, Stream
from rolecast._engine.calls.scope import Scope, current_scope, entered
from rolecast._engine.domain.dialogue import Message
from rolecast._engine.domain.models import Model
from rolecast._util.errors import UsageError
from rolecast._util.object_settings import settings_of

if TYPE_CHECKING:
    from pydantic import TypeAdapter


class ChosenClient(NamedTuple):
    """The framework's client that serves a call."""

    client: Any
    swapped: bool = True
    """False if only the wire can complete the swap."""
    foreign: bool = False
    """It shares no connection with the agent's own client, so it must get none of that one's headers and extras."""

    @classmethod
    def renamed(cls, client: Any, model: Model) -> ChosenClient:
        """The agent's own client under the model's name, which leaves the endpoint and the params to the wire."""
        return cls(client, swapped=model.endpoint() is None and not model.params)

    @staticmethod
    def check(model: Model, base: type, *, what: str, example: str) -> None:
        """Raise `UsageError` unless the candidate is a `base`, or can be reached over HTTP by one that we build."""
        if model.instance is not None and not isinstance(model.instance, base):
            raise UsageError(
                f"The candidate {model.label} is a {type(model.instance).__name__}, not {what}. "
                f"Give an instance of that framework's {base.__name__} class, or a name like 'openai:gpt-5-mini'."
            )
        if model.provider and model.endpoint() is None:
            raise UsageError(
                f"rolecast can't build {what} for {model.label}. Pass your own as the candidate, such as {example}."
            )


class ClientExchange(Exchange[Any]):
    """A call to a framework's async client. The agent gets its result or, if `streaming`, an async generator.

    A subclass chooses the client in `aim`, and returns `describe(...)`. Where the wire doesn't see the call, this
    class tells outages from failures, meters the stream and keeps the answer for the cache.
    """

    level = "framework"

    def __init__(self, *, streaming: bool) -> None:
        self.streaming = streaming
        self.output_limit: int | None = None
        """The budget's, for a subclass whose request `can_limit` to pass to its client."""
        self._on_wire = False
        self._unchanged: Callable[[], bool] = lambda: False

    @abstractmethod
    def call(self) -> Awaitable[Any]:
        """Make the call, as aimed."""

    @abstractmethod
    def stream(self) -> AsyncIterator[Any]:
        """Make the call, as aimed, for a stream."""

    @abstractmethod
    def answer_in(self, item: Any) -> Answer | None:
        """The answer, for a whole result or a stream's last item. None for any other item."""

    @abstractmethod
    def chars_in(self, item: Any) -> int:
        """How much text an earlier item of a stream adds."""

    @abstractmethod
    def codec(self) -> TypeAdapter[Any]:
        """Of a list that holds the result, or the items of a stream."""

    @abstractmethod
    def asked(self) -> Any:
        """The call's arguments, as aimed, in a form that pydantic can write as JSON."""

    def describe(
        self, client: object, model: Model | None, *, on_wire: bool, swapped: bool, max_output_tokens: int | None
    ) -> Request:
        """The request that `client` is about to get. The keywords are fields of `Request`."""
        self._on_wire = on_wire
        own_name = Model(client).name

        def fingerprint() -> bytes | None:
            kind = type(client)
            if own_name == kind.__name__:  # A scripted client: its next answer depends on the calls that reach it.
                return None
            before = settings_of(vars(client))
            self._unchanged = lambda: settings_of(vars(client)) == before
            who = [kind.__module__, kind.__qualname__, model and model.label, before]
            return json.dumps([who, self.streaming, self._asked_data()], sort_keys=True).encode()

        return Request(
            model=model.id if model and model.instance is None else own_name,
            provider=model.provider if model else None,
            endpoint=type(client).__name__,
            fingerprint=fingerprint,
            input_tokens=lambda: len(json.dumps(self._asked_data(), ensure_ascii=False).encode(errors="replace")),
            max_output_tokens=max_output_tokens,
            swapped=swapped,
            on_wire=on_wire,
            messages=self._asked_data,
            stream=self.streaming,
        )

    def limit_output(self, tokens: int | None) -> None:
        self.output_limit = tokens

    async def asend(self) -> Outcome[Any]:
        try:
            if not self.streaming:
                result = await self.call()
                return Reply(result, self._whole([result]) or Answer(None))
            source = aiter(self.stream())
            items = [await anext(source)]
        except StopAsyncIteration:
            return Reply(_one_by_one([]), Answer(None))
        except Exception as error:
            if self._on_wire or (fault := fault_of(error)) is None:
                raise
            return fault
        relay = functools.partial(self._relay, source, items, current_scope())
        return Stream(relay, functools.partial(self._so_far, items))

    def replay(self, payload: bytes) -> Any:
        items = self.codec().validate_json(payload)
        return _one_by_one(items) if self.streaming else items[0]

    def reread(self, payload: bytes) -> Answer | None:
        return self._last_answer(self.codec().validate_json(payload))

    async def aread(self, response: Any) -> tuple[Any, Message]:
        items = [item async for item in response] if self.streaming else [response]
        answer = self._last_answer(items)
        reply = answer.reply() if answer and answer.reply else Message("assistant")
        return _one_by_one(items) if self.streaming else response, reply

    def received(self, item: Any) -> None:
        """Hear of a whole result, or a stream's last item, that the client has just given."""

    def _last_answer(self, items: list[Any]) -> Answer | None:
        return next(filter(None, map(self.answer_in, reversed(items))), None)

    async def _relay(
        self, source: AsyncIterator[Any], items: list[Any], sending: Scope | None, call: OpenStream
    ) -> AsyncGenerator[Any]:
        try:
            while True:
                if answer := self._whole(items):
                    await call.afinish(answer)
                yield items[-1]
                with entered(sending):  # A client may yield before it sends, and that call is still this one.
                    items.append(await anext(source))
        except StopAsyncIteration:
            pass
        except Exception as error:
            if fault := fault_of(error):
                call.broke(self._so_far(items), fault.message, fault.kind)
            raise
        finally:
            call.abandon(self._so_far(items))
            if close := getattr(source, "aclose", None):
                await close()

    def _whole(self, items: list[Any]) -> Answer | None:
        if answer := self.answer_in(items[-1]):
            self.received(items[-1])
            answer.payload = functools.partial(self._pack, items)
        return answer

    def _so_far(self, items: list[Any]) -> Answer:
        return Answer(None, output_chars=sum(map(self.chars_in, items)))

    def _pack(self, items: list[Any]) -> bytes | None:
        if not self._unchanged():  # A hit would skip the change, and the client's next answer may depend on it.
            return None
        try:
            payload = self.codec().dump_json(items, warnings=False)
            self.codec().validate_json(payload)
        except ValueError:  # It couldn't be replayed.
            return None
        return payload

    def _asked_data(self) -> Any:
        from pydantic_core import to_jsonable_python

        return to_jsonable_python(self.asked(), fallback=repr, bytes_mode="base64")


async def _one_by_one(items: list[Any]) -> AsyncGenerator[Any]:
    for item in items:
        yield item
