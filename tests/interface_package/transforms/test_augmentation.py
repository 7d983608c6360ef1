"""Padded resizing, resized crops, draws for each camera, evaluation, and next_obs following obs."""

import itertools
import json

import numpy as np
import pytest
from helpers import assert_same, host, write_video
from PIL import Image

import uniframe_data as ud
import uniframe_interface as ui

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG = np.random.default_rng(0)
CAM = RNG.integers(1, 256, (6, 30, 40, 3), np.uint8)


def pillow(frames, size):
    return np.stack([Image.fromarray(frame).resize(size[::-1], Image.Resampling.BILINEAR) for frame in frames])


def reloaded(transform):
    return ui.Transform.from_json(json.loads(json.dumps(transform.to_json())))


@pytest.mark.parametrize(
    ("size", "inner", "corner"),
    [((21, 21), (15, 21), (3, 0)), ((60, 99), (60, 80), (0, 9)), ((15, 20), (15, 20), (0, 0))],
)
def test_a_padded_resize_keeps_the_aspect_between_black_bars(size, inner, corner, backend):
    expected = np.zeros((6, *size, 3), np.uint8)
    expected[:, corner[0] :, corner[1] :][:, : inner[0], : inner[1]] = pillow(CAM, inner)
    data = ud.from_arrays({"cam": CAM}).to(backend)
    resize = ui.Resize(size, pad=True)
    assert_same(data.map(resize)[:]["cam"], expected)
    assert_same(resize.inverse()(data.map(resize)[:])["cam"], pillow(pillow(CAM, inner), (30, 40)))
    for order in itertools.permutations([resize, ui.Rescale(-1, 1), ui.ChannelsFirst()]):
        got = host(data.map(ui.Chain(order))[:]["cam"])
        np.testing.assert_allclose(got, expected.transpose(0, 3, 1, 2) / 127.5 - 1, 0, 0.01)


def test_video_and_depth_are_padded_too(tmp_path):
    write_video(tmp_path / "clip.mp4", CAM)
    video = ud.open_dataset(tmp_path / "clip.mp4")
    assert_same(video.map(ui.Resize(20, pad=True))[:]["video"][:, 2:17], pillow(video[:]["video"], (15, 20)))
    depth = RNG.integers(1, 60000, (2, 10, 20), np.uint16)
    expected = np.pad(depth[:, 1::2, 1::2], ((0, 0), (2, 3), (0, 0)))
    assert_same(ud.from_arrays({"d": depth}).map(ui.Resize(10, pad=True), "d")[:]["d"], expected)


def boxes(crop, count=300):
    """The (top, left, height, width) of each draw, read from pictures whose pixels hold their own place."""
    places = np.stack([*np.indices((30, 40)), np.zeros((30, 40))], -1).astype(np.uint16)
    got = crop.apply(
        {"p": np.tile(places, (count, 1, 1, 1))},
        ui.DictSpace({"p": ui.BoxSpace(0, 99, (30, 40, 3), "uint16", kind="image")}),
    )["p"]
    corners = got[:, 0, 0, :2].astype(int)
    return np.hstack([corners, got[:, -1, -1, :2] - corners + 1])


def test_a_resized_crop_is_a_part_of_the_asked_area_and_aspect():
    top, left, height, width = boxes(ui.RandomResizedCrop(48, (0.25, 0.5))).T
    shares = height * width / 1200
    assert 0.23 < shares.min() < 0.28 and 0.47 < shares.max() < 0.53 and abs(width / height - 4 / 3).max() < 0.08
    assert (top.min(), left.min(), (top + height).max(), (left + width).max()) == (0, 0, 30, 40)
    _, _, height, width = boxes(ui.RandomResizedCrop(48, (0.2, 0.3), (0.5, 2))).T
    assert 0.45 < (width / height).min() < 0.6 and 1.7 < (width / height).max() < 2.2


def test_a_resized_crop_scales_as_pillow_in_one_pass_or_alone(backend):
    def crop():
        return ui.RandomResizedCrop(48, (0.3, 1), seed=3)

    parts = [
        frame[None, t : t + h, left : left + w] for frame, (t, left, h, w) in zip(CAM, boxes(crop(), 6), strict=True)
    ]
    expected = np.concatenate([pillow(part, (48, 48)) for part in parts])
    rows = ui.get_backend(backend).convert({"cam": CAM})
    assert_same(crop()(rows)["cam"], expected)
    assert_same(ui.Chain([ui.ChannelsFirst(), crop()])(rows)["cam"], expected.transpose(0, 3, 1, 2))
    np.testing.assert_allclose(host(ui.Chain([ui.Rescale(), crop()])(rows)["cam"]), expected / 255, 0, 0.005)


RANDOM = {
    "shift": ui.RandomShift,
    "crop": lambda **options: ui.RandomCrop((21, 31), **options),
    "jitter": ui.ColorJitter,
    "resized": lambda **options: ui.RandomResizedCrop(16, (0.15, 0.35), **options),
}


@pytest.mark.parametrize("kind", RANDOM)
@pytest.mark.parametrize("per_key", [False, True])
def test_cameras_draw_alike_or_apart_but_a_window_always_alike(kind, per_key):
    still = CAM[:1].repeat(40, 0)
    windows = ud.FrameStackBatch(ud.from_arrays({"front": still, "wrist": still}), 2)
    view = windows.map(reloaded(RANDOM[kind](per_key=per_key)))
    rows, again = (next(iter(ud.Loader(view, 40))) for _ in range(2))
    assert_same(again, rows)
    assert_same(rows["front"][:, 0], rows["front"][:, 1])
    alike = (rows["front"] == rows["wrist"]).all((1, 2, 3, 4)).sum()
    assert alike < 4 if per_key else alike == 40


