"""Comparisons and small datasets for the tests. Nothing here uses uniframe, so it can serve as an oracle."""

import io
import json
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from urllib.request import urlopen

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"


def host(value):
    return value.numpy() if type(value).__module__ == "torch" else np.asarray(value)


def tree_map(function, tree, *others):
    if isinstance(tree, dict):
        return {key: tree_map(function, tree[key], *(other[key] for other in others)) for key in tree}
    if isinstance(tree, tuple):
        return tuple(tree_map(function, *parts) for parts in zip(tree, *others, strict=True))
    return function(tree, *others)


def take(tree, index):
    return tree_map(lambda array: array[index], tree)


def assert_same(got, expected, where=""):
    """Equal structure, shapes, dtypes and values."""
    if isinstance(expected, dict):
        assert isinstance(got, dict) and set(got) == set(expected), where
        for key in expected:
            assert_same(got[key], expected[key], f"{where}/{key}")
    elif isinstance(expected, tuple):
        assert isinstance(got, tuple) and len(got) == len(expected), where
        for position, part in enumerate(expected):
            assert_same(got[position], part, f"{where}/{position}")
    elif isinstance(expected, str):
        assert type(got) is str and got == expected, where
    else:
        got, expected = host(got), host(expected)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype), where
        if expected.dtype.hasobject:
            for ours, theirs in zip(got.flat, expected.flat, strict=True):
                assert_same(ours, theirs, where)
        elif got.tobytes() != expected.tobytes():
            np.testing.assert_array_equal(got, expected, where)


def objects(items):
    return np.fromiter(items, object)


def run_python(code, *arguments, **options):
    """Runs code in a new interpreter, and returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=Path(__file__).parent, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@contextmanager
def viewer_command(*arguments):
    """Runs `uniframe view` in another process, and gives the address that it prints."""
    command = [sys.executable, "-m", "uniframe_data", "view", "--no-browser", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[1]
        finally:
            process.kill()


def viewed_frame(url, episode, step):
    """The first camera's picture, as a viewer at this address serves it."""
    with urlopen(f"{url}api/frame/{episode}/{step}/0") as answer:
        return decode_image(answer.read())


