"""The contracts that selectors, integrations and executors implement. See docs/extending/plugins.md."""

from rolecast._api.optimize import Worker, asearch, search
from rolecast._engine.calls.broker import Broker
from rolecast._engine.calls.inside import active, in_trial, report_unseen_call, stop_search
from rolecast._engine.calls.roles import default_role
from rolecast._engine.domain.integration import Agent, Decision, Integration, User
from rolecast._engine.domain.records import Verdict
from rolecast._engine.domain.selector import (
    Baseline,
    Candidate,
    Combo,
    Means,
    Measured,
    Observation,
    Problem,
    Proposal,
    Selector,
    Space,
)
from rolecast._engine.domain.tools import Tool
from rolecast._engine.search.executor import Executor, Job, Report, Workload
from rolecast._extensions.tool_replay import ToolExchange
from rolecast._extensions.tools import arun_tool, as_tool, handles_tools, run_tool
from rolecast._util.errors import check_count, check_number, missing_extra
from rolecast._util.frameworks import Patches

__all__ = [
    "Agent",
    "Baseline",
    "Broker",
    "Candidate",
    "Combo",
    "Decision",
    "Executor",
    "Integration",
    "Job",
    "Means",
    "Measured",
    "Observation",
    "Patches",
    "Problem",
    "Proposal",
    "Report",
    "Selector",
    "Space",
    "Tool",
    "ToolExchange",
    "User",
    "Verdict",
    "Worker",
    "Workload",
    "active",
    "arun_tool",
    "as_tool",
    "asearch",
    "check_count",
    "check_number",
    "default_role",
    "handles_tools",
    "in_trial",
    "missing_extra",
    "report_unseen_call",
    "run_tool",
    "search",
    "stop_search",
]
