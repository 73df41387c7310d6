"""Points a call at a model: its name, endpoint, key and parameters, and what it adds to the prompt.

A row is for a setting that a provider would silently ignore, or for a refusal that would meet nearly every call.
The rows' effect is part of the cache's keys, so a new one makes stored calls miss.
"""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rolecast import Model, UsageError
from rolecast._adapters import PROVIDERS, Adaptation, Endpoint, note, routing_headers, through_adapter
from rolecast_http import _replies, _routes
from rolecast_http._changes import adapt
from rolecast_http._formats import SYSTEM_ROLES, Format, Writer, with_system
from rolecast_http._formats.gemini import CONTENT_TYPES
from rolecast_http._formats.openai import BOOKKEEPING, KEPT_BY_PROVIDER
from rolecast_http._json import Body, dump, get, objects, without
from rolecast_http._reasoning import expects_no_reasoning
from rolecast_http._requests import prompt_of
from rolecast_http._routes import ApiRoute, bedrock_region, parsed_url, relocated, renamed

if TYPE_CHECKING:
    from rolecast._adapters import Example, Lesson

_EPHEMERAL = {"cache_control": {"type": "ephemeral"}}
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_EXPLICIT = {"prompt_cache_breakpoint": {"mode": "explicit"}}
_CONTINUES = ("previous_response_id", "previous_interaction_id")
"""The provider holds the history of such a call, with the examples that it began with."""
_FORCED = ("tool", "function", "any", "required")

_ANSWER_HEADERS = (b"anthropic-beta", b"anthropic-version", b"openai-beta", b"api-version")
_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key", "labels", "requestMetadata")
"""Fields that tag a request without changing its answer. Frameworks fill them with a fresh id for each run."""


_TO_COMPATIBLE = (
    Adaptation("rename", "max_completion_tokens", "max_tokens"),
    *(Adaptation("drop", name) for name in BOOKKEEPING),
    Adaptation("developer_as_system"),
)
"""For a server with no row below. One that ignores the newer name has no limit: see
docs.ollama.com/api/openai-compatibility."""
_CHAT_DIALECTS: dict[str | None, tuple[Adaptation, ...]] = {
    None: (),
    # The openai SDK's types give a tool's message nothing but text.
    "azure": (Adaptation("tool_media_as_user"),),
    # The openai SDK's reference for max_tokens: deprecated, and refused by reasoning models.
    "openai": (Adaptation("rename", "max_tokens", "max_completion_tokens"), Adaptation("tool_media_as_user")),
    # docs.claude.com/en/api/openai-sdk lists response_format as ignored.
    "anthropic": (*_TO_COMPATIBLE, Adaptation("describe_json"), Adaptation("fit_thinking_budget")),
}
# The anthropic SDK's reference for budget_tokens: it must be less than max_tokens.
_TO_MESSAGES = (Adaptation("fit_thinking_budget"),)


@dataclass(slots=True)
class Target:
    """Where a call goes and what it says. Nothing in it depends on what has been learnt from refusals."""

    route: ApiRoute
    model: str
    provider: str | None
    body: Body
    swapped: bool = False
    pinned: frozenset[str] = frozenset()
    """The paths that the model's own `params` set."""
    headers: _routes.Headers | None = None
    """None keeps the call's own, and the client's `auth` with them."""
    fitted: tuple[Adaptation, ...] = ()
    """What `body` already has of its provider's dialect."""
    carried: tuple[Adaptation, ...] = ()
    """What the model brought from a combo file."""
    hides_reasoning: bool = False
    """The agent expects a reply with none in it."""