def numbered_frames(count, first=0, size=(48, 96)):
    """Frames that carry their number in twelve large blocks, over a texture that moves."""
    height, width = size
    texture = np.random.default_rng(0).integers(60, 200, (height // 4 + 1, width // 4 + 1, 3), np.uint8)
    texture = texture.repeat(4, 0).repeat(4, 1)[:height, :width]
    frames = np.stack([np.roll(texture, number, 1) for number in range(first, first + count)])
    bits = np.arange(first, first + count)[:, None] >> np.arange(12) & 1
    frames[:, : height // 2, : width // 12 * 12] = bits.repeat(width // 12, 1)[:, None, :, None] * 255
    return frames


def frame_numbers(frames):
    frames = host(frames)
    step = frames.shape[-2] // 12
    bits = frames[..., frames.shape[-3] // 4, step // 2 : step * 12 : step, 1] > 127
    return (bits << np.arange(12)).sum(-1)


def write_video(path, frames, codec="libx264", options=None, pix_fmt="yuv420p", rate=30, times=None, **more):
    """`edit` may change or drop each packet before it is written; `source` is the pixel format of `frames`."""
    edit, source = more.pop("edit", lambda number, packet: packet), more.pop("source", "rgb24")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=more.pop("container_options", {})) as container:
        stream = container.add_stream(codec, Fraction(rate), options=dict(options or {}))
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        stream.codec_context.pix_fmt = pix_fmt
        for name, value in more.items():
            setattr(stream.codec_context, name, value)
        packets = []
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, source)
            frame.pts, frame.time_base = number if times is None else int(times[number]), 1 / Fraction(rate)
            packets += stream.encode(frame)
        for number, packet in enumerate([*packets, *stream.encode()]):
            if (packet := edit(number, packet)) is not None:
                container.mux(packet)
    if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_FIFO:  # SVT-AV1 does that to root.
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return path


def decode_in_order(path, format="rgb24", **options):
    with av.open(str(path)) as container:
        frames = container.decode(video=0)
        return np.stack([np.rot90(f.to_ndarray(format=format, **options), f.rotation // 90) for f in frames])


def encode_image(pixels, format="PNG", **options):
    output = io.BytesIO()
    Image.fromarray(pixels).save(output, format, **options)
    return output.getvalue()


def decode_image(data):
    image = Image.open(io.BytesIO(bytes(data)))
    is_widened = image.format == "PNG" and image.mode == "I"  # Older Pillows give 16-bit grey as int32.
    return np.asarray(image).astype(np.uint16) if is_widened else np.asarray(image)


CAMERA = "observation.images.top"
TASKS = ["pick the cube", "wipe the table ✓"]


def write_lerobot(root, version="v2.1", lengths=(7, 5, 9), fps=30, per_file=2, camera=True):
    """A LeRobot dataset whose frames carry their row's number. Returns its columns."""
    total, starts = sum(lengths), np.cumsum([0, *lengths])
    episode = np.repeat(np.arange(len(lengths)), lengths)
    columns = {
        "observation.state": np.random.default_rng(0).normal(size=(total, 3)).astype(np.float32),
        "action": np.arange(total * 2, dtype=np.float32).reshape(total, 2),
        "timestamp": ((np.arange(total) - starts[episode]) / float(fps)).astype(np.float32),
        "frame_index": np.arange(total) - starts[episode],
        "episode_index": episode,
        "index": np.arange(total),
        "task_index": episode % 2,
    }
    features = {key: {"dtype": a.dtype.name, "shape": list(a.shape[1:] or [1])} for key, a in columns.items()}
    features["action"]["names"] = {"motors": ["left", "right"]}
    if camera:
        features[CAMERA] = {"dtype": "video", "shape": [48, 96, 3]}
    table = pa.table(
        {k: pa.FixedSizeListArray.from_arrays(a.ravel(), a.shape[1]) if a.ndim > 1 else a for k, a in columns.items()}
    )
    entries = [{"episode_index": i, "tasks": [TASKS[i % 2]], "length": int(n)} for i, n in enumerate(lengths)]
    v3 = version == "v3.0"
    step = per_file if v3 else 1
    for number, first in enumerate(range(0, len(lengths), step)):
        last = min(first + step, len(lengths))
        name = f"file-{number:03d}" if v3 else f"episode_{number:06d}"
        chunk = f"chunk-{0 if v3 else number // 1000:03d}"
        write_table(root / "data" / chunk / f"{name}.parquet", table[starts[first] : starts[last]])
        if camera:
            folder = root / "videos" / (f"{CAMERA}/{chunk}" if v3 else f"{chunk}/{CAMERA}")
            frames = numbered_frames(starts[last] - starts[first], starts[first])
            write_video(folder / f"{name}.mp4", frames, options={"g": "5"}, rate=fps)
        for i in range(first, last) if v3 else ():
            entries[i] |= {"data/chunk_index": 0, "data/file_index": number}
            entries[i] |= {f"videos/{CAMERA}/chunk_index": 0, f"videos/{CAMERA}/file_index": number}
            for end, row in (("from", starts[i]), ("to", starts[i + 1])):
                entries[i][f"videos/{CAMERA}/{end}_timestamp"] = int(row - starts[first]) / float(fps)
    tasks = [{"task_index": i, "task": task} for i, task in enumerate(TASKS)]
    (root / "meta").mkdir()
    if v3:
        write_table(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(entries))
        write_table(root / "meta/tasks.parquet", pa.Table.from_pylist(tasks))
    else:
        for name, rows in (("episodes", entries), ("tasks", tasks)):
            (root / f"meta/{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    info = {"codebase_version": version, "fps": float(fps), "chunks_size": 1000, "features": features}
    info |= {"total_episodes": len(lengths), "total_frames": int(total), "splits": {"train": f"0:{len(lengths)}"}}
    (root / "meta/info.json").write_text(json.dumps(info))
    return columns | {"task": objects(TASKS[i % 2] for i in episode)}


def write_table(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)


def edit_json(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def assert_distribution(draws, masses):
    """A chi-squared test at about p = 0.0001. What has no mass must never be drawn."""
    masses = np.asarray(masses, float)
    counts, possible = np.bincount(np.ravel(draws), minlength=len(masses)), masses > 0
    assert len(counts) == len(masses) and not counts[~possible].any()
    expected, freedom = masses[possible] / masses.sum() * counts.sum(), max(1, possible.sum() - 1)
    limit = freedom * (1 - 2 / (9 * freedom) + 3.72 * (2 / (9 * freedom)) ** 0.5) ** 3  # Wilson and Hilferty.
    assert ((counts[possible] - expected) ** 2 / expected).sum() < limit
