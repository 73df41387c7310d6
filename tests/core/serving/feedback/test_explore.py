from collections import Counter

import pytest

import rolecast
from core.serving.feedback.helpers import combo_file, serve
from core.serving.routing.helpers import study, tasks
from rolecast import Feedback, UsageError

RIVALS = ("weak", "strong")


def deploy(*log, goal=None, explore=0.2):
    feedback = Feedback(*log, explore=explore, seed=0)
    return rolecast.use(combo_file(rivals=RIVALS, goal=goal), feedback=feedback), feedback


def test_nothing_is_explored_unless_asked():
    assert set(serve(*deploy(explore=0), 100, 0.1)) == {"middle"}


def test_the_stated_share_goes_to_rivals_and_a_worse_one_is_dropped():
    deployment, feedback = deploy(explore=0.1)
    served = Counter(serve(deployment, feedback, 1500, {"weak": 0.3, "middle": 0.85, "strong": 0.8}))
    assert served["weak"] + served["strong"] == pytest.approx(150, abs=35) and served["strong"] > 3 * served["weak"] > 0
    assert deployment.combo == {"solver": "middle"} and not feedback.alerts


def test_traffic_moves_to_a_better_rival_in_every_process_and_stays(caplog):
    other, _ = deploy("feedback.sqlite")
    served = serve(*deploy("feedback.sqlite"), 800, {"weak": 0.3, "middle": 0.65, "strong": 0.9})
    assert served[:100].count("strong") < 35 and served[-100:].count("strong") > 65
    assert caplog.text.count("Traffic moves from solver=middle") == 1
    assert serve(other, Feedback("feedback.sqlite"), 50, 0.9).count("strong") > 30
    assert deploy("feedback.sqlite")[0].combo == {"solver": "strong"}
    assert deploy("feedback.sqlite", explore=0)[0].combo == {"solver": "middle"}


@pytest.mark.parametrize(
    ("goal", "success", "leader"),
    [
        ({}, (0.8, 0.8, 0.8), "middle"),
        ({"tolerance": 0.15}, (0.8, 0.8, 0.8), "weak"),
        ({"cost_weight": 60}, (0.2, 0.7, 0.9), "middle"),
        ({"max_cost": 0.005}, (0.2, 0.6, 1.0), "middle"),
        ({"cost_weight": 200, "min_score": 0.8}, (0.2, 0.6, 1.0), "strong"),
    ],
)
def test_the_goal_decides(goal, success, leader):
    deployment, feedback = deploy(goal=goal, explore=0.3)
    served = serve(deployment, feedback, 1000, dict(zip(("weak", "middle", "strong"), success, strict=True)))
    assert deployment.combo == {"solver": leader}
    assert "max_cost" not in goal or "strong" not in served


@pytest.mark.parametrize(("change", "leader"), [(0.0, "weak"), (-0.15, "middle")])
def test_a_rival_may_lose_what_is_left_of_max_loss(change, leader):
    file, feedback = combo_file(rivals=RIVALS, goal={"max_loss": 0.15}), Feedback(explore=0.3, seed=0)
    file["evidence"]["versus_baseline"] = {"score": change}
    deployment = rolecast.use(file, feedback=feedback)
    serve(deployment, feedback, 1000, 0.8)
    assert deployment.combo == {"solver": leader}


def test_a_fall_that_hits_every_combo_moves_nothing():
    deployment, feedback = deploy(explore=0.1)
    serve(deployment, feedback, 700, 0.9)
    serve(deployment, feedback, 700, 0.5, seed=1)
    assert feedback.alerts and deployment.combo == {"solver": "middle"}


def test_a_result_and_its_file_bring_their_rivals():
    result = study(tasks(20))
    for source in (result, result.export("combo.yaml")):
        feedback = Feedback(explore=0.3, seed=0)
        assert set(serve(rolecast.use(source, feedback=feedback), feedback, 30, 1.0)) == {"weak", "strong"}


def test_what_cannot_be_explored_is_refused_at_once():
    feedback = Feedback(explore=0.1)
    keyless = {**combo_file(), "rivals": [{"roles": {"solver": "openai:gpt-5-mini"}}]}
    for source, message in [
        (combo_file(), "needs rivals"),
        (keyless, "OPENAI_API_KEY"),
        (combo_file(rivals=RIVALS, goal={"tolerence": 1}), "not a goal"),
        (combo_file(rivals=RIVALS, goal={"tolerance": 2}, score=85), "from 0 to 1"),
    ]:
        with pytest.raises(UsageError, match=message):
            rolecast.use(source, feedback=feedback)
    with pytest.raises(UsageError, match=r"deployment\.run"), deploy()[0]:
        pass
