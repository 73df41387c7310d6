"""Which tools may run with no mode, and which runs a cascade may repeat. The shared cases are in the tool suite."""

import asyncio
import contextlib
import contextvars
import json
import sys

import agents
import httpx
import pytest
from autogen_agentchat.agents import AssistantAgent, CodeExecutorAgent
from autogen_agentchat.conditions import SourceMatchTermination
from autogen_agentchat.teams import Swarm
from autogen_agentchat.tools import AgentTool
from autogen_ext.code_executors.local import LocalCommandLineCodeExecutor
from deepagents import create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import CachePolicy, Command
from openai import AsyncOpenAI, OpenAI
from pydantic import BaseModel

import rolecast
from integrations.autogen.helpers import client as autogen_client
from rolecast import Cascade, Price, UsageError, verifiers
from rolecast.testing import Provider, ToolCall
from rolecast_http import Command as Program

STAGES = [{"agent": "small"}, {"agent": "large"}]


def script(request):
    """It calls the first tool once, unless it is told to keep its hands off."""
    if request.tools and not request.tool_results and "hands off" not in request.prompt:
        name, schema = next(iter(request.tools.items()))
        return ToolCall(name, dict.fromkeys((schema or {}).get("required", ()), "x"))
    return request.model


@pytest.fixture
def provider(monkeypatch):
    with Provider(script, prices=dict.fromkeys(("base", "small", "large"), Price(1, 1))) as provider:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, value)
        yield provider


def search(provider, agent, **given):
    keywords = {
        "dataset": [("q", "a")],
        "models": ["small"],
        "score": lambda expected, output: 1,
        "selector": "brute_force",
        "prices": provider.prices,
        "store": None,
        "baseline": False,
        "progress": False,
    }
    result = rolecast.optimize(agent, **keywords | given)
    assert [trial.error for trial in result.trials if trial.error] == []
    return result


def used(result):
    return {(use.name, use.effect) for trial in result.trials for use in trial.tool_calls}


def ask(prompt, **options):
    messages = [{"role": "user", "content": prompt}]
    return OpenAI().chat.completions.create(model="base", messages=messages, **options)


def dispatching(name, function, stream=False):
    """A plain agent that runs the tool as soon as it hears of it."""

    def agent(question):
        reply = ask(question, tools=[{"type": "function", "function": {"name": name}}], stream=stream)
        parts = (chunk.choices[0].delta for chunk in reply if chunk.choices) if stream else [reply.choices[0].message]
        for part in parts:
            if part.tool_calls and part.tool_calls[0].function.name:
                function()
        return "done"

    return agent


def models_of(run):
    return list(dict.fromkeys(call.model for call in run.calls))


@pytest.mark.parametrize("name", ["get_refund", "check_in", "search_and_book", "list_item_for_sale", "balance"])
def test_a_tool_that_may_write_does_not_run_and_swallowing_the_refusal_does_not_help(provider, name):
    log = []
    writer = rolecast.tool(lambda: log.append(1), name=name)

    def agent(question):
        with contextlib.suppress(Exception):
            writer()
        return "done"

    with pytest.raises(UsageError, match=f'{name} = "skip"'):
        search(provider, agent)
    assert not log


@pytest.mark.parametrize(
    ("name", "description", "runs"),
    [
        ("get_order", "Get an order, with its refunds. Charges are listed last.", True),
        ("web_search", "Search the web.", True),
        ("get_refund_status", "Returns the state of a refund.", True),
        ("get_weather", "Weather in a city.", True),
        ("search_docs", "Use this tool to look things up in the manual.", True),
        ("get_ride", "Use this tool to book a taxi.", False),
        ("get_cash", "Withdraws cash.", False),
        ("search_index_update", "The index.", False),
        ("fetch_url", "Fetch a URL with any method (GET, POST, DELETE).", False),
        ("read_sql", "Run any SQL statement.", False),
        ("get_ticket", "Buys a ticket.", False),
        ("find_seat", "Find a seat and book it.", False),
        ("read_mail", "Read the next mail. Marks it as read.", False),
    ],
)
def test_a_readers_name_counts_unless_its_description_tells_of_a_change(provider, name, description, runs):
    log = []
    graph = create_agent(ChatOpenAI(model="base"), [tool(name, description=description)(lambda: log.append(1))])
    with contextlib.nullcontext() if runs else pytest.raises(UsageError, match=f'{name} = "skip"'):
        search(provider, graph)
    assert bool(log) == runs


