"""The name that `deployment` still imports."""

from rolecast._engine.calls.output_room import RecentAnswers

Forecast = RecentAnswers
