"""What is particular to Bedrock's Converse: signatures, parameters, tools and cached tokens."""

import json

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError

import rolecast
from integrations.http.helpers import PRICES, bare, search, trial_of
from integrations.http.transports.clients import KEY, agent_of, bedrock, converse, through_boto3
from rolecast import Model, Price, UsageError
from rolecast._adapters import Usage
from rolecast.testing import Fault, Provider, Reply, ToolCall

NAMES = ["us.vendor.small-v1:0", "arn:aws:bedrock:us-east-1:1:inference-profile/small"]
PRICE = Price(1, 2, cache_read=0.1, cache_write=1.25)
TOOLS = {"tools": [{"toolSpec": {"name": "look_up", "inputSchema": {"json": {"type": "object"}}}}]}
CACHE_POINT = {"cachePoint": {"type": "default"}}


@pytest.fixture
def provider():
    with Provider(prices=PRICES | dict.fromkeys(["small", *NAMES], PRICE)) as provider:
        yield provider


@pytest.mark.parametrize("name", NAMES)
def test_the_swapped_call_has_a_valid_signature(provider, name):
    client, sent = bedrock(provider.url), []
    session = client._endpoint.http_session
    send, session.send = session.send, lambda request: sent.append(request) or send(request)
    trial_of(lambda prompt: converse(client, prompt), bare(f"bedrock:{name}", params={"temperature": 0}))

    (entry,), (request,) = provider.ledger, sent
    _, signed, signature = (part.partition("=")[2] for part in entry.headers["authorization"].split(", "))
    headers = {header: entry.headers[header] for header in signed.split(";")}
    received = AWSRequest("POST", provider.url + entry.request.path, headers, request.body)
    received.context["timestamp"] = entry.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(KEY, "dummy-secret", "dummy-token"), "bedrock", "us-east-1")
    canonical = signer.canonical_request(received)
    assert entry.model == name and json.loads(request.body) == entry.request.body
    assert signature == signer.signature(signer.string_to_sign(received, canonical), received)


def test_params_go_where_converse_has_them(provider):
    thinking = {"type": "enabled", "budget_tokens": 5}
    model = bare("bedrock:small", params={"max_tokens": 20, "top_p": 0.5, "thinking": thinking})
    trial_of(agent_of(through_boto3, provider), model)
    body = provider.ledger[0].request.body
    assert body["inferenceConfig"] == {"maxTokens": 20, "topP": 0.5}
    assert body["additionalModelRequestFields"] == {"thinking": thinking}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
def test_cached_tokens_are_priced_as_the_provider_bills_them(provider, stream):
    provider.script = lambda request: Reply("hi", usage=Usage(1000, 10, cache_read=700, cache_write=200))
    trial = trial_of(agent_of(through_boto3, provider, stream=stream), Model("small", price=PRICE))
    assert trial.cost == pytest.approx(provider.billed) == pytest.approx((100 + 20 + 70 + 250) / 1e6)


def test_a_streamed_tool_call_comes_from_the_cache_event_for_event(provider, tmp_path):
    provider.script = lambda request: ToolCall("look_up", {"topic": "é"})
    client, seen = bedrock(provider.url), []

    def agent(prompt):
        messages = [{"role": "user", "content": [{"text": prompt}]}]
        seen.append(list(client.converse_stream(modelId="written", messages=messages, toolConfig=TOOLS)["stream"]))
        return prompt

    for _ in range(2):
        search(agent, bare("small"), store=tmp_path)
    assert len(provider.ledger) == 1 and seen[0] == seen[1]
    assert "look_up" in str(seen[0]) and {"messageStop": {"stopReason": "tool_use"}} in seen[0]


def test_production_gets_boto3s_own_error(provider):
    provider.script = lambda request: Fault.rejected("Too long.")
    client = bedrock(provider.url)
    with rolecast.use({"agent": bare("small")}), pytest.raises(ClientError, match="Too long") as raised:
        converse(client, "hi")
    assert isinstance(raised.value, client.exceptions.ValidationException)


def test_a_candidate_that_doesnt_speak_converse_is_refused_before_any_call(provider):
    with pytest.raises(UsageError, match="Bedrock Converse format can't go to"):
        search(agent_of(through_boto3, provider), provider.model("small", "openai"))
    assert not provider.ledger


def test_patterns_see_the_system_prompt_and_the_tools(provider):
    client, system = bedrock(provider.url), [{"text": "You help."}]
    roles = {"searcher": {"system": "You help", "tools": "^look_up$", "user": "^hi$"}, "helper": "You help"}
    with rolecast.use({"searcher": bare("small"), "helper": bare("large")}, roles=roles):
        converse(client, "hi", system=system, toolConfig=TOOLS)
        converse(client, "hi", system=system)
    assert [entry.model for entry in provider.ledger] == ["small", "large"]


@pytest.mark.parametrize("operation", ["converse", "converse_stream"])
def test_drafts_are_compared_by_their_tool_calls(provider, operation):
    one, two, unknown = ToolCall("look_up", {"topic": "a"}), ToolCall("look_up", {"topic": "b"}), ToolCall("guess", {})
    drafts = {"same": ([one, two], [two, one]), "other": (one, two), "bad": (unknown, unknown)}
    provider.script = lambda request: drafts[request.prompt][request.model == "small"]
    send, tools = getattr(bedrock(provider.url), operation), {"tools": [*TOOLS["tools"], CACHE_POINT]}

    def agent(prompt):
        reply = send(modelId="written", messages=[{"role": "user", "content": [{"text": prompt}]}], toolConfig=tools)
        return list(reply.get("stream", ()))

    deployment = rolecast.use({"agent": rolecast.Escalate(["small", "written"], to="large")})
    reasons = [deployment.run(agent, prompt).calls[-1].escalation.reason for prompt in drafts]
    assert reasons == [None, "disagreement", "unknown tool"]
