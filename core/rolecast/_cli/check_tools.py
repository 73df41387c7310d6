"""What `check` finds of tools: those that ran, those that could, and how often a search would run them."""

from __future__ import annotations

import math
from typing import Any

from rolecast._cli.short_search import ShortSearch
from rolecast._engine.calls.tools.trial import ran_live
from rolecast._engine.domain.records import ToolUse
from rolecast._engine.domain.tools import Tool

_NEVER_RUN = ("skip", "stand-in")


def tools_found(search: ShortSearch, estimate: dict[str, Any] | None) -> dict[str, dict[str, Any]]:
    settings, trials = search.settings, search.every_trial
    known = {tool.name: tool for tool in search.agent.tools()}
    uses: dict[str, list[ToolUse]] = {name: [] for name in (*sorted(known), *settings.tools.named)}
    for use in (use for trial in trials for use in trial.tool_calls):
        uses.setdefault(use.name, []).append(use)
    planned, found = _trials_planned(search, estimate), {}
    for name, calls in uses.items():
        tool = known.get(name, Tool(name))
        ran, each = sum(use.source == "live" for use in calls), len(calls) / max(len(trials), 1)
        effect = _effect(tool, calls, skipped=settings.tools.of(tool) == "skip")
        mode = _mode(search, tool, effect, ran)
        runs: float | None = None
        if mode in _NEVER_RUN:
            runs = 0
        elif calls and mode == "replay":  # Once for each datapoint, at the least.
            runs = math.ceil(ran * len(settings.dataset) / len({trial.datapoint for trial in trials}))
        elif calls and planned:
            runs = math.ceil(each * planned)
        found[name] = {"mode": mode, "effect": effect, "calls": each, "ran": ran, "runs_in_a_search": runs}
    return found


def tool_notes(tools: dict[str, dict[str, Any]]) -> list[str]:
    readers = [name for name, tool in tools.items() if tool["mode"] == "skip" and Tool(name).only_reads]
    note = f"These tools are skipped, so the models get no facts from them: {', '.join(readers)}. "
    return [note + 'Give "replay" to each that only reads.'] if readers else []


def _effect(tool: Tool, calls: list[ToolUse], *, skipped: bool) -> str:
    if calls:
        effects = {use.effect for use in calls}
        return next((effect for effect in ("write", "delegate", "read") if effect in effects), "write")
    if skipped and not tool.declared:
        return "write"
    return "delegate" if tool.contained else "read" if tool.only_reads else "write"


def _mode(search: ShortSearch, tool: Tool, effect: str, ran: int) -> str | None:
    """How the tool really runs, which may not be what its setting says."""
    modes = search.settings.tools
    # One that isn't listed has run, so it either has a mode or needs none.
    given = modes.of(tool) or modes.of(tool._replace(contained=True))
    if callable(given):
        return "stand-in"
    if tool.out_of_reach:
        return "unseen"
    notes = (note for _, report in search.recorder.runs for note in report.notes)
    is_replayed = effect != "delegate" and not any(note.startswith(ran_live(tool.name)) for note in notes)
    return "live" if (given == "skip" and ran) or (given == "replay" and not is_replayed) else given


def _trials_planned(search: ShortSearch, estimate: dict[str, Any] | None) -> float | None:
    """Every combo on every datapoint, up to the limit. A budget is no bound, as cached trials are free."""
    settings = search.planned
    most = [settings.limits.trials] if settings.limits.trials else []
    if estimate:
        beside = len(settings.dataset) * (settings.repeats * settings.baseline + (not settings.labelled))
        most.append(estimate["trials"] + beside)
    return min(most, default=None)
