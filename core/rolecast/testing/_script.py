"""What a script is given, what it may answer, and the provider's own record of it."""

from __future__ import annotations

import base64
import json
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from rolecast._engine.domain.models import Price
from rolecast._engine.domain.records import Usage
from rolecast._util.errors import UsageError

Vendor: TypeAlias = Literal["openai", "anthropic", "google", "aws"]
_UNFINISHED = "This answer breaks off before the caller has had all of it."

_QUOTA = "You exceeded your current quota, please check your plan and billing details."

CHARS_PER_TOKEN = 4


@dataclass(frozen=True)
class ToolCall:
    """`arguments` given as a string are sent as they are, valid JSON or not, on the wires that carry a string."""

    name: str
    arguments: Mapping[str, Any] | str = field(default_factory=dict)
    id: str | None = None

    @property
    def as_text(self) -> str:
        return self.arguments if isinstance(self.arguments, str) else json.dumps(dict(self.arguments))


class Message(NamedTuple):
    """One message of a request, as its role and its text."""

    role: str
    """`system`, `user`, `assistant` or `tool`."""
    text: str


class ToolResult(str):
    """What a tool returned, as text, with the `name` of the tool."""

    name: str

    def __new__(cls, text: str, name: str = "") -> ToolResult:
        result = super().__new__(cls, text)
        result.name = name
        return result


@dataclass
class Request:
    """A request, in the same terms whatever its wire format."""

    model: str
    wire: str
    path: str
    body: dict[str, Any] = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    """With lower-case names."""
    stream: bool = False
    messages: list[Message] = field(default_factory=list)
    tools: dict[str, Any] = field(default_factory=dict)
    """Each tool's name, to the JSON schema of its arguments."""
    tool_choice: str | None = None
    """`auto`, `none`, `required` or the name of a tool."""
    tool_results: list[ToolResult] = field(default_factory=list)
    schema: dict[str, Any] | None = None
    """The JSON schema that the answer should fit. Empty where any JSON will do."""
    max_tokens: int | None = None
    n: int = 1

    @property
    def system(self) -> str:
        return "\n".join(text for role, text in self.messages if role == "system")

    @property
    def prompt(self) -> str:
        """The last thing that the user said."""
        return next((text for role, text in reversed(self.messages) if role == "user"), "")

    @property
    def text(self) -> str:
        """All messages, the system's and tools' included."""
        return "\n".join(text for _, text in self.messages if text)


@dataclass(frozen=True)
class Reply:
    """An answer. `delay` is waited before its first byte, and `chunk_delay` between the events of a stream.

    `reasoning` is the tokens thought before it, which count against the request's limit.
    """

    text: str = ""
    _: KW_ONLY
    tool_calls: Sequence[ToolCall] = ()
    usage: Usage | tuple[int, ...] | Mapping[str, int] | None = None
    delay: float = 0.0
    chunk_delay: float = 0.0
    reasoning: int = 0


def as_reply(value: object) -> Reply:
    if isinstance(value, Reply):
        return value
    if isinstance(value, str):
        return Reply(value)
    if isinstance(value, dict):
        return Reply(json.dumps(value))
    if isinstance(value, ToolCall):
        return Reply(tool_calls=[value])
    if isinstance(value, (list, tuple)) and all(isinstance(call, ToolCall) for call in value):
        return Reply(tool_calls=value)
    raise UsageError(f"The script returned {value!r}. Return a str, dict, ToolCall, list of ToolCalls, Reply or Fault.")


@dataclass(frozen=True)
class Fault:
    """Return one from a script in place of an answer. Build it with a class method."""

    kind: str
    message: str = ""
    status: int | None = None
    retry_after: float | None = None
    seconds: float | None = None
    reply: Reply | str | None = None
    param: str | None = None
    code: str | None = None

    @classmethod
    def rate_limit(cls, retry_after: float | None = None) -> Fault:
        return cls("rate_limit", "Rate limit reached. Please try again later.", retry_after=retry_after)

    @classmethod
    def server_error(cls, status: int = 500) -> Fault:
        return cls("server_error", "The server had an error while processing your request.", status)

    @classmethod
    def overloaded(cls) -> Fault:
        return cls("overloaded", "Overloaded")

    @classmethod
    def reset(cls, reply: Reply | str | None = None) -> Fault:
        """Drop the connection without an answer, after billing `reply` if there is one."""
        return cls("reset", reply=reply)

    @classmethod
    def cut_stream(cls, reply: Reply | str = _UNFINISHED) -> Fault:
        """Drop the connection halfway through `reply`, streamed or not."""
        return cls("cut_stream", reply=reply)

    @classmethod
    def error_in_stream(cls, reply: Reply | str = _UNFINISHED) -> Fault:
        """Stream half of `reply`, then an error event. A call that isn't streamed gets a 500."""
        return cls("error_in_stream", cls.server_error().message, reply=reply)

    @classmethod
    def hang(cls, seconds: float | None = None) -> Fault:
        """Say nothing until the client gives up, or `seconds` pass and the connection is dropped."""
        return cls("hang", seconds=seconds)

    @classmethod
    def bad_key(cls) -> Fault:
        return cls("bad_key")

    @classmethod
    def unknown_model(cls) -> Fault:
        return cls("unknown_model")

    @classmethod
    def quota(cls) -> Fault:
        return cls("quota")

    @classmethod
    def rejected(cls, message: str = "The request was rejected.", *, code: str | None = None) -> Fault:
        """A 400, as for a prompt that is too long."""
        return cls("rejected", message, code=code)


