"""Examples: calls that today's agent made, kept to show to another model on similar inputs."""

from __future__ import annotations

import functools
import heapq
import itertools
import json
import math
import zlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypedDict

from rolecast._engine.domain.prompts import WORD, Message, Prompt, ToolRequest
from rolecast._util.plain_data import from_json, to_text

LONGEST_EXAMPLE = 8000
"""In characters of JSON. A few longer ones would cost more than a cheap model saves."""

_MOST_MATCHES = 4000  # Pairs of a word and an example that one lookup may add up. It bounds the time.
_DONE = "Done."


class ToolStep(TypedDict):
    """One call of a tool within an example."""

    name: str
    arguments: dict[str, Any]
    result: str


class Example(TypedDict):
    """A user's message, and all that the model did about it."""

    role: str
    asked: str
    tools: list[list[ToolStep]]
    """The rounds of tool calls before the reply. The calls of one round were made at once."""
    reply: str
    source: str
    """A digest of the datapoint's input, which its copies share."""
    setup: str
    """A digest of the system prompt, and then one of the turns before the question."""


class Lesson(NamedTuple):
    """The examples for one call."""

    examples: list[Example]
    """The most similar comes last."""
    at_question: bool
    """They had the same earlier turns as this call. Those are then a fixed part of the prompt, and stay ahead."""


def example_of(role: str, source: str, prompt: Prompt, reply: Message) -> Example | None:
    """None for a call that can't be retold as whole turns.

    What other roles have said since the user spoke, and what their tools returned, becomes part of what was asked.
    """
    _, question, since = split(prompt.messages)
    asked, rounds = [question], list[list[ToolStep]]()
    requests: list[ToolRequest] = []
    for speaker, group in itertools.groupby(since, key=lambda message: message.role):
        messages = list(group)
        if speaker == "assistant":
            requests = [request for message in messages for request in message.tool_calls]
            asked += [message.text for message in messages if not message.tool_calls]
        elif requests and all(request.name in prompt.tools for request in requests):
            rounds.append(_steps(requests, [message.text for message in messages]))
        else:
            asked += [message.text for message in messages]
    text = reply.text
    if reply.tool_calls:  # Providers demand a result for each call, and some a reply before the user speaks again.
        rounds.append(_steps(reply.tool_calls, [_DONE] * len(reply.tool_calls)))
        text = _DONE
    if not (question.strip() and text.strip() and all(rounds)):
        return None
    joined = "\n\n".join(filter(None, asked))
    example = Example(role=role, asked=joined, tools=rounds, reply=text, source=source, setup=_setup(prompt))
    return example if len(json.dumps(example, ensure_ascii=False)) <= LONGEST_EXAMPLE else None


class _Parts(NamedTuple):
    before: list[Message]
    question: str
    since: list[Message]


def split(messages: Sequence[Message]) -> _Parts:
    """What the user said last, in one message or several, and the turns on either side."""
    turns = [message for message in messages if message.role != "system"]
    end = len(turns)
    while end and turns[end - 1].role != "user":
        end -= 1
    start = end
    while start and turns[start - 1].role == "user":
        start -= 1
    return _Parts(turns[:start], "\n\n".join(message.text for message in turns[start:end]), turns[end:])


def _steps(requests: Sequence[ToolRequest], results: Sequence[str]) -> list[ToolStep]:
    """Empty unless each request has a result, and arguments that every format can carry."""
    if len(requests) != len(results):
        return []
    steps = []
    for request, result in zip(requests, results, strict=True):
        if not isinstance(data := from_json(to_text(request.arguments or {})), dict):
            return []
        steps.append(ToolStep(name=request.name, arguments=data, result=result or _DONE))
    return steps


def _setup(prompt: Prompt) -> str:
    system = [message for message in prompt.messages if message.role == "system"]
    texts = ("\n".join(message.text for message in part) for part in (system, split(prompt.messages).before))
    return "-".join(f"{zlib.crc32(text.encode(errors='replace')):08x}" for text in texts)


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(WORD.findall(text[-LONGEST_EXAMPLE:].casefold())))


class _Index:
    """One role's examples, by the words of what they were asked."""

    def __init__(self, examples: list[Example]) -> None:
        self.examples = examples
        self.tools = [{step["name"] for steps in example["tools"] for step in steps} for example in examples]
        self.places: dict[str, list[int]] = {}
        """The examples in which each word stands."""
        self.by_question: dict[tuple[str, str], set[int]] = {}
        """The examples with each setup and question."""
        texts = [_words(example["asked"]) for example in examples]
        for place, example in enumerate(examples):
            self.by_question.setdefault((example["setup"], _plain(example["asked"])), set()).add(place)
            for word in texts[place]:
                self.places.setdefault(word, []).append(place)
        self.weights = {word: math.log(len(examples) / len(found)) ** 2 for word, found in self.places.items()}
        """The square of each word's inverse document frequency."""
        self.lengths = [math.sqrt(sum(self.weights[word] for word in words)) or 1.0 for words in texts]
        """Of each example's vector."""


class Pool:
    """A fixed set of examples, from which each call gets the nearest by the cosine of TF-IDF vectors."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.examples = examples
        self._indexes: dict[str, _Index] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (json.dumps(self.examples),)

    def of(self, *roles: str) -> list[Example]:
        """The examples of these roles, and of the roles below them."""
        paths = tuple(f"{role}/" for role in roles)
        return [example for example in self.examples if f"{example['role']}/".startswith(paths)]

    def index(self, role: str) -> _Index:
        if role not in self._indexes:
            self._indexes[role] = _Index(self.of(role))
        return self._indexes[role]

    def nearest(self, role: str, prompt: Prompt, most: int, offered: Collection[str], source: str | None) -> Lesson:
        """Left out are examples from `source` or a copy of it, and those that call a tool which isn't `offered`.

        A role may have several jobs, so those whose prompt began like this one are taken first.
        """
        index, asked = self.index(role), split(prompt.messages).question
        if not asked:
            return Lesson([], False)
        shared = [word for word in _words(asked) if word in index.places]
        overlaps, matches = [0.0] * len(index.examples), 0
        for word in sorted(shared, key=index.weights.__getitem__, reverse=True):  # The rarest say the most.
            weight, places = index.weights[word], index.places[word]
            if (matches := matches + len(places)) > _MOST_MATCHES:
                break
            for place in places:
                overlaps[place] += weight
        setup, names = _setup(prompt), set(offered)
        system = setup.partition("-")[0]
        # Two inputs may differ only in a field that never reaches the model. A question that most share is the agent's.
        copies = index.by_question.get((setup, _plain(asked)), set()) if source is not None else set()
        copies = copies if 2 * len(copies) <= len(index.examples) else set()
        ranks = [
            (
                example["setup"] == setup,
                example["setup"].startswith(system),
                overlaps[place] / index.lengths[place],
                place,
            )
            for place, example in enumerate(index.examples)
            if example["source"] != source and place not in copies and index.tools[place] <= names
        ]
        examples = [index.examples[place] for *_, place in reversed(heapq.nlargest(most, ranks))]
        return Lesson(examples, all(example["setup"] == setup for example in examples))


@functools.lru_cache(maxsize=4)  # Each job brings the pool to its worker, which should index it only once.
def _unpickled(text: str) -> Pool:
    return Pool(json.loads(text))
