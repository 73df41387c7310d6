"""What identifies a scorer, so that a study can tell when it has changed, and which models it calls."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from rolecast._engine.domain.models import Model
from rolecast._inputs.scoring.builtin import Builtin
from rolecast._inputs.scoring.judge import Judge
from rolecast._util.code_changes import describe_code
from rolecast._util.user_code import held_by


def sources_of(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(describe_code([function], _options_of, every_value=True))


def models_of(function: Callable[..., Any]) -> tuple[Model, ...]:
    """Those that it declares as `models`, and those of the judges that it refers to."""
    declared = getattr(function, "models", ())
    found = [model for model in declared if isinstance(model, Model)] if isinstance(declared, (list, tuple)) else []
    inner = inspect.unwrap(function)
    found += [value.model for _, value in held_by(getattr(inner, "__self__", inner)) if isinstance(value, Judge)]
    return tuple(dict.fromkeys(found))


def _options_of(value: object) -> list[str]:
    return [repr(value)] if type(value) in (Builtin, Judge) else []
