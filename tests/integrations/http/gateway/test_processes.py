"""What a program is given, what is kept of it, and how it ends."""

import _thread
import asyncio
import json
import pickle
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rolecast
from integrations.http.gateway.helpers import KEY, PRICES, alive, eventually, outputs, program, search
from rolecast import Limits, MissingExtra, Model, UsageError
from rolecast_http import Command

pytestmark = pytest.mark.filterwarnings("ignore:Role .large. never called")
AWKWARD = ["{token} {input} {0}", 'it\'s "so" $(touch made) `touch made`; *', "é\n二", "--help"]
TREE = """
import subprocess
sleep = [sys.executable, "-S", "-c", "import time; time.sleep(150)"]
pids = [os.getpid(), subprocess.Popen(sleep, env={}).pid, subprocess.Popen(sleep, start_new_session=True).pid]
daemon = f"import subprocess as s; print(s.Popen({sleep}, start_new_session=True, stdout=s.DEVNULL).pid)"
pids.append(int(subprocess.check_output([sys.executable, "-S", "-c", daemon])))
open("pids.new", "w").write(json.dumps(pids))
os.rename("pids.new", "pids")
"""


def tree_is_gone():
    pids = json.loads(Path("pids").read_text())
    return len(pids) == 4 and eventually(lambda: not any(map(alive, pids)))


def test_an_input_is_one_argument_whatever_it_holds(provider):
    seen = outputs(program("print(json.dumps([sys.argv[2:], sys.stdin.read()]))", "--", "{input}"), AWKWARD)
    assert [json.loads(output.stdout) for output in seen] == [[[input], ""] for input in AWKWARD]
    assert not Path("made").exists()


@pytest.mark.parametrize("shell", ["""sh -ce 'printf %s "$2"' sh""", "sh -e run.sh", "sh run.sh"])
def test_a_shell_takes_the_input_as_an_argument(provider, shell):
    Path("run.sh").write_text('printf %s "$2"')
    assert [output.stdout for output in outputs(Command(shell + " -- {input}"), AWKWARD)] == AWKWARD


def test_standard_input_takes_what_an_argument_cannot(provider):
    inputs = ["a\0b", "-x", "é" * 500_000, {"q": ["é", 1]}]
    seen = outputs(Command("cat"), inputs)
    assert [output.stdout for output in seen] == [*inputs[:3], '{"q": ["é", 1]}']
    assert outputs(Command("true"), ["unread " * 100_000])[0].stdout == ""


def test_fields_of_an_input_fill_words_and_variables(provider):
    command = program("print(sys.argv[1:], os.environ['N'])", "--q={input.q}", '{"a": 1}', env={"N": "{input.n}"})
    assert outputs(command, [{"q": "-x", "n": 3}])[0].stdout == """['--q=-x', '{"a": 1}'] 3\n"""


@pytest.mark.parametrize(
    ("run", "input", "message"),
    [
        ("echo {input}", "-n", "starts with a dash"),
        ("echo {input}", "a\0b", "holds a NUL"),
        ("echo {input}", "é" * 50_001, "100,002 bytes"),
        ("echo {input.qestion}", {"question": 1}, "Did you mean 'question'"),
        ("echo {input.question}", "text", "has no fields"),
        ("no-such-agent {input}", "x", "No program 'no-such-agent' on the PATH"),
        ("A=1 echo", "x", "env="),
        ("agent.py {input}", "x", "interpreter first"),
        ("echo {inptu}", "x", "Did you mean {input}"),
        ("echo {input} | cat", "x", "No shell runs"),
        *(
            (f"{shell} 'echo {{input}}'", "x", "as code")
            for shell in ("bash -lc", "bash -ce", "bash -c --", "bash -Ec", "env sh -c -e", "bash -co pipefail")
        ),
        *(
            (run, {"q": "x"}, "as code")
            for run in (
                "bash -o pipefail -c {input}",
                """python -c 'print("{input}")'""",
                "python -c q={input.q}",
                "node --eval=f({input})",
                "node -e {input.q}",
                "xargs sh -c 'echo {input}'",
                "renamed-shell --run ./agent/{input}",
                "psql '--command=select {input}'",
                "timeout 5 /usr/bin/ssh box my-agent -- {input}",
            )
        ),
        ("echo 'open", "x", "can't be split"),
        ("{input}", "x", "starts with a program"),
        ("", "x", "starts with a program"),
        (["echo", 1], "x", "list of words"),
    ],
    ids=lambda value: str(value)[:20].replace("\0", ""),
)
def test_what_cannot_run_is_refused_before_any_trial(provider, run, input, message):
    Path("agent.py").touch()
    with pytest.raises(UsageError, match=re.escape(message)):
        search(Command(run), [input])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"roles": {"a": "m", "b": "m"}}, "both 'a' and 'b'"),
        ({"roles": ["a"]}, "roles maps"),
        ({"roles": {"big": "large"}}, "are the role 'big'"),
        ({"env": {"A": 1}}, "A in env"),
        ({"cwd": "nowhere"}, "must be a folder"),
        ({"fresh_folder": "nowhere"}, "not a folder"),
    ],
)
def test_bad_options_are_refused(provider, options, message):
    with pytest.raises(UsageError, match=message):
        search(Command("cat", **options))


