"""Every value and picture of the real logs equals what `rosbags` or `mcap` reads in order."""

import io
import json
import warnings
from collections import defaultdict

import numpy as np
import pytest
import zstandard
from helpers import assert_same, decode_image
from PIL import Image

import uniframe_data as ud
from uniframe_data.cli import main

pytest.importorskip("rosbags")
from logs import ROS2, flat
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory
from rosbags.highlevel import AnyReader

pytestmark = pytest.mark.filterwarnings("ignore::uniframe_data.DataWarning")
BAGS = [
    *("ros1/husky_imu_odom_gps/test1.bag", "ros1/turtlebot3_sim/turtlebot3.bag", "ros1/turtlesim/example-lz4.bag"),
    *("ros1/turtlesim/example-unsorted-chunks.bag", "ros1/ubr1_calibration_poses/calibration_poses.bag"),
    *("ros2/abitobot_arm_mcap", "ros2/file_zstd_db3", "ros2/split_mcap", "ros2/turtlebot3_walker_db3"),
    *("ros2/split_db3_no_metadata", "mcap/unfinished/test_sample.mcap"),
]


def in_order(path):
    """The time and the fields of each message, by topic."""
    topics = defaultdict(list)
    is_unlisted = path.is_dir() and not (path / "metadata.yaml").exists()
    for part in sorted(path.glob("*.db3")) if is_unlisted else [path]:
        with AnyReader([part], default_typestore=ROS2) as reader:
            for connection, time, data in reader.messages():
                if connection.msgtype in reader.typestore.types:
                    topics[connection.topic].append((time, flat(reader.deserialize(data, connection.msgtype))))
    return topics


def has_values(value):
    return not isinstance(value, list) or any(map(has_values, value))


def assert_equal_channel(channel, expected):
    got = channel.space.split(channel[:])
    assert got.pop(("time_ns",)).tolist() == [time for time, _ in expected]
    messages = [fields for _, fields in expected]
    joints = getattr(channel.space.leaves.get(("position",)), "names", None)
    paths = {path for fields in messages for path, value in fields.items() if has_values(value)}
    assert set(got) == paths - ({("name",)} if joints else set())
    for path, values in got.items():
        for ours, fields in zip(values, messages, strict=True):
            theirs = fields.get(path, [])
            if joints and path[0] != "header":
                theirs = [dict(zip(fields["name",], theirs, strict=True))[name] for name in joints]
            ours = json.loads(ours) if isinstance(ours, str) and isinstance(theirs, list) else np.asarray(ours).tolist()
            assert ours == theirs or json.dumps(ours) == json.dumps(theirs), path  # NaN equals NaN as text.


@pytest.mark.parametrize("name", BAGS)
def test_a_real_log_equals_rosbags(real_data, name):
    expected = in_order(real_data / name)
    channels = ud.open_channels(real_data / name)
    assert {topic for topic in channels if len(channels[topic])} == set(expected)
    assert set(channels.unreadable) <= {"/performance_metrics"}
    for topic, messages in expected.items():
        assert_equal_channel(channels[topic], messages)


def test_logs_that_a_crash_cut_off(real_data):
    whole = ud.open_channels(real_data / "mcap/unfinished/test_sample.mcap")
    with pytest.warns(ud.DataWarning, match="cut off"):
        half = ud.open_channels(real_data / "mcap/unfinished/test_sample_truncated.mcap")
    for topic in whole:
        assert_same(half[topic][:], whole[topic][:])
    unindexed = ud.open_channels(real_data / "ros1/unindexed/test_unindexed.bag")
    assert {topic: len(rows) for topic, rows in unindexed.items()} == {"/rosout_agg": 10, "/diagnostics_agg": 4}
    assert len(ud.open_channels(real_data / "ros1/unindexed/test_truncated.bag")["/rosout_agg"]) == 3
    assert not ud.open_channels(real_data / "ros1/turtlesim/no-messages.bag")


def test_spots_pictures(real_data):
    folder = real_data / "ros1/spot_cameras"
    channels = ud.open_channels(folder)
    assert channels["/spot/depth/frontleft/image"].episodes.lengths.tolist() == [0, 0, 1]
    for topic, ((_, fields),) in in_order(folder / "raw.bag").items():
        dtype = np.uint16 if "depth" in topic else np.uint8
        pixels = np.uint8(fields["data",]).view(dtype).reshape(fields["height",], fields["width",], -1)
        assert_same(channels[topic][0]["image"], pixels)
    for topic, ((_, fields),) in in_order(folder / "compressed.bag").items():
        pixels = np.atleast_3d(decode_image(np.uint8(fields["data",])))
        assert (channels[topic][0]["image"] == pixels).all()
    depths = [channels[f"/spot/depth/frontleft/image{end}"] for end in ("", "/compressed", "/compressedDepth")]
    for depth in depths:
        assert_same(depth[0]["image"], depths[0][0]["image"])
        assert (depth.space["image"].kind, depth.space["image"].units) == ("depth", "mm")


def test_messages_that_are_each_compressed(real_data):
    folder = real_data / "ros2/soccer_goal_message_zstd"
    with pytest.warns(ud.DataWarning, match="12 of the 13 files"):
        camera = ud.open_channels(folder)["/camera/image_raw"]
    with open(folder / "soccer_goal_12.mcap", "rb") as file:
        packed = [message.data for _, _, message in make_reader(file).iter_messages()]
    messages = [ROS2.deserialize_cdr(zstandard.decompress(data), "sensor_msgs/msg/Image") for data in packed]
    assert_same(camera[:]["image"], np.stack([message.data.reshape(480, 640, 3) for message in messages]))


def test_protobuf_and_json_in_one_file(real_data):
    path = real_data / "mcap/camera_imu_odom_demo/demo.mcap"
    channels = ud.open_channels(path)
    with open(path, "rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        for topic in ("/imu/front", "/odom"):
            messages = [message for _, _, message in reader.iter_messages([topic])]
            assert_equal_channel(channels[topic], [(each.log_time, flat(json.loads(each.data))) for each in messages])
        files = [each.decoded_message.data for each in reader.iter_decoded_messages(["/camera/front/image"])]
    pictures = np.stack([np.asarray(Image.open(io.BytesIO(data)).convert("RGB")) for data in files])
    assert_same(channels["/camera/front/image"][:]["image"], pictures)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mcap/camera_imu_odom_demo/demo.mcap", []),
        ("ros2/turtlebot3_walker_db3", ["--option", "fps=10"]),
        ("ros1/turtlesim/example-lz4.bag", ["--option", "clock=/turtle1/pose"]),
    ],
)
def test_the_commands_take_a_log(real_data, tmp_path, capsys, name, options):
    log = str(real_data / name)
    with warnings.catch_warnings():
        assert main(["info", log]) == 0 and "largest gap" in capsys.readouterr().out
        assert main(["stats", log, *options]) == 0 and main(["verify", log, *options]) == 0
        assert main(["check", log, "--json", *options]) in (0, 1) and "uniframe:" not in capsys.readouterr().err
        for to in ("uniframe", "lerobot"):
            assert main(["convert", log, str(tmp_path / to), "--to", to, *options]) == 0
    assert len(ud.open_dataset(tmp_path / "uniframe")) == len(ud.open_dataset(tmp_path / "lerobot")) > 20
