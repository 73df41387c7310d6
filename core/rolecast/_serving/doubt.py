"""When a draft is in doubt: what `when=` is given, and the rules over it that files can hold."""

from __future__ import annotations

import functools
import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rolecast._engine.domain.prompts import Message, Prompt, ToolRequest
from rolecast._engine.domain.records import Call, Progress, Reading
from rolecast._inputs.scoring.answers import normal
from rolecast._util.errors import UsageError, check_keys, check_number
from rolecast._util.patterns import found

# Most formats have no mark for a tool's failure, so frameworks and tools say it in words.
_TOOL_ERROR = re.compile(
    r'\s*(\w*(error|exception)\b|an error occurred|traceback \(|\{\s*"error"\s*:\s*["{t])', re.IGNORECASE
)
_NOT_JSON = object()
# Providers keep adding reasons to stop early, such as filters, so it is the normal ends that are listed.
_NORMAL_ENDS = {
    *("", "stop", "end_turn", "stop_sequence", "completed", "complete", "eos", "eos_token"),
    *("tool_calls", "tool_call", "tool_use", "function_call", "function_calls", "requires_action"),
}

COUNTS = ("steps", "user_turns", "tool_calls", "tool_errors", "repeats")

TOOL = "tool:"


def read_call(prompt: Prompt, reply: Message, earlier: Sequence[Call]) -> Reading:
    """`earlier` are the role's calls in this run."""
    done = action(prompt, reply)
    digest = done and hashlib.blake2b(done.encode(errors="replace"), digest_size=6).hexdigest()
    return Reading(digest, flaw(prompt, reply), progress(prompt, earlier))


def action(prompt: Prompt, reply: Message) -> str:
    """Equal for two replies that agree."""
    if reply.tool_calls:
        return "\n".join(sorted(map(_spelt, reply.tool_calls)))
    if prompt.tools and prompt.tool_choice != "none":
        return ""
    data = _NOT_JSON if prompt.schema is None else _parsed(reply.text)
    return normal(reply.text if data is _NOT_JSON else json.dumps(data, sort_keys=True, ensure_ascii=False))


def ended_normally(reply: Message) -> bool:
    return reply.stop_reason.lower() in _NORMAL_ENDS


def flaw(prompt: Prompt, reply: Message) -> str | None:
    """Why the reply is in doubt, whatever other drafts say."""
    if not ended_normally(reply):
        return "stopped"
    calls, choice = reply.tool_calls, prompt.tool_choice or "auto"
    if not calls:
        if not reply.text.strip():
            return "empty"
        fits = choice in ("auto", "none") and (prompt.schema is None or _fits(_parsed(reply.text), prompt.schema))
        return None if fits else "schema"
    if any(call.name not in prompt.tools or choice not in ("auto", "required", call.name) for call in calls):
        return "unknown tool"
    if not all(prompt.tools[call.name] is None or _fits(_arguments(call), prompt.tools[call.name]) for call in calls):
        return "schema"
    earlier = {_spelt(call) for message in prompt.messages for call in message.tool_calls}
    return "repeat" if earlier.intersection(map(_spelt, calls)) else None


def progress(prompt: Prompt, earlier: Sequence[Call]) -> Progress:
    calls: list[ToolRequest] = []
    turns, tool_errors, speaker = {"assistant": 0, "user": 0}, 0, None
    for message in prompt.messages:
        calls += message.tool_calls
        # Some formats give each part of one reply as a message of its own.
        if message.role != speaker and message.role in turns:
            turns[message.role] += 1
        speaker = message.role
        if speaker == "tool" and (message.failed or _TOOL_ERROR.match(message.text)):
            tool_errors += 1
    answered = [call for call in earlier if call.kind == "chat" and call.error is None]
    replies = {call.escalation.step if call.escalation else -1 - at for at, call in enumerate(answered)}
    return Progress(
        steps=max(turns["assistant"], len(replies)),
        user_turns=turns["user"],
        tool_errors=tool_errors,
        repeats=len(calls) - len(set(map(_spelt, calls))) if calls else 0,
        tools=dict(Counter([call.name for call in calls])) if calls else {},
    )


def _spelt(call: ToolRequest) -> str:
    data = _arguments(call)
    return json.dumps([call.name, str(call.arguments) if data is _NOT_JSON else data], sort_keys=True)


def _arguments(call: ToolRequest) -> Any:
    given = call.arguments or {}
    return _parsed(given if isinstance(given, str) else json.dumps(given, default=str))


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, parse_float=_number)
    except (ValueError, RecursionError):
        return _NOT_JSON


