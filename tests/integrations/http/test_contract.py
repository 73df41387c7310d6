import asyncio
import inspect
import json

import openai

import rolecast
from integrations.suites import IntegrationSuite, ToolSuite

TOOL = {"name": "look_up", "parameters": {"type": "object", "properties": {"topic": {"type": "string"}}}}


class TestPlainFunction(IntegrationSuite):
    def build(self, blueprint):
        completions = openai.OpenAI(base_url=blueprint.base_url, api_key=blueprint.api_key).chat.completions

        def ask(role, messages, **options):
            options |= {"model": blueprint.model, "max_tokens": blueprint.max_tokens}
            messages = [{"role": "system", "content": blueprint.instructions(role)}, *messages]
            with rolecast.role(role):
                if not blueprint.stream:
                    return completions.create(messages=messages, **options).choices[0].message
                with completions.stream(messages=messages, **options) as stream:
                    return stream.get_final_completion().choices[0].message

        def agent(question):
            messages = [{"role": "user", "content": question}]
            messages.append({"role": "user", "content": ask("planner", messages).content})
            while (reply := ask("solver", messages, tools=[{"type": "function", "function": TOOL}])).tool_calls:
                call = reply.tool_calls[0]
                function = {"name": call.function.name, "arguments": call.function.arguments}
                result = blueprint.tool(**json.loads(call.function.arguments))
                messages += [
                    {"role": "assistant", "tool_calls": [{"id": call.id, "type": "function", "function": function}]},
                    {"role": "tool", "tool_call_id": call.id, "content": result},
                ]
            return reply.content

        return agent

    def serve(self, target, question, *, stream):
        return target(question)

    def text(self, output):
        return output


class TestPlainFunctionTools(ToolSuite):
    def build(self, clerk):
        completions = openai.OpenAI(base_url=clerk.base_url, api_key="key").chat.completions

        def work(role, instructions, functions, question):
            tools = {function.__name__: function for function in functions}
            schema = {"type": "object", "properties": {"task": {"type": "string"}}}
            offered = [{"type": "function", "function": {"name": name, "parameters": schema}} for name in tools]
            messages = [{"role": "system", "content": instructions}, {"role": "user", "content": question}]
            with rolecast.role(role):
                while True:
                    reply = completions.create(model="base", messages=messages, tools=offered).choices[0].message
                    if not reply.tool_calls:
                        return reply.content
                    call = reply.tool_calls[0]
                    try:
                        result = tools[call.function.name](**json.loads(call.function.arguments))
                        result = asyncio.run(result) if inspect.iscoroutine(result) else result
                    except ConnectionError as error:
                        result = error
                    messages += [reply.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": str(result)}]

        marked = list(map(rolecast.tool, clerk.tools))

        def ask_clerk(task):
            return work("clerk", clerk.INSTRUCTIONS, marked, task)

        subagent = rolecast.tool(ask_clerk)
        return (lambda question: work("boss", "Delegate.", [subagent], question)) if clerk.delegated else ask_clerk

    def text(self, output):
        return output
