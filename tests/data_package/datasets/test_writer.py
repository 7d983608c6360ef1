import json
import threading
from collections import UserDict
from types import MappingProxyType

import av
import h5py
import numpy as np
import pytest
from every_storage import LENGTHS, check_steps, record, steps
from helpers import assert_same, decode_image, decode_in_order, frame_numbers, numbered_frames, run_python

import uniframe_data as ud
import uniframe_interface as ui
from uniframe_data.storages._spec import NAMES


def numbers_in(path):
    dataset = ud.open_dataset(path)
    return [dataset.episode(number)[:]["n"].tolist() for number in range(len(dataset.episodes))]


def test_every_storage_reads_back(tmp_path, backend):
    dataset = ud.open_dataset(record(tmp_path), backend, allow_pickle=True)
    assert dataset.episodes.lengths.tolist() == LENGTHS
    check_steps(dataset.exclude("object", "cloud")[:], 0, sum(LENGTHS))
    check_steps(dataset.to("numpy")[4:11], 4, 7)
    with pytest.raises(TypeError):
        dataset.select("n")[0] = {"n": 1}


def test_the_files_read_without_uniframe(tmp_path):
    record(tmp_path, ["n", "hdf5", "png", "h264"])
    manifest, expected = json.loads((tmp_path / "uniframe.json").read_text()), steps(0, sum(LENGTHS))
    folders = {part["path"][0]: tmp_path / "columns" / part["folder"] for part in manifest["columns"]["state"]["parts"]}
    assert np.load(tmp_path / "episodes/lengths.npy").tolist() == LENGTHS
    assert_same(np.load(folders["n"] / "rows.npy")[: manifest["steps"]], expected["n"])
    with h5py.File(folders["hdf5"] / "000001.h5") as file:
        assert_same(file["rows"][:], expected["hdf5"][3:12])
    offset, size = np.load(folders["png"] / "index.npy")[5].item()
    assert_same(decode_image((folders["png"] / "rows.bin").read_bytes()[offset : offset + size]), expected["png"][5])
    assert_same(decode_in_order(folders["h264"] / "000000.mp4"), ud.open_dataset(tmp_path)[:]["h264"])


def test_streams_discarding_and_leaving_the_block(tmp_path):
    with ud.DatasetWriter(tmp_path, storage={"cam": "video"}) as writer:
        for n in range(9):
            writer.add({"n": n, "cam": numbered_frames(1, n)[0]}, stream=n % 3)
        writer.end_episode(stream=2)
        writer.discard_episode(stream=1)
        assert numbers_in(tmp_path) == [[2, 5, 8]]
        with pytest.raises(ValueError, match="no steps"):
            writer.end_episode(stream=1)
    with pytest.raises(ZeroDivisionError), ud.DatasetWriter(tmp_path, mode="append") as writer:
        writer.add_episode({"n": [20], "cam": numbered_frames(1, 20)}, wait=False)
        writer.add({"n": 30, "cam": numbered_frames(1, 30)[0]})
        raise ZeroDivisionError
    assert numbers_in(tmp_path) == [[2, 5, 8], [0, 3, 6], [20]]
    assert frame_numbers(ud.open_dataset(tmp_path)[:]["cam"]).tolist() == [2, 5, 8, 0, 3, 6, 20]
    with pytest.raises(ValueError, match="closed"):
        writer.add({})


def test_a_row_is_copied_before_add_returns(tmp_path, backend):
    buffer = np.zeros((48, 96, 3), np.uint8)
    with ud.DatasetWriter(tmp_path, storage="video") as writer:
        for frame in numbered_frames(30):
            buffer[...] = frame
            writer.add({"cam": buffer if backend == "jax" else ui.get_backend(backend).from_numpy(buffer)})
    assert frame_numbers(ud.open_dataset(tmp_path)[:]["cam"]).tolist() == list(range(30))


