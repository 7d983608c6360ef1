"""Views, nested at random, against a model that holds every row in plain numpy."""

import numpy as np
import pytest
from helpers import assert_same, objects, take, tree_map
from hypothesis import given, settings
from hypothesis import strategies as st

import uniframe_data as ud
from uniframe_interface import BoxSpace


class Model:
    def __init__(self, rows, lengths):
        self.rows, self.lengths = rows, list(lengths)
        self.episode_of = np.repeat(np.arange(len(self.lengths)), np.array(self.lengths, int))

    def rows_of(self, episode):
        return np.flatnonzero(self.episode_of == episode).tolist()

    def pick(self, episodes):
        return Model(take(self.rows, np.array([row for rows in episodes for row in rows], int)), map(len, episodes))

    def windows(self, offsets, pad):
        """The windows of the keys in `offsets`, and their masks."""
        rows, masks = dict(self.rows), {}
        for key, steps in offsets.items():
            index = np.zeros((len(self.episode_of), len(steps)), int)
            masks[key] = np.zeros(index.shape, bool)
            for row, episode in enumerate(self.episode_of):
                own = self.rows_of(episode)
                index[row] = [min(max(row + step, own[0]), own[-1]) for step in steps]
                masks[key][row] = [row + step not in own for step in steps]
            rows[key] = take(self.rows[key], index)
            if pad == "zero":
                tree_map(lambda a, key=key: a.__setitem__(masks[key], "" if a.dtype == object else 0), rows[key])
        result = Model(rows, self.lengths)
        if pad == "drop":
            whole = ~np.concatenate(list(masks.values()), 1).any(1)
            kept = [[row for row in self.rows_of(episode) if whole[row]] for episode in range(len(self.lengths))]
            result = result.pick([rows for rows in kept if rows])
        return result, masks


def source(lengths, first=0):
    steps = np.arange(first, first + sum(lengths))
    rows = {"obs": {"a": steps * 1.0, "b": np.stack([steps, -steps], 1)}, "task": objects(map(str, steps)), "n": steps}
    return ud.from_arrays(rows, lengths), Model(rows, lengths)


def draw_view(draw, batch, model, depth):
    count, keys = sum(model.lengths), list(model.rows)
    kind = draw(st.sampled_from(["rows", "episodes", "combine", "frames", "slices", "select", "map", "to"]))
    some_keys = draw(st.lists(st.sampled_from(keys), min_size=1, unique=True))
    pad = draw(st.sampled_from(["edge", "zero", "drop"]))
    if kind == "rows" and count:
        start = draw(st.integers(0, count - 1))
        rows = [*range(start, count), *draw(st.lists(st.integers(0, count - 1), max_size=4))]
        runs = []
        for row in rows:
            joins = runs and runs[-1][-1] == row - 1 and model.episode_of[row] == model.episode_of[row - 1]
            runs[-1].append(row) if joins else runs.append([row])
        return batch.subset(rows=rows), model.pick(runs)
    if kind == "episodes" and model.lengths:
        chosen = draw(st.lists(st.integers(0, len(model.lengths) - 1), max_size=4))
        return batch.subset(episodes=chosen), model.pick([model.rows_of(episode) for episode in chosen])
    if kind == "combine":
        backwards = model.pick([model.rows_of(episode) for episode in range(len(model.lengths))][::-1])
        rows = tree_map(lambda *parts: np.concatenate(parts), model.rows, backwards.rows)
        other = batch.subset(episodes=slice(None, None, -1))
        return ud.CombinedBatch([batch, other]), Model(rows, model.lengths + backwards.lengths)
    if kind == "frames":
        size = draw(st.integers(1, 3))
        stacked = model.windows(dict.fromkeys(some_keys, range(1 - size, 1)), pad)[0]
        return ud.FrameStackBatch(batch, size, some_keys, pad), stacked
    if kind == "slices":
        offsets = {key: draw(st.lists(st.integers(-3, 3), min_size=1, max_size=3)) for key in some_keys}
        stacked, masks = model.windows(offsets, pad)
        stacked.rows |= {} if pad == "drop" else {f"pad{depth}": masks}
        return ud.SliceStackBatch(batch, offsets, pad, mask_key=f"pad{depth}"), stacked
    if kind == "select":
        others = [key for key in keys if key not in some_keys]
        view = batch.exclude(*others) if others and pad == "edge" else batch.select(*some_keys)
        return view, Model({key: model.rows[key] for key in some_keys}, model.lengths)
    if kind == "map" and "n" in keys:
        view = batch.map(lambda rows: {"n": rows["n"] + 1, f"twice{depth}": rows["n"] * 2}, keys=["n"])
        return view, Model(model.rows | {"n": model.rows["n"] + 1, f"twice{depth}": model.rows["n"] * 2}, model.lengths)
    return batch.to("numpy"), model


