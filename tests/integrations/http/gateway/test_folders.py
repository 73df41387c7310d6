"""Fresh working folders, and the one name that models see for all of them."""

import json
import sys
from pathlib import Path

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from integrations.http.gateway.helpers import as_program, eventually, program, search
from rolecast import Dataset
from rolecast.testing import ToolCall
from rolecast_http import Command
from rolecast_http._gateway.folders import FolderAlias, StreamRestorer

pytestmark = pytest.mark.filterwarnings("ignore:Role .large. never called")
ALIAS = FolderAlias("rolecast-trial-k3x90qzt")
TWO = {"large": ["openai:small", "openai:other"]}


def test_each_trial_has_its_own_copy_until_it_is_scored(provider, scratch):
    for task in ("a", "b"):
        Path(task, ".rolecast").mkdir(parents=True)
        Path(task, "notes").write_text(task)
    folders = []

    def score(expected, output):
        assert eventually(lambda: not any(folder.exists() for folder in folders))
        folders.append(output.folder)
        return {path.name: path.read_text() for path in output.folder.iterdir()} == {"notes": expected + "!"}

    command = program("open('notes', 'a').write('!')", fresh_folder="{input}")
    result = search(command, ["a", "b"], models=TWO, score=score, concurrency=1)
    assert [trial.score for trial in result.trials] == [1] * 4 and len(set(folders)) == 4
    assert Path("a/notes").read_text() == "a" and not list(scratch.iterdir())


def test_without_labels_the_baselines_folder_stays_for_comparison(provider, scratch):
    provider.script = lambda request: str(request.model == "small")
    result = search(
        program("open('out', 'w').write(ask('large', 'hi'))", fresh_folder=True),
        dataset=Dataset([{"input": "hi"}], expected=False),
        models=TWO,
        score=lambda expected, output: (expected.folder / "out").read_text() == (output.folder / "out").read_text(),
        baseline=True,
    )
    assert {each.combo["large"]: each.score for each in result.combos if "openai" in each.combo["large"]} == {
        "openai:small": 0,
        "openai:other": 1,
    }
    assert not list(scratch.iterdir())


def test_a_failure_says_that_the_script_is_not_in_the_fresh_folder(provider, scratch):
    Path("agent.py").touch()
    (trial,) = search(Command([sys.executable, "agent.py"], fresh_folder=True)).trials
    assert "write {here}/agent.py" in trial.error and not list(scratch.iterdir())


def test_a_path_in_the_prompt_is_cached_and_comes_back_as_each_trials_own(provider):
    result = search(
        program("open(ask('other', os.getcwd() + '/made'), 'w'); ask('large', 'hi')", fresh_folder=True),
        models=TWO,
        score=lambda expected, output: (output.folder / "made").exists(),
    )
    assert [trial.score for trial in result.trials] == [1, 1]
    assert sum(entry.prompt.endswith("/rolecast-trial-workroom/made") for entry in provider.ledger) == 1
    assert len(provider.ledger) == 3


def test_streamed_text_and_tool_calls_get_the_real_name_back(provider):
    path = f"/tmp/{ALIAS.real}/a.py"
    provider.script = lambda request: ToolCall("read", {"path": request.prompt}) if request.tools else request.prompt
    messages = [{"role": "user", "content": path}]

    def visit(url, token):
        client = anthropic.Anthropic(base_url=f"{url}/anthropic", api_key=token)
        tools = [{"name": "read", "input_schema": {"type": "object"}}]
        with client.messages.stream(model="large", max_tokens=99, messages=messages, tools=tools) as stream:
            found = [stream.get_final_message().content[-1].input["path"]]
        client = openai.OpenAI(base_url=f"{url}/openai/v1", api_key=token)
        chunks = client.chat.completions.create(model="large", messages=messages, stream=True)
        found.append("".join(chunk.choices[0].delta.content or "" for chunk in chunks))
        with client.responses.stream(model="large", input=path) as stream:
            found.append("".join(event.delta for event in stream if event.type == "response.output_text.delta"))
            return [*found, stream.get_final_response().output_text]

    assert as_program(visit, alias=ALIAS, models={"large": ["small"]})[1] == [path] * 4
    assert not any(ALIAS.real in entry.prompt for entry in provider.ledger)


texts = st.lists(st.sampled_from([ALIAS.shown, "rolecast-trial-/", "workroom", "/", "é\n"]), max_size=6).map("".join)


@given(st.tuples(texts, texts), st.integers(1, 30), st.integers(1, 200))
def test_a_name_is_restored_however_two_interleaved_texts_are_cut(pair, piece, chunk):
    events = [
        {"choices": [{"index": index, "delta": {"content": text[at : at + piece]}}]}
        for at in range(0, max(map(len, pair)), piece)
        for index, text in enumerate(pair)
    ]
    stream = "".join(f"event: e\ndata: {json.dumps(event)}\n\n" for event in events).encode()
    restorer = StreamRestorer(ALIAS)
    relayed = b"".join(restorer.feed(stream[at : at + chunk]) for at in range(0, len(stream), chunk))
    restored = ["", ""]
    for event in relayed.split(b"\n\n")[:-1]:
        (choice,) = json.loads(event.removeprefix(b"event: e\ndata: "))["choices"]
        restored[choice["index"]] += choice["delta"]["content"]
    assert restored == [text.replace(ALIAS.shown, ALIAS.real) for text in pair]
