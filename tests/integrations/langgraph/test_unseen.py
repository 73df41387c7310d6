"""Models whose HTTP rolecast can't see."""

import asyncio
import itertools
import json
import math
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from botocore.config import Config
from langchain.agents import create_agent
from langchain_aws import ChatBedrockConverse
from langchain_core.language_models import FakeListChatModel, FakeListLLM, GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_ollama import ChatOllama

import rolecast
from integrations.langgraph.helpers import (
    LOCAL_CALL,
    LOCAL_PRICE,
    Local,
    StreamingLocal,
    add,
    answers,
    candidates,
    client,
    line,
    questions,
    search,
)
from rolecast import Model
from rolecast_langgraph._exchange import fingerprint

pytestmark = pytest.mark.filterwarnings("ignore:.*[Ss]treaming")
HAIKU, NOVA = "anthropic.claude-3-haiku-20240307-v1:0", "amazon.nova-lite-v1:0"


def test_a_model_that_cannot_be_seen_is_never_served_untaught():
    deployment = rolecast.use({"agent": Model("local", instructions="Be brief.")})
    with deployment, pytest.raises(rolecast.UsageError, match="can't add its examples or instructions"):
        Local().invoke("hello")


class Native(BaseHTTPRequestHandler):
    """Bedrock's Converse and Ollama's own chat API. Each call is 100 tokens in and 10 out."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        model = body.get("model") or unquote(self.path.split("/")[2])
        self.server.seen.append((model, body))
        status, error = self.server.faults.pop(0) if self.server.faults else (200, "")
        if error:
            reply = {"message": error, "error": error}
        elif self.path == "/api/chat":
            message = {"role": "assistant", "content": model}
            reply = {"model": model, "message": message, "done": True, "done_reason": "stop"}
            reply |= {"prompt_eval_count": 100, "eval_count": 10}
        else:
            calls = "toolConfig" in body and len(body["messages"]) == 1
            use = {"toolUse": {"toolUseId": uuid.uuid4().hex, "name": "add", "input": {"a": 2, "b": 3}}}
            reply = {
                "output": {"message": {"role": "assistant", "content": [use if calls else {"text": model}]}},
                "stopReason": "tool_use" if calls else "end_turn",
                "usage": {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110},
                "metrics": {"latencyMs": 1},
            }
        data = json.dumps(reply).encode()
        self.send_response(status)
        for header in {"content-length": len(data), "x-amzn-errortype": error, "set-cookie": "hush-hush"}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *args):
        pass


@pytest.fixture
def native(monkeypatch):
    for name, value in {"ACCESS_KEY_ID": "id", "SECRET_ACCESS_KEY": "secret", "REGION": "us-east-1"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Native)
    server.seen, server.faults, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def bedrock(native):
    return ChatBedrockConverse(model=HAIKU, base_url=native.url, config=Config(retries={"total_max_attempts": 1}))


def asking(llm):
    return line(node=lambda state: {"answer": llm.invoke(state["question"]).content})


def local(name, kind=Local, **fields):
    return Model(kind(model=name, **fields), price=LOCAL_PRICE)


def test_bedrock_is_metered_swapped_and_cached(native, provider, tmp_path):
    agent = create_agent(bedrock(native), [add])
    graph = line(node=lambda state: {"answer": agent.invoke({"messages": "2+3"})["messages"][-1].content})
    nova = Model(f"bedrock:{NOVA}", price=LOCAL_PRICE, params={"temperature": 0.5}, label="nova")

    def run():
        return search(graph, {"node": [nova, *candidates("gpt")]}, store=tmp_path / "store")

    first, again = run(), run()
    assert answers(first, "node") == answers(again, "node") == {"nova": NOVA, "gpt": "gpt"}
    assert [(model, body["inferenceConfig"]["temperature"]) for model, body in native.seen] == [(NOVA, 0.5)] * 2
    assert first.spent == pytest.approx(2 * LOCAL_CALL + provider.billed)
    assert again.spent == 0
    assert sorted(combo.cost for combo in again.combos) == sorted(combo.cost for combo in first.combos)
    assert not any(b"hush-hush" in file.read_bytes() for file in (tmp_path / "store").rglob("*") if file.is_file())


def test_an_openai_graph_reaches_bedrock(native, provider):
    model = Model(f"bedrock:{NOVA}", base_url=native.url, price=LOCAL_PRICE, label="nova")
    result = search(asking(client("chat", provider)), {"node": [model]})
    assert (answers(result, "node"), result.spent) == ({"nova": NOVA}, pytest.approx(LOCAL_CALL))


@pytest.mark.parametrize(
    ("faults", "status", "cause"),
    [
        ([(429, "ThrottlingException"), (503, "ServiceUnavailableException")], "ok", None),
        ([(500, "InternalServerException")] * 4, "unavailable", "outage"),
        ([(400, "ValidationException")], "failed", "rejected"),
    ],
)
def test_bedrock_errors_get_their_verdicts(native, faults, status, cause):
    native.faults += faults
    result = search(asking(Local()), {"node": [Model(bedrock(native), price=LOCAL_PRICE)]})
    assert [(trial.status, trial.cause) for trial in result.trials] == [(status, cause)]
    assert result.spent == pytest.approx(LOCAL_CALL if status == "ok" else 0)


def test_denied_access_stops_the_search(native):
    native.faults += [(403, "AccessDeniedException")]
    with pytest.raises(rolecast.SearchError, match="AccessDenied"):
        search(asking(Local()), {"node": [Model(bedrock(native), price=LOCAL_PRICE)]})


def test_ollamas_own_api_keeps_its_options_under_another_name(native):
    llm = ChatOllama(model="llama", base_url=native.url, num_ctx=4096)
    graph = line(node=lambda state: {"answer": "".join(chunk.content for chunk in llm.stream("hi"))})
    result = search(graph, {"node": [Model("qwen:7b", params={"max_tokens": 9}, price=LOCAL_PRICE, label="q")]})
    assert (answers(result, "node"), result.spent) == ({"q": "qwen:7b"}, pytest.approx(LOCAL_CALL))
    assert native.seen[0][1]["options"] == {"num_ctx": 4096, "num_predict": 9}


def test_a_model_that_ollama_lacks_or_a_param_it_lacks_stops_the_search(native):
    graph = asking(ChatOllama(model="llama", base_url=native.url))
    with pytest.raises(rolecast.RolecastError, match=r"no setting 'temprature'.*Did you mean 'temperature'"):
        search(graph, {"node": [Model("qwen", params={"temprature": 0}, price=LOCAL_PRICE)]})
    native.faults += [(404, "model not found")]
    with pytest.raises(rolecast.SearchError, match="model not found"):
        search(graph, {"node": [Model("qwen", price=LOCAL_PRICE)]})


def test_async_gemini_is_counted_once_on_httpx_or_aiohttp(provider, tmp_path):
    llm = client("gemini", provider)

    async def node(state):
        return {"answer": [(await llm.ainvoke("a")).text, "".join([chunk.text async for chunk in llm.astream("b")])]}

    def run():
        return search(line(node=node), {"node": candidates()}, store=tmp_path)

    first, again = run(), run()
    assert answers(first, "node") == answers(again, "node") == {name: [name] * 2 for name in ("gpt", "claude", "gem")}
    assert (len(provider.ledger), first.spent, again.spent) == (6, pytest.approx(provider.billed), 0)


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "stream", "astream"])
def test_combos_share_an_in_process_call_and_votes_stay_apart(way):
    written = StreamingLocal()

    async def ask(text):
        message = HumanMessage(text, id=str(uuid.uuid4()))
        if way == "astream":
            return "".join([chunk.content async for chunk in written.astream([message])])
        if way == "stream":
            return await asyncio.to_thread(lambda: "".join(chunk.content for chunk in written.stream([message])))
        return (
            await (written.ainvoke([message]) if way == "ainvoke" else asyncio.to_thread(written.invoke, [message]))
        ).content

    async def planner(state):
        return {"plan": [await ask("vote") for _ in range(3)]}

    async def solver(state):
        return {"answer": [*state["plan"], await ask("solve")]}

    plans = local("plans", StreamingLocal)
    result = search(line(planner=planner, solver=solver), {"planner": [plans], "solver": [local("a"), local("b")]})
    assert answers(result, "solver") == {name: ["plans"] * 3 + [name] for name in "ab"}
    assert (plans.instance.calls, written.calls) == (3, 0)
    assert [trial.cost for trial in result.trials] == [pytest.approx(4 * LOCAL_CALL)] * 2
    assert result.spent == pytest.approx(5 * LOCAL_CALL)


def test_a_later_search_reuses_a_models_answers_unless_its_fields_have_changed(tmp_path):
    model = local("one")

    def run():
        model.instance.calls = 0
        return search(asking(Local()), {"node": [model]}, store=tmp_path)

    assert (run().spent, run().spent) == (pytest.approx(LOCAL_CALL), 0)
    model.instance.style = "!"
    assert answers(run(), "node") == {"one": "one!"}


def test_objects_that_differ_only_in_code_do_not_share_answers():
    class Calling(Local):
        speak: object

        def reply(self, messages):
            return AIMessage(self.speak())

    models = [Model(Calling(speak=lambda word=word: word), price=LOCAL_PRICE, label=word) for word in ("yes", "no")]
    result = search(asking(Local()), {"node": models}, concurrency=1)
    assert answers(result, "node") == {"yes": "yes", "no": "no"}
    assert all(call.estimated for trial in result.trials for call in trial.calls)


def test_fingerprints_ignore_made_up_ids_and_nothing_else():
    def key(result="5", **kwargs):
        call = {"name": "add", "args": {}, "id": uuid.uuid4().hex}
        history = [AIMessage("", tool_calls=[call], id=uuid.uuid4().hex), ToolMessage(result, tool_call_id=call["id"])]
        return fingerprint(Local(), history, kwargs)

    assert key() == key() is not None
    assert len({key(), key("6"), key(tools=[add]), key(stop=["x"])}) == 4
    assert key(hook=object()) is None


def test_a_model_that_wraps_another_is_counted_once(provider):
    class Wrapper(Local):
        inner: object

        def _generate(self, messages, stop=None):
            return ChatResult(generations=[ChatGeneration(message=self.inner.invoke(messages))])

    result = search(
        asking(Wrapper(inner=client("chat", provider))), {"node": candidates("claude")}, baseline=True, budget=math.inf
    )
    assert [len(trial.calls) for trial in result.trials] == [1, 1]
    assert result.spent == pytest.approx(provider.billed)


def test_a_stream_left_early_is_estimated_and_not_cached(tmp_path):
    model = local("abcdef", StreamingLocal)
    graph = line(node=lambda state: {"answer": next(StreamingLocal().stream("hi")).content})
    for _ in range(2):
        (trial,) = search(graph, {"node": [model]}, store=tmp_path).trials
        assert [(call.estimated, call.cached) for call in trial.calls] == [(True, False)]


def test_a_call_outside_any_trial_stops_the_search():
    asked, answered = threading.Event(), threading.Event()
    outsider = threading.Thread(target=lambda: (asked.wait(30), Local(model="stray").invoke("hi"), answered.set()))
    outsider.start()
    graph = line(node=lambda state: {"answer": (asked.set(), answered.wait(30), Local().invoke("hi").content)})
    with pytest.raises(rolecast.UsageError, match=r"outside any trial.*Local \(stray\)"):
        search(graph, {"node": [local("a")]}, questions(1))


def test_langchains_own_fakes_serve_as_written_and_as_candidates():
    written = GenericFakeChatModel(messages=itertools.repeat("as written"))
    fakes = [Model(FakeListChatModel(responses=[word]), price=LOCAL_PRICE, label=word) for word in ("yes", "no")]
    result = search(asking(written), {"node": fakes}, baseline=True, budget=math.inf)
    assert sorted(trial.output["answer"] for trial in result.trials) == ["as written", "no", "yes"]


def test_a_text_completion_model_is_not_silently_free():
    graph = line(node=lambda state: {"answer": FakeListLLM(responses=["x"]).invoke("hi") + Local().invoke("hi").text})
    with pytest.raises(rolecast.UsageError, match="calls FakeListLLM as a text-completion model"):
        search(graph, {"node": [local("a")]})
