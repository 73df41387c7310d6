"""Starts a study, or continues one whose stored trials still answer the same question."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import math
import re
import secrets
import shlex
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from rolecast._engine.calls.pricing import PriceBook
from rolecast._engine.calls.volatile import NAMED_DATE, TIME_OR_UUID
from rolecast._engine.domain.integration import DETAILS, Agent
from rolecast._engine.domain.models import Composite, Strategy, is_object, members_data, model_to_data, price_to_data
from rolecast._engine.domain.selector import by_role, selector_name
from rolecast._engine.search.executor import Target
from rolecast._engine.search.settings import Lineup, Settings
from rolecast._engine.store.database import Database
from rolecast._engine.store.study import DAY, Design, Study
from rolecast._util.errors import UsageError
from rolecast._util.plain_data import as_data
from rolecast._util.user_code import describe_code

_SCORING = 1
"""Raise it when a built-in scorer may give another score for the same answer."""
_UNCHECKED = (
    "An earlier release of rolecast stored this study's first trials, so only the agent's requests were checked for "
    "changes since then. If its other code or your scorer has changed, give a new study name."
)
_SAMPLING = ("temperature", "top_p", "top_k", "max_tokens", "reasoning_effort", "reasoning", "thinking")


def fresh_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


def open_study(
    database: Database, name: str, settings: Settings, target: Target, agent: Agent, prices: PriceBook
) -> Study:
    design = _design(settings, agent, prices)
    tables = {name: value for name, value in target.configured.items() if isinstance(value, dict)}
    design.sources["the context or configurable values"] = digest([_text(tables)])
    study = Study.find(database, name) or Study.create(database, name, design)
    study.cached_since = time.time() - settings.cache_days * DAY
    study.remember()
    if study.has_trials():
        _check_same_question(name, study.design, design)
        _check_age(study, settings)
        # Its judge goes on as it began, or the scores would be on two scales.
        settings.against_today = design.against_today = design.against_today and study.design.against_today
        if settings.lineup.for_every_role:
            roles = by_role(study.design.roles)
            settings.lineup.roles = design.roles = dict.fromkeys(roles, settings.lineup.for_every_role)
        changed = [part for part, old in study.design.sources.items() if design.sources.get(part, old) != old]
        if list(study.design.patterns.items()) != list(design.patterns.items()):
            changed.append("the roles' patterns")
        if not changed and study.design.scoring != _SCORING and _would_score_otherwise(study, settings):
            changed.append("how rolecast scores answers")
        if changed:
            note_or_refuse(study, settings, " and ".join(changed))
        if study.design.scoring == 0:  # The store's migration to version 3 dropped its hashes of code.
            study.outcome.lasting_notes.append(_UNCHECKED)
        design.sources = study.design.sources | design.sources
    else:
        study.start_over()
    design.launch = design.launch or study.design.launch
    study.design = design
    study.outcome.stop_reason, study.outcome.recommended, study.outcome.notes = "interrupted", None, []
    study.save()
    return study


def note_or_refuse(study: Study, settings: Settings, what: str) -> None:
    """`what` has changed since the study last ran."""
    if not settings.allow_changes:
        raise UsageError(
            f"Since study {study.name!r} last ran, {what} changed, so old and new scores may not compare. "
            f"Give a new study name, which reuses the cached calls, with {_as_prior(study)}. "
            "Or pass allow_changes=True (--allow-changes) to mix them."
        )
    study.outcome.lasting_notes.append(f"This study mixes trials from before and after {what} changed.")
    study.outcome.samples = []  # They show the agent as it was.


def _check_age(study: Study, settings: Settings) -> None:
    """A provider may change a model behind its name, so a study's trials expire as cached calls do."""
    if study.created >= study.cached_since:
        return
    began = time.strftime("%Y-%m-%d", time.localtime(study.created))
    if not settings.allow_changes:
        days = math.ceil((time.time() - study.created) / DAY)
        raise UsageError(
            f"Study {study.name!r} began on {began}, more than {settings.cache_days:g} days ago, and its models may "
            f"answer differently today. To measure them again, give a new study name, with {_as_prior(study)}. "
            f"If you know that they are the same, pass cache_days={days} (--cache-days {days})."
        )
    note = f"This study's first trials are from {began}, and its models may answer differently today."
    if note not in study.outcome.lasting_notes:
        study.outcome.lasting_notes.append(note)


def _as_prior(study: Study) -> str:
    return f"prior=[{study.name!r}] (--prior {shlex.quote(study.name)}) to start from what this one found"


def _would_score_otherwise(study: Study, settings: Settings) -> bool:
    """A built-in scorer's source is only its name and options, so the stored trials are what shows a change."""
    points = {point.id: point for point in settings.dataset}
    for trial in study.first_trials(1000):
        if not settings.labelled or settings.scorer.models:  # Writes and blocked inputs didn't count at first.
            if trial.cause == "no reference" or any(use.effect == "write" for use in trial.tool_calls):
                return True
        elif settings.scorer.inline and trial.status == "ok":
            with suppress(KeyError, UsageError):  # The datapoint has gone, or the output was cut when it was stored.
                point = points[trial.datapoint]
                details = dict.fromkeys(DETAILS) | {"tool_calls": trial.tool_calls}
                if settings.scorer.call(point.expected, trial.output, point.input, details) != trial.score:
                    return True
    return False


