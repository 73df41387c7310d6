import json

import openai

import rolecast
from integrations.suites import ConversationSuite

TOOL = {"name": "book", "parameters": {"type": "object", "properties": {"item": {"type": "string"}}}}


class TestPlainFunction(ConversationSuite):
    def build(self, desk):
        completions = openai.OpenAI(base_url=desk.base_url, api_key=desk.api_key).chat.completions
        book = rolecast.tool(desk.tool)

        def ask(messages):
            messages = [{"role": "system", "content": desk.instructions}, *messages]
            tools = [{"type": "function", "function": TOOL}]
            return completions.create(model=desk.model, messages=messages, tools=tools).choices[0].message

        @rolecast.role("clerk")
        def agent(messages):
            while (reply := ask(messages)).tool_calls:
                call = reply.tool_calls[0]
                result = book(**json.loads(call.function.arguments))
                messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": result}]
            return reply.content

        return agent
