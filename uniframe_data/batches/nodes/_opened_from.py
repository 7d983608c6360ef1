"""What `open_dataset` found out beyond the rows."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...common import Rows, UniframeError


class OpenedFrom(NamedTuple):
    """The dataset at `root` has `total` episodes, of which those at `positions` were opened.

    `splits` lists positions too, and `skipped` has the fault of each episode that `missing="skip"` left out.
    """

    root: Path
    format: str
    total: int
    positions: Rows
    splits: Mapping[str, Sequence[int]]
    skipped: Mapping[int, UniframeError]
    revision: int | None
    was_renumbered: bool  # Whether an edit has dropped or split episodes.
