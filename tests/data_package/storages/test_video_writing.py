import os
import sys

import av
import numpy as np
import pytest
from helpers import assert_same, decode_in_order, frame_numbers, numbered_frames, run_python

import uniframe_data as ud
import uniframe_interface as ui

from .test_video import packets_read  # noqa: F401


def stored(path, frames, **options):
    storage = ud.VideoStorage.create(ui.infer_space(frames, batched=True), path, **options)
    storage.append(frames)
    storage.flush()
    return ud.StorageBatch(ud.VideoStorage.load(path))


@pytest.mark.parametrize("options", [{}, {"codec": "hevc"}, {"codec": "av1"}, {"lossless": True}], ids=str)
def test_any_frame_costs_at_most_three_decodes(tmp_path, packets_read, options, capfd):  # noqa: F811
    video = stored(tmp_path, numbered_frames(40, size=(64, 96)), **options)
    expected = decode_in_order(tmp_path / "000000.mp4")
    assert frame_numbers(expected).tolist() == list(range(40))
    for row in np.random.default_rng(0).permutation(40):
        packets_read.clear()
        assert_same(video[row], expected[row])
        assert len(packets_read) <= 3
    assert capfd.readouterr() == ("", "")


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid(), reason="only root gets a real-time priority")
def test_encoding_av1_changes_no_threads_scheduling(tmp_path):
    code = """
    import contextlib, os, sys, numpy as np, uniframe_data as ud
    from uniframe_data.storages.video._session import Session

    encode, policies = Session.encode, set()
    def watched(*arguments):
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):  # A thread may end once it is listed.
                policies.add(os.sched_getscheduler(int(thread)))
        return encode(*arguments)
    Session.encode = watched
    from data_package.storages.test_video_writing import stored
    stored(sys.argv[1], np.zeros((5, 64, 64, 3), np.uint8), codec="av1")
    print(policies)
    """
    assert run_python(code, tmp_path).strip() == str({os.sched_getscheduler(0)})


def gradient(shape):
    ramp = np.add.outer(np.arange(shape[0]), np.arange(shape[1])) + 60
    return np.stack([np.broadcast_to((ramp + 9 * n)[..., None], shape) for n in range(9)]).astype(np.uint8)


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 3, 3), (17, 33, 3), (33, 17, 1)], ids=str)
@pytest.mark.parametrize("codec", ["h264", "hevc", "av1"])
def test_odd_tiny_and_grey_frames(tmp_path, shape, codec):
    frames = gradient(shape)
    read = stored(tmp_path, frames, codec=codec)[:]
    assert read.shape == frames.shape and np.abs(read.astype(int) - frames).mean((1, 2, 3)).max() < 3.5


@pytest.mark.parametrize("shape", [(1, 1, 3), (17, 33, 3), (17, 33, 1), (16, 16)], ids=str)
@pytest.mark.parametrize("codec", ["h264", "ffv1"])
def test_lossless_is_exact_on_noise(tmp_path, shape, codec):
    frames = np.random.default_rng(0).integers(0, 256, (7, *shape), np.uint8)
    assert_same(stored(tmp_path, frames, codec=codec, lossless=True)[::-1], frames[::-1])
    if shape[2:] == (3,):  # Other programs read the file too.
        assert_same(decode_in_order(tmp_path / "000000.mp4"), frames)


def test_float_depth_is_within_half_a_level(tmp_path):
    depth = np.random.default_rng(0).uniform(0.1, 10, (3, 9, 11)).astype(np.float32)
    depth[0, 0, :5] = np.nan, np.inf, -np.inf, 0.1, 10
    np.testing.assert_allclose(stored(tmp_path / "a", depth, depth_range=(0.1, 10))[:], depth, 1e-6, 9.9 / 65532 / 2)
    with pytest.raises(ValueError, match="outside depth_range"):
        stored(tmp_path / "b", depth, depth_range=(0.1, 5))
    with pytest.raises(ValueError, match="depth_range"):
        stored(tmp_path / "c", depth)


@pytest.mark.parametrize("codec", ["h264", "hevc", "av1"])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
def test_colours_are_tagged_so_that_a_player_shows_them(tmp_path, codec, pix_fmt):
    bars = np.array([[200, 30, 30], [30, 200, 30], [30, 30, 200], [250, 250, 250], [5, 5, 5]], np.uint8)
    video = stored(tmp_path, np.broadcast_to(bars.repeat(32, 0), (2, 64, 160, 3)), codec=codec, pix_fmt=pix_fmt)
    with av.open(str(tmp_path / "000000.mp4")) as container:
        frame = next(container.decode())
        assert (frame.colorspace, frame.color_range, frame.format.name) == (6, 1, pix_fmt)
    for pixels in (video[0], decode_in_order(tmp_path / "000000.mp4")[0]):
        assert np.abs(pixels[32, 16::32].astype(int) - bars).max() <= 4


def test_a_lower_crf_is_closer(tmp_path):
    frames = numbered_frames(9)
    errors = [np.abs(stored(tmp_path / str(crf), frames, crf=crf)[:].astype(int) - frames).mean() for crf in (5, 35)]
    assert errors[0] < errors[1] * 0.7


@pytest.mark.parametrize("options", [{"codec": "gif"}, {"pix_fmt": "nope"}, {"crf": 99}, {"preset": "nope"}], ids=str)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options):
    with pytest.raises(ValueError):
        stored(tmp_path / "a", numbered_frames(1), **options)
    assert not (tmp_path / "a").exists()


def test_a_numpy_rate_and_a_preset_of_zero_reach_the_encoder(tmp_path):
    frames = numbered_frames(8)
    space = ui.infer_space(frames, batched=True)
    written = {}
    for preset in (0, "ultrafast", None):
        storage = ud.VideoStorage.create(space, tmp_path / str(preset), fps=np.float32(25), preset=preset)
        storage.append(frames)
        storage.flush()
        (file,) = (tmp_path / str(preset)).rglob("*.mp4")
        with av.open(str(file)) as container:
            written[preset] = container.streams.video[0].codec_context.extradata  # It differs between presets.
    assert written[0] == written["ultrafast"] != written[None]
