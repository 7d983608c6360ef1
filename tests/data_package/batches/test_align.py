"""`align` and `resample` against pandas, numpy and SciPy."""

import warnings

import numpy as np
import pytest
from helpers import assert_same, objects

import uniframe_data as ud
import uniframe_interface as ui

START = 1_790_000_000_000_000_000
MS = 1_000_000


def channel(milliseconds, lengths=None, **values):
    times = START + np.array(milliseconds, np.int64) * MS
    return ud.from_arrays({"time_ns": times, "row": np.arange(len(times)), **values}, lengths)


def random_times(rng):
    """With jitter, gaps and ties, and at times none at all. They are single nanoseconds, which no float could tell."""
    steps = rng.choice([0, 2, 3, 4, 5, 6, 40], rng.choice([0, 1, 30, 30, 30, 60]))
    return START + int(rng.integers(20)) + steps.cumsum()


def quietly(function, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        return function(*arguments, **options), [str(each.message) for each in caught]


@pytest.mark.parametrize(("method", "direction"), [("previous", "backward"), ("nearest", "nearest")])
@pytest.mark.parametrize("seed", range(40))
def test_equal_to_merge_asof(seed, method, direction):
    pd = pytest.importorskip("pandas")
    rng = np.random.default_rng(seed)
    times = {name: [random_times(rng) for _ in range(3)] for name in "abc"}
    channels = {}
    for name, episodes in times.items():
        joined = np.concatenate(episodes)
        channels[name] = ud.from_arrays({"time_ns": joined, "row": np.arange(len(joined))}, list(map(len, episodes)))
    tolerance = [None, 0, 4][seed % 3]
    aligned, said = quietly(ud.align, channels, "a", method=method, tolerance=tolerance and tolerance / 1e9)

    pieces = []
    for episode in range(3):
        frames = {
            name: pd.DataFrame(channels[name].episode(episode)[:]).rename(columns={"row": name}) for name in "abc"
        }
        table = frames["a"]
        for name in "bc":
            table = pd.merge_asof(table, frames[name], on="time_ns", direction=direction, tolerance=tolerance)
        is_whole = table.notna().all(axis=1)
        pieces += [piece for _, piece in table[is_whole].groupby((~is_whole).cumsum()[is_whole])]
    assert aligned.episodes.lengths.tolist() == list(map(len, pieces))
    for number, piece in enumerate(pieces):
        rows = aligned.episode(number)[:]
        assert all(rows[name]["row"].tolist() == piece[name].tolist() for name in "abc")
        assert_same(rows["timestamp"], (piece["time_ns"] - piece["time_ns"].iloc[0]).to_numpy() / 1e9)
    lost = len(channels["a"]) - len(aligned)
    assert [text.split()[0] for text in said] == ([str(lost)] if lost else [])


@pytest.mark.parametrize("seed", range(30))
def test_equal_to_interp(seed):
    rng = np.random.default_rng(seed)
    clock, times = random_times(rng), random_times(rng)
    values = rng.normal(size=(len(times), 2))
    channels = {"a": ud.from_arrays({"time_ns": clock}), "b": ud.from_arrays({"time_ns": times, "x": values})}
    aligned, _ = quietly(ud.align, channels, "a", method="linear", offsets={"b": [-3e-9, 0]})
    kept = clock[(clock - 3 >= times[0]) & (clock <= times[-1])] if len(times) else clock[:0]
    rows = aligned[:]
    assert rows["a"]["time_ns"].tolist() == kept.tolist() and rows["b"]["x"].shape == (len(kept), 2, 2)
    for column in range(2 * bool(len(kept))):
        expected = np.interp((kept - START)[:, None] + [-3, 0], times - START, values[:, column])
        np.testing.assert_allclose(rows["b"]["x"][..., column], expected, atol=1e-12)


def test_linear_leaves_other_keys_at_the_previous_and_bridges_no_gap(backend):
    arm = channel([0, 10, 100, 110], x=np.float32([0, 1, np.nan, 3]), text=objects("abcd")).to(backend)
    with pytest.warns(ud.DataWarning, match="1 row is left out.*'arm' for 1"):
        aligned = ud.align(
            {"cam": channel([5, 10, 12, 110]).to(backend), "arm": arm}, "cam", method="linear", tolerance=0.02
        )
    rows = aligned[:]["arm"]
    assert aligned.backend.name == backend and aligned.episodes.lengths.tolist() == [2, 1]
    assert_same(rows["x"], np.float32([0.5, 1, 3]))
    assert rows["text"].tolist() == ["a", "b", "d"] and rows["row"].tolist() == [0, 1, 3]


@pytest.mark.parametrize("is_split", [False, True])
def test_quaternions_turn_on_the_sphere(is_split):
    transform = pytest.importorskip("scipy.spatial.transform")
    turns = transform.Rotation.random(8, random_state=0)
    values = turns.as_quat() * np.array([1, -1] * 4)[:, None]
    times = np.arange(8) * 100

    def declared(array):
        return ud.TensorStorage(array, ui.BoxSpace(shape=array.shape[1:], dtype=float, kind="quaternion"))

    turn = {name: declared(values[:, at]) for at, name in enumerate("xyzw")} if is_split else declared(values)
    pose = ud.StorageBatch(ud.DictStorage({"time_ns": ud.TensorStorage(START + times * MS), "turn": turn}))
    rows = ud.align({"pose": pose}, fps=70, method="linear")[:]
    got = np.stack([rows["pose"]["turn"][name] for name in "xyzw"], 1) if is_split else rows["pose"]["turn"]
    expected = transform.Slerp(times / 1000, turns)(rows["timestamp"])
    assert len(got) == 50 and (transform.Rotation.from_quat(got) * expected.inv()).magnitude().max() < 1e-7


def test_a_grid_does_not_drift():
    aligned = ud.align({"a": channel([0, 3_600_000]), "b": channel([0])}, fps=30000 / 1001)
    assert len(aligned) == 107_893 and aligned[-1]["timestamp"] == round(107_892 * 1001e9 / 30000) / 1e9


def test_episodes_by_ranges_and_by_markers():
    channels = {"a": channel(range(0, 1000, 100))}

    def rows(**options):
        aligned = ud.align(channels, "a", **options)
        return [aligned.episode(number)[:]["a"]["row"].tolist() for number in range(len(aligned.episodes))]

    assert rows(ranges=[(0.1, 0.3), (0.75, 9)]) == [[1, 2], [8, 9]]
    flags = channel([100, 200, 350, 700], on=np.array([True, True, False, True])).exclude("row")
    assert rows(markers=flags) == [[1, 2, 3], [7, 8, 9]]
    assert rows(markers=channel([500, 800]).exclude("row")) == [[5, 6, 7], [8, 9]]


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({}, ValueError, "either clock"),
        ({"clock": "c"}, KeyError, "not among"),
        ({"fps": 0}, ValueError, "positive rate"),
        ({"clock": "a", "method": "cubic"}, ValueError, "previous"),
        ({"clock": "a", "tolerance": {"c": 1}}, KeyError, "tolerance names"),
        ({"clock": "a", "tolerance": -1}, ValueError, "negative"),
        ({"clock": "a", "offsets": {"a": [np.nan]}}, ValueError, "seconds"),
    ],
)
def test_bad_arguments(options, kind, message):
    with pytest.raises(kind, match=message):
        ud.align({"a": channel([0, 1])}, **options)


