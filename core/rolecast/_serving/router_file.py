"""A fitted router: what it computes for an input, its report, and its file. It doesn't need scikit-learn."""

from __future__ import annotations

import functools
import json
import math
import os
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, GetPydanticSchema, PlainSerializer, model_validator

from rolecast._analysis.measurements import Ints
from rolecast._analysis.records import Difference, ScoreFormat
from rolecast._engine.domain.prompts import PatternsData, RolePatterns
from rolecast._engine.domain.selector import Goal, Means
from rolecast._serving.combo_file import ComboEntry, ComboFile
from rolecast._util.errors import UsageError, check_version, located
from rolecast._util.files import FileKind, read_bytes
from rolecast._util.plain_data import as_data
from rolecast._util.text import count, one_line, per_thousand, seconds
from rolecast._util.validation import validate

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

_Rounded = Annotated[float, AfterValidator(lambda number: float(f"{number:.6g}"))]  # It halves the file.

VERSION = 2
"""Version 1 is the same without `adaptations` and `patterns`."""
KIND = FileKind("a router's file", (".json",), lambda text: '"rolecast-router"' in text, atomic=True)
_MAX_BYTES = 20_000_000
_MOST_LOG_SIZE = 5.0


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


@dataclass(frozen=True)
class RouterReport:
    """Means per datapoint, each scored by choices that were made without that datapoint."""

    helps: bool
    """Whether it beats the random mix by 2.5 standard errors, and serves the goal better than the fixed combo."""
    verdict: str
    """A sentence that says why."""
    datapoints: int
    """How many it was scored on."""
    routed: Means
    """The router's score, cost and latency."""
    fixed: Means
    """The best fixed combo."""
    random_mix: Means
    """The router's shares of each combo, dealt out at random."""
    versus_fixed: Difference | None = None
    """Its lead in score over `fixed`."""
    versus_random_mix: Difference | None = None
    """Its lead in score over `random_mix`."""
    nominal_prices: bool = False
    """Some price was made up."""

    def __str__(self) -> str:
        rows = {"router": self.routed, "best fixed combo": self.fixed, "random mix": self.random_mix}
        score = ScoreFormat(max(1.0, *(abs(means.score) for means in rows.values())))
        lines = [self.verdict, "", f"{'':18}{'score':>10}{'per 1,000':>12}{'latency':>10}"]
        for name, means in rows.items():
            lines.append(f"{name:18}{score(means.score):>10}{per_thousand(means.cost):>12}{seconds(means.latency):>10}")
        lines.append("")
        if self.versus_fixed and self.versus_random_mix:
            lines.append(f"Score against the best fixed combo: {score.difference(self.versus_fixed)}")
            lines.append(f"Score against the random mix: {score.difference(self.versus_random_mix)}")
            lines.append(f"Cross-validated on {count(self.datapoints, 'datapoint')}.")
        else:
            lines.append(f"These are the fixed combo's plain means on {count(self.datapoints, 'datapoint')}.")
        return "\n".join([*lines, *(["Prices are nominal."] if self.nominal_prices else [])])


class TradeOff(Saved):
    """How predictions become a pick. The first combo is the best fixed one."""

    cost_weight: float
    latency_weight: float
    margin: float
    """How far another combo must lead the fixed one."""
    blur: float
    """How far an input's lot moves the weights. Inputs that look alike then split, rather than all tip together."""
    costs: Vector
    latencies: Vector

    def picks(self, predicted: Floats, lots: Floats) -> Ints:
        """A row holds each combo's score less the fixed one's, then the log of the input's relative cost."""
        price = self.cost_weight * self.costs_for(predicted) + self.latency_weight * self.latencies
        utility = predicted[:, :-1] - price * (1 + self.blur * lots[:, None])
        utility[:, 0] += self.margin
        picks: Ints = utility.argmax(axis=1)
        return picks

    def costs_for(self, predicted: Floats) -> Floats:
        costs: Floats = np.exp(np.clip(predicted[:, -1:], -_MOST_LOG_SIZE, _MOST_LOG_SIZE)) * self.costs
        return costs


