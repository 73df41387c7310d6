"""Langfuse's traces and observations. Its UI and API write `traceId`, and its SDK and blob storage `trace_id`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rolecast._inputs.datasets.tables import column_key
from rolecast._inputs.datasets.traces.span import Format, Kind, Row, Span, decoded, unwrapped

_KINDS: dict[str, Kind] = {"GENERATION": "model", "SPAN": "step", "AGENT": "step", "CHAIN": "step"}


def _is_export(row: Row) -> bool:
    fields = _fields(row)
    return _is_trace(fields) or any(_is_observation(_fields(each)) for each in [row, *_observations(row)[:1]])


def _is_trace(fields: Row) -> bool:
    return fields.keys() >= {"id", "timestamp"} and ("htmlpath" in fields or fields.keys() >= {"bookmarked", "public"})


def _is_observation(fields: Row) -> bool:
    return fields.keys() >= {"id", "traceid", "type", "starttime"}


def _spans(row: Row) -> Iterator[Span]:
    """A row is an observation, a trace that may hold its observations, or the download of one trace."""
    if _is_observation(_fields(row)):
        yield _observation(row, None)
        return
    trace = row if _is_trace(_fields(row)) else row.get("trace")
    observations = [_observation(each, trace and trace["id"]) for each in _observations(row)]
    if trace:
        tops = [each for each in observations if each.parent == trace["id"]]
        input, output = decoded(trace.get("input")), decoded(trace.get("output"))
        failed = _fields(trace).get("level") == "ERROR" or (bool(tops) and max(tops, key=lambda top: top.start).failed)
        name, error = str(trace.get("name") or ""), " ".join(top.error for top in tops)
        yield Span(trace["id"], None, name, input, output, trace, failed=failed, error=error)
    yield from observations


def _observation(row: Row, trace: object) -> Span:
    fields = _fields(row)
    # An application's root may have a parent in another service.
    is_root = str(fields.get("isrootobservation")).lower() == "true" or not fields.get("parentobservationid")
    return Span(
        id=(fields["traceid"], fields["id"]),
        parent=trace if is_root else (fields["traceid"], fields["parentobservationid"]),
        name=str(fields.get("name") or ""),
        input=decoded(fields.get("input")),
        output=decoded(fields.get("output")),
        fields=row,
        kind=_KINDS.get(fields["type"], "tool"),
        start=str(fields["starttime"]),
        failed=fields.get("level") == "ERROR",
        error=str(fields.get("statusmessage") or ""),
        unfinished=not fields.get("endtime", True),
    )


def _observations(row: Row) -> list[Row]:
    """A list of traces has only their ids."""
    listed = row.get("observations")
    found = [getattr(each, "__dict__", each) for each in listed] if isinstance(listed, list) else []
    return [each for each in found if isinstance(each, dict)]


def _fields(row: Row) -> dict[str, Any]:
    return {column_key(name): value for name, value in row.items()}


LANGFUSE = Format("Langfuse", _is_export, _spans, tidy=unwrapped)
