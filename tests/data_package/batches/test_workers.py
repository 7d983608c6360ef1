"""Reading in other processes, while the parent reads on."""

import multiprocessing
import pickle
import warnings

import numpy as np
import pytest
from helpers import assert_same, write_lerobot

import uniframe_data as ud

from ..formats.test_robomimic import write_robomimic


def read_all(datasets, results):
    results.put([dataset[:: -max(1, len(dataset) // 8)] for dataset in datasets])


def check_in_workers(datasets, method):
    expected = [dataset[:: -max(1, len(dataset) // 8)] for dataset in datasets]
    context = multiprocessing.get_context(method)
    results = context.Queue()
    batches = iter(ud.Loader(datasets[0], 2))
    next(batches)  # The loader's threads are at work during the fork.
    workers = [context.Process(target=read_all, args=(datasets, results), daemon=True) for _ in range(2)]
    for worker in workers:
        worker.start()
    assert_same(datasets[0][:: -max(1, len(datasets[0]) // 8)], expected[0])
    for worker in workers:
        assert_same(tuple(results.get(timeout=120)), tuple(expected))
        worker.join(0.1)


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_views_in_workers(tmp_path, method):
    write_lerobot(tmp_path / "lerobot", "v3.0")
    write_robomimic(tmp_path / "a.hdf5", compression="lzf")
    datasets = [ud.FrameStackBatch(ud.open_dataset(tmp_path / name), 2) for name in ("lerobot", "a.hdf5")]
    check_in_workers([*datasets, datasets[1].map(lambda rows: {"a": np.sum(rows["actions"], 1)})], method)


@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods())))
def test_real_data_in_workers(real_data, method):
    paths = [*real_data.glob("lerobot/*"), *real_data.glob("robomimic_hdf5/*/*.hdf5"), *real_data.glob("video/*/*")]
    with warnings.catch_warnings(action="ignore", category=ud.DataWarning):
        datasets = list(map(ud.open_dataset, paths))
    check_in_workers(datasets, method)
    assert max(len(pickle.dumps(dataset)) for dataset in datasets) < 30_000