class Rule(Encoder, TradeOff):
    """Encodes an input, predicts each combo's lead with a linear model, and picks one."""

    least_familiarity: float
    intercepts: Vector
    weights: list[RoundedVector]
    """By prediction and feature."""

    def predict(self, input: Description) -> Floats:
        columns, values = self.encode(input)
        return self.intercepts + [row[columns] @ values for row in self.weights]

    def pick(self, input: Description) -> int:
        if self.familiarity(input) <= self.least_familiarity:
            return 0
        return int(self.picks(self.predict(input)[None], np.array([input.lot]))[0])

    def fits(self, combos: int) -> bool:
        return (
            len(self.costs) == len(self.latencies) == len(self.intercepts) - 1 == len(self.weights) - 1 == combos
            and len(self.terms) == len(self.rarity)
            and len(self.centre) == len(self.spread) > 0
            and all(len(row) == self.width for row in self.weights)
        )


class SavedCombo(Saved):
    labels: dict[str, str]
    entry: dict[str, Any]
    """As in a combo file, except that unknown keys are ignored."""


class SavedRouter(Saved):
    """A router's whole file."""

    format: Literal["rolecast-router"] = "rolecast-router"
    version: Literal[1, 2] = 2
    study: str
    goal: Goal
    report: RouterReport
    unlabelled: bool
    own_features: bool
    combos: Annotated[list[SavedCombo], Field(min_length=1)]
    """The first is the best fixed combo."""
    patterns: PatternsData = Field(default={})
    rule: Rule | None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rule is not None and not self.rule.fits(len(self.combos)):
            raise UsageError("Its lists don't match in length.")
        self.entries()
        RolePatterns.given(self.patterns)
        return self

    def entries(self) -> list[ComboEntry]:
        known = ComboEntry.model_fields.keys()
        return [validate(ComboEntry, {key: each.entry[key] for key in known & each.entry}) for each in self.combos]

    def as_combo_file(self) -> ComboFile:
        """The router as one combo, which is how feedback sees it."""
        means = self.report.routed if self.report.helps else self.report.fixed
        evidence = {"score": means.score, "datapoints": self.report.datapoints}
        study = {"name": self.study, "unlabelled": self.unlabelled}
        patterns = RolePatterns.given(self.patterns)
        return ComboFile(roles={}, name="router", evidence=evidence, study=study, patterns=patterns)

    def text(self) -> str:
        """The part that people may read is indented, and the weights are not."""
        data = self.model_dump(mode="json")
        rule = json.dumps(data.pop("rule"), separators=(",", ":"))
        return json.dumps(data, indent=2).removesuffix("\n}") + f',\n  "rule": {rule}\n}}\n'


def load(path: str | os.PathLike[str]) -> SavedRouter:
    content = read_bytes(Path(path), _MAX_BYTES, "Write a router's file with router.save(path).")
    with located(path):
        return _parse(content)


@functools.lru_cache(maxsize=4)  # A server may call `use(path)` for each request.
def _parse(content: bytes) -> SavedRouter:
    again = "Restore it, or write it again with router.save(path)."
    try:
        data = json.loads(content)
    except (ValueError, RecursionError):
        raise UsageError(f"It is damaged, or is not a router's file: it isn't valid JSON. {again}") from None
    if not isinstance(data, dict) or data.get("format") != "rolecast-router":
        raise UsageError("It is not a router's file. Write one with router.save(path).")
    check_version("It", data.setdefault("version", None), VERSION)
    try:
        saved: SavedRouter = validate(SavedRouter, data)
    except UsageError as error:
        raise UsageError(f"It is damaged. {one_line(str(error))} {again}") from None
    return saved
