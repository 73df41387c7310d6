"""The gateway that all trials in this process share. It stops when a search ends and no run is using it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rolecast_http._gateway import folders

if TYPE_CHECKING:
    from rolecast_http._gateway.server import Gateway

_lock = threading.Lock()
_running: Gateway | None = None
_users = 0


@contextmanager
def gateway() -> Iterator[Gateway]:
    from rolecast_http._gateway.server import Gateway

    global _running, _users
    with _lock:
        _running = _running or Gateway()
        _users += 1
    try:
        yield _running
    finally:
        with _lock:
            _users -= 1


def close() -> None:
    """A deployment's command may still be running, and keeps its gateway and its folder."""
    global _running
    with _lock:
        if _running and not _users:
            _running.stop()
            _running = None
    folders.remove_those_of_trials()
