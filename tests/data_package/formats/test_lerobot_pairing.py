"""A row gets the frame at its timestamp. Each frame carries its number, so the expected ones are written out."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import CAMERA, frame_numbers, numbered_frames, write_lerobot, write_video

import uniframe_data as ud

from .test_lerobot import edit_episodes


def set_columns(root, **columns):
    """Replaces columns of the only table. None removes one."""
    (path,) = root.glob("data/*/*.parquet")
    table = pq.read_table(path)
    table = table.drop_columns([name for name in columns if name in table.column_names])
    for name, values in columns.items():
        if values is not None:
            table = table.append_column(name, values if isinstance(values, pa.Array) else pa.array(values))
    pq.write_table(table, path)


def set_video(root, count, rate, times=None):
    (path,) = root.rglob("*.mp4")
    write_video(path, numbered_frames(count), options={"g": "2", "preset": "ultrafast"}, rate=rate, times=times)


def set_times(root, begins, ends):
    def change(rows):
        for row, begin, end in zip(rows, begins, ends, strict=True):
            row |= {f"videos/{CAMERA}/from_timestamp": begin, f"videos/{CAMERA}/to_timestamp": end}

    edit_episodes(root, change)


def shown(root, remark=None, **options):
    """The numbers of the frames. A warning is an error, unless it is the one expected."""
    with warnings.catch_warnings() if remark is None else pytest.warns(ud.DataWarning, match=remark):
        dataset = ud.open_dataset(root, **options)
    return frame_numbers(dataset[:][CAMERA]).tolist()


# The rows' timestamps at 10 fps; the video's frames, rate and times; the expected frames; the expected warning.
CASES = {
    "faster": ([0, 0.1, 0.2, 0.3], (12, 30), [0, 3, 6, 9], None),
    "faster by no whole factor": ([0, 0.1, 0.2, 0.3], (9, 24), [0, 2, 5, 7], "nearest"),
    "slower": ([0, 0.1, 0.2, 0.3], (2, 5), [0, 0, 1, 1], "repeat"),
    "dropped rows": ([0, 0.1, 0.4, 0.6], (7, 10), [0, 1, 4, 6], None),
    "trimmed start": ([0.3, 0.4, 0.5, 0.6], (7, 10), [3, 4, 5, 6], None),
    "rows out of order": ([0.2, 0, 0.3, 0.1], (4, 10), [2, 0, 3, 1], None),
    "jitter": ([0.004, 0.097, 0.21, 0.295], (4, 10), [0, 1, 2, 3], None),
    "variable rate": ([0, 0.1, 0.2, 0.3], (7, 30, [0, 1, 3, 6, 7, 8, 9]), [0, 2, 3, 6], None),
    "dropped frame": ([0, 0.1, 0.2, 0.3], (3, 10, [0, 1, 3]), [0, 1, 1, 2], "repeat"),
    "late video": ([0, 0.1, 0.2, 0.3], (12, 30, range(60, 72)), [0, 3, 6, 9], None),
    "one period late": ([0.1, 0.2, 0.3, 0.4], (4, 10), [0, 1, 2, 3], "paired in order"),
    "wrong rate in the video": ([0, 0.1, 0.2, 0.3], (4, 30), [0, 1, 2, 3], "paired in order"),
    "constant": ([0, 0, 0, 0], (4, 10), [0, 1, 2, 3], "not usable"),
    "another clock": ([500, 500.1, 500.2, 500.3], (12, 30), [0, 3, 6, 9], "first row"),
    "no timestamps": (None, (12, 30), [0, 3, 6, 9], None),
}


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("case", CASES)
def test_a_row_gets_the_frame_at_its_timestamp(tmp_path, version, case):
    times, video, expected, remark = CASES[case]
    write_lerobot(tmp_path, version, [4], fps=10)
    set_columns(tmp_path, timestamp=None if times is None else np.float32(times))
    set_video(tmp_path, *video)
    if version == "v3.0":
        set_times(tmp_path, [0.0], [0.7])
    assert shown(tmp_path, remark or ("is in no table" if times is None else None)) == expected


def test_rows_after_the_end_of_the_video_are_an_error(tmp_path):
    write_lerobot(tmp_path, lengths=[4], fps=10)
    set_video(tmp_path, 7, 30)
    with pytest.raises(ud.CorruptDataError, match="7 frames, but its table needs 10"):
        ud.open_dataset(tmp_path)


def test_episodes_share_a_faster_video(tmp_path):
    write_lerobot(tmp_path, "v3.0", [3, 2, 2], fps=10, per_file=3)
    set_video(tmp_path, 21, 30)
    assert shown(tmp_path) == list(range(0, 21, 3))
    assert shown(tmp_path, episodes=[2, 1]) == [15, 18, 9, 12]


def test_an_episode_never_shows_a_frame_of_its_neighbour(tmp_path):
    write_lerobot(tmp_path, "v3.0", [3, 3], fps=10)
    set_columns(tmp_path, timestamp=np.float32([0.1, 0.2, 0.3] * 2))
    assert shown(tmp_path, "paired in order") == list(range(6))


def test_float32_times_late_in_a_long_file(tmp_path):
    write_lerobot(tmp_path, "v3.0", [3, 3])
    late = 30 * 20_000 + 1
    set_video(tmp_path, 6, 30, [0, 1, 2, late, late + 1, late + 2])
    set_times(tmp_path, [0.0, float(np.float32(late / 30))], [0.1, float(np.float32((late + 3) / 30))])
    assert shown(tmp_path) == list(range(6))


@pytest.mark.parametrize("to", ["uniframe", "lerobot"])
@pytest.mark.parametrize("case", ["faster", "slower", "dropped rows", "rows out of order"])
def test_a_conversion_keeps_the_pairing(tmp_path, to, case):
    times, video, expected, _ = CASES[case]
    write_lerobot(tmp_path / "source", lengths=[4], fps=10)
    set_columns(tmp_path / "source", timestamp=np.float32(times))
    set_video(tmp_path / "source", *video)
    with warnings.catch_warnings(action="ignore", category=ud.DataWarning):
        ud.convert_dataset(tmp_path / "source", tmp_path / "copy", to=to)
    assert shown(tmp_path / "copy") == expected
