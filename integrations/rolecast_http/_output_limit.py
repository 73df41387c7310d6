"""Writes the budget's limit on output tokens into a request. It is no adaptation, and no part of the cache's key."""

from __future__ import annotations

from rolecast.plugin import ErrorResponse
from rolecast_http._adapting import refusals
from rolecast_http._aiming import Aim
from rolecast_http._json import Body, counts, get, pick, put

_THINKING_BUDGETS = (
    "thinking.budget_tokens",
    "additionalModelRequestFields.thinking.budget_tokens",
    "reasoning.max_tokens",
)
"""Where a request sets a budget that the limit must be above: Anthropic's, Converse's and OpenRouter's."""
_LONGEST_ANSWER = 128_000

# By endpoint and model, until the process ends.
_spellings: dict[tuple[str, str], str] = {}
_above_maximum: dict[tuple[str, str], int] = {}


class OutputLimit:
    """One call's limit. Its figures cover all the call's choices, and those in the body are for each."""

    def __init__(self, aim: Aim, body: Body) -> None:
        """`body` is the agent's, as adapted."""
        self._aim, self._form, self._body = aim, aim.route.format, body
        self._place = (aim.route.base, aim.model)
        self._paths = self._form.limit_paths(body)
        if aim.provider == "ollama" and "max_tokens" in self._paths:
            self._paths = ("max_tokens",)  # It ignores the other spelling.
        self._written = pick(body, self._paths)
        self._own = counts(self._written)
        self._added = _spellings.get(self._place) or self._usual_spelling()
        self._respelt = False
        self._refused: int | None = None
        self.choices = self._form.choices_in(body)
        budgets = pick(body, _THINKING_BUDGETS)
        self.thinking_tokens = max(counts(budgets).values(), default=0) * self.choices if budgets else 0
        self._sets_thinking = aim.provider == "openrouter" and self._has_effort() and not self.thinking_tokens
        """OpenRouter turns an effort into a share of the limit: openrouter.ai/docs/use-cases/reasoning-tokens."""
        self.tokens: int | None = None
        """Ours. None sends the body as it is."""

    @property
    def bound(self) -> int | None:
        """The most that the body can bring without our limit. A model can't reach a limit that it finds too high."""
        each = max(self._own.values(), default=None) or self._refused or _above_maximum.get(self._place)
        if each is None and self._sets_thinking:
            each = _LONGEST_ANSWER
        return each * self.choices if each else None

    @property
    def can_be_set(self) -> bool:
        # What can't be cached may act on the provider, so it mustn't be asked twice.
        if self._refused or self._sets_thinking or not self._form.cacheable(self._body):
            return False
        return bool(self._own) or (self._form.may_add_limit and all(each == -1 for each in self._written.values()))

    def limited_body(self) -> Body:
        if self.tokens is None:
            return self._body
        body, each = dict(self._body), self.tokens // self.choices
        for path, own in (self._own or {self._added: each}).items():
            put(body, path, min(own, each))
        return body

    def learn(self, error: ErrorResponse) -> bool:
        """True if a limit that the agent didn't write may have caused the error, and the call is worth sending anew."""
        if self.tokens is None or self._own or error.kind != "rejected" or not refusals.may_concern_limit(error):
            return False
        remedy = next(refusals.for_limit(f"{error.param} {error.message}", self._form, self.limited_body()), None)
        if remedy and remedy.change == "rename" and not self._respelt:
            self._added = _spellings[self._place] = remedy.value
            self._respelt = True
            return True
        self._refused = self.tokens // self.choices
        if remedy and remedy.change == "most_output" and not remedy.when and error.status != 429:
            _above_maximum[self._place] = self._refused
        return True

    def _usual_spelling(self) -> str:
        """OpenAI's reasoning models refuse the older name. Elsewhere it is safer, as some servers ignore the newer."""
        if "max_completion_tokens" in self._paths and self._aim.route.provider in ("openai", "azure"):
            return "max_completion_tokens"
        return self._paths[0] if self._paths else ""

    def _has_effort(self) -> bool:
        if not self._aim.model.lstrip("~").startswith(("anthropic/", "google/")):
            return False
        effort = self._body.get("reasoning_effort") or get(self._body, "reasoning.effort")
        return effort != "none" and bool(effort or get(self._body, "reasoning.enabled"))
