"""Proposes candidates when none are given, from the providers that each role calls today.

A role gets its own model with less reasoning effort, then the smaller models of its family, then the provider's others.
"""

from __future__ import annotations

import asyncio
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rolecast._engine.calls.pay import unknown_price
from rolecast._engine.calls.pricing import Tariff
from rolecast._engine.domain.models import AS_WRITTEN, Model, model_from_data
from rolecast._engine.domain.providers import PROVIDERS, provider_serving
from rolecast._engine.domain.records import BASELINE, Call, Trial
from rolecast._engine.search.executor import Job, Report, with_endpoints
from rolecast._engine.search.search import BASELINE_SAMPLE, FIRST_RUNS, Search
from rolecast._engine.search.trials import Extension, add_lasting_note, chats
from rolecast._engine.store.study import Design, Study
from rolecast._extensions.catalog import Lineage, current_models, shutdown_date
from rolecast._util.errors import RolecastError, SearchError, UsageError

_OTHER_MODELS = 3
"""For each role, beside its own model with less effort."""
_MOST_DROPPED = 5
"""After so many, a role gets no others in their place."""
_DEAREST = 0.7
"""On today's tokens, a candidate costs at most this share of what the role costs today."""
_CHEAPEST = 0.02
"""Below this share there is nothing left to save, only score to lose."""
_STEP = 1.9
"""Two models whose costs differ by less than this factor are much alike."""

_NAME_THEM = "name the candidates: models=[...], or --model NAME."
_NO_CHEAPER = "It saved nothing in its trial run."
_ON_AZURE = (
    "On Azure only you know which models are deployed, and under which names. "
    "Give your deployments as the candidates, as in --model azure:DEPLOYMENT."
)


class _Offer(NamedTuple):
    """A candidate for one role."""

    model: Model
    share: float
    """Of the role's cost, what it would leave on today's tokens."""
    distance: int
    """From today's model: -1 for that very model, and else as `Lineage.distance` has it."""
    fallbacks: tuple[Model, ...] | None = None
    """The same model at other efforts, to try if this one fails. None until those have been chosen."""

    def is_like(self, other: _Offer) -> bool:
        low, high = sorted(max(each.share, _CHEAPEST) for each in (self, other))
        return high < _STEP * low or Lineage.of(self.model.id).line == Lineage.of(other.model.id).line


@dataclass
class _Ladder:
    """One role's candidates."""

    offers: list[_Offer]
    """All that haven't been dropped, the likeliest first."""
    kept: list[_Offer] = field(default_factory=list)
    """Those that passed their trial run."""
    dropped: int = 0

    def to_try(self) -> list[_Offer]:
        """What would fill the ladder: the nearest to today's model, and of those the ones unlike the rest."""
        if self.dropped >= _MOST_DROPPED:
            return []
        others = [offer for offer in self.kept if offer.distance >= 0]
        while len(others) < _OTHER_MODELS:
            if not (left := [offer for offer in self.offers if offer.distance >= 0 and offer not in others]):
                break
            others.append(min(left, key=lambda offer: (offer.distance, any(map(offer.is_like, others)))))
        own = [offer for offer in self.offers if offer.distance < 0]
        return [offer for offer in (*own, *others) if offer not in self.kept]

    def settle(self, offer: _Offer, *, passed: bool, efforts: Sequence[str]) -> bool:
        """Take in its trial run, after which `efforts` are worth trying first. False if the model is dropped."""
        place = self.offers.index(offer)
        if efforts and offer.fallbacks is None:
            models = [_with_effort(offer.model.name, effort) for effort in efforts] + ([offer.model] if passed else [])
        elif passed:
            self.kept.append(offer)
            return True
        else:
            models = list(offer.fallbacks or ())
        if models:
            self.offers[place] = offer._replace(model=models[0], fallbacks=tuple(models[1:]))
        else:
            del self.offers[place]
            self.dropped += 1
        return bool(models)


