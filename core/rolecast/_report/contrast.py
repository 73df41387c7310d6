"""One combo beside today's agent: its figures, its roles, and how to take it."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import NamedTuple

from rolecast._analysis.advice import changed_roles
from rolecast._analysis.case import Case
from rolecast._analysis.measurements import covering, role_costs
from rolecast._analysis.records import ComboResult
from rolecast._analysis.study import Analysis
from rolecast._analysis.text import title
from rolecast._engine.domain.model_data import label_in, members_data
from rolecast._engine.domain.models import AS_WRITTEN
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._report.escalation import account
from rolecast._report.wording import Wording, delay, is_short, saving
from rolecast._util.text import count, one_line, per_thousand, seconds

_VERDICTS = {
    "switch": "At 95% confidence it meets the goal, and serves it better than today's agent.",
    "likely": "It probably serves the goal better than today's agent, but that is not proven.",
    "keep": "The evidence doesn't support switching to it.",
    "none": "The evidence supports no advice on it.",
}


class Tile(NamedTuple):
    name: str
    value: str
    today: str | None = None
    change: str | None = None


class RoleRow(NamedTuple):
    role: str
    today: str
    proposed: str
    saving: str
    """Per 1,000 runs, on the datapoints that the combo and the baseline share."""


class Contrast:
    """Compares one combo with today's agent, on the datapoints that its verdict rests on."""

    def __init__(self, analysis: Analysis, words: Wording, combo: ComboResult) -> None:
        self._analysis, self._snapshot, self._words, self.combo = analysis, analysis.snapshot, words, combo
        self.is_baseline = combo._key == BASELINE
        self._advice = None if self.is_baseline else analysis.advice_on(combo)
        self.case = (self._advice and self._advice.case) or Case.of(self._snapshot, analysis.search, combo._key)
        self.is_todays = self._advice is None or self._advice.ground == "unchanged"
        """Then any difference between the two is chance, and none is shown."""
        self.models = _models_of(self._snapshot, combo)
        self.changed: list[str] = []
        """The roles that get another model."""
        if not self.is_todays:
            self.changed = changed_roles(self._snapshot, combo, self.case) if combo.combo else list(self.models)

    def changes(self) -> list[RoleRow]:
        """The largest saving first."""
        savings, todays_model = self._savings(list(self.models)), self._snapshot.todays_model
        return [
            RoleRow(role, todays_model(role) or "-", self.models[role], per_thousand(savings.get(role)))
            for role in sorted(self.changed, key=lambda role: -(savings.get(role) or 0.0))
        ]

    def unchanged(self) -> list[RoleRow]:
        """The other roles. Their costs may move too, with what the changed ones hand them."""
        swapped = {role: label for role, label in self.models.items() if label != AS_WRITTEN.label}
        models = {
            role: label
            for role, label in {**swapped, **self._snapshot.baseline_models}.items()
            if covering([*self.models], role) not in self.changed
        }
        savings = self._savings([*self.models, *models])
        return [RoleRow(role, label, label, per_thousand(savings.get(role))) for role, label in models.items()]

    def _savings(self, roles: list[str]) -> dict[str, float | None]:
        if self.case.pair is None:
            return {}
        savings: dict[str, float | None] = dict.fromkeys(roles, 0.0)
        for sign, measured in zip((-1, 1), self.case.pair, strict=True):
            for called, cost in role_costs((), measured).items():
                if role := covering(roles, called):
                    savings[role] = None if cost is None or (so_far := savings[role]) is None else so_far + sign * cost
        return savings

    def escalations(self) -> dict[str, str]:
        """By role, how often its strong model was asked in this combo's trials, and why."""
        return {rate.role: account(rate) for rate in self._analysis.escalations_in(self.combo)}

    def tiles(self) -> list[Tile]:
        """Both sides are means over the same datapoints, as in the verdict."""
        case, score = self.case, self._words.score
        if not len(case.pick):
            return []
        names = self._words.measure.capitalize(), "Cost of 1,000 runs" + " (nominal)" * self._snapshot.nominal_prices
        sides = (case.pick,) if self.is_todays or case.pair is None else case.pair
        figures = [(score(side.score), per_thousand(side.cost), seconds(side.latency)) for side in sides]
        if gap := None if self.is_todays else case.gap:
            figures.append((score.difference(gap.score), saving(gap.cost).capitalize(), delay(gap.latency)))
        return list(map(Tile, (*names, "Latency"), *figures))

    def basis(self) -> str:
        case, joined = self.case, self._advice is not None and self._advice.held_out is not None
        holdout = ", the holdout's included" * joined
        if self.is_todays or case.pair is None:
            return f"Means over {count(len(case.pick), 'datapoint')}{holdout}."
        shared = count(len(case.pair[0]), "datapoint")
        return f"Means over the {shared} that both ran on{holdout}. Savings are per 1,000 runs."

    def advice(self) -> str:
        """The verdict that its exported file would carry, and what weakens it."""
        if self._advice is None or self.is_todays:
            return "This is what the agent uses today."
        sentences, standings = [_VERDICTS[self._advice.verdict]], self._analysis.search.standings
        if self.combo._key not in standings.entrants:
            sentences.append("Over half of its trials were unavailable.")
        elif standings.shortfall(self.combo._key):
            sentences.append(f"It {self._words.misses(self.combo)}.")
        if self._words.is_thin(self.combo):
            sentences.append(f"It ran on only {count(self.combo.datapoints, 'datapoint')}, so its figures may be luck.")
        return " ".join(sentences)

    def command(self) -> str:
        """What writes it as a combo file: a shell command, or Python for a study that was kept in memory."""
        snapshot, name = self._snapshot, one_line(self._snapshot.name)
        best = self.combo is self._analysis.best and not is_short(self.combo)
        if snapshot.store is None:
            combo = "result.best" if best else repr(self.combo.name or self.combo.combo)
            return f"result.export('combo.yaml', combo={combo})"
        words = ["rolecast", "export", f"--combo={'best' if best else shlex.quote(title(self.combo))}"]
        folder = snapshot.store.relative_to(Path.cwd()) if snapshot.store.is_relative_to(Path.cwd()) else snapshot.store
        if folder != Path(".rolecast"):
            words.append(f"--store={shlex.quote(str(folder))}")
        return " ".join([*words, *["--"] * name.startswith("-"), shlex.quote(name), "combo.yaml"])


def _models_of(snapshot: StudySnapshot, combo: ComboResult) -> dict[str, str]:
    """By role, with a cascade's models in the order in which it tries them."""
    stages = snapshot.cascades.get(combo.name or "", [combo.combo])
    roles = dict.fromkeys(role for stage in stages for role in stage)
    return {
        role: ", then ".join(_spelt_out(snapshot, stage.get(role, AS_WRITTEN.label)) for stage in stages)
        for role in roles
    }


def _spelt_out(snapshot: StudySnapshot, label: str) -> str:
    """An escalation's label names its models, unless the user chose it."""
    if "drafts" not in (data := snapshot.models.get(label, {})):
        return label
    *drafts, to = map(label_in, members_data(data))
    models = f"{' + '.join(drafts)} -> {to}"
    return label if models in label else f"{label} ({models})"
