"""A reply of any format, whole or streamed: parsed once, handed on as it arrives, and kept for the cache."""

from __future__ import annotations

import functools
import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager
from typing import Any, Literal

from rolecast._adapters import Adaptation, Answer, ErrorResponse, FaultKind, Message, OpenStream, Usage
from rolecast_http._formats import Format, ReplyReader, TextSlot
from rolecast_http._json import Body, EventSplitter, data_of, dump, events_in, objects, parse, text_size, with_data

VERSION = b"1"
"""Also part of every fingerprint, so an entry is never read by another version."""

_THOUGHT = re.compile(
    rb'"(?:reasoning_content|reasoning|thinking)": ?"[^"]|"thought": ?true|"reasoningContent"|<think>'
)
_FENCED = re.compile(r"```(?:json)?\s*(.*)```", re.DOTALL | re.IGNORECASE)
_CHARS_PER_TOKEN = 4

Failure = tuple[str, FaultKind]


def pack(body: ReplyBody, adaptations: tuple[Adaptation, ...]) -> bytes:
    """A line with the version, the content type and, after a tab, any adaptations of the request. Then the body."""
    listed = b"\t" + dump(adaptations) if adaptations else b""
    return b"%s %s%s\n%s" % (VERSION, body.content_type, listed, body.content)


def unpack(form: Format, payload: bytes) -> tuple[ReplyBody, tuple[Adaptation, ...]]:
    heading, _, content = payload.partition(b"\n")
    kind, _, listed = heading.partition(b"\t")
    adaptations = tuple(Adaptation(*each) for each in parse(listed)) if listed else ()
    return ReplyBody(form, content, streamed=kind.endswith(b"event-stream")), adaptations


class ReplyBody:
    """The body of a successful response, and what its format's reader finds in it."""

    def __init__(self, form: Format, content: bytes, *, streamed: bool) -> None:
        self.content, self.streamed = content, streamed
        self.content_type = b"text/event-stream" if streamed else b"application/json"
        self._format = form
        self._parsed: Any = None
        self._reader: ReplyReader | None = None

    def read(self) -> ReplyReader:
        if self._reader is None:
            reader, content = self._format.reader(), self.content
            self._parsed = list(map(parse, map(data_of, events_in(content)))) if self.streamed else parse(content)
            for chunk in objects(self._parsed if isinstance(self._parsed, list) else [self._parsed]):
                reader.read(chunk)
            self._reader = reader
        return self._reader

    def is_reply(self) -> bool:
        """Not if it is something else that came with status 200, such as a proxy's page."""
        self.read()
        is_list = self.streamed or self._format.may_list_chunks
        return isinstance(self._parsed, dict) or (is_list and bool(objects(self._parsed)))

    def answer(self, bill: ReplyReader | None = None) -> Answer:
        """`bill` has read the stream's usage and end as they went by, which spares parsing the rest."""
        bill = bill or self.read()
        return Answer(
            bill.usage,
            model=bill.model,
            output_chars=0 if bill.usage else text_size(self.read().output),
            service_tier=bill.service_tier,
            receipt=bill.receipt,
            cut_off=bill.cut_off,
            reply=self.message,
        )

    def message(self) -> Message:
        """The first choice."""
        reader = self.read()
        return Message("assistant", _spoken(reader.text()), reader.calls, stop_reason=reader.stop_reason)

    def is_starved(self, usage: Usage | None, limit: int) -> bool:
        """Whether reasoning took some of the `limit` that was meant for this cut-off answer."""
        if usage and usage.reasoning:
            return usage.output - usage.reasoning < limit
        reader = self.read()
        chars = len(_spoken(reader.text(all_choices=True))) + sum(len(dump(call)) for call in reader.call_pieces)
        # Some providers neither show reasoning nor count it apart. No text takes two tokens for each character.
        hidden = chars == 0 or (usage is not None and 2 * chars < usage.output)
        return hidden or (_THOUGHT.search(self.content) is not None and chars < limit * _CHARS_PER_TOKEN)

    def mended(self, *, as_json: bool, stops: Sequence[str]) -> ReplyBody:
        """With that done to the text which the provider was not asked to do. Itself, if there is nothing to do."""
        reader = self.read()
        choices: dict[Any, list[TextSlot]] = {}
        for slot in reader.slots:
            choices.setdefault(slot.choice, []).append(slot)
        texts = [*choices.values(), *([slot] for slot in reader.repeats)]
        if not sum(_mend(slots, as_json, stops) for slots in texts):
            return self
        if not self.streamed:
            return ReplyBody(self._format, dump(self._parsed), streamed=False)
        events = zip(events_in(self.content), self._parsed, strict=True)
        content = b"".join(event if data is None else with_data(event, data) for event, data in events)
        return ReplyBody(self._format, content, streamed=True)


class Preview:
    """The start of a stream, which is read before the agent gets any: up to its first word, all of it, or none."""

    def __init__(self, form: Format, until: Literal["word", "end"] | None) -> None:
        self.wants_more, self.ended = until is not None, False
        self._format, self._until = form, until
        self._splitter, self._content, self._text = EventSplitter(), bytearray(), ""

    def feed(self, chunk: bytes | None) -> None:
        """None is the end of the stream."""
        self._content += chunk or b""
        self.ended, reader = chunk is None, self._format.reader()
        for data in map(data_of, self._splitter.feed(chunk or b"")):
            self.ended = self.ended or data == b"[DONE]"
            if self._until == "word" and isinstance(event := parse(data), dict):
                reader.read(event)
        self._text += reader.text(all_choices=True)
        self.wants_more = not (self.ended or reader.call_pieces or _spoken(self._text))

    def body(self) -> ReplyBody:
        return ReplyBody(self._format, bytes(self._content), streamed=True)


