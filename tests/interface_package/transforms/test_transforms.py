import colorsys
import json

import numpy as np
import pytest
from helpers import assert_same, frame_numbers, host, numbered_frames, objects, tree_map, write_video
from PIL import Image, ImageEnhance

import uniframe_data as ud
import uniframe_interface as ui

COUNT = 6
CAM = np.random.default_rng(0).integers(40, 200, (COUNT, 12, 16, 3), np.uint8)
X = np.random.default_rng(0).normal(3, 2, (COUNT, 3)).astype(np.float32) * [1, 1, 0]
X = X.astype(np.float32)
ROWS = {"cam": CAM, "arm": {"x": X, "grip": X[:, 0].copy()}, "step": np.arange(COUNT)}
STATS = {"arm/x": {"mean": X.mean(0), "std": X.std(0), "min": X.min(0), "max": X.max(0)}}


def with_x(x):
    return ROWS | {"arm": ROWS["arm"] | {"x": x}}


def without(*keys):
    return {key: value for key, value in ROWS.items() if key not in keys}


SCALED = np.stack([Image.fromarray(frame).resize((8, 6), Image.Resampling.BILINEAR) for frame in CAM])
CASES = {
    "mean_std": (ui.Normalize(STATS), with_x((X - X.mean(0)) / np.where(X.std(0), X.std(0), 1))),
    "min_max": (
        ui.Normalize(STATS, "min_max"),
        with_x(np.where(np.ptp(X, 0), 2 * (X - X.min(0)) / (np.ptp(X, 0) + 1e-30) - 1, 0)),
    ),
    "rescale": (ui.Rescale(-1, 1), ROWS | {"cam": CAM / np.float32(127.5) - 1}),
    "cast": (ui.Cast("float16").on("step"), ROWS | {"step": np.arange(COUNT, dtype=np.float16)}),
    "resize": (ui.Resize((6, 8)), ROWS | {"cam": SCALED}),
    "crop": (ui.Crop((4, 10)), ROWS | {"cam": CAM[:, 4:8, 3:13]}),
    "corner": (ui.Crop(2, (1, 0)), ROWS | {"cam": CAM[:, 1:3, :2]}),
    "chw": (ui.ChannelsFirst(), ROWS | {"cam": CAM.transpose(0, 3, 1, 2)}),
    "bgr": (ui.ReverseChannels(), ROWS | {"cam": CAM[..., ::-1]}),
    "rename": (
        ui.Rename({"arm": "obs/left", "cam": "obs/top"}),
        without("arm", "cam") | {"obs": {"left": ROWS["arm"], "top": CAM}},
    ),
    "slice": (ui.Slice([-1, 0]), with_x(X[:, [2, 0]])),
    "range": (ui.Slice(slice(1, None)), with_x(X[:, 1:])),
    "pad": (ui.Pad(5), with_x(np.pad(X, [(0, 0), (0, 2)]))),
    "concatenate": (ui.Concatenate("state").on("arm"), without("arm") | {"state": X[:, [0, 1, 2, 0]]}),
    "flatten": (
        ui.Flatten("flat").on("arm/x", "step"),
        without("step") | {"arm": {"grip": X[:, 0]}, "flat": np.c_[X, ROWS["step"]]},
    ),
    "png": (ui.Chain([ui.EncodeImage(), ui.DecodeImage((12, 16, 3))]), ROWS),
    "chain": (
        ui.Chain([ui.ReverseChannels(), ui.Rename({"cam": "c"}), ui.ChannelsFirst()]),
        without("cam") | {"c": CAM[..., ::-1].transpose(0, 3, 1, 2)},
    ),
}


def assert_close(got, expected):
    assert tree_map(lambda a: host(a).dtype, got) == tree_map(lambda a: a.dtype, expected)
    tree_map(lambda ours, theirs: np.testing.assert_allclose(host(ours), theirs, 1e-5, 1e-5), got, expected)


@pytest.mark.parametrize("name", CASES)
def test_a_transform_in_a_view_and_by_itself(name, backend):
    (transform, expected), batch = CASES[name], ud.from_arrays(ROWS).to(backend)
    transform = ui.Transform.from_json(json.loads(json.dumps(transform.to_json(), allow_nan=False)))
    view, direct = batch.map(transform), transform.apply(batch[:], batch.space)
    for rows in (view[:], direct):
        assert_close(rows, expected)
        assert all(map(batch.backend.owns, view.space.split(rows).values()))
    assert view.space == transform.output_space(batch.space)
    assert tree_map(lambda a: a.shape, view[[]]) == tree_map(lambda a: a[:0].shape, expected)
    if name not in ("resize", "crop", "corner", "slice", "range", "png"):
        assert_close(view.map(transform.inverse(batch.space))[:], ROWS)


