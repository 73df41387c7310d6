"""rolecast for LangGraph: find the best model for each node of an unchanged graph."""

from importlib.util import find_spec

from rolecast._adapters import require_versions
from rolecast.plugin import missing_extra

if find_spec("langgraph") is None:
    raise missing_extra("rolecast_langgraph", "langgraph")
require_versions({"langgraph": "1", "langchain": "1", "langchain-core": "1"})

from rolecast_langgraph._integration import (  # noqa: E402
    aoptimize_graph,
    integration,
    optimize_graph,
)

__all__ = ["aoptimize_graph", "integration", "optimize_graph"]