class Proposals(Extension):
    """Gives each role of a search with no `models` a few cheaper ones, after running the agent once on each."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._runs: defaultdict[str, list[Trial]] = defaultdict(list)
        """By role, the first trials that called it before it was searched, and so as written."""
        self._endpoints: dict[str, str] = {}
        self._usable: set[str] = set()
        """The providers that have a key, and whose models the agent can take."""
        self._unusable = {"azure": _ON_AZURE}
        """By provider, why it has no proposals."""
        self._notes: list[str] = []

    def before_opening(self, earlier: Study | None) -> None:
        lineup = self._search.settings.lineup
        if not lineup.proposing:
            return
        keyed = [each for each in PROVIDERS.values() if any(os.environ.get(key, "").strip() for key in each.key_envs)]
        for provider in keyed:
            self._check_provider(provider.name)
        if earlier and earlier.design.roles:
            lineup.for_every_role, lineup.proposing = [], earlier.outcome.proposed
            lineup.set_roles(_stored_candidates(earlier.design))
            self._search.check_models()
        elif not keyed:
            keys = ", ".join(each.key_envs[0] for each in PROVIDERS.values() if each.key_envs)
            raise UsageError(
                "No models were given, and none can be proposed, as no provider's key is set. "
                f"Set one of {keys}; or {_NAME_THEM}"
            )
        elif not self._usable:
            self._notes += [self._unusable[provider.name] for provider in keyed]
            raise self._nothing("No models were given, and none can be proposed.")

    def _check_provider(self, name: str) -> None:
        model = Model(f"{name}:MODEL")
        try:
            model.endpoint()
            self._search.agent.check_model(model)
        except RolecastError as error:
            self._unusable[name] = f"No model of {name} was proposed: {error}"
        else:
            self._usable.add(name)

    async def start(self) -> None:
        study = self._search.study
        study.outcome.proposed |= self._search.settings.lineup.proposing
        self._endpoints = dict(study.outcome.baseline_endpoints)
        for trial in study.first_baseline_trials(BASELINE_SAMPLE) if self._search.settings.lineup.proposing else ():
            self._keep(trial)

    async def after_trial(self, job: Job, report: Report) -> None:
        if report.trial and self._search.settings.lineup.proposing:
            self._endpoints = with_endpoints(self._endpoints, report.own_endpoints)
            self._keep(report.trial)

    def _keep(self, trial: Trial) -> None:
        for role in {call.role for call in chats(trial)}:
            if not self._search.settings.lineup.role_covering(role) and len(self._runs[role]) < 2 * BASELINE_SAMPLE:
                self._runs[role].append(trial)

    async def roles_found(self) -> None:
        search, lineup = self._search, self._search.settings.lineup
        if not lineup.proposing:
            return
        runs = {role: self._first_runs(role) for role in search.new_roles()}
        sample = [trial for trials in runs.values() for trial in trials]
        if not lineup.roles and search.trials.first_failure and all(trial.status != "ok" for trial in sample):
            raise SearchError(f"The agent, as written, failed on every datapoint so far: {search.trials.first_failure}")
        calls = {role: _answered(trials, role) for role, trials in runs.items()}
        ladders = {role: _Ladder(self._offers(role, made)) for role, made in calls.items()}
        dropped = await self._try(ladders, sample)
        proposed = {
            role: sorted(ladder.kept, key=lambda offer: (offer.distance >= 0, -offer.share))
            for role, ladder in ladders.items()
        }
        models = {offer.model.label: offer.model for offers in proposed.values() for offer in offers}
        if not models and not lineup.roles:
            raise self._why_nothing([call for made in calls.values() for call in made], dropped)
        if new := [label for label in models if label not in lineup.models]:
            add_lasting_note(search.study, f"No models were given, so these were proposed: {', '.join(new)}.")
        for note in (*self._notes, *dropped):
            add_lasting_note(search.study, note)
        lineup.models |= {label: models[label] for label in new}
        for role, offers in proposed.items():
            lineup.roles[role] = [AS_WRITTEN.label, *(offer.model.label for offer in offers)]

    def _first_runs(self, role: str) -> list[Trial]:
        """In the study's order rather than as they ended, so that `check` and `run` go by the same ones."""
        places = {point.id: place for place, point in enumerate(self._search.schedule.datapoints)}
        runs: dict[str, Trial] = {}
        for trial in sorted(self._runs[role], key=lambda trial: (trial.status != "ok", trial.name != BASELINE)):
            if trial.datapoint in places:
                runs.setdefault(trial.datapoint, trial)
        return sorted(runs.values(), key=lambda trial: (trial.status != "ok", places[trial.datapoint]))[:FIRST_RUNS]

    def _offers(self, role: str, calls: Sequence[Call]) -> list[_Offer]:
        """All that are clearly cheaper for a role that made these calls."""
        providers = {call.model: self._provider_of(call.model) for call in calls}
        self._notes += [note for name, note in self._unusable.items() if name in providers.values()]
        if unpriced := next((call.model for call in calls if call.cost is None), None):
            self._notes.append(f"Role {role!r} stays as written, as {unpriced} has no price.")
            return []
        if not (cost := self._cost(calls)):
            return []
        usable = sorted(self._usable.intersection(providers.values()) - self._unusable.keys())
        today = max(providers, key=lambda name: self._cost(call for call in calls if call.model == name))
        offers = []
        if len(providers) == 1 and not shutdown_date(providers[today], today):
            # A bare name keeps the call's own endpoint and key.
            model = _with_effort(f"{usable[0]}:{today}" if usable else today, "low")
            # A gateway's name for it, such as "openai:…", would lead past the gateway.
            if usable or not model.provider:
                offers.append(_Offer(model, 1 - self._cost_of_reasoning(calls) / cost, -1, fallbacks=()))
        for provider in usable:
            for name in current_models(PROVIDERS[provider], today):
                model = Model(f"{provider}:{name}")
                if tariff := self._search.prices.for_model(model):
                    share = sum(_uncached(call, tariff) for call in calls) / cost
                    offers.append(_Offer(model, share, Lineage.of(today).distance(Lineage.of(name))))
        return [offer for offer in offers if offer.share <= _DEAREST]

    async def _try(self, ladders: Mapping[str, _Ladder], sample: Sequence[Trial]) -> list[str]:
        """Runs the agent once on each candidate, until the ladders are full. Returns notes on those that it dropped."""
        dropped: defaultdict[str, dict[str, None]] = defaultdict(dict)  # Labels, by the reason.
        while True:
            untried: defaultdict[Model, dict[str, _Offer]] = defaultdict(dict)
            for role, ladder in ladders.items():
                for offer in ladder.to_try():
                    untried[offer.model][role] = offer
            if not untried:
                break
            runs = await asyncio.gather(*(self._run(model, list(offers), sample) for model, offers in untried.items()))
            for (model, offers), (before, report) in zip(untried.items(), runs, strict=True):
                refusal = _refusal(report)
                for role, offer in offers.items():
                    old, new = _to_compare(role, list(offers), before, None if refusal else report.trial)
                    is_dear = bool(new) and self._cost(new) >= self._cost(old)
                    efforts = _lower_efforts(old, new, is_dear=is_dear)
                    if not ladders[role].settle(offer, passed=not (refusal or is_dear), efforts=efforts):
                        dropped[refusal or _NO_CHEAPER][model.label] = None
        return [
            f"{', '.join(labels)} {'were' if len(labels) > 1 else 'was'} proposed and then dropped. {why}"
            for why, labels in dropped.items()
        ]

    async def _run(self, model: Model, roles: Sequence[str], sample: Sequence[Trial]) -> tuple[Trial, Report]:
        """Repeats, with this model in these roles, the trial that called most of them. Returns both runs."""
        search = self._search
        before = max(sample, key=lambda trial: (trial.status == "ok", len(trial.role_costs.keys() & roles)))
        point = next(point for point in search.schedule.datapoints if point.id == before.datapoint)
        # A late role may be one that only a candidate of another role leads to.
        labels = ({} if before.name else before.combo) | dict.fromkeys(roles, model.label)
        search.trials.added_models[model.label] = model
        return before, await search.trials.run_aside(Job(point, labels, purpose="proposal"))

    def _provider_of(self, name: str) -> str | None:
        return provider_serving(self._endpoints.get(name, ""), name)

    def _tariff(self, call: Call) -> Tariff | None:
        prices = self._search.prices
        if model := self._search.trials.added_models.get(call.model):
            return prices.find(model, model.id, model.provider or self._provider_of(model.id))
        return prices.find(None, call.model, self._provider_of(call.model))

    def _cost(self, calls: Iterable[Call]) -> float:
        return math.fsum(_uncached(call, self._tariff(call)) for call in calls)

    def _cost_of_reasoning(self, calls: Iterable[Call]) -> float:
        tariffs = [(call.usage, self._tariff(call)) for call in calls]
        return sum(usage.reasoning * tariff.rates(usage.input).reasoning for usage, tariff in tariffs if tariff) / 1e6

    def _why_nothing(self, calls: Sequence[Call], dropped: Sequence[str]) -> UsageError:
        if dropped:
            self._notes += dropped[1:]
            return self._nothing(f"Every model that was tried was refused or saved nothing. The first: {dropped[0]}")
        if calls and all(call.cost is None for call in calls):
            name, self._notes = calls[0].model, [note for note in self._notes if note in self._unusable.values()]
            return self._nothing(f"Nothing is known to be cheaper than {name}. {unknown_price(name, candidate=False)}")
        today = ", ".join(dict.fromkeys(call.model for call in calls)) or "the agent as written"
        return self._nothing(
            f"No model is known to be clearly cheaper than {today} at the same provider. "
            "Your data goes to no other provider unless you name its models."
        )

    def _nothing(self, reason: str) -> UsageError:
        return UsageError("\n".join([reason, *dict.fromkeys(self._notes), f"To search all the same, {_NAME_THEM}"]))


