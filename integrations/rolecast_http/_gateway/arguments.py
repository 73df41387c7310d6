"""What a trial's program is given: its words, its environment and the model names that stand for roles."""

from __future__ import annotations

import difflib
import itertools
import json
import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from rolecast import UsageError
from rolecast._adapters import PROVIDERS, did_you_mean, key_variables

_PLACEHOLDER = re.compile(r"\{(?:input(?:\.(?P<field>[^{}]+))?|(?P<name>gateway|token|folder|here))\}")
_OPERATOR = re.compile(r"\|\|?|&&?|;|<|[12&]?>>?(&[12]|/\S+)?")
_OPTION = re.compile(r"\A--\w[\w.-]*=")
_SHORT_OPTION = re.compile(r"-\w+")
_LONGEST_ARGUMENT = 100_000  # Linux refuses one of 128 KiB.
_USE_STDIN = "leave {input} out of the command, and the input goes to standard input"
_SHELL_FORM = """sh -c 'my-agent "$1" | tail -1' sh {input}"""

# An SDK won't start without a key, even when each of its calls is swapped to another provider.
_ALWAYS = ("openai", "anthropic", "google")
_OTHER_KEYS = (
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AZURE_API_KEY",
    "AZURE_OPENAI_AD_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CODEX_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "OPENAI_ADMIN_KEY",
)
_WAYS_AROUND = (
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_VERTEX",
    "GOOGLE_GENAI_USE_VERTEXAI",
)
_SHORTEST_KEY = 16  # Anything shorter is a placeholder, such as "ollama", and may well be part of PATH.


def split(run: object) -> list[str]:
    if isinstance(run, str):
        try:
            words = shlex.split(run)
        except ValueError as error:
            raise UsageError(f"The command {run!r} can't be split into words: {error}.") from None
        if operator := next((word for word in words if _OPERATOR.fullmatch(word)), None):
            raise UsageError(
                f"No shell runs the command, so {operator!r} would be a plain argument. If that is meant, give the "
                f"command as a list of words. Otherwise start the shell yourself: {_SHELL_FORM}"
            )
    elif isinstance(run, Sequence) and all(isinstance(word, (str, os.PathLike)) for word in run):
        words = [os.fspath(word) for word in run]
    else:
        raise UsageError(f"A command is text, such as 'my-agent {{input}}', or a list of words; not {run!r}.")
    if not words or not words[0] or takes_input(words[0]) or "\0" in "".join(words):
        raise UsageError(f"A command starts with a program and holds no NUL, as in 'my-agent {{input}}'; not {run!r}.")
    for name in re.findall(r"\{(\w+)\}", " ".join(words)):
        if name != "input" and difflib.get_close_matches(name.lower(), ["input"], cutoff=0.8):
            raise UsageError(f"The command has {{{name}}}. Did you mean {{input}}?")
    for at, word in enumerate(words):
        if takes_input(word) and (risk := _risk_of_code(words[:at], word)):
            raise UsageError(
                f"{risk}, so a program could run the input as code. Give it a word of its own, as in "
                f"'my-agent -- {{input}}', 'my-agent --prompt={{input}}' or {_SHELL_FORM}. Or {_USE_STDIN}."
            )
    return words


def _risk_of_code(before: list[str], word: str) -> str | None:
    """Nothing tells a program's code from its other arguments, so the input may stand only where code doesn't."""
    if "ssh" in map(os.path.basename, before):
        return "ssh joins its arguments into a line for a shell"
    if not _PLACEHOLDER.fullmatch(_OPTION.sub("", word)):
        return f"{word!r} puts the input inside other text"
    if word.startswith("{") and _SHORT_OPTION.fullmatch(before[-1]):
        return f"{word} may be the value of {before[-1]}"
    return None


def takes_input(word: str) -> bool:
    return any(not found["name"] for found in _PLACEHOLDER.finditer(word))


def fill(word: str, input: Any, values: Mapping[str, str]) -> str:
    """In one pass, so that braces in the input stay as they are."""

    def value(found: re.Match[str]) -> str:
        if found["name"]:
            return values.get(found["name"], found[0])
        return as_text(_field(input, found["field"]) if found["field"] else input)

    return _PLACEHOLDER.sub(value, word)


def as_text(input: Any) -> str:
    try:
        data = to_jsonable_python(input)
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        text.encode()
    except ValueError as error:
        raise UsageError(
            f"A command takes text or JSON data, and the input {input!r:.80} is neither: {error}"
        ) from None
    return text


