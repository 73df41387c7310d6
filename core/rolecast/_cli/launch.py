"""A search's settings as plain data: flags laid over a config file, or over what a study was started with."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rolecast._api.config import AGENT_OPTIONS, missing_settings, read_config, read_setting
from rolecast._api.keywords import KEYWORDS, SETTINGS
from rolecast._cli.output import Output
from rolecast._cli.parser import given_settings
from rolecast._engine.domain.integration import Agent
from rolecast._engine.domain.selector import roles_in
from rolecast._engine.domain.tools import OTHERS
from rolecast._engine.search.executor import NotAnAgent, Target
from rolecast._inputs.datasets.dataset import Dataset
from rolecast._serving.combo_file import candidate_from_data, escalation_table
from rolecast._util import langgraph_json
from rolecast._util.errors import UsageError, check_version
from rolecast._util.plain_data import as_list
from rolecast._util.text import count

LAUNCH_VERSION = 1
_ONE_AGENT = {"target", "command"}
_FLAGS = {"target": "app.py:graph", "dataset": "--dataset evals.csv", "score": "--score exact"}
_KINDS = (
    "A target is a langgraph.json, a compiled graph, a function that builds a graph or a team, an Agent, "
    "or a function of one input."
)


class Written(NamedTuple):
    """A setting's value as the config file or a flag gave it."""

    value: Any
    folder: Path
    """What its paths are relative to."""
    file: Path | None = None


class Launch(dict[str, Written]):
    """What a search is launched with, as it was written. The study keeps it, for `resume`."""

    @classmethod
    def configured(cls, options: Namespace) -> Launch:
        """The config file's. If it names no agent, a `langgraph.json` here or beside it is the target."""
        launch, folders = cls(), [Path.cwd()]
        if (found := read_config(options.config)) is not None:
            path, table = found
            launch.update({key: Written(value, path.parent, path) for key, value in table.items()})
            folders.append(path.parent)
        project = next((folder for folder in folders if (folder / langgraph_json.FILE).is_file()), None)
        if project and not launch.keys() & _ONE_AGENT:
            launch["target"] = Written(langgraph_json.FILE, project)
        return launch

    @classmethod
    def given(cls, options: Namespace) -> Launch:
        """The flags, laid over the config file."""
        settings = cls.configured(options)
        settings.overlay(given_settings(options))
        return settings

    @classmethod
    def from_data(cls, data: Mapping[str, Any], store: Path) -> tuple[Launch, Path]:
        """Those of a stored study, and the folder that it ran in."""
        check_version("This study", data["version"], LAUNCH_VERSION)
        kept = {key: Written(value, store.parent / folder) for key, (value, folder) in data["settings"].items()}
        return cls(kept), store.parent / data["folder"]

    def to_data(self, store: Path) -> dict[str, Any]:
        """Folders beside the store are kept relative to it, so that a project may move."""

        def place(folder: Path) -> str:
            return str(folder.relative_to(store.parent) if folder.is_relative_to(store.parent) else folder)

        kept = {key: [each.value, place(each.folder)] for key, each in self.items() if key not in ("study", "store")}
        settings = json.loads(json.dumps(kept, default=str))
        return {"version": LAUNCH_VERSION, "folder": place(Path.cwd()), "settings": settings}

    def overlay(self, flags: Mapping[str, Any]) -> None:
        for key, value in flags.items():
            before = self.value(key)
            if key in _ONE_AGENT:
                self.pop("command" if key == "target" else "target", None)
            elif SETTINGS[key].merges and isinstance(before, dict) and isinstance(value, dict):
                value = before | value
            elif key == "tools" and before is not None:
                self[key] = _with_tools(self[key], value)
                continue
            elif key == "models":
                value = _as_defined(value, before)
            self[key] = Written(value, Path.cwd())

    def add_models(self, added: Any, roles: Sequence[str]) -> None:
        """`roles` are the study's, for when a plain list must become a list for each role."""
        before, added = self.value("models"), _as_defined(added, self.value("models"))
        if isinstance(before, dict) or isinstance(added, dict):
            before = before if isinstance(before, dict) else dict.fromkeys(roles, before)
            added = added if isinstance(added, dict) else dict.fromkeys(before, added)
            models: Any = dict(before)
            for key, listed in added.items():  # A role that shares a model adds to its group's.
                group = next((group for group in before if set(roles_in(key)) <= set(roles_in(group))), key)
                models[group] = as_list(models.get(group)) + listed
        else:
            models = as_list(before) + added
        self["models"] = Written(models, Path.cwd())

    def drop_model(self, label: str) -> None:
        def without(listed: Any) -> list[Any]:
            if left := [model for model in listed if _label(model) != label]:
                return left
            raise UsageError(f"Without {label}, a role would have no candidate. Add another with --model.")

        models = self.value("models")
        labels = dict.fromkeys(map(_label, _all_of(models)))
        if label not in labels:
            raise UsageError(f"The study has no candidate {label!r}. It has: {', '.join(labels)}.")
        self["models"] = Written(_for_each_role(models, without), Path.cwd())

    def value(self, key: str) -> Any:
        return self[key].value if key in self else None

    def read(self, key: str) -> Any:
        return read_setting(key, *self[key]) if key in self else None

    def require(self, *keys: str) -> None:
        """Raises `UsageError` unless it has an agent and these settings."""
        missing = [key for key in keys if key not in self]
        if not self.keys() & _ONE_AGENT:
            missing.insert(0, "target")
        if missing:
            raise missing_flags(missing)

    def load_agent(self) -> tuple[Target, Agent]:
        """The target stays a reference, so that other processes can import what can't be pickled."""
        configured = {key: self.read(key) for key in AGENT_OPTIONS if key in self}
        if "target" not in self:
            if configured:
                raise UsageError(f"A command takes only its input, not {' or '.join(configured)}. Put that in its env.")
            target = Target(self.read("command"), None, {})
            return target, target.load()
        if "command" in self:
            raise UsageError(f"{self['command'].file} has both a target and a command. Remove one of them.")
        reference, folder, _ = self["target"]
        self.read("target")  # Checks it.
        target = Target(reference, None, {}, str(folder), configured)
        try:
            return target, target.load()
        except NotAnAgent as error:
            raise UsageError(f"{reference} can't be run: {error.reason}\n{_KINDS}") from error

    def keywords(self, agent: Agent, output: Output) -> dict[str, Any]:
        """What `optimize` would be given. It says how the dataset was read."""
        keywords = {key: self.read(key) for key in self if key in KEYWORDS}
        path, input, expected = keywords["dataset"], self.read("input"), self.read("expected")
        keywords["dataset"] = Dataset.load(path, input=input, expected=expected)
        # One column may mean a value or a dict with one key, and the agent tells which.
        reading = keywords["dataset"]._reading
        if reading and not reading.inputs.as_dict and not keywords.get("conversation"):
            try:
                agent.check_input(keywords["dataset"][0].input)
            except UsageError:
                keywords["dataset"] = Dataset.load(path, input=reading.inputs.names, expected=expected)
        if reading := keywords["dataset"]._reading:
            output.say(f"{path.name}: {count(len(keywords['dataset']), 'datapoint')}; {reading}.")
        return keywords