def _answered(trials: Iterable[Trial], *roles: str) -> list[Call]:
    return [call for trial in trials for call in chats(trial) if call.role in roles and call.error is None]


def _to_compare(role: str, roles: Sequence[str], before: Trial, after: Trial | None) -> tuple[list[Call], list[Call]]:
    """The role's calls in today's run and in a trial run. If either lacks the role, those of the other `roles`."""
    if after is None:
        return [], []
    in_both = [each for each in roles if _answered([before], each) and _answered([after], each)]
    compared = [role] if role in in_both else in_both
    return _answered([before], *compared), _answered([after], *compared)


def _lower_efforts(old: Sequence[Call], new: Sequence[Call], *, is_dear: bool) -> Sequence[str]:
    """For a candidate that reasons where today's model doesn't, or so much that it saves nothing."""
    if not any(call.usage.reasoning for call in new):
        return ()
    if not any(call.usage.reasoning for call in old):
        return "none", "low"
    return ("low",) if is_dear else ()


def _with_effort(name: str, effort: str) -> Model:
    return Model(name, params={"reasoning_effort": effort})


def _uncached(call: Call, tariff: Tariff | None) -> float:
    """Its cost without the provider's prompt cache, which is warm for today's model and cold for a candidate."""
    if tariff is None:
        return call.cost or 0.0
    return tariff.cost(call.usage._replace(cache_read=0, cache_write=0, cache_write_1h=0))


def _refusal(report: Report) -> str | None:
    """Why the model couldn't take the agent's calls. A wrong answer or an outage is left for the search to measure."""
    verdict = report.verdict
    return verdict.message if verdict and (verdict.kind == "fatal" or verdict.cause == "rejected") else None


def _stored_candidates(design: Design) -> dict[str, list[Model]]:
    """A continued study keeps its candidates, whatever the list of prices has come to hold."""
    if any(model.get("object") for model in design.models.values()):
        raise UsageError("This study has model objects, which can't be stored. Pass its models again.")
    if any("drafts" in design.models[label] for labels in design.roles.values() for label in labels):
        raise UsageError("This study has an escalation that you added. Pass its models again.")
    return {role: [model_from_data(design.models[each]) for each in labels] for role, labels in design.roles.items()}
