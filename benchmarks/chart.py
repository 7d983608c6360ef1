"""Draws the rows of docs/benchmarks.md that have an aim against another library."""

import re

from matplotlib import rc_context
from matplotlib.figure import Figure
from report import PAGE

ROW = re.compile(
    r"^\| (.+?) \| .+? \| (.+?) \| .+? \| \*\*([\d.,]+)x\*\*.*? \| ([\d.]+)x(, \*\*missed\*\*)? \|", re.MULTILINE
)
GRID = re.compile(r"\w+, (list|memory map|tensor), ")  # Its 27 rows would crowd out the others.
OUR_OWN = ("all its CPU time", "the workers'", "two batches", "the dataset", "checking every file", "without them")
OUR_OWN += ("the local disk", "a budget", "uncompressed", "import numpy", "1e6 steps", "1,000 sources")
OUR_OWN += ("a camera batch", "before them", "the same pictures, native", "10 minutes")


def draw() -> None:
    rows = [row for row in ROW.findall(PAGE.read_text()) if row[1] not in OUR_OWN and not GRID.match(row[0])]
    labels = [f"{name.partition(' (')[0]}  /  {peer.partition(',')[0]}".replace("`", "") for name, peer, *_ in rows]
    ratios, aims = ([float(row[column].replace(",", "")) for row in rows] for column in (2, 3))
    figure = Figure((9, 0.9 + 0.22 * len(rows)), layout="constrained")
    axes, places = figure.subplots(), range(len(rows))
    axes.barh(
        places, [ratio - 1 for ratio in ratios], left=1, color=["#e3a04d" if row[4] else "#6d9fdc" for row in rows]
    )
    for place, row in enumerate(rows):
        axes.text(1.1 * max(ratios[place], aims[place], 1), place, f"{row[2]}x", fontsize=8, va="center")
    axes.scatter(aims, places, marker="|", color="black", zorder=3)
    axes.set_yticks(places, labels, fontsize=8)
    axes.set(xscale="log", xlim=(min(0.8, *ratios) * 0.9, max(ratios) * 2), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("The peer's cost over ours. A tick is the aim; orange misses it.", fontsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "uniframe"}):
        figure.savefig(PAGE.with_suffix(".svg"), metadata={"Date": None})
