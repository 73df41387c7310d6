"""Reads providers' errors, tells them from an agent's own, and decides what each means for a search."""

from __future__ import annotations

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, TypeVar

from rolecast._engine.calls.exchange import Fault, FaultKind
from rolecast._engine.calls.redaction import redact
from rolecast._util.errors import RolecastError

_LONGEST_MESSAGE = 4096
# A 402 for calls in flight that might together pass the balance: openrouter.ai/docs/use-cases/limits
_IN_FLIGHT = "openrouter_in_flight_budget"

T = TypeVar("T")

# Errors that come with no response. Classes go by name, so that none of these libraries need be installed.
_KIND_OF_CLASS: dict[str, FaultKind] = {
    **dict.fromkeys(("NoCredentialsError", "PartialCredentialsError", "TokenRetrievalError"), "fatal"),  # botocore
    **dict.fromkeys(("HTTPClientError", "ConnectionClosedError"), "outage"),  # botocore, websockets
    **dict.fromkeys(("ConnectionError", "TransportError", "ProtocolError"), "outage"),  # Python, httpx, urllib3
    **dict.fromkeys(("ClientConnectionError", "ClientPayloadError"), "outage"),  # aiohttp
    **dict.fromkeys(("ServiceRequestError", "ServiceResponseError"), "outage"),  # Azure
    "APIConnectionError": "outage",  # OpenAI, Anthropic
}
_NEVER_CONNECTED = {
    **dict.fromkeys(("ConnectionRefusedError", "gaierror", "ConnectError", "ConnectTimeout", "PoolTimeout"), True),
    **dict.fromkeys(("EndpointConnectionError", "ConnectTimeoutError", "NewConnectionError"), True),
    **dict.fromkeys(("ClientConnectorError", "ServiceRequestError"), True),
}
# LangChain's errors, which count only when the one that they wrap says nothing.
_STATUS_OF_WRAPPER = {
    **dict.fromkeys(("ModelInvalidRequestError", "ContextOverflowError"), 400),
    "ModelAuthenticationError": 401,
    "ModelPermissionDeniedError": 403,
    "ModelNotFoundError": 404,
    "ModelRateLimitError": 429,
    **dict.fromkeys(("ModelConnectionError", "ModelTimeoutError", "IncompleteStreamError", "ModelAPIError"), 500),
}
_LONGEST_CHAIN = 8  # A chain of causes may loop.


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


# Gemini words a per-minute limit as OpenAI words an empty account, so "exceeded your current quota" settles nothing.
_NO_MONEY = _any_of(
    r"insufficient[_ ](quota|balance|credits|funds)",
    r"billing_(error|hard_limit|not_active)",
    r"credit balance|credits are depleted|all available credits",
    r"specified (workspace )?API usage limits|spend(ing)?[_ ](limit|cap)",
    r"ServiceQuotaExceededException|(budget|key) limit exceeded",
    r"(exceed|reach|cross)\w* (\w+ ){0,2}monthly|monthly (\w+ ){1,4}(exceeded|reached)",
)
_ON_HOLD = _any_of(
    r"\b(account|organi[sz]ation)[_ ]((is|was|has been) )?(on[_ ]hold|suspended|deactivated|disabled|restricted)",
    r"access_terminated",
)
_LONG_QUOTA = _any_of(r"per[ -]?(day|month)", r"limit: 0\b")
_BAD_KEY = _any_of(
    r"api_key_invalid|invalid_api_key", r"(incorrect|invalid|pass a valid) api key", r"api key (not valid|expired)"
)
_NO_MODEL = _any_of(
    r"model_not_found|model_decommissioned|DeploymentNotFound|unknown[_ ]model|invalid[_ ]model\b",
    r"not a valid model|model not exist|unexpected model name|\bmodel\b\S* (\S+ )?(does not exist|not found)",
    r"FAILED_PRECONDITION|model identifier is invalid",
    # It exists, but not for this account or at this endpoint.
    r"model_not_(available|supported)|unavailable_model|non-serverless|on-demand throughput|model_terms_required",
    r"not a chat model|only supported in v1/responses|operation does not work with the specified model",
    r"\bmodel\b\S* (\S+ )?(has been|was|is) (decommissioned|deprecated|retired|no longer|not (available|served))",
    r"supported (API )?model names are|no models? (is |are )?loaded",
)
# A 403 or 404 about something that this one request refers to or asks for.
_OF_THE_REQUEST = _any_of(
    r"previous.response|\b(item|response|conversation|container|vector store) with id|cachedContent|\bfile\b",
    r"flagged|moderation|no endpoints found that|logprobs",
    r"(content|prompt|input|message)s? (\w+ ){0,2}(violat|blocked|rejected)",
    r"content[_ ](policy|filter)|safety|guardrail",
)
_THROTTLED = _any_of("ThrottlingException")  # AWS sends it with a 400 too, and in streams.
# For errors that come after a 200, in a body or a stream.
_STATUS_OF_CODE = (
    (_any_of("rate.limit|too.many.requests|resource.exhausted"), 429),
    (_any_of("authentication|permission|unauthenticated"), 401),
    (_any_of("invalid|context.length|too.large|content.(filter|policy)|image_|tool_use_failed|bad.?request"), 400),
    (_any_of("ValidationException"), 400),
)


