"""Costs under a provider's prompt cache, against the ledger of a provider that served one combo alone."""

import asyncio
import functools
import itertools
import json
import random
from collections import defaultdict

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rolecast
from core.engine.search.helpers import client
from rolecast import Model, Price
from rolecast._engine.calls import prompt_text
from rolecast._engine.calls.exchange import Request
from rolecast._engine.domain.records import Call
from rolecast._extensions import prompt_cache
from rolecast._extensions.prompt_cache import Lookup, RoleCache, Senders
from rolecast.testing import Provider, Reply, Usage

PRICES = dict.fromkeys(("m", "other"), Price(3, 15, cache_read=0.3, cache_write=3.75))
KINDS = ("automatic", "breakpoints")
COUNT = 8


def prose(seed, chars):
    words = random.Random(seed).choices(["fare", "seat", "cabin", "refund", "the", "of", "baggage", "42"], k=chars)
    return f"{seed} {' '.join(words)}"[:chars]


@functools.lru_cache(maxsize=4)
def claude(url):
    return anthropic.Anthropic(base_url=url, api_key="key")


def say(provider, kind, system, messages):
    if kind == "breakpoints":
        reply = claude(provider.url).messages.create(model="m", system=system, messages=messages, max_tokens=999)
        return reply.content[0].text
    messages = [{"role": "system", "content": system}, *messages]
    return client(provider.base_url).chat.completions.create(model="m", messages=messages).choices[0].message.content


def talker(provider, kind, system, turns=1):
    def agent(question):
        messages = [{"role": "user", "content": question}]
        for turn in range(turns):
            reply = say(provider, kind, system() if callable(system) else system, messages)
            messages += [{"role": "assistant", "content": reply}, {"role": "user", "content": prose(turn, 700)}]
        return reply

    return agent


def serve(kind, script=lambda request: "yes", **options):
    return Provider(script, prices=PRICES, prompt_cache=kind, **options)


def label(provider, kind, name, **options):
    """Its own `top_p` keeps it from sharing stored calls with another label."""
    options = {"prompt_cache": kind == "breakpoints", "params": {"top_p": 1 / (1 + ord(name[0]))}} | options
    return provider.model("m", "anthropic" if kind == "breakpoints" else "openai", label=name, **options)


def search(agent, questions, models, **options):
    options = {"score": "exact", "selector": "brute_force", "baseline": False, "progress": False} | options
    dataset = [(question, "yes") for question in questions]
    return rolecast.optimize(agent, dataset=dataset, models={"agent": models}, prices=PRICES, **options)


def alone(kind, system, questions, turns=1):
    with serve(kind) as provider, rolecast.use({"agent": label(provider, kind, "a")}):
        for question in questions:
            talker(provider, kind, system, turns)(question)
    return provider.billed / len(questions)


SHAPES = {
    "long inputs": ("Be brief.", [prose(n, 9000) for n in range(COUNT)], 1),
    "long instructions": (prose("rules", 9000), [prose(n, 300) for n in range(COUNT)], 1),
    "instructions under the minimum": (prose("rules", 3000), [prose(n, 3000) for n in range(COUNT)], 1),
    "shared documents": (prose("rules", 5000), [prose(n % 3, 9000) + prose(n, 200) for n in range(COUNT)], 1),
    "conversations": (prose("rules", 6000), [prose(n, 2000) for n in range(COUNT)], 3),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", KINDS)
def test_two_labels_of_one_model_cost_what_it_costs_alone(kind, shape):
    system, questions, turns = SHAPES[shape]
    with serve(kind, latency=0.01) as provider:
        models = [label(provider, kind, name) for name in "ab"]
        result = search(talker(provider, kind, system, turns), questions, models)
    first, second = (combo.cost for combo in result.combos)
    assert first == pytest.approx(second, rel=0.001)
    assert first == pytest.approx(alone(kind, system, questions, turns), rel=0.02)
    assert result.spent == pytest.approx(provider.billed)
    assert all(trial.cost == pytest.approx(sum(call.cost for call in trial.calls)) for trial in result.trials)


def prefixes(*messages):
    return prompt_text.prefixes_of(Request("m", None, "", bytes, int, messages=lambda: list(messages)))


def common_length(one, other):
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (mine, theirs) in pairs if mine != theirs), min(len(one), len(other)))


