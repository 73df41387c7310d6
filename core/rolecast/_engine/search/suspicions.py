"""Signs that a search measures nothing, each of which stands until one trial disproves it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from rolecast._engine.domain.records import BASELINE, Call, Trial
from rolecast._engine.domain.writes import writes_of
from rolecast._engine.search.executor import Job
from rolecast._engine.search.settings import Settings

# Datapoints after which a search stops. One with fewer runs to its end, and has no verdict.
_DATAPOINTS_WITH_NO_CALL = 10
_DATAPOINTS_WITH_NO_SWAP = 50
_DATAPOINTS_WITH_NO_OUTPUT = 8


class Suspicion(ABC):
    opening: ClassVar[str]
    """How its message starts, by which a continued study finds it again."""

    def __init__(self, settings: Settings) -> None:
        self.disproved = False
        self.datapoints: set[str] = set()
        """Those whose trials bear it out."""
        self._settings = settings
        self._callers: dict[str, None] = {}

    def hear(self, job: Job, trial: Trial, asked_roles: tuple[str, ...]) -> None:
        callers = [*(call.role for call in chats(trial)), *asked_roles]
        self._callers |= dict.fromkeys(callers)
        self._weigh(job, trial, callers)

    @abstractmethod
    def _weigh(self, job: Job, trial: Trial, callers: list[str]) -> None:
        """Set `disproved`, add to `datapoints`, or neither."""

    @abstractmethod
    def message(self) -> str: ...

    @abstractmethod
    def is_enough_to_stop(self) -> bool: ...


class NoSwap(Suspicion):
    opening = "No call was swapped"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._searched: set[str] = set()

    def _weigh(self, job: Job, trial: Trial, callers: list[str]) -> None:
        swapped = swapped_roles(job, self._settings)
        self._searched |= swapped
        chooses_its_own = job.name != BASELINE and not job.labels  # A cascade, a router, or one model for every role.
        if swapped.intersection(callers) or (callers and chooses_its_own):
            self.disproved = True
        elif swapped and trial.status == "ok":
            self.datapoints.add(trial.datapoint)

    def message(self) -> str:
        names = ", ".join(map(repr, sorted(self._searched)))
        others = ", ".join(role for role in self._callers if role not in self._searched)
        fix = (
            f"Roles that did: {others}. Name those in models, or add datapoints that reach the others."
            if others
            else "If the agent has a response cache, turn it off. If rolecast can't see its client, take the model "
            "from rolecast.model_for(role) and report the cost with rolecast.charge(dollars)."
        )
        return f"{self.opening}, as no role that is searched ({names}) called a model. {fix}"

    def is_enough_to_stop(self) -> bool:
        patience = _DATAPOINTS_WITH_NO_SWAP if self._callers else _DATAPOINTS_WITH_NO_CALL
        return self._settings.budget is not None and len(self.datapoints) >= patience


class NoOutput(Suspicion):
    opening = "Every output was"
    _output: object = None
    _score: float | None = None

    def _weigh(self, job: Job, trial: Trial, callers: list[str]) -> None:
        if trial.error or job.purpose == "reference" or self._settings.scorer.label_of:
            return
        if writes_of(trial.tool_calls) and (not self._settings.labelled or self._settings.scorer.models):
            self.disproved = True  # What it did is its answer, and that is scored.
            return
        if not self.datapoints:
            self._output, self._score = trial.output, trial.score
        # Scores that differ come from a scorer that looks at what the agent did, or from labels that are empty too.
        if _is_empty(trial.output) and (trial.output, trial.score) == (self._output, self._score):
            self.datapoints.add(trial.datapoint)
        else:
            self.disproved = True

    def message(self) -> str:
        return (
            f"{self.opening} {self._output!r:.80}, so the scores can't tell the models of "
            f"{', '.join(self._callers) or 'the agent'} apart. "
            "Make the agent return its answer, rather than print or store it."
        )

    def is_enough_to_stop(self) -> bool:
        only_output_counts = self._settings.scorer.inline or not self._settings.labelled
        return self._output is None and only_output_counts and len(self.datapoints) >= _DATAPOINTS_WITH_NO_OUTPUT


class OneOutput(Suspicion):
    """Without labels, an output that ignores what the models reply agrees with itself perfectly."""

    opening = "The agent's output was always"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.disproved = settings.labelled
        self._output: object = None
        self._replies: set[str] = set()

    def _weigh(self, job: Job, trial: Trial, callers: list[str]) -> None:
        if trial.status == "unavailable":
            return
        if not self._replies:
            self._output = trial.output
        if trial.error or trial.output != self._output or writes_of(trial.tool_calls) or self._settings.scorer.label_of:
            self.disproved = True
        self._replies.update(excerpt.digest for excerpt in trial.excerpts[-1:])
        if len(self._replies) > 1 and not _is_empty(trial.output):  # `NoOutput` tells of an empty one.
            self.datapoints.add(trial.datapoint)

    def message(self) -> str:
        return (
            f"{self.opening} {self._output!r:.80}, whatever its models replied, so agreement shows nothing. "
            "See that it returns its answer and swallows no error, or add inputs that get another answer."
        )

    def is_enough_to_stop(self) -> bool:
        return False  # The next input may be of a rare class.


def swapped_roles(job: Job, settings: Settings) -> set[str]:
    return {role for role, label in job.labels.items() if settings.lineup.models[label]._swaps}


def chats(trial: Trial) -> list[Call]:
    """The agent's own calls to chat models."""
    return [call for call in trial.calls if call.kind == "chat" and not call.scoring]


def _is_empty(data: object) -> bool:
    if isinstance(data, (dict, list)):
        return all(map(_is_empty, data.values() if isinstance(data, dict) else data))
    return data is None or (isinstance(data, str) and not data.strip())
