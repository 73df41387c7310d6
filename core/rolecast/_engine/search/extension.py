"""The contract between the search loop and what it does on the side, such as health rules and proposals."""

from __future__ import annotations

from collections.abc import Iterable

from rolecast._engine.search.dispatch import Stage, Work
from rolecast._engine.search.executor import Job, Report
from rolecast._engine.store.study import Study


class Extension:
    """Hooks into one search. The search calls each hook on all its extensions, in the order of their list.

    An extension is made from the `Search`, before any study is opened, and may raise `UsageError` then.
    """

    def before_opening(self, earlier: Study | None) -> None:
        """The study is about to be opened. `earlier` is the stored one of that name."""

    async def start(self) -> None:
        """The study is open and the executor is ready, but no trial has run."""

    async def before_trial(self, job: Job) -> Report | None:
        """May change the job, or return a report that takes the place of running it."""
        return None

    async def after_trial(self, job: Job, report: Report) -> None:
        """May change the report. A fatal verdict on it stops the search."""

    def before_storing(self, ended: list[tuple[Work, Report]]) -> None:
        """The last chance to change these trials. All earlier ones are in the store."""

    async def roles_found(self) -> None:
        """The first runs have shown the roles. Unless this gives them candidates, each gets the plain list."""

    def before_selecting(self) -> None:
        """The roles and their candidates are fixed, and the selector is about to start."""

    def selecting(self, stage: Stage) -> Stage:
        """May wrap the stage that follows the selector."""
        return stage

    def alerts(self) -> Iterable[str]:
        """Notes that are also given as warnings, since the search may not have tested what its user thinks."""
        return ()

    def notes(self) -> Iterable[str]:
        return ()

    def finish(self) -> None:
        """The search has ended, however it did, and its study is about to be saved."""
