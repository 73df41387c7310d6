"""Exports of LangSmith, Langfuse, OpenTelemetry and Jaeger, read as one row for each run of the agent."""

from __future__ import annotations

import ast
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from rolecast._engine.domain.messages import is_chat, read_messages, runnable, speaker_of
from rolecast._inputs.datasets.tables import Source, column_key, warn
from rolecast._util.errors import UsageError
from rolecast._util.plain_data import as_list, decoded, fields_of
from rolecast._util.text import count

Row: TypeAlias = Mapping[str, Any]
Kind: TypeAlias = Literal["step", "model", "tool"]

# A LangChain message as `str` gives it: content='Hello' additional_kwargs={} …
_PRINTED_MESSAGE = re.compile(r"""content=('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*") additional_kwargs=""")

_UNFINISHED = ("pending", "interrupted", "cancelled")
_LANGFUSE_KINDS: dict[str, Kind] = {"GENERATION": "model", "SPAN": "step", "AGENT": "step", "CHAIN": "step"}

_RESOURCES = ("resourceSpans", "batches")  # Tempo writes the second.
_SCOPES = ("scopeSpans", "instrumentationLibrarySpans")  # The second is the name from before OTLP 0.15.
_REMOTE_PARENT = 0x200
_CONTENT = {  # Input and output.
    "gen_ai.input.messages": "gen_ai.output.messages",
    "input.value": "output.value",
    "traceloop.entity.input": "traceloop.entity.output",
    "langfuse.trace.input": "langfuse.trace.output",
    "langfuse.observation.input": "langfuse.observation.output",
    "mlflow.spanInputs": "mlflow.spanOutputs",
    "gen_ai.prompt": "gen_ai.completion",
    "gen_ai.tool.call.arguments": "gen_ai.tool.call.result",
}
_KIND_ATTRIBUTES = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "traceloop.span.kind",
    "langfuse.observation.type",
    "mlflow.spanType",
    "llm.request.type",
)
_OTLP_KINDS: dict[Kind, set[str]] = {
    "model": {"llm", "chat", "chat_model", "completion", "text_completion", "generate_content", "generation"},
    "tool": {"tool", "execute_tool", "retriever", "retrieval", "reranker", "embedding", "embeddings"},
}

_NO_INPUT = "with no input"
# A trace can't be run again to tell a block from a crash, so its error's first line has to say.
_BLOCK = re.compile(r".*(guardrail|tripwire|refusal|blocked|content.?(filter|policy)|PIIDetection)", re.IGNORECASE)


@dataclass
class Span:
    """A LangSmith run, a Langfuse trace or observation, or an OpenTelemetry span."""

    id: object
    parent: object
    """None for a root."""
    name: str
    input: Any
    output: Any
    fields: Row
    """All that was exported, for a user who names a column."""
    kind: Kind = "step"
    """A retriever or an embedding counts as a tool: its input is never the agent's."""
    start: Any = ""
    failed: bool = False
    error: str = ""
    unfinished: bool = False
    trace: object = None
    after_gap: bool = False
    """A span between it and its trace's root was dropped or filtered out."""
    remote_parent: bool = False
    """Its parent is in another service, which the export may leave out."""


class Format(NamedTuple):
    """How to tell one tracer's export, and read its rows."""

    name: str
    recognises: Callable[[Row], bool]
    spans: Callable[[Row], Iterable[Span]]
    columns: tuple[str, str] = ("input", "output")
    tidy: Callable[[Any], Any] = lambda value: value
    """From a value as it was recorded to the value that the agent took or gave."""
    decode: Callable[[Any], Any] = lambda value: value
    """For the other fields, once a user names them."""


def is_empty(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(is_empty, value.values()))
    return not value.strip() if isinstance(value, str) else value is None or (isinstance(value, list) and not value)


