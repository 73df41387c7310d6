"""Works out what to send, and with which client, for a call to reach a model."""

from __future__ import annotations

import copy
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableBinding
from langchain_core.utils.function_calling import convert_to_json_schema, convert_to_openai_tool
from langchain_core.utils.json import parse_json_markdown
from pydantic import BaseModel

from rolecast import Model, UsageError
from rolecast._adapters import at_least
from rolecast_langgraph import _clients
from rolecast_langgraph._clients import Family, family, profile_of, says, setting

# These name things kept by one provider. Other settings of a provider's own only tune its models, and are dropped.
_PROVIDER_STATE = (
    "previous_response_id",
    "conversation",
    "cached_content",
    "previous_interaction_id",
    "mcp_servers",
    "container",
    "guardrail_config",
    "toolConfig",
    "web_search_options",
    "functions",
)
_FORCED = ("any", "required")
_UNFORCED = (None, "auto", "none")

M = TypeVar("M", bound=BaseMessage)

# Claude wants these back with a tool's result, so they ride along in `additional_kwargs` when content becomes text.
_THOUGHTS: dict[Family, tuple[str, ...]] = {
    "anthropic": ("thinking", "redacted_thinking"),
    "bedrock": ("reasoning_content",),
}
_MEDIA = ("image", "image_url", "audio", "video", "file", "media")
_STRICT_ABOUT_SYSTEM = ("anthropic", "gemini", "bedrock")


@dataclass
class CallOptions:
    """The tools and the format that a call asks for, in no provider's terms."""

    tools: list[Any]
    choice: str | None
    """"auto", "any", "none" or a tool's name."""
    parallel: bool | None
    schema: Any
    """A Pydantic class, a JSON schema, or None."""
    wants_json: bool

    def functions(self) -> list[dict[str, Any] | None]:
        """The tools in OpenAI's form, with None for each that is built into the provider."""
        return [function for tool in self.tools for function in _functions(tool)]

    def tool_names(self) -> list[str]:
        return [function["name"] for function in self.functions() if function and "name" in function]


def _functions(tool: Any) -> list[dict[str, Any] | None]:
    if isinstance(tool, dict) and "cachePoint" in tool:
        return []
    if isinstance(tool, dict) and (declared := tool.get("function_declarations")):
        return [{**each, "parameters": each.get("parameters_json_schema")} for each in declared]
    if isinstance(tool, dict) and tool.get("type") not in (None, "object", "custom"):
        return [tool.get("function", tool) if tool["type"] == "function" else None]
    try:
        return [convert_to_openai_tool(tool).get("function")]
    except (ValueError, KeyError):
        return [None]


@dataclass
class ReboundCall:
    """A call's client and arguments, once its tools and format have been bound to another model."""

    llm: BaseChatModel
    kwargs: dict[str, Any]
    fakes_json: bool = False
    """The model has no setting for JSON, so it is asked for by the `answer_tool` or else the `instruction`."""
    instruction: str | None = None
    answer_tool: str | None = None


def read(llm: BaseChatModel, kwargs: Mapping[str, Any]) -> CallOptions:
    choice = setting(llm, kwargs, "tool_choice")
    parallel = kwargs.get("parallel_tool_calls")
    if isinstance(choice, dict) and choice.get("disable_parallel_tool_use"):
        parallel = False
    tools = kwargs.get("tools") or (getattr(llm, "model_kwargs", None) or {}).get("tools") or ()
    return CallOptions(list(tools), _choice(choice), parallel, *_json_asked(llm, kwargs))


def _choice(choice: Any) -> str | None:
    if isinstance(choice, dict):
        named = choice.get("function") or choice.get("tool") or choice
        choice = named.get("name") or choice.get("type") or choice.get("mode") or next(iter(choice), None)
    if isinstance(choice, list):
        choice = choice[0] if len(choice) == 1 else "any"
    if not choice:
        return None
    return "any" if choice is True or choice in _FORCED else str(choice)


