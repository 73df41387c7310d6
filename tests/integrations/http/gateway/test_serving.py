"""What the gateway serves and refuses, as SDKs see it."""

import asyncio
import logging
import socket
import threading
from urllib.parse import urlsplit

import anthropic
import httpx
import openai
import pytest
from google import genai
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import rolecast
from integrations.http.gateway.helpers import KEY, PRICES, as_program, eventually, program, search
from rolecast import SearchError, UsageError
from rolecast.testing import Fault, Provider, Reply
from rolecast_http._gateway.app import LARGEST_BODY

pytestmark = pytest.mark.filterwarnings("ignore:Role .large. never called")
HI = [{"role": "user", "content": "hi"}]


def openai_at(url, token, **options):
    return openai.OpenAI(base_url=f"{url}/openai/v1", api_key=token, **options)


def anthropic_at(url, token):
    return anthropic.Anthropic(base_url=f"{url}/anthropic", api_key=token)


def google_at(url, token):
    return genai.Client(api_key=token, http_options={"base_url": f"{url}/google"})


def chat(url, token, **options):
    return openai_at(url, token).chat.completions.create(model="large", messages=HI, **options)


def post(url, token, path="/openai/v1/chat/completions", headers=(), **body):
    headers = {"authorization": f"Bearer {token}", **dict(headers)}
    return httpx.post(url + path, headers=headers, **body or {"json": {"model": "large", "messages": HI}})