def check_nested_views(data, backend, on_device):
    batch, model = source(data.draw(st.lists(st.integers(0, 6), min_size=1, max_size=4)))
    batch = batch.to(backend)
    if on_device:
        batch = ud.from_arrays(batch[:], model.lengths)
    for depth in range(data.draw(st.integers(1, 4))):
        batch, model = draw_view(data.draw, batch, model, depth)
    count = sum(model.lengths)
    assert (len(batch), batch.episodes.lengths.tolist()) == (count, model.lengths)
    assert_same(batch[...], model.rows)
    if count:
        index = np.array(data.draw(st.lists(st.integers(-count, count - 1), min_size=4, max_size=4))).reshape(2, 2)
        assert_same(batch[index], take(model.rows, index))
        assert batch.space.contains(batch[count - 1])


@given(st.data())
def test_nested_views_equal_the_model(data):
    check_nested_views(data, "numpy", False)


@pytest.mark.parametrize("on_device", [False, True])
def test_nested_views_in_every_backend(backend, on_device):
    @settings(max_examples=12 if backend == "jax" else 40)
    @given(st.data())
    def check(data):
        check_nested_views(data, backend, on_device)

    check()


class Counting(ud.Storage):
    def __init__(self):
        self.space, self.calls = ud.from_arrays(np.arange(1)).space, []

    def __len__(self):
        return 20

    def read(self, rows):
        self.calls.append(rows.tolist())
        return rows.copy()


def test_one_read_reaches_each_storage_once_and_only_for_wanted_keys():
    camera, state = Counting(), Counting()
    batch = ud.StorageBatch(ud.DictStorage({"camera": camera, "state": state}), [10, 10])
    halves = ud.CombinedBatch([batch.episode(1), batch.episode(0)])
    ud.SliceStackBatch(ud.FrameStackBatch(halves, 2), {"state": [0, 1]}).select("state")[[3, 15]]
    assert camera.calls == [] and [sorted(call) for call in state.calls] == [[4, 5, 5, 6, 12, 13, 13, 14]]


def test_masks_mirror_the_paths_or_are_one_array():
    batch, _ = source([3])
    assert_same(ud.SliceStackBatch(batch, [0, 5])[1]["is_pad"], np.array([False, True]))
    row = ud.SliceStackBatch(batch, {"obs/a": [-1, 0], "n": [0, 5]})[0]
    assert_same(row["is_pad"], {"obs": {"a": np.array([True, False])}, "n": np.array([False, True])})
    assert row["n"].tolist() == [0, 2]
    with pytest.raises(ValueError, match="rename"):
        ud.SliceStackBatch(ud.from_arrays({"is_pad": np.arange(3)}), [0])


def test_paths():
    batch = ud.from_arrays({"o.images.a": np.arange(2), "o.images.b": np.arange(2), "x/y": {"z": np.arange(2)}})
    assert batch.select("o.images.*").keys() == ["o.images.a", "o.images.b"]
    assert batch.select(("x/y", "z")).keys() == batch.exclude("o*").keys() == ["x/y/z"]
    with pytest.raises(KeyError, match=r"did you mean 'o\.images\.[ab]'"):
        batch.select("o.images.c")


@pytest.mark.parametrize(
    ("other", "message"),
    [({"a": np.zeros((2, 4))}, r"'a'.*source 1"), ({"a": np.zeros((2, 3), "f4")}, "float32"), ({"b": [1]}, "'a', 'b'")],
)
def test_combining_different_spaces_names_the_key(other, message):
    with pytest.raises(ValueError, match=message):
        ud.CombinedBatch([ud.from_arrays({"a": np.zeros((2, 3))}), ud.from_arrays(other)])


def test_combining_differently_named_dimensions_is_reported():
    parts = [ud.TensorStorage(np.zeros((2, 2), "f4"), BoxSpace(shape=2, names=names)) for names in ("xy", "yx")]
    with pytest.raises(ValueError, match=r"'joints'.*names"):
        ud.CombinedBatch([ud.StorageBatch(ud.DictStorage({"joints": part})) for part in parts])


def test_writes_pass_through_combined_and_subset_views(backend):
    first, second = (ud.from_arrays(ud.from_arrays({"a": np.zeros(3)}).to(backend)[:]) for _ in range(2))
    view = ud.CombinedBatch([first, second]).subset(rows=[5, 0, 2])
    view[[0, 1, 1]] = {"a": [1.0, 2.0, 3.0]}
    assert_same((first[:]["a"], second[:]["a"]), (np.array([3.0, 0, 0]), np.array([0.0, 0, 1])))
    with pytest.raises(ValueError, match="'a'"):
        view[:2] = {"a": 1.0}
    with pytest.raises(TypeError, match="read-only"):
        ud.FrameStackBatch(first, 1)[0] = {"a": [1.0]}


def test_a_map_that_drops_rows_is_refused():
    with pytest.raises(ValueError, match="shape"):
        ud.from_arrays({"a": np.arange(5)}).map(lambda rows: {"a": rows["a"][:1]})[:3]
