"""Candidates: models with their prices and adaptations, and what is made of several."""

from __future__ import annotations

import copy
import dataclasses
import difflib
import inspect
import json
import os
import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self
from urllib.parse import urlsplit

from rolecast._engine.domain.providers import ALIASES, PROVIDERS, Endpoint, configured_url
from rolecast._util.errors import UsageError, check_keys, check_number, located, shown

if TYPE_CHECKING:
    from rolecast._engine.domain.examples import Pool

_MOST_EXAMPLES = 100
_BOUNDS = {"room_to_think": max, "least_output": max, "most_output": min}

_SECRET_PARAM = re.compile(r"api[-_]?key|authorization|secret|password|headers", re.IGNORECASE)
# After a colon these are tags of a local model (`mistral:7b`, `deepseek-r1:latest`), not a provider's model.
_LOCAL_TAG = re.compile(r"(latest|instruct|text|v?\d[\d.]*|(\d+x|e)?\d[\d.]*[bm])([-_].*)?", re.IGNORECASE)
_AS_WRITTEN = "as written"
_key_variables = {name for provider in PROVIDERS.values() for name in provider.key_envs}

AND, TO = " + ", " -> "
"""They join its models in a label."""


class _Change(NamedTuple):
    words: str
    value: type | None = None
    """What its value must be, if it needs one."""


CHANGES = {
    "rename": _Change("{setting} is sent as {value}", str),
    "set": _Change("{setting} is set to {value}", object),
    "drop": _Change("{setting} is left out"),
    "stop_afterwards": _Change("the answer is cut at the stop sequence, which the model doesn't take"),
    "fit_thinking_budget": _Change("the thinking budget is added to the output limit"),
    "room_to_think": _Change("the output limit is raised by {value} tokens, as room to think", int),
    "least_output": _Change("the output limit is raised to {value} tokens", int),
    "most_output": _Change("the output limit is lowered to {value} tokens", int),
    "strict_schema": _Change("the JSON schema is made strict"),
    "describe_json": _Change("the JSON is also asked for in words"),
    "json_object": _Change("the JSON schema is given in words, in plain JSON mode"),
    "json_in_words": _Change("the JSON is asked for in words alone"),
    "only_chosen_tool": _Change("the chosen tool is the only one offered"),
    "tool_in_words": _Change("the call of a tool is demanded in words"),
    "drop_from_tools": _Change("{setting} is left out of the tools"),
    "return_reasoning": _Change("the model's reasoning state is sent back with its tool calls"),
    "drop_reasoning": _Change("reasoning state from {setting} is left out"),
    "hide_reasoning": _Change("reasoning that the agent didn't ask for is left out of the reply"),
    "stand_in_reasoning": _Change("turns that have no {setting} get a placeholder"),
    "drop_from_messages": _Change("{setting} is left out of the messages"),
    "short_call_ids": _Change("tool calls get ids of nine letters and digits"),
    "tool_media_as_user": _Change("a tool's images and files are sent in a user's turn after its result"),
    "developer_as_system": _Change("developer messages are sent as system messages"),
    "system_as_user": _Change("system messages are sent as the user's"),
    "one_system_message": _Change("system messages are joined into one, at the start"),
    "text_content": _Change("messages are sent as plain text"),
    "fill_empty_messages": _Change("empty messages get a placeholder"),
    "alternate_roles": _Change("turns are made to alternate between user and assistant"),
    "end_with_user": _Change("a user's turn is added where the assistant spoke last"),
    "through_responses": _Change("the call goes through the Responses API"),
}
"""In the order in which they are made. Combo files hold these names."""
_ORDER = {name: place for place, name in enumerate(CHANGES)}


class Adaptation(NamedTuple):
    """One change to a request, so that a model can take a call that was written for another."""

    change: str
    """A key of `CHANGES`."""
    setting: str = ""
    """A dotted path into the request, or a field's name."""
    value: Any = None
    """For "drop", the one value that is refused, if others aren't."""
    when: str = ""
    """The kind of request that needs it, by its format and settings. Empty for all."""

    def __hash__(self) -> int:
        return hash((self.change, self.setting, self.when))  # The value may be a table.

    def __str__(self) -> str:
        value = f"{self.value:,}" if type(self.value) is int else self.value
        return CHANGES[self.change].words.format(
            setting=self.setting, value=value if isinstance(value, str) else json.dumps(value)
        )


