import hashlib
import warnings

import numpy as np
import pytest
from every_storage import LENGTHS, check_steps, record
from helpers import CAMERA, assert_same, frame_numbers, numbered_frames, write_lerobot

import uniframe_data as ud
from uniframe_data.storages.video._session import Session


def digest(root):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def frames_encoded(monkeypatch):
    """Each frame that reaches an encoder, but for the blank one that tries it out."""
    seen, encode = [], Session.encode
    monkeypatch.setattr(
        Session, "encode", lambda s, x: seen.extend([1] * (x is not None and int(x.any()))) or encode(s, x)
    )
    return seen


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_video_is_copied(tmp_path, version, frames_encoded):
    write_lerobot(tmp_path / "source", version)
    before, source = digest(tmp_path / "source"), ud.open_dataset(tmp_path / "source")
    reports = {report.key: report for report in ud.convert_dataset(tmp_path / "source", tmp_path / "new")}
    result = ud.open_dataset(tmp_path / "new")
    assert_same(result[:], source[:])
    assert result.space == source.space and result.episodes.metadata(1) == source.episodes.metadata(1)
    assert reports[CAMERA].copied and not frames_encoded and digest(tmp_path / "source") == before


def test_merging_twice_and_dropping(tmp_path, frames_encoded):
    for number in range(3):
        with ud.DatasetWriter(tmp_path / str(number), 30, storage={"cam": "video"}) as writer:
            for first in range(number * 40, number * 40 + 40, 10):
                writer.add_episode({"n": np.arange(first, first + 10), "cam": numbered_frames(10, first)})
    frames_encoded.clear()
    ud.convert_dataset([tmp_path / name for name in "201"], tmp_path / "a")
    ud.convert_dataset([tmp_path / "a", tmp_path / "0"], tmp_path / "b", drop_episodes=[0, 5, 15])
    rows = ud.open_dataset(tmp_path / "b")[:]
    assert rows["n"].tolist() == [*range(90, 120), *range(10), *range(20, 80), *range(30)] and not frames_encoded
    assert_same(frame_numbers(rows["cam"]), rows["n"])
    before = digest(tmp_path)
    with pytest.raises(IndexError, match="13 episodes"):
        ud.convert_dataset(tmp_path / "b", tmp_path / "c", drop_episodes=[14])
    with pytest.raises(ValueError, match="never written"):
        ud.convert_dataset(tmp_path / "b", tmp_path / "b" / "inner")
    with pytest.raises(FileExistsError):
        ud.convert_dataset(tmp_path / "b", tmp_path / "a")
    assert digest(tmp_path) == before


def test_every_storage_converts_exactly(tmp_path):
    source = ud.open_dataset(record(tmp_path / "source"), allow_pickle=True)
    ud.convert_dataset(tmp_path / "source", tmp_path / "new", allow_pickle=True)
    result = ud.open_dataset(tmp_path / "new", allow_pickle=True)
    check_steps(result[:], 0, sum(LENGTHS))
    assert_same(result.exclude("object")[:], source.exclude("object")[:])


def test_the_reported_psnr_is_the_measured_one(tmp_path):
    frames = numbered_frames(20)
    (report,) = ud.convert_dataset(ud.from_arrays({"cam": frames}), tmp_path, storage={"cam": "video"})
    error = np.square(ud.open_dataset(tmp_path)[:]["cam"].astype(float) - frames).mean()
    assert report.psnr == pytest.approx(10 * np.log10(255**2 / error))
    assert report.bytes_before == frames.nbytes > report.bytes_after > 0


def test_a_stopped_conversion_resumes(tmp_path):
    seen, fails = [], True

    def watch(rows):
        if fails and 25 in rows["n"]:
            raise KeyboardInterrupt
        seen.extend(rows["n"].tolist())
        return rows

    source = ud.from_arrays({"n": np.arange(40), "cam": numbered_frames(40)}, [10] * 4).map(watch)
    with pytest.raises(KeyboardInterrupt):
        ud.convert_dataset(source, tmp_path, storage={"cam": "image"})
    with pytest.warns(ud.DataWarning, match="stopped after 2 of 4"):
        ud.open_dataset(tmp_path)
    seen, fails = [], False
    ud.convert_dataset(source, tmp_path, storage={"cam": "image"})
    assert 15 not in seen
    assert_same(ud.open_dataset(tmp_path)[:], source[:])


def test_real_datasets_convert_exactly(real_data, tmp_path):
    paths = [*real_data.glob("lerobot/*"), *real_data.glob("robomimic_hdf5/*"), *real_data.glob("video/*/*")]
    for number, path in enumerate(paths):
        with warnings.catch_warnings(action="ignore", category=ud.DataWarning):
            source = ud.open_dataset(path)
            ud.convert_dataset(path, tmp_path / str(number))
        rows = np.random.default_rng(0).integers(0, len(source), 8)
        assert_same(ud.open_dataset(tmp_path / str(number))[rows], source[rows], path.name)
