"""Whether two quantities are the same.

Formulas are compared by math-verify, in a process of its own: a model's formula can take forever to work out.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib.util
import json
import os
import subprocess
import sys
import threading
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from rolecast._inputs.scoring.quantities import Quantity
from rolecast._util.errors import RolecastError, missing_extra

SECONDS = 10
_lock = threading.Lock()
_workers: dict[int, subprocess.Popen[str]] = {}
"""By the process that started it, so that a fork starts its own."""

_FLOAT_NOISE = Fraction(1, 10**15)  # 0.1 + 0.2 is 0.3.


class Equality(NamedTuple):
    equal: bool
    expected: float | None
    """Its value, if it is a real number."""
    given: float | None


@functools.cache
def can_compare() -> bool:
    return importlib.util.find_spec("math_verify") is not None


def require_math_verify(formula: str) -> None:
    if not can_compare():
        raise missing_extra(f"The expected answer {formula!r} is a formula, and comparing formulas", "math")


@functools.lru_cache(maxsize=4096)
def compare(expected: str, given: str) -> Equality | None:
    """None if either can't be read, or it takes too long."""
    with _lock:
        worker = _workers.get(os.getpid()) or _start()
        assert worker.stdin is not None and worker.stdout is not None
        try:
            print(json.dumps([expected, given, SECONDS]), file=worker.stdin, flush=True)
            line = worker.stdout.readline()
        except BaseException:  # Its reply would be taken for the next one's.
            _stop()
            raise
        if not line:
            _stop()
    return Equality(*found) if line and (found := json.loads(line)) else None


def _start() -> subprocess.Popen[str]:
    command = [sys.executable, "-P", str(Path(__file__).with_name("formula_worker.py"))]
    pipe = subprocess.PIPE
    worker = _workers[os.getpid()] = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
    assert worker.stdout is not None
    if not worker.stdout.readline():
        _stop()
        raise RolecastError("math-verify didn't load. Install it again with: pip install --force-reinstall math-verify")
    return worker


@atexit.register
def _stop() -> None:
    if worker := _workers.pop(os.getpid(), None):
        with contextlib.suppress(OSError), worker:
            worker.kill()


class Tolerance(NamedTuple):
    """How far a given quantity may be from the expected one."""

    absolute: float
    relative: float

    def holds(self, expected: Quantity, given: Quantity) -> bool | None:
        """None for a formula that can't be worked out."""
        if isinstance(expected, Fraction) and isinstance(given, Fraction):
            share = max(Fraction(str(self.relative)), _FLOAT_NOISE)
            return abs(given - expected) <= max(Fraction(str(self.absolute)), share * abs(expected))
        if "".join(str(expected).split()) == "".join(str(given).split()):
            return True
        if isinstance(expected, str):
            require_math_verify(expected)
        if not can_compare() or (found := compare(_written(expected), _written(given))) is None:
            return None
        if found.equal or found.expected is None or found.given is None or not any(self):
            return found.equal
        return self.holds(Fraction(found.expected), Fraction(found.given))


def _written(quantity: Quantity) -> str:
    """A decimal stays one, since math-verify takes 1.414214 for the root of 2, and no fraction."""
    is_decimal = isinstance(quantity, Fraction) and quantity.denominator > 1 and 10**15 % quantity.denominator == 0
    return f"{float(quantity):.15f}" if is_decimal and abs(Fraction(quantity)) < 10**15 else str(quantity)
