"""Reads a project's `langgraph.json`, and sets this process up as `langgraph dev` would."""

from __future__ import annotations

import json
import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from rolecast._util.errors import RolecastWarning, UsageError, did_you_mean, located
from rolecast._util.importing import import_object, search_in
from rolecast._util.validation import validate

FILE = "langgraph.json"
_REFERENCE = re.compile(r"(.*?\.json)(?::(.*))?")
_JAVASCRIPT = re.compile(r"\.[cm]?[jt]s(:|$)")  # As in ./src/agent.ts:graph.


def split_reference(reference: str) -> tuple[str, str | None] | None:
    """The file and the graph's name in `langgraph.json` or `langgraph.json:agent`. None for any other reference."""
    found = _REFERENCE.fullmatch(reference)
    is_module = found and found[2] and not re.search(r"langgraph|[/\\]", found[1])  # As in `package.json:agent`.
    return (found[1], found[2]) if found and not is_module else None


@dataclass(frozen=True)
class Project:
    path: Path
    graphs: dict[str, str]
    """Each graph's name, to the reference of the graph or its factory."""
    dependencies: list[str]
    env: str | dict[str, Any]
    index: dict[str, Any] | None
    """How the server's store embeds its items."""

    @classmethod
    def read(cls, path: Path) -> Project:
        try:
            document = json.loads(path.read_bytes())
        except FileNotFoundError:
            raise UsageError(f"No file {path}.") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path} is not valid JSON: {error}.") from None
        with located(path):
            document = validate(dict[str, Any], document, "The file")
            graphs = validate(dict[str, Any], document.get("graphs") or {}, "graphs")
            if not graphs:
                raise UsageError('It names no graph. Add one, as in "graphs": {"agent": "./app.py:graph"}.')
            paths = {name: each.get("path") if isinstance(each, dict) else each for name, each in graphs.items()}
            store = validate(dict[str, Any], document.get("store") or {}, "store")
            env = document.get("env") or {}
            return cls(
                path.resolve(),
                validate(dict[str, str], paths, "graphs"),
                validate(list[str], document.get("dependencies") or [], "dependencies"),
                env if isinstance(env, str) else validate(dict[str, Any], env, "env"),
                validate(dict[str, Any], store["index"], "store.index") if store.get("index") else None,
            )

    def load(self, name: str | None) -> Any:
        """Set the environment and the import paths, then import a graph or its factory."""
        reference = self._reference(name)
        self._set_environment()
        for root in reversed(self._roots()):
            search_in(root)
        return self._import(reference)

    def store_index(self) -> dict[str, Any] | None:
        """Call it after `load`: the index may name a function of the project's."""
        if self.index and ".py:" in str(embed := self.index.get("embed")):
            return self.index | {"embed": self._import(str(embed))}
        return self.index

    def _reference(self, name: str | None) -> str:
        first, names = next(iter(self.graphs)), ", ".join(self.graphs)
        if not name and len(self.graphs) > 1:
            raise UsageError(f"{self.path} has several graphs: {names}. Name one, as in '{self.path.name}:{first}'.")
        if name and name not in self.graphs:
            raise UsageError(f"{self.path} has no graph {name!r}.{did_you_mean(name, self.graphs)} Graphs: {names}.")
        reference = self.graphs[name or first]
        if _JAVASCRIPT.search(reference):
            raise UsageError(f"{reference} is JavaScript. Search it as a program, with --command.")
        return reference

    def _import(self, reference: str) -> Any:
        return import_object(reference, self.path.parent, self._roots())

    def _roots(self) -> list[Path]:
        """The project and its local dependencies, each with the `src` that installing it would add."""
        folders = [(self.path.parent / name).resolve() for name in (".", *self.dependencies)]
        roots = (root for folder in folders for root in (folder, folder / "src"))
        return [root for root in dict.fromkeys(roots) if os.path.isdir(root)]

    def _set_environment(self) -> None:
        """The project's values win, so that a key from the shell doesn't go to the endpoint that the project names."""
        source = self.path.parent / self.env if isinstance(self.env, str) else self.path
        try:
            given = dotenv_values(source, encoding="utf-8-sig") if isinstance(self.env, str) else self.env
        except UnicodeError:
            raise UsageError(f"{source} is not UTF-8 text. Save it as that.") from None
        values = {name: str(value) for name, value in given.items() if value not in (None, "")}
        if replaced := [name for name, value in values.items() if os.environ.get(name, value) != value]:
            message = f"{source} replaces {', '.join(replaced)} from the environment, as under `langgraph dev`."
            warnings.warn(message, RolecastWarning, stacklevel=2)
        os.environ.update(values)
