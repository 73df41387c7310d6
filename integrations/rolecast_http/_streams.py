"""Hands a stream on as it arrives, and reports its end to the call path before the caller sees that end."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, NamedTuple

from rolecast.plugin import Answer, ErrorResponse, FaultKind, OpenStream
from rolecast_http._formats.base import Format
from rolecast_http._json import Body, parse, text_size
from rolecast_http._replies import ReplyBody
from rolecast_http._sse import EventSplitter, data_of

Failure = tuple[str, FaultKind]


class EventRelay:
    """Decides which bytes may go to the caller now. It does no I/O."""

    def __init__(self, form: Format, body: Body, hide_usage: bool, describe: Callable[[str], str]) -> None:
        self._format = form
        self._reader = form.reader(form.choices_in(body))
        self._hide_usage = hide_usage
        self._describe = describe
        self._splitter = EventSplitter()
        self._events: list[bytes] = []
        self._handed = 0
        self._safe = 0
        """How many events may be handed over before the call is stored."""
        self.failure: Failure | None = None
        self.ended = False

    def feed(self, chunk: bytes) -> None:
        for event in self._splitter.feed(chunk):
            self._read(event)

    def close(self, error: Exception | None = None) -> None:
        """No more bytes will come."""
        if rest := self._splitter.rest():
            self._read(rest)
        if not self.ended and (error or self._reader.unfinished > 0):
            cause = f" ({type(error).__name__}: {error})" if error else ""
            self.failure = self._describe(f"cut its stream short{cause}"), "outage"
        self.ended = True

    def take(self) -> bytes:
        """The bytes to hand over. Once the stream has ended, call this only after reporting that."""
        start, self._handed = self._handed, len(self._events) if self.ended else self._safe
        return b"".join(self._events[start : self._handed])

    def whole(self) -> tuple[Answer, ReplyBody]:
        body = ReplyBody(self._format, b"".join(self._events), streamed=True)
        # The event that held the usage may have been kept from the caller, and so be missing from the body.
        return body.answer(self._reader if self._reader.usage else None), body

    def so_far(self) -> Answer:
        answer, body = self.whole()
        answer.cut_off, answer.reply = False, None
        if self._reader.unfinished > 0 and not self._reader.done:
            # Counts that come before the end are running totals, so they would understate the bill.
            answer.usage, answer.receipt, answer.output_chars = None, None, text_size(body.read().output)
        return answer

    def _read(self, event: bytes) -> None:
        reader = self._reader
        if not (self.ended or reader.unfinished <= 0 or reader.notable.search(event)):
            self._events.append(event)
            self._safe += 1
            return
        data, written = b"" if self.ended else data_of(event), len(reader.output)
        if data == b"[DONE]":
            reader.done = True
        elif data and isinstance(parsed := parse(data), dict):
            reader.read(parsed)
            if reader.error:
                error = ErrorResponse.read(reader.error)
                self.failure = self._describe(f"sent an error in its stream: {error.message or error.code}"), error.kind
            elif self._hide_usage and reader.only_usage(parsed):
                return
        self._events.append(event)
        self.ended = self.ended or reader.done or self.failure is not None
        # Callers stop reading at the event that ends the answer, so it waits for the usage that follows.
        if reader.unfinished > 0:
            self._safe = len(self._events)
        elif text_size(reader.output[written:]):
            self._safe = len(self._events) - 1


class Upstream(NamedTuple):
    """The provider's side of a relayed stream."""

    response: Any
    chunks: Any
    """An iterator, sync or async, over the bytes that have not been read yet."""
    ahead: bytes
    """Those that have."""
    conclude: Callable[[EventRelay], Answer | Failure]
    """Gives the answer of a stream that has ended well, or the reason why it can't count."""


class _RelayedBody:
    """The body that the caller reads. Its subclasses add the blocking and the async way to wait."""

    def __init__(self, upstream: Upstream, relay: EventRelay, call: OpenStream) -> None:
        self._upstream = upstream
        self._relay = relay
        self._call: OpenStream | None = call

    def _report(self) -> tuple[OpenStream, Answer] | None:
        """Report a failure. If the stream has just ended well, return the call and its answer, for the driver."""
        call, relay = self._call, self._relay
        if call is None or not relay.ended:
            return None
        outcome = relay.failure or self._upstream.conclude(relay)
        if isinstance(outcome, Answer):
            return call, outcome
        self._call = None
        call.broke(relay.so_far(), *outcome)
        return None

    def _abandon(self) -> None:
        call, self._call = self._call, None
        if call is not None:
            call.abandon(self._relay.so_far())

    __del__ = _abandon


class _SyncBody(_RelayedBody):
    def __iter__(self) -> Iterator[bytes]:
        chunks, ahead, reading = self._upstream.chunks, self._upstream.ahead, True
        try:
            while reading:
                error = None
                try:
                    self._relay.feed(ahead or next(chunks))
                    ahead = b""
                except Exception as stop:
                    reading, error = False, None if isinstance(stop, StopIteration) else stop
                    self._relay.close(error)
                if ended := self._report():
                    call, answer = ended
                    call.finish(answer)
                    self._call = None
                if ready := self._relay.take():
                    yield ready
                if error:
                    raise error
        finally:
            self.close()

    def close(self) -> None:
        self._abandon()
        self._upstream.response.close()


class _AsyncBody(_RelayedBody):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks, ahead, reading = self._upstream.chunks, self._upstream.ahead, True
        try:
            while reading:
                error = None
                try:
                    self._relay.feed(ahead or await anext(chunks))
                    ahead = b""
                except Exception as stop:
                    reading, error = False, None if isinstance(stop, StopAsyncIteration) else stop
                    self._relay.close(error)
                if ended := self._report():
                    call, answer = ended
                    await call.afinish(answer)
                    self._call = None
                if ready := self._relay.take():
                    yield ready
                if error:
                    raise error
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        self._abandon()
        await self._upstream.response.aclose()


@functools.cache
def _body_class(library: Any, is_async: bool) -> Any:
    """Each library accepts only streams that derive from its own class."""
    bases = (_AsyncBody, library.AsyncByteStream) if is_async else (_SyncBody, library.SyncByteStream)
    return type("RelayedBody", bases, {})


def relayed(library: Any, upstream: Upstream, relay: EventRelay, is_async: bool, call: OpenStream) -> Any:
    """The response that the caller gets in place of `upstream`."""
    return with_body(library, upstream.response, _body_class(library, is_async)(upstream, relay, call))


def with_body(library: Any, original: Any, stream: Any) -> Any:
    """The same response with other bytes, which are already decompressed."""
    response = library.Response(
        original.status_code,
        headers=original.headers,
        stream=stream,
        request=original.request,
        extensions=original.extensions,
        history=original.history,
    )
    for name in ("content-encoding", "content-length"):
        if name in response.headers:
            del response.headers[name]
    return response
