import os
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import assert_same, decode_in_order, frame_numbers, numbered_frames, run_python, write_video
from PIL import Image

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.files._pool import INDEXES
from uniframe_data.files._source import SourceFile
from uniframe_data.storages.video import _decoder, _indexing

os.environ.setdefault("SVT_LOG", "0")
AV_MAJOR = int(av.__version__.partition(".")[0])
FRAMES = numbered_frames(50, size=(64, 96))


def x264(params):
    return {"codec": "libx264", "options": {"x264-params": f"scenecut=0:b-adapt=0:{params}"}}


def x265(params):
    return {"codec": "libx265", "options": {"x265-params": f"log-level=none:scenecut=0:b-adapt=0:{params}"}}


def shifted(steps):
    def edit(number, packet):
        packet.pts, packet.dts = packet.pts + steps, packet.dts + steps
        return packet

    return edit


def in_decoding_order(number, packet):
    packet.pts = packet.dts = number
    return packet


def all_flagged(number, packet):
    packet.is_keyframe = True
    return packet


def from_second_keyframe():
    keyframes = []

    def edit(number, packet):
        keyframes.extend([number] * packet.is_keyframe)
        return packet if len(keyframes) > 1 else None

    return edit


H264_B, H264_OPEN = x264("keyint=12:bframes=3"), x264("keyint=12:min-keyint=12:bframes=3:open-gop=1")
HEVC_OPEN = x265("keyint=10:min-keyint=10:bframes=3:open-gop=1")
MPEG4_B = {"codec": "mpeg4", "options": {"g": "10", "bf": "2"}}
# With more than one thread, SVT-AV1 now and then hangs at the end of a stream.
AV1 = {"codec": "libsvtav1", "options": {"g": "16", "preset": "12", "svtav1-params": "lp=1"}}
VP9 = {"codec": "libvpx-vp9", "options": {"g": "20", "auto-alt-ref": "1", "lag-in-frames": "16", "cpu-used": "4"}}
FFV1 = {"codec": "ffv1", "options": {"g": "6"}}
GAPS = np.cumsum(np.random.default_rng(0).choice([1, 2, 16], 50))
STREAMS = {
    **{f"h264.{box}": H264_B for box in ("mp4", "mov", "mkv", "avi")},
    **{f"h264-open.{box}": H264_OPEN for box in ("mp4", "mkv", "avi")},
    **{f"hevc-open.{box}": HEVC_OPEN for box in ("mp4", "mov", "mkv")},
    **{f"mpeg4.{box}": MPEG4_B for box in ("mp4", "mov", "mkv", "avi")},
    **{f"av1.{box}": AV1 for box in ("mp4", "mkv", "webm")},
    **{f"vp9.{box}": VP9 for box in ("mp4", "webm", "avi")},
    **{f"ffv1.{box}": FFV1 for box in ("mkv", "avi", "mp4")},
    "av1-open.mp4": {"codec": "libsvtav1", "options": {"g": "16", "svtav1-params": "irefresh-type=1:lp=1"}},
    "h264-one-keyframe.mp4": x264("keyint=250:bframes=3"),
    "h264-intra-refresh.mp4": x264("keyint=10:intra-refresh=1:bframes=0"),
    "h264-interlaced.mp4": x264("keyint=12:bframes=2:interlaced=1"),
    "h264-slices.mp4": x264("keyint=12:bframes=2:slices=3"),
    "h264-fragments.mp4": H264_B | {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "h264-variable-rate.mp4": H264_B | {"times": GAPS},
    "h264-variable-rate.mkv": H264_B | {"times": GAPS},
    "h264-late-start.mp4": H264_B | {"edit": shifted(250)},
    "h264-edit-list.mp4": H264_B | {"edit": shifted(-5)},
    "hevc-edit-list.mp4": HEVC_OPEN | {"edit": shifted(-13)},
    "h264-wrong-times.mp4": H264_B | {"edit": in_decoding_order},
    "hevc-wrong-times.mkv": HEVC_OPEN | {"edit": in_decoding_order},
    "h264-all-flagged.mp4": H264_B | {"edit": all_flagged},
    "h264-cut-open.mkv": H264_OPEN | {"edit": from_second_keyframe()},
    "hevc-cut-open.mkv": HEVC_OPEN | {"edit": from_second_keyframe()},
    "h264-no-first-keyframe.mkv": H264_B | {"edit": lambda number, packet: packet if number > 2 else None},
    "hevc-layers.mp4": x265("keyint=16:bframes=7:temporal-layers=3"),
    "hevc-closed.mp4": x265("keyint=10:min-keyint=10:bframes=3:open-gop=0:radl=2"),
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "raw.avi": {"codec": "rawvideo", "pix_fmt": "bgr24"},
    "h264-in-pieces.ts": H264_B,
}


def check_every_way_of_reading(video, expected):
    rng, count = np.random.default_rng(0), len(expected)
    assert len(video) == count
    for row in rng.permutation(count)[:60]:
        assert_same(video[row], expected[row], f"frame {row}")
    for size in (2, 5, 40):
        rows = rng.integers(0, count, size)
        assert_same(video[rows], expected[rows])
    for row in range(min(count, 60)):
        assert_same(video[max(0, row - 1) : row + 1], expected[max(0, row - 1) : row + 1], f"window {row}")
    assert_same(video[::-1], expected[::-1])


@pytest.mark.parametrize("name", STREAMS)
def test_any_frame_equals_a_sequential_decode(tmp_path, name):
    if name == "ffv1.mp4" and AV_MAJOR < 16:
        pytest.skip("this FFmpeg cannot write such a file")
    path = write_video(tmp_path / name, FRAMES, **STREAMS[name])
    check_every_way_of_reading(ud.StorageBatch(ud.VideoStorage.open(path)), decode_in_order(path))


@pytest.mark.parametrize("name", ["h264.mp4", "h264-open.mkv", "hevc-open.mp4", "av1.mp4", "vp9.webm"])
def test_the_usual_streams_take_the_quick_way_on_any_version_of_av(tmp_path, name, packets_read, monkeypatch):
    path = write_video(tmp_path / name, FRAMES, **STREAMS[name])
    expected = decode_in_order(path)
    monkeypatch.setattr(_indexing, "_measured_frames", lambda *_: pytest.fail("the whole file was decoded"))
    video = ud.open_dataset(path)
    monkeypatch.setattr(av, "open", lambda *_, **__: pytest.fail("a read opened a demuxer"))
    for row in np.random.default_rng(0).permutation(50):
        packets_read.clear()
        assert_same(video[row]["video"], expected[row])
        # A second attempt would read a packet twice, and the groups have at most 20 frames.
        assert 1 <= len(packets_read) == len(set(packets_read)) <= 20


def test_b_frames_whose_stream_does_not_say_how_far_they_are_reordered(tmp_path):
    """Hardware encoders often leave that out of the SPS, and a decoder that is not told then drops a frame."""
    path = write_video(tmp_path / "a.mp4", FRAMES, **H264_B)
    content = bytearray(path.read_bytes())
    size_at = content.index(b"avcC") + 10
    sps = slice(size_at + 2, size_at + 2 + int.from_bytes(content[size_at : size_at + 2]))
    bits = "".join(f"{byte:08b}" for byte in content[sps])
    position = 32
    for field in "ggggbbggggbggbbb":  # Up to vui_parameters_present_flag: Golomb codes, and single bits.
        position += 2 * (bits.index("1", position) - position) + 1 if field == "g" else 1
    assert bits[position] == "1"
    content[sps] = int((bits[:position] + "01").ljust(len(bits), "0"), 2).to_bytes(len(bits) // 8)
    path.write_bytes(content)
    expected = decode_in_order(path)
    assert frame_numbers(expected).tolist() == list(range(50))
    check_every_way_of_reading(ud.StorageBatch(ud.VideoStorage.open(path)), expected)


def test_a_palette_that_the_container_holds(tmp_path):
    rng = np.random.default_rng(0)
    indices, palette = rng.integers(0, 256, (6, 16, 16), np.uint8), rng.integers(0, 256, (256, 4), np.uint8)
    palette[:, 0] = 255
    with av.open(str(tmp_path / "a.avi"), "w") as container:
        stream = container.add_stream("rawvideo", 30)
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = 16, 16, "pal8"
        for plane in indices:
            container.mux(stream.encode(av.VideoFrame.from_ndarray((plane, palette), "pal8")))
    assert_same(ud.open_dataset(tmp_path / "a.avi")[[4, 2]]["video"], palette[indices[[4, 2]], 1:])


def test_tags_that_are_not_utf8(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES[:3])
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"\xe9\xff\xe9\xff"))
    assert frame_numbers(ud.open_dataset(path)[:]["video"]).tolist() == [0, 1, 2]


