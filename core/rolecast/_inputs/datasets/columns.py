"""From rows of any shape to inputs and their expected answers."""

from __future__ import annotations

import ast
import dataclasses
import difflib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from rolecast._engine.domain.messages import as_chat, as_reply, is_chat, read_messages, speaker_of
from rolecast._inputs.datasets.tables import UNCALCULATED, Source, check_distinct, column_key, warn
from rolecast._util.errors import UsageError, did_you_mean
from rolecast._util.plain_data import fields_of, from_json, to_text

_FIELD = re.compile(r"""\{([^{}"'\n]+)\}""")

Rows: TypeAlias = Sequence[Mapping[Any, Any]]
InputColumns: TypeAlias = str | Sequence[str] | None
ExpectedColumns: TypeAlias = str | Sequence[str] | Literal[False] | None

# An earlier group wins over a later one. Two names of one group in a dataset are ambiguous.
_INPUTS = (
    "input inputs question prompt query instruction problem messages user_input input_text user_message user_query",
    "text task request message utterance sentence q questions prompts queries",
)
_EXPECTED = (
    "expected expected_output expected_outputs expected_answer expected_response expected_result expected_label "
    "reference_answer reference_output reference_outputs ground_truth ground_truths ground_truth_answer gold "
    "gold_answer gold_label golden_answer correct_answer ideal final_answer answer_key",
    "answer answers target label reference",
    "output outputs solution response completion labels targets references",
)
_INPUT_KEYS = [set(map(column_key, group.split())) for group in _INPUTS]
_EXPECTED_KEYS = [set(map(column_key, group.split())) for group in _EXPECTED]
USUAL_NAMES = frozenset(" ".join([*_INPUTS, *_EXPECTED]).split())
_USUAL_KEYS = frozenset(map(column_key, USUAL_NAMES))
_ANSWER_KEYS = set[str]().union(*_EXPECTED_KEYS)
# Most of these match a name's `column_key`: "Unnamed: 0" is unnamed0, "Created at" createdat.
_ROW_ID = re.compile(
    r"id|uuid|idx|index|no\.?|#|row(idx)?|unnamed\d+|indexlevel\d+|(dataset|example|task|question|case|test|sourcerun)id"
)
_BOOKKEEPING = re.compile(
    r"name|category|topic|tags?|split|source|difficulty|level|notes?|comments?|meta(data.*)?|date"
    r"|(created|modified|updated)(at|by|on)?|timestamp|author|annotator|reviewer|owner|version|model|dataset|score"
    r"|explanation|rationale|reasoning|(input|output|prompt|completion|total)?tokens|latency.*|cost"
)
_KEY_OF_A_RECORD = re.compile(r".+(?:[\s_.-](?i:id|uuid|at)|[a-z]I[Dd])")  # ticket_id, userId, closed_at
# A, option_b, context: however few values they have, the agent needs them.
_PART_OF_A_QUESTION = re.compile(
    r"[a-j]|(option|choice|ending|answer|distractor|context|passage|document|premise|hypothesis|system|target).*"
)
_BESIDE_A_CHAT = ("tools", "functions", "tool_choice", "parallel_tool_calls")  # The agent brings its own.
_CONVERSATION = ("turns", "goal", "max_turns")
_FLATTENED = {  # As LangSmith writes `inputs` and `outputs` to CSV: inputs.question, reference_output_answer.
    "input": re.compile(r"inputs?[._](.+)", re.IGNORECASE),
    "expected": re.compile(r"(?:reference_)?outputs?[._](.+)", re.IGNORECASE),
}
_PASSAGE = 200  # Characters. A column of texts this long is content, whatever its name.
_TAG_WORDS, _TAG_LENGTH, _ROWS_FOR_A_TAG = 2, 30, 4
_NAME_THE_ANSWERS = "with expected='…', or pass expected=False to compare with the baseline's outputs."

_SPREADSHEET_ERRORS = frozenset(
    {"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!", "#SPILL!", "#CALC!", UNCALCULATED}
)

