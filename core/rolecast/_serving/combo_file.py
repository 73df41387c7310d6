"""The combo file: what `export` writes and `use` reads."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, Field, InstanceOf, JsonValue, Strict

from rolecast._engine.domain.models import (
    AND,
    CHANGES,
    MODEL_OPTIONS,
    TO,
    Adaptation,
    Composite,
    Model,
    Price,
    as_model,
    label_in,
    members_data,
    model_from_data,
    price_from_data,
)
from rolecast._engine.domain.prompts import NO_PATTERNS, KnownCaller, RolePatterns
from rolecast._engine.domain.records import BASELINE
from rolecast._engine.domain.selector import by_role
from rolecast._serving.policy import RoleModels, Unbound
from rolecast._util.errors import UsageError, check_keys, check_version, did_you_mean, located, shown
from rolecast._util.files import FileKind, decode, read_bytes
from rolecast._util.plain_data import as_list
from rolecast._util.text import UNSEEN, unseen_in
from rolecast._util.validation import Table, validate

_MOST_VALUES = 500_000
# Where YAML's layout needs a plain space or nothing, as in an indent or after a colon, it takes any other for text.
_UNSEEN_IN_LAYOUT = re.compile(rf"(^-?|:){UNSEEN.pattern}|{UNSEEN.pattern}(#|$)")

KEYS = ("drafts", "to", "always", "same", "when", "label")

_MODEL_KEYS = ("model", "object", *MODEL_OPTIONS, "adaptations")
INHERITED = ("params", "prompt_cache", "examples", "instructions")
"""What an endpoint takes from its role's model."""
_BACKUP_KEYS = ("endpoints", "fallbacks")
_NOT_SETTINGS = ("model", "stream")
"""No adaptation may change these, as they decide who is billed and how the answer is read."""

VERSION = 3
"""Version 2 added adaptations, escalations, patterns and caching. 3: `proposal`, `measured`, `examples`, `prices`."""
MAX_BYTES = 5_000_000
KIND = FileKind("a combo file", (".yaml", ".yml"), re.compile(r"""\b(roles|cascade)["']?:""").search, atomic=True)
_Notes = Annotated[dict[Any, Any], BeforeValidator(lambda table: table or {})]
"""A table that people may edit freely, or leave blank."""


class _Loader(yaml.SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_list(self, data: Any) -> Any:
        in_line = all(isinstance(item, (int, float)) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=in_line)

    def represent_str(self, data: str) -> Any:
        # Unless it is escaped, Unicode's "next line" is read back as a space.
        style = '"' if "\x85" in data or UNSEEN.search(data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=style)


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_representer(str, _Dumper.represent_str)
# PyYAML follows YAML 1.1, where `1e-6` is text.
for _kind in (_Loader, _Dumper):
    _kind.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), "-+0123456789")


def parse(text: str) -> Any:
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        # Not the error's own text, which quotes the line, and with it any key that was pasted there.
        line = f"Line {error.problem_mark.line + 1}" if error.problem_mark else "It"
        advice = unseen_in(text, error.problem_mark.line + 1) if error.problem_mark else None
        advice = advice or "Check its quotes, and indent with spaces, not tabs."
        raise UsageError(f"{line} is not valid YAML: {error.problem}. {advice}") from None
    except yaml.YAMLError:
        raise UsageError("It holds control characters. Save it as plain UTF-8 text.") from None
    except RecursionError:
        raise UsageError("It is nested too deeply to be a combo file.") from None
    except UsageError:
        raise
    except (ValueError, LookupError, AttributeError) as error:  # PyYAML's, for a value like the date 2026-13-01.
        raise UsageError(f"It holds a value that YAML can't read ({error}). Put that value in quotes.") from None


def _check(root: yaml.Node) -> None:
    """PyYAML keeps the last of two equal keys without a word, and lets aliases multiply without end."""
    pending, count = [root], 0
    while pending:
        node = pending.pop()
        count += 1
        if count + len(pending) > _MOST_VALUES:
            raise UsageError(f"Its aliases expand to over {_MOST_VALUES:,} values. Write the values out.")
        if isinstance(node, yaml.ScalarNode) and not node.style and _UNSEEN_IN_LAYOUT.search(node.value):
            raise UsageError(
                f"Line {node.start_mark.line + 1} has an invisible character, such as a no-break space, in "
                f"{shown(node.value)}. Delete it, or type a plain space."
            )
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            lines: dict[str, int] = {}
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode):
                    line = key.start_mark.line + 1
                    if key.value in lines:
                        raise UsageError(
                            f"{key.value!r} is given twice, on lines {lines[key.value]} and {line}. Keep one."
                        )
                    lines[key.value] = line
                pending += (key, value)


