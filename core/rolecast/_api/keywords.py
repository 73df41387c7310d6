"""Each setting of a search, declared once: as a keyword, as a line of the config file and as flags."""

# Annotations aren't postponed here, since `SETTINGS` is read from them.
import dataclasses
import inspect
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

from pydantic import AfterValidator, JsonValue, StrictBool, StrictStr

from rolecast._engine.calls.volatile import Volatile
from rolecast._engine.domain.models import AS_WRITTEN, TO, Model, Price, model_from_data, price_from_data
from rolecast._engine.domain.prompts import GivenPatterns, RolePatterns
from rolecast._engine.domain.selector import Goal, Limits, Selector
from rolecast._engine.domain.tools import OTHERS, WORDS, ToolModes
from rolecast._engine.search.executor import Executor
from rolecast._inputs.conversations import Conversation
from rolecast._inputs.recordings import names_a_recording
from rolecast._inputs.scoring.scorer import find_scorer
from rolecast._serving.combo_file import candidate_from_data
from rolecast._util.errors import UsageError, check_count, check_keys, check_number, shown
from rolecast._util.importing import import_object, load_plugin
from rolecast._util.langgraph_json import split_reference
from rolecast._util.plain_data import as_list
from rolecast._util.user_code import SECRET_SETTING, walk
from rolecast._util.validation import expecting, validate

COMBO_FILE = (".yaml", ".yml")
_MOST_CONCURRENCY = 10_000


class Flag(NamedTuple):
    """One way to give a setting on the command line."""

    usage: str
    """Its name and its value's placeholder, as in `--seed N`. The placeholder says how the value is read."""
    help: str
    field: str = ""
    """The entry that it sets, if the setting is a table."""
    repeats: bool = False
    const: Any = None
    """What it sets, if it takes no value. Without this, such a flag is a switch that also has a `--no-` form."""


class Setting:
    """How one setting is given and checked.

    Args:
        flags: Its flags, each of which yields what the config file would hold.
        written: The pydantic type of what the config file holds.
        read: Makes the keyword's value of that, given the folder that paths are relative to.
        check: Called with the setting's name and the keyword's value, and returns what the search is given.
        default: The keyword's value if nothing gives one.
        example: A value in TOML, to offer when the setting is missing.
        merges: Whether flags replace only their own entries of its table, and not the whole.
    """

    def __init__(
        self,
        *flags: Flag,
        written: Any = Any,
        read: Callable[[Any, Path], Any] = lambda value, folder: value,
        check: Callable[[str, Any], Any] = lambda name, value: value,
        default: Any = None,
        example: str = "",
        merges: bool = False,
    ) -> None:
        self.flags, self.written, self.read, self.check = flags, written, read, check
        self.default, self.example, self.merges = default, example, merges


# Checks of a keyword's value.


def _must_be(description: str, holds: Callable[[Any], object], advice: str = "") -> Callable[[str, Any], Any]:
    def check(name: str, value: object) -> object:
        if not holds(value):
            raise UsageError(f"{name} must be {description}, not {shown(value)}. {advice}".strip())
        return value

    return check


def _is_a_name(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip()) and value.strip().isprintable()


def _are_prices(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(price, Price) for price in value.values())


_switch = _must_be("a bool", lambda value: isinstance(value, bool), "Write true or false, without quotes.")
_study = _must_be("a name", lambda value: value is None or _is_a_name(value))
_store = _must_be("a folder's path, or None to keep nothing", lambda value: isinstance(value, str | os.PathLike | None))


def _budget(name: str, value: object) -> float:
    return math.inf if value == math.inf else check_number(f"{name}, in dollars,", value, least=0)


def _days(name: str, value: object) -> float:
    return math.inf if value == math.inf else check_number(name, value, above=0)


def _concurrency(name: str, value: object) -> int:
    if (count := check_count(name, value)) > _MOST_CONCURRENCY:
        raise UsageError(f"{name} may be at most {_MOST_CONCURRENCY:,}, not {count:,}.")
    return count


def _holdout(name: str, value: object) -> float:
    if (share := check_number(name, value, least=0)) >= 1:
        raise UsageError(f"{name} is the share of datapoints to set aside, such as 0.2; not {value!r}.")
    return share


# Readers of what the config file holds.


