"""Rollouts on simulated outcomes and costs. A wide `max_loss` keeps them short: benchmarks/rollout.py has the rates."""

import asyncio
import random
import sqlite3
import threading
import uuid
import warnings
from contextlib import closing, suppress

import pytest

import rolecast
from core.serving.feedback.helpers import COSTS, agent, combo_file, entry
from core.serving.helpers import PRICES, graph_of, search, solver
from rolecast import Feedback, Goal, Model, RolecastWarning, UsageError
from rolecast.testing import Fault

LOG = "feedback.sqlite"


def file_of(proposal="weak", max_loss=0.1, rivals=(), **goal):
    return {**combo_file("middle", rivals), "proposal": combo_file(proposal, goal={"max_loss": max_loss, **goal})}


def deploy(file=None, share=0.05, **keywords):
    feedback = Feedback(LOG, seed=0, reference="live", **keywords)
    return rolecast.use(file or file_of(), rollout=share, feedback=feedback), feedback


def serve(deployment, feedback, runs, loss=0.0, *, record=lambda success: True, key=lambda number: None, seed=0):
    """Returns each run's id and success."""
    draw, served = random.Random(seed), []
    for number in range(runs):
        run = deployment.run(agent, "q", key=key(number))
        served.append((run.id, success := draw.random() < 0.85 - loss * (run.side == "proposal")))
        if record(success):
            feedback.record(run.id, success)
    return served


def on_proposal(deployment, keys=range(400)):
    return {key for key in keys if deployment.run(agent, "q", key=key).side == "proposal"}


def raising(rate, todays_rate=0.0, error=ValueError):
    draw = random.Random(0)

    def fragile(input):
        if (model := agent(input)) and draw.random() < (rate if model == "weak" else todays_rate):
            raise error
        return model

    return fragile


def attempt(deployment, target, runs, input=None, **keywords):
    for number in range(runs):
        with suppress(ValueError, asyncio.CancelledError):
            deployment.run(target, input or f"question {number}", **keywords)


def test_a_proposal_that_is_as_good_widens_and_is_adopted_in_every_process_and_after_a_restart(caplog):
    (deployment, feedback), (other, _) = deploy(), deploy()
    chosen = [on_proposal(other)]
    while feedback.rollout.state == "open":
        serve(deployment, feedback, 100, seed=len(chosen))
        chosen.append(on_proposal(other))
        assert chosen[-2] <= chosen[-1] and len(chosen) < 40
    assert 10 < len(chosen[0]) < 32 and any(150 < len(keys) < 250 for keys in chosen) and len(chosen[-1]) == 400
    rollout = feedback.rollout
    assert rollout.state == "adopted" and rollout.interval[0] > -0.1
    assert rollout.saved == pytest.approx(rollout.proposal.runs * (COSTS["middle"] - COSTS["weak"]))
    assert other.combo == deploy()[0].combo == {"solver": "weak"}
    assert caplog.text.count("Traffic moves from solver=middle to solver=weak") == 1 and "widens to 10%" in caplog.text


def test_a_worse_proposal_is_withdrawn_and_raises_no_drift_alert():
    deployment, feedback = deploy(share=0.2)
    serve(deployment, feedback, 1000, loss=0.4)
    rollout = feedback.rollout
    assert (rollout.state, rollout.share) == ("withdrawn", 0) and rollout.interval[1] < -0.1
    assert rollout.proposal.runs < 150 and not on_proposal(deploy(share=0.2)[0]) and not feedback.alerts


@pytest.mark.parametrize(("before", "key"), [(0, None), (3000, None), (0, "one user")])
def test_one_that_always_raises_is_withdrawn_within_20_runs_without_feedback(before, key):
    deployment, feedback = deploy(share=0.5, count_errors=False)
    attempt(deployment, agent, before)
    attempt(deployment, raising(1.0), 100, key=key and min(on_proposal(deployment, range(9))))
    assert feedback.rollout.state == "withdrawn" and 0 < feedback.rollout.proposal.errors <= 20


@pytest.mark.parametrize(("rates", "state"), [((0.35, 0.05), "withdrawn"), ((0.3, 0.3), "open"), ((1, 1), "open")])
def test_errors_count_against_it_only_if_today_has_fewer(rates, state):
    deployment, feedback = deploy(share=0.5)
    attempt(deployment, raising(*rates), 1500)
    assert feedback.rollout.state == state


def test_runs_that_are_cancelled_as_by_a_timeout_count_as_errors():
    deployment, feedback = deploy(share=0.5)
    attempt(deployment, raising(0.35, 0.05, asyncio.CancelledError), 1500)
    assert feedback.rollout.state == "withdrawn" and "errors" in feedback.rollout.reason


