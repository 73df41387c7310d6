import json
from pathlib import Path

import httpx
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rolecast
from core.engine.search.helpers import ask, search, serve
from rolecast._engine.calls.redaction import redact
from rolecast._tracing import as_json
from rolecast.testing import Fault

RANDOM = "q7Zx91LmN0pRs4TuV8wY"


@pytest.mark.parametrize(
    "shape",
    [
        *(f"{prefix}{{}}" for prefix in ("sk-", "sk-proj-", "gsk_", "AIza", "ghp_", "xoxb-", "hf_", "line\nsk-")),
        *(f"https://tool.example/s?q=a&{name}={{}}&n=2" for name in ("api_key", "key", "token", "sig", "apiKey")),
        "postgres://me:{}@db/prod",
        "Authorization: Bearer {}",
        '{{"x-api-key": "{}"}}',
        "AWS_SECRET_ACCESS_KEY={}",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.{}",
        "Incorrect API key provided: {}****abcd.",
    ],
)
def test_a_key_goes_from_text_and_from_json(shape):
    text = shape.format(RANDOM)
    assert RANDOM not in redact(text) and "[key]" in redact(text)
    assert json.loads(redact(json.dumps(text))) == redact(text) == redact(redact(text))


@pytest.mark.parametrize(
    "text",
    [
        "Use sk-learn, or sk-learn-compatible-estimators, for task-1234567890123456789.",
        "Bearer bonds and Bearer authentication differ.",
        "**Step one****Step two** and a card ending ****1234, rated *****",
        "git clone ssh://git@example.com/a.git, then https://example.com/?key=title&page_token=2",
        "ASIAPACIFICREGIONALS and hf_hub_download_with_retries",
        "password: required, api_key = os.environ['OPENAI_API_KEY']",
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8, order 123e4567-e89b-12d3-a456-426614174000",
        "Sort by customer_surname; none is needed.",
    ],
)
def test_ordinary_text_stays(text, monkeypatch):
    monkeypatch.setenv("SORT_KEY", "customer_surname")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    assert redact(text) == text


@given(st.lists(st.sampled_from([*"\"\\\n :=@/'é", "sk-", "://", "?key=", "api_key", "Bearer ", "****", RANDOM])))
def test_json_stays_json(pieces):
    assert list(json.loads(redact(json.dumps({"text": "".join(pieces)})))) == ["text"]


@pytest.fixture(params=["OPENAI_API_KEY", "SERPAPI_API_KEY", "GITHUB_TOKEN", "inline"])
def key(request, monkeypatch):
    """With no shape of its own, so only its variable or its use tells that it is one."""
    value = f"{request.param.lower()}-{RANDOM}"
    if request.param == "inline":
        with serve() as provider, rolecast.use({"agent": "weak"}, prices=provider.prices):
            client = openai.OpenAI(base_url=provider.base_url, api_key=value)
            client.chat.completions.create(model="weak", messages=[{"role": "user", "content": "q"}])
    else:
        monkeypatch.setenv(request.param, value)
    return value


def leaks(*texts):
    files = {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    files |= {text[:80]: text.encode() for text in texts}
    return [name for name, content in files.items() if RANDOM.encode() in content]


def test_no_key_is_stored_or_shown_and_no_score_changes(key):
    def agent(question):
        ask(provider, question)
        if question.startswith("tool"):
            httpx.post(f"{provider.base_url}/search/{key}", params={"auth": key}).raise_for_status()
        return {"answer": question, key: [f"401 for {key}"]}

    dataset = [(f"echo {key}", f"echo {key}"), (f"other {key}", "other [key]"), ("tool", "yes")]
    with serve() as provider:
        result = search(provider, agent, dataset=dataset)
    assert sorted((trial.status, trial.score) for trial in result.trials) == [("failed", 0), ("ok", 0), ("ok", 1)]
    result.report("report.html"), result.to_csv("result.csv")
    assert not leaks(str(result), result.details())
    assert not leaks(json.dumps(result.to_dict()), repr(list(result.trials)), as_json([key]))


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_that_repeats_a_key_is_bought_again_and_scores_the_same(stream, monkeypatch):
    monkeypatch.setenv("TOOL_API_KEY", RANDOM)
    with serve(lambda request: f"It is {RANDOM}") as provider:
        for _ in range(2):
            result = search(provider, lambda q: ask(provider, q, stream=stream), dataset=[("q", f"It is {RANDOM}")])
            assert result.best.score == 1
    assert len(provider.ledger) == 2 and rolecast.Store().cache_size().calls == 0


def test_a_reference_with_a_key_scores_the_same_when_the_study_continues(key):
    with serve() as provider:
        for repeats in (1, 2):
            result = search(provider, lambda q: ask(provider, q) + key, dataset=["q"], study="s", repeats=repeats)
    assert {trial.score for trial in result.trials} == {1} and not leaks()


def test_a_scorers_error_and_a_providers_hold_no_key(key):
    with serve() as provider:
        with pytest.raises(rolecast.SearchError, match="scorer failed") as raised:
            search(provider, lambda q: ask(provider, q) + key, score=lambda expected, output: int(output))
        provider.script = lambda request: Fault.rejected(f"Can't take {key}")
        result = search(provider, cache=False)
    assert "Can't take [key]" in result.trials[0].error and not leaks(str(raised.value))


def test_the_feedback_log_holds_no_key(key):
    feedback = rolecast.Feedback("feedback.sqlite")
    run = rolecast.use({}, feedback=feedback).run(lambda text: text, f"My key is {key}")
    feedback.record(run.id, correction=f"Revoke {key}")
    assert key in run.output and "Revoke [key]" in feedback.export("next.jsonl").read_text() and not leaks()
