"""Health rules: each reads the trials as they end, for one way in which a search can go wrong unnoticed."""

from __future__ import annotations

import itertools
import math
import random
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, NamedTuple, TypeAlias

from rolecast._analysis.doubts import UNGRADED, Signal
from rolecast._engine.calls.threads import SHARED_THREAD
from rolecast._engine.domain.models import AS_WRITTEN
from rolecast._engine.domain.records import BASELINE, Trial, Verdict, writes_of
from rolecast._engine.search.executor import Job, Report
from rolecast._engine.search.search import Search
from rolecast._engine.search.settings import check_near_twins
from rolecast._engine.search.stages import Reserve, Stage, Work
from rolecast._engine.search.trials import Extension, callers_of, chats
from rolecast._engine.store.study import StopReason
from rolecast._util.errors import SearchError, UsageError

_ODDS = 1000.0  # An agent with no cache reaches them in about one search in this many.
_LAPSES = 0.1  # The share of datapoints on which a cache may have forgotten, or been raced.
_TRIALS_PER_DATAPOINT = 32

_Ran: TypeAlias = tuple[int, tuple[tuple[str, str], ...]]
"""A trial's number, and each role and model that it called, in order of first use."""

_NEW_STUDY = "Then start a new study, as this one's scores are mixed up."
"""Ends a finding that no later trial can make up for."""


class SkippedCalls:
    """A cache lets a role call in the first trials on a datapoint, and in none after.

    A branch depends on the datapoint, on the models that ran before it, and on chance, but not on which trial came
    first. So among the `m` trials on a datapoint that had the same models before the role, the `c` that called it are
    the first with probability 1 / C(m, c). The product of these odds over datapoints is a test of exchangeability.
    """

    def __init__(self) -> None:
        self._ran: dict[str, list[_Ran]] = defaultdict(list)
        self._evidence: dict[str, dict[str, float]] = defaultdict(dict)
        """Log odds of a cache, by role and datapoint."""

    def add(self, number: int, datapoint: str, calls: Iterable[tuple[str, str]]) -> list[str]:
        """Hear the role and model of each call of a successful trial. Returns the roles that a cache answers for."""
        ran = self._ran[datapoint]
        if len(ran) >= _TRIALS_PER_DATAPOINT:
            return []
        ran.append((number, tuple(dict.fromkeys(calls))))
        ran.sort()
        callers = [{role for role, _ in made} for _, made in ran]
        skipped = set.union(*callers) - set.intersection(*callers)
        for role in skipped:
            self._evidence[role][datapoint] = _log_odds(role, ran)
        return sorted(role for role in skipped if sum(self._evidence[role].values()) >= math.log(_ODDS))


def _log_odds(role: str, ran: list[_Ran]) -> float:
    groups: dict[frozenset[tuple[str, str]], dict[int, bool]] = defaultdict(dict)
    skipping = []
    for number, calls in ran:
        roles = [name for name, _ in calls]
        if role in roles:
            groups[frozenset(calls[: roles.index(role)])][number] = True
        else:
            skipping.append((number, calls))
    for number, calls in skipping:
        if (before := next((before for before in groups if before <= set(calls)), None)) is not None:
            groups[before][number] = False
    total = 0.0
    for group in groups.values():
        called = [group[number] for number in sorted(group)]
        came_first = called == sorted(called, reverse=True)
        total += math.log(_LAPSES + (1 - _LAPSES) * came_first * math.comb(len(called), sum(called)))
    return total


class Finding(NamedTuple):
    """What a rule has found."""

    text: str
    distrust: bool = False
    """The study's measurement can't be trusted, so it has no verdict."""
    stop: StopReason | None = None
    """More trials would be a waste. For "error", the search raises the text."""


