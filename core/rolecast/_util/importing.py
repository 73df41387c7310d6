"""Finds an object by name: `app.py:graph`, `pkg.mod:name`, or an entry point."""

from __future__ import annotations

import functools
import hashlib
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Collection
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from rolecast._util.errors import UsageError, did_you_mean


def import_object(reference: str, base: str | os.PathLike[str] | None = None, roots: Collection[Path] = ()) -> Any:
    """Files and modules are looked for in `base`, by default the working folder. `roots` hold a project's packages."""
    where, _, name = (part.strip() for part in reference.rpartition(":"))
    if not where or not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{reference!r} names no object. Write it like 'app.py:graph' or 'package.module:name'.")
    folder = Path(base or ".").resolve()
    is_file = where.endswith(".py") or "/" in where or "\\" in where
    try:
        path = folder / Path(where).expanduser()
        found: Any = _import_file(path, roots) if is_file else _import_module(where, folder)
    except UsageError:
        raise
    except SystemExit as error:
        raise UsageError(
            f"{where} exited while it was imported. Put what it runs under `if __name__ == '__main__':`."
        ) from error
    except Exception as error:
        raise UsageError(f"Importing {where} failed{_place(error)}: {type(error).__name__}: {error}") from error
    for part in name.split("."):
        if not hasattr(found, part):
            names = [known for known in dir(found) if not known.startswith("_")]
            listed = f" It has: {', '.join(names[:30])}." if names else ""
            raise UsageError(f"{where} has no {name!r}.{did_you_mean(part, names)}{listed}")
        found = getattr(found, part)
    return found


def _import_module(name: str, folder: Path) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name!r} is not a module's name. For a file, end it with .py, as in 'app.py:graph'.")
    search_in(folder)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        near = did_you_mean(name, (path.stem for path in folder.glob("*.py")))
        raise UsageError(f"No module {name!r} is installed or in {folder}.{near}") from None


def _import_file(path: Path, roots: Collection[Path]) -> ModuleType:
    path = path.resolve()
    if not path.is_file():
        raise UsageError(f"No file {path}.{did_you_mean(path.name, (near.name for near in path.parent.glob('*.py')))}")
    # Under its usual name, so that relative imports work and other modules that import it get the same objects.
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while root.name.isidentifier() and ((root / "__init__.py").is_file() or _is_below(root, roots)):
        root, parts = root.parent, [root.name, *parts]
    search_in(root)
    name = ".".join(parts)
    if parts and all(part.isidentifier() for part in parts) and _leads_to(name, path):
        return importlib.import_module(name)
    name = f"_rolecast_file_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise UsageError(f"{path} is not a Python file. Name one that ends in .py.")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _is_below(folder: Path, roots: Collection[Path]) -> bool:
    """Then it is a package, also without an `__init__.py`."""
    return folder not in roots and any(map(folder.is_relative_to, roots))


def _leads_to(name: str, path: Path) -> bool:
    try:
        spec = importlib.util.find_spec(name)
    except (ModuleNotFoundError, ValueError):
        return False
    return spec is not None and spec.origin is not None and Path(spec.origin).resolve() == path


def search_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def _place(error: Exception) -> str:
    """The first line of the user's own code in the traceback. A SyntaxError names its own."""
    for frame in traceback.extract_tb(error.__traceback__):
        if frame.name == "<module>":
            return f" at {Path(frame.filename).name}, line {frame.lineno}"
    return ""


@functools.cache
def registered(kind: str) -> dict[str, EntryPoint]:
    """The installed plugins of a kind ("selector", "integration" or "executor"), by name."""
    return {entry.name: entry for entry in entry_points(group=f"rolecast.{kind}s")}


def load_plugin(kind: str, name: str) -> Any:
    known = registered(kind)
    if name not in known:
        raise UsageError(f"No {kind} {name!r}.{did_you_mean(name, known)} Installed: {', '.join(sorted(known))}.")
    return known[name].load()
