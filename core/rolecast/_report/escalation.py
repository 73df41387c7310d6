"""How often escalations asked their strong model, and the one that is worth measuring, in sentences."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator

from rolecast._analysis.escalation.suggest import Suggestion
from rolecast._analysis.escalation.tally import EscalationRate
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.models import AS_WRITTEN
from rolecast._report.wording import Wording, first_few
from rolecast._util.text import count, one_line

_REASONS = {
    "disagreement": "the drafts disagreed",
    "error": "a draft's call failed",
    "cut off": "a draft was cut off",
    "empty": "a draft was empty",
    "unknown tool": "a draft called an unknown tool",
    "schema": "a draft broke the schema",
    "repeat": "a draft repeated a tool call",
    "always": "a draft called a tool listed in always",
    "unmatched always": "a draft called a tool, and a name in always matched none",
    "when": "the rule in when fired",
    "provider's tools": "the provider would act on the call",
}


def why(reason: str) -> str:
    return _REASONS.get(reason, reason)


def account(rate: EscalationRate) -> str:
    """One combo's escalation in one role."""
    to = _named(rate.to)
    if not rate.escalated:
        return f"The drafts answered all {count(rate.calls, 'call')}, and {to} none."
    reasons = ", ".join(f"{why(reason)} on {times:,}" for reason, times in rate.reasons.items())
    share = f"{rate.escalated:,} of {count(rate.calls, 'call')} ({rate.escalated / rate.calls:.0%})"
    return f"{share} went to {to}: {reasons}."


def rates(analysis: Analysis) -> Iterator[tuple[str, str]]:
    chosen = analysis.best.combo.items() if analysis.best else ()
    if found := sorted(analysis.escalations, key=lambda rate: (rate.role, rate.label) not in chosen):
        yield "Escalated", one_line(f"{first_few(list(map(_rate, found)), '; ')}.")


def suggestion(analysis: Analysis, words: Wording) -> Iterator[tuple[str, str]]:
    if analysis.suggestions:
        first, *others = analysis.suggestions
        more = f" There is one for {' and '.join(each.role for each in others)} too." if others else ""
        rough = ", and is rough, as earlier roles had other models in some of them" if first.rough else ""
        kept = first.add_as_written
        also = f" and rolecast.AS_WRITTEN to those of {first_few(kept, ', ')}" if kept else ""
        flags = [_flag(first), *(shlex.quote(f"{role}={AS_WRITTEN.label}") for role in kept)]
        text = (
            f"In {first.role}, drafts by {' and '.join(map(_named, first.drafts))}, with {_named(first.to)} on doubt, "
            f"should cost {first.cost_ratio:.0%} as much as {_named(first.versus)}, "
            f"for a difference in {words.measure} of {words.score.difference(first.score)}. "
            f"That is from stored calls, allowing for the pick{rough}.{more} "
            f"To measure it, add result.suggestions[0].candidate to the role's models{also}, "
            f"or resume with --model {' --model '.join(flags)}"
        )
        yield "Worth a try", one_line(text)


def _named(label: str) -> str:
    return "today's model" if label == AS_WRITTEN.label else label


def _rate(rate: EscalationRate) -> str:
    reasons = ", ".join(f"{reason} {times:,}" for reason, times in rate.reasons.items())
    share = f"{rate.label} in {rate.role}: {rate.escalated / rate.calls:.0%} of {count(rate.calls, 'call')}"
    return f"{share} ({reasons})" if reasons else share


def _flag(suggestion: Suggestion) -> str:
    role, drafts, to = suggestion.role, suggestion.drafts, suggestion.to
    # A label such as "gpt-5, t=0" would be split by the flag's short form, so it takes the long one.
    if re.search(r"[,=]| \+ |->", "\n".join((*drafts, to))):
        return shlex.quote(f"{role}={{drafts = {json.dumps(drafts)}, to = {json.dumps(to)}}}")
    return shlex.quote(f"{role}={' + '.join(drafts)} -> {to}")
