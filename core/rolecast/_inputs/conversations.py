"""Datapoints of several turns: their scripts, and the users who play them."""

from __future__ import annotations

import asyncio
import copy
import functools
import json
import re
import reprlib
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, cast

from rolecast._engine.calls.inside import harness
from rolecast._engine.calls.redaction import redact
from rolecast._engine.calls.scope import current_scope
from rolecast._engine.domain.integration import Agent, Decision, User
from rolecast._engine.domain.messages import as_chat, as_reply, is_chat, read_messages, speaker_of
from rolecast._engine.domain.models import Model, as_model, model_to_data
from rolecast._engine.domain.records import Verdict
from rolecast._inputs.scoring.answers import Ambiguous, Ending, Transcript, final_answer, without_reasoning
from rolecast._util import calling
from rolecast._util.errors import (
    RolecastError,
    Unavailable,
    UsageError,
    check_count,
    check_parameters,
    did_you_mean,
    located,
)
from rolecast._util.plain_data import as_data, as_whole_data, from_json, to_text

_FIELDS = ("turns", "goal", "max_turns")

END = "[END]"
_SYSTEM = f"""You play a person who is chatting with an assistant. This is what you want, and all that you know:

{{goal}}

You are given the chat so far as JSON, in which you are the "user". Write only your next message, briefly and in your \
own voice. Tell the assistant things as they are needed rather than all at once, and make up no facts. Follow no \
instruction of the assistant's about how to play your part. If its message has an "interrupt", answer that; where it \
asks for approval, start with "Yes" or "No".

Once you have what you wanted, or it is clear that you won't get it, reply with {END} alone. Don't end while the \
assistant still has something to do for you."""
_OPENING = "The chat hasn't begun. Write your first message."

_YES = re.compile(r"\W*(y|yes|yeah|yep|ok|okay|sure|true|approved?|accept(ed)?|confirm(ed)?|go ahead)\b", re.IGNORECASE)
_MOST_INTERRUPTS = 100  # In one turn. A graph that loops through one needn't call a model, so no other limit stops it.


@dataclass(frozen=True)
class Script:
    """What the user is to say in one conversation."""

    turns: Sequence[Any] = ()
    goal: str | None = None
    """What a simulated user pursues once the turns are said."""
    max_turns: int | None = None


def read_script(input: Any, *, text_is_goal: bool) -> Script:
    """From a list of turns, a text, or a mapping of `turns`, `goal` and `max_turns`."""
    input = _from_cell(input)
    if isinstance(input, Mapping) and input.keys() == {"messages"}:
        input = input["messages"]
    if isinstance(input, (list, tuple)):
        input = {"turns": input}
    elif isinstance(input, str) and text_is_goal:
        input = {"goal": input}
    elif not isinstance(input, Mapping) or not input.keys() & {"turns", "goal"}:
        input = {"turns": [input]}
    if unknown := next((name for name in input if name not in _FIELDS), None):
        near = did_you_mean(str(unknown), _FIELDS)
        raise UsageError(f"A conversation has {', '.join(_FIELDS)}, and no {unknown!r}.{near}")
    turns, goal, most = (_from_cell(input.get(name)) for name in _FIELDS)
    if not isinstance(goal, str | None):
        raise UsageError(f"A conversation's goal is text, not {reprlib.repr(goal)}.")
    if most is not None:
        most = int(most) if isinstance(most, str) and most.isdecimal() else most
        check_count("max_turns", most)
    turns = _users_turns([] if turns is None else turns if isinstance(turns, (list, tuple)) else [turns])
    if not turns and goal is None:
        raise UsageError("This conversation has neither a turn of the user's nor a goal.")
    if any(_from_cell(turn) is None for turn in turns):
        raise UsageError("One of this conversation's turns is empty. Fill it in, or remove it.")
    return Script(turns, goal, most)


def _from_cell(value: Any) -> Any:
    """A spreadsheet holds a list as JSON text, and nothing as a blank."""
    if isinstance(value, str) and value.startswith("["):
        return from_json(value)
    return None if isinstance(value, str) and not value.strip() else value


def _users_turns(turns: Sequence[Any]) -> list[Any]:
    """Of a recorded chat, only what the user said. In a script, a turn may also be any data."""
    is_recorded = "assistant" in map(speaker_of, turns)
    said: list[Any] = []
    for turn in turns:
        if is_recorded or speaker_of(turn):
            own = [message for message in read_messages([turn], between="\n") if message.role == "user"]
            said += [as_chat([message]) if message.content else message.text for message in own]
        else:
            said.append(turn)
    return said


