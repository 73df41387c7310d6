import functools
import random
import threading
import types

import pytest

from core.engine.search.helpers import ask, billed_as, both, by_model, questions, search, serve, two_roles
from rolecast import Goal, Model, Price, RolecastWarning, SearchError, Store, UsageError, charge
from rolecast._engine.domain.selector import load_selector
from rolecast._util.user_code import describe_code
from rolecast.testing import Fault


def up_to_the_limit(request):
    return billed_as("yes", input=0, output=request.max_tokens)


def test_every_search_is_stored_and_loads_as_it_was():
    with serve(lambda request: "yes" if request.model == "strong" else "no") as provider:
        unnamed = search(provider)
        result = search(provider, two_roles(provider), models=both(provider), baseline=True, study="named")
    store = Store()
    assert [(info.name, info.trials) for info in store.studies()] == [("named", 20), (unnamed.study, 4)]
    assert str(store.load()) == str(store.load("named")) == str(result)
    assert list(store.load("named").trials) == list(result.trials)
    with pytest.raises(UsageError, match="Did you mean 'named'"):
        store.load("nmaed")


@pytest.mark.parametrize("cache", [True, False])
def test_continuing_buys_only_new_evidence(cache):
    with serve(up_to_the_limit) as provider:

        def again(**options):
            before = len(provider.ledger)
            agent = functools.partial(ask, provider, max_tokens=1500)
            result = search(provider, agent, study="s", cache=cache, **options)
            assert result.spent == pytest.approx(provider.billed)
            return len(provider.ledger) - before, len(result.trials)

        reordered = random.Random(0).sample(questions(12), 12)
        assert again(count=10, budget=0.0125) == (4, 4)
        assert again(count=10, budget=1) == (6, 10)
        assert again(count=10, budget=1) == (0, 10)
        assert again(dataset=reordered, seed=5) == (2, 12)
        assert again(count=12, models={"agent": both(provider)[::-1]}) == (12, 24)
        assert again(count=12, repeats=2) == (12, 24)
        assert again(count=3, models={"agent": both(provider)}) == (0, 6)
        assert again(count=12, models={"agent": both(provider)}, repeats=2) == (12, 48)


def test_added_datapoints_go_to_the_end_and_the_holdout_keeps_its_members():
    with serve() as provider:
        before, after = (search(provider, count=count, study="s", holdout=0.3)._snapshot for count in (20, 40))
    assert after.datapoints[: len(before.datapoints)] == before.datapoints
    assert after.holdout[: len(before.holdout)] == before.holdout
    assert [point.input for point in before.datapoints] != sorted(point.input for point in before.datapoints)


def test_a_plain_list_continues_with_the_roles_that_it_found():
    with serve() as provider:
        search(provider, two_roles(provider), models=both(provider)[:1], study="s", cache=False)
        before = len(provider.ledger)
        result = search(provider, two_roles(provider), models=both(provider), study="s", cache=False)
    assert len(result.combos) == 4
    assert len(provider.ledger) - before == 3 * 4 * 2


def test_unavailable_trials_are_tried_again():
    with serve(lambda request: Fault.server_error() if request.prompt == "q0" else "yes") as provider:
        assert search(provider, study="s").best.unavailable == 1
        provider.script = lambda request: "yes"
        result = search(provider, study="s")
    assert (result.best.unavailable, len(result.trials)) == (0, 4)


def test_a_new_goal_applies_to_stored_trials():
    with serve(lambda request: Fault.rejected("no") if request.prompt == "q0" else "yes") as provider:
        search(provider, study="s")
        assert search(provider, study="s", goal=Goal(failure_score=-1)).best.score == 0.5


@pytest.mark.parametrize("part", ["agent", "scorer", "model"])
def test_a_changed_source_is_refused_unless_overruled(part):
    with serve() as provider:
        change = {
            "agent": {"agent": lambda question: ask(provider, f"Think. {question}")},
            "scorer": {"score": lambda expected, output: expected in output},
            "model": {"models": {"agent": [Model("weak", price=Price(7, 7))]}},
        }[part]
        search(provider, study="s")
        with pytest.raises(UsageError, match=f"{part}.* changed.*allow_changes=True"):
            search(provider, count=5, study="s", **change)
        assert len(provider.ledger) == 4
        result = search(provider, count=5, study="s", allow_changes=True, **change)
    assert len(provider.ledger) == len(result.trials) == 5
    assert any("mixes trials" in note for note in result.notes)


def test_a_new_study_with_a_new_scorer_reuses_the_calls():
    with serve() as provider:
        search(provider, study="old")
        result = search(provider, study="new", score=lambda expected, output: 0.5)
    assert (result.spent, by_model(result)["weak"].score, len(provider.ledger)) == (0, 0.5, 4)


def test_other_roles_need_another_study():
    with serve() as provider:
        search(provider, two_roles(provider), models={"planner": ["weak"]}, study="s")
        with pytest.raises(UsageError, match=r"roles \['planner'\], not \['solver'\]"):
            search(provider, two_roles(provider), models={"solver": ["weak"]}, study="s")


