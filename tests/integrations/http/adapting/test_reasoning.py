"""Reasoning goes back to the model that made it, to no other, and not to an agent that didn't ask for it."""

import itertools
import json
import math

import anthropic
import httpx
import httpx2
import openai
import pytest

import rolecast
from integrations.http.helpers import bare, mock_client, search, user
from rolecast import Model, Price
from rolecast_http import _reasoning

USAGE = {"input_tokens": 9, "output_tokens": 3}
STALE = "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation."
TOOLS = [{"name": "add", "input_schema": {"type": "object"}}]
NUMBERS = itertools.count(10**20)


@pytest.fixture(autouse=True)
def nothing_kept(monkeypatch):
    monkeypatch.setattr(_reasoning, "_in_production", _reasoning._Memory())


def refusal(message, status=400):
    return httpx2.Response(status, json={"error": {"message": message}})


def events(*data):
    text = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in data)
    return httpx2.Response(200, text=text, headers={"content-type": "text/event-stream"})


def blocks_in(body):
    return [block for turn in body["messages"] if isinstance(turn["content"], list) for block in turn["content"]]


class Claude:
    """Its model "thinker" thinks unasked, and binds each block to the system prompt."""

    def __init__(self):
        self.sent, self.signed = [], {}
        self.client = anthropic.Anthropic(api_key="k", http_client=mock_client(self.answer, httpx2))

    def answer(self, request):
        self.sent.append(body := json.loads(request.content))
        owner = (body["model"], body.get("system"))
        if any(self.signed.get(each["signature"]) != owner for each in blocks_in(body) if "signature" in each):
            return refusal(STALE)
        call = {"type": "tool_use", "id": f"toolu_{next(NUMBERS)}", "name": "add", "input": {}}
        content = [call if body.get("tools") else {"type": "text", "text": "4"}]
        if body["model"] == "thinker":
            self.signed[signature := f"a/b+{next(NUMBERS)}=="] = owner
            content.insert(0, {"type": "thinking", "thinking": "", "signature": signature})
        message = {"id": "m", "type": "message", "role": "assistant", "model": body["model"], "usage": USAGE}
        if not body.get("stream"):
            return httpx2.Response(200, json=message | {"content": content, "stop_reason": "end_turn"})
        middle = []
        for index, block in enumerate(content):
            middle += [{"type": "content_block_start", "index": index, "content_block": block}]
            middle += [{"type": "content_block_stop", "index": index}]
        end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE}
        start = {"type": "message_start", "message": message | {"content": []}}
        return events(start, *middle, end, {"type": "message_stop"})

    def ask(self, messages, stream=False, model="written", **options):
        options |= {"model": model, "messages": messages, "max_tokens": 3000}
        if not stream:
            return self.client.messages.create(**options)
        with self.client.messages.stream(**options) as reply:
            return reply.get_final_message()

    def loop(self, systems, **options):
        turns = user("2+2?")
        for system in systems:
            reply = self.ask(turns, system=system, tools=TOOLS, **options)
            result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "4"}
            turns += [{"role": "assistant", "content": reply.to_dict()["content"]}, *user([result])]
        return turns


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_the_answer_is_first_for_an_agent_that_asked_for_no_thinking_also_from_the_cache(stream):
    claude = Claude()
    for study in ("live", "cached"):
        result = search(
            lambda _: claude.ask(user("2+2?"), stream).content[0].text,
            bare("thinker"),
            ["4"],
            store="store",
            study=study,
        )
        assert result.best.score == 1 and "left out of the reply" in str(result.adaptations)
    assert len(claude.sent) == 1


@pytest.mark.parametrize("asked", [{"thinking": {"type": "adaptive"}}, {"model": "claude-opus-5-5"}])
def test_an_agent_that_is_used_to_thinking_gets_it(asked):
    with rolecast.use({"agent": bare("thinker")}):
        assert [block.type for block in Claude().ask(user("2+2?"), **asked).content] == ["thinking", "text"]