class Refused(Exception):
    """Raised by a check on a request that a real provider would answer with a 400."""

    def __init__(self, message: str, param: str | None = None, code: str | None = None) -> None:
        self.fault = Fault("rejected", message, param=param, code=code)


class _Shape(NamedTuple):
    status: int
    type: str
    code: str | None = None
    message: str = ""


# Clients tell some of these apart by their wording alone, so it is the vendors' own.
_SHAPES: dict[Vendor, dict[str, _Shape]] = {
    "openai": {
        "rate_limit": _Shape(429, "requests", "rate_limit_exceeded"),
        "server_error": _Shape(500, "server_error"),
        "overloaded": _Shape(503, "server_error"),
        "bad_key": _Shape(401, "invalid_request_error", "invalid_api_key", "Incorrect API key provided."),
        "unknown_model": _Shape(
            404,
            "invalid_request_error",
            "model_not_found",
            "The model `{model}` does not exist or you do not have access to it.",
        ),
        "quota": _Shape(429, "insufficient_quota", "insufficient_quota", _QUOTA),
        "rejected": _Shape(400, "invalid_request_error"),
    },
    "anthropic": {
        "rate_limit": _Shape(429, "rate_limit_error"),
        "server_error": _Shape(500, "api_error"),
        "overloaded": _Shape(529, "overloaded_error"),
        "bad_key": _Shape(401, "authentication_error", None, "invalid x-api-key"),
        "unknown_model": _Shape(404, "not_found_error", None, "model: {model}"),
        "quota": _Shape(
            400, "invalid_request_error", None, "Your credit balance is too low to access the Anthropic API."
        ),
        "rejected": _Shape(400, "invalid_request_error"),
    },
    "google": {
        "rate_limit": _Shape(429, "RESOURCE_EXHAUSTED", "GenerateRequestsPerMinutePerProjectPerModel", _QUOTA),
        "server_error": _Shape(500, "INTERNAL"),
        "overloaded": _Shape(503, "UNAVAILABLE", None, "The model is overloaded. Please try again later."),
        "bad_key": _Shape(
            400, "INVALID_ARGUMENT", "API_KEY_INVALID", "API key not valid. Please pass a valid API key."
        ),
        "unknown_model": _Shape(404, "NOT_FOUND", None, "models/{model} is not found for API version v1beta."),
        "quota": _Shape(429, "RESOURCE_EXHAUSTED", "GenerateRequestsPerDayPerProjectPerModel", _QUOTA),
        "rejected": _Shape(400, "INVALID_ARGUMENT"),
    },
    "aws": {
        "rate_limit": _Shape(429, "ThrottlingException", None, "Too many requests, please wait before trying again."),
        "server_error": _Shape(500, "InternalServerException"),
        "overloaded": _Shape(503, "ServiceUnavailableException"),
        "bad_key": _Shape(
            403, "UnrecognizedClientException", None, "The security token included in the request is invalid."
        ),
        "unknown_model": _Shape(400, "ValidationException", None, "The provided model identifier is invalid."),
        "quota": _Shape(400, "ServiceQuotaExceededException", None, "Your request exceeds the service quota."),
        "rejected": _Shape(400, "ValidationException"),
    },
}


def error_response(fault: Fault, vendor: Vendor, model: str) -> tuple[int, dict[str, str], dict[str, Any]]:
    """The status, headers and body with which this vendor reports the fault."""
    shape = _SHAPES[vendor]["server_error" if fault.kind == "error_in_stream" else fault.kind]
    status, message = fault.status or shape.status, shape.message.format(model=model) or fault.message
    if vendor == "google":
        error = {"code": status, "message": message, "status": shape.type, "details": _google_details(fault, shape)}
        return status, {}, {"error": error}
    headers = {} if fault.retry_after is None else {"retry-after": f"{fault.retry_after:g}"}
    if vendor == "aws":
        return status, headers | {"x-amzn-errortype": shape.type}, {"message": message}
    if vendor == "anthropic":
        return status, headers, {"type": "error", "error": {"type": shape.type, "message": message}}
    error = {"message": message, "type": shape.type, "param": fault.param, "code": fault.code or shape.code}
    return status, headers, {"error": error}