def test_one_users_retries_do_not_withdraw_it():
    deployment, feedback = deploy(share=0.5)
    attempt(deployment, raising(1.0), 100, "the same", key=min(on_proposal(deployment, range(9))))
    assert feedback.rollout.state == "open" and feedback.rollout.saved < 0


def test_errors_do_not_swamp_a_few_ratings():
    (deployment, feedback), draw, fragile = deploy(share=0.5), random.Random(0), raising(0.0, 0.2)
    for _ in range(3000):
        with suppress(ValueError):
            run = deployment.run(fragile, "q")
            if draw.random() < 0.2:
                feedback.record(run.id, draw.random() < (0.9 if run.side == "today" else 0.55))
    assert feedback.rollout.state == "withdrawn" and feedback.rollout.today.score > 0.8


def test_a_loss_in_the_late_turns_of_a_few_long_conversations_is_seen(caplog):
    (deployment, feedback), draw = deploy(share=0.5), random.Random(0)
    for key in range(1200):
        for turn in range(15 if key % 10 == 0 else 1):
            run = deployment.run(agent, "q", key=key)
            feedback.record(run.id, draw.random() < (0.5 if turn > 2 and run.side == "proposal" else 0.9))
    rollout = feedback.rollout
    assert "Traffic moves" not in caplog.text and rollout.proposal.score < rollout.today.score - 0.1


def test_a_few_busy_keys_prove_nothing():
    deployment, feedback = deploy(share=0.5)
    serve(deployment, feedback, 2000, key=lambda number: number % 20)
    assert feedback.rollout.state == "open" and feedback.rollout.interval[0] < -0.3
    assert feedback.rollout.runs_left is None and "more keys" in str(feedback.rollout)


def test_a_fall_that_hits_both_sides_while_the_share_changes_is_held_against_neither():
    draw = random.Random(0)
    for share, rate in ((0.05, 0.95), (0.5, 0.45)):
        deployment, feedback = deploy(file_of(max_loss=0), share)
        for _ in range(1200):
            feedback.record(deployment.run(agent, "q").id, draw.random() < rate)
    today, proposal = feedback.standings[:: 1 if "middle" in feedback.standings[0].combo else -1]
    rollout = feedback.rollout
    assert proposal.score < today.score - 0.2 and abs(rollout.proposal.score - rollout.today.score) < 0.05
    assert rollout.state == "open" and rollout.interval[0] < 0 < rollout.interval[1]


@pytest.mark.parametrize(("kind", "waits_for"), [(True, "failure"), (False, "success")])
def test_outcomes_of_one_kind_alone_prove_nothing(kind, waits_for):
    deployment, feedback = deploy(share=0.5)
    serve(deployment, feedback, 2000, loss=0.2, record=lambda success: success is kind)
    assert feedback.rollout.state == "open" and waits_for in feedback.rollout.reason


def test_failures_that_come_late_are_waited_for(caplog):
    deployment, feedback = deploy(share=0.5)
    days = []
    for day in range(8):
        days.append(serve(deployment, feedback, 400, loss=0.2, record=bool, seed=day))
        for id, success in days[day - 2] if day >= 2 else ():
            if not success:
                feedback.record(id, False)
    assert "Traffic moves" not in caplog.text


def test_outcomes_that_come_after_adoption_take_it_back():
    deployment, feedback = deploy(share=0.5)
    runs = [deployment.run(agent, "q") for _ in range(600)]
    for run in runs:
        feedback.record(run.id, True)
    assert feedback.rollout.state == "adopted"
    for run in runs[::2]:
        feedback.record(run.id, run.side == "today")
    assert feedback.rollout.state == "withdrawn" and deployment.combo == {"solver": "middle"}


@pytest.mark.parametrize(("file", "loss", "state"), [("strong", 0, "open"), ("strong", -0.15, "adopted")])
def test_a_proposal_that_turns_out_dearer_must_score_higher(file, loss, state):
    deployment, feedback = deploy(file_of(file), 0.5)
    serve(deployment, feedback, 1500, loss)
    assert feedback.rollout.state == state and feedback.rollout.saved < 0


def test_a_proposal_that_misses_a_limit_of_the_goal_is_not_adopted():
    deployment, feedback = deploy(file_of("strong", max_cost=0.005), 0.5)
    serve(deployment, feedback, 1000, loss=-0.15)
    assert feedback.rollout.state == "open" and "limit" in feedback.rollout.reason


