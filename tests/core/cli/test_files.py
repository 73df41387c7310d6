"""No file of another kind is overwritten, and what quotes users' data stays private."""

import os
import subprocess
from pathlib import Path

import pytest

import rolecast
from core.serving.helpers import PRICES, search, solver
from rolecast import UsageError
from rolecast.testing import Provider

OTHERS = {
    ".csv": "name,question,score\nAda,Why?,1\n",
    ".yaml": "version: 1\nroles: [web, db]\nhosts: all\n",
    ".json": '{"version": 1, "name": "app"}\n',
    ".jsonl": '{"input": "Why?", "expected": "Because."}\n',
    ".html": "<!doctype html><title>Home</title>\n",
    ".sqlite": "not a database, and yet mine\n" * 100,
}
PRIVATE = ("report", "json", "corrections", "sample", "log")


@pytest.fixture
def writers(cli):
    with Provider(lambda request: request.model, prices=PRICES) as provider:
        agent, models = solver(provider), {"solver": [provider.model("weak"), provider.model("strong")]}
        result = search(agent, models=models, prices=provider.prices, store=".rolecast")
        feedback = rolecast.Feedback()
        feedback.record(rolecast.use({}, feedback=feedback).run(agent, "Why?").id, correction="Because.")

        def command(*words):
            def write(path):
                if (ran := cli(" ".join([*words, f"'{path}'"]))).code:
                    raise UsageError(ran.err)

            return write

        yield {
            "export": (".yaml", lambda path: result.export(path, result.best)),
            "proposal": (".yaml", result.export),
            "litellm": (".yaml", lambda path: result.export(path, result.best, format="litellm")),
            "to_litellm": (".yaml", rolecast.use({"solver": provider.model("weak")}).to_litellm),
            "to_csv": (".csv", result.to_csv),
            "to_recording": (".csv", result.to_recording),
            "report": (".html", result.report),
            "router": (".json", rolecast.Router.fit(result).save),
            "corrections": (".jsonl", feedback.export),
            "sample": (".jsonl", lambda path: rolecast.use(sample=path).run(agent, "Why?")),
            "log": (".sqlite", rolecast.Feedback),
            "cli export": (".yaml", command("export", "-o")),
            "cli csv": (".csv", command("export", "-o")),
            "json": (".json", command("export", "-o")),
            "cli report": (".html", command("report", "-o")),
        }


def git(*words):
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    return subprocess.run(["git", *words], capture_output=True, text=True, check=True, env=env).stdout


@pytest.mark.filterwarnings("ignore::rolecast.RolecastWarning")
def test_a_writer_replaces_only_its_own_kind_of_file(writers):
    for name, (suffix, write) in writers.items():
        (theirs := Path(f"theirs{suffix}")).write_text(OTHERS[suffix])
        with pytest.raises(rolecast.RolecastError, match=r"left alone|untouched|not a database"):
            write(theirs)
        assert theirs.read_text() == OTHERS[suffix], name
        (ours := Path(f"{name}{suffix}")).touch()
        write(ours)
        write(ours)
        assert ours.stat().st_size, name
    with pytest.raises(UsageError, match="not a recording"):
        writers["to_recording"][1]("to_csv.csv")
    with pytest.raises(UsageError, match="not a combo file"):
        writers["export"][1]("litellm.yaml")


def test_a_files_name_must_not_promise_another_format(writers):
    for name, wrong in {"export": "new.csv", "to_csv": "new.yaml", "report": "new.py", "router": "new.CSV"}.items():
        with pytest.raises(UsageError, match=f"ends in {writers[name][0]}"):
            writers[name][1](wrong)
        assert not Path(wrong).exists()


@pytest.mark.parametrize(
    "flag", ["--export theirs.yaml", "--export new.csv", "--report theirs.html", "--export typo.yaml"]
)
def test_run_checks_its_files_before_any_call(cli, project, provider, flag):
    for suffix, text in OTHERS.items():
        Path(f"theirs{suffix}").write_text(text)
    Path("typo.yaml").write_text("version: 1\nroles:\n  solver: {model: weak, fallback: strong}\n")
    ran = cli(f"run {flag}")
    assert ran.code == 2 and flag.split()[1] in ran.err and not provider.ledger


@pytest.mark.parametrize("worktree", [False, True])
def test_what_quotes_data_is_private_and_stays_out_of_git(writers, worktree):
    git("init", "-q", "repo")
    if worktree:
        git("-C", "repo", "-c", "user.name=a", "-c", "user.email=a@b", "commit", "--allow-empty", "-m", "start")
        git("-C", "repo", "worktree", "add", "../tree")
    root = Path("tree" if worktree else "repo")
    (root / "out [1]").mkdir()
    (root / "out [1]/report.html").write_text("<title>old · rolecast report</title>")
    for name in (*PRIVATE, "export"):
        suffix, write = writers[name]
        write(path := root / "out [1]" / f"{name}{suffix}")
        assert name not in PRIVATE or path.stat().st_mode & 0o777 == 0o600
    seen = git("-C", root, "ls-files", "--others", "--exclude-standard").splitlines()
    assert [name for name in seen if not name.endswith(".lock")] == ["out [1]/export.yaml"]


def test_the_report_goes_to_the_store_unless_a_file_is_named(cli, writers):
    report = Path(cli("report").out.strip())
    assert report == rolecast.Store().load().report().absolute() == Path(".rolecast/report.html").absolute()
    git("init", "-q")
    assert report.stat().st_mode & 0o777 == 0o600 and "report" not in git("status", "--short", "-uall")
