import pytest

from rolecast import UsageError
from rolecast._engine.domain.selector import Cell
from rolecast._inputs.recordings import read_recording
from rolecast.plugin import Candidate

HEADER = "role.planner,role.solver,datapoint,score,cost,latency"
ROWS = ["big,small,0,1,0.002,1.5", "big,small,1,0.5,0.00004,2", "café,small,1,0,0.001,", "café,small,10,1,0.003,1"]
CLEAN = "\n".join([HEADER, *ROWS, ""])


@pytest.fixture
def read(tmp_path):
    def read(content, prices=None):
        (tmp_path / "trials.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        if prices is not None:
            (tmp_path / "prices.csv").write_text(prices, encoding="utf-8")
        return read_recording("trials.csv", prices and "prices.csv")

    return read


def test_reads_the_space_and_the_cells(read):
    recording = read(CLEAN)
    assert recording.space.roles == ("planner", "solver")
    assert recording.describe((1, 0)) == "planner=café, solver=small"
    assert recording.datapoints == 3
    assert recording.cells[1, 0] == {1: Cell(0, 0.001, 0, 0.001), 2: Cell(1, 0.003, 1, 0.003)}
    assert recording.means[0, 0].score == 0.75
    assert recording.total_cost == pytest.approx(0.00604)


RESAVED = {
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": "\n".join([HEADER.replace(",", ";"), *(r.replace(",", ";").replace(".", ",") for r in ROWS)]),
    "exponents": CLEAN.replace("0.00004", "4.00E-05"),
    "sorted otherwise": "\n".join([HEADER, *reversed(ROWS)]),
    "spare cells": CLEAN.replace("\n", ",,\n") + ",,,,,,,\n",
    "a notes column": "\n".join([f"{HEADER},notes", *(f"{row},fine." for row in ROWS)]),
    "capitals": CLEAN.replace("role.", "Role.").replace("score", "Score"),
    "booleans": CLEAN.replace("0,1,0.002", "0,TRUE,0.002"),
}


@pytest.mark.parametrize("content", RESAVED.values(), ids=list(RESAVED))
def test_a_resaved_file_reads_the_same(read, content):
    assert read(content) == read(CLEAN)


def test_repeats_are_averaged_and_all_paid_for(read):
    recording = read("role.a,datapoint,repeat,score,cost\nm,x,0,1,2\nm,x,1,0,4\nm,x,2,,1\n")
    assert (recording.repeats, recording.cells[0,][0]) == (3, Cell(0.5, 3, 0, 7))


def test_blanks_are_unknown_not_zero(read):
    recording = read("role.a,datapoint,score,cost\nm,0,1,\nm,1,,0.5\nm,2,0,0.5\n")
    assert (recording.means[0,].score, recording.means[0,].cost, recording.priced) == (0.5, None, False)


def test_a_label_escaped_for_spreadsheets_is_restored(read):
    assert read("role.a,datapoint,score\n'@cf/llama,0,1\n").describe((0,)) == "a=@cf/llama"


def test_prices_reach_the_candidates(read):
    space = read(CLEAN, "model,input,output\nbig,5,25\nsmall,0.1,0.4\ncafé,,\nother,1,1\n").space
    assert space.candidates == ((Candidate("big", 5, 25), Candidate("café")), (Candidate("small", 0.1, 0.4),))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.5,", "half,"), "line 3: score is 'half'"),
        (CLEAN.replace("0.5,", "nan,"), "line 3: score is 'nan'"),
        (CLEAN.replace("0.002", "$0.00"), "line 2: cost is .* no unit"),
        (CLEAN.replace("1.5", '"1,500"'), "line 2: latency is '1,500'.* same decimal mark"),
        (CLEAN.replace("0.003", "-1"), "line 5: cost .* less than 0"),
        (CLEAN.replace("big,small,1", ",small,1"), "line 3: 'role.planner' is blank"),
        (CLEAN + ROWS[0], "line 6: .* already on line 2.*'repeat'"),
        (CLEAN.replace("score", "scores"), "no 'score' column. Did you mean 'scores'"),
        (CLEAN.replace("role.", ""), "like 'role.agent'"),
        (CLEAN.replace("latency", "cost"), "several columns named 'cost'"),
        (CLEAN.replace("solver", "planner"), "several columns named 'role.planner'"),
        (HEADER, "no rows"),
    ],
)
def test_errors_name_the_place_and_the_cause(read, content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("rows", "message"), [("Big,1,1\n", "no row for 'big'. Did you mean 'Big'"), ("big,1,1\nbig,2,2\n", "line 3")]
)
def test_bad_prices_are_refused(read, rows, message):
    with pytest.raises(UsageError, match=message):
        read(CLEAN, f"model,input,output\n{rows}")


def test_a_missing_file_is_named():
    with pytest.raises(UsageError, match=r"nowhere\.csv"):
        read_recording("nowhere.csv")
