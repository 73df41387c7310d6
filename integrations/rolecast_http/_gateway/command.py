"""An agent that is a program, and the processes that one run of it starts."""

from __future__ import annotations

import asyncio
import contextvars
import errno
import functools
import importlib
import os
import re
import secrets
import shutil
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from rolecast import RolecastError, Unavailable, UsageError, harness
from rolecast.plugin import Agent, active, in_trial, missing_extra
from rolecast_http._gateway import arguments, folders
from rolecast_http._gateway.arguments import Roles
from rolecast_http._gateway.folders import FolderAlias, FreshFolder

if TYPE_CHECKING:
    from rolecast_http._gateway.app import Gateway

_lock = threading.Lock()
_running: Gateway | None = None

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".sh", ".rb", ".go", ".java", ".php", ".pl")
_MACHINE_IS_FULL = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LAST_WORDS = 1500
_KEPT_BYTES = {1: 4 * 2**20, 2: 64 * 2**10}
_DRAIN_SECONDS = 0.8  # A cancelled agent gets a second to clean up.
_MARK = "ROLECAST_PROCESS_TREE"


@contextmanager
def admit(roles: Roles, alias: FolderAlias | None) -> Iterator[tuple[str, str]]:
    """The gateway's address, and a token, good until the block ends, whose calls are made as if from here."""
    from rolecast_http._gateway.app import Caller, Gateway

    global _running
    token = f"rolecast-{secrets.token_hex(24)}"
    with _lock:
        gateway = _running = _running or Gateway()
        gateway.callers[token] = Caller(token, contextvars.copy_context(), roles, alias)
    try:
        yield gateway.url, token
    finally:
        del gateway.callers[token]


def close() -> None:
    """A deployment's command may still be running, and keeps its gateway and its folder."""
    global _running
    with _lock:
        if _running and not _running.callers:
            _running.stop()
            _running = None
    folders.remove_those_of_trials()


@dataclass(frozen=True)
class CommandOutput:
    """What a scorer gets: the program's `stdout`, which built-in scorers take for the answer, and its `stderr`."""

    stdout: str
    stderr: str
    folder: Path
    """Where the program ran. A fresh folder lasts as long as this object, and at most until the search ends."""


class CommandFailed(RolecastError):
    pass


