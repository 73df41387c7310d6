import datetime
import sys
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from core.inputs.datasets.test_files import load, pairs
from rolecast import Dataset, MissingExtra, UsageError
from rolecast._inputs.datasets import tables
from rolecast._inputs.datasets.tables import as_shown

pytestmark = pytest.mark.filterwarnings("error::rolecast.RolecastWarning")

HEADER = ["question", "answer"]


def book(**sheets):
    made = openpyxl.Workbook()
    made.remove(made.active)
    for title, rows in sheets.items():
        sheet = made.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return made


def read(made, name="evals.xlsx", **columns):
    made.save("evals.xlsx")
    return Dataset.load(name, **columns)


def test_a_sheet_gives_what_its_csv_gives():
    rows = [["Capital of Norway?", "Oslo"], ["6 × 7?", 42], ["two_x000D_\nlines ", True], ["Share?", 0.15]]
    made = book(Evals=[["Support evals"], [], HEADER, *rows, [], ["When?", datetime.date(2025, 3, 14)]])
    made["Evals"].merge_cells("A1:B1")
    made["Evals"]["B7"].number_format = "0%"
    text = 'question,answer\nCapital of Norway?,Oslo\n6 × 7?,42\n"two\nlines",TRUE\nShare?,15%\nWhen?,2025-03-14\n'
    assert list(read(made)) == list(load(text))
    with pytest.raises(UsageError, match="pandas seems to have taken a title"):
        Dataset(pd.read_excel("evals.xlsx"))


def test_a_time_has_seconds_only_if_they_are_shown():
    made = book(Evals=[HEADER, *(["When?", datetime.time(11, 30)] for _ in range(2))])
    made["Evals"]["B2"].number_format = "h:mm"
    assert [point.expected for point in read(made)] == ["11:30", "11:30:00"]


@pytest.mark.parametrize(
    ("number", "format", "shown"),
    [
        (42.0, "General", "42"),
        (0.1 + 0.2, "General", "0.3"),
        (1e-7, "General", "0.0000001"),
        (123456789012345678, "@", "123456789012345678"),
        (7, "000", "007"),
        (2.675, "0.00", "2.68"),
        (2.5, "0.0#", "2.5"),
        (0.125, "0.0%", "12.5%"),
        (15, '0"%"', "15%"),
        (-1234.5, '"$"#,##0.00', "-$1,234.50"),
        (1234.5, "#,##0.00\\ [$€-407]", "1,234.50 €"),
        (-5, "#,##0_);[Red]\\(#,##0\\)", "(5)"),
        (-5, "0;[Red]0", "-5"),
        (12, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$12.00"),
        (1500000, '0.0,,"M"', "1500000"),
        (1500, "0.00E+00", "1500"),
        (0.5, "# ?/?", "0.5"),
    ],
)
def test_numbers_are_read_as_they_are_shown(number, format, shown):
    assert as_shown(number, format) == shown


def test_the_sheet_with_the_columns_is_found_and_two_must_be_told_apart():
    made = book(Notes=[["Ask Sam"], ["Due in May"]], March=[HEADER, ["a", "1"]], Old=[HEADER, ["b", "2"]], Empty=[])
    with pytest.raises(UsageError, match=r"'March', 'Old' may be meant. Name one: 'evals.xlsx#March'"):
        read(made)
    made["Old"].sheet_state = "hidden"
    assert pairs(read(made)) == [("a", "1")]
    assert pairs(read(made, "evals.xlsx#old")) == [("b", "2")]
    with pytest.raises(UsageError, match="Did you mean 'March'"):
        read(made, "evals.xlsx#Marhc")


def test_a_merged_passage_belongs_to_each_of_its_rows():
    made = book(Evals=[["passage", *HEADER], ["A letter", "Who?", "Kafka"], [None, "When?", 1919]])
    made["Evals"].merge_cells("A2:A3")
    assert [point.input for point in read(made, input="{passage}: {question}")] == ["A letter: Who?", "A letter: When?"]


def test_a_formula_gives_its_saved_result_and_is_refused_without_one():
    with pytest.raises(UsageError, match="Evals, row 2: 'answer' holds a formula whose result wasn't saved"):
        read(book(Evals=[HEADER, ["6 × 7?", "=6*7"]]))
    with zipfile.ZipFile("evals.xlsx") as written, zipfile.ZipFile("saved.xlsx", "w") as saved:
        for name in written.namelist():
            saved.writestr(name, written.read(name).replace(b"<f>6*7</f>", b"<f>6*7</f><v>42</v>"))
    assert pairs(Dataset.load("saved.xlsx")) == [("6 × 7?", "42")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "is empty"),
        ([HEADER], "no datapoints"),
        ([HEADER, ["a", "#DIV/0!"]], "row 2: 'answer' holds the spreadsheet error"),
        ([HEADER, ["a", 1], [], ["b"]], "row 4: the expected answer is missing"),
    ],
)
def test_errors_name_the_row(rows, message):
    with pytest.raises(UsageError, match=message):
        read(book(Evals=rows))


def test_limits_and_the_extra(monkeypatch):
    made = book(Evals=[HEADER, ["a", 1]])
    made["Evals"]["XFD9000"] = "stray"
    with pytest.raises(UsageError, match="over 2,000,000 cells"):
        read(made)
    monkeypatch.setattr(tables, "MAX_UNPACKED", 1000)
    with pytest.raises(UsageError, match="unpacks to over"):
        Dataset(Path("evals.xlsx"))
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(MissingExtra, match="'excel' extra"):
        Dataset.load("evals.xlsx")


@pytest.mark.parametrize(
    "ranges",
    [
        b"<mergeCells><mergeCell ref='C1:XFD200'/></mergeCells>",
        b'<mergeCells><mergeCell ref="C1:C1048576"/><mergeCell ref="D1:D1048576"/></mergeCells>',
        b'<hyperlinks><hyperlink location="A1" ref="A3:Z900000"/></hyperlinks>',
    ],
)
def test_ranges_are_measured_before_their_cells_are_made(ranges):
    book(Evals=[HEADER, ["a", 1]]).save("plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("evals.xlsx", "w") as edited:
        for name in plain.namelist():
            edited.writestr(name, plain.read(name).replace(b"</sheetData>", b"</sheetData>" + ranges))
    with pytest.raises(UsageError, match="over 2,000,000 cells"):
        Dataset.load("evals.xlsx")


@pytest.mark.parametrize("merged", [False, True])
def test_a_text_counts_in_each_row_that_has_it(monkeypatch, merged):
    monkeypatch.setattr(tables, "MAX_BYTES", 1_000_000)
    made = book(Evals=[HEADER, *(["long" * 5000, number] for number in range(60))])
    if merged:
        made["Evals"].merge_cells("A2:A61")
    with pytest.raises(UsageError, match="unpacks to over 1 MB"):
        read(made)


def test_short_rows_under_a_wide_header_count_at_its_width():
    with pytest.raises(UsageError, match="unpacks to over 500 MB"):
        load("question,answer" + "," * 20_000 + "\n" + "a,b\n" * 4000)
