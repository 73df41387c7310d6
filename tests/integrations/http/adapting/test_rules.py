"""Each of the scripted provider's rules refuses the call as written, which then goes through adapted."""

import base64
import json
import math
import warnings

import httpx
import pytest

import rolecast
from integrations.http.helpers import TLS, VENDORS, asker, client_for, search, user
from rolecast import Model, Price
from rolecast.testing import Provider, ToolCall
from rolecast.testing._rules import RULES
from rolecast_http import _adapting

SCHEMA = {"type": "object", "properties": {"sum": {"type": "integer", "minimum": 0}}}
LOOSE = {"type": "json_schema", "json_schema": {"name": "Sum", "schema": SCHEMA}}
STRICT = {"type": "json_schema", "json_schema": LOOSE["json_schema"] | {"strict": True}}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in ("add", "subtract")]
CALL = {"id": "call_0123456789", "type": "function", "function": {"name": "add", "arguments": "{}"}}
HISTORY = [
    *user("2+2?"),
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": CALL["id"], "content": "4"},
]
SYSTEM = {"role": "system", "content": "Be brief."}
PREFILLED = [*user("2+2?"), {"role": "assistant", "content": "It is"}]
THINKING = {"type": "enabled", "budget_tokens": 1024}
BLOCKS = [
    *user("2+2?"),
    {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "add", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "4"}]},
]
PARTS = [
    {"role": "model", "parts": [{"functionCall": {"name": "add", "args": {}}}]},
    {"role": "user", "parts": [{"functionResponse": {"name": "add", "response": {"result": "4"}}}]},
]
SHORT = json.loads(json.dumps(HISTORY).replace(CALL["id"], "abcdefghi"))
LIVE = {"add": "live", "subtract": "live"}
CASES = {
    "claude_json_object": ("claude-haiku-4-5", {"response_format": {"type": "json_object"}}, "in words alone"),
    "claude_loose_schema": ("claude-haiku-4-5", {"response_format": LOOSE}, "made strict"),
    "claude_schema_bounds": ("claude-haiku-4-5", {"response_format": STRICT}, "made strict"),
    "claude_limit_under_budget_chat": ("claude-haiku-4-5", {"max_tokens": 9, "thinking": THINKING}, "budget is added"),
    "claude_limit_under_budget_messages": ("claude-haiku-4-5", {"thinking": THINKING}, "budget is added"),
    "claude_thinking_block": (
        "claude-haiku-4-5",
        {"thinking": THINKING, "messages": BLOCKS, "max_tokens": 2000},
        "thinking is left out",
    ),
    "claude_prefill": ("claude-opus-5", {"messages": PREFILLED}, "a user's turn is added"),
    "claude_effort_level": ("claude-opus-4-6", {"output_config": {"effort": "xhigh"}}, "effort is set to max"),
    "deepseek_json_schema": ("deepseek-chat", {"response_format": LOOSE}, "plain JSON mode"),
    "deepseek_json_unmentioned": ("deepseek-chat", {"response_format": {"type": "json_object"}}, "also asked for in"),
    "deepseek_developer_role": ("deepseek-chat", {"messages": [SYSTEM | {"role": "developer"}]}, "sent as system"),
    "deepseek_reasoning_content": ("deepseek-v4-flash", {"messages": HISTORY}, "no reasoning_content get a"),
    "deepseek_forced_tool": ("deepseek-v4-flash", {"tools": TOOLS, "tool_choice": TOOLS[0]}, "demanded in words"),
    "gemini_signature_chat": ("gemini-3-flash", {"messages": HISTORY}, "no thought_signature get a"),
    "gemini_signature": ("gemini-3-flash", {"contents": PARTS}, "no thought_signature get a"),
    "gemini_no_thinking": (
        "gemini-2.5-flash",
        {"generationConfig": {"thinkingConfig": {"thinkingBudget": 0}}},
        "set to 1,024",
    ),
    "groq_limit": ("llama-3.3-70b-versatile", {"max_tokens": 64000}, "lowered to 32,768"),
    "mistral_call_id": ("mistral-small", {"messages": HISTORY}, "nine letters"),
    "mistral_name": ("mistral-small", {"messages": [{"role": "user", "content": "?", "name": "a"}]}, "name is left"),
    "mistral_user_after_tool": ("devstral-medium", {"messages": [*SHORT, *user("And?")]}, "alternate"),
    "mistral_last_role": ("ministral-8b", {"messages": PREFILLED}, "a user's turn is added"),
    "openai_limit": ("gpt-4o-mini", {"max_completion_tokens": 32000}, "lowered to 16,384"),
    "openai_logprobs": ("gpt-5-nano", {"logprobs": True, "top_logprobs": 3}, "logprobs is left out"),
    "openai_stop": ("gpt-5-mini", {"stop": ["END"]}, "cut at the stop sequence"),
    "openai_system_role": ("o1-mini", {"messages": [SYSTEM, *user("?")]}, "user's"),
    "openai_tools_with_effort": ("gpt-5.6-luna", {"tools": TOOLS, "reasoning_effort": "low"}, "set to none"),
    "qwen_late_system_message": ("Qwen/Qwen3.6-27B", {"messages": [*user("?"), SYSTEM]}, "joined into one"),
}


def post(provider, wire, model, fields):
    path, body = {
        "chat": ("/v1/chat/completions", {"model": model, "messages": user("2+2?")}),
        "messages": ("/v1/messages", {"model": model, "messages": user("2+2?"), "max_tokens": 99}),
        "gemini": (f"/v1beta/models/{model}:generateContent", {"contents": [{"parts": [{"text": "2+2?"}]}]}),
    }[wire]
    with httpx.Client(verify=TLS) as client:
        return client.post(provider.url + path, json=body | fields)


