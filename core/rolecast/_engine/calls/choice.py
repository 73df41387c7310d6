"""What Choose decides about a call, and Pay works from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rolecast._engine.calls.exchange import Fault
from rolecast._engine.domain.dialogue import Prompt
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.role_patterns import Instructions


@dataclass(slots=True)
class Choice:
    """The role and the model for one try at a call.

    While a framework's client runs, its scope holds the choice. The request that the client sends is then paid for
    under that choice, and leaves its result in the last fields.
    """

    role: str
    model: Model | None
    """None for the model that the agent asked for."""
    mark: str | None
    """The role that the calling code was marked with, which a pattern may have overruled."""
    can_fail_over: bool
    prompt: Callable[[], Prompt | None]
    """Reads the call as the agent wrote it."""
    unmarked: Instructions | None
    """The call's instructions, if they were read and no pattern matched."""
    report_health: Callable[..., None]
    """Tells the role's route whether the model is `healthy`."""
    client_has_params: bool = False
    """The client was built with the model's params, so the wire must not set them again."""
    release: Callable[[], None] | None = None
    """Gives back what was reserved for the client in case it sends no request that can be seen."""
    request_seen: bool = False
    fault: Fault[Any] | None = None
    """Why the client's last request failed. Its SDK hides that in an exception of its own."""
