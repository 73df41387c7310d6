"""Runs trials for a search that is in another process."""

from __future__ import annotations

import dataclasses
from contextlib import ExitStack

from rolecast._engine.calls.broker import Broker
from rolecast._engine.search.executor import Executor, Job, Report, Workload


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