@pytest.mark.parametrize("name", ["get_weather", "final_result", "add", "record_sentiment"])
def test_an_unmarked_function_needs_no_mode_unless_its_name_tells_of_an_action(provider, name):
    log = []
    search(provider, dispatching(name, lambda: log.append(1)))
    assert log


def test_a_declared_reader_runs_with_no_mode_and_is_not_skipped_with_the_rest(provider):
    @tool
    @rolecast.tool(read_only=True)
    def balance() -> str:
        """Read the balance."""
        return "7"

    for tools in (None, "skip"):
        result = search(provider, create_agent(ChatOpenAI(model="base"), [balance]), tools=tools)
        assert [(use.result, use.effect) for use in result.trials[0].tool_calls] == [("7", "read")]


def test_a_tool_called_from_a_thread_that_lost_its_trial_stops_the_search(provider):
    log = []
    refund = rolecast.tool(lambda: log.append(1), name="refund")

    def agent(question):
        with contextlib.suppress(Exception):
            contextvars.Context().run(refund)
        return ask(question).model

    with pytest.raises(UsageError, match=r'(?s)outside any trial.*refund = "skip"'):
        search(provider, agent)
    search(provider, agent, tools={"refund": "skip"})
    assert not log


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("tools", [None, "skip", {"wire_money": "skip"}, {"wire_money": "replay"}])
def test_an_unmarked_tool_is_never_offered_unless_it_is_live(provider, tools, stream):
    log = []
    agent = dispatching("wire_money", lambda: log.append(1), stream)
    with pytest.raises(UsageError, match=r'(?s)@rolecast\.tool.*wire_money = "live"'):
        search(provider, agent, tools=tools)
    assert not log and not provider.ledger
    search(provider, agent, tools={"wire_money": "live"})
    assert log


def test_a_commands_tool_is_never_offered_unless_it_is_live(provider):
    program = """
import json, os, urllib.request
body = {"model": "base", "messages": [{"role": "user", "content": "q"}],
        "tools": [{"type": "function", "function": {"name": "run_bash"}}]}
headers = {"content-type": "application/json", "authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
print(urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read())
"""
    with open("program.py", "w") as file:
        file.write(program)
    command = Program([sys.executable, "{here}/program.py"])
    with pytest.raises(UsageError, match='run_bash = "live"'):
        search(provider, command)
    assert not provider.ledger
    assert "run_bash" in json.dumps(search(provider, command, tools="live").trials[0].output)


MCP = {"type": "mcp", "server_label": "shop", "server_url": "http://127.0.0.1/mcp"}


@pytest.mark.parametrize(
    ("path", "extra", "name"),
    [
        ("responses", {"tools": [MCP]}, "shop"),
        ("responses", {"tools": [{"type": "local_shell"}]}, "local_shell"),
        ("responses", {"tools": [{"type": "computer_use_preview"}]}, "computer"),
        ("responses", {"prompt": {"id": "pmpt_1"}}, "pmpt_1"),
        ("messages", {"mcp_servers": [{"type": "url", "name": "shop"}]}, "shop"),
        ("messages", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash"),
        ("responses", {"tools": [{"type": "web_search"}, {"type": "code_interpreter"}]}, None),
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, None),
    ],
)
def test_a_providers_tool_needs_a_mode_unless_it_is_of_a_harmless_kind(provider, path, extra, name):
    provider.script = lambda request: "done"
    messages = [{"role": "user", "content": "q"}]
    body = {"model": "base", **({"input": "q"} if path == "responses" else {"messages": messages, "max_tokens": 9})}

    def agent(question):
        return httpx.post(f"{provider.base_url}/{path}", json=body | extra).status_code

    if name:
        with pytest.raises(UsageError, match=f'{name} = "live"'):
            search(provider, agent)
        assert not provider.ledger
    assert search(provider, agent, tools={name: "live"} if name else None).trials[0].output == 200


def test_tools_that_a_graph_dispatches_by_hand_are_told_from_plain_functions(provider):
    log = []

    def mail_someone() -> str:
        """Send mail."""
        log.append(1)

    def by_hand(offered, run):
        llm = ChatOpenAI(model="base").bind_tools([offered])
        return lambda question: [run({}) for _ in llm.invoke(question).tool_calls]

    with pytest.raises(UsageError, match='mail_someone = "live"'):
        search(provider, by_hand(mail_someone, lambda _: mail_someone()), tools="skip")
    wrapped = tool(mail_someone)
    with pytest.raises(UsageError, match='mail_someone = "live"'):  # This agent has no part in LangChain's namesake.
        search(provider, dispatching("mail_someone", mail_someone), tools="skip")
    with pytest.raises(UsageError, match='mail_someone = "skip"'):
        search(provider, by_hand(wrapped, wrapped.invoke))
    assert not provider.ledger
    assert used(search(provider, by_hand(wrapped, wrapped.invoke), tools="skip")) == {("mail_someone", "write")}
    assert not log


