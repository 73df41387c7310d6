"""What a search runs, and the contract between the search loop and whatever runs its trials."""

from __future__ import annotations

import inspect
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from rolecast._engine.calls.broker import Broker
from rolecast._engine.calls.hooks import available_integrations, check_adapter
from rolecast._engine.calls.pricing import PriceBook, twins_by_key
from rolecast._engine.calls.prompt_text import Blocks, SentPrompt
from rolecast._engine.calls.run import Listener
from rolecast._engine.calls.volatile import Volatile
from rolecast._engine.domain import prompts
from rolecast._engine.domain.integration import Agent, ConversationSetting, Integration, Scorer
from rolecast._engine.domain.models import Model, Strategy
from rolecast._engine.domain.prompts import NO_PATTERNS, Caller, Instructions, RolePatterns
from rolecast._engine.domain.records import Call, Datapoint, Phase, Reading, SiteFact, Trial, Verdict
from rolecast._engine.domain.selector import Limits
from rolecast._engine.domain.tools import ToolModes
from rolecast._util.errors import UsageError
from rolecast._util.importing import import_object, load_plugin
from rolecast._util.langgraph_json import Project, split_reference

if TYPE_CHECKING:
    from rolecast._engine.domain.examples import Example, Pool

RETURNED_A_GRAPH = (
    "The agent returned a graph, not an answer, so it seems to be a factory. One is recognised if it takes nothing or "
    "a config. Give its other arguments with functools.partial, and annotate it with -> CompiledStateGraph."
)

HARNESS = "(harness)"
"""In place of a role, for the calls of a scorer or a simulated user."""
CallReader: TypeAlias = Callable[[prompts.Prompt, prompts.Message, Sequence[Call]], Reading]
"""Also gets the role's earlier calls."""


class NotAnAgent(UsageError):
    def __init__(self, message: str, reason: str = "") -> None:
        """`reason` is for the command line, which has no entry points."""
        super().__init__(message)
        self.reason = reason or message


@dataclass(frozen=True)
class Target:
    """An agent as the user gave it. Unlike an `Agent`, it can be sent to another process."""

    given: Any
    """An agent, or a reference to one such as `app.py:graph` or `langgraph.json`."""
    integration: Integration | None
    options: Mapping[str, Any]
    folder: str = field(default_factory=os.getcwd)
    configured: Mapping[str, Any] = field(default_factory=dict)
    """Further options, from the config file or the command line: each a table, or a reference to an object."""
    prefers_async: bool = False
    conversation: ConversationSetting | None = None

    def load(self) -> Agent:
        given, integration, options = self.given, self.integration, dict(self.options)
        folder = self.folder if os.path.isdir(self.folder) else os.curdir
        if isinstance(given, str) and (in_project := split_reference(given)):
            project = Project.read(Path(folder, os.path.expanduser(in_project[0])))
            given, integration = project.load(in_project[1]), load_plugin("integration", "langgraph")
            options["server"] = {"index": project.store_index()}
        elif isinstance(given, str):
            given = import_object(given, folder)
        for name, value in self.configured.items():  # After the agent, whose project they may import from.
            options[name] = import_object(value, folder) if isinstance(value, str) else value
        agent = adapt(integration, given, options)
        agent = replace(agent, run=agent.arun) if self.prefers_async and agent.arun else agent
        return self.conversation._around(agent) if self.conversation else agent

    def in_conversation(self, agent: Agent, conversation: ConversationSetting | None) -> tuple[Target, Agent]:
        """This target and the agent that it loaded, as they run datapoints that are conversations, if these are."""
        if conversation is None:
            return self, agent
        return replace(self, conversation=conversation), conversation._around(agent)

    def integrations(self) -> list[Integration]:
        """Those whose hooks its trials need. Call it after `load`, which may import a framework."""
        found = available_integrations()
        if self.integration is None or type(self.integration) in map(type, found):
            return found
        return [*found, self.integration]


def adapt(integration: Integration | None, target: Any, options: Mapping[str, Any]) -> Agent:
    """With no integration named, any that recognises the target takes it, and else it is a plain function."""
    check_adapter(target)
    for candidate in [integration] if integration else available_integrations():
        if (agent := candidate.adapt(target, **options)) is not None:
            check_adapter(candidate)
            return agent
    if integration is not None or not callable(target):
        raise NotAnAgent(
            f"This entry point can't run a {type(target).__name__}. "
            "Pass what its framework builds, or pass a function of one input to rolecast.optimize.",
            f"its type is {type(target).__name__}.",
        )
    try:
        with suppress(ValueError):  # Some built-ins have no signature.
            inspect.signature(target).bind("input")
    except TypeError as error:
        raise NotAnAgent(f"The agent must take one argument, a datapoint's input: {error}.") from None
    if options:
        raise UsageError(
            f"A plain function takes only its input, not {', '.join(options)}. Use functools.partial or a lambda."
        )
    return Agent(target, sources=(target,))


def is_a_graph(output: object) -> bool:
    """By name, as the core imports no framework."""
    kinds = (kind for kind in type(output).__mro__ if str(kind.__module__).startswith("langgraph."))
    return any(kind.__name__ in ("Pregel", "StateGraph") for kind in kinds)


class KeyedPrompt(NamedTuple):
    """One request of a watched trial."""

    role: str
    place: bytes
    """Stands for the datapoint, the repeat and the role."""
    cause: bytes
    """A digest of the place, the role's model, and the keys of all the calls that the trial began before it."""
    request_blocks: Blocks
    written_blocks: Blocks
    model: str
    setup_blocks: Blocks
    key: bytes | None
    results: tuple[str, ...]
    """A digest for each tool call that the trial had begun."""
    calls_before: int

    @property
    def request(self) -> bytes:
        """As its key has it."""
        return b"".join(self.request_blocks)

    @property
    def written(self) -> bytes:
        """With its volatile text."""
        return b"".join(self.written_blocks)

    @property
    def setup(self) -> str:
        """Its tools and system prompt."""
        return b"".join(self.setup_blocks).decode()


