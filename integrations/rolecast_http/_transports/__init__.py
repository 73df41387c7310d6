"""HTTP libraries other than httpx. Each is hooked once the application has imported it."""

from __future__ import annotations

import functools
import importlib
from typing import NamedTuple

import wrapt

from rolecast._adapters import around
from rolecast.plugin import Patches

_LM15 = ("lm15.transports", "dspy._vendor.lm15.transports")
_patches = Patches("an HTTP client")


class _Seam(NamedTuple):
    module: str
    owner: str
    method: str
    hook: str
    """A function of this package that takes the module, the original method, and that method's arguments."""


_SEAMS = (
    # These swap and count calls.
    _Seam("requests", "Session", "send", "via_requests.hook"),
    _Seam("aiohttp", "ClientSession", "_request", "via_aiohttp.hook"),
    _Seam("botocore.endpoint", "Endpoint", "make_request", "via_botocore.hook"),
    *(_Seam(module, "StdlibTransport", "stream", "via_lm15.hook") for module in _LM15),
    *(_Seam(module, "StdlibAsyncTransport", "stream", "via_lm15.hook_async") for module in _LM15),
    # These only notice calls that can't be swapped or counted.
    _Seam("urllib3.connectionpool", "HTTPConnectionPool", "urlopen", "bridge.hook_urllib3"),
    _Seam("urllib.request", "AbstractHTTPHandler", "do_open", "bridge.hook_urllib"),
)


@functools.cache
def install() -> None:
    for seam in _SEAMS:  # wrapt calls back at once for a module that has been imported.
        wrapt.register_post_import_hook(functools.partial(_hook, seam), seam.module)


def _hook(seam: _Seam, module: object) -> None:
    owner = getattr(module, seam.owner, None)
    if hasattr(owner, seam.method):
        ours, _, function = seam.hook.partition(".")
        hook = getattr(importlib.import_module(f"{__package__}.{ours}"), function)
        _patches.wrap(owner, seam.method, around(functools.partial(hook, module)))
