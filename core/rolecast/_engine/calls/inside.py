"""What an agent, a scorer or an integration may ask from inside a run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NoReturn, TypeVar

from rolecast._engine.calls.broker import Bill
from rolecast._engine.calls.run import Timing, UnseenCall
from rolecast._engine.calls.scope import DEFAULT_ROLE, VISIT, Route, current_scope, entered, stray_listeners
from rolecast._engine.domain.models import Model, as_model
from rolecast._engine.domain.prompts import NO_PATTERNS
from rolecast._engine.domain.records import Call, Usage, Verdict
from rolecast._util.errors import UsageError, check_number
from rolecast._util.importing import load_plugin

T = TypeVar("T")


def model_for(role: str) -> Model | None:
    """The model in force for `role`, for agents that build their own clients.

    None where the role is as written: in the baseline, under `AS_WRITTEN`, and outside a search or `use()`.
    """
    scope = current_scope()
    if scope is None:
        return None
    name, route = scope.resolve(role)
    model = route.swapped_to() if route else None
    composite = scope.composite(role)
    active = composite or (model if model and model._is_taught else None)
    # Outside the role, the call would go unchanged to one model, and nobody would notice.
    if active and scope.resolve(current_role() or DEFAULT_ROLE)[0] != name:
        does = "chooses a model for" if composite else "adds to the prompt of"
        stop_search(
            f"Role {name!r} uses {active.label}, which {does} each call. "
            f"Look up its model and make the call inside `with rolecast.role({name!r}):`."
        )
    if not (composite or scope.scoring):
        for meter in scope.run.meters:
            meter.asked_for(name, model)
    return model


def charge(dollars: float) -> None:
    """Add `dollars` that aren't a model call's, such as a paid tool's, to the current role, if there is a run."""
    check_number("A charge", dollars, least=0)
    scope = current_scope()
    if scope is None:
        return
    run, dollars = scope.run, float(dollars)
    if run.broker is not None:
        run.broker.settle(None, Bill("scoring" if scope.scoring else run.supervisor.purpose, dollars))
    role, _ = scope.resolve(current_role() or DEFAULT_ROLE)
    run.record(Call(role, "", Usage(), dollars, dollars, 0.0, kind="charge", scoring=scope.scoring), None)


def budget_left() -> float | None:
    """The dollars that the current run may still cost: under its cap, or a trial's `Limits.dollars`. None if no cap."""
    scope = current_scope()
    amounts = (meter.budget_left() for meter in (scope.run.meters if scope else ()))
    return min((left for left in amounts if left is not None), default=None)


def active() -> bool:
    """Whether calls made here belong on the call path: in a trial, a run or `use()`."""
    return current_scope() is not None


def in_trial() -> bool:
    """Whether this code runs in a search's trial."""
    scope = current_scope()
    return scope is not None and scope.run.supervisor.is_trial


def trial_local(key: Hashable, make: Callable[[], T]) -> T:
    """What the current trial keeps under `key`, such as scratch state. Outside a trial it is made each time."""
    scope = current_scope()
    kept = scope.run.locals if scope is not None and scope.run.supervisor.is_trial else {}
    value: T = kept[key] if key in kept else kept.setdefault(key, make())
    return value


def note(sentence: str) -> None:
    """In a trial, add a sentence to the result's notes. It stands there once, however many trials add it."""
    if (scope := current_scope()) is not None:
        scope.run.supervisor.note(sentence)


def stop_search(message: str) -> NoReturn:
    """Raise `UsageError` for a mistake that spoils every trial. A search stops, even if the agent swallows it."""
    if (scope := current_scope()) is not None:
        scope.run.supervisor.judge(Verdict("fatal", "usage", message))
    raise UsageError(message)


def refuse_untaught(role: str, model: Model, way: str) -> NoReturn:
    stop_search(
        f"Role {role!r} calls its model {way}, so {model.label} can't add its examples or instructions. "
        "Make the call with the OpenAI, Anthropic or Google SDK or boto3's converse, or use the model without them."
    )