def lookup_of(text, position, read, senders, cache):
    call = Call("agent", "m", Usage(len(text) // 4, 1, read), 0, 0, 1)
    prompt = prompt_text.SentPrompt(call, "target", prefixes(text), None, 0, 1, 0)
    senders.add(prompt.prefixes, position, read)
    cache.add(call.usage)
    return Lookup(prompt, position, 0, None, senders, cache, {(cache, read): 0})


@pytest.mark.parametrize("rules", [10, 5000])
@pytest.mark.parametrize("documents", ["00", "0101", "01210"])
def test_the_order_in_which_datapoints_reach_the_provider_changes_nothing(rules, documents):
    texts = [prose("rules", rules) + prose(each, 9000) + prose(n, 200) for n, each in enumerate(documents)]

    def reads(order):
        shared = {
            n: max((common_length(texts[n], texts[m]) for m in order[:at]), default=0) for at, n in enumerate(order)
        }
        return [shared[n] // 512 * 128 if shared[n] >= 4096 else 0 for n in sorted(order)]

    for order in itertools.permutations(range(len(texts))):
        senders, cache = Senders(), RoleCache(continued=False)
        lookups = [lookup_of(texts[n], n, read, senders, cache) for n, read in enumerate(reads(order))]
        assert sum(lookup.usage().cache_read for lookup in lookups) == sum(reads(sorted(order))), order


def test_the_model_in_use_is_no_saving_on_itself():
    system, questions, _ = SHAPES["long inputs"]
    with serve("automatic") as provider:
        agent, goal = talker(provider, "automatic", system), rolecast.Goal(max_loss=0.5)
        result = search(agent, questions, [label(provider, "automatic", "a")], baseline=True, goal=goal)
    assert provider.billed < 0.6 * 2 * COUNT * result.baseline.cost
    assert result.best.cost == pytest.approx(result.baseline.cost)
    assert result.verdict == "keep"


@pytest.mark.parametrize("kind", KINDS)
def test_what_an_earlier_search_left_in_either_cache_is_no_saving(kind):
    system, questions, turns = SHAPES["shared documents" if kind == "automatic" else "long instructions"]
    price = PRICES["m"] if kind == "breakpoints" else Price(3, 15, cache_read=0.3)
    with Provider(lambda request: "yes", prices={"m": price}, prompt_cache=kind) as provider:
        run = functools.partial(search, talker(provider, kind, system, turns), questions)
        first, warm, stored = (run([label(provider, kind, name)]) for name in "abb")
    assert stored.spent == 0 < warm.spent < 0.7 * first.spent
    assert stored.best.cost == pytest.approx(warm.best.cost)
    assert warm.best.cost == pytest.approx(first.best.cost, rel=0.05)


def test_a_continued_study_pays_for_one_cold_start():
    system, questions, _ = SHAPES["long instructions"]
    with serve("automatic") as provider:
        agent, models = talker(provider, "automatic", system), [label(provider, "automatic", "a")]
        search(agent, questions[:4], models, study="s")
        result = search(agent, questions, models, study="s")
    assert result.best.cost == pytest.approx(alone("automatic", system, questions), rel=0.05)


def test_costs_hold_when_the_ledger_must_forget(monkeypatch):
    monkeypatch.setattr(prompt_cache, "_MOST_BYTES", 25_000)
    system, questions, turns = SHAPES["conversations"]
    with serve("automatic") as provider:
        agent, models = talker(provider, "automatic", system, turns), [label(provider, "automatic", "a")]
        result = search(agent, questions, models, concurrency=1)
    assert result.best.cost == pytest.approx(provider.billed / COUNT, rel=0.01)


@pytest.mark.parametrize("kind", KINDS)
def test_costs_hold_where_prefixes_are_far_apart(kind):
    system, questions, turns = prose("rules", 6000), [prose(n, 20_000) for n in range(4)], 3
    with serve(kind) as provider:
        result = search(talker(provider, kind, system, turns), questions, [label(provider, kind, n) for n in "ab"])
    expected = alone(kind, system, questions, turns)
    assert [combo.cost for combo in result.combos] == pytest.approx([expected] * 2, rel=0.02)


def test_a_long_conversation_is_held_once():
    pool, text, held = prompt_text.TextPool(), prose("rules", 100_000).encode(), {}
    for turn in range(40):
        text += prose(turn, 500).encode()
        blocks = pool.keep(text)
        assert b"".join(blocks) == text
        held |= {id(block): block for block in blocks}
    assert sum(map(len, held.values())) < 2 * len(text)


def test_a_provider_that_often_misses_is_charged_for_it():
    system, questions, _ = SHAPES["long instructions"]
    numbers = itertools.count()

    def script(request):
        return Reply("yes", usage=Usage(len(request.text) // 4, 1, cache_read=2176 * (next(numbers) % 2)))

    with serve(None, script) as provider:
        result = search(talker(provider, "automatic", system), questions, [label(provider, "automatic", "a")])
    assert result.best.cost == pytest.approx(provider.billed / COUNT, rel=0.02)


def test_a_miss_that_another_combo_caused_is_no_cost():
    """As on llama.cpp, where a prefix serves one request at a time."""
    system, questions, _ = SHAPES["long instructions"]
    seen = set()

    def script(request):
        hit = bool(seen) and request.prompt not in seen
        seen.add(request.prompt)
        return Reply("yes", usage=Usage(len(request.text) // 4, 1, cache_read=2176 * hit))

    with serve(None, script) as provider:
        models = [label(provider, "automatic", name) for name in "ab"]
        result = search(talker(provider, "automatic", system), questions, models, concurrency=1)
    expected = alone("automatic", system, questions)
    assert [combo.cost for combo in result.combos] == pytest.approx([expected] * 2, rel=0.02)


@pytest.mark.parametrize(
    ("copies", "expected"),
    [({0: 0, 2176: 1}, 0), ({2176: 0, 0: 1}, 2176), ({2560: 0, 2176: 1}, 2176), ({2560: 0}, 2240)],
    ids=["a miss", "a hit", "more than production has", "no count that production has"],
)
def test_the_first_copy_of_a_request_that_production_explains_counts(copies, expected):
    senders, cache = Senders(), RoleCache(continued=False)
    *_, lookup = (lookup_of(prose("rules", 9000) + prose(n, 1500), n, n * 2176, senders, cache) for n in range(2))
    lookup = lookup._replace(copies={(cache, read): sent for read, sent in copies.items()})
    assert lookup.usage().cache_read == pytest.approx(expected, abs=32)


def test_calls_side_by_side_do_not_fill_the_cache_for_each_other():
    with serve("automatic", latency=0.05) as provider:
        sdk = openai.AsyncOpenAI(base_url=provider.base_url, api_key="key")

        async def agent(document):
            prompts = ([{"role": "user", "content": document + question}] for question in ("Who?", "Why?"))
            await asyncio.gather(*(sdk.chat.completions.create(model="m", messages=each) for each in prompts))
            return "yes"

        result = search(agent, SHAPES["long inputs"][1][:2], [label(provider, "automatic", "a")])
    assert sum(entry.usage.cache_read > 0 for entry in provider.ledger) == 2
    assert result.best.cost == pytest.approx(2 * (2251 * 3 + 15) / 1e6)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cold_prefix_is_filled_once(kind):
    system, questions, _ = SHAPES["long instructions"]
    with serve(kind, latency=0.1) as provider:
        search(talker(provider, kind, system), questions, [label(provider, kind, "a")])
    assert [entry.usage.cache_read > 0 for entry in provider.ledger] == [False] + [True] * (COUNT - 1)
    assert provider.peak_in_flight > 1


def test_a_search_keeps_each_prefix_on_one_replica():
    questions = [prose(n % 12, 5000) + str(n) for n in range(24)]
    with serve("automatic") as one, serve("automatic") as two:
        model = label(one, "automatic", "a", replicas=[two.base_url])
        result = search(talker(one, "automatic", "Be brief."), questions, [model])
        served = defaultdict(set)
        for provider in (one, two):
            for entry in provider.ledger:
                served[entry.prompt[:100]].add(provider.port)
        assert all(len(ports) == 1 for ports in served.values())
        assert sum(entry.usage.cache_read > 0 for entry in one.ledger + two.ledger) == 12
        assert result.spent == pytest.approx(one.billed + two.billed)
        assert 24 * result.best.cost == pytest.approx(result.spent, rel=0.01)
        assert f"- {two.base_url}" in result.export("combo.yaml").read_text()


def test_a_swap_that_loses_its_caching_is_told_with_the_figure():
    system, questions, turns = prose("rules", 6000), "pqrs", 3
    with serve("breakpoints") as provider:
        models = [provider.model("m", "anthropic"), provider.model("other", "anthropic", prompt_cache=True)]
        result = search(talker(provider, "breakpoints", system, turns), questions, models)
    cached, uncached = result.combos
    rows = {row["model"]: row for row in result.to_dict()["prompt_cache"]}
    assert rows["m"]["cached"] == 0
    assert rows["m"]["repeated"] == pytest.approx(rows["other"]["cached"], abs=0.02)
    assert rows["m"]["saving"] == pytest.approx(uncached.cost - cached.cost, rel=0.05)
    shown = " ".join(result.details().split())
    times = float(shown.partition("That makes it ")[2].split()[0])
    assert times == pytest.approx(uncached.cost / cached.cost, rel=0.05)
    assert "try Model('anthropic:m', prompt_cache=True)" in shown
    assert f"agent {rows['other']['repeated']:.0%} and {rows['other']['cached']:.0%}" in shown
    assert 'id="prompt-cache"' in result.report("report.html").read_text()


def test_short_prompts_bring_no_talk_of_caching():
    with serve("automatic") as provider:
        result = search(talker(provider, "automatic", "Be brief."), "pqr", [label(provider, "automatic", "a")])
    assert "cach" not in result.details().lower()
    json.dumps(result.to_dict(), allow_nan=False)


@given(st.integers(0, 100_000))
def test_prefixes_show_where_two_prompts_part_to_within_a_step(alike):
    one, other = (prefixes("rules", "x" * alike + end * 3000) for end in "ab")
    count, parted_at = common_length(one, other), len("rules\n") + alike
    before, after = map(prompt_text.length_of, one[count - 1 : count + 1])
    assert before <= parted_at < after <= before + max(128, parted_at / 64)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt_cache": "yes"}, "True or False"),
        ({"replicas": ["http://127.0.0.1:1"]}, "need base_url="),
        ({"base_url": "http://127.0.0.1:1", "replicas": "http://127.0.0.1:2"}, "a list of base URLs"),
        ({"base_url": "http://127.0.0.1:1", "replicas": ["127.0.0.1:2"]}, "must start with http"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(rolecast.UsageError, match=message):
        Model("m", **options)
