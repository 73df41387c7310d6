"""What a deployment serves from one reload to the next, and what it checks before it sends a call."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from rolecast._engine.calls.hooks import install_hooks
from rolecast._engine.calls.path import unknown_price
from rolecast._engine.calls.pricing import PriceBook, load_list_prices
from rolecast._engine.calls.scope import Scope
from rolecast._engine.domain.integration import Agent
from rolecast._engine.search.target import adapt
from rolecast._serving.cascade.cascade import Cascade, CascadePolicy
from rolecast._serving.combo_file import ComboEntry, ComboFile
from rolecast._serving.policy import Options, Policy, ServedCombo
from rolecast._serving.runs import RunResult
from rolecast._serving.watch import RoleWatch
from rolecast._util.errors import RolecastWarning, UsageError

_AGENTS_KEPT = 16


class Listener(Protocol):
    """Hears of each run in production, and never makes it wait. What it raises is only logged."""

    refuses_blocks: str | None
    """Why it is useless with `with deployment:` or `install()`, if it is."""

    def began(
        self, run: RunResult, picked: Policy, input: Any, tag: str | None
    ) -> Callable[[BaseException | None], None]:
        """Called before the agent can change its input. What it returns is called at the end, with any error."""


def policy_for(entry: ComboEntry, options: Options) -> Policy:
    """Raises `UsageError` for a missing key, model object or cascade."""
    if entry.cascade is None:
        return ServedCombo(entry.roles, options)
    cascade = options.models.get(entry.cascade)
    if not isinstance(cascade, Cascade):
        raise UsageError(
            f"{entry.cascade!r} is a cascade, of which only the name was kept. "
            f"Pass it again: rolecast.use(..., models={{{entry.cascade!r}: the_cascade}})."
        )
    return CascadePolicy(cascade, options)


class Revision:
    """One reading of a deployment's source. A run or a block keeps the one that it began with."""

    def __init__(self, policy: Policy, listeners: Sequence[Listener], file: ComboFile, options: Options) -> None:
        self.policy, self.listeners, self.measured = policy, listeners, file.measured
        self.share_prefixes = options.share_prefixes
        self.attributes = {} if file.study.get("name") is None else {"rolecast.study": str(file.study["name"])}
        self.block_scope: Scope | None = None
        self._models = policy.models + policy.judges
        for model in policy.judges:
            model.endpoint()  # Raises for a missing key.
        self.prices = PriceBook(options.prices, self._models)
        if not all(model.price for model in self._models):
            load_list_prices()  # Now, rather than during the first request.
        self.watch = RoleWatch(policy.roles)
        for role in options.patterns.by_role:
            self.watch.expect(role)
        install_hooks()
        self._priced = False
        self._agents: dict[int, tuple[Any, Agent | None]] = {}
        """Each target that has been reviewed, and how it runs without options."""

    def check_prices(self) -> None:
        if not self._priced:
            for model in self._models:
                # A bare name or an object is priced by the endpoint that it turns out to call.
                if (model.provider or model.base_url) and self.prices.for_model(model) is None:
                    raise unknown_price(model.name, candidate=True)
            self._priced = True

    def check(self, target: Any, options: Mapping[str, Any]) -> None:
        agent = adapt(None, target, options)
        agent.check_roles(self.policy.roles)
        for model in self.policy.models:
            agent.check_model(model)

    def repeat(self, earlier: Revision) -> None:
        """Raise now what the budgets and agents that `earlier` has seen would make every later run raise."""
        if earlier._priced:
            self.check_prices()
        for target, _ in list(earlier._agents.values()):
            self.runnable(target, {})

    def runnable(self, target: Any, options: Mapping[str, Any]) -> Agent:
        """A role that it lacks is a warning, not a reason to stop serving."""
        known, plain = self._agents.get(id(target), (None, None))
        if plain and not options:
            return plain
        agent = adapt(None, target, options)
        if known is None:
            if agent.run is not target:
                self._review(agent)
            if len(self._agents) >= _AGENTS_KEPT:
                self._agents.clear()
        self._agents[id(target)] = (target, plain if options else agent)  # The target keeps its id taken.
        return agent

    def _review(self, agent: Agent) -> None:
        for model in self.policy.models:
            agent.check_model(model)
        for role in self.policy.roles:
            try:
                agent.check_roles([role])
            except UsageError as error:
                self.watch.stop_watching([role])
                warnings.warn(f"The combo names a role that the agent lacks. {error}", RolecastWarning, stacklevel=4)
            else:
                self.watch.expect(role)
