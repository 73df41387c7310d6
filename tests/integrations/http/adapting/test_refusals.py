"""What a refusal teaches, and what is then done to the reply."""

import json

import pytest

import rolecast
from integrations.http.helpers import PRICES, VENDORS, asker, search, trial_of, user
from rolecast import UsageError
from rolecast._adapters import Adaptation, ErrorResponse
from rolecast._engine.domain.models import CHANGES
from rolecast.testing import Fault, Provider
from rolecast_http._adapting import Adapter
from rolecast_http._changes import MAKERS, adapt
from rolecast_http._routes import route_of
from rolecast_http._targets import Target

SETTINGS = {"temperature": 0.5, "top_p": 0.9, "max_tokens": 64000, "user": "u", "store": True, "min_p": 0.1}
SYSTEM = {"role": "system", "content": "Be brief."}


def changed_by(message, status=400, path="/chat/completions", **fields):
    body = {"model": "m", "messages": user("hi"), **fields}
    adapter = Adapter(Target(route_of(f"http://own.test{path}"), "m", None, body, swapped=True))
    adapter.learn(ErrorResponse.read({"message": message}, status))
    return {key: adapter.body.get(key) for key in body | adapter.body if adapter.body.get(key) != body.get(key)}


@pytest.mark.parametrize(
    ("message", "change"),
    [
        ("`temperature` and `top_p` cannot both be specified for this model.", {"top_p": None}),
        ("`temperature` may only be set to 1 when thinking is enabled.", {"temperature": None}),
        ('Invalid JSON payload received. Unknown name "store": Cannot find field.', {"store": None}),
        ([{"type": "extra_forbidden", "loc": ["body", "user"], "msg": "Extra inputs"}], {"user": None}),
        ("Unrecognized request argument supplied: min_p", {"min_p": None}),
        ("max_tokens: 64000 > 32000, which is the maximum allowed for claude-3-5-20241022", {"max_tokens": 32000}),
        ("max_tokens is too large: 64000. This model supports at most 16,384 completion tokens", {"max_tokens": 16384}),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", {"max_tokens": 8192}),
        ("maxOutputTokens: the supported range is from 1 (inclusive) to 8193 (exclusive)", {"max_tokens": 8192}),
        ("max_tokens参数非法：限制数值范围[1,4095]", {"max_tokens": 4095}),  # noqa: RUF001
        ("temperature参数非法", {"temperature": None}),
        ("Your request exceeded model token limit: 8192 (requested: 64100)", {"max_tokens": 4096}),
        ("Request contains an invalid argument.", {"min_p": None}),
        ("max_tokens is too high.", {"max_tokens": 32000}),
        ("This model's maximum context length is 8192 tokens: max_tokens 64000 > 8192 - 100", {"max_tokens": 4096}),
        ("input length and `max_tokens` exceed context limit: 150000 + 64000 > 200000", {"max_tokens": 32000}),
        ("This model's maximum context length is 8192 tokens. Your messages resulted in 9000 tokens.", {}),
        ("The first message must be from the 'user' role.", {}),
        ("Unsupported parameter: 'tools' is not supported with this model.", {}),
        ("Unsupported parameter: 'n' is not supported with this model.", {}),
        ("parameter.enable_thinking must be set to false for non-streaming calls", {"enable_thinking": False}),
    ],
)
def test_settings(message, change):
    assert changed_by(message, **SETTINGS, tools=[{}], n=2) == change


@pytest.mark.parametrize(
    ("message", "before", "after"),
    [
        (
            "Conversation roles must alternate user/assistant/user/assistant/...",
            [*user("a"), *user([{"type": "text", "text": "b"}])],
            user([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]),
        ),
        ("System role not supported", [SYSTEM, *user("a")], user("Be brief.\n\na")),
        ("System message must be at the beginning.", [*user("a"), SYSTEM], [SYSTEM, *user("a")]),
        ("unknown variant `developer`, expected one of `system`", [SYSTEM | {"role": "developer"}], [SYSTEM]),
        ("messages: at least one message is required", [SYSTEM], [SYSTEM, *user("Continue.")]),
        ("messages[0].content must be a string", user([{"type": "text", "text": "a"}]), user("a")),
        ("messages: text content blocks must be non-empty", user(" "), user("-")),
        (
            "'messages.0' : property 'reasoning_content' is unsupported",
            [{"role": "assistant", "content": "a", "reasoning_content": "b"}],
            [{"role": "assistant", "content": "a"}],
        ),
        ("messages.0.content.0: unknown variant `image_url`", user([{"type": "image_url", "image_url": {}}]), None),
    ],
)
def test_messages(message, before, after):
    assert changed_by(message, messages=before).get("messages") == after


def test_a_server_error_teaches_nothing_unless_it_is_a_chat_templates():
    asked = {"messages": [SYSTEM, *user("a")], "temperature": 0}
    assert changed_by("Unknown error near temperature", 500, **asked) == {}
    assert changed_by("Jinja Exception: System role not supported", 500, **asked) == {
        "messages": user("Be brief.\n\na")
    }


