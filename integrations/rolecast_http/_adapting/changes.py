"""Makes adaptations to a request's body. Nested objects are shared with the original, so they are never edited."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any

from rolecast.plugin import Adaptation
from rolecast_http._adapting import history, structured
from rolecast_http._formats.base import Format
from rolecast_http._json import Body, counts, get, pick, put

_COMPANIONS = {"logprobs": "top_logprobs"}
"""A setting that is refused without another goes with it."""


def adapt(body: Body, form: Format, adaptations: Iterable[Adaptation], pinned: Collection[str]) -> list[Adaptation]:
    """Make these adaptations, and return those that changed something. `pinned` are the paths of the model's params."""
    made = []
    for adaptation in adaptations:
        if not (pinned and _overrides_params(adaptation, form, pinned)):
            before = dict(body)
            MAKERS[adaptation.change](body, form, adaptation)
            if body != before:
                made.append(adaptation)
    return made


def output_limit(body: Body, form: Format) -> int:
    """0 if there is none."""
    return max(_limits_in(body, form).values(), default=0)


def _limits_in(body: Body, form: Format) -> dict[str, int]:
    return {path: limit for path, limit in pick(body, form.limits).items() if type(limit) is int and limit > 0}


def _overrides_params(adaptation: Adaptation, form: Format, pinned: Collection[str]) -> bool:
    change, setting = adaptation.change, adaptation.setting
    if change == "set" and setting.endswith("thinkingBudget"):  # It is our own rendering of an effort of "none".
        return False
    paths = {
        **dict.fromkeys(("set", "drop", "stop_afterwards"), (setting,)),
        **dict.fromkeys(("fit_thinking_budget", "room_to_think", "least_output", "most_output"), form.limits),
        **dict.fromkeys(("strict_schema", "json_object", "json_in_words"), form.json_paths),
        **dict.fromkeys(("only_chosen_tool", "tool_in_words"), ("tool_choice",)),
    }.get(change, ())
    return any(f"{path}.".startswith(f"{own}.") or own.startswith(f"{path}.") for path in paths for own in pinned)


def _rename(body: Body, form: Format, adaptation: Adaptation) -> None:
    if (value := body.pop(adaptation.setting, None)) is not None and body.get(adaptation.value) is None:
        body[adaptation.value] = value


def _set(body: Body, form: Format, adaptation: Adaptation) -> None:
    put(body, adaptation.setting, adaptation.value)


def _drop(body: Body, form: Format, adaptation: Adaptation) -> None:
    path = adaptation.setting
    value = get(body, path)
    if (value is not None or path in body) and adaptation.value in (None, value):
        put(body, path, None)
        body.pop(_COMPANIONS.get(path, ""), None)


def _limit(new: Callable[[int, Any, Body], int]) -> Callable[[Body, Format, Adaptation], None]:
    """A change to the output limit. A call that has none gets none."""

    def change(body: Body, form: Format, adaptation: Adaptation) -> None:
        for path, limit in _limits_in(body, form).items():
            put(body, path, new(limit, adaptation.value, body))

    return change


def _beside_thinking_budget(limit: int, _: object, body: Body) -> int:
    """Thinking counts against the limit, which the agent chose for the answer alone."""
    budget = counts(body.get("thinking"))["budget_tokens"]
    return limit + budget if limit <= budget else limit


MAKERS: dict[str, Callable[[Body, Format, Adaptation], None]] = {
    "rename": _rename,
    "set": _set,
    "drop": _drop,
    "stop_afterwards": _drop,
    "fit_thinking_budget": _limit(_beside_thinking_budget),
    "room_to_think": _limit(lambda limit, room, _: limit + room),
    "least_output": _limit(lambda limit, least, _: max(limit, least)),
    "most_output": _limit(lambda limit, most, _: min(limit, most)),
    "strict_schema": structured.strict_schema,
    "describe_json": structured.describe_json,
    "json_object": structured.json_object,
    "json_in_words": structured.json_in_words,
    "only_chosen_tool": structured.only_chosen_tool,
    "tool_in_words": structured.tool_in_words,
    "drop_from_tools": structured.drop_from_tools,
    "return_reasoning": lambda *_: None,  # Whatever state there is goes back, listed or not.
    "stand_in_reasoning": history.stand_in_reasoning,
    "drop_from_messages": history.drop_from_messages,
    "short_call_ids": history.short_call_ids,
    "developer_as_system": history.developer_as_system,
    "system_as_user": history.system_as_user,
    "one_system_message": history.one_system_message,
    "text_content": history.text_content,
    "fill_empty_messages": history.fill_empty_messages,
    "alternate_roles": history.alternate_roles,
    "end_with_user": history.end_with_user,
}
