"""The search's side of the selector contract."""

from __future__ import annotations

import contextvars

from rolecast._engine.domain.selector import Observation, Problem, Proposal, Selector
from rolecast._engine.domain.space import Combo
from rolecast._engine.search.continuing import digest
from rolecast._engine.search.step import Step
from rolecast._engine.search.workers import Workers
from rolecast._engine.store.study import Study


class Chooser:
    """Asks the selector for proposals, tells it the trials, and records its winner."""

    def __init__(self, selector: Selector, problem: Problem, study: Study, datapoints: list[str]) -> None:
        self.space = problem.space
        self.leader: Combo | None = None
        """As of the last look."""
        self._selector, self._problem, self._study, self._datapoints = selector, problem, study, datapoints
        self._told = 0
        self._asking = False  # Stays true if the search is interrupted then, as the selector's thread runs on.
        selector.start(problem)

    async def ask(self) -> Proposal | None:
        if not self._selector.blocking:
            return self._selector.ask()
        step, workers = Step(contextvars.copy_context()), Workers()
        step.on_thread(self._selector.ask, workers)
        workers.close()
        self._asking = True
        await step.wait()
        self._asking = False
        if step.error is not None:
            raise step.error
        proposal: Proposal | None = step.value
        return proposal

    def tell(self, observation: Observation) -> None:
        if not self._asking:
            self._selector.tell(observation)
            self._told += 1

    def look(self) -> None:
        self.leader = self._selector.best()

    def decide(self) -> Combo | None:
        """Put the winner and the findings in the study's outcome."""
        design, outcome = self._study.design, self._study.outcome
        if not self._asking:
            # A selector's pick in a close race depends on the way that it came. With nothing new, the last one stands.
            question = (design.goal, design.roles, design.contenders, design.selector, design.repeats)
            basis = digest([repr((question, self._problem.seed, self._datapoints, self._told))])
            if outcome.last_choice.get("basis") != basis:
                best = self._selector.best()
                outcome.last_choice = {"basis": basis, "winner": None if best is None else self.name(best)}
            self.leader = design.locate(outcome.last_choice["winner"])
            findings = self._selector.findings()
            outcome.findings = {title: list(map(self.name, combos)) for title, combos in findings.items()}
        outcome.recommended = None if self.leader is None else self.name(self.leader)
        return self.leader

    def name(self, combo: Combo) -> str | dict[str, str]:
        return combo if isinstance(combo, str) else self.space.labels(combo)
