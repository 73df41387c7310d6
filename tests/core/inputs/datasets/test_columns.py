import json
from pathlib import Path

import pytest

from core.inputs.datasets.test_files import load, pairs
from rolecast import Dataset, RolecastWarning, UsageError

pytestmark = pytest.mark.filterwarnings("error::rolecast.RolecastWarning")

LETTERS = "id,Question,A,B,C,D,Answer\n1,Which rusts?,gold,iron,tin,glass,B\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LETTERS, r"input 'Question'; expected 'Answer'; left out 'id', 'A', .* get 'A', 'B', 'C', 'D', which"),
        ("question,A,B,answer\n" + "Is it?,yes,no,A\n" * 20, r"input=\['question', 'A', 'B'\].* input='question'"),
        ("question,Kontext,answer\nWer?,Ein Brief,Kafka\n", "wouldn't get 'Kontext'"),
        ("question,选项,answer\n哪个?,甲 乙,甲\n", "wouldn't get '选项'"),
        ("prompt,response,label\nHi,Go away,rude\n", "wouldn't get 'response'"),
        (f"question,source,answer\nWho?,{'A long passage. ' * 20},Kafka\n", "wouldn't get 'source'"),
        ("question,passage\nWho?,A letter\n", "no labels.*wouldn't get 'passage'.*expected="),
        ("question,output_tokens\nWho?,12\n", "'output_tokens' may not be the expected answers"),
        ("ticket,input_tokens,label\nHelp,12,bug\n", "input 'input_tokens'.*wouldn't get 'ticket'"),
        ("question,,answer\nWho?,A letter,Kafka\n", "column 2 have no header"),
        ("question,answer\nWho?,\"['Kafka', 'Franz Kafka']\"\n", "looks like a list"),
    ],
    ids=lambda value: value[:30],
)
def test_a_reading_that_would_give_wrong_scores_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        load(text)


def test_rows_in_memory_are_refused_alike():
    rows = [{"question": "Who?", "context": "A letter", "answer": "Kafka"}]
    with pytest.raises(UsageError, match="wouldn't get 'context'"):
        Dataset(rows)
    assert pairs(Dataset(rows, input="question")) == [("Who?", "Kafka")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,team,answer\n" + "Who?,north,Ann\nWho else?,south,Bo\n" * 4, "left out 'team'. To add"),
        ("prompt,ground_truth,answer\nWho?,Kafka,Mann\n", "expected 'ground_truth'; left out 'answer'"),
        ("name,city,answer\nAda,Rome,yes\n", "input 'city'.*left out 'name'"),
        (",question,answer\nfirst,Who?,Kafka\n", "column 1 have no header"),
    ],
    ids=lambda value: value[:30],
)
def test_tags_and_other_answers_load_with_a_word(text, message):
    with pytest.warns(RolecastWarning, match=message):
        load(text)


def test_ids_and_metadata_load_in_silence():
    text = "ticket_id,userId,closed_at,annotator,explanation,question,answer\n7,8,2025-01-02,Ann,He signed,Who?,Kafka\n"
    assert pairs(load(text)) == [("Who?", "Kafka")]


def test_bookkeeping_and_a_choice_of_the_users_are_only_shown():
    dataset = load("id,question,category,draft,answer\n1,Who?,books,,Kafka\n")
    assert repr(dataset).endswith("input 'question'; expected 'answer'; left out 'id', 'category', 'draft'>")
    assert "left out 'id', 'A', 'B', 'C', 'D'" in repr(load(LETTERS, input="Question"))
    assert "no labels; left out 'answer'" in repr(load("question,answer\na,b\n", expected=False))


def test_a_template_puts_columns_into_one_text():
    template = '{question} A: {A} B: {B}. Reply as {"letter": …}'
    assert pairs(load(LETTERS, input=template)) == [('Which rusts? A: gold B: iron. Reply as {"letter": …}', "B")]
    rows = [{"q": "{b}", "b": None, "meta": {"options": ["é", 2]}, "answer": 1}]
    assert pairs(Dataset(rows, input="{q}|{b}|{meta.options}")) == [('{b}||["é", 2]', 1)]
    assert pairs(load("{{TEXT}},answer\na,b\n", input="{{TEXT}}")) == [("a", "b")]
    with pytest.raises(UsageError, match="Did you mean 'Question'"):
        load(LETTERS, input="{Qestion} {A}")
    with pytest.raises(UsageError, match="line 3: the input is missing"):
        load("a,b,answer\n1,2,3\n,,4\n", input="{a} + {b}")


