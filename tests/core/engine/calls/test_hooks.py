"""When frameworks are hooked, and whom a broken adapter stops."""

import asyncio
import concurrent.futures
import functools
import subprocess
import sys
import textwrap
import threading
from importlib.metadata import EntryPoint

import agents
import httpx
import httpx2
import openai
import pytest
from agents.run import AgentRunner
from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.teams._group_chat._selector_group_chat import SelectorGroupChatManager
from autogen_ext.models.openai import OpenAIChatCompletionClient
from langchain_core.language_models import BaseChatModel
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph

import rolecast
from rolecast import Limits, Price, RolecastError, Unavailable, use
from rolecast._engine.calls import hooks
from rolecast._util.importing import registered
from rolecast.plugin import Integration
from rolecast.testing import Provider

pytestmark = pytest.mark.filterwarnings(
    "ignore::rolecast.RolecastWarning", "ignore:coroutine .* never awaited", "ignore:Resolved model"
)

PRELUDE = """
import sys, httpx, rolecast
base_url, client, new = sys.argv[1], httpx.Client(verify=False), rolecast.Model("new", price=rolecast.Price(1, 1))
def ask(question):
    body = {"model": "old", "messages": [{"role": "user", "content": question}]}
    return client.post(base_url + "/chat/completions", json=body).json()["choices"][0]["message"]["content"]
"""


def printed_by(code):
    """In a process of its own, where no framework is imported yet."""
    with Provider(lambda request: request.model) as provider:
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), provider.base_url]
        done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "is broken" in done.stderr) == (0, False), done.stderr
    return done.stdout.strip()


def test_frameworks_imported_inside_a_block_are_hooked():
    code = """
    import asyncio
    with rolecast.use({"solver": new}):
        from langchain.tools import tool  # Reaches LangGraph and langchain_core while it is partly imported.
        from langgraph.graph import StateGraph
        graph = StateGraph(str).add_node("solver", ask).set_entry_point("solver").compile()
        print(graph.invoke("q"))

        from agents import Agent, OpenAIChatCompletionsModel, Runner
        import openai
        model = OpenAIChatCompletionsModel("old", openai.AsyncOpenAI(base_url=base_url, api_key="k"))
        print(asyncio.run(Runner.run(Agent("solver", model=model), "q")).final_output)

        from autogen_agentchat.agents import AssistantAgent
        from autogen_ext.models.openai import OpenAIChatCompletionClient
        theirs = OpenAIChatCompletionClient(model="gpt-4o", base_url=base_url, api_key="k")
        print(asyncio.run(AssistantAgent("solver", theirs).run(task="q")).messages[-1].content)
    """
    assert printed_by(code).split() == ["new"] * 3


def test_only_what_the_application_imports_is_hooked_and_that_for_all_trials_at_once(tmp_path):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents/__init__.py").write_text(
        "from __main__ import ask\nAT_IMPORT = ask('q')\nclass Solver:\n    __call__ = lambda self, text: ask(text)"
    )
    code = """
    answer = rolecast.use({"agent": new}).run(ask, "q").output
    print(answer, [name for name in sys.modules if name.startswith(("lang", "autogen", "agents"))])

    with rolecast.use({"agent": new}) as deployment:
        import agents  # The project's own, and no framework.
    print(agents.AT_IMPORT, deployment.run(agents.Solver(), "q").output)

    def agent(question):
        from langgraph.graph import StateGraph
        return StateGraph(str).add_node("solver", ask).set_entry_point("solver").compile().invoke(question)
    result = rolecast.optimize(
        agent, dataset=[(f"q{n}", "new") for n in range(6)], models={"solver": [new]}, concurrency=6,
        score=lambda expected, output: 1, selector="brute_force", baseline=False, store=None, progress=False,
    )
    print([trial.output for trial in result.trials])
    """
    assert printed_by(code).splitlines() == ["new []", "new new", str(["new"] * 6)]


