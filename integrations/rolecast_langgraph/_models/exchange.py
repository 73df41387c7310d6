"""One LangChain chat model call, as the call path sees it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from rolecast import Model
from rolecast.plugin import (
    Answer,
    Exchange,
    Fault,
    Instructions,
    Message,
    Outcome,
    Prompt,
    Reply,
    Request,
    Stream,
    fault_of,
)
from rolecast_langgraph._models import answers, call_options, dialogue, fingerprint, formats
from rolecast_langgraph._models.aim import ChatCall, PreparedCall, aimed_at
from rolecast_langgraph._models.streams import ChunkRelay, converted

_SPEAKERS = {"system": "system", "human": "user"}


class LangChainExchange(Exchange[Any]):
    """Gives the agent a `ChatResult` or, if `streaming`, an iterator of chunks."""

    level = "framework"

    def __init__(self, call: ChatCall, run_manager: Any, *, is_async: bool, streaming: bool) -> None:
        self._written, self._run_manager = call, run_manager
        self._is_async, self._streaming = is_async, streaming
        self._aimed = PreparedCall(call)
        self._on_wire = False
        self._output_limit: int | None = None
        self.streams = streaming
        """Whether the model that answers sends chunks of its own."""

    @property
    def answering(self) -> BaseChatModel:
        return self._aimed.call.llm

    def aim(self, model: Model | None) -> Request:
        self._aimed = aimed_at(model, self._written, is_async=self._is_async, streaming=self._streaming)
        call = self._aimed.call
        llm, delegated = call.llm, call.llm is not self._written.llm
        self._on_wire = formats.wire_of(llm, call.kwargs, self._is_async) is not None
        self.streams = self._streaming and not self._aimed.whole_only and self._can_stream(call)
        asked = {"stop": call.stop, "streams": self.streams, "kwargs": call.kwargs}
        named = model is not None and model.instance is None
        return Request(
            model=model.id if model and named else formats.model_name(llm),
            provider=(model and model.provider) or formats.provider_of(llm),
            endpoint=formats.endpoint_of(llm),
            fingerprint=lambda: None if self._on_wire else fingerprint.fingerprint(llm, call.messages, asked),
            input_tokens=lambda: fingerprint.size(call.messages, call.kwargs),
            max_output_tokens=formats.max_tokens(llm, call.kwargs),
            swapped=delegated or not named,
            on_wire=self._on_wire,
            settings=type(llm).__qualname__,
            stream=self.streams,
            can_limit=not self._on_wire and formats.with_max_tokens(llm, call.kwargs, 1) is not None,
            messages=lambda: convert_to_openai_messages(call.messages),
        )

    def limit_output(self, tokens: int | None) -> None:
        self._output_limit = tokens

    def _to_send(self) -> ChatCall:
        call = self._aimed.call
        limited = self._output_limit and formats.with_max_tokens(call.llm, call.kwargs, self._output_limit)
        return ChatCall(limited[0], call.messages, call.stop, limited[1]) if limited else call

    def written_model(self) -> str:
        return formats.model_name(self._written.llm)

    def instructions(self) -> Instructions:
        call = self._written
        messages = [
            {"role": _SPEAKERS.get(each.type, getattr(each, "role", None)), "content": each.text}
            for each in call.messages
        ]
        return Instructions.read(messages, call_options.read(call.llm, call.kwargs).tool_names())

    def send(self) -> Outcome[Any]:
        call = self._to_send()
        if limiter := self._own_limiter():
            limiter.acquire(blocking=True)
        try:
            if not self.streams:
                return self._reply(call.llm._generate(call.messages, stop=call.stop, **self._arguments("_generate")))
            chunks = iter(call.llm._stream(call.messages, stop=call.stop, **self._arguments("_stream")))
            relay = ChunkRelay(next(chunks, None), self._aimed.converter, self._on_wire)
        except Exception as error:
            return self._fault(error)
        return Stream(functools.partial(relay.run, chunks), relay.so_far)

    async def asend(self) -> Outcome[Any]:
        call = self._to_send()
        if limiter := self._own_limiter():
            await limiter.aacquire(blocking=True)
        try:
            if not self.streams:
                return self._reply(
                    await call.llm._agenerate(call.messages, stop=call.stop, **self._arguments("_agenerate"))
                )
            chunks = aiter(call.llm._astream(call.messages, stop=call.stop, **self._arguments("_astream")))
            relay = ChunkRelay(await anext(chunks, None), self._aimed.converter, self._on_wire)
        except Exception as error:
            return self._fault(error)
        return Stream(functools.partial(relay.arun, chunks), relay.so_far)

    def untouched(self) -> Any:
        """What the model's own method returns, for a call that is no business of ours."""
        method = ("_a" if self._is_async else "_") + ("stream" if self._streaming else "generate")
        call = self._written
        return getattr(call.llm, method)(call.messages, stop=call.stop, **self._arguments(method))

    def replay(self, payload: bytes) -> Any:
        result = answers.replayed(payload)
        if not self.streams:
            return self._response(result)
        chunks = [one for one in result.generations if isinstance(one, ChatGenerationChunk)]
        return self._iterator(converted(chunks, self._aimed.converter))

    def reread(self, payload: bytes) -> Answer:
        return answers.answer_of(answers.replayed(payload), streamed=self.streams)

    def prompt(self) -> Prompt:
        return dialogue.prompt_of(self._written)

    def for_draft(self) -> Self:
        draft = super().for_draft()
        draft._run_manager = None  # Or its tokens would reach the agent's callbacks.
        return draft

    def read(self, response: Any) -> tuple[Any, Message]:
        if not self._streaming:
            return response, dialogue.reply_of(response.generations, streamed=False)
        chunks = list(response)
        return self._iterator(chunks), dialogue.reply_of(chunks, streamed=True)

    async def aread(self, response: Any) -> tuple[Any, Message]:
        return self.read([chunk async for chunk in response] if self._streaming else response)

    def _can_stream(self, call: ChatCall) -> bool:
        if call.llm is self._written.llm:
            return True
        return call.llm._should_stream(async_api=self._is_async, **{**call.kwargs, "stream": True})

    def _own_limiter(self) -> Any:
        """A candidate object's rate limiter. LangChain has already waited for the agent's own."""
        limiter = self.answering.rate_limiter
        return None if limiter is self._written.llm.rate_limiter else limiter

    def _arguments(self, method: str) -> dict[str, Any]:
        kwargs = self._to_send().kwargs
        if self._streaming and not self.streams:
            kwargs = {name: value for name, value in kwargs.items() if name != "stream"}
        if self._run_manager is None or not _takes_run_manager(type(self.answering), method):
            return kwargs
        return {**kwargs, "run_manager": self._run_manager}

    def _fault(self, error: Exception) -> Fault[Any]:
        if self._on_wire or (fault := fault_of(error)) is None:
            raise error
        return fault

    def _reply(self, result: ChatResult) -> Reply[Any]:
        return Reply(self._response(result), answers.answer_of(result))

    def _response(self, result: ChatResult) -> Any:
        if converter := self._aimed.converter:
            generations = [
                ChatGeneration(message=converter.whole(one.message), generation_info=one.generation_info)
                for one in result.generations
            ]
            result = ChatResult(generations=generations, llm_output=result.llm_output)
        return self._iterator(answers.as_chunks(result)) if self._streaming else result

    def _iterator(self, chunks: Iterable[ChatGenerationChunk]) -> Iterator[Any] | AsyncIterator[Any]:
        async def one_by_one() -> AsyncIterator[ChatGenerationChunk]:
            for chunk in chunks:
                yield chunk

        return one_by_one() if self._is_async else iter(chunks)


@functools.lru_cache(maxsize=256)
def _takes_run_manager(kind: type, method: str) -> bool:
    return "run_manager" in inspect.signature(getattr(kind, method)).parameters or method.endswith("stream")
