"""Indexes from an MP4's own tables, which remote files and LeRobot's videos get, against a sequential decode."""

import av
import numpy as np
import pytest
from helpers import assert_same, decode_in_order, frame_numbers, numbered_frames, write_video

import uniframe_data as ud
from uniframe_data.files import SourceFile
from uniframe_data.storages.video import Clip, _indexing, frames_in, index_of

from .test_video import FRAMES, H264_B, STREAMS, check_every_way_of_reading, packets_read, x264  # noqa: F401

IN_MP4 = [name for name in STREAMS if name.endswith((".mp4", ".mov")) and name.startswith(("h264", "hevc", "av1"))]
PLAIN = ["h264.mp4", "h264.mov", "h264-open.mp4", "hevc-open.mp4", "av1.mp4"]


def by_tables(path):
    file = SourceFile.at(path)
    whole = Clip(file, 0, len(index_of(file, trusts_tables=True)))
    return ud.StorageBatch(ud.VideoStorage(frames_in([whole], None, trusts_tables=True)))


@pytest.mark.parametrize("name", IN_MP4)
def test_any_frame_equals_a_sequential_decode(tmp_path, name, monkeypatch):
    path = write_video(tmp_path / name, FRAMES, **STREAMS[name])
    if name in PLAIN:
        monkeypatch.setattr(_indexing, "_Scan", lambda file: pytest.fail("the whole file was read"))
    check_every_way_of_reading(by_tables(path), decode_in_order(path))


@pytest.mark.parametrize("row", range(6))
def test_times_that_hide_b_frames_are_found_out_by_the_first_read(tmp_path, row):
    path = write_video(tmp_path / "a.mp4", FRAMES[:14], **STREAMS["h264-wrong-times.mp4"])
    assert frame_numbers(by_tables(path)[row]) == row


def test_the_tables_of_real_files_say_what_a_demuxer_finds(real_data):
    compared = 0
    for path in sorted(real_data.rglob("*.mp4")):
        try:
            index = index_of(SourceFile.at(path), trusts_tables=True)
        except ud.UniframeError:
            continue
        if index.unchecked is not None:
            with av.open(str(path)) as container:
                stream = container.streams.video[0]
                packets = [(p.pos, p.size, float(p.pts * p.time_base)) for p in container.demux(stream) if p.size]
                assert index.fps == pytest.approx(float(stream.average_rate)), path
            offsets, sizes, times = np.array(packets).T
            assert np.array_equal(index.packets["offset"], offsets) and np.array_equal(index.packets["size"], sizes)
            np.testing.assert_allclose(index.frames["time"], np.sort(times), err_msg=str(path))
            compared += 1
    assert compared > 10


def test_packets_that_nothing_depends_on_are_still_skipped(tmp_path, packets_read):  # noqa: F811
    layout = x264("keyint=16:min-keyint=16:bframes=14:b-pyramid=none:ref=1")
    video = by_tables(write_video(tmp_path / "a.mp4", numbered_frames(64), **layout))
    assert frame_numbers(video[25]) == 25 and len(packets_read) == 3


@pytest.mark.filterwarnings("ignore::uniframe_data.DataWarning")
@pytest.mark.parametrize("table", [b"stsz", b"stco", b"stsc", b"stts", b"ctts", b"stss", b"elst"])
def test_a_damaged_table_gives_what_a_full_pass_gives_or_an_error(tmp_path, table):
    content = write_video(tmp_path / "whole.mp4", FRAMES[:30], **H264_B).read_bytes()
    for number, (offset, value) in enumerate([(8, 255), (11, 0), (11, 3), (12, 255), (15, 2), (19, 7)]):
        damaged = bytearray(content)
        damaged[content.rindex(table) + offset] = value
        (path := tmp_path / f"{number}.mp4").write_bytes(damaged)
        try:
            frames = by_tables(path)[:]
        except ud.CorruptDataError:
            continue
        assert_same(frames, ud.open_dataset(path)[:]["video"])
