"""Find which LLM each role of an agent should use."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from rolecast._engine.domain.models import AS_WRITTEN, Model, Price
from rolecast._engine.domain.records import ToolUse, Trial
from rolecast._engine.domain.selector import Goal, Limits
from rolecast._util.errors import (
    CallRefused,
    MissingExtra,
    RolecastError,
    RolecastWarning,
    SearchError,
    StoreError,
    Unavailable,
    UsageError,
)

if TYPE_CHECKING:
    from rolecast._analysis.records import ComboResult
    from rolecast._api.optimize import aoptimize, optimize
    from rolecast._api.result import Result, Store
    from rolecast._api.router import Router
    from rolecast._api.use import use
    from rolecast._engine.calls.inside import budget_left, charge, harness, model_for
    from rolecast._engine.calls.roles import role
    from rolecast._extensions.tools import tool
    from rolecast._inputs.conversations import Conversation
    from rolecast._inputs.datasets.dataset import Dataset
    from rolecast._serving.cascade import Cascade
    from rolecast._serving.deployment import Deployment
    from rolecast._serving.escalate import Escalate
    from rolecast._serving.feedback import Feedback
    from rolecast._serving.runs import RunResult

# Loaded on first use, to keep `import rolecast` quick.
_LAZY = {
    "Cascade": "_serving.cascade",
    "ComboResult": "_analysis.records",
    "Conversation": "_inputs.conversations",
    "Dataset": "_inputs.datasets.dataset",
    "Deployment": "_serving.deployment",
    "Escalate": "_serving.escalate",
    "Feedback": "_serving.feedback",
    "Result": "_api.result",
    "Router": "_api.router",
    "RunResult": "_serving.runs",
    "Store": "_api.result",
    "aoptimize": "_api.optimize",
    "budget_left": "_engine.calls.inside",
    "charge": "_engine.calls.inside",
    "harness": "_engine.calls.inside",
    "model_for": "_engine.calls.inside",
    "optimize": "_api.optimize",
    "role": "_engine.calls.roles",
    "tool": "_extensions.tools",
    "use": "_api.use",
}

__all__ = [
    "AS_WRITTEN",
    "CallRefused",
    "Cascade",
    "ComboResult",
    "Conversation",
    "Dataset",
    "Deployment",
    "Escalate",
    "Feedback",
    "Goal",
    "Limits",
    "MissingExtra",
    "Model",
    "Price",
    "Result",
    "RolecastError",
    "RolecastWarning",
    "Router",
    "RunResult",
    "SearchError",
    "Store",
    "StoreError",
    "ToolUse",
    "Trial",
    "Unavailable",
    "UsageError",
    "aoptimize",
    "budget_left",
    "charge",
    "harness",
    "model_for",
    "optimize",
    "role",
    "tool",
    "use",
]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("plugin", "scorers", "testing", "verifiers"):
            return importlib.import_module(f"rolecast.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'rolecast' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"rolecast.{_LAZY[name]}"), name)
        return value
