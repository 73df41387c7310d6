"""rolecast for AutoGen: find the best model for each agent of a team."""

from importlib.util import find_spec

from rolecast._adapters import require_versions
from rolecast.plugin import missing_extra

if not all(map(find_spec, ("autogen_agentchat", "autogen_ext"))):
    raise missing_extra("rolecast_autogen", "autogen")
require_versions({"autogen-agentchat": "0.7.5", "autogen-ext": "0.7.5"})

from rolecast_autogen._integration import (  # noqa: E402
    aoptimize_team,
    integration,
    optimize_team,
)
from rolecast_autogen._teams import role  # noqa: E402

__all__ = ["aoptimize_team", "integration", "optimize_team", "role"]
