"""Models with examples or instructions, from the search to production."""

import json
import pickle
import shlex
import stat
import subprocess
import sys
import urllib.request
import warnings
from pathlib import Path

import pytest
import yaml

import rolecast
from integrations.http.helpers import PRICES, bare, client_for, search, start, text_of
from integrations.http.test_other_apis import gemini
from integrations.http.transports.clients import bedrock
from rolecast import Escalate, Model, RolecastWarning, UsageError
from rolecast._engine.domain.examples import Pool, example_of
from rolecast._engine.domain.prompts import Message, Prompt, ToolRequest
from rolecast._report import wording
from rolecast.testing import Provider

SYSTEM = "Name the topic."
TOPICS = ("card", "refund", "pin")
ROWS = [(f"my {topic} number{topic}{number}", topic) for topic in TOPICS for number in range(4)]
TAUGHT = bare("small", examples=2)
pytestmark = pytest.mark.filterwarnings("ignore:.*from your dataset")


def script(request):
    """The small model only copies the last answer that it is shown. Today's is wrong on each topic's first row."""
    if request.model == "small":
        return next((text for role, text in reversed(request.messages) if role == "assistant"), "no idea")
    return "wrong" if request.prompt.endswith("0") else request.prompt.split()[1]


@pytest.fixture
def provider():
    with Provider(script, prices=PRICES) as provider:
        yield provider


