"""Makes adaptations to a request's body. Nested objects are shared, so they are copied before they change."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

from rolecast._adapters import Adaptation, media_as_user
from rolecast_http._formats import SYSTEM_ROLES, Format, joined, text_of
from rolecast_http._json import Body, counts, dump, get, objects, pick, put, without

_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_GO_ON = {"role": "user", "content": "Continue."}

_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("minItems", "maxItems", "uniqueItems"),
)
HINTS = (*_BOUNDS, "additionalProperties", "propertyNames", "$schema", "default", "examples", "format", "pattern")
"""Keywords without which a schema still describes the same shape."""
_BY_NAME = ("properties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties")
_TOOL_SCHEMAS = ("parameters", "input_schema", "parametersJsonSchema")
_DEMAND = "Answer with one JSON object and nothing else: no prose and no code fence."

_COMPANIONS = {"logprobs": "top_logprobs"}
"""A setting that is refused without another goes with it."""


def _of_messages(change: Callable[[list[Body]], list[Body]]) -> Callable[[Body, Format, Adaptation], None]:
    @functools.wraps(change)
    def make(body: Body, form: Format, _: Adaptation) -> None:
        if (messages := objects(body.get("messages"))) and len(messages) == len(body["messages"]):
            body["messages"] = change(messages)

    return make


def drop_from_messages(body: Body, form: Format, adaptation: Adaptation) -> None:
    field = adaptation.setting

    def stripped(message: Body) -> Body:
        inner = {key: objects(message.get(key)) for key in ("content", "tool_calls")}
        lists = {key: [without(each, field) for each in items] for key, items in inner.items() if items}
        return without(message | lists, field)

    if messages := objects(body.get(form.turns)):
        body[form.turns] = [stripped(message) for message in messages]


def stand_in_reasoning(body: Body, form: Format, adaptation: Adaptation) -> None:
    if turns := objects(body.get(form.turns)):
        body[form.turns] = [form.with_stand_in(turn, adaptation.setting) for turn in turns]


@_of_messages
def short_call_ids(messages: list[Body]) -> list[Body]:
    def short(holder: Body, key: str) -> Body:
        if key not in holder or _SHORT_ID.fullmatch(old := str(holder[key])):
            return holder
        return holder | {key: hashlib.sha256(old.encode(errors="replace")).hexdigest()[:9]}

    return [
        each | {"tool_calls": [short(call, "id") for call in calls]}
        if (calls := objects(each.get("tool_calls")))
        else short(each, "tool_call_id")
        for each in messages
    ]


@_of_messages
def developer_as_system(messages: list[Body]) -> list[Body]:
    return [each | {"role": "system"} if each.get("role") == "developer" else each for each in messages]


@_of_messages
def system_as_user(messages: list[Body]) -> list[Body]:
    if not any(map(_is_system, messages)):
        return messages
    return _runs_joined([each | {"role": "user"} if _is_system(each) else each for each in messages])


@_of_messages
def one_system_message(messages: list[Body]) -> list[Body]:
    if not any(map(_is_system, messages[1:])):
        return messages
    system = {"role": "system", "content": "\n\n".join(map(_text, filter(_is_system, messages)))}
    return [system, *(each for each in messages if not _is_system(each))]


@_of_messages
def text_content(messages: list[Body]) -> list[Body]:
    def is_text(message: Body) -> bool:
        return all(part.get("type") == "text" for part in objects(message.get("content")))

    return [each | {"content": _text(each)} if is_text(each) else each for each in messages]


@_of_messages
def fill_empty_messages(messages: list[Body]) -> list[Body]:
    def filled(message: Body) -> Body:
        content = message.get("content")
        if content.strip() if isinstance(content, str) else content:
            return message
        return message | {"content": None if message.get("tool_calls") else "-"}

    return list(map(filled, messages))


@_of_messages
def alternate_roles(messages: list[Body]) -> list[Body]:
    turns: list[Body] = []
    for message in _runs_joined(messages):
        before = turns[-1].get("role") if turns else "system"
        if (before, message.get("role")) == ("tool", "user"):
            turns.append({"role": "assistant", "content": "OK."})
        elif (before, message.get("role")) == ("system", "assistant"):
            turns.append(_GO_ON)
        turns.append(message)
    return turns


def end_with_user(body: Body, form: Format, _: Adaptation) -> None:
    if isinstance(turns := body.get(form.turns), list):
        last = objects(turns[-1:]) or [{"role": "system"}]
        if last[0].get("role") in ("assistant", "model", *SYSTEM_ROLES) or last[0].get("type") == "model_output":
            body[form.turns] = [*turns, form.writer.turn("user", _GO_ON["content"])]


@_of_messages
def tool_media_as_user(messages: list[Body]) -> list[Body]:
    return media_as_user(messages, "text", lambda parts: text_of(parts, between="\n").strip())


def _runs_joined(messages: list[Body]) -> list[Body]:
    """With each run of the user's or the assistant's messages as one."""
    turns: list[Body] = []
    for message in messages:
        role = message.get("role")
        if turns and role in ("user", "assistant") and turns[-1].get("role") == role:
            message = turns[-1] | message | {"content": joined(turns.pop().get("content"), message.get("content"))}
        turns.append(message)
    return turns


def _is_system(message: Body) -> bool:
    return message.get("role") in SYSTEM_ROLES


def _text(message: Body) -> str:
    return text_of(message.get("content"), between="\n")


def strict_schema(body: Body, form: Format, _: Adaptation) -> None:
    if form.strict_path and (schema := _closed(form.json_schema(body))):
        describe_json(body, form, _)  # The words keep the bounds that a strict schema can't hold.
        put(body, form.schema_paths[0], schema)
        put(body, form.strict_path, True)


def describe_json(body: Body, form: Format, _: Adaptation) -> None:
    if form.json_mode(body):
        schema = form.json_schema(body)
        words = f"{_DEMAND} It must fit this JSON Schema: {dump(schema).decode()}" if schema else _DEMAND
        _instruct(body, form, words, unless=_DEMAND)


def json_object(body: Body, form: Format, _: Adaptation) -> None:
    if form.plain_json and form.json_mode(body) == "json_schema":
        describe_json(body, form, _)
        for path, value in form.plain_json.items():
            put(body, path, value)


def json_in_words(body: Body, form: Format, _: Adaptation) -> None:
    if form.json_mode(body):
        describe_json(body, form, _)
        for path in form.json_paths:
            put(body, path, None)


def only_chosen_tool(body: Body, form: Format, _: Adaptation) -> None:
    if name := _name(body.get("tool_choice")):
        body["tools"] = [tool for tool in objects(body.get("tools")) if _name(tool) == name]
        body["tool_choice"] = form.any_tool


def tool_in_words(body: Body, form: Format, _: Adaptation) -> None:
    only_chosen_tool(body, form, _)
    if body.get("tool_choice") == "required" or get(body, "tool_choice.type") == "any":
        del body["tool_choice"]
        names = " or ".join(str(_name(tool) or tool.get("type")) for tool in objects(body.get("tools")))
        demand = f"You must answer by calling a tool: {names}."
        _instruct(body, form, demand, unless=demand)


def _instruct(body: Body, form: Format, words: str, unless: str) -> None:
    if unless not in str(pick(body, (form.system, form.turns))):
        form.instruct(body, words)


def drop_from_tools(body: Body, form: Format, adaptation: Adaptation) -> None:
    def stripped(tool: Any) -> Any:
        if isinstance(tool, list):
            return [stripped(each) for each in tool]
        if not isinstance(tool, dict):
            return tool
        inner = {key: stripped(tool[key]) for key in ("function", "functionDeclarations") if key in tool}
        for key in tool.keys() & _TOOL_SCHEMAS:
            inner[key] = _rewritten(tool[key], lambda part: without(part, adaptation.setting))
        return without(tool | inner, adaptation.setting)

    if body.get("tools"):
        body["tools"] = stripped(body["tools"])


def _name(tool_or_choice: Any) -> Any:
    return get(tool_or_choice, "function.name") or get(tool_or_choice, "name")


def _rewritten(schema: Any, rewrite: Callable[[Body], Body]) -> Any:
    """With `rewrite` applied to the schema and each one inside it. A property named like a keyword is left alone."""
    if isinstance(schema, list):
        return [_rewritten(each, rewrite) for each in schema]
    if not isinstance(schema, dict):
        return schema
    inner = {key: _rewritten(schema[key], rewrite) for key in _NESTED if key in schema}
    for key in _BY_NAME:
        if isinstance(named := schema.get(key), dict):
            inner[key] = {name: _rewritten(each, rewrite) for name, each in named.items()}
    return rewrite(schema | inner)


def _closed(schema: Any) -> Body | None:
    """As strict modes take it. None if it has an object of free form, which closing would force to be empty."""
    free_forms = []

    def close(part: Body) -> Body:
        if part.get("type") != "object" and "properties" not in part:
            return without(part, *_BOUNDS)
        if not part.get("properties") or isinstance(part.get("additionalProperties"), dict):
            free_forms.append(part)
        return part | {"additionalProperties": False}

    strict = _rewritten(schema, close)
    return strict if strict and isinstance(strict, dict) and not free_forms else None


def adapt(body: Body, form: Format, adaptations: Iterable[Adaptation], pinned: Collection[str]) -> list[Adaptation]:
    """Make these adaptations, and return those that changed something. `pinned` are the paths of the model's params."""
    made = []
    for adaptation in adaptations:
        before = dict(body)
        MAKERS[adaptation.change](body, form, adaptation)
        if pinned and pick(body, pinned) != pick(before, pinned) and not _may_change_params(adaptation):
            body.clear()
            body.update(before)
        elif body != before:
            made.append(adaptation)
    return made


