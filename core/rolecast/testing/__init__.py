"""A scripted model provider on loopback, for tests that need no key and cost nothing."""

from rolecast._engine.domain.records import Usage
from rolecast.testing._provider import Provider, ProviderProcess
from rolecast.testing._script import Entry, Fault, Message, Reply, Request, ToolCall, ToolResult

__all__ = [
    "Entry",
    "Fault",
    "Message",
    "Provider",
    "ProviderProcess",
    "Reply",
    "Request",
    "ToolCall",
    "ToolResult",
    "Usage",
]