class Rule:
    """Hears each trial until it is `settled`."""

    opening: ClassVar[str | None] = None
    """How its finding starts, if a later trial can disprove it. Settling then withdraws it, also in a later search."""

    def __init__(self, search: Search) -> None:
        self.settled = False
        self._search, self._settings = search, search.settings

    async def check(self, job: Job, trial: Trial, report: Report) -> Finding | None:
        raise NotImplementedError

    def alerts(self) -> Iterable[str]:
        """What shows only once the search has ended."""
        return ()

    def _swapped_roles(self, job: Job) -> set[str]:
        return {role for role, label in job.labels.items() if self._settings.lineup.models[label]._swaps}


class NoSwap(Rule):
    """No role that is searched ever calls a model."""

    opening = "No call was swapped"
    # Datapoints after which a search stops. One with fewer runs to its end, and has no verdict.
    _IF_NO_ROLE_CALLS, _IF_OTHERS_CALL = 10, 50

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._searched: set[str] = set()
        self._datapoints: set[str] = set()

    async def check(self, job: Job, trial: Trial, report: Report) -> Finding | None:
        swapped, callers, roles = self._swapped_roles(job), callers_of(trial, report), self._search.trials.roles
        self._searched |= swapped
        chooses_its_own = job.name != BASELINE and not job.labels  # A cascade, a router, or one model for every role.
        self.settled = bool(swapped.intersection(callers) or (callers and chooses_its_own))
        if self.settled or not swapped or trial.status != "ok":
            return None
        self._datapoints.add(trial.datapoint)
        if others := ", ".join(role for role in roles if role not in self._searched):
            fix = f"Roles that did: {others}. Name those in models, or add datapoints that reach the others."
        else:
            fix = (
                "If the agent has a response cache, turn it off. If rolecast can't see its client, take the model "
                "from rolecast.model_for(role) and report the cost with rolecast.charge(dollars)."
            )
        names = ", ".join(map(repr, sorted(self._searched)))
        patience = self._IF_OTHERS_CALL if roles else self._IF_NO_ROLE_CALLS
        return Finding(
            f"{self.opening}, as no role that is searched ({names}) called a model. {fix}",
            distrust=True,
            stop="error" if self._settings.budget is not None and len(self._datapoints) >= patience else None,
        )


class NoOutput(Rule):
    """Every output is the same empty value, with the same score."""

    opening = "Every output was"
    _DATAPOINTS_TO_STOP = 8

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._first: Trial | None = None
        self._datapoints: set[str] = set()

    async def check(self, job: Job, trial: Trial, report: Report) -> Finding | None:
        scorer, labelled = self._settings.scorer, self._settings.labelled
        if trial.error or not job.scored or scorer.label_of:
            return None
        first = self._first = self._first or trial
        writes_are_scored = (not labelled or scorer.models) and writes_of(trial.tool_calls)
        # Scores that differ come from a scorer that looks at what the agent did, or from labels that are empty too.
        if (
            writes_are_scored
            or not _is_empty(trial.output)
            or (trial.output, trial.score) != (first.output, first.score)
        ):
            self.settled = True
            return None
        self._datapoints.add(trial.datapoint)
        is_hopeless = first.output is None and (scorer.inline or not labelled)
        return Finding(
            f"{self.opening} {first.output!r:.80}, so the scores can't tell the models of "
            f"{', '.join(self._search.trials.roles) or 'the agent'} apart. "
            "Make the agent return its answer, rather than print or store it.",
            distrust=True,
            stop="error" if is_hopeless and len(self._datapoints) >= self._DATAPOINTS_TO_STOP else None,
        )


class OneOutput(Rule):
    """With no labels, the output ignores what the models reply, and so agrees with itself perfectly.

    It stops no search, as the next input may be of a rare class.
    """

    opening = "The agent's output was always"

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self.settled = search.settings.labelled or bool(search.settings.scorer.label_of)
        self._output: object = None
        self._replies: set[str] = set()

    async def check(self, job: Job, trial: Trial, report: Report) -> Finding | None:
        if trial.status == "unavailable":
            return None
        if not self._replies:
            self._output = trial.output
        self.settled = bool(trial.error or trial.output != self._output or writes_of(trial.tool_calls))
        self._replies.update(excerpt.digest for excerpt in trial.excerpts[-1:])
        if self.settled or len(self._replies) < 2 or _is_empty(trial.output):  # `NoOutput` tells of an empty one.
            return None
        return Finding(
            f"{self.opening} {self._output!r:.80}, whatever its models replied, so agreement shows nothing. "
            "See that it returns its answer and swallows no error, or add inputs that get another answer.",
            distrust=True,
        )