@pytest.mark.parametrize(("case", "rule"), RULES.items(), ids=list(RULES))
def test_a_refused_call_is_adapted_and_production_sends_the_same_at_once(case, rule, monkeypatch):
    name, fields, said = CASES[case]
    with Provider(lambda request: "4", rules=True) as provider:
        refused = post(provider, rule.wire, name, fields)
        assert (refused.status_code, refused.json()["error"]["message"]) == (rule.status, rule.message)

        def agent(_):
            return post(provider, rule.wire, "written", fields).status_code

        result = search(agent, Model(name, price=Price(1, 1)), prompts=[200], budget=math.inf, tools=LIVE)
        assert result.best.score == 1
        assert said in " ".join(result.adaptations[name]) and said in " ".join(result.details().split())

        measured, calls = provider.ledger[-1].body, len(provider.ledger)
        monkeypatch.setattr(_adapting, "_learnt", {})
        with warnings.catch_warnings(action="ignore"), rolecast.use(result.export("combo.yaml")):
            agent(None)
        assert [entry.body for entry in provider.ledger[calls:]] == [measured]


@pytest.mark.parametrize(("case", "rule"), RULES.items(), ids=list(RULES))
def test_a_refused_call_is_adapted_under_a_cap_too(case, rule):
    name, fields, _ = CASES[case]
    with Provider(lambda request: "4", rules=True) as provider:

        def agent(_):
            return post(provider, rule.wire, "written", fields).status_code

        result = search(agent, Model(name, price=Price(1, 1)), prompts=[200], tools=LIVE)
        assert result.best.score == 1 and provider.ledger[-1].request.max_tokens
        with warnings.catch_warnings(action="ignore"), rolecast.use(result.export("combo.yaml")):
            assert agent(None) == 200


def tool_loop(wire, client, stream):
    """Writes the assistant's turn out by hand, without the state that came with it."""

    def chat(question):
        reply = client.chat.completions.create(model="written", messages=user(question), tools=TOOLS, stream=stream)
        turns = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
        id = next(turn.tool_calls[0].id for turn in turns if turn.tool_calls)
        turn, result = {"role": "assistant", "tool_calls": [CALL | {"id": id}]}, HISTORY[2] | {"tool_call_id": id}
        client.chat.completions.create(model="written", messages=[*user(question), turn, result], tools=TOOLS)

    def messages(question):
        asked = {"model": "written", "max_tokens": 2000, "tools": [{"name": "add", "input_schema": SCHEMA}]}
        reply = client.messages.create(messages=user(question), stream=stream, **asked)
        blocks = (
            [each.content_block for each in reply if each.type == "content_block_start"] if stream else reply.content
        )
        turns = json.loads(json.dumps(BLOCKS[1:]).replace('"t"', json.dumps(blocks[-1].id)))
        client.messages.create(messages=[*user(question), *turns], **asked)

    def gemini(question):
        asked = [{"role": "user", "parts": [{"text": question}]}]
        first = client.models.generate_content_stream if stream else client.models.generate_content
        list(first(model="written", contents=asked))
        client.models.generate_content(model="written", contents=[*asked, *PARTS])

    return {"chat": chat, "messages": messages, "gemini": gemini}[wire]


def calls_a_tool(request):
    return "4" if request.tool_results else ToolCall("add", {"sum": request.prompt})


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize(
    ("wire", "name"),
    [("chat", "deepseek-v4"), ("chat", "gemini-3-pro"), ("messages", "claude-haiku-4-5"), ("gemini", "gemini-3-pro")],
)
def test_each_conversation_gets_its_own_reasoning_state_back(wire, name, stream):
    with Provider(calls_a_tool, rules=True) as provider:
        model = provider.model(name, VENDORS[wire], params={"thinking": THINKING} if wire == "messages" else {})
        agent = tool_loop(wire, client_for(wire, provider), stream)
        result = search(agent, model, prompts=["a", "b"], score=lambda expected, output: 1, budget=math.inf, tools=LIVE)
        with rolecast.use({"agent": model}):
            agent("c")
            agent("d")
    assert {entry.status for entry in provider.ledger} == {200}
    seconds = [entry for entry in provider.ledger if entry.request.tool_results]
    assert len(seconds) == 4
    for entry in seconds:
        state = base64.urlsafe_b64encode(f'Why I call {{"sum": "{entry.prompt}"}}'.encode()).decode()
        assert state in json.dumps(entry.body)
    assert "reasoning state is sent back" in str(result.adaptations)


def test_reasoning_state_comes_from_a_cached_call_too_and_reaches_no_other_model():
    with Provider(calls_a_tool, rules=True) as provider:
        client = client_for("chat", provider)

        def agent(question, then=None):
            reply = client.chat.completions.create(model="written", messages=user(question), tools=TOOLS)
            history = json.loads(json.dumps(HISTORY).replace(CALL["id"], reply.choices[0].message.tool_calls[0].id))
            for role in then or ():
                with rolecast.role(role):
                    client.chat.completions.create(model="written", messages=history)
            return question

        thinker = provider.model("deepseek-v4")
        search(agent, thinker, store="store", budget=math.inf, tools=LIVE)
        roles = {"agent": [thinker], "other": [provider.model("plain")]}
        search(lambda question: agent(question, then=list(roles)), roles, store="store", budget=math.inf, tools=LIVE)
    _, own, other = [entry.body["messages"] for entry in provider.ledger]
    assert len(own[1]["reasoning_content"]) > 1 and "reasoning_content" not in other[1]


def test_deepseek_takes_a_call_in_the_responses_format():
    with Provider() as provider:
        assert search(asker("responses", provider), provider.model("deepseek-v4-flash", "deepseek")).best.score == 1
    assert [entry.wire for entry in provider.ledger] == ["responses"]