def test_threads_record_their_own_streams(tmp_path):
    def work(stream):
        for n in range(stream * 100, stream * 100 + 40):
            writer.add({"n": n}, stream)
            if n % 10 == 9:
                writer.end_episode(stream=stream, wait=n % 20 == 9)

    with ud.DatasetWriter(tmp_path) as writer:
        threads = [threading.Thread(target=work, args=(stream,)) for stream in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert sorted(numbers_in(tmp_path)) == [list(range(n, n + 10)) for n in range(0, 400, 10) if n % 100 < 40]


GOOD = {"x": np.zeros(17, np.float32), "k": np.uint8(1), "sub": {"text": "a"}}


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"x": np.zeros(1)}, "x"),
        ({"x": np.zeros((1, 17))}, "x"),
        ({"x": None}, "x"),
        ({"x": np.full(17, 1e300)}, "x"),
        ({"k": 2.7}, "k"),
        ({"k": 256}, "k"),
        ({"k": -1}, "k"),
        ({"k": "1"}, "k"),
        ({"sub": {}}, "sub/text"),
        ({"sub": {"text": 3}}, "sub/text"),
        ({"sub": {"text": "\ud800"}}, "sub/text"),
        ({"more": 1}, "more"),
    ],
)
def test_a_bad_row_is_refused_whole(tmp_path, change, key):
    with ud.DatasetWriter(tmp_path) as writer:
        writer.add(GOOD)
        with pytest.raises(ValueError, match=f"'{key}'"):
            writer.add(GOOD | change)
        writer.add(GOOD | {"k": 2.0, "x": np.full(17, 0.1)})
    rows = ud.open_dataset(tmp_path)[:]
    assert rows["k"].tolist() == [1, 2] and rows["x"][1, 0] == np.float32(0.1)


def test_the_first_row_sets_the_space_and_nothing_is_guessed(tmp_path):
    row = {"reward": 0, "a": np.arange(2 * 64 * 64, dtype=np.uint8).reshape(2, 64, 64), "done": False, "a/b": 1.5}
    with ud.DatasetWriter(tmp_path) as writer:
        writer.add(row)
        writer.add(row | {"reward": 0.25})
    assert_same(ud.open_dataset(tmp_path)[1], row | {"reward": np.float32(0.25)})


def test_a_second_writer_and_a_used_path_are_refused(tmp_path):
    code = """
        import sys, uniframe_data as ud
        try: ud.DatasetWriter(sys.argv[1], mode="append")
        except ud.WriteError as error: print(error)
    """
    with ud.DatasetWriter(tmp_path / "a") as writer:
        writer.add_episode({"n": [1]})
        assert "another DatasetWriter" in run_python(code, tmp_path / "a")
        with pytest.raises(ud.WriteError, match="another DatasetWriter"):
            ud.DatasetWriter(tmp_path / "a", mode="append")
    for path in (tmp_path / "a", tmp_path):
        with pytest.raises(FileExistsError):
            ud.DatasetWriter(path)
    with pytest.raises(ValueError, match="cannot change"):
        ud.DatasetWriter(tmp_path / "a", storage="hdf5", mode="append")
    assert numbers_in(tmp_path / "a") == [[1]]


def test_objects_need_permission(tmp_path):
    record(tmp_path, ["n", "object"])
    with pytest.raises(ud.UniframeError, match=r"'object'.*allow_pickle"):
        ud.open_dataset(tmp_path)
    assert len(ud.open_dataset(tmp_path, keys="n")) == sum(LENGTHS) and ud.verify_dataset(tmp_path) == []


def test_metadata_keeps_its_types(tmp_path):
    metadata = {"seed": 2**63 + 1, "nan": float("inf"), "raw": b"\xff", "pair": (1, "é"), "$x": {3: None}}
    with ud.DatasetWriter(tmp_path, metadata=metadata) as writer:
        writer.add({"n": 1})
        with pytest.raises(TypeError, match="metadata"):
            writer.end_episode({"bad": object()})
        writer.end_episode(metadata)
    dataset = ud.open_dataset(tmp_path)
    assert dataset.episodes.metadata(0) == metadata and metadata.items() <= dataset.metadata.items()


def test_episodes_share_files(tmp_path):
    with ud.DatasetWriter(tmp_path, storage={"cam": "video", "png": "image", "z": "compressed"}) as writer:
        for n in range(300):
            frames = numbered_frames(2, 2 * n, (16, 96))
            writer.add_episode({"cam": frames, "png": frames, "z": frames, "n": [n, n]}, wait=False)
    assert sum(path.is_file() for path in tmp_path.rglob("*")) < 20
    assert frame_numbers(ud.open_dataset(tmp_path)[::-1]["cam"]).tolist() == list(range(600))[::-1]
    with av.open(str(next(tmp_path.rglob("*.mp4")))) as container:
        assert np.diff([frame.time for frame in container.decode()]) == pytest.approx(1 / 30)


