"""Ready-made scorers. Each finds the final answer in a framework's output, and gives a score from 0 to 1.

Pass one as it is (`score=scorers.exact`), with options (`score=scorers.exact(key="city")`) or by name
(`score="exact"`), or call it from a scorer of your own (`scorers.exact(expected, output)`). `key` names the field of
the output that holds the answer. Where `expected` is a list, any of its answers is right.
"""

from rolecast._inputs.scoring.judge import judge
from rolecast._inputs.scoring.scorers import (
    contains,
    exact,
    json_fields,
    multiple_choice,
    numeric,
    token_f1,
    tool_calls,
)

__all__ = ["contains", "exact", "json_fields", "judge", "multiple_choice", "numeric", "token_f1", "tool_calls"]
