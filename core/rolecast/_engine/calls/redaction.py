"""Takes keys out of whatever is stored or shown. Agents, scorers and judges get their values untouched."""

from __future__ import annotations

import functools
import os
import re
from collections import deque
from collections.abc import Iterable
from typing import Any

from rolecast._engine.domain.models import key_variables
from rolecast._util.plain_data import as_data

_LONGEST_ERROR = 2000
HIDDEN = "[key]"
_SHORTEST_GIVEN = 6  # Anything shorter is a placeholder, and would match ordinary words.
_SHORTEST_FOUND = 12
_LONGEST_LINE = 600
_SECRET_VARIABLE = re.compile(r"(API_?KEY|ACCESS_KEY|SECRET(_KEY)?|PASSWORD|TOKEN)$", re.IGNORECASE)
# No match takes in a quote or half of an escape, so JSON stays JSON. A `lead` is the part of a match that stays.
_START = r"(?:(?<![\w-])|(?<=\\[nt]))"
_RANDOM = r"(?=[\w.~+/%-]{0,64}\d)[\w~+/%-][\w.~+/%-]{10,}[\w~+/%-]=*"  # Long and with a digit, unlike a word.
_KEY_SHAPES = [
    re.compile(shape, re.VERBOSE)
    for shape in (
        rf"""(?P<lead>){_START}(?:
              (?:c?sk-|xai-|pplx-|tvly-|xox[abp]-|sk_live_|sk_test_|gh[opsu]_|hf_)
              (?: (?=[\w-]{{0,64}}[\dA-Z])[\w-]{{16,}} | [\w-]{{0,20}}\*{{4,}}[\w*-]* )
            | (?:gsk_|AIza|AKIA|github_pat_)[\w*-]{{8,}} | ASIA(?=[A-Z]*[\d*])[A-Z\d*]{{16}}\b
            | eyJ[\w-]{{8,}}\.eyJ[\w-]{{8,}}\.[\w-]+ )""",
        r"(?P<lead>-----BEGIN[ A-Z]{1,12}PRIVATE\ KEY-----)(?:[\w\s+/=]|\\n)+",
        r"""(?P<lead>://)(?:[^/\s@:"\\]*:[^/\s@"\\]+|[\w-]{16,})(?=@)""",
        r"(?P<lead>[?&](?i:[\w-]{0,20}(?:api[-_]?key|secret|password|access_token))=)[\w.~+/%-]{6,}",
        rf"(?P<lead>[?&](?i:[\w-]{{0,20}}(?:key|token|signature)|sig|appid)=|Bearer\ ){_RANDOM}",
        rf"""(?P<lead>(?i:api[-_\ ]?key|secret(?:[-_]access)?(?:[-_]key)?|password|(?:access|auth|api)[-_]token)
             \\?["']?\ ?[:=]\ ?\\?["']?){_RANDOM}""",
        # Providers quote a key that they refuse, with only its middle starred out.
        r"(?P<lead>(?i:key)(?:\ provided)?:?\ )[\w-]{0,20}\*{4,}[\w-]+",
    )
]
# Most text has none of these, and this is far quicker to find out.
_HINT = re.compile(
    r"key|token(?!s)|secret|password|bearer|://|sig(nature)?=|appid=|sk[-_]|xai-|pplx-|tvly-|xox|gh[opsu]_|_pat_|hf_"
    r"|aiza|akia|asia|eyj"
)
_PIECE = re.compile(r'"(?:content|text|delta|arguments|partial_json)": ?"((?:[^"\\]|\\.)*)"')
_WORD_WITH_DIGIT = re.compile(r"(?=.*\d)[^\s/~.]\S*")
_sent: deque[str] = deque(maxlen=64)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """The text with `[key]` in place of these secrets, the process's own, and whatever has the shape of a key."""
    given = [secret for secret in secrets if len(secret) >= _SHORTEST_GIVEN]
    return _redact(text, _known(*given))


def as_stored(value: object) -> Any:
    return without_keys(as_data(value))


def without_keys(data: Any) -> Any:
    """A copy of JSON data with each text redacted."""
    return _without(data, _known())


def _without(data: Any, secrets: list[str]) -> Any:
    if isinstance(data, str):
        return _redact(data, secrets)
    if isinstance(data, dict):
        return {_redact(name, secrets): _without(item, secrets) for name, item in data.items()}
    return [_without(item, secrets) for item in data] if isinstance(data, (list, tuple)) else data


def holds_key(payload: bytes) -> bool:
    """Whether a model's answer repeats a key, which a stream would spread over several events."""
    text = payload.decode(errors="replace")
    if "event-stream" in text[:30] or text.startswith("["):
        text += "\n" + "".join(_PIECE.findall(text))
    return _redact(text, _known()) != text


def remember_key(key: str) -> None:
    """Hear of a key that a call carried, which may be in no variable and have no known shape."""
    if key not in _sent and _looks_random(key):
        _sent.append(key)


def describe_error(error: BaseException) -> str:
    """The notes say where it happened. A group's own message, as from an MCP client, says nothing of the cause."""
    notes = "".join(f"\n{note}" for note in getattr(error, "__notes__", ()))
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return redact(f"{type(error).__name__}: {error}")[:_LONGEST_ERROR] + redact(notes)[:_LONGEST_ERROR]


def short_line(text: str) -> str:
    """One line with no keys or control characters, as a terminal may show it."""
    line = " ".join("".join(char if char.isprintable() else " " for char in redact(text)).split())
    return line if len(line) <= _LONGEST_LINE else line[: _LONGEST_LINE - 1] + "…"


def _redact(text: str, secrets: list[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    if len(text) >= _SHORTEST_FOUND and _HINT.search(text.lower()):
        for shape in _KEY_SHAPES:
            text = shape.sub(rf"\g<lead>{HIDDEN}", text)
    return text


def _known(*given: str) -> list[str]:
    """The longest first, as one may hold another."""
    # Reading `os.environ` decodes every variable, which would take longer than the rest of a call.
    state = tuple(vars(os.environ).get("_data", os.environ).items())
    return sorted((*given, *_sent, *_in_environment(state, key_variables())), key=len, reverse=True)


@functools.lru_cache(maxsize=1)
def _in_environment(state: object, model_keys: frozenset[str]) -> list[str]:
    values = {name: value.strip() for name, value in os.environ.items() if len(value.strip()) >= _SHORTEST_FOUND}
    return [
        value
        for name, value in values.items()
        if name in model_keys or _SECRET_VARIABLE.search(name) or (name.endswith("_KEY") and _looks_random(value))
    ]


def _looks_random(text: str) -> bool:
    return len(text) >= _SHORTEST_FOUND and _WORD_WITH_DIGIT.fullmatch(text) is not None
