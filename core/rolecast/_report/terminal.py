"""A result as a table and a summary. Every cell is a `Text`, so that nothing in a label is read as markup."""

from __future__ import annotations

import io
from collections.abc import Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from rolecast._analysis.records import ComboResult
from rolecast._analysis.study import Analysis
from rolecast._analysis.text import title
from rolecast._report.view import View
from rolecast._report.wording import FEW, Wording, is_short
from rolecast._util.text import count, one_line

_TOP = 10
_TOP_OF_MANY_ROLES = 5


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
    return Group(*parts, *_changes(view), *_combos(analysis, view), evidence)


def _table(names: Sequence[str], numbers: Sequence[str]) -> Table:
    """Where the terminal is narrow, names fold and numbers stay whole."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in names:
        table.add_column(Text(one_line(heading)), overflow="fold", no_wrap=not heading)
    for heading in numbers:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _changes(view: View) -> list[RenderableType]:
    contrast = view.opening.contrast
    # With nothing to compare it to, the headline has said all that there is to say of a short combo.
    if not contrast or not contrast.changed or (contrast.case.pair is None and is_short(contrast.combo)):
        return []
    table = _table(("role", "today", view.opening.heading), ("saving",))
    for change in contrast.changes():
        table.add_row(*(Text(one_line(cell)) for cell in change))
    same = len(contrast.models) - len(contrast.changed)
    legend = "Savings are per 1,000 runs." + f" No change in {count(same, 'other role')}." * bool(same)
    return [table, Text(legend, style="dim"), Text()]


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
    table = _table(("", *names), (words.measure, "95% interval", *paired, "$/1,000", "latency", "n", *counts))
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
