"""The call path's only way to shared state. Every value that crosses it can be pickled, so it may be remote."""

from __future__ import annotations

from concurrent.futures import Future
from typing import NamedTuple, Protocol, TypeAlias

from rolecast._engine.domain.records import Usage


class CachedCall(NamedTuple):
    """A cached call."""

    payload: bytes
    model: str
    usage: Usage
    cost: float | None
    latency: float
    estimated: bool


class Quote(NamedTuple):
    """The most that a call can cost."""

    input_cost: float
    per_output_token: float
    max_output_tokens: int | None
    presumed_cost: float = 0.0
    """What input with no documented limit may add, if it counts as much as any vendor's."""
    can_limit: bool = False
    """This and the rest are as in `Request`."""
    choices: int = 1
    thinking_tokens: int = 0
    unbounded_input: bool = False

    def cost(self, output_tokens: int) -> float:
        return self.input_cost + self.presumed_cost + output_tokens * self.per_output_token


class Ask(NamedTuple):
    holder: str
    """The trial or run."""
    rank: tuple[int, int]
    """Lowest is served first."""
    lane: str
    """The endpoint and model, which is what providers limit."""
    label: str
    key: bytes | None
    quote: Quote | None
    thread: str
    task: int | None
    """None when waiting blocks the whole thread."""
    kind: str = ""
    """Calls of one kind are expected to cost alike: the same model and parameters, in the same role."""
    purpose: str = "search"
    in_trial: bool = True
    stream: bool = False
    outgrew: int = 0
    """The output limit of ours that cut this call's last answer."""


class Reservation(NamedTuple):
    """A call may be sent. Its cache entry is claimed and its cost reserved on disk, until `settle`."""

    id: int
    output_limit: int | None = None
    """The limit to send it with, which is below any of its own."""


class Pause(NamedTuple):
    """The provider asked for quiet. Ask again after this long."""

    seconds: float


class Busy(NamedTuple):
    """The same call or tool is in flight for another trial. Wait for `released(key)`, then ask again."""

    key: bytes


class Refusal(NamedTuple):
    reason: str


Admission: TypeAlias = CachedCall | Reservation | Pause | Busy | Refusal


class Bill(NamedTuple):
    purpose: str = "search"
    spent: float = 0.0
    output_tokens: int | None = None
    """None when the provider did no work."""
    key: bytes | None = None
    entry: CachedCall | None = None
    slow_down: float | None = None
    """After a 429: the seconds of quiet that the provider asked for."""
    confirmed: bool = True
    """False when the usage never arrived. What `spent` leaves of the reservation then stays against the cap."""
    cut_short: bool = False
    """The answer wasn't seen to its end, so it says nothing of how long answers are."""
    outgrown: bool = False
    """The reservation's output limit cut the answer."""


class ResultAsk(NamedTuple):
    """A trial wants the result of a tool that is replayed."""

    holder: str
    key: bytes
    thread: str
    blocking: bool
    cache: bool
    """Whether the results of earlier searches will do."""


class KeptResult(NamedTuple):
    entry: CachedCall
    trusted: bool
    """It was made in this search, and is never stored."""


class Broker(Protocol):
    """Each method answers at once or with a future. It is called from any thread."""

    @property
    def capped(self) -> bool:
        """Whether there is a budget."""

    def admit(self, ask: Ask) -> Admission | Future[Admission]: ...

    def released(self, key: bytes) -> Future[None]: ...

    def settle(self, ticket: Reservation | None, bill: Bill) -> Future[None] | None:
        """Record a bill durably and free its reservation, which a `charge` lacks.

        An unconfirmed bill may be followed by a correction on the same reservation, whose `spent` is the difference.
        """

    def claim_result(self, ask: ResultAsk) -> KeptResult | bool | Busy | Future[KeptResult | bool | Busy]:
        """The result; True to run the tool and then `keep_result`; or False to just run it."""

    def keep_result(
        self, ask: ResultAsk, outcome: KeptResult | bool | None, purpose: str = "search"
    ) -> Future[None] | None:
        """End a claim. With None the next trial runs the tool, and with False they all do."""

    def stall(self, ticket: Reservation) -> None:
        """This call is a stream that nobody is reading, so it may not end until its holder's other calls are let go."""

    def withdraw(self, holder: str) -> None:
        """Refuse whatever this holder is waiting for, and end its claims on tools' results."""

    def forfeit(self, holder: str, purpose: str) -> int:
        """The holder's process is lost. Leave its calls in flight unconfirmed, and return how many they were."""

    def remaining(self) -> float | None: ...
