"""The report in real browsers. Set SCREENSHOTS to a folder to keep a picture of each layout."""

import html
import os
import re
import shlex
import sys
from pathlib import Path

import pytest
import yaml

import rolecast
from core.analysis.studies import Study, passes
from core.report import samples
from core.report.browsers import Chromium, Firefox
from core.report.planted import ROLES, planted
from rolecast import Goal
from rolecast._cli import execute
from rolecast._engine.domain.records import Datapoint

MARKUP = '</script></pre></template><img src=x onerror="window.ran=1"><a href="x">link</a> %{x} &amp;'
TODAY = {"planner": "large", "solver": "large"}


@pytest.fixture(scope="module", params=[Chromium, Firefox], ids=["chromium", "firefox"])
def launched(request, tmp_path_factory):
    """Playwright's sync driver keeps an event loop running on this thread, so it must not outlive the module."""
    with request.param.launch(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def show(launched):
    """Opens a result's report, and fails the test on any error in the page or request from it."""
    launched.problems.clear()
    yield lambda result, *size: launched.visit(result.report("report.html"), *size)
    assert launched.problems == []


def test_the_first_screen_of_a_search_that_was_cut_short(show):
    study = Study(("small", "large"), ("planner", "solver"), holdout=20)
    ours, todays = {"planner": 0.001, "solver": 0.003}, {"planner": 0.008, "solver": 0.002}
    study.add(("small", "large"), passes(38, 40), cost=[0.003, 0.005] * 20, role_costs=ours)
    study.add("baseline", passes(26, 30), cost=0.01, role_costs=todays)
    study.add(("small", "large"), passes(11, 20), cost=0.004, phase="holdout", role_costs=ours)
    study.add("baseline", passes(18, 20), cost=0.01, phase="holdout", role_costs=todays)
    page = show(study.result(Goal(max_loss=0.05), stop_reason="budget", budget=0.5, baseline_models=TODAY))

    headline, (scores, costs, _) = page.text("h1"), page.texts("header .tile")
    assert "7 of 50 answers got worse and 4 better" in headline and "Of 50 datapoints" in page.text("#differences")
    assert "higher on 4 and lower on 7" in page.text("#differences")
    assert [row[3] for row in page.rows("#combos")] == ["0.880", "0.820"]
    assert re.search(r"Today 0.880 \D+ 0.820 -0.060", scores)
    assert "saving $6.00 per 1,000 runs" in headline and "Saves $6.00" in costs
    assert "larger budget" in page.text("#next")
    planner, solver = page.rows("header .changes")
    assert (planner, solver) == (["planner", "large", "small", "$7.00"], ["solver", "large", "no change", "-$1.00"])
    assert "The holdout disagrees" in page.text("header") and "cut short by the budget" in page.text("header")
    assert page.boxes("header")[0]["bottom"] < 800


@pytest.mark.parametrize(("judged", "said"), [(False, "not correctness"), (True, "1 as good")])
def test_with_inputs_only_the_scores_meaning_comes_before_any_score(show, judged, said):
    page = show(samples.two_roles().result(unlabelled=True, against_today=judged, notes=["A note."]))
    assert said in page.text("h1 + #meaning") and page.text("header").count(said) == 1


def test_twelve_roles_and_long_names_are_whole_on_the_first_screen(show):
    page = show(samples.twelve_roles())
    rows = page.rows("header .changes")
    assert [row[2] for row in rows] == [*[samples.LONG.format(0)] * 6, *[samples.LONG.format(1)] * 5, "no change"]
    assert {len(row[1]) for row in rows} == {60}
    assert page.boxes("header .changes")[0]["bottom"] < 800
    assert len(set(page.texts("#chart-effects figure:first-child .effect bdi"))) == 4
    assert len(set(page.texts("#chart-roles .bar > :first-child"))) == 10


def test_after_a_budget_cut_the_first_screen_the_table_and_the_charts_agree(show):
    study = Study(("small", "large"), ("planner", "solver"))
    study.add(("small", "small"), passes(19, 22), cost=[0.002] * 9 + [0.004] * 13, latency=[1] * 9 + [3] * 13)
    study.add(("small", "large"), passes(3, 4), cost=0.006).add("baseline", passes(8, 9))
    page = show(study.result(stop_reason="budget", budget=0.2, baseline_models=TODAY))
    todays, ours, _ = page.rows("#combos")
    scores, costs, latencies = page.each("header .tile", "[...e.querySelectorAll('b')].map((b) => b.innerText)")
    assert scores == [todays[3], ours[3]] == ["0.889", "1.000"] and ours[5] == "+0.111"
    assert costs == [todays[6], ours[6]] == ["$10.00", "$2.00"] and latencies == [todays[7], ours[7]]
    assert "1.000 on 9 datapoints, $2.00 per 1,000 runs, 1.00 s" in page.each("#chart-cost button.best", "e.title")[0]
    assert "1.000" in page.text("#chart-pairs") and "0.864" not in page.text("#chart-pairs")
    assert "$2.00" in page.text("#chart-roles .bar") and "Of 9 datapoints" in page.text("#differences")
    for row, cells in enumerate(page.rows("#combos"), 1):
        page.click(f"#combos tbody tr:nth-child({row}) .choice")
        assert page.texts("#chosen .tile:first-child b")[-1] == cells[3]


@pytest.fixture(scope="module", params=ROLES)
def mistaken(request):
    """The default selector takes the small model for every role, as it loses less than the goal allows."""
    models, mistakes = {role: ["small", "mini"] for role in ROLES}, {request.param: [2, 7, 11]}
    models[request.param] = ["small"]
    return request.param, planted(mistakes, 16, own_words=True, models=models, selector="auto", goal=Goal(max_loss=0.5))


def test_a_mistake_planted_in_each_of_three_roles_is_named_there_and_nowhere_else(mistaken, show):
    role, result = mistaken
    page = show(result)
    assert page.text("#origin") == f"Losses mostly come from {role}: 3 of 3."
    assert page.texts(".datapoint .where") == [f"in {role}"] * 3
    # The solver takes two steps that both differ, and only one of them is the mistake.
    assert page.each(".origin h3 bdi", "e.textContent") == [role] * 3 * (role != "solver")
    page.click(".datapoint summary")
    assert len(page.rows("#equals")) == 13 and all(all(row) for row in page.rows("#equals"))
    check_layouts(page, f"planted-{role}")


def test_an_escalation_fits_every_layout(show):
    careful = rolecast.Escalate(["small", "mini"], to="large", label=samples.LONG.format(0))
    page = show(
        planted({"planner": [1], "writer": [1]}, questions=2, models={"planner": [careful], "writer": ["small"]})
    )
    page.click(".datapoint summary")
    assert "1 of 2 calls (50%) went to large" in page.text("header") and "Draft by mini" in page.text(".step")
    check_layouts(page, "escalation")


def test_prompt_caching_is_drawn_to_scale_and_marks_the_models_in_use(show):
    page = show(samples.prompt_caching())
    small, large = samples.LONG.format(0), samples.LONG.format(1)
    assert [" ".join(filter(None, row)) for row in page.rows("#prompt-cache")] == [
        f"planner {small} proposed 90% 85% $1.00 $0.05",
        f"planner {large} today 90% 0% $10.00 $7.50",
        f"solver {large} today proposed 50% 50% unknown unknown",
    ]
    shares = page.each(".meter .part", "e.offsetWidth / e.parentElement.offsetWidth")
    assert shares == pytest.approx([0.85, 0.05, 0, 0.9, 0.5, 0], abs=0.01)
    check_layouts(page, "prompt_caching")


def test_thin_combos_and_the_closest_are_marked(show):
    study = (
        Study().add("a", passes(30, 40), cost=0.01).add("b", passes(20, 40), cost=0.004).add("c", [1] * 3, cost=0.002)
    )
    page = show(study.result(Goal(min_score=0.9)))
    assert page.each("#chart-cost .mark", "e.classList[2]") == ["thin", "frontier", "closest"]
    assert page.text("#frontier .legend") == "Closest to the goal Frontier Others Few datapoints"
    assert page.texts("#combos .rank") == ["1 closest frontier", "2 frontier", "3 few datapoints"]
    page.click("#chart-cost .thin")
    assert "It ran on only 3 datapoints" in page.text("#chosen")
    page.click("#chart-cost button.closest")
    assert "scores 0.750 where min_score is 0.9" in page.text("#chosen")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A study in a store. Its name and a label have what a shell or a list of roles would trip on."""

    def agent(number):
        planner, solver = (rolecast.model_for(role) for role in ("planner", "solver"))
        size = sum(worth for worth, model in ((1, planner), (2, solver)) if model is None or model.name == "large")
        rolecast.charge(0.001 * (1 + size))
        return number < 5 + size

    models = [rolecast.Model("small", label="small, it's t=0 $HOME"), "large"]
    return rolecast.optimize(
        agent,
        dataset=[(number, True) for number in range(10)],
        models={"planner": models, "solver": models},
        score="exact",
        selector="brute_force",
        study="-my study",
        store=tmp_path_factory.mktemp("a store"),
    )


def exported(page):
    program, *arguments = shlex.split(page.each("#chosen .command code", "e.textContent")[0])
    assert (program, execute(arguments, sys.stdout)) == ("rolecast", 0)
    return [role["model"] for role in yaml.safe_load(Path("combo.yaml").read_text())["roles"].values()]


@pytest.mark.filterwarnings("ignore::rolecast.RolecastWarning")
def test_a_combo_is_chosen_by_mouse_or_keyboard_and_its_command_exports_it(stored, show):
    page = show(stored)
    page.click("#chart-cost .mark")
    assert page.text("#chosen .tile").startswith("Score Today 0.800 Combo 4 0.500 -0.300")
    assert exported(page) == ["small", "small"]

    page.press("Escape", "ArrowRight", "Enter")
    assert exported(page) == ["large", "small"]
    assert page.texts("#combos [aria-current] .choice") == ["3"]
    page.press("Tab", "Enter")
    assert page.run("() => getSelection().toString()").startswith("rolecast export")

    page.run("() => document.querySelector('#combos th:last-child button').focus()")
    page.press("Tab", "ArrowDown", "ArrowDown", "Enter")
    assert exported(page) == ["small", "large"]
    assert 0 <= page.boxes("#chosen")[0]["top"] < 400
    page.press("Escape", "Home", "Enter")
    assert (page.text("#chosen h2"), page.texts("#chosen .command")) == ("Today's agent", [])


def test_the_table_sorts_and_a_datapoint_opens(show):
    page = show(samples.two_roles().result(saved=0.3))
    page.click("#combos th:nth-child(7)")
    assert page.texts("#combos td:nth-child(7)") == ["$0.90", "$2.00", "$10.00", "$20.00", "unknown"]
    page.click("#combos th:nth-child(7)")
    assert page.texts("#combos td:nth-child(7)") == ["$20.00", "$10.00", "$2.00", "$0.90", "unknown"]

    assert "higher on 9 and lower on 4" in page.text("#differences")
    assert page.text(".outcome") == ""
    page.click(".datapoint summary")
    todays, ours = page.texts(".outcome")[:2]
    assert todays == "Today scored 1.000 41 Trace " + "b2" * 16
    assert ours == "Proposed scored 0.000 42 Whole output Trace " + "a1" * 16
    assert len({box["y"] for box in page.boxes(".outcome")[:2]}) == 1


def test_users_text_stays_text(show):
    study = samples.two_roles(("<a href='x'>small</a>", MARKUP), MARKUP, roles=("planner", MARKUP))
    study.datapoints[36] = Datapoint("d36", MARKUP, {"key": MARKUP})
    page = show(study.result(name=MARKUP, notes=[MARKUP]))
    page.click("#combos tbody tr:last-child .choice")
    assert page.texts("main img, main a") == [] and page.run("() => window.ran") is None
    assert page.each(".outcome > pre", "e.textContent")[1] == MARKUP
    assert "<a href='x'>small</a>" in page.text("#chart-effects") and MARKUP in page.text("#chosen")


def test_right_to_left_text_keeps_its_order_and_leaves_ours_alone(show):
    page = show(samples.right_to_left())
    page.click(".datapoint summary")
    lefts = [box["left"] for box in page.boxes("#chart-roles .bar:nth-of-type(1) bdi")]
    assert len(lefts) == 4 and lefts == sorted(lefts)
    arabic, english, frame = page.run("""() => {
      const pre = document.querySelector(".datapoint pre"), range = document.createRange();
      range.selectNodeContents(pre);
      const lines = [...range.getClientRects()].filter((box) => box.width > 20);
      return [lines[0], lines.at(-1), pre.getBoundingClientRect()].map((box) => box.toJSON());
    }""")
    assert frame["right"] - arabic["right"] < 20 and english["left"] - frame["left"] < 20


@pytest.mark.parametrize("sample", ["twelve_roles", "nine_by_nine", "right_to_left"])
def test_nothing_is_cut_or_overlaps_on_a_desktop_a_phone_or_a4(show, sample):
    page = show(getattr(samples, sample)())
    page.click("#combos tbody tr:nth-child(3) .choice")
    page.click(".datapoint summary")
    check_layouts(page, sample)
    assert all(page.texts("#combos th.number, #combos tbody tr:last-child td, figure"))
    assert page.each(".scroll", "e.scrollHeight - e.clientHeight") == [0, 0, 0]


def check_layouts(page, name):
    """It leaves the page laid out for print."""
    for layout, width in (("desktop", 1280), ("phone", 390), ("a4", None)):
        page.resize(width, 800) if width else page.lay_out_for_a4()
        if folder := os.environ.get("SCREENSHOTS"):
            path = Path(folder, f"{name}-{type(page).__name__.lower()}-{layout}")
            path.with_suffix(".png").write_bytes(page.screenshot())
            if layout == "phone":
                path.with_suffix(".pdf").write_bytes(page.pdf())
        assert page.layout_faults() == [], layout


def test_the_check_of_layouts_sees_what_is_cut_or_overlaps(show):
    page = show(samples.twelve_roles(), 390)
    page.run("() => { document.querySelector('.changes').style.whiteSpace = 'nowrap' }")
    page.run("() => { document.querySelector('.plot').style.width = '30px' }")
    assert {fault.split(":")[0] for fault in page.layout_faults()} == {"cut", "overlap", "the page scrolls sideways"}


def test_a_notebook_shows_the_report_in_a_frame(launched, show):
    result = samples.two_roles().result()
    frame = result._repr_html_()
    assert html.unescape(re.search('srcdoc="(.*)"', frame, re.DOTALL)[1]) == result.report("r.html").read_text("utf-8")
    Path("notebook.html").write_text(f'<meta charset="utf-8">{frame}', encoding="utf-8")
    page = launched.visit("notebook.html")
    assert page.texts("h1") == [] and page.each("iframe", "e.contentDocument") == [None]
