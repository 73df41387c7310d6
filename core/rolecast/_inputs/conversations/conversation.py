"""The setting that makes each datapoint a conversation."""

from __future__ import annotations

import functools
import json
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, cast

from rolecast._engine.domain.conversation import User
from rolecast._engine.domain.integration import Agent
from rolecast._engine.domain.model_data import model_to_data
from rolecast._engine.domain.models import Model, as_model
from rolecast._inputs.conversations.user import PlayedUser, Script, in_turn, next_turn, read_script, text_of
from rolecast._inputs.scoring.transcript import Transcript
from rolecast._util.checks import check_count, check_parameters
from rolecast._util.errors import UsageError, located
from rolecast._util.plain_data import as_data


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
                f"The simulated user's model needs a provider, as in 'openai:gpt-5-mini', or a base_url; not "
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
                "A goal needs a model to play the user: Conversation(user='openai:gpt-5-mini'), or --user MODEL. "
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
        if len(history) == len(heard) or text_of(history) != text_of(output) or _role(history[-1]) == "tool":
            history.append({"role": "assistant", "content": text_of(output)})
        turn = await user.reply(output)
    return output


def _as_messages(turn: Any) -> list[Any]:
    if isinstance(turn, list) and turn and all(map(_role, turn)):
        return turn
    return [{"role": "user", "content": turn if isinstance(turn, (str, list)) else json.dumps(as_data(turn))}]


def _role(message: Any) -> Any:
    return message.get("role") if isinstance(message, Mapping) else getattr(message, "role", None)
