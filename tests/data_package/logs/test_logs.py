"""Logs as recorders write them: every container, picture and kind of message."""

import base64
import json
import os
import pickle
import shutil
import sqlite3
import struct
import warnings
from contextlib import closing

import av
import numpy as np
import pytest
from helpers import assert_same, decode_image, encode_image, frame_numbers, numbered_frames, viewed_frame, write_video
from stores import web_server

import uniframe_data as ud
from uniframe_data.cli import main

pytest.importorskip("rosbags")
from logs import MS, START, stamp, write_log, write_mcap
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

JOINTS, JPEG, RAW = (f"sensor_msgs/msg/{name}" for name in ("JointState", "CompressedImage", "Image"))
KINDS = {
    "mcap": ("run.mcap", {"chunk_size": 9000}),
    "mcap zstd": ("run.mcap", {"compression": "ZSTD", "chunk_size": 9000}),
    "mcap lz4": ("run.mcap", {"compression": "LZ4", "chunk_size": 9000}),
    "mcap without chunks": ("run.mcap", {"use_chunking": False}),
    "mcap big-endian": ("run.mcap", {"little_endian": False}),
    "mcap-ros1": ("run.mcap", {}),
    "bag": ("run.bag", {"chunk_size": 9000}),
    "bag bz2": ("run.bag", {"compression": "BZ2", "chunk_size": 9000}),
    "bag lz4": ("run.bag", {"compression": "LZ4", "chunk_size": 9000}),
    "db3": ("run", {}),
}


def robot(frames=20, first=0):
    """A camera at 10 Hz, and joints at 100 Hz whose order changes. Their positions are the milliseconds."""
    messages = []
    for time in range(0, frames * 100, 10):
        order = slice(None, None, 1 if time % 20 else -1)
        header = {"stamp": stamp(START + (time - 3) * MS), "frame_id": "base" * (time % 3)}
        values = {"header": header, "name": ["elbow", "wrist"][order], "position": [time, -time][order]}
        messages.append(("/joints", JOINTS, START + time * MS, values))
        if time % 100 == 0:
            data = encode_image(numbered_frames(1, first + time // 100)[0], "JPEG", quality=90)
            messages.append(("/cam", JPEG, START + (time + 5) * MS, {"header": header, "format": "jpeg", "data": data}))
    return messages


def write(folder, kind, messages):
    name, options = KINDS[kind]
    return write_log(folder / name, messages, kind.split()[0], **options)


@pytest.mark.parametrize("kind", KINDS)
def test_every_container(tmp_path, kind):
    path = write(tmp_path, kind, robot())
    for _ in range(2):
        channels = ud.open_channels(path)
        joints = channels["/joints"]
        assert joints.space["position"].names == ("elbow", "wrist") and "velocity" not in joints.space
        assert_same(joints[:]["position"], np.arange(0.0, 2000, 10)[:, None] * [1, -1])
        assert joints[:3]["header"]["frame_id"].tolist() == ["", "base", "basebase"]
        assert frame_numbers(channels["/cam"][[7, 0, 19, 7]]["image"]).tolist() == [7, 0, 19, 7]
    dataset = pickle.loads(pickle.dumps(ud.open_dataset(path)))
    rows = dataset[:]
    assert frame_numbers(rows["/cam"]["image"]).tolist() == list(range(20)) and dataset.metadata["fps"] == 10
    assert rows["/joints"]["position"][:, 0].tolist() == list(range(0, 2000, 100))
    assert ud.open_channels(path, time="header")["/cam"][1]["time_ns"] == START + 97 * MS


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "db3"])
def test_a_log_that_is_cut_anywhere_gives_its_beginning(tmp_path, kind):
    data = write(tmp_path, kind, robot()).read_bytes()
    counts = []
    for number, size in enumerate(np.linspace(4500, len(data) - 1, 12).astype(int)):
        cut = tmp_path / f"{number}{KINDS[kind][0]}"
        cut.write_bytes(data[:size])
        with warnings.catch_warnings(record=True, action="always") as caught:
            channels = ud.open_channels(cut)
        position = channels["/joints"][:].get("position", np.zeros((0, 2))) if "/joints" in channels else []
        counts.append(len(position))
        assert counts[-1] == 200 or "cut off" in str(caught[0].message)
        assert [each[0] for each in position] == list(range(0, 10 * counts[-1], 10))
        if len(channels.get("/cam", ())):
            assert frame_numbers(channels["/cam"][:]["image"]).tolist() == list(range(len(channels["/cam"])))
    assert counts == sorted(counts) and counts[-1] == 200 and len(set(counts)) > 3


