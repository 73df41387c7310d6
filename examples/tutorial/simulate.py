"""Opens a shell in which OpenAI's address leads to two simulated models. They stop when you leave the shell.

Both models can read a ticket and write a reply. The small one calls a backpack a rucksack, which does no harm. It
also ignores the policy's deadlines, which does.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from rolecast import Price
from rolecast.testing import Provider

PRICES = {"simulated-small": Price(0.25, 2), "simulated-large": Price(2.5, 20)}
PROBLEMS = {"broken": "broken", "twice": "double charge", "waiting": "late"}


def remedy_for(problem, days):
    if problem == "broken":
        return "replacement" if days <= 30 else "voucher"
    if problem == "late":
        return "voucher" if days > 14 else "apology"
    return "refund"


def read(ticket):
    problem = next((name for word, name in PROBLEMS.items() if word in ticket), "none")
    item, days = re.search(r"ordered an? (.+) (\d+) days", ticket).groups()
    return problem, item, int(days)


def script(request):
    is_small = request.model == "simulated-small"
    prompt = request.prompt.replace("backpack", "rucksack") if is_small else request.prompt
    if request.system.startswith("List"):
        return "Problem: {}. Item: {}. Days: {}.".format(*read(prompt))
    problem, item, days = re.search(r"Problem: (.+)\. Item: (.+)\. Days: (\d+)", prompt).groups()
    if request.system.startswith("Choose"):
        return remedy_for(problem, 0 if is_small else int(days))
    remedy = prompt.splitlines()[-1]
    return f"Thank you for telling us. We are sorry about your {item}. Please accept our {remedy}."


def customers():
    """Simulated traffic: each customer's name, their ticket, and the remedy that would satisfy them."""
    tickets = Path(__file__).with_name("tickets.csv").read_text(encoding="utf-8").splitlines()[1:]
    for number, ticket in enumerate(tickets * 50):
        problem, _, days = read(ticket)
        yield f"customer-{number}", ticket, remedy_for(problem, days)


if __name__ == "__main__":
    with Provider(script, prices=PRICES) as provider:
        print("The models in this shell are simulated. Type exit to leave it.", flush=True)
        shell = subprocess.run([os.environ.get("SHELL", "sh")], env=os.environ | provider.env())
    print(f"The simulated provider answered {len(provider.ledger)} calls, and billed a nominal ${provider.billed:.3g}.")
    sys.exit(shell.returncode)
