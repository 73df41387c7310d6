"""OpenTelemetry spans for searches, trials, role visits and calls, in the words of the GenAI conventions.

A process that runs trials for a search elsewhere calls `start_export` first and `flush` last.
"""

from __future__ import annotations

import atexit
import contextvars
import functools
import json
import logging
import os
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from opentelemetry import context, trace

from rolecast._engine.calls.exchange import Answer, Request
from rolecast._engine.calls.prompt_text import messages_of
from rolecast._engine.calls.redaction import redact
from rolecast._engine.calls.run import CallEnded, Listener
from rolecast._engine.calls.scope import VISIT
from rolecast._engine.domain.messages import Message, read_messages
from rolecast._engine.domain.records import Call, Trial, Verdict
from rolecast._util.errors import RolecastError, RolecastWarning
from rolecast._util.plain_data import as_list, fields_of, from_json

if TYPE_CHECKING:
    from rolecast._tracing.sdk import Export

PATIENCE = 2.0
"""How many seconds a flush waits for a collector that takes nothing."""
_MOST_WAITS = 15
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_OPTED_IN = ("true", "span_only", "span_and_event")

_lock = threading.RLock()
_own: Export | None = None
_last_flush = threading.Thread()
"""If it is still alive, it is stuck, and another would only wait again."""

_UNTRACED = nullcontext()
_OPEN: ContextVar[trace.Span | None] = ContextVar("rolecast_span", default=None)
"""Our innermost span. Unlike OpenTelemetry's context, it follows a run into its threads."""

_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}


def tracer() -> trace.Tracer | None:
    """None when nothing is traced. It is asked each time, as an application may set its provider at any point."""
    provider = _provider()
    return None if provider is None else _tracer_of(provider)


@functools.cache
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer | None:
    from rolecast._tracing.sdk import Stamp

    if hasattr(provider, "add_span_processor"):
        provider.add_span_processor(Stamp())
    found = provider.get_tracer("rolecast")
    return None if isinstance(found, trace.NoOpTracer) else found


def start_export(*, production: bool = False) -> None:
    """Export as the OTEL_* variables say, unless the application has a provider. Later calls do nothing.

    Frameworks write their spans to the global provider, so ours takes that place, which can be taken only once. In
    production it leaves the place to the application, and settings that don't work cause a warning, not an error.
    """
    global _own
    with _lock:
        if _provider() is None and (names := _exporter_names()):
            from rolecast._tracing.sdk import Export

            try:
                _own = contextvars.Context().run(Export, names, _endpoint(), content_wanted)
            except RolecastError as error:
                if not production:
                    raise
                warnings.warn(f"Nothing will be traced. {error}", RolecastWarning, stacklevel=4)
            else:
                atexit.register(flush)
        if _own and not production and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            trace.set_tracer_provider(_own.provider)
    tracer()


def flush() -> None:
    """Send the spans that have ended, waiting only while the collector keeps taking them."""
    global _last_flush
    force_flush = getattr(_provider(), "force_flush", None)
    if force_flush is None or _last_flush.is_alive():
        return
    # The SDK's flush ignores its timeout.
    sending = threading.Thread(target=force_flush, name="rolecast-flush", daemon=True)
    with suppress(KeyboardInterrupt, RuntimeError):  # Some Pythons start no thread at exit.
        contextvars.Context().run(sending.start)
        for _ in range(_MOST_WAITS):
            sending.join(PATIENCE)
            if not (sending.is_alive() and _own and time.monotonic() - _own.last_delivery < PATIENCE):
                break
    _last_flush = sending
    if (_own and _own.take_failure()) or sending.is_alive():
        logging.getLogger("rolecast").warning("Some spans have not reached the trace collector. Is it running?")


def _provider() -> trace.TracerProvider | None:
    provider = trace.get_tracer_provider()
    if type(provider) is trace.ProxyTracerProvider:
        return _own.provider if _own else None
    return provider


def _endpoint() -> str:
    return next((value for name in _ENDPOINTS if (value := os.environ.get(name, "").strip())), "")


def _exporter_names() -> list[str]:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    listed = os.environ.get("OTEL_TRACES_EXPORTER", "").strip() or ("otlp" if _endpoint() else "")
    names = [name.strip().lower() for name in listed.split(",")]
    return [name for name in dict.fromkeys(names) if name not in ("", "none")]