_PLURAL = re.compile(r"(answers|truths|targets|references|aliases)$")
_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
# ['Paris', "Paris, France"]
_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED.pattern})\s*+,?\s*+)++\]")  # numpy prints no commas.
# A type and its text, as in "contains: Paris" or "similar(0.8): Paris", or a type alone, as in "is-json".
_ASSERTION = re.compile(r"([a-z][a-z\d-]*)(?:(?:\([\d.]+\))?:(.*)|\([\d.]+\))|((?:not-)?(?:is|contains)-[a-z-]+)", re.S)
_CONTAINS = ("contains", "icontains", "contains-any", "icontains-any")


@dataclass(frozen=True)
class Pick:
    """Takes a value from a row, by the paths to its parts."""

    paths: dict[str, tuple[Any, ...]]
    as_dict: bool = False
    template: str | None = None
    """Text into which that dict's values go."""

    @classmethod
    def of(cls, *columns: Any) -> Pick:
        return cls({name: (name,) for name in columns}, as_dict=len(columns) > 1)

    def take(self, row: Mapping[Any, Any]) -> Any:
        values = {}
        for name, path in self.paths.items():
            value: Any = row
            for step in path:
                value = value.get(step) if isinstance(value, Mapping) else None
            values[name] = value
        return values if self.as_dict else value

    @property
    def columns(self) -> list[Any]:
        return [path[0] for path in self.paths.values()]

    @property
    def names(self) -> list[str]:
        return [".".join(map(str, path)) for path in self.paths.values()]


def fields_in(template: object) -> list[str]:
    """The names in braces. Other braces, such as those of JSON, are text."""
    return list(dict.fromkeys(_FIELD.findall(template))) if isinstance(template, str) else []


def fill(template: str, values: Mapping[str, Any]) -> str:
    return _FIELD.sub(lambda field: _as_text(values[field[1]]), template)


def _as_text(value: Any) -> str:
    return to_text(value) if isinstance(value, list | dict | None) else str(value)


@dataclass(frozen=True)
class Choice:
    """The columns that were used, and the others."""

    inputs: Pick
    labels: Pick | None
    left_out: list[Any]

    def __str__(self) -> str:
        labels = f"expected {_shown(self.labels.names)}" if self.labels else "no labels"
        left_out = f"; left out {_shown(self.left_out)}" if self.left_out else ""
        return f"input {_shown(self.inputs.names)}; {labels}{left_out}"


def is_usual(name: object) -> bool:
    return column_key(name) in _USUAL_KEYS


def column_names(names: InputColumns | ExpectedColumns) -> list[str]:
    """With those in a template."""
    if names is None or names is False:
        return []
    given = [names, *fields_in(names)] if isinstance(names, str) else names
    if not isinstance(given, (list, tuple)) or not given or not all(isinstance(name, str) for name in given):
        raise UsageError(f"input and expected take a column's name or a list of names, not {names!r}.")
    return list(given)


