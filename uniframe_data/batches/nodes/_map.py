"""The view that passes rows through a function."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from uniframe_interface import RelativeActions, Space, Transform, infer_space
from uniframe_interface.arrays import Host, KeyPath, Leaves, Pattern, Tree, describe_key, map_tree, match_leaves
from uniframe_interface.backends import backend_of, framework_of
from uniframe_interface.spaces import as_array, beside
from uniframe_interface.transforms import is_built_in, is_picture, still_a_picture

from ...common import Request, Rows, map_shared
from ._live import while_held
from ._node import Node
from ._plan import Finish, ReadPlan
from ._recipe import Recipe
from ._view import ComputedNode


class _Function:
    """A function that pickles even if it is a lambda or was defined in a notebook, as spawned workers need."""

    def __init__(self, function: Callable[..., Tree] | bytes) -> None:
        if isinstance(function, bytes):
            import pickle

            function = pickle.loads(function)
        self.call: Any = function

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _Function, (cloudpickle.dumps(self.call),)


class MapNode(ComputedNode):
    """Rows with the leaves that `keys` names replaced by what a function or a transform makes of them."""

    computes_in_backend = True
    _made_by: Recipe | None = None

    def __init__(
        self, parent: Node, fn: Transform | Callable[[Tree], Tree], keys: Pattern | Iterable[Pattern] | None
    ) -> None:
        super().__init__(parent)
        self.reads_in_bulk = False  # The function may treat a batch as a whole.
        inputs = match_leaves(parent.space.leaves, keys)
        self._input = parent.space.with_only(inputs)
        self._transform = fn if isinstance(fn, Transform) else None
        if isinstance(fn, Transform):
            if is_built_in(fn):
                self._input = self._input.with_only(fn.leaves_read(self._input))
            self._made_by = Recipe(fn, inputs, list(inputs))
            self.computes_in_backend = type(fn) is not RelativeActions  # Its many small steps are quickest in numpy.
            self._output = fn.output_space(self._input)
        elif callable(fn):
            self._function = _Function(fn)
            self._output = self._probe()
        else:
            raise TypeError(f"expected a Transform or a function, got {fn!r:.60}")
        self.space = beside(parent.space, self._input, self._output)

    def passes_on(self, path: KeyPath) -> bool:
        return path not in self._output.leaves

    def next_values(self, paths: Collection[KeyPath]) -> Node | None:
        plain = [path for path in paths if self.passes_on(path)]
        return super().next_values([*plain, *self._input.leaves] if len(plain) < len(paths) else plain)

    def padding(self, path: KeyPath, rows: Rows) -> Host | None:
        """A key is taken to keep its padding if it keeps its name and its window."""
        padding = self.parent.padding(path, rows) if path in self.parent.space.leaves else None
        return (
            padding
            if padding is None or self.space.leaves[path].shape[: padding.ndim - 1] == padding.shape[1:]
            else None
        )

    def recipe(self) -> object:
        return self._made_by and self._made_by.as_it_is_now()

    def scaled(self, path: KeyPath, size: tuple[int, int]) -> Node | None:
        return self.parent.scaled(path, size) if self.passes_on(path) else None

    def _probe(self) -> Space:
        if len(self.parent):
            request = dict.fromkeys(self._input.leaves, np.zeros(1, np.int64))
            example = while_held(self.live, lambda: self.parent.read(request))
        else:
            example = {path: leaf.blank_rows(1) for path, leaf in self._input.leaves.items()}
        made = infer_space(self._call(example), batched=True)
        # A picture is taken to stay one if it keeps its name and its shape.
        given = self._input.leaves
        same = [path for path, leaf in made.leaves.items() if path in given and given[path].shape == leaf.shape]
        pictures = {path: still_a_picture(given[path], made.leaves[path]) for path in same if is_picture(given[path])}
        return made.with_leaves(made.leaves | pictures) if pictures else made

    def _call(self, leaves: Leaves) -> Tree:
        rows = self._input.assemble(self.backend.unsharded.hand_over(leaves) if self.computes_in_backend else leaves)
        result = self._function.call(rows) if self._transform is None else self._transform.apply(rows, self._input)
        return map_tree(self._as_known_array, result)

    def _as_known_array(self, value: Any) -> Any:
        """Views index and pad only the arrays of the built-in backends."""
        if framework_of(value) is None and self.backend.owns(value):
            return self.backend.to_numpy(value)
        value = as_array(value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "UT":
            return value.astype(object)
        return value

    def _apply(self, leaves: Leaves, count: int) -> Leaves:
        result = self._output.split(self._call(leaves))
        for path, value in result.items():
            expected = (count, *self._output.leaves[path].shape)
            if tuple(value.shape) != expected:
                got = tuple(value.shape)
                raise ValueError(f"the mapped function gave {describe_key(path)} the shape {got}, expected {expected}")
        return result

    def plan(self, request: Request, plan: ReadPlan) -> Finish:
        return self.plan_lazily(request, plan, ())

    def plan_lazily(self, request: Request, plan: ReadPlan, lazy: Collection[KeyPath]) -> Finish:
        mapped = {path: rows for path, rows in request.items() if path in self._output.leaves}
        passed = {path: rows for path, rows in request.items() if path not in mapped}
        others = self.parent.plan_lazily(passed, plan, [path for path in lazy if path in passed])
        if not mapped:
            return others
        distinct = list({id(rows): rows for rows in mapped.values()}.values())
        needed: Rows = distinct[0]
        if len(distinct) > 1:
            needed, firsts = np.unique(np.concatenate(distinct), return_index=True)
            plan.hand_down(needed, np.concatenate(list(map(plan.owners, distinct)))[firsts])
        if len(needed) == 0:  # Few functions expect to get no rows.
            return lambda: others() | {path: self._output.leaves[path].blank_rows(0) for path in mapped}
        inputs = self.parent.plan(dict.fromkeys(self._input.leaves, needed), plan)

        def finish() -> Leaves:
            outputs = self._apply(inputs(), len(needed))
            if len(distinct) == 1:
                return others() | {path: outputs[path] for path in mapped}
            picks = map_shared(needed.searchsorted, mapped)
            return others() | {
                path: backend_of(outputs[path]).take_rows(outputs[path], at) for path, at in picks.items()
            }

        return finish
