"""What is known of a tool call while it runs."""

from __future__ import annotations

from collections.abc import Callable

from rolecast._engine.calls.latency import Timing
from rolecast._engine.calls.run import Meter
from rolecast._engine.calls.tools.fetches import Fetches
from rolecast._engine.calls.tools.history import Entry
from rolecast._engine.calls.unseen import UnseenCall
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.records import Call, ToolUse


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
