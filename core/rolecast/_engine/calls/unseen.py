"""Model calls that rolecast notices, and can neither swap nor count."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from rolecast._engine.domain.records import Call, Usage
from rolecast._engine.domain.role_patterns import DEFAULT_ROLE


class UnseenCall(NamedTuple):
    role: str
    model: str
    way: str
    """How it was made, such as "through urllib"."""
    chat: bool
    scoring: bool
    unswapped: bool
    """Its role was to use another model."""

    def as_call(self) -> Call:
        kind = "chat" if self.chat else "embedding"
        return Call(self.role, self.model, Usage(), None, 0.0, 0.0, kind=kind, scoring=self.scoring)  # type: ignore[arg-type]

    def describe(self) -> str:
        caller = "The scorer or harness" if self.scoring else f"Role {self.role!r}"
        by_hand = "report its cost with rolecast.charge(dollars)"
        if self.chat and not self.scoring:
            by_hand = f"take the model from rolecast.model_for({self.role!r}) and {by_hand}"
        return (
            f"{caller} calls {self.model} {self.way}, where rolecast can neither swap the model nor count the cost. "
            "Make the call in the agent's own process, with the OpenAI, Anthropic or Google SDK, boto3's converse or "
            f"a framework that rolecast has an adapter for; or {by_hand}."
        )


def uncharged(unseen: Iterable[UnseenCall], calls: Iterable[Call]) -> list[UnseenCall]:
    """Those whose cost the agent didn't report itself, in their role or outside any."""
    charged = {(call.role, call.scoring) for call in calls if call.kind == "charge"}
    return [call for call in unseen if charged.isdisjoint({(call.role, call.scoring), (DEFAULT_ROLE, call.scoring)})]
