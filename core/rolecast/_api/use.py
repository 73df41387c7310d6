"""`rolecast.use` and `rolecast.Router`: they read what they are given, and build what serves it."""

from __future__ import annotations

import functools
import importlib.util
import inspect
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rolecast._analysis.records import ComboResult
from rolecast._api.result import Result, analysis_of
from rolecast._engine.domain.models import Price, Strategy
from rolecast._engine.domain.prompts import GivenPatterns, RolePatterns
from rolecast._engine.domain.selector import Goal
from rolecast._serving import combo_file, router_file
from rolecast._serving.combo_file import ComboFile
from rolecast._serving.deployment import Deployment, Listener, Revision, policy_for
from rolecast._serving.policy import RECHECK, Options, Policy, Routing
from rolecast._serving.router_file import Features, RouterReport, describe
from rolecast._util.errors import RolecastWarning, UsageError, check_number, did_you_mean, missing_extra
from rolecast._util.files import FileWatcher, write_file
from rolecast._util.plain_data import as_data

if TYPE_CHECKING:
    from rolecast._serving.feedback import Feedback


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


def use(
    source: str | os.PathLike[str] | Result | Mapping[str, Any] | Strategy | Router | None = None,
    *,
    combo: ComboResult | str | None = None,
    models: Mapping[str, Any] | None = None,
    prices: Mapping[str, Price] | None = None,
    recheck: float = RECHECK,
    feedback: Feedback | None = None,
    sample: str | os.PathLike[str] | None = None,
    sample_size: int = 200,
    reload_every: float | None = None,
    roles: GivenPatterns | None = None,
    share_prefixes: bool = False,
) -> Deployment:
    """Put a combo to work on the unchanged agent.

    Roles that the combo leaves out run as written. A missing key is an error here, for fallbacks too.

    Args:
        source: A combo file's path, a `Result`, a mapping of roles to models, a `Cascade`, or a `Router` or its file.
        combo: With a result, the combo to serve, named as for `Result.export`. Without it, the best is served only if
            it is proven or the search had no baseline, and otherwise the agent runs as written.
        models: The model objects and cascades that a file only names, by label.
        prices: A `Price`, by name, for each model that has none of its own and no list price.
        recheck: The seconds between tries of an endpoint that is down.
        feedback: A `Feedback` that keeps each run, so that its outcome can be recorded.
        sample: A file in which to keep a sample of the runs' inputs, as a dataset. With it, `source` may be left out,
            and the agent runs as written.
        sample_size: How many inputs that file holds, up to 2,000.
        reload_every: The seconds between looks at `source`, a file, which is served anew when it has changed.
        roles: Patterns that name calls by their instructions, as for `optimize`. They come before the source's own.
        share_prefixes: Make the most of providers' prompt caches. One call goes first on a long prefix that isn't
            cached yet, and prompts that open alike go to the same one of equal endpoints.
    """
    if source is None and sample is not None:
        source = {}
    check_number("recheck", recheck, least=0)
    if not isinstance(models, Mapping | None):
        raise UsageError(f"models must map labels to model objects, not {models!r}.")
    prices = {} if prices is None else prices
    if not isinstance(prices, Mapping) or not all(isinstance(price, Price) for price in prices.values()):
        raise UsageError(f"prices must map model names to rolecast.Price(input, output), not {prices!r}.")
    if not isinstance(share_prefixes, bool):
        raise UsageError(f"share_prefixes must be True or False, not {share_prefixes!r}.")
    options = Options(dict(models or {}), prices, recheck, RolePatterns.given(roles), share_prefixes)
    path = os.path.abspath(source) if isinstance(source, (str, os.PathLike)) else None
    watcher = None if reload_every is None else _watcher(path, reload_every)
    listeners: list[Listener] = []
    if sample is not None:
        from rolecast._serving.sample import Sample

        listeners.append(Sample(sample, sample_size))
    read = functools.partial(_read, combo=combo, options=options, feedback=feedback, listeners=listeners)
    deployment = Deployment(read(source), functools.partial(read, path) if path else None)
    if watcher:
        watcher.start(deployment.reload)
    return deployment


