"""What each provider's errors mean for a search, and what the agent sees of them."""

import json
import queue

import httpx
import pytest

import rolecast
from integrations.http.helpers import (
    PRICES,
    VENDORS,
    ask,
    asker,
    bare,
    chat_reply,
    client_for,
    mock_client,
    trial_of,
    user,
)
from rolecast import Limits, RolecastError
from rolecast._adapters import ErrorResponse
from rolecast.testing import Fault, Provider

VENDOR_WIRES = ["chat", "messages", "gemini"]


@pytest.mark.parametrize("wire", VENDOR_WIRES)
def test_passing_faults_are_retried(wire):
    answers = iter([Fault.rate_limit(0.01), Fault.overloaded(), Fault.reset(), Fault.server_error(), "fine"])
    with Provider(lambda request: next(answers), prices=PRICES) as provider:
        trial = trial_of(asker(wire, provider), provider.model("small", VENDORS[wire]))
    assert (trial.output, trial.spent) == ("fine", pytest.approx(provider.billed))


@pytest.mark.parametrize("wire", VENDOR_WIRES)
def test_the_sdk_does_not_repeat_our_retries(wire):
    with Provider(lambda request: Fault.overloaded(), prices=PRICES) as provider:
        client, seen = client_for(wire, provider), queue.Queue()

        def agent(prompt):
            try:
                return ask(wire, client, prompt)
            except Exception as error:
                seen.put(error.response.headers["x-should-retry"])

        trial = trial_of(agent, bare("small"))
        # The trial ends at its verdict, which may be before the agent has heard.
        assert seen.get(timeout=60) == "false"
    assert (trial.status, len(provider.ledger)) == ("unavailable", 4)


@pytest.mark.parametrize("fault", [Fault.bad_key(), Fault.unknown_model(), Fault.quota()], ids=lambda f: f.kind)
@pytest.mark.parametrize("wire", VENDOR_WIRES)
def test_what_no_retry_can_cure_stops_the_search(wire, fault):
    with Provider(lambda request: fault, prices=PRICES) as provider, pytest.raises(RolecastError, match="answered 4"):
        trial_of(asker(wire, provider), bare("small"))
    assert len(provider.ledger) == 1


def test_a_timeout_is_an_outage():
    answers = iter([Fault.hang()])
    with Provider(lambda request: next(answers, "fine"), prices=PRICES) as provider:
        trial = trial_of(asker("chat", provider, timeout=0.3), bare("small"))
    assert trial.output == "fine"
    assert "ReadTimeout" in trial.calls[0].error
    assert trial.calls[0].estimated and trial.calls[0].spent > 0


def test_a_body_cut_after_its_200_is_billed_as_an_estimate_and_retried():
    answers = iter([Fault.cut_stream(), "fine"])
    with Provider(lambda request: next(answers), prices=PRICES) as provider:
        trial = trial_of(asker("chat", provider), bare("small"))
    assert [(call.estimated, call.spent > 0) for call in trial.calls] == [(True, True), (False, True)]


@pytest.mark.parametrize("bad", [{"json": {"error": {"code": 502, "message": "Upstream"}}}, {"html": "<p>Sign in"}])
def test_a_200_that_is_no_answer_is_retried(bad):
    replies = iter([httpx.Response(200, **bad), httpx.Response(200, json=chat_reply("fine"))])
    client = mock_client(lambda request: next(replies))
    body = {"model": "written", "messages": user("hi")}
    trial = trial_of(lambda _: client.post("http://own.test/chat/completions", json=body).json(), bare("small"))
    assert trial.output == chat_reply("fine")


@pytest.mark.parametrize("wire", VENDOR_WIRES)
def test_a_refusal_reaches_the_agent_as_itself(wire):
    with Provider(prices=PRICES) as provider:
        client, seen = client_for(wire, provider), queue.Queue()

        def agent(prompt):
            ask(wire, client, prompt)
            try:
                ask(wire, client, prompt)
            except rolecast.CallRefused as error:
                seen.put(str(error))

        trial_of(agent, bare("small"), limits=Limits(calls=1))
    assert "call" in seen.get(timeout=60)
    assert len(provider.ledger) == 1


def test_a_message_holds_no_key_and_no_control_characters():
    def handler(request):
        text = f"\x1b[2JBad key {request.headers['authorization'][7:]} or sk-proj-ab****cd at {request.url}"
        return httpx.Response(401, json={"error": {"message": text}})

    client = mock_client(handler, headers={"authorization": "Bearer hunter2hunter2"})
    url, body = "http://me:swordfish@own.test/chat/completions?key=opensesame", {"model": "x", "messages": []}
    with pytest.raises(RolecastError, match="Bad key") as caught:
        trial_of(lambda _: client.post(url, json=body), bare("small"))
    assert not [
        secret for secret in ("hunter2", "swordfish", "opensesame", "sk-", "\x1b") if secret in str(caught.value)
    ]


def test_under_a_plain_deployment_the_sdk_keeps_its_own_retries():
    answers = iter([Fault.rate_limit(0.01), "fine"])
    with Provider(lambda request: next(answers), prices=PRICES) as provider, rolecast.use({"agent": bare("small")}):
        assert asker("chat", provider)("hi") == "fine"
    assert [(entry.model, entry.status) for entry in provider.ledger] == [("small", 429), ("small", 200)]


@pytest.mark.parametrize(
    "choice",
    [
        {"finish_reason": "error", "error": {"code": 502, "message": "The upstream failed."}},
        {"finish_reason": "insufficient_system_resource"},
    ],
)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_an_error_in_a_choice_is_neither_scored_nor_cached(choice, stream):
    replies = [chat_reply("", choices=[choice]), chat_reply("right")]

    def answer(request):
        reply = json.dumps(replies.pop(0))
        return httpx.Response(200, text=f"data: {reply}\n\n" if stream else reply)

    def agent(prompt):
        body = {"model": "written", "messages": user(prompt), "stream": stream}
        return "right" in mock_client(answer).post("http://own.test/chat/completions", json=body).text and prompt

    trials = [trial_of(agent, bare("small"), store="store") for _ in range(2)]
    assert [(trial.score, trial.calls[-1].cached) for trial in trials] == [(1, False), (1, True)]


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"type": "rate_limit_error", "details": {"error_code": "contract_spend_limit_reached"}}, "fatal"),
        (429, {"message": "Your organization has crossed its monthly usage threshold."}, "fatal"),
        (429, {"message": "Tokens per month limit reached."}, "fatal"),
        (400, {"type": "invalid_request_error", "details": {"error_code": "organization_on_hold"}}, "fatal"),
        (400, {"message": "This organization has been disabled."}, "fatal"),
        (429, {"message": "Your account is suspended."}, "fatal"),
        (429, {"type": "rate_limit_error", "details": {"error_code": "ramp_limit_exceeded"}}, "rate_limit"),
        (429, {"message": "Rate limit reached. A monthly plan has higher limits."}, "rate_limit"),
    ],
)
def test_a_spending_cap_or_a_hold_is_no_rate_limit(status, error, kind):
    assert ErrorResponse.read({"error": error}, status).kind == kind
