"""What is known of the places in the user's code where a role's calls are made."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

FactKind: TypeAlias = Literal["model", "call", "run", "named", "written", "shares", "client", "endpoint", "settings"]


class SiteFact(NamedTuple):
    """One thing that is known of a role's calls. No text of the user's code is kept, as it may hold a key.

    By `kind`, the value is:
        model: the name that the agent asks for.
        call, run: the `file:line` that makes the call, or that runs the framework which does.
        named, written: a `file:line` whose text has the role's name, or the model's.
        shares: another role that calls the same client object.
        client, endpoint, settings: the class of a framework's client, and those fields of the `Request`.
    """

    role: str
    kind: FactKind
    value: str
    label: str = ""
    """The candidate that it holds for. Empty for the agent as written."""


def values_of(facts: Iterable[SiteFact], kind: FactKind, label: str = "") -> list[str]:
    return list(dict.fromkeys(fact.value for fact in facts if (fact.kind, fact.label) == (kind, label)))
