"""The facts that the call path is told: cache keys, bounds, usage, and what a refusal teaches."""

import base64
import json

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from integrations.http.helpers import user
from rolecast import Model
from rolecast._adapters import Usage
from rolecast_http._exchange import WireExchange, read_call
from rolecast_http._replies import ReplyBody
from rolecast_http._routes import Sender, route_of

CHAT = {"model": "m", "messages": user("hi")}
RESPONSES = {"model": "m", "input": "hi", "max_output_tokens": 10}
GEMINI_PATH = "/models/m:generateContent"


def facts(body, path="/chat/completions", headers=None, model=None, origin="http://own.test"):
    request = httpx.Request("POST", f"{origin}/v1{path}", json=body, headers=headers)
    written = read_call(route_of(str(request.url)), request.content)
    return WireExchange(Sender(httpx, None, None, {}), request, written).request_for(model)


def test_the_fingerprint_ignores_what_cannot_change_the_answer():
    volatile = {"authorization": "k", "x-stainless-retry-count": "1", "idempotency-key": "a", "traceparent": "b"}
    same = [
        facts(CHAT),
        facts(dict(reversed(CHAT.items())), "/chat/completions?key=secret", volatile),
        facts(CHAT | {"user": "u", "prompt_cache_key": "run-1"}),
        facts(CHAT | {"model": "other"}, model=Model("m")),
    ]
    assert len({request.fingerprint() for request in same}) == 1


def test_the_fingerprint_covers_what_can():
    different = [
        facts(CHAT),
        facts(CHAT | {"stream": True}),
        facts(CHAT, "/messages"),
        facts(CHAT, "/chat/completions?api-version=2"),
        facts(CHAT, headers={"anthropic-beta": "x"}),
        facts(CHAT, model=Model("m", params={"temperature": 0})),
        facts(CHAT, model=Model("m", base_url="http://other.test/v1")),
        facts({"contents": []}, GEMINI_PATH),
        facts({"contents": []}, GEMINI_PATH, model=Model("other")),
    ]
    assert len({request.fingerprint() for request in different}) == len(different)


@pytest.mark.parametrize(
    ("extra", "cached", "bounded"),
    [
        ({}, True, True),
        ({"previous_response_id": "resp_1"}, True, False),
        ({"conversation": "conv_1"}, False, False),
        ({"background": True}, False, True),
        ({"prompt": {"id": "pmpt_1"}}, False, False),
        ({"prompt": {"id": "pmpt_1", "version": "2"}}, True, False),
        ({"tools": [{"type": "web_search"}]}, True, False),
        ({"tools": [{"type": "mcp"}]}, False, False),
        ({"tools": [{"type": "function", "parameters": {"properties": {"file_id": {"type": "string"}}}}]}, True, True),
        ({"input": user([{"type": "input_file", "file_id": "file-1"}])}, True, False),
    ],
)
def test_state_on_the_provider(extra, cached, bounded):
    request = facts(RESPONSES | extra, "/responses")
    assert (request.fingerprint() is not None, request.can_limit) == (cached, cached)
    assert (request.max_output_tokens, request.unbounded_input) == (10, not bounded)


def test_the_output_bound_covers_every_choice():
    assert facts(CHAT).max_output_tokens is None
    assert facts(CHAT | {"max_tokens": 10, "n": 3}).max_output_tokens == 30
    limited = CHAT | {"max_completion_tokens": 10}
    assert facts(limited, model=Model("ollama:m")).max_output_tokens == 10
    assert facts(limited, origin="http://own.test:11434").max_output_tokens is None
    config = {"maxOutputTokens": 10, "candidateCount": 2}
    assert facts({"contents": [], "generationConfig": config}, GEMINI_PATH).max_output_tokens == 20


@given(st.lists(st.text(st.characters(codec="utf-8")), max_size=6))
def test_the_input_bound_allows_a_token_for_every_byte_of_text(texts):
    body = {"model": "m", "messages": [{"role": "user", "content": text} for text in texts]}
    assert facts(body).input_tokens() >= sum(len(text.encode()) + 8 for text in texts)


PIXELS = base64.b64encode(bytes(600_000)).decode()


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXELS}"}},
        {"type": "image_url", "image_url": {"url": "http://own.test/cat.png"}},
        {"type": "input_image", "image_url": f"data:image/png;base64,{PIXELS}"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXELS}},
        {"inlineData": {"mimeType": "image/png", "data": PIXELS}},
        {"type": "input_audio", "input_audio": {"format": "wav", "data": PIXELS}},
    ],
    ids=range(6),
)
def test_media_count_as_media(part):
    assert 3000 < facts(CHAT | {"messages": user([part])}).input_tokens() < 12_000