def dump(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=116)


def with_sections(text: str, sections: Mapping[str, Any]) -> str:
    """A table's text with these keys set, and its comments kept."""
    wanted, edited = {**parse(text), **sections}, text.rstrip("\n") + "\n"
    for key, value in sections.items():
        new = dump({key: value})
        old = re.search(rf"^{key}:.*\n(\n*[ \t].*\n)*", edited, re.MULTILINE)  # With the lines indented below it.
        edited = edited[: old.start()] + new + edited[old.end() :] if old else edited + new
    with suppress(UsageError):
        if parse(edited) == wanted:
            return edited
    return dump(wanted)  # It is laid out in another way, such as JSON's.


def escalation_table(data: object) -> dict[str, Any] | None:
    """For a table with drafts, and for text like `small + mini -> large`. None for any other candidate."""
    if isinstance(data, str) and TO in data:
        drafts, _, to = data.partition(TO)
        return {"drafts": [name.strip() for name in drafts.split(AND)], "to": to.strip()}
    if isinstance(data, str) and TO.strip() in data:
        raise UsageError(f"{data!r} is not a model's name. Write an escalation with spaces: 'small + mini -> large'.")
    return dict(data) if isinstance(data, Mapping) and data.keys() & {"drafts", "to"} else None


def candidate_from_data(
    data: object, read_model: Callable[[Any], Model] = model_from_data, find: Callable[[str], Any] | None = None
) -> Model:
    """`find` gives the function that text like `rules.py:stuck` names, where a file may name code."""
    if (table := escalation_table(data)) is None:
        return read_model(data)
    from rolecast._serving.doubt import Predictor
    from rolecast._serving.escalate import Escalate

    check_keys(table, KEYS)
    if not table.get("drafts") or not table.get("to"):
        raise UsageError("An escalation needs both `drafts`, a list of models, and `to`, a model.")
    for name in ("same", "when"):
        if find and isinstance(value := table.get(name), str) and ":" in value:
            table[name] = find(value)
    if isinstance(when := table.get("when"), Mapping) and "weights" in when:
        with located("when"):
            table["when"] = validate(Predictor, when)
    drafts = list(map(read_model, as_list(table.pop("drafts"))))
    return Escalate(drafts, to=read_model(table.pop("to")), **table)


def read_roles(roles: object) -> dict[str, RoleModels]:
    if not isinstance(roles, Mapping):
        example = {"planner": "openai:gpt-5.4-mini"}
        raise UsageError(f"A combo maps each role to a model, as in {example}; not {shown(roles)}.")
    choices = {}
    for role, given in by_role(roles).items():
        with located(f"Role {role!r}"):
            choices[role] = _read_role(given)
            if any(isinstance(model, Composite) for model in choices[role].models[1:]):
                raise UsageError("An escalation can have fallbacks, but can't be one. Put it first, or name a model.")
            if len(endpoints := choices[role].endpoints) > 1 and not all(model._swaps for model in endpoints):
                raise UsageError("'as written' can't have endpoints, or be one. List the others under `fallbacks`.")
    return choices


def as_table(given: Any) -> dict[str, Any]:
    """A role's setting as a table. In a list, those like the first are endpoints, and the others are fallbacks."""
    if not isinstance(given, (list, tuple)):
        return escalation_table(given) or (dict(given) if isinstance(given, Mapping) else {"model": given})
    if not given:
        raise UsageError("its list of models is empty. Name a model, or leave the role out to run it as written.")
    table, first = as_table(given[0]), _read_model(given[0])
    for other in given[1:]:
        model = _read_model(other)
        kind = "endpoints" if (model.id, model.params) == (first.id, first.params) else "fallbacks"
        table.setdefault(kind, []).append(other)
    return table


def _read_role(given: Any) -> RoleModels:
    table = as_table(given)
    if escalation_table(table) is None:
        _check_keys(table, _MODEL_KEYS + _BACKUP_KEYS)
    else:
        check_keys(table, (*KEYS, "fallbacks"))
    endpoints, fallbacks = (as_list(table.pop(key, None)) for key in _BACKUP_KEYS)
    first = _read_model(table)
    return RoleModels((first, *(_read_endpoint(each, first) for each in endpoints)), tuple(map(_read_model, fallbacks)))


def endpoint_table(given: Any) -> Any:
    """An endpoint may be written as only an address, or as only a model's name."""
    return {"base_url" if "://" in given else "model": given} if isinstance(given, str) else given


