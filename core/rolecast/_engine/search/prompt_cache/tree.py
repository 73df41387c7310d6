"""A radix tree of prompts, which knows the datapoints that sent each prefix."""

from __future__ import annotations

from dataclasses import dataclass, field

from rolecast._engine.calls.prompt_text import full_length


def common_length(one: bytes, other: bytes) -> int:
    """Of the prefix that they share."""
    size = min(len(one), len(other))
    one, other = one[:size], other[:size]
    return size if one == other else size - ((int.from_bytes(one) ^ int.from_bytes(other)).bit_length() + 7) // 8


@dataclass(slots=True, eq=False)
class Prefix:
    """A place where a prompt ends or two prompts part. With no arguments it is the root."""

    parent: Prefix | None = None
    text: bytes = b""
    """What it adds to its parent."""
    length: int = 0
    full_length: int = 0
    """With digests counted as the text that they stand for."""
    first: tuple[int, int] | None = None
    """The datapoint that found it cold: of all that sent it, the fewest cached tokens read and that one's position."""
    is_shared: bool = False
    """Whether several datapoints sent it."""
    children: dict[int, Prefix] = field(default_factory=dict)

    def add(self, text: bytes) -> tuple[Prefix, int]:
        """Returns the place where the text ends, and how many of its bytes were new."""
        node = self
        while node.length < len(text):
            child = node.children.get(text[node.length])
            if child is None:
                rest = text[node.length :]
                node.children[rest[0]] = child = Prefix(node, rest, len(text), node.full_length + full_length(rest))
                return child, len(rest)
            if not text.startswith(child.text, node.length):
                child = node._split(child, common_length(child.text, text[node.length : child.length]))
            node = child
        return node, 0

    def mark(self, position: int, read: int) -> None:
        """Note that a datapoint sent this prompt, and how many of its tokens the provider had cached."""
        node, sender = self, (read, position)
        while node.parent is not None:
            if node.first is not None and node.first[1] != position:
                node.is_shared = True
            if node.first is None or sender < node.first:
                node.first = sender
            node = node.parent

    def warm_length(self, position: int, *, continued: bool) -> int:
        """How much of this prompt another datapoint sent first. A continued study has had its cold start."""
        node = self
        while node.parent is not None:
            if node.is_shared and node.first and (continued or node.first[1] != position):
                break
            node = node.parent
        return node.full_length

    def prune(self) -> int:
        """Forget what only one datapoint sent. Returns the bytes that are left."""
        size, nodes = 0, [self]
        while nodes:
            node = nodes.pop()
            node.children = {byte: child for byte, child in node.children.items() if child.is_shared}
            size += len(node.text)
            nodes += node.children.values()
        return size

    def _split(self, child: Prefix, at: int) -> Prefix:
        text = child.text[:at]
        fork = Prefix(self, text, self.length + at, self.full_length + full_length(text), child.first, child.is_shared)
        fork.children[child.text[at]] = child
        child.parent, child.text = fork, child.text[at:]
        self.children[fork.text[0]] = fork
        return fork