def test_memory_does_not_grow_with_the_episode(tmp_path):
    code = """
        import sys, numpy as np, psutil, uniframe_data as ud
        frame = np.random.default_rng(0).integers(0, 255, (128, 128, 3), np.uint8)
        with ud.DatasetWriter(sys.argv[1], storage={"z": "compressed"}) as writer:
            for step in range(9000):
                writer.add({"raw": frame, "z": frame + np.uint8(step % 255)})
                if step in (1000, 8999): print(psutil.Process().memory_info().rss)
            writer.discard_episode()
    """
    early, late = map(int, run_python(code, tmp_path).split())
    assert late - early < 100e6  # 790 MB were added in between.


def test_a_setting_that_would_have_no_effect_is_refused(tmp_path):
    class Recorder(ud.DatasetWriter):
        def __init__(self, path, fps):
            self.fps = fps
            super().__init__(path, fps)

    with ud.DatasetWriter(tmp_path / "a") as writer:
        with pytest.raises(AttributeError, match="pass fps="):
            writer.fps = 60
        with pytest.warns(UserWarning, match="'task'.*metadata"):
            writer.task = "pick"
    with Recorder(tmp_path / "b", 60):
        assert ud.open_dataset(tmp_path / "b").metadata["fps"] == 60
    with pytest.raises(AttributeError, match="pass level="):
        ud.CompressedStorage.create(ui.DiscreteSpace(2)).level = 9


@pytest.mark.parametrize("name", ["tensor", "hdf5", "image", "video", "compressed", "object", "flattened"])
def test_an_unknown_storage_option_is_refused(name):
    with pytest.raises(TypeError, match=r"qualty.*the options are"):
        NAMES[name].spec(qualty=3)


def test_rows_may_be_any_mapping_and_may_be_reused(tmp_path):
    cloud, notes = np.zeros(2, np.float32), []
    space = ui.DictSpace({"sub": ui.DictSpace({"cloud": ui.RaggedSpace(ui.BoxSpace(0, 9))}), "notes": ui.ObjectSpace()})
    with ud.DatasetWriter(tmp_path, space=space, storage={"sub": "hdf5", "notes": "object"}) as writer:
        for n in range(3):
            cloud[:] = n
            notes.append(n)
            writer.add(MappingProxyType({"sub": UserDict(cloud=cloud), "notes": notes}))
    rows = ud.open_dataset(tmp_path, allow_pickle=True)[:]
    assert [item.tolist() for item in rows["sub"]["cloud"]] == [[0, 0], [1, 1], [2, 2]]
    assert rows["notes"].tolist() == [[0], [0, 1], [0, 1, 2]]


def test_a_torch_tensordict_is_a_row(tmp_path):
    tensordict = pytest.importorskip("tensordict")
    rows = tensordict.TensorDict({"n": np.arange(3), "obs": {"x": np.arange(3.0)}}, [3])
    with ud.DatasetWriter(tmp_path / "steps", storage={"obs": "compressed"}) as writer:
        for row in rows:
            writer.add(row)
    with ud.DatasetWriter(tmp_path / "whole") as writer:
        writer.add_episode(rows, wait=False)
        rows.zero_()
    for name in ("steps", "whole"):
        assert_same(ud.open_dataset(tmp_path / name)[:], {"n": np.arange(3), "obs": {"x": np.arange(3.0)}})


@pytest.mark.parametrize(("first", "second"), [({"$schema": 1}, {"b": 2}), ({"b": 2}, {"$schema": 1})])
def test_appending_joins_metadata_with_any_names(tmp_path, first, second):
    for mode, metadata in (("create", first), ("append", second)):
        with ud.DatasetWriter(tmp_path, mode=mode, metadata=metadata) as writer:
            writer.add({"n": 1})
    stored = ud.open_dataset(tmp_path).metadata
    assert {name: stored[name] for name in stored.keys() - {"format", "version", "fps"}} == first | second


def test_metadata_that_is_none_takes_the_default(tmp_path):
    with ud.DatasetWriter(tmp_path) as writer:
        for success in (True, None):
            writer.add_episode({"n": np.arange(1)}, {"success": success})
    assert ud.open_dataset(tmp_path).with_metadata("success", default=False)[:]["success"].tolist() == [True, False]


def test_a_video_size_that_cannot_apply_is_not_passed_over(demo_dataset):
    with pytest.warns(ud.DataWarning, match="video_size= has no effect"):
        ud.open_dataset(demo_dataset, video_size=(8, 8))
