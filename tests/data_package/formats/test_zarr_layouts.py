"""zarr arrays of every layout read as the zarr package reads them."""

import json
import os
import pickle
import random
import shutil
import sys
import zipfile

import numpy as np
import pytest
from helpers import decode_image, encode_image, numbered_frames, objects

import uniframe_data as ud

zarr = pytest.importorskip("zarr")
numcodecs = pytest.importorskip("numcodecs")
pytestmark = pytest.mark.filterwarnings("ignore:::zarr", "ignore:Combining a", "ignore:Numcodecs codecs")
IS_ZARR_3 = int(zarr.__version__.partition(".")[0]) >= 3
needs_zarr_3 = pytest.mark.skipif(not IS_ZARR_3, reason="only zarr 3 writes format 3")
VERSIONS = [2, pytest.param(3, marks=needs_zarr_3)]
STEPS = 6
VALUES = np.arange(1, 25, dtype=np.float32).reshape(STEPS, 4)
FILLS = {"f": [0, -0.0, 1.5, np.nan, -np.inf], "c": [0, 1 + 2j], "b": [False, True], "i": [0, -3], "u": [0, 7]}


def create(group, name, shape, dtype, **options):
    if IS_ZARR_3:
        return group.create_array(name, shape=shape, dtype=dtype, **options)
    if "compressors" in options:
        options["compressor"] = options.pop("compressors")
    if "chunk_key_encoding" in options:
        options["dimension_separator"] = options.pop("chunk_key_encoding")["separator"]
    return group.create(name, shape=shape, dtype=dtype, **options)


def new_store(path, version, **options):
    """A store of two episodes, whose `action` has these options."""
    root = zarr.open_group(path, mode="w", **({"zarr_format": version} if IS_ZARR_3 else {}))
    create(root, "meta/episode_ends", (2,), "i8")[:] = [2, STEPS]
    create(root, "data/action", VALUES.shape, VALUES.dtype, **{"chunks": (2, 4)} | options)[:] = VALUES
    return root


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def layout_2(rng, dtype, rank):
    compressors = [None, numcodecs.Blosc(shuffle=2), numcodecs.Zstd(), numcodecs.Zlib(), numcodecs.LZ4()]
    filters = [None, None, [numcodecs.Delta(dtype.str)] if dtype.kind in "iu" and dtype.isnative else None]
    return {
        "compressors": rng.choice(compressors),
        "filters": rng.choice(filters),
        "order": rng.choice("CF"),
        "chunk_key_encoding": {"name": "v2", "separator": rng.choice("./")},
    }


def chain_3(rng, chunk, depth=0):
    """Filters, a serializer and compressors. The serializer may be a shard with a chain of its own."""
    from zarr import codecs

    orders = [rng.sample(range(len(chunk)), len(chunk)) for _ in range(rng.choice([0, 0, 0, 1, 1, 2]))]
    compressors = [codecs.BloscCodec(), codecs.GzipCodec(), codecs.ZstdCodec(checksum=True), codecs.Crc32cCodec()]
    compressors = rng.sample(compressors, rng.choice([0, 0, 1, 2]))
    serializer = codecs.BytesCodec(endian=rng.choice(["little", "big"]))
    if depth < 2 and rng.random() < 0.5:
        inner = (
            rng.choice([(1,) * len(chunk), (min(chunk),) * len(chunk)]) if len(set(chunk)) == 1 else (2,) * len(chunk)
        )
        filters, within, after = chain_3(rng, inner, depth + 1)
        index = [codecs.BytesCodec(endian=rng.choice(["little", "big"])), codecs.Crc32cCodec()][: rng.randint(1, 2)]
        serializer = codecs.ShardingCodec(
            chunk_shape=inner,
            codecs=[*filters, within, *after],
            index_codecs=index,
            index_location=rng.choice(["start", "end"]),
        )
        if rng.random() < 0.5:
            return [], serializer, []
    return [codecs.TransposeCodec(order=order) for order in orders], serializer, compressors