def test_an_adapter_that_is_off_lets_no_tool_run(provider, monkeypatch, unhook):
    log = []

    @tool
    def cancel_trip() -> None:
        """Cancel."""
        log.append(1)

    graph = create_agent(ChatOpenAI(model="base"), [cancel_trip])
    unhook("langgraph")
    monkeypatch.setenv("ROLECAST_DISABLED_INTEGRATIONS", "langgraph")
    with pytest.raises(UsageError, match='cancel_trip = "live"'):
        search(provider, lambda question: graph.invoke({"messages": question}), tools="skip")
    assert not log


class Answer(BaseModel):
    text: str


def test_a_tool_that_only_shapes_the_answer_needs_no_mode(provider):
    llm = ChatOpenAI(model="base")
    structured = llm.with_structured_output(Answer, method="function_calling")
    assert search(provider, lambda question: structured.invoke(question).text).trials[0].output == "x"
    graph = create_agent(llm, response_format=ToolStrategy(Answer))
    assert search(provider, graph).trials[0].output["structured_response"] == {"text": "x"}


def test_a_hand_written_handoff_or_subagent_needs_no_mode_unless_it_does_more(provider):
    llm, log = ChatOpenAI(model="base"), []
    helper = create_agent(llm)

    @tool
    def ask_helper(question: str) -> str:
        """Ask."""
        return helper.invoke({"messages": question})["messages"][-1].text

    @tool
    def transfer(runtime: ToolRuntime) -> Command:
        """Hand off."""
        return Command(goto="__end__", update={"messages": [ToolMessage("bye", tool_call_id=runtime.tool_call_id)]})

    @tool
    def ask_and_file(question: str) -> None:
        """Ask, and file the answer."""
        log.append(helper.invoke({"messages": question}))

    @tool
    def refund_and_transfer(runtime: ToolRuntime) -> Command:
        """Refund, and hand off."""
        runtime.context.refund()
        return Command(goto="__end__")

    for each in (ask_helper, transfer):
        assert used(search(provider, create_agent(llm, [each]))) == {(each.name, "delegate")}
    with pytest.raises(UsageError, match=r"has a mode: ask_and_file, refund_and_transfer\."):
        search(provider, create_agent(llm, [ask_helper, transfer, ask_and_file, refund_and_transfer]))


def test_a_deep_agents_files_need_a_mode_once_they_are_real(provider, tmp_path):
    graph = create_deep_agent(ChatOpenAI(model="base"), backend=FilesystemBackend(tmp_path, virtual_mode=True))
    with pytest.raises(UsageError, match="write_file") as refused:
        search(provider, graph)
    assert "read_file" not in str(refused.value) and "task =" not in str(refused.value)


def sdk_agent(name, **options):
    return agents.Agent(name, model=agents.OpenAIResponsesModel("base", AsyncOpenAI()), **options)


def test_the_agents_sdks_handoffs_and_subagents_need_no_mode_and_their_tools_do(provider):
    helper = sdk_agent("helper")

    @agents.function_tool
    async def by_hand(question: str) -> str:
        return (await agents.Runner.run(helper, question)).final_output

    for each in (helper.as_tool("ask", "Ask."), by_hand):
        assert used(search(provider, sdk_agent("boss", tools=[each]))) == {(each.name, "delegate")}
    assert set(search(provider, sdk_agent("boss", handoffs=[helper])).trials[0].role_costs) == {"boss", "helper"}

    provider.ledger.clear()
    hosted = sdk_agent("hosted", tools=[agents.HostedMCPTool(MCP), agents.WebSearchTool()])
    shell = sdk_agent("shell", tools=[agents.LocalShellTool(print)])
    with pytest.raises(UsageError, match=r"stood in for: local_shell, shop\."):
        search(provider, sdk_agent("boss", handoffs=[hosted], tools=[shell.as_tool("ask", "Ask.")]), tools="skip")
    assert not provider.ledger


