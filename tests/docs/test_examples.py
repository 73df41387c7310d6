"""Runs every Python block of the docs, a page at a time, with what docs/index.md says that they take as given."""

import ast
import asyncio
import importlib
import inspect
import shutil
import sys
from pathlib import Path

import pytest

import rolecast
from docs.pages import DOCS, ROOT, blocks_of
from rolecast.testing import Provider

PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(DOCS.rglob("*.md")))
    # These two are run by test_tutorial.py and in tests/frameworks.
    if page.name not in ("tutorial.md", "crewai.md") and any(block.language == "python" for block in blocks_of(page))
]
SEARCH = {"dataset": "evals.csv", "score": "contains", "models": ["openai:gpt-5.4-mini", "openai:gpt-5.4"]}


def script(request):
    if request.schema and "grade" in request.schema.get("properties", {}):
        return {"grade": 10}
    return "51"


def write_dataset(size):
    Path("evals.csv").write_text("question,answer\n" + "".join(f"What is {n} + {51 - n}?,51\n" for n in range(size)))


class Given(dict):
    """A page's variables. Those that it never set are made when it first needs them."""

    def __missing__(self, name):
        if name == "result":
            self[name] = rolecast.optimize(self["agent"], **SEARCH)
        elif name in ("agent", "graph"):
            self[name] = getattr(importlib.import_module("app"), name)
        else:
            raise KeyError(name)
        return self[name]


@pytest.fixture
def provider(monkeypatch, tmp_path):
    shutil.copy(Path(__file__).with_name("given_app.py"), "app.py")
    shutil.copy(Path(__file__).with_name("given_agent.mjs"), "agent.mjs")
    monkeypatch.syspath_prepend(tmp_path)
    with Provider(script) as provider:
        for name, value in provider.env().items():
            monkeypatch.setenv(name, value)
        yield provider
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


def run(page):
    blocks = [block for block in blocks_of(page) if block.language == "python"]
    text = "".join(block.code for block in blocks)
    write_dataset(40 if "Router.fit" in text else 6)
    names = Given(rolecast=rolecast, __name__="page")
    if '"combo.yaml"' in text.partition(".export(")[0] or "Store(" in text:
        names["result"].export("combo.yaml")
    for block in blocks:
        if block.title:
            Path(block.title).write_text(block.code, encoding="utf-8")
        # A local cluster reaches for other hosts. tests/integrations/ray runs one that can't.
        source = block.code.replace('executor="ray"', "executor=None")
        code = compile("\n" * block.line + source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(running := eval(code, names)):
            asyncio.run(running)
        for result in [each for each in names.values() if isinstance(each, rolecast.Result)]:
            assert {trial.error for trial in result.trials} == {None}, f"{page.name}, line {block.line}"
    return names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_pages_examples_run(page, provider):
    if 'Command("node' in page.read_text(encoding="utf-8") and not shutil.which("node"):
        pytest.skip("Node.js is not installed")
    run(page)
    assert {entry.status for entry in provider.ledger} <= {200}


def test_the_selector_and_integration_of_the_plugins_page_run_a_search(provider):
    names = run(DOCS / "extending" / "plugins.md")
    ask = importlib.import_module("app").ask
    provider.script = lambda request: "51" if request.model == "gpt-5.4" else "50"
    pipeline = names["Pipeline"](draft=ask, polish=lambda text: ask(text + "!"))
    result = names["optimize_pipeline"](pipeline, **SEARCH, selector=names["InOrder"]())
    assert result.best.combo == {"draft": "openai:gpt-5.4-mini", "polish": "openai:gpt-5.4"}
