"""Candidate models and their prices, as users write them."""

from __future__ import annotations

import copy
import difflib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any
from urllib.parse import urlsplit

from rolecast._engine.domain.adaptation import Adaptation
from rolecast._engine.domain.providers import ALIASES, PROVIDERS, Endpoint, configured_url
from rolecast._util.checks import check_number, shown
from rolecast._util.errors import UsageError

_SECRET_PARAM = re.compile(r"api[-_]?key|authorization|secret|password|headers", re.IGNORECASE)
# After a colon these are tags of a local model (`mistral:7b`, `deepseek-r1:latest`), not a provider's model.
_LOCAL_TAG = re.compile(r"(latest|instruct|text|v?\d[\d.]*|(\d+x|e)?\d[\d.]*[bm])([-_].*)?", re.IGNORECASE)
_AS_WRITTEN = "as written"
_key_variables = {name for provider in PROVIDERS.values() for name in provider.key_envs}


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
    """

    adaptations: tuple[Adaptation, ...] = ()
    """Those that a search found it to need, if it comes from a combo file."""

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
        self._check()
        _key_variables.update([api_key_env] if api_key_env else [])
        self.label = label or self.name + _variant(self.params | ({"prompt_cache": True} if prompt_cache else {}))
        if not self._swaps and (self.label != self.name or self.base_url or self.price or prompt_cache):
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

    def endpoint(self) -> Endpoint | None:
        """Where calls go, with the key. None for a bare name or an object, which keep their own."""
        provider = PROVIDERS[self.provider] if self.provider else None
        if self.base_url:
            return Endpoint(provider, self.base_url, self._key(()))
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
            raise UsageError(f"{self.name!r} names no model. Write it like 'openai:gpt-5-mini'.")
        if self.instance is not None and (self.base_url or self.api_key_env or self.params):
            raise UsageError(f"Set the endpoint, key and parameters of {self.name} on the model object itself.")
        if self.instance is not None and self.prompt_cache:
            raise UsageError(f"prompt_cache can't change the model object {self.name}. Give the model by name.")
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
        return (self.name, *served, params, self.prompt_cache, self.price, self.label, id(self.instance))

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
            f"{instance!r} is not a model. Give a name like 'openai:gpt-5-mini', a rolecast.Model, "
            "or a framework's model object."
        )
    names = [getattr(instance, attribute, None) for attribute in ("model_name", "model", "model_id")]
    names.append(getattr(instance, "_create_args", {}).get("model"))  # AutoGen's clients keep it nowhere public.
    return next((name for name in names if name and isinstance(name, str)), type(instance).__name__)


def _variant(params: Mapping[str, Any]) -> str:
    return "(" + ", ".join(f"{name}={value}" for name, value in sorted(params.items())) + ")" if params else ""


AS_WRITTEN = Model(_AS_WRITTEN)
"""The candidate that leaves a role as its author wrote it. Files and flags spell it "as written"."""
