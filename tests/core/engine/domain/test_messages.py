"""The one reader of messages, and what scorers, datasets and conversations make of each shape."""

import json
import random
import re
from pathlib import Path

import pytest
from autogen_core import FunctionCall, models
from google.genai import types
from langchain_core import messages as lc
from langchain_core.load import dumpd
from openai.types.chat import ChatCompletionMessage

from rolecast import Dataset, ToolUse, UsageError, scorers
from rolecast._engine.domain.messages import Message, ToolRequest, as_chat, read_messages
from rolecast._inputs.conversations import read_script
from rolecast._inputs.scoring.answers import final_answer
from rolecast._report.page import gist
from rolecast._tracing import as_messages
from rolecast._util.plain_data import as_data, from_json


def chat(m):
    turn = {"role": m.role, "content": m.text or None}
    if m.tool_calls:
        turn["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for name, arguments, id in m.tool_calls
        ]
    return [turn | filled(reasoning_content=m.reasoning, tool_call_id=m.call_id)]


def filled(**fields):
    return {name: value for name, value in fields.items() if value}


def chat_objects(m):
    fields = chat(m._replace(reasoning=""))[0]
    return [ChatCompletionMessage(**fields) if m.role == "assistant" else fields]


def responses(m):
    if m.role == "tool":
        return [{"type": "function_call_output", "call_id": m.call_id, "output": m.text}]
    part = {"type": "output_text" if m.role == "assistant" else "input_text", "text": m.text}
    return [
        *[{"type": "reasoning", "summary": [{"type": "summary_text", "text": m.reasoning}]}] * bool(m.reasoning),
        *[{"type": "message", "role": m.role.replace("system", "developer"), "content": [part]}] * bool(m.text),
        *(
            {"type": "function_call", "id": "fc", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
            for name, arguments, id in m.tool_calls
        ),
    ]


def parts(m, thought, text, call):
    return [*[thought] * bool(m.reasoning), *[text] * bool(m.text), *(call(*each) for each in m.tool_calls)]


def anthropic(m):
    text = {"type": "text", "text": m.text}
    if m.role == "tool":
        return [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": m.call_id, "content": [text]}]}]
    thought = {"type": "thinking", "thinking": m.reasoning, "signature": "x"}
    blocks = parts(
        m, thought, text, lambda name, input, id: {"type": "tool_use", "id": id, "name": name, "input": input}
    )
    return [{"role": m.role, "content": blocks}]


def converse(m):
    text = {"text": m.text}
    if m.role == "tool":
        return [{"role": "user", "content": [{"toolResult": {"toolUseId": m.call_id, "content": [text]}}]}]
    thought = {"reasoningContent": {"reasoningText": {"text": m.reasoning}}}
    blocks = parts(
        m, thought, text, lambda name, input, id: {"toolUse": {"toolUseId": id, "name": name, "input": input}}
    )
    return [{"role": m.role, "content": blocks}]


def gemini(m):
    if m.role == "tool":
        result = {"id": m.call_id, "name": "tool", "response": {"output": m.text}}
        return [{"role": "user", "parts": [{"functionResponse": result}]}]
    thought, text = {"text": m.reasoning, "thought": True}, {"text": m.text}
    listed = parts(m, thought, text, lambda name, args, id: {"functionCall": {"id": id, "name": name, "args": args}})
    return [{"role": m.role.replace("assistant", "model"), "parts": listed}]


def gemini_objects(m):
    return [types.Content.model_validate(*gemini(m))]


def otel(m):
    if m.role == "tool":
        return [{"role": "tool", "parts": [{"type": "tool_call_response", "id": m.call_id, "response": m.text}]}]
    thought, text = {"type": "reasoning", "content": m.reasoning}, {"type": "text", "content": m.text}
    listed = parts(
        m, thought, text, lambda name, args, id: {"type": "tool_call", "id": id, "name": name, "arguments": args}
    )
    return [{"role": m.role, "parts": listed}]


def langchain(m):
    if m.role == "tool":
        return [lc.ToolMessage(m.text, tool_call_id=m.call_id)]
    if m.role != "assistant":
        return [(lc.HumanMessage if m.role == "user" else lc.SystemMessage)(m.text)]
    calls = [{"name": name, "args": args, "id": id} for name, args, id in m.tool_calls]
    return [lc.AIMessage(m.text, tool_calls=calls, additional_kwargs=filled(reasoning_content=m.reasoning))]


def langchain_blocks(m):
    (message,) = langchain(m)
    return [lc.AIMessage(content_blocks=message.content_blocks) if m.role == "assistant" else message]


def autogen(m):
    if m.role == "tool":
        result = models.FunctionExecutionResult(content=m.text, name="tool", call_id=m.call_id)
        return [models.FunctionExecutionResultMessage(content=[result])]
    if m.role != "assistant":
        return [
            models.UserMessage(content=m.text, source="ann")
            if m.role == "user"
            else models.SystemMessage(content=m.text)
        ]
    calls = [FunctionCall(id, json.dumps(arguments), name) for name, arguments, id in m.tool_calls]
    return [models.AssistantMessage(content=calls or m.text, thought=m.reasoning or None, source="bob")]


def sharegpt(m):
    if m.tool_calls:
        calls = [{"name": name, "arguments": arguments} for name, arguments, _ in m.tool_calls]
        return [{"from": "function_call", "value": json.dumps(calls)}]
    return [{"from": {"user": "human", "assistant": "gpt", "tool": "observation"}.get(m.role, m.role), "value": m.text}]


def llama_factory(m):
    def call(name, arguments, _):
        return {"type": "tool_call", "value": json.dumps({"name": name, "arguments": arguments})}

    thought, text = {"type": "reasoning", "value": m.reasoning}, {"type": "text", "value": m.text}
    return [{"role": m.role, "content": parts(m, thought, text, call), "loss_weight": 1.0}]


def ai_sdk(m):
    def call(name, input, id):
        return {"type": "tool-call", "toolCallId": id, "toolName": name, "input": input}

    if m.role == "tool":
        result = {"type": "tool-result", "toolCallId": m.call_id, "output": {"type": "text", "value": m.text}}
        return [{"role": "tool", "content": [result]}]
    thought, text = {"type": "reasoning", "text": m.reasoning}, {"type": "text", "text": m.text}
    return [{"role": m.role, "content": parts(m, thought, text, call)}]


# Each shape's writer, and what the shape can't hold.
SHAPES = {
    "chat": (chat, ""),
    "chat objects": (chat_objects, "reasoning"),
    "responses": (responses, ""),
    "anthropic": (anthropic, ""),
    "converse": (converse, ""),
    "gemini": (gemini, ""),
    "gemini objects": (gemini_objects, ""),
    "otel": (otel, ""),
    "langchain": (langchain, ""),
    "langchain blocks": (langchain_blocks, ""),
    "langchain model_dump": (lambda m: [langchain(m)[0].model_dump()], ""),
    "langchain message_to_dict": (lambda m: lc.messages_to_dict(langchain(m)), ""),
    "langchain dumpd": (lambda m: [dumpd(*langchain(m))], ""),
    "autogen": (autogen, "preamble"),
    "sharegpt": (sharegpt, "reasoning preamble ids"),
    "llama factory": (llama_factory, "ids"),
    "ai sdk": (ai_sdk, ""),
    "pairs": (lambda m: [(m.role, m.text)], "reasoning tools"),
}
WORDS = ["parcel", "é中", "{", '{"role": "user"}', "[1]", "user", "\n", "0", "<b>"]


def conversation(seed, lacks):
    rng = random.Random(seed)

    def text():
        return " ".join(["Say", *rng.choices(WORDS, k=rng.randrange(4)), "it"])

    def maybe(what):
        return text() if what not in lacks and rng.random() < 0.5 else ""

    messages = [Message("system", text())] * rng.randrange(2)
    for _ in range(rng.randint(1, 3)):
        messages.append(Message("user", text()))
        for _ in range(0 if "tools" in lacks else rng.randrange(3)):
            ids = ["" if "ids" in lacks else f"c{len(messages)}{at}" for at in range(rng.randint(1, 3))]
            arguments = [{}, {"text": text()}, {"type": "text", "content": [1, {"role": None}]}]
            calls = [ToolRequest(rng.choice("fg"), rng.choice(arguments), id) for id in ids]
            messages.append(Message("assistant", maybe("preamble"), calls, reasoning=maybe("reasoning")))
            messages += [Message("tool", text(), call_id=id) for id in ids]
        messages.append(Message("assistant", text(), reasoning=maybe("reasoning")))
    return messages


def plain(messages):
    return [
        m._replace(tool_calls=[call._replace(arguments=from_json(call.arguments)) for call in m.tool_calls])
        for m in messages
    ]


@pytest.fixture(params=SHAPES)
def cases(request):
    """Random conversations, and a function that writes some of their messages in one shape."""
    writer, lacks = SHAPES[request.param]
    conversations = [conversation(seed, lacks) for seed in range(40)]
    return conversations, lambda messages: [item for message in messages for item in writer(message)]


def test_a_conversation_is_read_back_equal_live_and_stored(cases):
    conversations, write = cases
    for messages in conversations:
        assert plain(read_messages(write(messages))) == plain(messages)
        assert plain(read_messages(as_data(write(messages)))) == plain(messages)


def test_spans_and_langchain_take_what_was_read(cases):
    conversations, write = cases
    for messages in conversations:
        read = read_messages(write(messages))
        assert plain(read_messages(json.loads(as_messages(read)))) == plain(messages)
        taken = lc.convert_to_messages(as_chat(read))
        assert [each.text for each in taken] == [message.text for message in messages]
        asked = [call["id"] for each in taken for call in getattr(each, "tool_calls", ())]
        assert [each.tool_call_id for each in taken if each.type == "tool"] == asked
        assert len(set(asked)) == len(asked)


def test_the_answer_is_the_last_reply_and_only_the_users_turns_are_played(cases):
    conversations, write = cases
    for messages in conversations:
        assert final_answer({"messages": write(messages)}) == final_answer(write(messages)) == messages[-1].text
        turns = [message.text for message in messages if message.role == "user"]
        assert read_script(write(messages), text_is_goal=False).turns == turns
        assert gist({"messages": as_data(write([Message("user", turns[0])]))}) == turns[0]


def test_a_fine_tuning_files_last_reply_is_the_label_and_none_of_it_is_input(cases):
    conversations, write = cases
    for messages in conversations[:10]:
        for end in (at for at, message in enumerate(messages) if message.role == "assistant"):
            asked, reply = as_data(write(messages[:end])), as_data(write([messages[end]]))
            Path("train.jsonl").write_text(json.dumps({"conversations": asked + reply}))
            (point,) = Dataset("train.jsonl")
            assert point.input == asked
            if calls := messages[end].tool_calls:
                made = [ToolUse(name, arguments) for name, arguments, _ in calls]
                assert scorers.tool_calls(point.expected, made) == 1
                assert scorers.tool_calls(point.expected, made[1:]) == 0
            else:
                assert scorers.exact(point.expected, messages[end].text) == 1


def test_media_stay_beside_the_text_and_a_failed_result_is_marked():
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [image], "is_error": True}
    content = [{"type": "text", "text": "This one."}, image]
    chat = [{"role": "user", "content": [result, *content]}]
    assert read_messages(chat) == [
        Message("tool", failed=True, call_id="c"),
        Message("user", "This one.", content=content),
    ]
    assert read_script(chat, text_is_goal=False).turns == [[{"role": "user", "content": content}]]


def test_a_result_that_is_data_is_its_json():
    rows = [{"type": "parcel", "id": 7}]
    (message,) = read_messages([{"role": "tool", "parts": [{"type": "tool_call_response", "response": rows}]}])
    assert json.loads(message.text) == rows


@pytest.mark.parametrize(
    "unknown",
    [{"sender": "bot", "body": "Paris"}, {"role": "assistant", "blocks": ["Paris"]}, 7, {"from": "x", "value": "a"}],
)
def test_an_unknown_shape_is_an_error_that_shows_it(unknown):
    shown = re.escape(repr(unknown))
    with pytest.raises(UsageError, match=shown):
        read_messages([unknown])
    with pytest.raises(UsageError, match=shown):
        scorers.exact("Paris", {"messages": [("user", "Q"), unknown]})
    with pytest.raises(UsageError, match=shown):
        read_script([("user", "Q"), ("assistant", "A"), unknown], text_is_goal=False)
    assert final_answer({"messages": [unknown], "summary": "Paris"}) == "Paris"


@pytest.mark.parametrize(
    "part",
    [
        {"type": "text", "body": "Paris"},
        {"type": "output_text", "text": None, "data": ["Paris"]},
        {"type": "text", "text": {"raw": "Paris"}},
    ],
)
def test_text_under_an_unknown_key_is_an_error_that_shows_it(part):
    asked, reply = {"role": "user", "content": [part]}, {"role": "assistant", "parts": [part]}
    for read in (
        lambda: read_messages([asked]),
        lambda: read_script([asked], text_is_goal=False),
        lambda: Dataset([{"messages": [("user", "Q"), reply]}]),
        lambda: scorers.exact("Paris", {"messages": [("user", "Q"), reply]}),
        lambda: scorers.exact("Paris", {"choices": [{"message": reply}]}),
        lambda: scorers.exact(reply, "Paris"),
    ):
        with pytest.raises(UsageError, match=re.escape(repr(part))):
            read()
    assert [message.text for message in read_messages([asked, reply], strict=False)] == ["", ""]
    assert final_answer({"messages": [reply], "summary": "Paris"}) == "Paris"
    gist({"messages": [asked]})


@pytest.mark.parametrize(
    "part",
    [
        {"type": "text", "text": "", "signature": "x"},
        {"type": "text", "id": "msg_1", "index": 1, "annotations": [{"type": "citation"}]},
        {"type": "text", "text": {"value": "", "annotations": []}},
    ],
)
def test_a_part_of_text_may_be_empty(part):
    assert read_messages([{"role": "assistant", "content": [part]}]) == [Message("assistant")]


@pytest.mark.parametrize(
    "output",
    [
        ["user", "admin"],
        [["make", "Ford"], ["model", "T"]],
        [["id", "7"], ["user", "ann"]],
        [{"type": "tool_call", "name": "find", "args": {"parcel": 7}}],
        {"role": "editor", "content": "Fix the title."},
        {"role": "user", "name": "Ann"},
        {"role": "user"},
        {"type": "function_call", "name": "find"},
        {"type": "human", "data": {"age": 3}},
        {"from": "USD", "value": 5},
        {"parts": ["bolt", "nut"], "count": 2},
        {"type": ["a"], "role": ["b"], "lc": 1},
    ],
)
def test_ordinary_data_is_no_message(output):
    assert scorers.exact(output, output) == 1
    assert scorers.exact(output, dict.fromkeys(output, "x") if isinstance(output, dict) else [["x"]]) == 0


def test_two_messages_in_a_row_are_one_input_and_no_pair():
    class Said:
        content = "Hello"

    for row in ([Said(), Said()], [["system", "Be kind."], ["user", "Hello"]]):
        assert [point.input for point in Dataset([row])] == [row]


def test_a_state_may_have_a_role_and_its_messages_any_speaker():
    assert final_answer({"role": "user", "text": "Q", "tool_calls": [], "answer": "Paris"}) == "Paris"
    assert final_answer({"messages": [("user", "Q"), ("Planner", "Paris")]}) == "Paris"


def test_replies_that_only_call_tools_are_compared_by_their_calls():
    one, again, other = (Message("assistant", "", [ToolRequest("f", {"n": n}, id)]) for n, id in ("1a", "1b", "2a"))
    assert scorers.exact(chat(one)[0], langchain(again)[0]) == scorers.exact(otel(one), anthropic(again)[0]) == 1
    assert scorers.exact(chat(one)[0], chat(other)[0]) == scorers.exact(otel(one), otel(other)) == 0


def test_a_structured_answer_is_the_json_text_that_a_trace_has_of_it():
    label = '{"city": "Paris", "millions": 2}'
    assert scorers.exact(label, {"final_output": {"millions": 2, "city": "Paris"}}) == 1
    assert scorers.exact(label, {"final_output": {"millions": 2, "city": "Rome"}}) == 0


@pytest.mark.parametrize("tools", [[{"type": "function", "function": {"name": "land"}}], '[{"name": "land"}]'])
def test_a_fine_tuning_file_may_list_its_tools_and_write_arguments_twice_over(tools):
    reply = Message("assistant", "", [ToolRequest("land", '{"place": "home"}', "c")])
    row = {"messages": [{"role": "user", "content": "Land."}, *chat(reply)], "tools": tools}
    Path("train.jsonl").write_text(json.dumps(row | {"parallel_tool_calls": False}))
    (point,) = Dataset("train.jsonl")
    assert point.input == row["messages"][:1]
    for place in ("home", "here"):
        assert scorers.tool_calls(point.expected, [ToolUse("land", {"place": place})]) == (place == "home")
    with pytest.raises(UsageError, match="wouldn't get 'tools'"):
        Dataset([{"question": "Which of these lands it?", "tools": tools, "answer": "land"}])


@pytest.mark.parametrize(
    "traced",
    [
        {"content": {"role": "model", "parts": [{"text": "Paris"}]}, "finish_reason": "STOP", "author": "guide"},
        {"description": "Name the capital.", "raw": "Paris", "pydantic": None, "json_dict": None, "agent": "Guide"},
    ],
    ids=["adk", "crewai"],
)
def test_a_frameworks_result_in_a_trace_is_its_answer(traced):
    assert (scorers.exact(traced, "Paris"), scorers.exact(traced, "Rome")) == (1, 0)
