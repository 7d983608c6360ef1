"""Writes results into docs/performance.md, between markers that name each suite."""

import re
import statistics
from pathlib import Path

from harness import Row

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
    return f"{_figure(value)} {unit}"


def line(row: Row) -> str:
    spread = f" ({_figure(min(row.ratios))} to {_figure(max(row.ratios))})" if len(row.ratios) > 1 else ""
    aim = "" if row.target is None else f"{row.target:.2g}x" + (", **missed**" if row.ratio < row.target else "")
    name = f"{row.name} ({row.note})" if row.note else row.name
    ours, peer, floor = (_cost(values, row.unit) for values in (row.ours, row.peer, row.floor))
    return f"| {name} | {ours} | {row.peer_name} | {peer} | **{_figure(row.ratio)}x**{spread} | {aim} | {floor} |"


def write(suite: str, rows: list[Row]) -> None:
    table = "\n".join([f"<!-- {suite} -->", HEADER, *map(line, rows), "<!-- end -->"])
    text, count = re.subn(f"<!-- {suite} -->.*?<!-- end -->", lambda _: table, PAGE.read_text(), flags=re.DOTALL)
    PAGE.write_text(text if count else f"{text}\n{table}\n")