def _number(text: str) -> float:
    """2.0 is 2."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _fits(data: Any, schema: Any) -> bool:
    if data is _NOT_JSON:
        return False
    try:
        return bool(_validator(json.dumps(schema)).is_valid(data))
    except Exception:  # A schema that can't be applied is no fault of the reply's.
        return True


@functools.lru_cache(maxsize=512)
def _validator(text: str) -> Any:
    from jsonschema.validators import Draft202012Validator, extend, validator_for  # Slow to import.
    from referencing import Registry

    schema = json.loads(text, object_hook=_from_openapi)
    # With a registry of its own, a `$ref` to a URL is never fetched.
    return extend(validator_for(schema, Draft202012Validator), {"pattern": _matches})(schema, registry=Registry())


def _matches(validator: Any, pattern: str, value: object, schema: object) -> Iterator[Exception]:
    """jsonschema's own check has no time limit."""
    from jsonschema import ValidationError

    if isinstance(value, str) and not found(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _from_openapi(schema: dict[str, Any]) -> dict[str, Any]:
    """Gemini's schemas have types in capitals, and `nullable`."""
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = [kind.lower(), "null"] if schema.get("nullable") is True else kind.lower()
    return schema


@dataclass(frozen=True)
class RunSoFar:
    """A run just before a call. Its tool calls and turns are those that the call's own prompt shows."""

    steps: int
    """The replies that the role has had."""
    user_turns: int
    """The times that the user has spoken."""
    tool_errors: int
    """Tool results that are marked as errors, or that begin like one."""
    repeats: int
    """Tool calls that were the same as an earlier one."""
    tools: Mapping[str, int]
    """How often each tool was called."""
    _calls: Sequence[Call] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, progress: Progress, calls: Sequence[Call] | None = None) -> RunSoFar:
        return cls(*progress, calls)

    @property
    def tool_calls(self) -> int:
        """Over all tools."""
        return sum(self.tools.values())

    @property
    def cost(self) -> float:
        """Dollars, over all roles."""
        if self._calls is None:
            raise UsageError("Only a run has a cost so far. Call the agent under deployment.run or deployment.start.")
        if unpriced := next((call for call in self._calls if call.cost is None), None):
            raise UsageError(f"The run's cost is unknown, as {unpriced.model} has no price. Give it one in prices=.")
        return sum(call.cost or 0.0 for call in self._calls)


class Thresholds:
    """True once any of them is reached."""

    def __init__(self, least: Mapping[str, float]) -> None:
        check_keys(least, (*COUNTS, "cost"))
        if not least:
            raise UsageError("when is empty. Give a threshold, such as {'tool_errors': 1}, or leave it out.")
        for name, value in least.items():
            check_number(f"when's {name}", value, above=0)
        self.least = dict(least)

    def __call__(self, run: RunSoFar) -> bool:
        return any(getattr(run, name) >= value for name, value in self.least.items())

    def __str__(self) -> str:
        return " or ".join(f"{value:g} {name}" for name, value in self.least.items())


def features(run: RunSoFar) -> dict[str, float]:
    counts = {name: getattr(run, name) for name in COUNTS} | {TOOL + name: n for name, n in run.tools.items()}
    return {name: math.log1p(value) for name, value in counts.items()}


@dataclass(frozen=True)
class Predictor:
    """A logistic model of a run's success, from the run so far. Its figures are cross-validated by datapoint."""

    intercept: float
    """The log-odds of success where every count is 0."""
    weights: dict[str, float]
    """For each count, and for each tool's calls, what log(1 + count) adds to the log-odds."""
    below: float
    """It escalates where the chance of success is under this."""
    auc: float
    """The chance that it ranks a step of a successful run above one of a failed run."""
    auc_interval: tuple[float, float]
    """The 95% interval of `auc`."""
    calibration_error: float
    """The mean gap between the chances that it gave and the share of runs that succeeded."""
    escalates: float
    """The share of steps at which it fires."""
    success_if_escalated: float | None
    """The share of those steps whose run succeeded, with no escalation."""
    success_otherwise: float | None
    """The same for the other steps."""
    datapoints: int
    """How many it learnt from."""

    @property
    def useful(self) -> bool:
        """Whether it tells failing runs from others better than chance, at 95% confidence. If not, it never fires."""
        return self.auc_interval[0] > 0.5

    def chance(self, run: RunSoFar) -> float:
        """That the run will succeed."""
        logit = self.intercept + sum(self.weights.get(name, 0.0) * value for name, value in features(run).items())
        return (1 + math.tanh(logit / 2)) / 2

    def __call__(self, run: RunSoFar) -> bool:
        return self.useful and self.chance(run) < self.below

    def __repr__(self) -> str:
        low, high = self.auc_interval
        worth = f"On {self.datapoints:,} unseen datapoints its AUC is {self.auc:.2f} ({low:.2f} to {high:.2f})"
        if not self.useful:
            return f"This predictor has no proven worth, and never escalates. {worth}, where chance gives 0.50."
        text = f"{worth}, and its chances are off by {self.calibration_error:.2f} on average. "
        text += f"It escalates {self.escalates:.0%} of steps, those with a chance of success under {self.below:.2f}."
        if self.success_if_escalated is None or self.success_otherwise is None:
            return text
        escalated, others = self.success_if_escalated, self.success_otherwise
        return f"{text} The run succeeded after {escalated:.0%} of those, and {others:.0%} of the others."
