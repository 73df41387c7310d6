"""What the hooks leave alone, and how shared async clients fare across event loops."""

import asyncio
import json
import subprocess
import sys
import threading

import httpx
import httpx2
import pytest

from integrations.http.helpers import (
    PRICES,
    TLS,
    VENDORS,
    aask,
    ask,
    bare,
    chat_reply,
    client_for,
    in_own_loop,
    mock_client,
    search,
    trial_of,
    user,
)
from rolecast import Model, RolecastError, Unavailable, UsageError, use
from rolecast._engine.calls.inside import complete
from rolecast.testing import Fault, Provider
from rolecast_http import integration

pytestmark = pytest.mark.filterwarnings("ignore::rolecast.RolecastWarning")

CHAT = {"model": "written", "messages": user("hi")}
CLIENTS = [httpx.Client, httpx.AsyncClient, httpx2.Client, httpx2.AsyncClient]


def test_the_hooks_are_installed_once():
    use({})
    before = [client.send for client in CLIENTS]
    assert trial_of(lambda _: [client.send for client in CLIENTS] == before, bare("small")).output
    assert [client.send for client in CLIENTS] == before


def test_another_librarys_wrapper_survives_and_calls_are_still_counted_once(monkeypatch):
    use({})
    ours = httpx.Client.send
    monkeypatch.setattr(httpx.Client, "send", theirs := lambda *arguments, **options: ours(*arguments, **options))
    client = mock_client(lambda request: httpx.Response(200, json=chat_reply()))
    trial = trial_of(lambda _: client.post("http://own.test/chat/completions", json=CHAT).text, bare("small"))
    assert (len(trial.calls), httpx.Client.send) == (1, theirs)


def test_an_upload_to_a_path_like_a_models_is_not_read_ahead():
    class Sink(httpx.BaseTransport):
        def handle_request(self, request):
            return httpx.Response(200, json=len(read))

    read = []
    with use({}), httpx.Client(transport=Sink()) as client:
        parts = (read.append(part) or part for part in (b"a", b"b"))
        sent = client.post("http://own.test/me/messages", content=parts, headers={"content-type": "message/rfc822"})
    assert sent.json() == 0