def test_packed_b_frames_in_avi(tmp_path):
    """DivX and Xvid put a B-frame in its P-frame's packet, and a placeholder where it would have been."""
    source = write_video(tmp_path / "a.avi", numbered_frames(31), "mpeg4", {"g": "100", "bf": "1"})
    with av.open(str(source)) as reader, av.open(str(tmp_path / "packed.avi"), "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        data = [bytes(packet) for packet in reader.demux() if packet.size]
        packed = [data[0].replace(b"\0\0\1\xb6", b"\0\0\1\xb2DivX503b1393p\0\0\1\xb6", 1)]
        for forward, backward in zip(data[1::2], data[2::2], strict=True):
            packed += [forward + backward, b"\0\0\1\xb6\x50\x4f"]
        for number, content in enumerate(packed):
            packet = av.Packet(content)
            packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, 30), number, number
            packet.is_keyframe = number == 0
            writer.mux(packet)
    expected = decode_in_order(tmp_path / "packed.avi")
    assert len(expected) >= 30
    check_every_way_of_reading(ud.StorageBatch(ud.VideoStorage.open(tmp_path / "packed.avi")), expected)


@pytest.fixture
def packets_read(monkeypatch):
    numbers, decode = [], _decoder.Decoder.decode

    def counted(decoder, packets):
        return decode(decoder, (numbers.append(packet.pts) or packet for packet in packets))

    monkeypatch.setattr(_decoder.Decoder, "decode", counted)
    return numbers