def choose_columns(
    source: Source, columns: Sequence[Any], rows: Rows, input: InputColumns, expected: ExpectedColumns
) -> Choice:
    """In memory, rows that have no usual column are themselves the inputs."""
    inputs = _named(source.name, columns, input) if input else None
    labels = _named(source.name, columns, expected) if expected else None
    inputs = inputs or _usual(source.name, _without(columns, labels), _INPUT_KEYS, "input")
    if expected is None:
        others = _without(columns, inputs)
        labels = _assertions(source.name, others, rows) or _usual(source.name, others, _EXPECTED_KEYS, "expected")
    is_bare = inputs is None and labels is None and source.in_memory
    rest = [name for name in _without(columns, inputs, labels) if _may_matter(name, rows)]
    if is_bare:
        if any(re.fullmatch(r"Unnamed: [1-9]\d*", str(name)) for name in columns):
            raise UsageError(
                f"{source.name} has the columns {_shown(columns)}, so pandas seems to have taken a title for the "
                "header. Pass the file's path instead, or give pandas header=."
            )
        if expected is None and len(rest) > 1:
            _refuse_misspelt_answers(source.name, rest)
            _doubt_unlabelled(source.name, rest)
        return Choice(Pick({name: (name,) for name in columns}, as_dict=True), None, [])
    is_guess = inputs is None
    inputs = inputs or _conversation(_without(columns, labels)) or _only_other(source, columns, rows, labels, rest)
    choice = Choice(inputs, labels, _without(columns, inputs, labels))
    rest = _without(rest, inputs)
    if labels is None and expected is None:
        _refuse_misspelt_answers(source.name, rest)
    if input is None:
        _refuse_to_leave_out(source, choice, [name for name in rest if not _is_a_tag(name, rows)])
    if source.unnamed:
        warn(f"{_unnamed(source)} They are left out.")
    if is_guess and not _conversation(columns):  # Any other column may be the one that was meant.
        rest = [name for name in choice.left_out if not _is_id(name)]
    _doubt(source.name, choice, rest, input, expected)
    return choice


def _is_id(name: Any) -> bool:
    return _ROW_ID.fullmatch(column_key(name)) is not None


def _may_matter(name: Any, rows: Rows) -> bool:
    """Whether a column could be part of the question or the answer."""
    if _is_id(name) or (str(name).startswith("__") and name not in ("__prefix", "__suffix")):  # promptfoo's own.
        return False
    if name in _BESIDE_A_CHAT and any(map(is_chat, rows[0].values())):
        return False
    if _BOOKKEEPING.fullmatch(column_key(name)) or _KEY_OF_A_RECORD.fullmatch(str(name)):
        return 2 * sum(isinstance(text := row.get(name), str) and len(text) > _PASSAGE for row in rows) > len(rows)
    return _is_filled(name, rows)


def _is_a_tag(name: Any, rows: Rows) -> bool:
    """Whether the column only sorts the rows into a few groups, as a team or a priority does."""
    if _PART_OF_A_QUESTION.fullmatch(column_key(name)) or is_usual(name):
        return False
    values = {str(row.get(name)) for row in rows}
    are_short = all(len(value.split()) <= _TAG_WORDS and len(value) <= _TAG_LENGTH for value in values)
    return are_short and len(values) * _ROWS_FOR_A_TAG <= len(rows)


def _is_filled(name: Any, rows: Rows) -> bool:
    return any(bool(value) if isinstance(value := row.get(name), str | None) else True for row in rows)


def _conversation(columns: Sequence[Any]) -> Pick | None:
    paths = {key: (name,) for key in _CONVERSATION for name in columns if column_key(name) == column_key(key)}
    return Pick(paths, as_dict=len(paths) > 1) if paths.keys() & {"turns", "goal"} else None


def _only_other(source: Source, columns: Sequence[Any], rows: Rows, labels: Pick | None, rest: list[Any]) -> Pick:
    """One column is the input if it has chats. Beside the answers, also if it has words, or the others are ids."""
    if len(chats := [name for name in rest if is_chat(rows[0].get(name))]) == 1:  # As ShareGPT's `conversations`.
        return Pick.of(*chats)
    if len(columns) == 1 and not labels and source.header is None:  # With no header row, its name can't be a value.
        return Pick.of(*columns)
    if labels and len(rest) == 1:
        has_words = any(character.isalpha() for row in rows for character in str(row.get(rest[0]) or ""))
        if has_words or all(name == rest[0] or _is_id(name) for name in _without(columns, labels)):
            return Pick.of(rest[0])
    answers = "" if labels else ", and the answers with expected='…'"
    may_lack_header = source.header is not None and labels is None
    raise UsageError(
        f"{source.name} has no column that is known as the input. Its columns: {_shown(columns)}. Name one with "
        f"input='…', or several with input=['…', '…']{answers}."
        + (" If those are values, add a header row such as: input,expected" if may_lack_header else "")
    )


