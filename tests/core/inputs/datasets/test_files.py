import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rolecast import Dataset, RolecastWarning, UsageError
from rolecast._inputs.datasets import tables
from rolecast._inputs.datasets.tables import read_table

pytestmark = pytest.mark.filterwarnings("error::rolecast.RolecastWarning")

CLEAN = 'question,answer\n"Bond, the spy?",007\nOù?,Zürich\n'
PAIRS = [("Bond, the spy?", "007"), ("Où?", "Zürich")]
ROWS = [{"question": question, "answer": answer} for question, answer in PAIRS]


def load(text, name="evals.csv", **columns):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Dataset.load(name, **columns)


def pairs(dataset):
    return [(point.input, point.expected) for point in dataset]


SAVED_AS = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": "question;answer\nBond, the spy?;007\nOù?;Zürich",
    "tabs": "question\tanswer\nBond, the spy?\t007\nOù?\tZürich\n",
    "sep line": "sep=;\nquestion;answer\nBond, the spy?;007\nOù?;Zürich\n",
    "title": "Our evals, v2\n\n" + CLEAN,
    "padded title": "Our evals,\nOwner,Sam\n,\n" + CLEAN,
    "title with a stray quote": 'The 12" evals\n' + CLEAN,
    "title over semicolons": "Evals, March, final\nquestion;answer\nBond, the spy?;007\nOù?;Zürich\n",
    "blank rows": '\n\nquestion,answer\n,\n"Bond, the spy?",007\n   \nOù?,Zürich\n,\n\n',
    "letter case": CLEAN.replace("question,answer", " QUESTION ,Expected Output"),
    "spaces": 'question, answer\n "Bond, the spy?" , 007\nOù? , "Zürich" \n',
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "index column": ',question,answer\n0,"Bond, the spy?",007\n1,Où?,Zürich\n',
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "a stray separator": CLEAN.replace("007", "007,"),
    "other columns": 'answer,id,question,notes\n007,1,"Bond, the spy?",x\nZürich,2,Où?\n',
    "joined files": 'question,answer\n"Bond, the spy?",007\n\ufeffQuestion,Answer\nOù?,Zürich\n',
    "text formula": CLEAN.replace("007", '="007"'),
    "fenced": f"```csv\n{CLEAN}```\n",
    "markdown table": "| question | answer |\n|---|---|\n| Bond, the spy? | 007 |\n| Où? | Zürich |\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(form):
    dataset = load(SAVED_AS[form], "EVALS.CSV")
    assert pairs(dataset) == PAIRS
    assert list(dataset) == list(Dataset(PAIRS))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
        ("a.jsonl", json.dumps(ROWS, indent=2)),
        ("a.jsonl", "\n".join(map(json.dumps, PAIRS))),
        ("a.jsonl", json.dumps(ROWS[0]) + '\n{"Question": "Où?", "ANSWER": "Zürich"}'),
        ("a.json", "\n".join(map(json.dumps, ROWS))),
        ("a.json", json.dumps(PAIRS)),
        ("a.json", json.dumps({"name": "evals", "tags": ["x"], "examples": ROWS})),
        ("a.json", json.dumps({"first": ROWS[0], "second": ROWS[1]})),
        ("a.json", json.dumps({"question": ["Bond, the spy?", "Où?"], "answer": ["007", "Zürich"]})),
        (
            "a.json",
            json.dumps({"question": {"0": "Bond, the spy?", "1": "Où?"}, "answer": {"0": "007", "1": "Zürich"}}),
        ),
        ("a.json", json.dumps({"columns": ["question", "answer"], "index": [0, 1], "data": PAIRS})),
    ],
)
def test_json_layouts(name, text):
    assert pairs(load(text, name)) == PAIRS


def test_a_line_separator_inside_a_json_string_ends_no_row():
    assert pairs(load('{"input": "a\u2028b", "expected": 0}', "a.jsonl")) == [("a\u2028b", 0)]


def test_one_column_keeps_its_commas_and_is_unlabelled():
    dataset = load('question\nHello, task\n"Yes, or no?"\nA, b\n')
    assert [point.input for point in dataset] == ["Hello, task", "Yes, or no?", "A, b"]
    assert not dataset.labelled


def test_quotes_in_plain_tsv_are_text():
    text = 'input\texpected\n"Hi" means?\thello\n"Open\tx\n'
    assert pairs(load(text, "a.tsv")) == [('"Hi" means?', "hello"), ('"Open', "x")]


def test_a_value_that_is_a_usual_name_is_not_the_header():
    text = "said,kind\nWhy?,question\nDo it,request\n"
    assert pairs(load(text, input="said", expected="kind")) == [("Why?", "question"), ("Do it", "request")]
    with pytest.raises(UsageError, match="'said', 'kind'"):
        load(text)


def test_named_columns():
    text = 'Title\nCity,Days,Plan,meta\nRome,3,walk,"{""lang"": ""it""}"\n'
    dataset = load(text, input=["city", "days", "meta.lang"], expected="Plan")
    assert pairs(dataset) == [({"city": "Rome", "days": "3", "lang": "it"}, "walk")]
    assert not load(CLEAN, expected=False).labelled
    with pytest.raises(UsageError, match="Did you mean 'question'"):
        load(CLEAN, input="qestion")


def test_langsmith_exports():
    wanted = [({"question": "Q"}, {"answer": "A"})]
    assert pairs(load('{"inputs": {"question": "Q"}, "outputs": {"answer": "A"}}', "a.jsonl")) == wanted
    assert pairs(Dataset.load("a.jsonl", input="inputs.question", expected="outputs.answer")) == [("Q", "A")]
    assert pairs(load("id,input_question,output_answer\n1,Q,A\n")) == wanted
    assert pairs(load('inputs,outputs\n"{""question"": ""Q""}","{""answer"": ""A""}"\n')) == wanted