def test_a_lone_column_is_the_input_only_where_little_else_could_be():
    assert pairs(load("id,ticket,label\n1,Help,bug\n")) == [("Help", "bug")]
    assert pairs(load("id,number,answer\n1,7,prime\n")) == [("7", "prime")]
    with pytest.raises(UsageError, match=r"input=\['…', '…'\]\.$"):
        load("id,answer,amount,date\n1,24.5,1234.5,2025-03-14\n")


def test_a_conversations_columns_are_known():
    dataset = load('Turns,goal,max turns,answer\n"[""Hi""]",A refund,3,refunded\n')
    assert pairs(dataset) == [({"turns": '["Hi"]', "goal": "A refund", "max_turns": "3"}, "refunded")]
    assert pairs(load('{"id": 1, "turns": ["a", "b"]}', "a.jsonl")) == [(["a", "b"], None)]


def test_a_dict_that_only_wraps_the_row_is_opened():
    row = {"input": "Capital of Norway?", "ideal": "Oslo"}
    wanted = [("Capital of Norway?", "Oslo")]
    assert pairs(load(json.dumps({"item": row}), "a.jsonl")) == wanted
    assert pairs(Dataset.load("a.jsonl", input="item.input", expected="item.ideal")) == wanted
    assert pairs(Dataset.load("a.jsonl", input="input")) == wanted
    assert pairs(load(json.dumps({"rows": [{"row_idx": 0, "row": row}]}), "a.json")) == wanted
    assert pairs(load(json.dumps({"state": {"query": "Q"}, "answer": "A"}), "a.jsonl")) == [({"query": "Q"}, "A")]
    Path("a.jsonl").write_text('{"src": "a", "tgt": "b"}')
    with pytest.raises(UsageError, match=r"expected='…'\.$"):  # JSON has no header row to add.
        Dataset.load("a.jsonl")


@pytest.mark.parametrize(
    ("cell", "label"),
    [
        ("['Oslo', 'Christiania']", ["Oslo", "Christiania"]),
        ('["東京", "Tōkyō"]', ["東京", "Tōkyō"]),
        ("['Oslo' \"l'Oslo\"\n 'Kristiania']", ["Oslo", "l'Oslo", "Kristiania"]),
        ("[sic] Oslo", "[sic] Oslo"),
        ("Oslo", "Oslo"),
    ],
)
def test_a_list_of_answers_in_a_cell(cell, label):
    assert load(f"question\tground_truths\nWhere?\t{quoted(cell)}\n")[0].expected == label


def quoted(cell):
    return '"' + cell.replace('"', '""') + '"'


def test_a_list_that_is_the_answer_stays_whole():
    assert load('question,answer\nSort 2 and 1,"[1, 2]"\n')[0].expected == "[1, 2]"


def test_promptfoos_plain_assertions_are_answers():
    text = "question,__expected1,__expected2,__description\na,Oslo,,x\nb,equals: note: 1,,y\nc,10:30,,z\n"
    assert [point.expected for point in load(text)] == ["Oslo", "note: 1", "10:30"]
    with pytest.warns(RolecastWarning, match="score='contains'"):
        dataset = load('question,__expected\na,icontains:oslo\nb,"contains-any: Rom, Roma"\n')
    assert [point.expected for point in dataset] == ["oslo", ["Rom", "Roma"]]
    with pytest.raises(UsageError, match="'__expected1', '__expected2'"):
        load("question,__expected1,__expected2\na,b,c\n")


@pytest.mark.parametrize(
    "cell", ["llm-rubric: is kind", "not-contains:x", "similar(0.8):Oslo", "is-json", "latency(9)", "equals:{{city}}"]
)
def test_promptfoos_other_assertions_are_refused_by_name(cell):
    with pytest.raises(UsageError, match="line 2: promptfoo's assertion") as refusal:
        load(f"question,__expected\na,{cell}\n")
    assert cell in str(refusal.value)
