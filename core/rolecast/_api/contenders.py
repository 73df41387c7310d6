"""Combo files as contenders."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from typing import Any

from rolecast._engine.domain.composite import Composite
from rolecast._engine.domain.models import AS_WRITTEN, Model
from rolecast._engine.domain.role_patterns import RolePatterns
from rolecast._engine.search.lineup import Lineup
from rolecast._serving import combo_file
from rolecast._serving.combo_file import ComboFile
from rolecast._util.errors import UsageError, located


def build_lineup(models: Any, contenders: Any, roles: object) -> tuple[Lineup, RolePatterns]:
    """The patterns are the search's own and then its combo files', whose roles would otherwise name no call."""
    if not isinstance(contenders, Mapping):
        raise UsageError(f"contenders must map a name to a combo or a cascade, not {contenders!r}.")
    files = {name: path for name, path in contenders.items() if isinstance(path, (str, os.PathLike))}
    others = {name: contender for name, contender in contenders.items() if name not in files}
    lineup, patterns = Lineup([AS_WRITTEN] if models is None else models, others), RolePatterns.given(roles)
    lineup.proposing = models is None
    for name, path in files.items():
        with located(f"Contender {name!r}"):
            file = combo_file.load(path)
            with located(path):
                if file.cascade is not None:
                    raise UsageError(
                        f"It only names the cascade {file.cascade!r}. Give the cascade itself as the contender."
                    )
                lineup.add_contender(name, fixed_combo(file, lineup.models))
        patterns = patterns.then(file.patterns)
    return lineup, patterns


def fixed_combo(file: ComboFile, known: Mapping[str, Model]) -> dict[str, Model]:
    """Each role's own model: a trial doesn't fail over. `known` are the search's other models, by label."""
    combo, taken = {}, dict(known)
    for role, choice in file.roles.items():
        model = choice.endpoints[0]
        twin = taken.get(model.label)
        if model.instance is not None and twin is None:
            raise UsageError(
                f"Role {role!r} has the model object {model.label!r}, of which only the label was kept. "
                "Name the model instead, as in `model: openai:gpt-5-mini`."
            )
        if twin and (model.instance is not None or _what_is_called(twin) == _what_is_called(model)):
            model = twin
        elif twin:
            model = copy.copy(model)
            model.label += f" #{len(taken) + 1}"
        combo[role] = taken[model.label] = model
    return combo


def _what_is_called(model: Model) -> tuple[object, ...]:
    if isinstance(model, Composite):
        return model._options(), *map(_what_is_called, (*model.drafts, model.to))
    return model.name, model.base_url, model.api_key_env, model.params, model.prompt_cache
