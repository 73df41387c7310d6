"""Tells a misspelt role from one that has yet to be called."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable

from rolecast._engine.calls.roles import declared_roles
from rolecast._util.errors import UsageError


def check_near_twins(unknown: Iterable[str], spare: Collection[str], listing: str) -> None:
    """Raise if a name that nothing confirms is nearly that of a role which the search doesn't name."""
    for role in unknown:
        others = [other for other in spare if _stem(other) != _stem(role)]
        if role not in declared_roles and (near := difflib.get_close_matches(role, others, n=1, cutoff=0.8)):
            raise UsageError(f"No role {role!r}. Did you mean {near[0]!r}? {listing}")


def _stem(role: str) -> str:
    """`solver_1` and `solver_2` are siblings, not misspellings of each other."""
    return role.rstrip("0123456789")
