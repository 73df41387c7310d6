"""A framework that is too old, or whose adapter is turned off, is left to the wire."""

import functools
import sys

import pytest

import rolecast
from core.engine.calls.test_hooks import FRAMEWORKS, plain, search
from rolecast import Price, RolecastError, UsageError, use
from rolecast._util import frameworks
from rolecast.testing import Provider

pytestmark = pytest.mark.filterwarnings("ignore::rolecast.RolecastWarning", "ignore:Resolved model")
OLD = {
    "langgraph": ("langgraph", "0.6.11", "1"),
    "openai_agents": ("openai-agents", "0.4.2", "0.10.4"),
    "autogen": ("autogen-agentchat", "0.6.4", "0.7.5"),
}


@pytest.fixture
def provider():
    with Provider(lambda request: request.model, prices=dict.fromkeys(("gpt-4o", "new"), Price(1, 1))) as provider:
        yield provider


@pytest.fixture(params=[(name, way) for name in OLD for way in ("old", "off")], ids="-".join)
def left_out(request, monkeypatch, provider, unhook):
    """An agent, a plain function that runs it, and the cause that messages should give."""
    name, way = request.param
    distribution, version, oldest = OLD[name]
    if way == "old":
        real = frameworks.installed_version
        monkeypatch.setattr(
            frameworks, "installed_version", lambda each: version if each == distribution else real(each)
        )
        monkeypatch.setattr(frameworks, "at_least", frameworks.at_least.__wrapped__)
        monkeypatch.delitem(sys.modules, f"rolecast_{name}", raising=False)
        cause = f'{distribution} {version}.*pip install "{distribution}>={oldest}"'
    else:
        monkeypatch.setenv("ROLECAST_DISABLED_INTEGRATIONS", name.replace("_", "-"))
        cause = f"ROLECAST_DISABLED_INTEGRATIONS turns off rolecast's adapter for {distribution}"
    unhook(name)
    agent, run = FRAMEWORKS[name][0](provider)
    return agent, functools.partial(run, agent), cause


def test_its_calls_are_swapped_and_counted_on_the_wire(left_out, provider, caplog):
    _, function, cause = left_out
    result = search(function, provider, role="agent")
    assert result.spent == pytest.approx(provider.billed) and result.spent > 0
    run = use({"agent": provider.model("new")}).run(function, "q")
    assert [call.role for call in run.calls] == ["agent"]
    assert use({"solver": provider.model("new")}).run(plain(provider), "q").output == "new"
    assert [entry.model for entry in provider.ledger] == ["new"] * 3
    assert caplog.text.count("on the wire") == (0 if "DISABLED" in cause else 1)


def test_what_only_the_adapter_can_do_is_refused_before_any_call(left_out, provider):
    agent, _, cause = left_out
    with pytest.raises(RolecastError, match=cause):
        search(agent, provider)
    with pytest.raises(RolecastError, match=cause):
        use({"solver": provider.model("new")}).run(agent, "q")
    assert not provider.ledger


@pytest.mark.parametrize("left_out", [("langgraph", "off")], indirect=True)
def test_a_stand_in_needs_its_tool_to_be_marked(left_out, provider):
    refunds, ask = [], plain(provider)
    refund = rolecast.tool(lambda: refunds.append(1), name="refund")
    result = search(lambda question: (ask(question), refund()), provider, tools={"refund": lambda: "noted"})
    assert (result.trials[0].tool_calls[0].result, refunds) == ("noted", [])

    from langchain_core.tools import tool

    @tool
    def cancel() -> None:
        """Cancel the order."""
        refunds.append(1)

    with pytest.raises(RolecastError, match=r"'cancel'.* with @rolecast\.tool"):
        search(lambda question: (ask(question), cancel.invoke({})), provider, tools={"cancel": str})

    def imports_its_tools(question):
        import shop_tools

        return ask(question), shop_tools.cancel.invoke({})

    with pytest.raises(RolecastError, match=r"could run\. Mark the function of 'cancel' with @rolecast\.tool"):
        search(imports_its_tools, provider, tools={"cancel": str})
    assert not refunds


@pytest.mark.parametrize(("name", "hint"), [("langraph", "Did you mean 'langgraph'"), ("http", "These can: ")])
def test_the_setting_takes_only_the_names_of_adapters(monkeypatch, name, hint):
    monkeypatch.setenv("ROLECAST_DISABLED_INTEGRATIONS", f"autogen, {name}")
    with pytest.raises(UsageError, match=hint):
        use({})