@pytest.fixture
def provider():
    prices = dict.fromkeys(("gpt-4o", "new"), Price(1, 1))
    with Provider(lambda request: request.model, prices=prices) as provider:
        yield provider


def search(agent, provider, role="solver", **keywords):
    keywords |= {"selector": "brute_force", "baseline": False, "store": None, "progress": False}
    models = {role: [provider.model("new")]}
    return rolecast.optimize(agent, dataset=[("q", "new")], models=models, score=lambda *_: 1, **keywords)


def plain(provider):
    client = openai.OpenAI(base_url=provider.base_url, api_key="k")

    @rolecast.role("solver")
    def agent(question):
        return client.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": question}]).model

    return agent


def graph_of(provider):
    llm = ChatOpenAI(model="gpt-4o", base_url=provider.base_url, api_key="k")
    graph = StateGraph(str).add_node("solver", lambda text: llm.invoke(text).content).add_edge(START, "solver")
    return graph.compile(), lambda graph, question: graph.invoke(question)


def sdk_agent_of(provider):
    model = agents.OpenAIChatCompletionsModel("gpt-4o", openai.AsyncOpenAI(base_url=provider.base_url, api_key="k"))
    return agents.Agent("solver", model=model), lambda agent, question: asyncio.run(agents.Runner.run(agent, question))


def autogen_agent_of(provider):
    client = OpenAIChatCompletionClient(model="gpt-4o", base_url=provider.base_url, api_key="k")
    return AssistantAgent("solver", client), lambda agent, question: asyncio.run(agent.run(task=question))


FRAMEWORKS = {
    "langgraph": (graph_of, BaseChatModel, "agenerate"),
    "openai_agents": (sdk_agent_of, AgentRunner, "run_streamed"),
    "autogen": (autogen_agent_of, SelectorGroupChatManager, "select_speaker"),
}


@pytest.fixture(params=[(name, way) for name in FRAMEWORKS for way in ("import", "seam")], ids="-".join)
def broken(request, monkeypatch, provider, unhook):
    """An agent whose adapter is broken, and a plain function that runs it."""
    name, way = request.param
    build, owner, seam = FRAMEWORKS[name]
    unhook(name)
    if way == "seam":
        monkeypatch.setattr(owner, seam, None)
    else:
        monkeypatch.setitem(registered("integration"), name, EntryPoint(name, "a_module_that_moved:integration", ""))
    agent, run = build(provider)
    return agent, functools.partial(run, agent)


def test_a_broken_adapter_stops_its_frameworks_agents_before_any_call(broken, provider):
    agent, function = broken
    deployment, cause = use({"solver": provider.model("new")}), "is broken: .*(has moved|a_module_that_moved)"
    with pytest.raises(RolecastError, match=cause):
        deployment.run(agent, "q")
    with pytest.raises(RolecastError, match=cause), deployment:
        function("q")
    for target in (agent, function):
        with pytest.raises(RolecastError, match=cause):
            search(target, provider)
    assert not provider.ledger


def test_a_broken_adapter_stops_any_search_that_has_a_stand_in(broken, provider):
    """The agent could run one of that framework's tools without calling a model through it first."""
    refunds = []
    refund = rolecast.tool(lambda: refunds.append(1), name="refund")
    with pytest.raises(RolecastError, match="a tool that is skipped or stood in for could run"):
        search(lambda question: refund(), provider, tools={"refund": str})
    assert not refunds


def test_a_broken_adapter_is_logged_once_and_leaves_other_agents_alone(broken, provider, caplog):
    agent = plain(provider)
    deployment = use({"solver": provider.model("new")})
    assert deployment.run(agent, "q").output == search(agent, provider).trials[0].output == "new"
    broken[1]("q")  # Outside the deployment.
    assert [entry.model for entry in provider.ledger] == ["new", "new", "gpt-4o"]
    assert caplog.text.count("is broken") == 1


