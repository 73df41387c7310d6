"""The exports here are simulated. Their fields follow each product's schema."""

import csv
import itertools
import json
import uuid
import warnings
from datetime import datetime
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict
from langsmith.schemas import Run
from langsmith.types.run import Run as QueriedRun
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import NonRecordingSpan, SpanContext, StatusCode, TraceFlags, set_span_in_context

from rolecast import Dataset, RolecastWarning, UsageError

pytestmark = pytest.mark.filterwarnings("error::rolecast.RolecastWarning")


def saved(rows, name):
    with open(name, "w", newline="") as file:
        if name.endswith(".csv"):
            writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
            writer.writeheader()
            writer.writerows(
                {key: json.dumps(cell) if isinstance(cell, (dict, list)) else cell for key, cell in row.items()}
                for row in rows
            )
        else:
            file.write("\n".join(map(json.dumps, rows)) if name.endswith(".jsonl") else json.dumps(rows))
    return Path(name)


def pairs(source, warning=None, **columns):
    if warning is None:
        return [(point.input, point.expected) for point in Dataset(source, **columns)]
    with pytest.warns(RolecastWarning, match=warning):
        return pairs(source, **columns)


def run(id, question, parent=None, **fields):
    return {
        "id": id,
        "name": "LangGraph",
        "run_type": "chain",
        "trace_id": parent or id,
        "parent_run_id": parent,
        "dotted_order": f"20260105T1Z{parent}.20260105T2Z{id}" if parent else f"20260105T1Z{id}",
        "end_time": "2026-01-05T16:46:04",
        "inputs": {"question": question},
        "outputs": {"answer": question.upper()},
        "messages": None,
        "error": None,
        "status": "success",
    } | fields


RUNS = [
    run("a1", "a prompt", "a", error="retried"),
    run("a", "one"),
    run("b", "two", error="Boom", status="error", outputs=None),
    run("c", "three", end_time=None, status="pending", outputs=None),
    run("d", "four"),
    run("e", "", inputs={"input": {"graph": None, "update": None, "resume": "yes", "goto": []}}),
    run("z1", "an orphan", "z"),
]
LEFT_OUT = (
    "read 2 runs from LangSmith. Left out: 1 run that failed, 1 run that didn't finish, "
    "1 run that only resumed another, 2 child runs.$"
)


@pytest.mark.parametrize("name", ["runs.jsonl", "runs.json", "runs.csv"])
@pytest.mark.parametrize("absent", [(), ("parent_run_id",), ("parent_run_id", "dotted_order")])
def test_only_langsmith_roots_that_succeeded_are_datapoints(name, absent):
    path = saved([{key: value for key, value in row.items() if key not in absent} for row in RUNS], name)
    assert pairs(path, LEFT_OUT) == [({"question": q}, {"answer": q.upper()}) for q in ("one", "four")]
    assert pairs(path, LEFT_OUT, input="inputs.question", expected=False) == [("one", None), ("four", None)]


def test_an_export_of_roots_keeps_the_ids_that_it_had_as_plain_rows():
    roots = [run("a", "one"), run("d", "four")]
    plain = [{"inputs": row["inputs"], "outputs": row["outputs"]} for row in roots]
    assert list(Dataset(saved({"runs": roots, "cursors": {}}, "page.json"))) == list(Dataset(plain))


def test_a_run_sent_at_its_start_and_end_is_one_run():
    start = run("a", "one", outputs=None, end_time=None)
    end = {key: run("a", "one")[key] for key in ("id", "dotted_order", "end_time", "outputs")}
    assert pairs([start, end]) == [({"question": "one"}, {"answer": "ONE"})]


def test_the_langsmith_sdks_objects_are_read():
    root, child, now = uuid.uuid4(), uuid.uuid4(), datetime.now()
    runs = (Run(**row, start_time=now) for row in (run(root, "one"), run(child, "inner", root)))
    assert pairs(runs, "1 child run", input="inputs.question", expected="outputs.answer") == [("one", "ONE")]


