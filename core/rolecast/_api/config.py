"""Makes a search's settings from its keywords, the config file and the defaults.

The config file is `rolecast.toml`, or `[tool.rolecast]` in `pyproject.toml`.
"""

from __future__ import annotations

import copy
import heapq
import itertools
import math
import os
import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from rolecast._api.keywords import KEYWORDS, SETTINGS
from rolecast._api.result import DEFAULT_STORE, Result, Store
from rolecast._engine.domain.models import AS_WRITTEN, Composite, Model
from rolecast._engine.domain.prompts import RolePatterns
from rolecast._engine.domain.selector import Combo, by_role, load_selector
from rolecast._engine.search.settings import Lineup, Settings
from rolecast._engine.store.snapshot import StudySnapshot
from rolecast._extensions.priors import Labels, Prior
from rolecast._inputs.conversations import as_conversation
from rolecast._inputs.datasets.dataset import Dataset, as_dataset, without_copies
from rolecast._inputs.datasets.tables import read_text
from rolecast._inputs.recordings import names_a_recording, read_recording
from rolecast._inputs.scoring.judge import Judge
from rolecast._inputs.scoring.scorer import as_scorer
from rolecast._serving import combo_file
from rolecast._serving.combo_file import ComboFile
from rolecast._util.errors import UsageError, check_keys, check_version, did_you_mean, located, shown
from rolecast._util.plain_data import as_list, nests_deeper
from rolecast._util.text import unseen_in
from rolecast._util.validation import validate

MOST_PRIORS = 10
MOST_TRIALS = 5_000
"""Of each prior. More would add little, and slow the start of the search."""

VERSION = 1
AGENT_OPTIONS = ("context", "configurable")
"""The settings that go to the agent's framework."""
_REQUIRED = ("dataset", "score")
_MISPLACED = {flag.field: f" It belongs under [{key}]." for key in ("goal", "limits") for flag in SETTINGS[key].flags}
_MAX_DEPTH = 100
_QUOTES = "Text needs straight quotes, and a path with backslashes 'single' ones."


def build_lineup(models: Any, contenders: Any, roles: object) -> tuple[Lineup, RolePatterns]:
    """The patterns are the search's own and then its combo files', whose roles would otherwise name no call."""
    if not isinstance(contenders, Mapping):
        raise UsageError(f"contenders must map a name to a combo or a cascade, not {contenders!r}.")
    files = {name: path for name, path in contenders.items() if isinstance(path, (str, os.PathLike))}
    others = {name: contender for name, contender in contenders.items() if name not in files}
    lineup, patterns = Lineup([AS_WRITTEN] if models is None else models, others), RolePatterns.given(roles)
    lineup.proposing = models is None
    for name, path in files.items():
        with located(f"Contender {name!r}"):
            file = combo_file.load(path)
            with located(path):
                if file.cascade is not None:
                    raise UsageError(
                        f"It only names the cascade {file.cascade!r}. Give the cascade itself as the contender."
                    )
                lineup.add_contender(name, fixed_combo(file, lineup.models))
        patterns = patterns.then(file.patterns)
    return lineup, patterns


def fixed_combo(file: ComboFile, known: Mapping[str, Model]) -> dict[str, Model]:
    """Each role's own model: a trial doesn't fail over. `known` are the search's other models, by label."""
    combo, taken = {}, dict(known)
    for role, choice in file.roles.items():
        model = choice.endpoints[0]
        twin = taken.get(model.label)
        if model.instance is not None and twin is None:
            raise UsageError(
                f"Role {role!r} has the model object {model.label!r}, of which only the label was kept. "
                "Name the model instead, as in `model: openai:gpt-5.4-mini`."
            )
        if twin and (model.instance is not None or _what_is_called(twin) == _what_is_called(model)):
            model = twin
        elif twin:
            model = copy.copy(model)
            model.label += f" #{len(taken) + 1}"
        combo[role] = taken[model.label] = model
    return combo


