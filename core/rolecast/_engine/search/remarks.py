"""Gathers what a search must tell its user beside the numbers."""

from __future__ import annotations

from rolecast._engine.calls.path import NOMINAL
from rolecast._engine.calls.redaction import redact
from rolecast._engine.calls.scope import stray_listeners
from rolecast._engine.domain.callers import learnt
from rolecast._engine.domain.models import AS_WRITTEN
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.domain.tools import ToolModes
from rolecast._engine.search.executor import Report, with_endpoints
from rolecast._engine.search.lineup import Lineup
from rolecast._engine.search.roles_seen import RolesSeen
from rolecast._engine.search.volatile_watch import VolatileWatch
from rolecast._engine.store.design import Outcome


class Remarks:
    """While entered, it also hears of model calls outside any trial."""

    def __init__(self, outcome: Outcome, datapoints: int) -> None:
        self.roles = RolesSeen(datapoints)
        self.asked_roles: set[str] = set()
        self.first_failure: str | None = None
        self.first_outage: str | None = None
        self.volatile = VolatileWatch()
        self.volatile_text: str | None = None
        self._outcome = outcome
        self._tools_called: set[str] | None = None
        """None until a trial has ended."""
        self._endpoints: dict[str, str] = {}
        self._strays: set[str] = set()
        self._ran_as_written: dict[str, bool] = {}
        """For each role that was `AS_WRITTEN` when the agent looked it up, whether such a trial has succeeded."""

    def __enter__(self) -> Remarks:
        stray_listeners.append(self._strays)
        return self

    def __exit__(self, *error: object) -> None:
        stray_listeners[:] = [heard for heard in stray_listeners if heard is not self._strays]

    def hear(self, report: Report) -> None:
        outcome = self._outcome
        for note in report.notes:
            if note == NOMINAL:
                outcome.nominal_prices = True
            elif note not in outcome.lasting_notes:
                outcome.lasting_notes.append(note)
        if trial := report.trial:
            outcome.callers = learnt(outcome.callers, report.callers)
            chats = (call.role for call in trial.calls if call.kind == "chat" and not call.scoring)
            self.roles.add(trial.datapoint, (*report.asked_roles, *chats), trial.role_costs)
            self._tools_called = {*(self._tools_called or ()), *(use.name for use in trial.tool_calls)}
            if trial.status == "ok":
                self.volatile_text = self.volatile_text or self.volatile.hear(report.prompts)
            self.asked_roles.update(report.asked_roles)
            for role in report.asked_roles:
                if trial.combo.get(role) == AS_WRITTEN.label and trial.status != "unavailable":
                    self._ran_as_written[role] = self._ran_as_written.get(role) or trial.status == "ok"
            self.first_failure = self.first_failure or trial.error
            if trial.status == "unavailable":
                self.first_outage = self.first_outage or trial.error
            else:
                self.roles.saw_a_whole_run = True
            if trial.name == BASELINE:
                outcome.baseline_models = trial.combo | outcome.baseline_models
                self._endpoints = with_endpoints(self._endpoints, report.own_endpoints)
                outcome.baseline_endpoints |= {model: redact(url) for model, url in self._endpoints.items()}

    def alerts(self, lineup: Lineup) -> list[str]:
        """What may mean that the search didn't test what its user thinks."""
        strays = [f"A model call outside any trial was neither swapped nor counted: {call}." for call in self._strays]
        unwritten = [
            f"Every trial that left role {role!r} as written failed. model_for gives None there, so let the agent "
            "fall back on a model of its own, or drop that candidate."
            for role, ran in self._ran_as_written.items()
            if not ran
        ]
        notes = self.roles.notes(lineup.named_roles(), discovered=bool(lineup.for_every_role))
        return notes + unwritten + sorted(strays)

    def of_tools(self, modes: ToolModes) -> list[str]:
        return [] if self._tools_called is None else unused_tool_settings(modes, self._tools_called)


def unused_tool_settings(modes: ToolModes, called: set[str]) -> list[str]:
    seen = f"Tools that were called: {', '.join(sorted(called))}." if called else "No tool call was seen."
    notes = [f"No tool named {name!r} was found or called. {seen}" for name in sorted(modes.unmatched - called)]
    if modes.others == "replay" and not called:
        notes.append(f"{seen} If the agent's tools are plain functions, mark them with @rolecast.tool to replay them.")
    return notes
