"""An `Escalate` as the config file, flags, the store and combo files write it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from rolecast._engine.domain.composite import AND, TO
from rolecast._engine.domain.model_data import model_from_data
from rolecast._engine.domain.models import Model
from rolecast._util.errors import UsageError, located
from rolecast._util.plain_data import as_list
from rolecast._util.validation import check_keys, validate

KEYS = ("drafts", "to", "always", "same", "when", "label")


def escalation_table(data: object) -> dict[str, Any] | None:
    """For a table with drafts, and for text like `small + mini -> large`. None for any other candidate."""
    if isinstance(data, str) and TO in data:
        drafts, _, to = data.partition(TO)
        return {"drafts": [name.strip() for name in drafts.split(AND)], "to": to.strip()}
    if isinstance(data, str) and TO.strip() in data:
        raise UsageError(f"{data!r} is not a model's name. Write an escalation with spaces: 'small + mini -> large'.")
    return dict(data) if isinstance(data, Mapping) and data.keys() & {"drafts", "to"} else None


def candidate_from_data(
    data: object, read_model: Callable[[Any], Model] = model_from_data, find: Callable[[str], Any] | None = None
) -> Model:
    """`find` gives the function that text like `rules.py:stuck` names, where a file may name code."""
    if (table := escalation_table(data)) is None:
        return read_model(data)
    from rolecast._serving.escalation.escalate import Escalate
    from rolecast._serving.escalation.predictor import Predictor

    check_keys(table, KEYS)
    if not table.get("drafts") or not table.get("to"):
        raise UsageError("An escalation needs both `drafts`, a list of models, and `to`, a model.")
    for name in ("same", "when"):
        if find and isinstance(value := table.get(name), str) and ":" in value:
            table[name] = find(value)
    if isinstance(when := table.get("when"), Mapping) and "weights" in when:
        with located("when"):
            table["when"] = validate(Predictor, when)
    drafts = list(map(read_model, as_list(table.pop("drafts"))))
    return Escalate(drafts, to=read_model(table.pop("to")), **table)
