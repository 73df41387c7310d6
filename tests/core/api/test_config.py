import sys
import tomllib
import traceback
from pathlib import Path

import pytest

from rolecast import Goal, Limits, Model, Price, UsageError
from rolecast._api.config import load_config, missing_settings
from rolecast._util.importing import import_object


@pytest.fixture(autouse=True)
def own_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())


FULL = """
version = 1
target = "app:graph"
dataset = "data/evals.csv"
input = ["city", "days"]
expected = "plan"
score = { name = "judge", model = "openai:gpt-5", rubric = "Is it doable?" }
selector = "brute_force"
budget = 5
store = "runs"
goal = { tolerance = 0.02 }
limits = { seconds = false, calls = 9 }
prices = { "llama3.1" = { input = 1, output = 2 } }
contenders = { cheap = { planner = "openai:gpt-5-nano" } }

[models]
planner = ["openai:gpt-5", { name = "openai:gpt-5", params = { reasoning_effort = "low" } }]
"research/model" = "llama3:8b"
"""


def test_every_setting_becomes_an_object_with_paths_from_the_file(tmp_path, monkeypatch):
    write("rolecast.toml", "\ufeff" + FULL.replace("\n", "\r\n"))
    write("data/evals.csv", "city,days,plan\nRome,3,walk\n")
    write("app.py", "graph = 'the graph'")
    monkeypatch.chdir("data")
    config = load_config()
    assert config.pop("dataset")[0].input == {"city": "Rome", "days": "3"}
    assert config.pop("score").models == (Model("openai:gpt-5"),)
    assert import_object(config.pop("target")) == "the graph"
    assert config == {
        "input": ["city", "days"],
        "expected": "plan",
        "selector": "brute_force",
        "budget": 5,
        "store": tmp_path / "runs",
        "goal": Goal(tolerance=0.02),
        "limits": Limits(seconds=None, calls=9),
        "prices": {"llama3.1": Price(1, 2)},
        "contenders": {"cheap": {"planner": Model("openai:gpt-5-nano")}},
        "models": {
            "planner": [Model("openai:gpt-5"), Model("openai:gpt-5", params={"reasoning_effort": "low"})],
            "research/model": [Model("llama3:8b")],
        },
    }


def test_the_nearest_file_with_settings_wins():
    assert load_config() == {}
    write("pyproject.toml", "[tool.rolecast]\nseed = 1\nstore = false")
    write("inner/pyproject.toml", "[project]\ndependencies = ['rolecast']")
    assert load_config("inner") == {"seed": 1, "store": None}
    write("rolecast.toml", "seed = 2")
    assert load_config("inner") == {"seed": 2}
    assert load_config("pyproject.toml")["seed"] == 1


def test_what_the_caller_passed_is_not_loaded():
    write("rolecast.toml", 'dataset = "gone.csv"\ninput = "q"\nscore = "gone.py:score"\nseed = 3')
    assert load_config(skip={"dataset", "score"}) == {"input": "q", "seed": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("budjet = 5", "Did you mean 'budget'"),
        ("tolerance = 0.1", r"belongs under \[goal\]"),
        ("[goal]\ntolerence = 0.1", "Did you mean 'tolerance'"),
        ("[goal]\ntolerance = 0.1\nbudget = 5", r"Move it above \[goal\]"),
        ('[models]\nplanner = ["openai:gpt-5"]\nbudget = 5', r"after \[models\]"),
        ('budget = "$5"', "budget, in dollars, must be a finite number"),
        ('cache = "false"', "true or false"),
        ("repeats = 1.5", "whole number"),
        ('models = ["opnai:gpt-5"]', "Did you mean 'openai:gpt-5'"),
        ("models = []", "a list of models"),
        ("prices = { m = 3 }", "A price must be a table"),
        ('selector = { name = "brute_force", depth = 3 }', "can't be built"),
        ("version = 2\nfuture = 1", "Upgrade rolecast"),
        ("seed = 1\ndataset = evals.csv", "not valid TOML.*line 2"),
        ("seed = 1\n\xa0\xa0repeats = 2", r"Line 2 has a no-break space \(U\+00A0\) in column 1"),
        ("[goal]\u200b\nmax_loss = 0.1", "Line 1 has a zero width space"),
        ("budget\u202f= 5", "Line 1 has a narrow no-break space"),
        ('models = ["a",\u3000"b"]', "ideographic space"),
    ],
)
def test_errors_name_the_file_and_the_fix(text, message):
    write("rolecast.toml", text)
    with pytest.raises(UsageError, match=rf"rolecast\.toml.*{message}"):
        load_config()


@pytest.mark.parametrize(
    "text",
    [
        "budget = {}",
        "[goal]\ntolerance = {}",
        "models = [{{ api_key = {} }}]",
        'models = [{{ name = "m", params = {} }}]',
    ],
)
@pytest.mark.parametrize("key", ["sk-s3cret", "AIzaSyA1b2C3d4s3cretG7h8I9j0K1l2"])
def test_a_key_pasted_in_the_wrong_place_is_not_quoted(text, key):
    write("rolecast.toml", text.format(repr(key)))
    with pytest.raises(UsageError, match="may hold a key") as caught:
        load_config()
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))


def test_the_lines_offered_for_missing_settings_work():
    lines = str(missing_settings(["dataset", "models", "score"])).partition("\n")[2]
    write("pyproject.toml", f"[tool.rolecast]\n{lines}")
    assert list(load_config()) == list(tomllib.loads(lines)) == ["dataset", "models", "score"]
    assert "under [tool.rolecast]" in str(missing_settings(["target"]))


def test_a_file_and_its_module_name_give_the_same_object():
    write("shop/__init__.py", "")
    write("shop/parts.py", "class Team:\n    lead = object()")
    write("shop/app.py", "from .parts import Team")
    assert import_object("shop/app.py:Team.lead") is import_object("shop.parts:Team").lead


def test_files_whose_names_are_taken_or_are_no_modules():
    for number, path in enumerate(["one/flow.py", "two/flow.py", "json.py", "my agent.v2.py"]):
        write(path, f"value = [{number}]")
        assert import_object(f"{path}:value") == [number]
        assert import_object(f"{path}:value") is import_object(f"{path}:value")
    assert hasattr(sys.modules["json"], "loads")


@pytest.mark.parametrize(
    ("source", "reference", "message"),
    [
        ("", "flow.py", "Write it like"),
        ("", "flo.py:graph", "Did you mean 'flow.py'"),
        ("", "flo:graph", "Did you mean 'flow'"),
        ("graph = 1", "flow:grpah", "Did you mean 'graph'"),
        ("\nimport not_installed", "flow:graph", "line 2: ModuleNotFoundError: No module named 'not_installed'"),
        ("def broken(", "flow.py:graph", "SyntaxError.*line 1"),
        ("raise SystemExit(2)", "flow.py:graph", "__main__"),
    ],
)
def test_import_errors(source, reference, message):
    write("flow.py", source)
    with pytest.raises(UsageError, match=message):
        import_object(reference)
