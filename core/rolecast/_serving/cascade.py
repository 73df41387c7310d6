"""A cascade: combos from cheap to strong, with verifiers between them."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rolecast._engine.calls.choose import WriteWatch
from rolecast._engine.calls.roles import role
from rolecast._engine.calls.scope import Scope, current_scope, entered
from rolecast._engine.domain.models import Model, Strategy
from rolecast._engine.domain.tools import Tool
from rolecast._inputs.scoring.judge import Judge
from rolecast._serving.combo_file import read_roles
from rolecast._serving.policy import VERIFIER_ROLE, Options, Policy, ServedCombo
from rolecast._serving.runs import RunMeter
from rolecast._util import calling
from rolecast._util.calling import Step, Steps
from rolecast._util.errors import CallRefused, MissingExtra, Unavailable, UsageError

# A stronger model would cure none of these.
_NOT_THE_MODELS_FAULT = (CallRefused, MissingExtra, Unavailable, UsageError)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Verifier:
    """Accepts a stage's output (True), escalates it (False), or leaves it to the next verifier (None)."""

    name: str
    check: Callable[[CascadeRun, Any], Steps[bool | None]]
    """Given the run and the output, it yields what it needs done and returns its verdict."""
    sources: Sequence[object]
    """What shows a continued study that it has changed."""
    models: Sequence[Model] = ()

    def __repr__(self) -> str:
        return self.name


def _as_verifier(given: object) -> Verifier:
    if isinstance(given, Verifier):
        return given
    if isinstance(given, Judge):
        raise UsageError("rolecast.scorers.judge grades against an expected answer. Use rolecast.verifiers.judge.")
    name = str(getattr(given, "__name__", type(given).__name__))
    if getattr(given, "__module__", None) == "rolecast.verifiers":
        raise UsageError(f"Call it to make the verifier: verifiers.{name}(...).")
    if not callable(given):
        raise UsageError(f"A verifier is a function of the output, or one of rolecast.verifiers; not {given!r}.")
    return Verifier(name, functools.partial(_ask_function, given, name, _wants_input(given, name)), [given])


def _wants_input(function: Callable[..., Any], name: str) -> bool:
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-ins, such as `bool`, have none.
        return False
    parameters = list(signature.parameters)
    wants_input = "input" in parameters[1:]
    try:
        signature.bind("output", **({"input": None} if wants_input else {}))
    except TypeError:
        raise UsageError(
            f"A verifier takes (output) or (output, input), and {name} takes ({', '.join(parameters)}). "
            "There is no expected answer in production."
        ) from None
    return wants_input