@dataclass(frozen=True)
class Workload:
    """What all the trials of a search share."""

    study: str
    target: Target
    agent: Agent | None
    """None in another process, which loads its own from `target`."""
    concurrency: int
    scorer: Scorer
    models: Mapping[str, Model]
    strategies: Mapping[str, Strategy]
    prices: PriceBook
    needs_prices: bool
    limits: Limits
    failure_score: float
    cache: bool
    search_span: Any = None
    """What `listener.searching` yielded."""
    listener: Listener = field(default_factory=Listener)
    tools: ToolModes = field(default_factory=ToolModes)
    volatile: Volatile = field(default_factory=Volatile)
    call_reader: CallReader | None = None
    cache_tools: bool = False
    """Store replayed tools' results even without `cache`."""
    excerpts: bool = False
    patterns: RolePatterns = NO_PATTERNS
    roles_that_echo: set[str] = field(default_factory=set)
    """Those whose answers have repeated the time in their prompts, which their cache keys therefore keep."""

    @cached_property
    def twins(self) -> Mapping[str, str]:
        return twins_by_key({each for model in self.models.values() for each in model._members})

    def portable(self) -> Workload:
        """What to pickle for a `Worker`."""
        return replace(self, agent=None)


@dataclass(slots=True)
class Job:
    """One trial to run."""

    datapoint: Datapoint
    labels: dict[str, str]
    name: str | None = None
    repeat: int = 0
    phase: Phase = "search"
    purpose: str = "search"
    """What its bills are filed under. A "reference" isn't scored, and shares no cached call with any trial."""
    number: int = 0
    """Unique in the search, and rising, so that earlier trials get the last of the budget."""
    every_role: str | None = None
    """The label for all roles, when they aren't known yet."""
    watched: bool = False
    """Whether to report its first requests, to look for volatile text in."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """For the scorer: the reference's writes or, when an earlier run is scored, that run's details."""
    surveyed: bool = False
    """Whether to report the instructions of the calls that no mark or pattern names."""
    should_block: bool = False
    """Today's agent blocks this input and there is no label, so any answer is wrong."""
    against_today: bool = False
    """There is no label, and the judge compares the output with today's."""
    classes: Sequence[str] = ()
    """The dataset's expected answers, if they are classes."""
    answers: Callable[[KeyedPrompt], bytes | None] | None = None
    """For a stored trial that is run again, unscored: gives the cache key of the stored answer to each request."""
    models: Mapping[str, Model] = field(default_factory=dict)
    """By label, those of its models that joined the search after the workload was made."""
    pool: Pool | None = None
    """The study's examples, if one of its models wants them."""
    source: str | None = None
    """Stands for its input in examples: in those that it records, and in those that it mustn't be shown."""

    @property
    def scored(self) -> bool:
        if self.purpose == "examples":  # With no label, nothing tells whether today's answer is good.
            return self.datapoint.expected is not None
        return self.purpose not in ("reference", "proposal") and self.answers is None

    def unrun(self, verdict: Verdict, score: float | None = None) -> Report:
        """The report of a trial that left no record: failed if it has a score, else unavailable."""
        trial = Trial(
            combo=self.labels,
            datapoint=self.datapoint.id,
            status="unavailable" if score is None else "failed",
            score=score,
            cost=0.0,
            latency=0.0,
            name=self.name,
            repeat=self.repeat,
            phase=self.phase,
            error=verdict.message,
            cause=verdict.cause,
        )
        return Report(trial, verdict)


@dataclass(slots=True)
class Report:
    """What an executor hands back for one `Job`."""

    trial: Trial | None
    """None when it was cut off or stopped the search."""
    verdict: Verdict | None = None
    notes: set[str] = field(default_factory=set)
    asked_roles: tuple[str, ...] = ()
    """Those that the agent passed to `model_for`."""
    output: Any = None
    """A reference's output, as the framework returned it."""
    error: BaseException | None = None
    """What a broken scorer raised."""
    prompts: Sequence[KeyedPrompt] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    """A reference's, as a scorer would get them."""
    own_endpoints: Mapping[str, str] = field(default_factory=dict)
    """By model, where the calls went that weren't swapped."""
    unmarked: Sequence[tuple[Instructions, Call]] = ()
    sent: Sequence[SentPrompt] = ()
    """Each answered call of the agent."""
    callers: Sequence[Caller] = ()
    sites: Sequence[SiteFact] = ()
    reworded: Sequence[str] = ()
    """The tools that wrote, if the trial lost only for how it worded their arguments."""
    examples: Sequence[Example] = ()
    """Its calls, if its purpose was "examples"."""


def with_endpoints(known: Mapping[str, str], more: Mapping[str, str]) -> dict[str, str]:
    """By model, its endpoint. A name that is called at two gets none, so that neither is taken for the other."""
    return {**known, **{model: url if known.get(model, url) == url else "" for model, url in more.items()}}


class Executor(ABC):
    """Runs trials, on the search's event loop or elsewhere. Selection, budget, cache and store stay with the search."""

    remote: ClassVar[bool] = False
    """Whether calls are made in other processes, which then need the keys, and the search's own doesn't."""

    @abstractmethod
    async def start(self, workload: Workload, broker: Broker) -> None: ...

    @abstractmethod
    async def run(self, job: Job) -> Report:
        """Called for many jobs at once, and cancelled when the search stops."""

    @abstractmethod
    async def close(self) -> None:
        """Settle what is still in flight. The search reads the final bill right after."""
