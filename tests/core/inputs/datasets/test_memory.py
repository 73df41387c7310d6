import itertools
import os
import subprocess
import sys
import uuid
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

from rolecast import Dataset, RolecastWarning, UsageError
from rolecast._inputs.datasets import tables
from rolecast._inputs.datasets.dataset import as_dataset

pytestmark = pytest.mark.filterwarnings("error::rolecast.RolecastWarning")

PAIRS = [("a", "007"), ("b", 0)]
Example = namedtuple("Example", "answer question")


@dataclass
class Case:
    question: str
    answer: object


def pairs(dataset):
    return [(point.input, point.expected) for point in dataset]


@pytest.mark.parametrize(
    "make",
    [
        lambda: PAIRS,
        lambda: (list(pair) for pair in PAIRS),
        lambda: dict(PAIRS).items(),
        lambda: [{"prompt": q, "ground_truth": a, "notes": "Sam's"} for q, a in PAIRS],
        lambda: {"question": ["a", "b"], "answer": ["007", 0]},
        lambda: [Example(a, q) for q, a in PAIRS],
        lambda: [Case(*pair) for pair in PAIRS],
        lambda: np.array(PAIRS, dtype=object),
        lambda: Dataset([*PAIRS, ("c", 1)])[:2],
    ],
)
def test_sources(make):
    dataset = as_dataset(make())
    assert pairs(dataset) == PAIRS
    assert dataset.labelled
    assert as_dataset(dataset) is dataset


def test_data_frames():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"Question": ["a", "b"], "n": [1, 2], "label": [0.5, None]})
    dataset = Dataset(frame, expected="n")
    assert pairs(dataset) == [("a", 1), ("b", 2)]
    assert type(dataset[0].expected) is int
    assert pairs(Dataset(pandas.DataFrame(PAIRS))) == PAIRS
    assert pairs(Dataset(frame["Question"])) == [("a", None), ("b", None)]
    with pytest.raises(UsageError, match="row 2: the expected answer is missing"):
        Dataset(frame, input="Question")


def test_langsmith_examples():
    schemas = pytest.importorskip("langsmith.schemas")
    example = schemas.Example(id=uuid.uuid4(), inputs={"question": "Q"}, outputs={"answer": "A"})
    assert pairs(Dataset([example])) == [({"question": "Q"}, {"answer": "A"})]


def test_bare_inputs():
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    for inputs in (["a", "b"], [0, 1], [chat], [{"topic": "cats"}], [object()]):
        dataset = Dataset(iter(inputs))
        assert [point.input for point in dataset] == inputs
        assert not dataset.labelled
    with pytest.warns(RolecastWarning, match="no labels"):
        assert Dataset([{"city": "Rome", "days": 3}])[0].input == {"city": "Rome", "days": 3}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no datapoints"),
        ({}, "no datapoints"),
        (None, "not NoneType"),
        ({"a", "b"}, "not set"),
        ([("a", 1), ("b", None)], "row 2: the expected answer is missing"),
        ([("a", 1), "b"], "row 2: this row is a bare input"),
        ([("a", 1, 2)], "row 1: a pair is"),
        ({"What?": "That."}, "pairs"),
        ({"question": ["a", "b"], "answer": [1]}, "differ in length"),
    ],
)
def test_errors(rows, message):
    with pytest.raises(UsageError, match=message):
        Dataset(rows)


def test_an_endless_generator_is_refused(monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 100)
    with pytest.raises(UsageError, match="which is the limit"):
        Dataset(itertools.count())


def test_ids_follow_content_and_not_order():
    rows = [({"x": 1, "y": 2}, "a"), ("q", "a"), ("q", "b"), ("q", "b"), ("1", "a"), (1, "a")]
    ids = [point.id for point in Dataset(rows)]
    assert len(set(ids)) == len(rows)
    assert ids[3] == ids[2] + "-2"
    assert {point.id for point in Dataset([*rows[:0:-1], ({"y": 2, "x": 1}, "a")])} == set(ids)


def test_ids_are_fixed_because_studies_store_them():
    assert Dataset([("a, b", "007")])[0].id == "dec61698e5e83ac1"


ODD_INPUTS = """
import dataclasses, uuid, numpy
from autogen_agentchat.messages import TextMessage
from langchain_core.messages import HumanMessage
from rolecast import Dataset

@dataclasses.dataclass
class Order:
    items: set
    id: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)

class Plain:
    def __init__(self, value):
        self.value, self.me, self.hook, self.lock = value, self, lambda: 0, object()

def inputs(text):
    human, said = HumanMessage(text, id=uuid.uuid4().hex), TextMessage(content=text, source="user")
    array = numpy.zeros(5000)
    array[2500] = ord(text[0])
    return [[human], human.model_dump(), said, said.dump(), Order({text, "x", "y", "z"}), Plain(text), array,
            {1: text, "1.5": float("nan"), (1, 2): b"\\xff", "half": "\\ud800"}]

print(*(point.id for point in Dataset([(value, 1) for value in inputs("one") + inputs("two")])))
"""


def test_ids_of_objects_are_the_same_in_every_process():
    pytest.importorskip("autogen_agentchat")
    pytest.importorskip("langchain_core")
    first, second = (
        subprocess.check_output([sys.executable, "-c", ODD_INPUTS], env=os.environ | {"PYTHONHASHSEED": seed}).split()
        for seed in "12"
    )
    assert first == second
    assert len({id[:16] for id in first}) == 16
