"""Every format's calls and replies are read alike, so drafts compare and agents get a reply that they can read."""

import pytest

import rolecast
from integrations.http.helpers import PRICES, ask, client_for, start, trial_of
from rolecast import Escalate
from rolecast.testing import Provider, Reply, ToolCall
from rolecast_http._requests import prompt_of
from rolecast_http._routes import route_of

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = {
    "chat": [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}],
    "responses": [{"type": "function", "name": "find", "parameters": SCHEMA}],
    "messages": [{"name": "find", "input_schema": SCHEMA}],
    "gemini": [{"function_declarations": [{"name": "find", "parameters": SCHEMA}]}],
}
ONE, TWO, BAD = (ToolCall("find", {"order": order}) for order in (1, 2, "one"))
URLS = {
    "chat": "chat/completions",
    "responses": "responses",
    "messages": "messages",
    "gemini": "models/m:generateContent",
    "converse": "model/m/converse",
}
HISTORIES = {
    "converse": {
        "messages": [
            {"role": "user", "content": [{"text": "Go"}]},
            {"role": "assistant", "content": [{"toolUse": {"name": "find", "input": '{"order": 1}'}}]},
            {"role": "user", "content": [{"toolResult": {"content": [{"text": "Error: gone"}]}}]},
        ]
    },
    "chat": {
        "messages": [
            {"role": "user", "content": "Go"},
            {"role": "assistant", "tool_calls": [{"function": {"name": "find", "arguments": '{"order": 1}'}}]},
            {"role": "tool", "content": "Error: gone"},
        ]
    },
    "responses": {
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "Go"}]},
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "name": "find", "arguments": '{"order": 1}'},
            {"type": "function_call_output", "output": "Error: gone"},
        ]
    },
    "messages": {
        "messages": [
            {"role": "user", "content": "Go"},
            {"role": "assistant", "content": [{"type": "tool_use", "name": "find", "input": '{"order": 1}'}]},
            {"role": "user", "content": [{"type": "tool_result", "content": "Error: gone"}]},
        ]
    },
    "gemini": {
        "contents": [
            {"parts": [{"text": "Go"}]},
            {"role": "model", "parts": [{"functionCall": {"name": "find", "args": '{"order": 1}'}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "find", "response": {"output": "Error: gone"}}}]},
        ]
    },
}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("wire", TOOLS)
def test_drafts_are_compared_in_every_format(wire, stream):
    replies = {
        "same": ([ONE, TWO], Reply("Both.", tool_calls=[TWO, ONE])),
        "other": ([ONE, TWO], [ONE, ONE]),
        "bad": (BAD, BAD),
        "words": ("Nothing to find.", "No."),
    }

    async def script(request):
        return dict(zip(("small", "written"), replies[request.prompt], strict=True)).get(request.model, "Mine.")

    with Provider(script, prices=PRICES, gzip=True) as provider:
        client = client_for(wire, provider)

        def agent(prompt):
            if prompt != "same":
                return ask(wire, client, prompt, stream, tools=TOOLS[wire])
            reply = start(wire, client, prompt, stream, tools=TOOLS[wire])
            return any("find" in part.model_dump_json() for part in (reply if stream else [reply]))

        deployment = rolecast.use({"agent": Escalate(["small", "written"], to="large")}, prices=PRICES)
        runs = [deployment.run(agent, prompt) for prompt in replies]
    assert [(run.output, run.calls[-1].escalation.reason) for run in runs] == [
        (True, None),
        ("Mine.", "disagreement"),
        ("Mine.", "schema"),
        ("Nothing to find.", None),
    ]
    assert sum(run.cost for run in runs) == pytest.approx(provider.billed)


@pytest.mark.parametrize("wire", HISTORIES)
def test_a_history_is_read_alike(wire):
    form = route_of(f"http://127.0.0.1/v1/{URLS[wire]}").format
    messages = prompt_of(form, HISTORIES[wire]).messages
    assert [(each.role, each.text, [call[:2] for call in each.tool_calls]) for each in messages] == [
        ("user", "Go", []),
        ("assistant", "", [("find", '{"order": 1}')]),
        ("tool", "Error: gone", []),
    ]


def test_a_trial_keeps_a_digest_of_a_reply_and_not_its_text():
    with Provider(lambda request: "A private matter", prices=PRICES) as provider:
        client = client_for("chat", provider)
        (call,) = trial_of(lambda prompt: ask("chat", client, prompt), provider.model("small")).calls
    assert call.reading.flaw is None and "private" not in repr(call.reading).lower()
