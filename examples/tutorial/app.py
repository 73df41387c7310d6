"""A support agent of three steps, all on one large model. It doesn't import rolecast."""

from typing import TypedDict

from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph

llm = ChatOpenAI(model="simulated-large", max_completion_tokens=200)

POLICY = """Choose the remedy: refund, replacement, voucher or apology.
A broken item is replaced within 30 days, and earns a voucher after that.
A double charge is always refunded.
A late parcel earns a voucher after 14 days, and an apology before that."""


class Ticket(TypedDict, total=False):
    question: str
    facts: str
    remedy: str
    answer: str


def ask(task: str, text: str) -> str:
    return llm.invoke([("system", task), ("user", text)]).text


def read(ticket: Ticket) -> Ticket:
    return {"facts": ask("List the problem, the item and the days since the order.", ticket["question"])}


def decide(ticket: Ticket) -> Ticket:
    return {"remedy": ask(POLICY, ticket["facts"])}


def reply(ticket: Ticket) -> Ticket:
    return {"answer": ask("Write a kind reply that offers the remedy.", f"{ticket['facts']}\n{ticket['remedy']}")}


graph = StateGraph(Ticket).add_sequence([read, decide, reply]).add_edge(START, "read").compile()
