"""Stand-ins for two models, which look the answers up. The small one can route a message only if it has examples."""

import json
from pathlib import Path

from rolecast import Price

PRICES = {"simulated-small": Price(0.1, 0.4), "simulated-large": Price(1, 4)}
ROWS = map(json.loads, Path(__file__).with_name("messages.jsonl").read_text(encoding="utf-8").splitlines())
TICKETS = {row["input"]["message"]: row["expected"] for row in ROWS}


def script(request):
    ticket = TICKETS[request.prompt]
    if "You tag" in request.system:
        return ticket["product"]
    shown = [text for role, text in request.messages if role == "user" and text in TICKETS and text != request.prompt]
    return ticket["team"] if shown or request.model != "simulated-small" else "billing"