def owns_retries() -> bool:
    """Whether an SDK's own retries would only repeat the call path's, or delay its failover."""
    scope = current_scope()
    return scope is not None and (
        scope.run.supervisor.is_trial or (scope.choice is not None and scope.choice.can_fail_over)
    )


def client_has_params() -> bool:
    """Whether a framework's adapter, expecting no wire, has built this call's client from the candidate's params."""
    scope = current_scope()
    return scope is not None and scope.choice is not None and scope.choice.client_has_params


def through_adapter() -> bool:
    """Whether a framework's adapter chose the client that makes this call."""
    scope = current_scope()
    return scope is not None and scope.choice is not None


def current_role() -> str | None:
    """The role that a model call made here would have."""
    visit = VISIT.get()
    return visit.role if visit else None


def is_marked() -> bool:
    """Whether a mark names the role here, rather than a `default_role` or nothing."""
    visit = VISIT.get()
    return visit is not None and not visit.is_default


def current_model(role: str | None = None) -> Model | None:
    """What a role, by default the current one, is swapped to."""
    scope = current_scope()
    route = scope.resolve(role or scope.role_here())[1] if scope else None
    return route.swapped_to() if route else None


def is_named(role: str) -> bool:
    """Whether the combo in force names a role or a path above it, if only to leave it as written."""
    scope = current_scope()
    return scope is not None and scope.resolve(role)[0] in scope.routes


def as_written() -> AbstractContextManager[None]:
    """A block whose calls are metered and not swapped."""
    scope = current_scope()
    return entered(scope._replace(swapping=False)) if scope else nullcontext()


def searching() -> bool:
    """Whether a search is running in this process."""
    return bool(stray_listeners)


def report_stray_call(description: str) -> None:
    """Tell running searches of a model call that belongs to no trial."""
    for heard in stray_listeners:
        heard.add(description)


def report_unseen_call(model: str, way: str, *, chat: bool = True) -> None:
    """Tell the run of a model call that is about to go out past the call path. Raises `CallRefused` if it may not."""
    scope = current_scope()
    if scope is None:
        report_stray_call(f"{model} {way}")
    elif scope.choice is None:  # Else a framework's adapter counts it.
        role, route = scope.resolve(current_role() or DEFAULT_ROLE)
        wanted = route.swapped_to() if route else None
        if chat and wanted and wanted._is_taught:
            refuse_untaught(role, wanted, way)
        unswapped = chat and bool(scope.composite(role) or (wanted and wanted.id != model))
        scope.run.unseen(UnseenCall(role, model, way, chat, scope.scoring, unswapped))
        scope.run.supervisor.check_open()


def complete(model: object, prompt: str, system: str | None = None, *, schema: dict[str, Any] | None = None) -> str:
    """Ask a model one question, as judges and selectors do. It blocks, and is never swapped.

    With a JSON `schema` it asks for structured output, or for plain text from a model that refuses that.
    """
    asked, scope = as_model(model), current_scope()
    if scope is not None:  # Every role leads to this model, so that the call gets its price and label.
        route = Route(asked)
        scope = scope._replace(routes=dict.fromkeys(scope.routes, route), every_role=route, swapping=True, choice=None)
    with entered(scope):
        answer: str = load_plugin("integration", "http").complete(asked, prompt, system, schema)
    return answer


@contextmanager
def harness() -> Iterator[None]:
    """A `with` block whose calls belong to the test, such as a simulated user's.

    They are never swapped, and count towards what a search spends but not towards a combo's cost. The block's time is
    no part of its latency.
    """
    scope = current_scope()
    if scope is None or scope.scoring:
        yield
        return
    supervisor = scope.run.supervisor
    started = supervisor.clock()
    supervisor.waiting(1)
    try:
        with entered(scope._replace(swapping=False, scoring=True, choice=None, patterns=NO_PATTERNS)):
            yield
    finally:
        supervisor.waiting(-1)
        # As a call that took no time, so that what the agent did beside it still counts.
        supervisor.timed(Timing(started, supervisor.clock(), 0.0, object()))