class OpenSpan:
    """A span that has begun, and that can be made the current one for a while."""

    def __init__(self, span: trace.Span) -> None:
        self._span = span
        self._before = context.Context()
        self._outer: trace.Span | None = None

    @property
    def trace_id(self) -> str | None:
        """None for a trace that the sampler dropped, as no backend will have it."""
        ids = self._span.get_span_context()
        return trace.format_trace_id(ids.trace_id) if ids.trace_flags.sampled else None

    def attach(self) -> None:
        self._before, self._outer = context.get_current(), _OPEN.get()
        _OPEN.set(self._span)
        context.attach(trace.set_span_in_context(self._span))

    def detach(self) -> None:
        _OPEN.set(self._outer)
        context.attach(self._before)  # Not `context.detach`: a generator may be closed from another context.

    def __enter__(self) -> trace.SpanContext:
        """Make it the current span for a block, and end it afterwards. Gives what other spans can link to."""
        self.attach()
        return self._span.get_span_context()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.detach()
        self.end(error)

    def end(self, error: BaseException | None = None) -> None:
        if isinstance(error, Exception):
            _mark_failed(self._span, type(error).__name__, str(error))
        self._span.end()

    def end_trial(self, trial: Trial | None, verdict: Verdict | None = None) -> None:
        span = self._span
        span.set_attributes(_of_trial(trial) if trial else {"rolecast.status": verdict.kind if verdict else "cut_off"})
        if trial is not None and trial.score is not None:
            evaluation = {"gen_ai.evaluation.name": "score", "gen_ai.evaluation.score.value": float(trial.score)}
            span.add_event("gen_ai.evaluation.result", evaluation)  # type: ignore[arg-type]
        if verdict is not None and verdict.kind != "cut_off":
            _mark_failed(span, verdict.cause, verdict.message)
        span.end()


class Spans(Listener):
    """Listens to a search or a deployment, and records what it does as spans."""

    @contextmanager
    def searching(self, study: str) -> Iterator[trace.SpanContext | None]:
        """Starts export and flushes at the end. Yields what trials link to."""
        start_export()
        if (found := tracer()) is None:
            yield None
            return
        try:
            with OpenSpan(found.start_span(f"search {study}", attributes={"rolecast.study": study})) as link:
                yield link
        finally:
            flush()

    def trial_began(self, attributes: Mapping[str, Any], search: trace.SpanContext | None) -> OpenSpan | None:
        if (found := tracer()) is None:
            return None
        links = [trace.Link(search)] if search else []
        return OpenSpan(found.start_span("trial", context.Context(), links=links, attributes=attributes))

    def role_entered(self, attributes: Mapping[str, Any], role: str) -> OpenSpan | None:
        if (found := tracer()) is None:
            return None
        return OpenSpan(found.start_span(f"role {role}", _parent(), attributes={**attributes, "rolecast.role": role}))

    def call_began(self, attributes: Mapping[str, Any], *, in_trial: bool) -> CallEnded | None:
        if (found := tracer()) is None:
            return None
        # A trial's call outside any marked role gets a role's span of its own, so that all trials look alike.
        lacks_visit = in_trial and VISIT.get() is None
        return functools.partial(_record_call, found, _parent(), attributes, lacks_visit)


def run_span(attributes: Mapping[str, Any]) -> AbstractContextManager[object]:
    """For one run in production, inside whatever trace the application has open."""
    found = tracer()
    return _UNTRACED if found is None else OpenSpan(found.start_span("run", attributes=attributes))


def _parent() -> context.Context:
    """The current span, or in a thread that has none, ours from where the thread was started."""
    here, ours = context.get_current(), _OPEN.get()
    if ours is None or trace.get_current_span(here).get_span_context().is_valid:
        return here
    return trace.set_span_in_context(ours, here)


def _record_call(
    found: trace.Tracer,
    under: context.Context,
    of_run: Mapping[str, Any],
    lacks_visit: bool,
    call: Call,
    request: Request,
    answer: Answer | None,
    seconds: float,
    error_type: str | None,
) -> None:
    """`seconds` is how long the agent waited. A call that was sent spans only its own attempt."""
    ended = time.time_ns()
    started = ended - int((seconds if call.cached else call.latency) * 1e9)
    visit = None
    if lacks_visit:
        of_role = {**of_run, "rolecast.role": _role_of(call)}
        visit = found.start_span(f"role {_role_of(call)}", under, attributes=of_role, start_time=started)
        under = trace.set_span_in_context(visit, under)
    attributes = {**of_run, **_of_call(call, request, answer)}
    name = f"{attributes['gen_ai.operation.name']} {request.model}"
    span = found.start_span(name, under, trace.SpanKind.CLIENT, attributes, start_time=started)
    if error_type is not None:
        _mark_failed(span, error_type, call.error)
    span.end(ended)
    if visit is not None:
        visit.end(ended)


