"""The Jaeger that .ci/install-jaeger installs is older than its support for OTLP, so it is sent Zipkin's format."""

import json
import shutil
from pathlib import Path

import httpx
import pytest
from opentelemetry.exporter.zipkin.json import ZipkinExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import StatusCode

from core.tracing import program
from core.tracing.jaeger import eventually, running_jaeger
from rolecast import Dataset, RolecastWarning

JAEGER = shutil.which("jaeger-all-in-one")
ENDPOINT = "OTEL_EXPORTER_ZIPKIN_ENDPOINT"


@pytest.mark.skipif(JAEGER is None, reason="Jaeger isn't installed: put jaeger-all-in-one on PATH (.ci/install-jaeger)")
def test_jaeger_finds_a_trial_by_combo_and_datapoint():
    with running_jaeger(JAEGER) as (url, variables):
        trials = program.run("search", **variables).said["trials"]
        combo, datapoint, trace_id = next(t for t in trials if t[0] == {"planner": "weak", "solver": "strong"})
        tags = {"rolecast.combo": "planner=weak, solver=strong", "rolecast.datapoint": datapoint}

        def whole_traces():
            found = httpx.get(f"{url}/api/traces", params={"service": "rolecast", "tags": json.dumps(tags)}).json()
            return [trace for trace in found["data"] or [] if len(trace["spans"]) >= 6]

        (trace,) = eventually(whole_traces)

    assert int(trace["traceID"], 16) == int(trace_id, 16)
    spans = {span["operationName"]: span for span in trace["spans"]}
    assert spans.keys() == {"trial", "step", "role planner", "role solver", "chat weak", "chat strong"}
    for role, model in combo.items():
        assert spans[f"chat {model}"]["references"][0]["spanID"] == spans[f"role {role}"]["spanID"]
    assert {tag["key"]: tag["value"] for tag in spans["trial"]["tags"]}["rolecast.score"] == "1.0"


@pytest.mark.skipif(JAEGER is None, reason="Jaeger isn't installed: put jaeger-all-in-one on PATH (.ci/install-jaeger)")
def test_jaegers_download_is_a_dataset():
    with running_jaeger(JAEGER) as (url, variables):
        application = TracerProvider(resource=Resource({"service.name": "app"}), shutdown_on_exit=False)
        application.add_span_processor(SimpleSpanProcessor(ZipkinExporter(endpoint=variables[ENDPOINT])))
        tracer = application.get_tracer("app")
        for question, error in (("one", None), ("two", "KeyError"), ("three", "Guardrail triggered")):
            content = {"input.value": question, "output.value": question.upper()}
            with tracer.start_as_current_span("POST"), tracer.start_as_current_span("run", attributes=content) as span:
                span.set_status(StatusCode.ERROR if error else StatusCode.OK, error)

        def download():
            response = httpx.get(f"{url}/api/traces", params={"service": "app"})
            return sum(len(trace["spans"]) for trace in response.json()["data"] or []) == 6 and response.content

        Path("traces.json").write_bytes(eventually(download))

    with pytest.warns(RolecastWarning, match="read 2 runs from Jaeger. Left out: 1 run that failed, 3 child runs."):
        assert {point.input: point.expected for point in Dataset("traces.json")} == {"one": "ONE", "three": "blocked"}