def test_each_wire_is_swapped_and_metered(provider, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", provider.url)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)

    def visit(url, token):
        client, google = openai_at(url, token), google_at(url, token)
        azure = openai.AzureOpenAI(azure_endpoint=f"{url}/azure", api_key=token, api_version="2024-10-21")
        client.embeddings.create(model="other", input="hi")
        google.models.embed_content(model="other", contents="hi")
        return [
            chat(url, token).choices[0].message.content,
            client.responses.create(model="large", input="hi").output_text,
            anthropic_at(url, token).messages.create(model="large", max_tokens=9, messages=HI).content[0].text,
            google.models.generate_content(model="large", contents="hi").text,
            "".join(part.text or "" for part in google.models.generate_content_stream(model="large", contents="hi")),
            azure.chat.completions.create(model="large", messages=HI).choices[0].message.content,
        ]

    _, texts = as_program(visit, models={"large": ["small"]})
    assert texts == ["hi"] * 6
    assert [entry.model for entry in provider.ledger] == ["other"] * 2 + ["small"] * 6
    assert {entry.api_key for entry in provider.ledger} == {KEY}
    assert not any("rolecast-" in f"{entry.headers} {entry.path}" for entry in provider.ledger)


def test_a_swap_to_another_endpoint_carries_no_key_along(provider):
    with Provider(prices=PRICES) as elsewhere:
        result, _ = as_program(chat, models={"large": [elsewhere.model("small")]})
    assert not provider.ledger and KEY not in str(elsewhere.ledger[0].headers)
    assert result.spent == pytest.approx(elsewhere.billed)


def test_the_role_comes_from_the_header_then_the_patterns_then_the_model(provider):
    def visit(url, token):
        post(url, token, headers={"X-Rolecast-Role": "cr%C3%ADtico"})
        for model in ("large", "lar-2026", "other"):
            post(url, token, json={"model": model, "messages": HI})

    models = {role: ["openai:small"] for role in ("crítico", "exact", "family")}
    result, _ = as_program(visit, roles={"family": "lar*", "exact": ["large"]}, models=models)
    assert [call.role for call in result.trials[0].calls] == ["crítico", "exact", "family", "other"]
    assert not any("x-rolecast-role" in entry.headers for entry in provider.ledger)


def test_a_stream_arrives_while_it_is_written_and_is_billed_if_dropped(provider):
    provider.script = lambda request: Reply("word " * 400, chunk_delay=0.5)

    def visit(url, token):
        with chat(url, token, stream=True) as stream:
            next(chunk for chunk in stream if chunk.choices[0].delta.content)
            unfinished = provider.in_flight
        return unfinished, eventually(lambda: not provider.in_flight)

    result, seen = as_program(visit)
    assert seen == (1, True)
    assert [(call.estimated, call.spent > 0) for call in result.trials[0].calls] == [(True, True)]


def test_a_token_works_only_while_its_program_runs(provider):
    tokens = []

    def visit(url, token):
        tokens.append(token)
        for wrong in (KEY, tokens[0] if tokens[1:] else "none"):
            with pytest.raises(openai.AuthenticationError, match="running trial"):
                chat(url, wrong)
        with pytest.raises(anthropic.AuthenticationError) as refused:
            anthropic_at(url, "none").models.list()
        assert refused.value.body["error"]["type"] == "authentication_error"
        with pytest.raises(genai.errors.ClientError, match="UNAUTHENTICATED"), google_at(url, "none") as google:
            google.models.generate_content(model="large", contents="hi")

    as_program(visit, inputs=["a", "b"], concurrency=1)
    assert len(set(tokens)) == 2 and not provider.ledger


def test_only_model_calls_are_forwarded(provider):
    def visit(url, token):
        paths = ["/openai/v1/files", "/nobody/v1/responses", "/anthropic/v1/responses", "/bedrock/v1/messages", "/"]
        assert [post(url, token, path).status_code for path in paths] == [404] * 5
        bodies = [b"", b"[1]", b'{"model": "large"}', b'{"model": "a\\u001b", "messages": []}']
        assert [post(url, token, content=body).status_code for body in bodies] == [400] * 4
        assert post(url, token, headers={"content-encoding": "zstd"}).status_code == 415
        assert post(url, token, "/openai/v1/admin/%2e%2e/chat/completions?to=x").status_code == 200

    as_program(visit)
    assert [entry.path for entry in provider.ledger] == ["/v1/chat/completions"]


def test_token_counts_and_model_lists_are_answered_here(provider):
    def visit(url, token):
        text = "word " * 800
        messages = [{"role": "user", "content": text}]
        google = google_at(url, token)
        counts = [
            anthropic_at(url, token).messages.count_tokens(model="large", messages=messages).input_tokens,
            openai_at(url, token).responses.input_tokens.count(model="large", input=text).input_tokens,
            google.models.count_tokens(model="large", contents=text).total_tokens,
        ]
        assert counts == pytest.approx([1000] * 3, rel=0.1)
        for client in (openai_at(url, token), anthropic_at(url, token)):
            assert [model.id for model in client.models.list()] == ["large"]
        assert [model.name for model in google.models.list()] == ["models/large"]

    as_program(visit, roles={"large": ["large", "big-*"]})
    assert not provider.ledger


def test_a_body_past_the_limit_is_refused(provider):
    def visit(url, token):
        with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=20) as connection:
            head = f"POST /openai/v1/responses HTTP/1.1\r\nHost: x\r\nx-api-key: {token}\r\n"
            connection.sendall(f"{head}Content-Length: {LARGEST_BODY + 1}\r\n\r\n".encode())
            assert b" 413 " in connection.recv(100), "before any of it is sent"
        response = post(url, token, content=(b" " * 2**20 for _ in range(33)))
        assert response.status_code == 413 and "32 MiB" in response.json()["error"]["message"]

    as_program(visit)
    assert not provider.ledger


def test_a_rejection_reaches_the_program_once_and_without_the_key(provider):
    provider.script = lambda request: Fault.rejected(f"Too long for {KEY}.")

    def visit(url, token):
        with pytest.raises(openai.BadRequestError, match=r"Too long for \[key\]"):
            chat(url, token)

    result, _ = as_program(visit)
    assert (result.trials[0].cause, len(provider.ledger)) == ("rejected", 1)


