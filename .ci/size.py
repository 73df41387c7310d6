"""Holds each package to its ceiling of source, and fails if modules import each other in a circle."""

import ast
import graphlib
import sys
import tomllib
from pathlib import Path

ROOTS = ("core", "selectors", "integrations")


def module_name(path):
    return ".".join(path.with_suffix("").parts[1:]).removesuffix(".__init__")


def is_statement(node):
    """Imports and docstrings aren't counted, so that neither splitting nor explaining is held against a package."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return isinstance(node, ast.stmt) and not is_docstring and not isinstance(node, (ast.Import, ast.ImportFrom))


def imported_by(tree, modules):
    """Also inside functions and for typing."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            submodules = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else node.module for name in submodules)


def problems(texts, ceilings):
    trees = {path: ast.parse(text) for path, text in texts.items()}
    for folder, limits in ceilings.items():
        paths = [path for path in texts if path.is_relative_to(folder)]
        size = {
            "files": len(paths),
            "lines": sum(texts[path].count("\n") for path in paths),
            "statements": sum(is_statement(node) for path in paths for node in ast.walk(trees[path])),
        }
        for measure, limit in limits.items():
            if size[measure] > limit:
                yield f"{folder} has {size[measure]:,} {measure}, and its ceiling is {limit:,}."
    modules = {module_name(path): tree for path, tree in trees.items()}
    graph = {name: modules.keys() & set(imported_by(tree, modules)) - {name} for name, tree in modules.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        yield f"These import each other in a circle: {' <- '.join(error.args[1])}"


if __name__ == "__main__":
    ceilings = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["tool"]["size"]
    texts = {path: path.read_text(encoding="utf-8") for root in ROOTS for path in Path(root).rglob("*.py")}
    sys.exit("\n".join(problems(texts, ceilings)) or None)