def unwrapped(value: Any) -> Any:
    """A decorated function's one argument, or chat messages as `role` and `content`. A lone message is its text."""
    match value:
        case {"args": [argument], "kwargs": dict() as named, **rest} if not named and not rest:
            return argument
        case {"args": [], "kwargs": dict() as named, **rest} if not rest:
            return next(iter(named.values())) if len(named) == 1 else named
        case {"messages": [str() as printed]} if found := _PRINTED_MESSAGE.match(printed):  # OpenInference's way.
            with suppress(SyntaxError, ValueError):
                return {**value, "messages": [{"role": "user", "content": ast.literal_eval(found[1])}]}
        case [{"parts": _}, *_] if is_chat(value):
            return _text_if_alone(runnable(value))
    return value


def users_part(prompt: Any) -> Any:
    """A model call's messages less its instructions, which the agent will add again."""
    prompt = unwrapped(prompt)
    if isinstance(prompt, Mapping):  # The whole request.
        prompt = unwrapped(prompt.get("messages") or prompt.get("contents") or prompt.get("input"))
    if not isinstance(prompt, list):
        return prompt
    return _text_if_alone([item for item in prompt if speaker_of(item) not in (None, "system")])


def _text_if_alone(messages: list[Any]) -> Any:
    match messages:
        case [{"content": str(text), **others}] if not others.get("tool_calls"):
            return text
    return messages


def _is_langfuse(row: Row) -> bool:
    fields = _fields(row)
    return _is_trace(fields) or any(_is_observation(_fields(each)) for each in [row, *_observations(row)[:1]])


def _is_trace(fields: Row) -> bool:
    return fields.keys() >= {"id", "timestamp"} and ("htmlpath" in fields or fields.keys() >= {"bookmarked", "public"})


def _is_observation(fields: Row) -> bool:
    return fields.keys() >= {"id", "traceid", "type", "starttime"}


def _langfuse_spans(row: Row) -> Iterator[Span]:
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
        yield Span(trace["id"], None, name, input, output, trace, failed=failed, error=error, trace=trace["id"])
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
        kind=_LANGFUSE_KINDS.get(fields["type"], "tool"),
        start=str(fields["starttime"]),
        failed=fields.get("level") == "ERROR",
        error=str(fields.get("statusmessage") or ""),
        unfinished=not fields.get("endtime", True),
        trace=fields["traceid"],
    )


def _observations(row: Row) -> list[Row]:
    """A list of traces has only their ids."""
    return [fields for each in _listed(row, ("observations",)) if (fields := fields_of(each))]


def _fields(row: Row) -> dict[str, Any]:
    return {column_key(name): value for name, value in row.items()}


LANGFUSE = Format("Langfuse", _is_langfuse, _langfuse_spans, tidy=unwrapped)


def _is_run(row: Row) -> bool:
    if "run_type" in row and ("trace_id" in row or "parent_run_id" in row):
        return True
    # `runs.query()` gives only the fields that were selected, and its statuses are in capitals.
    has_status = "inputs" in row and row.get("status") in ("SUCCESS", "ERROR", *map(str.upper, _UNFINISHED))
    return has_status or "dotted_order" in row or "is_root" in row or "parent_run_ids" in row


def _langsmith_spans(run: Row) -> Iterator[Span]:
    status, error = str(run.get("status")).lower(), str(run.get("error") or run.get("error_preview") or "")
    # In a run from `runs.query()`, a field that wasn't selected is None too.
    has_no_end = not run.get("end_time", True) and "is_root" not in run
    yield Span(
        id=run.get("id") or run.get("run_id") or object(),
        parent=_parent(run),
        name=str(run.get("name") or ""),
        input=decoded(run.get("inputs")),
        output=decoded(run.get("outputs")),
        fields=run,
        kind="tool",  # A run always records its inputs, so none stands in for its parent's.
        failed=bool(error) or status == "error",
        error=error,
        unfinished=status in _UNFINISHED or has_no_end,
    )


