"""Embeddings, OpenAI's and Gemini's. They are metered and never swapped."""

from __future__ import annotations

from typing import Any, ClassVar

from rolecast.plugin import Usage, Wire
from rolecast_http._formats.base import Format, ReplyReader, name_in
from rolecast_http._formats.gemini import Gemini
from rolecast_http._json import Body, counts


class EmbeddingsReader(ReplyReader):
    def read(self, chunk: Body) -> None:
        openai, gemini = counts(chunk.get("usage")), counts(chunk.get("usageMetadata"))
        tokens = openai["prompt_tokens"] or openai["total_tokens"] or gemini["promptTokenCount"]
        self.usage = Usage(input=tokens) if tokens else None
        self.model, self.error = name_in(chunk, "model"), chunk.get("error")


class Embeddings(Format):
    title = "Embeddings"
    wire: ClassVar[Wire] = "chat"
    reader = EmbeddingsReader
    kind = "embedding"
    may_add_limit = False

    def is_call(self, body: Body) -> bool:
        return self.prompt(body) is not None

    def prompt(self, body: Body) -> Any:
        return body.get("input", body.get("content", body.get("requests")))


class GeminiEmbeddings(Embeddings):
    wire = "gemini"
    key_header = Gemini.key_header
    model_in_path = True

    def api_root(self, base_url: str, own: str) -> str:
        return Gemini().api_root(base_url, own)