def _assertions(source: str, columns: Sequence[Any], rows: Rows) -> Pick | None:
    found = [name for name in columns if re.fullmatch(r"__expected\d*", str(name)) and _is_filled(name, rows)]
    if len(found) > 1:
        raise UsageError(
            f"{source} has several of promptfoo's assertions for a row: {_shown(found)}. "
            f"Choose one, as with expected={found[0]!r}."
        )
    return Pick.of(*found) if found else None


def _refuse_to_leave_out(source: Source, choice: Choice, rest: list[Any]) -> None:
    """With part of the question missing, every model would guess, and the cheapest guess would win."""
    if any(place > 1 for place in source.unnamed):  # The first is where pandas writes its index.
        raise UsageError(f"{_unnamed(source)} Give each column a name or, to leave them out, name the input.")
    # Beside the answers, a column such as `solution` holds other answers. Beside a `label`, it is what is labelled.
    is_classified = choice.labels and column_key(choice.labels.names[0]) == "label"
    if not (unused := [name for name in rest if is_classified or column_key(name) not in _ANSWER_KEYS]):
        return
    inputs = choice.inputs.columns
    whole = [*inputs, *unused][:10]
    template = " ".join(f"{name}: {{{name}}}" for name in whole)
    raise UsageError(
        f"{source.name} would be read as: {choice}. So the agent wouldn't get {_shown(unused)}, which may be part of "
        f"the question. Pass input={whole!r} for a dict, or input={template!r} for one text. If it needs no more, pass "
        f"input={inputs[0] if len(inputs) == 1 else inputs!r} (--input on the command line). "
        "If one of them holds the answers, name it with expected='…'."
    )


def _unnamed(source: Source) -> str:
    return f"{source.name}: the values in column {', '.join(map(str, source.unnamed[:10]))} have no header."


def _doubt(source: str, choice: Choice, rest: list[Any], input: InputColumns, expected: ExpectedColumns) -> None:
    """Say what else might have been meant. What the user named isn't doubted."""
    inputs, labels = choice.inputs, choice.labels
    if labels is None and expected is None and rest:
        _doubt_unlabelled(source, rest)
        return
    # Alone, a column such as `output_tokens` is no sign of a LangSmith export.
    if expected is None and labels and labels.as_dict and not all(map(_FLATTENED["input"].fullmatch, inputs.names)):
        raise UsageError(
            f"{source}: {_shown(labels.names)} may not be the expected answers. Name their column {_NAME_THE_ANSWERS}"
        )
    answers = [name for name in rest if column_key(name) in _ANSWER_KEYS]
    to_add = " To add a column to the input, pass input=['…', '…']." if input is None and rest != answers else ""
    to_choose = " If the answers are in another, name it with expected='…'." if answers and expected is None else ""
    if to_add or to_choose:
        warn(f"{source} is read as: {choice}.{to_add}{to_choose}")


def _refuse_misspelt_answers(source: str, rest: list[Any]) -> None:
    for name in rest:
        if difflib.get_close_matches(column_key(name), _ANSWER_KEYS, n=1, cutoff=0.8):
            raise UsageError(
                f"{source}: the column {name!r} may hold the expected answers. Name it {_NAME_THE_ANSWERS}"
            )


def _doubt_unlabelled(source: str, rest: list[Any]) -> None:
    warn(
        f"{source} is read as having no labels. If one of {_shown(rest)} holds the expected answers, "
        f"name it {_NAME_THE_ANSWERS}"
    )


def _named(source: str, columns: Sequence[Any], names: str | Sequence[str]) -> Pick:
    if isinstance(names, str) and names not in columns and (fields := fields_in(names)):
        return Pick({name: _path(source, columns, name) for name in fields}, as_dict=True, template=names)
    paths = [(name, _path(source, columns, name)) for name in ([names] if isinstance(names, str) else names)]
    keys = [name if len(path) == 1 else path[-1] for name, path in paths]
    if len(set(keys)) < len(keys):
        keys = [name for name, _ in paths]
    return Pick({key: path for key, (_, path) in zip(keys, paths, strict=True)}, as_dict=not isinstance(names, str))