def test_a_bag_whose_last_chunk_was_never_closed(tmp_path):
    data = bytearray(write_log(tmp_path / "whole.bag", robot(3), "bag").read_bytes())
    at = data.index(b"index_pos=") + 10
    data[at : at + 8] = bytes(8)
    at = data.index(b"size=", data.index(b"compression=")) + 5
    (size,) = struct.unpack_from("<I", data, at)
    data[at : at + 8] = bytes(8)  # The size in the header, and that of the data.
    (tmp_path / "run.bag.active").write_bytes(data[: at + 8 + size])
    with pytest.warns(ud.DataWarning, match="cut off"):
        assert len(ud.open_channels(tmp_path / "run.bag.active")["/joints"]) == 30


def test_sqlite_with_a_write_ahead_log_or_cut_short(tmp_path):
    (file,) = write_log(tmp_path / "run", robot(), "db3").glob("*.db3")
    (tmp_path / "half.db3").write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])
    with pytest.warns(ud.DataWarning, match="cut off"):
        assert 0 < len(ud.open_channels(tmp_path / "half.db3")["/joints"]) < 200
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        later = "SELECT topic_id, timestamp + 2000000000, data FROM messages"
        database.execute(f"INSERT INTO messages (topic_id, timestamp, data) {later}")
        database.commit()
        shutil.copytree(tmp_path / "run", tmp_path / "killed")
    with pytest.warns(ud.DataWarning, match="stamp"):
        camera = ud.open_channels(tmp_path / "killed")["/cam"]
    assert frame_numbers(camera[:]["image"]).tolist() == list(range(20)) * 2


def test_damage_is_an_error_unless_it_may_be_skipped(tmp_path):
    path = write(tmp_path, "mcap", robot())
    data = bytearray(path.read_bytes())
    data[data.index(struct.pack("<2d", 1010, -1010)) + 3] ^= 1
    path.write_bytes(data)
    with pytest.raises(ud.CorruptDataError, match=r"run\.mcap.*checksum"):
        ud.open_channels(path)
    with pytest.warns(ud.DataWarning, match="some messages are lost"):
        rows = ud.open_channels(path, missing="skip")["/joints"][:]
    assert 150 < len(rows["time_ns"]) < 200 and (rows["position"][:, 0] * MS == rows["time_ns"] - START).all()


def test_a_log_that_has_changed_is_read_anew(tmp_path):
    before = ud.open_channels(write(tmp_path, "mcap", robot(3)))
    os.utime(write(tmp_path, "mcap", robot(3, first=7)), ns=(1, 1))
    assert frame_numbers(ud.open_channels(tmp_path / "run.mcap")["/cam"][0]["image"]) == 7
    with pytest.raises(ud.CorruptDataError, match="changed"):
        before["/cam"][0]


def test_folders_of_logs_and_split_bags(tmp_path):
    for number in (2, 10):
        write_log(tmp_path / f"episode_{number}.mcap", robot(number, first=number))
    messages = robot(12)
    for part in range(12):
        write_log(tmp_path / f"split/split_{part}.mcap", messages[11 * part : 11 * part + 11])
    dataset = ud.open_dataset(tmp_path, topics={"wrist": "/cam"})
    assert (
        dataset.episodes.lengths.tolist() == [2, 10, 12] and dataset.episodes.metadata(1)["name"] == "episode_10.mcap"
    )
    assert frame_numbers(dataset[:]["wrist"]["image"]).tolist() == [2, 3, *range(10, 20), *range(12)]
    assert len(ud.open_dataset(tmp_path, episodes=[1], keys="/joints/position")) == 10


