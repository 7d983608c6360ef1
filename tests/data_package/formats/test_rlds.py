"""RLDS datasets as hand-written builders leave them."""

import gzip
import io
import json
import struct
import zlib

import google_crc32c
import numpy as np
import pytest
from helpers import decode_image, encode_image, numbered_frames
from PIL import Image

import uniframe_data as ud

FRAMES = numbered_frames(3)
PNGS = [encode_image(frame) for frame in FRAMES]
ACTIONS = [1.0, 2.0, 3.0]


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return bytes([number << 3 | 2]) + varint(len(content)) + content


def value_list(values):
    if values and isinstance(values[0], bytes):
        return field(1, b"".join(field(1, value) for value in values))
    if values and isinstance(values[0], int):
        return field(3, field(1, b"".join(map(varint, values))))
    return field(2, field(1, np.array(values, "<f4").tobytes()))


def checked(content):
    checksum = google_crc32c.value(content)
    return content + struct.pack("<I", ((checksum >> 15 | checksum << 17) + 0xA282EAD8) % 2**32)


def record(lists):
    entries = (field(1, field(1, name.encode()) + field(2, value_list(values))) for name, values in lists.items())
    example = field(1, b"".join(entries))
    return checked(struct.pack("<Q", len(example))) + checked(example)


def tensor(dtype="float32", shape=(), encoding="none"):
    return {"tensor": {"shape": {"dimensions": list(map(str, shape))}, "dtype": dtype, "encoding": encoding}}


def image(shape=(48, 96, 3)):
    return {"image": {"shape": {"dimensions": list(map(str, shape))}, "dtype": "uint8"}}


def describe(root, splits, steps=None, constants=None):
    step = {"featuresDict": {"features": {"action": tensor(shape=(1,))} | (steps or {})}}
    features = {"steps": {"sequence": {"feature": step, "length": "-1"}}} | (constants or {})
    (root / "features.json").write_text(json.dumps({"featuresDict": {"features": features}}))
    (root / "dataset_info.json").write_text(json.dumps({"name": "toy", "splits": splits}))


def with_key(root, feature, *episodes):
    """A dataset with actions and the key `x`, whose values are given for each episode, or None."""
    describe(root, [{"name": "train", "shardLengths": [str(len(episodes))]}], {"x": feature, "reward": tensor()})
    usual = {"steps/action": ACTIONS, "steps/reward": ACTIONS}
    records = (record(usual | ({} if values is None else {"steps/x": values})) for values in episodes)
    (root / "toy-train.tfrecord-00000-of-00001").write_bytes(b"".join(records))
    return root


def shard(root, name, action):
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_bytes(record({"steps/action": [float(action)]}))


def actions(root, **options):
    return ud.open_dataset(root, **options)[:]["action"].reshape(-1).tolist()


ODD_KEYS = {
    "empty pictures": (image(), [b""] * 3, [b""] * 3),
    "empty pictures later": (image(), PNGS, [b""] * 3),
    "no pictures": (image(), [b"none"] * 3, [b"none"] * 3),
    "pictures of two sizes": (image((-1, -1, 3)), PNGS, [encode_image(FRAMES[0, :8])] * 3),
    "bytes": (tensor("string"), [b"\xff\xfe"] * 3, [b"\xff\xfe"] * 3),
    "element type": (tensor("variant"), [b"x"] * 3, [b"x"] * 3),
    "class": ({"audio": {}}, [1] * 9, [1] * 9),
    "wrong shape": (tensor(shape=(2,)), ACTIONS, ACTIONS),
    "short later": (tensor(), ACTIONS, ACTIONS[:1]),
    "absent later": (tensor(), ACTIONS, None),
    "vast": (tensor(shape=(10**12, 10**12)), ACTIONS, ACTIONS),
    "cut stream": (tensor("uint8", (4,), "zlib"), *[[zlib.compress(b"abcd")[:-2]] * 3] * 2),
}


@pytest.mark.parametrize("name", ODD_KEYS)
def test_an_odd_key_costs_only_itself(tmp_path, name):
    with_key(tmp_path, *ODD_KEYS[name])
    with pytest.warns(ud.DataWarning, match="'x' is left out"):
        dataset = ud.open_dataset(tmp_path)
    assert set(dataset[:]) == {"action", "reward"}
    assert dataset[:]["reward"].tolist() == ACTIONS * 2
    with pytest.raises(ud.UniframeError):
        ud.open_dataset(tmp_path, keys="x")


def test_pictures_in_a_tensor_of_strings(tmp_path):
    assert np.array_equal(ud.open_dataset(with_key(tmp_path, tensor("string"), PNGS))[:]["x"], FRAMES)


def test_a_palette_gives_the_declared_colours(tmp_path):
    picture = Image.fromarray(FRAMES[1]).quantize(4)
    file = io.BytesIO()
    picture.save(file, "PNG")
    found = ud.open_dataset(with_key(tmp_path, image(), [file.getvalue()] * 3))[0]["x"]
    assert np.array_equal(found, np.asarray(picture.convert("RGB")))


