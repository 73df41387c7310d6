"""Finds, from the trials as they end, that a search isn't measuring its candidates."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from rolecast._engine.calls.shared_threads import SHARED_THREAD
from rolecast._engine.domain.records import BASELINE, Trial
from rolecast._engine.search.executor import Job, Report
from rolecast._engine.search.response_cache import SkippedCalls
from rolecast._engine.search.settings import Settings
from rolecast._engine.search.suspicions import NoOutput, NoSwap, OneOutput, Suspicion, chats, swapped_roles
from rolecast._engine.store.design import Outcome

_RERUNS = 8  # They end at the first that calls a model.
_NEW_STUDY = "Then start a new study, as this one's scores are mixed up."


class BlindSpots:
    """Keeps `Outcome.blind_spots` true after each trial. `continued` says that the study has earlier trials."""

    def __init__(
        self, outcome: Outcome, settings: Settings, run: Callable[[Job], Awaitable[Report]], *, continued: bool
    ) -> None:
        self.stop = next((spot for spot in outcome.blind_spots if spot.endswith(_NEW_STUDY)), None)
        """Why more trials would be a waste."""
        self._outcome, self._settings, self._run, self._continued = outcome, settings, run, continued
        self._suspicions: list[Suspicion] = [NoSwap(settings), NoOutput(settings), OneOutput(settings)]
        self._skipped = SkippedCalls()
        self._searched: set[str] = set()
        self._last_to_call: tuple[Job, Trial] | None = None
        self._some_made_no_call = self._reran = False

    async def hear(self, job: Job, report: Report) -> None:
        if report.verdict and report.verdict.message == SHARED_THREAD:
            self._spoil(SHARED_THREAD)
        if (trial := report.trial) is None:
            return
        for suspicion in list(self._suspicions):
            suspicion.hear(job, trial, report.asked_roles)
            self._record(suspicion)
        self._searched |= swapped_roles(job, self._settings)
        if trial.status != "ok" or report.asked_roles:  # An agent that asks for its models may call them unseen.
            return
        if cached := self._roles_that_skip(job, trial) or await self._roles_silent_on_a_rerun(job, trial):
            self._spoil(
                f"Role {', '.join(map(repr, cached))} calls no model for an input that it has met before, so a "
                "response cache of the agent's own hands one candidate's answers to another. Turn it off, as with "
                "dspy.LM(..., cache=False) or litellm.cache = None, or remove functools.cache; rolecast caches calls "
                "itself."
            )

    def _record(self, suspicion: Suspicion) -> None:
        others = [spot for spot in self._outcome.blind_spots if not spot.startswith(suspicion.opening)]
        if suspicion.disproved:
            self._suspicions.remove(suspicion)
            self._outcome.blind_spots = others
        elif suspicion.is_enough_to_stop():
            self._outcome.blind_spots = [*others, suspicion.message()]
            self.stop = self.stop or suspicion.message()
        elif suspicion.datapoints and not self._continued:  # Whose earlier trials may have disproved it.
            self._outcome.blind_spots = [*others, suspicion.message()]

    def _roles_that_skip(self, job: Job, trial: Trial) -> list[str]:
        if job.name not in (None, BASELINE):  # A contender may divide the roles in its own way.
            return []
        # The baseline's calls carry their full paths, and a combo's the searched role above them.
        covering = self._settings.lineup.role_covering
        calls = [(covering(call.role) or call.role, call.model) for call in chats(trial)]
        return [role for role in self._skipped.add(job.number, trial.datapoint, calls) if role in self._searched]

    async def _roles_silent_on_a_rerun(self, job: Job, trial: Trial) -> list[str]:
        """A cache that was filled earlier looks like a branch with no model, until a run that did call is repeated."""
        if chats(trial):
            self._last_to_call = job, trial
        else:
            self._some_made_no_call = True
        if self._reran or not (self._some_made_no_call and self._last_to_call):
            return []
        self._reran, (job, trial) = True, self._last_to_call
        for _ in range(_RERUNS):
            again = (await self._run(job)).trial
            if again is None or again.status != "ok" or chats(again):
                return []
        return list(dict.fromkeys(call.role for call in chats(trial)))

    def _spoil(self, why: str) -> None:
        """No later trial can make up for it."""
        self._suspicions.clear()
        self.stop = f"{why} {_NEW_STUDY}"
        self._outcome.blind_spots = [self.stop]