def test_a_keyword_leaves_the_tools_and_a_property_of_that_name_stays():
    def tools(**more):
        schema = {"type": "object", "properties": {"format": {"type": "string", **more}}}
        return [{"type": "function", "function": {"name": "a", "parameters": schema}}]

    refusal = "Unknown name \"format\" at 'tools[0].function_declarations[0].parameters'"
    assert changed_by(refusal, tools=tools(format="uri")) == {"tools": tools()}


def test_a_schema_of_free_form_is_never_closed():
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}
    changed = changed_by("response_format.json_schema.strict: Field required", response_format=wanted)
    assert changed["response_format"] == {"type": "json_object"}


def test_a_limit_is_raised_to_the_least_that_is_taken():
    refusal = "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16, but got 1 instead."
    assert changed_by(refusal, path="/responses", max_output_tokens=1) == {"max_output_tokens": 16}


@pytest.mark.parametrize("path", ["/chat/completions", "/responses", "/messages", "/models/m:generateContent"])
@pytest.mark.parametrize("junk", [None, "text", [None, {}, {"role": "assistant", "content": 1, "parts": [1]}]])
def test_every_change_can_be_made_to_an_odd_body_and_leaves_the_original_alone(path, junk):
    assert MAKERS.keys() == CHANGES.keys()
    body = dict.fromkeys(("messages", "contents", "input", "tools", "tool_choice", "response_format"), junk)
    original = json.dumps(body)
    adapt(dict(body), route_of(f"http://own.test{path}").format, [Adaptation(each, "a", 1) for each in CHANGES], ())
    assert json.dumps(body) == original


JSON_MODES = {
    "chat": {"response_format": {"type": "json_object"}},
    "responses": {"text": {"format": {"type": "json_object"}}},
    "messages": {"output_config": {"format": {"type": "json_schema", "schema": {"type": "object"}}}},
    "gemini": {"response_mime_type": "application/json"},
}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("wire", JSON_MODES)
def test_json_that_was_asked_for_in_words_reaches_the_agent_bare(wire, stream):
    def script(request):
        if request.schema is not None:
            return Fault.rejected("JSON mode is not enabled for this model.")
        assert "one JSON object" in request.system
        return f"Here it is:\n```json\n{request.prompt}\n```"

    with Provider(script, prices=PRICES) as provider:
        agent, model = asker(wire, provider, stream=stream, **JSON_MODES[wire]), provider.model("small", VENDORS[wire])
        trials = [trial_of(agent, model, prompts=['{"a": "b c"}'], store="store") for _ in range(2)]
    assert [(trial.score, trial.calls[0].cached) for trial in trials] == [(1, False), (1, True)]
    assert trials[0].cost == pytest.approx(provider.billed)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_stop_sequence_that_the_model_refuses_still_ends_the_answer(stream):
    with Provider(lambda request: f"{request.prompt}\nObservation: made up", rules=True) as provider:
        agent = asker("chat", provider, stream=stream, stop="\nObservation:")
        assert trial_of(agent, provider.model("gpt-5-mini")).score == 1


def test_a_guess_that_did_not_help_is_forgotten():
    def script(request):
        return Fault.rejected("Invalid prompt about 'temperature'.") if request.prompt == "bad" else request.prompt

    with Provider(script, prices=PRICES) as provider:
        agent = asker("chat", provider, temperature=0.5)
        assert trial_of(agent, provider.model("small"), prompts=["bad"]).cause == "rejected"
        assert not trial_of(agent, provider.model("small")).calls[0].adaptations


def test_the_summary_gives_the_reason_of_the_model_that_mostly_fails_and_blames_no_other():
    def script(request):
        return Fault.rejected("Images are not supported.") if request.model == "small" else request.prompt

    with Provider(script, prices=PRICES) as provider:
        one = asker("chat", provider)
        roles = {"first": [provider.model("large")], "second": [provider.model("small"), provider.model("written")]}
        result = search(lambda text: rolecast.role("second")(one)(rolecast.role("first")(one)(text)), roles, "abc")
    (note,) = result.notes
    assert note.startswith("small failed in 3 of the 3 trials") and note.endswith("Images are not supported.")


@pytest.mark.parametrize(
    ("adaptation", "message"),
    [
        ({"change": "room_to_thnk"}, "Did you mean 'room_to_think'"),
        ({"change": "room_to_think", "value": "lots"}, "a number of tokens"),
        ({"change": "drop"}, "needs a `setting`"),
        ({"change": "set", "setting": "seed"}, "needs a `value`"),
        ({"change": "drop", "settin": "seed"}, "Did you mean 'setting'"),
        ("drop seed", "must be a table"),
    ],
)
def test_a_slip_in_a_files_adaptations_is_named(adaptation, message):
    with pytest.raises(UsageError, match=f"Role 'agent'.*{message}"):
        rolecast.use({"agent": {"model": "small", "adaptations": [adaptation]}})


def test_an_export_for_litellm_says_what_it_cannot_hold(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    role = {"model": "openai:gpt-5-mini", "adaptations": [{"change": "room_to_think", "value": 2048}]}
    with pytest.warns(rolecast.RolecastWarning, match="raised by 2,048 tokens"):
        rolecast.use({"agent": role}).to_litellm("proxy.yaml")
