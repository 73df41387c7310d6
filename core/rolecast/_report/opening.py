"""The first screen of a result: the verdict, what it rests on, and one combo beside today's agent."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rolecast._analysis.case import Case, critical
from rolecast._analysis.measurements import covering, role_costs
from rolecast._analysis.phase import FEWEST
from rolecast._analysis.proof import changed_roles
from rolecast._analysis.records import ComboResult, title
from rolecast._analysis.study import Analysis
from rolecast._engine.domain.models import AS_WRITTEN, label_in, members_data
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._report.wording import Wording, account, delay, saving
from rolecast._util.text import count, dollars, one_line, per_thousand, percent, seconds, shorten

_VERDICTS = {
    "switch": "At 95% confidence it meets the goal, and serves it better than today's agent.",
    "likely": "It probably serves the goal better than today's agent, but that is not proven.",
    "unsure": "The data can't tell whether it serves the goal better than today's agent.",
    "keep": "The evidence speaks against switching to it.",
    "none": "The evidence supports no advice on it.",
}

_ACTIONS = {
    "switch": "Switch",
    "likely": "Promising, but not proven",
    "unsure": "Can't tell yet",
    "keep": "Keep the baseline",
}
CUT_SHORT = {
    "budget": "the budget",
    "trials": "the limit on trials",
    "interrupted": "an interruption",
    "disk_full": "a full disk",
    "error": "an error",
}
_ROUNDING = 0.005  # Of a saving.
_LONGEST_REFUSAL = 200  # Characters.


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

    def changes(self, runs: int = 1000) -> list[RoleRow]:
        """With the saving on so many `runs`, the largest first."""
        savings, todays_model = self._savings(list(self.models)), self._snapshot.todays_model
        shown = {role: dollars(saved and saved * runs) for role, saved in savings.items()}
        return [
            RoleRow(role, todays_model(role) or "-", self.models[role], shown.get(role, "-"))
            for role in sorted(self.changed, key=lambda role: -(savings.get(role) or 0.0))
        ]

    def rest(self, shown: int, runs: int) -> list[RoleRow]:
        """After the first rows of `changes`, one that makes the savings add up to the whole. None if they do."""
        left, cost = len(self.changed[shown:]), self.case.gap.cost if self.case.gap else None
        name = count(left, "more change") if left else "other roles"
        if cost is None:
            return [RoleRow(name, "", "", "")] * bool(left)
        savings = self._savings(list(self.models))
        largest = sorted((savings[role] or 0.0 for role in self.changed), reverse=True)[:shown]
        rest = round(-cost.mean - sum(largest), 12)
        return [RoleRow(name, "", "", dollars(rest * runs))] * bool(left or abs(rest) > _ROUNDING * abs(cost.mean))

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
            shown = gap.score if case.reviewed else replace(gap.score, mean=score.between(*(s.score for s in sides)))
            figures.append((score.difference(shown), saving(gap.cost).capitalize(), delay(gap.latency)))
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
        if self._snapshot.store is None:
            return f"result.export('combo.yaml', combo={self.combo.name or self.combo.combo!r})"
        # It is spelt out, as the best may be another once the study has continued.
        return shell_command(self._snapshot, "export", [f"--combo={title(self.combo)}"]) + " combo.yaml"


def shell_command(snapshot: StudySnapshot, command: str, flags: Sequence[str] = ()) -> str:
    """A command on a stored study, to paste in the working directory."""
    assert snapshot.store
    folder = snapshot.store.relative_to(Path.cwd()) if snapshot.store.is_relative_to(Path.cwd()) else snapshot.store
    flags = [*flags, *[f"--store={folder}"] * (folder != Path(".rolecast"))]
    name = one_line(snapshot.name)
    return shlex.join(["rolecast", command, *flags, *["--"] * name.startswith("-"), name])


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

    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._snapshot = analysis, analysis.snapshot
        self.words = words = Wording(analysis)
        self._advice, self._score = analysis.advice, words.score
        self.proposes = self._advice.verdict in ("switch", "likely")
        self.heading = "proposed" if self.proposes else words.leader_name.removeprefix("the ")
        """What the pick is called in tables."""
        shown = None if self._snapshot.blind_spots else analysis.leader or analysis.baseline
        self.subject = self.heading
        """What the `contrast`'s combo is called."""
        if self._advice.ground == "unchanged" and (case := analysis.case_to_settle):
            # Today's agent leads only until that combo is settled, so the reader needs to know what is at stake.
            shown, self.subject = analysis.search.result(case.key), "most hopeful combo"
        self.contrast = Contrast(analysis, words, shown) if shown else None
        """Of the combo that the verdict is about."""
        self.is_unchecked = self._snapshot.scorer_asks_a_model and not analysis.reviews
        """A judge gave the scores, and no review has checked it."""

    def headline(self) -> str:
        return f"{self.verdict()}: {self.reason()}"

    def verdict(self) -> str:
        """What to do, in a few words."""
        advice = self._advice
        if advice.verdict != "none":
            return _ACTIONS[advice.verdict]
        if advice.ground == "no pick":
            return "No combo meets the goal" if self._analysis.closest else "No combo was measured well enough to win"
        causes = {"blind": "This measurement can't be trusted", "too few": "Not enough evidence"}
        return causes.get(advice.ground, "No combo can be recommended")

    def reason(self) -> str:
        """The rest of the sentence that `verdict` begins."""
        advice, words, best, case = self._advice, self.words, self._analysis.best, self._compared()
        if advice.ground == "blind":
            return "change nothing on its account."
        if case and self.contrast:
            name = self.contrast.combo.name
            subject = f"{one_line(name)} is " if name else "" if self.proposes else f"the {self.subject} is "
            first = self._analysis.case_to_review if advice.verdict != "switch" else None
            awaits_review = bool(first and first.key == case.key and first.is_large_enough)
            ending = "; proven" if advice.verdict == "switch" else ", and a review can settle it" * awaits_review
            return f"{subject}{self._price(case)}; {self._answers(case)}{ending}."
        if closest := self._analysis.closest:
            return f"the closest combo {words.misses(closest)}."
        if best is None:
            if refused := self._analysis.incompatible:
                refusal = shorten(one_line(f"{refused[0].incompatible}"), _LONGEST_REFUSAL)
                return f"no candidate could take the agent's calls. {refusal}"
            return "no combo was scored on at least half of its trials."
        if advice.case is None:
            return "every trial of the best combo failed."
        if advice.ground == "unchanged":
            return "the best combo is what the agent uses already."
        if advice.ground == "too few":
            case = advice.case
            shared = len(case.pick if case.baseline is None else case.pick.shared(case.baseline)[0])
            return f"it rests on only {count(shared, 'datapoint')}. Advice takes {FEWEST}, and proof far more."
        return f"with no baseline to compare, the best combo {words.figures(best)}."

    def _compared(self) -> Case | None:
        """The case that the headline's figures come from, if it compares a combo with today's agent."""
        if not (self.contrast and self.contrast.case.gap) or self.contrast.is_todays:
            return None
        case, ground = self.contrast.case, self._advice.ground
        # A closest combo that misses only max_loss is told in the same way. Any other limit must be named.
        is_near = ground == "no pick" and self._advice.verdict != "none" and not case.goal.shortfall(case.pick)
        is_reviewed = ground == "no pick" and self._analysis.reviews
        return case if ground in ("evidence", "unchanged") or is_near or is_reviewed else None

    def _price(self, case: Case) -> str:
        assert case.pair and case.gap
        (ours, theirs), goal = (each.cost for each in case.pair), self._snapshot.goal
        runs, lag = self._snapshot.runs_per_month, case.gap.latency.mean
        if ours is None or theirs is None:
            price = "at an unknown cost"
        elif not (saved := round(theirs - ours, 12)):
            price = "the same price"
        else:
            share = f"{percent(abs(saved) / theirs)} " if theirs else ""
            amount = dollars(abs(saved) * (runs or 1000)) + (" a month" if runs else " per 1,000 runs")
            price = f"{share}cheaper, saving {amount}" if saved > 0 else f"{share}dearer, adding {amount}"
            price += " (nominal)" * self._snapshot.nominal_prices
        time_counts = goal.latency_weight or goal.max_latency is not None or price == "the same price"
        if time_counts and round(lag, 2):
            price += f", {seconds(abs(lag))} {'slower' if lag > 0 else 'faster'}"
        return price

    def _answers(self, case: Case) -> str:
        assert case.pair
        if case.reviewed:  # The scorer's counts would contradict the reviews.
            return f"by the reviews it scores {self._score.signed(case.reviewed.mean)} against today"
        ours, theirs = (each.scores for each in case.pair)
        answers = count(case.size, "answer")
        if case.by_agreement:
            expected = "the label or today's" if self._snapshot.some_labelled else "today's"
            return f"{(ours < 1).sum():,} of {answers} differ from {expected}"
        return f"{(ours < theirs).sum():,} of {answers} got worse and {(ours > theirs).sum():,} better"

    def basis(self) -> str:
        """The scores behind the headline, and the loss that the evidence leaves possible. Empty if it has none."""
        if (case := self._compared()) is None:
            return ""
        assert case.pair and case.gap
        low, max_loss = case.gap.score.interval[0], self._snapshot.goal.max_loss
        ours, theirs = (self._score(each.score) for each in case.pair)
        scores = "" if case.reviewed else f"{self.words.measure.capitalize()} {ours} against today's {theirs}. "
        if self._advice.verdict == "switch":
            bound = f"At 95% confidence it {'loses at most' if low < 0 else 'gains at least'} {self._score(abs(low))}"
        else:
            bound = f"It might lose up to {self._score(-low)}" if low < 0 else "No loss shows so far"
        return scores + bound + ("." if max_loss is None else f"; max_loss is {max_loss:g}.")

    def limits_in_doubt(self) -> list[str]:
        if (case := self._advice.case) is None or self._advice.verdict != "likely":
            return []
        return [name for name, claim in case.limits.items() if claim.proof < critical(case.tail)]

    def remarks(self) -> Iterator[str]:
        """What a reader must know along with the headline."""
        analysis, advice, case = self._analysis, self._advice, self._compared()
        yield from map(one_line, self._snapshot.blind_spots)
        if case:
            yield f"{self.basis()} {self._datapoints(case)}"
        if self.is_unchecked and advice.verdict != "none":
            yield "The scores are by a judge that no review has checked."
        if held_out := advice.held_out:
            yield self._holdout(held_out)
        if limits := self.limits_in_doubt():
            yield f"It may miss {' and '.join(limits)} on new data."
        if outlook := " ".join(self.outlook()):
            yield outlook
        if reviews := analysis.reviews:
            agreed = "" if reviews.agreed is None else f", and the scorer said the same of {reviews.agreed:,}"
            yield f"Reviews judged {count(reviews.pairs, 'pair')} of outputs{agreed}."
        if cause := CUT_SHORT.get(self._snapshot.stop_reason):
            yield f"The search was cut short by {cause}, so a better combo may have been missed."

    def _datapoints(self, case: Case) -> str:
        """Those behind the headline. A table gives each combo's mean over all of its own, which may be another."""
        assert case.pair and self.contrast
        fresh = "fresh " * bool(0 < self._analysis.proof.start <= case.pair[0].datapoints[0])
        text = f"That is on the same {count(case.size, f'{fresh}datapoint')}."
        combo = self.contrast.combo
        if not case.reviewed and self._score(combo.score) != self._score(case.pair[0].score):
            text += f" On all {combo.datapoints:,} that it ran on in the search, it scores {self._score(combo.score)}."
        return text

    def _holdout(self, held_out: Case) -> str:
        figures = self.words.figures(self._analysis.phases["holdout"].result(held_out.key))
        if held_out.pair:
            ours, theirs = (self._score(each.score) for each in held_out.pair)
            figures = f"scores {ours} against today's {theirs} on {count(held_out.size, 'datapoint')}"
        if self._advice.holdout_disagrees and (self.proposes or self._analysis.proof.case(held_out.key).z >= 0):
            return f"The holdout disagrees with the search: there it {figures}."
        return f"On the holdout alone, it {figures}."

    def outlook(self) -> Iterator[str]:
        """What is still open, and what would settle it."""
        analysis, proven = self._analysis, self._advice.case if self._advice.verdict == "switch" else None
        case = analysis.case_to_settle
        if proven and case:
            shares = f"{_share_saved(case)} of the bill rather than {_share_saved(proven)}"
            yield f"A cheaper combo would save {shares}, but isn't proven."
        if case and self.contrast and case.key != self.contrast.combo._key:
            yield f"The most hopeful is {self.words.name(analysis.search.result(case.key))}."
        case = case or (proven if proven and proven.by_agreement else None)
        if case is None or case.gap is None:
            return
        if to_review := analysis.proof.left_to_review(case):
            which = "other " * bool(case.reviewed)
            yield f"`rolecast review` can tell whether the {which}{to_review:,} answers that differ are worse."
            if not case.is_large_enough:
                yield f"A proof also takes more than these {case.size:,} datapoints."
        elif case is not proven:
            yield self._settlement(case)

    def _settlement(self, case: Case) -> str:
        assert case.pair
        if (more := self._analysis.datapoints_to_settle(case)) is None:
            if self._snapshot.goal.weighs_cost:
                return "It is too early, or too near the limit, to say how many more datapoints would settle it."
            return "No data can prove a loss of exactly zero, so accept a small one with max_loss."
        step = 10 ** max(len(str(more)) - 2, 0)
        more = -(-more // step) * step
        ours, theirs = (each.cost for each in case.pair)
        # Without labels, the baseline runs once more to make the reference.
        runs = 2 if self._snapshot.unlabelled else 1
        price = "" if ours is None or theirs is None else f" ({dollars(float(f'{more * (ours + runs * theirs):.2g}'))})"
        reviewed = ", once reviewed," if case.reviewed else ""
        return f"About {more:,} more datapoints{price}{reviewed} would probably settle it."


def _share_saved(case: Case) -> str:
    ours, theirs = (each.cost or 0.0 for each in case.pair or ())
    return percent(1 - ours / theirs if theirs else 0.0)
