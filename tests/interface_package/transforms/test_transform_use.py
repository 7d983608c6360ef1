"""Transforms as people combine and call them: in any order, on one observation, inverted, and printed."""

import copy
import itertools
import json

import ml_dtypes
import numpy as np
import pytest
from helpers import assert_same, host, tree_map

import uniframe_data as ud
import uniframe_interface as ui

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG = np.random.default_rng(0)
CAM = RNG.integers(0, 256, (6, 12, 16, 3), np.uint8)
ACTION = RNG.normal(3, 2, (6, 3)).astype(np.float32)
ROWS = {"cam": CAM, "action": ACTION}
SPACE = ui.infer_space(ROWS, batched=True)
STATS = {
    "cam": {"mean": np.array([10.0, 20, 30]), "std": np.array([2.0, 4, 8])},
    "action": {"mean": ACTION.mean(0), "std": ACTION.std(0)},
}


def assert_close(got, expected):
    assert tree_map(lambda a: host(a).shape, got) == tree_map(np.shape, expected)
    tree_map(lambda ours, theirs: np.testing.assert_allclose(host(ours), theirs, 1e-4, 1e-4), got, expected)


def first_row(rows):
    return tree_map(lambda values: values[0], rows)


def test_the_order_of_picture_transforms_is_free():
    steps = [ui.Normalize(STATS).on("cam"), ui.ChannelsFirst(), ui.Crop((4, 6)), ui.Cast("float64").on("cam")]
    expected = ((CAM - STATS["cam"]["mean"]) / STATS["cam"]["std"])[:, 4:8, 5:11].transpose(0, 3, 1, 2)
    for order in itertools.permutations(steps):
        chain = ui.Chain(order)
        for rows in (chain(ROWS), ud.from_arrays(ROWS).map(chain)[:]):
            assert_close(rows, {"cam": expected, "action": ACTION})


PICTURE_STEPS = {
    "resize": lambda: ui.Resize((6, 8)),
    "shift": ui.RandomShift,
    "crop": lambda: ui.RandomCrop(5),
    "jitter": ui.ColorJitter,
    "reverse": ui.ReverseChannels,
    "rescale": lambda: ui.Rescale(source=([0, 1, 2], [255, 200, 100])).on("cam"),
}


@pytest.mark.parametrize("name", PICTURE_STEPS)
def test_channels_may_come_first(name, backend):
    batch = ud.CombinedBatch([ud.from_arrays(ROWS).to(backend).map(ui.ChannelsFirst())]).select("cam")
    expected = PICTURE_STEPS[name]()(ROWS)["cam"].transpose(0, 3, 1, 2)
    view = batch.map(PICTURE_STEPS[name]())
    np.testing.assert_allclose(host(view[:]["cam"]), expected, atol=1 if name == "jitter" else 1e-5)
    assert view.space["cam"].shape == expected.shape[1:] and view.space["cam"].kind == "rgb-chw"


@pytest.mark.parametrize(
    "first",
    [
        ui.Rescale(),
        ui.Cast("int16"),
        ui.Resize(4),
        ui.Slice([0]),
        ui.Concatenate("front", "float32"),
        lambda rows: {"front": rows["front"] / 2},
    ],
    ids=["rescale", "cast", "tiny", "one channel", "concatenate", "function"],
)
def test_a_transformed_camera_stays_a_picture(first):
    view = ud.from_arrays({"front": CAM, "wrist": CAM, "action": ACTION}).map(first, "front").map(ui.Resize(10))
    assert {key: values.shape[:2] for key, values in view[0].items()} == {
        "front": (10, 10),
        "wrist": (10, 10),
        "action": (3,),
    }


