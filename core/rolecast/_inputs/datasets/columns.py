"""Which columns hold the input and the expected answer."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from rolecast._inputs.datasets.files import Source, check_distinct, warn
from rolecast._inputs.datasets.picks import Pick, fields_in
from rolecast._inputs.datasets.tables import column_key
from rolecast._util.errors import UsageError, did_you_mean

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
_CONVERSATION = ("turns", "goal", "max_turns")
_FLATTENED = {  # As LangSmith writes `inputs` and `outputs` to CSV: inputs.question, reference_output_answer.
    "input": re.compile(r"inputs?[._](.+)", re.IGNORECASE),
    "expected": re.compile(r"(?:reference_)?outputs?[._](.+)", re.IGNORECASE),
}
_PASSAGE = 200  # Characters. A column of texts this long is content, whatever its name.
_TAG_WORDS, _TAG_LENGTH, _ROWS_FOR_A_TAG = 2, 30, 4
_NAME_THE_ANSWERS = "with expected='…', or pass expected=False to compare with the baseline's outputs."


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
    """Beside the answers, one column is the input if it has words, or if there is nothing else but ids."""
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
