"""Places the scores of an earlier study on the combos of this search. See docs/searching/studies.md."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import TypeAlias

from rolecast._engine.domain.models import AS_WRITTEN, Model
from rolecast._engine.domain.providers import PROVIDERS
from rolecast._engine.domain.selector import Observation, roles_in
from rolecast._engine.search.search import Search
from rolecast._engine.search.trials import Extension
from rolecast._util.errors import UsageError
from rolecast._util.text import one_line

Labels: TypeAlias = tuple[tuple[str, str], ...]
"""Each role with its label. A role that is left out ran as written."""


@dataclass(frozen=True)
class Prior:
    """The scores of one earlier study or recording."""

    name: str
    scores: Mapping[Labels, Sequence[tuple[str, float]]]
    """Each combo's datapoints, with their scores."""
    baseline_models: Mapping[str, str] = field(default_factory=dict)

    @property
    def roles(self) -> list[str]:
        return list(dict.fromkeys(role for labels in self.scores for role, _ in labels))

    def place(
        self, dimensions: Mapping[str, Sequence[str]], models: Mapping[str, Model], held_out: Collection[str] = ()
    ) -> list[Observation]:
        """Its scores, averaged where several fall on one combo and datapoint. Those `held_out` must guide nothing."""
        renamed = self.roles if len(self.roles) == len(dimensions) == 1 else None
        columns = [
            self._column(renamed or roles_in(name), _places(labels, models)) for name, labels in dimensions.items()
        ]
        cells: defaultdict[tuple[tuple[int, ...], int], list[float]] = defaultdict(list)
        numbers: dict[str, int] = {}
        for scores, *combo in zip(self.scores.values(), *columns, strict=True):
            for datapoint, score in () if None in combo else scores:
                if datapoint not in held_out:
                    cells[tuple(combo), numbers.setdefault(datapoint, len(numbers))].append(score)
        if len({combo for combo, _ in cells}) < 2:
            tried = dict.fromkeys(label for labels in self.scores for _, label in labels)
            raise UsageError(
                f"Prior {self.name!r} has nothing in common with this search: it compares no two of these combos. "
                f"Its roles are {_listed(self.roles)}, and its models {_listed(tried)}. "
                "Give roles and models the same names in both, or leave it out."
            )
        return [Observation(combo, datapoint, fmean(scores)) for (combo, datapoint), scores in cells.items()]

    def _column(self, roles: Sequence[str], places: Mapping[str, int]) -> list[int | None]:
        """For each earlier combo, the candidate that these roles all had, if any."""
        own = {role: self._own_model(role) for role in roles}

        def place(labels: Mapping[str, str], role: str) -> int | None:
            covering = (name for name in labels if f"{role}/".startswith(f"{name}/"))
            label = labels.get(max(covering, key=len, default=""), AS_WRITTEN.label)
            names = [label, _bare(label)]
            if names[1] in (AS_WRITTEN.label, own[role]):
                names += [AS_WRITTEN.label, own[role]]
            return next((places[name] for name in names if name in places), None)

        found = ({place(labels, role) for role in roles} for labels in map(dict, self.scores))
        column = [each.pop() if len(each) == 1 else None for each in found]
        # Where it compared no two of the candidates, its trials still speak of the other roles.
        return column if len(set(column) - {None}) > 1 else [places.get(AS_WRITTEN.label, 0)] * len(column)

    def _own_model(self, role: str) -> str:
        """What the role called as written. Empty if that is unknown, or was several models."""
        called = {model for name, model in self.baseline_models.items() if f"{name}/".startswith(f"{role}/")}
        return _bare(called.pop()) if len(called) == 1 else ""


class Priors(Extension):
    """Hands the selector its priors. One that fits no combo is refused before any money is spent."""

    def __init__(self, search: Search) -> None:
        self._search, self._priors = search, search.settings.priors
        lineup = search.settings.lineup
        if lineup.roles or not lineup.proposing:
            self._placed()

    def before_selecting(self) -> None:
        self._search.priors = self._placed()

    def notes(self) -> Iterator[str]:
        search = self._search
        if search.priors:
            sizes = zip(self._priors, map(len, search.priors), strict=True)
            used = ", ".join(f"{prior.name!r} ({size:,} scores)" for prior, size in sizes)
            yield f"The search started from {used}. No earlier score is in these figures."
        elif self._priors and search.chooser:
            yield f"The selector {search.study.design.selector} can't use prior, so it had no effect."

    def _placed(self) -> tuple[list[Observation], ...]:
        """Until the roles of a plain list are found, each prior's own stand in for them."""
        settings, lineup = self._search.settings, self._search.settings.lineup
        if not (self._priors and settings.selector.uses_priors):
            return ()
        held_out = {point.id for point in settings.dataset if settings.held_out(point)}
        return tuple(
            prior.place(lineup.dimensions or dict.fromkeys(prior.roles, lineup.for_every_role), lineup.models, held_out)
            for prior in self._priors
        )


def _places(labels: Sequence[str], models: Mapping[str, Model]) -> dict[str, int]:
    """Each name that a candidate may have gone by, to its index."""
    places = {label: place for place, label in enumerate(labels)}
    for place, label in enumerate(labels):
        places.setdefault(_bare(label), place)
        if (model := models.get(label)) and not (model.params or model._is_taught):
            places.setdefault(model.id, place)
    return places


def _bare(label: str) -> str:
    prefix, _, name = label.partition(":")
    return name if name and prefix in PROVIDERS else label


def _listed(names: Collection[str]) -> str:
    return one_line(", ".join(list(names)[:12])) or "none"
