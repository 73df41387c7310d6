"""The first screen of a result: the verdict, what it rests on, and one combo beside today's agent."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rolecast._analysis.measurements import covering, role_costs
from rolecast._analysis.phase import FEWEST
from rolecast._analysis.records import ComboResult, Comparison, title
from rolecast._analysis.study import ON_AVERAGE, SURELY, Analysis, Case, changed_roles
from rolecast._engine.domain.models import AS_WRITTEN, label_in, members_data
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._report.wording import Wording, account, delay, is_short, saving
from rolecast._util.text import count, dollars, one_line, per_thousand, seconds

_VERDICTS = {
    "switch": "At 95% confidence it meets the goal, and serves it better than today's agent.",
    "likely": "It probably serves the goal better than today's agent, but that is not proven.",
    "keep": "The evidence doesn't support switching to it.",
    "none": "The evidence supports no advice on it.",
}

_CUT_SHORT = {
    "budget": "The budget cut the search short",
    "trials": "The limit on trials cut the search short",
    "interrupted": "The search was interrupted",
    "disk_full": "A full disk cut the search short",
    "error": "An error cut the search short",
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


class Opening:
    """Words the verdict and its reasons."""

    def __init__(self, analysis: Analysis, words: Wording) -> None:
        self._analysis, self._snapshot, self._words = analysis, analysis.snapshot, words
        self._advice, self._score = analysis.advice, words.score
        self.proposes = self._advice.verdict in ("switch", "likely")
        self.heading = "proposed" if self.proposes else words.leader_name.removeprefix("the ")
        """What the pick is called in tables."""
        shown = None if self._snapshot.blind_spots else analysis.leader or analysis.baseline
        self.contrast = Contrast(analysis, words, shown) if shown else None
        """Of the combo that the verdict is about."""

    def text(self) -> str:
        return " ".join([self.headline(), *self.remarks()])

    def headline(self) -> str:
        return f"{self.verdict()}: {self.reason()}"

    def verdict(self) -> str:
        """What to do, in a few words."""
        advice = self._advice
        if self.contrast and self.proposes:
            best = self.contrast.combo
            action = "Use" if advice.verdict == "switch" else "Probably use"
            changed = f"new models in {len(self.contrast.changed)} of {count(len(best.combo), 'role')}"
            return f"{action} {self._words.name(best) if is_short(best) else changed}"
        if advice.verdict == "keep":
            return "Keep the baseline"
        if advice.ground == "no pick":
            return "No combo meets the goal" if self._analysis.closest else "No combo was measured well enough to win"
        causes = {"blind": "This measurement can't be trusted", "too few": "Not enough evidence"}
        return causes.get(advice.ground, "No combo can be recommended")

    def reason(self) -> str:
        """The rest of the sentence that `verdict` begins."""
        advice, words, best = self._advice, self._words, self._analysis.best
        if advice.ground == "blind":
            return "change nothing on its account."
        if best is None:
            if closest := self._analysis.closest:
                name = f" is {words.name(closest)}, which" if is_short(closest) else ""
                return f"the closest combo{name} {words.misses(closest)}."
            if advice.keep_baseline:
                return "no combo was measured well enough to compare with it."
            return "each needs a scored trial, and at most half of its trials unavailable."
        subject = "the best combo"
        if is_short(best):
            subject = "it" if self.proposes else f"{subject}, {words.name(best)},"
        if advice.case is None:
            return f"every trial of {subject} failed."
        if advice.ground == "unchanged":
            return f"{subject} is what the agent uses already."
        case = advice.case
        if advice.ground == "too few":
            verb = "was scored on" if case.baseline is None else "and the baseline were both scored on"
            shared = len(case.pick if case.baseline is None else case.pick.shared(case.baseline)[0])
            return f"{subject} {verb} only {count(shared, 'datapoint')}. Advice takes {FEWEST}, and proof far more."
        if case.gap is None:
            return f"{subject} {words.figures(best)}."
        return f"{subject} {self._lead(case, case.gap)} and {words.saving(case.gap.cost)}."

    def _lead(self, case: Case, gap: Comparison, datapoint: str = "datapoint") -> str:
        assert case.pair
        (ours, theirs), (low, high) = (self._score(each.score) for each in case.pair), gap.score.interval
        return (
            f"scores {ours} against the baseline's {theirs}{' in agreement' if self._snapshot.unlabelled else ''} "
            f"on the same {count(gap.datapoints, datapoint)} "
            f"(95% interval of the difference {self._score.signed(low)} to {self._score.signed(high)})"
        )

    def remarks(self) -> Iterator[str]:
        """What a reader must know along with the headline."""
        advice, case = self._advice, self._advice.case
        yield from map(one_line, self._snapshot.blind_spots)
        if held_out := advice.held_out:
            yield self._holdout(held_out)
        if case and advice.verdict == "likely":
            yield " ".join(self._doubts(case))
        elif case and case.gap and advice.verdict == "keep" and advice.ground == "evidence":
            yield from filter(None, [" ".join(self._objections(case))])
        if cut_short := _CUT_SHORT.get(self._snapshot.stop_reason):
            yield f"{cut_short}, so a better combo may have been missed."

    def _holdout(self, held_out: Case) -> str:
        if held_out.gap:
            figures = self._lead(held_out, held_out.gap, "held-out datapoint")
        else:
            figures = self._words.figures(held_out.phase.result(held_out.key))
        searched = Case.of(self._snapshot, self._analysis.search, held_out.key)
        if self._advice.holdout_disagrees and (self.proposes or searched.gap is None or searched.holds(ON_AVERAGE)):
            return f"The holdout disagrees with the search: there it {figures}."
        return f"On the holdout alone, it {figures}."

    def _objections(self, case: Case) -> Iterator[str]:
        if self._advice.holdout_disagrees:
            return
        if self._snapshot.unlabelled and case.dearer:
            yield "Without labels, nothing can show that a dearer combo is better."
        elif case.holds(ON_AVERAGE):
            yield "What speaks for it may be luck."
            yield from self._settlement(case)

    def _doubts(self, case: Case) -> Iterator[str]:
        yield "That is the best guess, and is not proven."
        if limits := case.misses(SURELY):
            yield f"It may miss {' and '.join(limits)} on new data."
        if case.gap is None:
            yield "No baseline was measured, so what it might lose is unknown. A search with one would settle that."
            return
        if not case.keeps_up(ON_AVERAGE) and not case.baseline_misses(ON_AVERAGE):
            yield "So few datapoints say little, and the search's trials of other combos speak for it."
        if case.missed:
            yield f"It was unavailable on {count(case.missed, 'datapoint')}, which continuing the study tries again."
        if (change := case.least_change(SURELY)) < 0:
            yield f"It might lose up to {self._score(-change)} in {self._words.measure}."
        elif not case.saves(SURELY) and not limits:
            yield "It loses nothing, but may not gain enough to be worth the change."
        yield from self._settlement(case)

    def _settlement(self, case: Case) -> Iterator[str]:
        goal, more = self._snapshot.goal, self._advice.datapoints_to_settle()
        if more is None:
            if goal.weighs_cost:
                yield "It is so near the edge of the goal that more datapoints would hardly settle it."
            else:
                yield "No data can show that a loss is exactly zero. To settle it, accept a small one with max_loss."
            return
        assert case.pair and case.gap
        more = int(float(f"{more:.2g}"))
        ours, theirs = (each.cost for each in case.pair)
        # Without labels, the baseline runs once more to make the reference.
        runs = 2 if self._snapshot.unlabelled else 1
        price = "" if ours is None or theirs is None else f" ({dollars(float(f'{more * (ours + runs * theirs):.2g}'))})"
        unused = len(self._snapshot.datapoints) + len(self._snapshot.holdout) - case.gap.datapoints
        source = f" The dataset has {unused:,} that they haven't both run on." if unused else ""
        yield f"About {more:,} more datapoints{price} would settle it.{source}"
