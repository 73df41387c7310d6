"""The first screen of a result: the verdict, what it rests on, and one combo beside today's agent."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rolecast._analysis.bounds import critical
from rolecast._analysis.case import Case
from rolecast._analysis.measurements import covering, role_costs
from rolecast._analysis.phase import FEWEST
from rolecast._analysis.proof import changed_roles
from rolecast._analysis.records import ComboResult, Comparison, title
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.models import AS_WRITTEN, label_in, members_data
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._report.wording import Wording, account, delay, is_short, saving
from rolecast._util.text import count, dollars, one_line, per_thousand, seconds

_VERDICTS = {
    "switch": "At 95% confidence it meets the goal, and serves it better than today's agent.",
    "likely": "It probably serves the goal better than today's agent, but that is not proven.",
    "unsure": "The data can't tell whether it serves the goal better than today's agent.",
    "keep": "The evidence speaks against switching to it.",
    "none": "The evidence supports no advice on it.",
}

_FEWEST_LOSSES = 3  # The rule of three: no proof is possible on fewer datapoints than would allow so many.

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
        self.case = (self._advice and self._advice.case) or analysis.case_of(combo)
        self.is_todays = self._advice is None or self._advice.ground == "unchanged"
        """Then any difference between the two is chance, and none is shown."""
        self.models = _models_of(self._snapshot, combo)
        self.changed: list[str] = []
        """The roles that get another model."""
        if not self.is_todays:
            self.changed = changed_roles(self._snapshot, combo.combo, self.case) if combo.combo else list(self.models)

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
        scores = [score(side.score) for side in sides]
        if case.reviewed and not self.is_todays:  # The scorer's figures would contradict the reviews'.
            names, scores = ("Reviewed score, against today's", names[1]), [score.signed(case.reviewed.mean), score(0)]
        figures = [
            (shown, per_thousand(side.cost), seconds(side.latency)) for shown, side in zip(scores, sides, strict=True)
        ]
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
        if self.combo.incompatible:
            sentences.append(one_line(f"It can't take the agent's calls. {self.combo.incompatible}"))
        elif self.combo._key not in standings.entrants:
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
        if advice.verdict in ("keep", "unsure"):
            return "Keep the baseline" if advice.verdict == "keep" else "Can't tell yet"
        if advice.ground == "no pick":
            return "No combo meets the goal" if self._analysis.closest else "No combo was measured well enough to win"
        causes = {"blind": "This measurement can't be trusted", "too few": "Not enough evidence"}
        return causes.get(advice.ground, "No combo can be recommended")

    def reason(self) -> str:
        """The rest of the sentence that `verdict` begins."""
        if self._advice.ground == "blind":
            return "change nothing on its account."
        is_unchecked = (
            self._snapshot.scorer_asks_a_model and not self._analysis.reviews and self._advice.verdict != "none"
        )
        return "by a judge that no review has checked, " * is_unchecked + self._finding()

    def _finding(self) -> str:
        advice, words, best = self._advice, self._words, self._analysis.best
        if best is None and self._analysis.reviews and self.contrast and (gap := self.contrast.case.gap):
            return f"the closest combo {self._lead(self.contrast.case, gap)} and {words.saving(gap.cost)}."
        if best is None:
            if closest := self._analysis.closest:
                name = f" is {words.name(closest)}, which" if is_short(closest) else ""
                return f"the closest combo{name} {words.misses(closest)}."
            if refused := self._analysis.incompatible:
                return one_line(f"no candidate could take the agent's calls. {refused[0].incompatible}")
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
        scores = f"scores {ours} against the baseline's {theirs}{' in agreement' * case.by_agreement}"
        if case.reviewed:
            scores = f"scores {self._score.signed(gap.score.mean)} against the baseline, going by the reviews,"
        is_fresh = 0 < self._analysis.proof.start <= case.pair[0].datapoints[0] and case is not self._advice.held_out
        return (
            f"{scores} on the same {count(gap.datapoints, 'fresh ' * bool(is_fresh) + datapoint)} "
            f"(95% interval of the difference {self._score.signed(low)} to {self._score.signed(high)})"
        )

    def remarks(self) -> Iterator[str]:
        """What a reader must know along with the headline."""
        analysis, advice, case = self._analysis, self._advice, self._advice.case
        yield from map(one_line, self._snapshot.blind_spots)
        if held_out := advice.held_out:
            yield self._holdout(held_out)
        if case and advice.verdict == "likely":
            yield " ".join(self._doubts(case))
        elif advice.verdict == "unsure":
            yield " ".join(self._open_question())
        elif unproven := analysis.unproven:
            yield " ".join(self._cheaper(unproven))
        elif (
            case
            and advice.verdict == "switch"
            and (unchecked := case.by_agreement and analysis.proof.left_to_review(case))
        ):
            yield (
                f"Today's agent changes its own answers about as often. To check that the {unchecked:,} that differ "
                "are no worse, run `rolecast review`."
            )
        if reviews := analysis.reviews:
            agreed = "" if reviews.agreed is None else f", and the scorer said the same of {reviews.agreed:,}"
            yield f"Reviews judged {count(reviews.pairs, 'pair')} of outputs{agreed}."
        if cut_short := _CUT_SHORT.get(self._snapshot.stop_reason):
            yield f"{cut_short}, so a better combo may have been missed."

    def _holdout(self, held_out: Case) -> str:
        if held_out.gap:
            figures = self._lead(held_out, held_out.gap, "held-out datapoint")
        else:
            figures = self._words.figures(self._analysis.phases["holdout"].result(held_out.key))
        if self._advice.holdout_disagrees and (self.proposes or self._analysis.proof.case(held_out.key).z >= 0):
            return f"The holdout disagrees with the search: there it {figures}."
        return f"On the holdout alone, it {figures}."

    def _cheaper(self, combo: ComboResult) -> Iterator[str]:
        case, proven = self._analysis.case_of(combo), self._advice.case
        assert proven
        shares = f"would save {_share_saved(case):.0%} of the bill rather than {_share_saved(proven):.0%}"
        yield f"A cheaper combo, {self._words.name(combo)}, {shares}, but isn't proven."
        yield from self._next_step(case)

    def _open_question(self) -> Iterator[str]:
        yield "Keep the baseline for now."
        if not (cases := self._analysis.open_cases):
            yield "Continue the study once its models are available."
            return
        if self.contrast and cases[0].key != self.contrast.combo._key:
            yield f"The most hopeful change is {self._words.name(self._analysis.search.result(cases[0].key))}."
        yield from self._next_step(cases[0])

    def _doubts(self, case: Case) -> Iterator[str]:
        yield "That is the best guess, and is not proven."
        if limits := [name for name, claim in case.limits.items() if claim.proof < critical(case.tail)]:
            yield f"It may miss {' and '.join(limits)} on new data."
        if case.gap is None:
            yield "No baseline was measured, so what it might lose is unknown. A search with one would settle that."
            return
        if not case.keeps_up.on_average and not case.baseline_misses(0.0):
            yield "So few datapoints say little, and the search's trials of other combos speak for it."
        yield from self._next_step(case)

    def _next_step(self, case: Case) -> Iterator[str]:
        """What the combo might lose, and what would settle its case."""
        if case.gap is None:
            yield "It shares too few datapoints with the baseline. Continue the study with a larger budget."
            return
        if case.missed:
            yield f"It was unavailable on {count(case.missed, 'datapoint')}, which continuing the study tries again."
        if to_review := self._analysis.proof.left_to_review(case):
            yield f"On {count(to_review, 'input')} its answer differs from today's, and may be better or worse."
            yield "To compare them, run `rolecast review`."
            if case.size * case.goal.margin < _FEWEST_LOSSES * case.scale.span and case.goal.margin:
                yield f"A proof also takes more than these {case.size:,} datapoints."
            return
        if (low := case.gap.score.interval[0]) < 0:
            yield f"It might lose up to {self._score(-low)} in {self._words.compared}."
        if (more := self._analysis.datapoints_to_settle(case)) is not None:
            yield self._settlement(case, more)
        elif self._snapshot.goal.weighs_cost:
            yield "It is too near the limit of the goal to say how many more datapoints would settle it."
        else:
            yield "No data can show that a loss is exactly zero. To settle it, accept a small one with max_loss."
        unused = len(self._snapshot.datapoints) + len(self._snapshot.holdout) - self._analysis.proof.start - case.size
        if unused > 0 and (more or case.goal.margin):
            yield f"The dataset has {unused:,} that they haven't both run on."

    def _settlement(self, case: Case, more: int) -> str:
        assert case.pair
        step = 10 ** max(len(str(more)) - 2, 0)
        more = -(-more // step) * step
        ours, theirs = (each.cost for each in case.pair)
        # Without labels, the baseline runs once more to make the reference.
        runs = 2 if self._snapshot.unlabelled else 1
        price = "" if ours is None or theirs is None else f" ({dollars(float(f'{more * (ours + runs * theirs):.2g}'))})"
        reviewed = ", once reviewed," if case.reviewed else ""
        return f"About {more:,} more datapoints{price}{reviewed} would probably settle it."


def _share_saved(case: Case) -> float:
    ours, theirs = (each.cost or 0.0 for each in case.pair or ())
    return 1 - ours / theirs if theirs else 0.0
