"""What needs OpenTelemetry's SDK, which is imported only once something is traced."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Sequence
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from rolecast._engine.calls.redaction import without_keys
from rolecast._engine.calls.scope import own_scope
from rolecast._util.errors import MissingExtra, UsageError, did_you_mean, missing_extra

_QUEUE = 16_384  # A search that the cache answers ends spans far faster than the SDK's 2,048 allow for.
_BATCH_WITH_CONTENT = 64  # Collectors refuse gRPC messages over 4 MB.
_OTLP = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}
_GRPC_PORT = ":4317"
# Other libraries' attributes that, to judge by their names, hold what users or models wrote.
# Such as gen_ai.input.messages, tool_response, input.value and llm.input_messages.0.message.role.
_CONTENT = re.compile(
    r"""(^|[._])(message|messages|messages_events|content|prompt|completion|instructions|arguments|stacktrace)$
    | ^(final_result|tool_response|gen_ai\.tool\.call\.result|(input|output)\.value)$
    | ^(gen_ai\.(prompt|completion)|llm\.(input|output)_messages)\.""",
    re.VERBOSE,
)


class Stamp(SpanProcessor):
    """Puts a run's attributes on the spans that frameworks and the agent's own code start inside it."""

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if (scope := own_scope()) is not None:
            own = span.attributes or {}
            span.set_attributes({name: value for name, value in scope.run.attributes.items() if name not in own})


class Export:
    """A provider that sends to the named exporters, and how that has gone."""

    def __init__(self, names: Sequence[str], endpoint: str, content_wanted: Callable[[], bool]) -> None:
        self.content_wanted = content_wanted
        self.last_delivery = 0.0
        self.failed = False
        exporters = [_load_exporter(name, endpoint) for name in names]
        named = SERVICE_NAME in OTELResourceDetector().detect().attributes
        resource = Resource.create({} if named else {SERVICE_NAME: "rolecast"})
        sizes: dict[str, Any] = {}
        if "OTEL_BSP_MAX_QUEUE_SIZE" not in os.environ:
            sizes["max_queue_size"] = _QUEUE
            if content_wanted() and "OTEL_BSP_MAX_EXPORT_BATCH_SIZE" not in os.environ:
                sizes["max_export_batch_size"] = _BATCH_WITH_CONTENT
        try:
            # The SDK's own shutdown would hold the exit for as long as a dead collector is retried.
            self.provider = TracerProvider(resource=resource, shutdown_on_exit=False)
            for exporter in exporters:
                self.provider.add_span_processor(BatchSpanProcessor(_Outlet(exporter, self), **sizes))
        except ValueError as error:
            raise UsageError(f"An OTEL_* variable can't be used: {error}") from error

    def take_failure(self) -> bool:
        failed, self.failed = self.failed, False
        return failed


class _Outlet(SpanExporter):
    """Cleans spans on their way to an exporter, and notes whether they arrived."""

    def __init__(self, exporter: SpanExporter, export: Export) -> None:
        self._exporter, self._export = exporter, export

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        try:
            result = self._exporter.export([_cleaned(span, self._export.content_wanted()) for span in spans])
        except OSError:  # Some exporters raise when the collector is down, and the SDK would log each traceback.
            result = SpanExportResult.FAILURE
        if result is SpanExportResult.FAILURE:
            self._export.failed = True
        else:
            self._export.last_delivery = time.monotonic()
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _cleaned(span: ReadableSpan, with_content: bool) -> ReadableSpan:
    """Frameworks record messages and URLs unasked, and it is we who turned their export on."""
    if span.instrumentation_scope is not None and span.instrumentation_scope.name == "rolecast":
        return span

    def kept(attributes: Any) -> Any:
        items = (attributes or {}).items()
        return without_keys({name: item for name, item in items if with_content or not _CONTENT.search(name)})

    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        span.resource,
        kept(span.attributes),
        [Event(event.name, kept(event.attributes), event.timestamp) for event in span.events],
        span.links,
        span.kind,
        status=trace.Status(span.status.status_code, without_keys(span.status.description) if with_content else None),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )


def _load_exporter(name: str, endpoint: str) -> SpanExporter:
    installed = {entry.name: entry for entry in entry_points(group="opentelemetry_traces_exporter")}
    name = _otlp_exporter(endpoint) if name == "otlp" else name
    entry = installed.get(name) or installed.get(f"{name}_json") or installed.get(f"{name}_proto")  # As for zipkin.
    if entry is None:
        raise _not_installed(name, sorted(installed))
    try:
        exporter: SpanExporter = entry.load()()
    except Exception as error:
        raise UsageError(f"The {name} span exporter can't start: {error}. Check the OTEL_* variables.") from error
    return exporter


def _otlp_exporter(endpoint: str) -> str:
    variables = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    usual = "grpc" if endpoint.rstrip("/").endswith(_GRPC_PORT) else "http/protobuf"
    protocol = next((value for name in variables if (value := os.environ.get(name, "").strip().lower())), usual)
    if protocol not in _OTLP:
        raise UsageError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf, not {protocol!r}.")
    return _OTLP[protocol]


def _not_installed(name: str, installed: list[str]) -> Exception:
    if name.startswith("otlp"):
        extra = missing_extra("The OTEL_* variables ask for traces, and exporting them", "otel")
        return MissingExtra(f"{extra} (or set OTEL_TRACES_EXPORTER=none).")
    if name.startswith("zipkin"):
        return MissingExtra(f"OTEL_TRACES_EXPORTER={name} needs: pip install opentelemetry-exporter-zipkin-json")
    return UsageError(
        f"OTEL_TRACES_EXPORTER names {name!r}, which isn't installed.{did_you_mean(name, [*installed, 'zipkin'])} "
        f"Installed: {', '.join(installed)}. Jaeger takes otlp, which the 'otel' extra brings."
    )
