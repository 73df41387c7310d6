"""What `prompt_cache=True` adds to a request, as the scripted provider receives it."""

import copy
import json

import httpx
import pytest

import rolecast
from integrations.http.transports.clients import bedrock
from rolecast import Model, Price
from rolecast.testing import Provider

LONG = "Be thorough. " * 500
MARK = {"cache_control": {"type": "ephemeral"}}
TOOL = {"name": "look", "input_schema": {"type": "object"}}


@pytest.fixture
def provider():
    with Provider(lambda request: "ok", prompt_cache="breakpoints") as provider:
        yield provider


def send(provider, name, path, body):
    vendor, _, name = name.partition(":")
    model, written = provider.model(name, vendor, prompt_cache=True), copy.deepcopy(body)
    with rolecast.use({"agent": model}):
        httpx.post(provider.base_url + path, json={"model": "written", **body}).raise_for_status()
    assert body == written
    return provider.ledger[-1]


def messages(provider, *turns, **body):
    listed = [{"role": ("user", "assistant")[at % 2], "content": content} for at, content in enumerate(turns)]
    return send(provider, "anthropic:claude", "/messages", {"max_tokens": 9, "messages": listed, **body})


def marked(entry):
    body = entry.body
    contents = [body.get("tools"), body.get("system"), *(message["content"] for message in body["messages"])]
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    return [block.get("text") or block.get("name") or block["type"] for block in blocks if "cache_control" in block]


def text(*texts):
    return [{"type": "text", "text": each} for each in texts]


@pytest.mark.parametrize(
    ("turns", "body", "expected"),
    [
        (["q"], {"system": "rules"}, ["rules"]),
        ([text("document", "q")], {"system": text("a", "b")}, ["b", "document"]),
        (["q"], {"tools": [TOOL]}, ["look", "q"]),
        (["q"], {"tools": [TOOL], "tool_choice": {"type": "tool", "name": "look"}}, ["look"]),
        (["1", "a", "2", "b", "3"], {"system": "rules", "tools": [TOOL]}, ["rules", "2", "3"]),
        (["1", "a", text("")], {}, ["1"]),
        (["1", "a", [{"type": "text", "text": "own", **MARK}], "b", "3"], {"system": "rules"}, ["own"]),
        (["1", "a", "2"], {"system": "rules", **MARK}, []),
    ],
)
def test_where_breakpoints_go(provider, turns, body, expected):
    assert marked(messages(provider, *turns, **body)) == expected


def test_a_turn_of_many_blocks_still_reads_the_turn_before(provider):
    first = messages(provider, LONG, tools=[TOOL])
    calls = [{"type": "tool_use", "id": f"c{n}", "name": "look", "input": {}} for n in range(15)]
    results = [{"type": "tool_result", "tool_use_id": f"c{n}", "content": "found"} for n in range(15)]
    second = messages(provider, LONG, calls, results, tools=[TOOL])
    assert second.usage.cache_read == first.usage.cache_write > 1500


def chat(provider, name, system="rules", question="q", **body):
    listed = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return send(provider, name, "/chat/completions", {"messages": listed, **body})


@pytest.mark.parametrize("name", ["openai:gpt-5-mini", "mistral:small"])
def test_the_cache_key_follows_the_instructions_unless_the_agent_set_one(provider, name):
    calls = [{}, {"question": "other"}, {"system": "other"}, {"prompt_cache_key": "mine"}]
    first, second, third, own = (chat(provider, name, **call).body["prompt_cache_key"] for call in calls)
    assert first == second != third
    assert own == "mine"


def test_the_conversation_header_follows_the_instructions(provider):
    calls = [{}, {"question": "other"}, {"system": "other"}]
    first, second, third = (chat(provider, "xai:grok", **call).headers["x-grok-conv-id"] for call in calls)
    assert first == second != third


def test_each_provider_gets_only_what_it_needs(provider):
    assert marked(chat(provider, "openrouter:anthropic/claude-haiku-4.5")) == ["rules"]
    assert "prompt_cache_breakpoint" in chat(provider, "openai:gpt-5.6").body["messages"][0]["content"][0]
    assert chat(provider, "openai:gpt-5.5").body["messages"][0]["content"] == "rules"
    assert chat(provider, "xai:grok").headers["x-grok-conv-id"]
    assert "prompt_cache_key" in send(provider, "xai:grok", "/responses", {"input": "q"}).body
    for name in ("groq:llama", "anthropic:claude"):
        assert "cache" not in json.dumps(chat(provider, name).body)


