"""What `check` says of tools: those that ran, those that could, and how often a search would run them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from rolecast._cli.output import table
from rolecast._cli.probe import Probe
from rolecast._engine.calls.tools.trial import ran_live
from rolecast._engine.domain.records import ToolUse
from rolecast._engine.domain.tools import Tool
from rolecast._engine.search.remarks import unused_tool_settings
from rolecast._engine.search.tool_finder import ToolFinder
from rolecast._engine.search.volatile_watch import VolatileWatch

_NEVER_RUN = ("skip", "stand-in")


def tools_found(probe: Probe, finder: ToolFinder, estimate: dict[str, Any] | None) -> dict[str, dict[str, Any]]:
    settings = probe.settings
    trials = [report.trial for report in probe.reports if report.trial]
    known = {tool.name: tool for tool in finder.tools}
    uses: dict[str, list[ToolUse]] = {name: [] for name in (*sorted(known), *settings.tools.named)}
    for use in (use for trial in trials for use in trial.tool_calls):
        uses.setdefault(use.name, []).append(use)
    planned, found = _trials_planned(probe, estimate), {}
    for name, calls in uses.items():
        # One that isn't listed has run, so it either has a mode or needs none.
        tool = known.get(name, Tool(name))
        given = settings.tools.of(tool) or settings.tools.of(tool._replace(contained=True))
        mode = "stand-in" if callable(given) else "unseen" if tool.out_of_reach else given
        if mode == "skip" and any(use.source == "live" for use in calls):
            mode = "live"
        effects = [use.effect for use in calls] or [
            "delegate" if tool.contained else "read" if tool.only_reads else "write"
        ]
        if mode == "skip" and not calls and not tool.declared:
            effects = ["write"]
        each = len(calls) / max(len(trials), 1)
        ran = sum(use.source == "live" for use in calls)
        if mode == "replay" and "delegate" not in effects and not _ran_live(probe, name):
            runs: float | None = ran / len(probe.points) * len(settings.dataset)
        else:
            mode = "live" if mode == "replay" else mode
            runs = 0 if mode in _NEVER_RUN else planned and each * planned
        found[name] = {
            "mode": mode,
            "effect": next((effect for effect in ("write", "delegate", "read") if effect in effects), "write"),
            "calls": each,
            "ran": ran,
            "runs_in_a_search": math.ceil(runs) if runs is not None and (calls or mode in _NEVER_RUN) else None,
        }
    return found


def tool_notes(probe: Probe, finder: ToolFinder, tools: dict[str, dict[str, Any]]) -> Iterator[str]:
    if readers := [name for name, tool in tools.items() if tool["mode"] == "skip" and Tool(name).only_reads]:
        yield (
            f"These tools are skipped, so the models get no facts from them: {', '.join(readers)}. "
            'Give "replay" to each that only reads.'
        )
    yield from unused_tool_settings(probe.settings.tools, {name for name, tool in tools.items() if tool["calls"]})
    watch = VolatileWatch()
    yield from filter(None, (watch.hear(report.prompts) for report in probe.reports if report.verdict is None))


def tools_table(tools: dict[str, dict[str, Any]]) -> RenderableType:
    effects = {"read": "reads", "write": "may write", "delegate": "delegates"}
    rows = (
        (name, tool["mode"], effects[tool["effect"]], f"{tool['calls']:.3g}", str(tool["ran"]), _runs(tool))
        for name, tool in sorted(tools.items(), key=lambda each: -each[1]["calls"])
    )
    return table(("tool", "mode", "effect", ">calls a run", ">ran here", ">runs in a search"), rows)


def _trials_planned(probe: Probe, estimate: dict[str, Any] | None) -> float | None:
    """Every combo on every datapoint, up to the limit. A budget is no bound, as cached trials are free."""
    settings = probe.settings
    most = [settings.limits.trials] if settings.limits.trials else []
    if estimate:
        beside = len(settings.dataset) * (settings.repeats * settings.baseline + (not settings.labelled))
        most.append(estimate["trials"] + beside)
    return min(most, default=None)


def _ran_live(probe: Probe, name: str) -> bool:
    return any(note.startswith(ran_live(name)) for report in probe.reports for note in report.notes)


def _runs(tool: dict[str, Any]) -> str:
    runs = tool["runs_in_a_search"]
    if runs is None:
        return "unknown" if tool["calls"] or tool["mode"] == "unseen" else "not called yet"
    return {"skip": "never", "stand-in": "never", "replay": f"{runs:,} or more"}.get(tool["mode"], f"up to {runs:,}")