def _read_endpoint(given: Any, first: Model) -> Model:
    """Another place that serves the role's model, so it has the same name and parameters unless it says otherwise."""
    given = endpoint_table(given)
    if isinstance(given, Mapping) and "object" not in given and isinstance(given.get("model", ""), str):
        given = {"model": first.name, **{name: getattr(first, name) for name in INHERITED}, **given}
    return _read_model(given)


def _read_model(given: Any) -> Model:
    if escalation_table(given) is not None:
        return candidate_from_data(given, _read_model)
    if given is None or isinstance(given, (bool, int, float)):
        raise UsageError(f"a model is a name like 'openai:gpt-5.4-mini', not {given!r}. If that is its name, quote it.")
    if not isinstance(given, Mapping):
        return as_model(given)
    _check_keys(given, _MODEL_KEYS)
    settings = dict(given)
    if "object" in settings:
        label, price = settings.pop("object"), settings.pop("price", None)
        if settings or not isinstance(label, str):
            raise UsageError("`object` is the label of a model object, as text, and only `price` may go with it.")
        return Model(Unbound(label), price=None if price is None else price_from_data(price))
    if "model" not in settings:
        raise UsageError("it names no model. Add one, as in `model: openai:gpt-5.4-mini`.")
    name = settings.pop("model")
    if not isinstance(name, str):
        model = _read_model(name)
        if settings:
            raise UsageError(f"set {', '.join(settings)} on {model.label} itself, or give the model by name.")
        return model
    adaptations = tuple(map(_read_adaptation, as_list(settings.pop("adaptations", None))))
    model = model_from_data({"name": name, **settings})
    model.adaptations = adaptations
    return model


class _AdaptationTable(Table):
    change: str
    setting: str = ""
    value: JsonValue = None
    when: str = ""


def _read_adaptation(data: object) -> Adaptation:
    with located("An adaptation"):
        adaptation = Adaptation(**vars(validate(_AdaptationTable, data)))
        name, setting, value, _ = adaptation
        if (change := CHANGES.get(name)) is None:
            raise UsageError(
                f"There is no change {name!r}.{did_you_mean(name, CHANGES)} Changes: {', '.join(CHANGES)}."
            )
        if "{setting}" in change.words and (not setting or setting in _NOT_SETTINGS):
            raise UsageError(f"{name} needs a `setting`, such as temperature, not {shown(setting)}.")
        if change.value is int and not (type(value) is int and value > 0):
            raise UsageError(f"{name} needs a `value` that is a number of tokens, not {shown(value)}.")
        if change.value and (value is None or not isinstance(value, change.value)):
            raise UsageError(f"{name} needs a `value`{' that is a name' * (change.value is str)}, not {shown(value)}.")
    return adaptation


def _check_keys(given: Mapping[Any, Any], known: tuple[str, ...]) -> None:
    hints = {"name": " Did you mean 'model'?"}
    check_keys(given, known, hints.get, otherwise=" A request's parameters go in params.")


def role_table(label: str, model: Mapping[str, Any], adaptations: Mapping[str, Sequence[Adaptation]]) -> dict[str, Any]:
    """A role's table for a model as the store holds it. `adaptations` are the study's, by label."""
    if model.get("object"):
        return {"object": label, **({"price": model["price"]} if "price" in model else {})}
    settings = {key: value for key, value in model.items() if key not in ("name", "label")}
    if "drafts" in model:
        *drafts, to = (role_table(label_in(each), each, adaptations) for each in members_data(model))
        return settings | {"drafts": drafts, "to": to, "label": label}
    if model_from_data({"name": model["name"], **settings}).label != label:
        settings["label"] = label
    for adaptation in adaptations.get(label, ()):
        table = {name: value for name, value in adaptation._asdict().items() if value not in ("", None)}
        settings.setdefault("adaptations", []).append(table)
    return {"model": model["name"], **settings}


_Roles = Annotated[
    dict[str, InstanceOf[RoleModels]], BeforeValidator(lambda roles: {} if roles is None else read_roles(roles))
]


class ComboEntry(Table):
    """A combo, or the name of a cascade, with what was measured of it."""

    roles: _Roles = Field(default={})
    cascade: str | None = None
    name: str | None = None
    """A contender's."""
    evidence: _Notes = Field(default={})

    @classmethod
    def check_table(cls, data: dict[Any, Any]) -> None:
        check_keys(data, cls.model_fields, otherwise=" If it is a role, indent it under `roles:`.")
        if (data.get("roles") is None) == (data.get("cascade") is None):
            raise UsageError("It needs either `roles`, with each role and its model indented below, or `cascade`.")


def _read_rivals(given: Any) -> list[ComboEntry]:
    rivals = []
    for number, rival in enumerate(validate(Annotated[list[Any], Strict()], given or [], "rivals"), 1):
        with located(f"Rival {number}"):
            rivals.append(validate(ComboEntry, rival))
    return rivals


