"""The HTML report: its charts, and its template, in which users' text is quoted."""

from __future__ import annotations

import base64
import hashlib
import itertools
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import resources
from typing import NamedTuple

import jinja2
from markupsafe import Markup, escape

from rolecast._analysis.blame import explained
from rolecast._analysis.measurements import Measurements, model_effects
from rolecast._analysis.phase import FEWEST, PhaseAnalysis
from rolecast._analysis.records import ComboResult
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.messages import read_messages, speaker_of
from rolecast._engine.domain.records import BASELINE, writes_of
from rolecast._engine.domain.selector import Combo
from rolecast._report import differences, wording
from rolecast._report.opening import Contrast
from rolecast._report.terminal import Summary
from rolecast._report.view import View
from rolecast._report.wording import FEW, Wording
from rolecast._util import text
from rolecast._util.text import count, dollars, per_thousand, printable, seconds, shorten

_MOST_TICKS = 5
_MARGIN = 4
"""Percent of the axis at each end, so that a point there is drawn whole."""

_BARS = 10
_GRID_ROWS, _GRID_COLUMNS = 30, 10
_PURPOSES = {
    "search": "Trials of combos",
    "baseline": "Baseline",
    "holdout": "Holdout",
    "reference": "Reference answers",
    "scoring": "Scoring",
    "selector": "Selector",
    "examples": "Examples to teach with",
    "proposal": "Trying the proposed models",
    "ablation": "Tracing losses to a role",
}

_MOST_COMBOS = 500
_MOST_ROLES_IN_ALL = 3000
_FRAME = '<iframe title="rolecast report" sandbox="allow-scripts" width="100%" height="800" srcdoc="{}"></iframe>'

_RIGHT_TO_LEFT = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
# A phrase is a run of words that each start in such a script, as the model's name in "planner=קטן מאוד, solver=large".
_WORD = rf"{_RIGHT_TO_LEFT}(?:{_RIGHT_TO_LEFT}|[\w\u200c\u200d-])*"
_PHRASE = re.compile(rf"{_WORD}(?: {_WORD})*")
# A browser may break a line after the hyphen of "-$1.00" or of an escaped "->".
_SIGNED = re.compile(r"-\$\d|-&gt;")
# Only our own commands. A note may quote a user's or a provider's text, whose backticks are theirs.
_COMMAND = re.compile(r"`(rolecast [a-z -]+)`")