@pytest.mark.parametrize("version", VERSIONS)
def test_generated_layouts_equal_zarr(tmp_path, version):
    rng = random.Random(version)
    root = new_store(tmp_path / "a.zarr", version)
    expected = {}
    for number in range(int(os.environ.get("UNIFRAME_FUZZ_TRIALS", 40))):
        shape = (STEPS, *(rng.randint(1, 3) for _ in range(rng.randint(0, 2))))
        dtype = np.dtype(rng.choice(["u1", "i2", "u8", "f2", "f4", "f8", "?", "c8"]))
        options = {"chunks": (rng.choice([4, 6]), *(rng.choice([2, 4]) for _ in shape[1:]))}
        if version == 2:
            dtype = dtype.newbyteorder(rng.choice("=>"))
            options |= layout_2(rng, dtype, len(shape))
        else:
            options["filters"], options["serializer"], options["compressors"] = chain_3(rng, options["chunks"])
            options["chunk_key_encoding"] = {"name": rng.choice(["default", "v2"]), "separator": rng.choice("./")}
        array = create(root, f"data/x{number}", shape, dtype, fill_value=rng.choice(FILLS[dtype.kind]), **options)
        written = rng.choice([STEPS, STEPS, 2])
        array[:written] = np.random.default_rng(number).integers(0, 9, shape).astype(dtype)[:written]
        expected[f"x{number}"] = array[:].astype(dtype.newbyteorder("="))
    rows = np.array([5, 0, 3, 3, 1, 2, 4])
    found = pickle.loads(pickle.dumps(ud.open_dataset(tmp_path / "a.zarr", fill_missing_chunks=True)))[rows]
    for name, values in expected.items():
        assert found[name].dtype == values.dtype and found[name].shape == values[rows].shape
        assert found[name].tobytes() == values[rows].tobytes(), name


@needs_zarr_3
def test_only_unknown_codecs_need_the_package(tmp_path, monkeypatch):
    root = new_store(tmp_path, 3, shards=(4, 4))
    shards = zarr.codecs.ShardingCodec(chunk_shape=(1, 4))
    root.create_array("data/state", data=VALUES, chunks=(2, 4), serializer=shards)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "zarr", None)
        with pytest.warns(ud.DataWarning, match="'state' is left out.*install the package zarr"):
            assert np.array_equal(ud.open_dataset(tmp_path)[:]["action"], VALUES)
    assert np.array_equal(ud.open_dataset(tmp_path)[:]["state"], VALUES)
    (tmp_path / "data/state/c/0/0").write_bytes(b"damaged")
    with pytest.raises(ud.CorruptDataError, match="c/0/0"):
        ud.open_dataset(tmp_path)[0]
    (tmp_path / "data/state/c/0/0").unlink()
    with pytest.raises(ud.MissingFileError, match="fill_missing_chunks"):
        ud.open_dataset(tmp_path)


@needs_zarr_3
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"codecs": [{"name": "bytes"}, {"name": "unheard"}]}, "unheard"),
        ({"codecs": [{"name": "bytes"}, {"name": "numcodecs.pickle"}]}, "could run any code"),
        ({"storage_transformers": [{"name": "unheard"}]}, "storage_transformers"),
        ({"chunk_grid": {"name": "rectilinear", "configuration": {}}}, "rectilinear"),
        ({"data_type": {"name": "numpy.datetime64", "configuration": {"unit": "s"}}}, "datetime64"),
    ],
)
def test_an_unknown_feature_costs_its_key(tmp_path, changes, message):
    new_store(tmp_path, 3).create_array("data/odd", data=VALUES)
    edit(tmp_path / "data/odd/zarr.json", **changes)
    with pytest.warns(ud.DataWarning, match=f"'odd' is left out.*{message}"):
        assert ud.open_dataset(tmp_path).keys() == ["action"]


@pytest.mark.parametrize("changes", [{"dtype": [["a", "<f4"]]}, {"dtype": "|O", "filters": [{"id": "pickle"}]}])
def test_records_and_objects_cost_their_key(tmp_path, changes):
    create(new_store(tmp_path, 2), "data/odd", (STEPS,), "f4")[:] = 1
    edit(tmp_path / "data/odd/.zarray", **changes)
    with pytest.warns(ud.DataWarning, match="'odd' is left out"):
        assert ud.open_dataset(tmp_path).keys() == ["action"]


def test_a_codec_of_imagecodecs_gets_its_settings(tmp_path):
    imagecodecs = pytest.importorskip("imagecodecs")
    new_store(tmp_path, 2, chunks=VALUES.shape)
    edit(tmp_path / "data/action/.zarray", compressor={"id": "imagecodecs_bitshuffle", "itemsize": 4})
    (tmp_path / "data/action/0.0").write_bytes(imagecodecs.bitshuffle_encode(VALUES.tobytes(), itemsize=4))
    assert np.array_equal(ud.open_dataset(tmp_path)[:]["action"], VALUES)


