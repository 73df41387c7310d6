"""An ordinary LangGraph graph, which knows nothing of rolecast: it turns a customer's message into a ticket."""

from typing import TypedDict

from langchain_core.prompts import ChatPromptTemplate
from langgraph.graph import START, StateGraph

FIXED_TURNS = 9  # In each prompt, the instructions and four questions with their answers.
ROUTE = ChatPromptTemplate(
    [
        (
            "system",
            "You route the messages of a shop's customers. Answer with the name of one team.\n"
            "billing: charges, payments, invoices and discounts\n"
            "delivery: shipping, tracking and parcels that are late\n"
            "repairs: products that are broken or don't work\n"
            "returns: sending a product back, or exchanging it",
        ),
        ("user", "My bicycle has not come yet."),
        ("assistant", "delivery"),
        ("user", "I would like to return this camera."),
        ("assistant", "returns"),
        ("user", "I paid too much for the tent."),
        ("assistant", "billing"),
        ("user", "The drill is broken."),
        ("assistant", "repairs"),
        ("user", "{message}"),
    ]
)
TAG = ChatPromptTemplate(
    [
        (
            "system",
            "You tag the messages of a shop's customers. Name the product that a message is about, in one word.",
        ),
        ("user", "My bicycle has not come yet."),
        ("assistant", "bicycle"),
        ("user", "I would like to return this camera."),
        ("assistant", "camera"),
        ("user", "I paid too much for the tent."),
        ("assistant", "tent"),
        ("user", "The strap of my helmet is broken."),
        ("assistant", "helmet"),
        ("user", "{message}"),
    ]
)


class State(TypedDict, total=False):
    message: str
    team: str
    product: str


def build_graph(llm):
    def router(state: State) -> State:
        return {"team": (ROUTE | llm).invoke(state).text.strip()}

    def tagger(state: State) -> State:
        return {"product": (TAG | llm).invoke(state).text.strip()}

    return StateGraph(State).add_sequence([router, tagger]).add_edge(START, "router").compile()