class RewordedWrites(Rule):
    """Today's agent fails the comparison with its own writes, so a bad candidate would lose no more than it does."""

    _FEWEST, _SHARE = 3, 0.02  # Of the baseline's trials, those that lost for their wording alone.
    _trials = _reworded = 0

    async def check(self, job: Job, trial: Trial, report: Report) -> Finding | None:
        self.settled = self._settings.labelled
        if job.name != BASELINE or not job.scored:
            return None
        self._trials += 1
        self._reworded += bool(report.reworded)
        if not report.reworded or self._reworded < max(self._FEWEST, self._SHARE * self._trials):
            return None
        return Finding(
            f"Today's agent words the arguments of its writes ({', '.join(report.reworded)}) differently from run to "
            "run, so this scorer can't tell a good one from a bad one. Score with a judge (--judge MODEL), which reads "
            "them, under a new study name. If their wording doesn't matter, use scorers.tool_calls(arguments=False). "
            "If the tool only reads, declare that.",
            distrust=True,
            stop="error",
        )


class ResponseCache(Rule):
    """A cache of the agent's own hands one candidate's answers to another."""

    _RERUNS = 8  # They end at the first that calls a model.

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._skipped = SkippedCalls()
        self._searched: set[str] = set()
        self._last_to_call: tuple[Job, Trial] | None = None
        self._some_made_no_call = self._reran = False

    async def check(self, job: Job, trial: Trial, report: Report) -> Finding | None:
        self._searched |= self._swapped_roles(job)
        if trial.status != "ok" or report.asked_roles:  # An agent that asks for its models may call them unseen.
            return None
        if not (cached := self._roles_that_skip(job, trial) or await self._roles_silent_on_a_rerun(job, trial)):
            return None
        return Finding(
            f"Role {', '.join(map(repr, cached))} calls no model for an input that it has met before, so a "
            "response cache of the agent's own hands one candidate's answers to another. Turn it off, as with "
            "dspy.LM(..., cache=False) or litellm.cache = None, or remove functools.cache; rolecast caches calls "
            f"itself. {_NEW_STUDY}",
            distrust=True,
            stop="error",
        )

    def _roles_that_skip(self, job: Job, trial: Trial) -> list[str]:
        if job.name not in (None, BASELINE):  # A contender may divide the roles in its own way.
            return []
        # The baseline's calls carry their full paths, and a combo's the searched role above them.
        covering = self._settings.lineup.role_covering
        calls = [(covering(call.role) or call.role, call.model) for call in chats(trial)]
        return [role for role in self._skipped.add(job.number, trial.datapoint, calls) if role in self._searched]

    async def _roles_silent_on_a_rerun(self, job: Job, trial: Trial) -> list[str]:
        """A cache that was filled earlier looks like a branch with no model, until a run that did call is repeated."""
        if chats(trial):
            self._last_to_call = job, trial
        else:
            self._some_made_no_call = True
        if self._reran or not (self._some_made_no_call and self._last_to_call):
            return []
        self._reran, (job, trial) = True, self._last_to_call
        for _ in range(self._RERUNS):
            again = (await self._search.trials.run_aside(job)).trial
            if again is None or again.status != "ok" or chats(again):
                return []
        return list(dict.fromkeys(call.role for call in chats(trial)))


class NoGrades(Rule):
    """The scorer gives most trials no score. The result's verdict explains it."""

    _FEWEST, _SHARE = 20, 0.75
    _trials = _ungraded = 0

    @property
    def graded_nothing(self) -> bool:
        return 0 < self._ungraded == self._trials

    async def check(self, job: Job, trial: Trial, report: Report) -> Finding | None:
        self._trials += job.scored
        self._ungraded += trial.status == "unavailable" and trial.cause in UNGRADED and trial.output is not None
        is_hopeless = self._ungraded >= max(self._FEWEST, self._SHARE * self._trials)
        return Finding("", stop="no_signal") if is_hopeless else None