def _watcher(path: str | None, every: float) -> FileWatcher:
    if path is None:
        raise UsageError("reload_every needs a file to read again. Export the combo, and pass its path to use.")
    return FileWatcher(path, check_number("reload_every, in seconds,", every, above=0))


def _read(
    source: object, combo: Any, options: Options, feedback: Feedback | None, listeners: Sequence[Listener]
) -> Revision:
    router = _as_router(source)
    if combo is not None and (router or isinstance(source, (Strategy, str, os.PathLike, Mapping))):
        raise UsageError("combo= picks one of a result's combos. Pass the result, or leave combo out.")
    file, objects = (router._saved.as_combo_file(), router._live) if router else _read_source(source, combo)
    _check_labels(file, options.models)
    options = options._replace(models={**objects, **options.models}, patterns=options.patterns.then(file.patterns))
    policy: Policy
    if router:
        entries = router._saved.entries()[: None if router.report.helps else 1]
        policy = Routing([policy_for(entry, options) for entry in entries], router._pick)
    else:
        policy = policy_for(file, options)
    if feedback is not None:
        from rolecast._serving.feedback import RunLogger

        logger = RunLogger(feedback, policy, file, options)
        policy, listeners = logger.policy, [logger, *listeners]
    return Revision(policy, listeners, file, options)


def _as_router(source: object) -> Router | None:
    """The router that `use` was given, if it was given one. Other sources don't pay for importing numpy."""
    if isinstance(source, (str, os.PathLike)):
        if not _is_router_file(source):
            return None

        return Router.load(source)
    return source if hasattr(type(source), "_pick") else None  # type: ignore[return-value]


def _is_router_file(path: str | os.PathLike[str]) -> bool:
    with suppress(OSError), open(path, "rb") as stream:  # The combo file's reader says why a file can't be read.
        start = stream.read(combo_file.MAX_BYTES)
        return b"{" in start[:16] and b'"rolecast-router"' in start
    return False


def _read_source(source: object, combo: Any) -> tuple[ComboFile, Mapping[str, Any]]:
    """What `use` was given, as a combo file would hold it, and the objects that such a file could only name."""
    if isinstance(source, Strategy):
        return ComboFile(cascade="cascade"), {"cascade": source}
    if isinstance(source, (str, os.PathLike)):
        file = combo_file.load(source)
        if (verdict := file.study.get("verdict")) in ("keep", "none"):
            warnings.warn(
                f"The verdict in {os.fspath(source)} is {verdict!r}: its study didn't support switching to this combo. "
                "If you mean to use it all the same, delete `verdict` from the file's `study`.",
                RolecastWarning,
                stacklevel=4,
            )
        return file, {}
    if isinstance(source, Mapping):
        whole_file = isinstance(source.get("version"), int)
        data = dict(source) if whole_file else {"version": combo_file.VERSION, "roles": source}
        return combo_file.from_data(data), {}
    if isinstance(source, ComboResult):
        raise UsageError("A combo's result holds only labels. Pass its result too: use(result, combo=that_combo).")
    if not isinstance(source, Result):
        raise UsageError(
            f"use takes a combo file's path, a result, a mapping of roles to models, a cascade or a router; "
            f"not {source!r:.200}."
        )
    from rolecast._serving.export import served_data

    analysis = analysis_of(source)
    return combo_file.from_data(served_data(analysis, combo, stacklevel=5)), analysis.snapshot.live


def _check_labels(file: ComboFile, given: Iterable[str]) -> None:
    entries = (file, *file.rivals)
    labels = {model.label for entry in entries for choice in entry.roles.values() for model in choice.models}
    labels.update(entry.cascade for entry in entries if entry.cascade)
    # Spare labels are fine, so that one `models=` serves whichever combo the next search exports.
    for label in given:
        if label not in labels and label in file.roles:
            raise UsageError(
                f"models= goes by a model's label, and {label!r} is a role.{did_you_mean(label, labels)} "
                f"Labels: {', '.join(sorted(labels))}."
            )
