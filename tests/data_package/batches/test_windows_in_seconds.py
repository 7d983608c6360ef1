"""Offsets in seconds, against a plain search through the timestamps."""

import pickle
import warnings

import numpy as np
import pytest

import uniframe_data as ud
import uniframe_interface as ui

pytestmark = pytest.mark.filterwarnings("error")
OFFSETS = [-0.3, -0.1, 0, 0.2, 0.5]


def recording(episodes, fps=10, key="timestamp"):
    times = np.concatenate(episodes)
    batch = ud.from_arrays({key: times, "n": np.arange(len(times))}, list(map(len, episodes)))
    batch.metadata["fps"] = fps
    return batch


def searched(episodes, offsets, fps=10):
    """The nearest row for each row and offset, and whether it is too far."""
    rows, missing, start = [], [], 0
    for times in episodes:
        distances = np.abs(times.astype(float)[:, None, None] + np.array(offsets)[:, None] - times)
        rows.append(distances.argmin(-1) + start)
        missing.append(distances.min(-1) > 0.6 / fps)
        start += len(times)
    return np.concatenate(rows), np.concatenate(missing)


def with_dropped_frames(dtype):
    rng = np.random.default_rng(0)
    steps = [np.arange(12), np.delete(np.arange(40), [3, 17, 18, 30]), np.arange(1), np.array([0, 2])]
    return [(100 + each / 10 + rng.uniform(-0.012, 0.012, len(each))).astype(dtype) for each in steps]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("pad", ["edge", "zero", "drop"])
def test_windows_follow_timestamps_across_dropped_frames(pad, dtype):
    episodes = with_dropped_frames(dtype)
    expected, missing = searched(episodes, OFFSETS)
    with pytest.warns(ud.DataWarning, match="timestamps have gaps") as caught:
        windows = ud.SliceStackBatch(recording(episodes).select("n"), OFFSETS, pad, seconds=True)
        one_by_one = np.stack([row["n"] for row in windows])
        rows = pickle.loads(pickle.dumps(windows))[:]
    assert len(caught) == 1
    if pad == "drop":
        expected = expected[~missing.any(1)]
    else:
        assert np.array_equal(rows["is_pad"], missing)
        expected = np.where(missing & (pad == "zero"), 0, expected)
    assert np.array_equal(rows["n"], expected) and np.array_equal(one_by_one, expected)


@pytest.mark.parametrize(("unit", "dtype"), [(1e3, "float64"), (1e3, "int32"), (1e9, "int64")])
def test_timestamps_in_smaller_units(unit, dtype):
    times = np.array([0, 0.1, 0.2, 0.4, 0.5, 0.6])
    windows = ud.SliceStackBatch(recording([np.round(times * unit).astype(dtype)]), [0, 0.2], seconds=True)
    assert windows[2]["n"].tolist() == [2, 3]


def test_a_clock_that_drifts_is_followed_without_a_warning():
    episodes = [np.arange(200) / 9.3]
    rows = ud.SliceStackBatch(recording(episodes), [0, 2], seconds=True)[:]
    expected, missing = searched(episodes, [0, 2])
    assert np.array_equal(rows["n"], expected) and np.array_equal(rows["is_pad"], missing)


def test_even_timestamps_are_read_once_and_give_counted_rows(monkeypatch):
    batch = recording([np.arange(length, dtype="float32") / np.float32(29.97) for length in (50, 3000)], 29.97)
    windows = ud.SliceStackBatch(batch.map(ui.Cast("float16").on("timestamp")), {"n": [-1 / 30, 0.1]}, seconds=True)
    counted = ud.SliceStackBatch(batch, {"n": [-1, 3]})[:]["n"]
    assert np.array_equal(windows[:]["n"], counted)
    monkeypatch.setattr("uniframe_data.batches.nodes._row_times.timestamps_of", None)
    assert np.array_equal(windows[:]["n"], counted)


