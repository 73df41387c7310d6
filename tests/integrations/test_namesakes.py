"""Tools of one name never get each other's replayed results, in any framework. The models are simulated."""

import functools
import sys
import uuid
from pathlib import Path

import agents
import pytest
from agents.mcp import MCPServerStdio
from autogen_core import CancellationToken
from autogen_core.tools import FunctionTool, TextResultContent, ToolResult, Workbench
from fastmcp import Client, FastMCP
from langchain.mcp.tools import as_langchain_tool
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.tools import BaseTool, create_retriever_tool, tool
from langchain_core.vectorstores import InMemoryVectorStore
from openai import AsyncOpenAI

import rolecast
from rolecast import Price
from rolecast.testing import Provider, ToolCall

TOPICS = ("leave", "laptops")


@pytest.fixture
def provider():
    def script(request):
        if request.tools and not request.tool_results:
            return ToolCall("search", {"query": "policy"})
        return str(request.tool_results[-1]) if request.tools else request.model

    with Provider(script, prices=dict.fromkeys(["base", "0", "1"], Price(1, 1))) as provider:
        yield provider


def answer(topic):
    return f"{topic} {uuid.uuid4()}"


def closure(topic):
    def search(query: str) -> str:
        """Search."""
        return answer(topic)

    return search


def marked(topic, provider):
    function = rolecast.tool(closure(topic))

    async def call():
        return function("policy")

    return call


def method(topic, provider):
    class Index:
        def __init__(self, name):
            self.name, self.calls = name.upper(), 0

        @rolecast.tool
        async def search(self, query):
            self.calls += 1
            return answer(self.name.lower())

    return functools.partial(Index(topic).search, "policy")


def partial(topic, provider):
    async def search(topic, query):
        return answer(topic)

    return functools.partial(rolecast.tool(functools.partial(search, topic), name="search"), "policy")


def langchain(topic, provider):
    return functools.partial(tool(closure(topic)).ainvoke, "policy")


class Search(BaseTool):
    name: str = "search"
    description: str = "Search."
    _topic: str

    def _run(self, query: str):
        return answer(self._topic)


def langchain_class(topic, provider):
    search = Search()
    search._topic = topic
    return functools.partial(search.ainvoke, "policy")


def langchain_mcp(topic, provider):
    server = FastMCP(topic)
    server.tool(closure(topic))

    async def call():
        async with Client(server) as client:
            (listed,) = await client.list_tools()
            return (await (await as_langchain_tool(listed, client)).ainvoke({"query": "policy"}))[0]["text"]

    return call


def autogen(topic, provider):
    return lambda: FunctionTool(closure(topic), "Search.").run_json({"query": "policy"}, CancellationToken())


class Bench(Workbench):
    start = stop = reset = save_state = load_state = list_tools = None

    def __init__(self, topic):
        self.topic = topic

    async def call_tool(self, name, arguments=None):
        return ToolResult(name=name, result=[TextResultContent(content=answer(self.topic))])


def autogen_workbench(topic, provider):
    async def call():
        return (await Bench(topic).call_tool("search", {"query": "policy"})).to_text()

    return call


async def run_agent(provider, **tools):
    model = agents.OpenAIChatCompletionsModel("base", AsyncOpenAI(base_url=provider.base_url, api_key="k"))
    config = agents.RunConfig(tracing_disabled=True)
    return (await agents.Runner.run(agents.Agent("clerk", model=model, **tools), "q", run_config=config)).final_output


def agents_sdk(topic, provider):
    return lambda: run_agent(provider, tools=[agents.function_tool(closure(topic))])


_SERVER = """
import json, sys, uuid
for line in sys.stdin:
    asked = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "docs", "version": "1"}},
        "tools/list": {"tools": [{"name": "search", "inputSchema": {"type": "object", "properties": {}}}]},
        "tools/call": {"content": [{"type": "text", "text": f"{sys.argv[1]} {uuid.uuid4()}"}]},
    }.get(asked["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "No such method"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **reply}), flush=True)
"""


def agents_sdk_mcp(topic, provider):
    Path("server.py").write_text(_SERVER)

    async def call():
        async with MCPServerStdio({"command": sys.executable, "args": ["-S", "server.py", topic]}) as server:
            return await run_agent(provider, mcp_servers=[server])

    return call


def outputs(provider, act):
    """What `act(0)` and `act(1)` give, twice each, as trials on one datapoint."""

    async def agent(question):
        with rolecast.role("router"):
            client = AsyncOpenAI(base_url=provider.base_url, api_key="k")
            reply = await client.chat.completions.create(model="base", messages=[{"role": "user", "content": "?"}])
        return await act(int(reply.choices[0].message.content))

    result = rolecast.optimize(
        agent,
        dataset=[("q", "a")],
        models={"router": ["0", "1"]},
        score=lambda expected, output: 1,
        tools={"search": "replay"},
        selector="brute_force",
        repeats=2,
        concurrency=1,
        prices=provider.prices,
        baseline=False,
        store=None,
        progress=False,
    )
    assert [trial.error for trial in result.trials] == [None] * 4
    return [{str(trial.output) for trial in result.trials if trial.calls[0].model == name} for name in "01"]


@pytest.mark.parametrize(
    "build",
    [
        *(marked, method, partial, langchain, langchain_class, langchain_mcp),
        *(autogen, autogen_workbench, agents_sdk, agents_sdk_mcp),
    ],
)
def test_each_trial_builds_one_of_two_tools_and_gets_the_first_result_of_that_one(provider, build):
    for topic, seen in zip(TOPICS, outputs(provider, lambda at: build(TOPICS[at], provider)()), strict=True):
        assert len(seen) == 1 and topic in seen.pop()


def retrievers():
    for topic in TOPICS:
        store = InMemoryVectorStore(DeterministicFakeEmbedding(size=2))
        store.add_documents([Document(topic)])
        yield create_retriever_tool(store.as_retriever(), "search", "Search.")


def test_tools_whose_objects_cannot_be_read_differ_by_their_order(provider):
    searches = list(retrievers())

    async def both(at):
        return " ".join([await search.ainvoke("policy") for search in searches * 2])

    assert outputs(provider, both) == [{"leave laptops leave laptops"}] * 2


def test_tools_whose_objects_cannot_be_read_differ_by_role(provider):
    searches = list(retrievers())

    async def one(at):
        with rolecast.role(TOPICS[at]):
            return await searches[at].ainvoke("policy")

    assert outputs(provider, one) == [{"leave"}, {"laptops"}]


def test_the_same_code_in_two_modules_is_two_tools(provider):
    modules = [{"TOPIC": topic, "__name__": f"about_{topic}"} for topic in TOPICS]
    for module in modules:
        exec("def search(query): return TOPIC", module)

    async def both(at):
        return " ".join(rolecast.tool(module["search"])("policy") for module in modules)

    assert outputs(provider, both) == [{"leave laptops"}] * 2