def stamped(time):
    return {"header": {"stamp": stamp(time)}, "timestamp": stamp(time)}


def one_topic(tmp_path, name, values, kind="mcap", **options):
    times = START + 100 * MS * np.arange(len(values))
    messages = [("/it", name, time, stamped(time) | each) for time, each in zip(times, values, strict=True)]
    return ud.open_channels(write_log(tmp_path / f"one.{kind}", messages, kind, **options))["/it"]


RGB = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
DEPTH = (RGB[..., :1].astype(np.uint16) * 250).astype(np.uint16)
METRES = np.where(DEPTH % 3 == 0, np.nan, DEPTH / 1000).astype(np.float32)


@pytest.mark.parametrize(
    ("encoding", "stored", "expected", "units"),
    [
        ("rgb8", RGB, RGB, None),
        ("bgr8", RGB[..., ::-1], RGB, None),
        ("bgra8", np.dstack([RGB[..., ::-1], np.full((4, 6), 255, np.uint8)]), RGB, None),
        ("mono8", RGB[..., :1], RGB[..., :1], None),
        ("mono16", DEPTH, DEPTH, None),
        ("16UC1", DEPTH.astype(">u2"), DEPTH, "mm"),
        ("32FC1", METRES, METRES, "m"),
    ],
)
def test_raw_pictures_with_padded_rows(tmp_path, encoding, stored, expected, units):
    rows = [row.tobytes() + b"pad" for row in stored]
    message = {"height": 4, "width": 6, "encoding": encoding, "step": len(rows[0]), "data": b"".join(rows)}
    message["is_bigendian"] = int(stored.dtype.byteorder == ">")
    channel = one_topic(tmp_path, RAW, [message, message | {"height": 2, "data": b"".join(rows[:2])}])
    assert_same(channel[0]["image"], expected)
    assert channel.space["image"].units == units
    with pytest.raises(ud.CorruptDataError, match=r"one\.mcap.*row 1"):
        channel[1]


@pytest.mark.parametrize(
    ("encoding", "cell"),
    [("bayer_rggb8", [[200, 90], [90, 30]]), ("yuv422", [[88, 116, 181, 116]]), ("yuyv", [[116, 88, 116, 181]])],
)
def test_pictures_whose_colours_must_be_worked_out(tmp_path, encoding, cell):
    step = 8 if "bayer" in encoding else 16
    data = np.tile(np.uint8(cell), (8, 8))[:8, :step].tobytes()
    channel = one_topic(tmp_path, RAW, [{"height": 8, "width": 8, "encoding": encoding, "step": step, "data": data}])
    np.testing.assert_allclose(channel[0]["image"][4, 4], [200, 90, 30], atol=6)


def test_compressed_depth_in_metres(tmp_path):
    codes = np.uint16([[0, 500], [1000, 4000]])
    data = struct.pack("<iff", 0, 10100, -1009) + encode_image(codes)
    channel = one_topic(tmp_path, JPEG, [{"format": "32FC1; compressedDepth png", "data": data}])
    expected = [[np.nan, 10100 / 1509], [10100 / 2009, 10100 / 5009]]
    np.testing.assert_allclose(channel[0]["image"][..., 0], expected, rtol=1e-6)


ENCODERS = {
    "h264": ("libx264", {"g": "7", "bf": "0"}),
    "h265": ("libx265", {"x265-params": "keyint=7:bframes=0:open-gop=0:log-level=none"}),
    "av1": ("libsvtav1", {"g": "7", "svtav1-params": "pred-struct=1"}),
    "vp9": ("libvpx-vp9", {"g": "7"}),
}