def _json_asked(llm: BaseChatModel, kwargs: Mapping[str, Any]) -> tuple[Any, bool]:
    output = setting(llm, kwargs, "output_config") or {}
    asked = setting(llm, kwargs, "response_format", "output_format") or output.get("format")
    if family(llm) == "ollama":
        asked = asked or setting(llm, kwargs, "format")
    if "textFormat" in output:
        asked = json.loads(output["textFormat"]["structure"]["jsonSchema"]["schema"])
    if setting(llm, kwargs, "response_mime_type") == "application/json":
        asked = setting(llm, kwargs, "response_json_schema", "response_schema") or "json"
    kind = asked.get("type") if isinstance(asked, dict) else asked
    if not asked or kind == "text":
        return None, False
    if kind in ("json", "json_object"):
        return None, True
    if kind == "json_schema":
        named = asked.get("json_schema", asked)
        return {"title": named.get("name", "answer"), **named["schema"]}, True
    return ({"title": "answer", **asked} if isinstance(asked, dict) else asked), True


def rebind(
    written: BaseChatModel, kwargs: Mapping[str, Any], options: CallOptions, llm: BaseChatModel, label: str
) -> ReboundCall:
    """The same call, as `llm` takes it."""
    if type(llm) is type(written) and (options.choice in _UNFORCED or family(llm) == "other"):
        return ReboundCall(llm, {name: value for name, value in kwargs.items() if name != "model"})
    if state := next((name for name in _PROVIDER_STATE if setting(written, kwargs, name)), None):
        raise _cannot_carry_over(written, f"sets {state}", label)
    tools = [_portable(tool, written, label) for tool in options.tools if "cachePoint" not in _keys(tool)]
    choice, rebound = options.choice, ReboundCall(llm, {})
    if options.wants_json:
        schema = options.schema and convert_to_json_schema(options.schema)
        if (native := _json_settings(llm, options, schema)) is not None:
            rebound.kwargs = native
        elif schema and _binds_tools(llm):
            rebound.fakes_json, rebound.answer_tool = True, schema["title"]
            choice = "any" if tools else schema["title"]
            tools.append(convert_to_openai_tool({"description": "Give the answer.", **schema}))
        else:
            rebound.fakes_json = True
            shape = f" that fits this JSON schema: {json.dumps(schema)}" if schema else "."
            rebound.instruction = f"Reply with nothing but a JSON object{shape}"
    if tools:
        _bind_tools(rebound, tools, choice, options.parallel, label)
    return rebound


def _keys(tool: object) -> set[str]:
    return set(tool) if isinstance(tool, dict) else set()


def _portable(tool: Any, written: BaseChatModel, label: str) -> dict[str, Any]:
    if isinstance(tool, dict):
        kind = tool.get("type", "function" if _keys(tool) & {"name", "toolSpec", "title"} else next(iter(tool)))
        if kind not in ("function", "object") and "input_schema" not in tool:
            raise _cannot_carry_over(written, f"uses the provider's built-in tool {kind!r}", label)
        if kind == "function":
            tool = {name: value for name, value in tool.get("function", tool).items() if name != "type"}
    function = convert_to_openai_tool(tool)["function"]
    return {
        "type": "function",
        "function": {
            "name": function["name"],
            "description": function.get("description") or function["name"],
            "parameters": function.get("parameters") or {"type": "object", "properties": {}},
        },
    }


def _cannot_carry_over(written: BaseChatModel, reason: str, label: str) -> UsageError:
    return UsageError(
        f"This call to {type(written).__name__} {reason}, which can't be carried over to {label}. "
        "Give this role models of the same provider only, or leave it out of models=."
    )


