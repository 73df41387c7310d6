"""What our own integrations use of the core, beyond `rolecast.plugin`. It may change in any release."""

from typing import TYPE_CHECKING

from rolecast._api.keywords import SearchKeywords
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
    as_written,
    client_has_params,
    current_model,
    current_role,
    is_marked,
    is_named,
    note,
    owns_retries,
    report_stray_call,
    searching,
    through_adapter,
    trial_local,
)
from rolecast._engine.calls.pricing import routing_headers
from rolecast._engine.calls.redaction import describe_error, redact, remember_key
from rolecast._engine.calls.roles import References, agent_role, as_continued, keep_for_continuation, worth_keeping
from rolecast._engine.domain.messages import (
    as_chat,
    as_reply,
    has_foreign_parts,
    is_chat,
    is_reasoning,
    media_as_user,
    read_messages,
    runnable,
    speaker_of,
    tool_request,
)
from rolecast._engine.domain.models import Adaptation, key_variables, merge_adaptations
from rolecast._engine.domain.prompts import Instructions, Message, Prompt, ToolRequest
from rolecast._engine.domain.providers import PROVIDERS, Endpoint, Provider, Wire, provider_at
from rolecast._engine.domain.records import Usage
from rolecast._extensions.tool_replay import Fetches
from rolecast._extensions.tools import tool_fetches
from rolecast._util.calling import run_apart
from rolecast._util.errors import check_parameters, did_you_mean
from rolecast._util.frameworks import (
    around,
    at_least,
    check_options,
    hook_attributes,
    read_input,
    read_only_hint,
    require_versions,
)
from rolecast._util.plain_data import from_json
from rolecast._util.user_code import Variables, is_installed, is_library, uses_only, walk

if TYPE_CHECKING:  # Only a model with examples loads their module.
    from rolecast._engine.domain.examples import Example as Example
    from rolecast._engine.domain.examples import Lesson as Lesson
