"""The wire formats, from the server's side. They share no code with the client side that they are there to check."""

from rolecast.testing._wires.base import Wire
from rolecast.testing._wires.gemini import Embeddings, Gemini, GeminiEmbeddings
from rolecast.testing._wires.messages import Converse, Messages
from rolecast.testing._wires.openai import Chat, Responses

__all__ = ["Wire", "all_wires"]


def all_wires() -> list[Wire]:
    return [Chat(), Responses(), Messages(), Gemini(), Converse(), Embeddings(), GeminiEmbeddings()]
