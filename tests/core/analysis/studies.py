"""Snapshots of made-up studies."""

import numpy as np

from rolecast import Goal, Result, Trial
from rolecast._engine.domain.records import Datapoint
from rolecast._engine.store.snapshot import StudySnapshot, TrialRow
from rolecast.plugin import Candidate, Space


class Study:
    """Collects trials by hand. A combo is a label, a tuple of labels, or the name of a contender or the baseline."""

    def __init__(self, models="abcdefgh", roles=("agent",), datapoints=40, holdout=0, contenders=()):
        self.models = list(models)
        self.space = Space(roles, (tuple(map(Candidate, self.models)),) * len(roles), tuple(contenders))
        self.datapoints = [Datapoint(f"d{i}", f"Question {i}", f"Answer {i}") for i in range(datapoints)]
        self.holdout = [Datapoint(f"h{i}", f"Held-out question {i}", f"Answer {i}") for i in range(holdout)]
        self.rows, self.trials = [], []

    def key(self, combo):
        if combo == "baseline" or combo in self.space.contenders:
            return combo
        return tuple(map(self.models.index, [combo] if isinstance(combo, str) else combo))

    def add(self, combo, scores, cost=0.01, latency=1.0, start=0, phase="search", repeat=0, role_costs=None, **more):
        """A score of None is an unavailable trial."""
        key, roles = self.key(combo), self.space.roles
        name, labels = (key, {}) if isinstance(key, str) else (None, self.space.labels(key))
        costs, latencies = np.broadcast_to(cost, len(scores)).tolist(), np.broadcast_to(latency, len(scores)).tolist()
        for place, (score, cost, latency) in enumerate(zip(scores, costs, latencies, strict=True), start):
            datapoint = (self.datapoints if phase == "search" else self.holdout)[place].id
            status = "unavailable" if score is None else "failed" if "cause" in more else "ok"
            score, spent = None if score is None else float(score), cost or 0.0
            by_role = dict.fromkeys(roles, spent / len(roles)) if role_costs is None else role_costs
            row = (key, datapoint, repeat, phase, status, score, cost, latency, spent, by_role, more.get("cause"))
            self.rows.append(TrialRow(len(self.rows), *row))
            self.trials.append(
                Trial(labels, datapoint, status, score, cost, latency, spent, name, repeat, phase, **more)
            )
        return self

    def result(self, goal=None, recommended=None, **more):
        more = {"spending": {"search": sum(row.spent for row in self.rows)}, "trials": self.trials, **more}
        more["models"] = {label: {"name": label} for label in self.models} | more.get("models", {})
        snapshot = StudySnapshot(
            more.pop("name", "made-up"),
            goal or Goal(),
            self.space,
            self.datapoints,
            lambda: iter(self.rows),
            recommended=recommended and self.key(recommended),
            holdout=self.holdout,
            **more,
        )
        return Result(snapshot)


def passes(right, of):
    return [1] * right + [0] * (of - right)