def test_channels_that_do_not_fit():
    with pytest.raises(ValueError, match="'b' needs a key 'time_ns'"):
        ud.align({"a": channel([0]), "b": ud.from_arrays({"time_ns": np.zeros(1)})}, "a")
    with pytest.raises(ValueError, match="episode by episode"):
        ud.align({"a": channel([0, 1]), "b": channel([0, 1], [1, 1])}, "a")


@pytest.mark.parametrize("has", ["rate", "timestamps", "both"])
def test_resampling_takes_exactly_every_third_row(has):
    steps = np.r_[0:3000, 0:7]
    rows = {"n": steps} | ({} if has == "rate" else {"timestamp": (steps / 30).astype(np.float32)})
    source = ud.from_arrays(rows, [3000, 7])
    source.metadata |= {} if has == "timestamps" else {"fps": 30}
    slow = source.resample(10)
    assert_same(slow[:], {key: values[steps % 3 == 0] for key, values in rows.items()})
    assert slow.episodes.lengths.tolist() == [1000, 3] and slow.metadata["fps"] == 10


def test_resampling_up_and_across_a_gap():
    source = channel([0, 100, 500, 600], x=np.array([0.0, 1, 5, 6]))
    assert source.resample(20, "linear")[:]["x"].tolist() == pytest.approx(np.arange(13) / 2)
    with pytest.warns(ud.DataWarning, match="3 rows are left out"):
        assert source.resample(10, tolerance=0.05).episodes.lengths.tolist() == [2, 2]
    with pytest.raises(ValueError, match="no rate"):
        ud.from_arrays({"n": np.arange(3)}).resample(10)
