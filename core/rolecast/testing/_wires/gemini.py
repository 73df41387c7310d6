"""Google's generateContent, and embeddings, Google's and OpenAI's."""

from __future__ import annotations

import base64
import json
import math
import random
import re
import struct
from typing import Any
from urllib.parse import unquote

from pydantic.alias_generators import to_snake

from rolecast._engine.domain.records import Usage
from rolecast.testing import _wires as wires
from rolecast.testing._script import Answer, Completion, Message, Refused, Request
from rolecast.testing._wires import Check, one_of, required

_MODES = {"AUTO": "auto", "VALIDATED": "auto", "ANY": "required", "NONE": "none"}
_FOREIGN_SETTINGS = {"max_tokens", "max_completion_tokens", "reasoning_effort", "response_format", "stop", "n"}

_DIMENSIONS = 8


class Gemini(wires.Wire):
    name = "gemini"
    vendor = "google"
    route = re.compile(r"/models/[^/]+:(generateContent|streamGenerateContent)$")
    checks = (
        Check(
            lambda request: request.stream and "alt=sse" not in request.path,
            "This provider streams only server-sent events. Add ?alt=sse.",
        ),
        Check(
            lambda request: not request.body.get("contents"),
            "GenerateContentRequest.contents: contents is not specified",
        ),
        *wires.foreign_to("gemini"),
    )
    plain_checks = (Check(lambda request: _thinks(request.body), "Thinking is not supported by this model."),)

    def read(self, request: Request) -> None:
        body = request.body
        request.model, request.stream = model_in(request.path), ":streamGenerateContent" in request.path
        if system := _get(body, "systemInstruction"):
            request.messages.append(Message("system", wires.text_of(system["parts"])))
        _read_contents(request)
        _read_tools(request)
        config = _get(body, "generationConfig") or {}
        _refuse_unknown(config.keys() & _FOREIGN_SETTINGS, "generation_config")
        request.max_tokens = wires.count(config, "maxOutputTokens") or wires.count(config, "max_output_tokens")
        request.n = wires.count(config, "candidateCount") or wires.count(config, "candidate_count") or 1
        if _get(config, "responseMimeType") == "application/json":
            request.schema = _get(config, "responseJsonSchema") or _get(config, "responseSchema") or {}

    def reportable(self, usage: Usage) -> Usage:
        return super().reportable(usage)._replace(cache_write=0)

    def whole(self, request: Request, answer: Answer) -> dict[str, Any]:
        candidates = [_last(index, choice, choice.text) for index, choice in enumerate(answer.choices)]
        return _response(request, answer, candidates, _usage(answer.usage))

    def events(self, request: Request, answer: Answer) -> list[bytes]:
        so_far = {"promptTokenCount": answer.usage.input, "totalTokenCount": answer.usage.input}
        chunks, endings = [], []
        for index, choice in enumerate(answer.choices):
            *pieces, final = choice.pieces or [""]
            chunks += [_response(request, answer, [_candidate(index, [{"text": text}])], so_far) for text in pieces]
            endings.append(_last(index, choice, final))
        return [wires.event(chunk) for chunk in (*chunks, _response(request, answer, endings, _usage(answer.usage)))]


def model_in(path: str) -> str:
    return unquote(path.partition("?")[0].rpartition("/models/")[2].rpartition(":")[0])


def _get(holder: dict[str, Any], name: str) -> Any:
    """Google takes each field in camel case or snake case."""
    return holder[name] if name in holder else holder.get(to_snake(name))


def _refuse_unknown(names: set[str], where: str) -> None:
    if names:
        raise Refused(f"Invalid JSON payload received. Unknown name \"{min(names)}\" at '{where}'.")


def _thinks(body: dict[str, Any]) -> bool:
    thinking = _get(_get(body, "generationConfig") or {}, "thinkingConfig") or {}
    return bool(_get(thinking, "thinkingBudget") or _get(thinking, "thinkingLevel"))


def _read_contents(request: Request) -> None:
    for content in request.body.get("contents") or ():
        role = one_of(content.get("role") or "user", ("user", "model", "function", "tool"), "contents.role")
        parts = required(content, "parts", "contents")
        results = [result for part in parts if (result := _get(part, "functionResponse"))]
        for result in results:
            wires.add_tool_result(request, result["name"], _result_text(result.get("response")))
        if len(results) < len(parts):
            request.messages.append(Message("assistant" if role == "model" else "user", wires.text_of(parts)))