def test_finding_no_picture_is_said_and_naming_one_is_enough():
    with pytest.raises(ValueError, match=r"finds no picture.*'action'"):
        ud.from_arrays({"action": ACTION}).map(ui.Resize(4))
    grey = ud.from_arrays({"x": np.ones((2, 16, 7), np.float32)})
    with pytest.warns(UserWarning, match=r"finds no picture.*'x'"):
        grey.map(ui.Crop(4))
    for view in (grey.map(ui.Crop(4), "x"), grey.map(ui.Crop(4).on("x"))):
        assert_same(view[0]["x"], np.ones((4, 4), np.float32))
    with pytest.warns(UserWarning, match="given no keys"):
        grey.map(ui.Cast("float16").on())
    counter = ud.from_arrays({"n": np.arange(3)})
    with pytest.warns(UserWarning, match="nothing with bounds"):
        counter.map(ui.Rescale())
    assert counter.map(ui.Rescale(source=(0, 2)))[:]["n"].tolist() == [0, 0.5, 1]


EVERY_KIND = PICTURE_STEPS | {
    "centre": lambda: ui.Crop(4),
    "chw": ui.ChannelsFirst,
    "cast": lambda: ui.Cast("float64"),
    "normalize": lambda: ui.Normalize(STATS),
    "pad": lambda: ui.Pad(5),
    "slice": lambda: ui.Slice([2, 0]),
    "rename": lambda: ui.Rename({"cam": "obs/cam"}),
    "flatten": lambda: ui.Flatten("flat"),
    "concatenate": lambda: ui.Concatenate("state").on("action"),
    "fill": lambda: ui.FillMissing({"action": ui.BoxSpace(shape=4), "force": ui.BoxSpace(shape=2)}),
    "png": lambda: ui.Chain([ui.EncodeImage(), ui.DecodeImage((12, 16, 3))]),
    "chain": lambda: ui.Chain([ui.Rescale(), ui.ChannelsFirst(), ui.Resize(8), ui.Pad(4)]),
}


@pytest.mark.parametrize("name", EVERY_KIND)
def test_one_observation_gives_what_a_batch_does(name):
    make = EVERY_KIND[name]
    expected = first_row(make()(ROWS))
    assert_close(make()(first_row(ROWS)), expected)
    assert_close(make().apply(first_row(ROWS), SPACE), expected)


@pytest.mark.parametrize("name", [*PICTURE_STEPS, "centre", "chw", "png"])
def test_one_picture_by_itself_is_not_taken_for_a_batch_of_lines(name, backend):
    make = EVERY_KIND[name]
    got = make()(ui.get_backend(backend).convert({"cam": CAM[0]}))
    np.testing.assert_allclose(host(got["cam"]), make()(ROWS)["cam"][0], atol=1 if name == "jitter" else 1e-5)


def test_one_observation_with_text_and_numbers():
    row = ui.Normalize(STATS)({"action": ACTION[0], "task": "pick", "step": 3})
    assert row["task"] == "pick" and row["step"] == 3
    assert_close(row["action"], (ACTION[0] - ACTION.mean(0)) / ACTION.std(0))


def test_rows_that_could_be_either_are_named():
    row = {"a": np.arange(3.0), "b": np.arange(3.0, 6)}
    with pytest.warns(UserWarning, match="could be one observation"):
        assert ui.Concatenate("x")(row)["x"].shape == (3, 2)
    assert ui.Concatenate("x").apply(row, ui.infer_space(row))["x"].tolist() == [0, 1, 2, 3, 4, 5]


class Doubled(ui.Transform):
    def output_space(self, space):
        return space

    def apply(self, rows, space):
        return tree_map(lambda values: 2 * values, rows)

    def invert(self, rows, space):
        assert rows["action"].ndim == 2
        return tree_map(lambda values: values / 2, rows)


INVERTIBLE = {
    name: EVERY_KIND[name]
    for name in ("reverse", "rescale", "chw", "cast", "normalize", "pad", "rename", "flatten", "concatenate")
} | {
    "encoded": lambda: ui.Chain([ui.ChannelsFirst(), ui.EncodeImage()]),
    "chain": lambda: ui.Chain([ui.Normalize(STATS), Doubled(), ui.ChannelsFirst(), ui.Pad(8), ui.ReverseChannels()]),
}