class ErrorResponse(NamedTuple):
    """An error that a provider sent. Every integration takes its `kind` from here, so all agree."""

    status: int
    message: str
    code: str
    """Every code, type and status name that was given."""
    param: str
    details: Any
    retry_after: float | None
    """The seconds that the provider asks us to wait."""

    @classmethod
    def read(cls, body: Any, status: int | None = None, headers: Mapping[str, str] | None = None) -> ErrorResponse:
        """`body` is bytes, JSON data or a message. `status` is None for an error that followed a 200."""
        error = _error_object(body)
        message = error.get("message") or error.get("Message") or error.get("detail") or error.get("error") or ""
        if not isinstance(message, str):
            message = json.dumps(message, ensure_ascii=False, default=str)
        if upstream := _upstream_message(error):
            message = f"{message}: {upstream}"
        param, details = str(error.get("param") or ""), error.get("details") or error.get("metadata")
        codes = [error.get(key) for key in ("code", "type", "status")]
        if isinstance(details, dict):  # Anthropic's type is only the status by name, and the cause is here.
            codes.append(details.get("error_code"))
        code = " ".join(each for each in codes if isinstance(each, str))
        headers = {name.lower(): str(value) for name, value in (headers or {}).items()}
        code = code or headers.get("x-amzn-errortype", "").partition(":")[0]
        if status is None:
            number = str(error.get("code"))
            named = next((status for pattern, status in _STATUS_OF_CODE if pattern.search(code)), 500)
            status = int(number) if re.fullmatch(r"[45][0-9][0-9]", number) else named
        return cls(status, message[:_LONGEST_MESSAGE], code, param, details, _retry_after(headers, details))

    @property
    def gateway_gave_up(self) -> bool:
        """A proxy stopped waiting for the model, which may work on and bill."""
        return self.status in (504, 524)

    @property
    def kind(self) -> FaultKind:
        text = f"{self.code} {self.message}"
        if self.status == 402 and (self.retry_after is not None or _IN_FLIGHT in str(self.details)):
            return "rate_limit"
        if self.status == 402 or _NO_MONEY.search(text) or _ON_HOLD.search(text):
            return "fatal"
        if self.status == 429 or _THROTTLED.search(self.code):
            if "request too large" in text.lower():  # Over the per-minute limit by itself, so waiting can't help.
                return "rejected"
            return "fatal" if _LONG_QUOTA.search(f"{text} {self.details}") else "rate_limit"
        if self.status in (408, 409, 424, 425, 498, 499) or self.status >= 500:
            return "outage"
        if self.status in (403, 404):
            return "rejected" if _OF_THE_REQUEST.search(text) and "model_not_found" not in text else "fatal"
        if self.status in (401, 405, 407, 410) or self.status < 400:
            return "fatal"
        return "fatal" if _BAD_KEY.search(f"{text} {self.details}") or _NO_MODEL.search(text) else "rejected"


