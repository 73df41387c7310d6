"""A draft that ended in any but the normal way is in doubt, whatever it had said by then."""

import asyncio
import json

import httpx
import httpx2
import openai
import pytest

import rolecast
from core.serving.escalation.helpers import PRICES, reasons
from integrations.http.helpers import mock_client, user
from rolecast import Escalate


def chat(reason):
    return {"choices": [{"index": 0, "message": {"role": "assistant", "content": "First,"}, "finish_reason": reason}]}


def responses(reason):
    said = {"type": "message", "content": [{"type": "output_text", "text": "First,"}]}
    return {"output": [said], "status": "completed", "incomplete_details": reason and {"reason": reason}}


def messages(reason):
    return {"content": [{"type": "text", "text": "First,"}], "stop_reason": reason}


def gemini(reason):
    return {"candidates": [{"content": {"parts": [{"text": "First,"}]}, "finishReason": reason}]}


def run(agent):
    return rolecast.use({"agent": Escalate("small", to="large")}, prices=PRICES).run(agent, "q")


@pytest.mark.parametrize(
    ("path", "reply", "normal", "others"),
    [
        ("/chat/completions", chat, "stop", ["content_filter", "a_new_reason"]),
        ("/responses", responses, None, ["content_filter"]),
        ("/messages", messages, "stop_sequence", ["refusal", "pause_turn", "model_context_window_exceeded"]),
        ("/models/m:generateContent", gemini, "STOP", ["SAFETY", "RECITATION", "MALFORMED_FUNCTION_CALL"]),
    ],
)
def test_in_each_format(path, reply, normal, others):
    body = {"model": "m", "messages": user("q"), "input": "q", "contents": []}
    for reason in (normal, *others):
        client = mock_client(lambda request, reason=reason: httpx.Response(200, json=reply(reason)))
        served = run(lambda _, client=client: client.post(f"http://home/v1{path}", json=body))
        assert reasons(served) == ([] if reason == normal else ["stopped"])


def test_under_a_framework_that_does_not_pass_the_reason_on():
    agents = pytest.importorskip("agents")

    def answer(request):
        reason = "content_filter" if json.loads(request.content)["model"] == "small" else "stop"
        return httpx2.Response(200, json=chat(reason))

    http = httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
    client = openai.AsyncOpenAI(api_key="k", base_url="http://home/v1", http_client=http)
    agent = agents.Agent("agent", model=agents.OpenAIChatCompletionsModel("written", client))
    config = agents.RunConfig(tracing_disabled=True)
    assert reasons(run(lambda text: asyncio.run(agents.Runner.run(agent, text, run_config=config)))) == ["stopped"]