templates = jinja2.Environment(
    loader=jinja2.PackageLoader("rolecast._report", "assets"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: text.printable(value) if type(value) is str else value,
)


@dataclass(frozen=True)
class Axis:
    """A chart's axis, with round ticks that are few enough for a phone."""

    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    @classmethod
    def linear(cls, values: Sequence[float]) -> Axis:
        low, high = min(values), max(values)
        if math.isclose(low, high, abs_tol=1e-12):
            high = low + (abs(low) or 1.0)
        unit = 10.0 ** math.floor(math.log10((high - low) / _MOST_TICKS))
        options = (
            [n * step for n in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]
            for step in (unit, 2 * unit, 2.5 * unit, 5 * unit, 10 * unit, 20 * unit)
        )
        return cls(low, high, next(ticks for ticks in options if len(ticks) <= _MOST_TICKS))

    @classmethod
    def for_prices(cls, values: Sequence[float]) -> Axis:
        """From zero, or logarithmic where they span more than a factor of ten."""
        low, high = min(values), max(values)
        if low <= 0 or high <= 10 * low:
            return cls.linear([0.0, *values])
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        spacings = itertools.chain([((1, 2, 5), 1), ((1, 3), 1)], (((1,), stride) for stride in itertools.count(1)))
        options = (
            [tick for power in powers[::stride] for digit in digits if low <= (tick := digit * 10.0**power) <= high]
            for digits, stride in spacings
        )
        return cls(low, high, next(ticks for ticks in options if len(ticks) <= _MOST_TICKS), logarithmic=True)

    def place(self, value: float) -> float:
        """In percent of the axis. A value beyond an end is at that end."""
        low, high, at = (math.log(each) if self.logarithmic else each for each in (self.low, self.high, value))
        return round(min(max(_MARGIN + (100 - 2 * _MARGIN) * (at - low) / (high - low), 0.0), 100.0), 2)

    def labels(self) -> list[tuple[float, str]]:
        return [(self.place(tick), f"{tick:z,.10f}".rstrip("0").removesuffix(".")) for tick in self.ticks]


class Point(NamedTuple):
    """A combo in a scatter chart. Its places are in percent of the plot."""

    rank: int
    kind: str
    x: float
    y: float
    interval: list[float]
    description: str


class Scatter(NamedTuple):
    x: Axis
    y: Axis
    points: list[Point]
    frontier: list[Point]


class Bar(NamedTuple):
    name: str
    parts: Mapping[str, float]
    total: str

    @property
    def length(self) -> float:
        return sum(self.parts.values())


class Grid(NamedTuple):
    rows: list[str]
    columns: list[str]
    scores: list[list[float | None]]
    shades: Axis
    whole: bool


class Charts:
    """The data of each chart. One with nothing to show is None or empty."""

    def __init__(
        self, analysis: Analysis, shown: PhaseAnalysis, words: Wording, ranks: Mapping[ComboResult, int]
    ) -> None:
        self._analysis, self._shown, self._words = analysis, shown, words
        self._ranks = {combo._key: rank for combo, rank in ranks.items()}
        self._scored = [shown.result(combo._key) for combo in ranks if combo.datapoints]
        # Those that the text names come first, then the best of the rest.
        named = [combo._key for combo in (analysis.best, analysis.baseline, analysis.bargain) if combo]
        leading = sorted(self._scored, key=lambda combo: [combo._key != key for key in named])
        priced = [combo for combo in leading if combo.cost is not None][:_BARS]
        self._priced = priced if any(combo.cost for combo in priced) else []

    def cost(self) -> Scatter | None:
        return self._scatter(lambda measured: None if measured.cost is None else 1000 * measured.cost)

    def latency(self) -> Scatter | None:
        return self._scatter(lambda measured: measured.latency)

    def _scatter(self, price: Callable[[Measurements], float | None]) -> Scatter | None:
        search = self._shown
        prices = {combo: paid for combo in self._scored if (paid := price(search.measurements_of(combo))) is not None}
        if not prices:
            return None
        frontier = set(search.standings.frontier(price))
        kinds = {combo: self._kind(combo._key, on_frontier=combo._key in frontier) for combo in prices}
        intervals = {combo: () if kinds[combo] == "thin" else combo.interval or () for combo in prices}
        x = Axis.for_prices([*prices.values()])
        y = Axis.linear([score for combo in prices for score in (combo.score or 0.0, *intervals[combo])])
        points = {
            combo: Point(
                self._ranks[combo._key],
                kinds[combo],
                x.place(prices[combo]),
                y.place(combo.score or 0.0),
                list(map(y.place, intervals[combo])),
                self._describe(combo),
            )
            for combo in sorted(prices, key=prices.__getitem__)
        }
        return Scatter(x, y, [*points.values()], [points[combo] for combo in points if combo._key in frontier])

    def _kind(self, key: Combo, *, on_frontier: bool) -> str:
        analysis = self._analysis
        if key == analysis.search.leader:
            return "best" if analysis.best else "closest"
        if key == BASELINE:
            return "baseline"
        return "thin" if self.is_thin(analysis.search.result(key)) else "frontier" if on_frontier else "other"

    def is_thin(self, combo: ComboResult) -> bool:
        """Few beside the datapoints that the page shows for the others."""
        return self._words.is_thin(combo) and (combo._key in self._shown.standings.thin or combo.datapoints < FEWEST)

    def _name(self, shown: ComboResult) -> str:
        rank, combo = self._ranks[shown._key], self._analysis.search.result(shown._key)
        return f"#{rank} {self._words.name(combo)}" if rank else "The baseline"

    def _describe(self, combo: ComboResult) -> str:
        return (
            f"{self._name(combo)}: {self._words.score(combo.score)} on {count(combo.datapoints, 'datapoint')}, "
            f"{per_thousand(combo.cost)} per 1,000 runs, {seconds(combo.latency)}"
        )

    def effects(self) -> dict[str, list[tuple[str, float]]]:
        """By role, each model and what it adds, the most first."""
        by_role = model_effects(self._analysis.snapshot.space, self._analysis.search.measurements)
        ranked = {role: sorted(effects.items(), key=lambda item: -item[1]) for role, effects in by_role.items()}
        return {role: effects for role, effects in ranked.items() if len(effects) > 1}

    def pairs(self) -> Grid | None:
        """With two roles the combos fit in one grid, which shows how the roles interact."""
        space = self._analysis.snapshot.space
        scores = {key: combo.score for combo in self._scored if isinstance(key := combo._key, tuple)}
        if len(space.roles) != 2 or min(space.shape) < 2 or not scores:
            return None
        rows, columns = (
            sorted([*dict.fromkeys(key[side] for key in scores)][:most])
            for side, most in enumerate((_GRID_ROWS, _GRID_COLUMNS))
        )
        return Grid(
            [space.candidates[0][row].label for row in rows],
            [space.candidates[1][column].label for column in columns],
            [[scores.get((row, column)) for column in columns] for row in rows],
            Axis.linear([score or 0.0 for score in scores.values()]),
            all(row in rows and column in columns for row, column in scores),
        )

    def role_costs(self) -> list[Bar]:
        return [
            Bar(
                self._name(combo),
                {role: 1000 * cost for role, cost in combo.role_costs.items() if cost},
                per_thousand(combo.cost),
            )
            for combo in self._priced
        ]

    def success_costs(self) -> list[Bar]:
        costs = {combo: cost for combo in self._priced if (cost := combo.cost_per_success)}
        return [Bar(self._name(combo), {"": 1000 * cost}, per_thousand(cost)) for combo, cost in costs.items()]

    def money(self) -> list[Bar]:
        snapshot = self._analysis.snapshot
        paid = sorted(snapshot.spending.items(), key=lambda item: -item[1])
        bars = [Bar(_PURPOSES.get(use, use), {"Billed": amount}, dollars(amount)) for use, amount in paid if amount]
        saved = Bar("Saved by reusing stored calls", {"Not billed": snapshot.saved}, dollars(snapshot.saved))
        return [*bars, saved] if snapshot.saved else bars


def render(analysis: Analysis) -> str:
    view, script, subject = View(analysis), asset("report.js"), explained(analysis)
    ranks = _ranks(analysis, subject)
    contrasts = {combo: Contrast(analysis, view.words, combo) for combo in ranks}
    shown = _as_compared(analysis, contrasts)
    return templates.get_template("report.html").render(
        result=analysis,
        snapshot=analysis.snapshot,
        view=view,
        words=view.words,
        opening=view.opening,
        summary=Summary(analysis, shell=True),
        score=view.score,
        leader=analysis.leader,
        shown=shown,
        frontier=shown.standings.frontier(lambda measured: measured.cost),
        ranks=ranks,
        contrasts=contrasts,
        charts=Charts(analysis, shown, view.words, ranks),
        causes=differences.failures(analysis.snapshot),
        explained=subject,
        differences=subject and differences.Differences(analysis, subject),
        reuse=wording.worth_showing(analysis.snapshot),
        style=Markup(asset("report.css")),
        script=Markup(script),
        script_hash=Markup(script_hash(script)),
    )


def _ranks(analysis: Analysis, subject: ComboResult | None) -> dict[ComboResult, int]:
    """The combos that the page has room for. The baseline is number 0."""
    most = min(_MOST_COMBOS, _MOST_ROLES_IN_ALL // max(len(analysis.snapshot.space._agent_roles), 1))
    named = {subject, analysis.closest, analysis.bargain, *analysis.frontier}
    ranks = {combo: rank for rank, combo in enumerate(analysis.combos, 1) if rank <= most or combo in named}
    return {analysis.baseline: 0} | ranks if analysis.baseline else ranks


def _as_compared(analysis: Analysis, contrasts: Mapping[ComboResult, Contrast]) -> PhaseAnalysis:
    """Each combo on the datapoints that its verdict rests on, and today's agent on the leader's.

    Every figure of a combo comes from here, so the first screen, the charts and the table agree.
    """
    search, leader = analysis.search, analysis.leader and contrasts[analysis.leader]
    if leader and analysis.baseline and leader.case.pair and not leader.is_todays:
        today = contrasts[analysis.baseline]
        today.case = replace(today.case, pick=leader.case.pair[1])
    measurements = dict(search.measurements)
    for combo, contrast in contrasts.items():
        case = contrast.case
        measurements[combo._key] = case.pair[0] if case.pair and not contrast.is_todays else case.pick
    shown = PhaseAnalysis(analysis.snapshot, measurements, search.scale)
    shown.leader = search.leader
    return shown


def render_frame(analysis: Analysis) -> str:
    """The report in a frame of its own, where it can neither restyle a notebook nor reach into it."""
    return str(Markup(_FRAME).format(render(analysis)))


def asset(name: str) -> str:
    return (resources.files("rolecast._report") / "assets" / name).read_text(encoding="utf-8")


def script_hash(script: str) -> str:
    """What lets one script, and no other, past the page's content security policy."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def quote(value: object, room: int, indent: int | None = 1) -> str:
    """Text that takes about `room` bytes of the page at most, once it is escaped."""
    whole = value if isinstance(value, str) else json.dumps(value, indent=indent, ensure_ascii=False, default=str)
    kept = room
    while len(escape(quoted := printable(shorten(whole, kept))).encode()) > room + 10 and kept > 4:
        kept = kept * 3 // 4
    return quoted


def gist(value: object) -> object:
    """The part of an input that tells it from the others: without a wrapper, and of messages the last one's text."""
    match value:
        case {"messages": [*_, last], **others} if not others and speaker_of(last):
            return (message := read_messages([last], strict=False)[-1]).content or message.text
        case dict() if len(value) == 1:
            return next(iter(value.values()))
    return value


def isolate(sentence: str) -> Markup:
    """A sentence of ours, in which a right-to-left name can't reorder its neighbours, and no line ends in a sign."""
    isolated = _PHRASE.sub(r"<bdi>\g<0></bdi>", str(escape(printable(sentence))))
    return Markup(_SIGNED.sub(r'<span class="signed">\g<0></span>', isolated))


def prose(sentence: str) -> Markup:
    """As `isolate`, and with the commands that it quotes as code."""
    return Markup(_COMMAND.sub(r"<code>\1</code>", str(isolate(sentence))))


templates.filters.update(
    dollars=text.dollars,
    per_thousand=text.per_thousand,
    seconds=text.seconds,
    counted=text.count,
    quote=quote,
    gist=gist,
    answer=wording.answer_in,
    place=differences.place_of,
    isolate=isolate,
    prose=prose,
    why=wording.why,
    writes=writes_of,
)
templates.globals.update(
    FEW=FEW, MOST_TOOLS=differences.MOST_TOOLS, MOST_CAUSES=differences.MOST_CAUSES, MOST_ERRORS=differences.MOST_ERRORS
)
