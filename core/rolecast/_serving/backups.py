"""Carries the endpoints and fallbacks that people wrote in a combo file over to the combo that replaces it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from rolecast._engine.calls.scope import DEFAULT_ROLE
from rolecast._engine.domain.composite import Composite
from rolecast._engine.domain.models import AS_WRITTEN, Model
from rolecast._engine.domain.shared_roles import by_role
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._serving.role_models import RoleModels, read_roles
from rolecast._util.errors import UsageError
from rolecast._util.plain_data import as_list


def with_backups(data: dict[str, Any], old_roles: Mapping[str, Any], snapshot: StudySnapshot) -> dict[str, Any]:
    """A new file's data, with what it keeps of the old file's roles."""
    roles, choices = dict(data.get("roles", {})), read_roles(old_roles)
    for role, written in by_role(old_roles).items():
        old, today = choices[role], snapshot.todays_model(role)
        as_written = roles.get(role, {"model": AS_WRITTEN.name}).get("model") == AS_WRITTEN.name
        if as_written and today == old.endpoints[0].label and "roles" in data:
            roles[role] = _as_table(written, old)  # The search measured it, as when the agent applies this file itself.
        elif len(old.models) > 1 and today is None and role not in (*roles, DEFAULT_ROLE) and "roles" in data:
            roles[role] = _as_table(written, old)  # The search never met it.
        elif len(old.models) > 1:
            if as_written and ("cascade" in data or role not in snapshot.baseline_models):
                raise UsageError(
                    f"Role {role!r} has endpoints or fallbacks, for which the new combo has no place, so the file "
                    "was left alone. Export to another file, or delete that role from this one."
                )
            new = {"model": today} if as_written else roles[role]  # "as written" can't have a fallback.
            roles[role] = new | _backups(_as_table(written, old), old, read_roles({role: new})[role].endpoints[0])
    return data | {"roles": roles} if roles else data


def _as_table(written: Any, old: RoleModels) -> dict[str, Any]:
    if isinstance(written, list):  # The others are endpoints if they have the first's model and parameters.
        first, *others = written
        models = [read_roles({"each": each})["each"].endpoints[0] for each in others]
        table = _as_table(first, old)
        for each, model in zip(others, models, strict=True):
            is_same = (model.id, model.params) == (old.endpoints[0].id, old.endpoints[0].params)
            table.setdefault("endpoints" if is_same else "fallbacks", []).append(each)
        return table
    return dict(written) if isinstance(written, Mapping) else {"model": written}


def _backups(written: Mapping[str, Any], old: RoleModels, new: Model) -> dict[str, list[Any]]:
    """An endpoint that can only be for the old model becomes a fallback on that model."""
    was = old.endpoints[0]
    same_model = (was.name, was.params) == (new.name, new.params)
    plain = new.instance is None and not isinstance(new, Composite)
    inherited = {key: written[key] for key in ("model", "params", "prompt_cache") if key in written}
    endpoints, moved = [], []
    for endpoint in as_list(written.get("endpoints")):
        table = {"base_url" if "://" in endpoint else "model": endpoint} if isinstance(endpoint, str) else endpoint
        only_an_address = table.keys() <= {"base_url", "api_key_env"} and was.provider == new.provider
        if plain and (same_model or only_an_address):
            endpoints.append(endpoint)
        else:
            moved.append(table if "object" in table else inherited | table)
    backups = {"endpoints": endpoints, "fallbacks": [*moved, *as_list(written.get("fallbacks"))]}
    return {key: value for key, value in backups.items() if value}