def test_the_inverse_of_a_models_output(backend):
    chunk = ui.get_backend(backend).convert({"arm": {"x": np.zeros((2, 4, 3), np.float32)}})
    np.testing.assert_allclose(host(ui.Normalize(STATS).inverse()(chunk)["arm"]["x"])[1, 3], X.mean(0), 1e-6)


@pytest.mark.parametrize(
    ("transform", "keys", "message"),
    [
        (ui.Normalize(STATS), ["arm/x", "step"], "'step' has no statistics"),
        (ui.Resize(4), "arm", "not height x width"),
        (ui.Crop(13), None, "would reach"),
        (ui.Rename({"cam": "step"}), None, "would hide key 'step'"),
        (ui.Pad(2), None, "more than 2"),
        (ui.Slice([3]), None, "no dimension 3"),
    ],
)
def test_what_does_not_fit_is_refused(transform, keys, message):
    with pytest.raises(ValueError, match=message):
        ud.from_arrays(ROWS).map(transform, keys)


def test_different_robots_combine(backend):
    def robot(names, **others):
        state = ud.TensorStorage(X[:, : len(names)], ui.BoxSpace(shape=len(names), names=names))
        return ud.StorageBatch(ud.DictStorage({"state": state} | tree_map(ud.TensorStorage, others)))

    fill = ui.FillMissing(
        {"state": ui.BoxSpace(shape=3, names=["a", "b", "c"]), "cam": ui.BoxSpace(0, 255, (12, 16, 3), "uint8")}
    )
    fill = ui.Transform.from_json(fill.to_json())
    both = ud.CombinedBatch(
        source.to(backend).map(fill) for source in (robot(["c", "a"]), robot(["a", "b", "c"], cam=CAM))
    )
    rows = both[[1, COUNT + 1]]
    assert_same(rows["state"], np.array([[X[1, 1], 0, X[1, 0]], X[1]], np.float32))
    assert_same(rows["cam"], np.stack([CAM[1] * 0, CAM[1]]))
    assert_same(rows["is_present"], {"state": np.array([[1, 0, 1], [1, 1, 1]], bool), "cam": np.array([False, True])})
    np.testing.assert_allclose(both.stats("cam")["cam"]["mean"], CAM.mean((0, 1, 2)))


@pytest.mark.parametrize("on_device", [False, True])
def test_shifts_and_crops_are_parts_of_the_padded_frame(backend, on_device, monkeypatch):
    compute = ui.get_backend(backend)
    monkeypatch.setattr(type(compute), "is_on_host", lambda self, array: not on_device)
    frames, padded = compute.convert({"cam": CAM[[0] * 300]}), np.pad(CAM[0], [(2, 2), (2, 2), (0, 0)], "edge")
    shifts = {padded[y : y + 12, x : x + 16].tobytes() for y in range(5) for x in range(5)}
    assert {frame.tobytes() for frame in host(ui.RandomShift(2)(frames)["cam"])} == shifts
    crops = {CAM[0, y : y + 10, x : x + 13].tobytes() for y in range(3) for x in range(4)}
    assert {frame.tobytes() for frame in host(ui.RandomCrop((10, 13))(frames)["cam"])} == crops


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_colour_jitter_does_what_its_names_say(backend, name):
    amounts = {"brightness": 0, "contrast": 0, "saturation": 0} | {name: 0.2}
    draws = ui.ColorJitter(**amounts)._draws(COUNT)[:, ["brightness", "contrast", "saturation", "hue"].index(name)]
    got = host(ui.ColorJitter(**amounts)(ui.get_backend(backend).convert({"cam": CAM}))["cam"]).astype(int)
    for frame, result, amount in zip(CAM, got, 0.2 * (2 * draws - 1), strict=True):
        if name == "hue":
            y, i, q = colorsys.rgb_to_yiq(*frame.T.astype(float))
            turned = (i + 1j * q) * np.exp(2j * np.pi * amount)
            found = np.array(colorsys.rgb_to_yiq(*result.T)) - [y, turned.real, turned.imag]
            assert np.median(np.abs(found)) < 1
        else:
            enhancer = getattr(ImageEnhance, {"saturation": "Color"}.get(name, name.title()))(Image.fromarray(frame))
            assert np.abs(result - enhancer.enhance(1 + amount)).max() <= 2


