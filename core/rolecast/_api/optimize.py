"""The entry points that start a search, or run its trials in another process."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Unpack

from rolecast._api.config import AGENT_OPTIONS, load_config, resolve_settings
from rolecast._api.keywords import SETTINGS, SearchKeywords
from rolecast._api.result import Result
from rolecast._engine.calls.broker import Broker
from rolecast._engine.domain.integration import Agent, Integration
from rolecast._engine.search.executor import Executor, Job, Report, Target, Workload
from rolecast._engine.search.settings import Settings
from rolecast._util.errors import RolecastError, StoreError

if TYPE_CHECKING:
    from rolecast._engine.search.search import Search


class Worker(Executor):
    """Start it with `Workload.portable()` and a broker that relays to the search's. It loads the agent, checks this
    process's keys, and holds the hooks and the export of spans until it is closed."""

    async def start(self, workload: Workload, broker: Broker) -> None:
        from rolecast import _tracing
        from rolecast._engine.calls.hooks import hooked
        from rolecast._engine.calls.pricing import load_list_prices
        from rolecast._engine.search.local_executor import LocalExecutor
        from rolecast._engine.search.settings import check_models

        agent = workload.target.load()
        swapped = [each for model in workload.models.values() for each in model._members]
        check_models(agent, swapped, [*workload.scorer.models, *agent.harness_models])
        load_list_prices()
        _tracing.start_export()
        self._stack = ExitStack()
        self._stack.callback(_tracing.flush)
        self._stack.enter_context(hooked(workload.target.integrations()))
        self._local = LocalExecutor()
        await self._local.start(dataclasses.replace(workload, agent=agent), broker)

    async def run(self, job: Job) -> Report:
        return await self._local.run(job)

    async def close(self) -> None:
        with self._stack:
            await self._local.close()


def optimize(agent: Callable[[Any], Any] | str, **keywords: Unpack[SearchKeywords]) -> Result:
    """Find the best model for each role of a sync or async function of one input.

    Trials run the real agent. A tool that may write stops the search until `tools` gives it a mode. Ctrl-C returns the
    result so far. A keyword that you leave out comes from the config file, and then from its default. Only `dataset`
    and `score` have none.

    Args:
        agent: The function, or its name, as in `"app.py:agent"`. Mark its roles with `rolecast.role`. Unmarked calls
            are named by `roles`, or else are the role `agent`.

    Keyword Args:
        dataset: The examples: a file's path, a `Dataset`, or rows such as `(input, expected)` pairs. Given inputs
            alone, the search takes today's answers as the expected ones.
        score: A function `score(expected, output)` that returns a bool or a number, where higher is better. Or the name
            of one in `rolecast.scorers`, such as `"exact"`.
        models: The candidates, each a name or a `Model`. A list applies to every role. `{role: [...]}` leaves other
            roles as written, and roles in a tuple, as in `{("bull", "bear"): [...]}`, share one model. By default
            rolecast proposes cheaper models from the provider that each role calls today.
        roles: Names for the calls that no code marks: `{role: pattern}`, where the regular expression is looked for in
            the system prompt, or a dict of patterns for `"system"`, `"tools"` and `"user"`. The first match wins.
        goal: A `Goal`, which says what "best" means. The default asks for the highest score.
        budget: A cap, in dollars, on what providers bill the study over all its runs: 5 by default. `math.inf`
            lifts it.
        runs_per_month: How often the agent runs in production. Savings are then shown by the month.
        limits: `Limits` on each trial, and on the number of trials. By default a trial may take 600 seconds.
        prices: A `Price`, by name, for each model that is not a candidate and has no list price.
        tools: How tools run in trials: `"skip"`, which only tells the model that the call succeeded; `"replay"`, which
            runs a tool once for a datapoint and its arguments; `"live"`; or a dict from a tool's name, or `"*"`, to
            one of those or to a function that stands in for the tool. Only a tool that is known to read needs none.
        volatile: Regular expressions for text, such as a timestamp, that cache keys leave out. The model still gets the
            real text.
        conversation: `True` or a `Conversation`, to play each datapoint as a conversation of several turns.
        baseline: Whether to measure the agent as written too, which is the default. It is the yardstick, and never the
            winner.
        contenders: Entries that compete beside the space, by name: a fixed combo, a combo file's path or a `Cascade`.
        repeats: How many times each combo runs on each datapoint; 1 by default. Repeats are averaged first.
        holdout: The share of datapoints kept back to measure the winner and the baseline at the end; 0 by default. A
            hash of its content decides each datapoint's side, so the share is approximate and none changes sides as the
            dataset grows.
        selector: The search strategy: a name or an instance from `rolecast_selectors`. The default is `"auto"`.
        prior: Up to 10 earlier studies, results or recordings, which tell `auto` where to look first. Their scores are
            in no reported figure.
        seed: Shuffles the datapoints and seeds the selector; 0 by default.
        study: The study's name, a new one by default. An existing name continues that study.
        allow_changes: Continue a study although its agent, its scorer or a model has changed.
        store: The folder for studies and cached calls, `".rolecast"` by default. `None` keeps them in memory.
        cache: Whether to store model calls and reuse them, which is the default.
        cache_days: For how many days a stored call is reused: 7 by default, and for ever with `math.inf`.
        excerpts: Whether each trial keeps a short excerpt of what its calls were asked and replied, which is the
            default. The report needs them to show runs step by step, and to say in which role losses begin.
        concurrency: How many trials may run at once: 20 by default, and at most 10,000.
        executor: Where trials run: in this process by default, or on `"ray"` or an executor instance.
        progress: `False` is silent. By default a terminal gets a live line, and a log gets one every 5 seconds.

    Raises:
        UsageError: An argument can't be used, or the candidates are not what answers the agent's calls.
        SearchError: More trials can't help, as with a bad key. Its `result` holds what was measured.
    """
    return search(None, agent, {}, keywords)


