"""A call is given the form that its model takes: another API, a last turn of the user's, a tool's image moved."""

import json
import warnings

import httpx
import httpx2
import openai
import pytest

import rolecast
from integrations.http.helpers import bare, client_for, mock_client, search, user
from rolecast import Price
from rolecast.testing import Fault, Provider, ToolCall
from rolecast_http import _adapting

TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
ONLY_THERE = "Function tools with reasoning_effort are not supported in /v1/chat/completions. To use function tools, "
ONLY_THERE += "use /v1/responses or set reasoning_effort to 'none'."
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}


def always_reasons(request):
    if request.wire != "chat":
        return request.tool_results[0] if request.tool_results else ToolCall("add", {"a": 2})
    if request.body.get("reasoning_effort") == "none":
        return Fault.rejected("'reasoning_effort' does not support 'none'. Supported values are: 'low' and 'high'.")
    return Fault.rejected(ONLY_THERE)


def tool_loop(client, stream=False, **options):
    def say(turns):
        asked = {"model": "written", "messages": turns, "tools": TOOLS, **options}
        if not stream:
            return client.chat.completions.create(**asked).choices[0].message
        chunks = list(client.chat.completions.create(**asked, stream=True))
        assert chunks[-1].choices[0].finish_reason in ("stop", "tool_calls")
        return chunks[0].choices[0].delta

    def agent(question):
        turns = [{"role": "system", "content": "Add."}, *user(question)]
        while (said := say(turns)).tool_calls:
            (call,) = said.tool_calls
            assert (call.function.name, json.loads(call.function.arguments)) == ("add", {"a": 2})
            turns += [said.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": question}]
        return said.content

    return agent


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_tools_go_through_responses_at_the_agents_effort_and_production_goes_there_at_once(stream, monkeypatch):
    with Provider(always_reasons, prices={"small": Price(1, 2)}) as provider:
        agent = tool_loop(client_for("chat", provider), stream, reasoning_effort="high", max_tokens=500)
        result = search(agent, bare("small"), store="store")
        assert result.best.score == 1 and result.spent == pytest.approx(provider.billed)
        assert result.adaptations["small"] == ["the call goes through the Responses API"]
        sent = provider.ledger[-1].body
        assert (sent["reasoning"], sent["store"], sent["tools"][0]["strict"]) == ({"effort": "high"}, False, False)
        assert sent["max_output_tokens"] == 500

        calls = len(provider.ledger)
        monkeypatch.setattr(_adapting, "_learnt", {})
        assert search(agent, bare("small"), store="store", study="cached").best.score == 1
        with warnings.catch_warnings(action="ignore"), rolecast.use(result.export("combo.yaml")):
            assert agent("5") == "5"
        assert [entry.wire for entry in provider.ledger[calls:]] == ["responses"] * 2


def test_on_azure_the_detour_takes_images_schemas_and_the_models_reasoning():
    sent, thought = [], {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "abc"}
    call = {"type": "function_call", "call_id": "call_0123456789abcdef", "name": "add", "arguments": '{"a": 2}'}

    def answer(request):
        if request.url.path != "/openai/v1/responses":
            return httpx2.Response(400, json={"error": {"message": ONLY_THERE}})
        sent.append(json.loads(request.content))
        said = {"type": "message", "content": [{"type": "output_text", "text": "4"}]}
        output = [said] if len(sent) > 1 else [thought, call]
        return httpx2.Response(200, json={"output": output, "usage": {"input_tokens": 9, "output_tokens": 3}})

    http = mock_client(answer, httpx2)
    client = openai.AzureOpenAI(api_key="k", azure_endpoint="http://home", api_version="2024-10-21", http_client=http)
    schema = {"type": "json_schema", "json_schema": {"name": "Sum", "schema": {}}}
    with rolecast.use({"agent": bare("small", params={"reasoning_effort": "low"})}):
        assert tool_loop(client, response_format=schema, tool_choice=TOOLS[0])([IMAGE]) == "4"
    last, image = sent[-1], {"type": "input_image", "image_url": IMAGE["image_url"]["url"], "detail": "low"}
    assert last["input"][1:4] == [{"role": "user", "content": [image]}, thought, call]
    assert (last["model"], last["reasoning"], last["tool_choice"]["name"]) == ("small", {"effort": "low"}, "add")
    assert last["text"] == {"format": {"type": "json_schema", "name": "Sum", "schema": {}}}


def test_where_a_proxy_has_no_responses_the_first_refusal_stands():
    def answer(request):
        status, message = (404, "Not Found") if request.url.path.endswith("responses") else (400, ONLY_THERE)
        return httpx2.Response(status, json={"error": {"message": message}})

    client = openai.OpenAI(api_key="k", base_url="http://home/v1", http_client=mock_client(answer, httpx2))
    (trial,) = search(tool_loop(client), bare("small")).trials
    assert trial.cause == "rejected" and "Function tools" in trial.error


def posted(path, body, complaint):
    """What a provider that refuses the first request gets in the end."""
    sent = []

    def answer(request):
        sent.append(json.loads(request.content))
        return httpx.Response(200, json={}) if sent[1:] else httpx.Response(400, json={"error": {"message": complaint}})

    with rolecast.use({"agent": bare("small")}):
        assert mock_client(answer).post(f"http://home/v1{path}", json={"model": "m", **body}).status_code == 200
    return sent[-1]


@pytest.mark.parametrize(
    ("path", "key", "last", "added"),
    [
        ("/chat/completions", "messages", {"role": "assistant", "content": "Hi"}, user("Continue.")[0]),
        ("/responses", "input", {"role": "assistant", "content": "Hi"}, user("Continue.")[0]),
        (
            "/models/m:generateContent",
            "contents",
            {"role": "model"},
            {"role": "user", "parts": [{"text": "Continue."}]},
        ),
        (
            "/interactions",
            "input",
            {"type": "model_output"},
            {"type": "user_input", "content": [{"type": "text", "text": "Continue."}]},
        ),
    ],
)
def test_a_history_that_ends_on_the_models_turn_gets_one_of_the_users(path, key, last, added):
    assert posted(path, {key: [last]}, "Requests ending with a model turn are not supported.")[key] == [last, added]


def test_a_tools_image_follows_the_last_result_of_its_turn():
    results = [
        {"role": "tool", "tool_call_id": "a", "content": [{"type": "text", "text": "The page:"}, IMAGE]},
        {"role": "tool", "tool_call_id": "b", "content": "ok"},
    ]
    complaint = "Image URLs are only allowed for messages with role 'user'."
    first, second, moved = posted("/chat/completions", {"messages": results}, complaint)["messages"]
    assert first["content"].startswith("The page:") and second == results[1]
    assert (moved["role"], moved["content"][1:]) == ("user", [IMAGE])