def video_messages(tmp_path, format, **more):
    """The messages, and their frames by a sequential decode."""
    codec, options = ENCODERS[format]
    name = {"h264": "a.h264", "h265": "a.hevc"}.get(format, "a.ivf")
    path = write_video(tmp_path / name, numbered_frames(30, size=(64, 96)), codec, options | more)
    with av.open(str(path)) as container:
        packets = list(container.demux(video=0))
        frames = [frame.to_ndarray(format="rgb24") for packet in packets for frame in packet.decode()]
    return [{"format": format, "data": bytes(packet)} for packet in packets if packet.size], np.stack(frames)


@pytest.mark.parametrize("format", ENCODERS)
@pytest.mark.parametrize("options", [{}, {"compression": "ZSTD", "chunk_size": 3000}], ids=str)
def test_video_has_exact_random_access(tmp_path, format, options):
    messages, frames = video_messages(tmp_path, format)
    with pytest.warns(ud.DataWarning, match="4 frames before its first keyframe"):
        channel = one_topic(tmp_path, "foxglove_msgs/msg/CompressedVideo", messages[3:], **options)
    order = np.random.default_rng(0).permutation(23)
    for rows in (order, order[:1], slice(None)):
        assert_same(pickle.loads(pickle.dumps(channel))[rows]["image"], frames[7:][rows])
    assert channel[0]["time_ns"] == START + 400 * MS


@pytest.mark.filterwarnings("ignore::uniframe_data.DataWarning")
@pytest.mark.parametrize("to", ["uniframe", "lerobot"])
def test_video_in_a_log_stays_video(tmp_path, to):
    messages, frames = video_messages(tmp_path, "h264")
    one_topic(tmp_path, "foxglove_msgs/msg/CompressedVideo", messages)
    reports = ud.convert_dataset(tmp_path / "one.mcap", tmp_path / "out", to=to, fps=5)
    assert [report.storage for report in reports if report.key.endswith("image")] == ["video"]
    copy = ud.open_dataset(tmp_path / "out").select("*image")
    assert_same(*copy.space.split(copy[:]).values(), frames[::2])


def test_video_with_b_frames_costs_its_topic(tmp_path):
    messages, _ = video_messages(tmp_path, "h264", bf="2", **{"x264-params": "b-adapt=0"})
    with pytest.warns(ud.DataWarning, match="B-frames"), pytest.raises(KeyError, match="B-frames"):
        one_topic(tmp_path, "foxglove_msgs/msg/CompressedVideo", messages)


def test_point_clouds_are_ragged_rows(tmp_path):
    layout = {"names": ["x", "y", "z", "ring"], "formats": ["f4", "f4", "f4", "u2"], "offsets": [0, 4, 8, 16]}
    dtype = np.dtype(layout | {"itemsize": 32})
    fields = [
        {"name": name, "offset": offset, "datatype": 4 if name == "ring" else 7, "count": 1}
        for name, offset in zip(layout["names"], layout["offsets"], strict=True)
    ]
    clouds = [np.array([(n, -n, 0.5, n) for n in range(count)], dtype) for count in (3, 0, 5)]
    about = {"height": 1, "fields": fields, "point_step": 32}
    messages = [about | {"width": len(each), "row_step": each.nbytes, "data": each.tobytes()} for each in clouds]
    rows = one_topic(tmp_path, "sensor_msgs/msg/PointCloud2", messages)[:]
    for points, ring, cloud in zip(rows["points"], rows["ring"], clouds, strict=True):
        assert_same(points, np.stack([cloud[axis] for axis in "xyz"], 1))
        assert_same(ring, cloud["ring"].copy())


def test_joints_from_two_publishers(tmp_path):
    arm = [{"name": ["b", "a"], "position": [10 + n, n]} for n in range(3)]
    gripper = [{"name": ["grip"], "position": [n], "effort": [7]} for n in (20, 21)]
    with pytest.warns(ud.DataWarning, match="not every message names every joint"):
        channel = one_topic(tmp_path, JOINTS, [arm[0], gripper[0], arm[1], gripper[1], arm[2]])
        dataset = ud.open_dataset(tmp_path / "one.mcap")
    assert channel.space["position"].names == ("a", "b", "grip")
    assert_same(channel[:2]["position"], np.array([[0, 10, np.nan], [np.nan, np.nan, 20]]))
    assert dataset[1:]["/it"]["position"].tolist() == [[0, 10, 20], [1, 11, 20], [1, 11, 21], [2, 12, 21]]