@pytest.mark.parametrize("leading", [(), (6,), (2, 3)])
@pytest.mark.parametrize("name", INVERTIBLE)
def test_an_inverse_takes_any_leading_axes(name, leading):
    transform = INVERTIBLE[name]()
    index = np.arange(6).reshape(leading) if leading else 0
    view = ud.from_arrays(ROWS).map(transform)
    undo = transform.inverse(SPACE)
    expected = tree_map(lambda values: values[index], ROWS)
    assert_close(undo.apply(view[index], view.space), expected)
    if leading or name != "encoded":  # One file by itself looks like any vector of bytes.
        assert_close(undo(view[index]), expected)


def test_an_inverse_on_windows_of_one_key():
    prepare = ui.Chain([ui.Normalize(STATS), ui.Pad(8)])
    windows = ud.FrameStackBatch(ud.from_arrays(ROWS).map(prepare), 2, keys="action").map(prepare.inverse(SPACE))
    assert_close(windows[3], {"cam": CAM[3], "action": ACTION[2:4]})
    with pytest.raises(ValueError, match=r"'action' with the shape \(8,\)"):
        prepare.inverse(SPACE)(ROWS)


@pytest.mark.parametrize(
    "transform",
    [
        ui.Pad(8),
        ui.Resize(8),
        ui.Rescale(),
        ui.Rescale(0, 100, "uint8").on("cam"),
        ui.Flatten("flat"),
        ui.Chain([ui.Pad(8)]),
    ],
    ids=repr,
)
def test_an_inverse_that_cannot_know_the_original_asks_for_it(transform):
    unused = copy.deepcopy(transform)
    view = ud.from_arrays(ROWS).map(transform)
    with pytest.raises(ValueError, match="the original space"):
        view.map(unused.inverse())
    assert view.map(transform.inverse()).space == view.map(transform.inverse(SPACE)).space
    restored = view.map(transform.inverse(SPACE))[:]
    assert tree_map(np.shape, restored) == tree_map(np.shape, ROWS)
    assert_close(restored["action"], ACTION)


def test_the_inverse_of_a_cast_needs_the_space_for_its_dtype():
    with pytest.warns(UserWarning, match="keeps the dtype"):
        ui.Cast("float64").inverse()({"action": ACTION.astype(float)})


def twins():
    return ud.from_arrays({"obs": CAM[[0] * 40], "next_obs": CAM[[0] * 40]})


def count_alike(rows):
    return (rows["obs"] == rows["next_obs"]).all((1, 2, 3)).sum()


READS = {
    "call": lambda chain: chain(twins()[:]),
    "view": lambda chain: twins().map(chain)[:],
    "views": lambda chain: twins().map(chain.transforms[0]).episode(0).map(chain.transforms[1])[:],
    "loader": lambda chain: next(iter(ud.Loader(twins().map(chain), 40))),
}


@pytest.mark.parametrize("kind", [ui.RandomShift, ui.ColorJitter])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_separate_random_steps_draw_separately(read, kind):
    def chain(first=None, second=None):
        return ui.Chain([kind(seed=first).on("obs"), kind(seed=second).on("next_obs")])

    rows = read(chain())
    assert count_alike(rows) < 5 and count_alike(read(chain(1, 2))) < 5
    assert_same(read(ui.Transform.from_json(json.loads(json.dumps(chain().to_json())))), rows)
    with pytest.warns(UserWarning, match="have the seed 3"):
        assert count_alike(read(chain(3, 3))) == 40
    assert count_alike(read(ui.Chain([kind().on("obs", "next_obs"), ui.Chain([])]))) == 40


def test_a_saved_seed_of_zero_draws_as_no_seed_does():
    saved = {"type": "RandomShift", "arguments": {"pixels": 2, "seed": 0}}
    assert_same(ui.Transform.from_json(saved)(ROWS), ui.RandomShift(2)(ROWS))


