"""What replies say of their bills, where several formats say it alike."""

from __future__ import annotations

from typing import Any

from rolecast.plugin import Item, Receipt, Usage
from rolecast_http._json import Body, counts, get

_MEDIA = ("audio", "image", "video")
_TICKS_TO_A_DOLLAR = 1e10  # xAI's unit.


def media_tokens(reply: Body, price_id: str, flavor: str) -> dict[str, int]:
    """Audio, image and video tokens, as genai-prices' extractor for this kind of reply reads and names them."""
    from genai_prices.data_snapshot import get_snapshot

    try:
        _, usage = get_snapshot().find_provider(None, price_id, None).extract_usage(reply, api_flavor=flavor)
    except (ValueError, AttributeError):  # A reply of another shape.
        return {}
    return {unit: int(n) for unit, n in vars(usage).items() if n and any(medium in unit for medium in _MEDIA)}


def openai_usage(usage: Any, inputs: str, outputs: str, web_searches: int = 0) -> Usage | None:
    """Chat Completions and Responses differ only in the names of the two main counts."""
    tokens = counts(usage)
    read, written = tokens[inputs], tokens[outputs]
    if not (read or written):  # Servers that don't count send zeros.
        return None
    details = counts(usage.get(f"{inputs}_details"))
    reasoning = counts(usage.get(f"{outputs}_details"))["reasoning_tokens"]
    # xAI and Gemini bill reasoning as output, but show it only in the total.
    unlisted = max(0, tokens["total_tokens"] - read - written)
    return Usage(
        input=read,
        output=written + unlisted,
        cache_read=details["cached_tokens"] or tokens["prompt_cache_hit_tokens"],
        cache_write=details["cache_write_tokens"],
        reasoning=reasoning or unlisted,
        web_searches=web_searches,
    )


def openai_receipt(report: Any, items: tuple[Item, ...] = (), unpriced: tuple[str, ...] = ()) -> Receipt | None:
    """`report` is the `usage` of Chat Completions or Responses, to which some providers add what they charged."""
    report = report if isinstance(report, dict) else {}
    if not (items or unpriced or "cost" in report or "cost_in_usd_ticks" in report):
        return None
    dollars, credits = None, _amount(report.get("cost"))
    if (ticks := _amount(report.get("cost_in_usd_ticks"))) is not None:
        dollars = ticks / _TICKS_TO_A_DOLLAR
    elif credits is not None and isinstance(own_key := report.get("is_byok"), bool):
        # Only OpenRouter says this. On the user's own key it states its fee, and the model's maker bills the rest.
        upstream = _amount(get(report, "cost_details.upstream_inference_cost")) if own_key else 0.0
        dollars, credits = None if upstream is None else credits + upstream, None
    return Receipt(dollars, credits, items, unpriced=unpriced)


def _amount(value: object) -> float | None:
    return float(value) if isinstance(value, (int, float)) and 0 <= value < 1e15 else None
