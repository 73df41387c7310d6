"""Streams arrive as they come, and are billed however they end."""

import gc
import json

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from integrations.http.helpers import PRICES, VENDORS, asker, bare, client_for, mock_client, start, trial_of, user
from rolecast.testing import Fault, Provider, Reply
from rolecast_http._exchange import WireExchange, read_call
from rolecast_http._routes import Sender, route_of

STREAMING = ["chat", "responses", "messages", "gemini"]
BODY = {"model": "written", "messages": user("hi"), "stream": True}
URL = "http://own.test/v1/chat/completions"


def event(data, end=b"\n\n"):
    return b"data: " + (data if isinstance(data, bytes) else json.dumps(data, ensure_ascii=False).encode()) + end


def delta(text, finish=None):
    return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}]}


USAGE = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}


class Log(list):
    """Stands for the call path."""

    def finish(self, answer):
        self.append(("finish", answer.usage and answer.usage[:2]))

    def broke(self, so_far, message, kind="outage"):
        self.append(("broke", kind))

    def abandon(self, so_far):
        self.append(("abandon", so_far.output_chars))


def relay(chunks, log, body=BODY):
    client = mock_client(
        lambda request: httpx.Response(200, headers={"content-type": "text/event-stream"}, content=chunks)
    )
    request = client.build_request("POST", URL, json=body)
    written = read_call(route_of(URL), request.content)
    exchange = WireExchange(Sender(httpx, httpx.Client.send, client, {}), request, written)
    exchange.request_for(None)
    return exchange.send().open(log)


def test_each_chunk_is_handed_on_before_the_next_is_read_and_the_end_after_the_call_is_stored():
    log = Log()
    events = [event(delta("a")), event(delta("b")), event(delta("", "stop")), event(USAGE), event(b"[DONE]")]

    def upstream():
        for number, chunk in enumerate(events):
            log.append(number)
            yield chunk

    for chunk in relay(upstream(), log).iter_bytes():
        log.append(chunk)
    assert log == [0, events[0], 1, events[1], 2, 3, 4, ("finish", (7, 2)), events[2] + events[4]]


@given(st.lists(st.text(max_size=8), max_size=5), st.sampled_from([b"\n\n", b"\r\n\r\n"]), st.integers(1, 40))
def test_the_bytes_are_the_same_however_they_were_cut(texts, end, size):
    parts = [*map(delta, texts), delta("", "stop"), USAGE, b"[DONE]"]
    content = b": keep-alive" + end + b"".join(event(part, end) for part in parts)
    log = Log()
    chunks = (content[start : start + size] for start in range(0, len(content), size))
    assert relay(chunks, log, BODY | {"stream_options": {"include_usage": True}}).read() == content
    assert log == [("finish", (7, 2))]


@pytest.mark.parametrize(
    ("parts", "outcome"),
    [
        ([delta("a"), delta("", "stop")], ("finish", None)),
        ([delta("a"), b"[DONE]"], ("finish", None)),
        ([delta("a")], ("broke", "outage")),
        ([delta("a"), {"error": {"code": 429, "message": "Slow down"}}], ("broke", "rate_limit")),
        ([{"error": {"type": "invalid_request_error", "message": "No"}}, b"[DONE]"], ("broke", "rejected")),
    ],
)
def test_how_a_stream_ends(parts, outcome):
    log, events = Log(), [event(part) for part in parts]
    assert relay(iter(events), log).read() == b"".join(events)
    assert log == [outcome]


@pytest.mark.parametrize("usage", [[USAGE], []], ids=["counted", "uncounted"])
def test_the_text_of_a_stream_is_there_for_spans_and_estimates(usage):
    log = Log()
    log.finish = log.append
    relay(map(event, [delta("ab"), delta("c"), delta("", "stop"), *usage, b"[DONE]"]), log).read()
    (answer,) = log
    assert answer.reply().text == "abc"
    assert answer.usage[:2] == (7, 2) if usage else (answer.usage, answer.output_chars) == (None, 3)


@pytest.mark.parametrize("read", [0, 1])
def test_a_stream_that_is_dropped_is_abandoned(read):
    log = Log()
    chunks = relay(iter([event(delta("abc")), event(delta("d"))]), log).iter_bytes()
    if read:
        next(chunks)
    del chunks
    gc.collect()
    assert log == [("abandon", 3 * read)]


@pytest.mark.parametrize("asked", [False, True])
def test_the_usage_chunk_reaches_only_a_caller_who_asked_for_it(asked):
    with Provider(prices=PRICES) as provider:
        client, extra = client_for("chat", provider), {"stream_options": {"include_usage": True}} if asked else {}
        trial = trial_of(
            lambda prompt: sum(not chunk.choices for chunk in start("chat", client, prompt, True, **extra)),
            bare("small"),
        )
    assert (trial.output, trial.cost) == (asked, pytest.approx(provider.billed))


def test_a_caller_that_stops_at_the_finish_reason_is_billed_exactly():
    with Provider(prices=PRICES) as provider:
        client = client_for("chat", provider)

        def agent(prompt):
            with start("chat", client, prompt, stream=True) as chunks:
                return any(chunk.choices[0].finish_reason for chunk in chunks)

        (call,) = trial_of(agent, bare("small")).calls
    assert (call.estimated, call.cost) == (False, pytest.approx(provider.billed))


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("fault", [Fault.cut_stream(), Fault.error_in_stream()], ids=["cut", "error"])
@pytest.mark.parametrize("wire", STREAMING)
def test_a_broken_stream_is_estimated_unscored_and_not_cached(wire, fault, is_async):
    with Provider(lambda request: fault, prices=PRICES) as provider:
        agent, model = asker(wire, provider, is_async, stream=True), provider.model("small", VENDORS[wire])
        broken = trial_of(agent, model, store="store")
        provider.script = lambda request: request.prompt
        assert trial_of(agent, model, store="store").score == 1
    assert (broken.status, broken.calls[0].estimated, broken.spent > 0) == ("unavailable", True, True)


@pytest.mark.parametrize("wire", ["chat", "responses", "messages"])
def test_a_stream_closed_early_is_estimated_and_still_scored(wire):
    with Provider(lambda request: Reply("word " * 50, chunk_delay=0.5), prices=PRICES) as provider:
        client = client_for(wire, provider, is_async=True)

        async def agent(prompt):
            async with await start(wire, client, prompt, stream=True) as chunks:
                await anext(chunks)
            return prompt

        trial = trial_of(agent, bare("small"))
    assert (trial.score, trial.calls[0].estimated, trial.spent > 0) == (1, True, True)
