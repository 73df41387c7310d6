"""Proposes candidates when none are given: a few cheaper models, from the providers that each role calls today.

That list says neither what kind a model is nor when it came out, so both are read from its name and its rates. A wrong
guess costs little: a model that the provider doesn't serve is dropped when it is first tried.
"""

from __future__ import annotations

import asyncio
import functools
import math
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from rolecast._engine.calls.pay import unknown_price
from rolecast._engine.calls.pricing import matched_names
from rolecast._engine.domain.models import AS_WRITTEN, Model, model_from_data
from rolecast._engine.domain.providers import PROVIDERS, Provider, configured_url
from rolecast._engine.domain.records import Call, Trial
from rolecast._engine.search.continuing import models_data
from rolecast._engine.search.executor import Job
from rolecast._engine.search.search import BASELINE_SAMPLE, Search
from rolecast._engine.search.trials import Extension, chats
from rolecast._engine.store.study import Design, Study
from rolecast._util.errors import RolecastError, SearchError, UsageError

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_LEAST_CONTEXT = 100_000
_SPECIAL = re.compile(
    r"embed|image|audio|voice|tts|transcribe|realtime|live|omni|vision|\bvl\b|ocr|guard|moderation|search|computer|robot"
    r"|code|multi-agent|contributor|\b(preview|exp|beta|(ultra)?fast|flex|us|chat-latest)\b|[:~]"
)
"""Other kinds of model, trial versions, and the same model on other terms, such as being trained on the prompts."""
_SPECIAL_RATE = re.compile(r"output_(audio|image|video)|audio_hours")
_DATE = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8}|\d{4})(?=-|$)")
_VERSION = re.compile(r"(?<![\d.])\d+(?:[.p-]\d)?(?![\d.]*b\b)(?!\d)o?")
"""As in `gpt-4o`, `gpt-5.4`, `claude-haiku-4-5` and `glm-5p3`, but not a size such as `20b`."""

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


class _Entry(NamedTuple):
    name: str
    brand: str
    family: frozenset[str]
    """The words of its name, less the version."""
    version: float
    context: int
    caches: bool


def current_models(provider: Provider) -> list[str]:
    """The newest of each family, by the name to call. The likeliest to be good and to be served come first."""
    from genai_prices.data_snapshot import get_snapshot

    sellers = {seller.id: seller for seller in get_snapshot().providers}
    if (seller := sellers.get(provider.price_id or "")) is None:
        return []
    if seller.model_match is None and seller.fallback_model_providers:  # It resells another's, as Azure does.
        seller = sellers[seller.fallback_model_providers[0]]
    entries = [_entry(info) for info in seller.models if _is_chat_model(info)]
    # A maker's list also has the others' models that its cloud resells, at another address.
    own = seller.model_match
    entries = [each for each in entries if own and own.is_match(each.name.lower())] or entries
    if sum(each.caches for each in entries) > 1:  # A provider that discounts cached input does so on its new models.
        entries = [each for each in entries if each.caches]

    oldest_first = sorted(entries, key=lambda each: (each.version, -len(each.name), each.name))
    newest = {each.brand: each.version for each in oldest_first}
    sold_by = _sellers_counted()

    def doubt(each: _Entry) -> tuple[object, ...]:
        reach = round(math.log2(min(each.context or _LEAST_CONTEXT, 10**6)))
        listings = sold_by[each.family, each.version]  # What only one seller has is often a niche model.
        return listings < 2, -reach, newest[each.brand] - each.version, -listings, each.name

    recent = (each for each in oldest_first if not each.version or int(newest[each.brand]) - int(each.version) < 2)
    return [each.name for each in sorted({each.family: each for each in recent}.values(), key=doubt)]


def makes(provider: Provider, model: str) -> bool:
    """Whether the model is one of the provider's own, going by its name."""
    from genai_prices.data_snapshot import get_snapshot

    own = next((seller.model_match for seller in get_snapshot().providers if seller.id == provider.price_id), None)
    return own is not None and own.is_match(model.rpartition(":")[2].lower())


@functools.cache
def _sellers_counted() -> Counter[tuple[frozenset[str], float]]:
    from genai_prices.data_snapshot import get_snapshot

    lists = ({(each.family, each.version) for each in map(_entry, one.models)} for one in get_snapshot().providers)
    return Counter(key for listed in lists for key in listed)


def _is_chat_model(info: ModelInfo) -> bool:
    rates = {name for name, rate in vars(info.get_prices(datetime.now(UTC))).items() if rate}
    roomy = info.context_window >= _LEAST_CONTEXT if info.context_window else "cache_read_mtok" in rates
    special = _SPECIAL.search(info.id.lower()) or any(map(_SPECIAL_RATE.match, rates))
    return roomy and {"input_mtok", "output_mtok"} <= rates and not special and not info.deprecated


def _entry(info: ModelInfo) -> _Entry:
    name = next((name for name in (info.id, *matched_names(info.match)) if info.is_match(name.lower())), info.id)
    plain = _DATE.sub("", info.id.rpartition("/")[2].lower()).removesuffix("-latest")
    found = _VERSION.search(plain)
    version = float(re.sub("[p-]", ".", found[0].removesuffix("o"))) if found else 0.0
    words = re.findall(r"[a-z\d.]+", _VERSION.sub(" ", plain, count=1)) or [plain]
    caches = vars(info.get_prices(datetime.now(UTC))).get("cache_read_mtok") is not None
    return _Entry(name, words[0], frozenset(words), version, info.context_window or 0, caches)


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