def test_a_repr_is_whole():
    names = {f"camera_number_{number}": f"view_{number}" for number in range(5)}
    text = repr(ui.Chain([ui.Resize(64), ui.Rename(names), ui.RandomShift(7).on("view_0"), ui.ChannelsFirst()]))
    assert all(part in text for part in ("Resize", repr(names), "pixels=7", "ChannelsFirst()"))


def test_a_setting_takes_effect_or_says_why_not():
    normalize, resize = ui.Normalize(STATS), ui.Resize(8)
    view = ud.from_arrays(ROWS).map(normalize, "action")
    view[0]
    normalize.stats["action"] = {"mean": np.zeros(3), "std": np.full(3, 2.0)}
    assert_close(view[:]["action"], ACTION / 2)
    normalize.mode = "min_max"
    with pytest.raises(ValueError, match="make a new Normalize"):
        view[0]

    view = ud.from_arrays(ROWS).map(resize)
    with pytest.warns(UserWarning, match="no setting `width`"):
        resize.width = 4
    with pytest.warns(UserWarning, match="map a new Resize"):
        resize.size = 4, 4
    with pytest.raises(ValueError, match="changed after map"):
        view[0]


class AddNoise(ui.RandomTransform):
    """A transform as a user would write one, on the base that the built-in augmentations have."""

    def leaf_output_space(self, space, path):
        return ui.BoxSpace(None, None, space.shape, "float64")

    def apply_to_leaf(self, values, space, path, draws):
        return values + draws[:, 0]


def test_a_users_random_transform_draws_once_for_a_row_and_repeats_for_a_loaders_seed():
    data = ud.from_arrays({"a": np.zeros(8), "b": np.zeros(8)})
    windows = ud.FrameStackBatch(data.map(AddNoise()), 3)
    first, second = (next(iter(ud.Loader(windows, 8, seed=1))) for _ in range(2))
    assert first["a"].tolist() == second["a"].tolist() == first["b"].tolist()
    assert (first["a"] == first["a"][:, :1]).all() and len(set(first["a"][:, 0])) == 8
    assert ui.Transform.from_json(AddNoise(3).to_json()).seed == 3


class NegatingCast(ui.Cast):
    def apply(self, rows, space):
        return {key: -values for key, values in super().apply(rows, space).items()}


def test_the_apply_of_a_subclass_is_not_passed_over():
    rows = {"a": np.arange(3), "b": np.arange(3)}
    result = NegatingCast("float32").on("a")(rows)
    assert result["a"].tolist() == [0, -1, -2] and result["b"].tolist() == [0, 1, 2]


def test_bfloat16_vectors_are_padded_as_other_floats_are():
    rows = {"narrow": np.ones((2, 3), ml_dtypes.bfloat16), "wide": np.ones((2, 3), np.float32)}
    padded = ud.from_arrays(rows).map(ui.Pad(5))[:]
    assert_same(padded, {key: np.pad(values, ((0, 0), (0, 2))) for key, values in rows.items()})


def test_flattening_to_a_narrower_integer_goes_by_the_values():
    flat = ud.from_arrays({"n": np.array([[1, -2]])}).map(ui.Flatten(dtype="int32"))
    assert_same(flat[:], np.array([[1, -2]], np.int32))
    assert flat.space.contains(flat[0])
    with pytest.raises(ValueError, match="'n'"):
        ud.from_arrays({"n": np.array([[1 << 40, 0]])}).map(ui.Flatten(dtype="int32"))[:]


def test_a_slice_with_numpy_ends_saves():
    saved = json.dumps(ui.Slice(slice(np.int64(1), np.int64(3))).to_json())
    batch = ud.from_arrays({"x": np.arange(5.0)[None]})
    assert batch.map(ui.Transform.from_json(json.loads(saved)))[0]["x"].tolist() == [1, 2]
