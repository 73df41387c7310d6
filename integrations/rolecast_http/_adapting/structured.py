"""Changes to the structured output that a request asks for: its JSON mode, its tools, and the schemas of both."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rolecast.plugin import Adaptation
from rolecast_http._formats.base import Format
from rolecast_http._json import Body, dump, get, objects, put, without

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


def strict_schema(body: Body, form: Format, _: Adaptation) -> None:
    if form.strict_path and (schema := _closed(form.json_schema(body))):
        describe_json(body, form, _)  # The words keep the bounds that a strict schema can't hold.
        put(body, form.schema_paths[0], schema)
        put(body, form.strict_path, True)


def describe_json(body: Body, form: Format, _: Adaptation) -> None:
    if form.json_mode(body):
        schema = form.json_schema(body)
        words = f"{_DEMAND} It must fit this JSON Schema: {dump(schema).decode()}" if schema else _DEMAND
        form.instruct(body, words, unless=_DEMAND)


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
        form.instruct(body, demand, unless=demand)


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
