"""`verify --as-written`: checks that an agent which was edited by hand calls its combo file's models."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rolecast._analysis.measurements import covering
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import Verdict
from rolecast._engine.domain.sites import SiteFact, values_of
from rolecast._engine.search.executor import Job, Report
from rolecast._engine.search.search import Search
from rolecast._engine.search.trials import Extension
from rolecast._serving.combo_file import ComboFile

_NO_ANSWERS = (
    "The study kept only a summary of the unedited agent's answers, which this scorer can't use, and the edited agent "
    "can't stand in for it. Verify on a dataset with labels, or verify the unedited agent without --as-written."
)


class EditCheck(Extension):
    """Stops at the first trial in which a role isn't on the file's model, so that little is spent on it.

    With no labels, `answers` are what the study stored of the unedited agent, by datapoint.
    """

    def __init__(self, file: ComboFile, answers: Mapping[str, Any], search: Search) -> None:
        self._combo = {role: choice.endpoints[0] for role, choice in file.roles.items()}
        self._measured, self._answers, self._search = file.measured, answers, search
        self._unchecked = {role for role, model in self._combo.items() if model._swaps}

    async def start(self) -> None:
        for id, (output, whole, facts) in self._answers.items():
            self._search.study.set_reference(id, output, whole=whole, **facts)

    async def before_trial(self, job: Job) -> Report | None:
        is_missing = job.purpose == "reference" and job.datapoint.id in self._answers
        return job.unrun(Verdict("fatal", "usage", _NO_ANSWERS)) if is_missing else None

    async def after_trial(self, job: Job, report: Report) -> None:
        faults = []
        for called in sorted({fact.role for fact in report.sites}):
            role, own = covering(self._combo, called), [fact for fact in report.sites if fact.role == called]
            self._unchecked.discard(role or "")
            model = self._combo[role] if role else None
            if fault := _not_edited(model, own) if model and model._swaps else self._edited_too(called, own):
                lines = values_of(own, "call")
                faults.append(f"Role {called!r} {fault}{f' (at {min(lines)})' if lines else ''}.")
        if faults:
            report.verdict = Verdict("fatal", "edit", " ".join(["The agent isn't edited as the file says.", *faults]))

    def notes(self) -> Iterator[str]:
        for role in sorted(self._unchecked):
            yield f"Role {role!r} made no call, so its edit wasn't checked."

    def _edited_too(self, role: str, own: Sequence[SiteFact]) -> str | None:
        """As when it shares a client with a role that was edited."""
        before = {model for known in self._measured if known.role == role for model in known.models}
        new = sorted(set(values_of(own, "model")) - before)
        return f"should still call {min(before)}, and calls {new[0]}" if before and new else None


def _not_edited(model: Model, own: Sequence[SiteFact]) -> str | None:
    # A framework's adapter may see the name with a prefix, as in `litellm/openai/gpt-5.4`.
    if others := [name for name in values_of(own, "model") if not f"/{name}".endswith(f"/{model.id}")]:
        return f"calls {min(others)}, and not {model.id}"
    if model.base_url and (others := [url for url in values_of(own, "endpoint") if not url.startswith(model.base_url)]):
        return f"calls {min(others)}, and not {model.base_url}"
    effort = model.params.get("reasoning_effort")
    if effort and any(repr(effort) not in settings for settings in values_of(own, "settings")):
        return f"doesn't set its reasoning effort to {effort!r}"
    return None
