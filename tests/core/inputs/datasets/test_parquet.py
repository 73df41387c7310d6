import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from core.inputs.datasets.test_files import CLEAN, ROWS, load, pairs
from rolecast import Dataset, UsageError
from rolecast._inputs.datasets import tables

pytestmark = pytest.mark.filterwarnings("error::rolecast.RolecastWarning")


def test_a_frame_saved_with_its_index_gives_what_its_csv_gives():
    pd.DataFrame(ROWS, index=["x", "y"]).astype({"answer": "category"}).to_parquet("evals.parquet")
    assert list(Dataset.load("evals.parquet")) == list(load(CLEAN))


def test_lists_structs_and_maps_are_plain_data():
    inputs = pa.array([[("city", "Rome")]], pa.map_(pa.string(), pa.string()))
    pq.write_table(pa.table({"inputs": inputs, "answers": [[{"days": 3}]]}), "evals.parquet")
    assert pairs(Dataset.load("evals.parquet")) == [({"city": "Rome"}, [{"days": 3}])]


def test_refusals(monkeypatch):
    pq.write_table(pa.table([["a"], ["b"], ["c"]], names=["input", "answer", "answer"]), "twice.parquet")
    with pytest.raises(UsageError, match="several columns named 'answer'"):
        Dataset.load("twice.parquet")
    pq.write_table(pa.table({"input": ["a", "b"], "answer": [1.0, float("nan")]}), "evals.parquet")
    with pytest.raises(UsageError, match="row 2: the expected answer is missing"):
        Dataset.load("evals.parquet")
    monkeypatch.setattr(tables, "MAX_ROWS", 1)
    with pytest.raises(UsageError, match="rows, which is the limit"):
        Dataset.load("evals.parquet")


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (["long " * 2000] * 200, {}),
        (["long " * 2000] * 200, {"use_dictionary": False, "column_encoding": {"input": "DELTA_BYTE_ARRAY"}}),
        (["long " * 2000] * 200, {"row_group_size": 20}),
        ([{"passages": ["long " * 2000] * 200}], {}),
        ([[0] * 200_000], {}),
    ],
    ids=["repeated", "shared prefixes", "many groups", "nested in one row", "a run of numbers"],
)
def test_a_small_file_is_measured_as_it_unpacks(monkeypatch, column, options):
    pq.write_table(pa.table({"input": column, "answer": ["a"] * len(column)}), "evals.parquet", **options)
    assert len(Dataset.load("evals.parquet")) == len(column)
    monkeypatch.setattr(tables, "MAX_BYTES", 1_000_000)
    with pytest.raises(UsageError, match="unpacks to over 1 MB, which is the limit"):
        Dataset.load("evals.parquet")
