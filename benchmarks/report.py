"""Writes results into docs/benchmarks.md, between markers that name each suite, and the summary from them."""

import os
import platform
import re
import statistics
import subprocess
import sys
import textwrap
from pathlib import Path

from harness import Row, peer_python

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
SUMMARY_PAGE = PAGE.with_name("performance.md")
HEADER = "| Job | uniframe | Peer | Peer's cost | Ratio (range) | Aim | Floor |\n|---|--:|---|--:|--:|--:|--:|"
# What the summary calls a row, and the name of that row. Of several with one name, the first is meant.
SUMMARY = {
    "Read shuffled windows of a LeRobot dataset with two cameras": "LeRobot dataset, two cameras",
    "The same, with crop, colour jitter and conversion to float": "Windows with crop, jitter and float CHW",
    "The same files through the drop-in, in a stock DataLoader": "`LeRobotDataset` in a DataLoader, float32, 2 workers",
    "Read windows of robomimic's states and actions": "robomimic, low-dimensional keys",
    "Read video with few keyframes, shuffled in blocks": "Long-GOP H.264, 64 frames",
    "Record a step with two cameras": "Record a step",
    "Sample 256 steps from a replay buffer, in torch": "Sample, torch",
    "Sample 256 steps by priority, and update them": "Prioritized sample and update",
    "Add a step of 4,096 envs, and sample 32,768": "4,096 envs: add, and sample 32,768",
    "Add a step of 4,096 envs, alone": "4,096 envs: add",
    "Fill a new memory-mapped buffer with 10,000 steps": "Populate, memory map, uniform",
    "Go from a new robot log to the first aligned batch": "From the file to the first aligned batch",
}


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _cost(values: list[float], unit: str) -> str:
    if not values:
        return ""
    value = statistics.median(values)
    if unit == "s":
        value, unit = (value * 1e6, "µs") if value < 1e-3 else (value * 1e3, "ms")
    return f"{_figure(value)} {unit}".strip()


def line(row: Row) -> str:
    spread = f" ({_figure(min(row.ratios))} to {_figure(max(row.ratios))})" if len(row.ratios) > 1 else ""
    aim = "" if row.target is None else f"{row.target:.3g}x" + (", **missed**" if row.ratio < row.target else "")
    name = f"{row.name} ({row.note})" if row.note else row.name
    ours, peer, floor = (_cost(values, row.unit) for values in (row.ours, row.peer, row.floor))
    ratio = f"**{_figure(row.ratio)}x**{spread}" if row.is_cost else ""
    return f"| {name} | {ours} | {row.peer_name} | {peer} | {ratio} | {aim} | {floor} |"


def _versions(python: str, *packages: str) -> str:
    code = "import sys, importlib.metadata as m; print(*(f'{p} {m.version(p)}' for p in sys.argv[1:]), sep=', ')"
    return subprocess.run([python, "-c", code, *packages], capture_output=True, text=True, check=True).stdout.strip()


def write_setup() -> None:
    ours = ("numpy", "torch", "jax", "av", "h5py", "zarr", "minari", "datasets", "tensordict", "ray")
    found = _versions(sys.executable, *ours, "stable-baselines3", "cpprb", "flashbax", "torchrl")
    theirs = _versions(peer_python(), "lerobot", "torchcodec", "torchrl", "torch")
    tfds = f", and {_versions(python, 'tensorflow-datasets')}" if (python := os.environ.get("TFDS_PYTHON")) else ""
    machine = f"{len(os.sched_getaffinity(0))} {platform.machine()} cores, Python {platform.python_version()}"
    text = f"Measured on {machine}, with {found}; in their own environments, {theirs}{tfds}."
    _replace("setup", textwrap.wrap(text, 120, break_on_hyphens=False))


def write(suite: str, rows: list[Row]) -> None:
    _replace(suite, [HEADER, *map(line, rows)])


def write_summary() -> None:
    rows = [line.strip("| ").split(" | ") for line in PAGE.read_text().splitlines() if line.startswith("| ")]
    lines = ["| Job | uniframe | Peer | Peer's time | uniframe is |", "|---|--:|---|--:|---|"]
    for job, name in SUMMARY.items():
        _, ours, peer, theirs, ratios, *_ = next(row for row in rows if row[0] == name)
        ratio = float(ratios.split("x")[0].strip("*").replace(",", ""))
        verdict = f"**{_figure(ratio)}x** as fast" if ratio >= 1 else f"**{1 / ratio:.2g}x slower**"
        lines.append(f"| {job} | {ours} | {peer} | {theirs} | {verdict} |")
    _replace("summary", lines, SUMMARY_PAGE)


def _replace(marker: str, lines: list[str], page: Path = PAGE) -> None:
    table = "\n".join([f"<!-- {marker} -->", "", *lines, "", "<!-- end -->"])  # MkDocs needs the blank lines.
    text, count = re.subn(f"<!-- {marker} -->.*?<!-- end -->", lambda _: table, page.read_text(), flags=re.DOTALL)
    page.write_text(text if count else f"{text}\n{table}\n")