def test_a_call_that_gets_ahead_of_the_hooks_is_refused(provider, monkeypatch):
    graph, _ = graph_of(provider)
    with use({"solver": provider.model("new")}):
        monkeypatch.setattr(hooks._framework_of(graph), "tried", False)
        with pytest.raises(Unavailable, match="while langgraph was being imported"):
            graph.invoke("q")
    assert not provider.ledger


class Recorder(Integration):
    def __init__(self):
        self.heard = []

    def install(self):
        self.heard.append("install")

    def search_ended(self):
        self.heard.append("search ended")

    def uninstall(self):
        self.heard.append("uninstall")


def test_another_authors_integration_serves_deployments_and_hears_of_searches(provider, monkeypatch):
    use({})
    monkeypatch.setattr(hooks, "theirs", recorder := Recorder(), raising=False)
    for name, value in {"theirs": f"{hooks.__name__}:theirs", "absent": "no_such_framework:integration"}.items():
        monkeypatch.setitem(registered("integration"), name, EntryPoint(name, value, ""))
    monkeypatch.setattr(hooks, "_installed", list(hooks._installed))
    use({})
    for _ in range(2):
        search(plain(provider), provider)
    assert recorder.heard == ["install", "search ended", "search ended"]


def test_an_agent_that_was_given_up_on_is_refused_after_the_search(provider):
    go, refused = threading.Event(), concurrent.futures.Future()
    ask = plain(provider)

    def agent(question):
        go.wait(60)
        try:
            refused.set_result(ask(question))
        except RolecastError as error:
            refused.set_result(type(error))

    search(agent, provider, limits=Limits(seconds=0.05))
    go.set()
    assert (refused.result(60), len(provider.ledger)) == (rolecast.CallRefused, 0)


def test_calls_are_hooked_once_after_a_tracer_has_wrapped_our_hook(provider, monkeypatch):
    graph, _ = graph_of(provider)
    use({})
    ours = BaseChatModel.generate
    monkeypatch.setattr(BaseChatModel, "generate", theirs := lambda *args, **kwargs: ours(*args, **kwargs))
    run = use({"solver": provider.model("new")}).run(graph, "q")
    assert (run.output, len(run.calls), len(provider.ledger), BaseChatModel.generate) == ("new", 1, 1, theirs)


def test_of_the_standard_library_only_threads_starting_and_jobs_being_submitted_are_patched():
    code = """
    import asyncio, concurrent.futures as futures, multiprocessing.pool as pools, queue, threading
    kinds = [
        asyncio.BaseEventLoop, asyncio.Handle, queue.Queue, queue.PriorityQueue, pools.Pool, pools.ThreadPool,
        threading.Thread, futures.ThreadPoolExecutor, futures.ProcessPoolExecutor,
    ]
    def members():
        return {f"{kind.__name__}.{name}": value for kind in kinds for name, value in vars(kind).items()}
    async def agent(question):
        print(*sorted(name for name, value in members().items() if before.get(name) is not value))
        return await asyncio.to_thread(ask, question)
    before = members()
    rolecast.optimize(
        agent, dataset=[("q", "new")], models={"agent": [new]}, score="exact", selector="brute_force",
        baseline=False, store=None, progress=False,
    )
    """
    assert printed_by(code) == "ProcessPoolExecutor.submit Thread.start ThreadPoolExecutor.submit"


@pytest.mark.parametrize("library", [httpx, httpx2], ids=lambda library: library.__name__)
def test_the_private_names_of_a_connection_pool_are_where_we_look(library):
    client = library.AsyncClient(verify=False, limits=library.Limits(max_connections=7))
    pool = client._transport._pool
    assert (client._mounts, pool._requests, pool._connections, pool._max_connections) == ({}, [], [], 7)


def test_pythons_private_names_are_where_we_look():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(threading.current_thread).result() in concurrent.futures.thread._threads_queues

    async def logs_if_abandoned():
        return asyncio.current_task()._log_destroy_pending

    assert asyncio.run(logs_if_abandoned()) is True