def _parent(run: Row) -> object:
    """An export may have any one of the fields that tell."""
    if "parent_run_id" in run:
        return run["parent_run_id"] or None
    if decoded(run.get("parent_run_ids")) or str(run.get("is_root")).lower() == "false":
        return "a run"  # Which one doesn't matter, as nothing is taken from a child.
    if order := run.get("dotted_order"):
        return order.rpartition(".")[0].rpartition("Z")[2] or None
    return None if run.get("trace_id") == run.get("id", run.get("run_id")) else run.get("trace_id") or None


LANGSMITH = Format("LangSmith", _is_run, _langsmith_spans, columns=("inputs", "outputs"))


def _is_otlp(row: Row) -> bool:
    resources = _listed(row, _RESOURCES)
    return "resourceSpans" in row or any(isinstance(each, dict) and _listed(each, _SCOPES) for each in resources)


def _otlp_spans(row: Row) -> Iterator[Span]:
    for resource in _listed(row, _RESOURCES):
        for scope in _listed(resource, _SCOPES):
            yield from (_span(span, _mapping(span.get("attributes", ()))) for span in scope.get("spans", ()))


def _span(span: Row, attributes: Row) -> Span:
    input, output = _content(attributes)
    kinds = {str(decoded(attributes.get(name))).lower() for name in _KIND_ATTRIBUTES}
    return Span(
        id=(span["traceId"], span["spanId"]),
        parent=(span["traceId"], span["parentSpanId"]) if span.get("parentSpanId") else None,
        name=str(span.get("name") or ""),
        input=input,
        output=output,
        fields=attributes,
        kind=next((kind for kind, names in _OTLP_KINDS.items() if kinds & names), "step"),
        start=int(span.get("startTimeUnixNano", 0)),
        failed=span.get("status", {}).get("code") in (2, "STATUS_CODE_ERROR"),
        error=str(span.get("status", {}).get("message") or ""),
        trace=span["traceId"],
        remote_parent=bool(int(span.get("flags", 0)) & _REMOTE_PARENT),
    )


def _content(attributes: Row) -> tuple[Any, Any]:
    if name := next((name for name in _CONTENT if name in attributes), None):
        input, output = decoded(attributes[name]), decoded(attributes.get(_CONTENT[name]))
        if name.startswith("traceloop"):  # Its LangChain handler records tags and metadata beside them.
            return _inside(input, "inputs"), _inside(output, "outputs")
        return input, output
    messages = (
        {"role": attributes.get(f"gen_ai.prompt.{at}.role"), "content": attributes.get(f"gen_ai.prompt.{at}.content")}
        for at in itertools.count()
    )
    prompt = list(itertools.takewhile(lambda message: message["role"], messages))
    return prompt, attributes.get("gen_ai.completion.0.content")


def _inside(value: Any, key: str) -> Any:
    return value[key] if isinstance(value, dict) and value.keys() >= {key, "kwargs"} else value


def _mapping(pairs: Any) -> dict[str, Any]:
    return {pair["key"]: _value(pair.get("value", {})) for pair in pairs}


def _value(value: Row) -> Any:
    match value:
        case {"arrayValue": array}:
            return list(map(_value, array.get("values", ())))
        case {"kvlistValue": pairs}:
            return _mapping(pairs.get("values", ()))
        case {"intValue": digits}:
            return int(digits)
    return next(iter(value.values()), None)


def _listed(row: Row, names: tuple[str, ...]) -> list[Any]:
    return next((row[name] for name in names if isinstance(row.get(name), list)), [])


OTLP = Format("OTLP", _is_otlp, _otlp_spans, tidy=unwrapped, decode=decoded)


def _is_jaeger(row: Row) -> bool:
    trace, *_ = _listed(row, ("data",)) or [row]
    return fields_of(trace).keys() >= {"traceID", "spans"}


