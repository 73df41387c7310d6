"""`install()` swaps the agent that was measured, and no other."""

import asyncio
import subprocess
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path

import agents
import pytest
import yaml
from autogen_agentchat.agents import AssistantAgent
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

import rolecast
from core.serving.helpers import async_client_of, client_of
from integrations.autogen.helpers import INFO, client
from rolecast import Price, RolecastWarning
from rolecast._engine.domain.prompts import Caller, KnownCaller, learnt
from rolecast.testing import Provider, ToolCall

PRICES = {name: Price(2, 4) for name in ("base", "other", "small", "gpt-5.1", "gpt-4o")}
FAQ = "You answer questions about shipping and returns for our shop."
EDITED = "Today is Monday. You answer questions about delivery and returns for our shop. Keep it short, and be polite."
LEGAL = "You review contracts for our shop."


def track(order: str) -> str:
    """Track an order."""
    return order


def refund(order: str) -> str:
    """Refund an order."""
    return order


def script(request):
    return ToolCall("ask_faq", {"text": "hi"}) if "ask_faq" in request.tools and not request.tool_results else "ok"


@pytest.fixture(scope="module")
def provider():
    with Provider(script, prices=PRICES) as running:
        yield running


def llm(provider, model="base", **options):
    return ChatOpenAI(model=model, base_url=provider.base_url, api_key="key", **options)


def invoking(graph):
    return lambda text: graph.invoke({"messages": [("user", text)]})["messages"][-1].content


def langgraph(provider, prompt=FAQ, tools=(), model="base", name=None):
    return invoking(create_agent(llm(provider, model), list(tools), system_prompt=prompt, name=name))


def agents_sdk(provider, prompt=FAQ, tools=(), model="base"):
    def run(text):
        config = agents.RunConfig(model_provider=agents.OpenAIProvider(openai_client=async_client_of(provider)))
        agent = agents.Agent("helper", instructions=prompt, model=model, tools=list(map(agents.function_tool, tools)))
        return asyncio.run(agents.Runner.run(agent, text, run_config=config)).final_output

    return run


def autogen(provider, prompt=FAQ, tools=(), model="base"):
    def run(text):
        agent = AssistantAgent("helper", client(provider, model), system_message=prompt, tools=list(tools))
        return asyncio.run(agent.run(task=text)).messages[-1].to_text()

    return run


def plain(provider, prompt=FAQ, tools=(), model="base"):
    sdk = client_of(provider)
    offered = {"tools": [{"type": "function", "function": {"name": tool.__name__}} for tool in tools]} if tools else {}

    def run(text):
        system = prompt(text) if callable(prompt) else prompt
        messages = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": text}]
        return sdk.chat.completions.create(model=model, messages=messages, **offered).choices[0].message.content

    return run


def graph_of(**nodes):
    builder, last = StateGraph(MessagesState), START
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(last, name)
        last = name
    return builder.compile()


def measure(provider, agent, models=("small",), count=2):
    result = rolecast.optimize(
        agent,
        dataset=[(f"question {n}", "ok") for n in range(count)],
        score="exact",
        models=models if isinstance(models, dict) else list(models),
        tools={"track": "live", "refund": "live"},
        prices=provider.prices,
        selector="brute_force",
        baseline=False,
        store=None,
        progress=False,
    )
    Path("combo.yaml").unlink(missing_ok=True)
    return result.export("combo.yaml")


@contextmanager
def installed(provider, path="combo.yaml"):
    """Gives a function that returns the models which an agent called, and the list of what was said."""

    def called(agent):
        before = len(provider.ledger)
        agent("A new question")
        return " ".join(entry.model for entry in provider.ledger[before:])

    deployment = rolecast.use(path).install()
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", RolecastWarning)
        warnings.filterwarnings("ignore", "The verdict")
        try:
            yield called, said
        finally:
            deployment.uninstall()


pytestmark = pytest.mark.filterwarnings("ignore::rolecast.RolecastWarning")
every_kind = pytest.mark.parametrize("build", [langgraph, agents_sdk, autogen, plain])


@every_kind
def test_the_measured_agent_is_swapped_when_rebuilt_or_lightly_edited(provider, build):
    measure(provider, build(provider))
    assert "shipping" not in Path("combo.yaml").read_text()
    with installed(provider) as (called, said):
        for agent in (build(provider), build(provider, EDITED), build(provider, tools=[track])):
            assert called(agent) == "small"
    assert not said


@every_kind
def test_another_agent_with_the_same_role_is_left_alone_and_that_is_said_once(provider, build):
    measure(provider, build(provider, tools=[track]))
    others = {
        "its system prompt": build(provider, LEGAL, [track]),
        "its tools": build(provider, tools=[refund]),
        "its model": build(provider, tools=[track], model="other"),
    }
    with installed(provider) as (called, said):
        assert [called(agent) for agent in others.values() for _ in range(2)] == ["base"] * 4 + ["other"] * 2
        assert called(build(provider, tools=[track, refund])) == "small"
        with rolecast.use("combo.yaml"):
            assert called(others["its tools"]) == "small"
    assert len(said) == 3
    for difference, warning in zip(others, said, strict=True):
        assert difference in str(warning.message) and "with deployment:" in str(warning.message)

    data = yaml.safe_load(Path("combo.yaml").read_text())
    Path("combo.yaml").write_text(yaml.dump(data | {"measured": None}))
    with installed(provider) as (called, said):
        assert called(others["its tools"]) == "small" and not said


