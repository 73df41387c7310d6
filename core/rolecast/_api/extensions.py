"""What every search does beside its loop."""

from __future__ import annotations

from collections.abc import Callable

from rolecast._engine.search.executor import Job, Report
from rolecast._engine.search.search import Search
from rolecast._engine.search.trials import Extension
from rolecast._extensions.health import Health
from rolecast._extensions.priors import Priors
from rolecast._extensions.prompt_cache import PromptLedger
from rolecast._extensions.proposals import Proposals
from rolecast._extensions.reference_answers import ReferenceAnswers
from rolecast._extensions.samples import Samples
from rolecast._extensions.tools import ToolFinder


class _ToolCheck(Extension):
    """Refuses a search in which a tool that the framework lists has no mode."""

    def __init__(self, search: Search) -> None:
        search.settings.tools = ToolFinder(search.agent, search.integrations).checked(search.settings.tools)


class _Sampling(Extension):
    def __init__(self, search: Search) -> None:
        self._search = search

    async def start(self) -> None:
        self._samples = Samples(self._search.study, self._search.settings, self._search.trials.run_aside)
        await self._samples.check()

    async def before_trial(self, job: Job) -> None:
        job.watched |= self._samples.wanted

    async def after_trial(self, job: Job, report: Report) -> None:
        self._samples.on_report(job, report)


def _priors(search: Search) -> Priors:
    return Priors(search, search.settings.priors)


# `ReferenceAnswers` may turn a failure into a success, so it comes before those that read trials.
EXTENSIONS: tuple[Callable[[Search], Extension], ...] = (
    _priors,
    _ToolCheck,
    Proposals,
    ReferenceAnswers,
    _Sampling,
    Health,
    PromptLedger,
)
