"""Action spaces: the form of a rotation, and actions relative to the robot's state."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ..arrays import Array, Host, KeyPath, Pattern, Tree, as_dtype, describe_key, is_float, match_leaves, path_text
from ..backends import backend_of
from ..spaces import LeafSpace, Space, as_array
from ._base import Sources, Transform, needs_original_space
from ._dimensions import VectorTransform
from ._positions import Dimensions, distinct_positions_in, kept_dimensions, slices_after, take_dimensions, vector_size
from ._rotations import Numbers, read_rotation, size_of, write_rotation
from ._routed import box_like

_POSITION = 3


def _check_floats(space: LeafSpace) -> None:
    if vector_size(space) and not is_float(space.dtype):
        raise ValueError(f"holds {space.dtype}, not floats; use Cast first")


def _in_groups(positions: Host, size: int, what: str) -> Host:
    """The positions with a row for each arm."""
    if len(positions) % size:
        raise ValueError(f"is given {len(positions)} dimensions, but {what} has {size}; choose them with dimensions=")
    return positions.reshape(-1, size)


def _numbers(values: Array, groups: Host) -> Numbers:
    """An array for each number of a group, with the groups on its last axis. They are float64 where that is cheap."""
    backend = backend_of(values)
    is_wide = backend.is_on_host(values) or as_dtype(values.dtype).itemsize > 4
    values = backend.astype(values, "float64" if is_wide else "float32")
    return [take_dimensions(values, column) for column in groups.T]


def _rearranged(values: Array, new: list[Array], origins: Host) -> Array:
    """A vector whose entries come from these positions of `values` followed by all of `new`."""
    backend = backend_of(values)
    joined = backend.xp.concat([values, *(backend.astype(part, values.dtype) for part in new)], axis=-1)
    return take_dimensions(joined, origins)


def _replaced(values: Array, new: list[Array], positions: Host) -> Array:
    origins = np.arange(values.shape[-1])
    origins[positions] = len(origins) + np.arange(len(positions))
    return _rearranged(values, new, origins)


class ConvertRotation(VectorTransform):
    """Rewrites the rotations in a vector in another form, in their place.

    The forms are "quat_xyzw", "quat_wxyz", "rotvec", "rot6d" (the matrix's first two rows), "matrix" (row by row), and
    Euler angles in radians such as "euler_xyz". As in SciPy, lower case turns about fixed axes, and upper case about
    the moving ones.

    Args:
        source: The form that the rotations have.
        target: The form that they get.
        dimensions: The dimensions of one rotation, or of several in a row, as `Slice` takes them. By default, all.

    Raises:
        ValueError: If a form is unknown, or if numbers are no rotation at all, such as a quaternion of zeros.

    Examples:
        >>> poses = ud.from_arrays({"turn": np.array([[0.0, 0.0, 0.0, 1.0]])})
        >>> poses.map(ui.ConvertRotation("quat_xyzw", "rot6d"))[0]["turn"].tolist()
        [1.0, 0.0, 0.0, 0.0, 1.0, 0.0]
    """

    def __init__(self, source: str, target: str, dimensions: Dimensions | None = None) -> None:
        size_of(source)
        size_of(target)
        self.source = source
        self.target = target
        self.dimensions = None if dimensions is None else kept_dimensions(dimensions)

    def _groups(self, space: LeafSpace) -> Host:
        _check_floats(space)
        return _in_groups(distinct_positions_in(space, self.dimensions), size_of(self.source), self.source)

    def _origins(self, space: LeafSpace) -> Host:
        """Where each entry of the output is in the input followed by the new numbers."""
        groups = self._groups(space)
        size = space.shape[-1]
        new = size + np.arange(size_of(self.target) * len(groups)).reshape(-1, len(groups)).T
        entries = [[position] for position in range(size)]
        for group, numbers in zip(groups.tolist(), new.tolist(), strict=True):
            for position in group:
                entries[position] = []
            entries[min(group)] = numbers
        return np.array([origin for entry in entries for origin in entry])

    def leaf_output_space(self, space: LeafSpace, path: KeyPath) -> LeafSpace:
        origins = self._origins(space)
        names = getattr(space, "names", None)
        if names:
            arms = len(self._groups(space))
            suffixes = [f"_{arm}" for arm in range(arms)] if arms > 1 else [""]
            new = [f"{self.target}{suffix}_{number}" for number in range(size_of(self.target)) for suffix in suffixes]
            names = [[*names, *new][origin] for origin in origins]
        shape = (*space.shape[:-1], len(origins))
        return box_like(space, None, None, shape, names=names, slices=self._slices(space, origins), units=None)

    def _slices(self, space: LeafSpace, origins: Host) -> dict[str, tuple[int, int]]:
        """A named slice that holds whole rotations goes on holding them."""
        groups = self._groups(space)
        size = space.shape[-1]
        places = np.where(origins < size, origins, groups.min(1)[(origins - size) % len(groups)])
        kept = slices_after(space, origins)
        for name, (start, stop) in (getattr(space, "slices", None) or {}).items():
            is_inside = (groups >= start) & (groups < stop)
            if (is_inside.all(1) == is_inside.any(1)).all():
                kept[name] = int(places.searchsorted(start)), int(places.searchsorted(stop))
        return kept

    def apply_to_leaf(self, values: Array, space: LeafSpace, path: KeyPath, draws: Host) -> Array:
        rotations = read_rotation(_numbers(values, self._groups(space)), self.source)
        return _rearranged(values, write_rotation(rotations, self.target), self._origins(space))

    def invert_leaf(self, values: Array, space: LeafSpace, path: KeyPath) -> Array:
        groups = self._groups(space)
        origins = self._origins(space)
        size = space.shape[-1]
        places = np.zeros(origins.max() + 1, int)
        places[origins] = np.arange(len(origins))
        rotations = read_rotation(_numbers(values, places[size:].reshape(-1, len(groups)).T), self.target)
        back = places[:size]
        back[groups.T.reshape(-1)] = len(origins) + np.arange(groups.size)
        return _rearranged(values, write_rotation(rotations, self.source), back)

    def check_inverse_without_space(self) -> None:
        if size_of(self.source) != size_of(self.target):
            raise needs_original_space(self, "where the rotations were")


class RelativeActions(Transform):
    """Makes each step of a chunk of actions relative to the current state. The inverse needs the state too.

    If the state has a window axis, its last entry is the current one.

    Args:
        action: The key of the actions.
        state: The key of the state.
        dimensions: The dimensions of the action that become relative, by default all. The others, such as a gripper,
            stay as they are.
        rotation: Without it, the state is subtracted. With it, the dimensions are poses, each three of position and
            then a rotation in this form (see `ConvertRotation`), and become `inverse(state) * action`. Several poses in
            a row are several arms.
        state_dimensions: The matching dimensions of a state that is laid out otherwise.
        state_rotation: The form of its rotations, if that differs.

    Raises:
        ValueError: When it is mapped, if the action and the state have different numbers of dimensions.

    Examples:
        >>> batch = ud.from_arrays({"action": np.array([[3.0, 1.0]]), "state": np.array([[2.0, 1.0]])})
        >>> batch.map(ui.RelativeActions("action", "state", [0]))[0]["action"].tolist()
        [1.0, 1.0]
    """

    def __init__(
        self,
        action: Pattern,
        state: Pattern,
        dimensions: Dimensions | None = None,
        rotation: str | None = None,
        *,
        state_dimensions: Dimensions | None = None,
        state_rotation: str | None = None,
    ) -> None:
        if state_rotation is not None and rotation is None:
            raise ValueError("state_rotation is for poses; give the actions' rotation too")
        for form in {rotation, state_rotation} - {None}:
            size_of(str(form))
        self.action = action
        self.state = state
        self.dimensions = None if dimensions is None else kept_dimensions(dimensions)
        self.rotation = rotation
        self.state_dimensions = None if state_dimensions is None else kept_dimensions(state_dimensions)
        self.state_rotation = state_rotation

    def _paths(self, space: Space) -> tuple[KeyPath, KeyPath]:
        found = [match_leaves(space.leaves, [key]) for key in (self.action, self.state)]
        if len(found[0]) != 1 or len(found[1]) != 1 or found[0] == found[1]:
            keys = [path_text(path) for paths in found for path in paths]
            raise ValueError(f"RelativeActions takes one key of actions and another of states, but is given {keys}")
        return found[0][0], found[1][0]

    def _groups_of(self, space: Space, path: KeyPath, dimensions: Any, rotation: str | None) -> Host:
        try:
            _check_floats(space.leaves[path])
            positions = distinct_positions_in(space.leaves[path], dimensions)
            size = 1 if rotation is None else _POSITION + size_of(rotation)
            return _in_groups(positions, size, f"a pose with {rotation}")
        except ValueError as error:
            raise ValueError(f"RelativeActions: {describe_key(path)} {error}") from None

    def _groups(self, space: Space) -> tuple[Host, Host]:
        """The positions of each joint or pose, in the action and in the state."""
        action, state = self._paths(space)
        of_action = self._groups_of(space, action, self.dimensions, self.rotation)
        dimensions = self.dimensions if self.state_dimensions is None else self.state_dimensions
        of_state = self._groups_of(space, state, dimensions, self.state_rotation or self.rotation)
        if len(of_action) != len(of_state):
            raise ValueError(
                f"RelativeActions: {of_action.size} dimensions of {describe_key(action)} do not go with "
                f"{of_state.size} of {describe_key(state)}; choose them with dimensions= and state_dimensions="
            )
        if len(space.leaves[state].shape) > 2:
            raise ValueError(f"RelativeActions: {describe_key(state)} is no vector, and no window of vectors")
        return of_action, of_state

    def output_space(self, space: Space) -> Space:
        self._groups(space)
        action, _ = self._paths(space)
        return space.with_leaves(space.leaves | {action: box_like(space.leaves[action], None, None)})

    def apply(self, rows: Tree, space: Space) -> Tree:
        return self._moved(rows, space, is_inverse=False)

    def invert(self, rows: Tree, space: Space) -> Tree:
        return self._moved(rows, space, is_inverse=True)

    def _moved(self, rows: Tree, space: Space, is_inverse: bool) -> Tree:
        action, state = self._paths(space)
        of_action, of_state = self._groups(space)
        leaves = space.split(rows)
        actions = as_array(leaves[action])
        current = self._current(actions, as_array(leaves[state]), space.leaves[state])
        try:
            given = _numbers(actions, of_action)
            origin = _numbers(current, of_state)
            if self.rotation is None:
                new = [given[0] + origin[0] if is_inverse else given[0] - origin[0]]
            else:
                new = self._poses(given, origin, self.rotation, is_inverse)
        except ValueError as error:
            raise ValueError(f"RelativeActions: {describe_key(action)} or {describe_key(state)} {error}") from None
        return space.assemble(leaves | {action: _replaced(actions, new, of_action.T.reshape(-1))})

    def _current(self, actions: Array, states: Array, space: LeafSpace) -> Array:
        """The current state in the actions' framework, with an axis of one for each axis of the chunk."""
        current = states[..., -1, :] if len(space.shape) == 2 else states
        leading = tuple(current.shape[:-1])
        chunk_axes = actions.ndim - current.ndim
        if chunk_axes < 0 or tuple(actions.shape[: len(leading)]) != leading:
            shapes = f"actions of shape {tuple(actions.shape)} do not go with states of shape {tuple(states.shape)}"
            raise ValueError(f"RelativeActions: {shapes}")
        return backend_of(actions).adopt_array(current).reshape((*leading, *(1,) * chunk_axes, current.shape[-1]))

    def _poses(self, given: Numbers, origin: Numbers, form: str, is_inverse: bool) -> Numbers:
        frame = read_rotation(origin[_POSITION:], self.state_rotation or form)
        rotation = read_rotation(given[_POSITION:], form)
        if is_inverse:
            position = [a + b for a, b in zip(frame.turn(given[:_POSITION]), origin, strict=False)]
            return position + write_rotation(frame.after(rotation), form)
        offset = [a - b for a, b in zip(given[:_POSITION], origin, strict=False)]
        return frame.inverse().turn(offset) + write_rotation(frame.inverse().after(rotation), form)

    def leaves_read(self, space: Space) -> list[KeyPath]:
        return list(self._paths(space))

    def sources_of_leaves(self, space: Space) -> Sources:
        action, state = self._paths(space)
        return {path: {path} for path in space.leaves} | {action: {action, state}}

    def restricted_to(self, space: Space, paths: Collection[KeyPath], adds_keys: bool) -> Transform | None:
        action, state = self._paths(space)
        if action in paths and state not in paths:
            raise ValueError(f"RelativeActions needs {describe_key(state)} beside {describe_key(action)}")
        return self if action in paths else None
