"""The candidate itself."""

from __future__ import annotations

import dataclasses
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Any, Protocol

from rolecast._engine.calls.exchange import Exchange
from rolecast._engine.calls.scope import Scope
from rolecast._engine.domain.composite import Composite
from rolecast._engine.domain.models import as_model
from rolecast._engine.domain.records import Trial
from rolecast._inputs.scoring import scorers
from rolecast._inputs.scoring.builtin import Builtin
from rolecast._serving.escalation.data import AND, TO
from rolecast._serving.escalation.decision import Decision
from rolecast._serving.escalation.predictor import Predictor
from rolecast._serving.escalation.rules import RunSoFar, Thresholds
from rolecast._util.checks import check_number, check_parameters, shown
from rolecast._util.errors import RolecastWarning, UsageError, did_you_mean
from rolecast._util.plain_data import as_list

_MOST_DRAFTS = 8


class _Study(Protocol):
    @property
    def trials(self) -> Sequence[Trial]: ...


class Escalate(Composite):
    """A candidate whose `drafts` answer each call, unless there is doubt: then `to` does.

    It decides before the agent sees a reply, so no tool runs twice.

    Args:
        drafts: One to eight cheap models, which are asked at once. If they agree, the agent gets the first one's reply.
        to: The strong model. It gets the agent's own request, and doesn't see the drafts.
        always: Tools, or their names. When a draft calls one, `to` decides. Until each name has been offered to a
            model, `to` decides every tool call, so that a misspelt name lets nothing through.
        same: Says whether two replies that call no tool agree, by returning true or a score of 1: a function of their
            texts, or a built-in scorer's name.
        when: Sends a call straight to `to`, with no drafts. It is a function of the run so far, which has `steps`,
            `user_turns`, `tool_calls`, `tool_errors`, `repeats`, `cost` and `tools`; or thresholds on those numbers,
            such as `{"tool_errors": 1}`, of which one must be reached; or what `Escalate.learn` gives.
        label: Its name in results. By default it reads like `small + mini -> large`.
    """

    def __init__(
        self,
        drafts: object,
        *,
        to: object,
        always: str | Iterable[str] = (),
        same: str | Callable[[str, str], Any] | None = None,
        when: Mapping[str, float] | Callable[[RunSoFar], Any] | None = None,
        label: str | None = None,
    ) -> None:
        listed = drafts if isinstance(drafts, Iterator | ValuesView | KeysView) else as_list(drafts)
        self.drafts, self.to = tuple(map(as_model, listed)), as_model(to)
        if not 0 < len(self.drafts) <= _MOST_DRAFTS:
            raise UsageError(f"Escalate takes 1 to {_MOST_DRAFTS} drafts, not {len(self.drafts)}.")
        if any(isinstance(model, Composite) for model in (*self.drafts, self.to)):
            raise UsageError("Escalate's drafts and `to` are models, and can't be another Escalate.")
        names = list(always) if isinstance(always, Iterable) and not isinstance(always, str) else [always]
        self.always = tuple(sorted(set(map(_tool_name, names))))
        self._offered: set[str] = set()
        """The names in `always` that some call has offered, which shows that they are spelt right."""
        self._unmatched_calls = 0
        self.same, self.when = _comparison(same), _rule(when)
        if self.same and len(self.drafts) == 1:
            raise UsageError("same compares drafts, and there is only one. Add another draft, or leave same out.")
        if not isinstance(label, str | None):
            raise UsageError(f"Escalate's label must be text, not {shown(label)}.")
        super().__init__("escalate")
        self.name = self.id = self.label = label or self._own_label()

    @staticmethod
    def learn(
        result: _Study,
        role: str | None = None,
        *,
        models: str | Iterable[str] | None = None,
        success: float = 1.0,
        below: float | None = None,
    ) -> Predictor:
        """A rule for `when`, from a result's trials. It calls no model. Print it to see what it is worth.

        Args:
            result: A search's result, with trials of single models on at least 20 datapoints.
            role: The role to learn for. It may be left out if only one made calls.
            models: The labels of the models whose calls to learn from. By default, all.
            success: The least score that counts as a success.
            below: The rule fires where the chance of success is under this. By default, at about a fifth of steps.
        """
        from rolecast._serving.escalation.learning import learn

        if not hasattr(result, "trials"):
            raise UsageError(f"Escalate.learn takes a search's result, not {shown(result)}.")
        check_number("success", success)
        if below is not None and check_number("below", below, above=0) > 1:
            raise UsageError(f"below is a chance of success, so it must be at most 1, not {below!r}.")
        labels = None if models is None else [models] if isinstance(models, str) else list(models)
        return learn(result.trials, role, labels, success, below)

    def _perform(self, exchange: Exchange[Any], scope: Scope, role: str) -> Any:
        return Decision(self, exchange, scope, role).make()

    async def _aperform(self, exchange: Exchange[Any], scope: Scope, role: str) -> Any:
        return await Decision(self, exchange, scope, role).amake()

    @property
    def _code(self) -> list[object]:
        same = None if isinstance(self.same, Builtin) and not self.same.options else self.same
        return [each for each in (same, self.when) if each and not isinstance(each, Thresholds | Predictor)]

    def _options(self) -> dict[str, Any]:
        when: object = self.when and _name(self.when)
        if isinstance(self.when, Thresholds):
            when = self.when.least
        elif isinstance(self.when, Predictor):
            when = json.loads(json.dumps(dataclasses.asdict(self.when)))
        options = {"always": list(self.always), "same": self.same and _name(self.same), "when": when}
        return {name: value for name, value in options.items() if value}

    def _own_label(self) -> str:
        when = self.when and ("predicted" if isinstance(self.when, Predictor) else _name(self.when))
        options = {"always": " ".join(self.always), "same": self.same and _name(self.same), "when": when}
        given = "; ".join(f"{name} {value}" for name, value in options.items() if value)
        return AND.join(model.label for model in self.drafts) + TO + self.to.label + (f" ({given})" if given else "")

    def _identity(self) -> tuple[object, ...]:
        return (self.label, self.drafts, self.to, json.dumps(self._options()), *map(id, self._code))

    def __repr__(self) -> str:
        return f"Escalate({self.label!r})"


