"""rolecast for CrewAI: each agent is a role, and `rolecast.optimize` takes a `Crew`."""

from importlib.util import find_spec

from rolecast._adapters import require_versions
from rolecast.plugin import missing_extra

if not find_spec("crewai"):
    raise missing_extra("rolecast_crewai", "crewai")
require_versions({"crewai": "1.15"})

from rolecast_crewai._integration import integration  # noqa: E402

__all__ = ["integration"]
