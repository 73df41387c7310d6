"""Whose tracer provider gets the spans: the application's, or one that the OTEL_* variables describe."""

from __future__ import annotations

import atexit
import contextvars
import functools
import logging
import os
import threading
import time
import warnings
from contextlib import suppress
from typing import TYPE_CHECKING

from opentelemetry import trace

from rolecast._util.errors import RolecastError, RolecastWarning

if TYPE_CHECKING:
    from rolecast._tracing.sdk import Export

PATIENCE = 2.0
"""How many seconds a flush waits for a collector that takes nothing."""
_LONGEST_FLUSH = 30.0
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")

_lock = threading.RLock()
_own: Export | None = None
_stuck_flush: threading.Thread | None = None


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
                _own = contextvars.Context().run(Export, names, _endpoint())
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
    global _stuck_flush
    force_flush = getattr(_provider(), "force_flush", None)
    if force_flush is None or (_stuck_flush is not None and _stuck_flush.is_alive()):
        return
    # The SDK's flush ignores its timeout.
    sending = threading.Thread(target=force_flush, name="rolecast-flush", daemon=True)
    began = time.monotonic()
    with suppress(KeyboardInterrupt, RuntimeError):  # Some Pythons start no thread at exit.
        contextvars.Context().run(sending.start)
        while sending.is_alive():
            progress = max(began, _own.last_delivery if _own else began)
            left = min(progress + PATIENCE, began + _LONGEST_FLUSH) - time.monotonic()
            if left <= 0:
                break
            sending.join(left)
    failed = _own is not None and _own.take_failure()
    if sending.is_alive():
        _stuck_flush = sending
    if failed or sending.is_alive():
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