CUSTOM = {
    "lab/msg/Finger": "string name\nfloat32[] pads\nint16[2] limits",
    "lab/msg/Hand": "uint8 mode\nFinger[] fingers\nbool[] touching\nfloat64 load\nstring[2] labels\nuint64 big",
}


@pytest.mark.parametrize("kind", ["mcap", "bag"])
def test_a_custom_type_reads_as_nested_keys(tmp_path, kind, monkeypatch):
    monkeypatch.setattr("uniframe_data.logs._scan._DECODED_AT_ONCE", 1 if kind == "bag" else 1 << 20)
    monkeypatch.setattr("uniframe_data.logs._scan._BLOCK_ROWS", 1 if kind == "bag" else 100)
    stores = [get_typestore(Stores.EMPTY) for _ in range(2)]
    for name, text in CUSTOM.items():
        for store in stores:
            store.register(get_types_from_msg(text, name))
    fingers = [{"name": "thumb", "pads": [1, 2], "limits": [-1, 1]}, {"name": "ïndex", "pads": [3], "limits": [-2, 2]}]
    hands = [{"mode": n, "fingers": fingers[:n], "touching": [True] * n, "load": n / 2} for n in (1, 0, 2)]
    hands = [hand | {"labels": ["a", str(hand["mode"])], "big": 2**64 - 1} for hand in hands]
    rows = one_topic(tmp_path, "lab/msg/Hand", hands, kind, stores=stores)[:]
    assert rows["load"].tolist() == [0.5, 0, 1] and rows["big"].tolist() == [2**64 - 1] * 3
    assert rows["labels"].tolist() == [["a", "1"], ["a", "0"], ["a", "2"]]
    assert [each.tolist() for each in rows["touching"]] == [[True], [], [True, True]]
    assert [each.tolist() for each in rows["fingers"]["limits"]] == [[[-1, 1]], [], [[-1, 1], [-2, 2]]]
    assert list(map(json.loads, rows["fingers"]["name"])) == [["thumb"], [], ["thumb", "ïndex"]]
    assert list(map(json.loads, rows["fingers"]["pads"])) == [[[1, 2]], [], [[1, 2], [3]]]


def test_a_type_in_idl_and_one_that_the_log_does_not_define(tmp_path):
    idl = "module lab { module msg { struct Grip { double width; sequence<short> codes; }; }; };"
    schemas = {"/a": ("lab/msg/Grip", "ros2idl", f"{'=' * 80}\nIDL: lab/msg/Grip\n{idl}".encode())}
    schemas["/b"] = ("lab/msg/Grip", "ros2msg", b"")
    data = b"\0\1\0\0" + struct.pack("<dI2h", 0.25, 2, 5, -5)
    path = write_mcap(tmp_path / "a.mcap", "cdr", schemas, [("/a", START, data), ("/b", START, data)])
    with pytest.warns(ud.DataWarning, match="/b is left out.*definitions="):
        assert list(ud.open_channels(path)) == ["/a"]
    with pytest.raises(ud.UnknownFormatError, match="does not define lab/msg/Grip"):
        ud.open_channels(path, topics="/b")
    for row in ud.open_channels(path, definitions={"lab/msg/Grip": "float64 width\nint16[] codes"}).values():
        assert (row[0]["width"], row[0]["codes"].tolist()) == (0.25, [5, -5])


def test_protobuf_lists_maps_and_a_type_that_holds_itself(tmp_path):
    from google.protobuf.descriptor_pb2 import DescriptorProto
    from google.protobuf.struct_pb2 import Struct
    from mcap_protobuf.writer import Writer

    tree = DescriptorProto(name="a", field=[{"number": 3}, {"number": 4}], nested_type=[{"name": "inner"}])
    with open(tmp_path / "a.mcap", "wb") as file, Writer(file) as writer:
        writer.write_message("/tree", tree, START)
        writer.write_message("/map", Struct(fields={"speed": {"number_value": 1.5}}), START)
    channels = ud.open_channels(tmp_path / "a.mcap")
    row = channels["/tree"][0]
    assert row["field"]["number"].tolist() == [3, 4] and json.loads(row["nested_type"][0]) == {"name": "inner"}
    fields = channels["/map"][0]["fields"]
    assert (fields["key"].tolist(), fields["value"]["number_value"].tolist()) == (["speed"], [1.5])


