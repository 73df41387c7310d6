"""rolecast for the OpenAI Agents SDK: find the best model for each agent of an unchanged workflow."""

from importlib.util import find_spec
from pathlib import Path

from rolecast._adapters import require_versions
from rolecast.plugin import missing_extra

# Many projects have a package of their own named `agents`, which must not be imported by mistake.
_found = find_spec("agents")
if not (_found and _found.origin and Path(_found.origin).with_name("strict_schema.py").exists()):
    raise missing_extra("rolecast_openai_agents", "openai-agents")
require_versions({"openai-agents": "0.10.4"})

from rolecast_openai_agents._integration import (  # noqa: E402
    aoptimize_agent,
    integration,
    optimize_agent,
)

__all__ = ["aoptimize_agent", "integration", "optimize_agent"]