def _ask_function(
    function: Callable[..., Any], name: str, wants_input: bool, run: CascadeRun, output: Any
) -> Steps[bool | None]:
    verdict = yield from run.ask(functools.partial(function, input=run.input) if wants_input else function, output)
    if verdict is None:
        return None
    if type(verdict).__name__ in ("bool", "bool_"):  # Python's or NumPy's.
        return bool(verdict)
    raise UsageError(
        f"The verifier {name} returned {verdict!r:.80}. It must return True (accept), False (escalate) or "
        "None (ask the next verifier)."
    )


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
                "Cascade([{'solver': 'openai:gpt-5.4-mini'}, {'solver': 'openai:gpt-5.4'}], verify=...)."
            )
        self._stages = [{name: choice.bound({}) for name, choice in read_roles(combo).items()} for combo in combos]
        given = list(verify) if isinstance(verify, (list, tuple)) else [verify]
        if not given:
            raise UsageError("A cascade needs a verifier, or it would escalate every run. See rolecast.verifiers.")
        self._verifiers = [_as_verifier(each) for each in given]
        if not isinstance(read_only, (list, tuple, set)) or not all(isinstance(name, str) for name in read_only):
            raise UsageError(f"read_only is a list of tools' names, such as ['search'], not {read_only!r:.80}.")
        self._read_only = sorted(read_only)
        self._looked_up: dict[str, Tool] = {}
        self._writers_told: set[str] = set()

        firsts = [{name: choice.endpoints[0] for name, choice in stage.items()} for stage in self._stages]
        choices = (each for stage in self._stages for each in stage.items())
        self._combos = firsts + [{name: model} for name, choice in choices for model in choice.models[1:]]
        self._stage_labels = [{name: model.label for name, model in combo.items()} for combo in firsts]
        self._other_models = [model for verifier in self._verifiers for model in verifier.models]
        self._sources = [*(source for verifier in self._verifiers for source in verifier.sources), *self._read_only]

    def _wrap(self, agent: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return CascadePolicy(self, Options()).wrap(agent)

    def __repr__(self) -> str:
        return f"Cascade({self._stage_labels}, verify={self._verifiers})"


class CascadePolicy(Policy):
    """A cascade that is ready to serve. Its keys are checked only here, so they may be set after it is defined."""

    name = "cascade"

    def __init__(self, cascade: Cascade, options: Options) -> None:
        self._cascade = cascade
        self._stages = [ServedCombo(stage, options._replace(models={})) for stage in cascade._stages]
        super().__init__(self._stages)
        self.judges, self.runs_the_agent = list(cascade._other_models), True

    def wrap(self, agent: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def run(input: Any) -> Any:
            steps = CascadeRun(self._cascade, agent, input, on_loop=False).steps(self._stages)
            try:
                next(steps)
            except StopIteration as done:
                return done.value
            return calling.adrive(steps)  # It has met async work, so the caller awaits the rest.

        async def arun(input: Any) -> Any:
            return await calling.adrive(CascadeRun(self._cascade, agent, input, on_loop=True).steps(self._stages))

        return arun if calling.is_async(agent) else run

    def __repr__(self) -> str:
        return repr(self._cascade)


class _Final(Exception):
    """Carries the output of a run that may have written. It has acted, so its words are the true ones."""


class CascadeRun:
    """One input's way through the stages. It serves sync and async agents, and yields only for async work."""

    _scope: Scope
    """The current stage's."""

    def __init__(self, cascade: Cascade, agent: Callable[[Any], Any], input: Any, *, on_loop: bool) -> None:
        outer = current_scope()
        assert outer is not None
        self._cascade, self._agent, self.input, self._outer = cascade, agent, input, outer
        self._on_loop = on_loop
        self._writes = WriteWatch(cascade._read_only, cascade._looked_up)
        self._run = dataclasses.replace(outer.run, meters=(*outer.run.meters, self._writes))

    def steps(self, stages: Sequence[ServedCombo]) -> Steps[Any]:
        for stage in stages:
            if isinstance(meter := self._outer.run.meters[0], RunMeter):
                meter.serve(stage)
            self._scope = stage.scope(self._run, self._outer, sticky=True)
            if stage is stages[-1]:
                return (yield from self._run_agent())
            try:
                outputs = yield from self.attempt()
                if outputs and (yield from self._accepts(outputs[0])):
                    return outputs[0]
            except _Final as final:
                return final.args[0]

    def attempt(self) -> Steps[list[Any]]:
        """Run the agent under this stage. It gives a list of the output, which is empty if the agent failed."""
        try:
            output = yield from self._run_agent()
        except _NOT_THE_MODELS_FAULT:
            raise
        except Exception:
            if self._has_written():
                raise
            return []
        if self._has_written():
            raise _Final(output)
        return [output]

    def ask(self, function: Callable[..., Any], *arguments: Any) -> Steps[Any]:
        """Call a function of a verifier's own, sync or async. Its model calls aren't swapped."""
        unswapped = self._scope._replace(run=self._outer.run, routes={}, every_role=None, swapping=False)
        return self._call(unswapped, role(VERIFIER_ROLE)(lambda: function(*arguments)), calling.is_async(function))

    def _run_agent(self) -> Steps[Any]:
        agent = self._agent
        return self._call(self._scope, lambda: agent(calling.own_copy(self.input)), calling.is_async(agent))

    def _call(self, scope: Scope, function: Callable[[], Any], is_async: bool) -> Steps[Any]:
        if self._on_loop:
            return (yield _awaiting(scope, lambda: function() if is_async else calling.acall(function)))
        with entered(scope):
            value = calling.call(function)
        if not calling.is_pending(value):
            return value
        # An async verifier, or an agent like `lambda input: team.run(input)`.
        self._on_loop = True
        yield calling.sleep(0)  # `wrap` sees this, and moves the run to an event loop.
        return (yield _awaiting(scope, lambda: value))

    def _accepts(self, output: Any) -> Steps[bool]:
        for verifier in self._cascade._verifiers:
            if (verdict := (yield from verifier.check(self, output))) is not None:
                return verdict
        return False

    def _has_written(self) -> bool:
        """Whether the run has used a tool that may write. If so, the user is told."""
        if (name := self._writes.writer()) is None:
            return False
        message = (
            f"A cascade doesn't repeat a run that uses {name!r}, which may write. "
            f"If it is safe to repeat, pass Cascade(..., read_only=[{name!r}])."
        )
        if self._run.is_trial:
            self._run.supervisor.note(message)
        elif name not in self._cascade._writers_told:
            self._cascade._writers_told.add(name)
            logging.getLogger("rolecast").warning(message)  # Not a Python warning, which a filter may make an error.
        return True


def _awaiting(scope: Scope, start: Callable[[], Any]) -> Step:
    """The step that awaits, in `scope`, what `start` returns."""

    async def finish() -> Any:
        with entered(scope):
            return await calling.finish(start())

    return Step(lambda: calling.wait_for(finish()), finish)
