"""Proposes candidates when none are given: a few cheaper models, from the providers that each role calls today."""

from __future__ import annotations

import asyncio
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from rolecast._engine.calls.catalogue import current_models, makes
from rolecast._engine.calls.path import unknown_price
from rolecast._engine.domain.model_data import model_from_data
from rolecast._engine.domain.models import AS_WRITTEN, Model
from rolecast._engine.domain.providers import PROVIDERS, configured_url
from rolecast._engine.domain.records import Call, Trial
from rolecast._engine.search.continuing import models_data
from rolecast._engine.search.executor import Job
from rolecast._engine.search.extension import Extension
from rolecast._engine.search.search import BASELINE_SAMPLE, Search
from rolecast._engine.search.trials import chats
from rolecast._engine.store.design import Design
from rolecast._engine.store.study import Study
from rolecast._util.errors import RolecastError, SearchError, UsageError

_RUNGS = 3
_DEAREST = 0.7
"""A role's candidates cost at most this share of what it costs today."""
_CHEAPEST = 0.02
"""Below this share there is nothing left to save, only score to lose."""
_LEAST_STEP = 1.9
_REFUSALS = 3
"""After so many, a provider is given up."""
_API_PATH = r"(/openai)?(/v1(alpha|beta)?)?(/openai)?"
"""What SDKs add to a base URL."""
_NAME_THEM = "name the candidates: models=[...], or --model NAME."


