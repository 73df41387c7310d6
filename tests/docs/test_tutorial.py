import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from docs.pages import DOCS, ROOT, blocks_of

BLOCKS = blocks_of(DOCS / "tutorial.md")
PROJECT = ROOT / "examples" / "tutorial"


def test_the_commands_print_what_the_tutorial_shows():
    shutil.copytree(PROJECT, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns(".rolecast"))
    for block in BLOCKS:
        if block.language == "python":
            Path(block.title).write_text(block.code)
    _install, *commands = [block.code for block in BLOCKS if block.language == "sh"]
    env = os.environ | {"SHELL": "sh", "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    typed = "set -e\n" + "".join(commands)
    shell = subprocess.run([sys.executable, "simulate.py"], input=typed, env=env, capture_output=True, text=True)
    assert shell.returncode == 0, shell.stderr

    printed = " ".join(shell.stdout.split())
    for block in BLOCKS:
        if block.language == "text":
            parts = [re.escape(" ".join(part.split())) for part in block.code.split("…")]
            assert re.search(".*?".join(parts), printed), f"{block.code}\nis not in\n{shell.stdout}"
    assert "simulated-small" in Path(".rolecast/report.html").read_text(encoding="utf-8")


def test_the_config_that_it_shows_is_the_projects():
    (shown,) = [tomllib.loads(block.code) for block in BLOCKS if block.language == "toml"]
    assert shown.items() < tomllib.loads((PROJECT / "rolecast.toml").read_text()).items()
