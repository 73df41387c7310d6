"""One call, moved between providers."""

import asyncio
import math

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain.chat_models import init_chat_model
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableLambda
from langchain_openai import AzureChatOpenAI
from langgraph.prebuilt import create_react_agent
from pydantic import BaseModel

import rolecast
from integrations.langgraph.helpers import (
    LOCAL_PRICE,
    PRICES,
    Local,
    ToolLocal,
    add,
    answers,
    candidates,
    client,
    line,
    questions,
    search,
)
from rolecast import Model
from rolecast.testing import Fault, ToolCall
from rolecast_langgraph._preparing import ReplyConverter, with_thoughts

WIRES = ["chat", "responses", "messages", "gemini"]
EACH_ITSELF = {"gpt": "gpt", "claude": "claude", "gem": "gem"}


class Signed(BaseModel):
    """Who answered."""

    by: str


async def signing(request):
    if "add" in request.tools and not request.tool_results:
        return ToolCall("add", {"a": 2, "b": 3})
    if "Signed" in request.tools:
        return ToolCall("Signed", {"by": request.model})
    if request.schema is not None:
        return {"by": request.model}
    if "JSON" in request.text:
        return f'```json\n{{"by": "{request.model}"}}\n```'
    return request.model + "".join(request.tool_results)


def swapped(provider, work, models=None, **keywords):
    provider.script = signing
    result = search(line(node=lambda state: {"answer": work()}), {"node": models or candidates()}, **keywords)
    found = answers(result, "node")
    if models is None:
        assert result.spent == pytest.approx(provider.billed)
    return found


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("wire", WIRES)
def test_a_tool_loop(provider, wire, streamed):
    agent = create_agent(client(wire, provider), [add], system_prompt="Be brief.")

    def work():
        modes = ["values", "messages"] if streamed else ["values"]
        states = [event for mode, event in agent.stream({"messages": "2+3"}, stream_mode=modes) if mode == "values"]
        return states[-1]["messages"][-1].text

    assert swapped(provider, work) == {name: f"{name}5" for name in EACH_ITSELF}
    assert {entry.stream for entry in provider.ledger} == {streamed}


@pytest.mark.filterwarnings("ignore:Unrecognized structured output method")
@pytest.mark.parametrize("method", ["function_calling", "json_schema", "json_mode"])
@pytest.mark.parametrize("wire", WIRES)
def test_structured_output(provider, wire, method):
    llm = client(wire, provider).with_structured_output(Signed, method=method)
    found = swapped(provider, lambda: [llm.invoke("Sign in JSON").by, list(llm.stream("Again, in JSON"))[-1].by])
    assert found == {name: [name, name] for name in EACH_ITSELF}
    if method == "function_calling":
        assert {entry.request.tool_choice for entry in provider.ledger} <= {"Signed", "required"}


@pytest.mark.parametrize("strategy", [ProviderStrategy, ToolStrategy])
@pytest.mark.parametrize("wire", ["chat", "messages"])
def test_an_agent_with_tools_and_a_response_format(provider, wire, strategy):
    agent = create_agent(client(wire, provider), [add], response_format=strategy(Signed))
    assert swapped(provider, lambda: agent.invoke({"messages": "2+3"})["structured_response"].by) == EACH_ITSELF


def test_structured_output_from_in_process_models(provider):
    class Obedient(Local):
        def reply(self, messages):
            assert '"by"' in messages[0].content
            return AIMessage('```json\n{"by": "told"}\n```')

    llm = client("chat", provider).with_structured_output(Signed)
    models = [Model(ToolLocal(model="tools"), price=LOCAL_PRICE), Model(Obedient(model="told"), price=LOCAL_PRICE)]
    assert swapped(provider, lambda: llm.invoke("Sign").by, models) == {"tools": "tools", "told": "told"}


def test_a_client_that_reaches_the_candidate_is_left_for_the_wire(provider):
    llm = client("chat", provider)
    swapped(provider, lambda: [llm.invoke("plain").content, llm.bind_tools([add]).invoke("tools").content])
    wires = {(entry.model, entry.prompt): entry.wire for entry in provider.ledger}
    assert {wires[name, "plain"] for name in EACH_ITSELF} == {"chat"}
    assert [wires[name, "tools"] for name in EACH_ITSELF] == ["chat", "messages", "gemini"]