@pytest.mark.parametrize("asked", [{}, {"stream": True}, {"thinking": {"type": "adaptive"}}])
def test_only_the_blocks_of_another_prompt_are_dropped_and_only_one_call_is_refused(asked):
    claude = Claude()
    with rolecast.use({"agent": bare("thinker")}):
        claude.loop(["Plan.", "Plan.", "Act.", "Act."], **asked)
    thoughts = [sum(block["type"] == "thinking" for block in blocks_in(body)) for body in claude.sent]
    assert thoughts == [0, 1, 2, 0, 1]


def test_a_role_as_written_is_rid_of_a_swapped_roles_thinking_but_the_baseline_runs_as_it_is():
    claude = Claude()

    def agent(question):
        with rolecast.role("first"):
            turns = claude.loop(["Plan."], model="claude-opus-5")
        with rolecast.role("second"):
            return claude.ask(turns).content[0].text

    options = {"prices": {"written": Price(1, 1)}, "budget": math.inf}
    assert search(agent, {"first": [bare("thinker")]}, ["4"], **options).best.score == 1

    def stale(question):
        return claude.loop(["Plan.", "Act."], model="thinker") and question

    (baseline,) = [t for t in search(stale, bare("small"), baseline=True, **options).trials if t.name == "baseline"]
    assert baseline.cause == "rejected" and "bound to a different conversation" in baseline.error


def test_thinking_is_turned_off_in_the_way_that_the_provider_names():
    claude = Claude()

    def answer(request):
        if json.loads(request.content)["thinking"] == {"type": "disabled"}:
            return refusal('To turn thinking off, send "thinking": {"type": "between_tools"} instead.')
        return claude.answer(request)

    claude.client = anthropic.Anthropic(api_key="k", http_client=mock_client(answer, httpx2))
    with rolecast.use({"agent": bare("small")}):
        claude.ask(user("2+2?"), thinking={"type": "disabled"})
    assert claude.sent[0]["thinking"] == {"type": "between_tools"}


def responses_client(sent):
    """Each host knows only its own items, and wants each with its reasoning."""

    def answer(request):
        sent.append(body := json.loads(request.content))
        host, ids = request.url.host, [item["id"] for item in body["input"] if "id" in item]
        if foreign := [each for each in ids if host not in each]:
            return refusal(f"Item with id '{foreign[0]}' not found.", 404)
        if any(each.replace("msg_", "rs_") not in ids for each in ids):
            return refusal("Item of type 'message' was provided without its required 'reasoning' item.")
        tag, text = f"{host}{next(NUMBERS)}", {"type": "output_text", "text": "4", "annotations": []}
        output = [
            {"type": "reasoning", "id": f"rs_{tag}", "summary": []},
            {"type": "message", "id": f"msg_{tag}", "role": "assistant", "content": [text]},
        ]
        response = {"id": "r", "status": "completed", "output": output, "usage": USAGE}
        if not body.get("stream"):
            return httpx2.Response(200, json=response)
        added = [{"type": "response.output_item.added", "output_index": n, "item": it} for n, it in enumerate(output)]
        created = {"type": "response.created", "response": response | {"output": []}}
        return events(created, *added, {"type": "response.completed", "response": response})

    return openai.OpenAI(api_key="k", base_url="http://home/v1", http_client=mock_client(answer, httpx2))


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_reasoning_items_are_hidden_from_an_agent_written_for_a_plain_model_and_sent_back(stream):
    client, turns = responses_client(sent := []), user("2+2?")
    with rolecast.use({"agent": bare("thinker")}):
        for _ in range(2):
            reply = client.responses.create(model="gpt-4.1", input=turns, stream=stream)
            if stream:
                _, added, last = reply
                assert (added.output_index, added.item.type) == (0, "message")
                reply = last.response
            assert reply.output[0].content[0].text == "4"
            turns = [*turns, *reply.to_dict()["output"], *user("Sure?")]
    assert [[item.get("type") for item in body["input"]] for body in sent] == [
        [None],
        [None, "reasoning", "message", None],
    ]


