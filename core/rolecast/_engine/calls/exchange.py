"""The contract between an integration and the call path.

An integration wraps each model call that it intercepts in an `Exchange` and hands it to `perform` or `aperform`. The
call path chooses the model, consults the cache, reserves, retries, prices, stores and traces; the exchange knows only
how to build, send and read one kind of request.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, Self, TypeAlias, TypeVar

from rolecast._engine.calls.redaction import short_line
from rolecast._engine.domain.models import Adaptation, Model
from rolecast._engine.domain.prompts import Instructions, Message, Prompt
from rolecast._engine.domain.records import Usage
from rolecast._engine.domain.tools import Tool

if TYPE_CHECKING:
    from rolecast._engine.domain.examples import Lesson

R = TypeVar("R")

FaultKind: TypeAlias = Literal["rate_limit", "outage", "rejected", "fatal"]
"""`rate_limit` and `outage` (5xx, no connection) are retried, then leave the trial unavailable. `rejected` (the model
refused this request) fails the trial. `fatal` (bad key, unknown model, exhausted quota) stops the search."""


@dataclass(slots=True)
class Request:
    """The facts about a request, as it will be sent."""

    model: str
    """The name that the provider is asked for."""
    provider: str | None
    """A name from the table of providers, where known. It selects the price list."""
    endpoint: str
    """Where it goes, without credentials or query. Concurrency adapts per endpoint and model."""
    fingerprint: Callable[[], bytes | None]
    """All that can change the answer, and no secret; None if it can't be cached. Called only in a search.

    Where it is JSON, volatile text is left out of it."""
    input_tokens: Callable[[], int]
    """An upper bound where one can be had. Called only when the call is reserved or its usage goes missing."""
    max_output_tokens: int | None = None
    """The request's own bound, over all its choices."""
    kind: Literal["chat", "embedding"] = "chat"
    messages: Callable[[], Any] | None = None
    """The prompt as JSON data, for spans that opt in to content."""
    settings: str = ""
    """Those that change how long the answer is, such as a reasoning effort. The budget gives each its own room."""
    terms: Mapping[str, str | None] = field(default_factory=dict)
    """What it asks for that may have rates of its own, such as a `service_tier`."""
    presumed_tokens: int = 0
    """What input with no documented limit may count as, beyond its estimate in `input_tokens`."""
    digested: bool = False
    """The key holds the fingerprint's SHA-256 in its place, as the wire's stored keys do."""
    tools: Sequence[Any] = ()
    """Their definitions as JSON data, which a provider's prompt cache meets before `messages`."""
    hidden_input: bool = False
    """The provider adds input that the request doesn't show, so its prompt cache's hits are taken as billed."""
    unbounded_input: bool = False
    """`input_tokens` is only an estimate, as for hidden input, audio or a PDF."""
    stream: bool = False
    can_limit: bool = False
    """`Exchange.limit_output` works for it, and it may be sent twice."""
    choices: int = 1
    thinking_tokens: int = 0
    """A thinking budget, over all its choices, that an output limit must be above."""


@dataclass(frozen=True, slots=True)
class Item:
    """A part of a call that is priced by itself."""

    usage: Usage
    units: Mapping[str, int] = field(default_factory=dict)
    """Counts that `Usage` has no place for, by their names in genai-prices, such as `input_audio_tokens`."""
    model: str | None = None
    """Who did the work, if not the model that answered."""


@dataclass(frozen=True, slots=True)
class Receipt:
    """What an answer says of its bill, beyond its `Usage`."""

    dollars: float | None = None
    """The whole bill, as the provider states it."""
    credits: float | None = None
    """The same with no currency named. It counts only for providers whose credit is known to be a dollar."""
    items: tuple[Item, ...] = ()
    """If there are any, they are priced in place of the answer's `usage`."""
    terms: Mapping[str, str | None] = field(default_factory=dict)
    """What was granted, besides the service tier, that may have rates of its own, such as a `speed`."""
    unpriced: tuple[str, ...] = ()
    """What is billed too, though the answer doesn't say how much of it. In the user's words."""


@dataclass(slots=True)
class Answer:
    """What came back."""

    usage: Usage | None
    """None if the provider sent none. It is then estimated, from `output_chars`, and flagged."""
    payload: Callable[[], bytes | None] | None = None
    """What `Exchange.replay` needs, with no header that could hold a secret. None if it must not be cached."""
    model: str | None = None
    """The name in the response."""
    output_chars: int = 0
    service_tier: str | None = None
    receipt: Receipt | None = None
    cut_off: bool = False
    """It ended at the limit on output tokens."""
    adaptations: tuple[Adaptation, ...] = ()
    """How the request that it answers differed from the agent's."""
    reply: Callable[[], Message] | None = None
    """Reads what it says, for the report and for suggesting escalations."""


@dataclass(slots=True)
class Reply(Generic[R]):
    """A call that was answered: the `response` for the agent, and the `answer` for the call path."""

    response: R
    answer: Answer


