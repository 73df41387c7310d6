"""`rolecast review`, as a process of its own and in a real browser. SCREENSHOTS names a folder for pictures."""

import contextlib
import html
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from langchain_core.messages import AIMessage, HumanMessage

import rolecast
from core.analysis.test_reviews import search
from core.report.browsers import Chromium
from rolecast import Store
from rolecast._cli.review import marked

MARKUP = '</pre><img src=x onerror="window.ran=1"><script>window.ran=1</script>'


@pytest.fixture(autouse=True)
def study():
    """Of its 400 answers, the cheap model has 40 better than today's and 20 worse."""

    def answer(name, number):
        return "wrong" if (number % 20 == 3 if name else number % 10 == 0) else "right"

    @rolecast.tool
    def look_up(order):
        return "Shipped."

    def reply(name, number):
        look_up(number if answer(name, number) == "right" else number + 1)
        return f"Order {number} left on Monday, and this is the {answer(name, number)} parcel. {MARKUP}"

    return search(count=400, reply=reply, study="s", tools={"look_up": "live"})


@contextlib.contextmanager
def reviewing(*flags):
    command = [sys.executable, "-m", "rolecast", "review", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, re.search(r"http://127\.0\.0\.1:\d+/\S+", process.stderr.readline())[0]
        finally:
            process.kill()


def test_a_person_reviews_by_keyboard_with_an_undo_and_a_restart(tmp_path):
    def press(key):
        with page.expect_navigation():
            page.keyboard.press(key)
        return int(page.inner_text("#judged").split()[0])

    def judge():
        return press("ArrowLeft" if "right parcel" in browser.texts("[aria-label=Output] pre")[0] else "ArrowRight")

    def picture(name):
        assert browser.layout_faults() == []
        if folder := os.environ.get("SCREENSHOTS"):
            Path(folder, f"review-{name}.png").write_bytes(browser.screenshot())

    with Chromium.launch(tmp_path) as browser:
        page = browser.page
        page.context.set_offline(False)
        with reviewing() as (_, url):
            page.goto(url)
            assert sorted(browser.texts("[aria-label=Output] mark")) == ["right", "wrong"]
            assert "look_up" in browser.text("[aria-label='Tool calls']") and MARKUP in browser.text("section")
            first_pair = browser.texts("pre")
            assert (press("s"), press("u"), browser.texts("pre")) == (1, 0, first_pair)
            assert [judge() for _ in range(5)] == [1, 2, 3, 4, 5]
            unjudged = browser.texts("pre")
        assert Store().load().verdict == "unsure"

        with reviewing() as (process, url):
            page.goto(url)
            assert browser.texts("pre") == unjudged
            while judge() < 10:
                pass
            assert 0 < browser.each("meter", "e.value")[0] < 1
            for width in (390, 1280):
                browser.resize(width, 700)
                picture(width)
            while page.locator("#input").count():
                judge()
            assert browser.text("h1").startswith("Switch:")
            picture("settled")
            assert page.evaluate("window.ran") is None
            judged = press("q")
            assert (process.wait(60), process.stdout.read()[:7]) == (0, "Switch:")
        assert [problem for problem in browser.problems if not problem.startswith("http://127.0.0.1:")] == []
    assert (Store().load().verdict, Store().load().reviews.pairs) == ("switch", judged)
    assert judged >= 30


def test_only_its_own_address_is_answered_and_a_stale_page_judges_nothing():
    with reviewing("--limit", "2", "--json") as (process, url):
        page = httpx.get(url)
        assert "default-src 'none'" in page.headers["content-security-policy"]
        form = {"action": "left", "shown": re.search(r'name="shown" value="([^"]+)"', page.text)[1]}
        for other in (url.rpartition("/")[0] + "/", url[:-1], f"{url}/"):
            assert (httpx.get(other).status_code, httpx.post(other, data=form).status_code) == (403, 403)
        assert [httpx.post(url, data=form).status_code for _ in range(2)] == [303, 303]
        assert httpx.post(url, content=b"x" * 2000).status_code == 400
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), '"pairs": 1,' in process.stdout.read()) == (0, True)


@pytest.mark.parametrize(
    "state",
    [
        lambda text: {"plan": "Look it up.", "answer": text},
        lambda text: {"plan": "Look it up.", "messages": [HumanMessage("Where is it?"), AIMessage(text, id=text)]},
        lambda text: {"email": text},
    ],
    ids=["a usual name", "messages", "a name of its own"],
)
def test_of_a_graphs_whole_state_the_answer_comes_first(state):
    def reply(name, input):
        return {**input, **state("cheap" if name else "dear")}

    tickets = [{"ticket": f"Parcel {number}"} for number in range(40)]
    search(
        dataset=rolecast.Dataset([(ticket, None) for ticket in tickets]),
        reply=reply,
        score=lambda expected, output: expected == output,
    )
    with reviewing() as (_, url):
        texts = re.findall(r'<pre aria-label="\w+">(.*?)</pre>', httpx.get(url).text, re.DOTALL)
    first, second, whole, _ = (html.unescape(re.sub("</?mark>", "", text)) for text in texts)
    assert {first, second} == {"cheap", "dear"} and '"ticket": "Parcel' in whole


@pytest.mark.parametrize(
    ("first", "second", "differing"),
    [
        ("Pay $12 by May.", "Pay $21 by May.", ["12 ", "21 "]),
        ("今日は晴れです", "今日は雨です", ["晴れ", "雨"]),
        ("same\n" * 3000 + "yes", "same\n" * 3000 + "no", ["yes", "no"]),
    ],
    ids=["words", "no spaces", "long"],
)
def test_what_differs_is_marked_and_nothing_is_lost(first, second, differing):
    sides = marked(first, second)
    assert ["".join(piece.text for piece in side) for side in sides] == [first, second]
    assert [piece.text for side in sides for piece in side if piece.differs] == differing
