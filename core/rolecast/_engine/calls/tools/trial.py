"""What one trial knows of its tool calls."""

from __future__ import annotations

import dataclasses
import json
import os
import threading
from collections.abc import Callable
from typing import Any

from rolecast._engine.calls.latency import Timing
from rolecast._engine.calls.redaction import as_stored
from rolecast._engine.calls.run import Meter
from rolecast._engine.calls.tools.fetches import Fetches
from rolecast._engine.calls.tools.history import Entry, History
from rolecast._engine.calls.unseen import UnseenCall
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import Call, ToolUse
from rolecast._engine.domain.tools import ToolModes

_LONGEST_STORED_RESULT = 2000


class TrialTools:
    def __init__(self, modes: ToolModes, datapoint: str, timings: list[Timing], *, cache: bool) -> None:
        self.modes, self.datapoint, self.cache = modes, datapoint, cache
        self.timings = timings
        self.history = History()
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


class RunningTool(Meter):
    """Hears what happens inside one tool call, which a replay has to put back."""

    def __init__(self, name: str, entry: Entry | None, *, replayed: bool) -> None:
        self.name, self.entry, self.replayed = name, entry, replayed
        self.calls: list[Call] = []
        self.timings: list[Timing] = []
        self.uses: list[ToolUse] = []
        self.fetches: Fetches | None = None
        self.called_a_model = self.delegates = False
        self.on_model_call: Callable[[], object] = lambda: None

    def record(self, call: Call, timing: Timing | None) -> None:
        if call.kind == "chat":
            self._calls_a_model()
        self.calls.append(call)
        self.timings += [timing] if timing else []

    def unseen(self, call: UnseenCall) -> None:
        if call.chat:
            self._calls_a_model()

    def asked_for(self, role: str, model: Model | None) -> None:
        self._calls_a_model()

    def delegate(self) -> None:
        self.delegates = True
        if self.entry:
            self.entry.delegates = True

    def _calls_a_model(self) -> None:
        if not self.called_a_model:
            self.called_a_model = True
            self.delegate()
            self.on_model_call()


def ran_live(name: str, because: str = "") -> str:
    """The note on a tool that wasn't replayed. With no reason, it is how every such note begins."""
    return f"Tool {name!r} ran live, as {because}"


def _brief(data: Any) -> Any:
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return data if len(text) <= _LONGEST_STORED_RESULT else text[: _LONGEST_STORED_RESULT - 1] + "…"
