"""The combo file: what `export` writes and `use` reads."""

from __future__ import annotations

import functools
import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, InstanceOf, Strict

from rolecast._engine.domain.callers import KnownCaller
from rolecast._engine.domain.role_patterns import NO_PATTERNS, RolePatterns
from rolecast._serving.role_models import RoleModels, read_roles
from rolecast._serving.yaml_text import parse
from rolecast._util.checks import check_version, shown
from rolecast._util.errors import UsageError, located
from rolecast._util.files import FileKind, decode, read_bytes
from rolecast._util.validation import Table, check_keys, validate

VERSION = 3
"""Version 2 added adaptations, escalations, patterns and caching. Version 3 added `proposal` and `measured`."""
MAX_BYTES = 250_000
KIND = FileKind("a combo file", (".yaml", ".yml"), re.compile(r"""\b(roles|cascade)["']?:""").search, atomic=True)
_Roles = Annotated[
    dict[str, InstanceOf[RoleModels]], BeforeValidator(lambda roles: {} if roles is None else read_roles(roles))
]
_Notes = Annotated[dict[Any, Any], BeforeValidator(lambda table: table or {})]
"""A table that people may edit freely, or leave blank."""


class ComboEntry(Table):
    """A combo, or the name of a cascade, with what was measured of it."""

    roles: _Roles = Field(default={})
    cascade: str | None = None
    name: str | None = None
    """A contender's."""
    evidence: _Notes = Field(default={})

    @classmethod
    def check_table(cls, data: dict[Any, Any]) -> None:
        check_keys(data, cls.model_fields, otherwise=" If it is a role, indent it under `roles:`.")
        if (data.get("roles") is None) == (data.get("cascade") is None):
            raise UsageError("It needs either `roles`, with each role and its model indented below, or `cascade`.")


def _read_rivals(given: Any) -> list[ComboEntry]:
    rivals = []
    for number, rival in enumerate(validate(Annotated[list[Any], Strict()], given or [], "rivals"), 1):
        with located(f"Rival {number}"):
            rivals.append(validate(ComboEntry, rival))
    return rivals


class _Measured(Table):
    role: str
    graph: str = ""
    nodes: list[str] = Field(default=[])
    tools: list[str] = Field(default=[])
    models: list[str] = Field(default=[])
    prompt: str = ""


def _read_measured(given: Any) -> list[KnownCaller]:
    entries = validate(list[_Measured], given or [], "measured")
    return [KnownCaller.from_data(entry.model_dump()) for entry in entries]


def _read_proposal(given: Any) -> Any:
    with located("Its proposal"):
        return None if given is None else validate(ComboFile, given)


class ComboFile(ComboEntry):
    """The chosen combo, and the sections that go with it. Each field is a section."""

    version: Any = VERSION
    patterns: Annotated[InstanceOf[RolePatterns], BeforeValidator(RolePatterns.given)] = NO_PATTERNS
    """They name the calls that no code marks."""
    study: _Notes = Field(default={})
    baseline: Any = None
    """Only for people to read."""
    rivals: Annotated[list[ComboEntry], BeforeValidator(_read_rivals)] = Field(default=[])
    """The other combos of the frontier, cheapest first."""
    measured: Annotated[list[InstanceOf[KnownCaller]], BeforeValidator(_read_measured)] = Field(default=[])
    """What tells the agent from others in its process."""
    proposal: Annotated[ComboFile | None, BeforeValidator(_read_proposal)] = None
    """A best guess that isn't proven, and so isn't served. It has the sections of a whole file."""


def load(path: str | os.PathLike[str]) -> ComboFile:
    text = read_text(path)
    with located(path):
        return _from_text(text)


def read_text(path: str | os.PathLike[str]) -> str:
    return decode(Path(path), read_bytes(Path(path), MAX_BYTES, "Write a combo file with result.export(path)."))


@functools.lru_cache(maxsize=32)  # A server may call `use(path)` for each request.
def _from_text(text: str) -> ComboFile:
    return from_data(parse(text))


def from_data(data: object) -> ComboFile:
    if not isinstance(data, dict) or not data.keys() & {"version", "roles"}:
        raise UsageError(
            f"This is not a combo file. One has `version: {VERSION}`, and each role's model under `roles:`. "
            "Write it with result.export(path)."
        )
    if "version" not in data:
        raise UsageError(f"It has no version. Add the line `version: {VERSION}`.")
    version = str(data["version"]).removesuffix(".0")
    if version.isdecimal() and len(version) < 9:
        check_version("It", int(version), VERSION)
    if version not in map(str, range(1, VERSION + 1)):
        raise UsageError(f"There is no version {shown(data['version'])}. Write `version: {VERSION}`.")
    file: ComboFile = validate(ComboFile, data)
    return file