def _jaeger_spans(row: Row) -> Iterator[Span]:
    """A row is a trace, or a download of some. Their spans are OpenTelemetry's under other names."""
    for span in (span for trace in _listed(row, ("data",)) or [row] for span in trace["spans"]):
        tags = {tag["key"]: tag.get("value") for tag in span.get("tags") or ()}
        parents = [each["spanID"] for each in span.get("references") or () if each["traceID"] == span["traceID"]]
        failed = str(tags.get("error", False)).lower() != "false"
        message = tags.get("otel.status_description") or tags.get("error.message")
        otlp = {
            "traceId": span["traceID"],
            "spanId": span["spanID"],
            "parentSpanId": next(iter(parents), None),
            "name": span.get("operationName"),
            "startTimeUnixNano": span.get("startTime", 0) * 1000,
            "status": {"code": 2, "message": message} if failed else {},
        }
        yield _span(otlp, tags)


JAEGER = Format("Jaeger", _is_jaeger, _jaeger_spans, tidy=unwrapped, decode=decoded)


def format_of(row: object) -> Format | None:
    fields = fields_of(row)
    return next((known for known in (LANGSMITH, LANGFUSE, OTLP, JAEGER) if known.recognises(fields)), None)


def root_runs(source: Source, inputs: Sequence[str], labels: Sequence[str]) -> Source:
    """An export with a row for each run. Any other source is returned as it is. The names are the user's columns."""
    if not source.rows or (format := format_of(source.rows[0])) is None:
        return source
    spans, places = _read(source, format)
    roots = [
        span for span in spans.values() if span.parent is None or (span.remote_parent and span.parent not in spans)
    ]
    root_of_trace = {root.trace: root.id for root in roots if root.trace}
    children = defaultdict(list)
    for span in spans.values():
        if span.parent is not None:
            span.after_gap = span.parent not in spans and not span.remote_parent
            children[root_of_trace.get(span.trace, span.parent) if span.after_gap else span.parent].append(span)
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
            for child in children.get(span.id, ()):
                failed, after_gap = child.failed or span.failed, child.after_gap or span.after_gap
                waiting.append(replace(child, failed=failed, after_gap=after_gap))
    first = min((span for span in outermost if span.kind != "tool"), key=lambda span: span.start, default=None)
    if first is None:
        return root
    if first.kind == "step" and not first.after_gap:  # What came loose was most likely inside it.
        outermost = [span for span in outermost if not span.after_gap]
    last = max(outermost, key=lambda span: span.start)
    has_answer = len(outermost) == 1 or _continues(first, last)
    return replace(
        root,
        input=users_part(first.input) if first.kind == "model" else first.input,
        output=last.output if has_answer and is_empty(root.output) else root.output,
        fields={**first.fields, **root.fields},
        failed=root.failed or last.failed,
        error=root.error or last.error,
    )


def _continues(first: Span, last: Span) -> bool:
    """Whether `last` is a later model call in the same conversation, and not a guardrail's or another agent's."""
    if not (first.kind == last.kind == "model" and isinstance(first.input, list) and isinstance(last.input, list)):
        return False
    before, after = (
        [message for message in read_messages(span.input, strict=False) if message.role != "system"]
        for span in (first, last)
    )
    return len(after) > len(before) and after[: len(before)] == before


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
    row = {name: format.decode(value) for name, value in run.fields.items() if column_key(name) in named}
    input = run.input if format.columns[0] in entered else _as_sent(run.input)
    for column, value in zip(format.columns, (input, run.output), strict=True):
        if column == format.columns[0] or has_outputs or column in named:
            row[column] = value if column in entered else format.tidy(value)
    return row


def _as_sent(input: Any) -> Any:
    """OpenInference wraps each of LangChain's messages in a form that no graph takes."""
    messages = as_list(input.get("messages")) if isinstance(input, dict) else []
    is_wrapped = is_chat(messages) and any("data" in fields_of(message) for message in messages)
    return input | {"messages": runnable(messages)} if is_wrapped else input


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
        return f"{found} Have the tracer record inputs, and export them with every span of each trace."
    return f"{found} Export the root runs of traces that succeeded, which are the spans with no parent."