def _path(text: str, folder: Path) -> Path:
    return folder / Path(text).expanduser()


def _store_folder(value: str | bool, folder: Path) -> Path | None:
    return _path(value, folder) if isinstance(value, str) else None


def _lifted(value: object, folder: Path) -> object:
    return math.inf if value is False else value


def _check_options(key: str, table: dict[str, Any], known: list[str]) -> None:
    check_keys(table, known, lambda name: f" Move it above [{key}]." if name in SETTINGS else None)


def _false_as_none(table: dict[str, Any]) -> dict[str, Any]:
    """TOML has no null, so false lifts a limit or removes a variable."""
    return {name: None if item is False else item for name, item in table.items()}


def _target(reference: str, folder: Path) -> str:
    """Left as a reference, since only the command line imports it. A file beside the config gets its full path."""
    if split_reference(reference):
        return str(folder / os.path.expanduser(reference))
    where, colon, name = reference.rpartition(":")
    module = folder.joinpath(*where.split("."))
    files = [folder / where] if where.endswith(".py") else [Path(f"{module}.py"), module / "__init__.py"]
    file = next((file for file in files if where.endswith(".py") or file.is_file()), None) if colon else None
    return f"{file}:{name}" if file else reference


def _agent_option(value: str | dict[str, Any], folder: Path) -> Any:
    """A table, or a reference that is followed once the agent is loaded."""
    if isinstance(value, str):
        return _target(value, folder)
    for table in walk([value], lambda each: each.values() if isinstance(each, dict) else ()):
        for name, item in table.items() if isinstance(table, dict) else ():
            if SECRET_SETTING.search(name) and isinstance(item, (str, dict)):
                raise UsageError(
                    f"{name} looks like a secret, and a study keeps its settings. "
                    "Build the values in code that reads the environment, and name that, as in 'settings.py:context'."
                )
    return value


def _command(value: Any, folder: Path) -> Any:
    """The program alone, or a table of it (`run`) and its options."""
    options = dict(value) if isinstance(value, dict) else {"run": value}
    name = "command.run" if isinstance(value, dict) else "command"
    validate(Annotated[StrictStr | list[Any], expecting("text or a list")], options.get("run"), name)
    build = load_plugin("agent", "command")
    _check_options("command", options, list(inspect.signature(build).parameters))
    if "env" in options:
        options["env"] = _false_as_none(validate(_Table, options["env"], "env"))
    return build(**{**options, "cwd": _path(validate(_Text, options.get("cwd", "."), "cwd"), folder)})


def _models(value: Any, folder: Path) -> Any:
    if not isinstance(value, dict):
        return [_candidate(model, folder) for model in as_list(value)]
    for role, given in value.items():
        if role in SETTINGS and not isinstance(given, (list, dict)) and not _names_a_model(given):
            raise _misplaced(role, "role", "models")
    return {role: _models(as_list(given), folder) for role, given in value.items()}


def _candidate(value: Any, folder: Path) -> Model:
    return candidate_from_data(value, find=lambda reference: import_object(reference, folder))


def _names_a_model(value: object) -> bool:
    return ":" in str(value) or TO in str(value) or value == AS_WRITTEN.name


