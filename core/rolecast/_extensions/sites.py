"""Keeps where each role's calls are made, and looks for the lines that give it its model."""

from __future__ import annotations

import ast
import functools
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rolecast._engine.calls.redaction import redact
from rolecast._engine.calls.sites import project_root, users_file
from rolecast._engine.domain.records import SiteFact, values_of
from rolecast._engine.search.executor import Job, Report
from rolecast._engine.search.search import Search
from rolecast._engine.search.trials import Extension

_MODEL_KEYWORDS = ("model", "model_client", "llm")


class _Text(NamedTuple):
    """A string in the user's code."""

    value: str
    line: int
    span: range
    """The lines of the call that it is passed to."""
    sets_up: int | None = None
    """If that call looks like an agent's, the line that gives its model, or else its first."""


class Sites(Extension):
    """Collects the trials' `SiteFact`s, and adds those that the source files show."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._facts: set[SiteFact] = set()

    async def after_trial(self, job: Job, report: Report) -> None:
        if not (report.asked_roles and job.labels):  # With `model_for`, the agent writes the candidate's name.
            self._facts.update(report.sites)

    def finish(self) -> None:
        by_role = defaultdict[str, list[SiteFact]](list)
        for fact in sorted(self._facts):
            by_role[fact.role].append(fact._replace(value=redact(fact.value)) if fact.kind == "endpoint" else fact)
        texts = dict(_texts_near({*values_of(self._facts, "model"), *"/".join(by_role).split("/")})) if by_role else {}
        # Lines may have moved since an earlier search of this study, but how it reached a candidate holds.
        stored = map(SiteFact._make, self._search.study.outcome.sites)
        kept = [fact for fact in stored if fact.role not in by_role or fact.kind in ("client", "endpoint", "shares")]
        found = [fact for role, facts in by_role.items() for fact in (*facts, *_from_source(role, facts, texts))]
        self._search.study.outcome.sites = list(dict.fromkeys(kept + found))


def _from_source(role: str, facts: list[SiteFact], texts: dict[str, list[_Text]]) -> Iterator[SiteFact]:
    everywhere = [(file, text) for file in texts for text in texts[file]]
    named = [f"{file}:{text.sets_up}" for file, text in everywhere if text.sets_up and text.value in role.split("/")]
    yield from (SiteFact(role, "named", place) for place in named)
    anchors = {*values_of(facts, "call"), *named}
    own_files = {place.rpartition(":")[0] for place in anchors}
    for model in values_of(facts, "model"):
        # A framework may take it with a prefix, as in `openai:gpt-5.4` or `openai/gpt-5.4`.
        hits = [(file, text) for file, text in everywhere if f":{text.value}".endswith((f":{model}", f"/{model}"))]
        own = [(file, text) for file, text in hits if any(f"{file}:{line}" in anchors for line in text.span)]
        for file, text in sorted(own or hits, key=lambda hit: (hit[0] not in own_files, hit[0], hit[1].line)):
            yield SiteFact(role, "written", f"{file}:{text.line}")


def _texts_near(words: set[str]) -> Iterator[tuple[str, list[_Text]]]:
    """Those of each imported file in the project that has one of the words."""
    cwd, paths = os.getcwd(), set()
    for module in list(sys.modules.values()):
        with suppress(AttributeError, KeyError):  # Not getattr, which would wake a lazy module.
            paths.add(str(object.__getattribute__(module, "__dict__")["__file__"]))
    files = (users_file(path, cwd) for path in paths if path.endswith(".py"))
    for file in sorted(file for file in files if file and not file.startswith("../")):
        with suppress(OSError, SyntaxError, ValueError, RecursionError, SystemError):  # It only goes unlisted.
            source = Path(project_root(cwd), file).read_bytes()
            if any(word.encode() in source for word in words):
                yield file, _texts(source)


@functools.lru_cache(maxsize=512)
def _texts(source: bytes) -> list[_Text]:
    with warnings.catch_warnings(action="ignore"):  # Python gave them when the file was imported.
        nodes = list(ast.walk(ast.parse(source)))
    strings = (node for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    texts: dict[ast.AST, _Text] = {node: _Text(str(node.value), node.lineno, range(0)) for node in strings}
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        span = range(call.lineno, (call.end_lineno or call.lineno) + 1)
        model = next((each.lineno for each in call.keywords if each.arg in _MODEL_KEYWORDS), None)
        for keyword, value in (*((None, each) for each in call.args), *((k.arg, k.value) for k in call.keywords)):
            if value in texts:
                sets_up = model or (call.lineno if keyword == "name" else None)
                texts[value] = texts[value]._replace(span=span, sets_up=sets_up)
    return list(texts.values())