class Proposals(Extension):
    """Gives a search with no `models` a ladder of up to three, each a clear step cheaper than the last."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._models = search.spare_models
        """All that may be proposed, by label, in each provider's order of preference."""
        self._notes: list[str] = []
        self._unusable: dict[str, str] = {}
        """By provider, why the agent can't take its models."""

    def before_opening(self, earlier: Study | None) -> None:
        lineup = self._search.settings.lineup
        if lineup.proposing and earlier and earlier.design.roles:
            lineup.for_every_role = []
            lineup.set_roles(_stored_candidates(earlier.design))
            self._search.check_models()
        elif lineup.proposing:
            self._list_models()

    async def roles_found(self) -> None:
        search, study, lineup = self._search, self._search.study, self._search.settings.lineup
        if not lineup.proposing:
            return
        sample = study.first_baseline_trials(BASELINE_SAMPLE)
        if not sample and (failure := search.trials.first_failure):
            raise SearchError(f"The agent, as written, failed on every datapoint so far: {failure}")
        made = [call for trial in sample for call in chats(trial)]
        calls = {role: [c for c in made if c.role == role and c.error is None] for role in search.trials.roles}
        shares = self._shares(calls)
        rungs = await self._try_rungs(shares, sample)
        if not rungs:
            today = ", ".join(dict.fromkeys(call.model for call in made)) or "the agent as written"
            raise self._nothing(
                f"No model is known to be clearly cheaper than {today} at the same provider. "
                "Your data goes to no other provider unless you name its models."
            )
        rungs.sort(key=lambda label: -min(shares[label].values()))
        lineup.set_roles(
            {role: [AS_WRITTEN, *(self._models[each] for each in rungs if role in shares[each])] for role in calls}
        )
        study.design.models |= models_data(lineup, search.prices)
        study.outcome.lasting_notes += [
            f"No models were given, so these were proposed: {', '.join(rungs)}.",
            *self._notes,
        ]

    def _list_models(self) -> None:
        agent, prices = self._search.agent, self._search.prices
        keyed = [each for each in PROVIDERS.values() if any(os.environ.get(key, "").strip() for key in each.key_envs)]
        for provider in keyed:
            models = [Model(f"{provider.name}:{name}") for name in current_models(provider)]
            try:
                for model in models[:1]:
                    model.endpoint()
                    agent.check_model(model)
            except RolecastError as error:
                self._unusable[provider.name] = f"No model of {provider.name} was proposed: {error}"
            else:
                self._models |= {model.label: model for model in models if prices.for_model(model)}
        if not keyed:
            keys = ", ".join(each.key_envs[0] for each in PROVIDERS.values() if each.key_envs)
            raise UsageError(
                "No models were given, and none can be proposed, as no provider's key is set. "
                f"Set one of {keys}; or {_NAME_THEM}"
            )
        if not self._models:
            self._notes += self._unusable.values()
            raise self._nothing("No models were given, and none can be proposed.")

    async def _try_rungs(self, shares: Mapping[str, Mapping[str, float]], sample: Sequence[Trial]) -> list[str]:
        """Picks models, and runs the agent once on each. One that can't take its calls gives way to the next."""
        busiest = max(sample, key=lambda trial: len(trial.role_costs), default=None)
        points, run = self._search.schedule.datapoints, self._search.trials.run_aside
        point = next((point for point in points if busiest and point.id == busiest.datapoint), points[0])
        shares = dict(shares)
        dropped: dict[str, list[str]] = {}  # By the reason.
        served: list[str] = []
        refusals = Counter[str | None]()
        while untried := [label for label in self._pick(shares, served) if label not in served]:
            jobs = (Job(point, dict.fromkeys(shares[label], label), purpose="proposal") for label in untried)
            reports = await asyncio.gather(*map(run, jobs))
            for label, report in zip(untried, reports, strict=True):
                if (verdict := report.verdict) is None or verdict.kind != "fatal":
                    served.append(label)
                    continue
                dropped.setdefault(verdict.message, []).append(label)
                del shares[label]
                refusals[self._models[label].provider] += _REFUSALS if verdict.cause == "usage" else 1
            working = {self._models[label].provider for label in served}
            lost = {name for name, count in refusals.items() if count >= _REFUSALS * (1 + (name in working))}
            shares = {
                key: each for key, each in shares.items() if key in served or self._models[key].provider not in lost
            }
        notes = [
            f"{', '.join(labels)} {'were' if len(labels) > 1 else 'was'} proposed and then dropped. {why}"
            for why, labels in dropped.items()
        ]
        if notes and not served:
            self._notes += notes[1:]
            raise self._nothing(f"Every cheaper model that was tried was refused. The first: {notes[0]}")
        self._notes += notes
        return served

    def _shares(self, calls: Mapping[str, Sequence[Call]]) -> dict[str, dict[str, float]]:
        """By label, the roles that a model is clearly cheaper for, and the share of their cost that it would leave."""
        endpoints = self._search.study.outcome.baseline_endpoints
        providers = {role: {_provider_at(endpoints.get(c.model, ""), c.model) for c in calls[role]} for role in calls}
        called = set().union(*providers.values())
        self._notes += [note for name, note in self._unusable.items() if name in called]
        unpriced = {role: call.model for role in calls for call in calls[role] if call.cost is None}
        if unpriced and len(unpriced) == len(calls):
            name = next(iter(unpriced.values()))
            raise self._nothing(f"Nothing is known to be cheaper than {name}. {unknown_price(name, candidate=False)}")
        self._notes += [f"Role {role!r} stays as written, as {name} has no price." for role, name in unpriced.items()]
        today = {role: sum(call.cost or 0.0 for call in calls[role]) for role in calls if role not in unpriced}
        shares = {}
        for label, model in self._models.items():
            tariff = self._search.prices.for_model(model)
            assert tariff is not None
            left = {
                role: sum(tariff.cost(call.usage) for call in calls[role]) / cost
                for role, cost in today.items()
                if cost and model.provider in providers[role]
            }
            if cheaper := {role: share for role, share in left.items() if 0 < share <= _DEAREST}:
                shares[label] = cheaper
        return shares

    def _pick(self, shares: Mapping[str, Mapping[str, float]], served: Sequence[str]) -> list[str]:
        """Providers take turns to add their favourite that is a step away from every rung so far."""
        levels = {label: max(min(each.values()), _CHEAPEST) for label, each in shares.items()}
        step = max(_LEAST_STEP, (max(levels.values(), default=1) / min(levels.values(), default=1)) ** 0.25)
        rungs = list(served)
        for _ in range(_RUNGS - len(rungs)):
            apart = [
                label
                for label, level in levels.items()
                if all(max(level / levels[rung], levels[rung] / level) >= step for rung in rungs)
            ]
            taken = Counter(self._models[rung].provider for rung in rungs)
            rungs += sorted(apart, key=lambda label: taken[self._models[label].provider])[:1]
        return rungs

    def _nothing(self, reason: str) -> UsageError:
        return UsageError("\n".join([reason, *self._notes, f"To search all the same, {_NAME_THEM}"]))


def _provider_at(endpoint: str, model: str) -> str | None:
    """The provider whose models would be called at this very endpoint. A key alone is no leave to send data."""
    urls = {each.name: url for each in PROVIDERS.values() if each.key_envs and (url := configured_url(each))}
    here = [name for name, url in urls.items() if re.fullmatch(re.escape(url) + _API_PATH, endpoint)]
    # One gateway may stand for several providers. The model's name then tells which of them the agent uses.
    return max(here, key=lambda name: (makes(PROVIDERS[name], model), urls[name] == endpoint), default=None)


def _stored_candidates(design: Design) -> dict[str, list[Model]]:
    """A continued study keeps its candidates, whatever the list of prices has come to hold."""
    if any(model.get("object") for model in design.models.values()):
        raise UsageError("This study has model objects, which can't be stored. Pass its models again.")
    if any("drafts" in design.models[label] for labels in design.roles.values() for label in labels):
        raise UsageError("This study has an escalation that you added. Pass its models again.")
    return {role: [model_from_data(design.models[each]) for each in labels] for role, labels in design.roles.items()}
