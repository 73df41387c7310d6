"""Notices that a continued study's agent sends other requests than it did, whatever the cause.

A study keeps digests of the requests of a few trials, its samples. Before it goes on, each sample is run again and gets
the stored answers, so nothing is bought and the agent has no cause to ask anything else.
"""

from __future__ import annotations

import hashlib
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress

from rolecast._engine.calls.exchange import Request
from rolecast._engine.calls.prompt_text import messages_of
from rolecast._engine.calls.volatile import PLACEHOLDER
from rolecast._engine.domain.records import BASELINE, Trial, Usage, Verdict
from rolecast._engine.search.continuing import note_or_refuse
from rolecast._engine.search.executor import Job, Report
from rolecast._engine.search.settings import Settings
from rolecast._engine.search.volatile_watch import HARNESS, Prompt
from rolecast._engine.store.design import Sample, SampledRequest
from rolecast._engine.store.study import Study
from rolecast._util.errors import StoreError, UsageError

OUT_OF_ANSWERS = Verdict("unavailable", "out of answers", "The run was only to see the agent's requests.")

_DATAPOINTS = 5
_MOST_SAMPLES = 20  # Beyond those datapoints, a trial is kept only if it shows another role.
_RUNS = 8  # A difference must be the same in all of them, so an agent that tosses a coin seldom passes for changed.
_SPACES = bytes.maketrans(b"\"'\\,;()[]{}", b" " * 11)
_MONTH = rb"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_DAY = rb"\d\d?(?:st|nd|rd|th)?"
# "January 2, 2027", "2 Jan 2027", "Jan  2 12:00:00 2027" or "January 2027".
_NAMED_DATE = re.compile(rb"\b(?:%b +(?:of )?)?%b +(?:%b +(?:[\d:]{8} )?)?\d{4}\b" % (_DAY, _MONTH, _DAY))
_VARIES = re.compile(
    rb"\d{4}[-/.]\d\d?[-/.]\d\d?T?|\d\d?[-/.]\d\d?[-/.]\d{4}"  # A date.
    rb"|\d\d?:\d\d[\d:.+Z-]*|(?<=localhost:)\d+"  # A time or a port.
    rb"|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|\d{10,}(?:\.\d+)?"  # A UUID or a Unix time.
    rb"|(?<![a-zA-Z0-9])(?=[a-zA-Z]*\d)(?:[a-zA-Z0-9]{16,}|(?=\d*[a-f])[0-9a-f]{8,})"  # Another id.
    rb"|^(?:(?:Mon|Tues?|Wed|Wednes|Thu|Thurs|Fri|Sat|Satur|Sun)(?:day)?|[AP]M)\.?$"
    rb"|%b\d*" % PLACEHOLDER.encode()
)


class Samples:
    """Takes a study's samples, and runs them again when it is continued."""

    def __init__(self, study: Study, settings: Settings, run: Callable[[Job], Awaitable[Report]]) -> None:
        self._study, self._settings, self._run = study, settings, run
        self._points = {point.id: point for point in settings.dataset}
        # Those of a datapoint or a model that was left out can't be run, and others take their place.
        self._samples = [
            sample
            for sample in study.outcome.samples
            if sample["datapoint"] in self._points and set(sample["labels"].values()) <= set(settings.lineup.models)
        ]

    @property
    def wanted(self) -> bool:
        return len({sample["datapoint"] for sample in self._samples}) < _DATAPOINTS

    def hear(self, job: Job, report: Report) -> None:
        trial = report.trial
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

    async def check(self) -> None:
        """Raises `UsageError` if the requests have changed, and leaves the study as it was found."""
        for sample in self._samples:
            if what := await self._change_in(sample):
                try:
                    note_or_refuse(self._study, self._settings, what)
                except UsageError:
                    self._study.put_back()
                    raise
                self._samples = []
                return

    def _shows_more(self, job: Job, prompts: Sequence[Prompt]) -> bool:
        if self.wanted and all(sample["datapoint"] != job.datapoint.id for sample in self._samples):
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
            job = Job(point, sample["labels"], sample["name"], sample["repeat"], watched=True, sample=requests)
            for _ in range(_RUNS):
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
        for prompt in report.prompts:
            own = [request for request in requests if request["role"] == prompt.role]
            digests, setup = _digests(prompt), _setup(prompt)
            if any(digests.intersection(request["digests"]) for request in own):
                continue
            like_then = _gist(*prompt.results) in results
            if like_then:
                yield _requests_of(prompt.role), min(digests)
            if all(setup != request["setup"] for request in own) and (like_then or self._has_one_setup(own)):
                yield _requests_of(prompt.role), setup
        verdict, unsent = report.verdict, requests[len(report.prompts) :]
        ended_itself = verdict is None or (verdict.kind == "failed" and not verdict.cause.endswith(" limit"))
        had = _gist(*report.prompts[-1].results) if report.prompts else _gist()
        if unsent and ended_itself and unsent[0]["results"] == had:
            yield _requests_of(unsent[0]["role"]), ""

    def _has_one_setup(self, own: Sequence[SampledRequest]) -> bool:
        """Whether a role's instructions and tools stayed the same while the results of tools varied."""
        setups = {request["setup"] for request in own}
        everywhere = (request for sample in self._samples for request in sample["requests"])
        return (
            len(setups) == 1 and len({request["results"] for request in everywhere if request["setup"] in setups}) > 1
        )


def setup_of(request: Request) -> str:
    """A request's tools and system prompt."""
    said = (message for message in messages_of(request) if isinstance(message, dict))
    return repr([request.tools, [message for message in said if message.get("role") in ("system", "developer")]])


def take_answer(unanswered: list[SampledRequest], prompt: Prompt) -> bytes | None:
    """Remove the request that this one stands for, and give the key of its answer."""
    digests = _digests(prompt)
    own = [request for request in unanswered if request["role"] == prompt.role]
    if not own:
        return None
    request = next((request for request in own if digests.intersection(request["digests"])), own[0])
    unanswered.remove(request)
    return bytes.fromhex(request["key"]) if request["key"] else None


def _sampled(prompts: Sequence[Prompt], trial: Trial) -> list[SampledRequest]:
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
            results=_gist(*prompt.results),
            key=prompt.key.hex() if prompt.key and at < answered else None,
        )
        for at, prompt in enumerate(prompts if harmless else ())
    ]


def _requests_of(role: str) -> str:
    return "the requests of the simulated user or harness" if role == HARNESS else f"the requests of role {role!r}"


def _digests(prompt: Prompt) -> set[str]:
    """With and without the user's volatile text, as the patterns may be others next time."""
    return {f"{prompt.model} {_gist(text)}" for text in {prompt.written, prompt.request}}


def _setup(prompt: Prompt) -> str:
    return f"{prompt.model} {_gist(prompt.setup)}"


def _gist(*texts: str | bytes) -> str:
    """A digest of their words, less dates, times, ids and ports. Order is left out, as a set's varies by process."""
    text = b" ".join(each.encode(errors="replace") if isinstance(each, str) else each for each in texts)
    text = text.replace(b"\\n", b" ").replace(b"\\t", b" ").translate(_SPACES)
    words: Counter[bytes] = Counter()
    for word, count in Counter(_NAMED_DATE.sub(b" ", text).split()).items():
        words[_VARIES.sub(b"", word)] += count
    del words[b""]
    return hashlib.sha256(repr(sorted(words.items())).encode()).hexdigest()[:16]
