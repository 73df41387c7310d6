"""From an export's spans to the runs of the agent: its roots, less those that can't be run again."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rolecast._inputs.datasets.files import Source, warn
from rolecast._inputs.datasets.tables import column_key
from rolecast._inputs.datasets.traces.formats import fields_of, format_of
from rolecast._inputs.datasets.traces.span import Format, Span, is_empty, users_part
from rolecast._util.errors import UsageError
from rolecast._util.text import count

_NO_INPUT = "with no input"
# A trace can't be run again to tell a block from a crash, so its error's first line has to say.
_BLOCK = re.compile(r".*(guardrail|tripwire|refusal|blocked|content.?(filter|policy)|PIIDetection)", re.IGNORECASE)


def root_runs(source: Source, inputs: Sequence[str], labels: Sequence[str]) -> Source:
    """An export with a row for each run. Any other source is returned as it is. The names are the user's columns."""
    if not source.rows or (format := format_of(source.rows[0])) is None:
        return source
    spans, places = _read(source, format)
    children = defaultdict(list)
    for span in spans.values():
        if span.parent is not None:
            children[span.parent].append(span)
    roots = [
        span for span in spans.values() if span.parent is None or (span.remote_parent and span.parent not in spans)
    ]
    needs_input = not inputs or any(_column(name) == format.columns[0] for name in inputs)
    runs, skipped, borrowed = [], Counter[str](), 0
    for root in roots:
        run = _with_inner_input(root, children) if needs_input and is_empty(root.input) else root
        is_borrowed = run is not root
        if run.failed and _BLOCK.match(run.error[:1000]):  # Without these inputs, no guardrail would be tested.
            run = replace(run, failed=False, output="blocked")
        if reason := _why_not(run, needs_input):
            skipped[reason] += 1
        else:
            runs.append(run)
            borrowed += is_borrowed
    left_out = [f"{count(number, 'run')} {reason}" for reason, number in skipped.items()]
    left_out += [count(len(spans) - len(roots), "child run")] if len(spans) > len(roots) else []
    if not runs:
        raise UsageError(f"{source.name} has no run to use{_advice(format, left_out, skipped)}")
    if remarks := _remarks(runs, left_out, borrowed):
        warn(f"{source.name}: read {count(len(runs), 'run')} from {format.name}. {' '.join(remarks)}")
    has_outputs = not any(is_empty(run.output) for run in runs)
    rows = [_row(run, format, [*inputs, *labels], has_outputs) for run in runs]
    lines = source.lines and [source.lines[places[run.id]] for run in runs]
    return replace(source, rows=rows, lines=lines, header=None)


def _read(source: Source, format: Format) -> tuple[dict[object, Span], dict[object, int]]:
    """The spans by id, and the row that each is from."""
    spans: dict[object, Span] = {}
    places = {}
    for index, row in enumerate(source.rows):
        try:
            if not format.recognises(fields_of(row)):
                raise ValueError(f"it isn't like {source.position(0)}")
            for span in format.spans(fields_of(row)):
                hash(span.parent)  # Raises for a list or the like.
                if earlier := spans.get(span.id):  # Exported twice, or at its start and again at its end.
                    span.input = earlier.input if is_empty(span.input) else span.input
                    span.name, span.fields = span.name or earlier.name, {**earlier.fields, **span.fields}
                spans[span.id], places[span.id] = span, index
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise UsageError(
                f"{source.place(index)}: can't read this as an export of {format.name}: {cause}. "
                "Export it again, or remove this part."
            ) from None
    return spans, places


def _with_inner_input(root: Span, children: Mapping[object, list[Span]]) -> Span:
    """A web request's span, or a framework's, may hold the agent's run and record nothing itself."""
    outermost, waiting = [], [root]
    for span in waiting:
        if not is_empty(span.input):
            outermost.append(span)
        else:
            waiting += [replace(child, failed=child.failed or span.failed) for child in children.get(span.id, ())]
    first = min((span for span in outermost if span.kind != "tool"), key=lambda span: span.start, default=None)
    if first is None:
        return root
    alone = len(outermost) == 1
    return replace(
        root,
        input=users_part(first.input) if first.kind == "model" else first.input,
        output=first.output if alone and is_empty(root.output) else root.output,
        fields={**first.fields, **root.fields},
        failed=root.failed or max(outermost, key=lambda span: span.start).failed,
        error=root.error or max(outermost, key=lambda span: span.start).error,
    )


def _why_not(run: Span, needs_input: bool) -> str | None:
    if run.failed:
        return "that failed"
    if run.unfinished:
        return "that didn't finish"
    if is_resume(run.input):
        return "that only resumed another"
    return _NO_INPUT if needs_input and is_empty(run.input) else None


def is_resume(input: Any) -> bool:
    """LangGraph starts a trace of its own for the `Command` that answers an interrupt."""
    command = input.get("input", input) if isinstance(input, Mapping) else input
    if isinstance(command, Mapping):
        return command.keys() >= {"resume", "goto"}
    return isinstance(command, str) and command.startswith("Command(resume=")


def _row(run: Span, format: Format, names: Sequence[str], has_outputs: bool) -> dict[str, Any]:
    """A name that reaches inside a column is meant for the value as the export shows it."""
    entered = {_column(name) for name in names if "." in name}
    named = {*map(_column, names), *map(column_key, names)}
    row = {name: value for name, value in run.fields.items() if column_key(name) in named}
    for column, value in zip(format.columns, (run.input, run.output), strict=True):
        if column == format.columns[0] or has_outputs or column in named:
            row[column] = value if column in entered else format.tidy(value)
    return row


def _column(name: str) -> str:
    return column_key(name.partition(".")[0])


def _remarks(runs: Sequence[Span], left_out: Sequence[str], borrowed: int) -> list[str]:
    remarks = [f"Left out: {', '.join(left_out)}."] if left_out else []
    if borrowed:
        remarks.append(
            f"{count(borrowed, 'root')} recorded no input, so that of the first step or model call inside is used. "
            "Check that it is what your agent takes."
        )
    if len(names := Counter(run.name for run in runs)) > 1:
        common = ", ".join(f"{name!r:.60} ({number:,})" for name, number in names.most_common(3))
        remarks.append(f"They have {len(names):,} names, such as {common}. Filter out any that aren't your agent's.")
    if 0 < (silent := sum(is_empty(run.output) for run in runs)) < len(runs):
        remarks.append(f"{count(silent, 'run')} recorded no output, so no run's output is used as an expected answer.")
    return remarks


def _advice(format: Format, left_out: Sequence[str], skipped: Mapping[str, int]) -> str:
    found = f": this export of {format.name} has only {', '.join(left_out)}." if left_out else "."
    if _NO_INPUT in skipped:
        return f"{found} Have the tracer record inputs, and include them in the export."
    return f"{found} Export the root runs of traces that succeeded."