class NoSignal(Rule):
    """The scores can't tell a good model from a useless one. The result's verdict explains it."""

    _TRIALS_PER_MODEL = 3
    _DATAPOINTS_PER_COMBO = 5  # With fewer, a good score may be luck.
    _LOOK_EVERY = 10  # Trials.

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        settings = search.settings
        self._compares_with_itself = not settings.labelled and settings.baseline
        self._signal = Signal(settings.dataset, settings.goal, labelled=not self._compares_with_itself)
        self._scores: defaultdict[object, dict[str, float]] = defaultdict(dict)
        self._pooled: dict[str, float] = {}
        """The latest score of any candidate on each datapoint."""
        self._labels: Counter[str] = Counter()
        self._trials = 0

    async def check(self, job: Job, trial: Trial, report: Report) -> Finding | None:
        if not job.scored or job.every_role:
            return None
        self._trials += 1
        if trial.score is None or trial.status != "ok":  # Failures have a rule of their own.
            return None
        self._scores[job.name or tuple(job.labels.values())][trial.datapoint] = trial.score
        if job.name != BASELINE:
            self._pooled[trial.datapoint] = trial.score
            self._labels.update(job.labels.values())
        return Finding("", stop="no_signal") if self._trials % self._LOOK_EVERY == 0 and self._is_hopeless() else None

    def _is_hopeless(self) -> bool:
        signal, settings, today = self._signal, self._settings, self._scores[BASELINE]
        if self._compares_with_itself:  # No candidate can agree with what doesn't repeat.
            self.settled = signal.surely_useful(today)
            return signal.surely_useless(today)
        tried = [scores for scores in self._scores.values() if len(scores) >= self._DATAPOINTS_PER_COMBO]
        self.settled = any(map(signal.surely_useful, tried))
        labels = (label for listed in settings.lineup.roles.values() for label in listed)
        return (
            all(self._labels[label] >= self._TRIALS_PER_MODEL for label in labels)
            and (not settings.baseline or len(today) >= self._DATAPOINTS_PER_COMBO)
            and all(map(signal.why_useless, tried))
            and signal.surely_useless(self._pooled)
        )


class WrongRoles(Rule):
    """The roles that the search names aren't those that the agent calls."""

    _DATAPOINTS_BEFORE_DOUBT = 3

    async def check(self, job: Job, trial: Trial, report: Report) -> Finding | None:
        """Where only a run shows the roles, a name that never calls while its near twin does is a slip."""
        search, named, called = self._search, self._settings.lineup.roles, self._search.trials.roles
        enough = min(search.schedule.searched, self._DATAPOINTS_BEFORE_DOUBT)
        if search.chooser is None or len(search.trials.datapoints) < enough:
            return None
        uncalled, others = self._uncalled(named), [role for role in called if role not in named]
        self.settled = not uncalled
        try:
            check_near_twins(uncalled, others, f"Roles that call a model: {', '.join(called)}.")
        except UsageError as error:
            return Finding(str(error), stop="error")
        return None

    def alerts(self) -> Iterator[str]:
        lineup, called = self._settings.lineup, self._search.trials.roles
        if not self._search.trials.datapoints:
            return
        named, callers = lineup.named_roles(), f" Roles that did: {', '.join(called)}." if called else ""
        for role in self._uncalled(named):
            yield f"Role {role!r} never called a model, so its choice made no difference.{callers}"
        for role in called if (lineup.for_every_role or lineup.proposing) and named else ():
            if not any(_covers(name, role) for name in named):
                yield (
                    f"Role {role!r} first appeared when no more roles could join the search, and ran as written. "
                    "Name it in models to search it."
                )
        for role in self._settings.roles.by_role if called else ():
            if not any(_covers(role, name) or _covers(name, role) for name in called):
                yield (
                    f"The pattern of role {role!r} named no call. A call goes to the first pattern that matches, "
                    "unless rolecast.role or a framework's adapter has named it. `rolecast check` proposes patterns."
                )

    def _uncalled(self, named: Iterable[str]) -> list[str]:
        return [name for name in named if not any(_covers(name, role) for role in self._search.trials.billed_roles)]