@pytest.mark.parametrize("encoding", ["bytes", "zlib"])
def test_rows_of_any_length(tmp_path, encoding):
    rows = [np.arange(3 * count, dtype=np.float64).reshape(count, 3) for count in (2, 0, 1)]
    stored = [zlib.compress(row.tobytes()) if encoding == "zlib" else row.tobytes() for row in rows]
    found = ud.open_dataset(with_key(tmp_path, tensor("float64", (-1, 3), encoding), stored))[:]["x"]
    assert [row.tolist() for row in found] == [row.tolist() for row in rows]


def test_several_episodes_in_a_record_draw_a_warning(tmp_path):
    describe(tmp_path, [{"name": "train", "shardLengths": ["1"]}], {"is_first": tensor("bool")})
    lists = {"steps/action": ACTIONS, "steps/is_first": [1, 0, 1]}
    (tmp_path / "toy-train.tfrecord-00000-of-00001").write_bytes(record(lists))
    with pytest.warns(ud.DataWarning, match="'is_first' is also set inside"):
        assert actions(tmp_path) == ACTIONS


def test_metadata_of_every_kind(tmp_path):
    constants = {"goal": image(), "pose": tensor("float64", (2,), "zlib"), "blob": tensor("string"), "id": tensor()}
    describe(tmp_path, [{"name": "train", "shardLengths": ["1"]}], constants=constants)
    pose = zlib.compress(np.array([0.1, 0.2]).tobytes())
    lists = {"steps/action": ACTIONS, "goal": PNGS[:1], "pose": [pose], "blob": [b"\xff"], "id": [7.0]}
    (tmp_path / "toy-train.tfrecord-00000-of-00001").write_bytes(record(lists))
    with pytest.warns(ud.DataWarning, match="'blob' is left out"):
        metadata = ud.open_dataset(tmp_path).episodes.metadata(0)
    assert np.array_equal(metadata["goal"], decode_image(PNGS[0]))
    assert metadata["pose"].tolist() == [0.1, 0.2]
    assert metadata["id"] == 7


@pytest.mark.parametrize(
    ("template", "name"),
    [
        (None, "toy-{}.tfrecord-00000-of-00001"),
        (None, "re-named-{}.tfrecord-00000-of-00001"),
        ("{SPLIT}/{DATASET}.{FILEFORMAT}-{SHARD_X_OF_Y}", "{}/toy.tfrecord-00000-of-00001"),
        ("{SPLIT}/{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}", "{0}/toy-{0}.tfrecord-00000-of-00001"),
        ("{SPLIT}_{SHARD_INDEX}.{FILEFORMAT}", "{}_00000.tfrecord"),
    ],
)
def test_names_of_shards(tmp_path, template, name):
    splits = ["unseen", "val-unseen", "test-unseen"]
    describe(tmp_path, [{"name": split, "shardLengths": ["1"], "filepathTemplate": template} for split in splits])
    for number, split in enumerate(splits):
        shard(tmp_path, name.format(split), number)
    assert actions(tmp_path) == [0, 1, 2]
    assert [actions(tmp_path, split=split) for split in splits] == [[0], [1], [2]]


def test_shards_of_an_earlier_build(tmp_path):
    describe(tmp_path, [{"name": "train", "shardLengths": ["1"]}])
    for action, name in enumerate(["00000-of-00001", "00000-of-00002", "00001-of-00002"]):
        shard(tmp_path, f"toy-train.tfrecord-{name}", action)
    with pytest.warns(ud.DataWarning, match="are not the declared shards"):
        assert actions(tmp_path) == [0]


@pytest.mark.parametrize("is_empty", [False, True])
def test_a_lost_shard_shows_without_shard_lengths(tmp_path, is_empty):
    describe(tmp_path, [{"name": "train"}])
    shard(tmp_path, "toy-train.tfrecord-00000-of-00002", 5)
    if is_empty:
        (tmp_path / "toy-train.tfrecord-00001-of-00002").touch()
    with pytest.raises(ud.UniframeError, match=r'episodes 1 are incomplete.*missing="skip"'):
        ud.open_dataset(tmp_path)
    with pytest.warns(ud.DataWarning, match="skipped"):
        assert actions(tmp_path, missing="skip") == [5]


def test_a_gzipped_shard_opens_once_it_is_unpacked(tmp_path):
    file = with_key(tmp_path, tensor(), ACTIONS) / "toy-train.tfrecord-00000-of-00001"
    file.write_bytes(gzip.compress(file.read_bytes()))
    with pytest.raises(ud.UnknownFormatError, match="unpack it"):
        ud.open_dataset(tmp_path)
    file.write_bytes(gzip.decompress(file.read_bytes()))
    assert actions(tmp_path) == ACTIONS
