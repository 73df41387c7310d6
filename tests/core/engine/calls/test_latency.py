import pytest
from hypothesis import given
from hypothesis import strategies as st

from rolecast._engine.calls.run import Timing, replay_hold, true_latency

calls = st.tuples(st.floats(0.1, 30), st.sampled_from(["live", "cached", "queued"]))
branches = st.lists(st.lists(calls, min_size=1, max_size=3), min_size=1, max_size=4)


@given(st.lists(st.tuples(branches, st.floats(0.001, 2)), max_size=4))
def test_latency_is_the_longest_path_whatever_was_cached_or_queued(rounds):
    """The agent forks into chains of calls, joins them, works a while, and does so again."""
    now, truth, timings = 0.0, 0.0, []
    for chains, own_work in rounds:
        ends = []
        for chain in chains:
            at, caller = now, object()
            for duration, how in chain:
                took = {"live": duration, "cached": replay_hold(duration), "queued": duration + 7}[how]
                timings.append(Timing(at, at + took, duration, caller))
                at += took
            ends.append(at)
        now = max(ends) + own_work
        truth += max(sum(duration for duration, _ in chain) for chain in chains) + own_work
    assert true_latency(0.0, now, timings) == pytest.approx(truth)
