"""Model calls that can be noticed, and neither swapped nor counted."""

import asyncio
import contextlib
import functools
import json
import multiprocessing
import subprocess
import sys
import urllib.request
import warnings
from concurrent.futures import ProcessPoolExecutor

import aiohttp
import boto3
import botocore.exceptions
import httpx
import pytest
import requests
import urllib3

import rolecast
from core.engine.search.helpers import ask, both, search, serve
from rolecast import RolecastWarning, UsageError, role

MESSAGES = [{"role": "user", "content": "q"}]


def through_urllib3(url, model):
    body = {"model": model, "messages": MESSAGES}
    return urllib3.request("POST", f"{url}/chat/completions", json=body).json()["model"]


def through_urllib(url, model):
    body = json.dumps({"model": model, "messages": MESSAGES}).encode()
    with urllib.request.urlopen(f"{url}/chat/completions", body) as response:
        return json.load(response)["model"]


def converse_through_aiohttp(url, model):
    async def post():
        async with aiohttp.ClientSession(f"{url}/") as session:
            await session.post(f"model/{model}/converse", json={"messages": MESSAGES})
            return model

    return asyncio.run(post())


@functools.cache
def bedrock(url):
    return boto3.client(
        "bedrock-runtime", "us-east-1", endpoint_url=url, aws_access_key_id="none", aws_secret_access_key="none"
    )


def through_boto3(url, model):
    with contextlib.suppress(botocore.exceptions.ClientError):  # The scripted provider has no InvokeModel.
        bedrock(url).invoke_model(modelId=model, body=json.dumps({"messages": MESSAGES}))
    return model


def in_ollamas_format(url, model):
    httpx.post(f"{url}/api/chat", json={"model": model, "messages": MESSAGES}, verify=False)
    return model


def through_httpx(url, model):
    body = {"model": model, "messages": MESSAGES}
    return httpx.post(f"{url}/chat/completions", json=body, verify=False).json()["model"]


def then_raising(url, model):
    raise KeyError(through_httpx(url, model))


@pytest.fixture(scope="module")
def executor():
    """Made before any search."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        executor.submit(int).result()
        yield executor


@pytest.fixture
def pool():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        yield pool


@pytest.fixture
def provider():
    with serve() as provider:
        yield provider


@pytest.fixture(params=["urllib3", "urllib", "aiohttp", "boto3", "ollama", "executor", "raising job"])
def call(request, executor, provider):
    way = {
        "urllib3": through_urllib3,
        "urllib": through_urllib,
        "aiohttp": converse_through_aiohttp,
        "boto3": through_boto3,
        "ollama": in_ollamas_format,
        "executor": lambda *args: executor.submit(through_httpx, *args).result(),
        "raising job": lambda *args: executor.submit(then_raising, *args).exception().args[0],
    }[request.param]
    return role("solver")(lambda question, model="base": way(provider.base_url, model))


def test_a_role_that_cannot_be_swapped_stops_the_search_at_its_first_call(call, provider):
    with pytest.raises(UsageError, match=r"Role 'solver' calls base .*model_for\('solver'\)"):
        search(provider, call, 50, models={"solver": both(provider)}, concurrency=1)
    assert len(provider.ledger) <= 1


def test_another_roles_cost_is_unknown_and_an_error_under_a_budget(call, provider):
    def agent(question):
        return call(question) and ask(provider, question)

    result = search(provider, agent, 2, budget=float("inf"))
    assert (result.best.score, result.best.cost) == (1, None)
    assert any("Role 'solver' calls base" in note for note in result.notes)
    with pytest.raises(UsageError, match="Role 'solver' calls base") as stopped:
        search(provider, agent, 50, budget=1, concurrency=1)
    assert not stopped.value.result.trials


def test_an_agent_may_swap_and_charge_by_hand(call, provider):
    def agent(question):
        answer = call(question, rolecast.model_for("solver").id)
        rolecast.charge(0.25)
        return answer

    result = search(provider, agent, 1, models={"solver": both(provider)}, budget=1)
    assert {(trial.output, trial.cost) for trial in result.trials} == {("weak", 0.25), ("strong", 0.25)}
    assert not any("calls" in note for note in result.notes)
    with warnings.catch_warnings(action="error", category=RolecastWarning):
        assert rolecast.use({"solver": "weak"}).run(agent, "q").cost == 0.25


def test_in_production_the_cost_is_unknown_with_one_warning(call, provider):
    deployment = rolecast.use({"solver": provider.model("weak")})
    with pytest.warns(RolecastWarning, match="Role 'solver' calls base") as caught:
        runs = [deployment.run(call, "q") for _ in range(3)]
    assert [(run.output, run.cost, len(run.calls)) for run in runs] == [("base", None, 1)] * 3
    assert sum(warning.category is RolecastWarning for warning in caught) == 1
    with pytest.warns(RolecastWarning, match="Role 'solver' calls base"), rolecast.use({"solver": "weak"}):
        call("q")


def test_other_traffic_and_jobs_pass_untouched(provider, executor, pool):
    def agent(question):
        requests.get(f"{provider.base_url}/chat/completions")
        requests.post(f"{provider.url}/channels/1/messages", json={"text": "hello"})
        requests.post(f"{provider.url}/api/chat", json={"messages": MESSAGES})
        requests.post(f"{provider.url}/model/3/invoke", data=iter([b"an upload"]))
        return [ask(provider, question), executor.submit(abs, -1).result(), *pool.imap(abs, [-2])]

    result = search(provider, agent, 1, budget=1)
    assert (result.trials[0].output, len(result.trials[0].calls)) == (["yes", 1, 2], 1)


@pytest.mark.parametrize("made", ["before", "in the run"])
def test_calls_in_a_multiprocessing_pool_stop_a_search_and_warn_in_production(provider, request, made):
    earlier = made == "before" and request.getfixturevalue("pool")

    def agent(question):
        fork = multiprocessing.get_context("fork")
        with contextlib.nullcontext(earlier) if earlier else fork.Pool(1) as pool:
            return pool.starmap(through_httpx, [(provider.base_url, "base")])[0]

    with pytest.raises(UsageError, match=r"multiprocessing\.Pool.*ProcessPoolExecutor"):
        search(provider, agent, 50, concurrency=1)
    assert len(provider.ledger) <= 1
    with pytest.warns(RolecastWarning, match=r"multiprocessing\.Pool"):
        rolecast.use({"agent": "weak"}).run(agent, "q")


def test_a_search_beside_a_multiprocessing_pool_says_that_it_cannot_see_into_it(provider, pool):
    assert any("multiprocessing.Pool" in note for note in search(provider).notes)


def test_a_pool_forked_in_one_run_never_gives_its_model_to_another(provider):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool, pytest.warns(RolecastWarning):

        def agent(question):
            return pool.submit(through_httpx, provider.base_url, "base").result()

        runs = [rolecast.use({"agent": model}).run(agent, "q") for model in ("weak", "strong")]
    assert [(run.output, run.cost) for run in runs] == [("base", None)] * 2


def test_a_transport_is_hooked_when_the_application_imports_it_and_not_before(provider):
    program = f"""
import sys, rolecast
deployment = rolecast.use({{}})
assert not {{"urllib3", "aiohttp", "requests", "botocore"}} & sys.modules.keys()
import urllib3
body = {{"model": "base", "messages": {MESSAGES}}}
print(deployment.run(lambda url: urllib3.request("POST", url, json=body), "{provider.base_url}/chat/completions").cost)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "None\n", done.stderr
