"""The wire formats, from the server's side. They share no code with the client side that they are there to check."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple
from urllib.parse import unquote

from rolecast._engine.domain.records import Usage
from rolecast.testing._script import Answer, Fault, Message, Refused, Request, ToolResult, Vendor, error_response

_OPENAI = "model stream stream_options temperature top_p tools tool_choice parallel_tool_calls metadata store user"
# Only a parameter that belongs to another format is refused, so that one which an SDK gains tomorrow still passes.
_PARAMETERS = {
    "chat": f"{_OPENAI} messages max_tokens max_completion_tokens n stop seed response_format reasoning_effort "
    "frequency_penalty presence_penalty logit_bias logprobs verbosity thinking",
    "responses": f"{_OPENAI} input instructions max_output_tokens text reasoning previous_response_id include "
    "truncation",
    "messages": "model stream temperature top_p top_k tools tool_choice metadata messages system max_tokens "
    "stop_sequences thinking output_config output_format",
    "gemini": "model tools contents systemInstruction generationConfig toolConfig safetySettings",
}
_KNOWN = set(" ".join(_PARAMETERS.values()).split())


class Check(NamedTuple):
    """A kind of request that gets a 400, and the words for it."""

    is_broken: Callable[[Request], object]
    message: str
    param: str | None = None
    code: str | None = None


def field_at(data: Any, path: str) -> Any:
    """The value at a dotted path, or None."""
    for key in path.split("."):
        data = data.get(key) if isinstance(data, dict) else None
    return data


def refusing(names: Iterable[str], message: str, code: str | None = None) -> list[Check]:
    """A check for each parameter that mustn't be sent at all. Its name goes into the braces of `message`."""

    def check(name: str) -> Check:
        return Check(lambda request: name in request.body, message.format(name), name, code)

    return list(map(check, sorted(names)))


def foreign_to(wire: str) -> list[Check]:
    """Checks for the parameters of the other formats, and for `stream_options` without a stream."""
    return [
        *refusing(_KNOWN - set(_PARAMETERS[wire].split()), "Unknown parameter: '{}'.", "unknown_parameter"),
        Check(
            lambda request: request.body.get("stream_options") is not None and not request.stream,
            "The 'stream_options' parameter is only allowed when 'stream' is enabled.",
            "stream_options",
        ),
    ]


def unsupported(path: str, *, unless: object = None, advice: str = "") -> Check:
    """A parameter that some models don't take, `unless` it has that value."""
    message = f"Unsupported parameter: '{path}' is not supported with this model.{advice}"
    return Check(
        lambda request: field_at(request.body, path) not in (None, unless), message, path, "unsupported_parameter"
    )


class Wire(ABC):
    """Reads the requests of one format, and writes its answers."""

    name: ClassVar[str]
    vendor: ClassVar[Vendor] = "openai"
    route: ClassVar[re.Pattern[str]]
    stream_type: ClassVar[str] = "text/event-stream; charset=utf-8"
    checks: ClassVar[Sequence[Check]] = ()
    """Made in order, once the request has been read."""
    reasoning_checks: ClassVar[Sequence[Check]] = ()
    """Further ones for a model that reasons."""
    plain_checks: ClassVar[Sequence[Check]] = ()
    """Further ones for a model that doesn't."""

    @abstractmethod
    def read(self, request: Request) -> None:
        """Fill in the request from its path and body, or raise `Refused`."""

    @abstractmethod
    def whole(self, request: Request, answer: Answer) -> dict[str, Any]: ...

    def events(self, request: Request, answer: Answer) -> list[bytes]:
        return [event(self.whole(request, answer))]

    def reportable(self, usage: Usage) -> Usage:
        """Without the counts that this format has no field for, so that a client can work out the bill."""
        return usage._replace(cache_write_1h=0, web_searches=0)

    def error_event(self, fault: Fault) -> bytes:
        return event(error_response(fault, self.vendor, "")[2])


def event(data: dict[str, Any], *, named: bool = False) -> bytes:
    name = f"event: {data['type']}\n" if named else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def halves(text: str) -> list[str]:
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def read_model(request: Request) -> None:
    """On Azure, the deployment in the path is the model, whatever the body says."""
    deployment = re.search(r"/deployments/([^/]+)/", request.path)
    model = unquote(deployment[1]) if deployment else request.body.get("model")
    if not model or not isinstance(model, str):
        raise Refused("You must provide a model parameter.", "model")
    request.model, request.stream = model, bool(request.body.get("stream"))


def required(holder: Any, key: str, where: str = "") -> Any:
    if not isinstance(holder, dict) or holder.get(key) is None:
        name = f"{where}.{key}" if where else key
        raise Refused(f"Missing required parameter: '{name}'.", name, "missing_required_parameter")
    return holder[key]


def one_of(value: Any, allowed: Collection[str], where: str) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise Refused(f"Invalid value for '{where}': {value!r}. Supported: {', '.join(allowed)}.", where)
    return value


def count(holder: dict[str, Any], name: str, least: int = 1) -> int | None:
    value = holder.get(name)
    if value is not None and (type(value) is not int or value < least):
        raise Refused(f"Invalid '{name}': expected an integer of at least {least}, but got {value!r}.", name)
    return value


def text_of(content: Any, kinds: Collection[str] | None = None) -> str:
    """The text of a string or a list of parts, whose types must be among `kinds`."""
    if content is None or isinstance(content, str):
        return content or ""
    for part in content if kinds else ():
        one_of(required(part, "type", "content"), kinds or (), "content.type")
    return "".join(part.get("text") or "" for part in content)


def add_tool(request: Request, name: Any, schema: Any) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[\w.:-]+" if request.wire == "gemini" else r"[\w-]+", name):
        raise Refused(f"Invalid tool name {name!r}: it must match '^[a-zA-Z0-9_-]+$'.", "tools")
    if not isinstance(schema, dict | None):
        raise Refused(f"Invalid schema for tool '{name}': it must be a JSON object.", "tools")
    request.tools[name] = schema or {}


def add_tool_result(request: Request, name: str, text: str) -> None:
    request.tool_results.append(ToolResult(text, name))
    request.messages.append(Message("tool", text))


def answer_call(request: Request, awaited: dict[str, str], call_id: Any, text: str) -> None:
    """Add a tool's result. `awaited` has the tool's name for the id of each call that has none yet."""
    if call_id not in awaited:
        raise Refused(f"The tool result for {call_id!r} must be a response to a preceding tool call.", "messages")
    add_tool_result(request, awaited.pop(call_id), text)


def choose_tool(request: Request, mode: str | None, name: str | None = None) -> None:
    if not request.tools and (name or mode == "required" or request.wire == "chat"):
        raise Refused("'tool_choice' is only allowed when 'tools' are specified.", "tool_choice")
    request.tool_choice = mode if name is None else one_of(name, request.tools, "tool_choice")
