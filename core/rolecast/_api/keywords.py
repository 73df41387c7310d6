"""The keywords that every entry point takes, and the settings that they make with the config file."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

from rolecast._api.config import load_config, missing_settings
from rolecast._api.contenders import build_lineup, with_patterns_of
from rolecast._api.priors import read_priors
from rolecast._engine.domain.goal import Goal
from rolecast._engine.domain.limits import Limits
from rolecast._engine.domain.models import Price
from rolecast._engine.domain.role_patterns import GivenPatterns
from rolecast._engine.domain.selector import Selector, load_selector
from rolecast._engine.search.executor import Executor
from rolecast._engine.search.settings import Settings
from rolecast._inputs.conversations.conversation import Conversation, as_conversation
from rolecast._inputs.datasets.dataset import as_dataset, without_copies
from rolecast._inputs.scoring.scorer import as_scorer
from rolecast._util.errors import UsageError, did_you_mean


class SearchKeywords(TypedDict, total=False):
    """`optimize` explains each."""

    dataset: Any
    models: Sequence[Any] | Mapping[Any, Any]
    roles: GivenPatterns | None
    score: Any
    goal: Goal
    conversation: Conversation | bool | None
    baseline: bool
    contenders: Mapping[str, Any] | None
    selector: str | Selector
    prior: Any
    seed: int
    repeats: int
    holdout: float
    budget: float | None
    limits: Limits
    prices: Mapping[str, Price] | None
    concurrency: int
    executor: str | Executor | None
    progress: bool | None
    study: str | None
    store: str | os.PathLike[str] | None
    cache: bool
    cache_days: float
    excerpts: bool
    allow_changes: bool
    tools: str | Mapping[str, str | Callable[..., Any]] | None
    volatile: str | re.Pattern[str] | Sequence[str | re.Pattern[str]] | None


_REQUIRED = ("dataset", "score")


def resolve_settings(keywords: Mapping[str, Any], *, use_config: bool = True) -> Settings:
    known = SearchKeywords.__annotations__
    for name in keywords:
        if name not in known:
            raise UsageError(f"No keyword {name!r}.{did_you_mean(name, known)} Keywords: {', '.join(known)}.")
    # None means something of its own only for these. Elsewhere it is the same as leaving the keyword out.
    given = {name: value for name, value in keywords.items() if value is not None or name in ("store", "study")}
    configured = load_config(skip=given) if use_config else {}
    chosen = {name: value for name, value in configured.items() if name in known} | given
    if missing := [name for name in _REQUIRED if name not in chosen]:
        raise missing_settings(missing)
    contenders = chosen.pop("contenders", {})
    lineup = build_lineup(chosen.pop("models", None), contenders)
    chosen["roles"] = with_patterns_of(contenders, chosen.get("roles"))
    dataset = as_dataset(chosen.pop("dataset"))
    prior = chosen.pop("prior", None)
    datapoints, copies_note = without_copies(dataset)
    settings = Settings(
        dataset=datapoints,
        copies_note=copies_note,
        labelled=dataset.labelled,
        lineup=lineup,
        scorer=as_scorer(chosen.pop("score")),
        conversation=as_conversation(chosen.pop("conversation", None)),
        selector=load_selector(chosen.pop("selector", "auto")),
        **chosen,
    )
    settings.priors = read_priors(prior, settings.store_folder, settings.study)
    return settings