async def aoptimize(agent: Callable[[Any], Any] | str, **keywords: Unpack[SearchKeywords]) -> Result:
    """`optimize` on the running event loop. If it is cancelled, the study keeps what was measured."""
    return await asearch(None, agent, {}, keywords)


def search(
    integration: Integration | None, target: Any, options: Mapping[str, Any], keywords: Mapping[str, Any]
) -> Result:
    """What a framework's entry point calls. `options` go to `integration.adapt`; `keywords` are the shared ones."""
    return run_search(_prepare(integration, target, options, keywords))


async def asearch(
    integration: Integration | None, target: Any, options: Mapping[str, Any], keywords: Mapping[str, Any]
) -> Result:
    """`search` on the running event loop."""
    with _prepare(integration, target, options, keywords, is_async=True) as running:
        with _keeping_partial_result(running):
            await running.run()
        return Result(running.finish())


def _prepare(
    integration: Integration | None,
    target: Any,
    options: Mapping[str, Any],
    keywords: Mapping[str, Any],
    *,
    is_async: bool = False,
) -> Search:
    # The config file fills in the options that this entry point has, or all of them for a target like its own.
    is_reference = integration is None and isinstance(target, str)
    unset = [name for name in AGENT_OPTIONS if is_reference or (name in options and options[name] is None)]
    configured = load_config(skip=SETTINGS.keys() - unset) if unset else {}
    origin = Target(target, integration, options, configured=configured, prefers_async=is_async)
    return wire_search(origin, origin.load(), resolve_settings(keywords))


def wire_search(
    target: Target, agent: Agent, settings: Settings, kind: Callable[..., Search] | None = None, extra: Any = ()
) -> Search:
    """`kind` makes a subclass of `Search` from the same arguments. `extra` makes further extensions."""
    # Integrations import this module through `rolecast.plugin`, and serving needs none of these.
    from rolecast._api.extensions import EXTENSIONS
    from rolecast._engine.search.search import Search
    from rolecast._report.terminal import Progress
    from rolecast._serving.doubt import read_call
    from rolecast._tracing import Spans

    target, agent = target.in_conversation(agent, settings.conversation)
    return (kind or Search)(
        target, agent, settings, Spans(), Progress(settings.progress), read_call, (*EXTENSIONS, *extra)
    )


def run_search(prepared: Search) -> Result:
    with prepared as running:
        with _keeping_partial_result(running):
            running.run_on_own_loop()
        return Result(running.finish())


@contextmanager
def _keeping_partial_result(running: Search) -> Iterator[None]:
    try:
        yield
    except (Exception, asyncio.CancelledError) as error:
        with suppress(StoreError):
            result = Result(running.finish())
            if isinstance(error, RolecastError):
                error.result = result
        raise