def test_only_the_needed_packets_are_decoded_and_each_once(tmp_path, packets_read):
    layout = x264("keyint=16:min-keyint=16:bframes=14:b-pyramid=none:ref=1")
    video = ud.open_dataset(write_video(tmp_path / "a.mp4", numbered_frames(64), **layout))
    for rows, packets in [([16], 1), ([31], 2), ([20], 3), ([20, 25, 20, 16], 4), ([5, 40], 6), (range(64), 64)]:
        packets_read.clear()
        assert frame_numbers(video[list(rows)]["video"]).tolist() == list(rows)
        assert len(packets_read) == len(set(packets_read)) == packets


def test_open_gops_share_their_packets(tmp_path, packets_read):
    ud.open_dataset(write_video(tmp_path / "a.mp4", numbered_frames(50), **H264_OPEN))[:]
    assert sorted(packets_read) == list(range(50))


def test_reading_a_long_gop_in_order_does_not_start_again(tmp_path, packets_read):
    video = ud.open_dataset(write_video(tmp_path / "a.mp4", numbered_frames(200), **x264("keyint=250:bframes=3")))
    stacked = ud.FrameStackBatch(video, 3)
    assert [frame_numbers(row["video"])[-1] for row in stacked] == list(range(200))
    assert len(packets_read) < 500  # Starting at the keyframe for each row would take over 10,000.