def agent_of(provider, wire="chat"):
    if wire == "converse":
        client = bedrock(provider.url)
        return lambda text: client.converse(
            modelId="written", system=[{"text": SYSTEM}], messages=[{"role": "user", "content": [{"text": text}]}]
        )["output"]["message"]["content"][0]["text"]
    client = client_for(wire, provider)
    if wire == "chat":
        return lambda text: text_of(
            wire,
            client.chat.completions.create(
                model="written", messages=[{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]
            ),
            False,
        )
    field = {"responses": "instructions", "messages": "system", "gemini": "system_instruction"}[wire]
    return lambda text: text_of(wire, start(wire, client, text, **{field: SYSTEM}), False)


def run(provider, models=TAUGHT, wire="chat", **keywords):
    return search(agent_of(provider, wire), models, **{"dataset": ROWS, "prices": PRICES} | keywords)


def small(provider):
    return [entry.request for entry in provider.ledger if entry.model == "small"]


def asked(request):
    return [text for role, text in request.messages if role == "user"]


@pytest.mark.parametrize("wire", ["chat", "responses", "messages", "gemini", "converse"])
def test_the_nearest_good_calls_of_other_datapoints_follow_the_system_prompt(provider, wire):
    result = run(provider, bare("small", examples=2, instructions="Be brief."), wire, baseline=True)
    assert (result.best.score, result.baseline.score) == (1, 0.75)
    for request in small(provider):
        *shown, question = asked(request)
        assert request.system.split() == [*SYSTEM.split(), "Be", "brief."]
        assert [role for role, _ in request.messages if role != "system"] == ["user", "assistant"] * 2 + ["user"]
        assert question not in shown and "wrong" not in request.text
        assert {text.split()[1] for text in shown} == {question.split()[1]}
    assert result.spent == pytest.approx(provider.billed)
    assert len(provider.ledger) == 2 * len(ROWS), "the baseline's calls are bought once"
    assert result.best.cost * len(ROWS) == pytest.approx(sum(e.cost for e in provider.ledger if e.model == "small"))


@pytest.mark.parametrize("wire", ["chat", "responses", "messages", "gemini", "converse"])
def test_an_example_with_tools_is_a_whole_exchange(provider, wire):
    schema = {"type": "object", "properties": {"id": {"type": "integer"}}}
    tool = {"name": "find", "parameters": schema}
    extras = {
        "chat": {"tools": [{"type": "function", "function": tool}]},
        "responses": {"tools": [{"type": "function", **tool}]},
        "messages": {"tools": [{"name": "find", "input_schema": schema}]},
        "gemini": {"tools": [{"function_declarations": [tool]}]},
    }
    steps = [{"name": "find", "arguments": {"id": number}, "result": f"order {number}"} for number in (1, 2)]
    example = {"role": "agent", "asked": "orders", "tools": [steps, steps[:1]], "reply": "Sent."}
    file = {"version": 3, "roles": {"agent": {"model": "small", "examples": 1}}, "examples": [example]}
    with rolecast.use(file):
        if wire == "converse":
            tools = {"tools": [{"toolSpec": {"name": "find", "inputSchema": {"json": schema}}}]}
            messages = [{"role": "user", "content": [{"text": "my order"}]}]
            bedrock(provider.url).converse(modelId="written", messages=messages, toolConfig=tools)
        else:
            client = client_for(wire, provider)
            start(wire, client, "my order", **extras[wire])
        agent_of(provider, wire)("my order")
    with_tools, without = small(provider)
    assert [result.name for result in with_tools.tool_results] == ["find"] * 3
    assert all(f"order {number}" in result for number, result in zip((1, 2, 1), with_tools.tool_results, strict=True))
    assert with_tools.messages[-2:] == [("assistant", "Sent."), ("user", "my order")]
    assert asked(without) == ["my order"], "a provider refuses a call of a tool that isn't offered"


def test_geminis_interactions_get_steps():
    steps = [{"name": "find", "arguments": {"id": 1}, "result": "order 1"}]
    example = {"role": "agent", "asked": "orders", "tools": [steps], "reply": "Sent."}
    model = {"model": "small", "examples": 1, "instructions": "Be brief."}
    tools = [{"type": "function", "name": "find", "parameters": {"type": "object"}}]
    client = gemini(sent := [])
    with rolecast.use({"version": 3, "roles": {"agent": model}, "examples": [example]}):
        client.interactions.create(model="written", input="my order", system_instruction=SYSTEM, tools=tools)
    kinds = ["user_input", "function_call", "function_result", "model_output", "user_input"]
    assert [step["type"] for step in sent[0]["input"]] == kinds
    assert sent[0]["system_instruction"] == f"{SYSTEM}\n\nBe brief."


def test_a_call_that_ends_in_a_tool_gets_a_result_and_a_reply():
    prompt = Prompt([Message("user", "Route me")], {"route": {}})
    example = example_of("agent", "", prompt, Message("assistant", "", [ToolRequest("route", '{"to": "sales"}')]))
    assert example["tools"] == [[{"name": "route", "arguments": {"to": "sales"}, "result": "Done."}]]
    assert example["reply"]
    assert example_of("agent", "", prompt, Message("assistant", "", [ToolRequest("route", "{broken")])) is None
    assert example_of("agent", "", prompt, Message("assistant", "long " * 2000)) is None
    assert pickle.loads(pickle.dumps(Pool([example]))).examples == [example]


def test_other_roles_turns_are_part_of_what_was_asked():
    handoff = [Message("assistant", "", [ToolRequest("transfer", {})]), Message("tool", "Transferred.")]
    prompt = Prompt([Message("user", "Help"), Message("assistant", "A plan."), *handoff], {"find": {}})
    example = example_of("solver", "", prompt, Message("assistant", "Solved."))
    assert example["asked"].split("\n\n") == ["Help", "A plan.", "Transferred."]
    assert (example["tools"], example["reply"]) == ([], "Solved.")


@pytest.mark.parametrize("fixed", [True, False], ids=["fixed turns", "a history"])
def test_examples_follow_fixed_turns_and_precede_a_history(provider, fixed):
    client = client_for("chat", provider)

    def agent(text):
        turns = [("user", "my hat" if fixed else f"hello {text}"), ("assistant", "hat"), ("user", text)]
        messages = [{"role": role, "content": content} for role, content in turns]
        return client.chat.completions.create(model="written", messages=messages).choices[0].message.content

    search(agent, TAUGHT, dataset=ROWS, prices=PRICES)
    assert {request.messages.index(("assistant", "hat")) for request in small(provider)} == {1 if fixed else 5}


def test_neither_a_copy_nor_the_holdout_is_shown(provider):
    rows = [*ROWS, ("MY  card numbercard1", "another label"), *((f"my pin x{n}1", "pin") for n in range(12))]
    result = run(provider, bare("small", examples=50), dataset=rows, holdout=0.3, score=lambda expected, output: 1)
    held = {point.input for point in result._snapshot.holdout}
    assert held & {request.prompt for request in small(provider)}
    for request in small(provider):
        *shown, question = asked(request)
        assert shown and held.isdisjoint(shown)
        assert question.lower().split() not in [text.lower().split() for text in shown]


def test_without_labels_every_answered_run_is_an_example(provider):
    run(provider, bare("small", examples=50), dataset=rolecast.Dataset([text for text, _ in ROWS]))
    assert {len(asked(request)) for request in small(provider)} == {len(ROWS)}


def test_the_pool_takes_at_most_a_quarter_of_the_budget(provider):
    rows = [(f"my card x{number}1", "card") for number in range(300)]
    result = run(provider, dataset=rows, budget=0.004)
    assert 0 < result._snapshot.spending["examples"] <= 0.001


def test_a_resumed_study_and_its_file_have_the_pool_that_was_measured(provider):
    run(provider, bare("small"), store="store", study="s")
    run(provider, [bare("small"), TAUGHT], store="store", study="s")
    more = [*ROWS, ("my card numbercard11", "card"), ("my card numbercard12", "card")]
    run(provider, [bare("small"), TAUGHT], store="store", study="s", dataset=more)
    measured = next(request for request in small(provider) if request.prompt == more[-1][0] and asked(request)[1:])
    Path("combo.yaml").write_text("version: 3\nroles: {}\n")
    result = rolecast.Store("store").load("s")
    with pytest.warns(RolecastWarning, match="combo.yaml holds 9 examples from your dataset"):
        result.export("combo.yaml")
    assert stat.S_IMODE(Path("combo.yaml").stat().st_mode) == 0o600
    with rolecast.use("combo.yaml"):
        assert agent_of(provider)(more[-1][0]) == "card"
    assert small(provider)[-1].messages == measured.messages
    with pytest.raises(UsageError, match="a proxy can't add"):
        result.export("proxy.yaml", format="litellm")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result.export("plain.yaml", combo={"agent": "small"})
    assert "numbercard" not in Path("plain.yaml").read_text()


def test_a_file_as_contender_brings_its_own_pool_and_hides_a_datapoints_own(provider):
    run(provider).export("combo.yaml")
    provider.ledger.clear()
    result = run(provider, bare("large"), contenders={"old": "combo.yaml"})
    assert "written" not in {entry.model for entry in provider.ledger}
    assert all(len(set(asked(request))) == 3 for request in small(provider))
    result.export("again.yaml", combo="old")
    assert len({json.dumps(yaml.safe_load(Path(name).read_text())["examples"]) for name in Path().glob("*.yaml")}) == 1


def test_an_escalation_with_code_keeps_its_examples(provider):
    escalate = Escalate([TAUGHT], to=bare("large"), when=lambda run: False)
    run(provider, escalate).export("combo.yaml")
    with rolecast.use("combo.yaml", models={escalate.label: escalate}):
        assert agent_of(provider)("my refund please") == "refund"


def test_no_key_is_kept(provider):
    key = "sk-" + "a1B2" * 8
    run(provider, dataset=[*ROWS, (f"my card {key}", "card")]).export("combo.yaml")
    assert "my card [key]" in Path("combo.yaml").read_text()
    assert all(key not in asked(request)[0] for request in small(provider))


def test_a_pool_that_is_too_small_is_noted(provider):
    assert any("had only 1 example to choose" in note for note in run(provider, dataset=ROWS[:2]).notes)


def test_a_call_that_cannot_be_taught_is_refused(provider):
    def through_urllib(text):
        body = json.dumps({"model": "small", "messages": [{"role": "user", "content": text}]}).encode()
        request = urllib.request.Request(f"{provider.base_url}/chat/completions", body)
        return urllib.request.urlopen(request).read()

    with rolecast.use({"agent": bare("small", instructions="Be brief.")}):
        with pytest.raises(UsageError, match="can't add its examples or instructions"):
            through_urllib("hello")
        with pytest.raises(UsageError, match="no list of turns"):
            client_for("chat", provider).post("/completions", body={"model": "written", "prompt": "a"}, cast_to=object)
    with rolecast.use({"solver": bare("small", instructions="Be brief.")}), pytest.raises(UsageError, match="inside"):
        rolecast.model_for("solver")
    with pytest.raises(UsageError, match="has no examples to show"):
        rolecast.use({"agent": TAUGHT})
    assert not provider.ledger


@pytest.mark.parametrize("options", [{"examples": True}, {"examples": -1}, {"examples": ["a"]}, {"instructions": 4}])
def test_a_bad_option_is_named(options):
    with pytest.raises(UsageError, match=f"{next(iter(options))} of small"):
        Model("small", **options)


def test_the_summarys_command_tries_examples_and_verify_takes_the_file(provider):
    def with_gaps(request):
        is_lost = request.model == "small" and len(asked(request)) == 1 and request.prompt.endswith("1")
        return "no idea" if is_lost else request.prompt.split()[1]

    provider.script = with_gaps
    Path("app.py").write_text(
        "import httpx\n\ndef agent(text):\n"
        "    body = {'model': 'written', 'messages': [{'role': 'user', 'content': text}]}\n"
        f"    reply = httpx.post('{provider.base_url}/chat/completions', json=body, verify=False)\n"
        "    return reply.json()['choices'][0]['message']['content']\n"
    )
    rows = [f"my {topic} x{topic}{number},{topic}\n" for topic in TOPICS for number in range(6)]
    Path("rows.csv").write_text("question,answer\n" + "".join(rows))
    Path("rolecast.toml").write_text(
        'target = "app.py:agent"\ndataset = "rows.csv"\nscore = "exact"\nselector = "brute_force"\n'
        'models = ["as written", {name = "small", price = {input = 1, output = 2}}]\n'
        "[prices]\nwritten = {input = 30, output = 150}\n"
    )

    def command(*arguments):
        done = subprocess.run([sys.executable, "-m", "rolecast", *arguments], capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def offered():
        analysis = rolecast.Store().load("s")._analysis
        return [text for _, text in wording.examples_suggestion(analysis, wording.Wording(analysis))]

    command("run", "--study", "s")
    (text,) = offered()
    printed = command("resume", "s", *shlex.split(text.partition("resume with ")[2]), "--export", "combo.yaml")
    assert "holds 18 examples" in printed and not offered()
    assert "holds 18 examples" in command("export", "s", "taught.yaml", "--combo", "agent=small(examples=4)")
    provider.ledger.clear()
    command("verify", "taught.yaml")
    assert provider.ledger and all(len(set(asked(entry.request))) == 5 for entry in provider.ledger)
    assert "small(examples=4)" in command("check", "--model", '{name="small", examples=4, price={input=1, output=2}}')


def test_use_without_examples_does_not_load_them():
    code = "import sys, rolecast; rolecast.use({'a': 'small'}); print([m for m in sys.modules if 'rolecast' in m])"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "domain.examples" not in loaded and "_teaching" not in loaded


def test_a_copy_that_differs_only_in_what_the_model_never_sees_is_no_example(provider):
    rows = [({"ticket": copy, "text": text}, topic) for text, topic in ROWS for copy in range(2)]
    agent = agent_of(provider)
    search(lambda row: agent(row["text"]), TAUGHT, dataset=rows, prices=PRICES)
    assert small(provider) and all(len(set(asked(request)[:-1]) & {request.prompt}) == 0 for request in small(provider))


def test_a_guardrail_is_shown_what_it_blocks(provider):
    agent = agent_of(provider)

    def guarded(text):
        if (topic := agent(text)) == "pin":
            raise PermissionError("Never ask for a PIN.")
        return topic

    search(guarded, TAUGHT, dataset=[text for text, _ in ROWS], prices=PRICES)
    assert any(("assistant", "pin") in request.messages for request in small(provider))


def test_a_note_says_when_examples_cant_show_the_input(provider):
    client = client_for("chat", provider)

    def agent(text):
        messages = [{"role": "system", "content": text}, {"role": "user", "content": "Name it."}]
        return client.chat.completions.create(model="written", messages=messages).choices[0].message.content

    result = search(agent, TAUGHT, dataset=[(text, "it.") for text, _ in ROWS], prices=PRICES)
    assert any("same user's message" in note for note in result.notes)