class Command:
    """A program to run as the agent, once for each trial. Its model calls go through a gateway on loopback.

    Args:
        run: A list of words, or a line that is split as a shell would split it. No shell runs it. A word `{input}` is
            the input, which otherwise goes to standard input.
        roles: For each role, the model or models that the program asks for, as in `{"big": "claude-opus-*"}`.
        fresh_folder: By default each trial runs in its own copy of `cwd`. A path names another folder to copy, and
            `True` gives an empty one. With `False` all trials run in `cwd` itself.
        env: Variables to set. `None` removes one.
        cwd: The program's folder, where relative paths start. By default, the current folder.
    """

    def __init__(
        self,
        run: str | Sequence[str | os.PathLike[str]],
        *,
        roles: Mapping[str, str | Sequence[str]] | None = None,
        fresh_folder: bool | str | os.PathLike[str] | None = None,
        env: Mapping[str, str | None] | None = None,
        cwd: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(fresh_folder, (bool, str, os.PathLike, type(None))) or fresh_folder == "":
            raise UsageError(f"fresh_folder must be true, false or a folder to copy, not {fresh_folder!r}.")
        if not isinstance(cwd, (str, os.PathLike, type(None))) or not Path(cwd or ".").expanduser().is_dir():
            raise UsageError(f"The command's cwd must be a folder, and {cwd!r} is not.")
        self._words = arguments.split(run)
        self._roles = Roles(roles)
        self._copies_cwd = fresh_folder is None
        self._fresh = bool(fresh_folder)
        self._template = os.path.expanduser(fresh_folder) if isinstance(fresh_folder, (str, os.PathLike)) else None
        self._env = arguments.checked(env)
        self._cwd = Path(cwd or ".").expanduser().resolve()

    def __repr__(self) -> str:
        return f"Command({self._words!r})"

    async def __call__(self, input: Any) -> CommandOutput:
        if not active():
            raise UsageError("A Command runs only in a search, such as rolecast.optimize, or under rolecast.use.")
        self._check_machine()
        self._check_input(input)
        # In production a program's files are its work, and must last.
        if not self._fresh and not (self._copies_cwd and in_trial()):
            return await self._run(input, self._here, self._here, None)
        fresh = FreshFolder()
        try:
            with harness():  # Production makes no copy, so the time that it takes isn't the combo's.
                here, folder = await asyncio.to_thread(self._prepare, fresh, input)
            output = await self._run(input, here, folder, fresh.alias)
        except BaseException:
            fresh.discard()
            raise
        fresh.keep_for(output)
        return output

    def _prepare(self, fresh: FreshFolder, input: Any) -> tuple[Path, Path]:
        """Fills the folder, and gives what `{here}` and `{folder}` stand for."""
        if self._copies_cwd:
            fresh.fill(folders.of_project(self._here))
            copy = fresh.path / folders.place_of(self._here)
            return copy, copy
        if template := self._template_for(input):
            fresh.fill(folders.of_template(template))
        return self._here, fresh.path

    async def _run(self, input: Any, here: Path, folder: Path, alias: FolderAlias | None) -> CommandOutput:
        with admit(self._roles, alias) as (gateway, token):
            values = {"gateway": gateway, "token": token, "folder": str(folder), "here": str(here)}
            rest = [arguments.fill(self._script_in(here, word), input, values) for word in self._words[1:]]
            own = {name: value and arguments.fill(value, input, values) for name, value in self._env.items()}
            if here != self._here and _has_uv_environment(here):
                own.setdefault("UV_NO_SYNC", "1")  # `uv run` would point the shared environment at this copy.
            env = arguments.for_child(gateway, token, folder, own)
            stdin = b"" if any(map(arguments.takes_input, self._words)) else arguments.as_text(input).encode()
            try:
                status, output = await _run_to_end([self._program(here), *rest], stdin, env, folder)
            except OSError as error:
                kind = Unavailable if error.errno in _MACHINE_IS_FULL else CommandFailed
                raise kind(f"{self._words[0]} could not be started: {error}.") from error
        if status:
            raise CommandFailed(self._describe(status, output))
        return output

    def _agent(self) -> Agent:
        self._check_machine()
        self._program(self._here)
        settings = repr((self._words, self._roles.patterns, self._template, self._env))
        named = [self._here / word.replace("{here}", ".") for word in self._words if word.endswith(_SCRIPTS)]
        scripts = [path.read_text(errors="replace") for path in named if os.path.isfile(path)]
        check_size = functools.cache(folders.check_size)

        def check_input(input: Any) -> None:
            self._check_input(input)
            if self._copies_cwd:  # Only a search checks its inputs beforehand, and only a search copies.
                check_size(self._here)

        return Agent(self, self._roles.check, sources=(settings, *scripts), check_input=check_input)

    @property
    def _here(self) -> Path:
        """A worker on another machine has the project in a place of its own."""
        return self._cwd if self._cwd.is_dir() else Path.cwd()

    def _check_machine(self) -> None:
        if sys.platform == "win32":
            raise UsageError("A command as the agent needs Linux or macOS. On Windows, use WSL.")
        try:
            for name in ("uvicorn", "psutil"):
                importlib.import_module(name)
        except ImportError as error:
            raise missing_extra("A command as the agent", "gateway") from error

    def _script_in(self, here: Path, word: str) -> str:
        """A script named by its full path runs from the copy too, as it may write beside itself."""
        if here == self._here or not (os.path.isabs(word) and word.endswith(_SCRIPTS)):
            return word
        script = Path(word).parent.resolve() / Path(word).name
        return str(here / script.relative_to(self._here)) if script.is_relative_to(self._here) else word

    def _program(self, here: Path) -> str:
        name = self._script_in(here, os.path.expanduser(self._words[0])).replace("{here}", str(here))
        found = shutil.which(here / name if "/" in name else name, path=self._env.get("PATH"))
        if found is not None:
            return os.path.abspath(found)
        if os.path.isfile(self._here / name):
            raise UsageError(
                f"{name} is a file, but not a program that can be run by that name. Put its interpreter first, as in "
                f"'python {name}', or make it executable and write it with its folder, as in './{Path(name).name}'."
            )
        fix = "Set variables with env=." if "=" in name else "Install it, or give its path."
        raise UsageError(f"No program {name!r} {f'in {self._here}' if '/' in name else 'on the PATH'}. {fix}")

    def _check_input(self, input: Any) -> None:
        arguments.check_input(input, self._words, [value for value in self._env.values() if value])
        if (template := self._template_for(input)) and not os.path.isdir(template):
            raise UsageError(f"fresh_folder names {str(template)!r:.300}, which is not a folder.")

    def _template_for(self, input: Any) -> Path | None:
        return None if self._template is None else self._here / arguments.fill(self._template, input, {"here": "."})

    def _describe(self, status: int, output: CommandOutput) -> str:
        how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        said = _COLOURS.sub("", output.stderr.strip() or output.stdout.strip())
        said = "".join(char if char.isprintable() or char == "\n" else " " for char in said[-_LAST_WORDS:])
        left_behind = (word for word in self._words[1:] if os.path.isfile(self._here / word))
        missed = next((word for word in left_behind if not os.path.exists(output.folder / word)), None)
        hint = f" ({missed} is not in the fresh folder: write {{here}}/{missed})" if missed else ""
        return f"{Path(self._words[0]).name} {how}{hint}" + (f": {said}" if said else ".")


def _has_uv_environment(folder: Path) -> bool:
    return any((each / "uv.lock").is_file() and (each / ".venv").is_dir() for each in (folder, *folder.parents))


class _Capture(asyncio.SubprocessProtocol):
    """Tells the exit from the end of the pipes, which a process left in the background holds open."""

    def __init__(self) -> None:
        self.exited, self.drained = asyncio.Event(), asyncio.Event()
        self._tails = {fd: bytearray() for fd in _KEPT_BYTES}
        self._cut: set[int] = set()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        tail = self._tails[fd]
        tail += data
        if len(tail) > _KEPT_BYTES[fd]:
            del tail[: -_KEPT_BYTES[fd]]
            self._cut.add(fd)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()

    def text(self, fd: int) -> str:
        return ("…" if fd in self._cut else "") + self._tails[fd].decode("utf-8-sig", errors="replace")


async def _run_to_end(
    words: Sequence[str], stdin: bytes, env: Mapping[str, str], folder: Path
) -> tuple[int, CommandOutput]:
    """Gives the program's status and output, and leaves nothing of it running."""
    tree, capture, transport = _Tree(), _Capture(), None
    try:
        transport, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: capture, *words, env={**env, _MARK: tree.mark}, cwd=folder, start_new_session=True
        )
        tree.session = transport.get_pid()
        pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
        if not pipe.is_closing():
            pipe.write(stdin)
            pipe.close()
        await capture.exited.wait()
    finally:
        tree.kill()
        if transport is not None:
            try:
                with suppress(TimeoutError):
                    await asyncio.wait_for(capture.drained.wait(), _DRAIN_SECONDS)
            finally:
                transport.close()
    return transport.get_returncode() or 0, CommandOutput(capture.text(1), capture.text(2), folder)


class _Tree:
    """A program's processes: those in its session, their descendants, and daemons that inherited its mark."""

    def __init__(self) -> None:
        import psutil

        self.mark = secrets.token_hex(16)
        self.session: int | None = None
        self._older = set(psutil.pids())

    def kill(self) -> None:
        import psutil

        # Each is stopped first, so that none can start another, or orphan one, while the rest are looked for.
        members: dict[int, psutil.Process] = {}
        known = -1
        while len(members) > known:
            known = len(members)
            for pid in set(psutil.pids()) - (self._older - {self.session}) - members.keys():
                with suppress(psutil.Error, OSError):
                    process = psutil.Process(pid)
                    if (
                        os.getsid(pid) == self.session
                        or process.ppid() in members
                        or process.environ().get(_MARK) == self.mark
                    ):
                        members[pid] = process
                        process.suspend()
        for process in members.values():
            with suppress(psutil.Error):
                process.kill()
