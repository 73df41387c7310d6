"""A provider's error means the same, whether it is seen on the wire or as some client's exception."""

import asyncio
import email.utils
import json
import time
from typing import NamedTuple

import anthropic
import botocore.exceptions
import httpx
import httpx2
import openai
import pytest
from google.genai import errors as google_errors
from langchain_core import exceptions as langchain_errors
from langchain_core.language_models import BaseChatModel

from rolecast import CallRefused
from rolecast._adapters import ChosenClient, ClientExchange, ErrorResponse, fault_of, redact
from rolecast._engine.calls.exchange import Choice
from rolecast_http._exchange import WireExchange, read_call
from rolecast_http._routes import Sender, route_of
from rolecast_langgraph._exchange import LangChainExchange
from rolecast_langgraph._preparing import ChatCall

URL = "http://own.test/chat/completions"


class Sent(NamedTuple):
    status: int
    error: object
    headers: dict

    def response(self, library):
        request = library.Request("POST", URL)
        return library.Response(self.status, json={"error": self.error}, headers=self.headers, request=request)


def from_sdk(client_class):
    def error(sent):
        transport = httpx2.MockTransport(lambda request: sent.response(httpx2))
        http = httpx2.Client(transport=transport)
        client = client_class(base_url=URL, api_key="none", max_retries=0, http_client=http)
        with client, pytest.raises((openai.APIStatusError, anthropic.APIStatusError)) as caught:
            client.post("/", cast_to=object)
        return caught.value

    return error


def from_google(sent):
    with pytest.raises(google_errors.APIError) as caught:
        google_errors.APIError.raise_error(sent.status, {"error": as_object(sent.error)}, sent.response(httpx))
    return caught.value


def from_langchain(sent):
    wrapper = langchain_errors.ModelAPIError("The call failed.")
    wrapper.__cause__ = from_google(sent)
    return wrapper


def from_httpx(sent):
    with pytest.raises(httpx.HTTPStatusError) as caught:
        sent.response(httpx).raise_for_status()
    return caught.value


def from_botocore(sent):
    said = {name.title(): value for name, value in as_object(sent.error).items()}
    metadata = {"HTTPStatusCode": sent.status, "HTTPHeaders": sent.headers}
    return botocore.exceptions.ClientError({"Error": said, "ResponseMetadata": metadata}, "Converse")


def as_object(error):
    return error if isinstance(error, dict) else {"message": error}


CLIENTS = {
    "openai": from_sdk(openai.OpenAI),
    "anthropic": from_sdk(anthropic.Anthropic),
    "google": from_google,
    "langchain": from_langchain,
    "httpx": from_httpx,
    "botocore": from_botocore,
}


def on_the_wire(sent):
    with httpx.Client(transport=httpx.MockTransport(lambda request: sent.response(httpx))) as client:
        request = client.build_request("POST", URL, json={"model": "m", "messages": []})
        sender = Sender(httpx, httpx.Client.send, client, {})
        exchange = WireExchange(sender, request, read_call(route_of(URL), request.content))
        exchange.request_for(None)
        return exchange.send()


def sent_by(exchange):
    choice = Choice("agent", None, None, False, exchange.prompt, None, print)
    exchange.chosen, exchange.choice, exchange.scope = exchange.pick(None), choice, None
    return asyncio.run(exchange.asend()) if exchange.is_async else exchange.send()


def in_langgraph(error):
    class Failing(BaseChatModel):
        _llm_type = "failing"

        def _generate(self, messages, stop=None, **kwargs):
            raise error

    return sent_by(LangChainExchange(ChatCall(Failing(), [], None, {}), None, is_async=False, streaming=False))


def in_an_async_client(error):
    """As AutoGen's and the Agents SDK's calls go."""

    class Failing(ClientExchange):
        answer_of = ends = chars_in = None

        def pick(self, model):
            return ChosenClient(None, over_http=False)

        async def call(self):
            raise error

    return sent_by(Failing(streaming=False))