def _contenders(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    def read(value: Any) -> Any:
        if isinstance(value, dict):
            return {role: _candidate(model, folder) for role, model in value.items()}
        return _path(value, folder) if value.lower().endswith(COMBO_FILE) else import_object(value, folder)

    return {name: read(value) for name, value in table.items()}


def _conversation(value: bool | dict[str, Any], folder: Path) -> Conversation | bool:
    """A text like `user.py:reply` names a function."""
    if isinstance(value, bool):
        return value
    _check_options("conversation", value, [field.name for field in dataclasses.fields(Conversation)])
    functions = {name: item for name, item in value.items() if isinstance(item, str) and ".py:" in item}
    options = value | {name: import_object(reference, folder) for name, reference in functions.items()}
    if "user" in options and "user" not in functions:
        options["user"] = model_from_data(options["user"])
    return Conversation(**options)


def _priors(names: str | list[str], folder: Path) -> list[str | Path]:
    return [_path(name, folder) if names_a_recording(name) else name for name in as_list(names)]


def _tools(value: str | dict[str, Any], folder: Path) -> ToolModes:
    """A stand-in is named as `module:name`."""
    table = {OTHERS: value} if isinstance(value, str) else dict(value)
    for name, mode in table.items():
        if isinstance(mode, str) and ":" in mode:
            table[name] = import_object(mode, folder)
        elif name in SETTINGS and mode not in WORDS:
            raise _misplaced(name, "tool", "tools")
    return ToolModes.given(table)


def _roles(table: dict[str, Any], folder: Path) -> RolePatterns:
    for name, pattern in table.items():
        if name in SETTINGS and not isinstance(pattern, (str, dict)):
            raise _misplaced(name, "role", "roles")
    return RolePatterns.given(table)


def _misplaced(name: str, kind: str, table: str) -> UsageError:
    """In TOML, every line after a table's heading belongs to that table."""
    return UsageError(f"{name} is read as a {kind}, because it comes after [{table}]. Move it above that line.")


def _plugin(kind: str, value: Any, folder: Path) -> Any:
    """A name, `module:name` of an instance, or a table of either with options for its class."""
    options = dict(value) if isinstance(value, dict) else {"name": value}
    name = validate(_Text, options.pop("name", None), f"The name of the {kind}")
    if ":" not in name and not options:
        return name
    found = import_object(name, folder) if ":" in name else load_plugin(kind, name)
    try:
        return found(**options) if options or isinstance(found, type) else found
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} can't be built with these options: {str(error).rstrip('.')}.") from None


def _build(kind: type[Goal | Limits], table: dict[str, Any], folder: Path) -> Goal | Limits:
    """The class checks the values."""
    _check_options(kind.__name__.lower(), table, [field.name for field in dataclasses.fields(kind)])
    return kind(**_false_as_none(table))


_Table = dict[Any, Any]
_Text = Annotated[StrictStr, expecting("text in quotes")]
_Texts = StrictStr | list[StrictStr]
_AgentOption = Annotated[
    StrictStr | dict[str, JsonValue], expecting("a table, with any dates in quotes, or 'module:name'")
]
_A_COLUMN = expecting("a column's name or a list of names")
_SCORERS = "exact, contains, token_f1, numeric, multiple_choice, json_fields, tool_calls, or your own as FILE:NAME"


# The declarations, by their section of `--help`. Keywords are fields of a `TypedDict`, so that editors see them.

_AGENT = {
    "target": Setting(
        Flag("--target FILE:NAME", "the agent, if it has moved"), written=_Text, read=_target, example='"app.py:graph"'
    ),
    "command": Setting(Flag("--command COMMAND", "a program as the agent: 'my-agent {input}'"), read=_command),
    "context": Setting(
        Flag("--context NAME=VALUE", "a field of the agent's context", repeats=True),
        written=_AgentOption,
        read=_agent_option,
        merges=True,
    ),
    "configurable": Setting(
        Flag("--configurable NAME=VALUE", "a value for a graph's config", repeats=True),
        written=_AgentOption,
        read=_agent_option,
        merges=True,
    ),
}
_COLUMNS = {
    "input": Setting(
        Flag("--input COLUMN", "the input's column, or a '{a} {b}' template", repeats=True),
        written=Annotated[_Texts, _A_COLUMN],
    ),
    "expected": Setting(
        Flag("--expected COLUMN", "the expected answer's column", repeats=True),
        Flag("--no-labels", "score agreement with the agent as written", const=False),
        written=Annotated[_Texts | Literal[False], _A_COLUMN],
    ),
}


