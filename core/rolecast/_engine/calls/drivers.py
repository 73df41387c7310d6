"""The call path's entry points, under the name that `rolecast.plugin` imports them by."""

from rolecast._engine.calls.choose import aperform, perform

__all__ = ["aperform", "perform"]
