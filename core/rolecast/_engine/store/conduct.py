"""How each model took the agent's calls: what had to be adapted, and what may have cost it score."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rolecast._engine.domain.adaptation import Adaptation, merge_adaptations
from rolecast._engine.domain.records import Trial


@dataclass
class Conduct:
    """One model's counts of answers and failures, and what was adapted for it."""

    adaptations: tuple[Adaptation, ...] = ()
    answers: int = 0
    cut_off: int = 0
    trials: int = 0
    failures: dict[str, int] = field(default_factory=dict)
    """By cause, the trials that failed at a call to it, or right after one."""
    errors: dict[str, str] = field(default_factory=dict)
    """The first of each cause."""

    @classmethod
    def read(cls, data: dict[str, Any]) -> Conduct:
        conduct = cls(**data)
        conduct.adaptations = tuple(Adaptation(*each) for each in conduct.adaptations)
        return conduct

    def notes(self, label: str) -> Iterator[str]:
        if 2 * (failures := sum(self.failures.values())) > self.trials:
            error = self.errors[max(self.failures, key=self.failures.__getitem__)]
            yield f"{label} failed in {failures:,} of the {self.trials:,} trials that called it. Most often: {error}"
        if self.cut_off:
            yield (
                f"{self.cut_off:,} of the {self.answers:,} answers of {label} were cut off at the output limit. "
                "If that isn't intended, raise the agent's max_tokens."
            )


class ConductLog:
    """Keeps `stored`, which is part of a study's outcome, up to date."""

    def __init__(self, stored: dict[str, dict[str, Any]]) -> None:
        self._stored = stored
        self._models = {label: Conduct.read(data) for label, data in stored.items()}

    def add(self, trial: Trial) -> bool:
        """True if the trial shows an adaptation that is new."""
        calls, is_new = [call for call in trial.calls if call.kind == "chat"], False
        for call in calls:
            conduct = self._of(call.model)
            conduct.answers += call.error is None
            conduct.cut_off += call.cut_off
            if not call.scoring and any(each not in conduct.adaptations for each in call.adaptations):
                before = conduct.adaptations
                conduct.adaptations = merge_adaptations([*before, *call.adaptations])
                is_new = is_new or conduct.adaptations != before
        own = [call for call in calls if not call.scoring]
        for label in {call.model for call in own}:
            self._of(label).trials += 1
        if own and trial.cause and (trial.status == "failed" or trial.cause == "outage"):
            refused = [call for call in own if call.error and call.error in (trial.error or "")]
            blamed = self._of((refused or own)[-1].model)
            blamed.failures[trial.cause] = blamed.failures.get(trial.cause, 0) + 1
            blamed.errors.setdefault(trial.cause, trial.error or trial.cause)
        return is_new

    def _of(self, label: str) -> Conduct:
        if (conduct := self._models.get(label)) is None:
            conduct = self._models[label] = Conduct()
        self._stored[label] = vars(conduct)
        return conduct