def _path(source: str, columns: Sequence[Any], name: str) -> tuple[Any, ...]:
    for first, *inner in ([name], name.split(".")):
        found = [column for column in columns if column == first]
        found = found or [column for column in columns if column_key(column) == column_key(first)]
        if len(found) > 1:
            raise UsageError(f"{source} has {len(found)} columns named {first!r}. Rename all but one.")
        if found:
            return (found[0], *inner)
    near = did_you_mean(name, map(str, columns))
    raise UsageError(f"{source} has no column {name!r}.{near} Its columns: {_shown(columns)}.")


def _usual(source: str, columns: Sequence[Any], groups: list[set[str]], keyword: str) -> Pick | None:
    for group in groups:
        found = [name for name in columns if column_key(name) in group]
        check_distinct(source, found)
        if len(found) > 1:
            raise UsageError(
                f"{source}: any of {_shown(found)} could be the {keyword} column. "
                f"Choose with {keyword}={found[0]!r}, or take them as a dict with {keyword}={found!r}."
            )
        if found:
            return Pick.of(found[0])
    flattened = {match[1]: (name,) for name in columns if (match := _FLATTENED[keyword].fullmatch(str(name)))}
    return Pick(flattened, as_dict=True) if flattened else None


def _without(columns: Sequence[Any], *picks: Pick | None) -> list[Any]:
    taken = {path[0] for pick in picks if pick for path in pick.paths.values() if len(path) == 1}
    return [name for name in columns if name not in taken]


def _shown(names: Iterable[Any]) -> str:
    return ", ".join(repr(name)[:60] for name in list(names)[:30])


class Split(NamedTuple):
    inputs: list[Any]
    labels: list[Any] | None
    choice: Choice | None = None
    """None where rows have no columns."""


def split_rows(source: Source, input: InputColumns, expected: ExpectedColumns) -> Split:
    if not source.rows:
        raise UsageError(f"{source.name} has no datapoints. Add at least one row with an input.")
    names = [*column_names(input), *column_names(expected)]
    rows = [row if type(row) is dict else _as_record(row, bool(names)) for row in source.rows]
    shapes = [_shape(source, index, row) for index, row in enumerate(rows)]
    if (odd := next((index for index, shape in enumerate(shapes) if shape != shapes[0]), None)) is not None:
        raise UsageError(
            f"{source.place(odd)}: this row is {shapes[odd]}, but {source.position(0)} is {shapes[0]}. "
            "Give all rows one form."
        )
    labels: list[Any] | None
    choice = None
    if isinstance(rows[0], Mapping):
        inputs, labels, choice = _from_records(source, rows, input, expected)
    elif names:
        raise UsageError(f"{source.name} has no column {names[0]!r}: each row is {shapes[0]}. Leave the name out.")
    elif shapes[0] == "a pair":
        inputs, labels = [row[0] for row in rows], None if expected is False else [row[1] for row in rows]
    else:
        inputs, labels = rows, None
    for index, value in enumerate(inputs):
        if _is_blank(value):
            raise UsageError(f"{source.place(index)}: the input is missing. Fill it in, or remove the row.")
    if labels is None and expected is None and all(map(_ends_with_reply, inputs)):  # A fine-tuning file.
        questions, replies = zip(*map(_apart_from_reply, inputs), strict=True)
        return Split(list(questions), list(replies), choice and dataclasses.replace(choice, labels=choice.inputs))
    labels = labels and _complete(source, labels, named=bool(expected))
    if choice and choice.labels and labels is None:
        choice = Choice(choice.inputs, None, [*choice.labels.columns, *choice.left_out])
    return Split(inputs, labels, choice)


