"""A cascade: combos from cheap to strong, with verifiers between them."""

from __future__ import annotations

import copy
import dataclasses
import functools
import logging
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from rolecast._engine.calls.roles import role
from rolecast._engine.calls.scope import Scope, current_scope, entered
from rolecast._engine.calls.tools.offers import WriteWatch
from rolecast._engine.domain.models import Model, Price
from rolecast._engine.domain.role_patterns import RolePatterns
from rolecast._engine.domain.strategy import Strategy
from rolecast._engine.domain.tools import Tool
from rolecast._serving.cascade.verifiers import Invoke, Rerun, Verifier, as_verifier
from rolecast._serving.role_models import bind, read_roles
from rolecast._serving.runs import RunMeter
from rolecast._serving.served_combo import ServedCombo
from rolecast._util import calling
from rolecast._util.errors import CallRefused, MissingExtra, Unavailable, UsageError

VERIFIER_ROLE = "verifier"
# A stronger model would cure none of these.
_NOT_THE_MODELS_FAULT = (CallRefused, MissingExtra, Unavailable, UsageError)


class _Work(NamedTuple):
    """A function to call in a scope: the agent, or a verifier's own work."""

    scope: Scope
    function: Callable[[], Any]
    blocks: bool


Steps: TypeAlias = Generator[_Work, Any, Any]


