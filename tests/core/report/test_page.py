import html
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.analysis.studies import Study, passes
from rolecast import Goal
from rolecast._engine.domain.records import Call, Datapoint, Excerpt, ToolUse, Usage
from rolecast._engine.store.snapshot import PromptReuse
from rolecast._report.page import Axis

_INLINE = r"""</?(?:bdi|b|code)>|<span class="signed">(.*?)</span>"""


def words_of(result, start="<header>", end="</header>"):
    """The text of one part of the report."""
    page = result.report("report.html").read_text(encoding="utf-8")
    part = page.partition(start)[2].partition(end)[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", re.sub(_INLINE, r"\1", part))).split())


def call(role, model="a", error=None):
    return Call(role, model, Usage(), 0.001, 0.001, 0.5, error=error)


def test_a_verdict_to_keep_names_todays_models():
    study = Study("ab", ("planner", "solver")).add(("a", "b"), passes(20, 40)).add("baseline", passes(38, 40))
    opening = words_of(study.result(baseline_models={"planner": "gpt-5", "solver": "gpt-5-mini", "critic": "o3"}))
    assert "Keep the baseline" in opening and "export" not in opening
    assert re.search(r"planner gpt-5 a \S+ solver gpt-5-mini b \S+ critic o3 no change", opening)


def test_the_terminal_the_report_and_the_data_agree():
    study = Study("ab", ("planner", "solver"))
    for combo, right, cost in ((("a", "b"), 36, 0.002), (("b", "b"), 31, 0.007), ("baseline", 30, 0.01)):
        study.add(combo, passes(right, 40), cost=cost)
    result = study.result(baseline_models={"planner": "b", "solver": "b"}, notes=["Usage was estimated."])
    data, terminal, page = result.to_dict(), " ".join(result.details().split()), words_of(result, "<main>", "</main>")
    for text in (terminal, page):
        assert data["summary"] in text and data["notes"][0] in text and "planner b a $4.00" in text
        for combo in (*data["combos"], data["baseline"]):
            low, high = combo["interval"]
            assert re.search(rf"{combo['score']:.3f} {low:.3f} to {high:.3f} (\S+ )?\${1000 * combo['cost']:.2f}", text)


def test_a_pick_that_is_todays_agent_has_one_set_of_figures():
    study = Study().add("a", passes(36, 40)).add("baseline", passes(33, 40))
    opening = words_of(study.result(baseline_models={"agent": "a"}))
    assert "is what the agent uses already" in opening and "Role Today agent a" in opening
    assert re.findall(r"0\.\d{3}", opening) == ["0.900"]


@pytest.mark.parametrize(("failing", "had"), [("a", "2"), ("b", "none")])
def test_the_first_screen_says_whether_failures_were_the_best_combos(failing, had):
    study = Study().add("a", [1] * 38).add("b", [0] * 38).add(failing, [0, 0], start=38, cause="KeyError")
    assert f"2 trials failed and scored 0. The best combo had {had}." in words_of(study.result())


def test_a_rounding_error_is_no_saving_from_prompt_caching():
    result = Study().add("a", [1]).result(prompt_reuse={"agent": {"a": PromptReuse(1, 1e5, 9e4, 0, 0.4, 1e-17)}})
    assert words_of(result, 'id="prompt-cache"', "</section>") == ""


def test_a_cascade_shows_the_models_of_its_stages():
    study = Study(contenders=["careful"]).add("careful", [1] * 40, cost=0.002).add("baseline", passes(20, 40))
    stages = {"careful": [{"agent": "small"}, {"agent": "large"}]}
    opening = words_of(study.result(contenders={"careful": None}, cascades=stages, baseline_models={"agent": "large"}))
    assert "agent large small, then large $8.00" in opening
    assert "result.export('combo.yaml', combo='careful')" in opening


def test_wins_never_crowd_out_losses():
    study = Study(datapoints=300).add("a", [1] * 290 + [0.4] * 10).add("baseline", [0] * 290 + [0.5] * 10)
    gaps = re.findall(r"([+-]\d\.\d+) Question", words_of(study.result(), 'id="differences"', "</section>"))
    assert gaps == ["-0.100"] * 10 + ["+1.000"] * 190


def test_with_repeats_the_run_that_lost_is_shown():
    study = Study(datapoints=1)
    for repeat, (ours, todays) in enumerate([(1, 0.5), (0, 1), (1, 1)]):
        study.add("a", [ours], repeat=repeat, output=f"ours {repeat}")
        study.add("baseline", [todays], repeat=repeat, output=f"todays {repeat}")
    shown = words_of(study.result(), 'id="differences"', "</section>")
    assert "Today scored 1.000 Repeat 2. The mean of its 3 is 0.833. todays 1" in shown
    assert "scored 0.000 Repeat 2. The mean of its 3 is 0.667. ours 1" in shown


@pytest.mark.parametrize(
    ("other", "scores", "wins", "said"),
    [
        (("a", "c", "c"), [1] * 40, 0, "Losses mostly come from solver: 8 of 8."),
        (("a", "c", "c"), [0] * 4 + [1] * 36, 0, "Some losses come from planner: 4 of 8, and from solver: 4 of 8."),
        (("a", "c", "c"), [1] * 40, 8, "can't tell"),
        (("b", "c", "c"), [1] * 40, 0, "can't tell"),
    ],
    ids=["one role differs", "two roles are at fault", "it wins as often", "two roles differ"],
)
def test_a_role_is_named_only_if_todays_model_in_it_alone_avoids_the_losses(other, scores, wins, said):
    study = Study("abc", ("planner", "solver", "writer")).add("baseline", passes(40 - wins, 40))
    steps = {"calls": (call("planner"), call("solver")), "excerpts": (Excerpt(0, "", "", (), "one plan"),)}
    study.add(("a", "a", "c"), [0] * 8 + [1] * 32, cost=0.001, **steps).add(other, scores, **steps)
    study.add(("c", "a", "c"), [1 - score for score in scores[:8]])
    result = study.result(Goal(cost_weight=1e6), baseline_models={"planner": "c", "solver": "c", "writer": "c"})
    assert said in words_of(result, 'id="origin">', "</b>")


def test_twenty_outputs_stand_side_by_side_where_the_scores_are_equal():
    study = Study().add("a", [1] * 40, cost=0.001, output="<b>Yes", tool_calls=(ToolUse("send", {"to": "Al"}),))
    study.add("baseline", [1] * 40, output="Yes, gladly.")
    shown = words_of(study.result(), 'id="equals"', "</section>")
    assert len(set(re.findall(r"Question (\d+) Yes, gladly. <b>Yes Tool send ..to.: .Al.. 1.000", shown))) == 20


@pytest.mark.parametrize(
    "input",
    [{"question": "Why?"}, {"messages": [{"role": "user", "content": "Why?"}]}, {"messages": [["user", "Why?"]]}],
)
def test_a_datapoints_line_has_its_question_without_the_wrapper(input):
    study = Study("a", datapoints=1)
    study.datapoints = [Datapoint("d0", input, "Because")]
    assert words_of(study.add("a", [0]).add("baseline", [1]).result(), "<summary>", "</summary>") == "-1.000 Why?"


def test_a_failure_names_its_role_and_datapoint_and_different_errors_stay_apart():
    study, calls = Study().add("a", [1] * 20), (call("planner"),)
    for start, error in enumerate(["KeyError: 'plan' at 17", "KeyError: 'plan' at 4", "KeyError: 'steps'"], 20):
        study.add("a", [0], start=start, cause="KeyError", error=error, calls=calls, raised_in="writer")
    study.add("a", [0], start=23, cause="KeyError", error="KeyError: 'plan' at 9", calls=calls)
    refused = (call("critic", error="too long"), call("planner"))
    study.add("a", [0], start=24, cause="rejected", error="a (role 'critic'): too long", calls=refused)
    shown = words_of(study.result(), 'id="failures"', "</section>")
    assert re.findall(r"(\w+ (?:in|after) \w+): (\d)", shown) == [
        ("KeyError in writer", "3"),
        ("KeyError after planner", "1"),
        ("rejected in critic", "1"),
    ]
    assert "2 trials, first on datapoint d20, by #1 agent=a Question 20 KeyError: 'plan' at 17" in shown
    assert "1 trial on datapoint d22, by #1 agent=a Question 22 KeyError: 'steps'" in shown


@pytest.mark.parametrize("text", ["word " * 2000, '<&"\x00語' * 2000], ids=["words", "escapes"])
def test_long_texts_in_long_runs_take_under_15_mb(text):
    study = Study("a", datapoints=200)
    study.datapoints = [Datapoint(datapoint.id, text, text) for datapoint in study.datapoints]
    for combo in ("a", "baseline"):
        excerpts = tuple(Excerpt(at, combo + text, text, (), combo if at > 25 else "") for at in range(40))
        steps = {"calls": (call("agent"),) * 40, "excerpts": excerpts}
        study.add(combo, [combo == "baseline"] * 200, output={"answer": text, "steps": []}, **steps)
    page = study.result().report("report.html").read_bytes()
    assert len(page) < 15_000_000
    assert page.count(b'class="datapoint"') == page.count(b"<h3>27. ") == 200


@pytest.mark.parametrize(
    "study",
    [Study(), Study().add("a", [None]), Study().add("baseline", [1]), Study().add("a", [1], cost=None)],
    ids=["empty", "unavailable", "only the baseline", "unpriced"],
)
def test_a_study_with_little_to_show_has_a_report(study):
    result = study.result()
    assert str(result).split(":")[0] in words_of(result)


@given(
    st.lists(st.just(0.0) | st.floats(1e-6, 1e7), min_size=1, max_size=4),
    st.sampled_from([Axis.linear, Axis.for_prices]),
)
def test_an_axis_holds_its_values_and_has_a_few_distinct_ticks(values, make):
    axis = make(values)
    places, labels = zip(*axis.labels(), strict=True)
    assert 2 <= len(set(labels)) == len(labels) <= 5
    assert all(4 <= place <= 96 for place in (*places, *map(axis.place, values)))


def test_a_quoted_command_is_code_and_other_backticks_stay_text():
    study = Study().add("a", passes(30, 40), output="Run `rolecast run`").add("baseline", [1] * 40, cost=0.1)
    notes = ["`rolecast check` proposes patterns.", "The model `<i>x</i>` does not exist."]
    result = study.result(Goal(max_loss=0.1), unlabelled=True, notes=notes)
    page = result.report("report.html").read_text(encoding="utf-8")
    assert "<code>rolecast review</code> can tell" in page and "<code>rolecast check</code> proposes" in page
    assert "The model `&lt;i&gt;x&lt;/i&gt;` does not" in page and "<pre>Run `rolecast run`</pre>" in page
