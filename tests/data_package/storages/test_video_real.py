"""Real videos and real LeRobot sets, in random order, against a sequential decode."""

import json
import zlib

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import host

import uniframe_data as ud


def fingerprints(frames):
    return [(frame.shape, zlib.crc32(np.ascontiguousarray(frame))) for frame in frames]


def shown(frame):
    """Before 17, PyAV converts by a frame's own matrix and range only if it is told them."""
    tags = {}
    if int(av.__version__.partition(".")[0]) < 17:
        tags = {"src_colorspace": frame.colorspace, "src_color_range": frame.color_range, "dst_color_range": 2}
        tags["dst_colorspace"] = 7
    return np.rot90(frame.to_ndarray(format="rgb24", **tags), frame.rotation // 90)


def sequential_decode(path):
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        return fingerprints(map(shown, container.decode(video=0)))


def check_random_order(dataset, key, expected, batch_size, singles):
    assert len(dataset) == len(expected)
    order = np.random.default_rng(0).permutation(len(expected))
    for rows in [*np.split(order, range(batch_size, len(order), batch_size)), *order[:singles, None]]:
        assert fingerprints(host(dataset[rows][key])) == [expected[row] for row in rows]


@pytest.fixture(scope="module")
def videos(real_data):
    paths = [path for path in real_data.rglob("*") if path.suffix in (".mp4", ".mov", ".mkv", ".webm", ".avi")]
    paths = [path for path in paths if "lerobot" not in path.relative_to(real_data).parts]
    assert len(paths) >= 20
    return {path: sequential_decode(path) for path in sorted(paths)}


def test_real_videos(videos):
    for path, expected in videos.items():
        dataset = ud.open_dataset(path)
        assert dataset.keys() == ["video"] and dataset.episodes.lengths.tolist() == [len(expected)]
        check_random_order(dataset, "video", expected, len(expected), singles=6)


def test_real_videos_in_each_framework(videos, backend):
    for path, expected in videos.items():
        rows = np.random.default_rng(0).permutation(min(8, len(expected)))
        assert fingerprints(host(ud.open_dataset(path, backend)[rows]["video"])) == [expected[row] for row in rows]


@pytest.mark.filterwarnings("ignore::uniframe_data.DataWarning")  # Some of these sets have wrong totals.
def test_real_lerobot_sets(real_data):
    cameras = 0
    for root in sorted((real_data / "lerobot").iterdir()):
        for key, feature in json.loads((root / "meta/info.json").read_text())["features"].items():
            paths = sorted(path for path in root.rglob("*.mp4") if key in path.parts)
            if feature["dtype"] != "video" or not paths:
                continue
            tables = sorted((root / "data").rglob("*.parquet"))
            expected = []
            for path, table in zip(paths, tables, strict=True):
                expected += sequential_decode(path)[: pq.read_metadata(table).num_rows]
            check_random_order(ud.open_dataset(root, keys=[key]), key, expected, 512, singles=12)
            cameras += 1
    assert cameras >= 3