def test_the_last_reply_of_a_chat_is_its_label_and_never_reaches_the_agent():
    chat = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}]
    assert pairs(load(json.dumps({"messages": chat}), "a.jsonl")) == [(chat[:1], "A")]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", 'Title\n\nquestion,answer\n"two\nlines",1\nb,\n', "line 6: the expected answer is missing"),
        ("a.csv", "question,answer\na,1\n,2\n", "line 3: the input is missing"),
        ("a.csv", "question,answer\na,1\nb, c,2\n", "line 3: the row has 3 cells"),
        ("a.csv", "question,answer,,\na,1,,\nb, c,2,,\n", "line 3: the row has 5 cells"),
        ("a.csv", "question,answer,notes\nb, c,2,\na,1,\n", "line 2: the row has 4 cells"),
        ("a.csv", 'question,answer\n"a,1\nb,2\n', "line 2: a cell opens with a quote"),
        ("a.csv", 'question,answer\n"a,1\n"b",2\nc,3\n', "line 2: a cell opens with a quote"),
        ("a.csv", "question,answer\na,#REF!\n", "line 2: 'answer' holds the spreadsheet error"),
        ("a.csv", "question,answer,answer\na,1,2\n", "several columns named 'answer'"),
        ("a.csv", "instruction,input,output\na,b,c\n", "any of 'instruction', 'input' could be"),
        ("a.csv", "question,anwser\na,1\n", "'anwser' may hold the expected answers"),
        ("a.csv", "What is 2+2?,4\nAnd 3+3?,6\n", "add a header row"),
        ("a.csv", "question,answer\n", "no datapoints"),
        ("a.csv", " \n", "is empty"),
        ("a.csv", CLEAN.encode("cp1252"), "line 3: the file is not UTF-8.*CSV UTF-8"),
        ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.csv", "question\na".encode("utf-16-le"), "not UTF-8"),
        ("a.xlsx", CLEAN, "can't be read as an .xlsx workbook.*save it as an Excel workbook"),
        ("a.parquet", "version https://git-lfs", "can't be read as Parquet.*git lfs pull"),
        ("a.xls", b"", r"export it as \.xlsx"),
        ("a.jsonl.gz", b"", "Unpack it"),
        ("a.yaml", b"", "yaml.safe_load"),
        ("a.jsonl", '{"input": "a"}\n\n{"input": "b",}\n', "line 3: not valid JSON"),
        ("a.jsonl", '{"input": "a", "expected": 1}\n\n{"input": "b"}\n', "line 3: the expected answer is missing"),
        ("a.jsonl", '{"input": "a"}\n"b"\n', "line 2: this row is a bare input"),
        ("a.jsonl", '{"src": "a", "tgt": "b"}', "no column that is known as the input"),
        ("a.jsonl", "[" * 100_000, "nested too deeply"),
        ("a.json", '{"data": [\n{"input": "a"},\n\n{"input": null}\n]}', "row 2: the input is missing"),
        ("a.json", json.dumps({"train": ROWS, "test": ROWS}), "If those are splits"),
        ("a.json", "[]", "no datapoints"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_errors_name_the_place_and_the_cause(name, text, message):
    with pytest.raises(UsageError, match=message):
        load(text, name)


def test_a_missing_file_offers_its_neighbour():
    load(CLEAN)
    with pytest.raises(UsageError, match=r"Did you mean 'evals\.csv'"):
        Dataset.load("eval.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,verdict\n" + "a,b\n" * 4, "no labels. If one of 'verdict'"),
        ("question,answer\na,\n", "expected answers is empty"),
    ],
)
def test_a_doubtful_reading_is_never_silent(text, message):
    with pytest.warns(RolecastWarning, match=message):
        load(text)


def test_a_row_of_totals_is_no_datapoint():
    with pytest.warns(RolecastWarning, match="line 4"):
        assert pairs(load("question,answer\na,1\nb,2\nTotal,3\n")) == [("a", "1"), ("b", "2")]
    assert len(load("question,answer\na,un\nb,deux\nsum,somme\n")) == 3


def test_limits(monkeypatch):
    with open("huge.csv", "wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(UsageError, match="over the limit of 500 MB"):
        Dataset.load("huge.csv")
    Path("huge.csv").unlink()
    monkeypatch.setattr(tables, "MAX_ROWS", 1)
    for text, name in ((CLEAN, "a.csv"), ('"a"\n"b"', "a.jsonl")):
        with pytest.raises(UsageError, match="rows, which is the limit"):
            load(text, name)


def test_a_cell_may_be_a_whole_document():
    assert len(load(f'question,answer\n"{"word, " * 300_000}x",1\n')[0].input) == 1_800_001


def test_any_table_has_numbered_rows():
    Path("t.csv").write_text("Run of May\n\nmodel;score;cost\nx;0,5;1,25\n\ny;1;\n")
    table = read_table("t.csv")
    assert table.header == ["model", "score", "cost"]
    assert table.rows == [(4, ["x", "0,5", "1,25"]), (6, ["y", "1", ""])]


cells = st.text("ab0é,;|\t\"'\n ", min_size=1, max_size=8).map(str.strip).filter(bool)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=6), st.sampled_from(",;\t|"), st.booleans())
def test_whatever_a_csv_writer_wrote_comes_back(rows, delimiter, quote_all):
    text = io.StringIO()
    quoting = csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("input", "expected"), *rows])
    assert pairs(load(text.getvalue())) == rows
