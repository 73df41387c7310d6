"""How often each `Escalate` asked its strong model, and why."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from rolecast._engine.domain.model_data import label_in, members_data
from rolecast._engine.domain.space import Combo
from rolecast._engine.store.snapshot import StudySnapshot


@dataclass(frozen=True)
class EscalationRate:
    """One `Escalate` in one role, over all the trials that had it there."""

    role: str
    """The role that it played."""
    label: str
    """The `Escalate`'s own."""
    drafts: tuple[str, ...]
    """The drafts' labels."""
    to: str
    """The strong model's label."""
    calls: int
    """The agent's own, each of which may have been several to models."""
    escalated: int
    """How many of `calls` went to the strong model."""
    reasons: dict[str, int]
    """How many did so for each reason, the commonest first."""


Reasons: TypeAlias = dict[tuple[str, str], Counter[str | None]]
"""By role and label, how many calls escalated for each reason, and under None how many didn't."""


def counts_by_combo(snapshot: StudySnapshot) -> dict[Combo, Reasons]:
    labels = {label for label, data in snapshot.models.items() if "drafts" in data}
    counts: dict[Combo, Reasons] = {}
    for row in snapshot.rows() if labels else ():
        combo = snapshot.contenders.get(row.combo) if isinstance(row.combo, str) else snapshot.space.labels(row.combo)
        if combo is None or labels.isdisjoint(combo.values()):
            continue
        trial, steps = snapshot.trials[row.index], dict[tuple[str, int], str | None]()
        for call in trial.calls:
            if call.escalation and trial.combo.get(call.role) in labels:
                step = call.role, call.escalation.step
                steps[step] = call.escalation.reason or steps.get(step)
        for (role, _), reason in steps.items():
            counts.setdefault(row.combo, {}).setdefault((role, trial.combo[role]), Counter())[reason] += 1
    return counts


def tally(snapshot: StudySnapshot, combos: Iterable[Reasons]) -> list[EscalationRate]:
    """Over these combos together."""
    total: Reasons = defaultdict(Counter)
    for counts in combos:
        for place, seen in counts.items():
            total[place] += seen
    rates = []
    for (role, label), seen in sorted(total.items()):
        *drafts, to = map(label_in, members_data(snapshot.models[label]))
        reasons = {reason: times for reason, times in seen.most_common() if reason}
        rates.append(EscalationRate(role, label, tuple(drafts), to, seen.total(), sum(reasons.values()), reasons))
    return rates
