"""The config and context that a graph is run with."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple

from langgraph.pregel import Pregel
from pydantic import BaseModel, ValidationError

from rolecast import UsageError
from rolecast.plugin import check_options

_OPTIONS = ("config", "context", "configurable")
_NEAR_MISS = 0.85


class Options(NamedTuple):
    config: Any
    context: Any

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Options:
        check_options(given, _OPTIONS)
        config, context, configurable = map(given.get, _OPTIONS)
        if config is not None and not issubclass(type(config), Mapping):
            raise UsageError(
                f"config is the dict that graph.invoke takes, like {{'configurable': ...}}, not {config!r}."
            )
        if not isinstance(configurable, Mapping | None):
            raise UsageError(f"configurable is a dict of names and values, not {configurable!r:.80}.")
        return cls(_over(config, configurable) if configurable else config, context)

    def mirrored(self) -> Options:
        """LangGraph's server gives a context to the config too, for code that is older than contexts."""
        return self._replace(config=_over(self.config, self.context if isinstance(self.context, dict) else {}))

    def served_to(self, graph: Pregel[Any, Any, Any, Any]) -> Options:
        """And it always gives a context, with those configurable values that the graph's schema has."""
        if not isinstance(self.context, dict | None):
            return self
        fields, values = _fields(graph.context_schema), self.config["configurable"]
        context = {name: value for name, value in values.items() if not fields or name in fields}
        return self._replace(context=context | (self.context or {}))

    def check_context(self, graph: Pregel[Any, Any, Any, Any]) -> None:
        """LangGraph would fail on a wrong name in every trial or, for some schemas, pass over it."""
        schema, context = graph.context_schema, self.context
        if not isinstance(context, dict) or not isinstance(schema, type) or not (fields := _fields(schema)):
            return
        listed = f"Its fields: {', '.join(fields)}."
        for name in (*context, *(self.config or {}).get("configurable", ())):
            unset = [field for field in fields if field not in context]
            if name not in fields and (near := difflib.get_close_matches(str(name), unset, n=1, cutoff=_NEAR_MISS)):
                raise UsageError(f"The graph's context has no {name!r}. Did you mean {near[0]!r}? {listed}")
        try:
            schema(**context)
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"The graph's context can't be made: {_reason(error)}. {listed} "
                "Give them with context=, or --context NAME=VALUE, or a [context] table in the config file."
            ) from error


def _over(config: Any, configurable: Mapping[str, Any]) -> Any:
    return {**(config or {}), "configurable": {**configurable, **(config or {}).get("configurable", {})}}


def _fields(schema: Any) -> list[str]:
    if dataclasses.is_dataclass(schema):
        return [field.name for field in dataclasses.fields(schema)]
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return list(schema.model_fields)
    return sorted({*getattr(schema, "__required_keys__", ()), *getattr(schema, "__optional_keys__", ())})


def _reason(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
