"""A search in a terminal: its summary, which ends on the one thing to do next, its details and its progress."""

from __future__ import annotations

import functools
import io
import re
import textwrap
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from rolecast._analysis.records import ComboResult, title
from rolecast._analysis.study import Analysis
from rolecast._report.opening import CUT_SHORT, shell_command
from rolecast._report.view import View
from rolecast._report.wording import FEW, Wording, without_repeats
from rolecast._util.text import count, dollars, one_line, shorten

if TYPE_CHECKING:
    from rolecast._engine.search.search import Status

USUAL_LOSS = 0.02
"""The `max_loss` that is offered: one answer in fifty."""

COLUMNS, _LINES = 100, 24
_WORDS, _ROLES = 130, 3  # Further roles add their rows to the words.
_FEWEST_ROWS = 6  # Notes don't crowd out the roles that save the most.
_LONGEST_NOTE = 180  # Characters.
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")
_EXPLANATION = re.compile(r"^([^:]{80,}): .*")

_IN_PYTHON = {
    "show": "print(result.details())",
    "export": 'result.export("combo.yaml")',
    "review": "result.review(reviewer)",
    "report": "result.report()",
}

_TOP = 10
_TOP_OF_MANY_ROLES = 5

_PLAIN_EVERY = 5.0  # Seconds.


class Step(NamedTuple):
    """What to do next, and the command that does it."""

    purpose: str
    command: str
    flags: Sequence[str] = ()


def next_step(analysis: Analysis) -> Step:
    snapshot, advice, case = analysis.snapshot, analysis.advice, analysis.case_to_settle
    if advice.ground in ("blind", "failed"):
        return Step("mend that, and try it", "check")
    if snapshot.stop_reason in ("interrupted", "disk_full", "error"):
        return Step("go on", "resume")
    if advice.verdict == "switch" and analysis.case_to_review:
        return Step("review for a larger saving", "review")
    if advice.verdict == "switch":
        return Step("ship it", "export")
    if case and case.is_large_enough and analysis.proof.left_to_review(case):
        return Step("compare the answers that differ", "review")
    if snapshot.stop_reason == "budget":
        return Step("go on with a larger budget", "resume", ["--add-budget", f"{snapshot.budget or 1:g}"])
    if snapshot.stop_reason == "trials":
        return Step("go on with more trials", "resume", ["--max-trials", "none"])
    if case.missed if case else advice.verdict == "unsure":
        return Step("retry what was unavailable", "resume")
    if case and analysis.best and case.key == analysis.best._key:
        return Step("settle it on live traffic" if analysis.baseline else "write the combo file", "export")
    if case or advice.ground == "too few":
        return Step("add examples to the dataset, and go on", "resume")
    if advice.verdict == "keep" and not snapshot.goal.weighs_cost and not snapshot.goal.latency_weight:
        return Step("accept a small loss for a saving", "resume", ["--max-loss", f"{USUAL_LOSS}"])
    return Step("see why", "report")


