"""LangSmith's run data format, as its API, SDK, command line and bulk export write it."""

from __future__ import annotations

from collections.abc import Iterator

from rolecast._inputs.datasets.traces.span import Format, Row, Span, decoded


def _is_run(row: Row) -> bool:
    return "dotted_order" in row or ("run_type" in row and ("trace_id" in row or "parent_run_id" in row))


def _spans(run: Row) -> Iterator[Span]:
    yield Span(
        id=run.get("id") or run.get("run_id") or object(),
        parent=_parent(run),
        name=str(run.get("name") or ""),
        input=decoded(run.get("inputs")),
        output=decoded(run.get("outputs")),
        fields=run,
        kind="tool",  # A run always records its inputs, so none stands in for its parent's.
        failed=bool(run.get("error")) or run.get("status") == "error",
        error=str(run.get("error") or ""),
        unfinished=run.get("status") in ("pending", "interrupted") or not run.get("end_time", True),
    )


def _parent(run: Row) -> object:
    """An export may have any one of the fields that tell."""
    if "parent_run_id" in run:
        return run["parent_run_id"] or None
    if order := run.get("dotted_order"):
        return order.rpartition(".")[0].rpartition("Z")[2] or None
    return None if run.get("trace_id") == run.get("id", run.get("run_id")) else run.get("trace_id")


LANGSMITH = Format("LangSmith", _is_run, _spans, columns=("inputs", "outputs"))