def test_runs_of_other_agents_and_missing_outputs_are_pointed_out():
    rows = [run("a", "one"), run("b", "two", name="summarise", outputs=None)]
    found = pairs(rows, r"2 names, such as 'LangGraph' \(1\), 'summarise' \(1\).* 1 run recorded no output")
    assert [expected for _, expected in found] == [None, None]


def trace(id, input, output, **fields):
    row = {"id": id, "timestamp": "2026-01-15T08:55:47Z", "name": "chat", "bookmarked": False, "public": False}
    return row | {"input": input, "output": output} | fields


def observation(trace, id, parent, input, output="out", **fields):
    row = {"id": id, "traceId": trace, "type": "SPAN", "name": "chat", "startTime": id, "endTime": "9"}
    return row | {"parentObservationId": parent, "level": "DEFAULT", "input": input, "output": output} | fields


@pytest.mark.parametrize("name", ["traces.jsonl", "traces.json", "traces.csv"])
def test_langfuse_values_are_decoded_and_unwrapped(name):
    rows = [
        trace("a", json.dumps(json.dumps({"args": ["one"], "kwargs": {}})), '"ONE"', metadata={"fixed": "1"}),
        trace("b", '{"args": [], "kwargs": {"question": "two"}}', "007", metadata={"fixed": "2"}),
        trace("c", None, None),
        trace("d", "{not json", "4", metadata={"fixed": "3"}),
    ]
    path = saved(rows, name)
    assert pairs(path, "1 run with no input") == [("one", "ONE"), ("two", "007"), ("{not json", "4")]
    assert [label for _, label in pairs(path, "no input", expected="metadata.fixed")] == ["1", "2", "3"]


def test_a_path_into_a_value_follows_the_export():
    assert pairs([trace("b", '{"args": [], "kwargs": {"q": "two"}}', "2")], input="input.kwargs.q") == [("two", "2")]


@pytest.mark.parametrize("name", ["observations.jsonl", "observations.csv"])
@pytest.mark.parametrize("spelling", [{}, {"traceId": "trace_id", "parentObservationId": "parent_observation_id"}])
def test_langfuse_observations_give_their_roots(name, spelling):
    rows = [
        observation("a", "1", "", "one"),
        observation("a", "2", "1", "a prompt", type="GENERATION", level="ERROR"),
        observation("b", "1", None, "two", level="ERROR"),
        observation("c", "1", "in another service", "three", isRootObservation=True),
    ]
    path = saved([{spelling.get(key, key): value for key, value in row.items()} for row in rows], name)
    assert pairs(path, "1 run that failed, 1 child run") == [("one", "out"), ("three", "out")]


def test_downloads_of_langfuse_traces_may_be_joined():
    prompt = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "one"}]
    inside = [observation("a", "1", None, None, None), observation("a", "2", "1", prompt, type="GENERATION")]
    download = {"trace": trace("a", None, None), "observations": inside}
    assert pairs(saved(download, "one.json"), "1 root recorded no input") == [("one", "out")]
    failed = trace("b", "two", None, observations=[observation("b", "1", None, "two", level="ERROR")], scores=[])
    assert pairs(saved([download, failed], "two.jsonl"), "1 run that failed") == [("one", "out")]


@pytest.fixture
def otel():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("app")
    # A batch to each line, as the Collector's file exporter writes them.
    tracer.file = lambda: saved([MessageToDict(encode_spans([s])) for s in exporter.get_finished_spans()], "otlp.jsonl")
    tracer.document = lambda: saved(MessageToDict(encode_spans(exporter.get_finished_spans())), "otlp.json")
    return tracer


