"""The entry points, and what the core gets through its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from langchain_core.tools import BaseTool

from rolecast import UsageError, plugin
from rolecast.plugin import Integration, Patches
from rolecast_langgraph import _clients, _exchange, _graph_hooks, _model_hooks, _tools
from rolecast_langgraph._adapting import Factory, adapt, is_graph

if TYPE_CHECKING:
    from langchain_core.runnables import RunnableConfig
    from langgraph.pregel import Pregel

    from rolecast import Result
    from rolecast._adapters import SearchKeywords


class LangGraph(Integration):
    tool_class = BaseTool
    describe_tool = staticmethod(_tools.describe)
    adapt = staticmethod(adapt)
    patches = Patches("LangGraph or LangChain")

    def install(self) -> None:
        for module in (_graph_hooks, _model_hooks, _tools):
            module.install(self.patches)

    def search_ended(self) -> None:
        _clients.forget()
        _exchange.forget()

    async def release_loop(self) -> None:
        _clients.forget()


integration = LangGraph()


def optimize_graph(
    graph: Pregel[Any, Any, Any, Any] | Callable[..., Any] | str,
    *,
    config: RunnableConfig | None = None,
    context: Any = None,
    configurable: Mapping[str, Any] | None = None,
    **keywords: Unpack[SearchKeywords],
) -> Result:
    """Find the best model for each node of a graph.

    Roles are node paths, such as `planner` or `research/model`. The scorer gets what `graph.invoke` returns.

    Args:
        graph: A compiled graph, an `@entrypoint`, a function that builds a graph, or `"langgraph.json"`.
        config: The graph's config, in every trial.
        context: What nodes read as `runtime.context`. Trials share it.
        configurable: What nodes read as `config["configurable"]`.
        **keywords: Those of `rolecast.optimize`.
    """
    options = {"config": config, "context": context, "configurable": configurable}
    return plugin.search(integration, _checked(graph), options, keywords)


async def aoptimize_graph(
    graph: Pregel[Any, Any, Any, Any] | Callable[..., Any] | str,
    *,
    config: RunnableConfig | None = None,
    context: Any = None,
    configurable: Mapping[str, Any] | None = None,
    **keywords: Unpack[SearchKeywords],
) -> Result:
    """`optimize_graph` on the running event loop, where it runs the graph async unless a part is sync only."""
    options = {"config": config, "context": context, "configurable": configurable}
    return await plugin.asearch(integration, _checked(graph), options, keywords)


def _checked(graph: object) -> object:
    if isinstance(graph, str) or is_graph(graph):
        return graph
    if callable(graph):
        return Factory(graph)
    raise UsageError(
        "optimize_graph takes a compiled graph, an @entrypoint, a function that builds one, or 'langgraph.json'; "
        f"not a {type(graph).__name__}. For any other agent, use rolecast.optimize."
    )
