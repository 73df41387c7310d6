"""Changes to the messages of a request."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Callable

from rolecast.plugin import Adaptation
from rolecast_http._formats.base import SYSTEM_ROLES, Format, joined, text_of
from rolecast_http._json import Body, objects, without

_SHORT_ID = re.compile(r"[A-Za-z0-9]{9}")
_GO_ON = {"role": "user", "content": "Continue."}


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


@_of_messages
def end_with_user(messages: list[Body]) -> list[Body]:
    return messages if messages[-1].get("role") in ("user", "tool") else [*messages, _GO_ON]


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
