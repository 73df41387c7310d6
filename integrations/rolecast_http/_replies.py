"""A reply of any format, whole or streamed: it is parsed once, and only if somebody asks what it says."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Literal

from rolecast.plugin import Answer, Message, Usage
from rolecast_http._formats.base import Format, ReplyReader, TextSlot
from rolecast_http._json import dump, objects, parse, text_size
from rolecast_http._sse import EventSplitter, data_of, events_in, with_data

_THOUGHT = re.compile(
    rb'"(?:reasoning_content|reasoning|thinking)": ?"[^"]|"thought": ?true|"reasoningContent"|<think>'
)
_FENCED = re.compile(r"```(?:json)?\s*(.*)```", re.DOTALL | re.IGNORECASE)
_CHARS_PER_TOKEN = 4


class ReplyBody:
    """The body of a successful response, and what its format's reader finds in it."""

    def __init__(self, form: Format, content: bytes, *, streamed: bool) -> None:
        self.content, self.streamed = content, streamed
        self._format = form
        self._parsed: Any = None
        self._reader: ReplyReader | None = None

    def read(self) -> ReplyReader:
        if self._reader is None:
            reader, content = self._format.reader(), self.content
            self._parsed = list(map(parse, map(data_of, events_in(content)))) if self.streamed else parse(content)
            for chunk in objects(self._parsed) or objects([self._parsed]):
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
            messages=self._messages,
            service_tier=bill.service_tier,
            receipt=bill.receipt,
            cut_off=bill.cut_off,
            reply=self.message,
        )

    def message(self) -> Message:
        """The first choice."""
        reader = self.read()
        return Message("assistant", _spoken(reader.text()), reader.calls)

    def _messages(self) -> Any:
        reader = self.read()
        if self.streamed or not reader.messages:
            return [{"role": "assistant", "content": reader.text(all_choices=True)}]
        return reader.messages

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
