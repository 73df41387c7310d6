"""Notices that an agent's requests change: between the searches of one study, or between the trials of one search."""

from __future__ import annotations

import functools
import hashlib
import itertools
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from rolecast._engine.calls.prompt_text import Blocks
from rolecast._engine.calls.redaction import redact, short_line
from rolecast._engine.calls.volatile import NAMED_DATE, PLACEHOLDER, TIME_OR_UUID, texts_in
from rolecast._engine.domain.records import BASELINE, Trial, Usage, Verdict
from rolecast._engine.search.continuing import note_or_refuse
from rolecast._engine.search.executor import HARNESS, Job, KeyedPrompt, Report
from rolecast._engine.search.search import Search
from rolecast._engine.search.trials import Extension, chats
from rolecast._engine.store.study import Sample, SampledRequest
from rolecast._util.errors import StoreError, UsageError

_DATAPOINTS = 5
_MOST_SAMPLES = 20  # Beyond those datapoints, a trial is kept only if it shows another role.
_RUNS = 8  # A difference must be the same in all of them, so an agent that tosses a coin seldom passes for changed.
_SPACES = bytes.maketrans(b"\"'\\,;()[]{}", b" " * 11)
_ID = re.compile(
    r"\d{10,}(?:\.\d+)?|(?<=localhost:)\d+"  # A Unix time, or a port.
    r"|(?<![a-zA-Z0-9])(?=[a-zA-Z]*\d)(?:[a-zA-Z0-9]{16,}|(?=\d*[a-f])[0-9a-f]{8,})"  # Letters mixed with digits.
    rf"|{PLACEHOLDER}\d*"
)

_WASTED_DOLLARS, _WASTED_SHARE = 0.10, 1 / 3  # It stops past both.
_TRIALS, _TRIALS_PER_DATAPOINT = 200, 12
_MOST_BYTES = 20_000_000
_CONTEXT, _LONGEST_SHOWN = 24, 72
_SHAPES = (
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.,+Z-]*",
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"\d\d?:\d\d:\d\d(?:\.\d+)?",
    r"\b1\d{9}(?:\.?\d+)?\b",
    r"\b[0-9a-f]{16,}\b",
)
"""Times and ids, whose patterns can be offered."""


