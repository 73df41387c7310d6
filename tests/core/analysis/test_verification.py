"""The sequential test behind `verify`, on simulated scores."""

import random
from collections import Counter

import pytest

from rolecast._analysis.verification import Recorded, Verifier
from rolecast.plugin import Observation, Problem, Space

IDS = [str(number) for number in range(200)]


def run(recorded, scores, margin=0.15):
    verifier, used = Verifier(recorded, IDS, margin), 0
    verifier.start(Problem(Space((), (), ("deployed",)), len(IDS)))
    while wave := list(iter(verifier.ask, None)):
        for proposal in reversed(wave):
            verifier.tell(Observation(proposal.combo, proposal.datapoint, scores[proposal.datapoint]))
        used += len(wave)
    return verifier.finding().verdict, used


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (1, 5), (-100, 0)])
def test_it_catches_a_drop_and_seldom_cries_wolf_on_any_scale(paired, low, high):
    rng, verdicts = random.Random(0), Counter()
    for _ in range(100):
        chances = [rng.choice((0.5, 1, 1)) for _ in IDS]
        then, same, worse = (
            [high if rng.random() < kept * chance else low for chance in chances] for kept in (1, 1, 1 - 0.15 / 0.833)
        )
        mean = sum(then) / len(then)
        recorded = Recorded(mean, mean, None, len(IDS), dict(zip(IDS, then, strict=True)) if paired else {})
        margin = 0.15 * (high - low)
        verdicts.update([f"same {run(recorded, same, margin)[0]}", f"dropped {run(recorded, worse, margin)[0]}"])
    assert verdicts["same worse"] <= 7 and verdicts["same holds"] >= 90 and verdicts["dropped worse"] >= 90


@pytest.mark.parametrize("margin", [0.02, 0.05])
@pytest.mark.parametrize("good", [1, 0.7])
def test_a_drop_as_large_as_the_margin_seldom_holds(margin, good):
    rng, recorded = random.Random(0), Recorded(good, good, scores=dict.fromkeys(IDS, good))
    runs = (run(recorded, [good * (rng.random() > margin / good) for _ in IDS], margin) for _ in range(200))
    assert sum(verdict == "holds" for verdict, _ in runs) <= 10
    assert run(recorded, [good] * 200, margin)[0] == "holds"


def test_a_winners_luck_counts_neither_against_it_nor_for_it():
    scores, now = dict.fromkeys(IDS, 1), [1, 1, 1, 1, 0] * 40
    assert run(Recorded(1, 1, scores=scores), now)[0] == "worse"
    assert run(Recorded(1, 0.8, scores=scores), now)[0] == "cant_tell"


def test_it_goes_past_the_evidences_datapoints_only_where_that_can_settle_it():
    perfect = Recorded(1, 1, (0.9, 1), 30, dict.fromkeys(IDS[-30:], 1))
    assert run(perfect, [1] * 200, 0.05)[0] == "holds"
    assert run(perfect, [0] * 170 + [1] * 30, 0.05)[0] == "cant_tell"  # The others may always have been harder.
    mixed = Recorded(0.8, 0.8, (0.63, 0.91), 30, dict(zip(IDS, [1, 1, 1, 1, 0] * 6, strict=False)))
    assert run(mixed, [1, 1, 1, 1, 0] * 40, 0.05) == ("cant_tell", 30)


def test_being_unavailable_is_no_advantage():
    assert run(Recorded(1, 1, scores=dict.fromkeys(IDS, 1)), ([1] * 9 + [None]) * 20, 0.05)[0] == "cant_tell"


def test_trials_that_overtook_those_which_the_budget_cut_do_not_count():
    verifier = Verifier(Recorded(1, 1, scores=dict.fromkeys(IDS, 1)), IDS, 0.5)
    verifier.start(Problem(Space((), (), ("deployed",)), len(IDS)))
    for proposal in list(iter(verifier.ask, None))[1:]:
        verifier.tell(Observation(proposal.combo, proposal.datapoint, 1))
    assert verifier.finding().verdict == "cant_tell"


def test_an_outage_ends_it_at_the_first_look_with_no_verdict():
    assert run(Recorded(0.9, 0.9), [1, None, None] * 67) == ("cant_tell", 10)
