"""What one reading of a deployment's source gave."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from rolecast._engine.calls.hooks import keep_hooks_for
from rolecast._engine.calls.scope import Scope
from rolecast._engine.domain.callers import KnownCaller
from rolecast._engine.domain.models import Price
from rolecast._engine.domain.strategy import Strategy
from rolecast._serving.checks import Checks
from rolecast._serving.policy import Policy

Reading = tuple[Policy, Mapping[str, Price], object, Sequence[KnownCaller]]
"""The policy, the prices, the study's name and what it saw of the agent."""


class Loaded:
    """A reload replaces it whole. A run or a block keeps the one that it began with."""

    def __init__(
        self, policy: Policy, prices: Mapping[str, Price], study: object, measured: Sequence[KnownCaller]
    ) -> None:
        self.policy, self.measured = policy, measured
        self.checks = Checks(policy.plans, prices)
        self.attributes = {} if study is None else {"rolecast.study": str(study)}
        self.block_scope: Scope | None = None
        keep_hooks_for(self.checks.watch)  # Which its scopes refer to, and they may outlive the deployment.

    @property
    def runs_the_agent(self) -> bool:
        """Whether it may pick a cascade."""
        return any(isinstance(plan, Strategy) for plan in self.policy.plans)
