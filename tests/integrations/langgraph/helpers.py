"""Small graphs, clients and models for the LangGraph tests. All answers and prices are simulated."""

from typing import TypedDict

from langchain_anthropic import ChatAnthropic
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph

from rolecast import Model, Price
from rolecast_langgraph import optimize_graph

PRICES = {"written": Price(3, 6), "spare": Price(4, 8), "gpt": Price(1, 2), "claude": Price(5, 9), "gem": Price(2, 7)}
VENDORS = {"gpt": "openai", "claude": "anthropic", "gem": "google"}
LOCAL_PRICE = Price(10, 20)
QUIET = {"selector": "brute_force", "store": None, "progress": False}


class State(TypedDict, total=False):
    question: str
    plan: str
    answer: object


def client(wire, provider, name="written", **options):
    if wire == "messages":
        return ChatAnthropic(model=name, base_url=provider.url, api_key="written-key", **options)
    if wire == "gemini":
        from langchain_google_genai import ChatGoogleGenerativeAI  # Which the oldest stack goes without.

        return ChatGoogleGenerativeAI(model=name, base_url=provider.url, api_key="written-key", **options)
    responses = wire == "responses"
    return ChatOpenAI(
        model=name, base_url=provider.base_url, api_key="written-key", use_responses_api=responses, **options
    )


def candidates(*names):
    return [Model(f"{VENDORS[name]}:{name}", price=PRICES[name], label=name) for name in names or VENDORS]


def line(state=State, compile_with=None, **nodes):
    """A graph that runs the nodes in order."""
    builder = StateGraph(state).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))
    return builder.compile(**compile_with or {})


def questions(count):
    return [({"question": f"q{number}"}, f"q{number}") for number in range(count)]


def search(graph, models, dataset=None, **keywords):
    defaults = {"score": lambda expected, output: 1.0, "prices": PRICES, "baseline": False, "tools": "live", **QUIET}
    return optimize_graph(graph, dataset=dataset or questions(1), models=models, **defaults | keywords)


def answers(result, role):
    """Each label of a role, to the answer of its trial."""
    errors = [(trial.combo, trial.error) for trial in result.trials if trial.status != "ok"]
    assert not errors, errors
    return {trial.combo[role]: trial.output["answer"] for trial in result.trials}


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


class Local(BaseChatModel):
    """An in-process model that says its name."""

    model: str = "local"
    style: str = ""
    calls: int = 0

    @property
    def _llm_type(self):
        return "local"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        self.calls += 1
        return ChatResult(generations=[ChatGeneration(message=self.reply(messages, **kwargs))])

    def reply(self, messages, **kwargs):
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        return AIMessage(self.model + self.style, usage_metadata=usage)


class StreamingLocal(Local):
    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        self.calls += 1
        yield from (ChatGenerationChunk(message=AIMessageChunk(letter)) for letter in self.model)
        usage = self.reply(messages).usage_metadata
        yield ChatGenerationChunk(message=AIMessageChunk("", usage_metadata=usage, chunk_position="last"))


class ToolLocal(Local):
    def bind_tools(self, tools, tool_choice=None):
        return self.bind(tools=[convert_to_openai_tool(one) for one in tools], tool_choice=tool_choice)

    def reply(self, messages, tools=(), tool_choice=None):
        message = super().reply(messages)
        if tool_choice:
            message.tool_calls = [{"name": tools[-1]["function"]["name"], "args": {"by": self.model}, "id": "call_1"}]
        return message


LOCAL_CALL = (100 * 10 + 10 * 20) / 1e6