def _as_record(row: Any, has_names: bool) -> Any:
    """A mapping for an object that holds an example (LangSmith's, a named tuple). Any other object is an input."""
    if isinstance(row, (str, Mapping)):
        return row
    if isinstance(row, tuple) and hasattr(row, "_asdict"):
        fields = row._asdict()
        return fields if has_names or any(map(is_usual, fields)) else row
    if dataclasses.is_dataclass(row):
        fields = {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    else:
        fields = fields_of(row)
    is_example = "inputs" in fields or sum(map(is_usual, fields)) > 1
    return fields if fields and (has_names or is_example) else row


def _shape(source: Source, index: int, row: Any) -> str:
    if isinstance(row, Mapping):
        return "a dict"
    # Other frameworks' messages may have their content as a property.
    are_messages = isinstance(row, list) and row and all(speaker_of(item) or hasattr(item, "content") for item in row)
    if not isinstance(row, (list, tuple)) or are_messages:
        return "a bare input"
    if len(row) != 2:
        raise UsageError(
            f"{source.place(index)}: a pair is (input, expected), but this row has {len(row)} values. "
            "If they are one input, write it as {'input': [...]}."
        )
    return "a pair"


def _ends_with_reply(chat: Any) -> bool:
    if not isinstance(chat, list) or not chat or speaker_of(chat[-1]) != "assistant":
        return False
    reply = as_reply(read_messages(chat[-1:]))
    return bool(reply.text or reply.tool_calls or reply.content) and set(map(speaker_of, chat)) != {"assistant"}


def _apart_from_reply(chat: list[Any]) -> tuple[list[Any], Any]:
    """A reply may take several items, such as reasoning and then calls. One that calls tools stays a message."""
    start = len(chat)
    while speaker_of(chat[start - 1]) == "assistant":
        start -= 1
    reply = read_messages(chat[start:])[-1]
    if any(call.name for call in reply.tool_calls):
        return chat[:start], as_chat([reply])[0]
    written = fields_of(chat[-1]).get("content")
    # Scorers read blocks that have a type, and stored datapoints' ids depend on the label's form.
    are_typed = isinstance(written, list) and all("type" in fields_of(block) for block in written)
    return chat[:start], written if are_typed else reply.content or reply.text


def _from_records(source: Source, rows: list[Any], input: InputColumns, expected: ExpectedColumns) -> Split:
    columns = source.header
    if columns is None:
        rows, columns = _spelled_alike(rows)
    choice = choose_columns(source, columns, rows, input, expected)
    inputs, labels = choice.inputs, choice.labels
    is_bare = input is None and labels is None and inputs.as_dict and list(inputs.paths) == columns
    taken = rows if is_bare and source.in_memory else _take(source, rows, inputs)
    answers = _take(source, rows, labels) if labels else None
    if labels and answers and not labels.as_dict:
        answers = read_labels(source, labels.names[0], answers)
    return Split(taken, answers, choice)


def _spelled_alike(rows: list[Any]) -> tuple[list[Any], list[Any]]:
    """The rows and their columns, with `Answer` in one row and `answer` in another as one column."""
    first: dict[str, Any] = {}
    names = dict.fromkeys(name for row in rows for name in row)
    spelling = {name: first.setdefault(column_key(name), name) for name in names}
    if len(first) < len(names):
        respelled = [{spelling[name]: value for name, value in row.items()} for row in rows]
        if all(len(new) == len(old) for new, old in zip(respelled, rows, strict=True)):
            return respelled, list(first.values())
    return rows, list(names)


def _take(source: Source, rows: list[Any], pick: Pick) -> list[Any]:
    values = [pick.take(row) for row in rows]
    if pick.as_dict:
        for name, path in pick.paths.items():
            if len(path) > 1 and all(value[name] is None for value in values):
                raise UsageError(f"{source.name} has nothing at {'.'.join(path)!r} in any row. Check the name.")
        values = [None if all(map(_is_blank, value.values())) else value for value in values]
    if pick.template is not None:
        values = [value and fill(pick.template, value) for value in values]
    if source.header is None:
        return values
    for index, row in enumerate(rows):
        for column in pick.columns:
            if isinstance(row[column], str) and row[column] in _SPREADSHEET_ERRORS:
                fault = (
                    "a formula whose result wasn't saved. Open the workbook in a spreadsheet program, and save it."
                    if row[column] == UNCALCULATED
                    else f"the spreadsheet error {row[column]}. Fix the cell, or remove the row."
                )
                raise UsageError(f"{source.place(index)}: {column!r} holds {fault}")
    return [None if value == "" else value for value in values]


# Labels that are missing from fewer rows than this are taken for an oversight.
_FEWEST_UNLABELLED, _LEAST_UNLABELLED = 5, 0.1


def _complete(source: Source, labels: list[Any], *, named: bool) -> list[Any] | None:
    if all(map(_is_blank, labels)):
        if named:
            raise UsageError(f"{source.name}: the column named by expected= is empty in every row. Check the name.")
        if source.header is not None:
            warn(f"{source.name} is read as having no labels, because its column of expected answers is empty.")
        return None
    missing = [index for index, label in enumerate(labels) if _is_missing(label)]
    if len(missing) >= max(_FEWEST_UNLABELLED, _LEAST_UNLABELLED * len(labels)):
        return [None if _is_missing(label) else label for label in labels]
    if missing:
        others = f" ({len(missing):,} rows have none)" if len(missing) > 1 else ""
        raise UsageError(
            f"{source.place(missing[0])}: the expected answer is missing{others}. Fill it in or remove the row, "
            "or pass expected=False to compare with the baseline's outputs instead."
        )
    return labels


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else _is_missing(value)


def read_labels(source: Source, column: str, labels: list[Any]) -> list[Any]:
    """Expected answers that another tool wrote as text: lists of answers, and promptfoo's assertions."""
    if column.startswith("__expected"):
        return _from_assertions(source, labels)
    if source.header is None:
        return labels
    lists = list(map(_as_list, labels))
    if _PLURAL.search(column_key(column)):
        return [items or label for items, label in zip(lists, labels, strict=True)]
    if all(lists) and all(isinstance(item, str) for items in lists for item in items):
        raise UsageError(
            f"{source.name}: each cell of {column!r} looks like a list. If any of its items is a right answer, "
            "rename the column to 'answers'. If the whole list is the answer, use JSONL."
        )
    return labels


def _as_list(cell: Any) -> list[Any]:
    """Empty for a cell that isn't one."""
    if isinstance(cell, str) and cell.startswith("["):
        if isinstance(items := from_json(cell), list):
            return items
        with suppress(ValueError, SyntaxError):
            return list(map(ast.literal_eval, _QUOTED.findall(cell))) if _LIST.fullmatch(cell) else []
    return []


def _from_assertions(source: Source, cells: list[Any]) -> list[Any]:
    """As `assertionFromString` in promptfoo's csv.ts reads them: a cell with no type is the answer itself."""
    labels, containing = [], 0
    for index, cell in enumerate(cells):
        match = _ASSERTION.fullmatch(cell) if isinstance(cell, str) else None
        if match is None:
            labels.append(cell)
            continue
        kind, value = match[1] or match[3], (match[2] or "").strip()
        if kind not in ("equals", *_CONTAINS) or not value or "{{" in value or value.startswith("file://"):
            raise UsageError(
                f"{source.place(index)}: promptfoo's assertion {cell!r:.80} isn't a plain answer. Those that are: "
                f"equals, {', '.join(_CONTAINS)}, each with its text. Rewrite it as one, or rename the column to "
                "'expected' and check its text in a scorer of your own."
            )
        containing += kind in _CONTAINS
        labels.append([item.strip() for item in value.split(",") if item.strip()] if kind.endswith("-any") else value)
    if containing:
        warn(f"{source.name}: its assertions ask only that the output contain the answer. Use score='contains'.")
    return labels