def target_for(model: Model, written: Target, headers: _routes.Headers, lesson: Lesson | None) -> Target:
    """`written` is the call as the agent made it, with these `headers`."""
    endpoint = model.endpoint()
    _check(model, endpoint, written.route)
    body = dict(written.body)
    if "model" in body or written.route.model is None:
        body["model"] = model.id
    if endpoint is None:
        route = renamed(written.route, model.id)
        target = Target(route, model.id, written.provider, body, swapped=True)
    else:
        target = _move(model, endpoint, written.route, body, headers)
    form = target.route.format
    dialect = _dialect(model, target)
    if model.params:
        if (form.wire, dialect) == ("chat", "anthropic") and model.params.get("reasoning_effort") is not None:
            raise UsageError(
                f"Anthropic ignores reasoning_effort in a Chat Completions call, so it would not change {model.id}. "
                "Use params={'thinking': {'type': 'enabled', 'budget_tokens': 2048}}, or call it through "
                "Anthropic's SDK."
            )
        target.pinned = form.set_params(body, model.params)
    if "messages" in body and form.wire in ("chat", "messages"):  # The older Completions API has no dialects.
        known = _CHAT_DIALECTS.get(dialect, _TO_COMPATIBLE) if form.wire == "chat" else _TO_MESSAGES
        target.fitted = tuple(adapt(body, form, known, target.pinned))
    if model.prompt_cache and body.keys() & {"messages", "input"}:
        _ask_to_cache(target, dialect or model.provider, written.body.get("prompt_cache_key"))
    if model._is_taught:
        _teach(body, form, model, lesson)
    target.carried = model.adaptations
    # A framework finds the answer wherever it is, and may keep the reasoning for longer than this process lives.
    target.hides_reasoning = expects_no_reasoning(form, written.model, written.body) and not through_adapter()
    return target


def _move(model: Model, endpoint: Endpoint, origin: ApiRoute, body: Body, headers: _routes.Headers) -> Target:
    route = relocated(origin, model.provider, endpoint.base_url, model.id)
    if route.format.model_in_path:
        body.pop("model", None)
    else:
        body["model"] = model.id
    target = Target(route, model.id, model.provider or route.provider, body, swapped=True)
    if endpoint.api_key and not (endpoint.api_key.isascii() and endpoint.api_key.isprintable()):
        raise UsageError(f"The key of {model.label} holds a character that no key has. Copy it again.")
    key = _routes.key_header(route, target.provider, endpoint.api_key) if endpoint.api_key else None
    if key or not _shares_signer(origin, route):
        target.headers = _routes.rekeyed(headers, key, moved=route.base != origin.base)
    return target


def _shares_signer(origin: ApiRoute, route: ApiRoute) -> bool:
    """The agent's AWS credentials sign for its own endpoint and, if that is AWS's, for Bedrock's other regions."""
    if not route.format.signed_for:
        return False
    return route.base == origin.base or bool(bedrock_region(origin.base) and bedrock_region(route.base))


def _dialect(model: Model, target: Target) -> str | None:
    """Whose rules the server follows. None leaves the call's parameters as they are, until one is refused."""
    if target.route.provider:
        return target.route.provider
    if model.provider:
        # OPENAI_BASE_URL may lead to any compatible server.
        return None if model.provider == "openai" else model.provider
    return "compatible" if model.base_url else None


def _check(model: Model, endpoint: Endpoint | None, route: ApiRoute) -> None:
    form = route.format
    if model.instance is not None:
        raise UsageError(
            f"{model.label} is a framework's model object, and can't take a call made straight through an SDK. "
            "Give this role a name like 'openai:gpt-5.4-mini', or a rolecast.Model with base_url=."
        )
    if endpoint is not None and route.action.endswith("awPredict"):
        raise UsageError(
            f"This call goes to Claude on Vertex AI, and can't be moved to {model.label}. "
            f"Name the model without a provider ({model.id!r}) to keep the call's own endpoint."
        )
    if ":prompt/" in (route.model or "") and model.id != route.model:
        raise UsageError(
            f"This call names a prompt that Bedrock stores with its model, so it can't go to {model.label}. "
            "Send the prompt's text in the call, or leave this role as written."
        )
    if model.provider is None or model.provider == form.signed_for or form.wire in PROVIDERS[model.provider].wires:
        return
    speakers = [name for name, each in PROVIDERS.items() if form.wire in each.wires or name == form.signed_for]
    fix = (
        "make the call through Chat Completions, which every provider with an HTTP API takes"
        if PROVIDERS[model.provider].wires
        else "make the call through boto3's converse, or a framework's model class such as LangChain's"
    )
    raise UsageError(
        f"A call in the {form.title} format can't go to {model.label}, as {model.provider} doesn't take it. "
        f"Choose a model of a provider that does ({', '.join(speakers)}), or {fix}, or build the client from "
        "rolecast.model_for(role)."
    )