def merge_adaptations(adaptations: Iterable[Adaptation]) -> tuple[Adaptation, ...]:
    """Each once, in the order in which they are made. Of two bounds of one kind, the one that went further stays."""
    kept: list[Adaptation] = []
    for new in adaptations:
        further = _BOUNDS.get(new.change)
        rival = next((old for old in kept if further and (old.change, old.when) == (new.change, new.when)), None)
        if further and rival:
            kept[kept.index(rival)] = new._replace(value=further(rival.value, new.value))
        elif new not in kept:
            kept.append(new)
    return tuple(sorted(kept, key=lambda each: _ORDER[each.change]))


@dataclass(frozen=True)
class Price:
    """A model's rates, in dollars per million tokens.

    Args:
        input: For tokens sent.
        output: For tokens generated.
        cache_read: For tokens read from the provider's prompt cache; by default, `input`.
        cache_write: For tokens written to that cache; by default, `input`.
        reasoning: For reasoning tokens; by default, `output`.
        nominal: The price is made up, as for a local model, and results should say so.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None
    reasoning: float | None = None
    _: KW_ONLY
    nominal: bool = False

    def __post_init__(self) -> None:
        for name in ("input", "output", "cache_read", "cache_write", "reasoning"):
            if (rate := getattr(self, name)) is not None or name in ("input", "output"):
                check_number(f"Price's {name}", rate, least=0)


class Model:
    """A model that a role may use. Wherever one is expected, a string is short for `Model(name)`.

    Args:
        name: `provider:model`; a bare name such as `llama3:8b`, which keeps the call's own endpoint; or a framework's
            model object.
        base_url: Another endpoint. It gets no key but that of `api_key_env`.
        api_key_env: The environment variable that holds the key.
        params: Settings such as `temperature` or `reasoning_effort`. They override the call's own, `None` removes one,
            and each set makes a separate candidate.
        price: Its `Price`, in place of the list price.
        label: Its name in results. By default, `name` and any `params`.
        prompt_cache: Ask the provider to cache the prompt's stable start, with the breakpoints or the cache key that
            it needs. Any that the agent set are kept instead. This makes a separate candidate.
        replicas: More base URLs that serve it as `base_url` does. In a search, and in `use` with `share_prefixes`,
            prompts that open alike go to the same one. In production, the others take over when one is down.
        examples: Show it this many of the calls that today's agent made on the most similar inputs, as earlier turns.
            They put one user's text into another's prompt. This makes a separate candidate.
        instructions: Add this text to the end of the role's system prompt. This makes a separate candidate.
    """

    adaptations: tuple[Adaptation, ...] = ()
    """Those that a search found it to need, if it comes from a combo file."""
    _pool: Pool | None = None
    """Where its examples come from, if it comes from a combo file."""

    def __init__(
        self,
        name: str | object,
        *,
        base_url: str | None = None,
        api_key_env: str | None = None,
        params: Mapping[str, Any] | None = None,
        price: Price | None = None,
        label: str | None = None,
        prompt_cache: bool = False,
        replicas: Sequence[str] = (),
        examples: int = 0,
        instructions: str | None = None,
    ) -> None:
        self.instance: Any = None if isinstance(name, str) else name
        """The framework's model object, if one was given."""
        self.name = name.strip() if isinstance(name, str) else _name_of(name)
        """As written, prefix included."""
        self.provider, self.id = _split(self.name, bool(base_url)) if self.instance is None else (None, self.name)
        """The prefix, and the name that the provider knows."""
        for option, value, kind, description in (
            ("base_url", base_url, str | None, "text"),
            ("api_key_env", api_key_env, str | None, "text"),
            ("params", params, Mapping | None, "a table"),
            ("price", price, Price | None, "a rolecast.Price(input, output)"),
            ("label", label, str | None, "text"),
            ("prompt_cache", prompt_cache, bool, "True or False"),
            ("replicas", replicas, list | tuple, "a list of base URLs"),
            ("instructions", instructions, str | None, "text"),
        ):
            # What a table or a list holds is text: the names of settings, or URLs.
            parts = value if isinstance(value, Mapping | list | tuple) else ()
            if not isinstance(value, kind) or not all(isinstance(part, str) for part in parts):
                raise UsageError(f"{option} of {self.name} must be {description}, not {shown(value)}.")
        self.base_url = base_url.rstrip("/") if base_url else None
        self.api_key_env = api_key_env
        self.params: dict[str, Any] = dict(params or {})
        self.price = price
        self.prompt_cache = prompt_cache
        self.replicas = tuple(url.rstrip("/") for url in replicas)
        self.examples = examples
        self.instructions = (instructions or "").strip() or None
        self._check()
        _key_variables.update([api_key_env] if api_key_env else [])
        digest = self.instructions and f"{zlib.crc32(self.instructions.encode(errors='replace')):08x}"[:4]
        own = {"prompt_cache": prompt_cache, "examples": examples, "instructions": digest}
        self.label = label or self.name + _variant(self.params | {key: value for key, value in own.items() if value})
        if not self._swaps and (self.label != self.name or self.base_url or self.price or any(own.values())):
            raise UsageError(
                "'as written' leaves a role's calls unchanged, so it takes no settings. "
                "Name the model to change them, or give the agent's own model a price in prices=."
            )

    @property
    def _swaps(self) -> bool:
        """False for `AS_WRITTEN`, and for its copies from files and other processes."""
        return self.name != _AS_WRITTEN

    @property
    def _members(self) -> tuple[Model, ...]:
        """The models that it swaps in."""
        return (self,) if self._swaps else ()

    @property
    def _is_taught(self) -> bool:
        """Whether it adds to the agent's prompt."""
        return bool(self.examples or self.instructions)

    @property
    def _wants_examples(self) -> bool:
        return any(model.examples for model in self._members)

    def _with_pool(self, pool: Pool | None) -> Self:
        changed = copy.copy(self)
        changed._pool = pool
        return changed

    def endpoint(self) -> Endpoint | None:
        """Where calls go, with the key. None for a bare name or an object, which keep their own."""
        provider = PROVIDERS[self.provider] if self.provider else None
        if self.base_url:
            return Endpoint(provider, self.base_url, self._key(()) if self.api_key_env else None)
        if provider is None or not provider.wires:
            return None
        url = configured_url(provider)
        if url is None:
            raise UsageError(f"{self.label} has no endpoint. Set {provider.url_envs[0]}, or pass base_url= to Model.")
        return Endpoint(provider, url, self._key(provider.key_envs))

    def _at_each_replica(self) -> tuple[Model, ...]:
        """A model for each of its base URLs."""
        if not self.replicas:
            return (self,)
        copies = {url: copy.copy(self) for url in (self.base_url, *self.replicas)}
        for url, replica in copies.items():
            replica.base_url, replica.replicas = url, ()
        return tuple(copies.values())

    def _key(self, defaults: tuple[str, ...]) -> str | None:
        names = (self.api_key_env,) if self.api_key_env else defaults
        _key_variables.update(names)  # A model that was unpickled has not been through __init__ here.
        key = next((value for name in names if (value := os.environ.get(name, "").strip())), None)
        if names and key is None:
            raise UsageError(f"{self.label} needs a key. Set the environment variable {' or '.join(names)}.")
        return key

    def _check(self) -> None:
        if not self.id:
            raise UsageError(f"{self.name!r} names no model. Write it like 'openai:gpt-5.4-mini'.")
        if self.instance is not None and (self.base_url or self.api_key_env or self.params):
            raise UsageError(f"Set the endpoint, key and parameters of {self.name} on the model object itself.")
        if type(self.examples) is not int or not 0 <= self.examples <= _MOST_EXAMPLES:
            raise UsageError(
                f"examples of {self.name} is how many of today's calls to show, from 0 to {_MOST_EXAMPLES}, such as 4; "
                f"not {shown(self.examples)}."
            )
        for option in ("prompt_cache", "examples", "instructions"):
            if self.instance is not None and getattr(self, option):
                raise UsageError(f"{option} can't change the model object {self.name}. Give the model by name.")
        if self.replicas and not self.base_url:
            raise UsageError(f"replicas of {self.name} need base_url=, for the first of them.")
        for url in map(urlsplit, (self.base_url, *self.replicas) if self.base_url else ()):
            if url.scheme not in ("http", "https") or not url.hostname:
                raise UsageError(f"The base_url of {self.name} must start with http:// or https:// and name a host.")
            if url.username or url.password or url.query:
                raise UsageError(f"The base_url of {self.name} may hold no credentials or query. Use api_key_env=.")
        if self.api_key_env is not None:
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.api_key_env):
                raise UsageError(f"api_key_env for {self.name} takes the name of an environment variable, not a key.")
            if not (self.provider or self.base_url):
                raise UsageError(f"api_key_env for {self.name} needs a provider: prefix or base_url= to go with it.")
        if secret := next((name for name in self.params if _SECRET_PARAM.search(name)), None):
            raise UsageError(f"params of {self.name} are stored, so they can't hold {secret!r}. Use api_key_env=.")
        try:
            json.dumps(self.params, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise UsageError(f"params of {self.name} must be JSON values: {error}.") from None

    def _identity(self) -> tuple[object, ...]:
        params = json.dumps(self.params, sort_keys=True)
        served = (self.base_url, self.replicas, self.api_key_env)
        prompt = (self.prompt_cache, self.examples, self.instructions)
        return (self.name, *served, params, *prompt, self.price, self.label, id(self.instance))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return f"Model({self.label!r})"


def key_variables() -> frozenset[str]:
    """The variables that may hold a model's key: each provider's, and every `api_key_env` seen in this process."""
    return frozenset(_key_variables)


def as_model(value: object) -> Model:
    if isinstance(value, str) and "->" in value:
        raise UsageError(f"{value!r} is not a model's name. For an escalation, write Escalate(drafts, to=model).")
    return value if isinstance(value, Model) else Model(value)


def _split(name: str, has_url: bool) -> tuple[str | None, str]:
    prefix, colon, rest = name.partition(":")
    if not colon or _LOCAL_TAG.fullmatch(rest):
        return None, name
    prefix = ALIASES.get(prefix.lower(), prefix.lower())
    if prefix in PROVIDERS:
        return prefix, rest.strip()
    near = difflib.get_close_matches(prefix, [*PROVIDERS, *ALIASES], n=1, cutoff=0.75)
    # `llama3:…` and `deepseek-r1:…` are model families, however near a provider's name they come.
    if near and not has_url and not re.search(r"\d", prefix):
        raise UsageError(
            f"No provider {prefix!r} in {name!r}. Did you mean '{near[0]}:{rest}'? Providers: {', '.join(PROVIDERS)}."
        )
    return None, name


def _name_of(instance: object) -> str:
    if instance is None or isinstance(instance, (bytes, int, float, list, tuple, set, dict, type)):
        raise UsageError(
            f"{instance!r} is not a model. Give a name like 'openai:gpt-5.4-mini', a rolecast.Model, "
            "or a framework's model object."
        )
    names = [getattr(instance, attribute, None) for attribute in ("model_name", "model", "model_id")]
    names.append(getattr(instance, "_create_args", {}).get("model"))  # AutoGen's clients keep it nowhere public.
    return next((name for name in names if name and isinstance(name, str)), type(instance).__name__)


def _variant(params: Mapping[str, Any]) -> str:
    return "(" + ", ".join(f"{name}={value}" for name, value in sorted(params.items())) + ")" if params else ""


AS_WRITTEN = Model(_AS_WRITTEN)
"""The candidate that leaves a role as its author wrote it. Files and flags spell it "as written"."""


class Composite(Model, ABC):
    """The call path hands it each call of its role. `Escalate` is the one kind."""

    drafts: tuple[Model, ...]
    to: Model
    """The model that the role's route leads to."""
    _recheck: float | None = None
    """In a deployment, the seconds between tries of a draft that is down."""

    @property
    def _members(self) -> tuple[Model, ...]:
        return tuple(model for model in (*self.drafts, self.to) if model._swaps)

    def _at_each_replica(self) -> tuple[Model, ...]:
        """Itself, then the strong model's other replicas."""
        return (self, *self.to._at_each_replica()[1:])

    def _with_models(self, change: Callable[[Model], Model]) -> Self:
        changed = copy.copy(self)
        changed.drafts, changed.to = tuple(map(change, self.drafts)), change(self.to)
        return changed

    def _with_pool(self, pool: Pool | None) -> Self:
        changed = self._with_models(lambda model: model._with_pool(pool))
        changed._pool = pool
        return changed

    @property
    @abstractmethod
    def _code(self) -> list[object]:
        """The user's functions in it."""

    @abstractmethod
    def _options(self) -> dict[str, Any]:
        """Its settings other than its models, as JSON data. A function is only named."""

    @abstractmethod
    def _steps(self, exchange: Any, scope: Any, role: str) -> Generator[Any, Any, Any]:
        """Those of one call, as in `calls/steps.py`. They end in the response."""


MODEL_OPTIONS = tuple(inspect.signature(Model).parameters)[1:]
"""What a model's table may hold beside its name, wherever it is written."""


def model_to_data(model: Model) -> dict[str, Any]:
    """The arguments that were given. A framework's model object is only named: `object` is true."""
    if isinstance(model, Composite):
        members = {"drafts": list(map(model_to_data, model.drafts)), "to": model_to_data(model.to)}
        return {"name": model.label, **members, **model._options()} | ({"object": True} if is_object(model) else {})
    data = {"name": model.name, "object": model.instance is not None}
    data |= {option: getattr(model, option) for option in MODEL_OPTIONS}
    data["price"], data["replicas"] = model.price and price_to_data(model.price), list(model.replicas)
    if model.label == model.name:
        del data["label"]
    return {key: value for key, value in data.items() if value}


def is_object(model: Model) -> bool:
    """Whether it is, or holds, something that can't be written as data."""
    has_code = isinstance(model, Composite) and bool(model._code)
    return has_code or any(each.instance is not None for each in model._members)


def members_data(data: Mapping[str, Any]) -> list[Any]:
    """The data of each model in a candidate's."""
    return [*data["drafts"], data["to"]] if "drafts" in data else [data]


def label_in(data: Mapping[str, Any]) -> str:
    return str(data.get("label", data["name"]))


def price_to_data(price: Price) -> dict[str, Any]:
    return {key: value for key, value in dataclasses.asdict(price).items() if value is not None and value is not False}


def model_from_data(data: object) -> Model:
    if isinstance(data, str):
        return Model(data)
    if not isinstance(data, Mapping) or not isinstance(data.get("name"), str):
        options = ", ".join(MODEL_OPTIONS)
        raise UsageError(f"A model is a name or a table with a name and any of {options}; not {shown(data)}.")
    with located(f"Model {data['name']}"):
        check_keys(data, ("name", *MODEL_OPTIONS))
        price = None if data.get("price") is None else price_from_data(data["price"])
    return Model(**{**data, "price": price})


def price_from_data(data: object) -> Price:
    """`Price` checks the values."""
    if isinstance(data, Price):
        return data
    names = [field.name for field in dataclasses.fields(Price)]
    check_keys(data if isinstance(data, Mapping) else (), names)
    if not isinstance(data, Mapping) or not {"input", "output"} <= data.keys():
        others = ", ".join(names[2:])
        raise UsageError(f"A price must be a table with input and output, and any of {others}; not {shown(data)}.")
    return Price(**data)


class Strategy(ABC):
    """What a search needs to know of a `Cascade`, which is the one kind."""

    _combos: Sequence[Mapping[str, Model]]
    """Every combo that it may run, so that roles, keys and prices are checked first."""
    _stage_labels: list[dict[str, str]]
    """Each stage's role to label."""
    _other_models: Sequence[Model]
    """Models that it calls itself, such as judges."""
    _sources: Sequence[object]
    """Functions and strings that define it, beside its combos."""

    @property
    def _swapped_models(self) -> Sequence[Model]:
        return [model for combo in self._combos for model in combo.values() if model._swaps]

    @abstractmethod
    def _wrap(self, agent: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """The agent under this strategy. It is called inside a run, and is `async def` if the agent is."""
