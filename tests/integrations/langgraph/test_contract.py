from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph

from integrations.suites import IntegrationSuite, ToolSuite
from rolecast_langgraph import optimize_graph


class TestLangGraph(IntegrationSuite):
    def build(self, blueprint):
        llm = ChatOpenAI(
            model=blueprint.model,
            base_url=blueprint.base_url,
            api_key=blueprint.api_key,
            max_tokens=blueprint.max_tokens,
            streaming=blueprint.stream,
        )

        def planner(state):
            plan = llm.invoke([("system", blueprint.instructions("planner")), *state["messages"]])
            return {"messages": [("user", plan.text)]}

        builder = StateGraph(MessagesState).add_node("planner", planner)
        builder.add_node("solver", create_agent(llm, [blueprint.tool], system_prompt=blueprint.instructions("solver")))
        return builder.add_edge(START, "planner").add_edge("planner", "solver").compile()

    def serve(self, target, question, *, stream):
        return target.invoke({"messages": question})

    def text(self, output):
        return output["messages"][-1].text

    def optimize(self, target, *, stream, **keywords):
        return optimize_graph(target, **keywords)


@wrap_tool_call
async def errors_as_text(request, handler):
    try:
        return await handler(request)
    except ConnectionError as error:
        return ToolMessage(str(error), tool_call_id=request.tool_call["id"])


class TestLangGraphTools(ToolSuite):
    def build(self, clerk):
        llm = ChatOpenAI(model="base", base_url=clerk.base_url, api_key="key")
        agent = create_agent(llm, clerk.tools, system_prompt=clerk.INSTRUCTIONS, middleware=[errors_as_text])

        @tool
        async def ask_clerk(task: str) -> str:
            """Ask the clerk."""
            return (await agent.ainvoke({"messages": task}))["messages"][-1].text

        if clerk.delegated:
            return create_agent(llm, [ask_clerk])
        return StateGraph(MessagesState).add_node("clerk", agent).add_edge(START, "clerk").compile()

    def text(self, output):
        return output["messages"][-1].text