def test_model_objects_keep_their_own_name_key_and_bound_settings(provider):
    llm = client("chat", provider).bind_tools([add])
    models = [client("messages", provider, "claude").bind(temperature=0.25), client("chat", provider, "gpt")]
    found = swapped(provider, lambda: llm.invoke("2+3").tool_calls[0]["args"], models)
    assert found == {"claude": {"a": 2, "b": 3}, "gpt": {"a": 2, "b": 3}}
    assert {entry.model: entry.body.get("temperature") for entry in provider.ledger} == {"claude": 0.25, "gpt": None}


def test_the_authors_settings_carry_over_and_params_override_them(provider):
    llm = client("gemini", provider, temperature=1.5, max_tokens=77, stop=["END"])
    cold = Model("openai:gpt", params={"temperature": 0}, price=PRICES["gpt"])
    swapped(provider, lambda: llm.invoke("hi").content, [cold, *candidates("claude")])
    sent = {entry.model: entry for entry in provider.ledger}
    assert (sent["gpt"].body["temperature"], sent["gpt"].body["stop"]) == (0, ["END"])
    assert (sent["claude"].body["temperature"], sent["claude"].body["stop_sequences"]) == (1, ["END"])
    assert {entry.request.max_tokens for entry in provider.ledger} == {77}


@pytest.mark.parametrize(("wire", "name"), [("messages", "claude-haiku-4-5"), ("gemini", "gemini-2.5-flash")])
def test_a_clients_defaults_do_not_carry_over(provider, wire, name):
    llm = client(wire, provider, name)
    swapped(provider, lambda: llm.invoke("hi").content, candidates("gpt"), budget=math.inf)
    assert (provider.ledger[0].request.max_tokens, provider.ledger[0].body.get("temperature")) == (None, None)


def test_content_keeps_the_type_that_the_code_was_written_for(provider):
    text, blocks = client("chat", provider).bind_tools([add]), client("responses", provider)

    def work():
        chunks = {type(chunk.content).__name__ for chunk in text.stream("2+3")}
        return [type(text.invoke("2+3").content).__name__, *chunks, blocks.invoke("hi").content[0]["text"]]

    assert swapped(provider, work) == {name: ["str", "str", name] for name in EACH_ITSELF}


def test_thinking_is_taken_out_of_content_and_given_back_to_its_model():
    thought = {"type": "thinking", "thinking": "hm", "signature": "abc"}
    reply = ReplyConverter("anthropic", as_text=True).whole(AIMessage([thought, {"type": "text", "text": "five"}]))
    assert reply.content == "five"
    assert with_thoughts([reply], "anthropic")[0].content == [thought, {"type": "text", "text": "five"}]
    assert with_thoughts([reply], "openai")[0].content == "five"


@pytest.mark.parametrize("late", [[], [HumanMessage("hi"), AIMessage("hello"), SystemMessage("Now sum up.")]])
def test_system_messages_that_only_openai_would_take(provider, late):
    llm = client("responses", provider)
    assert swapped(provider, lambda: llm.invoke([SystemMessage("Greet."), *late]).text) == EACH_ITSELF


def test_a_system_only_prompt_is_not_left_to_a_compatible_endpoint(provider):
    llm = client("chat", provider)
    assert swapped(provider, lambda: llm.invoke([SystemMessage("Greet.")]).text) == EACH_ITSELF
    assert {entry.model: entry.prompt for entry in provider.ledger} == {"gpt": "", "claude": "Greet.", "gem": "Greet."}


def test_a_built_in_tool_cannot_cross_providers(provider):
    llm = client("responses", provider).bind_tools([{"type": "web_search"}])
    with pytest.raises(rolecast.RolecastError, match=r"built-in tool 'web_search'.*claude"):
        swapped(provider, lambda: llm.invoke("news").text, candidates("claude"))
    assert provider.ledger == []


def test_a_candidate_without_tools_is_a_clear_error(provider):
    llm = client("chat", provider).bind_tools([add])
    with pytest.raises(rolecast.RolecastError, match="local has no bind_tools"):
        swapped(provider, lambda: llm.invoke("2+3").text, [Model(Local(), price=LOCAL_PRICE)])


@pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")
@pytest.mark.parametrize("wire", ["chat", "messages"])
def test_every_way_of_streaming(provider, wire):
    llm = client(wire, provider)

    async def ask(state):
        return {"plan": (await llm.ainvoke("hi")).text}

    inner = line(ask=ask)

    async def node(state):
        tokens = [chunk.content async for chunk, _ in inner.astream(state, stream_mode="messages")]
        events = [event async for event in inner.astream_events(state) if event["event"] == "on_chat_model_stream"]
        direct = await (await llm.astream_events("hi", version="v3")).text
        blocking = await asyncio.to_thread(lambda: str(llm.stream_events("hi", version="v3").text))
        return {"answer": ["".join(tokens), "".join(one["data"]["chunk"].content for one in events), direct, blocking]}

    result = search(line(node=node), {"node": candidates()})
    assert answers(result, "node") == {name: [name] * 4 for name in EACH_ITSELF}
    assert [entry.stream for entry in provider.ledger] == [True] * 12
    assert result.spent == pytest.approx(provider.billed)


