"""Two runs on one datapoint, step by step."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from rolecast._engine.domain.records import Call, Excerpt, ToolUse, Trial


class ToolStep(NamedTuple):
    name: str
    arguments: object
    use: ToolUse | None
    """None if the model asked for it and no run of it was seen."""


class Said(NamedTuple):
    call: Call
    excerpt: Excerpt


@dataclass(eq=False)
class Step:
    """One call of the agent's to a model, and the tools that its role ran next."""

    role: str
    said: list[Said] = field(default_factory=list)
    """The reply that the agent got, and then an escalation's other drafts. Empty where a role ran tools first."""
    uses: list[ToolUse] = field(default_factory=list)

    @property
    def call(self) -> Call | None:
        return self.said[0].call if self.said else None

    @property
    def excerpt(self) -> Excerpt | None:
        return self.said[0].excerpt if self.said else None

    @property
    def asked(self) -> str:
        return self.excerpt.asked if self.excerpt else ""

    @property
    def cost(self) -> float | None:
        costs = [call.cost for call, _ in self.said]
        return None if None in costs else sum(filter(None, costs), 0.0)

    @property
    def latency(self) -> float:
        """Drafts run at once."""
        drafts = max((call.latency for call, _ in self.said if _is_draft(call)), default=0.0)
        return drafts + sum(call.latency for call, _ in self.said if not _is_draft(call))

    @property
    def error(self) -> str | None:
        return self.call.error if self.call else None

    @property
    def overruled(self) -> list[tuple[str, str]]:
        """Where the strong model was asked: each draft's model, and what it said."""
        drafts = self.said[1:] if self.call and not _is_draft(self.call) else []
        return [
            (call.model, call.error or "\n".join(filter(None, [excerpt.reply, *map(" ".join, excerpt.tool_calls)])))
            for call, excerpt in drafts
        ]

    @property
    def outcome(self) -> tuple[str, str]:
        """Equal for two steps that did the same."""
        if self.excerpt is None:
            return self.role, repr([(use.name, use.arguments) for use in self.uses])
        return self.role, self.excerpt.digest

    @property
    def tools(self) -> list[ToolStep]:
        ran, unrun = Counter(use.name for use in self.uses), []
        for name, arguments in self.excerpt.tool_calls if self.excerpt else ():
            ran[name] -= 1
            if ran[name] < 0:
                unrun.append(ToolStep(name, arguments, None))
        return [*(ToolStep(use.name, use.arguments, use) for use in self.uses), *unrun]


class Pair(NamedTuple):
    """A step of each run. One is None where only the other run took it."""

    ours: Step | None
    todays: Step | None

    @property
    def role(self) -> str:
        return next(filter(None, self)).role

    @property
    def shared_question(self) -> str | None:
        ours, todays = (step.asked if step else None for step in self)
        return ours if ours == todays else None

    @property
    def same_tool_calls(self) -> bool:
        ours, todays = (sorted(step.excerpt.tool_calls) if step and step.excerpt else None for step in self)
        return bool(ours) and ours == todays

    @property
    def differs(self) -> bool:
        return self.ours is None or self.todays is None or self.ours.outcome != self.todays.outcome


def steps_of(trial: Trial) -> list[Step]:
    """In the order in which the replies came. A trial that kept no excerpts has none."""
    steps: list[Step] = []
    latest: dict[str, Step] = {}

    def begin(step: Step) -> Step:
        steps.append(step)
        latest[step.role] = step
        return step

    def place(uses: tuple[ToolUse, ...]) -> None:
        for use in uses:
            # A framework may run a model's tools under a role of their own, such as a graph's `tools` node.
            asker = next((step for step in reversed(steps) if _awaits(step, use)), None)
            (asker or latest.get(use.role) or begin(Step(use.role))).uses.append(use)

    placed = 0
    for said in _by_step(trial):
        tools_before = max(excerpt.tools_before for _, excerpt in said)
        place(trial.tool_calls[placed:tools_before])
        placed = max(placed, tools_before)
        begin(Step(said[0].call.role, said))
    place(trial.tool_calls[placed:] if steps else ())
    return steps


def _by_step(trial: Trial) -> list[list[Said]]:
    """An escalation's calls make one step, in which the strong model's reply counts, or else the first draft's."""
    steps: dict[int, list[Said]] = {}
    for excerpt in trial.excerpts:
        call = trial.calls[excerpt.call]
        step = call.escalation.step if call.escalation else -1 - excerpt.call
        steps[step] = [*steps.pop(step, []), Said(call, excerpt)]
    return [sorted(said, key=_precedence) for said in steps.values()]


def _precedence(said: Said) -> int:
    return said.call.escalation.draft if said.call.escalation and _is_draft(said.call) else -1


def _is_draft(call: Call) -> bool:
    return call.escalation is not None and call.escalation.reason is None


def _awaits(step: Step, use: ToolUse) -> bool:
    asked = [name for name, _ in step.excerpt.tool_calls] if step.excerpt else []
    return asked.count(use.name) > sum(each.name == use.name for each in step.uses)


def align(ours: list[Step], todays: list[Step]) -> list[Pair]:
    """Pairs the steps of each role: those that were asked the same, as branches end in any order, and then by turn."""
    partners: dict[Step, Step] = {}
    unpaired = list(todays)
    for same_question in (True, False):
        for step in ours:
            fitting = (
                other
                for other in unpaired
                if other.role == step.role and (not same_question or other.asked == step.asked)
            )
            if step not in partners and (partner := next(fitting, None)):
                partners[step] = partner
                unpaired.remove(partner)
    pairs, at = [Pair(step, partners.get(step)) for step in ours], 0
    for step in todays:
        if step in unpaired:
            pairs.insert(at, Pair(None, step))
        at = 1 + next(place for place, pair in enumerate(pairs) if pair.todays is step)
    return pairs