def test_instructions_become_a_message_with_a_breakpoint_unless_the_provider_keeps_the_history(provider):
    asked = {"instructions": "rules", "input": "q"}
    body = send(provider, "openai:gpt-6.2-sol", "/responses", asked).body
    ((rules,), question) = (item["content"] for item in body["input"])
    assert "instructions" not in body and "prompt_cache_breakpoint" in rules
    assert (rules["type"], rules["text"], question) == ("input_text", "rules", "q")
    for name, more in [("openai:gpt-5.5", {}), ("openai:gpt-6.2-sol", {"conversation": "c"})]:
        assert send(provider, name, "/responses", asked | more).body["instructions"] == "rules"


def test_a_format_that_cannot_cache_is_reported(provider):
    def agent(question):
        body = {"model": "written", "messages": [{"role": "user", "content": question}]}
        return httpx.post(f"{provider.base_url}/chat/completions", json=body).json()

    models = {"agent": [provider.model("claude", "anthropic", prompt_cache=True, price=Price(1, 1))]}
    result = rolecast.optimize(agent, dataset=[("q", "ok")], models=models, score="exact", baseline=False)
    assert any("did nothing for claude" in note for note in result.notes)


@pytest.mark.filterwarnings("ignore:The verdict")
def test_it_travels_in_a_combo_file_and_to_a_proxy(provider):
    model = Model("anthropic:claude", base_url=provider.url, prompt_cache=True, price=Price(1, 1))
    assert model.label == "anthropic:claude(prompt_cache=True)"

    def agent(question):
        body = {
            "model": "written",
            "max_tokens": 9,
            "system": LONG,
            "messages": [{"role": "user", "content": question}],
        }
        return httpx.post(f"{provider.base_url}/messages", json=body).json()["content"][0]["text"]

    result = rolecast.optimize(agent, dataset=[("q", "ok")], models={"agent": [model]}, score="exact", baseline=False)
    path = result.export("combo.yaml")
    assert "version: 3" in path.read_text()
    assert rolecast.use(path).run(agent, "another").calls[0].usage.cache_read > 1500
    assert "cache_control_injection_points" in result.export("proxy.yaml", format="litellm").read_text()


def test_the_scripted_provider_refuses_a_fifth_breakpoint(provider):
    content = [{"type": "text", "text": "x", **MARK}] * 5
    body = {"model": "claude", "max_tokens": 9, "messages": [{"role": "user", "content": content}]}
    assert httpx.post(f"{provider.base_url}/messages", json=body).status_code == 400


@pytest.mark.parametrize(("name", "points"), [("us.anthropic.claude-x", 3), ("amazon.nova-x", 1), ("meta.llama-x", 0)])
def test_bedrock_gets_cache_points_and_its_conversations_cost_what_is_billed(provider, name, points):
    client = bedrock(provider.url)
    tools = {"tools": [{"toolSpec": {"name": "look", "inputSchema": {"json": {"type": "object"}}}}]}

    def agent(question):
        listed = []
        for turn in range(4):
            listed.append({"role": "user", "content": [{"text": f"{question} {turn} " * 900}]})
            reply = client.converse(modelId="written", system=[{"text": LONG}], messages=listed, toolConfig=tools)
            listed.append(reply["output"]["message"])
        return "ok"

    price = Price(3, 15, cache_read=0.3, cache_write=3.75)
    models = {"agent": [Model(f"bedrock:{name}", base_url=provider.url, price=price, prompt_cache=True)]}
    result = rolecast.optimize(
        agent, dataset=[("p", "ok"), ("q", "ok")], models=models, score="exact", baseline=False, tools="live"
    )
    assert max(json.dumps(entry.body).count("cachePoint") for entry in provider.ledger) == points
    assert sum(entry.usage.cache_read > 0 for entry in provider.ledger) == (7 if points else 0)
    assert 2 * result.best.cost == pytest.approx(result.spent, rel=0.01)