def test_the_time_left_is_about_right_when_most_outcomes_are_missing():
    deployment, feedback = deploy(file_of(max_loss=0.05), 0.5)
    draw = random.Random(1)
    serve(deployment, feedback, 1000, record=lambda success: draw.random() < 0.25)
    # A fixed test at this confidence would take some 1,400 outcomes, and only a quarter of runs have one.
    assert 3000 < feedback.rollout.runs_left < 15_000 and "more runs" in str(feedback.rollout)


def test_it_can_be_overruled_and_begun_afresh():
    deployment, feedback = deploy(share=0.2)
    first, runs = on_proposal(deployment), serve(deployment, feedback, 600, loss=0.8, record=lambda success: False)
    Feedback(LOG).overrule("adopted")
    for run in runs:
        feedback.record(*run)
    assert feedback.rollout.state == "adopted" and len(on_proposal(deployment)) == 400
    feedback.overrule("withdrawn")
    assert not on_proposal(deployment) and "overruled" in str(feedback.rollout)
    feedback.overrule("open")
    feedback.record(*runs[0])
    assert on_proposal(deployment) == first and feedback.rollout.today.outcomes == 0


def test_only_another_combo_begins_a_new_rollout():
    deploy()[1].overrule("withdrawn")
    repriced, reworded = file_of(max_loss=0.2), file_of()
    repriced["proposal"]["roles"]["solver"] |= {"price": {"input": 2, "output": 2}, "fallbacks": ["as written"]}
    reworded["proposal"]["roles"]["solver"] |= {"instructions": "Be brief.", "label": "weak"}
    served = [bool(on_proposal(deploy(file)[0])) for file in (repriced, reworded, file_of("strong"), file_of())]
    assert served == [False, True, True, False]


def test_another_cascade_does_not_inherit_a_decision():
    def states(*models):
        stages = [{"solver": Model(name, price=PRICES["weak"])} for name in models]
        feedback = deploy(rolecast.Cascade(stages, verify=lambda output: True), goal=Goal())[1]
        yield feedback.rollout.state
        feedback.overrule("adopted")

    assert [*states("weak", "strong"), *states("middle", "strong")] == ["open", "open"]


def test_the_rollout_that_takes_runs_is_the_one_to_overrule():
    deploy()
    deployment, feedback = deploy(file_of("strong"))
    deployment.run(agent, "q")
    deploy()  # As a job that still has the old file would.
    feedback.overrule("withdrawn")
    assert not on_proposal(deployment)


def test_the_share_is_kept_unless_another_is_asked_for():
    serve(*deploy(), 500)
    assert deploy()[1].rollout.share > 0.05 and deploy(share=0.01)[1].rollout.share == 0.01