def create_variable(root, name, items):
    is_text = isinstance(items[0], str)
    if IS_ZARR_3:
        options = {"dtype": str if is_text else zarr.dtype.VariableLengthBytes()}
    else:
        options = {"dtype": object, "object_codec": numcodecs.VLenUTF8() if is_text else numcodecs.VLenBytes()}
    create(root, name, (STEPS,), chunks=(4,), **options)[:] = objects(items)


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize("version", VERSIONS)
def test_text(tmp_path, version):
    root = new_store(tmp_path, version)
    words = ["pick ✓", "", "a", "b", "c", "place"]
    encoded = [word.encode() for word in words]
    create_variable(root, "data/text", words)
    create_variable(root, "data/bytes", encoded)
    create(root, "data/fixed", (STEPS,), "U6")[:] = np.array(words)
    create(root, "data/fixed_bytes", (STEPS,), "S9")[:] = np.array(encoded)
    rows = ud.open_dataset(tmp_path)[:]
    assert [rows[key].tolist() for key in ("text", "bytes", "fixed", "fixed_bytes")] == [words] * 4


def test_arrays_of_any_length(tmp_path):
    create(new_store(tmp_path, 2), "data/points", (STEPS,), "i2", chunks=(STEPS,), compressors=None)
    codec = numcodecs.VLenArray("<i2")
    edit(tmp_path / "data/points/.zarray", dtype="|O", filters=[codec.get_config()])
    (tmp_path / "data/points/0").write_bytes(codec.encode(objects(np.arange(n, dtype="i2") for n in range(STEPS))))
    assert [row.tolist() for row in ud.open_dataset(tmp_path)[:]["points"]] == [list(range(n)) for n in range(STEPS)]


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_other_zip_methods(tmp_path, method):
    new_store(tmp_path / "a.zarr", 2)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as archive:
        for path in (tmp_path / "a.zarr").rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
    assert np.array_equal(ud.open_dataset(tmp_path / "a.zip")[:]["action"], VALUES)


@pytest.mark.parametrize("change", ["rewritten", "older copy", "swapped", "removed"])
def test_chunks_that_change_under_a_reader(tmp_path, change):
    new_store(tmp_path / "older", 2)["data/action"][:] = -VALUES
    for path in (tmp_path / "older").rglob("*"):
        os.utime(path, (1, 1))
    new_store(tmp_path / "a", 2)
    dataset = ud.open_dataset(tmp_path / "a", fill_missing_chunks=True)
    chunk = tmp_path / "a/data/action/1.0"
    # A file system's clock is coarse, and the change must come after the opening by that clock.
    written = max(path.stat().st_ctime_ns for path in (tmp_path / "a").rglob("*"))
    while tmp_path.stat().st_ctime_ns <= written:
        os.utime(tmp_path)
    if change == "swapped":
        (tmp_path / "a").rename(tmp_path / "b")
        (tmp_path / "older").rename(tmp_path / "a")
    elif change == "removed":
        chunk.unlink()
    else:
        (shutil.copyfile if change == "rewritten" else shutil.copy2)(tmp_path / "older/data/action/1.0", chunk)
    with pytest.raises(ud.CorruptDataError, match="has changed since it was opened"):
        dataset[:]
    again = ud.open_dataset(tmp_path / "a", fill_missing_chunks=True)[:]["action"]
    assert np.array_equal(again, zarr.open_group(tmp_path / "a", mode="r")["data/action"][:])


def test_a_new_link_or_mode_is_no_change(tmp_path):
    new_store(tmp_path / "a", 2)
    dataset = ud.open_dataset(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=os.link)
    assert np.array_equal(dataset[:]["action"], VALUES)


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize("version", VERSIONS)
def test_rows_that_are_image_files(tmp_path, version):
    root = new_store(tmp_path, version)
    jpegs = [encode_image(frame, "JPEG") for frame in numbered_frames(STEPS)]
    create_variable(root, "data/jpeg", jpegs)
    create_variable(root, "data/png", [encode_image(frame) for frame in numbered_frames(STEPS)])
    create_variable(root, "data/other", [b"\xff\xfe"] * STEPS)
    with pytest.warns(ud.DataWarning, match="'other' is left out"):
        rows = ud.open_dataset(tmp_path, episodes=[1])[::-1]
    assert np.array_equal(rows["jpeg"], np.stack([decode_image(data) for data in jpegs])[:1:-1])
    assert np.array_equal(rows["png"], numbered_frames(STEPS)[:1:-1])