def _mark_failed(span: trace.Span, kind: str, message: str | None) -> None:
    """Errors quote prompts and answers, so their text is content too."""
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR, _encodable(message) if message and content_wanted() else kind)


def _of_call(call: Call, request: Request, answer: Answer | None) -> dict[str, Any]:
    usage, host, port = call.usage, None, None
    with suppress(ValueError):  # A framework's endpoint need not be a URL.
        endpoint = urlsplit(request.endpoint)
        host, port = endpoint.hostname, endpoint.port
    attributes = {
        "gen_ai.operation.name": "embeddings" if call.kind == "embedding" else "chat",
        "gen_ai.provider.name": _PROVIDERS.get(request.provider or "", request.provider) or host or "unknown",
        "gen_ai.request.model": request.model,
        "gen_ai.response.model": answer.model if answer else None,
        "gen_ai.agent.name": None if call.scoring else call.role,
        "server.address": host,
        "server.port": port,
        "rolecast.role": _role_of(call),
        "rolecast.model": call.model,
        "rolecast.cost": call.cost,
        "rolecast.spent": call.spent,
        "rolecast.cache_hit": call.cached,
        "rolecast.latency": call.latency,
        "rolecast.escalation": call.escalation and (call.escalation.reason or "draft"),
        "rolecast.estimated": call.estimated or None,
    }
    if call.error is None or any(usage):
        attributes |= {
            "gen_ai.usage.input_tokens": usage.input,
            "gen_ai.usage.output_tokens": usage.output,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read or None,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write or None,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning or None,
        }
    if content_wanted():
        with suppress(Exception):  # A message that can't be shown mustn't cost the agent its answer.
            if asked := read_messages(messages_of(request), strict=False, between="\n"):
                attributes["gen_ai.input.messages"] = as_messages(asked)
            if answer and answer.reply:
                attributes["gen_ai.output.messages"] = as_messages([answer.reply()])
    return _known(attributes)


def _role_of(call: Call) -> str:
    return "scorer" if call.scoring else call.role


def _of_trial(trial: Trial) -> dict[str, Any]:
    return _known(
        {
            "rolecast.status": trial.status,
            "rolecast.score": trial.score,
            "rolecast.cost": trial.cost,
            "rolecast.spent": trial.spent,
            "rolecast.latency": trial.latency,
            "rolecast.repeat": trial.repeat,
            "rolecast.phase": trial.phase,
            "rolecast.output": as_json(trial.output) if content_wanted() else None,
            **{f"rolecast.models.{role}": label for role, label in trial.combo.items()},
        }
    )


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def content_wanted() -> bool:
    """Prompts and answers are recorded only on opt-in."""
    return os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").strip().lower() in _OPTED_IN


def _encodable(text: str) -> str:
    """The text without keys, or lone surrogates, one of which would lose a whole batch of spans."""
    return redact(text).encode(errors="replace").decode()


def as_json(value: Any) -> str:
    return _encodable(json.dumps(value, ensure_ascii=False, default=str))


def as_messages(messages: Sequence[Message]) -> str:
    """As the GenAI conventions' JSON. Media stay as the provider has them."""
    return as_json([_message(message) for message in messages])


def _message(message: Message) -> dict[str, Any]:
    parts: list[Any] = [{"type": "reasoning", "content": message.reasoning}] if message.reasoning else []
    if message.role == "tool":
        parts.append({"type": "tool_call_response", "id": message.call_id or None, "response": message.text})
    elif message.text:
        parts.append({"type": "text", "content": message.text})
    for part in map(fields_of, as_list(message.content)):
        if part and not part.get("text"):
            parts.append({"type": next(iter(part)), **part})  # In Gemini and Converse, a part's key is its type.
    for name, arguments, id in message.tool_calls:
        parts.append({"type": "tool_call", "id": id or None, "name": name, "arguments": from_json(arguments)})
    ending = {"finish_reason": message.stop_reason} if message.stop_reason else {}
    return {"role": message.role, "parts": parts, **ending}
