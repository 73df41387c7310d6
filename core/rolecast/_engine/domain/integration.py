"""What an integration and a scorer give the search loop."""

from __future__ import annotations

import inspect
import math
import re
import reprlib
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple, Protocol, TypeAlias

from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import Datapoint, Doubt, ToolUse, Writes
from rolecast._engine.domain.tools import Tool
from rolecast._util.errors import Unavailable, UsageError
from rolecast._util.frameworks import Patches

DETAILS = ("tool_calls", "expected_writes")
"""What a scorer may ask to know of a trial, by a parameter of that name. The executor supplies each."""
NO_GRADE = "no grade"
"""The cause of a trial that is unavailable because the judge's reply held no grade."""
_MOST_CLASSES = 200
_BLOCK_LABEL = re.compile(r"\W*(?:block(?:ed)?|refus(?:e|ed|al)|reject(?:ed)?|den(?:y|ied))\W*", re.IGNORECASE)


class Decision(NamedTuple):
    """A user's answer to a request for approval."""

    approved: bool
    answer: Any
    """As the user gave it."""

    @property
    def reason(self) -> str | None:
        return self.answer if isinstance(self.answer, str) else None


class User(Protocol):
    """Each method is told the agent's latest output, and returns None once the conversation is over."""

    async def reply(self, output: Any) -> Any:
        """The next turn, now that the agent has finished its own."""

    async def answer(self, output: Any, question: Any) -> Any:
        """The answer to an interrupt."""

    async def decide(self, output: Any, actions: Any) -> Decision | None:
        """Whether the agent may take the actions that it stopped before, which are given as JSON data."""


Converse: TypeAlias = Callable[[Any, User], Awaitable[Any]]
"""Runs the first turn and all that the user adds on one fresh thread, and returns the agent's last output."""


@dataclass(frozen=True)
class Agent:
    """A user's agent, made ready for trials."""

    run: Callable[[Any], Any]
    """Runs one input on fresh state. An `async def` runs on the search's loop, anything else on a thread."""
    check_roles: Callable[[Collection[str]], None] = lambda roles: None
    """Raises `UsageError` for a name that can't be a role, before any call."""
    check_model: Callable[[Model], None] = lambda model: None
    """Raises `UsageError` or `MissingExtra` for a candidate that this framework can't use."""
    sources: Iterable[object] = ()
    """Functions, classes and strings that define its behaviour. A study notices when they change."""
    check_input: Callable[[Any], object] = lambda input: None
    """Raises `UsageError` for an input that it can't run."""
    arun: Callable[[Any], Any] | None = None
    """Takes the place of `run` where the caller is async: in `asearch` and `Deployment.arun`."""
    converse: Converse | None = None
    """Runs a conversation. Without it, `run` is given the list of messages so far at each turn."""
    check_turn: Callable[[Any], object] | None = None
    """Takes the place of `check_input` for a conversation's first turn."""
    harness_models: Sequence[Model] = ()
    """Those that the test around it calls, whose keys and prices are checked first."""
    tools: Callable[[], Iterable[Tool]] = tuple
    """Lists the tools that the framework knows it to have, so that one with no mode is refused before any call."""
    roles: Callable[[], Iterable[str]] = tuple
    """Lists the roles that the framework declares, so that a search looks further for those that haven't called."""


class ConversationSetting(Protocol):
    """`rolecast.Conversation`, as the search sees it."""

    @property
    def _sources(self) -> Sequence[object]: ...

    def _around(self, agent: Agent) -> Agent: ...


class Integration:
    """Hooks into one framework or transport. The entry point names an instance."""

    patches: Patches
    """Where `install` keeps its hooks, if it has any."""
    tool_class: type | None = None
    """The base class of the tools whose calls it intercepts. Its instances are looked up by the names in a request."""

    def install(self) -> None:
        """Put the hooks in place. It is called once, and they stay for the life of the process.

        Hooks pass everything through untouched unless `active()` is true.
        """

    def uninstall(self) -> None:
        """Take back what an `install` that raised had done."""
        if hasattr(self, "patches"):
            self.patches.undo()

    def warm_up(self) -> None:
        """Before a search's first trial: do now what a first call would, so that it doesn't count as latency."""

    def search_ended(self) -> None:
        """No search is running any longer: drop what searches needed. The hooks stay."""

    def adapt(self, target: Any, **options: Any) -> Agent | None:
        """Make `target` ready for trials, or return None if it isn't this framework's."""
        return None

    def describe_tool(self, value: object) -> Tool | None:
        """If `value`, such as an instance of `tool_class`, is one of this framework's tools."""
        return None

    def complete(self, model: Model, prompt: str, system: str | None, schema: dict[str, Any] | None = None) -> str:
        """Ask `model` one question, through the call path. Only the `http` integration serves this."""
        raise UsageError(f"{type(self).__name__} can't call a model.")

    async def release_loop(self) -> None:
        """The event loop that rolecast made for a search is about to close: drop whatever is bound to it."""


