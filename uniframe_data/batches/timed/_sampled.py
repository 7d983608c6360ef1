"""The view whose rows are picked from its parent's by a table, or lie between two of them."""

from collections.abc import Collection

import numpy as np

from uniframe_interface import BoxSpace, Space
from uniframe_interface.arrays import Host, KeyPath, Leaves, is_float
from uniframe_interface.backends import to_host
from uniframe_interface.spaces import LeafSpace
from uniframe_interface.transforms import looks_like_pictures

from ...common import Request, Rows, map_shared
from ...storages import VideoStorage
from ..nodes import Episodes, Finish, Node, Origin, ReadPlan, ViewNode, Write
from ._matching import Match

_LEAST_SINE = 1e-9  # Rotations that are closer than this are blended in a straight line.


def _is_quaternion(leaf: LeafSpace) -> bool:
    return getattr(leaf, "kind", None) == "quaternion"


def _is_interpolated(leaf: LeafSpace) -> bool:
    return isinstance(leaf, BoxSpace) and is_float(leaf.dtype) and not looks_like_pictures(leaf)


def _blended_together(space: Space) -> dict[KeyPath, list[KeyPath]]:
    """For each leaf that is interpolated, the leaves that this needs: itself, or the four keys of its quaternion."""
    leaves = space.leaves
    groups = {path: [path] for path, leaf in leaves.items() if _is_interpolated(leaf)}
    for path in groups:
        parts = [(*path[:-1], name) for name in "xyzw"]
        if path in parts and all(part in groups and _is_quaternion(leaves[part]) for part in parts):
            groups[path] = parts
    return groups


def _along_sphere(first: Host, second: Host, shares: Host) -> Host:
    """The quaternions lie along the last axis. It takes the shorter way, and begins with the first one's sign."""
    lengths = np.linalg.norm(first, axis=-1, keepdims=True) * np.linalg.norm(second, axis=-1, keepdims=True)
    cosine = (first * second).sum(-1, keepdims=True) / lengths
    second = np.where(cosine < 0, -second, second)
    angle = np.arccos(np.minimum(np.abs(cosine), 1))
    curved = (first * np.sin((1 - shares) * angle) + second * np.sin(shares * angle)) / np.sin(angle)
    return np.where(np.sin(angle) > _LEAST_SINE, curved, first + shares * (second - first))


class SampledNode(ViewNode):
    """Row i is the parent's row `match.rows[i]`, or a window of them if that has a second axis. -1 gives a blank."""

    keeps_rows = False

    def __init__(self, parent: Node, episodes: Episodes, match: Match, is_linear: bool) -> None:
        self._window = match.rows.shape[1:]
        leaves = {path: leaf.stacked(self._window) for path, leaf in parent.space.leaves.items()}
        super().__init__(parent, parent.space.with_leaves(leaves) if self._window else None)
        self._episodes = episodes
        self._match = match
        self._blended = _blended_together(parent.space) if is_linear else {}
        self._has_blanks = bool((match.rows < 0).any())
        self._picks_one_row = not (self._window or self._has_blanks)
        steps = np.diff(match.rows.reshape(-1)) if self._picks_one_row else np.zeros(1)
        self._is_consecutive = bool(np.isin(np.flatnonzero(steps != 1) + 1, episodes.starts).all())

    @property
    def episodes(self) -> Episodes:
        return self._episodes

    def __len__(self) -> int:
        return self._episodes.parts.total

    def to_parent(self, rows: Rows) -> Rows:
        return np.maximum(self._match.rows[rows].reshape(len(rows), -1)[:, -1], 0)

    def bounds(self, rows: Rows) -> tuple[Rows, Rows]:
        return Node.bounds(self, rows)

    def _plan_rows(self, table: Rows, request: Request, plan: ReadPlan) -> Finish:
        moved = map_shared(lambda rows: np.maximum(table[rows].reshape(-1), 0), request)
        for path in request if self.is_random else ():
            plan.hand_down(moved[path], plan.owners(request[path]).repeat(np.prod(self._window, dtype=int)))
        return self.parent.plan(moved, plan)

    def _plan_blend(self, path: KeyPath, rows: Rows, plan: ReadPlan) -> Finish:
        group = dict.fromkeys(self._blended[path], rows)
        ends = [self._plan_rows(table, group, plan) for table in (self._match.rows, self._match.later)]
        leaf = self.parent.space.leaves[path]

        def finish() -> Leaves:
            first, second = (np.stack(list(map(to_host, map(end().get, group))), -1).astype(float) for end in ends)
            if len(group) == 1:
                first, second = first[..., 0], second[..., 0]
            shares = self._match.shares[rows].reshape(-1, *[1] * (first.ndim - 1))
            with np.errstate(invalid="ignore", divide="ignore"):
                is_rotation = _is_quaternion(leaf) and first.shape[1:][-1:] == (4,)
                blend = _along_sphere(first, second, shares) if is_rotation else first + shares * (second - first)
            blend = np.where(shares == 0, first, blend).astype(leaf.dtype)
            return {path: blend if len(group) == 1 else blend[..., list(group).index(path)].copy()}

        return finish

    def plan(self, request: Request, plan: ReadPlan) -> Finish:
        picked = {path: rows for path, rows in request.items() if path not in self._blended}
        finishes = [self._plan_rows(self._match.rows, picked, plan)]
        finishes += [self._plan_blend(path, rows, plan) for path, rows in request.items() if path not in picked]

        def finish() -> Leaves:
            leaves = {path: values for part in finishes for path, values in part().items()}
            return {path: self._shaped(path, rows, leaves[path]) for path, rows in request.items()}

        return finish

    def _shaped(self, path: KeyPath, rows: Rows, values: Host) -> Host:
        leaf = self.parent.space.leaves[path]
        if self._has_blanks:
            is_blank = self._match.rows[rows].reshape(-1) < 0
            values = to_host(values)
            values[is_blank] = leaf.blank_rows(int(is_blank.sum()))
        return values.reshape((len(rows), *self._window, *leaf.shape)) if self._window else values

    def plan_lazily(self, request: Request, plan: ReadPlan, lazy: Collection[KeyPath]) -> Finish:
        return self.plan(request, plan)

    def origin(self, path: KeyPath, rows: Rows) -> Origin:
        """Video can be copied only in runs, so that of which rows skip or repeat frames has no origin."""
        origin = super().origin(path, rows) if self._picks_one_row and path not in self._blended else None
        return None if origin and isinstance(origin[0], VideoStorage) and not self._is_consecutive else origin

    def padding(self, path: KeyPath, rows: Rows) -> Host | None:
        return super().padding(path, rows) if self._picks_one_row else None

    def scaled(self, path: KeyPath, size: tuple[int, int]) -> Node | None:
        return super().scaled(path, size) if self._picks_one_row else None

    def next_values(self, paths: Collection[KeyPath]) -> Node | None:
        return None

    def route_write(self, rows: Rows, leaves: Leaves) -> list[Write]:
        raise TypeError("a view on another clock is read-only; write to the Batch that it was made from")

    def recipe(self) -> object:
        return None
