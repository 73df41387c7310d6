"""What every search does beside its loop."""

from __future__ import annotations

from collections.abc import Callable

from rolecast._engine.search.search import Search
from rolecast._engine.search.trials import Extension
from rolecast._extensions.catalog import Shutdowns
from rolecast._extensions.changed_requests import Samples, VolatileText
from rolecast._extensions.health import Health
from rolecast._extensions.priors import Priors
from rolecast._extensions.prompt_cache import PromptLedger
from rolecast._extensions.proposals import Proposals
from rolecast._extensions.proving import Ablations, Proving
from rolecast._extensions.reference_answers import ReferenceAnswers
from rolecast._extensions.sites import Sites
from rolecast._extensions.teaching import Teaching
from rolecast._extensions.tools import checked_modes


class _ToolCheck(Extension):
    """Refuses a search in which a tool that the framework lists has no mode."""

    def __init__(self, search: Search) -> None:
        search.settings.tools = checked_modes(search.settings.tools, search.agent, search.integrations)


# `ReferenceAnswers` may turn a failure into a success, so it comes before those that read trials.
# `Teaching` runs trials as it starts, so it comes after the others have started.
EXTENSIONS: tuple[Callable[[Search], Extension], ...] = (
    Priors,
    _ToolCheck,
    Proposals,
    Shutdowns,
    ReferenceAnswers,
    Samples,
    Sites,
    Health,
    VolatileText,
    PromptLedger,
    Proving,
    Teaching,
    Ablations,
)
