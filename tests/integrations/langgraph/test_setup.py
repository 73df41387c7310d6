"""Checks before the first call, hooks, and production."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import StateGraph
from langgraph.pregel import _runner

import rolecast
from integrations.langgraph.helpers import LOCAL_PRICE, QUIET, Local, State, candidates, client, line, questions, search
from rolecast import Model, UsageError
from rolecast.plugin import Patches
from rolecast_langgraph import integration

llm = Local()
reader = create_agent(llm, name="reader")


@tool
def read(topic: str) -> str:
    """Read up."""
    return reader.invoke({"messages": topic})["messages"][-1].text


@task
def summarise(text):
    return llm.invoke(text).content


def planner(state):
    with rolecast.role("critic"), rolecast.role(f"voter_{state['question']}"):
        return {"plan": summarise("hi").result()}


def ask(state):
    return {"answer": llm.invoke("hi").content}


GRAPH = line(planner=planner, research=line(fetch=ask), boss=create_agent(llm, [read]))


@pytest.mark.parametrize(
    "role",
    [
        "planner",
        "research/fetch",
        "planner/anything",
        "critic",
        "critic/model",
        "voter_3",
        "summarise",
        "boss/tools/reader",
    ],
)
def test_names_that_a_run_may_show_are_allowed(role):
    assert integration.adapt(GRAPH).check_roles([role]) is None


@pytest.mark.parametrize(
    ("role", "hint"),
    [
        ("planer", "Did you mean 'planner'"),
        ("research/fech", "Did you mean 'research/fetch'"),
        ("fetch", "Did you mean 'research/fetch'"),
    ],
)
def test_a_misspelt_role_is_refused_before_any_call(role, hint):
    model = Model(Local(model="a"), price=LOCAL_PRICE)
    with pytest.raises(UsageError, match=f"No node '{role}'.*{hint}"):
        search(GRAPH, {role: [model]})
    assert model.instance.calls == 0


def test_any_other_name_is_refused_where_the_code_marks_no_role():
    with pytest.raises(UsageError, match=r"No node 'zebra'\. Nodes: first, research, research/fetch"):
        integration.adapt(line(first=ask, research=line(fetch=ask))).check_roles(["zebra"])


@pytest.mark.parametrize(("role", "meant"), [("critc", "critic"), ("planner/inner/mdel", "planner/inner/model")])
def test_a_misspelt_name_that_only_a_run_shows_is_refused_after_the_first_runs(role, meant):
    def planner(state):
        with rolecast.role("critic"):
            llm.invoke("hi")
        return {"answer": line(inner=reader).invoke(state).get("answer")}

    reader = line(model=ask)
    with pytest.raises(UsageError, match=f"Did you mean '{meant}'"):
        search(line(planner=planner), {role: [Model(Local(model="a"), price=LOCAL_PRICE)]}, budget=float("inf"))


def test_a_role_may_be_marked_by_code_that_the_context_holds():
    class Services:
        @rolecast.role("zebra")
        def review(self): ...

    assert integration.adapt(line(first=ask), context=Services()).check_roles(["zebra"]) is None


def test_a_functional_graph_refuses_only_near_misses():
    check = integration.adapt(entrypoint()(planner)).check_roles
    check(["zebra"])
    with pytest.raises(UsageError, match="Did you mean 'summarise'"):
        check(["sumarise"])


@pytest.mark.parametrize(
    ("graph", "models", "message"),
    [
        (StateGraph(State), ["gpt"], r"isn't compiled.*\.compile\(\)"),
        (ask, ["gpt"], "this function takes state"),
        (line(node=ask), [Model(llm | str, label="chain")], "chain is a RunnableSequence, not a LangChain chat model"),
    ],
)
def test_what_cannot_be_used_is_a_clear_error(graph, models, message):
    with pytest.raises(UsageError, match=message):
        search(graph, models)


def test_importing_without_langgraph_names_the_extra():
    code = "import sys; sys.modules['langgraph'] = None; import rolecast_langgraph"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "MissingExtra" in error
    assert "the 'langgraph' extra. Install it with: pip install" in error


def test_sources_change_with_code_prompts_and_the_written_model():
    def digest(node=ask, system="Be brief.", template="Say {question}", model="local"):
        agent = create_agent(Local(model=model), system_prompt=system)
        chain = ChatPromptTemplate([("user", template)]) | llm
        return tuple(integration.adapt(line(node=line(inner=node), agent=agent, chain=chain)).sources)

    assert digest() == digest()
    changed = [digest(node=planner), digest(system="Be long."), digest(template="Shout {question}"), digest(model="b")]
    assert len({digest(), *changed}) == 5


def test_a_second_search_hooks_nothing_again():
    search(line(node=ask), {"node": [Model(Local(model="a"), price=LOCAL_PRICE)]})
    before = dict(vars(BaseChatModel)), _runner.run_with_retry
    search(line(node=ask), {"node": [Model(Local(model="a"), price=LOCAL_PRICE)]})
    assert (dict(vars(BaseChatModel)), _runner.run_with_retry) == before


def test_only_three_patches_are_of_private_names(monkeypatch):
    patched = set()
    monkeypatch.setattr(Patches, "wrap", lambda _, owner, name, __: patched.add(f"{owner.__name__}.{name}"))
    integration.install()
    assert {name for name in patched if re.search(r"\._[^_]", name)} == {
        "langgraph.pregel._runner.run_with_retry",
        "langgraph.pregel._runner.arun_with_retry",
        "Pregel._defaults",
    }


def test_a_model_that_closes_its_client_when_collected_stays_open():
    closed = []

    class Closing(Local):
        def __del__(self):
            closed.append(self.model)

    written = Closing()
    with rolecast.use({}):
        assert [written.invoke("hi").text, *(chunk.text for chunk in written.stream("hi"))] == ["local"] * 2
    assert (closed, written.calls) == ([], 2)


def test_a_moved_seam_fails_loudly_and_leaves_nothing_hooked(monkeypatch):
    before = _runner.run_with_retry
    monkeypatch.setattr(integration, "patches", Patches("LangGraph"))  # So that the hooks in place aren't undone.
    monkeypatch.delattr(BaseChatModel, "agenerate")
    with pytest.raises(rolecast.RolecastError, match=r"BaseChatModel\.agenerate has moved"):
        integration.install()
    assert _runner.run_with_retry is before


def test_a_function_that_runs_a_graph_has_the_role_agent(provider):
    written = client("chat", provider)
    graph = line(
        first=lambda state: {"plan": written.invoke("a").text},
        second=lambda state: {"answer": [state["plan"], written.invoke("b").text]},
    )
    models = {"agent": candidates("gpt"), "second": candidates("gem")}
    result = rolecast.optimize(
        lambda state: graph.invoke(state),
        dataset=questions(1),
        models=models,
        score=lambda expected, output: 1,
        baseline=False,
        **QUIET,
    )
    assert result.trials[0].output["answer"] == ["gpt", "gem"]


def test_an_exported_combo_applies_in_production_with_the_real_checkpointer(provider):
    written, saver = client("gemini", provider), InMemorySaver()
    graph = line(
        State,
        {"checkpointer": saver},
        first=lambda state: {"plan": written.invoke("a").text},
        second=lambda state: {"answer": [state["plan"], written.invoke("b").text]},
    )
    search(graph, {"second": candidates("claude")}).export("combo.yaml")
    config = {"configurable": {"thread_id": "real"}}
    with rolecast.use("combo.yaml"):
        assert graph.invoke({"question": "q"}, config)["answer"] == ["written", "claude"]
    assert graph.get_state(config).values["answer"] == ["written", "claude"]
    assert graph.invoke({"question": "q"}, config)["answer"] == ["written", "written"]


def test_the_example_runs(capsys):
    example = Path(__file__).parents[3] / "examples" / "langgraph_support.py"
    runpy.run_path(str(example), run_name="__main__")
    output = capsys.readouterr().out
    assert re.search(r"(?m)^triage +\S+ +small ", output) and re.search(r"(?m)^support/model +\S+ +medium ", output)
    assert "Deployed: Order 1003 has shipped." in output
