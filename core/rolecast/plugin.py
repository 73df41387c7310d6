"""The contracts that selectors, integrations and executors implement. See docs/extending/plugins.md."""

from rolecast._api.keywords import SearchKeywords
from rolecast._api.optimize import asearch, search
from rolecast._api.worker import Worker
from rolecast._engine.calls.broker import Broker
from rolecast._engine.calls.choose import aperform, offer_tools, perform, report_write
from rolecast._engine.calls.client_exchange import ChosenClient, ClientExchange
from rolecast._engine.calls.exchange import (
    Answer,
    Exchange,
    Fault,
    FaultKind,
    Item,
    OpenStream,
    Outcome,
    Receipt,
    Reply,
    Request,
    Resend,
    Stream,
)
from rolecast._engine.calls.faults import ErrorResponse, fault_of
from rolecast._engine.calls.inside import (
    active,
    as_written,
    client_has_params,
    current_model,
    current_role,
    in_trial,
    is_marked,
    is_named,
    note,
    owns_retries,
    report_stray_call,
    report_unseen_call,
    searching,
    stop_search,
    trial_local,
)
from rolecast._engine.calls.pricing import routing_headers
from rolecast._engine.calls.redaction import describe_error, redact, remember_key
from rolecast._engine.calls.roles import References, agent_role, default_role
from rolecast._engine.domain.integration import Agent, Decision, Integration, User
from rolecast._engine.domain.models import Adaptation, key_variables, merge_adaptations
from rolecast._engine.domain.prompts import Instructions, Message, Prompt, ToolRequest
from rolecast._engine.domain.providers import PROVIDERS, Endpoint, Provider, Wire, provider_at
from rolecast._engine.domain.records import Usage, Verdict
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
from rolecast._extensions.tool_replay import Fetches, ToolExchange
from rolecast._extensions.tools import arun_tool, as_tool, handles_tools, run_tool, tool_fetches
from rolecast._util.calling import run_apart
from rolecast._util.errors import check_count, check_number, did_you_mean, missing_extra
from rolecast._util.frameworks import Patches, at_least, check_options, read_input, read_only_hint, require_versions
from rolecast._util.user_code import Variables, is_installed, is_library, uses_only, walk

__all__ = [
    "PROVIDERS",
    "Adaptation",
    "Agent",
    "Answer",
    "Baseline",
    "Broker",
    "Candidate",
    "ChosenClient",
    "ClientExchange",
    "Combo",
    "Decision",
    "Endpoint",
    "ErrorResponse",
    "Exchange",
    "Executor",
    "Fault",
    "FaultKind",
    "Fetches",
    "Instructions",
    "Integration",
    "Item",
    "Job",
    "Means",
    "Measured",
    "Message",
    "Observation",
    "OpenStream",
    "Outcome",
    "Patches",
    "Problem",
    "Prompt",
    "Proposal",
    "Provider",
    "Receipt",
    "References",
    "Reply",
    "Report",
    "Request",
    "Resend",
    "SearchKeywords",
    "Selector",
    "Space",
    "Stream",
    "Tool",
    "ToolExchange",
    "ToolRequest",
    "Usage",
    "User",
    "Variables",
    "Verdict",
    "Wire",
    "Worker",
    "Workload",
    "active",
    "agent_role",
    "aperform",
    "arun_tool",
    "as_tool",
    "as_written",
    "asearch",
    "at_least",
    "check_count",
    "check_number",
    "check_options",
    "client_has_params",
    "current_model",
    "current_role",
    "default_role",
    "describe_error",
    "did_you_mean",
    "fault_of",
    "handles_tools",
    "in_trial",
    "is_installed",
    "is_library",
    "is_marked",
    "is_named",
    "key_variables",
    "merge_adaptations",
    "missing_extra",
    "note",
    "offer_tools",
    "owns_retries",
    "perform",
    "provider_at",
    "read_input",
    "read_only_hint",
    "redact",
    "remember_key",
    "report_stray_call",
    "report_unseen_call",
    "report_write",
    "require_versions",
    "routing_headers",
    "run_apart",
    "run_tool",
    "search",
    "searching",
    "stop_search",
    "tool_fetches",
    "trial_local",
    "uses_only",
    "walk",
]
