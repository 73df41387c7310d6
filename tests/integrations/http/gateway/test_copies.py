"""With no option set, each trial of a command works in its own copy of the project."""

import os
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

import rolecast
from integrations.http.gateway.helpers import PRICES, outputs, program, search
from rolecast import UsageError
from rolecast_http import Command
from rolecast_http._gateway import folders

pytestmark = pytest.mark.filterwarnings("ignore:Role .large. never called")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def git(*words):
    who = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    return subprocess.run(["git", *who, *words], check=True, capture_output=True, text=True).stdout


def test_trials_see_only_their_own_writes_and_leave_the_users_files_alone(provider, scratch):
    write({"notes": "mine", ".env": "hidden"})
    Path("shortcut").symlink_to(Path("notes").absolute())
    code = """
        for path in ("notes", "shortcut", os.path.join(os.path.dirname(__file__), "notes"), sys.argv[2]):
            open(path, "a").write(sys.argv[1])
        print(open("notes").read(), open(".env").read(), end="")
    """
    seen = outputs(program(code, "{input}", "{here}/notes"), ["a", "b"])
    assert [output.stdout for output in seen] == ["mineaaaa hidden", "minebbbb hidden"]
    assert Path("notes").read_text() == "mine" and not list(scratch.iterdir())


def test_the_copy_is_private_and_has_no_store(provider, scratch):
    write({".rolecast/anything": ""})
    os.mkfifo("pipe")

    def score(expected, output):
        (root,) = scratch.iterdir()
        return root.stat().st_mode & 0o777 == 0o700 and sorted(os.listdir(output.folder)) == ["pipe", "program.py"]

    assert search(program(""), score=score, store="runs").trials[0].score == 1


def test_a_script_finds_its_environment_its_data_and_its_neighbours(provider):
    write({"app/run.sh": "#!/bin/sh\n.venv/bin/python agent.py", "app/data/a": "1", "shared/b": "2", "app/uv.lock": ""})
    write({"app/agent.py": "import os, mine; print(open('data/a').read(), open('../shared/b').read(), mine.C)"})
    Path("app/run.sh").chmod(0o755)
    venv.create("app/.venv", symlinks=True)
    write({next(Path("app/.venv").glob("lib/*/site-packages")) / "mine.py": "import os; C = os.environ['UV_NO_SYNC']"})
    assert outputs(Command("./run.sh", cwd="app"))[0].stdout == "1 2 1\n"


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_node_finds_its_packages_and_cannot_empty_the_users(provider):
    exports = "module.exports = {}".format
    write({"node_modules/above/index.js": exports(1), "app/node_modules/@my/own/index.js": exports(2)})
    write({"app/agent.js": "console.log(require('above') + require('@my/own'))"})
    assert outputs(Command(["sh", "-c", "node agent.js; rm -r node_modules/*/*"], cwd="app"))[0].stdout == "3\n"
    assert Path("app/node_modules/@my/own/index.js").exists()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("cwd", ["main", "main/inner", "linked"])
def test_a_trial_has_the_history_and_its_commits_stay_in_it(provider, cwd):
    write({"main/inner/file": "one"})
    git("init", "main")
    git("-C", "main", "add", ".")
    git("-C", "main", "commit", "-m", "first")
    git("-C", "main", "worktree", "add", "../linked")
    before = {path: path.read_bytes() for path in Path("main/.git").rglob("*") if path.is_file()}
    script = "touch new; git add new; git -c user.name=a -c user.email=a@b commit -qm second; git log --format=%s"
    assert outputs(Command(["sh", "-c", script], cwd=cwd))[0].stdout == "second\nfirst\n"
    assert before == {path: path.read_bytes() for path in Path("main/.git").rglob("*") if path.is_file()}


def test_too_much_to_copy_is_refused_before_any_call_with_fixes_that_work(provider, tmp_path_factory):
    bulky = ["corpus/index", ".git/objects/pack", "node_modules/a/b", "env/lib/c", ".rolecast/store.sqlite"]
    write(dict.fromkeys([*bulky, ".git/HEAD", "env/pyvenv.cfg"], ""))
    for name in bulky:
        os.truncate(name, 2 * folders.MOST_MEGABYTES * 10**6)
    code = 'ask("large", "hi"); print(os.path.exists("corpus/index"))'
    with pytest.raises(UsageError, match=r"200 MB, much of it in 'corpus'.*fresh_folder to false"):
        search(program(code))
    assert not provider.ledger
    assert outputs(program(code, fresh_folder=False))[0].folder == Path.cwd()
    Path("corpus").symlink_to(Path("corpus").rename(tmp_path_factory.mktemp("elsewhere") / "corpus"))
    assert outputs(program(code))[0].stdout == "True\n"


def test_too_many_files_are_refused_but_not_in_production_where_nothing_is_copied(provider, monkeypatch):
    monkeypatch.setattr(folders, "MOST_FILES", 3)
    write({f"logs/{number}": "" for number in range(4)})
    command = program("open('made', 'w')")
    with pytest.raises(UsageError, match="much of it in 'logs'"):
        search(command)
    rolecast.use({}, prices=PRICES).run(command, "hi")
    assert Path("made").exists()
