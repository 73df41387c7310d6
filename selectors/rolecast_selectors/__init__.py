"""Search strategies. See docs/searching/selectors.md."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rolecast_selectors.auto import Auto
    from rolecast_selectors.bandits import ArmElimination, EpsilonLUCB, MatrixUCB, Threshold
    from rolecast_selectors.bayesian import Bayesian
    from rolecast_selectors.lm_proposal import LMProposal
    from rolecast_selectors.whole_combos import BruteForce, HillClimbing, RandomSearch

__all__ = [
    "ArmElimination",
    "Auto",
    "Bayesian",
    "BruteForce",
    "EpsilonLUCB",
    "HillClimbing",
    "LMProposal",
    "MatrixUCB",
    "RandomSearch",
    "Threshold",
]
_MODULES = {
    "Auto": "auto",
    "Bayesian": "bayesian",
    "LMProposal": "lm_proposal",
    **dict.fromkeys(("ArmElimination", "EpsilonLUCB", "MatrixUCB", "Threshold"), "bandits"),
    **dict.fromkeys(("BruteForce", "HillClimbing", "RandomSearch"), "whole_combos"),
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Loaded on first use, so that no selector pays for another's imports.
        if name not in __all__:
            raise AttributeError(f"module 'rolecast_selectors' has no attribute {name!r}")
        return getattr(importlib.import_module(f"rolecast_selectors.{_MODULES[name]}"), name)
