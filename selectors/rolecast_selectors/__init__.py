"""Search strategies, one file each. See docs/searching/selectors.md."""

from __future__ import annotations

import importlib
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rolecast_selectors.arm_elimination import ArmElimination
    from rolecast_selectors.auto import Auto
    from rolecast_selectors.bayesian import Bayesian
    from rolecast_selectors.brute_force import BruteForce
    from rolecast_selectors.epsilon_lucb import EpsilonLUCB
    from rolecast_selectors.hill_climbing import HillClimbing
    from rolecast_selectors.lm_proposal import LMProposal
    from rolecast_selectors.matrix_ucb import MatrixUCB
    from rolecast_selectors.random_search import RandomSearch
    from rolecast_selectors.threshold import Threshold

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


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Loaded on first use, so that no selector pays for another's imports.
        if name not in __all__:
            raise AttributeError(f"module 'rolecast_selectors' has no attribute {name!r}")
        module = "_".join(re.findall(r"[A-Z][a-z]+|[A-Z]+(?![a-z])", name)).lower()  # LMProposal is in lm_proposal.
        return getattr(importlib.import_module(f"rolecast_selectors.{module}"), name)