@pytest.mark.parametrize(
    ("model", "part", "least"),
    [
        ("gpt-4o-mini", {"type": "image_url", "image_url": {"url": "http://own.test/cat.png"}}, 48_169),
        ("openai/gpt-5-nano", {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}, 3779),
        ("claude-haiku-4-5", {"type": "image", "source": {"media_type": "image/png", "data": "AAAA"}}, 4784),
        ("m", {"type": "document", "source": {"media_type": "text/plain", "data": "a" * 900}}, 900),
        ("gpt-5.6", {"type": "image_url", "image_url": {"url": "http://own.test/cat.png"}}, 48_169),
        ("gpt-4o", {"type": "input_audio", "input_audio": {"format": "flac", "data": "AAAA"}}, None),
        ("gpt-4o", {"type": "file", "file": {"file_data": "AAAA"}}, None),
        ("gpt-4o", {"type": "video_url", "video_url": {"url": "http://own.test/cat.mp4"}}, None),
    ],
)
def test_images_are_bounded_and_other_media_are_not(model, part, least):
    request = facts({"model": model, "max_tokens": 9, "messages": user([part])})
    assert request.unbounded_input == (least is None)
    assert request.input_tokens() + request.presumed_tokens >= (least or 0)


def test_base64_in_the_text_counts_as_text():
    assert facts(CHAT | {"messages": user(f"data:image/png;base64,{PIXELS}")}).input_tokens() > len(PIXELS)


@pytest.mark.parametrize(
    ("path", "reply", "usage"),
    [
        (
            "/messages",
            '{"usage": {"input_tokens": 5, "cache_read_input_tokens": 10, "cache_creation_input_tokens": 20,'
            '"output_tokens": 7, "cache_creation": {"ephemeral_1h_input_tokens": 15},'
            '"server_tool_use": {"web_search_requests": 2}}}',
            Usage(35, 7, cache_read=10, cache_write=20, cache_write_1h=15, web_searches=2),
        ),
        (
            "/responses",
            '{"usage": {"input_tokens": 5, "output_tokens": 7}, "output": [{"type": "web_search_call"},'
            '{"type": "web_search_call", "action": {"type": "open_page"}}]}',
            Usage(5, 7, web_searches=1),
        ),
        (
            "/chat/completions",
            '{"usage": {"prompt_tokens": 5, "completion_tokens": 7, "total_tokens": 42, "prompt_cache_hit_tokens": 2}}',
            Usage(5, 37, cache_read=2, reasoning=30),
        ),
        (
            GEMINI_PATH,
            '[{"usageMetadata": {"promptTokenCount": 5, "toolUsePromptTokenCount": 3, "thoughtsTokenCount": 9},'
            '"candidates": [{"groundingMetadata": {"webSearchQueries": ["a", "b"]}}]}]',
            Usage(8, 9, reasoning=9, web_searches=2),
        ),
        ("/chat/completions", '{"usage": {"prompt_tokens": 0, "completion_tokens": 0}}', None),
    ],
)
def test_usage(path, reply, usage):
    assert ReplyBody(route_of(f"http://own.test{path}").format, reply.encode(), streamed=False).answer().usage == usage


FIELDS = "usage usageMetadata choices candidates content parts output message delta response type error model text"
JUNK = st.recursive(
    st.none() | st.integers() | st.floats() | st.sampled_from(["", "message_delta", "response.completed"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS.split()), inner, max_size=4),
)


@given(st.dictionaries(st.sampled_from(FIELDS.split()), JUNK))
def test_an_odd_reply_gives_no_usage_rather_than_an_exception(reply):
    for path in ("/chat/completions", "/responses", "/messages", GEMINI_PATH):
        form = route_of(f"http://own.test{path}").format
        content = json.dumps(reply).encode()
        for body in (ReplyBody(form, content, streamed=False), ReplyBody(form, b"data: " + content, streamed=True)):
            assert body.answer().usage is None and body.message().role == "assistant"


def test_a_chat_reply_whose_content_is_in_parts_is_read_without_its_thinking():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "4"}]
    content = json.dumps({"choices": [{"message": {"content": parts}}]}).encode()
    assert ReplyBody(route_of("http://own.test/chat/completions").format, content, streamed=False).message().text == "4"
