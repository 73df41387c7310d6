"""What an application's own tracer provider gets."""

import json
import pickle
from typing import TypedDict

import httpx
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import rolecast
from core.tracing.program import DATASET, PRICES, ask, script, search, two_roles
from rolecast import _tracing
from rolecast._engine.domain.messages import read_messages
from rolecast._engine.domain.records import Usage
from rolecast._tracing import as_messages, sdk
from rolecast.testing import Fault, Provider, Reply, ToolCall

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
SHARED = {"rolecast.study", "rolecast.combo", "rolecast.datapoint"}


@pytest.fixture
def ended(monkeypatch):
    """A function that gives the ended spans whose name starts with a word."""
    application, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    application.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", application)  # The public way works once a process.
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "ignored, as the application has a provider")
    return lambda word="": [span for span in exporter.get_finished_spans() if span.name.startswith(word)]


@pytest.fixture
def provider():
    with Provider(script, prices=PRICES) as provider:
        yield provider


def once(provider, agent, **keywords):
    return search(provider, agent, dataset=DATASET[:1], models={"agent": [provider.model("strong")]}, **keywords)


def test_each_trial_is_a_trace_of_roles_and_calls_that_adds_up_to_the_ledger(ended, provider):
    with trace.get_tracer("app").start_as_current_span("job") as job:
        result = search(provider)
    (whole,) = ended("search")
    assert whole.parent == job.get_span_context() and not ended("job")[0].attributes
    by_id = {span.context.span_id: span for span in ended()}
    assert len({trial.trace_id for trial in result.trials}) == 12
    for trial in result.trials:
        spans = [span for span in ended() if f"{span.context.trace_id:032x}" == trial.trace_id]
        (root,) = [span for span in spans if span.parent is None]
        assert root.links[0].context == whole.context
        assert root.attributes["rolecast.datapoint"] == trial.datapoint
        assert root.attributes["rolecast.cost"] == trial.cost
        assert root.events[0].attributes["gen_ai.evaluation.score.value"] == trial.score
        assert len(spans) == 6 and all(
            span.attributes[name] == root.attributes[name] for span in spans for name in SHARED
        )
        calls = {by_id[span.parent.span_id].name: span.name for span in spans if span.name.startswith("chat")}
        assert calls == {f"role {role}": f"chat {model}" for role, model in trial.combo.items()}
    calls = [span.attributes for span in ended("chat")]
    assert sum(call["rolecast.spent"] for call in calls) == pytest.approx(provider.billed)
    assert sum(not call["rolecast.cache_hit"] for call in calls) == len(provider.ledger) < len(calls)
    assert all(call["rolecast.cost"] > 0 for call in calls)


def test_a_call_follows_the_genai_conventions_and_each_attempt_has_a_span(ended, provider):
    replies = [Reply("right", usage=Usage(100, 30, cache_read=40, reasoning=10)), Fault.server_error()]
    provider.script = lambda request: replies.pop()
    once(provider, lambda question: ask(provider, question))
    failed, answered = ended("chat")
    assert failed.attributes["error.type"] == "outage" and not failed.status.is_ok
    assert failed.end_time <= answered.start_time
    assert answered.parent == ended("role agent")[1].context and answered.kind is trace.SpanKind.CLIENT
    assert {name: value for name, value in answered.attributes.items() if name.startswith("gen_ai")} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "strong",
        "gen_ai.response.model": "strong",
        "gen_ai.agent.name": "agent",
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 30,
        "gen_ai.usage.cache_read.input_tokens": 40,
        "gen_ai.usage.reasoning.output_tokens": 10,
    }


def test_a_judge_is_not_mistaken_for_the_agent(ended, provider):
    once(provider, lambda question: ask(provider, question), score=lambda expected, output: bool(ask(provider, "Ok?")))
    assert [span.attributes["rolecast.role"] for span in ended("chat")] == ["agent", "scorer"]


@pytest.mark.parametrize("opted_in", [False, True])
def test_prompts_and_the_errors_that_quote_them_need_the_opt_in(ended, provider, monkeypatch, opted_in):
    monkeypatch.setenv(CONTENT, str(opted_in))
    provider.script = lambda request: Fault.rejected(f"Can't answer {request.prompt}")

    @rolecast.role("agent")
    def agent(question):
        try:
            ask(provider, question)
        finally:
            raise KeyError(question)

    once(provider, agent)
    for name, kind in (("trial", "rejected"), ("role", "KeyError"), ("chat", "rejected")):
        (span,) = ended(name)
        assert span.attributes["error.type"] == kind and not span.status.is_ok
        assert ("secret" in span.to_json()) == opted_in


def test_messages_of_each_format_become_the_conventions():
    text = {"type": "text", "content": "é?"}
    for message in (
        "é\ud800",
        {"role": "user", "content": [{"type": "input_text", "text": "é?"}]},
        {"parts": [{"text": "é?"}]},
    ):
        assert json.loads(as_messages(read_messages([message]))) == [{"role": "user", "parts": [text]}]