def test_json_with_gaps_and_a_picture(tmp_path):
    schema = json.dumps({"properties": {"speed": {"type": "number"}}}).encode()
    schemas = {"/a": ("State", "jsonschema", schema), "/cam": ("foxglove.CompressedImage", "jsonschema", b"{}")}
    picture = {"format": "png", "data": base64.b64encode(encode_image(RGB)).decode()}
    values = [("/a", {"speed": 1, "id": 2**60, "load": 0.5}), ("/a", {"speed": 2, "id": 3}), ("/cam", picture)]
    messages = [(topic, START + number, json.dumps(value).encode()) for number, (topic, value) in enumerate(values)]
    with pytest.warns(ud.DataWarning, match="'load' is NaN.*1 of its messages do not fit"):
        channels = ud.open_channels(write_mcap(tmp_path / "a.mcap", "json", schemas, [*messages, ("/a", START, b"{")]))
    expected = {"speed": np.array([1.0, 2]), "id": np.array([2**60, 3]), "load": np.array([0.5, np.nan])}
    assert_same(channels["/a"].exclude("time_ns")[:], expected)
    assert_same(channels["/cam"][0]["image"], RGB)


def test_odd_stamps_are_reported_and_clocks_never_mixed(tmp_path):
    stamps = [0, START + 5, START + 5, START + 2]
    messages = [("/a", JOINTS, START + 9000 * MS + n, {"header": {"stamp": stamp(s)}}) for n, s in enumerate(stamps)]
    path = write_log(tmp_path / "a.mcap", [*messages, ("/b", "std_msgs/msg/Float64", START, {"data": 1})])
    with pytest.warns(ud.DataWarning, match="zero.*repeat the stamp.*earlier than.*9.0 s behind.*/b is left out"):
        channels = ud.open_channels(path, time="header")
    assert list(channels) == ["/a"] and channels["/a"][:]["time_ns"].tolist() == sorted(stamps)


def test_seldom_topics_never_cut_an_episode(tmp_path):
    seldom = [
        ("/cam/camera_info", "sensor_msgs/msg/CameraInfo", START + 700 * MS, stamped(START) | {"width": 96}),
        ("/rosout", "rcl_interfaces/msg/Log", START + 1000 * MS, {"msg": "ready"}),
    ]
    rows = ud.open_dataset(write_log(tmp_path / "a.mcap", robot() + seldom), tolerance=0.05)[:]
    assert rows["/cam/camera_info"]["width"].tolist() == [96] * 20
    assert rows["/rosout"]["msg"].tolist() == [""] * 10 + ["ready"] * 10


def test_the_clock_is_the_slowest_camera_or_is_asked_for(tmp_path):
    slow = [("/slow", *message[1:]) for message in robot()[1::22]]
    path = write_log(tmp_path / "a.mcap", robot() + slow + [("/more", *message[1:]) for message in robot()[::11]])
    assert frame_numbers(ud.open_dataset(path)[:]["/cam"]["image"]).tolist() == list(range(0, 20, 2))
    with pytest.raises(ValueError, match=r"clock=.*/joints \(100 Hz\), /more \(10 Hz\)"):
        ud.open_dataset(path, topics=["/joints", "/more"])
    with pytest.raises(KeyError, match="its topics are"):
        ud.open_dataset(path, topics=["/nothing"])


def test_a_topic_that_dies_is_not_repeated_in_silence(tmp_path):
    messages = [message for message in robot() if message[0] == "/cam" or message[2] < START + 500 * MS]
    with pytest.warns(ud.DataWarning, match="/joints is repeated for up to 1.4 s"):
        ud.open_dataset(write_log(tmp_path / "a.mcap", messages))


