"""Fills the report's template, and quotes users' text in it."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from importlib import resources

import jinja2
from markupsafe import Markup, escape

from rolecast._analysis.records import ComboResult
from rolecast._analysis.study import Analysis
from rolecast._report import differences, escalation, failures, prompt_cache
from rolecast._report.charts import Charts
from rolecast._report.opening import Contrast
from rolecast._report.view import View
from rolecast._report.wording import FEW, Wording
from rolecast._util import text
from rolecast._util.text import printable, shorten

_MOST_COMBOS = 500
_MOST_ROLES_IN_ALL = 3000
_FRAME = '<iframe title="rolecast report" sandbox="allow-scripts" width="100%" height="800" srcdoc="{}"></iframe>'

_RIGHT_TO_LEFT = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
# A phrase is a run of words that each start in such a script, as the model's name in "planner=קטן מאוד, solver=large".
_WORD = rf"{_RIGHT_TO_LEFT}(?:{_RIGHT_TO_LEFT}|[\w\u200c\u200d-])*"
_PHRASE = re.compile(rf"{_WORD}(?: {_WORD})*")
# A browser may break a line after the hyphen of "-$1.00" or of an escaped "->".
_SIGNED = re.compile(r"-\$\d|-&gt;")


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


def quote(value: object, room: int, indent: int | None = 1) -> str:
    """Text that takes about `room` bytes of the page at most, once it is escaped."""
    whole = value if isinstance(value, str) else json.dumps(value, indent=indent, ensure_ascii=False, default=str)
    kept = room
    while len(escape(quoted := printable(shorten(whole, kept))).encode()) > room + 10 and kept > 4:
        kept = kept * 3 // 4
    return quoted


def gist(value: object) -> object:
    """The part of an input that tells it from the others: without a wrapper, and of messages the last one's text."""
    match value:
        case {"messages": [*_, {"content": text} | ["user" | "human", text]], **others} if not others:
            return text
        case dict() if len(value) == 1:
            return next(iter(value.values()))
    return value


def isolate(sentence: str) -> Markup:
    """A sentence of ours, in which a right-to-left name can't reorder its neighbours, and no line ends in a sign."""
    isolated = _PHRASE.sub(r"<bdi>\g<0></bdi>", str(escape(printable(sentence))))
    return Markup(_SIGNED.sub(r'<span class="signed">\g<0></span>', isolated))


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
    quote=quote,
    gist=gist,
    isolate=isolate,
    why=escalation.why,
)
_templates.globals.update(
    FEW=FEW, MOST_TOOLS=differences.MOST_TOOLS, MOST_CAUSES=failures.MOST_CAUSES, MOST_ERRORS=failures.MOST_ERRORS
)
