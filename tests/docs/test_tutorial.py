"""Types the tutorial's commands into its simulated shell, and answers its review as a reader would."""

import html
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx

from docs.pages import DOCS, ROOT, blocks_of

BLOCKS = blocks_of(DOCS / "tutorial.md")
PROJECT = ROOT / "examples" / "tutorial"


def review(url):
    """Prefers the answer with the remedy that is due, until the page has no more pairs."""
    due = {ticket: remedy for _, ticket, remedy in runpy.run_path("simulate.py")["customers"]()}
    with httpx.Client(trust_env=False, timeout=None) as client:
        while 'id="input"' in (page := client.get(url).text):
            texts = re.findall(r"<pre.*?>(.*?)</pre>", page, re.DOTALL)
            ticket, *answers = (html.unescape(re.sub("<.*?>", "", text)) for text in texts[:3])
            left, right = (due[ticket] in answer for answer in answers)
            action = "same" if left == right else "left" if left else "right"
            client.post(url, data={"action": action, "shown": re.search(r'name="shown" value="(.*?)"', page)[1]})
        client.post(url, data={"action": "finish"})


def typed_into_the_shell(commands):
    env = os.environ | {"SHELL": "sh", "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    shell = subprocess.Popen([sys.executable, "simulate.py"], env=env, text=True, start_new_session=True, **pipes)
    printed = ""
    with shell:
        try:
            shell.stdin.write("set -e\n" + commands)
            shell.stdin.close()
            for line in shell.stdout:
                printed += line
                if line.startswith("Review at "):
                    review(line.split()[-1])
        except BaseException:
            os.killpg(shell.pid, signal.SIGKILL)  # Or an open review would wait for ever.
            raise
    assert shell.returncode == 0, printed
    return printed


def test_the_commands_print_what_the_tutorial_shows():
    for name in ("app.py", "simulate.py", "tickets.csv"):
        shutil.copy(PROJECT / name, name)
    for block in BLOCKS:
        if block.language == "python":
            Path(block.title).write_text(block.code)
    _install, *commands = [block.code for block in BLOCKS if block.language == "sh"]
    printed = typed_into_the_shell("".join(commands))
    print(printed)

    rest = " ".join(printed.split())
    for block in BLOCKS:
        if block.language == "text":
            for part in block.code.split("…"):
                _, found, rest = rest.partition(" ".join(part.split()) or " ")
                assert found, f"{part!r}, of the block at line {block.line}, wasn't printed in its place"
    assert "simulated-small" in Path(".rolecast/report.html").read_text(encoding="utf-8")