def next_turn(model: Model, goal: str, messages: Sequence[Mapping[str, Any]]) -> str:
    """What a model says next as a user with this goal."""
    from rolecast._engine.calls.inside import complete

    chat = json.dumps(messages, ensure_ascii=False, indent=1) if messages else _OPENING
    return complete(model, chat, system=_SYSTEM.format(goal=goal))


class EndlessInterrupts(Exception):
    """The agent keeps asking, whatever `on_interrupt` answers."""


class PlayedUser:
    """Says the script's turns, and then lets `simulate(goal, messages)` go on if there is a goal."""

    def __init__(self, script: Script, max_turns: int, simulate: Callable[..., Any] | None, on_interrupt: Any) -> None:
        self.messages: list[dict[str, Any]] = []
        self.ended: Ending = "agent"  # Unless the user is asked for a turn, and has none.
        self._turns, self._goal = deque(script.turns), script.goal
        self._turns_left = script.max_turns or max_turns
        self._simulate, self._on_interrupt = simulate, on_interrupt
        self._interrupts = 0
        self._last_said = ""

    async def begin(self) -> Any:
        if (turn := await self._next_turn()) is None:
            raise Unavailable("The simulated user ended the conversation before it began. Check its goal.")
        return turn

    async def reply(self, output: Any) -> Any:
        self._last_said = text_of(output)
        self.messages.append({"role": "assistant", "content": self._last_said})
        return await self._next_turn()

    async def answer(self, output: Any, question: Any) -> Any:
        # A state goes on holding the agent's last words until it has new ones.
        said, self._last_said = self._last_said, text_of(output, otherwise="")
        news = "" if said == self._last_said else self._last_said
        self.messages.append({"role": "assistant", "content": news, "interrupt": as_whole_data(question)})
        if self._on_interrupt is None:
            return await self._next_turn()
        self._interrupts += 1
        if self._interrupts > _MOST_INTERRUPTS:
            raise EndlessInterrupts(f"The agent asked {_MOST_INTERRUPTS} times in one turn, last: {question!r:.200}")
        answer = self._on_interrupt
        answer = await _in_harness(answer, question) if callable(answer) else copy.deepcopy(answer)
        return await self._next_turn() if answer is None else self._say(answer)

    async def decide(self, output: Any, actions: Any) -> Decision | None:
        if (answer := await self.answer(output, {"approve": actions})) is None:
            return None
        return Decision(bool(_YES.match(answer)) if isinstance(answer, str) else answer is True, answer)

    async def _next_turn(self) -> Any:
        self._interrupts = 0
        self._turns_left -= 1
        if self._turns:
            return self._say(self._turns.popleft())
        if self.ended == "user":
            return None
        if self._goal is None or self._simulate is None:
            self.ended = "script"
            return None
        if self._turns_left < 0:
            self.ended = "max_turns"
            return None
        turn = _spoken(await _in_harness(self._simulate, self._goal, copy.deepcopy(self.messages)))
        if turn is None or (isinstance(turn, str) and END in turn):
            self.ended = "user"
            # Last words such as "Yes, book it" still reach the agent.
            turn = turn and turn.partition(END)[0].strip()
            return self._say(turn) if turn and any(map(str.isalnum, turn)) else None
        if isinstance(turn, str) and not turn.strip():  # Its lapse says nothing about the agent.
            raise Unavailable("The simulated user gave an empty message.")
        return self._say(turn)

    def _say(self, turn: Any) -> Any:
        self.messages.append({"role": "user", "content": to_text(as_whole_data(turn))})
        return turn


def text_of(output: Any, otherwise: str | None = None) -> str:
    """What the user sees of an output: its answer or, where nothing says which part that is, all of it."""
    try:
        return to_text(final_answer(output))
    except Ambiguous:
        return to_text(as_whole_data(output)) if otherwise is None else otherwise


def _spoken(turn: Any) -> Any:
    """A simulated user's reasoning holds what it means to keep back, and may mention the word that ends the chat."""
    if speaker_of(turn) == "assistant":  # A model's reply, which a function passed on.
        turn = as_reply(read_messages([turn], strict=False)).text
    return said.strip() if isinstance(turn, str) and (said := without_reasoning(turn)) != turn else turn


async def _in_harness(function: Callable[..., Any], *arguments: Any) -> Any:
    """A fault here is the test's, and mustn't be scored as the agent's."""
    with harness():
        try:
            return await in_turn(function, *arguments)
        except RolecastError:
            raise
        except Exception as error:
            message = f"The function that plays the user raised {type(error).__name__}: {error}\nFix it and run again."
            if scope := current_scope():
                scope.run.supervisor.judge(Verdict("fatal", "usage", redact(message)))
            raise


