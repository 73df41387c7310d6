"""One HTTP request as the call path sees it: an intercepted one, or a question of rolecast's own."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import inspect
import time
from typing import Any

import httpx

from rolecast import Model, RolecastError, Unavailable, UsageError
from rolecast._adapters import (
    Answer,
    ErrorResponse,
    Exchange,
    Fault,
    FaultKind,
    Instructions,
    Message,
    Outcome,
    Prompt,
    Reply,
    Request,
    Resend,
    Stream,
    as_continued,
    keep_for_continuation,
    owns_retries,
    perform,
    redact,
    worth_keeping,
)
from rolecast.plugin import Tool, active, in_trial
from rolecast_http import _adapting, _replies, _requests, _routes
from rolecast_http._adapting import Adapter, OutputLimit
from rolecast_http._formats import tools_of
from rolecast_http._json import Body, dump, get, parse
from rolecast_http._replies import EventRelay, Failure, Preview, ReplyBody, relayed_body_class
from rolecast_http._routes import ApiRoute, Sender, Transport, sending
from rolecast_http._targets import Target, fingerprint, request_to, target_for

_SUCCESS = range(200, 300)
_PATHS = {"chat": "/chat/completions", "messages": "/messages", "gemini": "/models/unnamed:generateContent"}
_QUESTION_LIMIT = 4096  # Anthropic's format demands a limit, and every model accepts this one.
_refuse_schemas: set[Model] = set()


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
        self._headers = _routes.steady(request.headers)
        _routes.remember(self._headers)
        self._adapter: Adapter
        self._limit: OutputLimit
        self._request = request
        self._started = 0.0
        # Only Responses and Interactions, whose turns are their `input`, can be continued.
        self._continues = written.route.format.turns == "input"
        self._kept = worth_keeping(self.instructions) if self._continues else None

    def request_for(self, model: Model | None) -> Request:
        self._target = self._written if model is None else target_for(model, self._written, self._headers, self.lesson)
        self._adapter = Adapter(self._target)
        return self._facts()

    def written_model(self) -> str:
        return self._written.model

    def tools(self) -> list[Tool | str]:
        return _requests.offered_in(self._written.body)

    def instructions(self) -> Instructions:
        form, body = self._written.route.format, self._written.body
        own = Instructions.read(form.prompt(body), _requests.tool_names(body))
        return as_continued(own, body) if self._continues else own

    def limit_output(self, tokens: int | None) -> None:
        self._limit.tokens = tokens

    @property
    def _is_limited(self) -> bool:
        return self._limit.tokens is not None

    def _facts(self, *, same_body: bool = False) -> Request:
        target, body = self._target, self._adapter.body
        if not same_body:
            self._limit = OutputLimit(target, body)
        form, limit = target.route.format, self._limit
        hidden_input = form.has_hidden_input(body)
        size = _requests.InputSize(body, self._original.content, target.model)
        return Request(
            model=target.model,
            provider=target.provider,
            endpoint=target.route.base,
            fingerprint=functools.partial(fingerprint, target, self._headers),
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
            outcome = self._stream(response, chunks, preview)
            return outcome
        except Exception as error:
            return self._lost(error, response)
        finally:
            sending.reset(token)
            if _is_left_open(response, outcome):
                response.close()

    async def asend(self) -> Outcome[Any]:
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
            outcome = self._stream(response, chunks, preview)
            return outcome
        except Exception as error:
            return self._lost(error, response)
        finally:
            sending.reset(token)
            if _is_left_open(response, outcome):
                await response.aclose()

    def replay(self, payload: bytes) -> Any:
        library, (body, _) = self._sender.library, _replies.unpack(self._target.route.format, payload)
        self._keep(body)
        headers = [(b"content-type", body.content_type)]
        stream = library.ByteStream(self._adapter.shown(body))
        response = library.Response(200, headers=headers, stream=stream, request=self._original)
        response.elapsed = datetime.timedelta(0)
        return response

    def reread(self, payload: bytes) -> Answer | None:
        body, adaptations = _replies.unpack(self._target.route.format, payload)
        if not body.is_reply():
            return None
        answer = body.answer()
        answer.adaptations = adaptations
        return answer

    def prompt(self) -> Prompt | None:
        return _requests.prompt_of(self._written.route.format, self._written.body) if self.swappable else None

    def read(self, response: Any) -> tuple[Any, Message]:
        return self._unread(response, response.read())

    async def aread(self, response: Any) -> tuple[Any, Message]:
        return self._unread(response, await response.aread())

    def _unread(self, response: Any, content: bytes) -> tuple[Any, Message]:
        body = ReplyBody(self._target.route.format, content, streamed=self._is_stream(response))
        return self._with_body(response, content), body.message()

    def _with_body(self, original: Any, body: Any) -> Any:
        """The same response, unread, with other bytes or a stream of them, which are already decompressed."""
        response = self._sender.library.Response(
            original.status_code,
            headers=original.headers,
            stream=self._sender.library.ByteStream(body) if isinstance(body, bytes) else body,
            request=original.request,
            extensions=original.extensions,
            history=original.history,
        )
        for name in ("content-encoding", "content-length"):
            if name in response.headers:
                del response.headers[name]
        response.elapsed = datetime.timedelta(seconds=time.perf_counter() - self._started if self._started else 0)
        return response

    def _start(self) -> Any:
        target, body = self._adapter.outgoing(self._limit.limited_body())
        self._request = request_to(target, body, self._sender.library, self._original, self._written)
        self._started = time.perf_counter()
        return self._sender.start(self._request, rekeyed=self._target.headers is not None)

    def _is_stream(self, response: Any) -> bool:
        if response.status_code not in _SUCCESS or not self.swappable:
            return False
        content_type = response.headers.get("content-type", "")
        return "event-stream" in content_type or (bool(self._adapter.body.get("stream")) and "json" not in content_type)

    def _stream(self, response: Any, chunks: Any, preview: Preview) -> Outcome[Any]:
        target, adapter, ahead = self._target, self._adapter, preview.body()
        if preview.ended:
            if (answer := ahead.answer()).cut_off:
                if self._is_limited:  # Nobody has seen any of it, so the call path can ask again as for a whole reply.
                    return Reply(self._with_body(response, adapter.shown(ahead)), self._concluded(answer, ahead))
                if adapter.makes_room(ahead, answer.usage):
                    return Resend(self._facts(), answer)
            ahead = adapter.mended(ahead)
        adapter.accepted()
        relay = EventRelay(target.route.format, adapter.body, adapter.hides_usage, adapter.shown_events())
        body_class = relayed_body_class(self._sender.library)
        body_for = functools.partial(body_class, response, chunks, ahead.content, relay, self._conclude_stream)
        return Stream(lambda call: self._with_body(response, body_for(call)), relay.so_far)

    def _conclude_stream(self, relay: EventRelay) -> Answer | Failure:
        if relay.failure:
            what, kind = relay.failure
            return self._describe(what), kind
        answer, body = relay.whole()
        self._concluded(answer, body)
        if answer.cut_off and not self._is_limited and self._adapter.makes_room(body, answer.usage) and in_trial():
            # As after any cut stream, the trial is run again.
            return self._describe("had too few tokens left after reasoning."), "outage"
        return answer

    def _read(self, response: Any) -> Outcome[Any]:
        content, adapter = response.content, self._adapter
        # httpx's stream refers back to its response, which would keep the prompt until a full garbage collection.
        response.stream = self._sender.library.ByteStream(content)
        if response.status_code not in _SUCCESS:
            error = ErrorResponse.read(content, response.status_code, response.headers)
            return self._learn(error) or self._refused(response, error)
        body = adapter.received(content)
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
        mended = adapter.mended(body)
        if (shown := adapter.shown(mended)) is not content:
            response = self._with_body(response, shown)
            response.headers["content-type"] = mended.content_type.decode()
        return Reply(response, self._concluded(answer, mended))

    def _learn(self, error: ErrorResponse) -> Resend | None:
        """The call to send instead, if there is one that may avoid the error."""
        if self._is_limited and _adapting.ran_out_of_room(error):
            return Resend(self._facts(same_body=True), Answer(None, cut_off=True))
        if self._limit.learn(error):
            return Resend(self._facts(same_body=True))
        return Resend(self._facts()) if self._adapter.learn(error) else None

    def _keep(self, body: ReplyBody) -> None:
        """What later calls need of this one."""
        self._adapter.keep_reasoning(body)
        if self._kept and (response_id := body.read().id):
            keep_for_continuation(self._kept, self._written.body, response_id)

    def _concluded(self, answer: Answer, body: ReplyBody) -> Answer:
        self._keep(body)
        answer.adaptations = self._adapter.made
        answer.payload = functools.partial(_replies.pack, body, answer.adaptations)
        return answer

    def _refused(self, response: Any, error: ErrorResponse) -> Fault[Any]:
        if owns_retries():  # They are over by the time that an SDK sees this.
            response.headers["x-should-retry"] = "false"
        what = f"answered {response.status_code}: {error.message or error.code or response.reason_phrase}"
        message = self._describe(what)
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
        message = self._describe(what)
        if "x-stainless-lang" in self._request.headers and owns_retries() and not in_trial():
            # Anthropic's SDK, and OpenAI's until lately, would retry any exception and so hold up the failover.
            headers, body = {"x-should-retry": "false"}, {"error": {"message": message}}
            bad_gateway = self._sender.library.Response(502, headers=headers, json=body, request=self._original)
            return Fault(kind, message, response=bad_gateway, billed=billed, in_doubt=in_doubt)
        return Fault(kind, message, error=error, billed=billed, in_doubt=in_doubt)

    def _describe(self, what: str) -> str:
        return f"{self._target.model} at {self._target.route.base} {self.redacted(what)}"

    def redacted(self, text: str) -> str:
        """Providers quote a key that they refuse."""
        return redact(text, _routes.secrets_of(self._request, self._target.route))


def _is_left_open(response: Any, outcome: Outcome[Any] | None) -> bool:
    """Reading a response to its end closes it, and so does the agent that gets it as a stream."""
    return response is not None and not response.is_closed and not isinstance(outcome, Stream)


class _Question(WireExchange):
    """It is cached as the plain question, since a schema changes only the form of the answer and may be refused."""

    def __init__(self, sender: Sender, request: Any, written: Target, model: Model, schema: Body | None) -> None:
        super().__init__(sender, request, written)
        self._model = model
        self._structured: WireExchange | None = None
        if schema:
            body = written.body | _asking_for_json(schema)[written.route.format.wire]
            self._structured = WireExchange(sender, request, dataclasses.replace(written, body=body))
        self.fault: Fault[Any] | None = None

    def request_for(self, model: Model | None) -> Request:
        request = super().request_for(model or self._model)
        if self._structured:
            request.input_tokens = self._structured.request_for(model or self._model).input_tokens
        return request

    def limit_output(self, tokens: int | None) -> None:
        super().limit_output(tokens)
        if self._structured:
            self._structured.limit_output(tokens)

    def send(self) -> Outcome[Any]:
        outcome = self._structured.send() if self._structured and self._model not in _refuse_schemas else None
        refused = isinstance(outcome, Fault) and outcome.kind == "rejected" and outcome.billed is None
        if outcome is None or refused:
            outcome = super().send()
            if refused and isinstance(outcome, Reply):
                _refuse_schemas.add(self._model)
        self.fault = outcome if isinstance(outcome, Fault) else None
        return outcome

    def send_unmetered(self) -> Any:
        self.request_for(None)
        while isinstance(outcome := self.send(), Resend):
            pass
        return outcome.response if isinstance(outcome, Reply) else None


def _asking_for_json(schema: Body) -> dict[str, Body]:
    """What each format adds to a question, for its answer to fit a JSON Schema."""
    named = {"name": "reply", "strict": True, "schema": schema}
    return {
        "chat": {"response_format": {"type": "json_schema", "json_schema": named}},
        "messages": {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
        "gemini": {"generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": schema}},
    }


@functools.cache
def _client() -> Any:
    return httpx.Client(timeout=httpx.Timeout(600, connect=10))


def ask(model: Model, prompt: str, system: str | None, schema: Body | None) -> str:
    """A model's answer to a question of rolecast's own, such as a judge's."""
    endpoint = model.endpoint()
    if endpoint is None:
        raise UsageError(
            f"rolecast can't call {model.label} by itself, as it has no HTTP endpoint. Name it with a provider, "
            "like 'openai:gpt-5.4-mini', or give rolecast.Model a base_url=."
        )
    wire = endpoint.provider.wires[0] if endpoint.provider and endpoint.provider.wires else "chat"
    route = _routes.known_route(_routes.NOWHERE + _PATHS[wire])  # It then gets its target like any swapped call.
    body: Body = {route.format.turns: [route.format.writer.turn("user", prompt)]}
    headers = {"content-type": "application/json"}
    if wire == "messages":
        body["max_tokens"], headers["anthropic-version"] = _QUESTION_LIMIT, "2023-06-01"
    if system:
        route.format.instruct(body, system)
    request = _client().build_request("POST", route.url, content=dump(body), headers=headers)
    sender = Sender(httpx, inspect.unwrap(httpx.Client.send), _client(), {})
    question = _Question(sender, request, Target(route, model.id, None, body), model, schema)
    try:
        response = perform(question) if active() else question.send_unmetered()
    except httpx.RequestError:
        if question.fault is None:
            raise
    if fault := question.fault:
        raise (Unavailable if fault.kind in ("rate_limit", "outage") else RolecastError)(fault.message)
    return ReplyBody(route.format, response.read(), streamed=False).read().text()