def test_one_study_cannot_run_twice_at_once():
    inside, leave = threading.Event(), threading.Event()

    def agent(question):
        inside.set()
        leave.wait()
        return ask(provider, question)

    with serve() as provider:
        other = threading.Thread(target=search, args=(provider, agent, 1), kwargs={"study": "s"})
        other.start()
        inside.wait()
        with pytest.raises(UsageError, match="running elsewhere"):
            search(provider, agent, study="s")
        leave.set()
        other.join()


SOURCE = """
PROMPT = "Answer briefly."
URL = "http://127.0.0.1:1"
PORT, VOTES, MODEL = 8000, 3, "small"
PROMPTS = {"plan": [{"role": "system", "content": "Make a plan."}]}
SYSTEM = "请回答"
CACHE, prompts = {"a": "so far"}, ["so far"]
import functools
def trimmed(function):
    return functools.wraps(function)(lambda text: function(text).title())
@functools.cache
@trimmed
def helper(text):
    return text.strip()
TOOLS = {"count": lambda text: text.count("x")}
class Base:
    instructions = "Be kind."
    def shout(self):
        return self.instructions.upper()
class Bot(Base):
    def __init__(self, prompt):
        self.prompt = prompt
bot = Bot("Be brief.")
bot.last_prompt = "so far"
def agent(question):
    print(PORT, VOTES, MODEL, PROMPTS, SYSTEM, CACHE, prompts, TOOLS, bot)
    return helper(PROMPT + question + URL)[:10]
"""


@pytest.mark.parametrize(
    ("old", "new", "noticed"),
    [
        ("briefly", "at length", True),
        ("strip", "lower", True),
        (":10", ":20", True),
        (", 3,", ", 5,", True),
        ("small", "large", True),
        ("a plan", "no plan", True),
        ("请回答", "请思考", True),
        ("title", "casefold", True),
        ('"x"', '"y"', True),
        ("kind", "stern", True),
        ("upper", "swapcase", True),
        ("Be brief", "Be long", True),
        ("8000", "8001", False),
        ("so far", "and more", False),
        ("    return helper", "    # A comment.\n\n    return helper", False),
        ("127.0.0.1:1", "127.0.0.1:2", False),
    ],
)
def test_what_counts_as_a_change_of_source(old, new, noticed):
    def hashed(source):
        namespace = {"__name__": "__main__"}
        exec(compile(source, "app.py", "exec"), namespace)
        return list(describe_code([namespace["agent"]]))

    assert (hashed(SOURCE) != hashed(SOURCE.replace(old, new))) == noticed


def test_running_a_finished_study_again_buys_nothing():
    with serve(lambda request: "no" if request.model == "weak" else "yes") as provider:
        options = {"models": {"agent": both(provider)}, "selector": "auto", "holdout": 0.1, "concurrency": 1}
        first = search(provider, count=120, baseline=True, study="s", **options)
        bought = len(provider.ledger)
        search(provider, count=120, baseline=True, study="s", **options)
    assert first.baseline.datapoints < 100
    assert len(provider.ledger) == bought


@pytest.mark.parametrize(("fee", "budget"), [(0, 0.013), (0.3, 1)])
def test_running_a_study_again_does_not_pass_the_budget_that_stopped_it(fee, budget):
    def agent(question):
        charge(fee)
        return ask(provider, question, max_tokens=1500)

    with serve(up_to_the_limit) as provider:
        spent = [search(provider, agent, 10, budget=budget, study="s").spent for _ in range(3)]
    assert 0.9 * budget <= min(spent) and max(spent) <= budget


def test_an_outage_while_roles_are_found_does_not_fix_half_of_them():
    with serve(lambda request: Fault.server_error()) as provider:
        with pytest.raises(SearchError, match="roles can't be found"):
            search(provider, two_roles(provider), 2, models=both(provider), study="s")
        provider.script = lambda request: "yes"
        result = search(provider, two_roles(provider), 2, models=both(provider), study="s")
    assert list(result.best.combo) == ["planner", "solver"]


def test_model_objects_that_change_places_do_not_inherit_each_others_trials():
    pytest.importorskip("langgraph")
    from langchain_openai import ChatOpenAI

    with serve() as provider:
        cold, hot = (ChatOpenAI(model="weak", base_url=provider.base_url, api_key="k", temperature=t) for t in (0, 1))

        def agent(question):
            return cold.invoke(question).content

        for _ in range(2):
            search(provider, agent, 1, models={"agent": [cold, hot]}, study="s")
        with pytest.raises(UsageError, match="model weak changed"):
            search(provider, agent, 1, models={"agent": [hot, cold]}, study="s")


def test_the_winner_stands_until_there_is_something_new():
    class Fickle(type(load_selector("brute_force"))):
        def best(self):
            return (favourite.pick,)

    favourite = types.SimpleNamespace(pick=0)
    with serve() as provider:

        def winner(count):
            result = search(provider, count=count, models={"agent": both(provider)}, selector=Fickle(), study="s")
            return result._snapshot.recommended

        assert winner(2) == (0,)
        favourite.pick = 1
        assert (winner(2), winner(3)) == ((0,), (1,))


def test_exporting_a_winner_that_is_worse_than_the_baseline_warns():
    with serve(lambda request: "yes" if request.model == "base" else "no") as provider:
        result = search(provider, count=12, baseline=True)
    with pytest.warns(RolecastWarning, match="verdict on this combo is 'keep'"):
        assert result.export("combo.yaml", result.best).exists()