FRAMEWORKS = [in_langgraph, in_an_async_client]


def on_every_route(sent):
    errors = {name: make(sent) for name, make in CLIENTS.items()}
    faults = {f"{name} {route.__name__}": route(error) for name, error in errors.items() for route in FRAMEWORKS}
    return {"wire": on_the_wire(sent), **faults}


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"message": "Request too large for gpt-4o on tokens per min (TPM)"}, "rejected"),
        (429, {"message": "Rate limit reached on tokens per day (TPD)"}, "fatal"),
        (429, {"message": "Quota exceeded for metric: free_tier_requests, limit: 0"}, "fatal"),
        (429, {"message": "Rate limit reached on requests per min. Add a payment method at /billing."}, "rate_limit"),
        (402, {"message": "Insufficient Balance"}, "fatal"),
        (400, {"message": "You have reached your specified API usage limits."}, "fatal"),
        (400, {"message": "Invalid model: x", "type": "invalid_model"}, "fatal"),
        (400, {"message": "This model's maximum context length is 8192 tokens."}, "rejected"),
        (400, {"message": "Previous response with id 'resp_1' not found."}, "rejected"),
        (404, {"message": "Item with id 'rs_1' not found."}, "rejected"),
        (404, {"message": "No endpoints found that support tool use."}, "rejected"),
        (404, "model 'x' not found, try pulling it first", "fatal"),
        (403, {"message": "Your input was flagged for violence."}, "rejected"),
        (403, {"message": "Country, region, or territory not supported"}, "fatal"),
        (413, {"message": "Request exceeds the maximum size"}, "rejected"),
        (408, None, "outage"),
        (409, {"message": "Conflict"}, "outage"),
        (403, {"message": "Your input was flagged by moderation."}, "rejected"),
        (429, {"message": "Too many requests", "code": "ThrottlingException"}, "rate_limit"),
        (400, {"message": "Rate exceeded", "code": "ThrottlingException"}, "rate_limit"),
        (429, {"message": "Too many tokens per day", "code": "ThrottlingException"}, "fatal"),
        (400, {"message": "Over the account's quota", "code": "ServiceQuotaExceededException"}, "fatal"),
        (400, {"message": "The provided model identifier is invalid.", "code": "ValidationException"}, "fatal"),
        (424, {"message": "The model failed", "code": "ModelErrorException"}, "outage"),
        (429, {"message": "You exceeded your current quota", "code": "insufficient_quota"}, "fatal"),
        (400, {"message": "API key not valid."}, "fatal"),
        (400, {"message": "Please pass a valid API key"}, "fatal"),
        (403, {"message": "Content violates usage guidelines.", "code": "permission-denied"}, "rejected"),
        (403, {"message": "You are not allowed to request logprobs from this model"}, "rejected"),
        (403, {"message": "Budget limit exceeded for this guardrail"}, "fatal"),
        (400, {"message": "Unable to access non-serverless model x.", "code": "model_not_available"}, "fatal"),
        (400, {"message": "Invocation of model ID x with on-demand throughput isn't supported."}, "fatal"),
        (400, {"message": "The model `x` has been decommissioned."}, "fatal"),
        (400, {"message": "`temperature` is deprecated for this model."}, "rejected"),
    ],
)
def test_the_verdict_is_the_same_on_every_route(status, error, kind):
    faults = on_every_route(Sent(status, error, {}))
    assert {route: fault.kind for route, fault in faults.items()} == dict.fromkeys(faults, kind)


def test_a_402_that_names_a_time_to_retry_passes():
    faults = on_every_route(Sent(402, {"message": "Retry after in-flight requests settle."}, {"retry-after": "2"}))
    assert {(fault.kind, fault.retry_after) for fault in faults.values()} == {("rate_limit", 2)}


