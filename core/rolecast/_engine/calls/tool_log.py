"""What one trial knows of its tool calls."""

from __future__ import annotations

import dataclasses
import json
import os
import threading
from typing import Any

from rolecast._engine.calls.latency import Timing
from rolecast._engine.calls.redaction import as_stored
from rolecast._engine.domain.records import ToolUse
from rolecast._engine.domain.tools import ToolModes

_LONGEST_STORED_RESULT = 2000


class TrialTools:
    """The tools' modes in one trial, and the calls that it has made of them."""

    def __init__(self, modes: ToolModes, datapoint: str, timings: list[Timing], *, cache: bool) -> None:
        self.modes, self.datapoint, self.cache = modes, datapoint, cache
        self.timings = timings
        self.lock = threading.Lock()
        self.pid = os.getpid()
        self.claimed = False
        """It has asked the broker for a result, and may hold a claim when it ends."""
        self.slots: list[ToolUse | None] = []
        """One for each call, in the order in which they began. None for a call that paused."""

    @property
    def uses(self) -> tuple[ToolUse, ...]:
        return tuple(filter(None, self.slots))

    def stored(self) -> tuple[ToolUse, ...]:
        return tuple(
            dataclasses.replace(use, arguments=as_stored(use.arguments), result=_brief(as_stored(use.result)))
            for use in self.uses
        )


def _brief(data: Any) -> Any:
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return data if len(text) <= _LONGEST_STORED_RESULT else text[: _LONGEST_STORED_RESULT - 1] + "…"