class Summary:
    """Fits a screen. What doesn't fit is counted, and is in the details.

    Args:
        shell: Whether it is read at a command line, and not in Python.
        said: What the command has printed already, which takes room and isn't said again.
    """

    def __init__(
        self, analysis: Analysis, *, shell: bool = False, said: Sequence[str] = (), columns: int = COLUMNS
    ) -> None:
        self._analysis, self._snapshot, self._view = analysis, analysis.snapshot, View(analysis)
        self._shell, self._said, self._columns = shell, said, columns
        self.step = next_step(analysis)

    def __str__(self) -> str:
        return f"{self.body()}\n{self.ending()}"

    def ending(self) -> str:
        return f"Next, {self.step.purpose}: {self._how(self.step.command, *self.step.flags)}"

    def _how(self, command: str, *flags: str) -> str:
        snapshot = self._snapshot
        can_resume = bool(snapshot.study and snapshot.study.design.launch)
        if snapshot.store and (can_resume or (self._shell and command in _IN_PYTHON)):
            return "rolecast check" if command == "check" else shell_command(snapshot, command, flags)
        same_study = f" with study={snapshot.name!r}" if snapshot.store and command == "resume" else ""
        return _IN_PYTHON.get(command, f"run the search again{same_study}")

    def body(self) -> str:
        opening, spots = self._view.opening, list(map(one_line, self._snapshot.blind_spots))
        caveats = "; ".join(self._caveats())
        table_of = functools.cache(functools.partial(self._view.role_lines, columns=self._columns))
        unsaid = [note for note in self._snapshot.notes if not any(note in line for line in self._said)]
        notes = list(map(one_line, without_repeats(unsaid)))
        extras = [*(f"Note: {_gist(note)}" for note in notes), *map(_gist, opening.outlook())]
        shown: list[str] = []
        details = "Details"

        def lines(rows: int) -> list[str]:
            table = table_of(rows)
            hidden = len(notes) - sum(extra.startswith("Note: ") for extra in shown)
            more = f"{details} and {count(hidden, 'more note')}" if hidden else details
            return [
                *self._wrapped(opening.headline(), *spots, opening.basis()),
                *(["", *table, ""] if table else []),
                *self._wrapped(caveats and f"Caveats: {caveats}.", *shown, self._bill()),
                f"{more}: {self._how('show')}",
            ]

        around = self._wrapped(*self._said, self.ending())

        def fits() -> bool:
            words = " ".join([*around, *lines(_ROLES)]).split()
            return len(words) <= _WORDS and len(around) + len(lines(_FEWEST_ROWS)) <= _LINES

        if spots and not fits():
            spots, details = list(map(_gist, spots)), "How to mend it"
            extras.clear()  # No note takes the room that the fix was denied.
        for extra in extras:
            shown.append(extra)
            if not fits():
                shown.pop()
        rows = _LINES
        while rows > _ROLES and len(around) + len(lines(rows)) > _LINES:
            rows -= 1
        return "\n".join(lines(rows))

    def _wrapped(self, *paragraphs: str) -> list[str]:
        return [line for text in paragraphs for line in textwrap.wrap(text, self._columns, break_on_hyphens=False)]

    def _caveats(self) -> Iterator[str]:
        """What weakens the figures, in the fewest words. These are never left out."""
        analysis, snapshot, view = self._analysis, self._snapshot, self._view
        if snapshot.unlabelled:
            meaning = "a judge's (1 is as good as today)" if snapshot.against_today else "agreement, not correctness"
            yield f"without labels, scores are {meaning}"
        if view.opening.is_unchecked:
            yield "judge unreviewed"
        if analysis.in_question:
            yield "scorer may have misread decisive answers"
        if analysis.advice.holdout_disagrees:
            yield "holdout disagrees"
        if limits := view.opening.limits_in_doubt():
            yield f"may miss {' and '.join(limits)}"
        if snapshot.stand_ins:
            yield "tools skipped or faked"
        if analysis.best and (failures := view.total("failures", analysis.best)):
            yield f"it failed {count(failures, 'trial')}"
        if causes := view.unavailable():
            yield f"{count(causes.total(), 'trial')} unavailable ({one_line(causes.most_common()[0][0])})"
        if analysis.incompatible:
            yield f"{count(len(analysis.incompatible), 'combo')} incompatible"
        if cause := CUT_SHORT.get(snapshot.stop_reason):
            yield f"cut short by {cause}"

    def _bill(self) -> str:
        snapshot = self._snapshot
        most = f" to {dollars(snapshot.spent + snapshot.unconfirmed)}" if snapshot.unconfirmed else ""
        budget = "" if snapshot.budget is None else f" of {dollars(snapshot.budget)}"
        unpriced = ", plus unpriced calls" * self._view.has_unpriced()
        return f"Spent {dollars(snapshot.spent)}{most}{budget}{' (nominal)' * snapshot.nominal_prices}{unpriced}."


def _gist(text: str) -> str:
    """Its first sentence, less any explanation that follows a long clause."""
    return shorten(_EXPLANATION.sub(r"\1.", _SENTENCE_END.split(text)[0]), _LONGEST_NOTE)


def plain_text(analysis: Analysis) -> str:
    output = io.StringIO()
    Console(file=output, width=120, color_system=None, force_jupyter=False).print(renderable(analysis))
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def renderable(analysis: Analysis) -> Group:
    view = View(analysis)
    evidence = Table.grid(padding=(0, 2))
    evidence.add_column(style="bold", max_width=20, overflow="fold")
    evidence.add_column(overflow="fold")
    for topic, sentence in view.evidence():
        evidence.add_row(Text(topic), Text(sentence))
    for caution in view.cautions():
        evidence.add_row(Text("Note", style="yellow"), Text(caution))
    evidence.add_row(Text("Study"), Text(f"{one_line(analysis.snapshot.name)}. {view.account()}"))
    opening = view.opening
    parts: list[RenderableType] = [Text(opening.headline(), style="bold"), *map(Text, opening.remarks()), Text()]
    if roles := view.role_lines():
        parts += [*map(Text, roles), Text()]
    return Group(*parts, *_combos(analysis, view), evidence)