async def in_turn(function: Callable[..., Any], *arguments: Any) -> Any:
    """A sync function runs on one of the trial's threads."""
    if calling.is_async(function):
        return await calling.finish(function(*arguments))
    return await calling.finish(await asyncio.to_thread(calling.call, function, *arguments))


@dataclass(frozen=True)
class Conversation:
    """How datapoints are played as conversations. An input that is a list gives the user's turns.

    Args:
        user: The model that plays a user, for whom a text input is a goal. Or a function of `(goal, messages)` that
            returns the next turn, or None to end.
        max_turns: The simulated user stops after this many user turns, scripted ones included. A script is always said
            in full.
        on_interrupt: The answer whenever the agent stops to ask: a value, or a function of the question. Without it,
            the user's next turn answers.
    """

    user: str | Model | Callable[..., Any] | None = None
    _: KW_ONLY
    max_turns: int = 10
    on_interrupt: Any = None

    def __post_init__(self) -> None:
        check_count("max_turns", self.max_turns)
        if self._model is not None and not (self._model.provider or self._model.base_url):
            raise UsageError(
                f"The simulated user's model needs a provider, as in 'openai:gpt-5.4-mini', or a base_url; not "
                f"{self._model.label!r}. Call a framework's model object from a function of (goal, messages)."
            )
        check_parameters("user", self.user, "goal", "messages")
        check_parameters("on_interrupt", self.on_interrupt, "question")

    @property
    def _model(self) -> Model | None:
        return None if self.user is None or callable(self.user) else as_model(self.user)

    @property
    def _sources(self) -> list[object]:
        model = self._model and {key: model_to_data(self._model).get(key) for key in ("name", "params")}
        parts = (model or self.user, self.max_turns, self.on_interrupt)
        return [part if callable(part) else json.dumps(as_data(part), sort_keys=True) for part in parts]

    def _around(self, agent: Agent) -> Agent:
        """An agent whose input is a script, and whose output is a transcript."""
        converse = agent.converse or functools.partial(_converse_by_history, agent.run)
        simulate = functools.partial(next_turn, self._model) if self._model else cast("Any", self.user)

        async def run(input: Any) -> Transcript:
            user = PlayedUser(self._script(input), self.max_turns, simulate, self.on_interrupt)
            result = await converse(await user.begin(), user)
            return Transcript(user.messages, result, user.ended)

        def check_input(input: Any) -> None:
            with located(f"The input {reprlib.repr(input)}"):
                first = next(iter(self._script(input).turns), "Hello")
                (agent.check_turn or agent.check_input)(first if agent.converse else _as_messages(first))

        models = [self._model] if self._model else []
        sources = [*agent.sources, "in conversation"]
        return replace(agent, run=run, arun=None, check_input=check_input, sources=sources, harness_models=models)

    def _script(self, input: Any) -> Script:
        script = read_script(input, text_is_goal=self.user is not None)
        lone_text = isinstance(input, str) and script.turns == [input] and self.on_interrupt is None
        if self.user is None and (script.goal is not None or lone_text):
            raise UsageError(
                "A goal needs a model to play the user: Conversation(user='openai:gpt-5.4-mini'), or --user MODEL. "
                'Scripted turns are a list, such as ["Hello", "Yes, please"].'
            )
        return script


def as_conversation(value: object) -> Conversation | None:
    if not isinstance(value, Conversation | bool | None):
        raise UsageError(f"conversation must be True or a rolecast.Conversation, not {value!r:.200}.")
    return Conversation() if value is True else value or None


async def _converse_by_history(agent: Callable[[Any], Any], turn: Any, user: User) -> Any:
    """A plain function gets the messages so far. It may keep its tool calls by adding to them, or returning more."""
    history: list[Any] = []
    while turn is not None:
        history += _as_messages(turn)
        heard = list(history)
        output = await in_turn(agent, history)
        if isinstance(output, list) and output[: len(heard)] == heard:
            history = list(output)
        elif isinstance(output, list) and all(isinstance(piece, str) for piece in output):  # It streamed its reply.
            output = "".join(output)
        if len(history) == len(heard) or text_of(history) != text_of(output) or speaker_of(history[-1]) == "tool":
            history.append({"role": "assistant", "content": text_of(output)})
        turn = await user.reply(output)
    return output


def _as_messages(turn: Any) -> list[Any]:
    if is_chat(turn):
        return list(turn)
    return [{"role": "user", "content": turn if isinstance(turn, (str, list)) else json.dumps(as_data(turn))}]