class NoModelAsWritten(Rule):
    """A role that takes its model from `model_for` fails whenever it is left as written."""

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._has_succeeded: defaultdict[str, bool] = defaultdict(bool)

    async def check(self, job: Job, trial: Trial, report: Report) -> None:
        for role in report.asked_roles:
            if trial.combo.get(role) == AS_WRITTEN.label and trial.status != "unavailable":
                self._has_succeeded[role] |= trial.status == "ok"

    def alerts(self) -> list[str]:
        return [
            f"Every trial that left role {role!r} as written failed. model_for gives None there, so let the agent "
            "fall back on a model of its own, or drop that candidate."
            for role, has_succeeded in self._has_succeeded.items()
            if not has_succeeded
        ]


class UnusedToolModes(Rule):
    """A setting in `tools` applies to no tool that the agent calls."""

    def __init__(self, search: Search) -> None:
        super().__init__(search)
        self._called: set[str] = set()
        self._saw_a_trial = False

    async def check(self, job: Job, trial: Trial, report: Report) -> None:
        self._saw_a_trial = True
        self._called.update(use.name for use in trial.tool_calls)

    def alerts(self) -> Iterator[str]:
        modes, called = self._settings.tools, self._called
        if not self._saw_a_trial:
            return
        seen = f"Tools that were called: {', '.join(sorted(called))}." if called else "No tool call was seen."
        for name in sorted(modes.unmatched - called):
            yield f"No tool named {name!r} was found or called. {seen}"
        if modes.others == "replay" and not called:
            yield f"{seen} If the agent's tools are plain functions, mark them with @rolecast.tool to replay them."


def _covers(name: str, role: str) -> bool:
    return role == name or role.startswith(f"{name}/")


def _is_empty(data: object) -> bool:
    if isinstance(data, (dict, list)):
        return all(map(_is_empty, data.values() if isinstance(data, dict) else data))
    return data is None or (isinstance(data, str) and not data.strip())


class SameFailure(Rule):
    """Every trial fails in the same way.

    A selector's first trials may share one bad combo or a few bad datapoints, so their failures prove nothing. This
    rule therefore wraps the selector's stage, and before it stops a search it runs probes, spread over the combos and
    the datapoints. One success, or one failure of another cause, settles it. The baseline's failures don't count.
    """

    _FAILURES_BEFORE_PROBES = 10
    _FEWEST_PROBES, _MOST_PROBES = 30, 64

    def __init__(self, search: Search, stage: Stage) -> None:
        super().__init__(search)
        self.name, self._stage = stage.name, stage
        self._space = search.settings.lineup.space(search.prices)
        self._wanted = min(max(2 * self._space.size, self._FEWEST_PROBES), self._MOST_PROBES)
        # In so small a search, stopping would save nothing.
        self.settled = self._space.size * search.schedule.searched <= self._FAILURES_BEFORE_PROBES + self._wanted
        self._first: Trial | None = None
        self._failures = 0
        self._held: Sequence[Work] = ()
        self._probes: deque[Work] | None = None

    async def check(self, job: Job, trial: Trial, report: Report) -> None:
        if trial.status == "ok" and job.scored:
            self.settled = True
        elif job.purpose == "search" and (trial.status == "failed" or trial.cause == "no reference"):
            self._first = self._first or trial
            self._failures += 1
            self.settled = trial.cause != self._first.cause

    def reserve(self, running: int) -> Reserve:
        return self._stage.reserve(running)

    async def more(self) -> Sequence[Work]:
        work, self._held = self._held or await self._stage.more(), ()
        if not work or self.settled or self._first is None or self._failures < self._FAILURES_BEFORE_PROBES:
            return work
        self._held, running = work, self._search.dispatcher.running
        if self._probes is None and not running:  # Failures end early, so a success may still be among those running.
            self._probes = self._spread()
        if self._probes:
            return [self._probes.popleft()]
        if running:
            return ()
        raise SearchError(
            f"All {self._failures} trials failed in the same way, so the search stopped early. "
            f"The first error: {self._first.error}\nFix it and run again: cached calls are free."
        )

    def _spread(self) -> deque[Work]:
        schedule, space, rng = self._search.schedule, self._space, random.Random(self._settings.seed)
        # First those that use each role's nth candidate, so that every candidate is tried however large the space.
        alike = (tuple(min(nth, size - 1) for size in space.shape) for nth in range(max(space.shape, default=0)))
        combos = dict.fromkeys([*alike, *itertools.islice(space.shuffled(rng), self._wanted)])
        positions = rng.sample(range(schedule.searched), min(schedule.searched, self._wanted))
        count = max(self._wanted, len(combos))
        pairs = dict.fromkeys(itertools.islice(zip(itertools.cycle(combos), itertools.cycle(positions)), count))
        return deque(work._replace(stored=False) for pair in pairs for work in schedule.work(*pair)[:1])