def _may_change_params(adaptation: Adaptation) -> bool:
    """A new name keeps the value, and Gemini's thinking budget is our own rendering of an effort of "none"."""
    change, setting = adaptation.change, adaptation.setting
    return change == "rename" or (change == "set" and setting.endswith("thinkingBudget"))


def output_limit(body: Body, form: Format) -> int:
    """0 if there is none."""
    return max(_limits_in(body, form).values(), default=0)


def _limits_in(body: Body, form: Format) -> dict[str, int]:
    return {path: limit for path, limit in pick(body, form.limits).items() if type(limit) is int and limit > 0}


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
    "strict_schema": strict_schema,
    "describe_json": describe_json,
    "json_object": json_object,
    "json_in_words": json_in_words,
    "only_chosen_tool": only_chosen_tool,
    "tool_in_words": tool_in_words,
    "drop_from_tools": drop_from_tools,
    # `Adapter` makes these, as they take more than the body.
    **dict.fromkeys(("return_reasoning", "drop_reasoning", "hide_reasoning", "through_responses"), lambda *_: None),
    "stand_in_reasoning": stand_in_reasoning,
    "drop_from_messages": drop_from_messages,
    "short_call_ids": short_call_ids,
    "tool_media_as_user": tool_media_as_user,
    "developer_as_system": developer_as_system,
    "system_as_user": system_as_user,
    "one_system_message": one_system_message,
    "text_content": text_content,
    "fill_empty_messages": fill_empty_messages,
    "alternate_roles": alternate_roles,
    "end_with_user": end_with_user,
}