@pytest.mark.parametrize(("colorspace", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(("codec", "name"), [("libx264", "a.mp4"), ("ffv1", "a.mkv"), ("libvpx-vp9", "a.webm")])
def test_colour_follows_range_and_matrix(tmp_path, colorspace, red, blue, full, codec, name):
    bars = np.array([[200, 30, 30], [30, 200, 30], [30, 30, 200], [240, 240, 240], [10, 10, 10], [220, 200, 20]])
    r, g, b = bars.T / 255
    luma = red * r + (1 - red - blue) * g + blue * b
    chroma = [128 + (255 if full else 224) * (c - luma) / (2 - 2 * k) for c, k in ((b, blue), (r, red))]
    planes = np.stack([luma * 255 if full else 16 + luma * 219, *chroma]).round().astype(np.uint8)
    with av.open(str(tmp_path / name), "w") as container:
        stream = container.add_stream(codec, 30, options={} if codec == "ffv1" else {"crf": "1"})
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = 96, 32, "yuv444p"
        frame = av.VideoFrame.from_ndarray(planes.repeat(16, 1)[:, None].repeat(32, 1), "yuv444p")
        for tagged in (stream.codec_context, frame):
            tagged.colorspace, tagged.color_range = colorspace, 2 if full else 1
        container.mux([*stream.encode(frame), *stream.encode()])
    assert np.abs(ud.open_dataset(tmp_path / name)[0]["video"][16, 8::16] - bars).max() <= 3


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirror", [False, True])
def test_frames_are_turned_as_a_player_turns_them(tmp_path, degrees, mirror):
    plain = write_video(tmp_path / "plain.mp4", numbered_frames(3, 5))
    cos, sin = (round(f(np.radians(degrees))) << 16 for f in (np.cos, np.sin))
    flip = -1 if mirror else 1
    content = bytearray(plain.read_bytes())
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, cos * flip, -sin, 0, sin * flip, cos)
    (tmp_path / "turned.mp4").write_bytes(content)
    expected = np.rot90(decode_in_order(plain), degrees // 90, (1, 2))
    assert_same(ud.open_dataset(tmp_path / "turned.mp4")[:]["video"], expected[:, :, :: -1 if mirror else 1])


def test_resizing_happens_in_the_conversion(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered_frames(9))
    expected = np.stack([Image.fromarray(frame).resize((50, 21), Image.BILINEAR) for frame in decode_in_order(path)])
    error = ud.open_dataset(path, video_size=(21, 50))[:]["video"].astype(int) - expected
    assert abs(error.mean()) < 0.1 and np.abs(error).mean() < 0.6
    with pytest.raises(ValueError, match="height, width"):
        ud.open_dataset(path, video_size=(0, 5))


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuvj420p", "yuv444p", "yuv420p10le"])
def test_resizing_leaves_flat_colours_as_they_are(tmp_path, pix_fmt):
    colours = np.random.default_rng(0).integers(0, 256, (40, 1, 1, 3), np.uint8)
    colours[:16] = np.arange(0, 256, 17)[:, None, None, None]
    video = ud.open_dataset(write_video(tmp_path / "a.mp4", colours.repeat(64, 1).repeat(64, 2), pix_fmt=pix_fmt))
    arrays = ud.from_arrays(video[:])
    for size in [(32, 32), (21, 37), (80, 100)]:
        error = video.map(ui.Resize(size))[:]["video"].astype(int) - arrays.map(ui.Resize(size))[:]["video"]
        assert abs(error.mean()) < 0.05 and np.abs(error).max() <= 1


def test_depth_video_keeps_its_values(tmp_path, backend):
    depth = np.random.default_rng(0).choice([0, 1, 4095, 40000, 65535], (4, 18, 31)).astype(np.uint16)
    path = write_video(tmp_path / "a.mkv", depth, "ffv1", pix_fmt="gray16le", source="gray16le")
    dataset = ud.open_dataset(path, backend)
    assert dataset.space["video"].kind == "depth"
    assert_same(dataset[::-1]["video"], depth[::-1, :, :, None])


def test_files_of_different_sizes_are_named(tmp_path):
    paths = [write_video(tmp_path / f"{width}.mp4", numbered_frames(3, size=(48, width))) for width in (96, 120)]
    with pytest.raises(ud.CorruptDataError, match=r"120\.mp4.*\(48, 120\)"):
        ud.StorageBatch(ud.VideoStorage.open(paths))[4]
    assert frame_numbers(ud.StorageBatch(ud.VideoStorage.open(paths, (48, 96)))[:]).tolist() == [0, 1, 2] * 2


@pytest.mark.parametrize("name", ["a.mp4", "faststart.mp4", "a.mkv", "a.avi"])
def test_a_file_that_is_cut_short_is_refused(tmp_path, name):
    options = {"movflags": "faststart"} if "fast" in name else {}
    path = write_video(tmp_path / name, numbered_frames(60), container_options=options)
    os.truncate(path, path.stat().st_size * 2 // 3)
    with pytest.raises(ud.CorruptDataError, match=f"{name}.*cut short"):
        ud.open_dataset(path)


def test_a_damaged_packet_is_an_error_and_spares_other_groups(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered_frames(36), **x264("keyint=12:bframes=0"))
    expected = decode_in_order(path)
    with av.open(str(path)) as container:
        packet = list(container.demux())[12]
    with open(path, "r+b") as file:
        file.seek(packet.pos + packet.size // 4)
        file.write(np.random.default_rng(0).bytes(packet.size // 2))
    video = ud.open_dataset(path)
    with pytest.raises(ud.CorruptDataError, match=r"a\.mp4.*'video'.*14"):
        video[14]
    assert_same(video[[3, 30]]["video"], expected[[3, 30]])


def test_a_file_replaced_after_opening_is_not_read(tmp_path):
    video = ud.open_dataset(write_video(tmp_path / "a.mp4", numbered_frames(9)))
    write_video(tmp_path / "a.mp4", numbered_frames(30, 100))
    with pytest.raises(ud.CorruptDataError, match="changed since"):
        video[3]


def test_a_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / "a.mp4", numbered_frames(3))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(ud.CorruptDataError):
        ud.VideoStorage.open(tmp_path / "list.mp4")


def test_a_measured_index_is_cached_and_a_damaged_cache_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("UNIFRAME_CACHE", str(tmp_path / "cache"))
    path = write_video(tmp_path / "a.avi", numbered_frames(20), **MPEG4_B)
    builds, build = [], _indexing._build
    monkeypatch.setattr(_indexing, "_build", lambda *args: builds.append(1) or build(*args))
    for damage, expected_builds in [(False, 1), (False, 1), (True, 2)]:
        INDEXES.take((SourceFile.at(path), "packets"))
        if damage:
            next((tmp_path / "cache").rglob("*.npz")).write_bytes(b"junk")
        assert_same(ud.open_dataset(path)[::-3]["video"], decode_in_order(path)[::-3])
        assert len(builds) == expected_builds


@pytest.mark.slow
def test_2000_files_with_256_descriptors_in_flat_memory(tmp_path):
    clips = [write_video(tmp_path / f"{n}.mp4", numbered_frames(4, 4 * n)).read_bytes() for n in range(10)]
    for number in range(2000):
        (tmp_path / f"{number}.mp4").write_bytes(clips[number % 10])
    code = """
        import resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        import numpy as np, psutil, uniframe_data as ud
        from helpers import frame_numbers
        video = ud.VideoStorage.open([f"{sys.argv[1]}/{number}.mp4" for number in range(2000)])
        batch = ud.StorageBatch(ud.DictStorage({"video": video, "row": ud.TensorStorage(np.arange(8000))}))
        for epoch in range(3):
            for rows in ud.Loader(batch, 64, seed=epoch):
                assert (frame_numbers(rows["video"]) == rows["row"] % 40).all()
            print(psutil.Process().memory_info().rss)
    """
    first, _, last = map(int, run_python(code, tmp_path).split())
    assert last - first < 20e6  # An epoch decodes 110 MB.