def missing_flags(keys: Sequence[str]) -> UsageError:
    return UsageError(f"{missing_settings(keys)}\n\nOn the command line: {' '.join(_FLAGS[key] for key in keys)}")


def _with_tools(before: Written, flags: Mapping[str, str]) -> Written:
    """A flag for one tool, or for all the others, must not drop a stand-in."""
    table = before.value if isinstance(before.value, dict) else {OTHERS: before.value}
    if before.folder != Path.cwd():
        flags = {name: read_setting("target", mode, Path.cwd()) for name, mode in flags.items()}
    return Written({**table, **flags}, before.folder, before.file)


def _as_defined(models: Any, before: Any) -> Any:
    """A name that the settings already define gets its endpoint, price and parameters from there."""
    defined = {_label(model): model for model in _all_of(before) if isinstance(model, dict)}

    def as_defined(model: Any) -> Any:
        if isinstance(model, str) and model in defined:
            return defined[model]
        if (table := escalation_table(model)) and table.keys() >= {"drafts", "to"}:
            return table | {"drafts": list(map(as_defined, as_list(table["drafts"]))), "to": as_defined(table["to"])}
        return model

    return _for_each_role(models, lambda listed: list(map(as_defined, listed)))


def _for_each_role(models: Any, change: Callable[[list[Any]], list[Any]]) -> Any:
    """Changes each role's list of models, or the one list that all roles have."""
    if isinstance(models, dict):
        return {role: change(as_list(listed)) for role, listed in models.items()}
    return change(as_list(models))


def _label(model: Any) -> str:
    """Without importing the functions that an escalation names."""
    return candidate_from_data(model, find=_named_function).label


def _named_function(reference: str) -> Callable[..., None]:
    def function(*arguments: object) -> None: ...

    function.__name__ = reference.rpartition(":")[2].rpartition(".")[2]
    return function


def _all_of(models: Any) -> list[Any]:
    return [
        model for listed in (models.values() if isinstance(models, dict) else [models]) for model in as_list(listed)
    ]
