"""Makes a search's settings from its keywords, the config file and the defaults.

The config file is `rolecast.toml`, or `[tool.rolecast]` in `pyproject.toml`.
"""

from __future__ import annotations

import math
import os
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from rolecast._api.contenders import build_lineup
from rolecast._api.keywords import KEYWORDS, SETTINGS
from rolecast._api.priors import read_priors
from rolecast._engine.domain.selector import load_selector
from rolecast._engine.search.settings import Settings
from rolecast._inputs.conversations.conversation import as_conversation
from rolecast._inputs.datasets.dataset import Dataset, as_dataset, without_copies
from rolecast._inputs.datasets.files import read_text
from rolecast._inputs.scoring.scorer import as_scorer
from rolecast._util.checks import check_version, shown
from rolecast._util.errors import UsageError, did_you_mean, located
from rolecast._util.plain_data import nests_deeper
from rolecast._util.validation import check_keys, validate

VERSION = 1
AGENT_OPTIONS = ("context", "configurable")
"""The settings that go to the agent's framework."""
_REQUIRED = ("dataset", "score")
_MISPLACED = {flag.field: f" It belongs under [{key}]." for key in ("goal", "limits") for flag in SETTINGS[key].flags}
_MAX_DEPTH = 100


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
        raise UsageError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and a path with backslashes 'single' ones."
        ) from None
    if nests_deeper(document, _MAX_DEPTH):
        raise UsageError(f"{path} is nested too deeply. The limit is {_MAX_DEPTH} levels.")
    tools = document.get("tool")
    table = tools.get("rolecast") if isinstance(tools, dict) else None
    if is_shared or (table is not None and len(document) == 1):
        return None if table is None else validate(dict[Any, Any], table, "tool.rolecast")
    return document