def test_workers_agree_while_the_log_is_locked_and_no_run_is_lost():
    deployment, feedback = deploy(share=0.3)
    chosen = on_proposal(deployment, range(40))
    with closing(sqlite3.connect(LOG, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert on_proposal(deployment, range(40)) == on_proposal(deploy(share=0.3)[0], range(40)) == chosen
    assert feedback.rollout.proposal.runs == 3 * len(chosen) and feedback.rollout.today.runs == 120 - 3 * len(chosen)


def test_keys_go_with_their_runs_and_are_not_stored_as_given():
    deployment, feedback = deploy(keep=10)
    on_proposal(deployment, (f"user{number}@example.com" for number in range(200)))
    assert "example.com" not in "".join(feedback._log._connection.iterdump())
    with feedback._log.transaction() as log:
        for run in range(0, 64 * 1024, 64):
            rolecast._serving.comparison.forget_keys(log, run + 64 * 1024, keep=run + 64 * 1024 - 190)
    assert feedback._log.query("SELECT count(*) FROM keys") == [(10,)]


def test_exploring_begins_when_the_rollout_has_ended():
    deployment, feedback = deploy(file_of(rivals=["strong"]), 0.3, explore=0.3)
    assert {deployment.run(agent, "q").output for _ in range(60)} == {"middle", "weak"}
    feedback.overrule("adopted")
    assert {deployment.run(agent, "q").output for _ in range(60)} == {"weak", "strong"}


def test_a_proven_winner_and_a_best_guess_are_each_tried_against_the_agent_as_written(provider):
    provider.script = lambda request: "strong"
    models = {"solver": [Model("weak", price=PRICES["weak"])]}
    for size, verdict in ((60, "switch"), (12, "likely")):
        dataset = [(f"question {n}", "strong") for n in range(size)]
        result = search(solver(provider), models=models, prices=PRICES, dataset=dataset, goal=Goal(max_loss=0.1))
        with warnings.catch_warnings(action="ignore", category=RolecastWarning):
            result.export(f"{verdict}.yaml")
        for source in (result, f"{verdict}.yaml"):
            feedback = Feedback(f"{uuid.uuid4()}.sqlite", seed=0)
            deployment = rolecast.use(source, rollout=0.5, feedback=feedback, prices=PRICES)
            runs = [deployment.run(solver(provider), "q") for _ in range(12)]
            assert {(run.side, run.calls[0].model) for run in runs} == {("today", "written"), ("proposal", "weak")}
            assert (result.verdict, feedback.rollout.max_loss) == (verdict, 0.1)


@pytest.mark.parametrize(("recheck", "state"), [(0, "withdrawn"), (600, "open")])
def test_runs_that_a_fallback_answers_are_no_proof_and_only_real_tries_are_errors(provider, recheck, state):
    down = f"down-{recheck}"  # What is down is known to the whole process.
    provider.script = lambda request: Fault.server_error() if request.model == down else "ok"
    feedback = Feedback(LOG, goal=Goal(max_loss=0.1), seed=0)
    deployment = rolecast.use({"solver": [down, "as written"]}, rollout=0.5, feedback=feedback, recheck=recheck)
    for number in range(60):
        with deployment.start(id=str(number)) as run:
            feedback.record(run.id, False)
            assert solver(provider)("q") == "ok"
        feedback.record(run.id, True)
    rollout = feedback.rollout
    assert (rollout.state, rollout.proposal.outcomes, rollout.proposal.errors) == (state, 0, 0)
    assert rollout.proposal.fallbacks == rollout.proposal.runs > 0


def test_a_graphs_thread_is_its_key(provider):
    graph, feedback = graph_of(provider), Feedback(LOG, goal=Goal(max_loss=0.1))
    deployment = rolecast.use({"solver": "weak"}, rollout=0.5, feedback=feedback, prices=PRICES)
    for thread in range(8):
        run = deployment.run(graph, {"question": "q"}, config={"configurable": {"thread_id": thread}})
        with deployment.start(key=str(thread)) as by_key:
            assert run.output["answer"] == {"today": "written", "proposal": "weak"}[by_key.side]


def test_async_with_keeps_the_log_off_the_event_loop():
    deployment, feedback = deploy(share=0.5)
    threads = set()
    feedback._log._connection.set_trace_callback(lambda sql: threads.add(threading.current_thread()))

    async def stream(key):
        async with deployment.start("q", key=key) as run:
            yield run.side
            yield agent("q")

    async def read():
        return {tuple([item async for item in stream(key)]) for key in range(12)}

    assert asyncio.run(read()) == {("today", "middle"), ("proposal", "weak")}
    assert threads and threading.current_thread() not in threads
    assert feedback.rollout.proposal.cost == pytest.approx(COSTS["weak"])


def test_arun_keeps_the_log_off_the_event_loop_and_logs_a_cancelled_run():
    deployment, feedback = deploy(share=0.5)
    threads = set()
    feedback._log._connection.set_trace_callback(lambda sql: threads.add(threading.current_thread()))

    async def cancelled(input):
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    async def main():
        await deployment.arun(agent, "q")
        await asyncio.wait([asyncio.create_task(deployment.arun(cancelled, "q"))])

    asyncio.run(main())
    assert threads and threading.current_thread() not in threads
    sides = (feedback.rollout.today, feedback.rollout.proposal)
    assert (sum(side.runs for side in sides), sum(side.errors for side in sides)) == (2, 1)


def test_what_cannot_be_rolled_out_is_refused_at_once():
    as_written = {"version": 3, "roles": {}, "study": {"goal": None}}
    keyless = {**file_of(), "proposal": {"version": 3, "roles": {"solver": "openai:gpt-5-mini"}}}
    for call, message in [
        (lambda: rolecast.use(file_of(), rollout=0.05), "rollout needs one"),
        *((lambda share=share: deploy(share=share), "first share") for share in (0, 5, True, "5%")),
        (lambda: deploy(as_written), "nothing to roll out"),
        (lambda: deploy(entry("weak")["roles"]), "max_loss"),
        (lambda: deploy(keyless), "OPENAI_API_KEY"),
        (lambda: deploy()[0].install(), r"deployment\.start"),
        (lambda: deploy()[0].run(agent, "q", key=object()), "key is text"),
        (lambda: deploy()[1].overrule("yes"), "'adopted'"),
        (lambda: Feedback().overrule("adopted"), "no rollout"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()
    with pytest.warns(RolecastWarning, match="no log file"):
        rolecast.use(file_of(), rollout=0.05, feedback=Feedback())