class Samples(Extension):
    """Notices that a continued study's agent sends other requests than it did, whatever the cause.

    A study keeps digests of the requests of a few trials, its samples. Before it goes on, each sample is run again and
    gets the stored answers, so nothing is bought and the agent has no cause to ask anything else.
    """

    def __init__(self, search: Search) -> None:
        self._search, self._settings = search, search.settings
        self._points = {point.id: point for point in search.settings.dataset}

    async def start(self) -> None:
        """Raises `UsageError` if the requests have changed, and leaves the study as it was found."""
        self._study, self._run = self._search.study, self._search.trials.run_aside
        # Those of a datapoint or a model that was left out can't be run, and others take their place.
        self._samples = [
            sample
            for sample in self._study.outcome.samples
            if sample["datapoint"] in self._points and self._has_models(sample["labels"])
        ]
        is_unsampled = self._settings.cache and not self._study.outcome.samples
        what = await self._requests_not_in_the_cache() if is_unsampled else None
        for sample in self._samples:
            what = what or await self._change_in(sample)
        if what:
            try:
                note_or_refuse(self._study, self._settings, what)
            except UsageError:
                self._study.put_back()
                raise
            self._samples = []

    async def before_trial(self, job: Job) -> None:
        job.watched |= self._wants_more

    @property
    def _wants_more(self) -> bool:
        return len({sample["datapoint"] for sample in self._samples}) < _DATAPOINTS

    async def after_trial(self, job: Job, report: Report) -> None:
        trial = report.trial
        if not report.prompts:
            return
        if trial is None or trial.status != "ok" or job.every_role or job.name not in (None, BASELINE):
            return
        if len(self._samples) >= _MOST_SAMPLES or not self._shows_more(job, report.prompts):
            return
        if requests := _sampled(report.prompts, trial):
            sample = Sample(
                datapoint=job.datapoint.id,
                name=job.name,
                labels=job.labels,
                repeat=job.repeat,
                taken=time.time(),
                requests=requests,
            )
            self._samples.append(sample)
            self._study.outcome.samples.append(sample)
            with suppress(StoreError):  # Saved now in case the process is killed. Storing the trial reports the error.
                self._study.save()

    def _has_models(self, labels: Mapping[str, str]) -> bool:
        return set(labels.values()) <= set(self._settings.lineup.models)

    async def _requests_not_in_the_cache(self) -> str | None:
        """For a study with no samples, as an earlier release stored it: its trials must still find their calls."""
        trials = filter(self._can_run_for_free, self._study.first_trials(_MOST_SAMPLES))
        missed: list[set[str]] = []

        def stored_key(prompt: KeyedPrompt) -> bytes | None:
            if prompt.key and self._study.find_call(prompt.key):
                return prompt.key
            if prompt.key and not prompt.results:  # A live tool may return something else today.
                missed[-1].add(prompt.role)
            return None

        for trial in itertools.islice(trials, _DATAPOINTS):
            missed.append(set())
            point, labels = self._points[trial.datapoint], {} if trial.name == BASELINE else trial.combo
            await self._run(Job(point, labels, trial.name, trial.repeat, watched=True, answers=stored_key))
        return " and ".join(map(_requests_of, sorted(set.intersection(*missed)))) if missed else None

    def _can_run_for_free(self, trial: Trial) -> bool:
        is_planned = trial.name == BASELINE or (trial.name is None and self._has_models(trial.combo))
        only_model_calls = not trial.tool_calls and all(call.usage != Usage() for call in trial.calls)
        return trial.status == "ok" and trial.datapoint in self._points and is_planned and only_model_calls

    def _shows_more(self, job: Job, prompts: Sequence[KeyedPrompt]) -> bool:
        if self._wants_more and all(sample["datapoint"] != job.datapoint.id for sample in self._samples):
            return True
        # Only a baseline's sample shows which model the agent itself calls.
        alike = [sample for sample in self._samples if sample["name"] == BASELINE or job.name is None]
        shown = {request["role"] for sample in alike for request in sample["requests"]}
        return any(prompt.role not in shown for prompt in prompts)

    async def _change_in(self, sample: Sample) -> str | None:
        lasting: set[tuple[str, str]] | None = None
        with self._study.cache_as_of(sample["taken"]):
            requests = [self._without_lost_key(request) for request in sample["requests"]]
            point = self._points[sample["datapoint"]]
            for _ in range(_RUNS):
                answers = functools.partial(_take_answer, list(requests))
                job = Job(point, sample["labels"], sample["name"], sample["repeat"], watched=True, answers=answers)
                found = set(self._differences(requests, await self._run(job)))
                lasting = found if lasting is None else lasting & found
                if not lasting:
                    return None
        return " and ".join(sorted({what for what, _ in lasting or ()}))

    def _without_lost_key(self, request: SampledRequest) -> SampledRequest:
        kept = request["key"] and self._study.find_call(bytes.fromhex(request["key"]))
        return request if kept else {**request, "key": None}

    def _differences(self, requests: Sequence[SampledRequest], report: Report) -> Iterator[tuple[str, str]]:
        """What differs, each with a digest of what it has become."""
        # A live tool may return something else today, and what the agent sends after that is no sign of a change.
        results = {request["results"] for request in requests}
        unsent = list(requests)
        for prompt in report.prompts:
            if match := _match(unsent, prompt):
                unsent.remove(match)
                continue
            own = [request for request in requests if request["role"] == prompt.role]
            like_then, setup = _digest_of(prompt.results) in results, _setup(prompt)
            if like_then:
                yield _requests_of(prompt.role), min(_digests(prompt))
            if all(setup != request["setup"] for request in own) and (like_then or self._has_one_setup(own)):
                yield _requests_of(prompt.role), setup
        # A missing request counts only at the end, as the agent may remember the answer to an early one.
        if requests[-1] in unsent and _ended_early(report, requests):
            yield _requests_of(requests[-1]["role"]), ""

    def _has_one_setup(self, own: Sequence[SampledRequest]) -> bool:
        """Whether a role's instructions and tools stayed the same while the results of tools varied."""
        setups = {request["setup"] for request in own}
        everywhere = (request for sample in self._samples for request in sample["requests"])
        return (
            len(setups) == 1 and len({request["results"] for request in everywhere if request["setup"] in setups}) > 1
        )


def _take_answer(unanswered: list[SampledRequest], prompt: KeyedPrompt) -> bytes | None:
    """Remove the request that this one stands for, and give the key of its answer."""
    own = [each for each in unanswered if each["role"] == prompt.role and each["setup"].startswith(f"{prompt.model} ")]
    if not own:
        return None
    request = _match(own, prompt) or own[0]
    unanswered.remove(request)
    return bytes.fromhex(request["key"]) if request["key"] else None