def fingerprint(target: Target, headers: _routes.Headers) -> bytes | None:
    """All that can change the answer to a call that the agent wrote with these headers. None if it can't be cached."""
    route, body = target.route, target.body
    if not route.format.cacheable(body):
        return None
    versions, routing = _header_facts(headers, headers if target.headers is None else target.headers)
    fields = [(key, body[key]) for key in sorted(body) if key not in _LABELS]
    facts = dump([route.base, route.action, route.public_query, target.model, versions, fields]) + routing
    # People may edit the adaptations in a combo file. Those that are learnt follow from the request.
    return _replies.VERSION + facts + (dump(target.carried) if target.carried else b"")


def request_to(target: Target, body: Body, library: Any, original: Any, written: Target) -> Any:
    """The request that takes `body` to the target, in place of the agent's `original`, which held `written`."""
    same_place = target.route is written.route
    if same_place and target.headers is None and body == written.body:
        return original
    url, content = original.url if same_place else parsed_url(library, target.route), dump(body)
    headers = original.headers if target.headers is None else _routes.parsed_headers(library, target.headers)
    stream = library.ByteStream(content)
    request = library.Request("POST", url, headers=headers, stream=stream, extensions=original.extensions)
    request.headers.encoding = headers.encoding  # Or the copy would decode each header to work it out again.
    request.headers["Content-Length"] = str(len(content))
    if (b"Transfer-Encoding", b"chunked") in headers.raw:  # As httpx sends a body that comes in pieces.
        del request.headers["transfer-encoding"]
    if target.route.base != written.route.base:
        request.headers["Host"] = url.netloc.decode()
        request.extensions = without(request.extensions, "sni_hostname", "target")
    request.read()
    return request


@functools.lru_cache(maxsize=128)
def _header_facts(written: _routes.Headers, outgoing: _routes.Headers) -> tuple[list[tuple[str, str]], bytes]:
    """The headers' two parts in a fingerprint: those that choose a version of the API, and any that may route."""
    versions = [(name.lower().decode(), value.hex()) for name, value in written if name.lower() in _ANSWER_HEADERS]
    routing = routing_headers(pair for pair in outgoing if pair[0].lower() not in _ANSWER_HEADERS)
    return sorted(versions), dump(routing) if routing else b""


def _place_breakpoints(call: Target, mark: Body = _EPHEMERAL, *, on_tools: bool = False) -> None:
    """At the end of the instructions, and where the next call is likely to find what this one shares with it."""
    body = call.body
    if _has_own(body, mark):
        return
    messages = body["messages"] = list(body["messages"])
    roles = [get(message, "role") for message in messages]
    if instructions := _count_instructions(messages):
        _mark_message(messages, instructions - 1, mark)
    elif body.get("system"):
        body["system"] = _marked(body["system"], mark)
    elif on_tools and (tools := objects(body.get("tools"))):
        eager = [at for at, tool in enumerate(tools) if not tool.get("defer_loading")]
        body["tools"] = [tool | mark if [at] == eager[-1:] else tool for at, tool in enumerate(tools)]

    turns = [at for at, role in enumerate(roles) if role in ("user", "tool")]
    if "assistant" in roles or _may_loop(body):
        # The call before ended on the turn before the last reply, which may be further back than the provider looks.
        replied = max((at for at, role in enumerate(roles) if role == "assistant"), default=0)
        for at in {*[at for at in turns if at < replied][-1:], *turns[-1:]}:
            _mark_message(messages, at, mark)
    elif turns:
        # Nothing follows a lone question, so writing it would only cost more. What precedes it may be a document.
        content = messages[turns[-1]].get("content")
        if isinstance(content, list) and len(content) > 1:
            messages[turns[-1]] = messages[turns[-1]] | {"content": [*_marked(content[:-1], mark), content[-1]]}
        elif len(turns) > 1:
            _mark_message(messages, turns[-2], mark)


def _may_loop(body: Body) -> bool:
    """Whether it offers tools without forcing one, which is how an agent's loop begins."""
    if config := body.get("toolConfig"):
        return not any(choice in _FORCED for choice in config.get("toolChoice") or ())
    return bool(body.get("tools")) and (get(body, "tool_choice.type") or body.get("tool_choice")) not in _FORCED