def test_an_sdk_first_imported_inside_a_trial_is_seen():
    code = """
import sys, rolecast, rolecast.testing
def agent(prompt):
    import httpx2
    body = {"model": "written", "messages": [{"role": "user", "content": prompt}]}
    return httpx2.post(provider.base_url + "/chat/completions", json=body).text
with rolecast.testing.Provider() as provider:
    assert "httpx2" not in sys.modules
    models = {"agent": [rolecast.Model("small", price=rolecast.Price(1, 1))]}
    rolecast.optimize(agent, dataset=[("a", "a")], models=models, score=lambda expected, output: 1,
                      selector="brute_force", baseline=False, store=None, progress=False)
print([entry.model for entry in provider.ledger])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=150)
    assert done.stdout.strip() == "['small']", done.stderr


@pytest.mark.parametrize(
    ("method", "path", "content"),
    [
        ("POST", "/v1/messages/count_tokens", CHAT),
        ("POST", "/v1/messages/batches", {"requests": [{"params": CHAT}]}),
        ("POST", "/v1/responses/input_tokens", {"model": "written", "input": "hi"}),
        ("POST", "/v1beta/models/written:countTokens", {"contents": []}),
        ("POST", "/v1/moderations", {"model": "written", "input": "hi"}),
        ("POST", "/channels/1/messages", {"messages": ["hello"]}),
        ("POST", "/surveys/1/responses", {"input": "yes"}),
        ("POST", "/v1/chat/completions", "not an object"),
        ("GET", "/v1/chat/completions", CHAT),
    ],
)
def test_other_traffic_is_untouched(method, path, content):
    seen = []
    client = mock_client(lambda request: seen.append(request) or httpx.Response(500))
    request = client.build_request(method, f"http://own.test{path}", json=content)
    trial = trial_of(lambda _: dict(client.send(request).headers), bare("small"))
    assert (seen, trial.calls, trial.output) == ([request], (), {})


@pytest.mark.parametrize("content", [b'"\\ud83d"', b'"hi"'], ids=["half a surrogate pair", "plain"])
def test_a_body_sent_in_pieces_is_still_swapped(content):
    seen = []
    client = mock_client(lambda request: seen.append(json.loads(request.content)) or httpx.Response(200, json={}))
    pieces = [b'{"model": "written", "messages": [{"content": ', content, b"}]}"]
    trial_of(lambda _: client.post("http://own.test/chat/completions", content=iter(pieces)).text, bare("small"))
    assert seen == [{"model": "small", "messages": [{"content": json.loads(content)}], "max_tokens": 4096}]


def test_a_transport_that_forwards_to_a_second_client_is_counted_once():
    inner = mock_client(lambda request: httpx.Response(200, json=chat_reply()))
    client = mock_client(inner.send)
    trial = trial_of(lambda _: client.post("http://own.test/chat/completions", json=CHAT).text, bare("small"))
    assert len(trial.calls) == 1


def test_a_call_from_outside_any_trial_goes_as_written_and_stops_the_search():
    with Provider(prices=PRICES) as provider:
        client, go = client_for("chat", provider), threading.Event()
        outsider = threading.Thread(target=lambda: go.wait() and ask("chat", client, "stray"))
        outsider.start()

        def agent(prompt):
            go.set()
            outsider.join()
            return ask("chat", client, prompt)

        with pytest.raises(UsageError, match=f"written at {provider.base_url}"):
            search(agent, bare("small"))
    assert [entry.model for entry in provider.ledger] == ["written", "small"]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("library", [httpx, httpx2], ids=lambda library: library.__name__)
def test_a_shared_async_client_works_before_in_and_after_searches(library):
    with Provider(prices=PRICES) as provider:
        client = library.AsyncClient(base_url=provider.base_url, verify=TLS)
        pool = client._transport._pool

        async def agent(prompt):
            await client.get("/models")
            return (await client.post("/chat/completions", json=CHAT)).status_code

        assert asyncio.run(agent("before")) == 200
        assert [trial_of(agent, bare("small")).output for _ in range(2)] == [200, 200]
        assert asyncio.run(agent("after")) == 200
    assert (len(provider.ledger), client._transport._pool) == (4, pool)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_shared_async_client_works_when_each_trial_runs_a_loop_of_its_own():
    with Provider(prices=PRICES) as provider:
        client = client_for("chat", provider, is_async=True, max_retries=0)

        @in_own_loop
        async def agent(prompt):
            return await aask("chat", client, await aask("chat", client, prompt))

        result = search(lambda prompt: agent(prompt), bare("small"), [f"q{n}" for n in range(12)], concurrency=4)
    assert [(trial.score, len(trial.calls)) for trial in result.trials] == [(1, 2)] * 12


def test_a_client_closed_in_a_trial_closes_its_connections():
    with Provider(prices=PRICES) as provider:

        async def agent(prompt):
            async with httpx.AsyncClient(verify=TLS) as client:
                response = await client.post(provider.base_url + "/chat/completions", json=CHAT)
                socket = response.extensions["network_stream"].get_extra_info("socket")
            await asyncio.sleep(0)
            return socket.fileno()

        assert trial_of(agent, bare("small")).output == -1


def test_langchains_cached_async_client_survives_searches():
    langchain_openai = pytest.importorskip("langchain_openai")
    with Provider(prices=PRICES) as provider:

        async def agent(prompt):
            chat = langchain_openai.ChatOpenAI(model="written", base_url=provider.base_url, api_key="k", max_retries=0)
            return (await chat.ainvoke(prompt)).content

        assert [trial_of(agent, bare("small")).score for _ in range(2)] == [1, 1]
        assert asyncio.run(agent("after")) == "after"


@pytest.mark.parametrize("wire", ["chat", "azure", "messages", "gemini"])
def test_a_judge_is_asked_in_its_own_format_and_billed(wire):
    with Provider(lambda request: request.text, prices=PRICES) as provider:
        judge, verdicts = provider.model("large", VENDORS[wire], params={"max_tokens": 30}), []

        def score(expected, output):
            verdicts.append(complete(judge, "Right?", "Judge."))
            return 1

        result = search(lambda prompt: prompt, bare("small"), score=score)
    (entry,) = provider.ledger
    assert (verdicts, entry.model, entry.request.max_tokens) == (["Judge.\nRight?"], "large", 30)
    assert entry.wire == wire.replace("azure", "chat")
    assert result.spent == pytest.approx(provider.billed)


def test_a_question_outside_a_search():
    answers = iter(["yes", Fault.overloaded(), Fault.reset(), Fault.bad_key()])
    with Provider(lambda request: next(answers), prices=PRICES) as provider:
        model = provider.model("small")
        assert integration.complete(model, "Well?", None) == "yes"
        for error, text in [(Unavailable, "503"), (Unavailable, "no answer"), (RolecastError, "401")]:
            with pytest.raises(error, match=text):
                integration.complete(model, "Well?", None)
    with pytest.raises(UsageError, match="base_url="):
        integration.complete(Model("small"), "Well?", None)
