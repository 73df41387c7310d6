"""One intercepted HTTP request, as the call path sees it."""

from __future__ import annotations

import datetime
import functools
import time
from typing import Any

from rolecast import Model
from rolecast._adapters import (
    Answer,
    ErrorResponse,
    Exchange,
    Fault,
    FaultKind,
    Instructions,
    Message,
    OpenStream,
    Outcome,
    Prompt,
    Reply,
    Request,
    Resend,
    Stream,
    owns_retries,
    redact,
)
from rolecast.plugin import Tool, in_trial
from rolecast_http import _adapting, _replies, _requests, _routes
from rolecast_http._adapting import Adapter, OutputLimit
from rolecast_http._formats import tools_of
from rolecast_http._json import get, parse
from rolecast_http._replies import EventRelay, Failure, Preview, ReplyBody, Upstream, relayed, with_body
from rolecast_http._requests import offered_in, prompt_of
from rolecast_http._routes import ApiRoute, Transport, sending
from rolecast_http._targets import RequestBuilder, Target, target_for

_SUCCESS = range(200, 300)


def read_call(route: ApiRoute, content: bytes) -> Target | None:
    """The call as written, or None if this body isn't a model call."""
    body = parse(content)
    if not isinstance(body, dict) or not route.format.is_call(body):
        return None
    name = route.model or body.get("model") or get(body, "prompt.id")
    if name is None and route.action == "/chat/completions":
        name = "default"  # A server of one model needs no name.
    return Target(route, name, route.provider, body) if isinstance(name, str) else None


