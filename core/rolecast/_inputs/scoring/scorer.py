"""Makes a `Scorer` of whatever the user passed, and refuses labels that it would misread."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import re
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from rolecast._engine.domain.integration import DETAILS, Scorer, expects_a_block
from rolecast._engine.domain.models import Model, model_from_data
from rolecast._engine.domain.records import Datapoint
from rolecast._inputs.scoring import scorers
from rolecast._inputs.scoring.answers import as_text, plain_answer, plain_pair, reference, wanted_fields
from rolecast._inputs.scoring.judge import Judge
from rolecast._inputs.scoring.phrases import LETTERS, choice_in
from rolecast._inputs.scoring.quantities import can_compare, quantity_in, require_math_verify
from rolecast._inputs.scoring.scorers import Builtin, as_label, expected_calls
from rolecast._util.calling import is_async
from rolecast._util.errors import UsageError, did_you_mean
from rolecast._util.importing import import_object
from rolecast._util.user_code import describe_code, held_by

# Numbers whose comma can only be a decimal mark: 3,5 or 0,125 or 1.234,5.
_DECIMAL_COMMA = re.compile(r"-?(?:\d+,(?:\d{1,2}|\d{4,})|0,\d+|\d{1,3}(?:[. ]\d{3})+,\d+)")
_THREE_PLACES = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_ACCOUNTING = re.compile(r"\([$€£]?[\d.,]+\)|[\d.,]+-")  # Negative, as in ($5.00) or 5.00-.
_ENOUGH_TO_SEE_A_ZERO = 20
_LONGEST_CLASS = 80

_ALIASES = {"exact_match": "exact", "f1": "token_f1", "choice": "multiple_choice", "llm_judge": "judge"}
_JUDGE_NEEDS = (
    "The judge needs a model. Pass rolecast.scorers.judge('openai:gpt-5.4-mini', rubric='…'), or in rolecast.toml: "
    'score = { name = "judge", model = "openai:gpt-5.4-mini", rubric = "…" }'
)


def check_labels(scorer: Builtin, datapoints: Sequence[Datapoint]) -> None:
    name, key = scorer.__name__, scorer.options.get("key")
    if name == "json_fields":
        fields = scorer.options.get("fields")
        for field in fields or [None]:
            if not any(wanted_fields(point.expected, key, [field] if field else None) for point in datapoints):
                raise _unreadable(name, f"no field {field!r}" if field else "no JSON object", datapoints[0])
    elif name == "tool_calls":
        for point in datapoints:
            expected_calls(point.expected, key, scorer.options.get("arguments", True))
    elif name != "exact":
        answered = [point for point in datapoints if not expects_a_block(point.expected)]
        labels = [(right, point) for point in answered for right in plain_pair(point.expected, "", key)[0]]
        if name == "numeric":
            _check_numbers(labels)
        elif name == "multiple_choice":
            _check_choices(labels, scorer.options.get("letters", LETTERS))


def label_text(expected: Any, key: str | None = None) -> str:
    """Empty unless the expected answer is one short text or number, as a class is."""
    try:
        answer = expected if isinstance(expected, str) else plain_answer(reference(expected, key))
    except UsageError:
        return ""
    text = as_text(answer) if isinstance(answer, (str, int)) else ""
    return text if len(text) <= _LONGEST_CLASS else ""


def _check_numbers(labels: list[tuple[Any, Datapoint]]) -> None:
    has_decimal_commas = any(_DECIMAL_COMMA.fullmatch(as_text(label)) for label, _ in labels)
    for label, point in labels:
        if not (values := quantity_in(label).values):
            raise _unreadable("numeric", "no number", point)
        if isinstance(values[0], str):
            require_math_verify(values[0])
        if _ACCOUNTING.fullmatch(as_text(label)):
            raise UsageError(f"The expected answer {label!r} may be a negative number. If so, start it with a minus.")
        if has_decimal_commas and isinstance(label, str) and _THREE_PLACES.fullmatch(label):
            raise UsageError(
                f"The expected answer {label!r} could be a fraction or thousands, since other rows have decimal "
                "commas. Write all the numbers with a decimal point and no thousands separator."
            )


def _check_choices(labels: list[tuple[Any, Datapoint]], letters: str) -> None:
    for label, point in labels:
        if choice_in(label, letters) is None:
            raise _unreadable("multiple_choice", f"none of the options {letters}", point)
    texts = [as_text(label) for label, _ in labels]
    are_indexes = len(texts) >= _ENOUGH_TO_SEE_A_ZERO and all(text.isdecimal() for text in texts)
    if are_indexes and letters.isalpha() and "0" not in texts:
        raise UsageError(
            "multiple_choice reads 0 as the first option, but no expected answer is 0, so these seem to count from 1. "
            "Write them as letters or, if the options are numbered, pass letters='123456789'."
        )


def _unreadable(scorer: str, lack: str, point: Datapoint) -> UsageError:
    return UsageError(
        f"The scorer {scorer} finds {lack} in the expected answer {reprlib.repr(point.expected)}, "
        f"for the input {reprlib.repr(point.input)}. Fix the label, or choose another scorer."
    )


def sources_of(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(describe_code([function], _options_of, every_value=True))


def models_of(function: Callable[..., Any]) -> tuple[Model, ...]:
    """Those that it declares as `models`, and those of the judges that it refers to."""
    declared = getattr(function, "models", ())
    found = [model for model in declared if isinstance(model, Model)] if isinstance(declared, (list, tuple)) else []
    inner = inspect.unwrap(function)
    found += [value.model for _, value in held_by(getattr(inner, "__self__", inner)) if isinstance(value, Judge)]
    return tuple(dict.fromkeys(found))


def _options_of(value: object) -> list[str]:
    return [repr(value)] if type(value) in (Builtin, Judge) else []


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
        if unknown := options.keys() - {"model", "rubric", "key", "scale"}:
            raise UsageError(f"judge has no option {min(unknown)!r}. Its options: model, rubric, key, scale.")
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
