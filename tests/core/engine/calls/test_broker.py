import threading
from concurrent.futures import Future

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rolecast._engine.calls.broker import Ask, Bill, Quote, Refusal, Reservation
from rolecast._engine.calls.local_broker import LocalBroker
from rolecast._engine.store.database import Database
from rolecast._engine.store.study import ToolResults


def ask(number, worst, *, rank=1, target="target", thread=None):
    return Ask(
        str(number), (rank, number), target, target, None, Quote(0.0, worst, 1), thread or str(number), None, target
    )


def answer(admission):
    return admission if not isinstance(admission, Future) else admission.result() if admission.done() else None


@given(
    st.floats(0, 10),
    st.lists(st.tuples(st.floats(0.01, 3), st.floats(0, 1), st.sampled_from("abc")), max_size=30),
    st.randoms(use_true_random=False),
)
def test_bounded_calls_never_pass_the_cap_and_every_one_is_answered(cap, calls, rng):
    broker, unasked, asked = LocalBroker(cap), list(enumerate(calls)), []
    billed = 0.0
    while unasked or asked:
        answered = [call for call in asked if answer(call[0]) is not None]
        if unasked and (not answered or rng.random() < 0.6):
            number, (worst, share, target) = unasked.pop()
            asked.append((broker.admit(ask(number, worst, target=target)), worst, share))
            continue
        assert answered, "calls wait with nothing in flight"
        admission, worst, share = asked.pop(asked.index(rng.choice(answered)))
        if isinstance(answer(admission), Reservation):
            lost = rng.random() < 0.3
            billed += worst * share
            bill = Bill(confirmed=False, cut_short=True) if lost else Bill(spent=worst * share, output_tokens=1)
            broker.settle(answer(admission), bill)
        else:
            assert broker.remaining() < worst
    assert billed - 1e-9 <= broker.spent + broker.unconfirmed <= cap + 1e-9


def test_a_started_trial_is_served_before_an_earlier_waiter():
    broker = LocalBroker(2)
    first = broker.admit(ask(0, 1))
    fresh, started = broker.admit(ask(1, 1)), broker.admit(ask(2, 1, rank=0))
    broker.settle(first, Bill(spent=1, output_tokens=1))
    assert answer(fresh) is None
    broker.settle(answer(started), Bill(spent=1, output_tokens=1))
    assert isinstance(answer(fresh), Refusal)
    assert broker.spent == pytest.approx(2)


def test_two_open_streams_that_each_wait_on_the_others_model_do_not_deadlock():
    broker = LocalBroker(100)
    broker.admit(ask(0, 1, target="a", thread="one")), broker.admit(ask(1, 1, target="b", thread="two"))
    waits = broker.admit(ask(2, 1, target="b", thread="one")), broker.admit(ask(3, 1, target="a", thread="two"))
    assert any(isinstance(answer(admission), Reservation) for admission in waits)


def open_ended(number, dollars_a_token=1e-5, own_limit=None, **facts):
    return ask(number, 0)._replace(quote=Quote(0.0, dollars_a_token, own_limit, can_limit=True, **facts))


def after_answers(lengths, cap, *quote):
    broker = LocalBroker(cap)
    for number, length in enumerate(lengths):
        broker.settle(broker.admit(open_ended(number, *quote)), Bill(output_tokens=length))
    return broker


def let_in(broker, *quote, **facts):
    admissions = [broker.admit(open_ended(1000 + number, *quote, **facts)) for number in range(20)]
    return [each.output_limit for each in admissions if isinstance(each, Reservation)]


@given(
    st.floats(0, 5),
    st.lists(st.integers(1, 200_000), max_size=25),
    st.integers(1, 3),
    st.randoms(use_true_random=False),
)
def test_answers_of_any_length_never_pass_the_cap(cap, lengths, choices, rng):
    broker, billed = LocalBroker(cap), 0.0
    asks = [open_ended(number, choices=choices) for number in range(len(lengths))]
    waiting = [(broker.admit(each), each, length) for each, length in zip(asks, lengths, strict=True)]
    while waiting:
        admission, asked, length = waiting.pop(waiting.index(rng.choice([w for w in waiting if answer(w[0])])))
        if isinstance(reservation := answer(admission), Reservation):
            limit = reservation.output_limit
            assert limit > asked.outgrew and limit % choices == 0 and limit >= 16 * choices
            written = min(length, limit)
            billed += written * 1e-5
            broker.settle(reservation, Bill(spent=written * 1e-5, output_tokens=written, outgrown=length >= limit))
            if length >= limit:
                again = asked._replace(outgrew=limit)
                waiting.append((broker.admit(again), again, length))
    assert billed <= cap + 1e-9


@pytest.mark.parametrize("own_limit", [None, 64_000])
def test_dear_calls_go_side_by_side_from_the_first_and_hold_little(own_limit):
    assert len(let_in(LocalBroker(5), 15e-6, own_limit)) == 20
    assert len(let_in(LocalBroker(5), 75e-6, own_limit)) == 4
    assert len(let_in(after_answers([300], 5, 75e-6, own_limit), 75e-6, own_limit)) == 20
    limits = let_in(after_answers([300], 5, 15e-6, own_limit), 15e-6, own_limit)
    assert min(limits) >= 3 * 300 and sum(limits) * 15e-6 <= 0.5


def test_one_huge_answer_does_not_narrow_the_calls_after_it():
    assert len(let_in(after_answers([300] * 20 + [100_000], 5))) == 20


def test_a_first_call_whose_input_has_no_bound_goes_alone():
    assert len(let_in(LocalBroker(5), unbounded_input=True)) == 1


def test_a_lost_workers_calls_stay_reserved():
    broker = LocalBroker(3)
    broker.admit(ask(0, 1))
    assert broker.forfeit("0", "search") == 1
    assert (broker.spent, broker.unconfirmed, broker.remaining()) == (0, 1, 2)


def test_a_dropped_stream_can_be_settled_by_a_thread_that_is_using_the_store():
    database = Database(None)
    broker = LocalBroker(None, ToolResults(database))
    first, second = ask(1, 1)._replace(key=b"first"), ask(2, 1)._replace(key=b"second")
    stream, other_call = broker.admit(first), threading.Thread(target=broker.admit, args=[second], daemon=True)

    def collect_garbage_in_the_store():
        with database.reading():
            other_call.start()
            other_call.join(0.1)  # Time for it to get as far as it can.
            broker.settle(stream, Bill())
        other_call.join()

    collector = threading.Thread(target=collect_garbage_in_the_store, daemon=True)
    collector.start()
    collector.join(30)
    assert not collector.is_alive()
