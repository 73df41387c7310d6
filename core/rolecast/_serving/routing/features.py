"""Turns an input of any shape into numbers. Saved routers depend on this, so a change needs a new file version."""

from __future__ import annotations

import math
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, GetPydanticSchema, PlainSerializer

from rolecast._util.errors import UsageError
from rolecast._util.plain_data import as_data

Floats: TypeAlias = NDArray[np.float64]
Features: TypeAlias = Callable[[Any], Any]

# Chinese, Japanese and Thai leave no spaces between words, so they go by character.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[^\W\d{_UNSPACED}]+|\d+|\S")
_DIGIT = re.compile(r"\d")
_SENTENCE_END = re.compile(r"[.!?。](?:\s|$)")
_MOST_CHARACTERS = 6000
_MOST_VALUES = 300
_MOST_TERMS = 20_000
_MOST_FIELDS = 200
_SHORT = 40
_COUNT_WEIGHT = 0.1
"""The counts go together, so each gets a fraction of the weight of all the words."""
_FAR = 6.0
"""Standard deviations beyond which a number is cut off."""


class Description(NamedTuple):
    """What a router reads in one input."""

    terms: Counter[int]
    """Hashes of words, phrases and short fields, so that a saved router holds no text of the study."""
    words: frozenset[int]
    counts: list[float]
    fields: dict[int, float]
    vector: Floats | None = None
    """The user's own numbers, in place of all the above."""

    @property
    def lot(self) -> float:
        """From −1 to 1, as if drawn at random, and always the same for one input."""
        numbers = [*self.terms, *self.fields.values()] if self.vector is None else self.vector
        return zlib.crc32(np.asarray(numbers, dtype="<f4").tobytes()) / 2**31 - 1


def describe(data: Any, features: Features | None) -> Description:
    if features is None:
        return _read(data)
    made = features(data)
    if isinstance(made, (str, Mapping)):
        return _read(as_data(made))
    try:
        vector = np.atleast_1d(np.asarray(made, dtype=float).squeeze())
    except (TypeError, ValueError):
        vector = np.empty(0)
    if vector.ndim != 1 or not vector.size or not np.isfinite(vector).all():
        raise UsageError(f"features must return a flat list of finite numbers, a text or a dict; not {made!r:.200}.")
    return Description(Counter(), frozenset(), [], {}, vector)


def _read(data: Any) -> Description:
    texts: list[str] = []
    labels: list[str] = []
    fields: dict[int, float] = {}
    leaves = list(_leaves(data, ""))
    for path, value in leaves[-_MOST_VALUES:]:
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, (int, float)):
            fields[_hash(path)] = math.copysign(math.log(abs(value) + 1), -1 if value < 0 else 1)
        if path and len(shown := str(value)) <= _SHORT:
            labels.append(f"{path}={shown}")
    text = "\n".join(texts)
    length, half = len(text), _MOST_CHARACTERS // 2
    if length > _MOST_CHARACTERS:
        text = f"{text[:half]}\n{text[-half:]}"
    # A number's size says more about a task than its value.
    tokens = _TOKEN.findall(_DIGIT.sub("0", text.casefold()))
    words = [_hash(token) for token in (*tokens, *labels)]
    numbers = [token for token in tokens if token[0] == "0"]
    counts = (
        length,
        len(tokens),
        len(set(tokens)),
        len(numbers),
        sum(map(len, numbers)),
        len(_SENTENCE_END.findall(text)),
        sum(not token[0].isalnum() for token in tokens),
        text.count("\n"),
        len(leaves),
    )
    phrases = (" ".join(tokens[start : start + size]) for size in (2, 3) for start in range(len(tokens) - size + 1))
    terms = Counter([*words, *map(_hash, phrases)])
    return Description(terms, frozenset(words), [math.log1p(count) for count in counts], fields)