def _json_settings(llm: BaseChatModel, options: CallOptions, schema: dict[str, Any] | None) -> dict[str, Any] | None:
    if schema and profile_of(llm).get("structured_output") is False:
        return None
    match family(llm):
        case "openai" if schema:
            named = {"name": schema["title"], "schema": schema}
            return {"response_format": {"type": "json_schema", "json_schema": named}}
        case "openai":
            return {"response_format": {"type": "json_object"}}
        case "anthropic" if schema and at_least("langchain_anthropic", "1.1"):
            return {"response_format": schema}
        case "gemini" if not options.tools:  # Most Gemini models refuse a JSON reply together with tools.
            return {"response_mime_type": "application/json", "response_json_schema": schema}
        case "ollama" if not options.tools:
            return {"format": schema or "json"}
    return None


def _binds_tools(llm: BaseChatModel) -> bool:
    return type(llm).bind_tools is not BaseChatModel.bind_tools


def _bind_tools(rebound: ReboundCall, tools: list[Any], choice: str | None, parallel: bool | None, label: str) -> None:
    llm = rebound.llm
    if not _binds_tools(llm):
        raise UsageError(f"This role calls tools, and {label} has no bind_tools. Leave it out of this role's models.")
    keywords: dict[str, Any] = {}
    if choice not in _UNFORCED and not _can_force(llm, choice):
        which = "one of the tools" if choice == "any" else f"the tool {choice}"
        rebound.instruction = f"Answer by calling {which}."
    elif choice not in (None, "auto"):
        keywords["tool_choice"] = {"type": "none"} if choice == "none" and family(llm) == "anthropic" else choice
    if parallel is False and choice != "none" and family(llm) in ("openai", "anthropic"):
        keywords["parallel_tool_calls"] = False
    if family(llm) == "openai" and "response_format" in rebound.kwargs:
        # OpenAI's SDK parses a formatted reply only beside strict tools.
        tools = [convert_to_openai_tool(copy.deepcopy(tool["function"]), strict=True) for tool in tools]
    if choice == "none" and family(llm) == "bedrock":
        return
    bound = llm.bind_tools(tools, **keywords)
    if isinstance(bound, RunnableBinding):
        rebound.kwargs |= bound.kwargs
        bound = bound.bound
    if not isinstance(bound, BaseChatModel):
        raise UsageError(f"bind_tools of {label} must return a chat model or its .bind(), not {type(bound).__name__}.")
    rebound.llm = bound


def _can_force(llm: Any, choice: str | None) -> bool:
    match family(llm):
        case "anthropic":
            thinks = (llm.thinking or {}).get("type") in ("enabled", "adaptive")
            library = sys.modules["langchain_anthropic.chat_models"]
            return not thinks and says(library, "_supports_forced_tool_choice", llm.model, otherwise=True)
        case "bedrock":
            return ("any" if choice == "any" else "tool") in (llm.supports_tool_choice_values or ())
    return True


def _thoughts_key(kind: Family) -> str:
    return f"rolecast_{kind}_thoughts"


def _blocks(message: BaseMessage, *kinds: str) -> list[dict[str, Any]]:
    content = message.content if isinstance(message.content, list) else []
    return [block for block in content if isinstance(block, dict) and block.get("type") in kinds]


def suits_any_provider(messages: list[BaseMessage]) -> bool:
    """Text only, with something to answer after the instructions."""
    spoken = any(not isinstance(message, SystemMessage) for message in messages)
    return spoken and all(isinstance(one.content, str) and one.type != "tool" for one in messages)


def translated(messages: list[BaseMessage], kind: Family, instruction: str | None) -> list[BaseMessage]:
    result = [_neutral(message, kind) for message in messages]
    if kind in _STRICT_ABOUT_SYSTEM and result:
        # These take instructions only at the start, and only with a turn to answer.
        start = next((n for n, one in enumerate(result) if not isinstance(one, SystemMessage)), len(result) - 1)
        result[start:] = [HumanMessage(m.content) if isinstance(m, SystemMessage) else m for m in result[start:]]
    if instruction:
        start = next((n for n, one in enumerate(result) if not isinstance(one, SystemMessage)), len(result))
        result.insert(start, SystemMessage(instruction))
    return result