def _error_object(body: Any) -> dict[str, Any]:
    data = body
    if isinstance(body, bytes):
        data = body = body.decode(errors="replace")
        with suppress(ValueError, RecursionError):
            data = json.loads(body)
    if isinstance(data, list) and data:  # Gemini's compatible endpoint wraps the error in a list.
        data = data[0]
    if not isinstance(data, dict):
        return {"message": body}
    return inner if isinstance(inner := data.get("error"), dict) else data


def _upstream_message(error: dict[str, Any]) -> str:
    """OpenRouter says only "Provider returned error", and keeps that provider's own body in `metadata.raw`."""
    metadata = error.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    return ErrorResponse.read(raw.encode(errors="replace") if isinstance(raw, str) else raw, 400).message if raw else ""


def _retry_after(headers: Mapping[str, str], details: Any) -> float | None:
    items = details if isinstance(details, list) else []
    delay = next((item["retryDelay"] for item in items if isinstance(item, dict) and item.get("retryDelay")), "")
    for text, scale in (
        (headers.get("retry-after-ms"), 0.001),
        (headers.get("retry-after"), 1.0),
        (str(delay).removesuffix("s"), 1.0),
    ):
        if text and (seconds := _seconds(text, scale)) is not None and math.isfinite(seconds):
            return max(0.0, seconds)
    return None


def _seconds(text: str, scale: float) -> float | None:
    try:
        return float(text) * scale
    except ValueError:
        try:
            return parsedate_to_datetime(text).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None


def fault_of(error: Exception) -> Fault[Any] | None:
    """What a client's exception means, by the same rules as a response on the wire. None if it is the agent's own."""
    chain: list[BaseException] = [error]
    while (cause := chain[-1].__cause__) and len(chain) < _LONGEST_CHAIN:
        chain.append(cause)
    if any(isinstance(each, RolecastError) for each in chain):
        return None

    def fault(cause: BaseException, kind: FaultKind, retry_after: float | None = None) -> Fault[Any]:
        return Fault(kind, redact(f"{type(cause).__name__}: {cause}"), error=error, retry_after=retry_after)

    for each in chain:
        if response := _response_in(each):
            refused = fault(each, response.kind, response.retry_after)
            refused.in_doubt = response.gateway_gave_up
            return refused
        if kind := _by_class(each, _KIND_OF_CLASS):
            lost = fault(each, kind)
            lost.in_doubt = kind == "outage" and not any(_by_class(one, _NEVER_CONNECTED) for one in chain)
            return lost
    for each in chain:
        if status := _by_class(each, _STATUS_OF_WRAPPER):
            return fault(each, ErrorResponse.read(str(each), status).kind)
    return None


def _by_class(error: BaseException, table: Mapping[str, T]) -> T | None:
    return next((table[base.__name__] for base in type(error).__mro__ if base.__name__ in table), None)


def _response_in(error: BaseException) -> ErrorResponse | None:
    response: Any = getattr(error, "response", None)
    if isinstance(response, dict) and isinstance(said := response.get("Error"), dict):  # botocore
        http = response.get("ResponseMetadata", {})
        body = {"code": said.get("Code"), "message": said.get("Message")}
        return ErrorResponse.read(body, _error_status(http.get("HTTPStatusCode")), http.get("HTTPHeaders"))
    statuses = (getattr(one, name, None) for one in (error, response) for name in ("status_code", "status", "code"))
    if (status := _error_status(*statuses)) is None:
        return None
    headers = getattr(response, "headers", None) or getattr(error, "headers", None)
    read = ErrorResponse.read(_body_of(error, response), status, headers)
    return read if read.message else read._replace(message=str(error))


def _error_status(*values: object) -> int | None:
    return next((value for value in values if isinstance(value, int) and 400 <= value < 600), None)


def _body_of(error: BaseException, response: Any) -> object:
    """OpenAI's and Anthropic's SDKs keep it as `body`, Google's as `details`, and HTTP libraries in the response."""
    bodies = [getattr(error, "body", None), getattr(error, "details", None)]
    with suppress(AttributeError, RuntimeError):  # There is none, or it is a stream that was never read.
        bodies.append(response.content)
    return next((body for body in bodies if body and isinstance(body, (dict, bytes))), None)
