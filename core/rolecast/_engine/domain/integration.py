"""What an integration gives the core, through the `rolecast.integrations` entry point."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from rolecast._engine.domain.conversation import Converse
from rolecast._engine.domain.models import Model
from rolecast._engine.domain.tools import Tool
from rolecast._util.errors import UsageError
from rolecast._util.patches import Patches


@dataclass(frozen=True)
class Agent:
    """A user's agent, made ready for trials."""

    run: Callable[[Any], Any]
    """Runs one input on fresh state. An `async def` runs on the search's loop, anything else on a thread."""
    check_roles: Callable[[Collection[str]], None] = lambda roles: None
    """Raises `UsageError` for a name that can't be a role, before any call."""
    check_model: Callable[[Model], None] = lambda model: None
    """Raises `UsageError` or `MissingExtra` for a candidate that this framework can't use."""
    sources: Iterable[object] = ()
    """Functions, classes and strings that define its behaviour. A study notices when they change."""
    check_input: Callable[[Any], object] = lambda input: None
    """Raises `UsageError` for an input that it can't run."""
    arun: Callable[[Any], Any] | None = None
    """Takes the place of `run` where the caller is async: in `asearch` and `Deployment.arun`."""
    converse: Converse | None = None
    """Runs a conversation. Without it, `run` is given the list of messages so far at each turn."""
    check_turn: Callable[[Any], object] | None = None
    """Takes the place of `check_input` for a conversation's first turn."""
    harness_models: Sequence[Model] = ()
    """Those that the test around it calls, whose keys and prices are checked first."""
    tools: Callable[[], Iterable[Tool]] = tuple
    """Lists the tools that the framework knows it to have, so that one with no mode is refused before any call."""


class ConversationSetting(Protocol):
    """`rolecast.Conversation`, as the search sees it."""

    @property
    def _sources(self) -> Sequence[object]: ...

    def _around(self, agent: Agent) -> Agent: ...


class Integration:
    """Hooks into one framework or transport. The entry point names an instance."""

    patches: Patches
    """Where `install` keeps its hooks, if it has any."""
    tool_class: type | None = None
    """The base class of the tools whose calls it intercepts. Its instances are looked up by the names in a request."""

    def install(self) -> None:
        """Put the hooks in place. It is called once, and they stay for the life of the process.

        Hooks pass everything through untouched unless `active()` is true.
        """

    def uninstall(self) -> None:
        """Take back what an `install` that raised had done."""
        if hasattr(self, "patches"):
            self.patches.undo()

    def warm_up(self) -> None:
        """Before a search's first trial: do now what a first call would, so that it doesn't count as latency."""

    def search_ended(self) -> None:
        """No search is running any longer: drop what searches needed. The hooks stay."""

    def adapt(self, target: Any, **options: Any) -> Agent | None:
        """Make `target` ready for trials, or return None if it isn't this framework's."""
        return None

    def describe_tool(self, value: object) -> Tool | None:
        """If `value`, such as an instance of `tool_class`, is one of this framework's tools."""
        return None

    def complete(self, model: Model, prompt: str, system: str | None, schema: dict[str, Any] | None = None) -> str:
        """Ask `model` one question, through the call path. Only the `http` integration serves this."""
        raise UsageError(f"{type(self).__name__} can't call a model.")

    async def release_loop(self) -> None:
        """The event loop that rolecast made for a search is about to close: drop whatever is bound to it."""