def check_input(input: Any, words: Sequence[str], variables: Sequence[str]) -> None:
    if not any(map(takes_input, words)):
        as_text(input)
    for word in filter(takes_input, (*words, *variables)):
        text = fill(word, input, {})
        if "\0" in text:
            raise UsageError(f"The input {input!r:.80} holds a NUL, which no argument can. To pass it, {_USE_STDIN}.")
        if (size := len(os.fsencode(text))) > _LONGEST_ARGUMENT:
            raise UsageError(
                f"The input {input!r:.80} makes an argument of {size:,} bytes, and the limit is "
                f"{_LONGEST_ARGUMENT:,}. To pass it, {_USE_STDIN}."
            )
    for word in itertools.takewhile(lambda word: word != "--", words):
        if not word.startswith("-") and fill(word, input, {}).startswith("-"):
            raise UsageError(
                f"The input {input!r:.80} starts with a dash, so {words[0]} could take it for an option. "
                f"Write '-- {word}' or '--option={word}', or {_USE_STDIN}."
            )


def _field(input: Any, name: str) -> Any:
    if not isinstance(input, Mapping):
        raise UsageError(f"The command has {{input.{name}}}, but the input {input!r:.80} has no fields. Use {{input}}.")
    if name not in input:
        fields = list(map(str, input))
        raise UsageError(f"The input has no field {name!r}.{did_you_mean(name, fields)} It has: {', '.join(fields)}.")
    return input[name]


def checked(env: Mapping[str, str | None] | None) -> dict[str, str | None]:
    if not isinstance(env, (Mapping, type(None))):
        raise UsageError(f"env maps the names of variables to text, and is not a {type(env).__name__}.")
    for name, value in (env or {}).items():
        if not isinstance(name, str) or not name or "=" in name or "\0" in name:
            raise UsageError(f"{name!r} in env can't be the name of a variable.")
        if value is not None and (not isinstance(value, str) or "\0" in value):
            raise UsageError(f"{name} in env must be text in quotes, without a NUL.")
    return dict(env or {})


def for_child(gateway: str, token: str, folder: Path, own: Mapping[str, str | None]) -> dict[str, str]:
    secret = {*key_variables(), *_OTHER_KEYS}
    keys = [key for name in secret if len(key := os.environ.get(name, "").strip()) >= _SHORTEST_KEY]
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in secret and name not in _WAYS_AROUND and not any(key in value for key in keys)
    }
    for name, provider in PROVIDERS.items():
        if name in _ALWAYS or any(map(os.environ.get, provider.key_envs)):
            # As its SDK takes it: OpenAI's ends in the version, and the others add their own.
            url = f"{gateway}/{name}" + ("/v1" if name == "openai" else "")
            env |= dict.fromkeys(provider.url_envs or (f"{name.upper()}_BASE_URL",), url)
            env |= dict.fromkeys(provider.key_envs, token)
    unproxied = env.get("no_proxy") or env.get("NO_PROXY")
    if unproxied != "*":
        env["no_proxy"] = env["NO_PROXY"] = ",".join(filter(None, (unproxied, "127.0.0.1")))
    env |= {"ROLECAST_GATEWAY": gateway, "ROLECAST_TOKEN": token, "PWD": str(folder)}
    return {name: value for name, value in {**env, **own}.items() if value is not None}


class Roles:
    def __init__(self, given: Mapping[str, str | Sequence[str]] | None) -> None:
        wrong = UsageError(f"roles maps each role to the models it asks for, as in {{'big': 'gpt-5*'}}; not {given!r}.")
        if not isinstance(given, (Mapping, type(None))):
            raise wrong
        self.patterns: dict[str, str] = {}
        """A model's name, in which `*` is any text, to its role."""
        for role, models in (given or {}).items():
            for pattern in models if isinstance(models, (list, tuple)) else [models]:
                if not all(isinstance(text, str) and text.strip() for text in (role, pattern)):
                    raise wrong
                if (first := self.patterns.setdefault(str(pattern), role)) != role:
                    raise UsageError(
                        f"roles gives {pattern!r} to both {first!r} and {role!r}. Have the program ask for two "
                        "different names, or send the header X-Rolecast-Role."
                    )

    @property
    def models(self) -> list[str]:
        """Those that are named in full."""
        return [pattern for pattern in self.patterns if "*" not in pattern]

    def of(self, model: str) -> str:
        """An exact name comes first, then the patterns in their order. Any other model is a role of its own."""
        for pattern in (*self.models, *self.patterns):
            if re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), model):
                return self.patterns[pattern]
        return model

    def check(self, named: Collection[str]) -> None:
        for name in named:
            if name in self.patterns and name not in self.patterns.values():
                raise UsageError(f"No role {name!r}: calls to that model are the role {self.patterns[name]!r}.")