@pytest.mark.parametrize("kind", RANDOM)
def test_eval_turns_chance_off_and_crops_centrally(kind, backend):
    expected = {"crop": CAM[:, 4:25, 4:35], "resized": pillow(CAM[:, 7:22, 10:30], (16, 16))}.get(kind, CAM)
    data = ud.from_arrays({"cam": CAM}).to(backend)
    chain = ui.Chain([RANDOM[kind]().on("cam")])
    training = data.map(chain)
    assert chain.eval() is chain
    for rows in (chain(data[:]), data.map(chain)[:], reloaded(chain)(data[:])):
        assert_same(rows["cam"], expected)
    assert_same(reloaded(chain)(data[2])["cam"], expected[2])
    assert (host(training[:]["cam"]) != expected).any()
    assert (host(chain.train()(data[:])["cam"]) != expected).any()


def test_eval_of_a_users_random_transform():
    class Noise(ui.RandomTransform):
        def leaf_output_space(self, space, path):
            return space

        def apply_to_leaf(self, values, space, path, draws):
            return values + draws[:, :1]

    class Pick(Noise):
        def leaf_output_space(self, space, path):
            return ui.BoxSpace(shape=1)

    rows = {"a": np.ones((3, 2))}
    assert_same(Noise().eval()(rows), rows)
    with pytest.raises(TypeError, match="needs its in_eval"):
        Pick().eval()(rows)


STATE = RNG.normal(3, 2, (6, 2)).astype(np.float32)
STEPS = {"obs": {"cam": CAM, "state": STATE}, "next_obs": {"cam": CAM[::-1], "state": STATE[::-1]}, "action": STATE}
STATS = {"obs/state": {"mean": np.full(2, 3.0), "std": np.full(2, 2.0)}}


@pytest.mark.parametrize(
    "treat",
    [
        lambda data: data.map(ui.Chain([ui.Normalize(STATS), ui.Resize(8), ui.RandomShift()]), "obs")[:],
        lambda data: data.map(ui.Normalize(STATS)).map(ui.Resize(8), ["obs/cam"]).map(ui.RandomShift().on("obs"))[:],
        lambda data: reloaded(ui.Chain([ui.Normalize(STATS).on("obs"), ui.Resize(8).on(("obs", "cam"))]))(data[:]),
        lambda data: ui.Chain([ui.Normalize(STATS), ui.Resize(8)]).on("obs")(data[:]),
    ],
)
def test_next_obs_gets_what_obs_gets(treat):
    rows = treat(ud.from_arrays(STEPS | {"next_obs": STEPS["obs"]}))
    assert_same(rows["next_obs"], rows["obs"])
    assert rows["obs"]["cam"].shape == (6, 8, 8, 3)
    assert_same(rows["obs"]["state"], (STATE - 3) / 2)
    assert_same(rows["action"], STATE)


@pytest.mark.parametrize(
    "treat",
    [
        lambda data, first, second: data.map(ui.Chain([first, second])),
        lambda data, first, second: data.map(first).map(second),
        lambda data, first, second: (
            data.map(first).map(ui.Cast("float32"), "action").episode(0).to("numpy").map(second)
        ),
    ],
)
def test_a_step_that_names_next_obs_alone_is_not_doubled(treat):
    of_next = {"next_obs/state": STATS["obs/state"]}
    rows = treat(ud.from_arrays(STEPS), ui.Normalize(STATS), ui.Normalize(of_next))[:]
    assert_same(rows["next_obs"]["state"], (STATE[::-1] - 3) / 2)
    rows = treat(ud.from_arrays(STEPS), ui.ChannelsFirst().on("obs"), ui.ChannelsFirst().on("next_obs"))[:]
    assert_same(rows["next_obs"]["cam"], CAM[::-1].transpose(0, 3, 1, 2))


def test_next_obs_can_be_left_alone():
    data = ud.from_arrays(STEPS)
    assert_same(data.map(ui.Resize(8).on("obs", with_next=False))[:]["next_obs"], STEPS["next_obs"])
    assert_same(
        data.map(lambda rows: {"obs": {"state": -rows["obs"]["state"]}}, "obs/state")[:]["next_obs"], STEPS["next_obs"]
    )
    with pytest.warns(UserWarning, match="with_next=False"):
        ud.FrameStackBatch(data.map(ui.Resize(8), "obs"), 2).map(ui.Resize(4), "next_obs")


def test_a_storage_transforms_only_what_it_names(tmp_path):
    """So release 0.1 stored it, and so it is still read and appended to."""
    rows = {"obs": STATE, "next_obs": STATE + 1}
    normalize = ui.Normalize({"obs": STATS["obs/state"]})
    storage = ud.TransformedStorage.create(ui.infer_space(rows, batched=True), tmp_path / "s", transform=normalize)
    storage.append(rows)
    storage.flush()
    stored = [np.load(path) for path in (tmp_path / "s").rglob("*.npy")]
    assert any(np.array_equal(values, STATE + 1) for values in stored)
    assert_same(ud.TransformedStorage.load(tmp_path / "s").read(np.arange(6))["next_obs"], STATE + 1)
    resize = ui.Resize(8)
    for mode in ("create", "append"):
        with ud.DatasetWriter(
            tmp_path / "d", mode=mode, storage={"cam": ud.TransformedStorage.spec(transform=resize)}
        ) as w:
            w.add_episode({"cam": CAM})
        ud.from_arrays({"cam": CAM}).map(resize)
    assert resize.to_json()["arguments"].keys() == {"size", "nearest"}