class WireExchange(Exchange[Any]):
    """A model call as an HTTP request, which it rewrites for the chosen model and adapts after a refusal."""

    def __init__(self, sender: Transport, request: Any, written: Target) -> None:
        self._sender = sender
        self._original = request
        self._written = written
        self.swappable = written.route.format.kind == "chat"
        self._builder: RequestBuilder
        self._adapter: Adapter
        self._limit: OutputLimit
        self._request = request
        self._started = 0.0

    def request_for(self, model: Model | None) -> Request:
        target = self._written if model is None else target_for(model, self._written, self._original.headers)
        self._builder = RequestBuilder(self._sender.library, self._original, self._written, target)
        self._adapter = Adapter(target)
        return self._facts()

    def written_model(self) -> str:
        return self._written.model

    def tools(self) -> list[Tool | str]:
        return offered_in(self._written.body)

    def instructions(self) -> Instructions:
        form, body = self._written.route.format, self._written.body
        return Instructions.read(form.prompt(body), form.tool_names(body))

    def limit_output(self, tokens: int | None) -> None:
        self._limit.tokens = tokens

    @property
    def _is_limited(self) -> bool:
        return self._limit.tokens is not None

    def _facts(self, *, same_body: bool = False) -> Request:
        target, body = self._builder.target, self._adapter.body
        if not same_body:
            self._limit = OutputLimit(target, body)
        form, limit = target.route.format, self._limit
        hidden_input, size = (
            form.has_hidden_input(body),
            _requests.InputSize(body, self._original.content, target.model),
        )
        return Request(
            model=target.model,
            provider=target.provider,
            endpoint=target.route.base,
            fingerprint=self._builder.fingerprint,
            input_tokens=size.bound,
            max_output_tokens=limit.bound,
            kind=form.kind,
            messages=lambda: form.prompt(body),
            settings=form.settings(body),
            terms=form.terms_in(body),
            presumed_tokens=size.presumed,
            digested=True,
            tools=tools_of(body),
            hidden_input=hidden_input,
            unbounded_input=hidden_input or not size.is_bounded,
            stream=bool(body.get("stream")) or "stream" in target.route.action,
            can_limit=limit.can_be_set,
            choices=limit.choices,
            thinking_tokens=limit.thinking_tokens,
        )

    def send(self) -> Outcome[Any]:
        if self._adapter.catch_up():
            return Resend(self._facts())
        response: Any = None
        outcome, token = None, sending.set(True)
        try:
            response = self._start()
            if not self._is_stream(response):
                response.read()
                return self._read(response)
            chunks, preview = response.iter_bytes(), self._adapter.preview()
            while preview.wants_more:
                preview.feed(next(chunks, None))
            outcome = self._stream(response, chunks, preview, is_async=False)
            return outcome
        except Exception as error:
            return self._lost(error, response)
        finally:
            sending.reset(token)
            if _is_left_open(response, outcome):
                response.close()

    async def asend(self) -> Outcome[Any]:
        if self._adapter.catch_up():
            return Resend(self._facts())
        response: Any = None
        outcome, token = None, sending.set(True)
        try:
            response = await self._start()
            if not self._is_stream(response):
                await response.aread()
                return self._read(response)
            chunks, preview = response.aiter_bytes(), self._adapter.preview()
            while preview.wants_more:
                preview.feed(await anext(chunks, None))
            outcome = self._stream(response, chunks, preview, is_async=True)
            return outcome
        except Exception as error:
            return self._lost(error, response)
        finally:
            sending.reset(token)
            if _is_left_open(response, outcome):
                await response.aclose()

    def replay(self, payload: bytes) -> Any:
        self._adapter.keep_reasoning(self._cached(payload))
        return _replies.unpack(self._sender.library, payload, self._original)

    def reread(self, payload: bytes) -> Answer | None:
        body = self._cached(payload)
        if not body.is_reply():
            return None
        answer = body.answer()
        answer.adaptations = _replies.adaptations_of(payload)
        return answer

    def prompt(self) -> Prompt | None:
        return prompt_of(self._written.route.format, self._written.body) if self.swappable else None

    def read(self, response: Any) -> tuple[Any, Message]:
        response.read()
        return self._unread(response)

    async def aread(self, response: Any) -> tuple[Any, Message]:
        await response.aread()
        return self._unread(response)

    def _unread(self, response: Any) -> tuple[Any, Message]:
        body = ReplyBody(self._builder.target.route.format, response.content, streamed=self._is_stream(response))
        return self._with_content(response, body.content), body.message()

    def _with_content(self, response: Any, content: bytes) -> Any:
        """A response like this one, which the agent can read from its start."""
        library = self._sender.library
        fresh = with_body(library, response, library.ByteStream(content))
        fresh.elapsed = self._elapsed()
        return fresh

    def _elapsed(self) -> datetime.timedelta:
        return datetime.timedelta(seconds=time.perf_counter() - self._started if self._started else 0)

    def _cached(self, payload: bytes) -> ReplyBody:
        form = self._builder.target.route.format
        return ReplyBody(form, _replies.content_of(payload), streamed=_replies.is_stream(payload))

    def _start(self) -> Any:
        self._request = self._builder.build(self._limit.limited_body())
        self._started = time.perf_counter()
        return self._sender.start(self._request, rekeyed=self._builder.target.headers is not None)

    def _is_stream(self, response: Any) -> bool:
        if response.status_code not in _SUCCESS or not self.swappable:
            return False
        content_type = response.headers.get("content-type", "")
        return "event-stream" in content_type or (bool(self._adapter.body.get("stream")) and "json" not in content_type)

    def _stream(self, response: Any, chunks: Any, preview: Preview, is_async: bool) -> Outcome[Any]:
        target, adapter, ahead = self._builder.target, self._adapter, preview.body()
        if preview.ended:
            if (answer := ahead.answer()).cut_off:
                if self._is_limited:  # Nobody has seen any of it, so the call path can ask again as for a whole reply.
                    return Reply(self._with_content(response, ahead.content), self._concluded(answer, ahead))
                if adapter.makes_room(ahead, answer.usage):
                    return Resend(self._facts(), answer)
            ahead = adapter.mended(ahead)
        adapter.accepted()
        describe = functools.partial(_describe, target, self._request)
        relay = EventRelay(target.route.format, adapter.body, adapter.hides_usage, describe)
        upstream = Upstream(response, chunks, ahead.content, self._conclude_stream)
        elapsed = self._elapsed()

        def open_stream(call: OpenStream) -> Any:
            relayed_response = relayed(self._sender.library, upstream, relay, is_async, call)
            relayed_response.elapsed = elapsed
            return relayed_response

        return Stream(open_stream, relay.so_far)

    def _conclude_stream(self, relay: EventRelay) -> Answer | Failure:
        answer, body = relay.whole()
        self._concluded(answer, body)
        if answer.cut_off and not self._is_limited and self._adapter.makes_room(body, answer.usage) and in_trial():
            # As after any cut stream, the trial is run again.
            return _describe(self._builder.target, self._request, "had too few tokens left after reasoning."), "outage"
        return answer

    def _read(self, response: Any) -> Outcome[Any]:
        content, form, adapter = response.content, self._builder.target.route.format, self._adapter
        # httpx's stream refers back to its response, which would keep the prompt until a full garbage collection.
        response.stream = self._sender.library.ByteStream(content)
        if response.status_code not in _SUCCESS:
            error = ErrorResponse.read(content, response.status_code, response.headers)
            return self._learn(error) or self._refused(response, error)
        body = ReplyBody(form, content, streamed=False)
        if not body.is_reply():
            fault = self._refused(
                response, ErrorResponse.read("The body is not a model's reply.", 502, response.headers)
            )
            fault.in_doubt = True
            return fault
        answer = body.answer()
        if found := body.read().error:
            error = ErrorResponse.read(found, None, response.headers)
            if not answer.usage and (resend := self._learn(error)):
                return resend
            fault = self._refused(response, error)
            answer.cut_off, answer.reply = False, None
            fault.billed = answer if answer.usage else None
            return fault
        if answer.cut_off and not self._is_limited and adapter.makes_room(body, answer.usage):
            return Resend(self._facts(), answer)
        adapter.accepted()
        if (mended := adapter.mended(body)) is not body:
            response = self._with_content(response, mended.content)
        return Reply(response, self._concluded(answer, mended))

    def _learn(self, error: ErrorResponse) -> Resend | None:
        """The call to send instead, if there is one that may avoid the error."""
        if self._is_limited and _adapting.ran_out_of_room(error):
            return Resend(self._facts(same_body=True), Answer(None, cut_off=True))
        if self._limit.learn(error):
            return Resend(self._facts(same_body=True))
        return Resend(self._facts()) if self._adapter.learn(error) else None

    def _concluded(self, answer: Answer, body: ReplyBody) -> Answer:
        self._adapter.keep_reasoning(body)
        answer.adaptations = self._adapter.made
        answer.payload = functools.partial(_replies.pack, body.content, body.streamed, answer.adaptations)
        return answer

    def _refused(self, response: Any, error: ErrorResponse) -> Fault[Any]:
        if owns_retries():  # They are over by the time that an SDK sees this.
            response.headers["x-should-retry"] = "false"
        what = f"answered {response.status_code}: {error.message or error.code or response.reason_phrase}"
        message = _describe(self._builder.target, self._request, what)
        return Fault(
            error.kind, message, response=response, retry_after=error.retry_after, in_doubt=error.gateway_gave_up
        )

    def _lost(self, error: Exception, response: Any) -> Fault[Any]:
        if isinstance(error, self._sender.library.HTTPStatusError):  # A response hook called raise_for_status().
            refusal = error.response
            fault = self._refused(refusal, ErrorResponse.read("", refusal.status_code, refusal.headers))
            fault.error = error
            return fault
        if (loss := self._sender.loss(error)) is None:
            raise error
        kind: FaultKind = "outage"
        what = f"gave no answer ({type(error).__name__}: {error})" if str(error) else f"gave no answer ({error!r})"
        if loss == "invalid":
            # The text of these may quote a header.
            kind, what = "fatal", f"can't be called ({type(error).__name__}). Check its URL, key and headers."
        # A provider that has the request works on, and bills, although the client stopped waiting.
        worked = loss == "timeout" if response is None else response.is_success
        billed = Answer(None) if worked else None
        in_doubt = response is None and loss not in ("invalid", "unsent")
        message = _describe(self._builder.target, self._request, what)
        if "x-stainless-lang" in self._request.headers and owns_retries() and not in_trial():
            # Anthropic's SDK, and OpenAI's until lately, would retry any exception and so hold up the failover.
            headers, body = {"x-should-retry": "false"}, {"error": {"message": message}}
            bad_gateway = self._sender.library.Response(502, headers=headers, json=body, request=self._original)
            return Fault(kind, message, response=bad_gateway, billed=billed, in_doubt=in_doubt)
        return Fault(kind, message, error=error, billed=billed, in_doubt=in_doubt)


def _is_left_open(response: Any, outcome: Outcome[Any] | None) -> bool:
    """Reading a response to its end closes it, and so does the agent that gets it as a stream."""
    return response is not None and not response.is_closed and not isinstance(outcome, Stream)


def _describe(target: Target, request: Any, what: str) -> str:
    return f"{target.model} at {target.route.base} {redact(what, _routes.secrets_of(request, target.route))}"