def _check_same_question(name: str, old: Design, new: Design) -> None:
    for what, before, now in (
        ("roles", sorted(by_role(old.roles)), sorted(by_role(new.roles if new.roles and old.roles else old.roles))),
        ("holdout", old.holdout, new.holdout),
        ("dataset", *("unlabelled" if design.unlabelled else "labelled" for design in (old, new))),
    ):
        if before != now:
            raise UsageError(
                f"Study {name!r} was run with {what} {before}, not {now}. "
                "Keep that, or give a new study name, which reuses the cached calls."
            )


def models_data(lineup: Lineup, prices: PriceBook) -> dict[str, dict[str, Any]]:
    models = {label: model_to_data(model) for label, model in lineup.models.items()}
    for label, model in lineup.models.items():
        members = (*model.drafts, model.to) if isinstance(model, Composite) else (model,)
        for member, data in zip(members, members_data(models[label]), strict=True):
            if price := prices.given(member, member.id, member.provider):
                data["price"] = price_to_data(price)
    return models


def _design(settings: Settings, agent: Agent, prices: PriceBook) -> Design:
    lineup, models = settings.lineup, models_data(settings.lineup, prices)
    return Design(
        goal={
            name: None if value is None else float(value) for name, value in dataclasses.asdict(settings.goal).items()
        },
        roles=lineup.dimensions,
        models=models,
        contenders={name: None if isinstance(combo, Strategy) else combo for name, combo in lineup.contenders.items()},
        sources={part: digest(lines) for part, lines in _parts(settings, agent, models)},
        selector=selector_name(settings.selector),
        repeats=settings.repeats,
        holdout=settings.holdout,
        budget=settings.budget,
        baseline=settings.baseline,
        unlabelled=not settings.labelled,
        launch=settings.launch,
        stand_ins=sorted(settings.tools.stand_ins),
        cascades={name: stages for name, each in lineup.strategies.items() if (stages := each._stage_labels)},
        patterns=settings.roles.to_data(),
        scoring=_SCORING,
        scorer_asks_a_model=bool(settings.scorer.models),
        against_today=settings.against_today,
        runs_per_month=settings.runs_per_month,
        prices={name: price_to_data(price) for name, price in settings.prices.items()},
    )


def digest(lines: Iterable[str]) -> str:
    """Studies hold these, so its form is part of the store's format."""
    return hashlib.sha256("".join(f"{line}\0" for line in lines).encode(errors="backslashreplace")).hexdigest()[:16]


def _parts(settings: Settings, agent: Agent, models: Mapping[str, Any]) -> Iterator[tuple[str, Iterable[str]]]:
    """Each part whose change would make old scores incomparable, as errors name it, and the lines that describe it."""
    # A prompt may get the date or a fresh id when it is built.
    yield (
        "the agent's source",
        (TIME_OR_UUID.sub("", NAMED_DATE.sub("", line)) for line in describe_code(agent.sources)),
    )
    yield "the scorer's source", describe_code(settings.scorer.sources)
    if settings.conversation:
        yield "the conversation's settings", describe_code(settings.conversation._sources)
    stand_ins = dict(sorted(settings.tools.stand_ins.items()))
    yield "the tools' stand-ins", describe_code([*stand_ins, *stand_ins.values()])
    for label, data in models.items():
        model = settings.lineup.models[label]
        yield f"model {label}", [_text(data | _sampling(model.instance))]
        if isinstance(model, Composite) and is_object(model):
            members = [_text(_sampling(each.instance)) for each in model._members]
            yield f"what {label} is made of", describe_code([*members, *model._code], every_value=True)
    for name, contender in settings.lineup.contenders.items():
        if isinstance(contender, Strategy):
            combos = [_text({role: model.label for role, model in combo.items()}) for combo in contender._combos]
            yield f"contender {name}", describe_code([*combos, *contender._sources], every_value=True)
        else:
            yield f"contender {name}", [_text(contender)]


def _sampling(instance: object) -> dict[str, Any]:
    """A model object's label doesn't show these, and may pass to its twin when the two change places."""
    options = getattr(instance, "_create_args", {})  # AutoGen's clients keep them nowhere public.
    found = {name: getattr(instance, name, options.get(name)) for name in _SAMPLING}
    return {name: as_data(value) for name, value in found.items() if isinstance(value, (str, int, float, dict))}


def _text(data: Mapping[str, Any]) -> str:
    settings = {key: value for key, value in data.items() if key != "api_key_env"}
    # A local server may get another port each time that it starts.
    return re.sub(r"(//(?:127\.0\.0\.1|localhost|\[::1\])):\d+", r"\1", json.dumps(settings, sort_keys=True))