class NoGrade(Unavailable):
    """A judge replied, but with no readable grade."""


@dataclass
class Scoring:
    """What the built-in scorers know of a trial besides its output."""

    writes: Writes
    expected_writes: Writes | None
    """Those of today's agent. None where the dataset has labels."""
    classes: Sequence[str]
    against_today: bool = False
    """A judge is to compare the output with today's, rather than grade it."""
    judged: bool = False
    """A judge has graded the writes, so they needn't match letter for letter."""


SCORING: ContextVar[Scoring | None] = ContextVar("rolecast_scoring", default=None)
"""Set while a trial is scored, so that a built-in scorer sees it also from inside a scorer of the user's."""


@dataclass(frozen=True)
class Scorer:
    function: Callable[..., Any]
    positional: tuple[str, ...]
    by_name: tuple[str, ...]
    is_async: bool = False
    inline: bool = False
    """It never blocks, so it can run on the event loop."""
    may_wait: bool = False
    """It is inline but for the odd answer, and so needs a thread all the same."""
    models: tuple[Model, ...] = ()
    sources: tuple[Callable[..., Any] | str, ...] = ()
    """Functions and strings whose text identifies the scorer, with its options."""
    check_labels: Callable[[Sequence[Datapoint]], None] | None = None
    """Refuses labels in which the scorer can't find what it compares."""
    label_of: Callable[[Sequence[ToolUse]], Any] | None = None
    """With no labels, it makes one of the baseline's tool calls. Without it, the baseline's output is the label."""
    text_of: Callable[[Any], str] | None = None
    """The text that an expected answer holds, or none. It is set if the scorer may want to know the classes."""

    def call(self, expected: Any, output: Any, input: Any, details: Mapping[str, Any] | None = None) -> Any:
        """The raw value, for `check_score`, or an awaitable of it."""
        values = {"expected": expected, "output": output, "input": input, **(details or {})}
        return self.function(*(values[name] for name in self.positional), **{n: values[n] for n in self.by_name})

    def takes(self, detail: str) -> bool:
        return detail in self.positional or detail in self.by_name

    def label(self, output: Any, details: Mapping[str, Any]) -> Any:
        """The expected answer that a run of the baseline gives."""
        return self.label_of(details["tool_calls"]) if self.label_of else output


class DoubtfulScore(float):
    """A score that says what the scorer was unsure of. It survives a user's scorer that only hands it on."""

    doubt: Doubt


def doubtful(score: float, doubt: Doubt | None) -> float:
    if doubt is None:
        return float(score)
    marked = DoubtfulScore(score)
    marked.doubt = doubt
    return marked


def expects_a_block(label: object) -> bool:
    """Whether the label says that the agent should give no answer."""
    return isinstance(label, str) and _BLOCK_LABEL.fullmatch(label) is not None


def classes_in(labels: Counter[str]) -> list[str]:
    """The commonest labels, if most datapoints share theirs with another, as those of a classifier do."""
    shared = sum(count for count in labels.values() if count > 1)
    return [label for label, _ in labels.most_common(_MOST_CLASSES)] if 2 * shared >= labels.total() else []


def check_score(value: object) -> float:
    if isinstance(value, DoubtfulScore):
        return value
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        value = value.item()  # type: ignore[attr-defined]
    if isinstance(value, (Real, Decimal)):
        try:
            if math.isfinite(score := float(value)):
                return score
        except (OverflowError, ValueError):
            value = math.inf
    hint = ""
    if value is None:
        hint = " Does every path through it return? To leave a trial unmeasured, raise rolecast.Unavailable."
    elif inspect.iscoroutine(value):
        value.close()
        hint = " Define the scorer with `async def`, and await inside it."
    raise UsageError(f"The scorer returned {reprlib.repr(value)}, but a score is a bool or a finite number.{hint}")
