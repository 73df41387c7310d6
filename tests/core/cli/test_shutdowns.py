"""The table of shutdowns, and the models that the docs and messages name, against the installed SDKs' own lists.

A model counts as ending once its date is announced, so nothing here depends on today's.
"""

import re
from datetime import date, datetime
from pathlib import Path
from typing import get_args

import anthropic
import openai
import pytest

import rolecast
from rolecast._extensions import catalog
from rolecast._extensions.catalog import is_ending, shutdown_date
from rolecast.testing import Fault, Provider

ROOT = Path(__file__).parents[3]
EXAMPLE_MODELS = {
    "openai": {"gpt-5.4", "gpt-5.4-mini", "gpt-6-luna"},
    "anthropic": {"claude-sonnet-4-6", "claude-haiku-4-5"},
}
"""The only ones that the docs, the examples, messages and `init` may use. To replace one, start here."""
MEASURED = {
    "docs/benchmarks.md": {"gpt-4o", "gpt-4o-mini", "gpt-4o-2024-08-06", "gemini-1.5-flash"},
}
"""Recorded measurements keep the names of the models that they were made on."""
NAME = r"(?:gpt-\d|claude-[a-z]+-\d|gemini-\d|o\d-mini)(?:[\w.-]*\w)?"
NOT_FOR_AGENTS = re.compile(
    "audio|embed|cyber|completions|^ft-|ada|babbage|curie|davinci|cushman|instant|claude-1|1106-v"
)


def announced_by_openai():
    text = " ".join(Path(openai.types.shared.chat_model.__file__).read_text().split())
    for names, day in re.findall(r'- ((?:"[^"]+",? ?)+): Announced shutdown date: (\S+)\.', text):
        yield from (("openai", name, date.fromisoformat(day)) for name in re.findall(r'"([^"]+)"', names))


def announced_by_anthropic():
    for name, day in anthropic.resources.messages.messages.DEPRECATED_MODELS.items():
        yield "anthropic", name, datetime.strptime(re.sub(r"(?<=\d)[a-z]+,", "", day), "%B %d %Y").date()


def known_to_pydantic_ai():
    """It also has Google's, and the models that Anthropic's SDK has dropped."""
    lists = pytest.importorskip("pydantic_ai.providers._model_deprecations")
    for provider, prefix in (("openai", "OPENAI"), ("anthropic", "ANTHROPIC"), ("google", "GEMINI_API")):
        for name, each in getattr(lists, f"{prefix}_MODEL_DEPRECATIONS").items():
            yield from [(provider, name, each.retirement_date)] if each.retirement_date else ()


@pytest.mark.parametrize("source", [announced_by_openai, announced_by_anthropic, known_to_pydantic_ai])
def test_the_table_has_every_date_that_the_sdks_know(source):
    rows = [row for row in source() if not NOT_FOR_AGENTS.search(row[1])]
    assert rows or source is announced_by_anthropic
    assert [(name, day) for provider, name, day in rows if shutdown_date(provider, name) != day] == []


def test_the_example_models_are_served_and_not_ending():
    served = {"openai": get_args(openai.types.ChatModel), "anthropic": get_args(get_args(anthropic.types.Model)[0])}
    for provider, names in EXAMPLE_MODELS.items():
        assert names <= set(served[provider]) and not any(map(is_ending, names))


def found_in(pattern, *globs):
    """Each file, with each name in it."""
    for path in (path for glob in globs for path in ROOT.glob(glob)):
        file = path.relative_to(ROOT).as_posix()
        names = re.findall(pattern, path.read_text(encoding="utf-8"))
        yield from ((file, name) for name in names if name not in MEASURED.get(file, ()))


def test_the_docs_and_messages_use_only_the_example_models():
    used = rf"""(?:openai:|anthropic:|google:|(?:model|llm)=["'])({NAME})"""
    found = found_in(used, "README.md", "docs/**/*.md", "examples/**/*.py", "core/**/*.py", "integrations/**/*.py")
    assert {(file, name) for file, name in found if name not in set().union(*EXAMPLE_MODELS.values())} == set()


def test_the_docs_mention_no_model_that_is_ending():
    assert {(file, name) for file, name in found_in(NAME, "README.md", "docs/**/*.md") if is_ending(name)} == set()


def test_a_snapshot_ends_with_its_model_unless_it_has_a_date_of_its_own():
    assert shutdown_date("openai", "gpt-4o-2024-08-06") == shutdown_date("openai", "gpt-4o")
    assert shutdown_date("openai", "gpt-4o-2024-05-13") < shutdown_date("openai", "gpt-4o")
    assert shutdown_date("azure", "gpt-4o") is None and is_ending("anthropic/claude-opus-4.5")


@pytest.fixture
def search(monkeypatch):
    monkeypatch.setitem(catalog._ANNOUNCED, "openai", {"2001-02-03": "gone missing", "2999-04-05": "going"})
    with Provider(lambda request: Fault.unknown_model() if request.model == "missing" else "yes") as provider:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, value)
        client = openai.OpenAI()

        def search(today, *models):
            def agent(question):
                reply = client.chat.completions.create(model=today, messages=[{"role": "user", "content": question}])
                return reply.choices[0].message.content

            prices = dict.fromkeys(("gone", "missing", "going", "fine"), rolecast.Price(1, 1))
            return rolecast.optimize(agent, dataset=[("?", "yes")], score="exact", models=models, prices=prices)

        search.provider = provider
        yield search


@pytest.mark.parametrize("candidate", ["openai:gone", "gone"])
def test_a_search_says_that_todays_model_or_a_candidate_is_ending(search, candidate):
    notes = [note for note in search("going", candidate, "openai:fine").notes if "shut down" in note]
    assert [note.partition(". ")[0] for note in notes] == [
        "gone was shut down by its provider on 2001-02-03",
        "going, which the agent calls today, will be shut down by its provider on 2999-04-05",
    ]


def test_a_model_at_an_address_of_its_own_is_not_the_providers(search):
    assert not [note for note in search("fine", search.provider.model("gone")).notes if "shut down" in note]


@pytest.mark.parametrize(("today", "candidate"), [("missing", "openai:fine"), ("going", "openai:missing")])
def test_a_shutdown_explains_a_model_that_is_not_found(search, today, candidate):
    with pytest.raises(rolecast.SearchError, match=r"404.*was shut down by its provider on 2001") as raised:
        search(today, candidate)
    assert "2999" not in str(raised.value)
