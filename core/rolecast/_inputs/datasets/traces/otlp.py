"""OTLP JSON, with the attributes of the GenAI conventions, OpenInference, OpenLLMetry, Langfuse or MLflow."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from rolecast._inputs.datasets.traces.span import Format, Kind, Row, Span, decoded, unwrapped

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
}
_KIND_ATTRIBUTES = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "traceloop.span.kind",
    "langfuse.observation.type",
    "mlflow.spanType",
    "llm.request.type",
)
_KINDS: dict[Kind, set[str]] = {
    "model": {"llm", "chat", "chat_model", "completion", "text_completion", "generate_content", "generation"},
    "tool": {"tool", "execute_tool", "retriever", "retrieval", "reranker", "embedding", "embeddings"},
}


def _is_export(row: Row) -> bool:
    resources = _listed(row, _RESOURCES)
    return "resourceSpans" in row or any(isinstance(each, dict) and _listed(each, _SCOPES) for each in resources)


def _spans(row: Row) -> Iterator[Span]:
    for resource in _listed(row, _RESOURCES):
        for scope in _listed(resource, _SCOPES):
            yield from map(_span, scope.get("spans", ()))


def _span(span: Row) -> Span:
    attributes = _mapping(span.get("attributes", ()))
    input, output = _content(attributes)
    kinds = {str(decoded(attributes.get(name))).lower() for name in _KIND_ATTRIBUTES}
    return Span(
        id=(span["traceId"], span["spanId"]),
        parent=(span["traceId"], span["parentSpanId"]) if span.get("parentSpanId") else None,
        name=str(span.get("name") or ""),
        input=input,
        output=output,
        fields={name: decoded(value) for name, value in attributes.items()},
        kind=next((kind for kind, names in _KINDS.items() if kinds & names), "step"),
        start=int(span.get("startTimeUnixNano", 0)),
        failed=span.get("status", {}).get("code") in (2, "STATUS_CODE_ERROR"),
        error=str(span.get("status", {}).get("message") or ""),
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


OTLP = Format("OTLP", _is_export, _spans, tidy=unwrapped)
