"""MkDocs checks the links of the docs, but doesn't read the README or the changelog."""

import re

import pytest

from docs.pages import DOCS, ROOT


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_lead_somewhere(name):
    links = re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)\)", prose(ROOT / name))
    assert links
    for path, anchor in links:
        assert (ROOT / path).exists(), path
        assert not anchor or anchor in anchors(ROOT / path), f"{path}#{anchor}"


def test_the_manual_and_the_readme_stay_short():
    def words(page):
        return len(page.read_text(encoding="utf-8").split())

    assert sum(map(words, DOCS.rglob("*.md"))) <= 25_000
    assert words(ROOT / "README.md") < 900