def _leaves(data: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(data, dict):
        for key in sorted(data):
            if not (key == "id" and "content" in data):  # Frameworks stamp one on each message.
                yield from _leaves(data[key], f"{path}.{key}")
    elif isinstance(data, list):
        for place, item in enumerate(data):
            yield from _leaves(item, f"{path}.{place}" if isinstance(item, (int, float)) else path)
    elif data is not None:
        yield (path if isinstance(data, str) else path or "."), data


def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


class Saved(BaseModel):
    """A part of a router's file. Its fields are the file's keys."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


def _array_of(kind: Any) -> GetPydanticSchema:
    """An array that the file holds as lists."""
    as_lists = Annotated[kind, AfterValidator(np.array), PlainSerializer(np.ndarray.tolist)]
    return GetPydanticSchema(lambda _, handler: handler(as_lists))


_Rounded = Annotated[float, AfterValidator(lambda number: float(f"{number:.6g}"))]  # It halves the file.
Vector: TypeAlias = Annotated[Floats, _array_of(list[float])]
RoundedVector: TypeAlias = Annotated[Floats, _array_of(list[_Rounded])]


class Encoder(Saved):
    """TF-IDF of the terms, followed by the standardised numbers."""

    fields: list[int]
    centre: Vector
    spread: Vector
    terms: list[int]
    rarity: RoundedVector

    @property
    def width(self) -> int:
        return len(self.terms) + len(self.centre)

    @cached_property
    def _places(self) -> dict[int, int]:
        return {term: place for place, term in enumerate(self.terms)}

    @staticmethod
    def fit(inputs: Sequence[Description]) -> Encoder:
        seen = Counter(term for each in inputs for term in each.terms)
        terms = [term for term, count in seen.most_common(_MOST_TERMS) if count > 1]
        rarity = 1 + np.log([(1 + len(inputs)) / (1 + seen[term]) for term in terms])
        fields = [
            name for name, _ in Counter(name for each in inputs for name in each.fields).most_common(_MOST_FIELDS)
        ]
        numbers = np.array([_numbers(each, fields) for each in inputs])
        centre, spread = numbers.mean(axis=0), numbers.std(axis=0)
        spread[spread <= 1e-9 * np.abs(centre)] = 0.0
        return Encoder(fields=fields, centre=centre, spread=spread, terms=terms, rarity=rarity)

    def encode(self, input: Description) -> tuple[NDArray[np.intp], Floats]:
        """The columns that may be other than zero, and their values."""
        known = [(self._places[term], count) for term, count in input.terms.items() if term in self._places]
        places, counts = np.array(known, dtype=np.intp).reshape(-1, 2).T
        weights = (1 + np.log(counts)) * self.rarity[places]
        # Unknown terms count towards the length, or a new input's other terms would weigh more than the study's did.
        unknown = (1 + math.log(count) for term, count in input.terms.items() if term not in self._places)
        length = math.hypot(np.linalg.norm(weights), self.rarity.max(initial=1.0) * math.hypot(*unknown))
        numbers = np.clip(self._standardised(input), -_FAR, _FAR)
        split = len(input.counts)
        numbers[:split] *= _COUNT_WEIGHT
        numbers[split:] /= math.sqrt(len(numbers) - split or 1)
        columns = np.concatenate([places, np.arange(len(self.terms), self.width)])
        return columns, np.concatenate([weights / (length or 1.0), numbers])

    def familiarity(self, input: Description) -> float:
        """From 0 to 1: the share of its words that the study had, or how near its numbers are to the study's."""
        if input.vector is not None:
            return 1 / (1 + math.sqrt(np.mean(self._standardised(input) ** 2)))
        if not input.words:
            return 0.0
        known = sum(word in self._places for word in input.words) + sum(name in input.fields for name in self.fields)
        return known / (len(input.words) + len(input.fields))

    def _standardised(self, input: Description) -> Floats:
        numbers = _numbers(input, self.fields)
        if len(numbers) != len(self.centre):
            raise UsageError(
                f"This input gave {len(numbers)} features, and the router was fitted on {len(self.centre)}. "
                "Pass the same features function as to Router.fit."
            )
        standardised: Floats = (numbers - self.centre) / np.where(self.spread > 0, self.spread, np.inf)
        return standardised


def _numbers(input: Description, fields: Sequence[int]) -> Floats:
    if input.vector is not None:
        return input.vector
    return np.array([*input.counts, *(input.fields.get(name, 0.0) for name in fields)])