def said(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


CONVENTIONS = {
    "genai": {
        "gen_ai.input.messages": json.dumps([said("user", "one")]),
        "gen_ai.output.messages": json.dumps([said("assistant", "ONE")]),
    },
    "openinference": {"input.value": "one", "output.value": "ONE"},
    "openllmetry": {
        "traceloop.entity.input": '{"inputs": "one", "tags": [], "kwargs": {}}',
        "traceloop.entity.output": '{"outputs": "ONE", "kwargs": {}}',
    },
    "numbered": {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "one", "gen_ai.completion.0.content": "ONE"}
    | {"llm.request.type": "chat"},
}


@pytest.mark.parametrize("attributes", CONVENTIONS.values(), ids=CONVENTIONS)
def test_the_agents_span_is_found_under_a_web_requests(otel, attributes):
    for status in (StatusCode.OK, StatusCode.ERROR):
        with otel.start_as_current_span("POST /chat"), otel.start_as_current_span("run", attributes=attributes) as span:
            span.set_status(status)
            otel.start_span("inner", attributes={"input.value": "a prompt"}).end()
    for path in (otel.file(), otel.document()):
        assert pairs(path, "read 1 run from OTLP. Left out: 1 run that failed, 4 child runs.") == [("one", "ONE")]


def test_a_span_is_a_root_if_its_parent_is_in_another_service_but_not_if_it_is_merely_missing(otel):
    for remote in (True, False):
        parent = NonRecordingSpan(SpanContext(1 + remote, 7, remote, TraceFlags(TraceFlags.SAMPLED)))
        otel.start_span("run", set_span_in_context(parent), attributes={"input.value": f"remote: {remote}"}).end()
    assert pairs(otel.file(), "1 child run") == [("remote: True", None)]


def test_a_printed_message_is_read_and_a_tools_input_is_never_the_agents(otel):
    printed = json.dumps({"messages": ['content="it\'s one" additional_kwargs={} response_metadata={}']})
    with otel.start_as_current_span("main"):
        otel.start_span("warm", attributes={"input.value": "x", "openinference.span.kind": "TOOL"}).end()
        otel.start_span("graph", attributes={"input.value": printed}).end()
    assert pairs(otel.file(), "no input") == [({"messages": [{"role": "user", "content": "it's one"}]}, None)]


def test_an_export_with_nothing_to_run_says_what_it_has(otel):
    otel.start_span("run").end()
    with pytest.raises(UsageError, match=r"only 1 run with no input\. Have the tracer record inputs"):
        Dataset(otel.file())
    with pytest.raises(UsageError, match=r"only 1 child run\. Export the root runs"):
        Dataset([RUNS[0]])
    with pytest.raises(UsageError, match=r"runs\.jsonl, line 2: can't read this as an export of LangSmith"):
        Dataset(saved([RUNS[1], {"question": "two"}], "runs.jsonl"))


DAMAGE = [
    None,
    7,
    "",
    "{",
    "a",
    [],
    [None],
    {"id": []},
    [{"scopeSpans": [{"spans": [{}]}]}],
    [{"role": 1, "parts": [2]}],
]
WHOLE = [
    run("a", "one"),
    observation("a", "1", None, "one"),
    trace("a", None, None, observations=[observation("a", "1", None, "one", type="GENERATION")]),
    {"resourceSpans": []},
]


@pytest.mark.parametrize("row", WHOLE)
def test_a_damaged_export_is_read_or_refused_with_a_reason(row):
    warnings.simplefilter("ignore", RolecastWarning)
    for field, value in itertools.product(row, DAMAGE):
        try:
            assert len(Dataset([row | {field: value}])) == 1
        except UsageError as error:
            assert "The dataset" in str(error)


def test_a_run_that_a_guardrail_stopped_is_kept_and_expects_the_block():
    tripped = "InputGuardrailTripwireTriggered('Guardrail InputGuardrail triggered tripwire')"
    crashed = "KeyError('x')\nTraceback:\n  File guardrails.py"
    rows = [run("a", "one"), run("b", "two", error=tripped, outputs=None), run("c", "three", error=crashed)]
    assert pairs(rows, "1 run that failed") == [
        ({"question": "one"}, {"answer": "ONE"}),
        ({"question": "two"}, "blocked"),
    ]


@pytest.mark.parametrize("form", ["objects", "selected", "all.jsonl", "all.csv"])
@pytest.mark.parametrize("tells", ["is_root", "parent_run_ids"])
def test_runs_from_langsmiths_query(form, tells):
    def queried(id, status, parents=()):
        place = {"is_root": not parents, "parent_run_ids": list(parents)}[tells]
        return QueriedRun(id=id, inputs={"q": id}, outputs={"a": id}, status=status, **{tells: place})

    runs = [queried("child", "SUCCESS", ["SUCCESS"])]
    runs += [queried(status, status) for status in ("SUCCESS", "ERROR", "PENDING", "INTERRUPTED", "CANCELLED")]
    if form != "objects":
        runs = (
            [run.to_dict() for run in runs] if form == "selected" else saved([run.model_dump() for run in runs], form)
        )
    left_out = "1 run that failed, 3 runs that didn't finish, 1 child run"
    assert pairs(runs, left_out) == [({"q": "SUCCESS"}, {"a": "SUCCESS"})]


def test_a_trace_with_a_gap_is_read_and_no_other_trace_takes_its_spans(otel):
    for question in ("one", "two"):
        with otel.start_as_current_span("POST /chat"):
            dropped = set_span_in_context(otel.start_span("never ended"))
            otel.start_span("run", dropped, attributes={"input.value": question, "output.value": "out"}).end()
    assert pairs(otel.file(), "2 child runs") == [("one", "out"), ("two", "out")]
    rows = [observation("a", "1", None, None), observation("a", "3", "2", "one"), observation("b", "2", "1", "two")]
    assert pairs(rows, "2 child runs") == [("one", "out")]


def model_call(*prompt, reply):
    messages = {"gen_ai.input.messages": list(prompt), "gen_ai.output.messages": [said("assistant", reply)]}
    return {"gen_ai.operation.name": "chat"} | {name: json.dumps(value) for name, value in messages.items()}


ASKED, DRAFT = said("user", "one"), said("assistant", "a draft")


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (model_call(said("system", "Another agent's."), ASKED, DRAFT, reply="ONE"), "ONE"),
        (model_call(ASKED, reply="an input guardrail's verdict"), None),
        (model_call(said("user", "a draft"), reply="an output guardrail's verdict"), None),
        ({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.arguments": '{"n": 1}'}, None),
    ],
)
def test_the_last_model_call_has_the_answer_only_if_it_goes_on_from_the_first(otel, last, expected):
    with otel.start_as_current_span("workflow"):
        for start, attributes in enumerate([model_call(ASKED, reply="a draft"), last], 1):
            otel.start_span("call", attributes=attributes, start_time=start).end()
    assert pairs(otel.file(), "no input") == [("one", expected)]


def test_jaegers_downloads_may_be_joined():
    def span(trace, id, parent, **tags):
        return {
            "traceID": trace,
            "spanID": id,
            "operationName": "run",
            "references": [{"refType": "CHILD_OF", "traceID": trace, "spanID": parent}] if parent else None,
            "tags": [{"key": key.replace("_", "."), "value": value} for key, value in tags.items()],
        }

    good = [span("a", "2", "1", input_value="a prompt"), span("a", "1", None, input_value="one", output_value="ONE")]
    failed = [span("b", "1", None, input_value="two", error=True)]
    downloads = [
        {"data": [{"traceID": spans[0]["traceID"], "spans": spans}], "errors": None} for spans in (good, failed)
    ]
    assert pairs(saved(downloads[0], "one.json"), "read 1 run from Jaeger") == [("one", "ONE")]
    assert pairs(saved(downloads, "two.jsonl"), "1 run that failed, 1 child run") == [("one", "ONE")]
