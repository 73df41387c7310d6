"""Ends a search whose scores can't tell good from bad, before it takes the whole budget."""

from __future__ import annotations

from collections import Counter, defaultdict

from rolecast._engine.domain.records import BASELINE, Trial
from rolecast._engine.domain.signal import UNGRADED, Signal
from rolecast._engine.domain.space import Combo
from rolecast._engine.search.settings import Settings

_FEWEST_UNGRADED = 20
_MOSTLY = 0.75
_TRIALS_PER_MODEL = 3
_DATAPOINTS_PER_COMBO = 5
"""With fewer, a good score may be luck."""
_LOOK_EVERY = 10  # Trials.


class SignalWatch:
    """Hears this run's trials until one combo, or today's agent, has shown that the scores mean something."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._signal = Signal(settings.dataset, settings.goal, labelled=settings.labelled or not settings.baseline)
        self._scores: defaultdict[Combo, dict[str, float]] = defaultdict(dict)
        self._pooled: dict[str, float] = {}
        """The latest score of any candidate on each datapoint."""
        self._labels: Counter[str] = Counter()
        self._trials = self._ungraded = 0
        self._watching = True

    @property
    def nothing_was_graded(self) -> bool:
        return 0 < self._ungraded == self._trials

    def is_hopeless(self, combo: Combo, trial: Trial) -> bool:
        """Hear a trial, and say whether more would be a waste."""
        self._trials += 1
        self._ungraded += trial.status == "unavailable" and trial.cause in UNGRADED and trial.output is not None
        if self._ungraded >= max(_FEWEST_UNGRADED, _MOSTLY * self._trials):
            return True
        if not self._watching or trial.score is None or trial.status != "ok":  # Failures have a watch of their own.
            return False
        self._scores[combo][trial.datapoint] = trial.score
        if combo != BASELINE:
            self._pooled[trial.datapoint] = trial.score
            self._labels.update(trial.combo.values())
        return self._trials % _LOOK_EVERY == 0 and self._look()

    def _look(self) -> bool:
        signal, settings, today = self._signal, self._settings, self._scores[BASELINE]
        if not settings.labelled and settings.baseline:  # No candidate can agree with what doesn't repeat.
            self._watching = not signal.surely_useful(today)
            return signal.surely_useless(today)
        tried = [scores for scores in self._scores.values() if len(scores) >= _DATAPOINTS_PER_COMBO]
        if any(map(signal.surely_useful, tried)):
            self._watching = False
        labels = (label for listed in settings.lineup.roles.values() for label in listed)
        return (
            all(self._labels[label] >= _TRIALS_PER_MODEL for label in labels)
            and (not settings.baseline or len(today) >= _DATAPOINTS_PER_COMBO)
            and all(map(signal.why_useless, tried))
            and signal.surely_useless(self._pooled)
        )