@pytest.mark.parametrize("raw", ["Invalid model: x", '{"error": {"message": "Invalid model: x"}}'])
def test_a_gateway_is_judged_by_its_upstreams_words(raw):
    fault = on_the_wire(Sent(400, {"message": "Provider returned error", "metadata": {"raw": raw}}, {}))
    assert fault.kind == "fatal" and fault.message.endswith("Provider returned error: Invalid model: x")


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "Thu, 01 Jan 1970 00:00:00 GMT"}, 0),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "nan"}, None),
        ({}, None),
    ],
)
def test_the_wait_is_the_same_on_every_route(headers, seconds):
    faults = on_every_route(Sent(429, {"message": "Slow down"}, headers))
    assert {route: fault.retry_after for route, fault in faults.items()} == dict.fromkeys(faults, seconds)


def test_no_route_shows_a_key_or_a_control_character():
    keys = ["sk-proj-ab****cd", "gsk_abcdefgh", "AKIAABCDEFGH1234", "Bearer hunter2hunter2", "http://me:swordfish@host"]
    for fault in on_every_route(Sent(401, {"message": f"\x1b[2JBad {' '.join(keys)} {'long ' * 999}"}, {})).values():
        assert not [word for word in ("sk-", "gsk_", "AKIA", "hunter", "swordfish", "\x1b") if word in fault.message]
        assert len(fault.message) <= 600


def test_redacted_json_is_still_json():
    body = {"url": "http://host", "to": "a@b", "said": 'Sent "Bearer hunter2hunter2"', "own": "opensesame"}
    redacted = json.loads(redact(json.dumps(body, separators=(",", ":")), ["opensesame"]))
    assert redacted == body | {"said": 'Sent "Bearer [key]"', "own": "[key]"}


def test_a_wait_as_a_date_and_googles_details():
    date = email.utils.formatdate(time.time() + 3600, usegmt=True)
    assert ErrorResponse.read(b"", 429, {"retry-after": date}).retry_after == pytest.approx(3600, abs=60)
    assert ErrorResponse.read(b'[{"error": {"details": [{"retryDelay": "1.5s"}]}}]', 429).retry_after == 1.5
    details = [{"violations": [{"quotaId": "RequestsPerDay"}]}, {"retryDelay": "1.5s"}]
    sent = Sent(429, {"message": "You exceeded your current quota", "details": details}, {})
    for fault in (on_the_wire(sent), in_langgraph(from_langchain(sent))):
        assert (fault.kind, fault.retry_after) == ("fatal", 1.5)


@pytest.mark.parametrize("route", FRAMEWORKS)
@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (botocore.exceptions.NoCredentialsError(), "fatal"),
        (botocore.exceptions.ReadTimeoutError(endpoint_url=URL), "outage"),
        (botocore.exceptions.EventStreamError({"Error": {"Code": "throttlingException"}}, "Stream"), "rate_limit"),
        (botocore.exceptions.EventStreamError({"Error": {"Code": "validationException"}}, "Stream"), "rejected"),
        (botocore.exceptions.EventStreamError({"Error": {"Code": "modelStreamErrorException"}}, "Stream"), "outage"),
        (openai.APIConnectionError(request=httpx2.Request("POST", URL)), "outage"),
        (ConnectionResetError(), "outage"),
        (langchain_errors.ModelRateLimitError("Slow down"), "rate_limit"),
        (langchain_errors.ModelRateLimitError("Limit of requests per day"), "fatal"),
        (langchain_errors.ContextOverflowError("Too long"), "rejected"),
    ],
)
def test_errors_that_carry_no_status(route, error, kind):
    assert route(error).kind == kind


def test_the_agents_own_errors_and_ours_are_no_faults():
    wrapped = ConnectionError()
    wrapped.__cause__ = CallRefused("The budget is spent.")
    assert [fault_of(error) for error in (ValueError("429"), KeyError(404), wrapped)] == [None] * 3
