"""What only LangChain's tools do. The shared cases are in the contract suite."""

from typing import Annotated

import pytest
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, StructuredTool, Tool, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

import rolecast
from integrations.langgraph.helpers import candidates, client, search
from rolecast import UsageError

log = []


class State(MessagesState):
    model: str
    found: str


@pytest.fixture
def run(provider):
    """Each of two combos calls the tools in turn, with an id of its own for each call."""
    llm = client("chat", provider)
    log.clear()

    def run(*given, **keywords):
        def ask(state):
            llm.invoke("Hello.")
            return {"model": rolecast.model_for("ask").id}

        def call(name, arguments):
            return lambda state: {
                "messages": AIMessage(
                    "", tool_calls=[{"name": name, "args": arguments, "id": f"call-{state['model']}"}]
                )
            }

        steps = [("ask", ask)]
        for at, (each, arguments) in enumerate(given):
            steps += [(f"call{at}", call(each.name, arguments)), (f"tools{at}", ToolNode([each]))]
        graph = StateGraph(State).add_sequence(steps).add_edge(START, "ask").compile(store=InMemoryStore())
        models = {"ask": candidates("gpt", "claude")}
        result = search(graph, models, [("q", "a")], concurrency=1, **keywords)
        assert [trial.error for trial in result.trials] == [None, None]
        return result

    return run


def reading(tool):
    tool.metadata = {"readOnlyHint": True}
    return tool


def last(result):
    return [trial.output["messages"][-1] for trial in result.trials]


def test_a_command_is_replayed_with_each_trials_call_id_if_its_tool_is_named(run):
    @tool
    def search_web(query: str, call_id: Annotated[str, InjectedToolCallId], config: RunnableConfig) -> Command:
        """Search."""
        log.append(query)
        return Command(update={"found": "it", "messages": [ToolMessage("hit", tool_call_id=call_id)]})

    result = run((search_web, {"query": "x"}), tools={"search_web": "replay"})
    assert log == ["x"] and {trial.output["found"] for trial in result.trials} == {"it"}
    assert {message["tool_call_id"] for message in last(result)} == {"call-gpt", "call-claude"}
    assert [(use.arguments, use.result) for use in result.trials[1].tool_calls] == [({"query": "x"}, "hit")]
    run((reading(search_web), {"query": "x"}), tools="replay")
    assert log == ["x"] * 3


def test_a_handoff_is_never_replayed(run):
    @tool
    def transfer(call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Hand off."""
        log.append(call_id)
        return Command(goto="__end__", update={"messages": [ToolMessage("bye", tool_call_id=call_id)]})

    result = run((transfer, {}), tools={"transfer": "replay"})
    assert len(log) == 2 and result.trials[0].tool_calls[0].effect == "delegate"


def test_a_tool_that_is_handed_the_store_runs_in_each_trial(run):
    @tool
    def remember(runtime: ToolRuntime) -> str:
        """Remember."""
        runtime.store.put(("n",), "k", {"model": runtime.state["model"]})
        return "ok"

    @tool
    def recall(runtime: ToolRuntime) -> str:
        """Recall."""
        return runtime.store.get(("n",), "k").value["model"]

    result = run((remember, {}), (reading(recall), {}), tools={"remember": "live", "*": "replay"})
    assert {message["content"] for message in last(result)} == {"gpt", "claude"}
    assert any("'recall' ran live" in note for note in result.notes)


@pytest.mark.parametrize(("field", "runs"), [("model", 2), ("messages", 1)])
def test_injected_state_is_part_of_the_key_but_its_ids_are_not(run, field, runs):
    @tool
    def get(value: Annotated[object, InjectedState(field)]) -> str:
        """Get."""
        log.append(value)
        return "ok"

    run((get, {}), tools={"get": "replay"})
    assert len(log) == runs


@pytest.mark.parametrize(("tool_interceptors", "runs"), [(None, 1), (["sign in"], 2)])
def test_the_runtime_of_an_mcp_adapters_tool_matters_only_with_interceptors(run, tool_interceptors, runs):
    """The tool is shaped like those of langchain-mcp-adapters, which can't be installed beside mcp 2."""

    async def call_tool(runtime: Annotated[object | None, InjectedToolArg()] = None, **arguments):
        log.append((runtime, tool_interceptors))
        return "ok"

    call_tool.__module__ = "langchain_mcp_adapters.tools"
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    get = reading(StructuredTool(name="get", args_schema=schema, coroutine=call_tool))
    run((get, {"query": "x"}), tools="replay")
    assert len(log) == runs and log[0][0] is not None


def test_an_injected_number_needs_no_naming(run):
    @tool
    def get(query: str, pages: Annotated[int, InjectedToolArg] = 5) -> str:
        """Get."""
        log.append(pages)
        return "ok"

    run((reading(get), {"query": "x"}), tools="replay")
    assert log == [5]


def test_a_stand_in_needs_no_artifact_and_may_ask_for_the_runtime(run):
    @tool(response_format="content_and_artifact")
    def refund(order: int, runtime: ToolRuntime) -> tuple:
        """Refund."""
        log.append(order)

    stand_in = {"refund": lambda order, runtime: f"{order + 1} by {runtime.state['model']}"}
    result = run((refund, {"order": "7"}), tools=stand_in)
    assert not log and {message["content"] for message in last(result)} == {"8 by gpt", "8 by claude"}
    assert {message["status"] for message in last(run((refund, {"order": "x"}), tools=stand_in))} == {"error"}


def test_a_subclass_a_tool_of_one_text_and_a_marked_function_inside_a_tool(run):
    class Mail(BaseTool):
        name: str = "mail"
        description: str = "Send mail."

        def _run(self, to: str, run_manager=None) -> str:
            log.append(to)

    @tool
    @rolecast.tool
    def get_price(item: str) -> str:
        """Get a price."""
        log.append(item)
        return "3"

    text = Tool("echo", log.append, "Echo.")
    calls = (Mail(), {"to": "a"}), (text, {"__arg1": "b"}), (get_price, {"item": "c"})
    result = run(*calls, tools={"mail": lambda to: to, "echo": lambda words: words, "get_price": "replay"})
    assert log == ["c"] and [use.result for use in result.trials[1].tool_calls] == ["a", "b", "3"]


def test_a_tool_that_goes_around_the_hook_cannot_have_a_stand_in(run):
    class Direct(BaseTool):
        name: str = "refund"
        description: str = "Refund."

        def _run(self):
            raise NotImplementedError

        def invoke(self, *args, **options):
            log.append("refund")

    with pytest.raises(UsageError, match="has its own invoke"):
        run((Direct(), {}), tools={"refund": str})
    assert not log