class _Question(TypedDict, total=False):
    dataset: Annotated[
        Any,
        Setting(
            Flag("--dataset FILE", "examples, as CSV, TSV, JSON, JSONL, Excel or Parquet"),
            written=_Text,
            read=_path,
            example='"evals.csv"',
        ),
    ]
    models: Annotated[
        Sequence[Any] | Mapping[Any, Any],
        Setting(
            Flag("--model [ROLE=]NAME", "a candidate or 'as written'; '(ROLE,ROLE)=NAME' shares one", repeats=True),
            written=Annotated[StrictStr | list[Any] | _Table, expecting("a list of models, or a table by role")],
            read=_models,
            example='["openai:gpt-5.4-mini", "anthropic:claude-haiku-4-5"]',
        ),
    ]
    roles: Annotated[
        GivenPatterns | None,
        Setting(
            Flag("--role NAME=PATTERN", "names the calls whose system prompt matches", repeats=True),
            written=_Table,
            read=_roles,
            merges=True,
        ),
    ]
    score: Annotated[
        Any,
        Setting(
            Flag("--score NAME", _SCORERS),
            Flag("--judge MODEL", "score with this model as the judge", "model"),
            Flag("--rubric TEXT", "what the judge looks for", "rubric"),
            read=find_scorer,
            example='"exact"  # or contains, token_f1, numeric, multiple_choice, json_fields, "scoring.py:score"',
        ),
    ]
    contenders: Annotated[
        Mapping[str, Any] | None,
        Setting(
            Flag("--contender [NAME=]COMBO", "also try a combo file, ROLE=MODEL,... or FILE:NAME", repeats=True),
            written=dict[Any, Annotated[StrictStr | _Table, expecting("a table by role, a file, or 'module:name'")]],
            read=_contenders,
            default={},
        ),
    ]
    baseline: Annotated[bool, Setting(Flag("--baseline", "measure the agent as written"), check=_switch, default=True)]


class _Goal(TypedDict, total=False):
    goal: Annotated[
        Goal,
        Setting(
            Flag("--max-loss SCORE|none", "take the cheapest combo this near the baseline", "max_loss"),
            Flag("--tolerance SCORE", "take the cheapest combo this near the best", "tolerance"),
            Flag("--cost-weight X", "the score that a dollar is worth", "cost_weight"),
            Flag("--latency-weight X", "the score that a second is worth", "latency_weight"),
            Flag("--min-score SCORE|none", "the least that the winner may score", "min_score"),
            Flag("--max-cost DOLLARS|none", "the most that it may cost", "max_cost"),
            Flag("--max-latency SECONDS|none", "the longest that it may take", "max_latency"),
            Flag("--failure-score X", "a failed trial's score", "failure_score"),
            written=_Table,
            read=partial(_build, Goal),
            check=_must_be("a Goal", lambda value: isinstance(value, Goal)),
            default=Goal(),
            merges=True,
        ),
    ]


class _Conversations(TypedDict, total=False):
    conversation: Annotated[
        Conversation | bool | None,
        Setting(
            Flag("--conversation", "each input is a list of user turns", const={}),
            Flag("--user MODEL", "plays a user whose goal is the input", "user"),
            Flag("--max-turns N", f"the most that this user says (default: {Conversation.max_turns})", "max_turns"),
            Flag("--on-interrupt ANSWER", "for whenever the agent stops to ask", "on_interrupt"),
            written=Annotated[StrictBool | _Table, expecting("true or a table")],
            read=_conversation,
            merges=True,
        ),
    ]


class _Search(TypedDict, total=False):
    selector: Annotated[
        str | Selector,
        Setting(
            Flag("--selector NAME", "what picks the next trial"), read=partial(_plugin, "selector"), default="auto"
        ),
    ]
    prior: Annotated[
        Any,
        Setting(
            Flag("--prior STUDY", "an earlier study or a recording to start from", repeats=True),
            Flag("--no-prior", "start from nothing", const=[]),
            written=Annotated[_Texts, expecting("a list of studies' names or recordings' paths", refusing=("",))],
            read=_priors,
        ),
    ]
    seed: Annotated[
        int, Setting(Flag("--seed N", "shuffles the datapoints"), check=partial(check_count, least=0), default=0)
    ]
    repeats: Annotated[
        int, Setting(Flag("--repeats N", "trials of each combo on each datapoint"), check=check_count, default=1)
    ]
    holdout: Annotated[
        float, Setting(Flag("--holdout SHARE", "datapoints kept back to measure the winner"), check=_holdout, default=0)
    ]