def _ended_early(report: Report, requests: Sequence[SampledRequest]) -> bool:
    """Whether the agent returned or raised where, with the same results from its tools, it used to go on."""
    verdict, sent = report.verdict, report.prompts
    raised = verdict is not None and verdict.kind == "failed" and not verdict.cause.endswith(" limit")
    # An agent that returns with no call at all is one whose calls we can't see, which the search reports as that.
    returned = verdict is None and bool(sent)
    results = _digest_of(sent[-1].results if sent else ())
    return (raised or returned) and len(sent) < len(requests) and requests[len(sent)]["results"] == results


def _match(requests: Sequence[SampledRequest], prompt: KeyedPrompt) -> SampledRequest | None:
    digests = _digests(prompt)
    return next((each for each in requests if each["role"] == prompt.role and digests & set(each["digests"])), None)


def _sampled(prompts: Sequence[KeyedPrompt], trial: Trial) -> list[SampledRequest]:
    """A second run must stop short of a fee or a write, so it gets no answer from the request before that on."""
    calls = [call for call in trial.calls if not call.scoring]
    if any(call.kind != "charge" and call.usage == Usage() and call.cost is None for call in calls):
        return []  # A call that we can't see, and so can't answer.
    fees = [at for at, call in enumerate(trial.calls) if call.kind == "charge" and not call.scoring]
    writes = [at for at, use in enumerate(trial.tool_calls) if use.source == "live" and use.effect == "write"]
    harmless = [
        prompt
        for prompt in prompts
        if all(prompt.calls_before <= at for at in fees) and all(len(prompt.results) <= at for at in writes)
    ]
    answered = len(harmless) - 1 if fees or writes else len(harmless)
    return [
        SampledRequest(
            role=prompt.role,
            digests=sorted(_digests(prompt)),
            setup=_setup(prompt),
            results=_digest_of(prompt.results),
            key=prompt.key.hex() if prompt.key and at < answered else None,
        )
        for at, prompt in enumerate(prompts if harmless else ())
    ]


def _requests_of(role: str) -> str:
    return "the requests of the simulated user or harness" if role == HARNESS else f"the requests of role {role!r}"


def _digests(prompt: KeyedPrompt) -> set[str]:
    """With and without the user's volatile text, as the patterns may be others next time."""
    return {f"{prompt.model} {_gist(text)}" for text in {prompt.written, prompt.request}}


def _setup(prompt: KeyedPrompt) -> str:
    return f"{prompt.model} {_gist(prompt.setup.encode(errors='replace'))}"


def _gist(data: bytes) -> str:
    """A digest of its words, less dates, times, ids and ports. Order is left out, as a set's varies by process."""
    text = data.replace(b"\\n", b" ").replace(b"\\t", b" ").translate(_SPACES).decode(errors="replace")
    words: Counter[str] = Counter()
    for word, count in Counter(NAMED_DATE.sub(" ", text).split()).items():
        words[_ID.sub("", TIME_OR_UUID.sub("", word))] += count
    del words[""]
    return _digest_of(words.items())


def _digest_of(parts: Iterable[Any]) -> str:
    return hashlib.sha256(repr(sorted(parts)).encode()).hexdigest()[:16]


