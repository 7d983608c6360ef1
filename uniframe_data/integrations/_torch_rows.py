"""Rows that were read together, which torch's default collate then need not stack again."""

import operator
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from torch.utils.data import default_collate

from uniframe_interface.arrays import Tree, map_tree

from ._torch_blocks import WorkersBatch


def row_of(rows: Tree, position: int) -> Tree:
    return map_tree(operator.itemgetter(position), rows)


class _Row(MutableMapping[str, Any]):
    """Row `position` of the `count` rows that were read as `whole`. It is cut out only if someone looks at it."""

    __slots__ = ("content", "count", "position", "whole")

    def __init__(self, whole: Tree, count: int, position: int) -> None:
        self.whole = whole
        self.count = count
        self.position = position
        self.content: dict[str, Any] | None = None

    def _dict(self) -> dict[str, Any]:
        if self.content is None:
            self.content = row_of(self.whole, self.position)
        return self.content

    def __getitem__(self, key: str) -> Any:
        return self._dict()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._dict()[key] = value

    def __delitem__(self, key: str) -> None:
        del self._dict()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._dict())

    def __len__(self) -> int:
        return len(self._dict())

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self._dict(),)


def _collate(rows: Sequence[_Row], *, collate_fn_map: Any = None) -> Tree:
    whole = rows[0].whole
    is_untouched = len(rows) == rows[0].count and all(
        type(row) is _Row and row.whole is whole and row.position == position and row.content is None
        for position, row in enumerate(rows)
    )
    if not is_untouched:
        return default_collate(list(map(dict, rows)))
    batch = map_tree(lambda values: values.tolist() if isinstance(values, np.ndarray) else values, whole)
    return WorkersBatch(batch) if isinstance(whole, WorkersBatch) else batch


with suppress(ImportError):  # The table is in a private module. Without it, rows are collated as any mapping is.
    from torch.utils.data._utils.collate import default_collate_fn_map

    default_collate_fn_map[_Row] = _collate


def lazy_rows(whole: Tree, count: int) -> list[Any]:
    """What `__getitems__` returns for `count` rows that are stacked in a dict."""
    return [_Row(whole, count, position) for position in range(count)]
