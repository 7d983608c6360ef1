"""Locks and thread pools after Ctrl-C at any line."""

import gc
import pickle
import threading
import time

import pytest
from interrupting import at_every_line, in_another_thread

from uniframe_data.common import _threads
from uniframe_interface.interrupts import Lock, uninterrupted


def is_free(lock):
    def take():
        if taken := lock.acquire(blocking=False):
            lock.release()
        return taken

    return in_another_thread(take)


@pytest.mark.parametrize("real_signal", [False, True])
def test_a_lock_is_free_after_an_interrupt(real_signal):
    lock = Lock()
    for interrupt in at_every_line(real_signal=real_signal):
        with interrupt:
            assert lock.call(lock.call, int, "3") == 3
        assert is_free(lock), interrupt
    assert not lock.call(is_free, lock)
    assert lock.call(lambda: is_free(pickle.loads(pickle.dumps(lock))))


def test_an_uninterrupted_call_is_made_whole_or_not_at_all():
    histories = []
    for interrupt in at_every_line():
        steps = []

        def work(steps=steps):
            steps.append("begun")
            time.sleep(0.002)
            steps.append("ended")

        with interrupt:
            uninterrupted(work)
        histories.append((steps, list(steps)))
    assert all(now == then for now, then in histories)
    assert {tuple(steps) for steps, _ in histories} == {(), ("begun", "ended")}
    with pytest.raises(ZeroDivisionError):
        uninterrupted(lambda: 1 / 0)


def test_parallel_work_has_stopped_when_an_interrupt_comes_out(monkeypatch):
    monkeypatch.setenv("UNIFRAME_THREADS", "3")
    running = set()

    def work(item):
        running.add(item)
        time.sleep(0.001)
        running.remove(item)

    for interrupt in at_every_line():
        _threads.retire_helpers()
        with interrupt:
            _threads.run_parallel(work, range(6))
        assert not running, interrupt
        together = threading.Barrier(3, timeout=60)
        _threads.run_parallel(lambda _, together=together: together.wait(), range(3))


def test_the_collector_runs_again_after_an_interrupt():
    for interrupt in at_every_line():
        with interrupt:
            assert not _threads.NO_COLLECTION.call(gc.isenabled)
        assert gc.isenabled(), interrupt
