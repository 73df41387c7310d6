"""The kinds of verifier. Each is a generator that yields what it needs done, and returns True, False or None."""

from __future__ import annotations

import functools
import inspect
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from rolecast._engine.domain.models import Model
from rolecast._inputs.scoring.answers import final_answer, plain_answer, same
from rolecast._inputs.scoring.judge import Judge
from rolecast._util.calling import Steps
from rolecast._util.errors import CallRefused, RolecastError, UsageError

VERIFIER_ROLE = "verifier"
_log = logging.getLogger("rolecast")


class Stage(Protocol):
    """What a verifier may ask of the stage whose output it checks."""

    def attempt(self) -> Steps[list[Any]]:
        """Run the agent under this stage. It gives a list of the output, which is empty if the agent failed."""

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Steps[Any]:
        """Call a function of the verifier's own, sync or async. Its model calls aren't swapped."""


class Verifier(ABC):
    """Accepts a stage's output, escalates it, or leaves it to the next verifier."""

    @property
    def models(self) -> Sequence[Model]:
        return ()

    @property
    def sources(self) -> Sequence[object]:
        return (repr(self),)

    @abstractmethod
    def steps(self, stage: Stage, input: Any, output: Any) -> Steps[bool | None]: ...


class Rule(Verifier):
    """The user's own function of the output."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        try:
            signature = inspect.signature(function)
        except ValueError:  # Some built-ins, such as `bool`, have none.
            self._wants_input = False
            return
        parameters = list(signature.parameters)
        self._wants_input = "input" in parameters[1:]
        try:
            signature.bind("output", **({"input": None} if self._wants_input else {}))
        except TypeError:
            raise UsageError(
                f"A verifier takes (output) or (output, input), and {self._name} takes ({', '.join(parameters)}). "
                "There is no expected answer in production."
            ) from None

    @property
    def sources(self) -> Sequence[object]:
        return (self._function,)

    def steps(self, stage: Stage, input: Any, output: Any) -> Steps[bool | None]:
        function = functools.partial(self._function, input=input) if self._wants_input else self._function
        if (verdict := (yield from stage.ask(function, output))) is None:
            return None
        if type(verdict).__name__ in ("bool", "bool_"):  # Python's or NumPy's.
            return bool(verdict)
        raise UsageError(
            f"The verifier {self._name} returned {verdict!r:.80}. It must return True (accept), False (escalate) or "
            "None (ask the next verifier)."
        )

    def __repr__(self) -> str:
        return str(self._name)


@dataclass(frozen=True, repr=False)
class Agreement(Verifier):
    samples: int
    key: str | None
    same: Callable[[Any, Any], object] | None

    @property
    def sources(self) -> Sequence[object]:
        return (repr(self), self.same)

    def steps(self, stage: Stage, input: Any, output: Any) -> Steps[bool | None]:
        for _ in range(self.samples - 1):
            others = yield from stage.attempt()
            if not others or not (yield from stage.ask(self.same or self._same_answer, output, others[0])):
                return None
        return True

    def _same_answer(self, output: Any, other: Any) -> bool:
        one, two = (plain_answer(final_answer(each, self.key)) for each in (output, other))
        # Two runs that give no answer agree on nothing.
        return one not in (None, "") and (one == two or same(one, two))

    def __repr__(self) -> str:
        return f"agreement({self.samples}, key={self.key!r})"


@dataclass(frozen=True, repr=False)
class Judged(Verifier):
    judge: Judge
    accept: float
    reject: float

    @property
    def models(self) -> Sequence[Model]:
        return self.judge.models

    def steps(self, stage: Stage, input: Any, output: Any) -> Steps[bool | None]:
        try:
            score = yield from stage.ask(self.judge, None, output, input)
        except (CallRefused, UsageError):
            raise
        except RolecastError as error:  # A judge that is down or gives no grade leaves the doubt as it was.
            _log.warning("A cascade's judge gave no verdict: %s", error)
            return None
        return None if self.reject < score < self.accept else bool(score >= self.accept)

    def __repr__(self) -> str:
        return f"{repr(self.judge)[:-1]}, accept={self.accept}, reject={self.reject})"


def as_verifier(given: object) -> Verifier:
    if isinstance(given, Verifier):
        return given
    if isinstance(given, Judge):
        raise UsageError("rolecast.scorers.judge grades against an expected answer. Use rolecast.verifiers.judge.")
    if getattr(given, "__module__", None) == "rolecast.verifiers":
        raise UsageError(f"Call it to make the verifier: verifiers.{getattr(given, '__name__', '')}(...).")
    if not callable(given):
        raise UsageError(f"A verifier is a function of the output, or one of rolecast.verifiers; not {given!r}.")
    return Rule(given)
