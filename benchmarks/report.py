"""Writes results into docs/performance.md, between markers that name each suite."""

import os
import platform
import re
import statistics
import subprocess
import sys
import textwrap
from pathlib import Path

from harness import Row, peer_python

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
HEADER = "| Job | uniframe | Peer | Peer's cost | Ratio (range) | Aim | Floor |\n|---|--:|---|--:|--:|--:|--:|"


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


def _replace(suite: str, lines: list[str]) -> None:
    table = "\n".join([f"<!-- {suite} -->", *lines, "<!-- end -->"])
    text, count = re.subn(f"<!-- {suite} -->.*?<!-- end -->", lambda _: table, PAGE.read_text(), flags=re.DOTALL)
    PAGE.write_text(text if count else f"{text}\n{table}\n")