@pytest.mark.parametrize("fault", [Fault.server_error(), Fault.reset()], ids=["500", "reset"])
def test_an_outage_is_retried_by_us_alone(provider, monkeypatch, fault):
    monkeypatch.setattr("rolecast._engine.calls.pay.FIRST_BACKOFF", 0.001)
    provider.script = lambda request: fault
    sent, errors = [], []

    def visit(url, token):
        client = openai_at(url, token, http_client=openai.DefaultHttpxClient(event_hooks={"request": [sent.append]}))
        try:
            client.chat.completions.create(model="large", messages=HI)
        except openai.APIError as error:
            errors.append(error)

    result, _ = as_program(visit)
    assert result.trials[0].status == "unavailable"
    assert eventually(lambda: len(errors) == len(sent)) and len(provider.ledger) == 4 * len(sent)


def test_a_cut_stream_is_an_error_and_not_a_short_answer(provider):
    provider.script = lambda request: Fault.cut_stream("one two three four five six")
    errors = []

    def visit(url, token):
        try:
            list(chat(url, token, stream=True))
        except openai.APIError as error:
            errors.append(str(error))

    result, _ = as_program(visit)
    assert result.trials[0].status == "unavailable"
    assert eventually(lambda: errors) and "cut short" in errors[0]


def test_the_budget_holds(provider):
    result = search(program('while True: ask("large", "x" * 400)'), ["a", "b", "c"], budget=0.005)
    assert result.stop_reason == "budget"
    assert 0.003 < provider.billed <= 0.005 and result.spent == pytest.approx(provider.billed)


def test_a_call_as_written_needs_the_key_here_and_a_swapped_one_does_not(provider, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    command, models = program('print(ask("large", "hi"))'), {"large": ["anthropic:small"]}
    assert search(command, models=models).trials[0].output["stdout"] == "hi\n"
    with pytest.raises((SearchError, UsageError), match=r"call to large needs a key.*OPENAI_API_KEY"):
        search(command, models=models, baseline=True)


def test_a_bad_key_stops_the_search_whatever_the_program_does(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "wrong")
    with pytest.raises(SearchError, match="401"):
        search(program('try: ask("large", "hi")\nexcept OSError: time.sleep(600)'))


def test_trials_share_one_quiet_gateway_which_stops_with_the_search(provider, caplog):
    caplog.set_level(logging.INFO)
    command = program('ask("large", "hi"); print(os.environ["ROLECAST_GATEWAY"], end="")')
    keywords = {"models": ["openai:small"], "score": lambda expected, output: 1, "prices": PRICES, "store": None}
    result = asyncio.run(rolecast.aoptimize(command, dataset=[("a", 1), ("b", 1)], **keywords))
    assert list(result.best.combo) == ["large"]
    (url,) = {trial.output["stdout"] for trial in result.trials}
    assert urlsplit(url).hostname == "127.0.0.1"
    assert "rolecast-gateway" not in [thread.name for thread in threading.enumerate()]
    assert not [record for record in caplog.records if record.name.startswith("uvicorn")]


def test_calls_are_spans_of_their_own_trial(provider, monkeypatch):
    application, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    application.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", application)  # The public way works once a process.
    result = search(
        program('ask("large", sys.stdin.read())', roles={"big": "large"}), ["a", "b"], models={"big": ["small"]}
    )
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
    calls = [span for span in spans.values() if span.name.startswith("chat")]
    assert {f"{span.context.trace_id:032x}" for span in calls} == {trial.trace_id for trial in result.trials}
    assert [spans[span.parent.span_id].name.split()[-1] for span in calls] == ["big", "big"]


@pytest.mark.filterwarnings("ignore:The verdict")
def test_a_pattern_comes_after_the_header_and_before_the_models_name(provider):
    code = """
        ask("large", "Plan it")
        ask("large", "Plan it", **{"X-Rolecast-Role": "named"})
        ask("large", "Solve it")
    """
    command = program(code)
    result = search(command, models={"planner": ["openai:small"]}, roles={"planner": {"user": "^Plan"}})
    assert [call.role for call in result.trials[0].calls] == ["planner", "named", "large"]
    rolecast.use(result.export("combo.yaml")).run(command, "hi")
    assert [entry.model for entry in provider.ledger] == ["small", "large", "large"] * 2
