"""What every search does beside its loop."""

from __future__ import annotations

from collections.abc import Callable

from rolecast._engine.search.extension import Extension
from rolecast._engine.search.search import Search

EXTENSIONS: tuple[Callable[[Search], Extension], ...] = ()
