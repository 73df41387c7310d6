"""Embeddings, OpenAI's and Gemini's. They are metered and never swapped."""

from __future__ import annotations

from typing import Any

from rolecast.plugin import Answer, Usage
from rolecast_http._formats.base import Format, name_in
from rolecast_http._json import Body, count


class Embeddings(Format):
    title = "Embeddings"
    wire = "chat"
    kind = "embedding"
    may_add_limit = False

    def is_call(self, body: Body) -> bool:
        return self.prompt(body) is not None

    def prompt(self, body: Body) -> Any:
        return body.get("input", body.get("content", body.get("requests")))

    def answer(self, reply: Any) -> Answer:
        usage = reply.get("usage")
        tokens = (
            count(usage, "prompt_tokens")
            or count(usage, "total_tokens")
            or count(reply.get("usageMetadata"), "promptTokenCount")
        )
        return Answer(Usage(input=tokens) if tokens else None, model=name_in(reply, "model"))