def _what_is_called(model: Model) -> tuple[object, ...]:
    if isinstance(model, Composite):
        return model._options(), *map(_what_is_called, (*model.drafts, model.to))
    prompt = (model.prompt_cache, model.instructions, model.examples, model.examples and model._pool)
    return model.name, model.base_url, model.api_key_env, model.params, *prompt


def read_priors(given: object, store: Path | None = None, study: str | None = None) -> list[Prior]:
    """`study` is the one that is being run."""
    sources = as_list(given)
    if len(sources) > MOST_PRIORS:
        raise UsageError(f"prior takes at most {MOST_PRIORS} studies, not {len(sources)}. Keep the most alike.")
    priors = []
    for source in sources:
        if isinstance(source, Result):
            priors.append(_from_study(source._snapshot))
        elif not isinstance(source, (str, os.PathLike)):
            raise UsageError(f"A prior is a study's name, a recording's path or a Result; not {shown(source)}.")
        elif not isinstance(source, str) or names_a_recording(source):
            with located("prior"):
                priors.append(_from_recording(Path(source).expanduser()))
        elif source == study:
            raise UsageError(f"Study {study!r} can't be its own prior. Give this search a new study name.")
        else:
            with located(f"prior {source!r}"):
                priors.append(_from_study(Store(store or DEFAULT_STORE).load(source)._snapshot))
    return priors


def _from_study(snapshot: StudySnapshot) -> Prior:
    by_combo: defaultdict[Combo, list[tuple[str, float]]] = defaultdict(list)
    for row in itertools.islice(snapshot.rows(), MOST_TRIALS):
        if row.score is not None:
            by_combo[row.combo].append((row.datapoint, row.score))
    scores: defaultdict[Labels, list[tuple[str, float]]] = defaultdict(list)
    for combo, scored in by_combo.items():
        # The baseline names no model, and a cascade is no one combo.
        labels = snapshot.contenders.get(combo, {}) if isinstance(combo, str) else snapshot.space.labels(combo)
        if labels is not None:
            scores[tuple(by_role(labels).items())] += scored
    return Prior(snapshot.name, scores, snapshot.baseline_models)


def _from_recording(path: Path) -> Prior:
    recording = read_recording(path)
    trials = (
        (datapoint, combo, cell.score)
        for combo, cells in recording.cells.items()
        for datapoint, cell in cells.items()
        if cell.score is not None and isinstance(combo, tuple)
    )
    scores: defaultdict[Labels, list[tuple[str, float]]] = defaultdict(list)
    for datapoint, combo, score in heapq.nsmallest(MOST_TRIALS, trials):
        scores[tuple(by_role(recording.space.labels(combo)).items())].append((str(datapoint), score))
    return Prior(path.name, scores)


def resolve_settings(keywords: Mapping[str, Any], *, use_config: bool = True) -> Settings:
    for name in keywords:
        if name not in KEYWORDS:
            raise UsageError(f"No keyword {name!r}.{did_you_mean(name, KEYWORDS)} Keywords: {', '.join(KEYWORDS)}.")
    # None means something of its own only for these. Elsewhere it is the same as leaving the keyword out.
    given = {name: value for name, value in keywords.items() if value is not None or name in ("store", "study")}
    if use_config:
        given = load_config(skip=given) | given
    if missing := [name for name in _REQUIRED if name not in given]:
        raise missing_settings(missing)
    values = {name: setting.check(name, given.get(name, setting.default)) for name, setting in KEYWORDS.items()}

    lineup, values["roles"] = build_lineup(values.pop("models"), values.pop("contenders"), values["roles"])
    dataset = as_dataset(values["dataset"])
    values["dataset"], copies_note = without_copies(dataset)
    values["conversation"] = as_conversation(values["conversation"])
    values["selector"] = load_selector(values["selector"])
    if values["budget"] == math.inf:
        values["budget"] = None
    scorer, prior = as_scorer(values.pop("score")), values.pop("prior")
    settings = Settings(lineup=lineup, scorer=scorer, labelled=dataset.labelled, copies_note=copies_note, **values)
    settings.against_today = not dataset.labelled and isinstance(scorer.function, Judge)
    settings.priors = read_priors(prior, settings.store_folder, settings.study)
    return settings


