"""The `rolecast` command. A command's module is imported only when it runs, which keeps `--help` quick."""

from __future__ import annotations

import importlib
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn, TextIO

from rolecast._cli.output import Exit, Output, exit_for, with_flags
from rolecast._cli.parser import parse
from rolecast._util.errors import RolecastWarning


def main() -> NoReturn:
    arguments, sys.argv = sys.argv[1:], sys.argv[:1]  # An agent that parses arguments on import mustn't get ours.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(execute(arguments, _take_stdout()))


def execute(arguments: Sequence[str], stdout: TextIO) -> int:
    output = Output(stdout, as_json="--json" in arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("default", RolecastWarning)
        warnings.showwarning = lambda message, *_, **__: output.say(f"warning: {with_flags(str(message))}")
        try:
            if (options := parse(arguments, stdout)) is None:
                return Exit.OK
            module, _, function = options.handler.partition(":")
            code: Exit = getattr(importlib.import_module(f"{__name__}.{module}"), function)(options, output)
        except BrokenPipeError:
            return Exit.BROKEN_PIPE
        except (Exception, KeyboardInterrupt) as error:
            if "--traceback" in arguments or exit_for(error) is Exit.UNEXPECTED:
                traceback.print_exc()
            return output.fail(error)
    return code


def _take_stdout() -> TextIO:
    """Keeps standard output for the result. Whatever the agent or its subprocesses print goes to standard error."""
    sys.stdout.flush()
    stdout = open(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")  # noqa: SIM115
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return stdout
