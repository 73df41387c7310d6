"""The vendors' SDKs behind one signature, and short ways to run a search."""

import asyncio
import functools
import ssl

import anthropic
import httpx
import httpx2
import openai
from google import genai

import rolecast
from rolecast import Model, Price

PRICES = {"written": Price(3, 15), "small": Price(1, 2), "large": Price(5, 20)}
VENDORS = {"chat": "openai", "responses": "openai", "azure": "azure", "messages": "anthropic", "gemini": "google"}
WIRES = list(VENDORS)
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Spares each client the loading of certificates.


def user(prompt):
    return [{"role": "user", "content": prompt}]


def client_for(wire, provider, is_async=False, key="written-key", **options):
    if wire == "gemini":
        tls = {"client_args": {"verify": TLS}, "async_client_args": {"verify": TLS, "ssl": TLS}}
        # With a transport of its own, the async client stays on httpx even where aiohttp is installed.
        tls["async_client_args"]["transport"] = httpx2.AsyncHTTPTransport(verify=TLS)
        return genai.Client(api_key=key, http_options={"base_url": provider.url, **tls})
    options.setdefault("http_client", (httpx2.AsyncClient if is_async else httpx2.Client)(verify=TLS))
    if wire == "messages":
        kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
        return kind(api_key=key, base_url=provider.url, **options)
    if wire == "azure":
        kind = openai.AsyncAzureOpenAI if is_async else openai.AzureOpenAI
        return kind(api_key=key, azure_endpoint=provider.url, api_version="2024-10-21", **options)
    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(api_key=key, base_url=provider.base_url, **options)


def start(wire, client, prompt, stream=False, is_async=False, **extra):
    if wire == "gemini":
        models = (client.aio if is_async else client).models
        call = models.generate_content_stream if stream else models.generate_content
        return call(model="written", contents=prompt, config={"automatic_function_calling": {"disable": True}, **extra})
    if wire == "responses":
        return client.responses.create(model="written", input=prompt, stream=stream, **extra)
    if wire == "messages":
        return client.messages.create(model="written", messages=user(prompt), stream=stream, max_tokens=99, **extra)
    return client.chat.completions.create(model="written", messages=user(prompt), stream=stream, **extra)


def text_of(wire, part, stream):
    if wire == "gemini":
        return part.text or ""
    if wire == "responses":
        return part.output_text if not stream else part.delta if part.type == "response.output_text.delta" else ""
    if wire == "messages":
        return part.content[0].text if not stream else part.delta.text if part.type == "content_block_delta" else ""
    if wire == "azure" and not part.choices:
        return ""
    return (part.choices[0].delta if stream else part.choices[0].message).content or ""


def ask(wire, client, prompt, stream=False, **extra):
    reply = start(wire, client, prompt, stream, **extra)
    return "".join(text_of(wire, part, stream) for part in (reply if stream else [reply]))


async def aask(wire, client, prompt, stream=False, **extra):
    reply = await start(wire, client, prompt, stream, is_async=True, **extra)
    parts = [part async for part in reply] if stream else [reply]
    return "".join(text_of(wire, part, stream) for part in parts)


def asker(wire, provider, is_async=False, stream=False, **extra):
    """An agent of one call."""
    client = client_for(wire, provider, is_async)

    async def async_agent(prompt):
        return await aask(wire, client, prompt, stream, **extra)

    return async_agent if is_async else lambda prompt: ask(wire, client, prompt, stream, **extra)


def search(agent, models, prompts=("one two three four",), **keywords):
    defaults = {
        "dataset": [(prompt, prompt) for prompt in prompts],
        "score": lambda expected, output: expected == output,
        "selector": "brute_force",
        "baseline": False,
        "store": None,
        "progress": False,
        "tools": "live",
    }
    models = models if isinstance(models, dict) else {"agent": models if isinstance(models, list) else [models]}
    return rolecast.optimize(agent, models=models, **defaults | keywords)


def trial_of(agent, model, **keywords):
    (trial,) = search(agent, model, **keywords).trials
    return trial


def bare(name, **options):
    return Model(name, price=PRICES.get(name, Price(1, 1)), **options)


def mock_client(handler, library=httpx, **options):
    """A client whose requests end in `handler`, whatever host they name."""
    return library.Client(transport=library.MockTransport(handler), **options)


def chat_reply(text="hi", **fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return {"choices": [choice], "usage": {"prompt_tokens": 3, "completion_tokens": 1}, **fields}


def in_own_loop(function):
    return functools.wraps(function)(lambda *arguments: asyncio.run(function(*arguments)))