def _end_system(call: Target) -> None:
    """For a model that refuses a cache point beside a tool's call or result."""
    if call.body.get("system") and not _has_own(call.body, _CACHE_POINT):
        call.body["system"] = _marked(call.body["system"], _CACHE_POINT)


def _end_instructions(call: Target) -> None:
    """The provider puts a breakpoint on the last message itself, but none on what conversations share."""
    body, key = call.body, call.route.format.turns
    if _has_own(body, _EXPLICIT):
        return
    # Only a message can hold a breakpoint. In a history that the provider keeps, one more would pile up at each turn.
    if body.get("instructions") and body.get("input") and not any(map(body.get, KEPT_BY_PROVIDER)):
        body[key] = with_system(body.pop("instructions"), body[key])
    if instructions := _count_instructions(body.get(key)):
        body[key] = list(body[key])
        _mark_message(body[key], instructions - 1, _EXPLICIT, call.route.format.text_part)


def _set_key(call: Target) -> None:
    call.body.setdefault("prompt_cache_key", _key(call.body))


def _set_conversation_header(call: Target) -> None:
    if call.headers is not None and all(name.lower() != b"x-grok-conv-id" for name, _ in call.headers):
        call.headers += ((b"x-grok-conv-id", _key(call.body).encode()),)


def _say_unsupported(call: Target) -> None:
    note(
        f"prompt_cache=True did nothing for {call.body['model']}, as Anthropic doesn't cache calls in the Chat "
        "Completions format. Call it through Anthropic's SDK or LangChain, or at a gateway such as OpenRouter."
    )


# Patterns for the format, the provider and the model, and how to ask. A provider that isn't known has no name.
_CACHE_RULES: tuple[tuple[str, str, str, Callable[[Target], None]], ...] = (
    # platform.claude.com/docs/en/build-with-claude/prompt-caching
    ("messages", "", "", functools.partial(_place_breakpoints, on_tools=True)),
    # langchain-aws's ChatBedrockConverse
    ("converse", "", ".*claude", functools.partial(_place_breakpoints, mark=_CACHE_POINT)),
    ("converse", "", r".*amazon\.nova", _end_system),
    # docs.claude.com/en/api/openai-sdk
    ("chat", "anthropic", "", _say_unsupported),
    # openrouter.ai/docs/guides/best-practices/prompt-caching; docs.litellm.ai/docs/completion/prompt_caching
    ("chat", "(?!anthropic)", ".*claude", _place_breakpoints),
    # developers.openai.com/api/docs/guides/prompt-caching
    ("chat|responses", "openai|azure", "", _set_key),
    # The openai SDK's reference for prompt_cache_options
    ("chat|responses", "openai", r"gpt-(5\.([6-9]|\d\d)|[6-9])", _end_instructions),
    # docs.mistral.ai/inference/conversations/advanced/prompt-caching
    ("chat", "mistral", "", _set_key),
    # docs.x.ai/developers/advanced-api-usage/prompt-caching
    ("responses", "xai", "", _set_key),
    ("chat", "xai", "", _set_conversation_header),
)
"""A provider with no row caches unasked, or not at all."""


def _ask_to_cache(call: Target, provider: str | None, own_key: str | None) -> None:
    """`own_key` is the agent's `prompt_cache_key`, which the provider's dialect may have dropped."""
    for wires, providers, models, ask in _CACHE_RULES:
        if (
            re.match(wires, call.route.format.wire)
            and re.match(providers, provider or "")
            and re.match(models, call.model)
        ):
            if ask is _set_key and own_key:
                call.body.setdefault("prompt_cache_key", own_key)
            ask(call)


def _key(body: Body) -> str:
    """The same for all calls with these tools and instructions."""
    messages = objects(body.get("messages") or body.get("input"))
    instructions = [message for message in messages[:1] if message.get("role") in SYSTEM_ROLES]
    start = dump([body.get("tools"), body.get("instructions"), instructions])
    return f"rolecast-{hashlib.sha256(start).hexdigest()[:24]}"


def _has_own(body: Body, mark: Body) -> bool:
    return any(f'"{key}":'.encode() in dump(body) for key in mark)