def test_with_retry_counts_each_attempt(provider):
    def parse(message):
        if len(provider.ledger) < 2:
            raise ValueError("try again")
        return message.text

    chain = (client("messages", provider) | parse).with_retry(wait_exponential_jitter=False)
    result = search(line(node=lambda state: {"answer": chain.invoke("hi")}), {"node": candidates("gpt")})
    assert [call.model for call in result.trials[0].calls] == ["gpt", "gpt"]
    assert result.spent == pytest.approx(provider.billed)


def refuse_all_but_the_spare(request):
    return request.model if request.model == "spare" else Fault.rejected("too long")


@pytest.mark.parametrize("way", ["invoke", "ainvoke", "batch", "abatch", "stream", "astream"])
def test_fallbacks_stay_as_written(provider, way):
    def only_the_spare(message):
        assert message.text == "spare"

    llm = client("chat", provider)
    chain = (llm | RunnableLambda(only_the_spare)).with_fallbacks([client("messages", provider, "spare")])

    async def node(state):
        reply = await asyncio.to_thread(getattr(chain, way), ["hi"] if "batch" in way else "hi")
        if way == "astream":
            reply = [chunk async for chunk in reply]
        elif way.startswith("a"):
            reply = await reply
        parts = [reply] if "invoke" in way else await asyncio.to_thread(list, reply)
        return {"answer": ["".join(part.text for part in parts), (await llm.ainvoke("after")).text]}

    assert answers(search(line(node=node), {"node": candidates("gem")}), "node") == {"gem": ["spare", "gem"]}


def test_the_fallback_middleware_stays_as_written(provider):
    provider.script = refuse_all_but_the_spare
    agent = create_agent(
        client("chat", provider), middleware=[ModelFallbackMiddleware(client("chat", provider, "spare"))]
    )
    search(agent, {"model": candidates("claude")}, [("hi", "hello")])
    assert [entry.model for entry in provider.ledger] == ["claude", "spare"]


@pytest.mark.filterwarnings("ignore:create_react_agent has been moved")
def test_other_ways_of_making_a_model_and_an_agent(provider):
    azure = AzureChatOpenAI(azure_endpoint=provider.url, azure_deployment="written", api_version="1", api_key="azure")
    configurable = init_chat_model("openai:written", configurable_fields=["temperature"])
    agents = [create_react_agent(azure, [add]), create_react_agent(configurable.bind_tools([add]), [add])]
    found = swapped(provider, lambda: [agent.invoke({"messages": "2+3"})["messages"][-1].text for agent in agents])
    assert found == {name: [f"{name}5"] * 2 for name in EACH_ITSELF}
    assert "azure" not in {entry.api_key for entry in provider.ledger}


def test_an_image_and_another_providers_blocks_cross_over(provider):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}
    history = [
        HumanMessage([{"type": "text", "text": "Look.", "cache_control": {"type": "ephemeral"}}, image]),
        AIMessage([{"type": "thinking", "thinking": "hush", "signature": "s"}, {"type": "text", "text": "A cat."}]),
        HumanMessage("Sure?"),
    ]
    llm = client("messages", provider)
    swapped(provider, lambda: llm.invoke(history).text, candidates("gpt", "gem"))
    for sent in (str(entry.body) for entry in provider.ledger):
        assert [word in sent for word in ("aGk=", "A cat.", "hush", "cache_control")] == [True, True, False, False]


def test_an_outage_is_retried_and_a_budget_holds_across_providers(provider):
    provider.script = lambda request: Fault.overloaded() if len(provider.ledger) == 1 else request.model
    llm = client("gemini", provider, max_tokens=50)
    graph = line(node=lambda state: {"answer": llm.invoke(state["question"]).text})
    result = search(graph, {"node": candidates("claude")}, questions(200), budget=0.002)
    assert {trial.status for trial in result.trials} == {"ok"}
    assert 0 < result.spent == pytest.approx(provider.billed)
    assert (result.spent <= 0.002, len(result.trials) < 200) == (True, True)