def test_graphs_are_told_apart_by_name_and_by_nodes(provider):
    measure(provider, langgraph(provider, None, name="faq"))
    with installed(provider) as (called, _):
        names = ("faq", "legal", None)
        assert [called(langgraph(provider, None, name=name)) for name in names] == ["small", "base", "base"]

    def answer(state):
        return {"messages": llm(provider).invoke(state["messages"])}

    def idle(state):
        return {}

    measure(provider, invoking(graph_of(classify=idle, answer=answer)))
    with installed(provider) as (called, _):
        assert called(invoking(graph_of(classify=idle, answer=answer, log=idle))) == "small"
        assert called(invoking(graph_of(draft=idle, answer=answer))) == "base"
        # LangGraph's server gives a name to a graph that has none.
        assert called(invoking(graph_of(classify=idle, answer=answer).copy({"name": "support"}))) == "small"


def test_a_measured_graph_is_swapped_inside_a_larger_one(provider):
    cache = InMemoryCache()
    faq = create_agent(llm(provider, cache=cache), system_prompt=FAQ, name="faq")
    legal = create_agent(llm(provider), system_prompt=LEGAL, name="legal")

    def ask_faq(text: str) -> str:
        """Ask the FAQ."""
        return invoking(faq)(text)

    measure(provider, invoking(faq))
    with installed(provider) as (called, said):
        assert called(invoking(graph_of(first=legal, second=graph_of(inner=faq)))) == "base small"
        assert called(invoking(create_agent(llm(provider), [ask_faq], name="boss"))) == "base small base"
    assert not cache._cache  # It would file the swapped model's answers under the written one's name.
    assert len(said) == 2 and all("leaves" in str(warning.message) for warning in said)


def test_a_twin_that_the_combo_leaves_as_written_stays_so(provider):
    twin = create_agent(llm(provider), system_prompt=FAQ)
    both = graph_of(first=twin, second=twin)
    measure(provider, invoking(both), {"first": ["small"]})
    with installed(provider) as (called, said):
        assert called(invoking(both)) == called(invoking(graph_of(outer=both))) == "small base"
    assert not said


def test_the_default_role_covers_neither_other_calls_nor_graphs(provider):
    measure(provider, plain(provider, None))
    with installed(provider) as (called, _):
        assert called(plain(provider, None)) == "small"
        assert called(plain(provider, LEGAL)) == called(langgraph(provider, None)) == "base"


def test_a_prompt_that_is_written_for_each_input_is_known_by_its_fixed_part(provider):
    def documents(text):
        return " ".join(f"{text.replace(' ', '')}{n}" for n in range(20))

    measure(provider, agent := plain(provider, lambda text: f"{FAQ} {documents(text)}"), count=10)
    with installed(provider) as (called, _):
        assert (called(agent), called(plain(provider, LEGAL))) == ("small", "base")
    measure(provider, agent := plain(provider, documents), count=10)
    with installed(provider) as (called, _):
        assert called(agent) == "small"


def test_each_of_a_roles_fixed_prompts_is_known(provider):
    first, second = plain(provider, FAQ), plain(provider, LEGAL)
    measure(provider, lambda text: first(text) and second(text))
    with installed(provider) as (called, _):
        assert [called(agent) for agent in (first, second, plain(provider, "Write a poem."))] == ["small"] * 2 + [
            "base"
        ]


def test_an_agent_that_is_left_alone_sends_what_it_would_without_us(provider):
    from autogen_agentchat.messages import MultiModalMessage
    from autogen_core import Image
    from PIL.Image import new

    def looking(text):
        agent = AssistantAgent("helper", client(provider, model_info=INFO | {"vision": True}), system_message=LEGAL)
        return asyncio.run(agent.run(task=MultiModalMessage(content=[text, Image(new("RGB", (1, 1)))], source="user")))

    for measured, other in [(autogen, looking), (agents_sdk, agents_sdk(provider, LEGAL, model="gpt-5.1"))]:
        other("A new question")
        without_us = provider.ledger[-1].body
        text = measure(provider, measured(provider)).read_text()
        Path("combo.yaml").write_text(text.replace("model: small", "model: gpt-3.5-turbo"))  # It has no vision.
        with installed(provider) as (called, _):
            called(other)
        assert provider.ledger[-1].body == without_us


texts = st.lists(st.sampled_from("abcdef"), max_size=8).map(" ".join)
names = st.frozensets(st.sampled_from("abcd"))


@given(st.lists(st.builds(Caller, system=texts, tools=names, model=st.sampled_from("xy")), max_size=30))
def test_every_call_that_a_search_saw_is_recognised(callers):
    stored = []
    for caller in callers:
        stored = learnt(stored, [caller._replace(role="agent")])
    known = list(map(KnownCaller.from_data, stored))
    assert all(None in [each.difference(caller) for each in known] for caller in callers)


def test_it_holds_in_another_process(provider):
    measure(provider, plain(provider))
    program = f"""
import openai, rolecast
deployment = rolecast.use("combo.yaml").install()
for system in {[FAQ, LEGAL]}:
    client = openai.OpenAI(base_url={provider.base_url!r}, api_key="key")
    client.chat.completions.create(model="base", messages=[{{"role": "system", "content": system}}])
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    assert [entry.model for entry in provider.ledger[-2:]] == ["small", "base"]
