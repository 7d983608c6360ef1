import itertools
import threading
from collections import Counter

import numpy as np
import pytest
from helpers import host

import uniframe_data as ud
from uniframe_data.common._permutation import Permutation


def numbers(count, lengths=None):
    return ud.from_arrays({"n": np.arange(count)}, lengths)


def epoch(loader):
    return [host(rows["n"]).tolist() for rows in loader]


def loader_threads():
    return [thread for thread in threading.enumerate() if thread.name == "uniframe-loader"]


@pytest.mark.parametrize("count", [0, 1, 2, 7, 64, 1000, 20_011])
def test_each_row_comes_once(count):
    loader = ud.Loader(numbers(count), 16)
    batches = epoch(loader)
    assert len(batches) == len(loader) == -(-count // 16)
    assert sorted(itertools.chain(*batches)) == list(range(count))
    assert [len(rows) for rows in epoch(ud.Loader(numbers(count), 16, drop_last=True))] == [16] * (count // 16)


def test_the_order_follows_from_seed_and_epoch_alone(backend):
    loaders = [ud.Loader(numbers(200).to(backend), 8, seed=3, workers=workers) for workers in (0, 1, 4)]
    first, second = [epoch(loader) for loader in loaders], [epoch(loader) for loader in loaders]
    assert first == [first[0]] * 3 and second == [second[0]] * 3 and first[0] != second[0]
    assert epoch(ud.Loader(numbers(200), 8, seed=4)) != first[0]
    assert epoch(ud.Loader(numbers(5), 2, shuffle=False)) == [[0, 1], [2, 3], [4]]


def test_every_order_is_equally_likely():
    counts = Counter(tuple(Permutation(4, (seed,))(np.arange(4))) for seed in range(2400))
    assert len(counts) == 24
    assert sum((count - 100) ** 2 / 100 for count in counts.values()) < 50  # Chi-squared, 23 degrees, p = 0.001.


def test_a_trillion_rows_need_no_table():
    values = Permutation(10**12, (0,))(np.arange(10_000))
    assert len(set(values.tolist())) == 10_000 and abs(values.mean() / 10**12 - 0.5) < 0.01


def test_an_error_reaches_the_caller_in_its_turn():
    def fail(rows):
        if 50 in rows["n"]:
            raise ZeroDivisionError("row 50")
        return rows

    seen = []
    with pytest.raises(ZeroDivisionError, match="row 50"):
        seen.extend(rows["n"][0] for rows in ud.Loader(numbers(100).map(fail), 10, shuffle=False))
    assert seen == [0, 10, 20, 30, 40] and not loader_threads()


def test_leaving_early_ends_the_threads():
    for _ in ud.Loader(numbers(10**6), 4):
        assert loader_threads()
        break
    assert not loader_threads()