@pytest.mark.parametrize(
    "times",
    [np.zeros(6), np.arange(6), np.array([0, 0.1, np.nan, 0.3, 0.4, 0.5]), np.float32(1.7e9 + np.arange(6) / 10)],
    ids=["constant", "counter", "nan", "coarse"],
)
def test_timestamps_that_place_nothing_are_named_and_rows_are_counted(times):
    with pytest.warns(ud.DataWarning, match="timestamps of rows 0 to 5"):
        assert ud.SliceStackBatch(recording([times]), [0, 0.2], seconds=True)[1]["n"].tolist() == [1, 3]


@pytest.mark.parametrize("key", ["timestamp", "other"])
def test_each_combined_source_keeps_its_rate(key):
    slow, fast = (recording([np.arange(20) / fps], fps, key) for fps in (10, 30))
    both = ud.CombinedBatch([slow, fast]).subset(episodes=[1, 0])
    for fps in (None, 10):
        assert ud.SliceStackBatch(both, [0, 0.2], seconds=True, fps=fps)[[1, 21]]["n"].tolist() == [[1, 7], [1, 3]]
    assert ud.SliceStackBatch(both, [0, 0.2], "drop", seconds=True).episodes.lengths.tolist() == [14, 18]
    with pytest.raises(ValueError, match="whole steps of 1/10 s"):
        ud.SliceStackBatch(both, [1 / 30], seconds=True)

    del fast.metadata["fps"]
    both = ud.CombinedBatch([slow, fast])
    with pytest.raises(ValueError, match="pass fps="):
        ud.SliceStackBatch(both, [0.2], seconds=True)
    assert ud.SliceStackBatch(both, [0.2], seconds=True, fps=30)[[1, 21]]["n"].tolist() == [[3], [7]]


def test_a_subset_with_a_stride():
    batch = recording([np.arange(10) / 10])
    with pytest.warns(ud.DataWarning, match="make the windows first"):
        ud.SliceStackBatch(batch.subset(rows=slice(0, None, 2)), [0, 0.2], seconds=True)
    assert ud.SliceStackBatch(batch, [0, 0.2], seconds=True).subset(rows=slice(0, None, 2))[1]["n"].tolist() == [2, 4]


def test_a_buffer_is_followed_as_it_turns():
    buffer = ud.ReplayBuffer(4)
    buffer.extend(timestamp=np.array([0, 0.1, 0.2, 0.3]))
    windows = ud.SliceStackBatch(buffer, [0.2], seconds=True, fps=10)
    assert windows[1]["timestamp"].tolist() == [0.3]
    buffer.add(timestamp=0.5)
    with warnings.catch_warnings(action="ignore"):
        assert windows[:]["is_pad"][:, 0].tolist() == [False, True, False, True]


def test_a_rate_without_seconds_is_reported():
    with pytest.warns(UserWarning, match="fps= has no effect"):
        ud.SliceStackBatch(recording([np.arange(3.0)]), [0, 1], fps=10)


VIEWS = {
    "subset": lambda batch: batch.episode(0),
    "combined": lambda batch: ud.CombinedBatch([batch, batch]),
    "map": lambda batch: batch.map(ui.Cast("float32")),
    "empty chain": lambda batch: batch.map(ui.Chain([])),
    "cache": lambda batch: batch.cache(),
    "no cache": lambda batch: batch.cache([]),
    "windows": lambda batch: ud.FrameStackBatch(batch, 2),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_views_metadata_is_its_own(name):
    parent = recording([np.arange(3.0)]).select("n")
    parent.metadata["robot"] = {"joints": ["a"], "limits": (np.ones(1),)}
    before = repr(parent.metadata)
    view = VIEWS[name](parent)
    assert repr(view.metadata) == before
    view.metadata["fps"] = 5
    view.metadata["robot"]["joints"].append("b")
    view.metadata["robot"]["limits"][0][:] = 0
    assert repr(parent.metadata) == before