def _result_text(response: Any) -> str:
    """A result must be an object here, so clients wrap a plain value, which a script wants as on the other wires."""
    if isinstance(response, dict) and list(response) in (["result"], ["output"]):
        (response,) = response.values()
    return response if isinstance(response, str) else json.dumps(response)


def _read_tools(request: Request) -> None:
    for tool in request.body.get("tools") or ():
        _refuse_unknown(tool.keys() & {"type", "name", "function"}, "tools")
        for function in _get(tool, "functionDeclarations") or ():
            schema = _get(function, "parametersJsonSchema") or function.get("parameters")
            wires.add_tool(request, function.get("name"), schema)
    calling = _get(_get(request.body, "toolConfig") or {}, "functionCallingConfig") or {}
    if calling.get("mode"):
        names = [one_of(name, request.tools, "toolConfig") for name in _get(calling, "allowedFunctionNames") or ()]
        mode = _MODES[one_of(calling["mode"].upper(), _MODES, "toolConfig.mode")]
        wires.choose_tool(request, mode, names[0] if len(names) == 1 and mode == "required" else None)


def _candidate(index: int, parts: list[dict[str, Any]]) -> dict[str, Any]:
    return {"index": index, "content": {"role": "model", "parts": parts}}


def _last(index: int, choice: Completion, text: str) -> dict[str, Any]:
    parts: list[dict[str, Any]] = [{"text": text}] if text or not choice.tool_calls else []
    parts += [{"functionCall": {"name": call.name, "args": json.loads(call.as_text)}} for call in choice.tool_calls]
    if choice.state_field:
        parts[-len(choice.tool_calls)]["thoughtSignature"] = choice.state
    return _candidate(index, parts) | {"finishReason": "MAX_TOKENS" if choice.truncated else "STOP"}


def _response(
    request: Request, answer: Answer, candidates: list[dict[str, Any]], usage: dict[str, int]
) -> dict[str, Any]:
    return {"candidates": candidates, "usageMetadata": usage, "modelVersion": request.model, "responseId": answer.id}


def _usage(usage: Usage) -> dict[str, int]:
    counts = {
        "promptTokenCount": usage.input,
        "cachedContentTokenCount": usage.cache_read,
        "candidatesTokenCount": usage.output - usage.reasoning,
        "thoughtsTokenCount": usage.reasoning,
        "totalTokenCount": usage.input + usage.output,
    }
    return {name: tokens for name, tokens in counts.items() if tokens}


class Embeddings(wires.Wire):
    name = "embeddings"
    route = re.compile(r"/embeddings$")

    def read(self, request: Request) -> None:
        wires.read_model(request)
        given = request.body.get("input")
        if not given:
            raise Refused("'input' must be a string or an array, and not empty.", "input")
        wires.count(request.body, "dimensions")
        texts = [given] if isinstance(given, str) or isinstance(given[0], int) else given
        request.messages = [Message("user", str(text)) for text in texts]

    def reportable(self, usage: Usage) -> Usage:
        return Usage(usage.input)

    def whole(self, request: Request, answer: Answer) -> dict[str, Any]:
        data = []
        for index, (_, text) in enumerate(request.messages):
            vector = _vector(text, request.body.get("dimensions"))
            packed = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
            embedding = packed if request.body.get("encoding_format") == "base64" else vector
            data.append({"object": "embedding", "index": index, "embedding": embedding})
        usage = {"prompt_tokens": answer.usage.input, "total_tokens": answer.usage.input}
        return {"object": "list", "model": request.model, "data": data, "usage": usage}


class GeminiEmbeddings(Embeddings):
    """Like Google's own, it bills the input and reports no usage."""

    vendor = "google"
    route = re.compile(r"/models/[^/]+:(embedContent|batchEmbedContents)$")

    def read(self, request: Request) -> None:
        request.model = model_in(request.path)
        request.messages = [Message("user", wires.text_of(item["content"]["parts"])) for item in _items(request)]

    def whole(self, request: Request, answer: Answer) -> dict[str, Any]:
        pairs = zip(request.messages, _items(request), strict=True)
        vectors = [{"values": _vector(message.text, item.get("outputDimensionality"))} for message, item in pairs]
        return {"embeddings": vectors} if "requests" in request.body else {"embedding": vectors[0]}


def _items(request: Request) -> list[dict[str, Any]]:
    return list(request.body.get("requests", [request.body]))


def _vector(text: str, dimensions: int | None) -> list[float]:
    draw = random.Random(text.encode(errors="replace"))
    values = [draw.gauss() for _ in range(dimensions or _DIMENSIONS)]
    length = math.hypot(*values)
    return [value / length for value in values]