def load_config(start: str | os.PathLike[str] | None = None, *, skip: Collection[str] = ()) -> dict[str, Any]:
    """The settings of the nearest config file as Python objects, less those in `skip`. `start` may also be the file.

    `dataset` is a path, or a `Dataset` where the file names its columns and `skip` has neither `input` nor `expected`.
    """
    if (found := read_config(start)) is None:
        return {}
    path, table = found
    settings = {key: read_setting(key, value, path.parent, path) for key, value in table.items() if key not in skip}
    columns = {key: settings[key] for key in ("input", "expected") if key in settings}
    if columns and "dataset" in settings and "input" not in skip and "expected" not in skip:
        settings["dataset"] = Dataset.load(settings["dataset"], **columns)
    return settings


def read_config(start: str | os.PathLike[str] | None = None) -> tuple[Path, dict[str, Any]] | None:
    """The nearest file with settings, and those settings as written. Only its version and their names are checked."""
    if (found := find_config(start)) is not None:
        path, table = found
        version = table.pop("version", VERSION)
        check_version(path, version, VERSION)
        with located(path):
            if version != VERSION or isinstance(version, bool):
                raise UsageError(f"There is no version {shown(version)}. Write `version = {VERSION}`.")
            check_keys(table, SETTINGS, _MISPLACED.get)
    return found


def read_setting(key: str, value: Any, folder: Path, file: Path | None = None) -> Any:
    """One setting as a Python object. Its paths and references are relative to `folder`, and errors name `file`."""
    setting = SETTINGS[key]
    try:
        return setting.check(key, setting.read(validate(setting.written, value, key), folder))
    except UsageError as error:
        if file is None:
            raise
        place = file if str(error).startswith((f"{key} ", f"{key}.", f"{key},")) else f"{file}, {key}"
        raise UsageError(f"{place}: {error}") from error.__cause__


def find_config(start: str | os.PathLike[str] | None = None) -> tuple[Path, dict[str, Any]] | None:
    """The nearest file with settings, and its table."""
    place = Path(start or ".").resolve()
    if not place.is_dir():
        return place, _read(place) or {}
    for folder in (place, *place.parents):
        for path in (folder / "rolecast.toml", folder / "pyproject.toml"):
            if path.is_file() and (table := _read(path)) is not None:
                return path, table
    return None


def missing_settings(names: Iterable[str]) -> UsageError:
    names = list(names)
    found = find_config()
    if found is None:
        where = "put this in a new rolecast.toml"
    elif found[0].name == "pyproject.toml":
        where = f"add this right under [tool.rolecast] in {found[0]}"
    else:
        where = f"add this at the top of {found[0]}"
    lines = "\n".join(f"    {name} = {SETTINGS[name].example}" for name in names)
    return UsageError(f"Missing: {', '.join(names)}. Pass {'them' if names[1:] else 'it'}, or {where}:\n\n{lines}")


def _read(path: Path) -> dict[str, Any] | None:
    text = read_text(path)
    is_shared = path.name == "pyproject.toml"
    if is_shared and "rolecast" not in text:
        return None
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        advice = (line and unseen_in(text, int(line[1]))) or _QUOTES
        raise UsageError(f"{path} is not valid TOML: {error}. {advice}") from None
    if nests_deeper(document, _MAX_DEPTH):
        raise UsageError(f"{path} is nested too deeply. The limit is {_MAX_DEPTH} levels.")
    tools = document.get("tool")
    table = tools.get("rolecast") if isinstance(tools, dict) else None
    if is_shared or (table is not None and len(document) == 1):
        return None if table is None else validate(dict[Any, Any], table, "tool.rolecast")
    return document
