"""Makes a `Scorer` of whatever the user passed."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import reprlib
from collections.abc import Callable, Mapping
from typing import Any, cast

from rolecast._engine.domain.model_data import model_from_data
from rolecast._engine.domain.scorer import DETAILS, Scorer
from rolecast._inputs.scoring import scorers
from rolecast._inputs.scoring.actions import as_label
from rolecast._inputs.scoring.builtin import Builtin
from rolecast._inputs.scoring.formulas import can_compare
from rolecast._inputs.scoring.labels import check_labels, label_text
from rolecast._inputs.scoring.sources import models_of, sources_of
from rolecast._util.calling import is_async
from rolecast._util.errors import UsageError, did_you_mean
from rolecast._util.importing import import_object

_ALIASES = {"exact_match": "exact", "f1": "token_f1", "choice": "multiple_choice", "llm_judge": "judge"}
_JUDGE_NEEDS = (
    "The judge needs a model. Pass rolecast.scorers.judge('openai:gpt-5-mini', rubric='…'), or in rolecast.toml: "
    'score = { name = "judge", model = "openai:gpt-5-mini", rubric = "…" }'
)


def as_scorer(value: object, base: str | os.PathLike[str] | None = None) -> Scorer:
    """From a callable, a built-in's name, `module:name` (looked for in `base`), or a table of a name and options."""
    if isinstance(value, Scorer):
        return value
    function = find_scorer(value, base)
    if isinstance(function, Builtin):
        check = functools.partial(check_labels, function)
        scorer = Scorer(
            function,
            ("expected", "output"),
            (),
            inline=True,
            may_wait=function.__name__ == "numeric" and can_compare(),
            sources=(repr(function),),
            check_labels=check,
            text_of=functools.partial(label_text, key=function.options.get("key")),
        )
        if function.__name__ != "tool_calls":
            return scorer
        label_of = functools.partial(as_label, only=function.options.get("only"))
        return dataclasses.replace(scorer, positional=("expected", "tool_calls"), label_of=label_of)
    positional, by_name = _arguments(function)
    inner = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    awaited = is_async(inner) or is_async(inspect.unwrap(inner))
    models, sources = models_of(inner), sources_of(function)
    return Scorer(function, positional, by_name, awaited, models=models, sources=sources, text_of=label_text)


def find_scorer(value: object, base: str | os.PathLike[str] | None = None) -> Callable[..., Any]:
    options = dict(value) if isinstance(value, Mapping) else {}
    found = options.pop("name", None) if isinstance(value, Mapping) else value
    if isinstance(found, str):
        found = import_object(found, base) if ":" in found else _built_in(found)
    if found is scorers.judge:
        if unknown := options.keys() - {"model", "rubric", "key"}:
            raise UsageError(f"judge has no option {min(unknown)!r}. Its options: model, rubric, key.")
        if "model" not in options:
            raise UsageError(_JUDGE_NEEDS)
        return scorers.judge(model_from_data(options.pop("model")), **options)
    if isinstance(found, type):
        raise UsageError(f"score is the class {found.__name__}. Pass an instance of it, or a function.")
    if not callable(found):
        raise UsageError(
            f"score must be a function of (expected, output) or the name of one, not {reprlib.repr(value)}. "
            f"Built in: {', '.join(scorers.__all__)}."
        )
    function: Any = found
    if options:
        function = function(**options) if isinstance(found, Builtin) else functools.partial(function, **options)
    return cast("Callable[..., Any]", function)


def _built_in(name: str) -> Any:
    wanted = name.strip().lower().replace("-", "_").replace(" ", "_")
    wanted = _ALIASES.get(wanted, wanted)
    if wanted not in scorers.__all__:
        raise UsageError(
            f"No scorer {name!r}.{did_you_mean(wanted, scorers.__all__)} Built in: {', '.join(scorers.__all__)}. "
            "Name your own like 'scoring.py:score'."
        )
    return getattr(scorers, wanted)


def _arguments(function: Callable[..., Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Which values to pass by position, and which by name."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # Some functions written in C don't tell.
        return ("expected", "output"), ()
    parameters = signature.parameters
    ordered = [p.name for p in parameters.values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    # A parameter with one of our names gets that value wherever it stands. The others are filled in order.
    unnamed = [name for name in ("expected", "output") if name not in parameters]
    # A detail comes after those two, whatever they are called. With a value of its own, it is an option.
    details = [name for name in DETAILS if name in parameters and _lacks_a_value(parameters[name])]
    positional = []
    for name in ordered:
        if name in ("expected", "output", "input") or (name in details and not unnamed):
            positional.append(name)
        elif unnamed:
            positional.append(unnamed.pop(0))
        else:
            break
    filled = ordered[: len(positional)]
    positional += unnamed
    by_name = [name for name in ("expected", "output", "input", *details) if name in parameters and name not in filled]
    try:
        signature.bind(*positional, **dict.fromkeys(by_name))
    except TypeError:
        raise UsageError(
            f"A scorer takes (expected, output), and any of {', '.join(('input', *DETAILS))} if it wants them, but "
            f"{getattr(function, '__name__', type(function).__name__)} takes ({', '.join(parameters)})."
        ) from None
    return tuple(positional), tuple(by_name)


def _lacks_a_value(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty or parameter.default is None or parameter.default in ((), [])