def test_episodes_by_markers(tmp_path):
    marks = [
        ("/task", "std_msgs/msg/String", START + at * MS, {"data": text}) for at, text in ((200, "pick"), (600, ""))
    ]
    dataset = ud.open_dataset(write_log(tmp_path / "a.mcap", robot() + marks), markers="/task")
    assert frame_numbers(dataset[:]["/cam"]["image"]).tolist() == [2, 3, 4, 5] and "/task" not in dataset.space
    assert dataset.episodes.metadata(0)["task"] == "pick"


def test_one_command_makes_a_lerobot_dataset(tmp_path, capsys):
    log = str(write_log(tmp_path / "run.mcap", robot()))
    assert main(["info", log]) == 0
    assert "/joints sensor_msgs/msg/JointState 200 100 Hz 0.010 s" in " ".join(capsys.readouterr().out.split())
    assert main(["convert", log, str(tmp_path / "out"), "--to", "lerobot", "--option", "fps=5"]) == 0
    dataset = ud.open_dataset(tmp_path / "out")
    assert frame_numbers(dataset[:]["cam.image"]).tolist() == list(range(0, 20, 2)) and dataset.metadata["fps"] == 5
    assert dataset.space["joints.position"].names == ("elbow", "wrist")
    pytest.importorskip("plotly")
    with ud.Viewer(ud.open_dataset(log)) as viewer:
        assert frame_numbers(viewed_frame(viewer.url, 0, 7)) == 7


@pytest.mark.parametrize(
    "options", [{"shuffle": True, "workers": 2, "processes": True}, {"shuffle": "blocks"}], ids=str
)
def test_shuffled_windows(tmp_path, options):
    dataset = ud.open_dataset(write(tmp_path, "mcap zstd", robot()), offsets={"/joints": [0, 0.01]}, method="linear")
    windows = ud.SliceStackBatch(dataset, {"/cam/image": [-1, 0]})
    with ud.Loader(windows, 20, seed=0, **options) as loader:
        (rows,) = loader
    numbers = frame_numbers(rows["/cam"]["image"])
    assert sorted(numbers[:, 1]) == list(range(20)) and (numbers[:, 0] == np.maximum(numbers[:, 1] - 1, 0)).all()
    assert (rows["/joints"]["position"][..., 0] == 100 * numbers[:, 1:] + [5, 15]).all()


@pytest.mark.parametrize("kind", ["mcap", "bag"])
def test_remote_pictures_are_fetched_only_when_read(tmp_path, kind, monkeypatch):
    monkeypatch.setenv("UNIFRAME_CACHE", str(tmp_path / "cache"))
    frames = np.random.default_rng(0).integers(256, size=(12, 600, 800, 3), dtype=np.uint8)
    about = {"height": 600, "width": 800, "encoding": "rgb8", "step": 2400}
    values = [about | stamped(START + n) | {"data": frame.tobytes()} for n, frame in enumerate(frames)]
    messages = [("/cam", RAW, START + n, each) for n, each in enumerate(values)]
    path = write_log(tmp_path / "served" / f"run.{kind}", messages, kind, chunk_size=4 << 20)
    assert_same(ud.open_channels(path)["/cam"][:]["image"], frames)
    with web_server(tmp_path / "served") as server:
        camera = ud.open_channels(f"{server.url}/{path.name}")["/cam"]
        assert_same(camera[7]["image"], frames[7])
    fetched = sum(file.stat().st_blocks * 512 for file in (tmp_path / "cache").rglob("*.mirror"))
    assert frames[7].nbytes < fetched < frames.nbytes / 3


def test_a_grey_jpeg_reads_as_the_other_formats_read_it(tmp_path):
    data = encode_image(RGB[..., 0], "JPEG")
    assert (
        one_topic(tmp_path, JPEG, [{"format": "", "data": data}])[0]["image"] == decode_image(data)[..., None]
    ).all()