@pytest.mark.parametrize("kind", [ui.RandomShift, ui.ColorJitter])
@pytest.mark.parametrize("order", ["above", "below", "slices"])
def test_one_draw_serves_a_whole_window(kind, order):
    def windows(seed):
        still = ud.from_arrays({"cam": CAM[[0] * 40]}, [20, 20])
        if order == "above":
            return ud.FrameStackBatch(still, 3).map(kind(seed=seed))[:16]
        parts = ud.CombinedBatch([still.map(kind(seed=seed)).episode(1)])
        if order == "slices":
            return ud.Sampling(parts, ud.SliceSampler(3), seed=0).sample(16)
        return ud.FrameStackBatch(parts, 3)[:16]

    frames = windows(1)["cam"]
    assert (frames == frames[:, :1]).all() and len({window.tobytes() for window in frames}) > 8
    assert_same(windows(1)["cam"], frames)
    assert (windows(2)["cam"] != frames).any()


def test_video_is_resized_by_the_decoder_and_only_when_it_is_read(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", numbered_frames(20))
    monkeypatch.setattr(ui.Resize, "apply_to_leaf", None)
    windows = ud.FrameStackBatch(
        ud.CombinedBatch([ud.open_dataset(path).subset(rows=slice(5, None))]), 2
    ).with_indices()
    small = windows.map(ui.Resize((24, 48)))
    assert_same(small[[3]]["video"], ud.open_dataset(path, video_size=(24, 48))[[[7, 8]]]["video"])
    assert frame_numbers(small[3]["video"]).tolist() == [7, 8]
    monkeypatch.setattr(ud.VideoStorage, "read", None)
    assert windows.map(ui.Cast("float32")).exclude("video")[4]["step_index"] == 4.0


@pytest.fixture
def episodes(tmp_path):
    with ud.DatasetWriter(tmp_path, fps=10) as writer:
        for number, length in enumerate([3, 700, 2, 4]):
            rows = {"reward": np.arange(length, dtype=np.float32) % 5, "task": objects([f"t{number % 2}"] * length)}
            writer.add_episode(
                rows, {"success": number != 1, "score": number and number / 2} | ({"by": "me"} if number else {})
            )
    return ud.open_dataset(tmp_path)


def test_derived_keys(episodes, backend):
    table = {"t0": np.zeros(2), "t1": np.ones(2)}
    view = (
        episodes.to(backend).with_indices().with_metadata("success", "score").with_lookup("e", table).with_returns(0.9)
    )
    rows, lengths = tree_map(host, view[::-1]), episodes.episodes.lengths
    number, expected = np.repeat(np.arange(4), lengths)[::-1], []
    for length in lengths:
        expected += [sum(0.9**k * ((step + k) % 5) for k in range(length - step)) for step in range(length)]
    np.testing.assert_allclose(rows["return_to_go"][::-1], expected, 1e-6)
    assert rows["step_index"][::-1].tolist() == [step for length in lengths for step in range(length)]
    assert_same(rows["episode_index"], number)
    assert_same((rows["success"], rows["score"], rows["e"][:, 1]), (number != 1, number / 2, number % 2.0))
    assert episodes.with_metadata("by", default="")[[0, -1]]["by"].tolist() == ["", "me"]
    with pytest.raises(KeyError, match="no entry for 't1'"):
        episodes.with_lookup("e", {"t0": 1})[5]
    with pytest.raises(ValueError, match="'step_index' is there already"):
        view.with_indices(episode=None)


def test_filters_splits_and_seconds(episodes):
    assert episodes.filter_episodes(
        lambda metadata: metadata["score"] < 1.2, success=True
    ).episodes.lengths.tolist() == [3, 2]
    with pytest.raises(KeyError, match="sucess"):
        episodes.filter_episodes(sucess=True)
    splits = [[part.episodes.lengths.tolist() for part in episodes.split(0.25, seed)] for seed in (0, *range(9))]
    assert splits[0] == splits[1] and len({held[0] for _, held in splits}) > 1
    assert all(len(held) == 1 and sorted(kept + held) == [2, 3, 4, 700] for kept, held in splits)
    assert ud.SliceStackBatch(episodes, {"reward": [-0.1, 0.3]}, seconds=True)[4]["reward"].tolist() == [0, 4]
    with pytest.raises(ValueError, match="whole steps"):
        ud.SliceStackBatch(episodes, [0.15], seconds=True)