def _google_details(fault: Fault, shape: _Shape) -> list[dict[str, Any]]:
    rpc = "type.googleapis.com/google.rpc."
    details: list[dict[str, Any]] = []
    if shape.status == 429:
        details.append({"@type": rpc + "QuotaFailure", "violations": [{"quotaId": shape.code}]})
    elif shape.code:
        details.append({"@type": rpc + "ErrorInfo", "reason": shape.code, "domain": "googleapis.com"})
    if fault.retry_after is not None:
        details.append({"@type": rpc + "RetryInfo", "retryDelay": f"{fault.retry_after:g}s"})
    return details


class Completion(NamedTuple):
    text: str
    tool_calls: list[ToolCall]
    truncated: bool
    state_field: str | None = None
    """Where its reasoning state goes, if it has any."""

    @property
    def state(self) -> str:
        """Base64, as Google's clients decode it."""
        return base64.urlsafe_b64encode(f"Why I call {self.tool_calls[0].as_text}".encode()).decode()

    @property
    def pieces(self) -> list[str]:
        """The text as it is streamed, a word at a time."""
        return re.findall(r"\S+\s*|\s+", self.text)


@dataclass
class Answer:
    id: str
    choices: list[Completion]
    usage: Usage


def make_answer(request: Request, replies: Sequence[Reply], state_field: str | None) -> Answer:
    """One reply for each choice asked for. The prompt is counted once."""
    choices, usages = zip(*(_choice(request, reply) for reply in replies), strict=True)
    usage = usages[0]._replace(output=sum(u.output for u in usages), reasoning=sum(u.reasoning for u in usages))
    with_state = [choice._replace(state_field=state_field) if choice.tool_calls else choice for choice in choices]
    return Answer(_new_id(), with_state, usage)


def _choice(request: Request, reply: Reply) -> tuple[Completion, Usage]:
    calls = [replace(call, id=call.id or f"call_{_new_id()}") for call in reply.tool_calls]
    if reply.usage is not None:
        return Completion(reply.text, calls, False), _as_usage(reply.usage)
    given = _tokens(request.text + (json.dumps(request.tools) if request.tools else ""))
    written = _tokens(reply.text + "".join(call.name + call.as_text for call in calls))
    if (limit := request.max_tokens) is not None and reply.reasoning + written > limit:
        thought = min(reply.reasoning, limit)
        text = reply.text[: (limit - thought) * CHARS_PER_TOKEN]
        return Completion(text, [], True), Usage(given, limit, reasoning=thought)
    return Completion(reply.text, calls, False), Usage(given, reply.reasoning + written, reasoning=reply.reasoning)


def _as_usage(value: tuple[int, ...] | Mapping[str, int]) -> Usage:
    usage = Usage(**value) if isinstance(value, Mapping) else Usage(*value)
    if min(usage) < 0 or usage.cache_read + usage.cache_write > usage.input or usage.reasoning > usage.output:
        raise UsageError(f"{usage} can't be: input includes the cached tokens, and output the reasoning ones.")
    return usage


def _tokens(text: str) -> int:
    return max(1, -(-len(text) // CHARS_PER_TOKEN))


def _new_id() -> str:
    return uuid.uuid4().hex[:24]


@dataclass
class Entry:
    """One request. It is entered on arrival, and complete before the client has the last byte of its answer."""

    request: Request = field(repr=False)
    api_key: str | None
    started: float
    """By `time.monotonic`."""
    ended: float | None = None
    status: int | None = None
    """None where no status was sent."""
    usage: Usage = field(default_factory=Usage)
    cost: float | None = 0.0
    """None for an answer from a model without a price."""
    fault: str | None = None
    """The name of the `Fault` method, for refusals too."""

    @property
    def model(self) -> str:
        return self.request.model

    @property
    def wire(self) -> str:
        return self.request.wire

    @property
    def path(self) -> str:
        return self.request.path

    @property
    def body(self) -> dict[str, Any]:
        return self.request.body

    @property
    def headers(self) -> dict[str, str]:
        return self.request.headers

    @property
    def prompt(self) -> str:
        return self.request.prompt

    @property
    def stream(self) -> bool:
        return self.request.stream

    def __repr__(self) -> str:
        return f"Entry({self.model!r}, {self.wire}, {self.prompt[:40]!r}, status={self.status}, cost={self.cost})"


def bill(usage: Usage, price: Price) -> float:
    """Dollars: every token at the plain rate, then the difference for those that have a rate of their own."""
    total = usage.input * price.input + usage.output * price.output
    for tokens, rate, plain in (
        (usage.cache_read, price.cache_read, price.input),
        (usage.cache_write, price.cache_write, price.input),
        (usage.reasoning, price.reasoning, price.output),
    ):
        if rate is not None:
            total += tokens * (rate - plain)
    return total / 1_000_000
