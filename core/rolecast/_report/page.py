"""Fills the report's template."""

from __future__ import annotations

import base64
import hashlib
from importlib import resources

import jinja2
from markupsafe import Markup

from rolecast._analysis.records import ComboResult
from rolecast._analysis.study import Analysis
from rolecast._report import differences, escalation, failures, prompt_cache, quoting
from rolecast._report.charts import Charts
from rolecast._report.contrast import Contrast
from rolecast._report.view import View
from rolecast._report.wording import FEW, Wording
from rolecast._util import text

_MOST_COMBOS = 500
_MOST_ROLES_IN_ALL = 3000
_FRAME = '<iframe title="rolecast report" sandbox="allow-scripts" width="100%" height="800" srcdoc="{}"></iframe>'

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("rolecast._report", "assets"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: text.printable(value) if type(value) is str else value,
)
_templates.filters.update(
    dollars=text.dollars,
    per_thousand=text.per_thousand,
    seconds=text.seconds,
    counted=text.count,
    quote=quoting.quote,
    gist=quoting.gist,
    isolate=quoting.isolate,
    why=escalation.why,
)
_templates.globals.update(
    FEW=FEW, MOST_TOOLS=differences.MOST_TOOLS, MOST_CAUSES=failures.MOST_CAUSES, MOST_ERRORS=failures.MOST_ERRORS
)


def render(analysis: Analysis) -> str:
    view, script, ranks = View(analysis), _asset("report.js"), _ranks(analysis)
    contrasts = {combo: Contrast(analysis, view.words, combo) for combo in ranks}
    leader = analysis.leader
    explained = leader and _explained(leader, contrasts, view.words)
    return _templates.get_template("report.html").render(
        result=analysis,
        snapshot=analysis.snapshot,
        view=view,
        words=view.words,
        opening=view.opening,
        score=view.score,
        leader=leader,
        ranks=ranks,
        contrasts=contrasts,
        charts=Charts(analysis, view.words, ranks),
        causes=failures.failures(analysis.snapshot),
        explained=explained,
        differences=explained and differences.Differences(analysis, contrasts[explained]),
        reuse=prompt_cache.worth_showing(analysis.snapshot),
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=Markup(_hash(script)),
    )


def _ranks(analysis: Analysis) -> dict[ComboResult, int]:
    """The combos that the page has room for. The baseline is number 0."""
    most = min(_MOST_COMBOS, _MOST_ROLES_IN_ALL // max(len(analysis.snapshot.space._agent_roles), 1))
    named = {analysis.closest, analysis.bargain, *analysis.frontier}
    ranks = {combo: rank for rank, combo in enumerate(analysis.combos, 1) if rank <= most or combo in named}
    return {analysis.baseline: 0} | ranks if analysis.baseline else ranks


def _explained(leader: ComboResult, contrasts: dict[ComboResult, Contrast], words: Wording) -> ComboResult:
    """The combo whose losses are shown. If the leader is today's agent, the question is why nothing cheaper will do."""
    if not contrasts[leader].is_todays:
        return leader
    others = (combo for combo, contrast in contrasts.items() if not contrast.is_todays and not words.is_thin(combo))
    return next((combo for combo in others if combo.cost is not None and combo.cost < (leader.cost or 0.0)), leader)


def render_frame(analysis: Analysis) -> str:
    """The report in a frame of its own, where it can neither restyle a notebook nor reach into it."""
    return str(Markup(_FRAME).format(render(analysis)))


def _asset(name: str) -> str:
    return (resources.files("rolecast._report") / "assets" / name).read_text(encoding="utf-8")


def _hash(script: str) -> str:
    """What lets one script, and no other, past the page's content security policy."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
