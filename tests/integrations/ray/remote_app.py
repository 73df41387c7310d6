"""An agent that can't be pickled, as it holds a client."""

import os
import threading

import httpx

import rolecast

client = httpx.Client(timeout=60)


def ask(role, prompt):
    body = {"model": "base", "messages": [{"role": "user", "content": prompt}]}
    with rolecast.role(role):
        reply = client.post("http://127.0.0.1:1/v1/chat/completions", json=body)
    return reply.json()["choices"][0]["message"]["content"]


class Agent:
    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self, question):
        if question == "crash":
            os._exit(1)
        return {"answer": ask("solver", f"solve {question} {ask('planner', f'plan {question}')}"), "pid": os.getpid()}


agent = Agent()


def as_written(input):
    body = {"model": "strong", "messages": [{"role": "user", "content": input["question"]}]}
    reply = client.post(f"{input['url']}/chat/completions", json=body)
    return {"answer": reply.json()["choices"][0]["message"]["content"], "pid": os.getpid()}


@rolecast.tool
def search(query):
    rolecast.charge(1)
    return os.urandom(8).hex()


@rolecast.tool
def refund():
    raise AssertionError("The real tool ran.")


def with_tools(question):
    return agent(f"{question} {search(question)} {refund()}")