def _spoken(text: str) -> str:
    """Without the reasoning that some models write ahead of their answer."""
    text = text.strip()
    return text.partition("</think>")[2].strip() if text.startswith("<think>") else text


def _mend(slots: list[TextSlot], as_json: bool, stops: Sequence[str]) -> bool:
    """True if it changed the one text that these hold. They are edited in place, and the first gets all of it."""
    text = mended = "".join(slot.holder[slot.key] for slot in slots)
    for stop in filter(None, stops):
        mended = mended.partition(stop)[0]
    if as_json:
        mended = _bare_json(mended)
    if mended != text:
        for place, slot in enumerate(slots):
            slot.holder[slot.key] = "" if place else mended
    return mended != text


def _bare_json(text: str) -> str:
    """The JSON in the text, without a fence or prose around it. Text that holds none stays as it is."""
    said = _spoken(text)
    fenced = _FENCED.search(said)
    guesses = (text, said, fenced[1].strip() if fenced else "", said[said.find("{") : said.rfind("}") + 1])
    return next((each for each in guesses if isinstance(parse(each.encode(errors="replace")), (dict, list))), text)


class EventRelay:
    """Decides which bytes may go to the caller now. It does no I/O."""

    def __init__(self, form: Format, body: Body, hide_usage: bool, shown: Callable[[bytes], bytes] | None) -> None:
        """`shown` gives what the caller is to get of some events. The cache gets them all."""
        self._format, self._shown = form, shown
        self._reader = form.reader(form.choices_in(body))
        self._hide_usage = hide_usage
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
            self.failure = f"cut its stream short{cause}", "outage"
        self.ended = True

    def take(self) -> bytes:
        """The bytes to hand over. Once the stream has ended, call this only after reporting that."""
        start, self._handed = self._handed, len(self._events) if self.ended else self._safe
        ready = b"".join(self._events[start : self._handed])
        return self._shown(ready) if self._shown else ready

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
                self.failure = f"sent an error in its stream: {error.message or error.code}", error.kind
            elif self._hide_usage and reader.only_usage(parsed):
                return
        self._events.append(event)
        self.ended = self.ended or reader.done or self.failure is not None
        # Callers stop reading at the event that ends the answer, so it waits for the usage that follows.
        if reader.unfinished > 0:
            self._safe = len(self._events)
        elif text_size(reader.output[written:]):
            self._safe = len(self._events) - 1


class RelayedBody:
    """The body that the caller reads, blocking or async. It tells the call path how the stream ended.

    Args:
        upstream: The provider's response.
        chunks: An iterator, sync or async, over its bytes that have not been read yet.
        ahead: Those that have.
        conclude: Gives the answer of a stream that has ended, or the reason why it can't count.
    """

    def __init__(
        self,
        upstream: Any,
        chunks: Any,
        ahead: bytes,
        relay: EventRelay,
        conclude: Callable[[EventRelay], Answer | Failure],
        call: OpenStream,
    ) -> None:
        self._upstream, self._chunks, self._ahead = upstream, chunks, ahead
        self._relay, self._conclude, self._call = relay, conclude, call
        self._reading, self._reported = True, False

    def __iter__(self) -> Iterator[bytes]:
        with closing(self), self._reporting_errors():
            while self._reading:
                if answer := self._feed(self._ahead or next(self._chunks, None)):
                    self._call.finish(answer)
                    self._reported = True
                if ready := self._relay.take():
                    yield ready

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async with aclosing(self):
            with self._reporting_errors():
                while self._reading:
                    if answer := self._feed(self._ahead or await anext(self._chunks, None)):
                        await self._call.afinish(answer)
                        self._reported = True
                    if ready := self._relay.take():
                        yield ready

    def close(self) -> None:
        self._abandon()
        self._upstream.close()

    async def aclose(self) -> None:
        self._abandon()
        await self._upstream.aclose()

    def _feed(self, chunk: bytes | None, error: Exception | None = None) -> Answer | None:
        """Take in a chunk, or None at the end. Gives the answer of a stream that has just ended well."""
        relay, self._ahead = self._relay, b""
        if chunk is None:
            self._reading = False
            relay.close(error)
        else:
            relay.feed(chunk)
        if self._reported or not relay.ended:
            return None
        outcome = self._conclude(relay)
        if isinstance(outcome, Answer):
            return outcome
        self._reported = True
        self._call.broke(relay.so_far(), *outcome)
        return None

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._relay.ended:
                self._feed(None, error)
            raise

    def _abandon(self) -> None:
        if not self._reported:
            self._reported = True
            self._call.abandon(self._relay.so_far())

    __del__ = _abandon


@functools.cache
def relayed_body_class(library: Any) -> type[RelayedBody]:
    """Each library accepts only streams that derive from its own classes."""
    return type("RelayedBody", (RelayedBody, library.SyncByteStream, library.AsyncByteStream), {})