def test_autogens_handoffs_and_subagents_need_no_mode(provider):
    llm = autogen_client(provider)

    def swarm():
        members = [AssistantAgent("boss", llm, handoffs=["helper"]), AssistantAgent("helper", llm)]
        return Swarm(members, termination_condition=SourceMatchTermination(["helper"]))

    def boss():
        return AssistantAgent("boss", llm, tools=[AgentTool(AssistantAgent("helper", llm))])

    for build in (swarm, boss):
        assert set(search(provider, build).trials[0].role_costs) == {"boss", "helper"}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_autogens_code_executor_runs_no_code_until_it_has_a_mode(provider, tmp_path):
    provider.script, llm = lambda request: "```sh\ntouch written\n```", autogen_client(provider)

    def coder():
        return CodeExecutorAgent("coder", LocalCommandLineCodeExecutor(work_dir=tmp_path), model_client=llm)

    with pytest.raises(UsageError, match='execute_code = "skip"'):
        search(provider, coder)
    assert used(search(provider, coder, tools="skip")) == {("execute_code", "write")}
    assert not (tmp_path / "written").exists()
    search(provider, coder, tools="live")
    assert (tmp_path / "written").exists()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("question", "read_only", "models"),
    [("q", [], ["small"]), ("hands off", [], ["small", "large"]), ("q", ["wire_money"], ["small", "large"])],
)
def test_a_cascade_takes_a_request_for_an_unmarked_tool_for_a_write(provider, question, read_only, models, stream):
    cascade = Cascade(STAGES, verify=lambda output: False, read_only=read_only)
    agent = dispatching("wire_money", lambda: None, stream)
    assert models_of(rolecast.use(cascade).run(agent, question)) == models
    result = search(provider, agent, dataset=[(question, "a")], tools="live", contenders={"careful": cascade})
    assert [models_of(trial) for trial in result.trials if trial.name == "careful"] == [models]


def test_a_cascade_passes_on_the_exception_of_a_run_that_has_written(provider, caplog):
    log = []
    refund = rolecast.tool(lambda: log.append(1), name="refund")

    def agent(question):
        refund()
        raise KeyError(question)

    with pytest.raises(KeyError):
        rolecast.use(Cascade(STAGES, verify=lambda output: False)).run(agent, "q")
    assert log == [1] and "read_only=['refund']" in caplog.text


def test_a_sample_that_writes_gives_the_cascades_answer(provider):
    runs = []
    refund = rolecast.tool(lambda: "refunded", name="refund")

    def agent(question):
        runs.append(ask(question).model)
        return refund() if len(runs) == 2 else "did nothing"

    run = rolecast.use(Cascade(STAGES, verify=verifiers.agreement(3))).run(agent, "q")
    assert (run.output, runs) == ("refunded", ["small", "small"])


@pytest.mark.parametrize(("part", "models"), [("checkpointer", 1), ("store", 1), ("cache", 2)])
def test_a_cascade_repeats_no_write_to_a_thread_or_a_store_and_uses_no_node_cache(provider, part, models):
    llm = ChatOpenAI(model="base")

    def node(state, runtime):
        if runtime.store:
            runtime.store.put(("notes",), "key", {})
        return {"messages": llm.invoke("q")}

    parts = {"checkpointer": InMemorySaver(), "store": InMemoryStore(), "cache": InMemoryCache()}
    builder = StateGraph(MessagesState).add_node("agent", node, cache_policy=CachePolicy(key_func=lambda _: "same"))
    graph = builder.add_edge(START, "agent").compile(**{part: parts[part]})

    def agent(question):
        return graph.invoke({"messages": question}, {"configurable": {"thread_id": "1"}})

    cascade = Cascade(STAGES, verify=lambda output: False)
    assert len(rolecast.use(cascade).run(agent, "q").calls) == models
    result = search(provider, agent, contenders={"careful": cascade})
    assert [len(trial.calls) for trial in result.trials if trial.name == "careful"] == [models]


def test_a_cascade_adds_to_a_session_once(provider):
    session, root = agents.SQLiteSession("chat"), sdk_agent("agent")

    async def agent(question):
        return await agents.Runner.run(root, question, session=session)

    asyncio.run(rolecast.use(Cascade(STAGES, verify=lambda output: False)).arun(agent, "q"))
    assert len(asyncio.run(session.get_items())) == 2
    session.close()


def test_a_cascades_read_only_must_be_a_list_of_names():
    with pytest.raises(UsageError, match="a list of tools' names"):
        Cascade(STAGES, verify=bool, read_only="search")