def _neutral(message: BaseMessage, kind: Family) -> BaseMessage:
    if isinstance(message, AIMessage):
        plain = _as_text(message, kind)
        metadata = {name: value for name, value in plain.response_metadata.items() if name != "output_version"}
        return plain.model_copy(update={"response_metadata": metadata})
    if isinstance(message.content, str) or kind == "anthropic":
        return message
    content = [
        {name: value for name, value in block.items() if name != "cache_control"} if isinstance(block, dict) else block
        for block in message.content
        if kind == "bedrock" or isinstance(block, str) or "cachePoint" not in block
    ]
    return message.model_copy(update={"content": content})


def with_thoughts(messages: list[BaseMessage], kind: Family) -> list[BaseMessage]:
    """Give a model back the reasoning that was taken out of its earlier replies."""

    def restored(message: BaseMessage) -> BaseMessage:
        thoughts = message.additional_kwargs.get(_thoughts_key(kind))
        if not thoughts or not isinstance(message.content, str):
            return message
        text = [{"type": "text", "text": message.content}] if message.content else []
        return message.model_copy(update={"content": [*thoughts, *text]})

    return [restored(message) for message in messages]


def _as_text(message: M, kind: Family) -> M:
    extras = dict(message.additional_kwargs)
    if getattr(message, "tool_calls", None) or getattr(message, "tool_call_chunks", None):
        extras.pop("function_call", None)  # Gemini's copy of the call, which OpenAI would take for a second one.
    if thoughts := _blocks(message, *_THOUGHTS.get(kind, ())):
        extras[_thoughts_key(kind)] = thoughts
    content = message.content if _blocks(message, *_MEDIA) else str(message.text)
    return message.model_copy(update={"content": content, "additional_kwargs": extras})


@dataclass
class ReplyConverter:
    """How replies of the model that answers must be changed for the code that asked."""

    source: Family
    as_text: bool = False
    as_blocks: bool = False
    keep_tool_blocks: bool = False
    """The client is the agent's own kind, so its code is used to a list beside tool calls."""
    answer_tool: str | None = None
    """A call of this tool is the JSON answer."""
    unfence: bool = False
    """The JSON has to be dug out of the reply, which therefore can't be streamed."""
    parsed_as: Any = None
    """The schema, when `ChatOpenAI`'s parser will look for `additional_kwargs["parsed"]`."""

    def chunk(self, message: M) -> M:
        if self.parsed_as is not None and "parsed" in message.additional_kwargs:  # Ours comes after the stream.
            extras = {name: value for name, value in message.additional_kwargs.items() if name != "parsed"}
            message = message.model_copy(update={"additional_kwargs": extras})
        return self._reshaped(message)

    def _reshaped(self, message: M) -> M:
        if self.as_text:
            message = _as_text(message, self.source)
        if self.as_blocks and isinstance(message.content, str):
            index = {"index": 0} if isinstance(message, AIMessageChunk) else {}
            blocks = [{"type": "text", "text": message.content, **index}] if message.content else []
            message = message.model_copy(update={"content": blocks})
        return message

    def whole(self, message: BaseMessage) -> BaseMessage:
        calls = getattr(message, "tool_calls", [])
        if calls and self.keep_tool_blocks:
            return message
        if answer := next((call for call in calls if call["name"] == self.answer_tool), None):
            update = {"content": json.dumps(answer["args"]), "tool_calls": [], "additional_kwargs": {}}
            message = message.model_copy(update=update)
        elif self.unfence and not calls and (data := _json_in(message.text)) is not None:
            message = message.model_copy(update={"content": json.dumps(data, ensure_ascii=False)})
        if parsed := self.parsed(message.text):
            message = message.model_copy(update={"additional_kwargs": {**message.additional_kwargs, **parsed}})
        return self._reshaped(message)

    def parsed(self, text: str) -> dict[str, Any]:
        data = _json_in(text) if self.parsed_as is not None else None
        if data is None:
            return {}
        if isinstance(self.parsed_as, type) and issubclass(self.parsed_as, BaseModel):
            try:
                return {"parsed": self.parsed_as.model_validate(data)}
            except ValueError:
                pass  # The agent's own parser reports it.
        return {"parsed": data}