class Cascade(Strategy):
    """Runs the agent under each combo in turn, until the verifiers accept its output.

    A run that has called a tool which may write is never repeated: its output, or its exception, is final.

    Args:
        combos: The stages, each as `use` takes it. A stage that raises is escalated. The last one's output, or its
            exception, goes to the caller unverified.
        verify: Verifiers, cheapest first. Each says True (accept), False (escalate) or None (ask the next). An output
            that none accepts is escalated.
        read_only: The names of tools that are safe to repeat, besides those that declare that they only read.
    """

    def __init__(self, combos: Sequence[Mapping[str, Any]], *, verify: Any, read_only: Sequence[str] = ()) -> None:
        if not isinstance(combos, (list, tuple)) or len(combos) < 2:
            raise UsageError(
                "A cascade needs a list of two or more combos, cheapest first, as in "
                "Cascade([{'solver': 'openai:gpt-5-mini'}, {'solver': 'openai:gpt-5'}], verify=...)."
            )
        self._stages = [{name: bind(choice, {}) for name, choice in read_roles(combo).items()} for combo in combos]
        given = list(verify) if isinstance(verify, (list, tuple)) else [verify]
        if not given:
            raise UsageError("A cascade needs a verifier, or it would escalate every run. See rolecast.verifiers.")
        self._verifiers: list[Verifier] = [as_verifier(each) for each in given]
        if not isinstance(read_only, (list, tuple, set)) or not all(isinstance(name, str) for name in read_only):
            raise UsageError(f"read_only is a list of tools' names, such as ['search'], not {read_only!r:.80}.")
        self._read_only = sorted(read_only)
        self._served: list[ServedCombo] | None = None
        self._looked_up: dict[str, Tool] = {}
        self._writers_told: set[str] = set()

    @property
    def _combos(self) -> Sequence[Mapping[str, Model]]:
        firsts = [{name: choice.endpoints[0] for name, choice in stage.items()} for stage in self._stages]
        choices = (each for stage in self._stages for each in stage.items())
        return firsts + [{name: model} for name, choice in choices for model in choice.models[1:]]

    @property
    def _stage_labels(self) -> list[dict[str, str]]:
        return [{name: choice.endpoints[0].label for name, choice in stage.items()} for stage in self._stages]

    @property
    def _other_models(self) -> Sequence[Model]:
        return [model for verifier in self._verifiers for model in verifier.models]

    @property
    def _sources(self) -> Sequence[object]:
        return [*(source for verifier in self._verifiers for source in verifier.sources), *self._read_only]

    def _deployed(
        self, prices: Mapping[str, Price], recheck: float, patterns: RolePatterns, *, share_prefixes: bool
    ) -> Cascade:
        """A copy whose stages rank and recheck their endpoints as a deployment was told to."""
        deployed = copy.copy(self)
        deployed._served = [
            ServedCombo(stage, prices, recheck, patterns, share_prefixes=share_prefixes) for stage in self._stages
        ]
        return deployed

    def _wrap(self, agent: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def run(input: Any) -> Any:
            return _drive(self._steps(agent, input))

        async def arun(input: Any) -> Any:
            return await _adrive(self._steps(agent, input), None)

        return arun if calling.is_async(agent) else run

    def __repr__(self) -> str:
        return f"Cascade({self._stage_labels}, verify={self._verifiers})"

    def _steps(self, agent: Callable[[Any], Any], input: Any) -> Steps:
        outer = current_scope()
        assert outer is not None
        if self._served is None:  # Not sooner, so that keys may be set after the cascade is defined.
            self._served = [ServedCombo(stage) for stage in self._stages]
        watch = WriteWatch(self._read_only, self._looked_up)
        run = dataclasses.replace(outer.run, meters=(*outer.run.meters, watch))
        for served in self._served:
            if isinstance(meter := outer.run.meters[0], RunMeter):
                meter.serve(served)
            scope = served.scope(run, outer, sticky=True)
            attempt = _Work(scope, lambda: agent(calling.own_copy(input)), blocks=not calling.is_async(agent))
            if served is self._served[-1]:
                return (yield attempt)
            outputs = yield from self._tried(attempt, watch)
            if outputs and not watch.writer():
                outputs = yield from self._verified(input, outputs[0], attempt, outer, watch)
            if outputs:
                return outputs[0]

    def _verified(
        self, input: Any, output: Any, attempt: _Work, outer: Scope, watch: WriteWatch
    ) -> Generator[_Work, Any, list[Any]]:
        """The output to return in a list, which is empty if the next stage must run."""
        unswapped = attempt.scope._replace(run=outer.run, routes={}, every_role=None, swapping=False)
        for verifier in self._verifiers:
            steps, answer = verifier.steps(input, output), None
            try:
                while True:
                    need: Invoke | Rerun = steps.send(answer)
                    if isinstance(need, Rerun):
                        answer = outputs = yield from self._tried(attempt, watch)
                        if outputs and watch.writer():  # This sample has acted, so its words are the true ones.
                            return outputs
                    else:
                        answer = yield _Work(unswapped, role(VERIFIER_ROLE)(need.function), need.blocks)
            except StopIteration as done:
                if done.value is not None:
                    return [output] if done.value else []
        return []

    def _tried(self, attempt: _Work, watch: WriteWatch) -> Generator[_Work, Any, list[Any]]:
        """The agent's output in a list, which is empty if the agent failed and may be run again."""
        try:
            output = yield attempt
        except _NOT_THE_MODELS_FAULT:
            raise
        except Exception:
            if not watch.writer():
                return []
            self._tell(watch, attempt.scope)
            raise
        self._tell(watch, attempt.scope)
        return [output]

    def _tell(self, watch: WriteWatch, scope: Scope) -> None:
        if (name := watch.writer()) is None:
            return
        message = (
            f"A cascade doesn't repeat a run that uses {name!r}, which may write. "
            f"If it is safe to repeat, pass Cascade(..., read_only=[{name!r}])."
        )
        if scope.run.is_trial:
            scope.run.supervisor.note(message)
        elif name not in self._writers_told:
            self._writers_told.add(name)
            logging.getLogger("rolecast").warning(message)  # Not a Python warning, which a filter may make an error.


def _drive(steps: Steps) -> Any:
    try:
        work = next(steps)
        while True:
            try:
                with entered(work.scope):
                    value = calling.call(work.function)
            except Exception as error:
                work = steps.throw(error)
                continue
            if calling.is_pending(value):  # An async verifier, or an agent like `lambda input: team.run(input)`.
                return _adrive(steps, _Work(work.scope, functools.partial(calling.finish, value), blocks=False))
            work = steps.send(value)
    except StopIteration as done:
        return done.value


async def _adrive(steps: Steps, work: _Work | None) -> Any:
    try:
        work = work or next(steps)
        while True:
            try:
                with entered(work.scope):
                    value = await (calling.acall(work.function) if work.blocks else calling.finish(work.function()))
            except Exception as error:
                work = steps.throw(error)
            else:
                work = steps.send(value)
    except StopIteration as done:
        return done.value
