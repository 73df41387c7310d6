"""`rolecast.Router`."""

from __future__ import annotations

import importlib.util
import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rolecast._analysis.records import ComboResult
from rolecast._api.result import Result, analysis_of
from rolecast._engine.domain.selector import Goal
from rolecast._serving import router_file
from rolecast._serving.router_file import Features, RouterReport, describe
from rolecast._util.errors import UsageError, missing_extra
from rolecast._util.files import write_file
from rolecast._util.plain_data import as_data


class Router:
    """Picks a combo for each input. Make one with `fit` or `load`, and pass it to `use`."""

    def __init__(
        self, saved: router_file.SavedRouter, features: Features | None, live: Mapping[str, object] | None = None
    ) -> None:
        self._saved, self._features, self._live = saved, features, dict(live or {})
        self._rule = saved.rule

    @classmethod
    def fit(
        cls,
        result: Result,
        goal: Goal | None = None,
        *,
        features: Features | None = None,
        combos: Sequence[ComboResult | str] | None = None,
    ) -> Router:
        """Learn from a study's trials, with no model call.

        Args:
            result: A search's result. Its held-out datapoints aren't used.
            goal: The study's by default. Weights apply to each input, and a tolerance or a limit to the mean over
                inputs. `max_loss` is measured from the study's baseline.
            features: A function of one input, as JSON data, that returns numbers such as an embedding, or a text or a
                dict to read in the input's place.
            combos: Up to 16 of `result.combos` in place of the frontier, such as two specialists at one price.
        """
        if not isinstance(result, Result):
            raise UsageError(f"Router.fit takes the result of a search, not {result!r:.200}.")
        if not isinstance(goal, Goal | None):
            raise UsageError(f"goal must be a rolecast.Goal, as in Goal(tolerance=0.02); not {goal!r:.200}.")
        if combos is not None and (not isinstance(combos, (list, tuple)) or not combos):
            raise UsageError(f"combos must be a list of some of result.combos, not {combos!r:.200}.")
        _check_features(features)
        if importlib.util.find_spec("sklearn") is None:
            raise missing_extra("Fitting a router", "router")
        from rolecast._serving.router_fit import fit

        analysis = analysis_of(result)
        return cls(fit(analysis, goal or result.goal, features, combos), features, analysis.snapshot.live)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, features: Features | None = None) -> Router:
        """Read what `save` wrote to `path`. A router that was fitted with `features` needs the same function again."""
        _check_features(features)
        saved = router_file.load(path)
        if saved.own_features and features is None:
            raise UsageError(
                f"{path} was fitted with a features function, which a file can't hold. "
                "Pass it again: rolecast.Router.load(path, features=that_function)."
            )
        if features is not None and saved.rule and not saved.own_features:
            raise UsageError(f"{path} was fitted without a features function. Leave features= out, or fit again.")
        return cls(saved, features)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the router to `path` as JSON, with no key and none of the study's text."""
        return write_file(path, self._saved.text(), router_file.KIND)

    @property
    def report(self) -> RouterReport:
        """Its cross-validated score and cost, beside the best fixed combo's and a random mix's."""
        return self._saved.report

    @property
    def combos(self) -> list[dict[str, str]]:
        """What it chooses from. It falls back on the first: the best fixed combo, or `{}` for the agent as written."""
        return [dict(combo.labels) for combo in self._saved.combos]

    def choose(self, input: Any) -> dict[str, str]:
        """The combo for this `input`, as role to label."""
        return dict(self._saved.combos[self._pick(input)].labels)

    def gains(self, input: Any) -> list[float]:
        """For each of `combos`, the score that it is predicted to gain over the first on this `input`."""
        if self._rule is None:
            return [0.0] * len(self._saved.combos)
        return [float(gain) for gain in self._rule.predict(describe(as_data(input), self._features))[:-1]]

    def _pick(self, input: Any) -> int:
        if self._rule is None or not self.report.helps:
            return 0
        # The study kept its inputs in this form, so the rule meets them as it learnt them.
        return self._rule.pick(describe(as_data(input), self._features))

    def __repr__(self) -> str:
        return str(self.report)


def _check_features(features: object) -> None:
    if features is not None and (not callable(features) or inspect.iscoroutinefunction(features)):
        raise UsageError(f"features must be a plain function from one input to its numbers, not {features!r:.200}.")
