"""Videos as people have them: other containers, bare streams, and damage."""

import itertools
import os
import warnings

import av
import numpy as np
import pytest
from helpers import assert_same, decode_in_order, frame_numbers, numbered_frames, write_video

import uniframe_data as ud

FRAMES = numbered_frames(24)
H264 = {"options": {"g": "6", "preset": "veryfast"}}
HEVC = {"codec": "libx265", "options": {"x265-params": "log-level=none:keyint=6:pools=none", "preset": "ultrafast"}}
FILES = {
    **{f"a.{suffix}": H264 for suffix in ("ts", "m2ts", "h264", "flv", "m4v", "nut")},
    "a.hevc": HEVC,
    "hevc.ts": HEVC,
    "a.mpg": {"codec": "mpeg2video"},
    "a.m2v": {"codec": "mpeg2video"},
    "a.wmv": {"codec": "wmv2"},
    "a.ivf": {"codec": "libvpx"},
    "a.mjpeg": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "a.y4m": {"codec": "rawvideo"},
}


@pytest.mark.parametrize("name", FILES)
def test_other_containers_and_bare_streams(tmp_path, name):
    path = write_video(tmp_path / name, FRAMES, **FILES[name])
    expected = decode_in_order(path)
    assert frame_numbers(expected).tolist() == list(range(24))
    for dataset in (ud.open_dataset(path), ud.open_dataset(tmp_path)):
        assert len(dataset) == 24
        for row in np.random.default_rng(0).permutation(24)[:8]:
            assert_same(dataset[row]["video"], expected[row])


@pytest.mark.parametrize(("name", "rate"), [("a.h264", 10), ("a.hevc", 10), ("a.mjpeg", None)])
def test_a_bare_stream_has_the_rate_that_it_states_or_none(tmp_path, name, rate):
    path = write_video(tmp_path / name, FRAMES[:8], rate=10, **FILES[name])
    assert ud.open_dataset(path).metadata["fps"] == rate


def test_a_transport_stream_survives_a_power_cut(tmp_path):
    path = write_video(tmp_path / "a.ts", FRAMES, options={"g": "6", "bf": "0"})
    os.truncate(path, path.stat().st_size * 2 // 3 | 1)
    with pytest.warns(ud.DataWarning, match=r"a.ts is cut short"):
        dataset = ud.open_dataset(path)
    assert frame_numbers(dataset[:12]["video"]).tolist() == list(range(12))


def frames_and_complaint(path):
    """The numbers that the video shows, and whether uniframe complained. Any other error than ours fails the test."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            numbers = frame_numbers(ud.open_dataset(path, format="video", video_size=(48, 96))[:]["video"]).tolist()
        except ud.UniframeError:
            return [], True
    return numbers, any(warning.category is ud.DataWarning for warning in caught)


BOXES = {
    "a.mp4": {},
    "fragments.mp4": {"movflags": "frag_keyframe+empty_moov"},
    "a.mkv": {"cluster_time_limit": "100"},
    "live.mkv": {"live": "1", "cluster_time_limit": "100"},
    "a.avi": {},
    "a.ts": {},
    "a.flv": {},
}


@pytest.mark.parametrize("name", BOXES)
def test_a_hole_never_shortens_a_video_in_silence(tmp_path, name):
    path = write_video(tmp_path / name, FRAMES, container_options=BOXES[name], **H264)
    content = path.read_bytes()
    assert frames_and_complaint(path) == (list(range(24)), False)
    with av.open(str(path)) as container:
        positions = [packet.pos for packet in container.demux() if packet.size]
    for number, position in enumerate(positions[2::2]):
        damaged = tmp_path / f"{number}-{name}"
        damaged.write_bytes(content[: position - 150] + bytes(300) + content[position + 150 :])
        numbers, has_complained = frames_and_complaint(damaged)
        assert has_complained or len(numbers) == 24, f"a hole at byte {position} left {numbers}"


@pytest.mark.parametrize("name", ["a.mp4", "a.avi"])
def test_absurd_numbers_in_a_header_get_one_of_our_errors(tmp_path, name):
    path = write_video(tmp_path / name, FRAMES[:4], **H264)
    content = path.read_bytes()
    marks = (b"mdhd", b"stsd", b"stts", b"stsc", b"stsz", b"stco", b"elst") if name == "a.mp4" else (b"strh", b"strf")
    for mark, offset in itertools.product(marks, range(8, 28, 4)):
        start = content.index(mark) + offset
        damaged = tmp_path / f"{start}-{name}"
        damaged.write_bytes(content[:start] + b"\x7f\xff\xff\x7f" + content[start + 4 :])
        numbers, has_complained = frames_and_complaint(damaged)
        # Times that move frames out of the edit list hide them from any player, as a trimmed video's do.
        expected = len(decode_in_order(damaged)) if numbers and mark in (b"stts", b"elst") else 4
        assert has_complained or len(numbers) == expected, f"a number at byte {start} left {numbers}"