class _Money(TypedDict, total=False):
    budget: Annotated[
        float | None,
        Setting(
            Flag("--budget DOLLARS|none", "the most that may be spent in all"),
            read=_lifted,
            check=_budget,
            default=5,
            example="5.00",
        ),
    ]
    runs_per_month: Annotated[
        int | None,
        Setting(
            Flag("--runs-per-month N", "show savings by the month, at this traffic"),
            check=lambda name, value: None if value is None else check_count(name, value),
        ),
    ]
    prices: Annotated[
        Mapping[str, Price] | None,
        Setting(
            Flag("--price NAME=IN,OUT", "a model's dollars per million tokens", repeats=True),
            written=dict[Any, Annotated[Any, AfterValidator(price_from_data)]],
            check=_must_be("a dict from model names to rolecast.Price(input, output)", _are_prices),
            default={},
            merges=True,
        ),
    ]
    limits: Annotated[
        Limits,
        Setting(
            Flag("--max-trials N|none", "stop at this many trials", "trials"),
            Flag("--trial-seconds SECONDS|none", "fail a trial past this time", "seconds"),
            Flag("--trial-calls N|none", "fail a trial past this many calls", "calls"),
            Flag("--trial-dollars DOLLARS|none", "fail a trial past this cost", "dollars"),
            written=_Table,
            read=partial(_build, Limits),
            check=_must_be("a Limits", lambda value: isinstance(value, Limits)),
            default=Limits(),
            merges=True,
        ),
    ]


class _Running(TypedDict, total=False):
    concurrency: Annotated[int, Setting(Flag("--concurrency N", "trials in flight"), check=_concurrency, default=20)]
    executor: Annotated[
        str | Executor | None,
        Setting(
            Flag("--executor NAME", "what runs the trials, if not this process"), read=partial(_plugin, "executor")
        ),
    ]
    progress: Annotated[bool | None, Setting(Flag("--progress", "show progress on standard error"), written=StrictBool)]
    cache: Annotated[bool, Setting(Flag("--cache", "reuse stored calls"), check=_switch, default=True)]
    cache_days: Annotated[
        float,
        Setting(Flag("--cache-days DAYS|none", "how long calls are reused"), read=_lifted, check=_days, default=7),
    ]
    excerpts: Annotated[
        bool, Setting(Flag("--excerpts", "keep each call's text in brief"), check=_switch, default=True)
    ]
    tools: Annotated[
        str | Mapping[str, str | Callable[..., Any]] | None,
        Setting(
            Flag("--tool [NAME=]MODE", "skip, replay, live or a stand-in's FILE:NAME", repeats=True),
            written=Annotated[StrictStr | _Table, expecting('"skip", "replay", "live" or a table of them by tool')],
            read=_tools,
            check=lambda name, value: ToolModes.given(value),
        ),
    ]
    volatile: Annotated[
        str | re.Pattern[str] | Sequence[str | re.Pattern[str]] | None,
        Setting(
            Flag("--volatile PATTERN", "text that cache keys leave out", repeats=True),
            written=Annotated[_Texts, expecting("a list of patterns", refusing=("",))],
            check=lambda name, value: Volatile.given(value),
        ),
    ]
    study: Annotated[
        str | None, Setting(Flag("--study STUDY", "the study to continue, or a name for a new one"), check=_study)
    ]
    store: Annotated[
        str | os.PathLike[str] | None,
        Setting(
            Flag("--store FOLDER", "where studies are kept"),
            Flag("--no-store", "keep nothing", const=False),
            written=Annotated[StrictStr | Literal[False], expecting("a folder's path in quotes, or false")],
            read=_store_folder,
            check=_store,
            default=".rolecast",
        ),
    ]


class SearchKeywords(_Question, _Goal, _Conversations, _Search, _Money, _Running, total=False):
    """The keywords that every entry point takes. `optimize` explains each."""

    allow_changes: Annotated[bool, Setting(default=False)]  # In no section: a file would allow every later change.


def _declared(kind: type) -> dict[str, Setting]:
    return {name: annotation.__metadata__[0] for name, annotation in kind.__annotations__.items()}


KEYWORDS = _declared(SearchKeywords)
SECTIONS = {
    "the agent": _AGENT,
    "the question": _declared(_Question),
    "the dataset's columns": _COLUMNS,
    "the goal (costs and latencies are per datapoint)": _declared(_Goal),
    "conversations (each flag implies the first)": _declared(_Conversations),
    "the search": _declared(_Search),
    "money and limits": _declared(_Money),
    "running and keeping": _declared(_Running),
}
SETTINGS = {name: setting for section in SECTIONS.values() for name, setting in section.items()}
"""Those that the config file and the command line take."""
