"""The released commits, read from git."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

RELEASES = ["f2af286", "309fc08"]
"""Each release appends its commit, and then runs write_fixtures.py."""

REPOSITORY = Path(__file__).parents[2]
SOURCE_ROOTS = ("core", "selectors", "integrations")


def unpack(commit, folder):
    command = ["git", "archive", commit, "pyproject.toml", *SOURCE_ROOTS]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True)
    if done.returncode:
        raise LookupError(
            f"The released commit {commit} isn't in this clone's history. Use a full clone, or run "
            f"`git fetch --unshallow`. git said: {done.stderr.decode().strip()}"
        )
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # New in Python 3.11.4.
        archive.extractall(folder)
    return folder


def environment(tree):
    """For a process that imports rolecast from `tree`, and these helpers from here."""
    paths = [*(tree / root for root in SOURCE_ROOTS), REPOSITORY / "tests"]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
