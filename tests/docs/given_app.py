from typing import TypedDict

from langgraph.graph import START, StateGraph
from openai import OpenAI

import rolecast

client = OpenAI()


class State(TypedDict, total=False):
    question: str
    plan: str
    answer: str


def ask(prompt):
    reply = client.chat.completions.create(
        model="gpt-5.4", messages=[{"role": "user", "content": prompt}], max_tokens=99
    )
    return reply.choices[0].message.content


def planner(state):
    return {"plan": ask(f"Plan: {state['question']}")}


def solver(state):
    return {"answer": ask(f"{state['question']}\n{state['plan']}")}


graph = StateGraph(State).add_sequence([planner, solver]).add_edge(START, "planner").compile()


def agent(question):
    state = {"question": question}
    for step in (planner, solver):
        with rolecast.role(step.__name__):
            state |= step(state)
    return state["answer"]