@pytest.mark.parametrize(("swapped", "requests"), [("first", 2), ("second", 3)])
def test_reasoning_items_and_their_ids_do_not_cross_providers(swapped, requests):
    client, turns = responses_client(sent := []), user("2+2?")
    with rolecast.use({swapped: Model("away", base_url="http://away/v1", price=Price(1, 1))}):
        for name in ("first", "second"):
            with rolecast.role(name):
                turns = [*turns, *client.responses.create(model="gpt-5.5", input=turns).to_dict()["output"]]
    assert len(sent) == requests
    assert [(item["role"], "id" in item) for item in sent[-1]["input"]] == [("user", False), ("assistant", False)]


def test_another_models_thought_signature_gives_way_to_the_placeholder():
    sent = []

    def answer(request):
        sent.append(signature := json.loads(request.content)["contents"][0]["parts"][0].get("thoughtSignature"))
        message = {"old": "Corrupted thought signature.", None: "Function call is missing a thought_signature."}
        return httpx.Response(400, json={"error": {"message": message[signature]}}) if signature in message else ok

    ok = httpx.Response(200, json={"candidates": [{"finishReason": "STOP"}]})
    contents = [{"role": "model", "parts": [{"functionCall": {"name": "add"}, "thoughtSignature": "old"}]}]
    with rolecast.use({"agent": bare("small")}):
        reply = mock_client(answer).post("http://home/v1beta/models/m:generateContent", json={"contents": contents})
    assert (reply.status_code, sent) == (200, ["old", None, "skip_thought_signature_validator"])


def test_converse_streams_go_without_their_reasoning_which_is_kept_whole():
    from rolecast_http._formats.messages import Converse
    from rolecast_http._replies import ReplyBody

    def delta(index, **piece):
        return {"contentBlockDelta": {"contentBlockIndex": index, "delta": piece}}

    def stream(*data):
        return b"".join(b"data: %s\n\n" % json.dumps(each, separators=",:").encode() for each in data)

    thoughts = [delta(0, reasoningContent=piece) for piece in ({"text": "a"}, {"text": "b"}, {"signature": "s"})]
    whole = stream(*thoughts, {"contentBlockStop": {"contentBlockIndex": 0}}, delta(1, text="4"))
    assert _reasoning.ReasoningFilter().events(whole) == stream(delta(0, text="4"))
    (block,) = ReplyBody(Converse(), whole, streamed=True).read().reasoning_state()
    assert block == {"reasoningContent": {"reasoningText": {"text": "ab", "signature": "s"}}}

    reply = json.dumps({"output": {"message": {"content": [block, {"text": "4"}]}}}).encode()
    assert json.loads(_reasoning.ReasoningFilter().whole(reply))["output"]["message"]["content"] == [{"text": "4"}]


def test_in_production_one_users_reasoning_never_enters_anothers_prompt():
    sent, call = [], {"id": "call_0", "type": "function", "function": {"name": "balance", "arguments": "{}"}}

    def reply(request):
        sent.append(body := json.loads(request.content))
        thought = f"Thinking of {body['messages'][0]['content']}"
        message = {"role": "assistant", "content": None, "tool_calls": [call], "reasoning_content": thought}
        return httpx.Response(200, json={"choices": [{"message": message, "finish_reason": "tool_calls"}]})

    def ask(name, *more):
        messages = [{"role": "system", "content": name}, {"role": "user", "content": "My balance?"}, *more]
        client.post("http://127.0.0.1/v1/chat/completions", json={"model": "written", "messages": messages})

    with httpx.Client(transport=httpx.MockTransport(reply)) as client, rolecast.use({"agent": "thinker"}):
        ask("Ada"), ask("Bo")
        ask(
            "Ada",
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_0", "content": "5"},
        )
    assert sent[-1]["messages"][2]["reasoning_content"] == "Thinking of Ada"