def _tool_name(tool: object) -> str:
    name = tool if isinstance(tool, str) else getattr(tool, "name", None) or getattr(tool, "__name__", None)
    if not isinstance(name, str) or not name.strip():
        raise UsageError(f"always takes tools or their names, such as ['refund']; not {shown(tool)}.")
    if "," in name:
        raise UsageError(f"always takes a list with one name for each tool, not {shown(name)}.")
    return name.strip()


def _comparison(same: object) -> Callable[[str, str], Any] | None:
    if isinstance(same, str):
        names = [name for name in scorers.__all__ if name not in ("judge", "tool_calls")]
        if same not in names:
            raise UsageError(f"same names no scorer: {same!r}.{did_you_mean(same, names)} Scorers: {', '.join(names)}.")
        same = getattr(scorers, same)
    if same is not None and not callable(same):
        raise UsageError(f"same takes a function of two texts, or a scorer's name; not {shown(same)}.")
    check_parameters("same", same, "text", "other_text")
    return same


def _rule(when: object) -> Callable[[RunSoFar], Any] | None:
    if isinstance(when, Mapping):
        return Thresholds(when)
    if when is not None and not callable(when):
        raise UsageError(
            f"when takes a function of the run so far, or a table like {{'tool_errors': 1}}; not {shown(when)}."
        )
    check_parameters("when", when, "run")
    if isinstance(when, Predictor) and not when.useful:
        warnings.warn(repr(when), RolecastWarning, stacklevel=3)
    return when


def _name(function: object) -> str:
    if isinstance(function, Thresholds):
        return str(function)
    return getattr(function, "__name__", type(function).__name__).strip("<>")