def _json_in(text: str) -> Any:
    try:
        return parse_json_markdown(text, parser=json.loads)
    except ValueError:
        return None


class ChatCall(NamedTuple):
    """The arguments of a chat model's `_generate` or `_stream`."""

    llm: BaseChatModel
    messages: list[BaseMessage]
    stop: list[str] | None
    kwargs: dict[str, Any]


def prepare(
    model: Model | None, call: ChatCall, *, is_async: bool, streaming: bool
) -> tuple[ChatCall, ReplyConverter | None]:
    """The call to make in place of the agent's, and what its reply needs. With no model, neither changes."""
    written = call.llm
    if model is None:
        return call, None
    options = read(written, call.kwargs)
    extras: dict[str, Any] = {}
    if model.instance is not None:
        llm, extras = _clients.unwrapped(model)
    else:
        plain = not (options.tools or options.wants_json or model.prompt_cache) and suits_any_provider(call.messages)
        llm = _clients.client_for(model, written, call.kwargs, is_async=is_async, plain=plain)
    in_blocks = _clients.answers_in_blocks(written, call.kwargs)
    if llm is written:
        rebound = ReboundCall(llm, call.kwargs)
    else:
        rebound = rebind(written, call.kwargs, options, llm, model.label)
    kind = family(rebound.llm)
    messages, stop = call.messages, call.stop
    if _alike(written, rebound.llm, call, rebound) and not (rebound.instruction or rebound.fakes_json):
        as_text = not (in_blocks or (streaming and options.tools) or _uses_provider_features(options, messages))
        converter = ReplyConverter(kind, as_text=as_text and kind != "other", keep_tool_blocks=True)
    else:
        messages = translated(messages, kind, rebound.instruction)
        converter = ReplyConverter(
            kind,
            as_text=True,
            as_blocks=in_blocks,
            answer_tool=rebound.answer_tool,
            unfence=rebound.fakes_json,
            parsed_as=options.schema if family(written) == "openai" else None,
        )
        if not _clients.setting(rebound.llm, {}, "stop", "stop_sequences"):
            stop = stop or _clients.setting(written, {}, "stop", "stop_sequences")
            stop = [stop] if isinstance(stop, str) else stop
    if model.prompt_cache and kind == "bedrock":  # Its client places cache points, also in formats besides Converse.
        extras = {"cache_control": rebound.kwargs.get("cache_control") or {"type": "ephemeral"}}
    return ChatCall(rebound.llm, with_thoughts(messages, kind), stop, {**rebound.kwargs, **extras}), converter


def _alike(written: BaseChatModel, llm: BaseChatModel, call: ChatCall, rebound: ReboundCall) -> bool:
    if llm is written:
        return True
    same_wire = _clients.wire_of(written, call.kwargs, False) == _clients.wire_of(llm, rebound.kwargs, False)
    return type(llm) is type(written) and same_wire and rebound.kwargs.keys() >= call.kwargs.keys() - {"model"}


def _uses_provider_features(options: CallOptions, messages: list[BaseMessage]) -> bool:
    """Built-in tools and cited documents answer in blocks, which the agent's code reads."""
    built_in = any(isinstance(tool, dict) and not tool.keys() & {"function", "input_schema"} for tool in options.tools)
    blocks = (block for message in messages if isinstance(message.content, list) for block in message.content)
    return built_in or any(isinstance(block, dict) and "citations" in block for block in blocks)
