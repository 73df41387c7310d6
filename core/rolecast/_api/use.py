"""`rolecast.use`: reads what it is given, and builds the deployment."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from rolecast._analysis.records import ComboResult
from rolecast._api.result import Result, analysis_of
from rolecast._engine.domain.models import Price, Strategy
from rolecast._engine.domain.prompts import GivenPatterns, RolePatterns
from rolecast._serving import combo_file
from rolecast._serving.combo_file import ComboFile
from rolecast._serving.deployment import Deployment, Listener, Revision, policy_for
from rolecast._serving.policy import RECHECK, Options, Policy, Routing
from rolecast._util.errors import RolecastWarning, UsageError, check_number, did_you_mean
from rolecast._util.files import FileWatcher

if TYPE_CHECKING:
    from rolecast._api.router import Router
    from rolecast._serving.feedback import Feedback


def use(
    source: str | os.PathLike[str] | Result | Mapping[str, Any] | Strategy | Router | None = None,
    *,
    combo: ComboResult | str | None = None,
    models: Mapping[str, Any] | None = None,
    prices: Mapping[str, Price] | None = None,
    recheck: float = RECHECK,
    feedback: Feedback | None = None,
    rollout: float | None = None,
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
        prices: A `Price`, by name, for each model that has none of its own. They come before the file's.
        recheck: The seconds between tries of an endpoint that is down.
        feedback: A `Feedback` that keeps each run, so that its outcome can be recorded.
        rollout: The share of traffic on which to begin trying the file's proposal, up to 0.5. It widens, and is adopted
            or withdrawn, as `feedback` shows. With no proposal, the combo itself is tried against the agent as
            written.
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
    watcher = None
    if reload_every is not None:
        if path is None:
            raise UsageError("reload_every needs a file to read again. Export the combo, and pass its path to use.")
        watcher = FileWatcher(path, check_number("reload_every, in seconds,", reload_every, above=0))
    listeners: list[Listener] = []
    if sample is not None:
        from rolecast._serving.sample import Sample

        listeners.append(Sample(sample, sample_size))
    read = functools.partial(_read, combo, options, feedback, rollout, listeners)
    deployment = Deployment(read(source), functools.partial(read, path) if path else None)
    if watcher:
        watcher.start(deployment.reload)
    return deployment


def _read(
    combo: Any, options: Options, feedback: Any, rollout: float | None, listeners: Sequence[Listener], source: object
) -> Revision:
    router = _as_router(source)
    if combo is not None and (router or isinstance(source, (Strategy, str, os.PathLike, Mapping))):
        raise UsageError("combo= picks one of a result's combos. Pass the result, or leave combo out.")
    if rollout is not None and combo is None and isinstance(source, Result):
        # What an exported file would serve or propose.
        combo = None if analysis_of(source).advice.ground in ("blind", "unchanged") else source.best
    file, objects = (router._saved.as_combo_file(), router._live) if router else _read_source(source, combo)
    _check_labels(file, options.models)
    given = options._replace(models={**objects, **options.models}, prices={**file.prices, **options.prices})
    options = given._replace(patterns=given.patterns.then(file.patterns))
    policy: Policy
    if router:
        entries = router._saved.entries()[: None if router.report.helps else 1]
        policy = Routing([policy_for(entry, options) for entry in entries], router._pick)
    else:
        policy = policy_for(file, options)
    if feedback is not None or rollout is not None:
        from rolecast._serving.feedback import RunLogger, Served

        served = [Served(file, policy)]
        if rollout is not None and (proposal := file.proposal):
            own = given._replace(patterns=given.patterns.then(proposal.patterns))
            served.append(Served(proposal, policy_for(proposal, own)))
        elif rollout is not None:
            served.insert(0, Served(written := file.as_written(), policy_for(written, options)))
        logger = RunLogger(feedback, served, file, options, rollout)
        policy, listeners = logger.policy, [logger, *listeners]
    return Revision(policy, listeners, file, options)


def _as_router(source: object) -> Router | None:
    """The router that `use` was given, if it was given one. Other sources don't pay for importing numpy."""
    if isinstance(source, (str, os.PathLike)):
        if not _is_router_file(source):
            return None
        from rolecast._api.router import Router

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
        if (verdict := file.study.get("verdict")) in ("keep", "unsure", "none"):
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