@dataclass(slots=True)
class Fault(Generic[R]):
    """A failed attempt. The last one's `error` is raised to the caller or, with no `error`, its `response` returned."""

    kind: FaultKind
    message: str
    """Shown and stored, so free of secrets: see `redact`. It is cut to one short line."""
    response: R | None = None
    error: BaseException | None = None
    retry_after: float | None = None
    billed: Answer | None = None
    """Set when the provider will charge for the attempt anyway, such as a body cut off after a 200."""
    in_doubt: bool = False
    """The provider may have had the request, and never refused it. Its reservation then stays against the cap."""

    def __post_init__(self) -> None:
        self.message = short_line(self.message)


@dataclass(slots=True)
class Resend:
    """The exchange has adapted its request to the model, so the call is reserved and sent anew."""

    request: Request
    wasted: Answer | None = None
    """An answer that was paid for and is of no use, as an output limit cut it."""


class OpenStream(Protocol):
    """The call path's side of a stream. The first of these calls counts, and later ones do nothing."""

    def finish(self, answer: Answer) -> None:
        """Call this before handing over the last event, so that paid work is stored first.

        It raises `CallRefused`, which the caller must get in place of that event, if our output limit cut the answer.
        """

    async def afinish(self, answer: Answer) -> None: ...

    def broke(self, so_far: Answer, message: str, kind: FaultKind = "outage") -> None:
        """The provider cut the stream or sent an error in it."""

    def abandon(self, so_far: Answer) -> None:
        """The caller closed the stream early."""


@dataclass(slots=True)
class Stream(Generic[R]):
    """A response that is still arriving. `open` builds what the caller gets, which reports to the `OpenStream`."""

    open: Callable[[OpenStream], R]
    so_far: Callable[[], Answer]
    """Asked if the trial ends with the stream still open."""


Outcome: TypeAlias = Reply[R] | Fault[R] | Stream[R] | Resend
"""What sending an exchange can give."""


class Exchange(ABC, Generic[R]):
    """One model call as the agent made it. `R` is what the agent's side gets back.

    This is for a request on the wire. A call to a framework's client is a `ClientExchange`.
    """

    swappable: bool = True
    """False for embeddings, which are metered and never swapped."""
    lesson: Lesson | None = None
    """What to show a model that has `examples`. It is set before `request_for`."""

    @abstractmethod
    def request_for(self, model: Model | None) -> Request:
        """Point the next `send` at `model`, or at what the agent wrote. It is called again on failover.

        Raises `UsageError` for a swap that can't be made, which stops a search.
        """

    def written_model(self) -> str | None:
        """The name of the model that the agent asked for. Asked before `request_for`."""
        return None

    def tools(self) -> Sequence[Tool | str]:
        """Those that the call offers to its model: by name, or described if they can't be intercepted."""
        prompt = self.prompt()
        return list(prompt.tools) if prompt else ()

    def instructions(self) -> Instructions | None:
        """Those of the call as the agent wrote it, for `roles=` to match. Asked only if needed."""
        return None

    def limit_output(self, tokens: int | None) -> None:
        """Give the next `send` this limit over all its choices, or its own for None. Only for one that `can_limit`.

        The limit is the budget's, so it must not change the `Request` or its fingerprint.
        """

    def send(self) -> Outcome[R]:
        """Make one attempt. An exception that escapes reaches the agent, and is its own failure."""
        raise NotImplementedError

    async def asend(self) -> Outcome[R]:
        raise NotImplementedError

    @abstractmethod
    def replay(self, payload: bytes) -> R:
        """Rebuild a response from a cached payload."""

    def reread(self, payload: bytes) -> Answer | None:
        """The answer in a cached payload, so that a hit is priced and flagged like the call itself."""
        return None

    # `Escalate` needs the rest.

    def prompt(self) -> Prompt | None:
        """The call as the agent wrote it. With None, its role can't use `Escalate`, and reports leave out its steps."""
        return None

    def for_draft(self) -> Self:
        """The same call, to be sent beside this one, and of which the agent may never hear."""
        return copy.copy(self)

    def read(self, response: R) -> tuple[R, Message]:
        """Read a response to its end. Returns one that the agent can still read from its start, and what it says."""
        raise NotImplementedError

    async def aread(self, response: R) -> tuple[R, Message]:
        """`read` for an async call."""
        raise NotImplementedError


@dataclass(slots=True)
class Choice:
    """The role and the model for one try at a call.

    While a framework's client runs, its scope holds the choice. The request that the client sends is then paid for
    under that choice, and leaves its result in the last fields.
    """

    role: str
    candidate: Model | None
    """What the role's route gave, which may be `AS_WRITTEN`. None if it has no route."""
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
    model: Model | None = field(init=False)
    """None for the model that the agent asked for."""

    def __post_init__(self) -> None:
        self.model = self.candidate if self.candidate and self.candidate._swaps else None
