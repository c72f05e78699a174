"""The threads within one fit: how many work, what an error does, and that no result changes."""

import threading
from concurrent.futures import Future

import numpy as np
import pandas as pd
import pytest

from survboost import PenalizedCox, SplineBoost, SurvBoost, TreeBoost
from survboost.data.sharing import Shared
from survboost.simulate import li_luan
from survboost.support.crew import crew, side_by_side
from survboost.support.workers import result_of

PATIENCE = 60  # seconds, after which a test that would hang fails


@pytest.mark.parametrize("n_jobs", [None, 2, 5])
def test_nested_loops_keep_their_order(n_jobs):
    with crew(n_jobs):
        found = side_by_side(lambda a: side_by_side(lambda b: (a, b), range(a)), range(12))
    assert found == [[(a, b) for b in range(a)] for a in range(12)]


def test_a_full_crew_calls_in_nobody():
    all_in, threads = threading.Barrier(3, timeout=PATIENCE), set()

    def outer(_):
        all_in.wait()
        side_by_side(lambda _: threads.add(threading.current_thread()), range(20))
        all_in.wait()

    with crew(3):
        side_by_side(outer, range(3))
    assert len(threads) == 3


def test_a_fold_that_waits_for_shared_work_gives_it_a_place():
    shared, second_thread = Shared(np.ones(1)), threading.Event()

    def prepare(_):
        preparer = threading.current_thread()

        def block(_):
            if threading.current_thread() is not preparer:
                second_thread.set()
            second_thread.wait(0.01)

        side_by_side(block, range(100 * PATIENCE))
        return second_thread.is_set()

    with crew(2):
        assert side_by_side(lambda _: shared.get("bins", prepare), range(2)) == [True, True]


def test_every_fold_hears_that_shared_work_failed():
    shared = Shared(np.ones(1))
    for prepare in (lambda _: 1 / 0), (lambda _: "not tried again"):
        with pytest.raises(ZeroDivisionError):
            shared.get("bins", prepare)


def test_the_error_is_the_first_items_even_if_a_later_one_fails_sooner():
    later_failed = threading.Event()

    def fail(item):
        if item == 0:
            assert later_failed.wait(PATIENCE)
        later_failed.set()
        raise ValueError(f"item {item}")

    with crew(2), pytest.raises(ValueError, match="item 0"):
        side_by_side(fail, range(4))


def test_a_waiting_helper_stops_when_the_fit_is_left():
    waiting, stopped = threading.Event(), threading.Event()

    def work(item):
        if item == 0:
            assert waiting.wait(PATIENCE)
            raise KeyboardInterrupt
        try:
            waiting.set()
            result_of(Future())  # which never comes
        finally:
            stopped.set()

    with pytest.raises(KeyboardInterrupt), crew(2):
        side_by_side(work, range(2))
    assert stopped.wait(PATIENCE)


@pytest.mark.parametrize("model", [SurvBoost, SplineBoost, TreeBoost, PenalizedCox])
def test_a_table_of_several_blocks_gives_the_same_fit_on_any_threads(model):
    X, y = li_luan(100, 3000, random_state=0)
    one, three = (model(cv=2, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert one.selected_features_ and np.array_equal(one.predict(X), three.predict(X))
    pd.testing.assert_frame_equal(one.summary(), three.summary(), check_exact=True)