def _count_instructions(messages: Any) -> int:
    """How many system messages open the prompt."""
    roles = [get(message, "role") for message in messages] if isinstance(messages, list) else []
    return next((at for at, role in enumerate(roles) if role not in SYSTEM_ROLES), len(roles))


def _mark_message(messages: list[Any], at: int, mark: Body, text_type: str = "text") -> None:
    if content := messages[at].get("content"):
        messages[at] = messages[at] | {"content": _marked(content, mark, text_type)}


def _marked(content: Any, mark: Body, text_type: str = "text") -> Any:
    """With the mark on its last block, or for Bedrock after it. Providers refuse one on empty text."""
    blocks = [{"type": text_type, "text": content}] if isinstance(content, str) else content
    if not isinstance(blocks, list) or not isinstance(blocks[-1], dict) or blocks[-1].get("text") == "":
        return content
    return [*blocks, mark] if mark is _CACHE_POINT else [*blocks[:-1], blocks[-1] | mark]


def _teach(body: Body, form: Format, model: Model, lesson: Lesson | None) -> None:
    """Add the model's instructions and examples, after the part of the prompt that calls share.

    It changes only the top level of `body`, as all below it is shared with the agent's own request.
    """
    if (turns := body.get(form.turns)) is None:
        raise UsageError(
            f"This {form.title} call has no list of turns, so {model.label} can't add its examples or instructions. "
            "Send the prompt as messages, or use the model without them."
        )
    if model.examples and body.get("conversation"):
        raise UsageError(
            f"The provider would keep the examples of {model.label} in this call's stored conversation. "
            "Send the history in the call, or use the model without examples."
        )
    turns = [form.writer.turn("user", turns)] if isinstance(turns, str) else _as_list(turns)
    start = _count_instructions(turns)
    if model.examples and lesson and not any(map(body.get, _CONTINUES)):
        place = _question_at(turns, form, start) if lesson.at_question else start
        turns[place:place] = _as_turns(lesson.examples, form.writer)
    body[form.turns] = turns
    if model.instructions and start:
        turns[start - 1] = _extended(turns[start - 1], model.instructions, form)
    elif model.instructions:
        if "system_instruction" in body:  # Gemini takes either spelling, but not both.
            body[form.system] = body.pop("system_instruction")
        in_parts = isinstance(body.get(form.system), list | dict)  # Providers join those with nothing between.
        form.instruct(body, f"\n\n{model.instructions}" if in_parts else model.instructions)


def _as_list(turns: Any) -> list[Any]:
    """Gemini takes a lone turn, one with no role, or only the content of one, unless there are others."""
    listed = turns if isinstance(turns, list) else [turns]
    if listed and all(get(part, "type") in CONTENT_TYPES for part in listed):
        return [{"type": "user_input", "content": listed}]
    return [{"role": "user"} | turn if get(turn, "parts") else turn for turn in listed]


def _question_at(turns: list[Any], form: Format, start: int) -> int:
    """Where the user's last words begin. Some formats send a tool's result as the user's turn too."""
    place = start
    for at in reversed(range(start, len(turns))):
        if {message.role for message in prompt_of(form, {form.turns: [turns[at]]}).messages} == {"user"}:
            place = at
        elif place != start:
            break
    return place


def _as_turns(examples: Sequence[Example], writer: Writer) -> list[Body]:
    turns: list[Body] = []
    for example in examples:
        turns.append(writer.turn("user", example["asked"]))
        for steps in example["tools"]:
            # Nine letters and digits are all that Mistral takes, and every other provider takes them too.
            by_id = {f"ex{len(turns):04d}{at:03d}": step for at, step in enumerate(steps)}
            calls = [writer.call(id, step["name"], step["arguments"]) for id, step in by_id.items()]
            results = [writer.result(id, step["name"], step["result"]) for id, step in by_id.items()]
            turns += writer.round(calls, results)
        turns.append(writer.turn("assistant", example["reply"]))
    return turns


def _extended(message: Body, words: str, form: Format) -> Body:
    """Many chat templates take only one system message."""
    content = message.get("content") or ""
    if isinstance(content, list):
        return message | {"content": [*content, {"type": form.text_part, "text": f"\n\n{words}"}]}
    return message | {"content": f"{content}\n\n{words}"}