def _combos(analysis: Analysis, view: View) -> list[RenderableType]:
    words, frontier, ties = view.words, view.frontier, view.ties
    roles = analysis.snapshot.space._agent_roles
    many = len(roles) > FEW
    top = _TOP_OF_MANY_ROLES if many else _TOP
    shown = [
        combo
        for place, combo in enumerate(filter(words.is_worth_showing, analysis.combos))
        if place < top or combo is analysis.bargain or (combo in frontier and not many)
    ]
    rows = [*shown, analysis.baseline] if analysis.baseline and words.is_comparable(analysis.baseline) else shown
    if not rows or (many and len(rows) == 1):  # A combo of many roles, alone, is described in full around the table.
        return []
    counts = [name for name in ("failures", "unavailable") if any(getattr(combo, name) for combo in rows)]
    paired = ["vs best"] * (not all(map(words.is_comparable, rows)))

    names = ["combo"] if many or not roles else roles
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in ("", *names):  # Where the terminal is narrow, names fold and numbers stay whole.
        table.add_column(Text(one_line(heading)), overflow="fold", no_wrap=not heading)
    for heading in (words.measure, "95% interval", *paired, "$/1,000", "latency", "n", *counts):
        table.add_column(heading, justify="right", no_wrap=True)
    for combo in rows:
        mark = "*" if combo is analysis.best else "=" if combo in ties else " "
        row = view.row(combo)
        cells = (
            mark + ("F" if combo in frontier else " "),
            *_names(combo, words, len(names)),
            *(row[name].text for name in ("score", "interval")),
            *(_versus_best(analysis, combo, words) for _ in paired),
            *(row[name].text for name in ("cost", "latency", "datapoints", *counts)),
        )
        table.add_row(*map(Text, cells), style="bold green" if combo is analysis.best else None)
    legend = ["* best   = can't be told from the best   F on the frontier   n datapoints"]
    if paired:
        legend.append("Rows ran on different datapoints. Compare by 'vs best', on those they share.")
    if many and len(shown) > 1:
        legend.append(f"The others are named by where they differ from {words.leader_name}.")
    if hidden := len(analysis.combos) - len(shown):
        legend.append(f"{hidden:,} more in the report and the CSV file")
    return [table, Text("\n".join(legend), style="dim"), Text()]


def _names(combo: ComboResult, words: Wording, columns: int) -> list[str]:
    if combo.name is not None:
        return [title(combo), *[""] * (columns - 1)]
    if columns < len(combo.combo):
        return [words.differences(combo) or words.leader_name]
    return [one_line(label) + " (uncalled)" * (role in combo.uncalled) for role, label in combo.combo.items()]


def _versus_best(analysis: Analysis, combo: ComboResult, words: Wording) -> str:
    search = analysis.search
    if search.winner is None or combo is analysis.best:
        return ""
    gap = search.compare(combo._key, search.winner)
    return words.score.signed(gap.score.mean) if gap else "-"


class Progress:
    """Shows how a search is going, on standard error: a live line in a terminal, plain lines in a pipe.

    With `shown=None`, in a pipe it speaks only once the search has taken a while.
    """

    def __init__(self, shown: bool | None) -> None:
        self.enabled = shown is not False
        self._console = Console(stderr=True, force_jupyter=False, markup=False, highlight=False, emoji=False)
        self._live = self._console.status("") if self.enabled and self._console.is_terminal else None
        self._next_line = time.monotonic() + (0 if shown else _PLAIN_EVERY)
        self._spoke = bool(shown)

    def update(self, status: Status) -> None:
        if self._live is not None:
            self._live.update(Text(_line(status)))
            self._live.start()
        elif self.enabled and time.monotonic() >= self._next_line:
            self._next_line, self._spoke = time.monotonic() + _PLAIN_EVERY, True
            self._console.print(_line(status), soft_wrap=True)

    def close(self, status: Status) -> None:
        if self._live is not None:
            self._live.stop()
        elif self._spoke:
            self._console.print(_line(status), soft_wrap=True)
        self.enabled, self._live, self._spoke = False, None, False


def _line(status: Status) -> str:
    money = f"${status.spent:.4f}" + ("" if status.budget is None else f" of ${round(status.budget, 4):g}")
    parts = [f"{status.trials:,} trials done, {status.running} running", money + " (nominal)" * status.nominal]
    if status.leader:
        parts.append(f"leader: {status.leader}")
    return "".join(letter if letter.isprintable() else " " for letter in f"{status.stage}: {' | '.join(parts)}")