class _Measured(Table):
    role: str
    graph: str = ""
    nodes: list[str] = Field(default=[])
    tools: list[str] = Field(default=[])
    models: list[str] = Field(default=[])
    prompt: str = ""


def _read_measured(given: Any) -> list[KnownCaller]:
    entries = validate(list[_Measured], given or [], "measured")
    return [KnownCaller.from_data(entry.model_dump()) for entry in entries]


class _ToolStep(Table):
    name: str
    arguments: dict[str, JsonValue]
    result: str


class _Example(Table):
    role: str
    asked: str = Field(min_length=1)
    tools: list[Annotated[list[_ToolStep], Field(min_length=1)]] = Field(default=[])
    reply: str = Field(min_length=1)
    source: str = ""
    setup: str = ""


def _read_examples(given: Any) -> list[Any]:
    return [example.model_dump() for example in validate(list[_Example], given or [], "examples")]


def _read_prices(given: Any) -> dict[str, Price]:
    tables = validate(dict[str, Any], given or {}, "prices")
    return {name: price_from_data(price) for name, price in tables.items()}


def _read_proposal(given: Any) -> Any:
    with located("Its proposal"):
        return None if given is None else validate(ComboFile, given)


class ComboFile(ComboEntry):
    """The chosen combo, and the sections that go with it. Each field is a section."""

    version: Any = VERSION
    patterns: Annotated[InstanceOf[RolePatterns], BeforeValidator(RolePatterns.given)] = NO_PATTERNS
    """They name the calls that no code marks."""
    prices: Annotated[dict[str, InstanceOf[Price]], BeforeValidator(_read_prices)] = Field(default={})
    """By name, for models with no `price` of their own, such as those that the agent calls as written."""
    study: _Notes = Field(default={})
    baseline: Any = None
    """Only for people to read."""
    rivals: Annotated[list[ComboEntry], BeforeValidator(_read_rivals)] = Field(default=[])
    """The other combos of the frontier, cheapest first."""
    measured: Annotated[list[InstanceOf[KnownCaller]], BeforeValidator(_read_measured)] = Field(default=[])
    """What tells the agent from others in its process."""
    proposal: Annotated[ComboFile | None, BeforeValidator(_read_proposal)] = None
    """A best guess that isn't proven, and so is served only in a rollout. It has the sections of a whole file."""
    examples: Annotated[list[Any] | None, BeforeValidator(_read_examples)] = None
    """The pool for the models that have `examples`."""

    def as_written(self) -> ComboFile:
        """The file that its study would give for the baseline."""
        evidence = self.baseline.get("evidence") if isinstance(self.baseline, dict) else None
        changes: dict[str, Any] = {"roles": {}, "cascade": None, "name": BASELINE, "examples": None}
        return self.model_copy(update=changes | {"evidence": evidence if isinstance(evidence, dict) else {}})

    def model_post_init(self, _: Any) -> None:
        if self.proposal:  # Both sides of a rollout are costed by the same prices.
            self.prices.update(self.proposal.prices)
        if self.examples is None:
            return
        from rolecast._engine.domain.examples import Pool

        pool = Pool(self.examples)
        for role, choice in self.roles.items():
            pool.index(role)  # Now, rather than during the first request.
            self.roles[role] = RoleModels(*(tuple(model._with_pool(pool) for model in models) for models in choice))


def load(path: str | os.PathLike[str]) -> ComboFile:
    text = read_text(path)
    with located(path):
        return _from_text(text)


def read_text(path: str | os.PathLike[str]) -> str:
    return decode(Path(path), read_bytes(Path(path), MAX_BYTES, "Write a combo file with result.export(path)."))


@functools.lru_cache(maxsize=32)  # A server may call `use(path)` for each request.
def _from_text(text: str) -> ComboFile:
    return from_data(parse(text))


def from_data(data: object) -> ComboFile:
    if not isinstance(data, dict) or not data.keys() & {"version", "roles"}:
        raise UsageError(
            f"This is not a combo file. One has `version: {VERSION}`, and each role's model under `roles:`. "
            "Write it with result.export(path)."
        )
    if "version" not in data:
        raise UsageError(f"It has no version. Add the line `version: {VERSION}`.")
    version = str(data["version"]).removesuffix(".0")
    if version.isdecimal() and len(version) < 9:
        check_version("It", int(version), VERSION)
    if version not in map(str, range(1, VERSION + 1)):
        raise UsageError(f"There is no version {shown(data['version'])}. Write `version: {VERSION}`.")
    file: ComboFile = validate(ComboFile, data)
    return file
