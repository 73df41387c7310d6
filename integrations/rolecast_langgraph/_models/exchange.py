"""One LangChain chat model call, as the call path sees it."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Self

from langchain_core.messages import AIMessageChunk, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from rolecast import Model
from rolecast.plugin import Answer, ChosenClient, ClientExchange, Instructions, Outcome, Prompt, Request
from rolecast_langgraph._models import answers, call_options, dialogue, fingerprint, formats
from rolecast_langgraph._models.preparing import ChatCall, PreparedCall, prepare

_SPEAKERS = {"system": "system", "human": "user"}


class LangChainExchange(ClientExchange):
    """Its items are a `ChatResult`, or chunks. A model that can't stream gives a result even when asked for chunks."""

    def __init__(self, call: ChatCall, run_manager: Any, *, is_async: bool, streaming: bool) -> None:
        super().__init__(streaming=streaming, is_async=is_async)
        self._written, self._run_manager, self._wants_stream = call, run_manager, streaming
        self._prepared = PreparedCall(call)

    def pick(self, model: Model | None) -> ChosenClient:
        self._prepared = prepare(model, self._written, is_async=self.is_async, streaming=self._wants_stream)
        call = self._prepared.call
        is_own = call.llm is self._written.llm
        self.streaming = self._wants_stream and not self._prepared.whole_only
        if self.streaming and not is_own:
            self.streaming = call.llm._should_stream(async_api=self.is_async, **{**call.kwargs, "stream": True})
        over_http = formats.wire_of(call.llm, call.kwargs, self.is_async) is not None
        return ChosenClient(call.llm, over_http, needs_wire=is_own and model is not None and model.instance is None)

    def describe(self, model: Model | None) -> Request:
        llm, messages, stop, kwargs = self._prepared.call
        asked = {"stop": stop, "streams": self.streaming, "kwargs": kwargs}
        return Request(
            model=model.id if model and model.instance is None else formats.model_name(llm),
            provider=(model and model.provider) or formats.provider_of(llm),
            endpoint=formats.endpoint_of(llm),
            fingerprint=lambda: fingerprint.fingerprint(llm, messages, asked),
            input_tokens=lambda: fingerprint.size(messages, kwargs),
            max_output_tokens=formats.max_tokens(llm, kwargs),
            settings=type(llm).__qualname__,
            stream=self.streaming,
            can_limit=formats.with_max_tokens(llm, kwargs, 1) is not None,
            messages=lambda: convert_to_openai_messages(messages),
        )

    def call(self) -> Any:
        llm, messages, stop, kwargs = self._prepared.call
        if limited := self.output_limit and formats.with_max_tokens(llm, kwargs, self.output_limit):
            llm, kwargs = limited
        if self._wants_stream and not self.streaming:
            kwargs = {name: value for name, value in kwargs.items() if name != "stream"}
        method = ("_a" if self.is_async else "_") + ("stream" if self.streaming else "generate")
        if self._run_manager is not None and _takes_run_manager(type(llm), method):
            kwargs = {**kwargs, "run_manager": self._run_manager}
        return getattr(llm, method)(messages, stop=stop, **kwargs)

    def send(self) -> Outcome[Any]:
        if limiter := self._own_limiter():
            limiter.acquire(blocking=True)
        return super().send()

    async def asend(self) -> Outcome[Any]:
        if limiter := self._own_limiter():
            await limiter.aacquire(blocking=True)
        return await super().asend()

    def _own_limiter(self) -> Any:
        """A candidate object's rate limiter. LangChain has already waited for the agent's own."""
        limiter = self.chosen.client.rate_limiter
        return None if limiter is self._written.llm.rate_limiter else limiter

    def answer_of(self, items: list[Any]) -> Answer:
        answer = answers.answer_of(self._result_of(items), streamed=self.streaming)
        answer.reply = lambda: dialogue.reply_of(items if self.streaming else items[0].generations[:1])
        return answer

    def ends(self, item: Any) -> bool:
        return getattr(item.message, "chunk_position", None) == "last" or bool(answers.stop_reasons(item))

    def chars_in(self, item: Any) -> int:
        return answers.length(item.message)

    def dump(self, items: list[Any]) -> bytes | None:
        return answers.payload_of(self._result_of(items))

    def load(self, payload: bytes) -> list[Any]:
        result = answers.replayed(payload)
        return list(result.generations) if self.streaming else [result]

    def _result_of(self, items: list[Any]) -> ChatResult:
        return ChatResult(generations=items) if self.streaming else items[0]

    def written_model(self) -> str:
        return formats.model_name(self._written.llm)

    def instructions(self) -> Instructions:
        call = self._written
        messages = [
            {"role": _SPEAKERS.get(each.type, getattr(each, "role", None)), "content": each.text}
            for each in call.messages
        ]
        return Instructions.read(messages, call_options.read(call.llm, call.kwargs).tool_names())

    def prompt(self) -> Prompt:
        return dialogue.prompt_of(self._written)

    def for_draft(self) -> Self:
        draft = super().for_draft()
        draft._run_manager = None  # Or its tokens would reach the agent's callbacks.
        return draft

    def for_agent(self, item: Any) -> Any:
        converter = self._prepared.converter
        if self.streaming:
            message = item.message.model_copy()  # LangChain writes its run's id on it, which mustn't be cached.
            return ChatGenerationChunk(
                message=converter.chunk(message) if converter else message, generation_info=item.generation_info
            )
        if converter is None:
            return item
        generations = [
            ChatGeneration(message=converter.whole(one.message), generation_info=one.generation_info)
            for one in item.generations
        ]
        return ChatResult(generations=generations, llm_output=item.llm_output)

    def after_stream(self, items: list[Any]) -> list[Any]:
        """What `ChatOpenAI`'s parser looks for."""
        converter = self._prepared.converter
        parsed = converter and converter.parsed("".join(chunk.text for chunk in items))
        return [ChatGenerationChunk(message=AIMessageChunk(content="", additional_kwargs=parsed))] if parsed else []


@functools.lru_cache(maxsize=256)
def _takes_run_manager(kind: type, method: str) -> bool:
    return "run_manager" in inspect.signature(getattr(kind, method)).parameters or method.endswith("stream")