class VolatileText(Extension):
    """Finds text that changes from run to run, such as a fresh id.

    Two trials whose earlier calls were the same got the same answers, so their next request should be the same. A role
    may still send several requests side by side, so one counts as changed only if each trial lacks the other's.
    """

    def __init__(self, search: Search) -> None:
        self._settled = not search.settings.cache  # If no call is shared, such text does no harm.
        self._watched: Counter[str] = Counter()
        self._seen: dict[bytes, tuple[Blocks, frozenset[int]]] = {}
        self._bytes = self._compared = 0
        self._found: str | None = None
        self._stop: Verdict | None = None
        self._paths: set[int] = set()
        self._spent = self._wasted = 0.0

    async def before_trial(self, job: Job) -> Report | None:
        """Watch the first trials on each datapoint."""
        if not (self._settled or self._found) and self._watched[job.datapoint.id] < _TRIALS_PER_DATAPOINT:
            self._watched[job.datapoint.id] += 1
            job.watched = True
        return Report(None, self._stop) if self._stop else None

    async def after_trial(self, job: Job, report: Report) -> None:
        if report.trial and not self._settled:
            if job.scored:
                self._count_waste(report.trial)
            if not self._found:
                self._compare(report.prompts if report.trial.status == "ok" else ())
            elif self._wasted > max(_WASTED_DOLLARS, _WASTED_SHARE * self._spent):
                message = (
                    f"The search stopped after ${self._wasted:.2f} had gone on calls that were bought before. "
                    f"{self._found} If it does matter, pass cache=False (--no-cache) to pay for every call."
                )
                self._settled, self._stop = True, Verdict("fatal", "usage", message)
        if self._stop and job.purpose != "reference":  # The trial that waits for a reference is stopped instead.
            report.verdict = self._stop

    def notes(self) -> list[str]:
        return [self._found] if self._found else []

    def _compare(self, prompts: Sequence[KeyedPrompt]) -> None:
        for prompt, before, after in self._changes([prompt for prompt in prompts if prompt.role != HARNESS]):
            self._found, self._seen = _describe(prompt.role, before, after), {}
            # Only a time or an id of the agent's own is worth a stop, since one setting takes care of it.
            self._settled = bool(prompt.results) or _blanked(before) != _blanked(after)
            return
        self._compared += 1
        self._settled = self._compared >= _TRIALS

    def _count_waste(self, trial: Trial) -> None:
        """A call is wasted if another trial had come to it with the same models, and so has paid for it already."""
        path = hash((trial.datapoint, trial.repeat))
        for call in chats(trial):
            if call.error is None:
                path = hash((path, call.role, call.model))
                self._wasted += call.spent if path in self._paths else 0.0
                self._paths.add(path)
        self._spent += trial.spent

    def _changes(self, prompts: Sequence[KeyedPrompt]) -> Iterator[tuple[KeyedPrompt, str, str]]:
        sent = frozenset(hash(prompt.request_blocks) for prompt in prompts)
        for prompt in prompts:
            if earlier := self._replaced(prompt.cause, prompt.request_blocks, sent):
                pairs = zip(texts_in(earlier), texts_in(prompt.request), strict=False)
                yield from ((prompt, before, after) for before, after in pairs if before != after)
        # Different models' first requests differ in their names and formats too, so only a time or an id counts.
        if prompts and (earlier := self._replaced(prompts[0].place, prompts[0].request_blocks, sent)):
            old, new = texts_in(earlier), texts_in(prompts[0].request)
            gone = {_blanked(text): text for text in old if text not in new}
            for after in (text for text in new if text not in old and _blanked(text) in gone):
                yield prompts[0], gone[_blanked(after)], after

    def _replaced(self, key: bytes, request: Blocks, sent: frozenset[int]) -> bytes | None:
        """The request that an earlier trial sent in this one's place, if it was another."""
        if key not in self._seen:
            self._bytes += sum(map(len, request))
            if self._bytes <= _MOST_BYTES:
                self._seen[key] = (request, sent)
            return None
        earlier, sent_then = self._seen[key]
        return None if hash(earlier) in sent or hash(request) in sent_then else b"".join(earlier)


def _describe(role: str, before: str, after: str) -> str:
    before, after = redact(before), redact(after)  # First, as a cut could leave part of a key.
    differing = (at for at, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1])
    start = next(differing, min(len(before), len(after)))
    patterns = list(_shapes_that_differ(before, after))
    whole = (found for shape in patterns for found in re.finditer(shape, after) if found.start() <= start < found.end())
    start = next((found.start() for found in whole), start)
    if patterns:
        listed = ", ".join(f"r'{pattern}'" for pattern in patterns)
        fix = f"If it doesn't matter to the answer, pass volatile=[{listed}] (--volatile)."
    else:
        fix = "If it doesn't matter to the answer, match it with volatile=[pattern] (--volatile)."
    return (
        f"Text that changes from run to run keeps the calls of role {role!r}, and all after them, from being shared "
        "between trials or searches, which raises the bill: "
        f'"{_around(before, start)}" became "{_around(after, start)}". {fix} If a tool returned it, replay that tool.'
    )


def _shapes_that_differ(before: str, after: str) -> Iterator[str]:
    for shape in _SHAPES:
        old, new = re.findall(shape, before), re.findall(shape, after)
        if old != new and len(old) == len(new):
            yield shape
        before, after = re.sub(shape, "", before), re.sub(shape, "", after)


def _blanked(text: str) -> str:
    return re.sub("|".join(_SHAPES), "", text)


def _around(text: str, start: int) -> str:
    begin = max(start - _CONTEXT, 0)
    shown = short_line(text[begin : begin + _LONGEST_SHOWN])
    return ("…" if begin else "") + shown + ("…" if len(text) > begin + _LONGEST_SHOWN else "")