class Health(Extension):
    """Shows each trial to the rules, and acts on what they find."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._grades = NoGrades(search)
        of_scores = (NoSwap, NoOutput, OneOutput, RewordedWrites, ResponseCache, NoSignal)
        of_settings = (WrongRoles, NoModelAsWritten, UnusedToolModes)
        self._rules: list[Rule] = [self._grades, *(rule(search) for rule in (*of_scores, *of_settings))]
        self._stop: str | None = None
        self._is_continued = False

    async def start(self) -> None:
        self._stop = next((spot for spot in self._search.study.outcome.blind_spots if spot.endswith(_NEW_STUDY)), None)
        self._is_continued = self._search.trials.saw_a_whole_run

    async def before_trial(self, job: Job) -> Report | None:
        return Report(None, Verdict("fatal", "usage", self._stop)) if self._stop else None

    async def after_trial(self, job: Job, report: Report) -> None:
        if report.verdict and report.verdict.message == SHARED_THREAD:
            self._act(Finding(f"{SHARED_THREAD} {_NEW_STUDY}", distrust=True, stop="error"))
        for rule in self._rules:
            # While one rule waits for a run of its own, another trial may settle the next, or stop the search.
            if report.trial is None or self._stop or rule.settled:
                continue
            finding = await rule.check(job, report.trial, report)
            if finding or rule.settled:
                self._update(rule, finding)
        if self._stop and job.purpose != "reference":  # The trial that waits for a reference is stopped instead.
            report.verdict = Verdict("fatal", "usage", self._stop)

    def before_selecting(self) -> None:
        if self._search.settings.goal.max_loss is not None and self._grades.graded_nothing:
            self._search.dispatcher.halted = "no_signal"

    def selecting(self, stage: Stage) -> Stage:
        if self._search.study.has_a_success():
            return stage
        failures = SameFailure(self._search, stage)
        self._rules.append(failures)
        return failures

    def alerts(self) -> list[str]:
        return [alert for rule in self._rules for alert in rule.alerts()]

    def _update(self, rule: Rule, finding: Finding | None) -> None:
        if rule.opening:
            if self._is_continued and finding and not finding.stop:
                return  # The study's earlier trials may have disproved it.
            outcome = self._search.study.outcome
            outcome.blind_spots = [spot for spot in outcome.blind_spots if not spot.startswith(rule.opening)]
        if finding:
            self._act(finding)

    def _act(self, finding: Finding) -> None:
        outcome = self._search.study.outcome
        if finding.distrust:  # What stops the search explains whatever else was found.
            outcome.blind_spots = [finding.text] if finding.stop else [*outcome.blind_spots, finding.text]
        if finding.stop == "error":
            self._stop = finding.text
        elif finding.stop:
            self._search.dispatcher.halted = finding.stop