@pytest.mark.parametrize("stream", [False, True])
def test_tool_calls_and_their_results_are_the_conventions_parts(ended, provider, monkeypatch, stream):
    monkeypatch.setenv(CONTENT, "true")
    provider.script = lambda request: ToolCall("find", {"parcel": 8})
    turns = [
        {"role": "user", "content": "Where?"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "find", "input": {"parcel": 7}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "lost"}]},
    ]
    tools = [{"name": "find", "input_schema": {"type": "object"}}]
    body = {"model": "strong", "messages": turns, "tools": tools, "max_tokens": 99, "stream": stream}
    with rolecast.use({}):
        headers = {"anthropic-version": "2023-06-01", "x-api-key": "any"}
        httpx.post(f"{provider.base_url}/messages", json=body, headers=headers).raise_for_status()
    (span,) = ended("chat")
    _, call, result = json.loads(span.attributes["gen_ai.input.messages"])
    assert call["parts"] == [{"type": "tool_call", "id": "c", "name": "find", "arguments": {"parcel": 7}}]
    assert result == {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "lost"}]}
    (reply,) = json.loads(span.attributes["gen_ai.output.messages"])
    (part,) = reply["parts"]
    assert part.pop("id") and part == {"type": "tool_call", "name": "find", "arguments": {"parcel": 8}}


def test_a_trial_that_the_budget_cuts_off_says_so(ended, provider):
    search(provider, budget=0.0002)
    statuses = [span.attributes["rolecast.status"] for span in ended("trial")]
    assert "cut_off" in statuses and all(span.status.is_ok for span in ended("trial"))


def test_a_trace_that_is_not_sampled_leaves_no_id(monkeypatch, provider):
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", TracerProvider(sampling.ALWAYS_OFF, shutdown_on_exit=False))
    assert {trial.trace_id for trial in search(provider).trials} == {None}


def test_what_trials_link_to_can_go_to_another_process(ended):
    with _tracing.Spans().searching("study") as link:
        _tracing.Spans().trial_began({}, pickle.loads(pickle.dumps(link))).end_trial(None)
    assert ended("trial")[0].links[0].context.span_id == ended("search")[0].context.span_id


def test_production_calls_join_the_applications_trace(ended, provider):
    with trace.get_tracer("app").start_as_current_span("request"), rolecast.use({"solver": provider.model("strong")}):
        two_roles(provider)("question")
    assert len({span.context.trace_id for span in ended()}) == 1
    assert ended("chat strong")[0].attributes["rolecast.combo"] == "solver=strong"


def test_autogens_own_spans_are_stamped_and_what_we_export_of_them_has_no_prompt(ended, provider):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.teams import RoundRobinGroupChat
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    async def agent(question):
        info = dict.fromkeys(("vision", "function_calling", "json_output", "structured_output"), False)
        client = OpenAIChatCompletionClient(
            model="weak", base_url=provider.base_url, api_key="any", model_info={**info, "family": "unknown"}
        )
        await RoundRobinGroupChat([AssistantAgent("agent", client)], max_turns=1).run(task=question)
        await client.close()
        return "right"

    (trial,) = once(provider, agent).trials
    theirs = [span for span in ended() if span.instrumentation_scope.name != "rolecast"]
    assert trial.status == "ok" and ended("invoke_agent")
    assert all(span.attributes.keys() >= SHARED for span in theirs)
    assert any("secret" in span.to_json() for span in theirs)
    assert not any("secret" in sdk._cleaned(span, _tracing.content_wanted()).to_json() for span in theirs)


def test_no_span_holds_a_key_even_with_content(ended, provider, monkeypatch):
    monkeypatch.setenv(CONTENT, "true")
    monkeypatch.setenv("TOOL_API_KEY", key := "tool-key-0123456789")

    def agent(question):
        ask(provider, f"{question} {key}")
        with trace.get_tracer("tool").start_as_current_span("GET", attributes={"url.full": f"http://tool/{key}"}):
            raise ValueError(f"401 for {key}")

    once(provider, agent)
    exported = {span.name.split()[0]: sdk._cleaned(span, _tracing.content_wanted()).to_json() for span in ended()}
    assert all("[key]" in exported[name] for name in ("trial", "chat", "GET"))
    assert key not in "".join(exported.values())


def test_a_graphs_roles_are_its_nodes_and_a_handoff_is_no_error(ended, provider):
    from langgraph.graph import START, StateGraph
    from langgraph.types import Command

    class State(TypedDict):
        question: str

    inner = StateGraph(State).add_node("leave", lambda _: Command(goto="solve", graph=Command.PARENT))
    outer = StateGraph(State).add_node("inner", inner.add_edge(START, "leave").compile())
    outer.add_node("solve", lambda given: {"question": ask(provider, given["question"])})
    graph = outer.add_edge(START, "inner").compile()
    (trial,) = search(provider, graph, dataset=DATASET[:1], models={"solve": [provider.model("strong")]}).trials
    assert trial.status == "ok" and all(span.status.is_ok for span in ended())
    assert [span.name for span in ended("role")] == ["role inner/leave", "role inner", "role solve"]


def test_a_model_call_on_an_edge_from_the_start_keeps_its_role(ended, provider):
    from langgraph.graph import END, START, StateGraph

    class State(TypedDict):
        question: str

    builder = StateGraph(State).add_node("idle", lambda given: given).add_edge("idle", END)
    builder.add_conditional_edges(START, lambda given: ask(provider, given["question"]) and "idle")
    search(provider, builder.compile(), dataset=DATASET[:1], models=[provider.model("strong")])
    assert {span.attributes["rolecast.role"] for span in ended("chat")} == {"__start__"}