def test_the_missing_extra_is_named(provider, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(MissingExtra, match="'gateway' extra"):
        search(Command("cat"))


def test_no_key_of_a_model_reaches_the_program(provider, monkeypatch):
    hidden = {"GROQ_API_KEY": "short", "ANTHROPIC_AUTH_TOKEN": "bearer-secret", "MY_JUDGE": "judge-secret"}
    others = {"HEADER": f"Bearer {KEY}", "CLAUDE_CODE_USE_BEDROCK": "1", "GONE": "1"}
    for name, value in {**hidden, **others, "SEARCH_API_KEY": "a tool's", "NO_PROXY": "intranet"}.items():
        monkeypatch.setenv(name, value)
    Model("judge", base_url=provider.base_url, api_key_env="MY_JUDGE")
    command = program("print(json.dumps(dict(os.environ)))", env={"GONE": None, "URL": "{gateway}/groq"})
    env = json.loads(outputs(command)[0].stdout)
    assert not any(value == secret or KEY in value for value in env.values() for secret in hidden.values())
    assert not env.keys() & {*others, "MISTRAL_API_KEY"}
    assert env["OPENAI_API_KEY"] == env["ANTHROPIC_API_KEY"] == env["GROQ_API_KEY"] == env["ROLECAST_TOKEN"]
    assert env["URL"] == env["GROQ_BASE_URL"] == env["ROLECAST_GATEWAY"] + "/groq"
    assert (env["SEARCH_API_KEY"], env["NO_PROXY"]) == ("a tool's", "intranet,127.0.0.1")


def test_a_failure_keeps_its_cost_and_the_end_of_stderr(provider):
    code = 'ask("large", "hi"); sys.stderr.write("noise\\n" * 99999 + "\\x1b[31mout of\\x07luck\\x1b[0m"); sys.exit(3)'
    (trial,) = search(program(code)).trials
    assert (trial.status, trial.score, trial.cost) == ("failed", 0, pytest.approx(provider.billed))
    assert "exited with status 3" in trial.error and trial.error.endswith("noise\nout of luck")


def test_captured_output_is_bounded_and_keeps_its_end(provider):
    code = 'for out in (sys.stdout, sys.stderr): out.buffer.write(b"x" * 9_000_000 + b"\\xffend")'
    (output,) = outputs(program(code))
    assert (len(output.stdout), len(output.stderr)) == (4 * 2**20 + 1, 64 * 2**10 + 1)
    assert output.stdout.startswith("…") and output.stdout.endswith("x\ufffdend")


def test_nothing_outlives_a_program_that_ends(provider):
    assert outputs(program(TREE + "print('done')", fresh_folder=False))[0].stdout == "done\n"
    assert tree_is_gone()


def test_the_time_limit_ends_the_whole_tree(provider):
    (trial,) = search(program(TREE + "time.sleep(150)", fresh_folder=False), limits=Limits(seconds=6)).trials
    assert trial.cause == "time limit" and tree_is_gone()


def test_ctrl_c_ends_the_whole_tree(provider, scratch):
    threading.Thread(target=lambda: eventually(Path("pids").exists) and _thread.interrupt_main()).start()
    result = search(program("os.chdir(sys.argv[1])" + TREE + "time.sleep(150)", "{here}", fresh_folder=True))
    assert result.stop_reason == "interrupted" and tree_is_gone()
    assert not list(scratch.iterdir())


def test_a_command_survives_pickling(provider):
    command = program('print(ask("large", sys.stdin.read()))', roles={"big": "lar*"}, fresh_folder=True)
    search(command, models={"big": ["openai:small"]})
    assert outputs(pickle.loads(pickle.dumps(command)), models={"big": ["openai:other"]})[0].stdout == "hi\n"
    assert [entry.model for entry in provider.ledger] == ["small", "other"]


def test_a_study_notices_that_the_script_changed(provider):
    search(program('ask("large", "a")'), study="s", store="store")
    with pytest.raises(UsageError, match="agent's source"):
        search(program('ask("large", "b")'), study="s", store="store")


def test_a_deployment_runs_a_command(provider):
    command = program('print(ask("large", sys.stdin.read()))')
    with pytest.raises(UsageError, match="only in a search"):
        asyncio.run(command("hi"))
    with rolecast.use({"large": "openai:small"}):
        assert asyncio.run(command("hi")).stdout == "hi\n"
    assert [entry.model for entry in provider.ledger] == ["small"]


def test_a_search_that_ends_leaves_a_running_deployment_its_gateway_and_its_folder(provider, tmp_path):
    begun, searched = tmp_path / "begun", tmp_path / "searched"
    code = """
        open(sys.argv[1], "w").close()
        while not os.path.exists(sys.argv[2]):
            time.sleep(0.02)
        open("made", "w").close()
        print(ask("large", "hi"))
    """
    command = program(code, begun, searched, fresh_folder=True)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(rolecast.use({"large": "openai:small"}, prices=PRICES).run, command, "hi")
        try:
            assert eventually(begun.exists)
            search(program("print(ask('large', 'hi'))"))
        finally:
            searched.touch()
        assert running.result().output.stdout == "hi\n"
